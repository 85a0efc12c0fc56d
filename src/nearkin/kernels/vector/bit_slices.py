"""Bit-sliced codes, so that one vector operation processes one bit position of SLICE_ROWS rows.

A *slice* holds SLICE_ROWS rows: one bit *plane* for each bit position of the codes, and a last plane of zeros. A query
selects any planes, and counts its differences on them with carry-save adders. The result is a bit-sliced *counter*,
which has one plane for each binary digit of the rows' counts.
"""

from numba import int64, uint64

from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.kernels.jit.intrinsics import PLANE_WORDS, PLANES_PER_GROUP, count_trailing_zeros, prefetch
from nearkin.types import Array, Scalar

WORD_BITS = 64
LOG2_WORD_BITS = 6
SLICE_ROWS = WORD_BITS * PLANE_WORDS


@helper
def transpose_bits(matrix: Array) -> None:
    """Transpose the 64 x 64 bit `matrix` in place, by swapping successively smaller blocks across the diagonal."""
    block_size = uint64(WORD_BITS // 2)
    mask = uint64(0xFFFFFFFF)
    for _ in range(LOG2_WORD_BITS):
        for pair in range(WORD_BITS // 2):
            low = (uint64(pair) & ~(block_size - uint64(1))) + uint64(pair)
            difference = (matrix[low] >> block_size ^ matrix[low + block_size]) & mask
            matrix[low] ^= difference << block_size
            matrix[low + block_size] ^= difference
        block_size >>= uint64(1)
        mask ^= mask << block_size


@kernel
def pack_bit_slices(words: Array, starts: Array, width: int, matrix: Array, slices: Array) -> None:
    """Write the codes of `width` words at `starts` to `slices`. The last code fills the unused lanes.

    `matrix` is scratch for 64 words.
    """
    for first_row in range(0, slices.shape[0] * SLICE_ROWS, WORD_BITS):
        planes = slices[first_row // SLICE_ROWS][first_row // WORD_BITS % PLANE_WORDS :]
        for word in range(width):
            for lane in range(WORD_BITS):
                prefetch(words, starts[min(first_row + WORD_BITS + lane, starts.size - 1)] + word)
                matrix[lane] = words[starts[min(first_row + lane, starts.size - 1)] + word]
            transpose_bits(matrix)
            for bit in range(WORD_BITS):
                planes[(WORD_BITS * word + bit) * PLANE_WORDS] = matrix[bit]
        planes[WORD_BITS * width * PLANE_WORDS] = 0


@helper
def count_plane_groups(plane_count: Scalar) -> Scalar:
    """Return `plane_count / PLANES_PER_GROUP`, rounded up."""
    return (int64(plane_count) + PLANES_PER_GROUP - 1) // PLANES_PER_GROUP


@subroutine
def select_planes(code: Array, mask: Array, selection: Array) -> Scalar:
    """Write a pair to `selection` for each set bit of `mask`: its plane's offset, and that bit of `code` as 0 or -1.

    Returns:
        The number of set bits. The last group of pairs is padded with the zero plane.
    """
    plane_count = int64(0)
    for word in range(mask.size):
        remaining_bits = mask[word]
        while remaining_bits:
            bit = count_trailing_zeros(remaining_bits)
            remaining_bits &= remaining_bits - uint64(1)
            selection[2 * plane_count] = (WORD_BITS * word + bit) * PLANE_WORDS
            selection[2 * plane_count + 1] = -int64(code[word] >> uint64(bit) & uint64(1))
            plane_count += 1
    for index in range(plane_count, count_plane_groups(plane_count) * PLANES_PER_GROUP):
        selection[2 * index] = WORD_BITS * mask.size * PLANE_WORDS
        selection[2 * index + 1] = 0
    return plane_count
