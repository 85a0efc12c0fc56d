"""Parse the text column that `--keep max:` or `min:` names into sort keys. Compared as strings, 9 would exceed 10.

This module imports `pyarrow.compute`, so import it where it is used, not at start-up.
"""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from nearkin.errors import DataError, RowError
from nearkin.io.values.date_parsing import parse_dates, parse_iso_dates, starts_with_date
from nearkin.io.values.number_parsing import parse_numbers, parse_plain_numbers
from nearkin.records.arrow import is_text, to_plain_array

# Lower-case placeholders for a missing value, including spreadsheet error values.
PLACEHOLDER_PATTERN = (
    r"^(|#?n[/.]?a\.?|<na>|nan|nat|null|none|nil|\\n|\(?(blank|empty|null)\)?|missing|unknown|undefined|tb[ad]"
    r"|\p{Pd}+|\?+|\.+|#(div/0|value|ref|num|null)!|#name\?)$"
)
MINUS_SIGN = "\N{MINUS SIGN}"


def parse_priorities(
    values: pa.Array | pa.ChunkedArray, column_name: str, format_row_location: Callable[[int], str]
) -> pa.Array:
    """Return one sort key per row, null where the priority is missing. A column that is not text is unchanged.

    Text becomes int64 or float64 keys that order the rows as the numbers or dates do. Pass the whole column: it
    determines the decimal separator and the day-month order, and keys from separate calls are not comparable.

    Raises:
        DataError: A value is invalid or ambiguous. The message locates it with `format_row_location(row_index)`.
    """
    values = to_plain_array(values)
    if is_text(values.type):
        values = values.cast(pa.large_string())
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if not is_text(values.type):
        return values
    try:
        return _parse_texts(pc.utf8_trim_whitespace(values))
    except RowError as error:
        value = values[error.row].as_py()
        raise DataError(
            f"{format_row_location(error.row)}: {column_name!r} is {value!r:.40}, which {error.problem}. "
            "--keep needs a column of numbers such as 1234.5, or of dates such as 2024-12-31."
        ) from None


def _parse_texts(texts: pa.Array) -> pa.Array:
    """Return sort keys for the trimmed `texts`, with placeholders as null. Raise RowError for an invalid value."""
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    keys = _parse_standard_forms(texts)
    if keys is not None:
        return keys
    texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), MINUS_SIGN, "-")
    texts = pc.if_else(pc.match_substring_regex(pc.utf8_lower(texts), PLACEHOLDER_PATTERN), None, texts)
    keys = _parse_standard_forms(texts)
    if keys is not None:
        return keys
    texts = pc.utf8_lower(texts)
    return parse_dates(texts) if starts_with_date(texts) else parse_numbers(texts)


def _parse_standard_forms(texts: pa.Array) -> pa.Array | None:
    """Return sort keys from Arrow's own casts, the fast path, or None unless one of them accepts all `texts`."""
    numbers = parse_plain_numbers(texts)
    return parse_iso_dates(texts) if numbers is None else numbers
