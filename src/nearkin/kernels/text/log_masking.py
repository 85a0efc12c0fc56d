"""Replace the variable fields of log lines by a placeholder. `records.logs` builds the lookup tables.

A *field* is a maximal run of bytes that are not delimiters.
"""

from numba import int64, uint64

from nearkin.kernels.inverted.frequencies import TokenCountTable, find_token_slot
from nearkin.kernels.jit.decorators import helper, kernel
from nearkin.types import Array, Scalar

# Byte flags
DELIMITER = 1 << 0
SPACE = 1 << 1
JOINS_PLACEHOLDERS = 1 << 2  # two placeholders with only such bytes between them are merged
CJK_LEAD_BYTE = 1 << 3
ALWAYS_VARIABLE = 1 << 4  # a field that contains such a byte is masked
SLASH = 1 << 5
DOT = 1 << 6
NOT_HEX = 1 << 7
UPPERCASE = 1 << 8

# Word flags
CALENDAR = 1 << 0  # the name of a month or a weekday
UNIT = 1 << 1  # masked if it follows a placeholder
PRESERVED_KEY = 1 << 2  # its value in `key=value` is not masked
STATUS = 1 << 3  # not masked as the value in `key=value`

WORD_HASH_MULTIPLIER = 0x9E3779B97F4A7C15
WORD_KEY_BYTES = 8
LOWERCASE_BIT = 0x20
CJK_CHARACTER_BYTES = 3
MIN_HEX_ID_LENGTH = 8  # a field of this many hexadecimal letters is an id, even without a digit
PLACEHOLDER = tuple(b"<*>")
PLACEHOLDER_BYTES = len(PLACEHOLDER)

EQUALS = ord("=")
COLON = ord(":")
BLANK = ord(" ")
QUOTE = ord('"')
APOSTROPHE = ord("'")
ZERO = ord("0")
NINE = ord("9")
PERIOD = ord(".")


@helper
def get_word_flags(line: Array, start: Scalar, stop: Scalar, word_table: TokenCountTable) -> Scalar:
    """Return the word flags of `line[start:stop]`, looked up by its first WORD_KEY_BYTES letters in lowercase."""
    key = uint64(0)
    for position in range(start, min(stop, start + WORD_KEY_BYTES)):
        key = key << uint64(8) | uint64(line[uint64(position)] | LOWERCASE_BIT)
    return int64(word_table.counts[find_token_slot(word_table, key * uint64(WORD_HASH_MULTIPLIER))])


@helper
def is_assigned_value(line: Array, start: Scalar, stop: Scalar) -> Scalar:
    """Return whether the field `line[start:stop]` is the entire value after an equals sign, quoted or not."""
    previous_byte = line[start - 1] if start else 0
    if previous_byte in (QUOTE, APOSTROPHE):
        return start > 1 and line[start - 2] == EQUALS and stop < line.size and line[stop] == previous_byte
    return previous_byte == EQUALS


@helper
def is_address(line: Array, start: Scalar, stop: Scalar, field_flags: Scalar, byte_table: Array) -> Scalar:
    """Return whether `line[start:stop]` is a path, a lowercase dotted name, or a host name followed by a port."""
    slash_count = 0
    dot_count = 0
    for position in range(start, stop):
        slash_count += (byte_table[line[uint64(position)]] & SLASH) > 0
        dot_count += line[uint64(position)] == PERIOD
    if slash_count:
        return slash_count + dot_count > 1 or (byte_table[line[start]] & SLASH) > 0
    has_port = stop + 1 < line.size and line[stop] == COLON and ZERO <= line[stop + 1] <= NINE
    return dot_count > 0 and (has_port or (dot_count > 1 and not field_flags & UPPERCASE))


@helper
def mask_line(line: Array, byte_table: Array, word_table: TokenCountTable, output: Array) -> Scalar:
    """Write the masked form of `line` to `output`, with runs of white space collapsed, and return its size."""
    position = int64(0)
    size = int64(0)
    word_flags = int64(0)
    placeholder_end = int64(-1)  # in `output`; -1 unless only JOINS_PLACEHOLDERS bytes follow the last placeholder
    while position < line.size:
        byte_flags = byte_table[line[uint64(position)]]
        if byte_flags & DELIMITER:
            stop = position + (CJK_CHARACTER_BYTES if byte_flags & CJK_LEAD_BYTE else 1)
            if not byte_flags & SPACE:
                for byte in line[position:stop]:
                    output[uint64(size)] = byte
                    size += 1
            elif size and output[uint64(size - 1)] != BLANK:
                output[uint64(size)] = BLANK
                size += 1
            position = stop
            placeholder_end = placeholder_end if byte_flags & JOINS_PLACEHOLDERS else -1
            continue

        start = position
        field_flags = int64(0)  # the union of its bytes' flags
        while position < line.size and not byte_table[line[uint64(position)]] & DELIMITER:
            field_flags |= byte_table[line[uint64(position)]]
            position += 1
        stop = position - (line[uint64(position - 1)] == PERIOD)  # a trailing period is never masked
        previous_word_flags = word_flags
        word_flags = 0 if field_flags & ALWAYS_VARIABLE else get_word_flags(line, start, stop, word_table)
        is_variable = stop > start and (
            field_flags & ALWAYS_VARIABLE
            or (word_flags & CALENDAR and field_flags & UPPERCASE)
            or (word_flags & UNIT and placeholder_end >= 0)
            or (stop - start >= MIN_HEX_ID_LENGTH and not field_flags & NOT_HEX)
            or (
                is_assigned_value(line, start, position)
                and not previous_word_flags & PRESERVED_KEY
                and not word_flags & STATUS
            )
            or (field_flags & (SLASH | DOT) and is_address(line, start, stop, field_flags, byte_table))
        )

        if is_variable and placeholder_end < 0:
            output[uint64(size)], output[uint64(size + 1)], output[uint64(size + 2)] = PLACEHOLDER
            placeholder_end = size + PLACEHOLDER_BYTES
        size = placeholder_end if is_variable else size
        placeholder_end = placeholder_end if is_variable and stop == position else -1
        for source in range(stop if is_variable else start, position):
            output[uint64(size)] = line[uint64(source)]
            size += 1
    return size - (size > 0 and output[size - 1] == BLANK)


@kernel
def mask_lines(
    content: Array, offsets: Array, byte_table: Array, word_table: TokenCountTable, output: Array, output_offsets: Array
) -> None:
    """Write the masked form of each line to `output`.

    Args:
        content: The bytes of the lines.
        offsets: The start of each line in `content`, and the end of the last.
        byte_table: The flags of each byte value.
        word_table: The flags of each known word, stored as its count.
        output: Needs PLACEHOLDER_BYTES bytes for each input byte.
        output_offsets: Receives the end of each masked line. Its first element must be 0.
    """
    for row in range(offsets.size - 1):
        line = content[offsets[row] : offsets[row + 1]]
        start = output_offsets[row]
        output_offsets[row + 1] = start + mask_line(line, byte_table, word_table, output[start:])
