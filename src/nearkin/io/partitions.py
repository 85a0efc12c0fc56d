"""Partition columns, which Hive, Spark and pandas store in directory names, as in `lang=en/part-0.parquet`."""

from collections.abc import Iterator
from typing import override
from urllib.parse import unquote

import pyarrow as pa

from nearkin.io.formats.reader import Reader, ReaderConfig, TaskRunner, is_same_name
from nearkin.io.schemas import COLUMN_LIST_KEYS, drop_metadata

HIVE_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"


class PartitionReader(Reader):
    """A reader that appends a file's partition columns, as strings, to the columns stored in the file.

    Attributes:
        file_reader: The reader of the stored columns.
    """

    def __init__(self, file_reader: Reader, partition_values: dict[str, str | None], config: ReaderConfig) -> None:
        super().__init__(file_reader.location, config)
        self.file_reader = file_reader
        self._partition_values = partition_values
        self.column_names = [*file_reader.column_names, *partition_values]
        self.record_column_names = file_reader.record_column_names
        self.list_column_names = file_reader.list_column_names
        self.nested_fields = file_reader.nested_fields
        self.estimated_row_count = file_reader.estimated_row_count
        self.is_row_count_exact = file_reader.is_row_count_exact

    @override
    def read_columns(self, names: list[str] | None, runner: TaskRunner) -> Iterator[pa.Table]:
        stored_names = names
        if names:
            stored_names = [name for name in names if name not in self._partition_values]
            # At least one stored column must be read, to get the row counts.
            stored_names = stored_names or self.file_reader.column_names[:1]
        for table in self.file_reader.read_columns(stored_names, runner):
            for name, value in self._partition_values.items():
                table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
            yield table

    @override
    def read_schema(self, runner: TaskRunner, *, as_text: bool) -> pa.Schema:
        file_schema = drop_metadata(self.file_reader.read_schema(runner, as_text=as_text), COLUMN_LIST_KEYS)
        partition_fields = [(name, pa.string()) for name in self._partition_values]
        return pa.schema([*file_schema, *partition_fields], file_schema.metadata)

    @override
    def get_file_reader(self) -> Reader:
        return self.file_reader


def add_partition_columns(reader: Reader, relative_path: str, config: ReaderConfig) -> Reader:
    """Return `reader` with a column for each `name=value` directory in `relative_path` that the file does not store.

    A format without a schema gets no partition columns, since the rows of a text file are copied verbatim.

    Returns:
        A `PartitionReader`, or `reader` itself if there is no column to add.
    """
    partition_values: dict[str, str | None] = {}
    for directory_name in relative_path.split("/")[:-1]:
        if "=" in directory_name:
            name, value = map(unquote, directory_name.split("=", 1))
            if not any(is_same_name(name, stored_name) for stored_name in reader.column_names):
                partition_values[name] = None if value == HIVE_NULL_VALUE else value
    return PartitionReader(reader, partition_values, config) if partition_values and reader.has_schema else reader
