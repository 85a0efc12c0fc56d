"""Scanning the bytes of a CSV file: checking its quotes, and splitting it into blocks of complete rows."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

BYTE_VALUE_COUNT = 256
CONTEXT_BYTES = 2  # carried between chunks, so that each byte is examined once with both of its neighbours


class QuoteScan(NamedTuple):
    """The result of `scan_quotes`.

    Attributes:
        is_regular: Whether quotes open and close alternately, and each is at the edge of a value or doubled.
        encloses_delimiter: Whether a tab or a line break occurs inside quotes.
        has_doubled_quote: Whether a quoted value contains an escaped quote.
        has_redundant_quotes: Whether quotes surround a value that contains no tab, line break or quote.
    """

    is_regular: bool
    encloses_delimiter: bool = False
    has_doubled_quote: bool = False
    has_redundant_quotes: bool = True


def scan_quotes(chunks: Iterable[bytes], separator: str) -> QuoteScan:
    """Classify the quotes in `chunks`. Only `is_regular` is computed unless `separator` is a tab."""
    is_boundary_byte = np.isin(np.arange(BYTE_VALUE_COUNT), list(f'{separator}\r\n"'.encode()))
    quote_count = 0
    context = b"\n"
    encloses_delimiter = False
    has_doubled_quote = False
    # Pair i consists of quotes 2i and 2i + 1. It is required if it encloses a delimiter or adjoins another pair.
    required_pair_count = 0
    last_required_pair = -1
    for chunk in itertools.chain(chunks, [b"\n"]):
        parity = quote_count % 2  # 1 if the chunk starts inside quotes
        if not (parity or b'"' in context or b'"' in chunk):
            context = (context + chunk[-CONTEXT_BYTES:])[-CONTEXT_BYTES:]
            continue
        content = np.frombuffer(context + chunk, np.uint8)
        inner = content[1:-1]
        quote_offsets = np.flatnonzero(inner == ord('"')) + 1
        before_opening = content[quote_offsets[parity::2] - 1]
        after_closing = content[quote_offsets[1 - parity :: 2] + 1]
        if not (is_boundary_byte[before_opening].all() and is_boundary_byte[after_closing].all()):
            return QuoteScan(is_regular=False)
        if separator == "\t":
            has_doubled_quote |= bool((after_closing == ord('"')).any())
            delimiter_offsets = np.flatnonzero((inner == ord("\t")) | (inner == ord("\n")) | (inner == ord("\r"))) + 1
            preceding_counts = quote_count + np.searchsorted(quote_offsets, delimiter_offsets)
            enclosing_pairs = preceding_counts[preceding_counts % 2 == 1] // 2
            encloses_delimiter |= len(enclosing_pairs) > 0
            is_opening = (quote_count + np.arange(len(quote_offsets))) % 2 == 0
            is_doubled = (content[quote_offsets - 1] == ord('"')) & is_opening
            continued_pairs = (quote_count + np.flatnonzero(is_doubled)) // 2
            pairs = np.sort(np.concatenate([enclosing_pairs, continued_pairs - 1, continued_pairs]))
            new_pairs = pairs[pairs > last_required_pair]
            required_pair_count += int(np.count_nonzero(np.diff(new_pairs, prepend=-1)))  # distinct values
            last_required_pair = pairs.max(initial=last_required_pair)
        quote_count += len(quote_offsets)
        context = content[-CONTEXT_BYTES:].tobytes()
    has_redundant_quotes = bool(2 * required_pair_count != quote_count)
    return QuoteScan(quote_count % 2 == 0, encloses_delimiter, has_doubled_quote, has_redundant_quotes)


def split_blocks(chunks: Iterable[bytes], max_row_bytes: int, *, is_quoted: bool) -> Iterator[bytes | None]:
    """Yield `chunks`, whose quotes are regular, regrouped into blocks of complete rows.

    Arrow's own chunking drops the LF of a quoted CRLF at a block boundary. Each block starts with an empty line,
    because Arrow removes a U+FEFF at the start of its input. If a row exceeds `max_row_bytes`, the last item is None.
    """
    pending = [b"\n"]
    is_in_quotes = False
    for chunk in chunks:
        if is_quoted and b'"' in chunk:
            is_in_quotes ^= bool(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord('"')) % 2)
        end = _find_last_row_end(chunk, is_in_quotes=is_in_quotes, is_quoted=is_quoted)
        if end:
            yield b"".join([*pending, memoryview(chunk)[:end]])
            pending = [b"\n"]
        pending.append(chunk[end:])
        if sum(map(len, pending)) > max_row_bytes:
            yield None
            return
    if any(pending[1:]):
        yield b"".join(pending)


def _find_last_row_end(chunk: bytes, *, is_in_quotes: bool, is_quoted: bool) -> int:
    """Return the offset after the last unquoted line break in `chunk`, or 0 if there is none.

    Args:
        chunk: The bytes, which are searched backwards from one quote to the previous one.
        is_in_quotes: Whether `chunk` ends inside quotes.
        is_quoted: Whether quotes delimit values.
    """
    stop = len(chunk)
    while stop > 0:
        start = chunk.rfind(b'"', 0, stop) + 1 if is_quoted else 0
        if not is_in_quotes:
            line_break_offset = max(chunk.rfind(b"\n", start, stop), chunk.rfind(b"\r", start, stop))
            if line_break_offset >= 0:
                return line_break_offset + 1
        is_in_quotes = not is_in_quotes
        stop = start - 1
    return 0
