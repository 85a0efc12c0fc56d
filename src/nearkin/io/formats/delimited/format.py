"""The CSV and TSV formats."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, override

from nearkin.io.formats.base import FileFormat, StreamHead

if TYPE_CHECKING:
    import pyarrow as pa

    from nearkin.io.formats.reader import Reader, ReaderConfig, TaskRunner
    from nearkin.io.storage.locations import Location
    from nearkin.io.table import Table


HEADER_SEPARATOR = re.compile(r'[,;\t|"]')


class DelimitedFormat(FileFormat):
    """Text with one row per record. `default_delimiter` applies unless an input or an option gives another."""

    default_delimiter: str
    is_text = True
    stores_strings = True
    escapes_formulas = True

    @override
    def create_reader(self, location: Location, config: ReaderConfig) -> Reader:
        from nearkin.io.formats.delimited.reader import DelimitedReader

        return DelimitedReader(location, config, self.default_delimiter)

    @override
    def write_tables(self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        from nearkin.io.formats.delimited.writer import Dialect, write_delimited

        write_delimited(stream, Dialect(self.default_delimiter), schema, tables)

    @override
    def write_kept_tables(
        self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table], source: Table, runner: TaskRunner
    ) -> None:
        from nearkin.io.formats.delimited.writer import choose_dialect, write_delimited

        write_delimited(stream, choose_dialect(self.default_delimiter, source.readers), schema, tables)

    @override
    def get_stored_type(self, data_type: pa.DataType) -> pa.DataType:
        from nearkin.io.values.cells import get_cell_type

        return get_cell_type(data_type)


class CsvFormat(DelimitedFormat):
    """Comma-separated values. The reader also detects semicolons, tabs and vertical bars as delimiters."""

    name = "csv"
    extensions = (".csv",)
    default_delimiter = ","

    @override
    def matches_stream(self, head: StreamHead) -> bool:
        from nearkin.io.formats.reader import DEFAULT_COLUMN, normalize_name

        first_line = head.text.partition("\n")[0]
        return bool(head.column_names) or DEFAULT_COLUMN in map(normalize_name, HEADER_SEPARATOR.split(first_line))


class TsvFormat(DelimitedFormat):
    """Tab-separated values. Quotes delimit values only if the file shows evidence of quoting."""

    name = "tsv"
    extensions = (".tsv",)
    default_delimiter = "\t"
