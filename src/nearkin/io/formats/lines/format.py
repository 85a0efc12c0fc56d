"""The plain text format, with one record per line."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, override

from nearkin.errors import OptionError
from nearkin.io.formats.base import FileFormat
from nearkin.io.formats.delimited.format import TsvFormat

if TYPE_CHECKING:
    import pyarrow as pa

    from nearkin.io.formats.mask import KeepMaskCursor
    from nearkin.io.formats.reader import Reader, ReaderConfig
    from nearkin.io.storage.locations import Location
    from nearkin.io.table import Table


class LinesFormat(FileFormat):
    """Plain text, read as one column with a row per line."""

    name = "lines"
    extensions = (".txt", ".log")
    is_text = True
    is_generic = True  # Excel saves tables as .txt.
    supports_tables = False

    @override
    def create_reader(self, location: Location, config: ReaderConfig) -> Reader:
        from nearkin.io.formats.lines.reader import LineReader

        return LineReader(location, config)

    @override
    def write_tables(self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        """Write TSV. This applies only to standard output, if the first input is lines and another has columns."""
        TsvFormat().write_tables(stream, schema, tables)

    @override
    def can_copy_rows(self, source: Table) -> bool:
        from nearkin.io.formats.lines.reader import LineReader

        return all(isinstance(reader, LineReader) for reader in source.readers)

    @override
    def copy_rows(self, stream: pa.NativeFile, source: Table, mask: KeepMaskCursor) -> None:
        from nearkin.io.formats.lines.reader import LineReader
        from nearkin.io.formats.lines.writer import iterate_kept_lines, write_in_background

        readers = [reader for reader in source.readers if isinstance(reader, LineReader)]
        write_in_background(stream, iterate_kept_lines(readers, mask, keeps_line_ends=True))

    @override
    def check_source(self, source: Table, output_name: str) -> None:
        from nearkin.io.formats.registry import format_extensions

        if not all(isinstance(reader.format, LinesFormat) for reader in source.readers):
            extensions = format_extensions(lambda file_format: file_format.supports_tables)
            raise OptionError(f"{output_name} would hold plain lines, and the inputs have columns. Use {extensions}.")
