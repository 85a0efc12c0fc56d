"""Type promotion for Arrow: the common type that holds the values of two types exactly."""

import numpy as np
import pyarrow as pa

from nearkin.records.nested import (
    TEXT_TYPES,
    get_child_types,
    is_encoded,
    is_list,
    map_type,
    replace_child_types,
    to_plain_type,
)

_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
_TIME_UNITS = ("s", "ms", "us", "ns")
_UTC_NAMES = {"UTC", "Etc/UTC", "+00:00"}
_MAX_DECIMAL128_DIGITS = 38
_MAX_DECIMAL256_DIGITS = 76


def promote_types(left: pa.DataType, right: pa.DataType) -> pa.DataType:
    """Find the common type of `left` and `right`.

    Three promotions cover only a range of values, which `convert_array` checks: integers to float64, signed integers
    to uint64, and times to a finer unit.

    Returns:
        A type that holds the values of both.

    Raises:
        ArrowTypeError: There is no such type.
    """
    if left == right or pa.types.is_null(right):
        return left
    if pa.types.is_null(left):
        return right
    if pa.types.is_dictionary(left) and pa.types.is_dictionary(right):
        index_type = promote_types(left.index_type, right.index_type)
        value_type = promote_types(left.value_type, right.value_type)
        return pa.dictionary(index_type, value_type, left.ordered and right.ordered)
    if is_encoded(left) or is_encoded(right):
        return promote_types(map_type(left, to_plain_type), map_type(right, to_plain_type))
    for promote in (_promote_strings, _promote_numbers, _promote_times, _promote_nested):
        if (common_type := promote(left, right)) is not None:
            return common_type
    raise pa.ArrowTypeError(f"no type holds both {left} and {right} exactly")


def promote_fields(left: list[pa.Field], right: list[pa.Field]) -> list[pa.Field]:
    """Return the union of two lists of fields, matched by name. A field that one list lacks becomes nullable."""
    left_by_name = {field.name: field for field in left}
    right_by_name = {field.name: field for field in right}
    if len(left_by_name) < len(left) or len(right_by_name) < len(right):
        raise pa.ArrowTypeError("the columns differ, and some have the same name")
    fields = []
    for name, field in (left_by_name | right_by_name).items():
        if name in left_by_name and name in right_by_name:
            fields.append(_promote_field(left_by_name[name], field))
        else:
            fields.append(field.with_nullable(True))
    return fields


def _promote_field(left: pa.Field, right: pa.Field) -> pa.Field:
    """Merge `left` and `right`, which have the same name. Metadata is kept only if it is equal in both."""
    try:
        common_type = promote_types(left.type, right.type)
    except pa.ArrowTypeError as error:
        raise pa.ArrowTypeError(f"in {left.name!r}, {error}") from None
    metadata = left.metadata if left.metadata == right.metadata else None
    return pa.field(left.name, common_type, left.nullable or right.nullable, metadata)


def _promote_strings(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    """Return the common type if `left` and `right` are both text or both binary, otherwise None."""
    if left in TEXT_TYPES and right in TEXT_TYPES:
        return pa.large_string()
    if all(data_type in _BINARY_TYPES or pa.types.is_fixed_size_binary(data_type) for data_type in (left, right)):
        return pa.large_binary()
    return None


def _promote_numbers(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    """Return the common numeric type of `left` and `right`, or None if there is none."""
    types = (left, right)
    if all(map(pa.types.is_integer, types)):
        if pa.uint64() in types:
            return pa.uint64()
        return pa.from_numpy_dtype(np.promote_types(str(left), str(right)))
    if all(map(pa.types.is_floating, types)):
        return left if left.bit_width > right.bit_width else right
    if all(pa.types.is_integer(data_type) or pa.types.is_floating(data_type) for data_type in types):
        return pa.float64()
    if all(pa.types.is_integer(data_type) or pa.types.is_decimal(data_type) for data_type in types):
        scale = max(getattr(data_type, "scale", 0) for data_type in types)
        precision = scale + max(map(_count_integer_digits, types))
        if precision <= _MAX_DECIMAL256_DIGITS:
            return (pa.decimal128 if precision <= _MAX_DECIMAL128_DIGITS else pa.decimal256)(precision, scale)
    return None


def _count_integer_digits(data_type: pa.DataType) -> int:
    """Return the maximum number of digits before the decimal point in the integer or decimal `data_type`."""
    if pa.types.is_decimal(data_type):
        return int(data_type.precision - data_type.scale)
    return len(str(np.iinfo(str(data_type)).max))


def _promote_times(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    """Return the common date, timestamp, time or duration type of `left` and `right`, or None if there is none."""
    types = (left, right)
    if all(map(pa.types.is_date, types)):
        return pa.date64()
    if all(map(pa.types.is_timestamp, types)):
        is_compatible = left.tz == right.tz or {left.tz, right.tz} <= _UTC_NAMES
    else:
        is_compatible = all(map(pa.types.is_time, types)) or all(map(pa.types.is_duration, types))
    return max(types, key=lambda data_type: _TIME_UNITS.index(data_type.unit)) if is_compatible else None


def _promote_nested(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    """Return the common type if `left` and `right` are both structs, both maps or both lists, otherwise None."""
    if pa.types.is_struct(left) and pa.types.is_struct(right):
        return pa.struct(promote_fields(left.fields, right.fields))
    if pa.types.is_map(left) and pa.types.is_map(right):
        entry_type = promote_types(*get_child_types(left), *get_child_types(right))
        return pa.map_(*entry_type.fields) if entry_type.num_fields == left.field(0).type.num_fields else None
    if not (is_list(left) and is_list(right)) or pa.types.is_map(left) or pa.types.is_map(right):
        return None
    item_type = promote_types(left.value_type, right.value_type)
    if left.id != right.id or getattr(left, "list_size", None) != getattr(right, "list_size", None):
        return pa.large_list(item_type)
    return replace_child_types(left if left.value_field.nullable else right, [item_type])
