"""A filter on the Hamming distance of fixed-width sketches. A hash table's key is a subset of their bits."""

from typing import NamedTuple

from numba import int64, uint64

from nearkin.kernels.common import overloads
from nearkin.kernels.common.buckets import pack_entry
from nearkin.kernels.common.hashing import ODD_MULTIPLIER
from nearkin.kernels.jit.decorators import kernel
from nearkin.kernels.jit.intrinsics import count_set_bits, folded_multiply, prefetch
from nearkin.types import Array, Scalar


class HammingFilter(NamedTuple):
    """Fixed-width sketches, and the distance within which a pair passes.

    Attributes:
        words: The concatenated sketches.
        width: The number of words in each. With 0, every pair passes.
        max_hamming_distance: The maximum number of bits in which a passing pair differs.
        earlier_key_masks: The concatenated masks of the key bits of the tables before the current one.
    """

    words: Array
    width: int
    max_hamming_distance: int
    earlier_key_masks: Array


@overloads.load_sketch_header.register(HammingFilter)
def get_code_start(codes: HammingFilter, row: Scalar) -> Scalar:
    """Return the start of the sketch of `row`, which serves as its header."""
    return int64(row) * codes.width


@overloads.passes_filter.register(HammingFilter)
def filter_hamming_candidate(codes: HammingFilter, start: Scalar, candidate: Scalar, upcoming: Scalar) -> Scalar:
    """Prefetch the sketch of the row `upcoming`, and return whether `candidate` is near the sketch at `start`."""
    prefetch(codes.words, upcoming * codes.width)
    distance = int64(0)
    for i in range(codes.width):
        distance += count_set_bits(codes.words[uint64(start + i)] ^ codes.words[uint64(candidate * codes.width + i)])
    return distance <= codes.max_hamming_distance


@overloads.get_common_width.register(HammingFilter)
def get_code_width(codes: HammingFilter, rows: Array) -> Scalar:
    """Return the width in words, which is the same for all `rows`."""
    return codes.width


@overloads.locate_sketch.register(HammingFilter)
def locate_code(codes: HammingFilter, row: Scalar, width: Scalar) -> tuple[Scalar, Scalar]:
    """Return the start of the sketch of `row`, and half of the maximum distance, times 2**32."""
    return int64(row) * width, codes.max_hamming_distance << 31


@overloads.recheck_pair.register(HammingFilter)
def check_first_collision(codes: HammingFilter, row: Scalar, candidate: Scalar) -> tuple[Scalar, Scalar]:
    """Return True, since the pair has passed at full width, and whether it collides in no earlier table.

    A close pair collides in most tables, and only the first needs to list it.
    """
    row_code = codes.words[row * codes.width :]
    candidate_code = codes.words[candidate * codes.width :]
    for mask_start in range(0, codes.earlier_key_masks.size, codes.width):
        differing_key_bits = uint64(0)
        for i in range(codes.width):
            differing_bits = row_code[uint64(i)] ^ candidate_code[uint64(i)]
            differing_key_bits |= differing_bits & codes.earlier_key_masks[uint64(mask_start + i)]
        if not differing_key_bits:
            return True, False
    return True, True


@kernel
def compute_masked_entries(words: Array, mask: Array, labels: Array, entries: Array) -> None:
    """Write each row's bucket entry. Its key hashes the code's bits under `mask`, and its label if there are any."""
    for row in range(entries.size):
        digest = uint64(labels[row] + 1 if labels.size else 1) * ODD_MULTIPLIER
        for i in range(mask.size):
            digest = folded_multiply(digest ^ (words[uint64(row * mask.size + i)] & mask[i]), ODD_MULTIPLIER)
        entries[row] = pack_entry(digest * ODD_MULTIPLIER >> uint64(32), row)
