"""Reading CSV and TSV files. Every value is read as a string, without type inference."""

import codecs
import functools
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, override

import numpy as np
import pyarrow as pa
import pyarrow.csv

from nearkin.errors import DataError
from nearkin.io.formats.candidates import find_list_columns, find_text_columns
from nearkin.io.formats.delimited.blocks import QuoteScan, scan_quotes, split_blocks
from nearkin.io.formats.delimited.layout import infer_layout
from nearkin.io.formats.delimited.parser import LINE_BREAKS, CsvRecord, RecordParser
from nearkin.io.formats.headers import format_names
from nearkin.io.formats.reader import (
    HEAD_BYTES,
    MAX_ROW_BYTES,
    Header,
    ReaderConfig,
    TaskRunner,
    TextReader,
    format_count,
    wrap_read_errors,
)
from nearkin.io.storage.locations import Location
from nearkin.records.arrow import convert_strings_to_arrow, to_arrow

BLOCK_BYTES = 1 << 22
PARSED_BATCH_ROWS = 1 << 10
BOM = codecs.BOM_UTF8.decode()


class MalformedRow(NamedTuple):
    """A row that cannot be parsed or does not have the header's width.

    Attributes:
        line_number: The one-based number of its first line.
        error: The error that describes it.
        content: Its text, without the final line break.
    """

    line_number: int
    error: DataError
    content: str


class ParsedBatch(NamedTuple):
    """The rows parsed from one part of a file.

    Attributes:
        table: The rows that have the header's width. Columns are named by their index.
        blank_row_count: The number of skipped rows of another width that have only separators and spaces.
    """

    table: pa.Table
    blank_row_count: int


class DelimitedReader(TextReader):
    """Reads a CSV or TSV file, with Arrow's parser where that is exact and otherwise with RecordParser.

    Attributes:
        default_delimiter: The delimiter of the file's format, which need not be the file's own.
        layout: The inferred layout, without its sample of rows.
        separator: The first character of `layout.delimiter`.
        line_end: The line terminator for a copy: CRLF if the header ends with it, and otherwise LF.
        needs_bom: Whether a UTF-8 copy needs a BOM, for Excel to decode it to the same text as this file.
    """

    def __init__(self, location: Location, config: ReaderConfig, default_delimiter: str) -> None:
        super().__init__(location, config)
        lines, has_bom = self._read_head_lines()
        layout = infer_layout(lines, config, default_delimiter)
        if layout.ambiguity:
            raise DataError(f"{location}, {layout.ambiguity}")
        self.default_delimiter = default_delimiter
        self.layout = layout._replace(body=())  # Thousands of readers may be open, so the sample is not retained.
        self.separator = layout.delimiter[0]
        self.needs_bom = has_bom or not self.is_utf8
        first_lines = "".join(lines[: max(layout.skipped_line_count, 1)])
        self.line_end = "\r\n" if first_lines.endswith("\r\n") else "\n"
        skipped_text = (BOM if has_bom else "") + "".join(lines[: layout.skipped_line_count])
        self._skipped_bytes = len(skipped_text.encode())
        self._quotes_all_names = layout.quotes_all_names

        self.column_names = layout.names
        self.record_column_names = find_text_columns(self.column_names, layout.rows)
        self.list_column_names = find_list_columns(self.column_names, layout.rows)
        self.estimated_row_count = self.estimate_row_count(len(lines))
        if self.column_names:
            self.header = Header(tuple(self.column_names), config.options.no_header, layout.delimiter)
        if layout.titles:
            self.report_titles(len(layout.titles), format_names(layout.titles[0].values))

    @override
    def read_columns(self, names: list[str] | None, runner: TaskRunner) -> Iterator[pa.Table]:
        indices = range(len(self.column_names)) if names is None else list(map(self.column_names.index, names))
        blank_row_count = 0
        repeated_header_count = 0
        with wrap_read_errors(self):
            for batch in map(self._drop_blank_rows, self._read_batches(runner)):
                blank_row_count += batch.blank_row_count
                if not len(batch.table):
                    continue
                if len(self.column_names) > 1:
                    repeated_header_count += self._count_repeated_headers(batch.table)
                yield batch.table.select(indices).rename_columns([self.column_names[index] for index in indices])
        self.report_irregular_rows(blank_row_count, repeated_header_count)

    @override
    def read_all_columns(self, runner: TaskRunner, *, as_text: bool) -> Iterator[pa.Table]:
        if not as_text:
            yield from self.read_columns(None, runner)
            return
        # Polars, DuckDB, Spark and PostgreSQL read an empty field as null and `""` as a string, so a copy keeps both.
        with wrap_read_errors(self):
            for batch in map(self._drop_blank_rows, self._read_batches(runner, has_nulls=True)):
                if len(batch.table):
                    yield batch.table.rename_columns(self.column_names)

    @override
    def read_schema(self, runner: TaskRunner, *, as_text: bool) -> pa.Schema:
        return pa.schema([(name, pa.string()) for name in self.column_names])

    @functools.cached_property
    def is_quoted(self) -> bool:
        """Whether quotes delimit values. Many TSV writers never quote, so a tab-separated file needs evidence.

        That is a quoted header, a doubled quote inside quotes, or a row that fits the header only with quoting.
        """
        if self.separator != "\t":
            return True
        scan = self._quote_scan
        if not scan.is_regular and self._has_malformed_row(is_quoted=True):
            return False
        if self._quotes_all_names:
            return True
        if not scan.is_regular:
            return self._has_malformed_row(is_quoted=False)
        if scan.encloses_delimiter:
            return len(self.column_names) == 1 or self._has_malformed_row(is_quoted=False)
        return scan.has_doubled_quote or self.layout.has_empty_line_value

    @property
    def has_redundant_quotes(self) -> bool:
        """Whether a tab-separated file has quotes that writing its values again would not reproduce."""
        if self.separator != "\t":
            return False
        has_quoted_name = self.layout.header is not None and '"' in self.layout.header.text
        return has_quoted_name or (self.is_quoted and self._quote_scan.has_redundant_quotes)

    def parse_records(self, *, is_quoted: bool) -> Iterator[CsvRecord]:
        """Yield every record below the header, including blank and malformed ones.

        Unless `is_quoted`, a double quote is an ordinary character.
        """
        with self._open_text() as text:
            text.buffer.read(self._skipped_bytes)
            lines = iter(functools.partial(text.readline, MAX_ROW_BYTES + 1), "")
            yield from RecordParser(lines, self.layout.delimiter, MAX_ROW_BYTES, is_quoted=is_quoted)

    @functools.cached_property
    def _quote_scan(self) -> QuoteScan:
        """The classification of the quotes below the header. The first access reads the entire file."""
        return scan_quotes(self._read_chunks(), self.separator)

    def _open_text(self) -> io.TextIOWrapper:
        """Open the content as text, without newline translation."""
        return io.TextIOWrapper(io.BufferedReader(self.open_utf8()), "utf-8", newline="")

    def _read_head_lines(self) -> tuple[list[str], bool]:
        """Return the complete lines that cover the first HEAD_BYTES characters, and whether a BOM precedes them."""
        with wrap_read_errors(self), self._open_text() as text:
            head = text.read(HEAD_BYTES)
            self.check_no_nul_bytes(head.partition("\n")[0].encode())
            head += text.readline(MAX_ROW_BYTES + 1)
        lines = io.StringIO(head.removeprefix(BOM), newline="").readlines()
        if lines and len(lines[-1]) > MAX_ROW_BYTES:
            raise self.build_long_row_error(len(lines))
        return lines, head.startswith(BOM)

    def _read_chunks(self) -> Iterator[bytes]:
        """Yield the UTF-8 content below the header, in chunks of BLOCK_BYTES."""
        with self.open_utf8() as stream:
            stream.read(self._skipped_bytes)
            while chunk := stream.read(BLOCK_BYTES):
                yield chunk

    def _read_batches(self, runner: TaskRunner, *, has_nulls: bool = False) -> Iterator[ParsedBatch]:
        """Yield the rows from Arrow's parser, and from RecordParser once Arrow rejects a block.

        Arrow silently accepts a stray quote and may then merge rows, so it parses only files without one. With
        `has_nulls`, an empty value without quotes is null.
        """
        row_count = 0
        blank_row_count = 0
        if self.layout.delimiter == self.separator and (not self.is_quoted or self._quote_scan.is_regular):
            blocks = split_blocks(self._read_chunks(), MAX_ROW_BYTES, is_quoted=self.is_quoted)
            for batch in runner.map(functools.partial(self._parse_block, has_nulls=has_nulls), blocks):
                if batch is None:
                    break
                row_count += len(batch.table)
                blank_row_count += batch.blank_row_count
                yield batch
            else:
                return
        yield from self._parse_remaining_rows(row_count, blank_row_count, has_nulls=has_nulls)

    def _parse_block(self, block: bytes | None, *, has_nulls: bool) -> ParsedBatch | None:
        """Parse `block` with Arrow. Return None if `block` is None or Arrow rejects it."""
        if block is None:
            return None
        blank_row_count = 0

        def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            nonlocal blank_row_count
            blank_row_count += 1
            return "skip" if self._is_blank(row.text) else "error"

        column_names = list(map(str, range(len(self.column_names))))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=column_names, block_size=len(block) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char='"' if self.is_quoted else False,
                    newlines_in_values=True,
                    invalid_row_handler=handle_invalid_row,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(column_names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=has_nulls,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        return ParsedBatch(table, blank_row_count)

    def _parse_remaining_rows(self, row_count: int, blank_row_count: int, *, has_nulls: bool) -> Iterator[ParsedBatch]:
        """Yield what follows the first `row_count` rows and `blank_row_count` blank rows. Reject malformed rows."""
        rows = itertools.islice(
            self._parse_rows(is_quoted=self.is_quoted, has_nulls=has_nulls), row_count + blank_row_count, None
        )
        for parsed_rows in itertools.batched(rows, PARSED_BATCH_ROWS, strict=False):
            for row in parsed_rows:
                if isinstance(row, MalformedRow):
                    self.reject_row(row.line_number, row.error, row.content)
            valid_rows = [row for row in parsed_rows if isinstance(row, list)]
            columns = [pa.array(column, pa.string()) for column in zip(*valid_rows, strict=True)]
            yield ParsedBatch(pa.table(columns, list(map(str, range(len(columns))))), parsed_rows.count(None))

    def _parse_rows(
        self, *, is_quoted: bool, has_nulls: bool = False
    ) -> Iterator[Sequence[str | None] | MalformedRow | None]:
        """Yield the values of each row, a MalformedRow, or None for a blank row. Omit empty lines."""
        line_number = self.layout.skipped_line_count + 1
        for record in self.parse_records(is_quoted=is_quoted):
            if len(record.text) > MAX_ROW_BYTES:
                raise self.build_long_row_error(line_number)
            if record.text[0] not in LINE_BREAKS:
                if record.values and len(record.values) == len(self.column_names):
                    yield _mark_nulls(record.values, record.quoted_indices) if has_nulls else record.values
                elif self._is_blank(record.text.rstrip(LINE_BREAKS)):
                    yield None
                else:
                    error = self._build_row_error(line_number, record.values)
                    yield MalformedRow(line_number, error, record.text.rstrip(LINE_BREAKS))
            line_number += record.line_count

    def _has_malformed_row(self, *, is_quoted: bool) -> bool:
        """Return whether parsing the file with the setting `is_quoted` gives a malformed row."""
        return any(isinstance(row, MalformedRow) for row in self._parse_rows(is_quoted=is_quoted))

    def _drop_blank_rows(self, batch: ParsedBatch) -> ParsedBatch:
        """Return `batch` with its rows of empty values counted as blank. In a file of one column they are data."""
        if len(self.column_names) == 1 or not len(batch.table):
            return batch
        table = _drop_empty_rows(batch.table)
        return ParsedBatch(table, batch.blank_row_count + len(batch.table) - len(table))

    def _is_blank(self, text: str) -> bool:
        """Return whether `text` has only separators and spaces. Always false in a file of one column."""
        return len(self.column_names) > 1 and not text.strip(f"{self.separator} \t")

    def _count_repeated_headers(self, table: pa.Table) -> int:
        """Return the number of rows in `table` whose values equal the column names."""
        import pyarrow.compute as pc

        for index, name in enumerate(convert_strings_to_arrow(self.column_names)):
            is_equal = pc.equal(table[index], name)
            if not pc.any(is_equal).as_py():
                return 0
            table = table.filter(is_equal)
        return len(table)

    def _build_row_error(self, line_number: int, values: list[str] | None) -> DataError:
        """Return the error for the row at `line_number`. `values` has the wrong length, or is None for a bad quote."""
        column_count = len(self.column_names)
        reference_row = "the header" if self.layout.header else "the first row"
        if values:
            problem = f"it has {format_count(len(values), 'value')}, but {reference_row} has {column_count}"
        else:
            problem = "a quoted value does not end with a quote"
        title_hint = " If the first line is a title, name a column with --column." if column_count == 1 else ""
        return DataError(
            f"{self.location}, line {line_number:,} is malformed: {problem}. "
            f"Put quotes around a value that contains {self.separator!r} or a quote, and double each quote inside it. "
            f"If the delimiter is not {self.layout.delimiter!r}, set --delimiter (delimiter= in Python).{title_hint}"
        )


def _drop_empty_rows(table: pa.Table) -> pa.Table:
    """Return `table` without the rows whose values are all empty, which is how a spreadsheet saves a blank row."""
    import pyarrow.compute as pc

    lengths = functools.reduce(pc.add, map(_get_byte_lengths, table.columns))
    return table if pc.min(lengths).as_py() else table.filter(lengths.cast(pa.bool_()))


def _get_byte_lengths(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the length in bytes of each string in `column`, and 0 for a null."""
    import pyarrow.compute as pc

    lengths = pc.binary_length(column)
    return lengths.fill_null(to_arrow(np.zeros(1, np.int32))[0])  # A Python scalar would make Arrow import pandas.


def _mark_nulls(values: list[str], quoted_indices: tuple[int, ...]) -> list[str | None]:
    """Return `values` with None for each empty one whose index is not in `quoted_indices`."""
    return [value if value or index in quoted_indices else None for index, value in enumerate(values)]
