"""The inputs of a scan of an index, and the top-k heaps that collect its matches."""

from typing import NamedTuple

from numba import uint64

from nearkin.kernels.common.verification import Matches
from nearkin.kernels.jit.decorators import helper, kernel
from nearkin.types import Array, Scalar


class StoredRecords(NamedTuple):
    """The records of a segment, whose offsets have been validated.

    Attributes:
        values: The 64-bit words of all the records.
        starts: The start of each record in `values`.
        sizes: The number of words in each record.
        tombstones: A bitmap of the deleted rows.
        first_position: The position in the index of the segment's first row.
    """

    values: Array
    starts: Array
    sizes: Array
    tombstones: Array
    first_position: int


class QueryBatch(NamedTuple):
    """The records of a batch of queries.

    Attributes:
        values: The 64-bit words of all the records.
        starts: The start of each record in `values`.
        sizes: The number of words in each record.
    """

    values: Array
    starts: Array
    sizes: Array


class TopKCollector(NamedTuple):
    """A heap of k matches for each query, with the worst at the root. If k is 0, every match goes to `matches`.

    Attributes:
        scores: The scores in the heaps, with shape (queries, k).
        positions: The positions in the heaps, with the same shape.
        min_scores: For each query, the lowest score that can still be collected.
        is_earliest: Whether to keep the match with the lowest position instead. k must then be 1.
        matches: The output if k is 0.
        match_count: One element: the number of matches, which keeps counting past the capacity of `matches`.
    """

    scores: Array
    positions: Array
    min_scores: Array
    is_earliest: bool
    matches: Matches
    match_count: Array


@helper
def is_collectable(collector: TopKCollector, query: Scalar, stored: StoredRecords, row: Scalar) -> Scalar:
    """Return False if `row` is empty, is deleted, or follows the match that an `is_earliest` `collector` has."""
    is_after_match = collector.is_earliest and stored.first_position + row > collector.positions[query, 0]
    return stored.sizes[row] > 0 and not is_after_match and not stored.tombstones[row >> 3] >> (row & 7) & 1


@helper
def is_worse(score: Scalar, position: Scalar, other_score: Scalar, other_position: Scalar) -> Scalar:
    """Return whether a match ranks below another: it has a lower `score`, or an equal one and a later `position`."""
    return (score < other_score) | (score == other_score) & (position > other_position)


@helper
def sift_down(scores: Array, positions: Array, size: Scalar, score: Scalar, position: Scalar) -> None:
    """Replace the root of a heap of `size` entries with `score` and `position`, and restore the heap order."""
    index = uint64(0)
    child = uint64(1)
    while child < uint64(size):
        sibling = min(child + uint64(1), uint64(size - 1))
        child = sibling if is_worse(scores[sibling], positions[sibling], scores[child], positions[child]) else child
        if not is_worse(scores[child], positions[child], score, position):
            break
        child_score = scores[child]
        child_position = positions[child]
        scores[index] = child_score
        positions[index] = child_position
        index = child
        child = uint64(2) * child + uint64(1)
    scores[index] = score
    positions[index] = position


@helper
def collect_match(collector: TopKCollector, query: Scalar, position: Scalar, score: Scalar) -> None:
    """Add the row at `position` to the matches of `query`, unless `score` is NaN or too low to be kept."""
    scores = collector.scores[query]
    positions = collector.positions[query]
    if not score >= collector.min_scores[query]:
        return
    if scores.size == 0:
        index = collector.match_count[0]
        collector.match_count[0] += 1
        if index < collector.matches.rows.size:
            collector.matches.rows[index] = query
            collector.matches.neighbors[index] = position
            collector.matches.scores[index] = score
    elif collector.is_earliest:
        scores[0] = score
        positions[0] = position
    elif is_worse(scores[0], positions[0], score, position):
        sift_down(scores, positions, scores.size, score, position)
        collector.min_scores[query] = max(collector.min_scores[query], scores[0])


@kernel
def sort_heaps(scores: Array, positions: Array) -> None:
    """Heapsort each query's heap of `scores` and `positions` in place, best match first."""
    for query in range(scores.shape[0]):
        heap_scores = scores[query]
        heap_positions = positions[query]
        for last in range(heap_scores.size - 1, 0, -1):
            score = heap_scores[last]
            position = heap_positions[last]
            heap_scores[last] = heap_scores[0]
            heap_positions[last] = heap_positions[0]
            sift_down(heap_scores, heap_positions, last, score, position)
