"""Encoding batches of vectors or codes into one ragged array of 64-bit words."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast, override

import numpy as np

from nearkin.backends.vector.sketcher import SPARSE_ENTRY_WORDS
from nearkin.errors import DataTypeError, RowError, offset_row_errors
from nearkin.kernels.vector.scoring import compute_squared_norms
from nearkin.pipeline.encode import EncodedRecords, Encoder, reserve_row_memory
from nearkin.records.codes import parse_codes
from nearkin.records.columns import to_canonical_csr
from nearkin.records.dense_matrices import NOT_FINITE_MESSAGE, check_dimensions, get_max_magnitude
from nearkin.records.ragged_array import compute_starts
from nearkin.records.vector_batches import VectorBlock, count_chunk_rows, iterate_vector_chunks, parse_vector_block
from nearkin.records.vectors import BITS, MAX_DIMENSIONS, SPARSE, Vectors, VectorSchema, select_element_type
from nearkin.runtime.engine import Engine

# Within these limits, the product of two squared norms neither overflows nor underflows float64.
MAX_VECTOR_NORM = 1e60
MIN_ANGULAR_NORM = 1e-60
MAX_EXACT_INTEGER = 2**53  # in float64


class VectorEncoder(Encoder):
    """Accumulates the rows of one or two collections, numbered consecutively. The first row fixes the dimensions."""

    def __init__(self, vector_schema: VectorSchema, engine: Engine) -> None:
        super().__init__(engine)
        self._vector_schema = vector_schema
        self._sole_batch: Vectors | None = None  # the first batch is not copied until a second one arrives
        self._values = engine.create_buffer(np.uint64)
        self._sizes = engine.create_buffer(np.int32)

    @property
    @override
    def has_copy(self) -> bool:
        return self._sole_batch is None

    @override
    def _append_batches(self, data: object) -> Iterator[int]:
        first_row = self._row_count
        for chunk in iterate_vector_chunks(data):
            with offset_row_errors(self._row_count - first_row):
                batch = self._encode_chunk(chunk)
                reserve_row_memory(self._row_count + len(batch), len(batch), self._engine)
                self._engine.reserve_memory(batch.values.nbytes)  # for sketches, or for the panels of a scan
                self._engine.register_mapping(batch.values)
                self._append_batch(self._validate_norms(batch))
            yield len(batch)

    @override
    def finalize(self) -> EncodedRecords:
        sizes = self._sizes.to_array()
        if self._sole_batch:
            return EncodedRecords(self._sole_batch)
        return EncodedRecords(Vectors(self._values.to_array(), compute_starts(sizes), sizes, self._vector_schema))

    def _append_batch(self, batch: Vectors) -> None:
        """Append `batch`, and promote the element type of the earlier rows if `batch` requires it."""
        if not self._row_count:
            self._sole_batch = batch
            self._vector_schema = batch.schema
            return
        batches_to_copy = [batch]
        promoted_schema = self._vector_schema.promote_with(batch.schema)
        if self._sole_batch is not None or promoted_schema != self._vector_schema:
            batches_to_copy.insert(0, cast(Vectors, self.finalize().records))
            self._sole_batch = None
            self._values = self._engine.create_buffer(np.uint64)
            self._sizes = self._engine.create_buffer(np.int32)
        self._vector_schema = promoted_schema
        for vectors in batches_to_copy:
            for row_slice in vectors.split_chunks():
                packed = vectors[row_slice].cast_to(promoted_schema).copy_packed()
                self._values.append(packed.values)
                self._sizes.append(packed.sizes)

    def _encode_chunk(self, chunk: Any) -> Vectors:
        """Encode `chunk` as codes, dense vectors or sparse vectors. Raise RowError if it exceeds MAX_DIMENSIONS."""
        current_schema = self._vector_schema
        if current_schema.metric.accepts_codes:
            block, bit_count = parse_codes(chunk, current_schema.dimensions)
            chunk_schema = VectorSchema(current_schema.measure, BITS, bit_count)
        elif current_schema.element_type == SPARSE or (hasattr(chunk, "tocsr") and not current_schema.dimensions):
            return self._encode_sparse_chunk(chunk)
        else:
            block = parse_vector_block(chunk, current_schema.dimensions)
            _check_integer_range(block)
            dimensions = block.matrix.shape[1] if len(block.matrix) else current_schema.dimensions
            chunk_schema = VectorSchema(current_schema.measure, select_element_type(block.matrix.dtype), dimensions)
        if chunk_schema.dimensions > MAX_DIMENSIONS:
            raise RowError(
                int(block.is_present.argmax()),
                f"has {chunk_schema.dimensions:,} dimensions, but the maximum for a dense row is {MAX_DIMENSIONS:,}. "
                "Check whether the matrix is transposed.",
            )
        return Vectors.from_matrix(block.matrix, block.is_present, chunk_schema)

    def _encode_sparse_chunk(self, chunk: Any) -> Vectors:
        """Encode `chunk` as (column, value) pairs. Raise DataTypeError if the measure or its dtype is unsupported."""
        from scipy import sparse

        measure = self._vector_schema.measure
        dimensions = self._vector_schema.dimensions
        if not self._vector_schema.metric.accepts_sparse_vectors:
            raise DataTypeError(f"{measure} takes dense vectors. Pass matrix.toarray(), or use cosine.")
        if hasattr(chunk, "tocsr"):
            matrix = to_canonical_csr(chunk.reshape(-1, chunk.shape[-1]))
            is_present = slice(None)
        else:
            dense_matrix, is_present = parse_vector_block(chunk, dimensions)
            matrix = sparse.csr_array(dense_matrix.astype(np.float64).reshape(-1, dimensions))
        check_dimensions(matrix.shape[1], dimensions or matrix.shape[1])
        if matrix.dtype.kind == "c":
            raise DataTypeError(f"The matrix holds complex numbers ({matrix.dtype}), but {measure} requires real ones.")
        entries = np.empty((matrix.nnz, SPARSE_ENTRY_WORDS), np.uint64)
        entries[:, 0] = matrix.indices
        entries.view(np.float64)[:, 1] = matrix.data
        entry_counts = np.zeros(count_chunk_rows(chunk), np.int32)
        entry_counts[is_present] = np.diff(matrix.indptr)
        return Vectors(
            entries.reshape(-1),
            SPARSE_ENTRY_WORDS * compute_starts(entry_counts),
            SPARSE_ENTRY_WORDS * entry_counts,
            VectorSchema(measure, SPARSE, matrix.shape[1]),
        )

    def _validate_norms(self, vectors: Vectors) -> Vectors:
        """Check that the norms of `vectors` are in the supported range.

        Returns:
            `vectors`. For cosine, each zero vector is replaced by an empty row.

        Raises:
            RowError: A row is not finite, or its norm is out of range.
        """
        if vectors.schema.element_type == BITS:
            return vectors
        squared_norms = np.empty(len(vectors))

        def compute_chunk_norms(row_slice: slice) -> None:
            compute_squared_norms(*vectors[row_slice].arrays, vectors.create_scorer(), squared_norms[row_slice])

        self._engine.run(compute_chunk_norms, vectors.split_chunks())
        is_angular = vectors.metric.is_angular
        min_squared_norm = MIN_ANGULAR_NORM**2 if is_angular else 0.0
        is_valid = (squared_norms <= MAX_VECTOR_NORM**2) & ((squared_norms >= min_squared_norm) | (squared_norms == 0))
        if not is_valid.all():
            row = int(is_valid.argmin())
            raise RowError(row, _describe_invalid_norm(vectors[row : row + 1]))
        return replace(vectors, sizes=vectors.sizes * (squared_norms > 0)) if is_angular else vectors


def _describe_invalid_norm(vector: Vectors) -> str:
    """Return the error message for `vector`, a single row whose norm is out of range."""
    if vector.schema.element_type == SPARSE:
        elements = vector.copy_packed().values.view(np.float64)[1::SPARSE_ENTRY_WORDS]
    else:
        elements = vector.matrix
    if not np.isfinite(elements).all():
        return NOT_FINITE_MESSAGE
    return f"has a norm outside {MIN_ANGULAR_NORM:g} to {MAX_VECTOR_NORM:g}. Scale the vectors."


def _check_integer_range(block: VectorBlock) -> None:
    """Raise RowError if `block` has an integer that float64 cannot represent exactly."""
    matrix = block.matrix
    if matrix.dtype.kind in "iuO" and matrix.itemsize == 8 and get_max_magnitude(matrix) > MAX_EXACT_INTEGER:
        is_out_of_range = ((matrix > MAX_EXACT_INTEGER) | (matrix < -MAX_EXACT_INTEGER)).any(axis=1)
        row = np.flatnonzero(block.is_present)[is_out_of_range.argmax()]
        raise RowError(int(row), "has an integer beyond 2**53, which float64 would round. Subtract an offset first.")
