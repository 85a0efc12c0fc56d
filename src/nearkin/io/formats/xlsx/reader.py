"""Reading Excel workbooks. A sheet has at most about a million rows, so it is loaded into memory at once."""

import contextlib
import datetime
import functools
import io
import itertools
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, override
from xml.etree import ElementTree
from xml.parsers import expat

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from nearkin.errors import DataError, OptionError
from nearkin.io.formats.candidates import find_list_columns, find_text_columns
from nearkin.io.formats.headers import (
    SAMPLE_ROW_COUNT,
    SampleRow,
    count_names,
    find_header,
    format_names,
    generate_names,
)
from nearkin.io.formats.reader import (
    Header,
    Reader,
    ReaderConfig,
    TaskRunner,
    format_count,
    is_same_name,
    wrap_read_errors,
)
from nearkin.io.formats.xlsx.digit_formats import format_digits, parse_digit_format
from nearkin.io.formats.xlsx.sheet_metadata import HIDDEN_PATTERN, UNSAVED_FORMULA_PATTERN, SheetMetadata, SheetPart
from nearkin.io.formats.xlsx.writer import SheetColumn, SheetRow, format_cell_name, write_sheet
from nearkin.io.storage.locations import Location
from nearkin.types import Array

MAX_UNCOMPRESSED_BYTES = 1 << 31
MAX_SAFE_INTEGER = 2**53


class Sheet(NamedTuple):
    """The values of one sheet, split into titles, header and data rows.

    Attributes:
        name: The name of the sheet.
        names: The column names. Empty if the sheet is blank.
        rows: The cell values of each non-blank data row.
        row_indices: The zero-based index in the sheet of each of `rows`.
        first_column: The zero-based index in the sheet of the first column.
        header_index: The zero-based index in the sheet of the header row, if any.
        titles: The non-blank rows above the header.
        whitespace_row_count: The number of skipped rows that contain only whitespace.
        ambiguity: The error message, if two rows could be the header.
    """

    name: str
    names: list[str]
    rows: list[list[Any]]
    row_indices: list[int]
    first_column: int = 0
    header_index: int | None = None
    titles: Sequence[SampleRow] = ()
    whitespace_row_count: int = 0
    ambiguity: str | None = None


class WorkbookReader(Reader):
    """Reads one sheet of an .xlsx workbook.

    Attributes:
        sheet: The values of the selected sheet.
    """

    is_row_count_exact = True

    def __init__(self, location: Location, config: ReaderConfig) -> None:
        super().__init__(location, config)
        with wrap_read_errors(self), location.open() as stream:
            content = stream.read()
        with self._translate_errors():
            archive = zipfile.ZipFile(io.BytesIO(content))
            _check_uncompressed_size(archive, location)
            workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
            self.sheet = _choose_sheet(workbook, config, location)
            self._other_sheet_names = [name for name in workbook.sheet_names if name != self.sheet.name]
            self._part = SheetPart(archive, self.sheet.name)
            may_have_unsaved_formulas = self._part.may_contain(UNSAVED_FORMULA_PATTERN)
        self.column_names = self.sheet.names
        self.estimated_row_count = len(self.sheet.rows)
        self._columns = [[row[index] for row in self.sheet.rows] for index in range(len(self.column_names))]
        sample = [[cell if isinstance(cell, str) else "" for cell in row] for row in self.sheet.rows[:SAMPLE_ROW_COUNT]]
        self.record_column_names = find_text_columns(self.column_names, sample)
        self.list_column_names = find_list_columns(self.column_names, sample)
        if any(map(parse_digit_format, self._part.style_formats.values())):
            self._apply_digit_formats()
        if self.column_names:
            self.header = Header(tuple(self.column_names), config.options.no_header)
        self._report_layout()
        if may_have_unsaved_formulas:
            self._report_unsaved_formulas()

    @override
    def read_columns(self, names: list[str] | None, runner: TaskRunner) -> Iterator[pa.Table]:
        """Yield one table with the columns `names`. An error value such as `#N/A` is read as null."""
        indices = range(len(self.column_names)) if names is None else list(map(self.column_names.index, names))
        columns = (
            [None if isinstance(cell, CellError) else cell for cell in self._columns[index]] for index in indices
        )
        yield pa.table(list(map(_to_typed_array, columns)), [self.column_names[index] for index in indices])

    @override
    def read_all_columns(self, runner: TaskRunner, *, as_text: bool) -> Iterator[pa.Table]:
        self._report_other_sheets()
        hidden_row_count = len(self._visibility.hidden_rows.intersection(self.sheet.row_indices))
        if hidden_row_count:
            self.add_note(f"{format_count(hidden_row_count, 'hidden row')} became visible in the output, if kept.")
        hidden_names = self.list_hidden_names()
        if hidden_names:
            self.add_note(f"the output includes its hidden columns: {format_names(hidden_names)}.")
        convert_cells = _to_text_array if as_text else _to_typed_array
        yield pa.table(list(map(convert_cells, self._columns)), self.column_names)

    @override
    def read_schema(self, runner: TaskRunner, *, as_text: bool) -> pa.Schema:
        return next(self.read_all_columns(runner, as_text=as_text)).schema

    def write_kept_rows(self, stream: pa.NativeFile, keep: Array) -> None:
        """Write the rows that the mask `keep` selects as a workbook. Each cell retains its type and number format."""
        self._report_other_sheets()
        metadata = self._metadata if self._part.style_formats else self._visibility
        column_indices = range(self.sheet.first_column, self.sheet.first_column + len(self.column_names))
        column_formats = [
            (offset, metadata.number_formats[index])
            for offset, index in enumerate(column_indices)
            if index in metadata.number_formats
        ]

        def make_row(row_index: int, cells: list[Any]) -> SheetRow:
            values = [float(cell) if type(cell) is int else cell for cell in cells]  # as stored, however many digits
            formats = {offset: by_row[row_index] for offset, by_row in column_formats if row_index in by_row}
            return SheetRow(values, formats, row_index in metadata.hidden_rows)

        header_index = self.sheet.header_index
        header = [] if header_index is None else [(header_index, [name or None for name in self.column_names])]
        body = itertools.compress(zip(self.sheet.row_indices, self.sheet.rows, strict=True), keep)
        columns = [
            SheetColumn(metadata.column_widths.get(index), index in metadata.hidden_columns) for index in column_indices
        ]
        write_sheet(stream, self.sheet.name, itertools.starmap(make_row, itertools.chain(header, body)), columns)

    def list_hidden_names(self) -> list[str]:
        """Return the names of the columns that are hidden in the sheet."""
        hidden_columns = self._visibility.hidden_columns
        return [
            name for index, name in enumerate(self.column_names, self.sheet.first_column) if index in hidden_columns
        ]

    @override
    def format_row_location(self, row_index: int) -> str:
        return f"{self.location}, row {self.sheet.row_indices[row_index] + 1:,}"

    @functools.cached_property
    def _metadata(self) -> SheetMetadata:
        """The sheet's number formats, visibility and unsaved formulas. The first access parses its XML."""
        with self._translate_errors():
            return self._part.read_metadata()

    @functools.cached_property
    def _visibility(self) -> SheetMetadata:
        """`_metadata` if a row or a column may be hidden, and otherwise empty metadata, which avoids parsing."""
        return self._metadata if self._part.may_contain(HIDDEN_PATTERN) else SheetMetadata()

    def _apply_digit_formats(self) -> None:
        """Replace each integer that is displayed with leading zeros by its displayed text."""
        for column_index, column in enumerate(self._columns, self.sheet.first_column):
            formats = self._metadata.number_formats.get(column_index, {})
            for index, row_index in enumerate(self.sheet.row_indices if formats else ()):
                template = parse_digit_format(formats.get(row_index, 0))
                if template and type(column[index]) is int and column[index] >= 0:
                    column[index] = format_digits(column[index], template)

    def _report_layout(self) -> None:
        """Add notes about title rows, whitespace rows and repeated headers."""
        if self.sheet.titles:
            self.report_titles(len(self.sheet.titles), format_names(self.sheet.titles[0].values))
        header_cells = [name or None for name in self.column_names]
        repeated_header_count = self.sheet.rows.count(header_cells) if len(header_cells) > 1 else 0
        self.report_irregular_rows(self.sheet.whitespace_row_count, repeated_header_count)

    def _report_unsaved_formulas(self) -> None:
        """Add a note about the formulas that have no cached value, if there are any."""
        cells = self._metadata.unsaved_formulas
        if cells:
            row_index, column_index = cells[0]
            self.add_note(
                f"read {format_count(len(cells), 'formula')} with no saved value as empty, starting at cell "
                f"{format_cell_name(row_index, column_index)}. "
                "Open and save the file in a spreadsheet program to compute the values."
            )

    def _report_other_sheets(self) -> None:
        """Add a note that the output omits the workbook's other sheets, if it has any."""
        if self._other_sheet_names:
            self.add_note(
                f"the output has only the sheet {self.sheet.name!r}, without {format_names(self._other_sheet_names)}."
            )

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert the exceptions of the ZIP, XML and workbook parsers in the block to DataError."""
        try:
            yield
        except DataError, OptionError:
            raise
        except (zipfile.BadZipFile, CalamineError, ElementTree.ParseError, expat.error, KeyError, ValueError) as error:
            raise DataError(f"{self.location} cannot be read as a workbook: {error}. Save it again as .xlsx.") from None


def _check_uncompressed_size(archive: zipfile.ZipFile, location: Location) -> None:
    """Raise DataError if the members of `archive`, the file at `location`, exceed MAX_UNCOMPRESSED_BYTES."""
    byte_count = sum(member.file_size for member in archive.infolist())
    if byte_count > MAX_UNCOMPRESSED_BYTES:
        raise DataError(
            f"{location} decompresses to {byte_count:,} bytes, but the limit is {MAX_UNCOMPRESSED_BYTES:,}. "
            "Save it as CSV."
        )


def _choose_sheet(workbook: CalamineWorkbook, config: ReaderConfig, location: Location) -> Sheet:
    """Return the sheet of `workbook` that the `sheet` option names, or else the only plausible one.

    Sheets with a requested column are preferred, then sheets that are not blank.

    Raises:
        OptionError: The named sheet does not exist, or several sheets qualify.
        DataError: The header of the selected sheet is ambiguous.
    """
    requested_name = config.options.sheet
    sheet_names = [
        name for name in workbook.sheet_names if requested_name is None or is_same_name(name, requested_name)
    ]
    if not sheet_names:
        raise OptionError(
            f"{location} has no sheet {requested_name!r}. Its sheets are {', '.join(workbook.sheet_names)}."
        )
    sheets = [_load_sheet(workbook.get_sheet_by_name(name, load_merged_cells=False), config) for name in sheet_names]
    non_empty_sheets = [sheet for sheet in sheets if sheet.names] or sheets[:1]
    candidates = [
        sheet for sheet in non_empty_sheets if count_names(sheet.names, config.header_names)
    ] or non_empty_sheets
    if len(candidates) > 1:
        candidate_names = ", ".join(sheet.name for sheet in candidates)
        raise OptionError(
            f"{location} has the sheets {candidate_names}. Choose one with --sheet (for a second table, --right-sheet)."
        )
    if candidates[0].ambiguity:
        raise DataError(f"{location}, {candidates[0].ambiguity}")
    return candidates[0]


def _load_sheet(source: CalamineSheet, config: ReaderConfig) -> Sheet:
    """Read the non-blank rows of `source`, and find its header unless `config` says that it has none."""
    first_row, first_column = source.start or (0, 0)
    rows: list[list[Any]] = []
    row_indices: list[int] = []
    whitespace_row_count = 0
    source_rows: list[list[Any]] = source.to_python(preserve_errors=True)
    for row_index, values in enumerate(source_rows, first_row):
        if any(not isinstance(value, str) or value.strip() for value in values):
            rows.append(list(map(_convert_cell, values)))
            row_indices.append(row_index)
        elif any(values):
            whitespace_row_count += 1
    if not rows:
        return Sheet(source.name, [], [], [])
    names = generate_names(len(rows[0]), first_column)
    sheet = Sheet(source.name, names, rows, row_indices, first_column, whitespace_row_count=whitespace_row_count)
    if config.options.no_header:
        return sheet
    index_pairs = itertools.pairwise([-1, *row_indices[:SAMPLE_ROW_COUNT]])
    sample = [
        SampleRow(["" if cell is None else str(cell) for cell in row], row_index + 1, row_index > previous_index + 1)
        for row, (previous_index, row_index) in zip(rows, index_pairs, strict=False)
    ]
    header_position, ambiguity = find_header(sample, config.requested_names, "row")
    return sheet._replace(
        names=sample[header_position].values,
        rows=rows[header_position + 1 :],
        row_indices=row_indices[header_position + 1 :],
        header_index=row_indices[header_position],
        titles=sample[:header_position],
        ambiguity=ambiguity,
    )


def _convert_cell(value: Any) -> Any:
    """Return the cell `value` with "" as None and an integral float as an int. Excel stores all numbers as floats."""
    if isinstance(value, float) and value % 1 == 0 and abs(value) < MAX_SAFE_INTEGER:
        return int(value)
    return None if value == "" else value


def _to_text_array(cells: list[Any]) -> pa.Array:
    """Return `cells` as an array of strings."""
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _to_typed_array(cells: list[Any]) -> pa.Array:
    """Return `cells` as an array of their common type, or as strings if they have none or include an error value."""
    cell_types = set(map(type, cells)) - {type(None)}
    if cell_types == {datetime.date, datetime.datetime}:  # a time at midnight is read as a date
        cells = [
            datetime.datetime.combine(cell, datetime.time()) if type(cell) is datetime.date else cell for cell in cells
        ]
    is_uniform = len(cell_types) == 1 or cell_types in ({int, float}, {datetime.date, datetime.datetime})
    return pa.array(cells) if is_uniform and CellError not in cell_types else _to_text_array(cells)
