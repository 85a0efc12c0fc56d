"""Convert texts to shingle hashes, without creating an object per word."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from nearkin.kernels.common.bit_positions import append_positions
from nearkin.kernels.common.hashing import ODD_MULTIPLIER, hash_bytes, mix_uint64
from nearkin.kernels.common.sets import copy_distinct
from nearkin.kernels.jit.decorators import kernel, subroutine
from nearkin.kernels.jit.intrinsics import compute_flag_mask
from nearkin.kernels.text.character_flags import DIGIT, LEAD_BYTE, MINUS, SYMBOL, VISIBLE, WORD
from nearkin.kernels.text.normalization import BUFFER_TOO_SMALL, NormalizationTables, normalize_text
from nearkin.types import Array, Scalar

# The terms of the rolling hash are random already, and multiplying by 5 takes one cycle instead of three.
ROLLING_HASH_BASE = np.uint64(5)
MASK_BITS = 64  # one bit for each byte of text


class ShingleBuffers(NamedTuple):
    """Scratch arrays for one text.

    Attributes:
        normalized: The normalized UTF-8 bytes.
        flags: The `character_flags` of each byte of `normalized`.
        cluster: The code points that are being composed.
        word_starts: The start of each word in `normalized`.
        word_ends: The end of each word in `normalized`.
        hashes: The hashes of the words or characters, which are then replaced by those of the shingles.
        hash_table: For removing duplicate shingles.
    """

    normalized: Array
    flags: Array
    cluster: Array
    word_starts: Array
    word_ends: Array
    hashes: Array
    hash_table: Array


@subroutine
def find_words(flags: Array, size: Scalar, word_starts: Array, word_ends: Array) -> Scalar:
    """Write the word boundaries of a text of `size` bytes, MASK_BITS bytes per iteration. Return the word count."""
    for i in range(MASK_BITS + 1):
        flags[uint64(size + i)] = 0
    start_count = int64(0)
    end_count = int64(0)
    letter_carry = uint64(0)
    symbol_carry = uint64(0)
    for position in range(0, size + 1, MASK_BITS):
        letters = compute_flag_mask(flags, position, WORD)
        minus_signs = compute_flag_mask(flags, position, MINUS) & compute_flag_mask(flags, position + 1, DIGIT)
        symbols = compute_flag_mask(flags, position, SYMBOL) | minus_signs
        after_letter = letters << uint64(1) | letter_carry
        after_symbol = symbols << uint64(1) | symbol_carry
        letter_carry = letters >> uint64(MASK_BITS - 1)
        symbol_carry = symbols >> uint64(MASK_BITS - 1)
        boundaries = (letters ^ after_letter) | (symbols ^ after_symbol) | compute_flag_mask(flags, position, LEAD_BYTE)
        start_count = append_positions(boundaries & (letters | symbols), position, word_starts, start_count)
        end_count = append_positions(boundaries & (after_letter | after_symbol), position, word_ends, end_count)
    return start_count


@subroutine
def hash_words(normalized: Array, word_starts: Array, word_ends: Array, hashes: Array) -> Scalar:
    """Write the hash of each word of `normalized` to `hashes`, and return their number."""
    for i in range(word_starts.size):
        hashes[i] = hash_bytes(normalized, word_starts[i], word_ends[i])
    return word_starts.size


@subroutine
def hash_characters(normalized: Array, word_starts: Array, word_ends: Array, hashes: Array) -> Scalar:
    """Write a hash for each character of the words joined by single spaces, and return their number."""
    count = uint64(0)
    for i in range(word_starts.size):
        character = uint64(0)
        for byte in normalized[word_starts[i] : word_ends[i]]:
            is_continuation = byte & 0xC0 == 0x80
            character = (character << uint64(8) if is_continuation else uint64(0)) | uint64(byte)
            count += uint64(not is_continuation)
            hashes[count - uint64(1)] = character
        hashes[count] = ord(" ")
        count += uint64(1)
    for i in range(int64(count)):
        hashes[i] = mix_uint64(hashes[i])
    return int64(count) - 1


@subroutine
def hash_shingles(hashes: Array, shingle_length: Scalar) -> Scalar:
    """Replace `hashes` by the rolling hashes of their windows of `shingle_length` elements.

    Returns:
        The number of shingles. Fewer than `shingle_length` elements form one shingle.
    """
    shingle_length = min(shingle_length, hashes.size)
    state = uint64(0)
    oldest_weight = uint64(1)
    for term in hashes[: shingle_length - 1]:
        state = state * ROLLING_HASH_BASE + term
        oldest_weight *= ROLLING_HASH_BASE
    newest_terms = hashes[shingle_length - 1 :]
    for i in range(newest_terms.size):
        state = state * ROLLING_HASH_BASE + newest_terms[i]
        oldest_term = hashes[i]
        hashes[i] = (state ^ (state >> uint64(32))) * ODD_MULTIPLIER
        state -= oldest_term * oldest_weight
    return newest_terms.size


@subroutine
def hash_wordless_text(normalized: Array, flags: Array, size: Scalar, hashes: Array) -> Scalar:
    """Hash a text without words as one shingle, with white space trimmed. Return 1, or 0 if the text is blank."""
    start = int64(0)
    while start < size and not flags[start] & VISIBLE:
        start += 1
    while size > start and not flags[size - 1] & VISIBLE:
        size -= 1
    hashes[0] = mix_uint64(hash_bytes(normalized, start, size))
    return int64(start < size)


@kernel
def shingle_texts(
    content: Array,
    offsets: Array,
    tables: NormalizationTables,
    by_character: bool,
    shingle_length: int,
    deduplicate: bool,
    buffers: ShingleBuffers,
    tokens: Array,
    sizes: Array,
    word_counts: Array,
) -> tuple[Scalar, Scalar]:
    """Write the shingle hashes of each text to `tokens`, one text after another.

    Args:
        content: The UTF-8 bytes of the texts.
        offsets: The start of each text in `content`, and the end of the last.
        tables: The normal form.
        by_character: Whether a shingle consists of characters instead of words.
        shingle_length: The number of words or characters in a shingle.
        deduplicate: Whether to drop a text's repeated shingles.
        buffers: Scratch.
        tokens: Receives the hashes.
        sizes: Receives the number of tokens of each text.
        word_counts: Receives the number of words of each text.

    Returns:
        The number of tokens and the number of texts; or INVALID_UTF8 or BUFFER_TOO_SMALL, and the row that failed.
    """
    normalized, flags, cluster, word_starts, word_ends, hashes, hash_table = buffers
    token_count = int64(0)
    for row in range(sizes.size):
        size = normalize_text(content, offsets[row], offsets[row + 1], tables, normalized, flags, cluster)
        if size < 0:
            return size, row
        word_count = find_words(flags, size, word_starts, word_ends)
        if word_count == 0:
            shingle_count = hash_wordless_text(normalized, flags, size, hashes)
        elif by_character:
            hash_count = hash_characters(normalized, word_starts[:word_count], word_ends, hashes)
            shingle_count = hash_shingles(hashes[:hash_count], shingle_length)
        else:
            hash_count = hash_words(normalized, word_starts[:word_count], word_ends, hashes)
            shingle_count = hash_shingles(hashes[:hash_count], shingle_length)
        if token_count + shingle_count > tokens.size:
            return BUFFER_TOO_SMALL, row
        if deduplicate:
            shingle_count = copy_distinct(hashes[:shingle_count], tokens[token_count:], hash_table)
        else:
            for i in range(shingle_count):
                tokens[uint64(token_count + i)] = hashes[i]
        sizes[row] = shingle_count
        word_counts[row] = word_count
        token_count += shingle_count
    return token_count, sizes.size
