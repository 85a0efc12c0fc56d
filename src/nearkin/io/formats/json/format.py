"""The JSON Lines and JSON formats."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, override

from nearkin.io.formats.base import FileFormat, StreamHead

if TYPE_CHECKING:
    import pyarrow as pa

    from nearkin.io.formats.mask import KeepMaskCursor
    from nearkin.io.formats.reader import Reader, ReaderConfig, TaskRunner
    from nearkin.io.storage.locations import Location
    from nearkin.io.table import Table


ARRAY_OF_OBJECTS_START = re.compile(r"\[\s*[{\]]")


class JsonLinesFormat(FileFormat):
    """One JSON object per line.

    Attributes:
        is_array: Whether a file is expected to hold one array instead.
    """

    name = "jsonl"
    extensions: tuple[str, ...] = (".jsonl", ".ndjson")
    is_text = True
    requires_unique_names = True
    is_array = False

    @override
    def create_reader(self, location: Location, config: ReaderConfig) -> Reader:
        from nearkin.io.formats.json.reader import JsonReader

        return JsonReader(location, config, expects_array=self.is_array)

    @override
    def matches_stream(self, head: StreamHead) -> bool:
        return head.text.startswith("{")

    @override
    def write_tables(self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        from nearkin.io.formats.json.writer import encode_lines

        stream.writelines(self._frame_lines(encode_lines(schema, tables), []))

    @override
    def write_kept_tables(
        self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table], source: Table, runner: TaskRunner
    ) -> None:
        from nearkin.io.formats.json.writer import encode_lines

        stream.writelines(self._frame_lines(encode_lines(schema, tables), source.readers))

    @override
    def can_copy_rows(self, source: Table) -> bool:
        from nearkin.io.formats.json.reader import JsonReader

        return all(isinstance(reader, JsonReader) for reader in source.readers)

    @override
    def copy_rows(self, stream: pa.NativeFile, source: Table, mask: KeepMaskCursor) -> None:
        from nearkin.io.formats.json.reader import JsonReader
        from nearkin.io.formats.lines.writer import iterate_kept_lines, write_in_background

        readers = [reader for reader in source.readers if isinstance(reader, JsonReader)]
        chunks = iterate_kept_lines(readers, mask, keeps_line_ends=len(readers) == 1)
        write_in_background(stream, self._frame_lines(chunks, readers))

    def _frame_lines(self, chunks: Iterator[bytes], readers: Sequence[Reader]) -> Iterator[bytes]:
        """Return the content of a file whose rows are the JSON Lines in `chunks`, which `readers` have read."""
        return chunks


class JsonFormat(JsonLinesFormat):
    """One array of objects. If the first input is a .json file that holds JSON Lines, so does the output."""

    name = "json"
    extensions = (".json",)
    is_array = True

    @override
    def matches_stream(self, head: StreamHead) -> bool:
        return ARRAY_OF_OBJECTS_START.match(head.text) is not None

    @override
    def _frame_lines(self, chunks: Iterator[bytes], readers: Sequence[Reader]) -> Iterator[bytes]:
        from nearkin.io.formats.json.reader import JsonReader
        from nearkin.io.formats.json.writer import encode_array

        if readers and isinstance(readers[0], JsonReader) and readers[0].has_unexpected_lines:
            return chunks
        return encode_array(chunks)
