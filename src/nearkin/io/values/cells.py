"""Formatting Arrow values as text cells and as JSON."""

import base64
import json
import math
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from nearkin.io.values.temporal import cast_temporal, format_interval, format_temporal, is_temporal
from nearkin.records.arrow import is_string, is_text, to_plain_array
from nearkin.records.nested import (
    contains_type,
    get_children,
    is_encoded,
    replace_child_types,
    replace_children,
)


def to_text_cells(column: pa.Array) -> pa.Array:
    r"""Return the text of each value in `column`. Nested values become JSON, and invalid UTF-8 bytes become `\xNN`."""
    column = to_plain_array(column)
    if pa.types.is_nested(column.type):
        return _format_values(_to_python(column), to_json)
    if pa.types.is_interval(column.type):
        return _format_values(column.to_pylist(), lambda value: format_interval(*value))
    if pa.types.is_duration(column.type):
        return format_temporal(column)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return cast_temporal(column)
    try:
        return column.cast(pa.large_string())
    except pa.ArrowInvalid:
        return _format_values(column.to_pylist(), lambda value: value.decode(errors="backslashreplace"))


def to_json_cells(column: pa.ChunkedArray) -> Iterable[str]:
    """Return the JSON text of each value in `column`."""
    values = [value for chunk in column.chunks for value in _to_python(chunk)]
    if len(values) and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return to_json(values)[1:-1].split(", ")  # ten times as fast as one encoder call per value
    return map(to_json, values)


def _format_values(values: list[Any], format_value: Callable[[Any], str]) -> pa.Array:
    """Return a string array with `format_value` applied to each of `values` that is not None."""
    return pa.array([None if value is None else format_value(value) for value in values], pa.large_string())


def _to_python(array: pa.Array) -> list[Any]:
    """Return the values of `array` as Python objects, with dates, times and durations as text."""
    return list(_format_nested_temporals(array).to_pylist())


def _format_nested_temporals(array: pa.Array) -> pa.Array:
    """Return `array` with its dates, times and durations as text, at any depth."""
    if not contains_type(array.type, is_temporal):
        return array
    if is_temporal(array.type):
        return format_temporal(array)
    if is_encoded(array.type) or isinstance(array.type, pa.BaseExtensionType):
        return _format_nested_temporals(to_plain_array(array))
    children = list(map(_format_nested_temporals, get_children(array)))
    return replace_children(array, children, replace_child_types(array.type, [child.type for child in children]))


def to_json(value: Any) -> str:
    """Return `value` as JSON. NaN, infinities and values that JSON has no type for become strings."""
    try:
        return _ENCODER.encode(value)
    except ValueError:
        return _ENCODER.encode(_replace_non_finite(value))


def _replace_non_finite(value: Any) -> Any:
    """Return `value` with NaN and infinities, which JSON lacks, replaced by strings at any depth."""
    if isinstance(value, dict):
        return {name: _replace_non_finite(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_replace_non_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _format_non_json_value(value: Any) -> str:
    """Return the string that represents `value` in JSON: Base64 for bytes, and otherwise `str(value)`."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_format_non_json_value)


def to_python_ids(ids: pa.Array) -> list[Any]:
    """Return `ids` as Python values for a message. Times become text, since Python's types cannot hold them all."""
    return list((to_text_cells(ids) if is_temporal(ids.type) else ids).to_pylist())


def get_cell_type(data_type: pa.DataType) -> pa.DataType:
    """Return the type in which a text cell stores `data_type`. Binary values must be valid UTF-8."""
    value_type = to_plain_array(pa.nulls(0, data_type)).type
    is_binary = (is_string(value_type) and not is_text(value_type)) or pa.types.is_fixed_size_binary(value_type)
    return pa.large_string() if is_binary else data_type
