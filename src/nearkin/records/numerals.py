"""Parsing of vectors stored as text: in one cell as `[0.5, 1]`, or in one column for each dimension."""

import bisect
import re

import numpy as np
import pyarrow as pa

from nearkin.errors import RowError
from nearkin.records.arrow import (
    convert_matrix_to_arrow,
    get_list_lengths,
    get_validity_mask,
    is_text,
    mask_to_arrow,
    to_numpy,
    to_plain_array,
)
from nearkin.records.tokens import locate_row

NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf|nan", re.IGNORECASE)
NUMBER_LIST_PATTERN = re.compile(
    r"\[([-+\d.,e\s]|nan|inf)*\]|-?\d\.\d+(e[-+]\d+)?([,;\s]+-?\d\.\d+(e[-+]\d+)?){2,}", re.IGNORECASE
)


def find_first_nonblank(texts: pa.Array) -> str | None:
    """Return the first of `texts` that is neither null nor blank, stripped of whitespace, or None."""
    stripped_texts = ((cell.as_py() or "").strip() for cell in texts)
    return next(filter(None, stripped_texts), None)


def has_bracketed_lists(texts: pa.Array) -> bool:
    """Return whether the first non-blank of `texts` starts with `[`. It is true if all are blank."""
    return (find_first_nonblank(texts) or "[").startswith("[")


def parse_number_lists(texts: pa.Array) -> pa.Array:
    """Parse each of `texts` as numbers separated by commas or whitespace, optionally in brackets.

    Returns:
        A list of float64 for each text, or a null if it is blank.

    Raises:
        RowError: An item is not a number.
    """
    import pyarrow.compute as pc

    trimmed_texts = _trim_to_null(pc.replace_substring(texts, ",", " "), "[] \t\r\n")
    numerals = pc.ascii_split_whitespace(trimmed_texts)
    try:
        numbers = _cast_to_float64(numerals.flatten())
    except RowError as error:
        raise RowError(locate_row(error.row, get_list_lengths(numerals)), error.problem) from None
    return pa.ListArray.from_arrays(numerals.offsets, numbers, mask=numerals.is_null())


def stack_number_columns(columns: list[pa.Array]) -> pa.Array:
    """Combine `columns`, which hold numbers or numeric text, into vectors with one dimension for each column.

    Returns:
        A fixed-size list of float64 for each row. A missing cell is NaN, and a row of only missing cells is null.
    """
    float_columns = [
        _cast_to_float64(_trim_to_null(column, " \t") if is_text(column.type) else column)
        for column in map(to_plain_array, columns)
    ]
    is_missing = ~np.any(list(map(get_validity_mask, float_columns)), axis=0)
    matrix = np.stack([to_numpy(column.fill_null(np.nan)) for column in float_columns], axis=1)
    values = convert_matrix_to_arrow(matrix).values
    return pa.FixedSizeListArray.from_arrays(values, len(columns), mask=mask_to_arrow(is_missing))


def _trim_to_null(texts: pa.Array, characters: str) -> pa.Array:
    """Trim `characters` from both ends of `texts`, and replace empty results with null."""
    import pyarrow.compute as pc

    texts = pc.utf8_trim(texts.cast(pa.large_string()), characters)
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _cast_to_float64(values: pa.Array) -> pa.Array:
    """Cast `values` to float64. Raise RowError for the first that is not a number."""

    def try_cast_prefix(length: int) -> pa.Array | None:
        try:
            return values[:length].cast(pa.float64(), safe=False)
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            return None

    numbers = try_cast_prefix(len(values))
    if numbers is None:
        # Arrow's error has no index, so binary search finds the shortest prefix that fails.
        index = bisect.bisect(range(1, len(values) + 1), False, key=lambda length: try_cast_prefix(length) is None)
        raise RowError(index, f"has {values[index].as_py()!r:.40} where a number such as -1.25 is expected.")
    return numbers
