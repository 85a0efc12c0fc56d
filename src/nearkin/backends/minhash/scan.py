"""Exact search of a snapshot of sets. One pass over the rows serves a whole block of queries."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nearkin.kernels.common.verification import Matches
from nearkin.kernels.index.lookup import UNLIMITED
from nearkin.kernels.index.scan import scan_rows
from nearkin.pipeline.match_collector import MatchCollector
from nearkin.pipeline.top_k import sort_by_query, take_kth
from nearkin.records.ragged_array import CHUNK_WORDS
from nearkin.records.sets import TokenSets
from nearkin.runtime.engine import Engine
from nearkin.segments.query_postings import build_query_postings
from nearkin.segments.search import run_index_kernel
from nearkin.segments.snapshot import Snapshot
from nearkin.types import Array

QUERY_BLOCK_TOKENS = 1 << 18  # the size of the block of queries that one pass serves
MAX_TASK_ROWS = 1 << 12  # the maximum number of stored rows in one task


class _ScanTask(NamedTuple):
    """A range of rows in one segment.

    Attributes:
        segment_pointers: The segment's row of `Snapshot.segment_table`.
        rows: The row indices within the segment.
    """

    segment_pointers: Array
    rows: range


def count_scans(queries: TokenSets) -> int:
    """Estimate the number of passes over the rows that `queries` take."""
    return 1 + int(queries.sizes.sum()) // QUERY_BLOCK_TOKENS


def scan_snapshot(
    snapshot: Snapshot, queries: TokenSets, threshold: float, k: int, engine: Engine, *, is_earliest: bool = False
) -> Matches:
    """Score `queries` against every live row of `snapshot`.

    Args:
        snapshot: The rows to search.
        queries: The sets to search for.
        threshold: The minimum similarity of a match.
        k: The number of best matches that the result must include for each query, or UNLIMITED for all.
        engine: Runs the tasks.
        is_earliest: Whether only each query's earliest match is required. It comes first; later ones may be missing.

    Returns:
        The matches, grouped by query.
    """
    blocks = queries.split_chunks(QUERY_BLOCK_TOKENS)
    advance = engine.start_progress("Scanning", len(blocks) * snapshot.segment_offsets[-1])
    collector = MatchCollector(is_unbounded=k == UNLIMITED and not is_earliest)
    for block in blocks:
        matches = _scan_block(snapshot, queries[block], threshold, k, is_earliest, engine, advance)
        collector.add_matches(matches._replace(rows=matches.rows + block.start))
    return collector.concatenate_matches()


def _scan_block(
    snapshot: Snapshot,
    queries: TokenSets,
    threshold: float,
    k: int,
    is_earliest: bool,
    engine: Engine,
    advance: Callable[[float], None],
) -> Matches:
    """Run `scan_snapshot` for one block of `queries`, and report each task's row count to `advance`."""
    postings, _ = build_query_postings(queries.copy_packed())
    min_scores = np.full(len(queries), threshold)

    def run_task(task: _ScanTask) -> Matches:
        task_min_scores = min_scores.copy()  # the loop below raises the originals while tasks run
        scratch = np.zeros((2, len(queries) + 1), np.int64)

        def call_kernel(first_row: int, output: Matches) -> tuple[int, int]:
            return scan_rows(
                task.segment_pointers,
                first_row,
                task.rows.stop,
                *postings,
                queries.sizes,
                task_min_scores,
                scratch,
                output,
            )

        return run_index_kernel(call_kernel, task.rows, k)

    tasks = list(_split_rows(snapshot))
    collector = MatchCollector(is_unbounded=k == UNLIMITED and not is_earliest)
    for task, matches in zip(tasks, engine.map(run_task, tasks), strict=True):
        collector.add_matches(matches)
        if is_earliest:
            min_scores[matches.rows] = np.inf
        elif k != UNLIMITED and len(matches.rows):
            # Ties go to the earlier row, so a later row must exceed a query's k-th score.
            kth_matches = take_kth(collector.keep_best(k), k)
            min_scores[kth_matches.rows] = np.nextafter(kth_matches.scores, np.inf)
        advance(len(task.rows))
    return sort_by_query(collector.concatenate_matches())


def _split_rows(snapshot: Snapshot) -> Iterator[_ScanTask]:
    """Split the rows of `snapshot` into tasks of about CHUNK_WORDS tokens each, in order of position."""
    for pointers, segment in zip(snapshot.segment_table, snapshot.segments, strict=True):
        rows_per_chunk = CHUNK_WORDS * segment.row_count // (len(segment.sections.tokens) + 1)
        rows_per_task = max(1, min(rows_per_chunk, MAX_TASK_ROWS))
        for start in range(0, segment.row_count, rows_per_task):
            yield _ScanTask(pointers, range(start, min(start + rows_per_task, segment.row_count)))
