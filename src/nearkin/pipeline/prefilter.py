"""Filtering the pairs in a table's large buckets by their sketches, as the buckets are found."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.kernels.common.prefilter import PrefilterParameters, prefilter_buckets
from nearkin.kernels.minhash.parity_sketches import ParitySketches
from nearkin.kernels.vector.code_filter import HammingFilter
from nearkin.runtime.aligned_arrays import allocate_aligned
from nearkin.types import Array

NO_FILTER = HammingFilter(np.frombuffer(b"", np.uint64), 0, 0, np.empty(0, np.uint64))
MAX_EXPANSION_FACTOR = 8  # the maximum ratio of a table's member count after the prefilter to that before it


class Prefilter(NamedTuple):
    """How a backend filters its large buckets.

    Attributes:
        sketches: The sketch of every row.
        min_bucket_size: Smaller buckets are not filtered.
        max_candidates: The maximum number of passing candidates of one row. A row with more stays in its bucket.
        count_tile_words: Returns the number of scratch words needed for a number of members.
    """

    sketches: ParitySketches | HammingFilter
    min_bucket_size: int
    max_candidates: int
    count_tile_words: Callable[[int], int]


def apply_prefilter(
    members: Array, query_start: int, candidate_stop: int, prefilter: Prefilter, cancel_flag: Array
) -> Array:
    """Replace the large buckets of one table with lists of the candidates that pass `prefilter`.

    Args:
        members: The table's buckets.
        query_start: Only rows from this index on have candidates.
        candidate_stop: Only rows below this index are candidates.
        prefilter: The sketches and the limits.
        cancel_flag: Stops the kernel when it is set.

    Returns:
        The filtered buckets, in the layout of `members`.
    """
    tiles = allocate_aligned(prefilter.count_tile_words(len(members)))
    overflow_flags = np.empty(len(members), bool)
    parameters = PrefilterParameters(
        query_start,
        candidate_stop,
        prefilter.min_bucket_size,
        prefilter.max_candidates,
        tiles,
        overflow_flags,
        cancel_flag,
    )
    filtered_members = np.empty(MAX_EXPANSION_FACTOR * len(members), np.int32)
    filtered_count = prefilter_buckets(members, prefilter.sketches, parameters, filtered_members)
    return filtered_members[:filtered_count]
