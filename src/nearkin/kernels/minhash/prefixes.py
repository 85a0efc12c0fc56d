"""Prefix filtering: candidates from each set's rarest tokens, with no false negatives.

Sort all tokens in one global order. Two sets that share at least m tokens then share one among the first
`size - m + 1` of each. At Jaccard t, m is at least `t * size` for either set, and `2t / (1 + t) * size` for the
smaller. These bounds give a set's *probing prefix* and its shorter *indexing prefix*, as in PPJoin. Every match
therefore shares a token that is in the probing prefix of one set and in the indexing prefix of the other.

Any order is correct. Putting rare tokens first keeps the buckets small.
"""

from numba import int64, uint64

from nearkin.kernels.common.buckets import PROBE_ONLY_FLAG, pack_entry
from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.kernels.jit.intrinsics import bit_length
from nearkin.types import Array, Scalar

RANK_BITS = 8
RANKS_PER_DOUBLING = 4
SIGNIFICANT_COUNT_BITS = 3  # the leading bits of a count that determine its rank


@helper
def get_token_slot(token: Scalar, table: Array) -> Scalar:
    """Return the index that the top bits of `token` give in `table`, whose size is a power of two."""
    return token >> uint64(65 - bit_length(table.size))


@kernel
def fill_frequency_ranks(tokens: Array, starts: Array, sizes: Array, counts: Array, frequency_ranks: Array) -> None:
    """Count the tokens by slot in `counts`, and write the logarithm of each count to `frequency_ranks` as a byte."""
    for row in range(sizes.size):
        for token in tokens[starts[row] : starts[row] + sizes[row]]:
            counts[get_token_slot(token, counts)] += 1
    for i in range(counts.size):
        shift = max(bit_length(counts[i]) - SIGNIFICANT_COUNT_BITS, 0)
        frequency_ranks[i] = RANKS_PER_DOUBLING * shift + (int64(counts[i]) >> shift)


@subroutine
def partition_smallest(values: Array, count: Scalar) -> None:
    """Move the `count` smallest `values` to the front, by quickselect with a branchless partition."""
    low = int64(0)
    high = values.size
    while low < count < high:
        middle = (low + high) >> 1
        pivot = values[middle]
        values[middle] = values[high - 1]
        window = values[low : high - 1]
        smaller_count = uint64(0)
        for i in range(window.size):
            value = window[i]
            window[i] = window[smaller_count]
            window[smaller_count] = value
            smaller_count += uint64(value < pivot)
        pivot_index = low + int64(smaller_count)
        values[high - 1] = values[pivot_index]
        values[pivot_index] = pivot
        if pivot_index < count:
            low = pivot_index + 1
        else:
            high = pivot_index


@kernel
def compute_prefix_entries(
    tokens: Array,
    starts: Array,
    sizes: Array,
    frequency_ranks: Array,
    probing_lengths: Array,
    indexing_lengths: Array,
    first_row: int,
    sort_keys: Array,
    entries: Array,
) -> None:
    """Write a bucket entry for each token in each set's probing prefix.

    Args:
        tokens: The tokens of all sets.
        starts: The start of each set in `tokens`.
        sizes: The size of each set.
        frequency_ranks: The result of `fill_frequency_ranks`.
        probing_lengths: The length of each set's probing prefix.
        indexing_lengths: The length of each set's indexing prefix. Entries beyond it get PROBE_ONLY_FLAG.
        first_row: The row number of the first set.
        sort_keys: Scratch for the largest set.
        entries: Receives the entries, one set after another.
    """
    entry_count = int64(0)
    for row in range(sizes.size):
        row_tokens = tokens[starts[row] : starts[row] + sizes[row]]
        for i in range(row_tokens.size):
            rank = uint64(frequency_ranks[get_token_slot(row_tokens[i], frequency_ranks)])
            sort_keys[i] = rank << uint64(64 - RANK_BITS) | row_tokens[i] >> uint64(RANK_BITS)
        partition_smallest(sort_keys[: row_tokens.size], int64(probing_lengths[row]))
        partition_smallest(sort_keys[: probing_lengths[row]], int64(indexing_lengths[row]))
        for i in range(probing_lengths[row]):
            flag = PROBE_ONLY_FLAG if i >= indexing_lengths[row] else uint64(0)
            entries[entry_count + i] = pack_entry(sort_keys[i], first_row + row) | flag
        entry_count += probing_lengths[row]
