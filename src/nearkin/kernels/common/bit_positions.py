"""Decoding a bit mask into the positions of its set bits."""

import numpy as np
from numba import uint64

from nearkin.kernels.jit.decorators import helper
from nearkin.kernels.jit.intrinsics import add_uint32x8, count_set_bits
from nearkin.types import Array, Scalar

# Eight entries for each byte value: the positions of its set bits in ascending order, then those of its clear bits.
SET_BIT_POSITIONS = np.array(
    [sorted(range(8), key=lambda bit: ~byte >> bit & 1) for byte in range(256)], np.uint32
).ravel()


@helper
def append_positions(bits: Scalar, base: Scalar, positions: Array, count: Scalar) -> Scalar:
    """Append `base` plus the position of each set bit of `bits` to `positions`, which has `count` entries.

    It decodes a byte at a time, since a loop over the bits would end in a branch misprediction. It may overwrite eight
    elements past the last entry.

    Returns:
        The new number of entries.
    """
    for offset in range(0, 64, 8):
        byte = bits >> uint64(offset) & uint64(0xFF)
        add_uint32x8(SET_BIT_POSITIONS, byte * uint64(8), base + offset, positions, count)
        count += count_set_bits(byte)
    return count
