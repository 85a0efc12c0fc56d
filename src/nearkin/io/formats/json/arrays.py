"""Streaming the elements of a top-level JSON array, converted to JSON Lines."""

import io
import json
import re
from collections.abc import Iterator

import numpy as np

from nearkin.errors import DataError
from nearkin.io.formats.lines.reader import LineBlock
from nearkin.io.formats.reader import MAX_ROW_BYTES, TextReader

_WHITESPACE = re.compile(r"[ \t\r\n]*")
_LINE_BREAK = re.compile(r"[\r\n][ \t\r\n]*")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # only finds where a value ends, so numbers stay text
_MAX_TRUNCATED_TOKEN_LENGTH = 16  # A syntax error this close to the end of the buffer may be a truncated token.


def iterate_element_blocks(reader: TextReader, block_size: int) -> Iterator[LineBlock]:
    """Yield the elements of the array in `reader`, one per line, in blocks of about `block_size` characters."""
    lines: list[bytes] = []
    line_numbers: list[int] = []
    character_count = 0
    for line_number, element in _iterate_elements(reader, block_size):
        lines.append(f"{_LINE_BREAK.sub(' ', element)}\n".encode())  # JSON strings contain no literal line break.
        line_numbers.append(line_number)
        character_count += len(element)
        if character_count >= block_size:
            yield LineBlock(b"".join(lines), b"\n", line_numbers[0], np.array(line_numbers))
            lines = []
            line_numbers = []
            character_count = 0
    if lines:
        yield LineBlock(b"".join(lines), b"\n", line_numbers[0], np.array(line_numbers))


class _TextCursor:
    """A position in a text file that is buffered on demand, at least `chunk_size` characters at a time.

    Attributes:
        buffer: The part of the file that is in memory.
        offset: The index in `buffer` of the next unconsumed character.
        line_number: The one-based line number of that character.
    """

    def __init__(self, file: io.TextIOWrapper, chunk_size: int) -> None:
        self._file = file
        self._chunk_size = chunk_size
        self.buffer = ""
        self.offset = 0
        self.line_number = 1

    def extend_buffer(self) -> bool:
        """Discard the consumed text and read at least as much as remains. Return False at the end of the file."""
        chunk = self._file.read(max(self._chunk_size, len(self.buffer) - self.offset))
        self.buffer = self.buffer[self.offset :] + chunk
        self.offset = 0
        return bool(chunk)

    def consume_until(self, stop: int) -> str:
        """Advance to the index `stop` in `buffer`, and return the consumed text."""
        text = self.buffer[self.offset : stop]
        self.offset = stop
        self.line_number += text.count("\n")
        return text

    def peek_character(self) -> str:
        """Skip whitespace, and return the next character without consuming it, or "" at the end of the file."""
        while True:
            self.consume_until(_WHITESPACE.match(self.buffer, self.offset).end())  # type: ignore[union-attr]
            if self.offset < len(self.buffer) or not self.extend_buffer():
                return self.buffer[self.offset : self.offset + 1]


def _iterate_elements(reader: TextReader, chunk_size: int) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the text of each array element. Raise DataError for invalid JSON."""
    with io.TextIOWrapper(io.BufferedReader(reader.open_utf8()), "utf-8-sig") as file:
        cursor = _TextCursor(file, chunk_size)
        delimiter = cursor.peek_character()
        while delimiter in ("[", ","):
            cursor.consume_until(cursor.offset + 1)
            if cursor.peek_character() != "]":
                line_number = cursor.line_number
                yield line_number, cursor.consume_until(_find_element_end(reader, cursor))
            delimiter = cursor.peek_character()
            if delimiter == "[":  # valid only before the first element
                break
        is_closed = delimiter == "]"
        if is_closed:
            cursor.consume_until(cursor.offset + 1)
        if not is_closed or cursor.peek_character():
            raise _build_syntax_error(reader, cursor.line_number, "expected one array of comma-separated rows")


def _find_element_end(reader: TextReader, cursor: _TextCursor) -> int:
    """Buffer the JSON value at `cursor` and return its end offset. Raise DataError if it is invalid or too long."""
    while True:
        try:
            _, end = _DECODER.raw_decode(cursor.buffer, cursor.offset)
            return end
        except RecursionError:
            raise _build_syntax_error(reader, cursor.line_number, "it is nested too deeply") from None
        except json.JSONDecodeError as error:
            error_line_number = cursor.line_number + cursor.buffer.count("\n", cursor.offset, error.pos)
            is_near_end = error.pos > len(cursor.buffer) - _MAX_TRUNCATED_TOKEN_LENGTH
            may_be_truncated = is_near_end or error.msg.startswith("Unterminated")
            if may_be_truncated and len(cursor.buffer) - cursor.offset > MAX_ROW_BYTES:
                raise reader.build_long_row_error(cursor.line_number) from None
            if not (may_be_truncated and cursor.extend_buffer()):
                raise _build_syntax_error(reader, error_line_number, error.msg) from None


def _build_syntax_error(reader: TextReader, line_number: int, problem: str) -> DataError:
    """Return the error for invalid JSON at `line_number` of `reader`, with `problem` as the reason."""
    return DataError(f"{reader.location}, line {line_number:,} is not valid JSON: {problem}.")
