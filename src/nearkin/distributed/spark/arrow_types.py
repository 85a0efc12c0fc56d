"""Lossless conversion between Arrow types and the subset of them that Spark supports."""

import pyarrow as pa

from nearkin.records.arrow import is_string, is_text, to_plain_array
from nearkin.records.nested import is_list

UINT64_DECIMAL = pa.decimal128(20, 0)  # Spark's Parquet reader uses this type for uint64 too
_SPARK_TYPES = {
    pa.null(): pa.string(),
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): UINT64_DECIMAL,
    pa.float16(): pa.float32(),
}


def normalize_layout(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast `column` to the default layout of its logical type, so that the types of two batches can be unified."""
    column = to_plain_array(column)
    return column.cast(_get_default_layout(column.type))


def _get_default_layout(arrow_type: pa.DataType) -> pa.DataType:
    """Return `arrow_type` with plain strings, binaries and lists, and without dictionary encoding."""
    if pa.types.is_dictionary(arrow_type):
        return _get_default_layout(arrow_type.value_type)
    if is_list(arrow_type):
        return pa.list_(_get_default_layout(arrow_type.value_type))
    if is_text(arrow_type):
        return pa.string()
    return pa.binary() if is_string(arrow_type) or pa.types.is_fixed_size_binary(arrow_type) else arrow_type


def get_spark_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return a type that Spark supports, and that preserves the values of `arrow_type` and their order."""
    if is_list(arrow_type):
        return pa.list_(get_spark_type(arrow_type.value_type))
    if pa.types.is_temporal(arrow_type):
        return pa.type_for_alias(f"int{arrow_type.bit_width}")
    return _SPARK_TYPES.get(arrow_type, arrow_type)


def restore_type(column: pa.Array | pa.ChunkedArray, arrow_type: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """Reverse a cast to `get_spark_type(arrow_type)`."""
    if arrow_type == pa.null():
        return pa.nulls(len(column))
    return column if arrow_type == pa.list_(pa.null()) else column.cast(arrow_type)
