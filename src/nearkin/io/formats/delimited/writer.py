"""Writing CSV and TSV files."""

import codecs
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from nearkin.errors import DataError
from nearkin.io.formats.delimited.layout import SEPARATORS
from nearkin.io.formats.delimited.reader import DelimitedReader
from nearkin.io.formats.reader import Reader, are_headerless
from nearkin.io.values.cells import to_text_cells
from nearkin.records.arrow import convert_strings_to_arrow, get_string_buffers

TAB = "\t"  # Many readers of tab-separated files treat quotes as data.


class Dialect(NamedTuple):
    """How a CSV or TSV output is written.

    Attributes:
        separator: One character, optionally followed by a space.
        line_end: The line terminator.
        is_quoted: Whether values with special characters are quoted.
        has_bom: Whether the file starts with a UTF-8 BOM.
        has_header: Whether the column names are written.
        directive: Excel's `sep=;` line, or "".
        source: The file whose lines are copied to retain their quotes, if any.
        quotes_empty_strings: Whether an empty string is written as `""`, which distinguishes it from null.
    """

    separator: str
    line_end: str = "\n"
    is_quoted: bool = True
    has_bom: bool = False
    has_header: bool = True
    directive: str = ""
    source: DelimitedReader | None = None
    quotes_empty_strings: bool = False


def choose_dialect(default_delimiter: str, readers: Sequence[Reader] = ()) -> Dialect:
    """Return the dialect of the first of `readers` if its format has `default_delimiter`, and else a default one."""
    first_reader = readers[0] if readers else None
    has_header = not are_headerless(readers)
    if not isinstance(first_reader, DelimitedReader) or first_reader.default_delimiter != default_delimiter:
        return Dialect(default_delimiter, has_header=has_header, quotes_empty_strings=default_delimiter != TAB)
    is_quoted = any(
        not isinstance(reader, DelimitedReader) or reader.separator != first_reader.separator or reader.is_quoted
        for reader in readers
    )
    copies_lines = len(readers) == 1 and first_reader.has_redundant_quotes
    return Dialect(
        separator=first_reader.layout.delimiter,
        line_end=first_reader.line_end,
        is_quoted=is_quoted,
        has_bom=first_reader.needs_bom,
        has_header=has_header,
        directive=first_reader.layout.directive,
        source=first_reader if copies_lines else None,
        quotes_empty_strings=first_reader.separator != TAB,
    )


def write_delimited(stream: pa.NativeFile, dialect: Dialect, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Write `tables`, which have `schema`, to `stream` in `dialect`.

    Only the values that need quotes get them. Arrow's writer quotes every string, which breaks line-oriented tools.
    """
    stream.write(codecs.BOM_UTF8 if dialect.has_bom else b"")
    stream.write(dialect.directive.encode())
    if dialect.source is not None:
        _copy_rows(stream, dialect.source, tables)
        return
    if dialect.has_header:
        header = [convert_strings_to_arrow([name]) for name in schema.names]
        _write_rows(stream, dialect._replace(quotes_empty_strings=False), header)
    for table in tables:
        for batch in table.to_batches():
            _write_rows(stream, dialect, batch.columns)


def _copy_rows(stream: pa.NativeFile, source: DelimitedReader, tables: Iterable[pa.Table]) -> None:
    """Write the header of `source` and the original text of the rows in `tables`, a subsequence of its rows."""
    stream.write(source.layout.header.text.encode() if source.layout.header else b"")
    records = source.parse_records(is_quoted=source.is_quoted)
    for table in tables:
        texts = []
        for values in zip(*(column.to_pylist() for column in table.columns), strict=True):
            row = [value or "" for value in values]
            record = next((record for record in records if record.values == row), None)
            if record is None:
                raise DataError(f"{source.location} changed while it was being read. Run again once it is complete.")
            texts.append(record.text)
        stream.write("".join(texts).encode())


def _write_rows(stream: pa.NativeFile, dialect: Dialect, columns: list[pa.Array]) -> None:
    """Write the rows of the equal-length `columns` to `stream` in `dialect`, with vectorized string operations."""
    import pyarrow.compute as pc

    empty, quote, separator, line_end = convert_strings_to_arrow(["", '"', dialect.separator, dialect.line_end])
    special_characters = f'"\r\n\\x{ord(dialect.separator[0]):02x}'
    needs_quotes_pattern = f"[{special_characters}]"
    if len(columns) == 1 or dialect.quotes_empty_strings:
        needs_quotes_pattern += "|^$"
    is_standard_separator = dialect.separator[0] in SEPARATORS  # which no number or date contains

    def add_quotes(texts: pa.Array) -> pa.Array:
        return pc.binary_join_element_wise(quote, pc.replace_substring(texts, '"', '""'), quote, empty)

    def format_column(column: pa.Array) -> pa.Array:
        texts = to_text_cells(column)
        if len(columns) == 1:  # An empty line would not be read as a row, so a null is quoted too.
            texts = texts.fill_null(empty)
        # A duration such as `1 day, 0:00:00` has a comma.
        is_plain = pa.types.is_primitive(column.type) and not pa.types.is_duration(column.type)
        if not dialect.is_quoted or (len(columns) > 1 and is_plain and is_standard_separator):
            return texts.fill_null(empty)
        is_special = pc.match_substring_regex(texts, needs_quotes_pattern)
        if is_special.true_count:
            texts = pc.if_else(is_special, add_quotes(texts), texts)
        return texts.fill_null(empty)

    cells = map(format_column, columns)
    lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, separator), empty, line_end)
    content, offsets = get_string_buffers(lines)
    stream.write(content[offsets[0] : offsets[-1]])
