"""Conversion between Arrow and NumPy through their buffers. Arrow's converters import pandas, which takes 0.2 s."""

import functools

import numpy as np
import pyarrow as pa

from nearkin.errors import DataError
from nearkin.records.nested import TEXT_TYPES, convert_array, convert_column, is_encoded, map_type, to_plain_type
from nearkin.records.nested import is_list as is_list
from nearkin.records.promotion import promote_types
from nearkin.types import Array


def is_string(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is text or variable-length bytes, in any Arrow layout."""
    return data_type in (*TEXT_TYPES, pa.binary(), pa.large_binary(), pa.binary_view())


def is_text(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is UTF-8 text, in any Arrow layout."""
    return data_type in TEXT_TYPES


def to_arrow(values: Array) -> pa.Array:
    """Convert `values`, a one-dimensional array of numbers or of Python strings, to Arrow."""
    if values.dtype == object:
        return pa.array(values, pa.large_string())
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def convert_strings_to_arrow(strings: list[str]) -> pa.Array:
    """Convert `strings` to an Arrow `large_string` array."""
    encoded = [string.encode() for string in strings]
    offsets = pa.py_buffer(np.cumsum([0, *map(len, encoded)]))
    return pa.LargeStringArray.from_buffers(len(strings), offsets, pa.py_buffer(b"".join(encoded)))


def mask_to_arrow(mask: Array) -> pa.Array:
    """Convert the Boolean array `mask` to Arrow."""
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, pa.py_buffer(np.packbits(mask, bitorder="little"))])


def convert_matrix_to_arrow(matrix: Array) -> pa.Array:
    """Convert `matrix` to a fixed-size list for each row or, if it is one-dimensional, to a primitive array."""
    numbers = matrix.astype(matrix.dtype.newbyteorder("="), order="C", copy=False).reshape(-1)
    values = mask_to_arrow(numbers) if matrix.dtype == bool else to_arrow(numbers)
    return values if matrix.ndim == 1 else pa.FixedSizeListArray.from_arrays(values, matrix.shape[1])


def get_validity_mask(values: pa.Array) -> Array:
    """Return a Boolean array that is true for each non-null element of `values`."""
    return to_numpy(values.is_valid().cast(pa.uint8())) > 0 if values.null_count else np.ones(len(values), bool)


def get_list_lengths(lists: pa.Array) -> Array:
    """Return the length of each of `lists`, which is 0 for a null."""
    return to_numpy(lists.value_lengths().fill_null(0) if lists.null_count else lists.value_lengths())


def to_numpy(values: pa.Array) -> Array:
    """Return a read-only view of `values`, a numeric array without nulls."""
    return np.from_dlpack(values)


def get_string_buffers(strings: pa.Array) -> tuple[Array, Array]:
    """Return the read-only bytes of `strings` and the int64 offsets into them. A null has zero length."""
    if strings.type in (pa.string_view(), pa.binary_view()):
        strings = strings.cast(pa.large_binary())
    if strings.null_count:  # Arrow allows a null to span any bytes
        strings = strings.fill_null("")
    _, offset_buffer, data_buffer = strings.buffers()
    content = np.frombuffer(data_buffer or b"", np.uint8)
    content.flags.writeable = False  # so that kernels have one signature, whether or not the buffer is mutable
    offset_dtype = np.int32 if strings.type in (pa.string(), pa.binary()) else np.int64
    offsets = np.frombuffer(offset_buffer, offset_dtype)[strings.offset :][: len(strings) + 1]
    return content, offsets.astype(np.int64)


def to_plain_array(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Decode `values` into a layout that the parsers support.

    Returns:
        `values` without an extension type, and without dictionary encoding, run-end encoding or nested views at any
        depth. A UUID becomes its text.
    """
    convert = convert_array if isinstance(values, pa.Array) else convert_column
    if values.type == pa.uuid():
        texts = pa.array([value and str(value) for value in values.to_pylist()], pa.large_string())
        return texts if isinstance(values, pa.Array) else pa.chunked_array([texts])
    if isinstance(values.type, pa.BaseExtensionType):
        return to_plain_array(convert(values, values.type.storage_type))
    if is_encoded(values.type):
        return to_plain_array(convert(values, map_type(values.type, to_plain_type)))
    return convert(values, map_type(values.type, to_plain_type)) if values.type.num_fields else values


def unify_columns(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Concatenate `columns` in a type that holds every value exactly.

    Returns:
        The values, as strings if any column is text or if no numeric type holds all the numbers.

    Raises:
        DataError: The columns have no common type.
    """
    if not columns:
        return pa.chunked_array([pa.nulls(0)])
    columns = list(map(to_plain_array, columns))
    data_types = list(dict.fromkeys(column.type for column in columns if not pa.types.is_null(column.type)))
    try:
        return _concatenate_as_common_type(columns, data_types)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        type_names = " and ".join(map(str, data_types))
        raise DataError(f"A column has the types {type_names}: {error}. Convert it to one type.") from None


def _concatenate_as_common_type(columns: list[pa.ChunkedArray], data_types: list[pa.DataType]) -> pa.ChunkedArray:
    """Concatenate `columns`, whose non-null types are `data_types`, as their promoted type or as strings."""
    if any(map(is_text, data_types)):
        return _concatenate_as(columns, pa.large_string())
    try:
        return _concatenate_as(columns, functools.reduce(promote_types, data_types, pa.null()))
    except pa.ArrowInvalid, pa.ArrowTypeError:
        if not all(map(is_number, data_types)):
            raise
        return _concatenate_as(columns, pa.large_string())


def is_number(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is an integer, floating-point or decimal type."""
    return bool(pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type))


def _concatenate_as(columns: list[pa.ChunkedArray], data_type: pa.DataType) -> pa.ChunkedArray:
    """Convert `columns` to `data_type` and concatenate their chunks."""
    chunks = [convert_array(chunk, data_type) for column in columns for chunk in column.chunks]
    return pa.chunked_array(chunks, data_type)


def concatenate_columns(columns: list[pa.ChunkedArray]) -> pa.Array:
    """Return `unify_columns(columns)` as one contiguous array."""
    return unify_columns(columns).combine_chunks()
