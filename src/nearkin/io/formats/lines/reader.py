"""Reading files that have one row per line, in blocks. Kept rows are copied from the blocks as byte ranges."""

import codecs
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import override

import numpy as np
import pyarrow as pa

from nearkin.io.formats.reader import (
    DEFAULT_COLUMN,
    MAX_ROW_BYTES,
    UTF16_CODE_UNIT_BYTES,
    ReaderConfig,
    TaskRunner,
    TextReader,
    wrap_read_errors,
)
from nearkin.io.storage.locations import Location
from nearkin.records.arrow import convert_strings_to_arrow
from nearkin.types import Array

BLOCK_BYTES = 1 << 22
_SENTINEL_LINE_INDEX = -2  # not adjacent to any valid index, so that it delimits the first and last run of lines


@dataclass(frozen=True)
class LineBlock:
    """A buffer of complete lines.

    Attributes:
        content: The lines in UTF-8, each followed by `line_end`.
        line_end: The terminator, one byte.
        first_line_number: The one-based number of the first line in the file.
        explicit_line_numbers: The number of each line in the file, if they are not consecutive.
    """

    content: bytes
    line_end: bytes
    first_line_number: int
    explicit_line_numbers: Array | None = None

    @functools.cached_property
    def line_offsets(self) -> Array:
        """The byte offset of each line in `content`, followed by the length of `content`."""
        return np.append(0, np.flatnonzero(np.frombuffer(self.content, np.uint8) == self.line_end[0]) + 1)

    @property
    def line_count(self) -> int:
        """The number of lines."""
        return len(self.line_offsets) - 1

    @property
    def line_numbers(self) -> Array:
        """The one-based number of each line in the file."""
        if self.explicit_line_numbers is not None:
            return self.explicit_line_numbers
        return self.first_line_number + np.arange(self.line_count)

    def get_line(self, line_index: int) -> bytes:
        """Return the line at `line_index`, with its terminator."""
        return self.content[self.line_offsets[line_index] : self.line_offsets[line_index + 1]]

    def join_lines(self, line_indices: Array) -> bytes:
        """Concatenate the lines at the ascending `line_indices`, with one copy per run of consecutive lines."""
        if len(line_indices) == self.line_count:
            return self.content
        steps = np.diff(line_indices, prepend=_SENTINEL_LINE_INDEX, append=_SENTINEL_LINE_INDEX)
        run_offsets = np.flatnonzero(steps != 1)
        first_lines = line_indices[run_offsets[:-1]]
        last_lines = line_indices[run_offsets[1:] - 1]
        starts = self.line_offsets[first_lines].tolist()
        stops = self.line_offsets[last_lines + 1].tolist()
        view = memoryview(self.content)
        return b"".join(view[start:stop] for start, stop in zip(starts, stops, strict=True))


class LineReader(TextReader):
    """Reads plain text as one column. Blank lines are rows too, so a row's index is its line number minus 1.

    Attributes:
        line_end: The line terminator: CR if the head has CR and no LF, and otherwise LF.
    """

    def __init__(self, location: Location, config: ReaderConfig) -> None:
        super().__init__(location, config)
        with wrap_read_errors(self):
            head = self.read_head()
        self.line_end = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
        self.column_names = [DEFAULT_COLUMN]
        self.record_column_names = [DEFAULT_COLUMN]
        self.estimated_row_count = self.estimate_row_count(head.count(self.line_end) + 1)
        self.check_no_nul_bytes(head[:UTF16_CODE_UNIT_BYTES])

    def iterate_blocks(self, block_bytes: int | None = None) -> Iterator[LineBlock]:
        """Yield the file's lines in blocks of about `block_bytes`, by default BLOCK_BYTES.

        A leading BOM is removed, and an unterminated last line gets a terminator.

        Raises:
            DataError: The file cannot be read, or a line exceeds MAX_ROW_BYTES.
        """
        with wrap_read_errors(self), self.open_utf8() as stream:
            chunks = iter(lambda: stream.read(block_bytes or BLOCK_BYTES), b"")
            line_number = 1
            partial_line: list[bytes] = []  # the bytes since the last terminator
            for chunk in itertools.chain([next(chunks, b"").removeprefix(codecs.BOM_UTF8)], chunks):
                split_offset = chunk.rfind(self.line_end) + 1
                if split_offset:
                    content = b"".join([*partial_line, memoryview(chunk)[:split_offset]])
                    partial_line = []
                    yield LineBlock(content, self.line_end, line_number)
                    line_number += content.count(self.line_end)
                partial_line.append(chunk[split_offset:])
                if sum(map(len, partial_line)) > MAX_ROW_BYTES:
                    raise self.build_long_row_error(line_number)
            last_line = b"".join(partial_line)
            if last_line:
                yield LineBlock(last_line + self.line_end, self.line_end, line_number)

    def find_row_lines(self, block: LineBlock) -> Array:
        """Return the indices of the lines in `block` that are rows."""
        return np.arange(block.line_count)

    @override
    def read_columns(self, names: list[str] | None, runner: TaskRunner) -> Iterator[pa.Table]:
        with wrap_read_errors(self):
            yield from runner.map(self._decode_block, self.iterate_blocks())

    @override
    def read_schema(self, runner: TaskRunner, *, as_text: bool) -> pa.Schema:
        return pa.schema({DEFAULT_COLUMN: pa.large_string()})

    @override
    def format_row_location(self, row_index: int) -> str:
        line_numbers = itertools.chain.from_iterable(
            block.line_numbers[self.find_row_lines(block)].tolist() for block in self.iterate_blocks()
        )
        line_number = next(itertools.islice(line_numbers, row_index, None))
        return f"{self.location}, line {line_number:,}"

    def _decode_block(self, block: LineBlock) -> pa.Table:
        """Return the lines of `block`, without their terminators, as a table of one column."""
        import pyarrow.compute as pc

        lines = pa.LargeStringArray.from_buffers(
            block.line_count, pa.py_buffer(block.line_offsets), pa.py_buffer(block.content)
        )
        try:
            lines.validate(full=True)
        except pa.ArrowInvalid:
            if not self.replaces_invalid_bytes:
                raise
            lines = convert_strings_to_arrow(
                [line.decode(errors="replace") for line in lines.view(pa.large_binary()).to_pylist()]
            )
        return pa.Table.from_arrays([pc.ascii_rtrim(lines, "\r\n")], self.column_names)
