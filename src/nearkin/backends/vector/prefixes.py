"""Prefix filtering for sparse vectors: exact candidate generation from each vector's rarest columns.

Sort all columns in one global order. At the first column that two unit vectors share, the product of their suffix norms
is at least their cosine. So at cosine t both suffix norms are at least t, and one is at least sqrt(t). These two
conditions define a row's probing prefix and its indexing prefix, as in `kernels.minhash.prefixes`.
"""

from dataclasses import dataclass

import numpy as np

from nearkin.backends.vector.sketcher import SPARSE_ENTRY_WORDS, tokenize_sparse_vectors
from nearkin.kernels.common.buckets import PROBE_ONLY_FLAG
from nearkin.kernels.minhash.prefixes import RANK_BITS
from nearkin.pipeline.token_ranks import TOKEN_SAMPLE_SIZE, compute_frequency_ranks, sample_for_token_counts
from nearkin.records.ragged_array import RecordSource
from nearkin.records.vectors import Vectors
from nearkin.types import Array

CUMSUM_TOLERANCE = 1e-9  # bounds the rounding error in a cumulative sum of squares


@dataclass(frozen=True)
class WeightedPrefixes:
    """The column order and the threshold that define each sparse vector's prefixes.

    Attributes:
        threshold: The minimum cosine of a match.
        frequency_ranks: The frequency rank of each column, indexed by the top bits of its token. Rare ones come first.
    """

    threshold: float
    frequency_ranks: Array

    @classmethod
    def fit(cls, vectors: RecordSource[Vectors], threshold: float, seed: int) -> WeightedPrefixes:
        """Rank the columns by their frequency in a sample of `vectors`."""
        sample = sample_for_token_counts(vectors, SPARSE_ENTRY_WORDS * TOKEN_SAMPLE_SIZE, seed)
        token_sets, _ = tokenize_sparse_vectors(sample)
        return cls(threshold, compute_frequency_ranks(token_sets))

    def compute_entries(self, vectors: Vectors, first_row: int = 0) -> Array:
        """Return a table entry for each column in the probing prefixes of `vectors`, numbered from `first_row`."""
        token_sets, unit_values = tokenize_sparse_vectors(vectors)
        row_indices = np.repeat(np.arange(len(token_sets), dtype=np.uint64), token_sets.sizes)
        rank_index_bits = len(self.frequency_ranks).bit_length() - 1
        ranks = self.frequency_ranks[token_sets.tokens >> (64 - rank_index_bits)]
        order = np.argsort(row_indices << RANK_BITS | ranks, kind="stable")  # ties stay in column order
        squares = unit_values[order] ** 2
        # Each row's squares sum to 1, so the cumulative sum reaches row + 1 at the end of the row.
        squared_suffix_norms = row_indices + 1 - (np.cumsum(squares) - squares) + CUMSUM_TOLERANCE
        is_in_prefix = squared_suffix_norms >= self.threshold**2
        probe_only_flags = (squared_suffix_norms[is_in_prefix] < self.threshold) * PROBE_ONLY_FLAG
        keys = token_sets.tokens[order[is_in_prefix]] << 32
        entries: Array = keys | probe_only_flags | (row_indices[is_in_prefix] + first_row)
        return entries
