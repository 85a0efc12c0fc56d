"""Converting the compared columns of a table to the record type that a measure accepts."""

import re
from typing import Literal

import pyarrow as pa

from nearkin.errors import DataError, OptionError, RowError
from nearkin.metrics import Measure, get_metric
from nearkin.records.arrow import is_string, is_text, to_plain_array
from nearkin.records.codes import detect_code_notation, parse_decimal_codes
from nearkin.records.nested import is_list
from nearkin.records.numerals import (
    NUMBER_PATTERN,
    find_first_nonblank,
    has_bracketed_lists,
    parse_number_lists,
    stack_number_columns,
)

FLOAT_LIST_PATTERN = re.compile(r"\s*\[(?=.*\d\.)[-+\d.,eE\s]+\]\s*", re.DOTALL)

# What text cells encode: a text, numbers, a bracketed list of floats, or a binary code in hex or decimal notation.
type _CellForm = Literal["text", "numbers", "lists", "hex", "decimal"]


class RecordConverter:
    """Converts each batch of the columns `column_names` to one column of records for `measure`.

    Text cells may encode vectors or binary codes. The first batch with a non-blank cell determines their form, which
    then applies to all later batches.
    """

    def __init__(self, column_names: list[str], measure: Measure | None) -> None:
        self._column_names = column_names
        self._metric = None if measure is None else get_metric(measure)
        self._cell_form: _CellForm | None = None

    def convert_columns(self, columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
        """Return one record for each row of `columns`, one batch of the compared columns.

        Returns:
            A single column, parsed if necessary. Several columns are stacked as vectors or joined as texts.

        Raises:
            OptionError: The measure compares codes, and there are several columns.
        """
        data_type = to_plain_array(columns[0][:0]).type
        metric = self._metric
        is_single_column = len(columns) == 1
        if is_single_column and is_text(data_type) and (metric is None or not metric.accepts_only_tokens):
            return self._parse_cells(columns[0])
        expects_codes = metric is not None and metric.accepts_codes
        if is_single_column and (is_string(data_type) or is_list(data_type) or expects_codes):
            return columns[0]
        if expects_codes:
            raise OptionError("Hamming takes one column of codes.")
        if metric is None or not metric.accepts_vectors:
            return self._join_texts(columns)
        if metric.accepts_tokens and self._cell_form is None:
            self._cell_form = _detect_multi_column_form(list(map(to_plain_array, columns)))
        is_vector = not metric.accepts_tokens or self._cell_form == "numbers"
        return _stack_columns(columns) if is_vector else self._join_texts(columns)

    def _parse_cells(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """Parse the text `column` as vectors or decimal codes if it encodes them, and otherwise return it."""
        if self._cell_form is None:
            self._cell_form = self._detect_cell_form(to_plain_array(column))
        if self._cell_form == "numbers":
            return _stack_columns([column])
        if self._cell_form == "lists":
            return pa.chunked_array([parse_number_lists(to_plain_array(column).combine_chunks())])
        if self._cell_form == "decimal":
            return pa.chunked_array([parse_decimal_codes(to_plain_array(column).combine_chunks())])
        return column

    def _detect_cell_form(self, cells: pa.ChunkedArray) -> _CellForm | None:
        """Return the form of `cells`, or None if all are blank. Raise RowError if a code's notation is ambiguous."""
        first_cell = find_first_nonblank(cells)
        if first_cell is None:
            return None
        if self._metric is None:
            return "lists" if FLOAT_LIST_PATTERN.fullmatch(first_cell) else "text"
        if self._metric.accepts_tokens or has_bracketed_lists(cells):
            return "text"
        if not self._metric.accepts_codes:
            return "numbers"
        notation = detect_code_notation(cells)
        if notation == "either":
            raise RowError(
                0, f"has {first_cell!r}, which could be hex or decimal. Start hex codes with 0x, or decimals with 0."
            )
        return notation

    def _join_texts(self, columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
        """Join the cells of each row of `columns` with spaces. Raise DataError if a column cannot be cast to text."""
        import pyarrow.compute as pc

        try:
            texts = [to_plain_array(column).cast(pa.large_string()) for column in columns]
        except pa.ArrowException:
            named_columns = zip(self._column_names, columns, strict=True)
            description = ", ".join(f"{name} ({column.type})" for name, column in named_columns)
            raise DataError(f"{description} cannot be read as text. Choose text columns, or one list column.") from None
        return pc.binary_join_element_wise(*texts, pa.scalar(" ", pa.large_string()), null_handling="replace")


def _detect_multi_column_form(columns: list[pa.ChunkedArray]) -> _CellForm | None:
    """Return "numbers" if the first non-blank cell of each column is numeric, None if all are blank, else "text"."""
    first_cells = []
    for column in columns:
        if is_text(column.type):
            first_cells.append(find_first_nonblank(column))
        elif column.null_count < len(column):
            first_cells.append("0")  # A value of any other type counts as a number.
    if not any(first_cells):
        return None
    return "numbers" if all(map(NUMBER_PATTERN.fullmatch, filter(None, first_cells))) else "text"


def _stack_columns(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Return one vector for each row, from the numbers in `columns`."""
    return pa.chunked_array([stack_number_columns([column.combine_chunks() for column in columns])])
