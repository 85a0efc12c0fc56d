"""The parser of binary codes, for the jobs and the hash families. The first bit is the highest of the first byte.

A job infers the code length, so `parse_codes` reads integers as 64 bits and needs the leading zeros of hex digits. A
family is given the length, so `parse_code_bits` reads both as numbers of that many bits.
"""

import contextlib
import itertools
import numbers
import operator
import re
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.errors import RowError, RowTypeError
from nearkin.records.arrow import get_string_buffers, get_validity_mask, is_string, is_text, to_numpy
from nearkin.records.columns import peek_first_row
from nearkin.records.iterables import is_missing
from nearkin.records.numerals import has_bracketed_lists
from nearkin.records.vector_batches import VectorBlock, parse_vector_block, to_dense_matrix
from nearkin.types import Array

WORD_BITS = 64
BYTE_BITS = 8
HEX_DIGIT_BITS = 4
WORD_HEX_DIGITS = 16  # the length of a 64-bit integer in hex
MAX_WORD_DECIMAL_DIGITS = 20  # the maximum length of a 64-bit integer in decimal
DETECTION_SAMPLE_ROWS = 64
HEX_HASH_PATTERN = re.compile(rb"(0x)?[0-9a-fA-F]{16,}")

_NOT_HEX = 16
# The value of each byte as a hex digit, or _NOT_HEX.
_HEX_DIGIT_VALUES = np.array(
    [int(chr(byte), 16) if re.match("[0-9a-fA-F]", chr(byte)) else _NOT_HEX for byte in range(256)], "u1"
)


class PackedCodes(NamedTuple):
    """A batch of parsed binary codes.

    Attributes:
        block: The non-null codes, as a row of packed bytes each.
        bit_count: The length of a code.
    """

    block: VectorBlock
    bit_count: int


def parse_codes(chunk: Any, bit_count: int) -> PackedCodes:
    """Parse a chunk of binary codes for a job.

    Args:
        chunk: Integers, hex strings, packed bytes or rows of flags, from `iterate_vector_chunks`.
        bit_count: The required code length, or 0 to infer it from the first code. Hex strings and packed bytes may be
            padded to a whole digit or byte.

    Returns:
        The packed codes. Their length is 0 if it is not given and every row is null.

    Raises:
        RowError: A row is not a code, or has a different length.
    """
    codes = _pack_chunk(_convert_python_codes(chunk) if isinstance(chunk, list) else chunk, bit_count)
    if not len(codes.block.matrix):
        return PackedCodes(codes.block, bit_count)
    allowed_lengths = (bit_count, bit_count + -bit_count % HEX_DIGIT_BITS, bit_count + -bit_count % BYTE_BITS)
    if bit_count and codes.bit_count not in allowed_lengths:
        raise RowError(int(codes.block.is_present.argmax()), _describe_wrong_length(codes.bit_count, bit_count))
    return PackedCodes(codes.block, bit_count or codes.bit_count)


def _pack_chunk(chunk: Any, bit_count: int) -> PackedCodes:
    """Pack `chunk` with the parser for its type. `bit_count`, if it is not 0, resolves an ambiguous encoding."""
    if isinstance(chunk, np.ndarray) and chunk.ndim == 1:
        return _pack_integer_block(VectorBlock(chunk, np.ones(len(chunk), bool)))
    if isinstance(chunk, pa.Array):
        if pa.types.is_integer(chunk.type):
            integers = to_numpy(chunk.drop_null() if chunk.null_count else chunk)
            return _pack_integer_block(VectorBlock(integers, get_validity_mask(chunk)))
        if is_text(chunk.type):
            if not has_bracketed_lists(chunk):
                return _pack_hex_texts(chunk, bit_count)
        elif is_string(chunk.type) or pa.types.is_fixed_size_binary(chunk.type):
            block = _view_as_byte_matrix(chunk.cast(pa.large_binary()), BYTE_BITS, -(-bit_count // BYTE_BITS))
            return PackedCodes(block, BYTE_BITS * block.matrix.shape[1])
        elif pa.types.is_floating(chunk.type) and chunk.null_count < len(chunk):
            problem = "is a float, which cannot hold a 64-bit code. Read the column as integers, or as hex."
            raise RowTypeError(0, problem)
    return _pack_number_block(parse_vector_block(chunk, 0), bit_count)


def parse_code_bits(data: Any, bit_count: int) -> Array:
    """Parse binary codes for a hash family.

    Args:
        data: Rows of flags, rows of packed uint8, integers or hex strings.
        bit_count: The length of a code.

    Returns:
        A uint8 matrix with a row of `bit_count` zeros and ones for each code.

    Raises:
        RowError: A row is not a code of `bit_count` bits.
    """
    first_row, data = peek_first_row(data)
    if isinstance(first_row, str | numbers.Integral):
        return np.unpackbits(_pack_numerals(data, bit_count), axis=1)[:, -bit_count:]
    matrix = to_dense_matrix(data)
    byte_count = -(-bit_count // BYTE_BITS)
    if not (matrix.dtype == np.uint8 and matrix.shape[1] == byte_count):
        is_flag_row = _find_flag_rows(matrix) & (matrix.shape[1] == bit_count)
        if not is_flag_row.all():
            problem = f"is neither {bit_count} flags nor {byte_count} packed bytes of type uint8."
            raise RowError(int(is_flag_row.argmin()), problem)
        return matrix.astype(np.uint8)
    codes = _pack_number_block(VectorBlock(matrix, np.ones(len(matrix), bool)), bit_count)
    return np.unpackbits(codes.block.matrix, axis=1, count=bit_count)


def is_hex_hash_column(texts: pa.Array) -> bool:
    """Return whether the first `texts` are hex numbers of one length, like image hashes, and not all decimal."""
    content, offsets = get_string_buffers(texts[:DETECTION_SAMPLE_ROWS])
    sample = [content[start:stop].tobytes() for start, stop in itertools.pairwise(offsets) if stop > start]
    has_one_length = len(set(map(len, sample))) == 1
    return has_one_length and all(map(HEX_HASH_PATTERN.fullmatch, sample)) and not b"".join(sample).isdigit()


def detect_code_notation(texts: pa.Array) -> Literal["hex", "decimal", "either"] | None:
    """Detect whether `texts`, a file's column of codes, holds hex digits or 64-bit integers in decimal.

    Returns:
        The notation, "either" if both are plausible, or None if every text is blank.
    """
    import pyarrow.compute as pc

    texts = pc.utf8_trim_whitespace(texts.cast(pa.large_string()))
    max_length = pc.max(pc.binary_length(texts)).as_py()
    if not max_length:
        return None
    is_decimal = pc.all(pc.match_substring_regex(texts, "^-?[0-9]*$")).as_py()
    is_binary = pc.all(pc.match_substring_regex(texts, "^[01]*$")).as_py()
    if is_binary or not is_decimal or not WORD_HEX_DIGITS <= max_length <= MAX_WORD_DECIMAL_DIGITS:
        return "hex"
    return "either" if max_length == WORD_HEX_DIGITS else "decimal"


def parse_decimal_codes(texts: pa.Array) -> pa.Array:
    """Parse `texts` as decimal 64-bit integers into uint64, with a null for a blank. Raise RowError for other text."""
    cells = [(cell or "").strip() for cell in texts.to_pylist()]
    for row_index, cell in enumerate(cells):
        if not re.fullmatch("(-?[0-9]{1,20})?", cell):
            raise RowError(row_index, f"is {cell!r:.40}, unlike the decimal codes before it.")
    return pa.array(_convert_to_unsigned([int(cell) if cell else None for cell in cells]), pa.uint64())


def _convert_python_codes(rows: list[Any]) -> Any:
    """Convert `rows` of Python strings, bytes or integers to an Arrow array. Other rows are returned as a list."""
    rows = [None if is_missing(row) else row for row in rows]
    first_row = next((row for row in rows if row is not None), None)
    conversions = (str, pa.large_string()), (bytes, pa.large_binary()), (int | np.integer, pa.uint64())
    for python_type, arrow_type in conversions:
        if isinstance(first_row, python_type):
            for row_index, row in enumerate(rows):
                if not (row is None or isinstance(row, python_type)):
                    raise RowTypeError(row_index, f"is of type {type(row).__name__}, unlike the codes before it.")
            return pa.array(_convert_to_unsigned(rows) if arrow_type == pa.uint64() else rows, arrow_type)
    return rows


def _convert_to_unsigned(integers: list[Any]) -> list[int | None]:
    """Return `integers` modulo 2**64. Raise RowError for one that fits neither int64 nor uint64."""
    for row_index, code in enumerate(integers):
        if code is not None and not -(1 << 63) <= int(code) < 1 << 64:
            raise RowError(row_index, "is an integer of more than 64 bits. Pass long codes in hex, or as packed bytes.")
    return [None if code is None else int(code) % (1 << 64) for code in integers]


def _pack_integer_block(block: VectorBlock) -> PackedCodes:
    """Pack `block`, which has one integer for each row, as 64-bit codes. A narrower integer is zero-extended."""
    unsigned = block.matrix.astype(f"u{block.matrix.itemsize}", copy=False)
    return PackedCodes(block._replace(matrix=_pack_words(unsigned)), WORD_BITS)


def _pack_words(integers: Array) -> Array:
    """Return a row of 8 big-endian bytes for each of `integers`."""
    return integers.astype(">u8").view(np.uint8).reshape(-1, 8)


def _pack_numerals(data: Any, bit_count: int) -> Array:
    """Return a row of big-endian bytes, zero-padded on the left, for each integer or hex string in `data`."""
    codes = np.asarray(data)
    is_machine_integer = codes.dtype.kind in "iu" and bit_count <= WORD_BITS
    if is_machine_integer and (bit_count == WORD_BITS or not (codes.astype(np.uint64) >> bit_count).any()):
        return _pack_words(codes)
    data = data.to_pylist() if isinstance(data, pa.Array | pa.ChunkedArray) else data
    byte_count = -(-bit_count // BYTE_BITS)
    integers = (_parse_numeral(code, bit_count, row_index) for row_index, code in enumerate(data))
    content = b"".join(integer.to_bytes(byte_count) for integer in integers)
    return np.frombuffer(content, np.uint8).reshape(-1, byte_count)


def _parse_numeral(code: Any, bit_count: int, row_index: int) -> int:
    """Parse `code`, an integer or a hex string. Raise RowError for `row_index` unless it fits `bit_count` bits."""
    with contextlib.suppress(ValueError, TypeError):
        value = int(code, 16) if isinstance(code, str) else operator.index(code)
        if 0 <= value < 1 << bit_count:
            return value
    raise RowError(row_index, f"is {code!r:.40}, which is not a code of {bit_count} bits as an integer or in hex.")


def _find_flag_rows(matrix: Array) -> Array:
    """Return a mask of the rows of `matrix` that hold only zeros and ones."""
    return np.asarray(((matrix == 0) | (matrix == 1)).all(axis=1))


def _pack_number_block(block: VectorBlock, bit_count: int) -> PackedCodes:
    """Pack rows of numbers, which are either flags or packed bits.

    Booleans, and values that are all -1 or 1, are flags. Unsigned integers and int8 are packed bits, unless each row
    has `bit_count` values of at most 1. Other numbers, such as those from lists, are flags if possible, else bytes.

    Args:
        block: The rows.
        bit_count: The code length, or 0 if it is unknown.

    Returns:
        The packed codes.

    Raises:
        RowError: If a row of flags does not have `bit_count` values.
    """
    matrix = block.matrix
    column_count = matrix.shape[1]
    if matrix.dtype.kind in "if" and matrix.min(initial=0) == -1 and (abs(matrix) == 1).all():
        matrix = matrix > 0
    if matrix.dtype.kind == "u" or matrix.dtype == np.int8:
        if column_count != bit_count or matrix.max(initial=0) > 1:
            code_bytes = np.ascontiguousarray(matrix, matrix.dtype.newbyteorder(">")).view(np.uint8)
            return PackedCodes(block._replace(matrix=code_bytes), BYTE_BITS * code_bytes.shape[1])
    elif matrix.dtype != bool:
        is_flag_row = _find_flag_rows(matrix)
        if column_count != bit_count and (bit_count or not is_flag_row.all()):
            is_byte_row = ((matrix >= 0) & (matrix <= 255) & (matrix % 1 == 0)).all(axis=1)
            _check_rows(block, is_byte_row, "flags or bytes")
            return PackedCodes(block._replace(matrix=matrix.astype(np.uint8)), BYTE_BITS * column_count)
        _check_rows(block, is_flag_row, "flags, like those before it")
    if len(matrix) and bit_count and column_count != bit_count:  # Unlike packed bytes, flags have no padding.
        raise RowError(int(block.is_present.argmax()), f"has {column_count} bits, where {bit_count} are expected.")
    code_bytes = np.packbits(matrix.astype(bool, copy=False), axis=1)
    return PackedCodes(block._replace(matrix=code_bytes), column_count)


def _pack_hex_texts(texts: pa.Array, bit_count: int) -> PackedCodes:
    """Pack the hex strings `texts`, whose length is `bit_count` bits or, if that is 0, inferred. A blank is null."""
    import pyarrow.compute as pc

    texts = pc.utf8_trim_whitespace(texts.cast(pa.large_string()))
    digit_count = -(-bit_count // HEX_DIGIT_BITS)
    if pc.any(pc.starts_with(texts, "0x", ignore_case=True)).as_py():
        # Python's `hex` drops leading zeros. They are restored up to `digit_count`, or else to whole 64-bit words.
        max_digit_count = pc.max(pc.binary_length(texts)).as_py() - len("0x")
        word_count = -(-max_digit_count // WORD_HEX_DIGITS)
        texts = pc.replace_substring_regex(texts, "^0[xX]", "")
        padded_texts = pc.utf8_lpad(texts, digit_count or word_count * WORD_HEX_DIGITS, "0")
        texts = pc.if_else(pc.equal(texts, ""), None, padded_texts)
    block = _view_as_byte_matrix(texts, HEX_DIGIT_BITS, digit_count)
    digits = _HEX_DIGIT_VALUES[block.matrix]
    _check_rows(block, digits.max(axis=1, initial=0) < _NOT_HEX, "hex digits")
    code_bytes = digits[:, ::2] << HEX_DIGIT_BITS
    code_bytes[:, : digits.shape[1] // 2] |= digits[:, 1::2]
    return PackedCodes(block._replace(matrix=code_bytes), HEX_DIGIT_BITS * digits.shape[1])


def _view_as_byte_matrix(strings: pa.Array, bits_per_byte: int, expected_length: int) -> VectorBlock:
    """View strings of equal length as a matrix of bytes.

    Args:
        strings: The strings. An empty one is a null row.
        bits_per_byte: The number of code bits that one byte encodes, for error messages.
        expected_length: The required length in bytes. If no string has it, that of the first non-empty string is used.

    Returns:
        A row for each non-empty string.

    Raises:
        RowError: A non-empty string has a different length.
    """
    content, offsets = get_string_buffers(strings)
    lengths = np.diff(offsets)
    is_present = lengths > 0
    if not (lengths == expected_length)[is_present].any():
        expected_length = int(lengths[is_present.argmax()])
    has_wrong_length = is_present & (lengths != expected_length)
    if has_wrong_length.any():
        row_index = int(has_wrong_length.argmax())
        problem = _describe_wrong_length(bits_per_byte * lengths[row_index], bits_per_byte * expected_length)
        raise RowError(row_index, problem)
    matrix = content[offsets[0] : offsets[-1]].reshape(np.count_nonzero(is_present), expected_length)
    return VectorBlock(matrix, is_present)


def _check_rows(block: VectorBlock, is_valid: Array, expected_encoding: str) -> None:
    """Raise a RowError that names `expected_encoding` for the first row of `block.matrix` whose `is_valid` is false."""
    if not is_valid.all():
        row_index = int(np.flatnonzero(block.is_present)[is_valid.argmin()])
        raise RowError(row_index, f"is not a code of {expected_encoding}.")


def _describe_wrong_length(actual_bits: int, expected_bits: int) -> str:
    """Return the error text for a code that has `actual_bits` instead of `expected_bits`."""
    return f"has {actual_bits} bits, where {expected_bits} are expected. Hex codes need their leading zeros."
