"""Extracting fields from JSON rows: with Arrow's parser where it is exact, and otherwise from Python objects."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from nearkin.errors import RowError
from nearkin.io.formats.json.values import (
    ALWAYS_EXACT_LENGTH,
    InexactNumber,
    RepeatedKey,
    TypeInference,
    UnrepresentableError,
    parse_float,
)
from nearkin.io.formats.lines.reader import LineBlock
from nearkin.io.formats.reader import normalize_name
from nearkin.records.arrow import get_validity_mask, is_string
from nearkin.records.columns import convert_python_batch
from nearkin.types import Array

type FieldPath = tuple[str, ...]

_PLAIN_TYPES = {str: pa.large_string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_POSSIBLY_INEXACT_NUMBER = rb"(?=[-\d.]{%d}|[-\d.]+[eE])([-+\d.eE]+)" % (ALWAYS_EXACT_LENGTH + 1)


def iterate_fields(row: dict[str, Any], parent: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yield the path and value of each member of `row`, depth first. Each path starts with `parent`."""
    for name, value in row.items():
        yield (*parent, name), value
        if isinstance(value, dict):
            yield from iterate_fields(value, (*parent, name))


def infer_plain_type(example: Any) -> pa.DataType | None:
    """Return the type with which Arrow's parser reads values like `example`, if it is a scalar or a list of them."""
    if isinstance(example, list) and example and type(example[0]) in _PLAIN_TYPES:
        item_type = float if float in map(type, example) else type(example[0])
        return pa.list_(_PLAIN_TYPES[item_type])
    return _PLAIN_TYPES.get(type(example))


def parse_with_arrow(block: LineBlock, line_indices: Array, types: Mapping[FieldPath, pa.DataType]) -> pa.Table | None:
    """Parse the fields in `types` from the lines of `block` at `line_indices`, with Arrow's JSON parser.

    Returns:
        The table, or None if Arrow rejects the lines or its result could differ from that of Python's parser.
    """
    if not _are_braced(block, line_indices):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(block.join_lines(line_indices)),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.content) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema(_build_struct_type(types)), unexpected_field_behavior="ignore"
            ),
        )
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    if len(table) != len(line_indices):
        return None
    for path, data_type in types.items():
        if data_type == pa.float64() and _has_inexact_number(block, path[-1]):
            return None
        column = table[path[0]]
        for name in path[1:]:
            column = column.flatten()[column.type.get_field_index(name)]
        if column.null_count:
            null_lines = block.join_lines(line_indices[~get_validity_mask(column.combine_chunks())])
            if any(_may_have_other_spelling(null_lines, name) for name in path):
                return None
    return table


def get_field(value: Any, path: FieldPath) -> Any:
    """Return the value at `path`. A key that is absent matches in another case or with surrounding spaces."""
    for name in path:
        if not isinstance(value, dict):
            return value if isinstance(value, RepeatedKey) else None
        if name in value:
            value = value[name]
        else:
            normalized_name = normalize_name(name)
            value = next((item for key, item in value.items() if normalize_name(key) == normalized_name), None)
    return value


def build_column(values: list[Any]) -> pa.Array:
    """Return the decoded JSON `values` as an Arrow array.

    Values without a common exact type are converted as records, in which a number or a boolean is its JSON text.
    """
    with contextlib.suppress(UnrepresentableError):
        return _build_typed_column(values)
    values = [_replace_markers(value, row_index) for row_index, value in enumerate(values)]
    with contextlib.suppress(UnrepresentableError):
        return _build_typed_column(values)
    records = convert_python_batch(  # `value == value` excludes NaN
        [json.dumps(value) if isinstance(value, int | float) and value == value else value for value in values]
    )
    return records.cast(pa.large_string()) if is_string(records.type) else records


def _build_typed_column(values: list[Any]) -> pa.Array:
    """Return `values` as an array of their exact common type, or raise UnrepresentableError."""
    inference = TypeInference()
    inference.add_values(values)
    return pa.array(values, inference.get_type(), from_pandas=True)


def _replace_markers(value: Any, row_index: int, *, is_item: bool = False) -> Any:
    """Return `value` with each InexactNumber replaced by its literal.

    An item of a list (`is_item`) becomes a float instead, because vectors are rounded in any case.

    Raises:
        RowError: `value`, which belongs to the row at `row_index`, contains a RepeatedKey.
    """
    if isinstance(value, RepeatedKey):
        raise RowError(row_index, f"is ambiguous: {value.problem}. Remove one.")
    if isinstance(value, InexactNumber):
        return float(value.literal) if is_item else value.literal
    if isinstance(value, list):
        return [_replace_markers(item, row_index, is_item=True) for item in value]
    if isinstance(value, dict):
        return {key: _replace_markers(item, row_index) for key, item in value.items()}
    return value


def _are_braced(block: LineBlock, line_indices: Array) -> bool:
    """Return whether each line of `block` at `line_indices` starts with `{` and ends with `}`.

    Arrow's parser ignores line breaks. No JSON value contains `}` followed by `{`, so no object spans two such lines;
    if there are as many objects as lines, each line has exactly one.
    """
    content = np.frombuffer(block.content, np.uint8)
    last_positions = block.line_offsets[line_indices + 1] - len(block.line_end) - 1
    last_positions -= content[last_positions] == ord("\r")
    is_braced = (content[block.line_offsets[line_indices]] == ord("{")) & (content[last_positions] == ord("}"))
    padded_lines = (block.get_line(index).strip() for index in line_indices[~is_braced].tolist())
    return all(line.startswith(b"{") and line.endswith(b"}") for line in padded_lines)


def _has_inexact_number(block: LineBlock, name: str) -> bool:
    """Return whether the key `name` may have a number in `block` that float64 would change."""
    key = re.escape(f'"{name}"'.encode()) if _is_unescaped(name) else b'"'
    literals = re.findall(key + rb"\s*:\s*" + _POSSIBLY_INEXACT_NUMBER, block.content)
    try:
        return any(isinstance(parse_float(literal.decode()), InexactNumber) for literal in literals)
    except ValueError:  # the match is inside a string
        return True


def _may_have_other_spelling(content: bytes, name: str) -> bool:
    """Return whether `content` may contain the key `name` in another case or with surrounding spaces."""
    if not _is_unescaped(name):
        return True
    pattern = rb'" *%s *"' % re.escape(name.strip().encode())
    return not set(re.findall(pattern, content, re.IGNORECASE)) <= {f'"{name}"'.encode()}


def _is_unescaped(name: str) -> bool:
    """Return whether JSON writers spell `name` without escape sequences."""
    return json.dumps(name) == f'"{name}"' and "/" not in name


def _build_struct_type(types: Mapping[FieldPath, pa.DataType]) -> pa.StructType:
    """Return the nested struct type whose leaves have the paths and types in `types`."""
    types_by_member: dict[str, dict[FieldPath, pa.DataType]] = {}
    for path, data_type in types.items():
        types_by_member.setdefault(path[0], {})[path[1:]] = data_type
    # The empty path holds the type of a member that is itself a leaf.
    return pa.struct(
        {name: child_types.get(()) or _build_struct_type(child_types) for name, child_types in types_by_member.items()}
    )
