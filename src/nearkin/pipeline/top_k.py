"""Selecting each query's best matches: from lists of matches, or in the heaps that the kernels fill."""

import numpy as np

from nearkin.kernels.common.buckets import END_OF_LIST
from nearkin.kernels.common.top_k import TopKCollector, sort_heaps
from nearkin.kernels.common.verification import Matches
from nearkin.types import Array

ANY_OVERLAP = 1e-300  # the threshold that every pair with a shared token meets


def select_best_matches(matches: Matches, k: int | None = None) -> Matches:
    """Sort `matches` by query, then best first, then in order of insertion. Keep at most `k` for each query."""
    ordered = matches.take(np.lexsort((matches.neighbors, -matches.scores, matches.rows)))
    return ordered if k is None else take_first_k(ordered, k)


def sort_by_query(matches: Matches) -> Matches:
    """Group `matches` by query, and keep the order within each query."""
    return matches.take(np.argsort(matches.rows, kind="stable"))


def take_first_k(matches: Matches, k: int) -> Matches:
    """Return each query's first `k` of `matches`, which are grouped by query."""
    return matches.take(compute_group_ranks(matches.rows) < k)


def take_kth(matches: Matches, k: int) -> Matches:
    """Return the `k`-th of `matches`, which are grouped by query, for each query that has at least `k`."""
    return matches.take(compute_group_ranks(matches.rows) == k - 1)


def compute_group_ranks(queries: Array) -> Array:
    """Return the index of each element of `queries` within its run of equal elements."""
    indices = np.arange(len(queries))
    run_starts: Array = np.maximum.accumulate(indices[1:] * (queries[1:] != queries[:-1]))
    indices[1:] -= run_starts
    return indices


def create_heaps(
    query_count: int, k: int, min_score: float, capacity: int, *, is_earliest: bool = False
) -> TopKCollector:
    """Return an empty heap of `k` matches for each query or, if `k` is 0, one list for `capacity` matches.

    If `is_earliest`, `k` must be 1 and a heap keeps the match with the lowest position, not the highest score.
    """
    return TopKCollector(
        scores=np.full((query_count, k), -np.inf),
        positions=np.full((query_count, k), END_OF_LIST, np.int32),
        min_scores=np.full(query_count, min_score),
        is_earliest=is_earliest,
        matches=Matches.allocate(0 if k else capacity),
        match_count=np.zeros(1, np.int64),
    )


def extract_heap_matches(heaps: TopKCollector) -> Matches:
    """Return the matches in `heaps`, by query and then best first."""
    sort_heaps(heaps.scores, heaps.positions)
    is_occupied = heaps.positions != END_OF_LIST
    query_indices, _ = is_occupied.nonzero()
    return Matches(query_indices, heaps.positions[is_occupied], heaps.scores[is_occupied])
