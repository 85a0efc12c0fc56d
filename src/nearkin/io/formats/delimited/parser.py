"""A CSV parser that counts lines and recovers from malformed rows, for the files that Arrow's cannot read.

The `csv` module is unsuitable: its field size limit is global to the process.
"""

import collections
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

QUOTE = '"'
LINE_BREAKS = "\r\n"
_QUOTED_CONTENT = re.compile(r'[^"]*+(?:""[^"]*+)*+')


class CsvRecord(NamedTuple):
    """One parsed row of a CSV file, which may span several lines.

    Attributes:
        values: The unquoted values, or None if a quoted value is malformed.
        text: The row as in the file, with its line break.
        line_count: The number of lines in `text`.
        quoted_indices: The indices of the values that were quoted.
    """

    values: list[str] | None
    text: str
    line_count: int
    quoted_indices: tuple[int, ...] = ()


class RecordParser:
    """An iterable of the records in `lines`.

    Args:
        lines: The lines to parse, each with its line break.
        delimiter: One character, optionally followed by a space that is then not part of the next value.
        max_length: The number of characters after which an unterminated record is truncated.
        is_quoted: Whether quotes delimit values.
    """

    def __init__(self, lines: Iterable[str], delimiter: str, max_length: int, *, is_quoted: bool = True) -> None:
        self._lines = iter(lines)
        self._pending_lines = collections.deque[str]()
        self._separator = delimiter[0]
        self._skips_space = len(delimiter) > 1
        self._max_length = max_length
        self._is_quoted = is_quoted
        self._opening_quote = re.compile(' *"' if self._skips_space else QUOTE)
        self._unquoted_value = re.compile(f"[^{re.escape(self._separator)}\r\n]*")

    def __iter__(self) -> Iterator[CsvRecord]:
        """Yield each record. After a malformed record, parsing resumes at its second line."""
        while line := self._read_line():
            if self._is_quoted and QUOTE in line:
                yield self._parse_quoted_record(line)
            else:
                yield CsvRecord(self.split_line(line), line, 1)

    def split_line(self, line: str) -> list[str]:
        """Return the values of `line`, with quotes as ordinary characters."""
        values = line.rstrip(LINE_BREAKS).split(self._separator)
        if self._skips_space:
            values[1:] = [value.removeprefix(" ") for value in values[1:]]
        return values

    def _read_line(self) -> str:
        """Return the next line, starting with those that `_reject_first_line` pushed back, or "" at the end."""
        return self._pending_lines.popleft() if self._pending_lines else next(self._lines, "")

    def _parse_quoted_record(self, first_line: str) -> CsvRecord:
        """Parse the record that starts with `first_line`, reading further lines while a quoted value is open."""
        lines = [first_line]
        length = len(first_line)
        values: list[str] = []
        quoted_indices = []
        offset = 0
        while True:
            if opening := self._opening_quote.match(lines[-1], offset):
                start = opening.end()
                parts = []
                while (offset := _find_match_end(_QUOTED_CONTENT, lines[-1], start)) == len(lines[-1]):
                    parts.append(lines[-1][start:])
                    if length > self._max_length:
                        return CsvRecord(None, "".join(lines), len(lines))
                    line = self._read_line()
                    if not line:
                        return self._reject_first_line(lines)
                    lines.append(line)
                    length += len(line)
                    start = 0
                parts.append(lines[-1][start:offset])
                quoted_indices.append(len(values))
                values.append("".join(parts).replace(QUOTE * 2, QUOTE))
                offset += len(QUOTE)
            else:
                start = offset
                offset = _find_match_end(self._unquoted_value, lines[-1], start)
                value = lines[-1][start:offset]
                values.append(value.removeprefix(" ") if self._skips_space and values else value)
            if offset == len(lines[-1]) or lines[-1][offset] in LINE_BREAKS:
                return CsvRecord(values, "".join(lines), len(lines), tuple(quoted_indices))
            if lines[-1][offset] != self._separator:
                return self._reject_first_line(lines)
            offset += len(self._separator)

    def _reject_first_line(self, lines: list[str]) -> CsvRecord:
        """Return the first of `lines` as a malformed record, and push the others back to be parsed again."""
        self._pending_lines.extendleft(reversed(lines[1:]))
        return CsvRecord(None, lines[0], 1)


def _find_match_end(pattern: re.Pattern[str], line: str, start: int) -> int:
    """Return the end offset of the match of `pattern` at `start` in `line`, or `start` if it does not match."""
    match = pattern.match(line, start)
    return match.end() if match else start
