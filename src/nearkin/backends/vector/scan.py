"""Candidate generation by an all-pairs scan of vectors or codes, run lazily as verification reaches each row.

Rows with equal labels must be adjacent. A row's candidate list has a limited capacity. If it fills, the verifier
continues through the row's bucket from where the scan stopped.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import override

import numpy as np

from nearkin.backends.vector.masks import WORD_BITS, pack_padded_bits
from nearkin.backends.vector.planner import estimate_scan_pair_cost
from nearkin.backends.vector.sketcher import get_cache_block_row_count
from nearkin.kernels.common.buckets import END_OF_LIST
from nearkin.kernels.jit.float_intrinsics import PANEL_LANES
from nearkin.kernels.jit.intrinsics import PLANE_WORDS, PLANES_PER_GROUP
from nearkin.kernels.vector.bit_slices import SLICE_ROWS, pack_bit_slices
from nearkin.kernels.vector.candidate_scan import (
    COLUMNS_PER_BLOCK,
    BitSliceBuffers,
    CandidateLists,
    find_bit_sliced_candidates,
    find_dense_candidates,
)
from nearkin.kernels.vector.code_filter import HammingFilter
from nearkin.kernels.vector.panels import MAX_QUANTIZED_NORM, AffineTransform, compute_column_min_sums, pack_panels
from nearkin.metrics import DEFAULT_CODE_MEASURE
from nearkin.pipeline.buckets import Buckets
from nearkin.pipeline.costs import SCAN_TASK_COST_NS
from nearkin.records.ragged_array import split_by_cost, split_by_count
from nearkin.records.vectors import BITS, Vectors, VectorSchema
from nearkin.runtime.aligned_arrays import allocate_aligned
from nearkin.runtime.engine import Engine
from nearkin.types import Array

PACK_TASK_ELEMENTS = 1 << 20  # packed by one task
ROW_OVERHEAD_ELEMENTS = 16  # the fixed cost of packing a row
ROW_OVERHEAD_PAIRS = 1000  # the fixed cost of scanning for a row
MIN_DENSE_BLOCK_COUNT = 8  # small inputs use smaller blocks, to have about this many
CACHED_PLANE_SELECTIONS = 1 << 15  # rows x bits in one block of a bit-sliced scan
MIN_BIT_SLICED_BLOCK_ROWS = 16
SCATTERED_SPAN_RATIO = 1.5  # a full candidate list is scattered if it spans this many rows per candidate


class BlockScan(ABC):
    """A `CandidateGenerator` that compares one block of rows at a time with the earlier rows of the same label.

    Each of `buckets` must hold the rows of one label, so that its members are consecutive rows.
    """

    def __init__(
        self, buckets: Buckets, labels: Array, engine: Engine, block_row_count: int, pair_cost_ns: float
    ) -> None:
        self._buckets = buckets
        self._labels = labels
        self._cancel_flag = engine.cancel_flag
        self._block_row_count = block_row_count
        self._bucket_starts = buckets.postings.copy()  # `generate_candidates` advances the originals
        self._task_pair_count = int(SCAN_TASK_COST_NS / pair_cost_ns)

    def split_rows(self, rows: Array) -> list[slice]:
        """Split `rows` into tasks of whole blocks with about equal numbers of candidates."""
        block_size = self._block_row_count
        row_costs = self._buckets.candidate_counts[rows] + ROW_OVERHEAD_PAIRS
        block_costs = np.add.reduceat(row_costs, np.arange(0, len(rows), block_size))
        block_slices = split_by_cost(block_costs, self._task_pair_count)
        return [slice(blocks.start * block_size, blocks.stop * block_size) for blocks in block_slices]

    def generate_candidates(
        self, rows: Array, window: range, capacity: int, *, can_repeat_rows: bool
    ) -> Iterator[tuple[Array, Array]]:
        """Find the candidates of `rows`, and advance each row's bucket cursor past the range that was scanned.

        Args:
            rows: The indices of the rows.
            window: The range of rows that may be candidates.
            capacity: The maximum length of one candidate list.
            can_repeat_rows: Whether a row whose list fills with scattered candidates is yielded again with the next
                ones. Otherwise the verifier scores every remaining row of its bucket.

        Yields:
            Some of `rows`, and a matrix with a list of candidates for each, terminated by END_OF_LIST.
        """
        members, offsets, cursors, _, candidate_stop = self._buckets
        bucket_starts = self._bucket_starts[offsets[rows]]
        member_offsets = bucket_starts - members[bucket_starts]  # a member's index in `members`, minus its row index
        range_stops = np.minimum(rows, min(candidate_stop, window.stop))
        if len(self._labels):
            label_stops = np.searchsorted(self._labels[:candidate_stop], self._labels[rows], "right")
            range_stops = np.minimum(range_stops, label_stops)
        range_starts = np.minimum(np.maximum(bucket_starts - member_offsets, window.start), range_stops)
        while len(rows):
            candidates, scanned_stops = self._scan_ranges(rows, range_starts, range_stops, capacity)
            is_scattered = scanned_stops - candidates[:, 0] > SCATTERED_SPAN_RATIO * capacity
            is_repeated = can_repeat_rows & (scanned_stops < range_stops) & is_scattered
            resume_rows = np.where(is_repeated, range_stops, scanned_stops)
            cursors[offsets[rows]] = np.maximum(member_offsets + resume_rows, bucket_starts)
            yield rows, candidates
            rows = rows[is_repeated]
            bucket_starts = bucket_starts[is_repeated]
            member_offsets = member_offsets[is_repeated]
            range_starts = scanned_stops[is_repeated]
            range_stops = range_stops[is_repeated]

    def _scan_ranges(self, rows: Array, range_starts: Array, range_stops: Array, capacity: int) -> tuple[Array, Array]:
        """Return up to `capacity` candidates in the range of each of `rows`, and the row at which each scan stopped."""
        list_length = min(capacity, int((range_stops - range_starts).max())) + 1
        candidates = np.empty((len(rows), list_length), np.int32)
        candidates[:, 0] = END_OF_LIST
        scanned_stops = range_stops.copy()
        for block in split_by_count(len(rows), self._block_row_count):
            counts = np.zeros(len(rows[block]), np.int64)
            output = CandidateLists(candidates[block], counts, range_starts[block], scanned_stops[block])
            self._scan_block(rows[block], int(range_starts[block].min()), output)
        return candidates, scanned_stops

    @abstractmethod
    def _scan_block(self, rows: Array, first_candidate: int, output: CandidateLists) -> None:
        """Compare one block of `rows` with the rows from `first_candidate` on, and list the candidates in `output`."""


class DenseScan(BlockScan):
    """An exact scan of dense vectors: no pair that reaches `min_score` is omitted."""

    def __init__(
        self,
        vectors: Vectors,
        min_score: float,
        transform: AffineTransform,
        buckets: Buckets,
        labels: Array,
        engine: Engine,
    ) -> None:
        self._row_length = get_quantized_row_length(vectors.schema)
        block_row_count = get_cache_block_row_count(self._row_length, len(vectors) // MIN_DENSE_BLOCK_COUNT)
        super().__init__(buckets, labels, engine, block_row_count, estimate_scan_pair_cost(vectors.schema))
        self._vectors = vectors
        self._min_score = min_score
        self._transform = transform
        self._relative_error = compute_quantization_error(vectors.schema)
        self._panels, norms = build_panels(vectors[: buckets.candidate_stop], transform, engine)
        self._min_sums = np.full(len(norms) + -len(norms) % COLUMNS_PER_BLOCK, np.inf, np.float32)
        kernel_code = vectors.create_scorer().kernel_code
        compute_column_min_sums(kernel_code, norms, transform.scale, self._relative_error, self._min_sums)

    @override
    def _scan_block(self, rows: Array, first_candidate: int, output: CandidateLists) -> None:
        block = self._vectors[rows]
        first_column = first_candidate - first_candidate % COLUMNS_PER_BLOCK
        row_buffer = np.zeros((self._block_row_count, self._row_length), np.float32)
        norm_buffer = np.empty(self._block_row_count)
        sum_buffer = np.empty(self._block_row_count * COLUMNS_PER_BLOCK, np.float32)
        find_dense_candidates(
            *block.arrays,
            block.create_scorer(),
            self._transform,
            self._min_score,
            self._relative_error,
            self._panels,
            self._min_sums,
            first_column,
            row_buffer,
            norm_buffer,
            sum_buffer,
            self._cancel_flag,
            output,
        )


class BitSlicedScan(BlockScan):
    """A scan for the pairs that pass the Hamming filter `sketches`, whose rows have `bit_count` bits."""

    def __init__(
        self, sketches: HammingFilter, bit_count: int, buckets: Buckets, labels: Array, engine: Engine
    ) -> None:
        block_row_count = max(CACHED_PLANE_SELECTIONS // bit_count, MIN_BIT_SLICED_BLOCK_ROWS)
        pair_cost_ns = estimate_scan_pair_cost(VectorSchema(DEFAULT_CODE_MEASURE, BITS, bit_count))
        super().__init__(buckets, labels, engine, block_row_count, pair_cost_ns)
        self._sketches = sketches
        self._bit_count = bit_count
        self._all_bits_mask = pack_padded_bits(np.ones((1, bit_count), bool))[0]
        row_starts = np.arange(buckets.candidate_stop) * sketches.width
        self._bit_sliced_blocks = build_bit_sliced_blocks(sketches.words, row_starts, sketches.width, engine)

    @override
    def _scan_block(self, rows: Array, first_candidate: int, output: CandidateLists) -> None:
        buffers = BitSliceBuffers(
            bit_patterns=np.tile(self._all_bits_mask, (3, 1)),
            plane_selections=np.empty((len(rows) + 1, 2 * (self._bit_count + PLANES_PER_GROUP)), np.int32),
            plane_counts=np.empty(len(rows) + 1, np.int64),
            counters=allocate_aligned(3, (get_counter_bit_width(self._bit_count) + 1) * PLANE_WORDS),
        )
        buffers.counters[:] = 0
        first_column = first_candidate - first_candidate % SLICE_ROWS
        find_bit_sliced_candidates(
            rows, self._sketches, self._bit_sliced_blocks, first_column, buffers, self._cancel_flag, output
        )


def get_quantized_row_length(vector_schema: VectorSchema) -> int:
    """Return the number of float32 elements in a row that `kernels.vector.panels.transform_rows` writes."""
    if vector_schema.metric.norm_order == 1:
        return vector_schema.dimensions
    return (vector_schema.dimensions + 1) // 2 + 1  # two int16 values per element, and then their scale


def compute_quantization_error(vector_schema: VectorSchema) -> float:
    """Return a bound on the relative error of a sum over two rows that `transform_rows` wrote."""
    if vector_schema.metric.norm_order == 1:
        return compute_float32_sum_error(vector_schema.dimensions)
    # Rounding moves each element by at most 1/2. The extra 1% covers the second-order term.
    return 1.01 * math.sqrt(vector_schema.dimensions) / MAX_QUANTIZED_NORM + compute_float32_sum_error(0)


def compute_float32_sum_error(term_count: int) -> float:
    """Return a bound on the relative error of a float32 sum of `term_count` terms, and up to 8 further operations."""
    return (term_count + 8) * 2.0**-23


def build_panels(vectors: Vectors, transform: AffineTransform, engine: Engine | None) -> tuple[Array, Array]:
    """Transform and quantise `vectors`, on the threads of `engine` or, if it is None, on the calling thread.

    Returns:
        The rows packed as the columns of panels, and each row's distance from the centre.
    """
    row_length = get_quantized_row_length(vectors.schema)
    norms = np.empty(len(vectors))
    panel_count = -(-len(vectors) // PANEL_LANES)
    panels = allocate_aligned(panel_count, row_length * PANEL_LANES // 2).view(np.float32)

    def pack_rows(row_slice: slice) -> None:
        chunk = vectors[row_slice]
        row_buffer = np.zeros((PANEL_LANES, row_length), np.float32)
        chunk_panels = panels[row_slice.start // PANEL_LANES :]
        pack_panels(*chunk.arrays, chunk.create_scorer(), transform, row_buffer, chunk_panels, norms[row_slice])

    if engine is None:
        pack_rows(slice(0, len(vectors)))
    else:
        panels_per_task = PACK_TASK_ELEMENTS // (row_length + ROW_OVERHEAD_ELEMENTS) // PANEL_LANES + 1
        engine.run(pack_rows, split_by_count(len(vectors), panels_per_task * PANEL_LANES))
    return panels, norms


def build_bit_sliced_blocks(words: Array, row_starts: Array, row_words: int, engine: Engine) -> Array:
    """Transpose the codes of `row_words` words at `row_starts` in `words` into blocks of SLICE_ROWS rows each."""
    block_count = -(-len(row_starts) // SLICE_ROWS)
    blocks = allocate_aligned(block_count, (WORD_BITS * row_words + 1) * PLANE_WORDS)

    def pack_blocks(block_slice: slice) -> None:
        transpose_buffer = np.empty(WORD_BITS, np.uint64)
        task_row_starts = row_starts[block_slice.start * SLICE_ROWS :]
        pack_bit_slices(words, task_row_starts, row_words, transpose_buffer, blocks[block_slice])

    engine.run(pack_blocks, split_by_count(block_count, PACK_TASK_ELEMENTS // (row_words * SLICE_ROWS) + 1))
    return blocks


def get_counter_bit_width(max_count: int) -> int:
    """Return the number of binary digits in a bit-sliced counter that counts up to `max_count`."""
    return max(max_count, PLANES_PER_GROUP - 1).bit_length()
