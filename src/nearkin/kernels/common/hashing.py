"""64-bit hashes of integers and bytes. They take no seed, so a record has the same tokens in every run."""

import numpy as np
from numba import uint64

from nearkin.kernels.jit.decorators import helper, kernel
from nearkin.kernels.jit.intrinsics import folded_multiply, read_word
from nearkin.types import Array, Scalar

WORD_BYTES = 8
BLOCK_BYTES = 2 * WORD_BYTES  # hashed in one step
READ_PADDING_BYTES = BLOCK_BYTES  # `hash_bytes` reads up to this far past the end of its input

ODD_MULTIPLIER = np.uint64(0x9FB21C651E98DF25)
# Each contains the byte 0xFF, which is invalid in UTF-8, so no text can cancel a salt and make a product zero.
_LOW_SALT = np.uint64(0xA3C59AC3FF4D1B97)
_HIGH_SALT = np.uint64(0xC2B2AE3D27FF4EB5)
# By the length of the last block: the masks of the valid bytes in its two words.
_BLOCK_LENGTHS = range(BLOCK_BYTES + 1)
_LOW_MASKS = np.array([(1 << 8 * min(length, WORD_BYTES)) - 1 for length in _BLOCK_LENGTHS], np.uint64)
_HIGH_MASKS = np.array([(1 << 8 * max(length - WORD_BYTES, 0)) - 1 for length in _BLOCK_LENGTHS], np.uint64)


@helper
def _apply_mix_round(value: Scalar, even_multiplier: Scalar) -> Scalar:
    """XOR `value` with its low half times `even_multiplier`, and swap the halves."""
    # The multiplier is even, so each low bit of the product depends only on lower bits, and the round is invertible.
    value ^= (value & uint64(0xFFFFFFFF)) * uint64(even_multiplier)
    return value << uint64(32) | value >> uint64(32)


@helper
def mix_uint64(value: Scalar) -> Scalar:
    """Return a bijective hash of `value`. It multiplies only 32-bit halves, which every SIMD instruction set can."""
    state = uint64(value) ^ _LOW_SALT
    state = _apply_mix_round(state, 0xB5297A4E)
    state = _apply_mix_round(state, 0xD168AAAE)
    state = _apply_mix_round(state, 0x9E6D62D6)
    state = _apply_mix_round(state, 0xCB1AB31A)
    return _apply_mix_round(state, 0xE7037ED2)


@helper
def extend_digest(state: Scalar, value: Scalar) -> Scalar:
    """Return the digest `state` updated with the hash `value`. A key is the high 32 bits of the final state."""
    return (state + uint64(value)) * ODD_MULTIPLIER


@helper
def hash_bytes(buffer: Array, start: Scalar, stop: Scalar) -> Scalar:
    """Return the hash of `buffer[start:stop]`. `buffer` must extend READ_PADDING_BYTES past `stop`."""
    offset = uint64(start)
    remaining_bytes = uint64(stop) - uint64(start)
    state = remaining_bytes * ODD_MULTIPLIER
    while remaining_bytes > uint64(BLOCK_BYTES):
        low_word = read_word(buffer, offset)
        high_word = read_word(buffer, offset + uint64(WORD_BYTES))
        state += folded_multiply(low_word ^ _LOW_SALT, high_word ^ _HIGH_SALT)
        state = (state ^ (state >> uint64(32))) * ODD_MULTIPLIER
        offset += uint64(BLOCK_BYTES)
        remaining_bytes -= uint64(BLOCK_BYTES)
    low_word = read_word(buffer, offset) & _LOW_MASKS[remaining_bytes]
    high_word = read_word(buffer, offset + uint64(WORD_BYTES)) & _HIGH_MASKS[remaining_bytes]
    return state + folded_multiply(low_word ^ _LOW_SALT, high_word ^ _HIGH_SALT)


@kernel
def hash_strings(buffer: Array, offsets: Array, tokens: Array) -> None:
    """Write to `tokens` the hash of each string that `offsets` delimits in the padded `buffer`."""
    for i in range(tokens.size):
        tokens[i] = hash_bytes(buffer, offsets[i], offsets[i + 1])


@kernel
def mix_words(words: Array, high_bit_salt: Scalar, tokens: Array) -> None:
    """Write to `tokens` the hash of each of `words`. One whose top bit is set is first XORed with `high_bit_salt`."""
    for i in range(words.size):
        tokens[i] = mix_uint64(words[i] ^ (high_bit_salt if words[i] >> uint64(63) else uint64(0)))


@kernel
def mix_in_place(values: Array) -> None:
    """Replace each of `values` with its `mix_uint64` hash."""
    for i in range(values.size):
        values[i] = mix_uint64(values[i])
