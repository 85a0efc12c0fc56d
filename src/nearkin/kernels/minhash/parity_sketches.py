"""Parity sketches: a Jaccard filter with no false negatives.

Each token flips one bit. Shared tokens cancel when two sketches are XORed, so their Hamming distance is at most the
size of the sets' symmetric difference. At Jaccard t, that is at most `(1 - t) / (1 + t)` of the sum of their sizes.

The width of a sketch grows with the size of its set. So that any two can be compared, a row's *block* also holds its
sketch at each smaller power of two, obtained by XORing the halves. The sketch of w words starts at word w of the block.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from nearkin.kernels.common import overloads
from nearkin.kernels.common.buckets import END_OF_LIST
from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.kernels.jit.intrinsics import SKETCH_LANES, bit_length, count_differing_bits, prefetch
from nearkin.types import Array, Scalar

CACHE_LINE_WORDS = 2 * SKETCH_LANES  # also the size of the smallest block
DENSITY_SHIFT = 10  # a density is in words per 2**DENSITY_SHIFT tokens


class ParitySketches(NamedTuple):
    """The parity sketches of some sets.

    Attributes:
        headers: By row, `block_start << 32 | set_size`, with the start in cache lines. One load gives both.
        words: The concatenated blocks.
        density: The sketch words per 1,024 tokens. With 0 there are no sketches, and only the sizes are compared.
        slack: The maximum symmetric difference of a match, as a fraction of the sum of the two sizes, times 2**32.
    """

    headers: Array
    words: Array
    density: int
    slack: int


def compute_sketch_density(bits_per_token: float) -> int:
    """Convert `bits_per_token` to a `ParitySketches.density`."""
    return int(bits_per_token * (1 << DENSITY_SHIFT) / 64)


def get_block_starts(sketches: ParitySketches) -> Array:
    """Return the start of each row's block in `sketches.words`."""
    return (sketches.headers >> 32) * CACHE_LINE_WORDS


def locate_widest_sketches(sketches: ParitySketches) -> tuple[Array, Array]:
    """Return the start and the width of each row's widest sketch, which determines the rest of its block."""
    block_starts = get_block_starts(sketches)
    widths = np.diff(block_starts, append=len(sketches.words)) // 2
    return block_starts + widths, widths.astype(np.int32)


@helper
def choose_sketch_width(set_size: Scalar, density: Scalar) -> Scalar:
    """Return the width in words of the widest sketch of a set of `set_size` tokens. It is a power of two."""
    return 1 << bit_length(set_size * density >> DENSITY_SHIFT | SKETCH_LANES - 1)


@kernel
def compute_sketch_width(set_size: int, density: int) -> Scalar:
    """Return `choose_sketch_width(set_size, density)` to a Python caller."""
    return choose_sketch_width(set_size, density)


@helper
def unpack_header(header: Scalar) -> tuple[Scalar, Scalar]:
    """Return the block start, in words, and the set size that `header` holds."""
    return (header >> 32) * CACHE_LINE_WORDS, header & 0xFFFFFFFF


@kernel
def allocate_blocks(sizes: Array, density: int, headers: Array) -> Scalar:
    """Fill `headers` with consecutive blocks for sets of `sizes`, and return the total number of words."""
    word_count = int64(0)
    for row in range(sizes.size):
        headers[row] = word_count // CACHE_LINE_WORDS << 32 | sizes[row]
        if density:
            word_count += 2 * choose_sketch_width(sizes[row], density)
    return word_count


@helper
def derive_narrower_sketches(width: Scalar, block: Array) -> None:
    """Fill `block` from its sketch of `width` words, by repeatedly XORing the two halves."""
    while width > SKETCH_LANES:
        width >>= 1
        for i in range(width):
            block[width + i] = block[2 * width + i] ^ block[3 * width + i]


@subroutine
def fill_block(tokens: Array, width: Scalar, block: Array) -> None:
    """Write to `block` the sketches of `tokens` at every width up to `width` words."""
    for i in range(2 * width):
        block[i] = 0
    for i in range(tokens.size):
        word_index = tokens[i] >> uint64(32) & uint64(width - 1)
        bit_index = tokens[i] >> uint64(58)  # the top 6 bits
        block[uint64(width) + word_index] ^= uint64(1) << bit_index
    derive_narrower_sketches(width, block)


@kernel
def complete_blocks(sketches: ParitySketches) -> None:
    """Fill each block of `sketches` from its widest sketch, which must be written already."""
    for header in sketches.headers:
        block_start, set_size = unpack_header(header)
        derive_narrower_sketches(choose_sketch_width(set_size, sketches.density), sketches.words[block_start:])


@kernel
def compute_sketch_block(tokens: Array, block: Array) -> None:
    """Write the sketches of one set to `block`, which is twice as long as the widest."""
    fill_block(tokens, block.size // 2, block)


@kernel
def fill_blocks(tokens: Array, starts: Array, row_start: int, row_stop: int, sketches: ParitySketches) -> None:
    """Write the blocks of the rows from `row_start` to `row_stop`, whose headers must be allocated."""
    for row in range(row_start, row_stop):
        block_start, set_size = unpack_header(sketches.headers[row])
        row_tokens = tokens[starts[row] : starts[row] + set_size]
        fill_block(row_tokens, choose_sketch_width(set_size, sketches.density), sketches.words[block_start:])


@helper
def passes_parity_filter(
    words: Array,
    block_start: Scalar,
    set_size: Scalar,
    other_words: Array,
    other_block_start: Scalar,
    other_set_size: Scalar,
    density: Scalar,
    slack: Scalar,
) -> Scalar:
    """Return whether two sets can match, by their sizes and by the widest sketch that both blocks hold."""
    max_difference = (set_size + other_set_size) * slack >> 32
    if abs(set_size - other_set_size) > max_difference:
        return False
    width = choose_sketch_width(min(set_size, other_set_size), density)
    return (
        density == 0
        or count_differing_bits(words, block_start + width, other_words, other_block_start + width, width)
        <= max_difference
    )


@helper
def is_possible_match(sketches: ParitySketches, header: Scalar, candidate: Scalar) -> Scalar:
    """Return whether the set with `header` and the row `candidate` pass the filter."""
    block_start, set_size = unpack_header(header)
    candidate_start, candidate_size = unpack_header(sketches.headers[uint64(candidate)])
    words = sketches.words
    return passes_parity_filter(
        words, block_start, set_size, words, candidate_start, candidate_size, sketches.density, sketches.slack
    )


@overloads.load_sketch_header.register(ParitySketches)
def load_parity_header(sketches: ParitySketches, row: Scalar) -> Scalar:
    """Return the header of `row`."""
    return sketches.headers[row]


@overloads.passes_filter.register(ParitySketches)
def filter_parity_candidate(sketches: ParitySketches, header: Scalar, candidate: Scalar, upcoming: Scalar) -> Scalar:
    """Prefetch the sketch of the row `upcoming`, and return whether `candidate` passes the filter."""
    upcoming_start = unpack_header(sketches.headers[uint64(upcoming)])[0]
    set_size = unpack_header(header)[1]
    prefetch(sketches.words, upcoming_start + choose_sketch_width(set_size, sketches.density))
    return is_possible_match(sketches, header, candidate)


@overloads.get_common_width.register(ParitySketches)
def get_common_parity_width(sketches: ParitySketches, rows: Array) -> Scalar:
    """Return the sketch width of the smallest set among `rows`."""
    min_size = int64(END_OF_LIST)
    for row in rows:
        min_size = min(min_size, unpack_header(sketches.headers[row])[1])
    return choose_sketch_width(min_size, sketches.density)


@overloads.locate_sketch.register(ParitySketches)
def locate_parity_sketch(sketches: ParitySketches, row: Scalar, width: Scalar) -> tuple[Scalar, Scalar]:
    """Return the start of `row`'s sketch of `width` words, and its term of the maximum distance, times 2**32."""
    block_start, set_size = unpack_header(sketches.headers[uint64(row)])
    return block_start + width, set_size * sketches.slack


@overloads.recheck_pair.register(ParitySketches)
def recheck_parity_pair(sketches: ParitySketches, row: Scalar, candidate: Scalar) -> tuple[Scalar, Scalar]:
    """Return whether the pair passes at its own full width, and whether to list it, which is the same."""
    is_passing = is_possible_match(sketches, sketches.headers[row], candidate)
    return is_passing, is_passing
