"""Turn the data arguments of a Python job into the collections that it encodes."""

import logging
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import pyarrow as pa

from nearkin.errors import DataTypeError, OptionError, RowError
from nearkin.io.source import Source, open_source, parse_column_names
from nearkin.jobs.arguments import ColumnNames, Data, Labels
from nearkin.metrics import Measure
from nearkin.options import ReadOptions
from nearkin.records.columns import BatchStream
from nearkin.records.database_rows import has_python_rows, is_sqlite_row, unwrap_text_tuples
from nearkin.records.forms import detect_form
from nearkin.records.input_types import RowValues
from nearkin.records.iterables import OneShotRows, find_first_row, is_arrow_stream, is_missing, make_reusable

MAX_PROBED_FILE_NAMES = 8
NETWORK_PATH_PREFIXES = ("//", "\\\\")  # Windows would connect to the host that such a text names.
FILE_NAMES_HINT = (
    "These strings name existing files, but are compared as texts. "
    "To compare the rows in the files, pass nearkin.read(names) or pathlib.Path objects."
)


@dataclass(frozen=True)
class LocalInputs:
    """The collections that a local job reads, and their labels.

    Attributes:
        collections: One or two, each a `Source`, a `BatchStream` or a collection of rows.
        labels: A label for each row of each collection, if the caller has them.
        label_column: The column that holds the labels, if the collections have them.
        get_column: Given a collection's index and a column name, returns the values, once the collection is read.
        report_note: Receives each note about the input.
    """

    collections: Sequence[Any]
    labels: Sequence[RowValues] | None = None
    label_column: str | None = None
    get_column: Callable[[int, str], pa.ChunkedArray] | None = None
    report_note: Callable[[str], None] = logging.getLogger("nearkin").warning

    def get_labels(self) -> Sequence[RowValues] | None:
        """Return the labels of each collection, or None if there are none."""
        if self.label_column is None or self.get_column is None:
            return self.labels
        return [self.get_column(index, self.label_column) for index in range(len(self.collections))]


def open_inputs(
    data: Data, other: Data | None, within: Labels | None, column: ColumnNames | None, measure: Measure | None
) -> LocalInputs:
    """Return the inputs that the arguments of a Python call describe."""
    labels: Sequence[RowValues] | None
    if within is None:
        labels = None
    elif other is None:
        labels = [within]
    elif isinstance(within, tuple) and len(within) == 2:
        labels = cast(tuple[RowValues, RowValues], within)
    else:
        raise OptionError("With two collections, within takes a tuple of two: the labels of each.")
    return LocalInputs(_open_collections([data] if other is None else [data, other], column, measure), labels)


def _open_collections(arguments: list[Any], column: Any, measure: Measure | None) -> list[Any]:
    """Return a `Source`, a `BatchStream` or a collection of rows for each of the one or two data `arguments`."""
    if len(arguments) > 1 and arguments[0] is arguments[1]:
        arguments = _duplicate_collection(arguments[0])
    collections = []
    is_column_used = False
    for argument in arguments:
        collection = _open_collection(argument, column, measure)
        is_column_used |= isinstance(collection, Source)
        if column is not None and has_python_rows(collection):
            collection, has_fields = _select_fields(collection, parse_column_names(column), measure)
            is_column_used |= has_fields
        collections.append(collection)
    if column is not None and not is_column_used:
        raise OptionError(
            f"column={column!r:.60} selects from files, an Arrow table or records that have such a field. "
            "From anything else, pass the column itself."
        )
    if any(map(_has_file_names, collections)):
        logging.getLogger("nearkin").warning(FILE_NAMES_HINT)
    return _unwrap_tuples(collections)


def _duplicate_collection(data: Any) -> list[Any]:
    """Return two collections that each have all the rows of `data`, which may be one-shot."""
    if not is_arrow_stream(data):
        return [make_reusable(data)] * 2
    column = pa.chunked_array(data)
    return [_to_batch_reader(column), _to_batch_reader(column)]


def _to_batch_reader(column: pa.ChunkedArray) -> Any:
    """Return a RecordBatchReader if `column` was exported by a table, and otherwise `column`."""
    if not pa.types.is_struct(column.type):
        return column
    return pa.RecordBatchReader.from_batches(
        pa.schema(column.type), map(pa.RecordBatch.from_struct_array, column.chunks)
    )


def _open_collection(data: Any, column: Any, measure: Measure | None) -> Any:
    """Return `data` as a `Source` if it is files or a table, a `BatchStream` if it is one streamed column, or as is."""
    if is_arrow_stream(data) and not isinstance(data, pa.RecordBatchReader):
        data = _to_batch_reader(pa.chunked_array(data))
    if not isinstance(data, pa.RecordBatchReader) or column is not None:
        return open_source(data, column, measure)
    if len(data.schema) == 1:
        return BatchStream((batch.column(0) for batch in data), expected_row_count=0)
    return Source(data, ReadOptions(), measure)


def _select_fields(data: Any, names: tuple[str, ...], measure: Measure | None) -> tuple[Any, bool]:
    """Return the fields `names` of `data` and True if its rows are records that have them, or its rows and False."""
    first_row, data = find_first_row(data, lambda row: not is_missing(row))
    if first_row is None:
        return data, True
    is_record = isinstance(first_row, Mapping) or is_sqlite_row(first_row)
    if not is_record or set(names).isdisjoint(first_row.keys()):
        return data, False
    if len(names) == 1:
        return OneShotRows(_iterate_field(data, names[0]), operator.length_hint(data)), True
    records = make_reusable(data)
    try:
        table = pa.table({name: pa.array(list(_iterate_field(records, name)), from_pandas=True) for name in names})
    except (pa.ArrowException, OverflowError) as error:
        raise DataTypeError(f"Each field in column={list(names)!r} must hold values of one type: {error}") from None
    return open_source(table, names, measure), True


def _iterate_field(records: Iterable[Any], name: str) -> Iterator[Any]:
    """Yield the field `name` of each of `records`, or None if it is null. Raise RowError if a record lacks it."""
    for row_index, record in enumerate(records):
        try:
            value = None if is_missing(record) else record[name]
        except LookupError, TypeError:
            raise RowError(row_index, f"has no field {name!r}, which column= names.") from None
        yield None if is_missing(value) else value


def _has_file_names(data: Any) -> bool:
    """Return whether `data` is a list or a tuple whose first rows all name existing local files."""
    if not isinstance(data, list | tuple) or not data:
        return False
    return all(
        isinstance(row, str) and not row.startswith(NETWORK_PATH_PREFIXES) and os.path.isfile(row)  # noqa: PTH113
        for row in data[:MAX_PROBED_FILE_NAMES]
    )


def _unwrap_tuples(collections: list[Any]) -> list[Any]:
    """Replace 1-tuples by their texts, unless the other collection shows that they are sets of one token."""
    results = list(map(unwrap_text_tuples, collections))
    if all(texts is None for texts, _ in results):
        return [rows for _, rows in results]
    for index, (texts, rows) in enumerate(results):
        if texts is None and not isinstance(rows, Source):
            form, rows = detect_form(rows)
            results[index] = (None, rows)
            if form not in ("texts", "numerals", "nothing"):
                return [rows for _, rows in results]
    return [rows if texts is None else texts for texts, rows in results]
