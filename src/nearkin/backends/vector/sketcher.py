"""Binary sketches of vectors, with one bit for each random projection."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nearkin.backends.vector.masks import WORD_BITS
from nearkin.kernels.common.hashing import mix_in_place
from nearkin.kernels.jit.float_intrinsics import BLOCK_ROWS, PANEL_LANES
from nearkin.kernels.vector.panels import UNIT_NORM_SCALE, AffineTransform, compute_cell_margins, project_rows
from nearkin.kernels.vector.scoring import compute_squared_norms
from nearkin.records.ragged_array import NO_ROWS, RecordSource, split_by_count
from nearkin.records.random import SeedLabel, draw_cauchy, draw_normal, draw_uint64, draw_uniform, sample_rows
from nearkin.records.set_hashes import project_sparse_vectors
from nearkin.records.sets import TokenSets
from nearkin.records.vectors import SPARSE, Vectors, VectorSchema
from nearkin.runtime.engine import Engine
from nearkin.types import Array

SPARSE_ENTRY_WORDS = 2  # a column index and a float64 value
STABLE_DISTRIBUTIONS: dict[int | None, Callable[..., Array]] = {1: draw_cauchy, 2: draw_normal}  # by norm order
MAX_FLOAT32_NORM_WIDTHS = 64  # a row that is more cell widths from the centre is projected in float64
MAX_CACHED_MATRIX_ELEMENTS = 1 << 21  # a larger projection matrix does not outlive its `Sketcher`

CACHE_BLOCK_ELEMENTS = 1 << 16  # in the rows that are multiplied at once
MIN_BLOCK_ROW_ELEMENTS = 256  # a shorter row counts as this long, which limits the rows in a block

PRODUCTS_PER_TASK = 1 << 29  # a few milliseconds
SPARSE_WORD_PRODUCTS = 16  # the cost of a sparse row's word, in dense products
BIT_OVERHEAD_PRODUCTS = 256  # the fixed cost of a sketch bit, in dense products

TRANSFORM_SAMPLE_ROWS = 15
MIN_MAGNITUDE = 1e-100  # keeps the scale of an `AffineTransform` finite


@dataclass(frozen=True, eq=False)
class Sketcher:
    """Computes sketches from hyperplanes or p-stable cells. Sparse vectors always use hyperplanes through the origin.

    Attributes:
        vector_schema: The measure and dimensions of the vectors.
        bit_count: The number of bits in a sketch, a multiple of 64.
        width: The width of a p-stable cell, or 0 for hyperplanes.
        center: The point that is subtracted from dense vectors before they are projected.
        seed: Determines the projections.
    """

    vector_schema: VectorSchema
    bit_count: int
    width: float
    center: Array
    seed: int

    def compute_margins(self, vectors: Vectors) -> tuple[Array, Array]:
        """Project `vectors`.

        Returns:
            By row and bit, the distance to the boundary at which the bit changes, negative if the bit is 0. And each
            row's distance from the centre.
        """
        if vectors.schema.element_type == SPARSE:
            return self._project_sparse(vectors), np.ones(len(vectors))
        margins, norms = self._project_dense(vectors, self._projection_matrix)
        if self.width:
            distant_rows = np.flatnonzero(norms > MAX_FLOAT32_NORM_WIDTHS * self.width)
            if len(distant_rows):
                margins[distant_rows], _ = self._project_dense(vectors[distant_rows], self._float64_projection_matrix)
        return margins, norms

    def compute_sketches(self, vectors: Vectors) -> tuple[Array, Array]:
        """Return the sketches of `vectors` as a matrix of words, and each row's distance from the centre."""
        margins, norms = self.compute_margins(vectors)
        return pack_bit_rows(margins >= 0), norms

    def get_task_row_count(self, vectors: Vectors) -> int:
        """Return how many of `vectors` one task should sketch."""
        products_per_bit: float
        if vectors.schema.element_type == SPARSE and len(vectors):
            products_per_bit = SPARSE_WORD_PRODUCTS * vectors.sizes.mean()
        else:
            products_per_bit = self.vector_schema.dimensions
        return int(PRODUCTS_PER_TASK / (self.bit_count * (products_per_bit + BIT_OVERHEAD_PRODUCTS))) + 1

    def _project_dense(self, vectors: Vectors, projection_matrix: Array) -> tuple[Array, Array]:
        """Return the signed margins and the norms of dense `vectors`, computed in the dtype of `projection_matrix`."""
        dtype = projection_matrix.dtype
        dimensions = self.vector_schema.dimensions
        transform = AffineTransform(self.center, 1 / self.width if self.width else UNIT_NORM_SCALE)
        row_buffer = np.zeros((get_cache_block_row_count(dimensions, len(vectors)), dimensions), dtype)
        margins = np.empty((len(vectors) + BLOCK_ROWS) * self.bit_count, dtype)  # the kernel writes whole blocks
        norms = np.empty(len(vectors))
        project_rows(*vectors.arrays, vectors.create_scorer(), transform, projection_matrix, row_buffer, margins, norms)
        margins = margins[: len(vectors) * self.bit_count]
        if self.width:
            compute_cell_margins(margins, self._cell_offsets.astype(dtype))
        return margins.reshape(-1, self.bit_count), norms

    def _project_sparse(self, vectors: Vectors) -> Array:
        """Return the signed margins of sparse `vectors`. A hyperplane's coefficients are hashes of the columns."""
        token_sets, unit_values = tokenize_sparse_vectors(vectors)
        salts = draw_uint64(self.seed, SeedLabel.SPARSE_HYPERPLANES, self.bit_count).astype(np.uint32)
        return project_sparse_vectors(token_sets, unit_values, salts)

    @functools.cached_property
    def _projection_matrix(self) -> Array:
        """The float32 projection vectors, packed as panels."""
        dimensions = self.vector_schema.dimensions
        is_cacheable = self.bit_count * dimensions <= MAX_CACHED_MATRIX_ELEMENTS
        draw_matrix = _draw_projection_matrix if is_cacheable else _draw_projection_matrix.__wrapped__
        return draw_matrix(self.vector_schema.metric.norm_order, self.seed, self.bit_count, dimensions)

    @functools.cached_property
    def _float64_projection_matrix(self) -> Array:
        """The same projection vectors in float64."""
        return self._projection_matrix.astype(np.float64)

    @functools.cached_property
    def _cell_offsets(self) -> Array:
        """Each projection's random offset, uniform over one period of two cells."""
        return 2 * draw_uniform(self.seed, SeedLabel.CELL_OFFSETS, self.bit_count)


# Cached because a draw takes longer than sketching a thousand rows, and `match` sketches each label separately.
@functools.lru_cache(4)
def _draw_projection_matrix(norm_order: int | None, seed: int, bit_count: int, dimensions: int) -> Array:
    """Return `bit_count` projection vectors from the stable distribution for `norm_order`, packed as panels."""
    draw = STABLE_DISTRIBUTIONS[norm_order]
    return draw(seed, SeedLabel.PROJECTIONS, bit_count // PANEL_LANES, dimensions * PANEL_LANES).astype(np.float32)


def pack_bit_rows(bits: Array) -> Array:
    """Pack each row of the boolean matrix `bits`, whose width is a multiple of 64, into uint64 words."""
    return np.packbits(bits, axis=1).view(np.uint64)


def get_cache_block_row_count(row_length: int, row_count: int) -> int:
    """Return how many of `row_count` rows of `row_length` elements fit the cache, as a multiple of BLOCK_ROWS."""
    last_row = min(CACHE_BLOCK_ELEMENTS // max(row_length, MIN_BLOCK_ROW_ELEMENTS), row_count - 1)
    return max(last_row // BLOCK_ROWS + 1, 1) * BLOCK_ROWS


def tokenize_sparse_vectors(vectors: Vectors) -> tuple[TokenSets, Array]:
    """Return the hashed column indices of sparse `vectors` as token sets, and their values scaled to unit norm."""
    squared_norms = np.empty(len(vectors))
    compute_squared_norms(*vectors.arrays, vectors.create_scorer(), squared_norms)
    entries = vectors.copy_packed().values.reshape(-1, SPARSE_ENTRY_WORDS)
    entry_counts = vectors.sizes // SPARSE_ENTRY_WORDS
    tokens = entries[:, 0].copy()
    mix_in_place(tokens)
    unit_values = entries.view(np.float64)[:, 1] / np.repeat(np.sqrt(squared_norms), entry_counts)
    return TokenSets.from_sizes(tokens, entry_counts), unit_values


def sample_dense_rows(vectors: Vectors, sample_size: int, seed: int) -> Array:
    """Return up to `sample_size` non-empty rows of `vectors` as a float64 matrix. For cosine, they have unit norm."""
    non_empty = vectors if vectors.sizes.all() else vectors[vectors.sizes > 0]
    row_indices = sample_rows(len(non_empty), sample_size, seed, SeedLabel.CENTRE_SAMPLE)
    matrix = non_empty[row_indices].matrix.astype(np.float64)
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True) if vectors.metric.is_angular else matrix


def estimate_affine_transform(records: RecordSource[Vectors], seed: int) -> AffineTransform:
    """Return a transform that centres `records` at about unit magnitude, so that rounding preserves differences."""
    vector_schema = records.take_rows(NO_ROWS).schema
    identity = AffineTransform(np.zeros(vector_schema.dimensions if vector_schema.is_dense else 0), 1.0)
    if vector_schema.metric.is_angular or vector_schema.metric.accepts_codes:
        return identity
    row_indices = sample_rows(len(records), TRANSFORM_SAMPLE_ROWS, seed, SeedLabel.CENTRE_SAMPLE)
    sample = sample_dense_rows(records.take_rows(row_indices), TRANSFORM_SAMPLE_ROWS, seed)
    if not len(sample):
        return identity
    median_index = len(sample) // 2
    center = np.sort(sample, axis=0)[median_index]
    median_deviation = np.sort(abs(sample - center).max(axis=1))[median_index]
    magnitude = median_deviation or abs(center).max() or 1.0
    return AffineTransform(center, 1 / max(magnitude, MIN_MAGNITUDE))


def sketch_vectors(vectors: Vectors, sketcher: Sketcher, engine: Engine) -> tuple[Array, Array]:
    """Return the result of `Sketcher.compute_sketches` for `vectors`, computed on the threads of `engine`."""
    sketches = np.empty((len(vectors), sketcher.bit_count // WORD_BITS), np.uint64)
    norms = np.empty(len(vectors))
    advance_progress = engine.start_progress("Hashing", len(vectors))
    tasks = split_by_count(len(vectors), sketcher.get_task_row_count(vectors))
    sketcher.compute_sketches(vectors[:0])  # draws the projection matrix once, before the threads need it
    results = engine.map(lambda row_slice: sketcher.compute_sketches(vectors[row_slice]), tasks)
    for row_slice, (task_sketches, task_norms) in zip(tasks, results, strict=True):
        sketches[row_slice] = task_sketches
        norms[row_slice] = task_norms
        advance_progress(row_slice.stop - row_slice.start)
    return sketches, norms
