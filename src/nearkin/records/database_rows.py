"""Rows as database drivers return them: a tuple or a `sqlite3.Row` around each value."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from nearkin.errors import DataTypeError
from nearkin.records.columns import COLUMN_HINT
from nearkin.records.iterables import OneShotRows, find_first_row, is_missing


def is_sqlite_row(row: Any) -> bool:
    """Return whether `row` is a `sqlite3.Row`, without importing that module."""
    return (type(row).__module__, type(row).__name__) == ("sqlite3", "Row")


def has_python_rows(data: Any) -> bool:
    """Return whether `data` is a collection of Python objects, and not a table, a typed array or a single record."""
    if isinstance(data, str | bytes | Mapping) or not isinstance(data, Iterable):
        return False
    if hasattr(data, "dtype"):
        return str(data.dtype).lower() == "object" and len(data.shape) == 1  # type: ignore[attr-defined]
    return not any(
        hasattr(data, name) for name in ("__arrow_c_stream__", "__arrow_c_array__", "columns", "column_names")
    )


def unwrap_text_tuples(data: Any) -> tuple[OneShotRows | None, Any]:
    """Extract the texts from `data` if every row is a 1-tuple of a text.

    A single tuple of another length makes every row a set of tokens, so an iterator of 1-tuples is buffered, unless it
    is a DB-API cursor or yields `sqlite3.Row`s, whose rows all have the same length.

    Returns:
        The texts or None, and a replacement for `data`. The caller may iterate only one of the two.

    Raises:
        DataTypeError: The rows are `sqlite3.Row`s with several fields.
    """
    if not has_python_rows(data):
        return None, data
    is_cursor = hasattr(data, "fetchall")
    first_row, data = find_first_row(data, lambda row: not is_missing(row))
    if is_sqlite_row(first_row) and len(first_row) > 1:
        raise DataTypeError(f"The rows have the fields {first_row.keys()!r:.200}. {COLUMN_HINT}")
    if not (is_sqlite_row(first_row) or _is_text_tuple(first_row)):
        return None, data
    if not (is_cursor or is_sqlite_row(first_row)):
        other_row, data = find_first_row(data, lambda row: not (_is_text_tuple(row) or is_missing(row)))
        if other_row is not None:
            return None, data
    texts = (None if is_missing(row) else row[0] for row in data)
    return OneShotRows(texts, operator.length_hint(data)), data


def _is_text_tuple(row: Any) -> bool:
    """Return whether `row` is a 1-tuple of a string, bytes or a missing value."""
    return isinstance(row, tuple) and len(row) == 1 and (isinstance(row[0], str | bytes) or is_missing(row[0]))
