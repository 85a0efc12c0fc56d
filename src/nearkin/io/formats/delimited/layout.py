"""Inferring the delimiter and the header of a CSV file from its first lines."""

import re
from typing import NamedTuple

from nearkin.io.formats.delimited.parser import LINE_BREAKS, CsvRecord, RecordParser
from nearkin.io.formats.headers import SAMPLE_ROW_COUNT, SampleRow, count_names, find_header, generate_names
from nearkin.io.formats.reader import MAX_ROW_BYTES, ReaderConfig

SEPARATORS = ",;\t|"
MIN_HEADERLESS_FIT = 0.5  # fraction of the rows that must have the first row's width, where no header confirms it
MIN_SPACED_ROW_RATIO = 2  # Rows with a space after each separator must outnumber the others by more than this factor.
_SEPARATOR_DIRECTIVE = re.compile(r'("?)sep=(?P<separator>[^"\w\r\n])\1[,;\t|]*\r?\n?', re.IGNORECASE | re.ASCII)


class CsvLayout(NamedTuple):
    """The structure of a CSV file, as inferred from its first lines.

    Attributes:
        delimiter: One separator character, optionally followed by a space.
        names: The column names. Empty if the file is blank.
        skipped_line_count: The number of lines before the first data row.
        directive: Excel's `sep=;` line, or "".
        titles: The non-blank rows above the header.
        header: The header record, or None if the file has none.
        body: A sample of the data records, each with values.
        ambiguity: The error message, if two rows could be the header.
        has_empty_line_value: Whether a one-column file has the line `""`, with which writers retain an empty value.
    """

    delimiter: str
    names: list[str]
    skipped_line_count: int
    directive: str = ""
    titles: tuple[SampleRow, ...] = ()
    header: CsvRecord | None = None
    body: tuple[CsvRecord, ...] = ()
    ambiguity: str | None = None
    has_empty_line_value: bool = False

    @property
    def rows(self) -> list[list[str]]:
        """The values of each record in `body`."""
        return [record.values for record in self.body if record.values]

    @property
    def quotes_all_names(self) -> bool:
        """Whether every name in the header is quoted or, without a header, every sampled value."""
        records = [self.header] if self.header else self.body
        return all(
            index in record.quoted_indices
            for record in records
            for index, value in enumerate(record.values or ())
            if value
        )


class _LayoutScore(NamedTuple):
    """The plausibility of a layout, compared lexicographically. Higher is better.

    Attributes:
        is_confirmed: Whether the header has a requested name or, without a header, most rows have equal widths above 1.
        has_preferred_width: Whether the header has several columns or, without a header, there is a single column.
        fit: The fraction of rows that have the header's width. For one column, 1 if only the rows split consistently.
        column_count: The number of columns, if it counts as a tiebreaker, and otherwise 0.
    """

    is_confirmed: bool
    has_preferred_width: bool
    fit: float
    column_count: int = 0


def infer_layout(lines: list[str], config: ReaderConfig, default_separator: str) -> CsvLayout:
    """Return the most plausible layout of `lines`, the head of a file.

    The delimiter option in `config` takes precedence, then a `sep=` line, then inference, where ties go to
    `default_separator`.
    """
    directive = _SEPARATOR_DIRECTIVE.fullmatch(lines[0]) if lines else None
    if directive and not directive["separator"].isascii():
        directive = None
    start_index = 1 if directive else 0
    if config.options.delimiter is not None:
        layout = _parse_layout(lines, start_index, config.options.delimiter, config)
    else:
        separators = directive["separator"] if directive else dict.fromkeys(default_separator + SEPARATORS)
        layouts = [_parse_spaced_layout(lines, start_index, separator, config) for separator in separators]
        layout = max(layouts, key=lambda layout: _score_layout(layout, config))
    has_empty_line_value = len(layout.names) == 1 and any(line.rstrip(LINE_BREAKS) == '""' for line in lines)
    return layout._replace(directive=directive[0] if directive else "", has_empty_line_value=has_empty_line_value)


def _parse_spaced_layout(lines: list[str], start_index: int, separator: str, config: ReaderConfig) -> CsvLayout:
    """Return the layout of `lines[start_index:]` for `separator`, with or without a following space.

    The space is part of the delimiter if it follows every `separator` in the header and in most sampled rows.
    """
    layout = _parse_layout(lines, start_index, separator, config)
    if separator == "\t" or not any(f"{separator} " in line for line in lines[: layout.skipped_line_count + 1]):
        return layout
    spaced_layout = _parse_layout(lines, start_index, f"{separator} ", config)
    records = [spaced_layout.header, *spaced_layout.body] if spaced_layout.header else spaced_layout.body
    spaced_flags = [_is_spaced(record, separator) for record in records]
    is_mostly_spaced = spaced_flags.count(True) > MIN_SPACED_ROW_RATIO * spaced_flags.count(False)
    is_spaced = len(spaced_layout.names) > 1 and spaced_flags[0] and is_mostly_spaced
    return spaced_layout if is_spaced else layout


def _is_spaced(record: CsvRecord, separator: str) -> bool:
    """Return whether each unquoted `separator` in `record` is followed by a space or an empty value."""
    outside_quotes = '""'.join(record.text.rstrip(LINE_BREAKS).split('"')[::2])
    return all(part[:1] in ("", " ") for part in outside_quotes.split(separator)[1:])


def _parse_layout(lines: list[str], start_index: int, delimiter: str, config: ReaderConfig) -> CsvLayout:
    """Parse a sample of `lines[start_index:]` with `delimiter`, and split it into titles, header and body."""
    parser = RecordParser(lines[start_index:], delimiter, MAX_ROW_BYTES)
    records: list[CsvRecord] = []
    rows: list[SampleRow] = []
    line_number = start_index + 1
    follows_blank = False
    for record in parser:
        values = record.values or parser.split_line(record.text)
        is_blank = not "".join(values).strip()
        if not is_blank:
            records.append(record._replace(values=values))
            rows.append(SampleRow(values, line_number, follows_blank))
        if len(rows) == SAMPLE_ROW_COUNT:
            break
        follows_blank = is_blank
        line_number += record.line_count
    if not rows:
        return CsvLayout(delimiter, [], len(lines))
    if config.options.no_header:
        return CsvLayout(delimiter, generate_names(len(rows[0].values)), start_index, body=tuple(records))
    header_index, ambiguity = find_header(rows, config.requested_names, "line")
    return CsvLayout(
        delimiter,
        rows[header_index].values,
        rows[header_index].number + records[header_index].line_count - 1,
        titles=tuple(rows[:header_index]),
        header=records[header_index],
        body=tuple(records[header_index + 1 :]),
        ambiguity=ambiguity,
    )


def _score_layout(layout: CsvLayout, config: ReaderConfig) -> _LayoutScore:
    """Score `layout`: prefer a requested name in the header, then several columns that fit, then equal row widths."""
    widths = list(map(len, layout.rows))
    column_count = len(layout.names)
    fit = widths.count(column_count) / max(len(widths), 1)
    if config.options.no_header:
        is_split = column_count > 1 and fit > MIN_HEADERLESS_FIT
        return _LayoutScore(is_confirmed=is_split, has_preferred_width=column_count == 1, fit=fit if is_split else 0)
    has_name = count_names(layout.names, config.header_names) > 0
    if column_count > 1:
        return _LayoutScore(is_confirmed=has_name, has_preferred_width=True, fit=fit, column_count=column_count)
    has_name = has_name and not set(SEPARATORS) & set(layout.names[0])
    has_uniform_rows = len(widths) > 1 and min(widths) == max(widths) > 1
    return _LayoutScore(is_confirmed=has_name, has_preferred_width=False, fit=float(has_uniform_rows and not has_name))
