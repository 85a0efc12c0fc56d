"""Writing Excel workbooks. A value is stored exactly, or as text, or it is an error."""

import datetime
import io
import itertools
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, override

import pyarrow as pa

from nearkin.errors import DataError
from nearkin.io.formats.reader import UTF16_CODE_UNIT_BYTES
from nearkin.io.formats.xlsx.sheet_metadata import MAX_COLUMN_COUNT, NumberFormat
from nearkin.io.values.cells import to_text_cells

MAX_ROW_COUNT = 1 << 20
MAX_CELL_LENGTH = 32_767  # UTF-16 code units
MAX_EXACT_INTEGER = 10**15 - 1  # Excel displays 15 digits
MAX_NUMBER = 9.99999999999999e307
MIN_DATE = datetime.date(1900, 3, 1)  # Excel counts a 29 February 1900, so readers disagree on earlier dates
MAX_DURATION = datetime.date.max - MIN_DATE
MICROSECONDS_PER_MILLISECOND = 1000
PIXELS_PER_CHARACTER = 7
_TIME_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
# XlsxWriter escapes `_xHHHH_`, but not one whose last underscore also starts another escape sequence.
_OVERLAPPING_ESCAPES = re.compile(r"_x[0-9a-fA-F]{4}(?:_x[0-9a-fA-F]{4}_|[\x00-\x08\x0b-\x1f\ufffe\uffff])")


class SheetRow(NamedTuple):
    """One row to write.

    Attributes:
        values: The cell values. None leaves a cell empty.
        number_formats: The explicit number formats, by column index.
        is_hidden: Whether the row is hidden.
    """

    values: Iterable[Any]
    number_formats: Mapping[int, NumberFormat] = {}
    is_hidden: bool = False


class SheetColumn(NamedTuple):
    """The formatting of one column to write.

    Attributes:
        width: The width in characters, or None for the default.
        is_hidden: Whether the column is hidden.
    """

    width: float | None = None
    is_hidden: bool = False


class _ExactFloat(float):
    """A float that formats with full precision. XlsxWriter writes 16 significant digits, and a double may need 17."""

    @override
    def __format__(self, format_spec: str) -> str:
        return repr(self).removesuffix(".0").upper()


def write_tables_as_sheet(
    stream: pa.NativeFile, header: list[str] | None, tables: Iterable[pa.Table], columns: Sequence[SheetColumn]
) -> None:
    """Write `header`, if any, and the rows of `tables` to `stream`, as one sheet with the formatting in `columns`."""
    batches = (list(map(_convert_column, batch.columns)) for table in tables for batch in table.to_batches())
    rows = (row for batch in batches for row in zip(*batch, strict=True))
    write_sheet(stream, "Sheet1", map(SheetRow, itertools.chain([header] if header else [], rows)), columns)


def write_sheet(stream: pa.NativeFile, name: str, rows: Iterable[SheetRow], columns: Sequence[SheetColumn]) -> None:
    """Write a workbook to `stream` with one sheet called `name`, which has `rows` and the formatting in `columns`.

    Each cell is written by its type, so no text becomes a formula or a link.

    Raises:
        DataError: The rows, the columns or a value exceed what Excel can store.
    """
    import xlsxwriter

    content = io.BytesIO()
    workbook = xlsxwriter.Workbook(content, {"in_memory": True, "use_zip64": True})
    sheet = workbook.add_worksheet(name)
    styles: dict[NumberFormat | None, Any] = {None: None}
    for index, column in enumerate(columns):
        if column != SheetColumn():
            pixels = None if column.width is None else round(column.width * PIXELS_PER_CHARACTER)
            sheet.set_column_pixels(index, index, pixels, None, {"hidden": column.is_hidden})
    for row_index, row in enumerate(rows):
        if row_index >= MAX_ROW_COUNT:
            raise DataError(f"The output exceeds the {MAX_ROW_COUNT:,} rows of a sheet. Write .csv or .parquet.")
        if row.is_hidden:
            sheet.set_row(row_index, None, None, {"hidden": True})
        for column_index, value in enumerate(map(_convert_value, row.values)):
            if value is None:
                continue
            number_format = row.number_formats.get(column_index) or _choose_time_format(value)
            if number_format not in styles:
                styles[number_format] = workbook.add_format({"num_format": number_format})
            problem = _write_cell(sheet, row_index, column_index, value, styles[number_format])
            if problem:
                cell_name = format_cell_name(row_index, column_index)
                raise DataError(f"Cell {cell_name} of the output sheet {problem}. Write .csv or .parquet.")
    workbook.close()
    stream.write(content.getbuffer())


def format_cell_name(row_index: int, column_index: int) -> str:
    """Return the A1-style name of the cell at the zero-based `row_index` and `column_index`."""
    from xlsxwriter.utility import xl_rowcol_to_cell

    return str(xl_rowcol_to_cell(row_index, column_index))


def _write_cell(sheet: Any, row_index: int, column_index: int, value: Any, style: Any) -> str | None:
    """Write `value` to a cell of `sheet` with `style`. Return None, or the reason why it cannot be stored exactly."""
    if column_index >= MAX_COLUMN_COUNT:
        return f"is beyond Excel's {MAX_COLUMN_COUNT:,} columns"
    if isinstance(value, str):
        length = len(value.encode("utf-16-le")) // UTF16_CODE_UNIT_BYTES
        if length > MAX_CELL_LENGTH:
            return f"has {length:,} UTF-16 code units (an emoji has 2), and Excel's limit is {MAX_CELL_LENGTH:,}"
        if match := _OVERLAPPING_ESCAPES.search(value):
            return f"contains {match[0]!r}, which would be read back as other characters"
        write = sheet.write_string
    elif isinstance(value, bool):
        write = sheet.write_boolean
    else:
        write = sheet.write_datetime if type(value) in _TIME_FORMATS else sheet.write_number
    status = write(row_index, column_index, value, style)
    return f"was rejected by XlsxWriter with status {status}" if status else None


def _convert_column(column: pa.Array) -> list[Any]:
    """Return the values of `column` as Python scalars, or as text if Python's types cannot hold them exactly."""
    if pa.types.is_primitive(column.type) and getattr(column.type, "unit", "") != "ns":
        try:
            return list(column.to_pylist())
        except OverflowError:  # a date outside Python's years 1 to 9999
            pass
    return list(to_text_cells(column).to_pylist())


def _convert_value(value: Any) -> Any:
    """Return `value` if Excel holds it exactly, and else its text."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int):
        return value if abs(value) <= MAX_EXACT_INTEGER else str(value)
    if isinstance(value, float):
        is_positive_zero = value == 0 and math.copysign(1, value) > 0
        return _ExactFloat(value) if is_positive_zero or sys.float_info.min <= abs(value) <= MAX_NUMBER else str(value)
    if type(value) not in _TIME_FORMATS:
        return str(value)
    is_exact = _get_microseconds(value) % MICROSECONDS_PER_MILLISECOND == 0
    if isinstance(value, datetime.timedelta):
        return value if is_exact and datetime.timedelta() <= value <= MAX_DURATION else str(value)
    is_early = isinstance(value, datetime.date) and value.toordinal() < MIN_DATE.toordinal()
    return value if is_exact and not is_early and getattr(value, "tzinfo", None) is None else value.isoformat()


def _choose_time_format(value: Any) -> str | None:
    """Return the number format for `value` if it is a date, a time or a duration, and otherwise None."""
    time_format = _TIME_FORMATS.get(type(value))
    return f"{time_format}.000" if time_format and _get_microseconds(value) else time_format


def _get_microseconds(value: Any) -> int:
    """Return the sub-second part of the date, time or duration `value`, in microseconds."""
    return value.microseconds if isinstance(value, datetime.timedelta) else getattr(value, "microsecond", 0)
