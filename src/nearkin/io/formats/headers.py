"""Finding the header among the first rows of a CSV file or a sheet."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nearkin.io.formats.reader import DEFAULT_COLUMN, normalize_name

SAMPLE_ROW_COUNT = 200
MAX_AMBIGUOUS_TITLE_ROWS = 5  # After more rows than this that resemble the body, a cell with the value `text` is data.
NUMERIC_CELL = re.compile(r"[-+\d.,\s]*")


class SampleRow(NamedTuple):
    """A non-blank row from the start of a file.

    Attributes:
        values: The text of each cell.
        number: The one-based number of its first line, or of its row in the sheet.
        follows_blank: Whether the preceding row is blank.
    """

    values: list[str]
    number: int
    follows_blank: bool


class HeaderMatch(NamedTuple):
    """The result of `find_header`.

    Attributes:
        row_index: The index of the header in the sample. The rows before it are titles.
        ambiguity: The error message, if two rows could be the header.
    """

    row_index: int
    ambiguity: str | None = None


def find_header(rows: Sequence[SampleRow], requested_names: Sequence[str], unit: str) -> HeaderMatch:
    """Return the header in the non-empty sample `rows`. `unit` is "line" or "row", for the message.

    The header is the first row, unless a later one has more of `requested_names` (by default `text`) and the rows
    above it cannot be part of the table. A data cell may equal a name, so one matching name is never sufficient.
    """
    match_counts = [count_names(row.values, requested_names or [DEFAULT_COLUMN]) for row in rows]
    candidate_index = match_counts.index(max(match_counts))
    if candidate_index == 0:
        return HeaderMatch(0)
    candidate = rows[candidate_index]
    is_requested = bool(requested_names)
    has_titles = match_counts[candidate_index] > 1 or _has_titles(rows, candidate_index, is_requested=is_requested)
    if has_titles and (is_requested or not _could_be_sparse_table(rows[:candidate_index], candidate)):
        return HeaderMatch(candidate_index)
    is_wider = _count_non_empty_cells(candidate) > max(map(_count_non_empty_cells, rows[:candidate_index]))
    if not (
        has_titles
        or is_requested
        or candidate.follows_blank
        or (is_wider and candidate_index <= MAX_AMBIGUOUS_TITLE_ROWS)
    ):
        return HeaderMatch(0)
    name = next(value for value in candidate.values if count_names([value], requested_names or [DEFAULT_COLUMN]))
    first_row_label = f"{unit} {rows[0].number:,}"
    return HeaderMatch(
        0,
        f"{unit} {candidate.number:,} has the column name {name!r}, but the rows above it may be data rather than "
        f"titles, so the header is ambiguous. If {first_row_label} is the header, name one of its columns "
        f"({format_names(rows[0].values)}) with --column (column= in Python). Otherwise delete the titles.",
    )


def count_names(values: Sequence[str], names: Sequence[str]) -> int:
    """Return how many of `names` occur in `values`, ignoring case and surrounding spaces."""
    return len(set(map(normalize_name, values)) & set(map(normalize_name, names)))


def generate_names(column_count: int, first_index: int = 0) -> list[str]:
    """Return the column names of a file without a header: column_1, column_2 and so on."""
    return [f"column_{first_index + offset + 1}" for offset in range(column_count)]


def format_names(names: Sequence[str], max_count: int = 8, max_length: int = 40) -> str:
    """Return the first `max_count` non-empty `names`, quoted and truncated to `max_length`, for a message."""
    non_empty_names = [name for name in names if name.strip()]
    quoted_names = ", ".join(repr(name[:max_length]) for name in non_empty_names[:max_count])
    omitted_count = len(non_empty_names) - max_count
    return f"{quoted_names} and {omitted_count:,} more" if omitted_count > 0 else quoted_names


def _has_titles(rows: Sequence[SampleRow], index: int, *, is_requested: bool) -> bool:
    """Return whether the layout shows that `rows[:index]` are titles above the header `rows[index]`."""
    titles = rows[:index]
    header = rows[index]
    body = rows[index + 1 :]
    title_width = max(map(_count_non_empty_cells, titles))
    if title_width >= _count_non_empty_cells(header):
        return title_width == 1 and is_requested and header.follows_blank
    column_count = len(header.values)
    is_unpadded = all(len(title.values) != column_count for title in titles)
    if is_unpadded and _is_majority([len(row.values) == column_count for row in body]):
        return True
    evidence = [
        is_requested,
        title_width == 1,
        header.follows_blank,
        _is_majority([_count_non_empty_cells(row) > title_width for row in body]),
        _has_name_above_numbers(header, body),
    ]
    return sum(evidence) > 1


def _could_be_sparse_table(titles: Sequence[SampleRow], header: SampleRow) -> bool:
    """Return whether `titles` could be a header and data rows: several have full width, and no blank row follows."""
    full_width_count = sum(len(title.values) == len(header.values) for title in titles)
    return full_width_count > 1 and not header.follows_blank


def _has_name_above_numbers(header: SampleRow, body: Sequence[SampleRow]) -> bool:
    """Return whether some column has a non-numeric cell in `header` and only numeric cells in `body`."""
    columns = zip(header.values, *(row.values for row in body), strict=False)
    return any(
        not NUMERIC_CELL.fullmatch(name) and any(values) and all(map(NUMERIC_CELL.fullmatch, values))
        for name, *values in columns
    )


def _count_non_empty_cells(row: SampleRow) -> int:
    """Return the number of cells in `row` that contain more than whitespace."""
    return sum(bool(value.strip()) for value in row.values)


def _is_majority(flags: list[bool]) -> bool:
    """Return whether more than half of `flags` are true."""
    return flags.count(True) > flags.count(False)
