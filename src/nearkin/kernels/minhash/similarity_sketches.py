"""Two variants of MinHash: fast similarity sketching, and explicit permutations."""

import numpy as np
from numba import uint32, uint64

from nearkin.kernels.common.hashing import ODD_MULTIPLIER, mix_uint64
from nearkin.kernels.jit.decorators import kernel
from nearkin.kernels.jit.intrinsics import folded_multiply
from nearkin.types import Array

EMPTY_BIN = np.uint64(2**64 - 1)


@kernel
def compute_similarity_sketches(
    tokens: Array, starts: Array, sizes: Array, salts: Array, bin_minima: Array, sketches: Array
) -> None:
    """Set `sketches[row, s]` to the set's fast similarity sketch (Dahlgaard, Knudsen and Thorup) under `salts[s]`.

    In each round every token draws a bin and a fraction, and each bin keeps its minimum (round, fraction) in the
    scratch array `bin_minima`. Round `bin_count + j` sends all tokens to bin j, which bounds the number of rounds. A
    large set fills every bin in the first round.
    """
    bin_count = bin_minima.size
    for row in range(sizes.size):
        row_tokens = tokens[starts[row] : starts[row] + sizes[row]]
        for sketch in range(salts.size):
            for bin_index in range(bin_count):
                bin_minima[bin_index] = EMPTY_BIN
            empty_count = bin_count
            round_index = 0
            while empty_count:
                salt = mix_uint64(salts[sketch] + uint64(round_index))
                first_bin = uint64(0) if round_index < bin_count else uint64(round_index - bin_count)
                choice_count = uint64(bin_count) if round_index < bin_count else uint64(1)
                for i in range(row_tokens.size):
                    random_bits = folded_multiply(row_tokens[i] ^ salt, ODD_MULTIPLIER)
                    bin_index = first_bin + ((random_bits >> uint64(32)) * choice_count >> uint64(32))
                    empty_count -= bin_minima[bin_index] == EMPTY_BIN
                    value = uint64(round_index) << uint64(32) | uint64(uint32(random_bits))
                    bin_minima[bin_index] = min(bin_minima[bin_index], value)
                round_index += 1
            for bin_index in range(bin_count):
                sketches[row, sketch, bin_index] = bin_minima[bin_index] * ODD_MULTIPLIER >> uint64(32)


@kernel
def compute_min_ranks(elements: Array, starts: Array, sizes: Array, ranks: Array, minima: Array) -> None:
    """Lower `minima[row, permutation]` to the minimum of `ranks[element, permutation]` over the row's elements."""
    for row in range(sizes.size):
        row_minima = minima[row]
        for element in elements[starts[row] : starts[row] + sizes[row]]:
            element_ranks = ranks[element]
            for i in range(row_minima.size):
                row_minima[i] = min(row_minima[i], element_ranks[i])
