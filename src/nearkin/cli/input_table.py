"""An input table of a command."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, override

import numpy as np
import pyarrow as pa

from nearkin.cli.columns import ColumnBuilder, StoredColumn
from nearkin.cli.previews import PreviewBuffer, SelectedRowTexts
from nearkin.cli.request import OptionalIdInputOptions
from nearkin.cli.settings import InputOptions
from nearkin.errors import DataError
from nearkin.io.formats.documents import ID_COLUMN
from nearkin.io.formats.reader import DEFAULT_COLUMN
from nearkin.io.source import Source
from nearkin.io.values.cells import to_python_ids
from nearkin.metrics import Measure
from nearkin.options import ReadOptions
from nearkin.records.arrow import to_arrow
from nearkin.records.columns import BatchStream
from nearkin.runtime.engine import Engine
from nearkin.types import Array


class InputTable(Source):
    """A source that streams its records to the job, and stores its auxiliary columns for the outputs.

    Args:
        paths: Files, directories, globs or URIs.
        input_options: How to read them, and which columns to use.
        measure: The measure, if the user chose one.
        get_spool_directory: Returns the directory for temporary copies of streams.
        flag_prefix: How this table's flags start in error messages: "--" or "--right-".
        priority_column: The column that --keep names, if any.
        stores_previews: Whether to store the rows' texts for the examples in the summary.

    Attributes:
        input_options: The options, with `id` resolved.
        previews: The texts of the rows that have been streamed.
    """

    is_command_line = True

    def __init__(
        self,
        paths: Sequence[str],
        input_options: InputOptions,
        measure: Measure | None,
        get_spool_directory: Callable[[], Path],
        flag_prefix: str = "--",
        priority_column: str | None = None,
        *,
        stores_previews: bool = False,
    ) -> None:
        if input_options.files:
            input_options = replace(input_options, id=input_options.id or ID_COLUMN)
        self.input_options = input_options
        flag_by_column = dict.fromkeys(input_options.show, "--show")
        for column_name, flag in (
            (input_options.id, f"{flag_prefix}id"),
            (input_options.within, "--within"),
            (priority_column, "--keep"),
            (input_options.group_by, "--group-by"),
            (input_options.weight, "--weight"),
        ):
            if column_name is not None:
                flag_by_column[column_name] = flag
        read_options = ReadOptions(**{field.name: getattr(input_options, field.name) for field in fields(ReadOptions)})
        super().__init__(
            paths,
            read_options,
            measure,
            flag_by_column,
            flag_prefix,
            skip_bad_rows=input_options.bad_rows is not None,
            get_spool_directory=get_spool_directory,
        )
        self._stored_columns: dict[str, StoredColumn] = {}
        self.previews: PreviewBuffer | SelectedRowTexts = PreviewBuffer(enabled=stores_previews)

    @override
    def stream_records[Outcome](self, consume: Callable[[BatchStream], Outcome], engine: Engine) -> Outcome:
        def consume_with_previews(stream: BatchStream) -> Outcome:
            return consume(replace(stream, batches=self._collect_previews(stream.batches)))

        return super().stream_records(consume_with_previews, engine)

    @override
    def restore_row_counts(self, row_counts: list[int], engine: Engine) -> None:
        super().restore_row_counts(row_counts, engine)
        # A checkpoint has neither the auxiliary columns nor the bad rows. Finding those takes the compared columns.
        lists_bad_rows = self.input_options.bad_rows is not None
        if self.auxiliary_columns or lists_bad_rows:
            _exhaust_iterable(self.read_columns(self.compared_columns if lists_bad_rows else [], engine))

    @override
    def read_columns(self, names: list[str], engine: Engine) -> Iterator[list[pa.ChunkedArray]]:
        # With --vectors, the previews come from the table's text column.
        previews_text_column = (
            self.table is not self.record_table and self.table.has_column(DEFAULT_COLUMN) and self.previews.is_enabled
        )
        builders = {name: ColumnBuilder(engine) for name in self.auxiliary_columns}
        requested_columns = [*names, *builders]
        if previews_text_column:
            requested_columns.append(DEFAULT_COLUMN)
        for batch in self.table.read_columns(requested_columns, engine):
            for name, builder in builders.items():
                builder.append(batch[name])
            if previews_text_column:
                for chunk in batch[DEFAULT_COLUMN].chunks:
                    self.previews.add_batch(chunk)
            yield [batch[name] for name in names]
        for name, builder in builders.items():
            try:
                self._stored_columns[name] = builder.build_column()
            except pa.ArrowException as error:
                raise DataError(f"Column {name!r} must have one type in all the inputs: {error}") from None
        if self.input_options.id is not None:
            self._check_ids(self.input_options.id)

    def get_column(self, name: str) -> StoredColumn:
        """Return the auxiliary column `name`. The table must have been read."""
        return self._stored_columns[name]

    def get_ids(self, row_indices: Array) -> pa.Array:
        """Return the ids of the records `row_indices`: their values in the --id column, or else the indices."""
        if self.input_options.id is None:
            return to_arrow(row_indices)
        return self.get_column(self.input_options.id).take(row_indices)

    def format_row_location(self, row: int) -> str:
        """Return the file and the position of the record `row`, for an error message."""
        return self.table.format_row_location(row)

    def expand_to_rows(self, record_mask: Array) -> Array:
        """Convert `record_mask`, with a value for each record, to a mask with one for each row of the files."""
        return record_mask

    def read_texts(self, row_indices: Array, engine: Engine) -> list[str]:
        """Read the files again, and return the printable texts of the records `row_indices`."""
        self.previews = SelectedRowTexts(row_indices)
        self.stream_records(lambda stream: _exhaust_iterable(stream.batches), engine)
        return list(map(self.previews.get_text, row_indices.tolist()))

    @override
    def _drop_optional_columns(self, flag_by_column: Mapping[str, str]) -> Mapping[str, str]:
        """Fall back to row numbers if this is a reference table without the --id column."""
        id_column = self.input_options.id
        is_id_optional = isinstance(self.input_options, OptionalIdInputOptions)
        if id_column is None or not is_id_optional or self.has_column(id_column):
            return flag_by_column
        if id_column in (*self.input_options.show, self.input_options.within, self.input_options.group_by):
            return flag_by_column
        self.input_options = replace(self.input_options, id=None)
        self.notes.append(
            f"The reference has no column {id_column!r}, so its ids are row numbers, from 0. "
            "To use another column, add --right-id."
        )
        return {name: flag for name, flag in flag_by_column.items() if name != id_column}

    def _collect_previews(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Yield each of `batches` after adding it to `previews`."""
        for batch in batches:
            self.previews.add_batch(batch)
            yield batch

    def _check_ids(self, column_name: str) -> None:
        """Raise DataError unless the column `column_name` has unique scalar values."""
        ids = self.get_column(column_name)
        if pa.types.is_nested(ids.values.type):
            raise DataError(
                f"Column {column_name!r} has the type {ids.values.type}, which cannot identify rows. "
                "Choose another id column."
            )
        duplicate_rows = ids.find_duplicate()
        if duplicate_rows is not None:
            duplicate_location, first_location = map(self.table.format_row_location, duplicate_rows)
            repeated_id = to_python_ids(ids.take(np.array(duplicate_rows)))[0]
            raise DataError(
                f"{duplicate_location} repeats the id {repeated_id!r} of {first_location}. "
                "Choose a column whose values are unique."
            )


def _exhaust_iterable(items: Iterable[object]) -> None:
    """Iterate over `items` for the side effects, without storing any."""
    collections.deque(items, maxlen=0)
