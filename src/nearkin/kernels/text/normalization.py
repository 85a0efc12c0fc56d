"""Unicode normalization of UTF-8 text. Each output byte gets a byte of `character_flags` in a parallel array."""

from typing import NamedTuple

from numba import int64, uint8, uint64

from nearkin.kernels.jit.decorators import helper, subroutine
from nearkin.kernels.jit.intrinsics import BYTE_LANES, normalize_ascii_block, write_uint32
from nearkin.kernels.text.character_flags import COMBINES, LEAD_BYTE, REPLACED
from nearkin.types import Array, Scalar

# Error codes
INVALID_UTF8 = -1
BUFFER_TOO_SMALL = -2

CODE_POINT_BITS = 21
MAX_CHARACTER_BYTES = 4
ASCII_CASE_OFFSET = ord("a") - ord("A")
MAX_DECOMPOSITION_LENGTH = 18  # code points, for U+FDFA
MAX_CLUSTER_LENGTH = 128  # code points that are composed together; Unicode's stream-safe format allows 32
CLUSTER_CAPACITY = MAX_CLUSTER_LENGTH + MAX_DECOMPOSITION_LENGTH
# More than one iteration of `normalize_text` writes, and more than `find_words` reads past the end of a text.
OUTPUT_PADDING_BYTES = MAX_CHARACTER_BYTES * MAX_DECOMPOSITION_LENGTH * CLUSTER_CAPACITY


class CodePointMap(NamedTuple):
    """A map from a code point to a sequence of code points.

    Attributes:
        slots: By code point, an index into `offsets`. 0 means that it has no entry.
        offsets: By slot, the start of its sequence in `code_points`.
        code_points: The concatenated sequences.
    """

    slots: Array
    offsets: Array
    code_points: Array


class NormalizationTables(NamedTuple):
    """The Unicode data of one normal form.

    Attributes:
        flags: The `character_flags` of each code point.
        replacements: The result of NFKC and of every later rule, for a character in isolation.
        decompositions: The compatibility decompositions.
        combining_classes: The canonical combining class of each code point.
        composition_pairs: `first << CODE_POINT_BITS | second` for each pair that composes, ascending.
        composites: The composite of each pair.
    """

    flags: Array
    replacements: CodePointMap
    decompositions: CodePointMap
    combining_classes: Array
    composition_pairs: Array
    composites: Array


@helper
def get_mapping_slice(mapping: CodePointMap, code_point: Scalar) -> slice:
    """Return the slice of `mapping.code_points` to which `code_point` maps."""
    slot = mapping.slots[code_point]
    return slice(mapping.offsets[slot], mapping.offsets[slot + 1])


@helper
def decode_character(text: Array, position: Scalar, stop: Scalar) -> tuple[Scalar, Scalar]:
    """Return the code point at `position` and its length in bytes, or (0, 0) for invalid UTF-8."""
    lead_byte = int64(text[position])
    if lead_byte < 0x80:
        return lead_byte, 1
    length = 2 + (lead_byte >= 0xE0) + (lead_byte >= 0xF0)
    if lead_byte < 0xC2 or lead_byte > 0xF4 or position + length > stop:
        return 0, 0
    code_point = lead_byte & (0x7F >> length)
    for i in range(1, length):
        byte = int64(text[uint64(position + i)])
        if byte & 0xC0 != 0x80:  # not a continuation byte
            return 0, 0
        code_point = code_point << 6 | byte & 0x3F
    if length == 3 and (code_point < 0x800 or 0xD800 <= code_point < 0xE000):  # overlong, or a surrogate
        return 0, 0
    if length == 4 and not 0x10000 <= code_point < 0x110000:  # overlong, or out of range
        return 0, 0
    return code_point, length


@helper
def write_character(code_point: Scalar, character_flags: Scalar, output: Array, flags: Array, size: Scalar) -> Scalar:
    """Append `code_point` to `output[:size]` as UTF-8, and its flags to `flags`. Return the new size."""
    low_bits = code_point & 0x3F
    middle_bits = code_point >> 6 & 0x3F
    if code_point < 0x80:
        encoded = code_point
        length = 1
    elif code_point < 0x800:
        encoded = 0x80C0 | middle_bits | low_bits << 8
        length = 2
    elif code_point < 0x10000:
        encoded = 0x8080E0 | code_point >> 12 | middle_bits << 8 | low_bits << 16
        length = 3
    else:
        encoded = 0x808080F0 | code_point >> 18 | (code_point >> 12 & 0x3F) << 8 | middle_bits << 16 | low_bits << 24
        length = 4
    write_uint32(output, size, encoded)
    # The continuation bytes get the same flags, except LEAD_BYTE.
    write_uint32(flags, size, character_flags | (character_flags & ~LEAD_BYTE) * 0x01010100)
    return size + length


@helper
def write_normalized(
    code_point: Scalar, tables: NormalizationTables, output: Array, flags: Array, size: Scalar
) -> Scalar:
    """Append `code_point`, or its replacement if it has one, to `output[:size]`. Return the new size."""
    character_flags = int64(tables.flags[uint64(code_point)])
    if not character_flags & REPLACED:
        return write_character(code_point, character_flags, output, flags, size)
    for replacement in tables.replacements.code_points[get_mapping_slice(tables.replacements, code_point)]:
        size = write_character(int64(replacement), int64(tables.flags[replacement]), output, flags, size)
    return size


@helper
def insert_in_canonical_order(cluster: Array, size: Scalar, code_point: Scalar, combining_classes: Array) -> Scalar:
    """Insert `code_point` before the trailing marks of `cluster[:size]` with a higher class. Return the new size."""
    index = size
    while index > 0 and 0 < combining_classes[code_point] < combining_classes[cluster[index - 1]]:
        cluster[index] = cluster[index - 1]
        index -= 1
    cluster[index] = code_point
    return size + 1


@helper
def find_composite(first: Scalar, second: Scalar, tables: NormalizationTables) -> Scalar:
    """Return the composite of the code points `first` and `second` by binary search, or 0 if they have none."""
    pair = int64(first) << CODE_POINT_BITS | int64(second)
    low = 0
    span = tables.composition_pairs.size
    while span > 1:
        half = span >> 1
        low += half if tables.composition_pairs[low + half] <= pair else 0
        span -= half
    return int64(tables.composites[low]) if tables.composition_pairs[low] == pair else 0


@subroutine
def compose_cluster(
    text: Array, position: Scalar, stop: Scalar, tables: NormalizationTables, cluster: Array
) -> tuple[Scalar, Scalar]:
    """Write to `cluster` the NFKC form of the character at `position` and of those that combine with it.

    Returns:
        The number of code points written, and the position in `text` after the characters read.
    """
    combining_classes = tables.combining_classes
    size = int64(0)
    while position < stop and size < MAX_CLUSTER_LENGTH:
        code_point, length = decode_character(text, position, stop)
        if length == 0 or (size > 0 and not tables.flags[code_point] & COMBINES):
            break
        if tables.decompositions.slots[code_point] == 0:
            size = insert_in_canonical_order(cluster, size, code_point, combining_classes)
        for component in tables.decompositions.code_points[get_mapping_slice(tables.decompositions, code_point)]:
            size = insert_in_canonical_order(cluster, size, int64(component), combining_classes)
        position += length

    # Canonical composition, in place. `starter` is the index of the last character with combining class 0.
    composed_size = 1
    starter = 0
    for mark in cluster[1:size]:
        is_unblocked = (
            composed_size == starter + 1 or combining_classes[cluster[composed_size - 1]] < combining_classes[mark]
        )
        composite = find_composite(cluster[starter], mark, tables) if is_unblocked else 0
        if composite:
            cluster[starter] = composite
        else:
            starter = composed_size if combining_classes[mark] == 0 else starter
            cluster[composed_size] = mark
            composed_size += 1
    return composed_size, position


@subroutine
def normalize_text(
    text: Array,
    position: Scalar,
    stop: Scalar,
    tables: NormalizationTables,
    output: Array,
    flags: Array,
    cluster: Array,
) -> Scalar:
    """Normalize `text[position:stop]` into `output` and `flags`. `cluster` is scratch for CLUSTER_CAPACITY code points.

    Returns:
        The size of the result in bytes, INVALID_UTF8 or BUFFER_TOO_SMALL.
    """
    case_offset = uint8(ASCII_CASE_OFFSET if tables.flags[ord("A")] & REPLACED else 0)
    ascii_rules = case_offset, tables.flags[ord("+")], tables.flags[ord("-")], tables.flags[ord("!")]
    size = int64(0)
    # Where the last character starts in `text` and in `output`. It is redone if the next one combines with it.
    previous_position = position
    previous_size = size
    while position < stop:
        if size + OUTPUT_PADDING_BYTES > output.size:
            return BUFFER_TOO_SMALL
        if text[uint64(position)] < 0x80 and position + BYTE_LANES <= text.size:
            ascii_count = normalize_ascii_block(text, position, output, flags, size, ascii_rules)
            # The first branch adds a constant, so that the next block's address does not depend on `ascii_count`.
            if ascii_count == BYTE_LANES and position + BYTE_LANES <= stop:
                position += BYTE_LANES
                size += BYTE_LANES
            else:
                ascii_count = min(ascii_count, stop - position)
                position += ascii_count
                size += ascii_count
            previous_position = position - 1
            previous_size = size - 1
            continue
        code_point, length = decode_character(text, position, stop)
        if length == 0:
            return INVALID_UTF8
        if tables.flags[uint64(code_point)] & COMBINES:
            cluster_size, position = compose_cluster(text, previous_position, stop, tables, cluster)
            size = previous_size
            for composed in cluster[:cluster_size]:
                size = write_normalized(int64(composed), tables, output, flags, size)
            previous_position = position
            previous_size = size
        else:
            previous_position = position
            previous_size = size
            position += length
            size = write_normalized(code_point, tables, output, flags, size)
    return size
