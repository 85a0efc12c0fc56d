"""The parser of dense vectors, for the jobs and the hash families.

A job passes each of `iterate_vector_chunks` to `parse_vector_block`, which allows null rows. A family calls
`to_dense_matrix`, which does not.
"""

import itertools
import numbers
from collections.abc import Iterator, Sized
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.errors import DataTypeError, RowError, RowTypeError
from nearkin.records.arrow import (
    get_list_lengths,
    get_validity_mask,
    is_number,
    is_string,
    is_text,
    to_numpy,
    to_plain_array,
)
from nearkin.records.columns import COLUMN_HINT, BatchStream, compute_batch_row_count, read_arrow_chunks
from nearkin.records.dense_matrices import NOT_FINITE_MESSAGE, check_dimensions
from nearkin.records.iterables import is_masked_array, is_missing, iterate_once, make_reusable
from nearkin.records.nested import is_list
from nearkin.records.numerals import has_bracketed_lists, parse_number_lists
from nearkin.records.ragged_array import split_by_count
from nearkin.records.tokens import locate_row
from nearkin.records.vectors import is_word_aligned, select_element_type
from nearkin.types import Array

PYTHON_CHUNK_ROWS = 2048
DETECTION_SAMPLE_ROWS = 64
MIN_BYTE_VECTOR_DIMENSIONS = 16  # shorter lists of bytes are not detected as vectors
FAMILY_BYTES_PER_NUMBER = 2  # the nominal size that sets a hash family's batch length
INT64_LIMIT = 2.0**63


class VectorBlock(NamedTuple):
    """A batch of vectors, some of which may be null.

    Attributes:
        matrix: A row for each non-null vector.
        is_present: For each row of the batch, whether it is non-null.
    """

    matrix: Any  # of the rows that are present
    is_present: Any


def iterate_vector_chunks(data: Any) -> Iterator[Any]:
    """Iterate over the vectors or codes of `data` in chunks, without validating the rows.

    Returns:
        Arrow arrays, NumPy arrays, a sparse matrix, or lists of Python rows. An array that can be used without a copy
        is a single chunk.

    Raises:
        DataTypeError: `data` is not a collection of rows, or has more than two dimensions.
    """
    if hasattr(data, "tocsr"):
        return iter([data])
    if isinstance(data, BatchStream):
        return itertools.chain.from_iterable(map(iterate_vector_chunks, data.batches))
    if is_masked_array(data):
        data = _unmask_rows(data)
    if isinstance(data, np.ndarray) and data.dtype.kind == "S" and data.ndim == 1:  # NumPy would strip zero bytes
        data = np.ascontiguousarray(data).view(np.uint8).reshape(-1, data.itemsize)
    if len(getattr(data, "shape", ())) == 2:
        matrix = _convert_to_numbers(data)
        if matrix.dtype.kind in "biuf":
            if len(matrix) and is_word_aligned(matrix, np.dtype(select_element_type(matrix.dtype))):
                return iter([matrix])
            return _split_rows(matrix, matrix.nbytes)
        data = data if hasattr(data, "columns") else matrix.tolist()
    if isinstance(data, np.ndarray) and data.dtype.kind in "iu" and data.ndim == 1:
        return iter([data])
    if isinstance(data, np.ndarray) and data.ndim > 2:
        raise DataTypeError(f"Pass a row for each record, not an array of shape {data.shape}: reshape(len(data), -1).")
    chunks = read_arrow_chunks(data)
    if chunks is not None:
        return (to_plain_array(chunk) for chunk in chunks if len(chunk))
    rows = iterate_once(data)
    return iter(lambda: list(itertools.islice(rows, PYTHON_CHUNK_ROWS)), [])


def to_dense_matrix(data: Any) -> Array:
    """Convert `data`, a matrix or a collection of vectors, to a two-dimensional array.

    Returns:
        A row for each vector, without a copy if possible. Integers stay exact, as Python objects if necessary.

    Raises:
        DataTypeError: `data` is a sparse matrix, or is not a collection.
        RowError: A row is not a vector of numbers with the length of the first row.
    """
    data = _fill_masked(data) if is_masked_array(data) else make_reusable(data)
    if hasattr(data, "tocsr") or isinstance(data, str | bytes) or not hasattr(data, "__iter__"):
        raise DataTypeError(f"Pass a dense matrix or a collection of vectors, not a {type(data).__name__}.")
    if not hasattr(data, "__array__"):
        return _stack_rows(list(data))
    array = np.asarray(data)
    return array if array.ndim == 2 and array.dtype.kind in "biuf" else _stack_rows(list(array))


def iterate_vector_batches(data: Any) -> Iterator[Array]:
    """Iterate over `to_dense_matrix(data)` in batches of rows."""
    matrix = to_dense_matrix(data)
    return _split_rows(matrix, FAMILY_BYTES_PER_NUMBER * matrix.size)


def _split_rows(matrix: Array, byte_count: int) -> Iterator[Array]:
    """Split `matrix` into batches, as if its size were `byte_count`."""
    batch_row_count = compute_batch_row_count(len(matrix), byte_count)
    return (matrix[row_slice] for row_slice in split_by_count(len(matrix), batch_row_count))


def _stack_rows(rows: list[Any]) -> Array:
    """Return Python `rows` as a matrix. Raise RowError for a row that is not a vector of the first row's length."""
    try:
        matrix = np.array(rows) if rows else np.empty((0, 0), np.int64)
    except ValueError:
        matrix = np.empty(0)
    # NumPy converts integers of 2**63 and more to floats or objects.
    is_exact = matrix.dtype.kind in "biu" or (matrix.dtype.kind == "f" and not (abs(matrix) >= INT64_LIMIT).any())
    if matrix.ndim == 2 and is_exact:
        return matrix
    for row_index, row in enumerate(rows):
        if not isinstance(row, list | tuple | np.ndarray) or not all(isinstance(value, numbers.Real) for value in row):
            raise RowTypeError(row_index, f"is not a vector of numbers: {row!r:.60}.")
        check_dimensions(len(row), len(rows[0]), row_index)
    if all(isinstance(value, numbers.Integral) for row in rows for value in row):
        return np.array([list(map(int, row)) for row in rows], object)
    return np.array(rows, np.float64)


def _fill_masked(data: Any) -> Array:
    """Return a masked array as floats, with NaN for each masked element."""
    return np.asarray(data.astype(np.float64).filled(np.nan))


def _unmask_rows(data: Any) -> Any:
    """Return the rows of a masked array, with None for each fully masked row. A masked component becomes NaN."""
    if data.ndim == 1:
        return data.tolist()
    is_row_masked = data.mask.reshape(len(data), -1).all(axis=1)
    is_partly_masked = data.mask[~is_row_masked].any()
    matrix = _convert_to_numbers(data) if is_partly_masked else data.data
    return [None if is_masked else row for row, is_masked in zip(matrix, is_row_masked, strict=True)]


def count_chunk_rows(chunk: Any) -> int:
    """Return the number of rows in `chunk`, which may be a sparse matrix."""
    return int(chunk.shape[0]) if hasattr(chunk, "shape") else len(chunk)


def parse_vector_block(chunk: Any, dimensions: int) -> VectorBlock:
    """Parse a chunk as dense vectors.

    Args:
        chunk: An item of `iterate_vector_chunks`.
        dimensions: The required length of a vector, or 0 to use that of the first non-null row.

    Returns:
        The vectors and their validity mask.

    Raises:
        RowTypeError: A row is not a vector of numbers.
        RowError: A vector has the wrong length, or a null component.
    """
    if isinstance(chunk, pa.Array):
        if is_text(chunk.type) and has_bracketed_lists(chunk):
            chunk = parse_number_lists(chunk)
        return _parse_arrow_block(chunk, dimensions)
    if isinstance(chunk, list):
        return _parse_python_block(chunk, dimensions)
    matrix = chunk.toarray() if hasattr(chunk, "toarray") else chunk
    if matrix.ndim != 2:
        raise RowTypeError(0, _describe_non_vector(matrix.dtype))
    _check_lengths(np.array([matrix.shape[1]]), np.ones(1, bool), dimensions)
    return VectorBlock(matrix, np.ones(len(matrix), bool))


def _convert_to_numbers(table: Any) -> Any:
    """Convert `table`, a matrix or a data frame, to an array that is numeric if possible. A missing number is NaN."""
    if is_masked_array(table):
        return _fill_masked(table)
    matrix = np.asarray(table)
    if matrix.dtype == object and all(is_missing(value) or isinstance(value, numbers.Real) for value in matrix.flat):
        values = [np.nan if is_missing(value) else value for value in matrix.flat]
        return np.array(values, np.float64).reshape(matrix.shape)
    return matrix


def is_byte_vector_column(lists: pa.Array) -> bool:
    """Return whether the first `lists` are 8-bit vectors of one length, like images and quantized embeddings."""
    lengths = set(lists[:DETECTION_SAMPLE_ROWS].value_lengths().drop_null().to_pylist())
    has_byte_items = lists.type.value_type in (pa.int8(), pa.uint8())
    return has_byte_items and len(lengths) == 1 and min(lengths) >= MIN_BYTE_VECTOR_DIMENSIONS


def _parse_arrow_block(chunk: pa.Array, dimensions: int) -> VectorBlock:
    """Parse the Arrow lists in `chunk` as vectors of `dimensions`. See `parse_vector_block`."""
    is_present = get_validity_mask(chunk)
    if not is_present.any():
        return VectorBlock(np.empty((0, dimensions), np.uint8), is_present)
    first_row = int(is_present.argmax())
    if not is_list(chunk.type):
        raise RowTypeError(first_row, _describe_non_vector("text" if is_string(chunk.type) else chunk.type))
    lengths = get_list_lengths(chunk)
    _check_lengths(lengths, is_present, dimensions)
    values = to_plain_array(chunk.flatten())
    if values.null_count:
        row_index = locate_row(values.is_null().index(True).as_py(), lengths)
        raise RowError(row_index, NOT_FINITE_MESSAGE.replace("NaN", "a null, NaN"))
    if values.type == pa.bool_():
        components = to_numpy(values.cast(pa.uint8())).view(bool)
    elif is_number(values.type):
        components = to_numpy(values.cast(pa.float64()) if pa.types.is_decimal(values.type) else values)
    else:
        raise RowTypeError(first_row, _describe_non_vector(chunk.type))
    return VectorBlock(components.reshape(np.count_nonzero(is_present), -1), is_present)


def _parse_python_block(chunk: list[Any], dimensions: int) -> VectorBlock:
    """Parse the Python rows in `chunk` as vectors of `dimensions`. See `parse_vector_block`."""
    is_present = np.array([not is_missing(row) for row in chunk])
    for row_index, row in enumerate(chunk):
        if isinstance(row, dict):
            problem = f"is of type dict, but this measure takes a vector for each row. {COLUMN_HINT}"
            raise RowTypeError(row_index, problem)
        if is_present[row_index] and (isinstance(row, str | bytes | set) or not isinstance(row, Sized)):
            raise RowTypeError(row_index, _describe_non_vector("text" if isinstance(row, str) else type(row).__name__))
    vectors = list(itertools.compress(chunk, is_present))
    lengths = np.zeros(len(chunk), np.int64)
    lengths[is_present] = list(map(len, vectors))
    _check_lengths(lengths, is_present, dimensions)
    try:
        return VectorBlock(_stack_rows(vectors), is_present)
    except RowError as error:  # whose index counts only the non-null rows
        raise type(error)(int(np.flatnonzero(is_present)[error.row]), error.problem) from None


def _check_lengths(lengths: Any, is_present: Any, dimensions: int) -> None:
    """Raise RowError unless the `lengths` of all non-null rows equal `dimensions` or, if that is 0, the first."""
    first_row = int(is_present.argmax())
    if not is_present[first_row]:
        return
    dimensions = dimensions or int(lengths[first_row])
    if not dimensions:
        raise RowError(first_row, "has no dimensions. For a missing vector, use a null.")
    has_wrong_length = is_present & (lengths != dimensions)
    if has_wrong_length.any():
        row_index = int(has_wrong_length.argmax())
        check_dimensions(int(lengths[row_index]), dimensions, row_index)


def _describe_non_vector(row_type: object) -> str:
    """Return the error text for a row of `row_type` where a vector is required."""
    return f"is of type {row_type}, but this measure takes a vector for each row. Choose a column of vectors."
