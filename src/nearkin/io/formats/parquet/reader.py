"""Reading Parquet files."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import override

import pyarrow as pa
import pyarrow.parquet as pq

from nearkin.errors import DataError
from nearkin.io.formats.parquet import int96
from nearkin.io.formats.reader import ReaderConfig, TaskRunner, wrap_read_errors
from nearkin.io.formats.typed_reader import TypedReader
from nearkin.io.storage.locations import Location
from nearkin.records.columns import compute_batch_row_count
from nearkin.records.nested import convert_column

# The footer's sizes are those after dictionary encoding, so they can underestimate long repeated texts.
MAX_BATCH_ROWS = 1 << 14
PREFETCH_BYTES = 1 << 25  # per row group
LOCAL_BUFFER_BYTES = 1 << 20
REMOTE_BUFFER_BYTES = 1 << 23


class ParquetReader(TypedReader):
    """Reads a Parquet file, with one task per row group.

    Attributes:
        metadata: The file's footer.
    """

    is_row_count_exact = True

    def __init__(self, location: Location, config: ReaderConfig) -> None:
        super().__init__(location, config)
        with wrap_read_errors(self), location.open() as stream:
            file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            self.set_schema(file.schema_arrow)
            self.metadata = file.metadata
        self.estimated_row_count = self.metadata.num_rows
        self._int96_names = int96.find_int96_columns(self.metadata, self.schema)
        self._int96_columns: dict[str, int96.Int96Column] = {}  # those that have been inspected

    @override
    def read_schema(self, runner: TaskRunner, *, as_text: bool) -> pa.Schema:
        for leaf in self.metadata.schema:
            if leaf.converted_type == "INTERVAL":
                raise DataError(
                    f"{self.location}: column {leaf.path!r} has Parquet's INTERVAL type, which Arrow reads only as raw "
                    "bytes. Cast it to text or a number, or list the removed rows with --removed."
                )
        self._inspect_int96_columns(self.column_names)
        types = {name: column.data_type for name, column in self._int96_columns.items()}
        fields = [field.with_type(types.get(field.name, field.type)) for field in self.schema]
        return pa.schema(fields, self.schema.metadata)

    @override
    def read_columns(self, names: list[str] | None, runner: TaskRunner) -> Iterator[pa.Table]:
        self._inspect_int96_columns(self.get_top_level_names(names) or self.column_names)
        group_indices = range(self.metadata.num_row_groups)
        with wrap_read_errors(self):
            for batches in runner.map(partial(self._prefetch_row_group, names), group_indices):
                yield from batches

    def _inspect_int96_columns(self, names: list[str]) -> None:
        """Determine and cache the unit and type of each top-level column in `names` that contains INT96 values."""
        with wrap_read_errors(self):
            for name in self._int96_names:
                if name in names and name not in self._int96_columns:
                    self._int96_columns[name] = int96.inspect_column(self.location, self.metadata, name)

    def _prefetch_row_group(self, names: list[str] | None, group_index: int) -> Iterable[pa.Table]:
        """Return the batches of row group `group_index`. About PREFETCH_BYTES are decoded now, and the rest lazily."""
        batches = self._iterate_row_group(names, group_index)
        prefetched_batches = []
        prefetched_bytes = 0
        for batch in batches:
            prefetched_batches.append(batch)
            prefetched_bytes += batch.get_total_buffer_size()
            if prefetched_bytes > PREFETCH_BYTES:
                break
        return itertools.chain(prefetched_batches, batches)

    def _iterate_row_group(self, names: list[str] | None, group_index: int) -> Iterator[pa.Table]:
        """Yield the columns and nested fields `names` of row group `group_index`, in batches.

        Arrow takes one INT96 unit per file, so the columns that need nanoseconds are decoded a second time.
        """
        column_names = self.get_top_level_names(names)
        int96_columns = {
            name: column for name, column in self._int96_columns.items() if name in (column_names or self.column_names)
        }
        nanosecond_names = [name for name, column in int96_columns.items() if column.unit == "ns"]
        nanosecond_tables = self._decode_row_group(nanosecond_names, group_index, "ns")
        for table in self._decode_row_group(column_names, group_index, "us"):
            tables_by_unit = {"us": table, "ns": next(nanosecond_tables) if nanosecond_names else None}
            for name, column in int96_columns.items():
                column_index = table.column_names.index(name)
                values = convert_column(tables_by_unit[column.unit][name], column.data_type)
                table = table.set_column(column_index, table.field(column_index).with_type(column.data_type), values)
            yield self.extract_nested_fields(table, names)

    def _decode_row_group(
        self, column_names: list[str] | None, group_index: int, int96_unit: str
    ) -> Iterator[pa.Table]:
        """Yield the top-level `column_names` of row group `group_index`, with INT96 values in `int96_unit`."""
        group = self.metadata.row_group(group_index)
        buffer_size = LOCAL_BUFFER_BYTES if self.location.filesystem is None else REMOTE_BUFFER_BYTES
        batch_row_count = min(compute_batch_row_count(group.num_rows, group.total_byte_size), MAX_BATCH_ROWS)
        with self.location.open() as stream:
            file = pq.ParquetFile(
                stream,
                metadata=self.metadata,
                buffer_size=buffer_size,
                pre_buffer=False,
                coerce_int96_timestamp_unit=int96_unit,
                page_checksum_verification=True,
            )
            for batch in file.iter_batches(batch_row_count, [group_index], column_names, use_threads=False):
                yield pa.Table.from_batches([batch])
