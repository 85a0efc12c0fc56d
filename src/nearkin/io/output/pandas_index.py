"""The RangeIndex of a pandas DataFrame, which a file records in its schema metadata and not as a column."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.records.arrow import to_arrow

_METADATA_KEY = b"pandas"
_UNNAMED_INDEX = "__index_level_0__"


def store_range_index(
    schema: pa.Schema, tables: Iterable[pa.Table], source_schemas: Sequence[pa.Schema], row_counts: Sequence[int]
) -> tuple[pa.Schema, Iterable[pa.Table]]:
    """Append the index labels as a column, so that rows keep them when others are removed, as in `df[mask]`.

    pandas renumbers the rows if an index does not match its file's row count, or if several files each count from 0.
    In those cases no column is added.

    Args:
        schema: The unified schema of the input files.
        tables: All rows of the input files, in order.
        source_schemas: The schema of each file.
        row_counts: The row count of each file.

    Returns:
        The schema and the tables to write. Both are unchanged if `schema` has no RangeIndex.
    """
    range_index = _get_range_index(schema)
    if range_index is None:
        return schema, tables
    metadata = schema.pandas_metadata
    index_name = range_index["name"]
    source_indexes = filter(None, map(_get_range_index, source_schemas))
    label_ranges = [range(index["start"], index["stop"], index["step"]) for index in source_indexes]
    is_default = index_name is None and all(labels == range(len(labels)) for labels in label_ranges)
    if list(map(len, label_ranges)) != list(row_counts) or (is_default and len(source_schemas) > 1):
        return _set_pandas_metadata(schema, metadata | {"index_columns": []}), tables
    field_name = _UNNAMED_INDEX if index_name is None else str(index_name)
    while field_name in schema.names:
        field_name = _UNNAMED_INDEX if _UNNAMED_INDEX not in schema.names else f"{field_name}_"
    description = {
        "name": index_name,
        "field_name": field_name,
        "pandas_type": "int64",
        "numpy_type": "int64",
        "metadata": None,
    }
    metadata |= {"index_columns": [field_name], "columns": [*metadata["columns"], description]}
    field = pa.field(field_name, pa.int64())
    return _set_pandas_metadata(schema.append(field), metadata), _append_labels(tables, field, label_ranges)


def _get_range_index(schema: pa.Schema) -> dict[str, Any] | None:
    """Return the description of the RangeIndex in the pandas metadata of `schema`, or None if there is none."""
    match schema.pandas_metadata:
        case {"index_columns": [{"kind": "range"} as index]}:
            return dict(index)
    return None


def _set_pandas_metadata(schema: pa.Schema, metadata: dict[str, Any]) -> pa.Schema:
    """Return `schema` with `metadata` as its pandas metadata."""
    return schema.with_metadata(schema.metadata | {_METADATA_KEY: json.dumps(metadata)})


def _append_labels(tables: Iterable[pa.Table], field: pa.Field, label_ranges: list[range]) -> Iterator[pa.Table]:
    """Yield `tables` with the column `field`, filled from one range per file. No table may span two files."""
    ranges = iter(label_ranges)
    remaining = range(0)
    for table in filter(len, tables):
        remaining = remaining or next(filter(None, ranges), range(0))
        values = remaining.start + remaining.step * np.arange(len(table), dtype=np.int64)
        remaining = remaining[len(table) :]
        yield table.append_column(field, to_arrow(values))
