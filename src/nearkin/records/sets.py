"""Token sets as a ragged array."""

from dataclasses import dataclass
from typing import override

import numpy as np

from nearkin.kernels.common.sets import SetScorer, compute_table_capacity, fingerprint_sets
from nearkin.metrics import DEFAULT_SET_MEASURE, Measure
from nearkin.records.ragged_array import RaggedArray, compute_starts
from nearkin.types import Array


@dataclass(frozen=True)
class TokenSets(RaggedArray):
    """Sets of tokens. Each row holds distinct, uniformly distributed 64-bit hashes in no particular order."""

    @classmethod
    def from_sizes(cls, tokens: Array, sizes: Array) -> TokenSets:
        """Create packed sets in which row i holds the next `sizes[i]` of `tokens`."""
        return cls(tokens, compute_starts(sizes), sizes)

    @classmethod
    def concatenate(cls, batches: list[TokenSets]) -> TokenSets:
        """Concatenate `batches`, each of which must be packed. An empty list gives no rows."""
        tokens = np.concatenate([np.empty(0, np.uint64), *(batch.tokens for batch in batches)])
        sizes = np.concatenate([np.empty(0, np.int32), *(batch.sizes for batch in batches)])
        return cls.from_sizes(tokens, sizes)

    @property
    def tokens(self) -> Array:
        """The token hashes of all rows, which are `values`."""
        return self.values

    @property
    @override
    def measure(self) -> Measure:
        return DEFAULT_SET_MEASURE

    @override
    def to_canonical_words(self, words: Array) -> Array:
        return np.sort(words)

    @override
    def create_scorer(self) -> SetScorer:
        return create_set_scorer(self.max_row_size)

    @override
    def compute_fingerprints(self) -> Array:
        fingerprints = np.empty(len(self), np.uint32)
        fingerprint_sets(*self.arrays, fingerprints)
        return fingerprints


def create_set_scorer(max_set_size: int) -> SetScorer:
    """Create one thread's state for scoring sets of up to `max_set_size` tokens."""
    return SetScorer(np.empty(max_set_size, np.uint64), np.empty(compute_table_capacity(max_set_size), np.uint32))
