"""Views of a segment's vectors for scans. Each is built on first use and cached in `Segment.views`."""

from typing import TYPE_CHECKING

import numpy as np

from nearkin.backends.vector.flip_table import INDEX_SKETCH_WORDS
from nearkin.backends.vector.scan import build_bit_sliced_blocks
from nearkin.errors import DamagedIndexError
from nearkin.kernels.vector.bit_slices import SLICE_ROWS
from nearkin.kernels.vector.sketch_search import BitSlicedSketches
from nearkin.records.vectors import SPARSE, Vectors, VectorSchema
from nearkin.runtime.engine import Engine
from nearkin.segments.segment import Segment
from nearkin.types import Array

if TYPE_CHECKING:
    from nearkin.backends.vector.index_schema import VectorIndexSchema

NORM_TOLERANCE = 1e-12  # relative
MAX_STORED_NORM = 1e100
SPARSE_SIZE_MASK = 0x7FFFFFFE  # a sparse row's size is an even, non-negative int32


def get_segment_vectors(segment: Segment, vector_schema: VectorSchema) -> Vectors:
    """Return all rows of `segment`, including deleted ones. Raise DamagedIndexError if their offsets are invalid."""
    if "vectors" not in segment.views:
        values = segment.sections.tokens
        offsets = segment.sections.token_offsets.view(np.int64)
        sizes = np.diff(offsets)
        if vector_schema.element_type == SPARSE:
            is_valid_size = (sizes & ~SPARSE_SIZE_MASK) == 0
        else:
            is_valid_size = (sizes == 0) | (sizes == vector_schema.row_words)
        if not (is_valid_size.all() and 0 <= offsets[0] <= offsets[-1] <= len(values)):
            raise DamagedIndexError()
        segment.views["vectors"] = Vectors(values, offsets[:-1].copy(), sizes.astype(np.int32), vector_schema)
    vectors: Vectors = segment.views["vectors"]
    return vectors


def get_bit_sliced_view(segment: Segment, schema: VectorIndexSchema, engine: Engine) -> BitSlicedSketches:
    """Return the bit-sliced sketches or codes of the non-empty rows of `segment`."""
    if "bit_sliced" not in segment.views:
        segment.views["bit_sliced"] = _build_bit_sliced_view(segment, schema, engine)
    view: BitSlicedSketches = segment.views["bit_sliced"]
    return view


def _build_bit_sliced_view(segment: Segment, schema: VectorIndexSchema, engine: Engine) -> BitSlicedSketches:
    """Transpose the sketches or codes of `segment`. Raise DamagedIndexError if the sketch section has a wrong size."""
    vectors = get_segment_vectors(segment, schema.row_schema)
    row_indices = np.flatnonzero(vectors.sizes).astype(np.int32)
    norm_ranges = np.empty((0, 2))
    if not schema.has_sketches:
        row_words = schema.row_schema.row_words
        blocks = build_bit_sliced_blocks(vectors.values, vectors.starts[row_indices], row_words, engine)
        return BitSlicedSketches(blocks, row_indices, norm_ranges)
    sketches = segment.sections.sketches.view()
    sketches.flags.writeable = False
    if len(sketches) != segment.row_count * INDEX_SKETCH_WORDS:
        raise DamagedIndexError()
    if not schema.width:
        row_indices, norm_ranges = _sort_rows_by_norm(sketches, row_indices)
    row_starts = row_indices * np.int64(INDEX_SKETCH_WORDS)
    blocks = build_bit_sliced_blocks(sketches, row_starts, INDEX_SKETCH_WORDS - 1, engine)
    return BitSlicedSketches(blocks, row_indices, norm_ranges)


def _sort_rows_by_norm(sketches: Array, row_indices: Array) -> tuple[Array, Array]:
    """Sort `row_indices` by the norms that are stored in `sketches`.

    Returns:
        The sorted indices, and a lower and an upper bound on the norms in each block of SLICE_ROWS rows.

    Raises:
        DamagedIndexError: A norm is negative, too large or NaN.
    """
    norms = sketches.view(np.float64)[INDEX_SKETCH_WORDS - 1 :: INDEX_SKETCH_WORDS][row_indices]
    if not ((norms >= 0) & (norms < MAX_STORED_NORM)).all():
        raise DamagedIndexError(f"a row's norm is outside 0 to {MAX_STORED_NORM:g}")
    order = np.argsort(norms)
    block_firsts = np.arange(0, len(row_indices), SLICE_ROWS)
    block_lasts = np.minimum(block_firsts + SLICE_ROWS, len(row_indices)) - 1
    norm_ranges = norms[order[np.c_[block_firsts, block_lasts]]] * [1 - NORM_TOLERANCE, 1 + NORM_TOLERANCE]
    return row_indices[order], norm_ranges
