"""Exact search of token vectors for all matches, the first k or the best k. See `kernels.inverted`."""

import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin.backends.inverted.posting_lists import build_inverted_index
from nearkin.kernels.common.buckets import END_OF_LIST
from nearkin.kernels.common.top_k import QueryBatch, StoredRecords
from nearkin.kernels.common.verification import Matches
from nearkin.kernels.inverted.search import (
    SWEEP_LANES,
    PostingQueryBuffers,
    collect_posting_cursors,
    search_inverted_index,
)
from nearkin.pipeline.match_collector import MatchCollector
from nearkin.pipeline.output_capacity import CapacityPolicy, PartialOutput, resume_until_done
from nearkin.pipeline.top_k import create_heaps, extract_heap_matches, take_first_k
from nearkin.records.ragged_array import split_by_cost
from nearkin.records.token_vectors import SortedTokenVectors
from nearkin.runtime.aligned_arrays import allocate_aligned
from nearkin.runtime.engine import Engine
from nearkin.types import Array

WORDS_PER_TASK = 1 << 15  # in one task's queries
QUERY_OVERHEAD_WORDS = 32  # the fixed cost of a query
MAX_TASK_MATCHES = 1 << 18  # a task with this many matches returns, and its remaining queries form a new task
MIN_CAPACITY = 256  # matches in a task's first output buffer
CAPACITY_PER_QUERY = 8  # additional matches for each query
CAPACITY_MULTIPLIER = 8  # after the buffer overflows


class SearchParameters(NamedTuple):
    """Which matches a search returns. By default it returns all that reach `min_score`.

    Attributes:
        min_score: The minimum score of a match.
        first_k: Unless it is END_OF_LIST, only each query's `first_k` matches in row order are returned.
        top_k: Unless it is 0, only each query's `top_k` best matches are returned.
    """

    min_score: float
    first_k: int = END_OF_LIST
    top_k: int = 0


class RangedQueries(NamedTuple):
    """Queries that are each restricted to a range of the indexed rows.

    Attributes:
        vectors: The queries.
        row_starts: The first row that each query is compared with.
        row_stops: The exclusive end of each query's range.
    """

    vectors: SortedTokenVectors
    row_starts: Array
    row_stops: Array

    def take(self, selection: Array | slice) -> RangedQueries:
        """Return the queries at `selection`."""
        return RangedQueries(self.vectors[selection], self.row_starts[selection], self.row_stops[selection])


class SearchableTokenVectors:
    """Token vectors with their inverted index. Searches are thread-safe.

    Attributes:
        vectors: The indexed rows.
        inverted_index: Their posting lists.
    """

    def __init__(self, vectors: SortedTokenVectors, engine: Engine) -> None:
        self.vectors = vectors
        self.inverted_index = build_inverted_index(vectors, engine)
        self._thread_state = threading.local()

    def search(
        self,
        queries: RangedQueries,
        parameters: SearchParameters,
        engine: Engine,
        counters: Array,
        tombstones: Array | None = None,
    ) -> Iterator[Matches]:
        """Search for the matches of `queries`.

        Args:
            queries: The queries and their row ranges.
            parameters: Which matches to return.
            engine: Runs the tasks.
            counters: Incremented by the number of postings read and the number of pairs scored.
            tombstones: A bitmap of the rows to skip.

        Yields:
            Batches of (query, row, score). A query's matches are contiguous: best first with `top_k`, else by row.
        """
        if tombstones is None:
            tombstones = np.zeros(len(self.vectors) // 8 + 1, np.uint8)
        values, starts, sizes = self.vectors.arrays
        stored = StoredRecords(_view_read_only(values), starts, sizes, _view_read_only(tombstones), 0)

        def run_task(task: slice) -> tuple[Matches, int, Array]:
            return self._search_batch(queries.take(task), parameters, stored, engine.cancel_flag)

        advance_progress = engine.start_progress("Searching", len(queries.vectors))
        if len(queries.vectors) == 1:
            tasks = [slice(0, 1)]
        else:
            tasks = split_by_cost(queries.vectors.sizes + (QUERY_OVERHEAD_WORDS + parameters.top_k), WORDS_PER_TASK)
        while tasks and not engine.cancel_flag[0]:
            unfinished_tasks = []
            for task, (matches, finished_count, task_counters) in zip(tasks, engine.map(run_task, tasks), strict=True):
                counters += task_counters
                if task.start + finished_count < task.stop:
                    unfinished_tasks.append(slice(task.start + finished_count, task.stop))
                yield matches._replace(rows=matches.rows + task.start)
                advance_progress(finished_count)
            tasks = unfinished_tasks

    def find_posting_offsets(
        self, queries: SortedTokenVectors, row_starts: Array, min_score: float
    ) -> tuple[Array, Array]:
        """Find posting lists that together contain every match of each of `queries`, from its row in `row_starts` on.

        Returns:
            The number of lists for each query, and the concatenated offsets at which they start in
            `inverted_index.posting_rows`.
        """
        list_counts = np.empty(len(queries), np.int64)
        offsets = np.empty(queries.token_count + 1, np.int64)
        batch = QueryBatch(*queries.arrays)
        buffers = self._get_query_buffers(queries)
        offset_count = collect_posting_cursors(
            queries.kernel_code, batch, row_starts, min_score, self.inverted_index, buffers, list_counts, offsets
        )
        return list_counts, offsets[:offset_count].copy()

    def _search_batch(
        self, queries: RangedQueries, parameters: SearchParameters, stored: StoredRecords, cancel_flag: Array
    ) -> tuple[Matches, int, Array]:
        """Return the matches of a prefix of `queries`, the length of that prefix, and the work counters."""
        vectors, row_starts, row_stops = queries
        counters = np.zeros(2, np.int64)
        buffers = self._get_query_buffers(vectors)

        def call_kernel(first_query: int, capacity: int) -> PartialOutput:
            heaps = create_heaps(len(vectors) - first_query, parameters.top_k, parameters.min_score, capacity)
            query_count, match_count = search_inverted_index(
                vectors.create_scorer(),
                QueryBatch(*vectors[first_query:].arrays),
                row_starts[first_query:],
                row_stops[first_query:],
                parameters.first_k,
                stored,
                self.inverted_index,
                buffers,
                heaps,
                counters,
                cancel_flag,
            )
            if parameters.top_k:
                matches = extract_heap_matches(heaps)
            else:
                matches = _select_first_matches(heaps.matches.take(slice(match_count)), parameters.first_k)
            matches = matches._replace(rows=matches.rows + first_query)
            return PartialOutput(matches, first_query + query_count, int(heaps.match_count[0]))

        policy = CapacityPolicy(CAPACITY_PER_QUERY * len(vectors) + MIN_CAPACITY, CAPACITY_MULTIPLIER, MAX_TASK_MATCHES)
        collector = MatchCollector(is_unbounded=False)
        finished_count = 0
        task_match_count = 0
        for output in resume_until_done(call_kernel, range(len(vectors)), policy, cancel_flag):
            collector.add_matches(output.matches)
            finished_count = output.next_row
            task_match_count += len(output.matches.rows)
            if task_match_count >= MAX_TASK_MATCHES:
                break
        return collector.concatenate_matches(), finished_count, counters

    def _get_query_buffers(self, queries: SortedTokenVectors) -> PostingQueryBuffers:
        """Return the calling thread's scratch buffers, reallocated if they are too small for `queries`."""
        buffers: PostingQueryBuffers | None = getattr(self._thread_state, "buffers", None)
        if buffers is not None and len(buffers.cursors) >= queries.max_row_size:
            return buffers
        token_capacity = 2 * queries.max_row_size
        class_count = len(self.inverted_index.suffix_norms)
        row_capacity = len(self.vectors) + 2 * SWEEP_LANES
        cursors, next_cursors, list_ends = np.empty((3, token_capacity), np.int64)
        class_offsets, entry_counts = np.empty((2, class_count), np.int64)
        buffers = PostingQueryBuffers(
            cursors=cursors,
            next_cursors=next_cursors,
            list_ends=list_ends,
            weights=np.empty(token_capacity, np.float32),
            class_offsets=class_offsets,
            entry_counts=entry_counts,
            suffix_norms=np.empty(class_count),
            overlaps=allocate_aligned(row_capacity, dtype=np.float32, allocate=np.zeros),
            candidates=np.empty(row_capacity, np.int32),
            candidate_overlaps=np.empty(row_capacity, np.float32),
        )
        self._thread_state.buffers = buffers
        return buffers


def _select_first_matches(matches: Matches, first_k: int) -> Matches:
    """Sort `matches` by query and row, and keep the `first_k` of each query, or all if that is END_OF_LIST."""
    sort_keys = matches.rows.astype(np.int64) << 32 | matches.neighbors
    sorted_matches = matches.take(np.argsort(sort_keys, kind="stable"))
    return sorted_matches if first_k == END_OF_LIST else take_first_k(sorted_matches, first_k)


def _view_read_only(array: Array) -> Array:
    """Return a read-only view of `array`, so that kernels have one signature whether or not it is memory-mapped."""
    view = array.view()
    view.flags.writeable = False
    return view
