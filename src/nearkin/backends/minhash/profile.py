"""Estimating the distribution of pair similarities from a seeded sample, for the planner."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nearkin.backends.minhash.prefixes import JaccardPrefixOrder
from nearkin.kernels.minhash.signatures import count_agreements
from nearkin.pipeline.buckets import get_pairing_limits
from nearkin.pipeline.sampling import RowSample, ScaleFactors, count_pairs
from nearkin.records.ragged_array import RecordSource
from nearkin.records.random import SeedLabel
from nearkin.records.set_hashes import MinHashFunctions
from nearkin.records.sets import TokenSets
from nearkin.types import Array

PROFILE_HASH_COUNT = 128
SIMILARITIES = np.arange(PROFILE_HASH_COUNT + 1) / PROFILE_HASH_COUNT  # by the number of hashes on which a pair agrees
MAX_SAMPLE_ROWS = 4096
# In a sample of 4 sqrt(n) rows, one pair represents n / 16 pairs, so the pairs that the sample misses are cheap.
SAMPLE_SIZE_FACTOR = 4
TYPICAL_SET_SIZE = 500  # tokens


@dataclass(frozen=True)
class SetProfile:
    """The statistics of a collection of sets.

    Attributes:
        row_count: The number of sets.
        mean_size: Their mean number of tokens.
        pair_counts: The estimated number of pairs in all the data at each of SIMILARITIES.
        count_prefix_candidates: Estimates the candidates of prefix filtering. It is lazy, because it counts tokens.
    """

    row_count: int
    mean_size: float
    pair_counts: Array
    count_prefix_candidates: Callable[[], float]

    @classmethod
    def from_row_count(cls, row_count: int) -> SetProfile:
        """Return the profile of `row_count` typical documents, a few of which share boilerplate."""
        # 90% of the pairs share nothing. Among the rest, each 0.1 of similarity makes a pair ten times rarer.
        pair_fractions = 0.9 * 0.1 ** (10 * SIMILARITIES + 2 * (SIMILARITIES > 0))
        return cls(row_count, TYPICAL_SET_SIZE, pair_fractions * math.comb(row_count, 2), lambda: math.inf)

    @classmethod
    def from_sets(
        cls,
        sets: RecordSource[TokenSets],
        reference_count: int | None,
        fit_prefix_order: Callable[[], JaccardPrefixOrder],
        seed: int,
        scale: ScaleFactors,
    ) -> SetProfile:
        """Estimate the profile from a sample of `sets`.

        Args:
            sets: The records.
            reference_count: If not None, only pairs between the first `reference_count` sets and the rest count.
            fit_prefix_order: Returns the token order. Only `count_prefix_candidates` calls it.
            seed: Selects the sample and the hash functions.
            scale: Extrapolates to the full data, if `sets` is itself a sample.

        Returns:
            The profile of the full data.
        """
        row_count = round(len(sets) * scale.row_factor)
        sample_size = min(SAMPLE_SIZE_FACTOR * math.isqrt(row_count), MAX_SAMPLE_ROWS)
        sample = RowSample.from_seed(len(sets), reference_count, sample_size, seed)
        sampled_sets = sets.take_rows(sample.row_indices)

        # The recall guarantee holds only if the plan is independent of the tables' hash functions, so these differ.
        hash_functions = MinHashFunctions.draw(PROFILE_HASH_COUNT, seed, SeedLabel.PLANNER_HASHES)
        query_start, candidate_stop = get_pairing_limits(len(sampled_sets), sample.reference_count)
        histogram = np.zeros(PROFILE_HASH_COUNT + 1, np.int64)
        count_agreements(hash_functions.compute_signatures(sampled_sets), query_start, candidate_stop, histogram)
        pair_weight = scale.pair_factor * count_pairs(len(sets), reference_count) / max(sample.pair_count, 1)

        def count_prefix_candidates() -> float:
            return pair_weight * sample.count_candidates(fit_prefix_order().compute_entries(sampled_sets))

        mean_size = sets.total_words / max(len(sets), 1)
        return cls(row_count, mean_size, histogram * pair_weight, count_prefix_candidates)
