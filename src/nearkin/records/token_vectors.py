"""Token sets sorted by token, with optional weights. `kernels.inverted.scoring` defines their layout."""

from dataclasses import dataclass, replace
from typing import Self, override

import numpy as np

from nearkin.errors import RowError
from nearkin.kernels.inverted import scoring as kernels
from nearkin.kernels.inverted.scoring import TokenVectorScorer
from nearkin.kernels.vector.scoring import fingerprint_vectors
from nearkin.metrics import KernelCode, Measure, get_metric
from nearkin.records.ragged_array import ContainmentDirection, RaggedArray, compute_starts
from nearkin.records.sets import TokenSets
from nearkin.records.weighted import check_nonnegative_weights
from nearkin.types import Array

MAX_TOTAL_WEIGHT = 1e30  # a row's total weight must be between this and its inverse, so that float32 holds it

_CONTAINMENT_CODES = {
    "query": KernelCode.QUERY_CONTAINMENT,
    "candidate": KernelCode.CANDIDATE_CONTAINMENT,
    "smaller": KernelCode.SMALLER_CONTAINMENT,
}


@dataclass(frozen=True)
class SortedTokenVectors(RaggedArray):
    """Sparse vectors over tokens, which the inverted index searches.

    A row holds its tokens in ascending order. If the measure accepts weights, a non-empty row continues with a float64
    weight for each token, and ends with their total: the sum of the weights or, for cosine, of their squares.

    Attributes:
        scoring_measure: The value of `measure`.
        containment_direction: The direction in which an asymmetric measure is scored.
    """

    scoring_measure: Measure
    containment_direction: ContainmentDirection = "query"

    @classmethod
    def from_sets(cls, sets: TokenSets, weights: Array, measure: Measure) -> SortedTokenVectors:
        """Sort the tokens of each set and pack them with their weights.

        Args:
            sets: Packed sets.
            weights: A weight for each of `sets.tokens`. It is ignored unless `measure` accepts weights.
            measure: The measure that scores the result.

        Returns:
            A packed vector for each set.

        Raises:
            RowError: A row's total weight is out of range, or a weight is negative and `measure` is not angular.
        """
        metric = get_metric(measure)
        sizes = (2 * sets.sizes + 1) * (sets.sizes > 0) if metric.accepts_weights else sets.sizes
        vectors = cls(np.empty(sizes.sum(), np.uint64), compute_starts(sizes), sizes, measure)
        sort_counts = np.empty(4 * sets.max_row_size + 3, np.uint32)
        sort_order = np.empty(sets.max_row_size, np.uint32)
        kernels.pack_token_vectors(
            vectors.kernel_code, sets.tokens, weights, sets.sizes, sort_counts, sort_order, vectors.values
        )
        if metric.accepts_weights:
            if not metric.is_angular:
                check_nonnegative_weights(sets, weights)
            vectors._check_total_weights()
        return vectors

    def _check_total_weights(self) -> None:
        """Raise RowError for the first weighted row whose total is outside the range set by `MAX_TOTAL_WEIGHT`."""
        (nonempty_rows,) = self.sizes.nonzero()
        totals = self.values.view(np.float64)[self.starts[nonempty_rows] + self.sizes[nonempty_rows] - 1]
        max_total = MAX_TOTAL_WEIGHT ** (2 if self.metric.is_angular else 1)
        invalid_rows = nonempty_rows[(totals > max_total) | (totals < 1 / max_total)]
        if len(invalid_rows):
            problem = f"has weights outside {1 / MAX_TOTAL_WEIGHT:g} to {MAX_TOTAL_WEIGHT:g}. Scale them."
            raise RowError(int(invalid_rows[0]), problem)

    @property
    @override
    def measure(self) -> Measure:
        return self.scoring_measure

    @property
    def kernel_code(self) -> int:
        """The `KernelCode` of the scoring formula, which for containment includes the direction."""
        if self.metric.is_asymmetric:
            return int(_CONTAINMENT_CODES[self.containment_direction])
        return int(self.metric.kernel_code)

    @property
    def token_count(self) -> int:
        """The total number of tokens in all rows."""
        return int((self.sizes >> self.metric.accepts_weights).sum())  # a weighted row of n tokens has 2n + 1 words

    @property
    @override
    def metadata(self) -> Measure:
        return self.measure

    @override
    def with_containment(self, direction: ContainmentDirection) -> Self:
        return replace(self, containment_direction=direction)

    @override
    def create_scorer(self) -> TokenVectorScorer:
        return TokenVectorScorer(self.kernel_code)

    @override
    def compute_fingerprints(self) -> Array:
        fingerprints = np.empty(len(self), np.uint32)
        fingerprint_vectors(*self.arrays, fingerprints)
        return fingerprints
