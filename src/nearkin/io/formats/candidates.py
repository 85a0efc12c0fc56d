"""Selecting the columns of a CSV file or a sheet that may be compared when no column is named."""

import itertools
import re
from collections.abc import Sequence

from nearkin.io.formats.headers import NUMERIC_CELL

_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
_TIME = r"\d+:\d\d(:\d\d(\.\d+)?)? ?([ap]m|z|utc|[-+]\d\d(:?\d\d)?)?"
_SCALAR = re.compile(rf"{NUMERIC_CELL.pattern}|{_DATE}([T ]{_TIME})?|{_TIME}|true|false", re.IGNORECASE)


def find_text_columns(names: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the `names` with a value in the sample `rows` that is not blank, a number, a date, a time or a Boolean.

    If `rows` is empty, return all `names`.
    """
    columns = itertools.islice(itertools.zip_longest(names, *rows, fillvalue=""), len(names))
    return [name for name, *values in columns if not (values and all(map(_is_scalar, values)))]


def find_list_columns(names: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the `names` with a value in the sample `rows` that starts with a bracket."""
    cells = (cell for row in rows for cell in zip(names, row, strict=False))
    return list(dict.fromkeys(name for name, value in cells if value.startswith("[")))


def _is_scalar(value: str) -> bool:
    """Return whether `value` is blank, a number, a date, a time or a Boolean."""
    return _SCALAR.fullmatch(value.strip()) is not None
