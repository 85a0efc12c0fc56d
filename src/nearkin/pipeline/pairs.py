"""Collecting the matches between distinct records within the pair limit, and expanding them to sorted row pairs."""

import math
from typing import NamedTuple

import numpy as np

from nearkin.errors import TooManyPairsError
from nearkin.kernels.common.pairs import CsrLists, expand_pairs
from nearkin.kernels.common.verification import Matches
from nearkin.pipeline.buckets import group_indices_by_label
from nearkin.pipeline.collapse import DistinctRecords, concatenate_copy_counts
from nearkin.pipeline.pair_limit import PairLimit
from nearkin.pipeline.verifier import Verifier
from nearkin.records.ragged_array import CHUNK_WORDS, compute_offsets, compute_starts, split_by_cost, split_by_count
from nearkin.records.random import SeedLabel, sample_rows
from nearkin.runtime.engine import RESIDENT_PAIR_BYTES, Engine
from nearkin.types import Array

# If the buckets could hold more pairs than the limit, a pilot sample of one row in PILOT_ROW_RATIO is verified first.
PILOT_ROW_RATIO = 256
PILOT_SAFETY_FACTOR = 4  # the job stops early only if the pilot's estimate exceeds this multiple of the limit
PILOT_MAX_ROW_FRACTION = 1 / 16  # of the limit: the most that one sampled row adds to the estimate

MIN_PAIRS_PER_CURSOR = 4  # each thread of the expansion has a cursor for every left row, and needs this many pairs each


class RowPairs(NamedTuple):
    """Scored pairs of rows, as parallel arrays.

    Attributes:
        left: Each pair's left row.
        right: Its right row.
        score: Its score.
    """

    left: Array
    right: Array
    score: Array

    def take_pairs(self, indices: Array) -> RowPairs:
        """Return the pairs at `indices`."""
        return RowPairs(*(column[indices] for column in self))


def list_pairs(
    verifier: Verifier, left: DistinctRecords, right: DistinctRecords | None, max_pairs: int, seed: int
) -> RowPairs:
    """Find every matching pair of rows, including those of identical rows.

    Args:
        verifier: Its records are those of `right`, if any, and then those of `left`.
        left: The first collection.
        right: The second collection, or None for a self-join.
        max_pairs: The limit on the number of row pairs.
        seed: Selects the pilot sample.

    Returns:
        The pairs, sorted by left row and then by right row.
    """
    copy_counts = concatenate_copy_counts(right, left)
    identical_pair_count = int(copy_counts @ (copy_counts - 1)) // 2 if right is None else 0
    later, earlier, scores = list_matches(verifier, max_pairs, seed, copy_counts, identical_pair_count)
    if right is not None:
        edges = Matches(later - len(right.rows), earlier, scores)
        return _expand_duplicates(left, right, edges, verifier.engine, is_self_join=False)
    # The rows of two records can interleave, so each match is an edge in both directions. A record that has several
    # rows also matches itself.
    repeated = np.flatnonzero(copy_counts > 1).astype(np.int32)
    edges = Matches(
        np.concatenate([later, earlier, repeated]),
        np.concatenate([earlier, later, repeated]),
        np.concatenate([scores, scores, np.full(len(repeated), verifier.metric.perfect_score)]),
    )
    return _expand_duplicates(left, left, edges, verifier.engine, is_self_join=True)


def list_matches(
    verifier: Verifier, max_pairs: int, seed: int, copy_counts: Array | None = None, initial_pair_count: int = 0
) -> Matches:
    """Find every match of a record of `verifier` with an earlier record.

    Args:
        verifier: Generates and scores the candidates.
        max_pairs: The limit on the number of pairs.
        seed: Selects the pilot sample.
        copy_counts: Each record's number of rows. If it is given, the limit applies to pairs of rows.
        initial_pair_count: The number of pairs that already count towards the limit.

    Returns:
        The matches, with scores in users' units.

    Raises:
        TooManyPairsError: There are more than `max_pairs` pairs.
    """
    limit = PairLimit(max_pairs)
    limit.add_pairs(initial_pair_count)
    if verifier.candidate_counts.sum() > max_pairs and _is_pilot_over_limit(verifier, max_pairs, seed):
        raise TooManyPairsError(max_pairs)
    batches = []
    for matches in verifier.find_pairs(verifier.active_rows):
        batches.append(matches)
        if copy_counts is None:
            limit.add_pairs(len(matches.rows))
        else:
            limit.add_pairs(int(copy_counts[matches.rows] @ copy_counts[matches.neighbors]))
        limit.reserve_memory(len(matches.rows), verifier.engine)
    result_bytes = limit.pair_count * RESIDENT_PAIR_BYTES
    verifier.engine.reserve_memory(result_bytes, resident_bytes=result_bytes)
    return Matches.concatenate(batches)


def count_neighbors(matches: Matches, copy_counts: Array) -> Array:
    """Return each record's degree in `matches`, where a neighbor counts as its `copy_counts` rows."""
    record_count = len(copy_counts)
    earlier_counts = np.bincount(matches.rows, copy_counts[matches.neighbors], record_count)
    later_counts = np.bincount(matches.neighbors, copy_counts[matches.rows], record_count)
    return np.sum([earlier_counts, later_counts], axis=0, dtype=np.int64)


def _is_pilot_over_limit(verifier: Verifier, max_pairs: int, seed: int) -> bool:
    """Verify a sample of rows, to detect early a join that has far more than `max_pairs` pairs.

    By the Chernoff bound, this is true of a join within the limit with a probability below 1e-17.

    Returns:
        Whether the estimated pair count exceeds PILOT_SAFETY_FACTOR times `max_pairs`.
    """
    active_count = len(verifier.active_rows)
    sample_indices = sample_rows(active_count, active_count // PILOT_ROW_RATIO, seed, SeedLabel.PAIR_LIMIT_PILOT)
    pilot_rows = verifier.active_rows[sample_indices]
    match_counts = np.zeros(len(pilot_rows), np.int64)
    for matches in verifier.find_pairs(pilot_rows):
        match_counts += np.bincount(pilot_rows.searchsorted(matches.rows), minlength=len(pilot_rows))
        estimate = np.minimum(match_counts * PILOT_ROW_RATIO, max_pairs * PILOT_MAX_ROW_FRACTION).sum()
        if estimate > PILOT_SAFETY_FACTOR * max_pairs:
            return True
    return False


def _expand_duplicates(
    left: DistinctRecords, right: DistinctRecords, edges: Matches, engine: Engine, *, is_self_join: bool
) -> RowPairs:
    """Expand pairs of records to all the pairs of their rows, by a parallel counting sort on the left row.

    Args:
        left: The rows of the left records.
        right: The rows of the right records.
        edges: The pairs, with left records in `rows` and right records in `neighbors`.
        engine: Runs the tasks.
        is_self_join: Whether to keep only the pairs whose left row is before the right row.

    Returns:
        The pairs, sorted by left row and then by right row.
    """
    edge_offsets, edge_order = group_indices_by_label(edges.neighbors, len(right.rows))
    neighbors = CsrLists(edge_offsets, edges.rows[edge_order])  # the left records of each right record
    scores = edges.scores[edge_order]
    left_rows = group_rows_by_record(left)
    tasks = _split_expansion(left, right, neighbors, left_rows, engine)

    def run_pass(cursors: Array, pair_count: int) -> tuple[Array, Array]:
        """Return the right rows and the scores, written at `cursors`. If `pair_count` is 0, only advance `cursors`."""
        right_rows = np.empty(pair_count, np.int64)
        pair_scores = np.empty(pair_count)

        def run_task(task_index: int) -> None:
            task_cursors = cursors[task_index]
            for chunk in tasks[task_index]:
                if engine.cancel_flag[0]:
                    return
                records = right.records[chunk]
                expand_pairs(
                    chunk.start,
                    records,
                    neighbors,
                    scores,
                    left_rows,
                    is_self_join,
                    task_cursors,
                    right_rows,
                    pair_scores,
                )

        engine.run(run_task, range(len(tasks)))
        return right_rows, pair_scores

    counts = np.zeros((len(tasks), len(left.records)), np.int64)  # of pairs, by task and by left row
    run_pass(counts, 0)
    row_totals = counts.sum(axis=0)
    cursors = counts.cumsum(axis=0) - counts + compute_starts(row_totals)
    right_rows, pair_scores = run_pass(cursors, int(row_totals.sum()))
    return RowPairs(np.repeat(np.arange(len(row_totals)), row_totals), right_rows, pair_scores)


def group_rows_by_record(distinct: DistinctRecords) -> CsrLists:
    """Return the ascending row indices of each record of `distinct`."""
    # The empty rows take label 0, whose list is then skipped.
    offsets, rows = group_indices_by_label(distinct.records + 1, len(distinct.rows) + 1)
    return CsrLists(offsets[1:], rows)


def _split_expansion(
    left: DistinctRecords, right: DistinctRecords, neighbors: CsrLists, left_rows: CsrLists, engine: Engine
) -> list[list[slice]]:
    """Split the rows of `right` into chunks of about CHUNK_WORDS pairs, and return each thread's adjacent chunks."""
    pair_offsets = compute_offsets(np.diff(left_rows.offsets)[neighbors.items])[neighbors.offsets]
    pair_counts = np.append(np.diff(pair_offsets), 0)  # by right record; NO_RECORD selects the last element
    chunks = split_by_cost(pair_counts[right.records] + 1, CHUNK_WORDS)
    thread_count = 1 if engine.window_bytes else engine.thread_count  # each thread writes at random
    min_chunks_per_task = MIN_PAIRS_PER_CURSOR * len(left.records) // CHUNK_WORDS + 1
    chunks_per_task = max(math.ceil(len(chunks) / thread_count), min_chunks_per_task)
    return [chunks[chunk_slice] for chunk_slice in split_by_count(len(chunks), chunks_per_task)]
