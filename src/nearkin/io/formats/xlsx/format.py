"""The Excel workbook format."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, override

from nearkin.io.formats.base import FileFormat

if TYPE_CHECKING:
    import pyarrow as pa

    from nearkin.io.formats.mask import KeepMaskCursor
    from nearkin.io.formats.reader import Reader, ReaderConfig, TaskRunner
    from nearkin.io.storage.locations import Location
    from nearkin.io.table import Table


class XlsxFormat(FileFormat):
    """An Excel workbook, of which one sheet is read or written."""

    name = "xlsx"
    extensions = (".xlsx",)

    @override
    def create_reader(self, location: Location, config: ReaderConfig) -> Reader:
        from nearkin.io.formats.xlsx.reader import WorkbookReader

        return WorkbookReader(location, config)

    @override
    def write_tables(self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        self._write_sheet(stream, schema, tables, [])

    @override
    def write_kept_tables(
        self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table], source: Table, runner: TaskRunner
    ) -> None:
        self._write_sheet(stream, schema, tables, source.readers)

    @override
    def can_copy_rows(self, source: Table) -> bool:
        """Return whether `source` is a single workbook. Its cells are copied, since a column may mix types."""
        from nearkin.io.formats.xlsx.reader import WorkbookReader

        return len(source.readers) == 1 and isinstance(source.readers[0], WorkbookReader)

    @override
    def copy_rows(self, stream: pa.NativeFile, source: Table, mask: KeepMaskCursor) -> None:
        from nearkin.io.formats.xlsx.reader import WorkbookReader

        [reader] = (reader for reader in source.readers if isinstance(reader, WorkbookReader))
        reader.write_kept_rows(stream, mask.take_flags(reader.estimated_row_count))

    @override
    def get_stored_type(self, data_type: pa.DataType) -> pa.DataType:
        from nearkin.io.values.cells import get_cell_type

        return get_cell_type(data_type)

    def _write_sheet(
        self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table], readers: Sequence[Reader]
    ) -> None:
        """Write `tables` as one sheet, which retains the hidden columns and the missing header of `readers`."""
        from nearkin.io.formats.headers import count_names
        from nearkin.io.formats.reader import are_headerless
        from nearkin.io.formats.xlsx.reader import WorkbookReader
        from nearkin.io.formats.xlsx.writer import SheetColumn, write_tables_as_sheet

        workbook_readers = [reader for reader in readers if isinstance(reader, WorkbookReader)]
        hidden_names = [name for reader in workbook_readers for name in reader.list_hidden_names()]
        columns = [SheetColumn(is_hidden=count_names([name], hidden_names) > 0) for name in schema.names]
        write_tables_as_sheet(stream, None if are_headerless(readers) else schema.names, tables, columns)
