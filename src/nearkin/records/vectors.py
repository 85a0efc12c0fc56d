"""Dense vectors, sparse vectors and binary codes as ragged arrays. `kernels.vector.scoring` defines their layout."""

from dataclasses import astuple, dataclass, replace
from typing import Any, override

import numpy as np

from nearkin.kernels.jit.float_intrinsics import ELEMENT_TYPES
from nearkin.kernels.vector.scoring import VectorScorer, fingerprint_vectors
from nearkin.metrics import DEFAULT_CODE_MEASURE, KernelCode, Measure, Metric, get_metric
from nearkin.records.ragged_array import RaggedArray, compute_starts
from nearkin.types import Array

BITS = "bits"  # the element type of binary codes
SPARSE = "sparse"  # the element type of sparse vectors
MAX_DIMENSIONS = 1 << 16  # of a dense vector, or bits in a code
WORD_BITS = 64
WORD_BYTES = 8


@dataclass(frozen=True)
class VectorSchema:
    """The measure, element type and dimensions of a collection of vectors.

    Attributes:
        measure: The measure that scores the vectors.
        element_type: One of `ELEMENT_TYPES` for dense vectors, otherwise `BITS` or `SPARSE`.
        dimensions: The number of components or bits, or 0 until it is inferred from a row.
    """

    measure: Measure
    element_type: str = "uint8"
    dimensions: int = 0

    @property
    def metric(self) -> Metric:
        """The properties of `measure`."""
        return get_metric(self.measure)

    @property
    def is_dense(self) -> bool:
        """Whether the rows are dense numeric vectors, and not codes or sparse vectors."""
        return self.element_type in ELEMENT_TYPES

    @property
    def row_words(self) -> int:
        """The number of 64-bit words in a code or a dense vector. It is 0 for sparse vectors, whose sizes vary."""
        element_bits = 8 * np.dtype(self.element_type).itemsize if self.is_dense else int(self.element_type == BITS)
        return -(-self.dimensions * element_bits // WORD_BITS)

    def promote_with(self, other: VectorSchema) -> VectorSchema:
        """Return a schema of the same dimensions whose element type holds this one's and that of `other` exactly."""
        if not (self.dimensions and other.dimensions):
            return self if self.dimensions else other
        if not self.is_dense:
            return self
        common_dtype = np.result_type(self.element_type, other.element_type)
        return replace(self, element_type=select_element_type(common_dtype))

    def create_scorer(self, other: VectorSchema | None = None) -> VectorScorer:
        """Create one thread's state for scoring rows of this schema against rows of `other`, by default the same."""
        kernel_code = int(KernelCode.SPARSE_COSINE if self.element_type == SPARSE else self.metric.kernel_code)
        if not self.is_dense:
            return VectorScorer(kernel_code, 0, 0, 0, np.empty(1))
        type_index = ELEMENT_TYPES.index(self.element_type)
        other_type_index = ELEMENT_TYPES.index((other or self).element_type)
        return VectorScorer(kernel_code, self.dimensions, type_index, other_type_index, np.empty(self.dimensions + 1))


@dataclass(frozen=True)
class Vectors(RaggedArray):
    """Vectors or binary codes, one per row. A null vector is an empty row.

    Attributes:
        schema: The measure, element type and dimensions of every row.
    """

    schema: VectorSchema

    def __post_init__(self) -> None:
        # `values` may be the caller's array. A read-only view protects it, and gives each kernel one signature.
        if self.values.flags.writeable:
            object.__setattr__(self, "values", self.values.view())
            self.values.flags.writeable = False

    @classmethod
    def from_matrix(cls, matrix: Array, is_present: Array, schema: VectorSchema) -> Vectors:
        """Create dense vectors or codes from a matrix.

        Args:
            matrix: The components or packed bytes of the non-null rows.
            is_present: For each row, whether it is non-null.
            schema: The schema of the result.

        Returns:
            Packed vectors, which share memory with `matrix` unless it needs conversion, alignment or zero padding.
        """
        dtype = np.dtype(np.uint8 if schema.element_type == BITS else schema.element_type)
        padded_column_count = WORD_BYTES * schema.row_words // dtype.itemsize
        if not (is_word_aligned(matrix, dtype) and matrix.shape[1] == padded_column_count):
            padded_matrix = np.zeros((len(matrix), padded_column_count), dtype)
            padded_matrix[:, : matrix.shape[1]] = matrix
            matrix = padded_matrix
        sizes = is_present * np.int32(schema.row_words)
        return cls(matrix.reshape(-1).view(np.uint64), compute_starts(sizes), sizes, schema)

    @property
    @override
    def measure(self) -> Measure:
        return self.schema.measure

    @property
    def matrix(self) -> Array:
        """A copy of the non-null dense vectors or packed codes, one per row."""
        dtype = np.uint8 if self.schema.element_type == BITS else np.dtype(self.schema.element_type)
        elements = self.copy_packed().values.view(dtype)
        row_count = np.count_nonzero(self.sizes)
        return elements.reshape(row_count, -1 if row_count else 0)[:, : self.schema.dimensions]

    @property
    @override
    def metadata(self) -> tuple[Any, ...]:
        return astuple(self.schema)

    def cast_to(self, schema: VectorSchema) -> Vectors:
        """Return these vectors with `schema`, converting them if its element type differs."""
        if schema.element_type == self.schema.element_type or not self.sizes.any():
            return replace(self, schema=schema)
        return Vectors.from_matrix(self.matrix, self.sizes > 0, schema)

    @override
    def create_scorer(self) -> VectorScorer:
        return self.schema.create_scorer()

    @override
    def compute_fingerprints(self) -> Array:
        fingerprints = np.empty(len(self), np.uint32)
        fingerprint_vectors(*self.arrays, fingerprints)
        return fingerprints


def concatenate_vectors(batches: list[Vectors], schema: VectorSchema) -> Vectors:
    """Cast `batches` to `schema` and concatenate them into one packed array."""
    packed_batches = [batch.cast_to(schema).copy_packed() for batch in batches]
    values = np.concatenate([batch.values for batch in packed_batches])
    sizes = np.concatenate([batch.sizes for batch in packed_batches])
    return Vectors(values, compute_starts(sizes), sizes, schema)


def select_element_type(dtype: np.dtype) -> str:
    """Return the narrowest of `ELEMENT_TYPES` that holds values of `dtype`."""
    if dtype.name in ELEMENT_TYPES:
        return dtype.name
    if dtype.kind == "b":
        return "uint8"
    return "float32" if dtype.itemsize == 2 else "float64"


def is_word_aligned(matrix: Array, dtype: np.dtype) -> bool:
    """Return whether `matrix` has `dtype` and can be viewed, without a copy, as whole 64-bit words for each row."""
    is_aligned = matrix.flags.c_contiguous and matrix.ctypes.data % WORD_BYTES == 0
    return matrix.dtype == dtype and is_aligned and matrix.shape[1] * dtype.itemsize % WORD_BYTES == 0


def view_as_codes(records: RaggedArray) -> Vectors:
    """Return the words of `records` as binary codes, which are at distance 0 only if they are equal bit for bit."""
    return Vectors(*records.arrays, VectorSchema(DEFAULT_CODE_MEASURE, BITS), evict_pages=records.evict_pages)


def make_placeholder_records(count: int) -> Vectors:
    """Return `count` zero-length records. All match at threshold 0, so a verifier over them scores nothing."""
    starts = np.zeros(count, np.int64)
    sizes = np.zeros(count, np.int32)
    return Vectors(np.empty(0, np.uint64), starts, sizes, VectorSchema(DEFAULT_CODE_MEASURE, BITS))
