"""Vector queries against every row of a snapshot: by sketches where those exclude most rows, otherwise exactly."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin.backends.vector.planner import estimate_scan_pair_cost, estimate_verify_pair_cost
from nearkin.backends.vector.queries import take_sketches
from nearkin.backends.vector.scan import (
    build_panels,
    compute_float32_sum_error,
    compute_quantization_error,
    get_counter_bit_width,
    get_quantized_row_length,
)
from nearkin.backends.vector.segment_views import get_bit_sliced_view, get_segment_vectors
from nearkin.backends.vector.sketcher import MIN_MAGNITUDE, get_cache_block_row_count, tokenize_sparse_vectors
from nearkin.kernels.common.top_k import QueryBatch, StoredRecords, TopKCollector
from nearkin.kernels.common.verification import Matches
from nearkin.kernels.index.lookup import UNLIMITED
from nearkin.kernels.jit.intrinsics import PLANE_WORDS, PLANES_PER_GROUP
from nearkin.kernels.vector.exact_search import (
    QueryColumns,
    search_by_scoring,
    search_code_rows,
    search_dense_rows,
    search_sparse_rows,
)
from nearkin.kernels.vector.panels import AffineTransform
from nearkin.kernels.vector.sketch_search import (
    TOO_MANY_CANDIDATES,
    BitSlicedSketches,
    QuerySketches,
    ScanBuffers,
    search_bit_slices,
)
from nearkin.pipeline.costs import READ_ROW_COST_NS, SCAN_QUERY_COST_NS, SCAN_ROW_COST_NS, SPARSE_SCAN_PAIR_COST_NS
from nearkin.pipeline.match_collector import MatchCollector, create_query_limit
from nearkin.pipeline.output_capacity import retry_until_fits
from nearkin.pipeline.top_k import create_heaps, extract_heap_matches, sort_by_query
from nearkin.records.ragged_array import split_by_count
from nearkin.records.vectors import BITS, SPARSE, Vectors
from nearkin.runtime.aligned_arrays import allocate_aligned
from nearkin.runtime.engine import Engine
from nearkin.segments.query_postings import build_query_postings
from nearkin.segments.segment import Segment
from nearkin.segments.snapshot import Snapshot
from nearkin.types import Array

if TYPE_CHECKING:
    from nearkin.backends.vector.index_schema import VectorIndexSchema

QUERIES_PER_BLOCK = 32  # share one pass over the bit-sliced sketches
MAX_COUNTER_BYTES = 1 << 25  # for one block of queries, at about a byte per row and query
MAX_TASK_QUERIES = 256
TARGET_TASK_COUNT = 4
INITIAL_CAPACITY = 1 << 16  # matches in one task's output

BIT_SLICING_THRESHOLD_WORDS = 5000  # a segment with no more words of codes is faster to compare row by row
MAX_DIRECTLY_SCORED_QUERIES = 4  # up to this many queries are scored against each row, without a coarse matrix product
MAX_PRODUCTS_PER_CALL = 1 << 31  # keeps each kernel call short, so that cancellation is prompt
ROW_OVERHEAD_WORDS = 16  # the fixed costs of a stored row in an exact scan
ROW_OVERHEAD_QUERIES = 16
QUERY_COLUMN_MULTIPLE = 64  # the exact kernels test this many queries at once

# The cost model of a query whose sketch is selective.
TYPICAL_CANDIDATE_COUNT = 100
TYPICAL_CANDIDATES_PER_NEIGHBOR = 20  # additional candidates, for each of k
TYPICAL_COUNTED_BITS = 128  # of a sketch; a scan of codes counts all their bits
CODE_QUERY_COST_RATIO = 1 / 8  # the fixed cost of a query for a code, relative to one for a vector
CANDIDATES_PER_VERIFICATION = 1.5  # a query verifies most of its candidates, but not all

# Fractions of the queries that had too many candidates.
MAX_RETRY_FRACTION = 1 / 4  # up to this, they retry with a higher limit, since an exact scan costs more per query
MAX_OVERFLOW_FRACTION = 3 / 4  # above this, the remaining queries skip the sketch scan


@dataclass(frozen=True)
class SnapshotScanner:
    """Answers one batch of queries by scanning every segment of a snapshot.

    Attributes:
        snapshot: The rows to search.
        schema: The schema of `snapshot`.
        k: The number of best matches to return for each query, or UNLIMITED for all.
        is_earliest: Whether to return only each query's earliest stored match. Then `k` is UNLIMITED.
        false_negative_rate: The allowed probability of missing a match. With 0, the scan is exact.
        query_count: The number of queries in the batch.
    """

    snapshot: Snapshot
    schema: VectorIndexSchema
    k: int
    is_earliest: bool
    false_negative_rate: float
    query_count: int

    @property
    def needs_sketches(self) -> bool:
        """Whether `find_matches` needs the queries' sketches."""
        return any(map(self.is_bit_sliced, self.snapshot.segments))

    @property
    def query_cost_ns(self) -> float:
        """The estimated cost of scanning for one query whose sketch is selective."""
        row_cost = SCAN_ROW_COST_NS + READ_ROW_COST_NS / min(self.query_count, QUERIES_PER_BLOCK)
        scan_cost = self.snapshot.segment_offsets[-1] * row_cost
        if self.schema.has_sketches:
            return SCAN_QUERY_COST_NS + scan_cost
        fixed_cost = SCAN_QUERY_COST_NS * CODE_QUERY_COST_RATIO
        return (fixed_cost + scan_cost) * self.schema.row_schema.dimensions / TYPICAL_COUNTED_BITS

    def is_bit_sliced(self, segment: Segment) -> bool:
        """Return whether `segment` is scanned through its bit-sliced sketches."""
        return self.is_bit_slicing_cheaper(segment.row_count, len(segment.sections.tokens))

    def is_bit_slicing_cheaper(self, row_count: int, word_count: int) -> bool:
        """Return whether a sketch scan beats an exact scan of `row_count` rows with `word_count` words in all."""
        if not self.schema.has_sketches:
            return word_count > BIT_SLICING_THRESHOLD_WORDS
        if self.false_negative_rate <= 0:
            return False
        expected_candidates = TYPICAL_CANDIDATE_COUNT + TYPICAL_CANDIDATES_PER_NEIGHBOR * max(self.k, 0)
        return self._compute_max_candidates(row_count, word_count, self.query_count) >= expected_candidates

    def find_matches(
        self, queries: Vectors, sketches: QuerySketches | None, min_score: float, engine: Engine
    ) -> Matches:
        """Scan the snapshot for the matches of `queries`.

        Args:
            queries: The queries, none of them empty.
            sketches: Their sketches. It may be None unless `needs_sketches`.
            min_score: The minimum internal score of a match.
            engine: Runs the tasks.

        Returns:
            The matches, sorted by query and, with a `k`, best first.
        """
        bit_sliced_views = [
            get_bit_sliced_view(segment, self.schema, engine) if self.is_bit_sliced(segment) else None
            for segment in self.snapshot.segments
        ]
        blocks_per_task = -(-len(queries) // (TARGET_TASK_COUNT * QUERIES_PER_BLOCK))
        tasks = split_by_count(len(queries), min(blocks_per_task * QUERIES_PER_BLOCK, MAX_TASK_QUERIES))
        advance_progress = engine.start_progress("Scanning", len(queries))

        def run_task(task: slice) -> Matches:
            task_sketches = None if sketches is None else take_sketches(sketches, task)
            matches = self._scan_batch(queries[task], task_sketches, bit_sliced_views, min_score, engine.cancel_flag)
            return matches._replace(rows=matches.rows + task.start)

        collector = MatchCollector(is_unbounded=self.k == UNLIMITED and not self.is_earliest)
        for task, matches in zip(tasks, engine.map(run_task, tasks), strict=True):
            collector.add_matches(matches)
            advance_progress(task.stop - task.start)
        return collector.concatenate_matches()

    def _scan_batch(
        self,
        queries: Vectors,
        sketches: QuerySketches | None,
        bit_sliced_views: list[BitSlicedSketches | None],
        min_score: float,
        cancel_flag: Array,
    ) -> Matches:
        """Return the matches of one task's `queries`. The scan repeats with a larger output if they overflow it."""
        if self.is_earliest:
            heap_size = 1
        elif self.k == UNLIMITED:
            heap_size = 0  # every match is listed
        else:
            heap_size = self.k

        def scan_with_capacity(capacity: int) -> tuple[TopKCollector, int]:
            collector = create_heaps(len(queries), heap_size, min_score, capacity, is_earliest=self.is_earliest)
            self._scan_segments(queries, sketches, bit_sliced_views, collector, cancel_flag)
            match_count = int(collector.match_count[0])
            if match_count > capacity:
                create_query_limit().add_pairs(match_count)
            return collector, match_count

        collector = retry_until_fits(scan_with_capacity, INITIAL_CAPACITY)
        if heap_size:
            return extract_heap_matches(collector)
        return sort_by_query(collector.matches.take(slice(collector.match_count[0])))

    def _scan_segments(
        self,
        queries: Vectors,
        sketches: QuerySketches | None,
        bit_sliced_views: list[BitSlicedSketches | None],
        collector: TopKCollector,
        cancel_flag: Array,
    ) -> None:
        """Add the matches of `queries` in every segment to `collector`: by sketches where possible, else exactly."""
        segments = zip(self.snapshot.segments, self.snapshot.segment_offsets, bit_sliced_views, strict=False)
        for segment, segment_offset, view in segments:
            tombstones = segment.tombstones.view()
            tombstones.flags.writeable = False
            vectors = get_segment_vectors(segment, self.schema.row_schema)
            stored = StoredRecords(*vectors.arrays, tombstones, segment_offset)
            pending = np.arange(len(queries))
            if sketches is not None and view is not None:
                pending = self._scan_sketches(stored, view, queries, pending, sketches, collector, cancel_flag)
                if 0 < len(pending) <= MAX_RETRY_FRACTION * len(queries):
                    pending = self._scan_sketches(stored, view, queries, pending, sketches, collector, cancel_flag)
            if len(pending):
                self._scan_exactly(stored, queries, pending, collector, cancel_flag)

    def _scan_sketches(
        self,
        stored: StoredRecords,
        view: BitSlicedSketches,
        queries: Vectors,
        query_indices: Array,
        sketches: QuerySketches,
        collector: TopKCollector,
        cancel_flag: Array,
    ) -> Array:
        """Add the matches in `stored` of the queries at `query_indices` to `collector`, filtering by `view`.

        Returns:
            The indices of the queries for which an exact scan is cheaper. Their heaps in `collector` are unchanged.
        """
        plane_count = int(np.bitwise_count(sketches.masks).sum(axis=1).max())
        block_size = max(
            min(QUERIES_PER_BLOCK, len(query_indices), MAX_COUNTER_BYTES // (len(view.row_indices) + 1)), 1
        )
        max_candidates = self._compute_max_candidates(len(stored.sizes), len(stored.values), len(query_indices))
        buffers = _allocate_scan_buffers(len(view.planes), block_size, plane_count, max_candidates)
        distance_bounds = np.append(self._get_distance_bounds(plane_count), np.inf)
        scorer = queries.schema.create_scorer(self.schema.row_schema)
        batch = QueryBatch(*queries.arrays)
        saved_scores = collector.scores.copy()
        saved_positions = collector.positions.copy()
        verified_counts = np.zeros(len(queries), np.int64)  # or TOO_MANY_CANDIDATES
        for block in split_by_count(len(query_indices) if len(view.planes) else 0, block_size):
            overflow_count = np.count_nonzero(verified_counts == TOO_MANY_CANDIDATES)
            if cancel_flag[0] or overflow_count > MAX_OVERFLOW_FRACTION * block.start:
                verified_counts[query_indices[block.start :]] = TOO_MANY_CANDIDATES
                break
            indices = query_indices[block]
            search_bit_slices(
                stored, view, distance_bounds, batch, sketches, indices, scorer, buffers, collector, verified_counts
            )
        overflowed = np.flatnonzero(verified_counts == TOO_MANY_CANDIDATES)
        collector.scores[overflowed] = saved_scores[overflowed]
        collector.positions[overflowed] = saved_positions[overflowed]
        return overflowed

    def _get_distance_bounds(self, plane_count: int) -> Array:
        """Return a lower bound for each Hamming distance up to `plane_count`: a distance, or 1 - cos(angle)."""
        if not self.schema.has_sketches:
            return np.arange(plane_count + 1.0)
        bounds = self.schema.flip_table.compute_distance_bounds(self.false_negative_rate)[: plane_count + 1]
        return bounds * self.schema.width if self.schema.width else 1 - np.cos(bounds)

    def _compute_max_candidates(self, row_count: int, word_count: int, query_count: int) -> int:
        """Return how many candidates one of `query_count` queries can process for the cost of an exact scan."""
        if not self.schema.has_sketches:
            return row_count
        vector_schema = self.schema.row_schema
        is_sparse = vector_schema.element_type == SPARSE
        scan_cost = SPARSE_SCAN_PAIR_COST_NS if is_sparse else estimate_scan_pair_cost(vector_schema)
        verify_cost = estimate_verify_pair_cost(vector_schema, word_count / row_count)
        read_cost_ratio = 1 / max(query_count, 2)  # the queries share the cost of reading each row
        return int(row_count * (CANDIDATES_PER_VERIFICATION * scan_cost / verify_cost + read_cost_ratio))

    def _scan_exactly(
        self,
        stored: StoredRecords,
        queries: Vectors,
        query_indices: Array,
        collector: TopKCollector,
        cancel_flag: Array,
    ) -> None:
        """Add every match in `stored` of the queries at `query_indices` to `collector`."""
        vector_schema = self.schema.row_schema
        row_count = len(stored.sizes)
        search_rows: Any  # the kernels have different signatures
        kernel_arguments: tuple[Any, ...]  # those that differ between the kernels
        if vector_schema.element_type == BITS:
            search_rows = search_code_rows
            kernel_arguments = (query_indices,)
        elif len(query_indices) <= MAX_DIRECTLY_SCORED_QUERIES:
            search_rows = search_by_scoring
            kernel_arguments = (query_indices, queries.schema.create_scorer(vector_schema))
        elif vector_schema.element_type == SPARSE:
            search_rows = search_sparse_rows
            kernel_arguments = _prepare_sparse_search(queries, query_indices)
        else:
            search_rows = search_dense_rows
            kernel_arguments = self._prepare_dense_search(queries, query_indices, row_count)
        batch = QueryBatch(*queries.arrays)
        row_words = len(stored.values) // row_count + ROW_OVERHEAD_WORDS
        products_per_row = 2 * row_words * (len(query_indices) + ROW_OVERHEAD_QUERIES)  # two float32 per word
        for row_slice in split_by_count(row_count, MAX_PRODUCTS_PER_CALL // products_per_row + 1):
            if not cancel_flag[0]:
                search_rows(stored, row_slice.start, row_slice.stop, batch, *kernel_arguments, collector)

    def _prepare_dense_search(self, queries: Vectors, query_indices: Array, row_count: int) -> tuple[Any, ...]:
        """Return the arguments specific to `search_dense_rows`, for the queries at `query_indices`."""
        vector_schema = self.schema.row_schema
        center = self.schema.center
        selected = queries[query_indices]
        magnitude = 1.0 if vector_schema.metric.is_angular else float(abs(selected[:1].matrix - center).max())
        transform = AffineTransform(center, 1 / max(magnitude or 1.0, MIN_MAGNITUDE))
        panels, norms = build_panels(selected, transform, None)
        columns = _create_columns(query_indices, norms, transform.scale, compute_quantization_error(vector_schema))
        row_length = get_quantized_row_length(vector_schema)
        block_row_count = get_cache_block_row_count(row_length, row_count)
        row_buffer = np.zeros((block_row_count, row_length), np.float32)
        norm_buffer = np.empty(block_row_count)
        sum_buffer = np.zeros(block_row_count * len(columns.min_sums), np.float32)
        scorer = vector_schema.create_scorer(queries.schema)
        return columns, scorer, transform, panels, row_buffer, norm_buffer, sum_buffer


def _prepare_sparse_search(queries: Vectors, query_indices: Array) -> tuple[Any, ...]:
    """Return the arguments specific to `search_sparse_rows`, for the queries at `query_indices`."""
    token_sets, unit_values = tokenize_sparse_vectors(queries[query_indices])
    postings, order = build_query_postings(token_sets)
    relative_error = compute_float32_sum_error(token_sets.max_row_size)
    columns = _create_columns(query_indices, np.ones(len(query_indices)), 1.0, relative_error)
    weights = unit_values[order].astype(np.float32)
    sum_buffer = np.empty(len(columns.min_sums), np.float32)
    return columns, queries.create_scorer(), *postings, weights, sum_buffer


def _create_columns(query_indices: Array, norms: Array, scale: float, relative_error: float) -> QueryColumns:
    """Return the queries at `query_indices` as columns. No sum reaches the infinite minimum of a padding column."""
    column_count = len(query_indices) + -len(query_indices) % QUERY_COLUMN_MULTIPLE
    return QueryColumns(query_indices, norms, np.full(column_count, np.inf, np.float32), scale, relative_error)


def _allocate_scan_buffers(slice_count: int, query_count: int, plane_count: int, max_candidates: int) -> ScanBuffers:
    """Allocate the buffers for a block of `query_count` queries that each count up to `plane_count` bits."""
    counter_words = get_counter_bit_width(plane_count) * PLANE_WORDS
    return ScanBuffers(
        plane_selections=np.empty((query_count, 2 * (plane_count + PLANES_PER_GROUP)), np.int32),
        counters=allocate_aligned(slice_count, query_count, counter_words),
        next_distances=np.empty((query_count, slice_count), np.int32),
        zero_counter=np.zeros(counter_words, np.uint64),
        lower_bounds=np.empty(slice_count),
        scratch=np.empty(max(slice_count, query_count)),
        candidates=np.empty(max_candidates + 1, np.uint64),
    )
