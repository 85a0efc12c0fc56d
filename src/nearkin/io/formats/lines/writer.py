"""Copying the kept lines of text files byte for byte."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from nearkin.io.formats.lines.reader import LineReader
from nearkin.io.formats.mask import KeepMaskCursor


def iterate_kept_lines(
    readers: Sequence[LineReader], mask: KeepMaskCursor, *, keeps_line_ends: bool
) -> Iterator[bytes]:
    """Yield blocks of the lines that `mask` selects. Without `keeps_line_ends`, a lone CR becomes LF."""
    for reader in readers:
        for block in reader.iterate_blocks():
            line_indices = reader.find_row_lines(block)
            lines = block.join_lines(line_indices[mask.take_flags(len(line_indices))])
            yield lines if block.line_end == b"\n" or keeps_line_ends else lines.replace(b"\r", b"\n")


def write_in_background(stream: pa.NativeFile, chunks: Iterator[bytes]) -> None:
    """Write and compress each of `chunks` on another thread, while this thread produces the next."""
    with ThreadPoolExecutor(1, "nearkin-writer") as executor:
        pending_write = None
        for chunk in chunks:
            if pending_write is not None:
                pending_write.result()
            pending_write = executor.submit(stream.write, chunk)
        if pending_write is not None:
            pending_write.result()
