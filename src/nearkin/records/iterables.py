"""Inspect a caller's collection without losing rows.

Invariant: a collection is iterated once unless `is_reusable` accepts it. Having `__iter__` or `__len__` proves nothing:
a progress bar around a generator has both, and resumes where the previous iteration stopped.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.errors import DataTypeError

# pandas.NA, pandas.NaT and numpy.ma.masked, by type name so that their modules are not imported.
MISSING_TYPE_NAMES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})
_TYPES_WITH_NAN = (float, np.floating, np.datetime64, np.timedelta64)
_REUSABLE_TYPES = (Sequence, Set, Mapping, MappingView, pa.Array, pa.ChunkedArray)
_IN_MEMORY_ATTRIBUTES = ("__array__", "tocsr", "columns", "column_names")


@dataclass(frozen=True)
class OneShotRows:
    """A single-use iterable of rows that keeps the length hint of its source collection.

    Attributes:
        rows: The iterator.
        length_hint: The estimated number of rows, or 0 if it is unknown.
    """

    rows: Iterator[Any]
    length_hint: int

    def __iter__(self) -> Iterator[Any]:
        return self.rows

    def __length_hint__(self) -> int:
        return self.length_hint


def is_missing(row: Any) -> bool:
    """Return whether `row` is None, NaN, NaT, NA or a masked value."""
    return type(row).__name__ in MISSING_TYPE_NAMES or (isinstance(row, _TYPES_WITH_NAN) and bool(row != row))


def is_masked_array(data: Any) -> bool:
    """Return whether `data` is a NumPy masked array with at least one masked element."""
    return isinstance(data, np.ndarray) and hasattr(data, "mask") and bool(np.ma.is_masked(data))


def is_reusable(data: Any) -> bool:
    """Return whether every iteration of `data` is known to start from its first row."""
    return isinstance(data, _REUSABLE_TYPES) or any(hasattr(data, name) for name in _IN_MEMORY_ATTRIBUTES)


def is_arrow_stream(data: Any) -> bool:
    """Return whether `data` exports an Arrow stream that may be readable only once, like a RecordBatchReader."""
    return hasattr(data, "__arrow_c_stream__") and not is_reusable(data)


def read_arrow_column(data: Any) -> pa.ChunkedArray:
    """Read the Arrow stream of `data`, which is a column or a table of one column."""
    column = pa.chunked_array(data)
    if not (pa.types.is_struct(column.type) and is_arrow_stream(data)):
        return column
    if column.type.num_fields != 1:
        raise DataTypeError(
            f"The {type(data).__name__} has the columns {column.type.names!r:.200}. Pass a stream of one column."
        )
    return column.flatten()[0]


def make_reusable(data: Any) -> Any:
    """Return `data` if it can be iterated again, and otherwise its rows as an Arrow column or a list."""
    if is_arrow_stream(data):
        return read_arrow_column(data)
    if is_reusable(data) or not isinstance(data, Iterable):
        return data
    # A row that is an iterator is read at once, because `itertools.groupby` invalidates it on advancing.
    return [list(row) if isinstance(row, Iterator) else row for row in data]


def iterate_once(data: Iterable[Any]) -> Iterator[Any]:
    """Return an iterator that calls `iter(data)` once, even if that call rewinds `data` and returns `data` itself."""
    return itertools.chain(data)


def find_first_row(data: Any, predicate: Callable[[Any], bool], default: Any = None) -> tuple[Any, Any]:
    """Return the first row that satisfies `predicate`, or `default`, and a collection to use in place of `data`."""
    if is_reusable(data):
        return next(filter(predicate, data), default), data
    length_hint = operator.length_hint(data)
    rows = iterate_once(data)
    consumed_rows = []
    first_row = default
    for row in rows:
        consumed_rows.append(row)
        if predicate(row):
            first_row = row
            break
    return first_row, OneShotRows(itertools.chain(consumed_rows, rows), length_hint)
