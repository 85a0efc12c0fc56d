"""The bounds that a Jaccard threshold implies: on the difference of two sets, and on the length of their prefixes."""

import math
from dataclasses import dataclass

import numpy as np

from nearkin.kernels.minhash.prefixes import compute_prefix_entries
from nearkin.pipeline.token_ranks import TOKEN_SAMPLE_SIZE, compute_frequency_ranks, sample_for_token_counts
from nearkin.records.ragged_array import RecordSource
from nearkin.records.sets import TokenSets
from nearkin.types import Array

ROUNDING_TOLERANCE = 1e-12  # widens every bound, so that rounding cannot exclude a pair exactly at the threshold
SLACK_SCALE = 2**32  # the fixed-point unit of the parity filter's slack


def compute_difference_ratio(similarity: float) -> float:
    """Return the size of the symmetric difference of two sets with Jaccard `similarity`, over their total size."""
    return (1 - similarity) / (1 + similarity) + ROUNDING_TOLERANCE


def compute_filter_slack(threshold: float) -> int:
    """Return `compute_difference_ratio(threshold)` in the parity filter's fixed point."""
    return math.ceil(compute_difference_ratio(threshold) * SLACK_SCALE)


def compute_prefix_lengths(sizes: Array, overlap_fraction: float) -> Array:
    """Return, for sets of `sizes`, the shortest prefix that intersects every subset of `overlap_fraction` of a set."""
    min_overlaps = np.ceil(sizes * (overlap_fraction * (1 - ROUNDING_TOLERANCE))).astype(np.int32)
    lengths: Array = sizes - min_overlaps + 1
    return lengths


@dataclass(frozen=True)
class JaccardPrefixOrder:
    """The `PrefixOrder` of Jaccard similarity, with rare tokens first.

    Attributes:
        threshold: Determines the lengths of the prefixes.
        frequency_ranks: The log-scale frequency of tokens, indexed by their top bits.
    """

    threshold: float
    frequency_ranks: Array

    @classmethod
    def fit(cls, sets: RecordSource[TokenSets], threshold: float, seed: int) -> JaccardPrefixOrder:
        """Estimate the token frequencies from a sample of `sets`, which `seed` selects."""
        return cls(threshold, compute_frequency_ranks(sample_for_token_counts(sets, TOKEN_SAMPLE_SIZE, seed)))

    def compute_entries(self, sets: TokenSets, first_row: int = 0) -> Array:
        """Return a table entry for each probing-prefix token of each of `sets`, which are numbered from `first_row`."""
        probing_lengths = compute_prefix_lengths(sets.sizes, self.threshold)
        indexing_lengths = compute_prefix_lengths(sets.sizes, 2 * self.threshold / (1 + self.threshold))
        entries = np.empty(probing_lengths.sum(), np.uint64)
        rank_buffer = np.empty(sets.max_row_size, np.uint64)
        compute_prefix_entries(
            *sets.arrays, self.frequency_ranks, probing_lengths, indexing_lengths, first_row, rank_buffer, entries
        )
        return entries
