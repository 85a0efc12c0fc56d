"""Sets as arrays of distinct, uniformly hashed 64-bit tokens, in order of first appearance. Nothing here sorts them.

A `table` is an open-addressing hash table with linear probing. A slot holds a token's index in its set plus one, or 0
if it is empty. Where a kernel takes `tokens`, `starts` and `sizes`, set i is `tokens[starts[i]:][:sizes[i]]`.
"""

from typing import NamedTuple

from numba import int64, uint64

from nearkin.kernels.common.hashing import mix_uint64
from nearkin.kernels.common.overloads import prefetch_record, score_pair
from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.kernels.jit.intrinsics import bit_length
from nearkin.types import Array, Scalar

# A table that fits in the CPU cache has a low load factor, since each collision is a mispredicted branch.
MAX_CACHED_SLOTS = 1 << 15
CACHED_SLOTS_PER_TOKEN = 8
MIN_SLOTS_PER_TOKEN = 2


class SetScorer(NamedTuple):
    """One thread's scratch arrays for Jaccard similarity.

    Attributes:
        indexed: A copy of the query's tokens.
        table: The hash table of `indexed`.
    """

    indexed: Array
    table: Array


def compute_table_capacity(max_size: int) -> int:
    """Return the number of slots to allocate for the table of any set of up to `max_size` tokens."""
    return 2 * max(MAX_CACHED_SLOTS, MIN_SLOTS_PER_TOKEN * max_size)  # Rounding to a power of two may double it.


@helper
def compute_table_bits(size: Scalar) -> Scalar:
    """Return the base-2 logarithm of the number of slots in the table of a set of `size` tokens."""
    return bit_length(max(min(CACHED_SLOTS_PER_TOKEN * size, MAX_CACHED_SLOTS), MIN_SLOTS_PER_TOKEN * size, 1))


@helper
def find_slot(token: Scalar, tokens: Array, table: Array, table_bits: Scalar) -> Scalar:
    """Return the slot of `token` in the `table` of `tokens`, or the empty slot in which to insert it."""
    slot = token >> uint64(64 - table_bits)
    while table[slot] != 0 and tokens[uint64(table[slot] - 1)] != token:
        slot = (slot + uint64(1)) & uint64((1 << table_bits) - 1)
    return slot


@subroutine
def copy_distinct(source: Array, target: Array, table: Array) -> Scalar:
    """Copy the distinct tokens of `source` to `target`, index them in `table`, and return their number."""
    table_bits = compute_table_bits(source.size)
    for i in range(1 << table_bits):
        table[i] = 0
    count = uint64(0)
    for i in range(source.size):
        token = source[i]
        slot = find_slot(token, target, table, table_bits)
        if table[slot] == 0:
            target[count] = token
            count += uint64(1)
            table[slot] = count
    return int64(count)


@helper
def count_common_prefix(left: Array, right: Array) -> Scalar:
    """Return the length of the common prefix of `left` and `right`."""
    max_length = min(left.size, right.size)
    length = int64(0)
    while length < max_length and left[uint64(length)] == right[uint64(length)]:
        length += 1
    return length


@subroutine
def count_intersection(indexed: Array, table: Array, candidate: Array) -> Scalar:
    """Return the number of tokens that `candidate` shares with `indexed`, whose `table` `copy_distinct` has built."""
    table_bits = compute_table_bits(indexed.size)
    overlap = int64(0)
    index = int64(0)
    while index < candidate.size:
        slot_value = int64(table[find_slot(candidate[uint64(index)], indexed, table, table_bits)])
        index += 1
        if slot_value:
            # Similar texts share long runs of shingles, so one lookup finds a run and direct comparisons extend it.
            run_length = count_common_prefix(indexed[slot_value:], candidate[index:])
            overlap += 1 + run_length
            index += run_length
    return overlap


@subroutine
def compute_jaccard(
    query: Array, candidate: Array, indexed: Array, table: Array, is_indexed: Scalar
) -> tuple[Scalar, Scalar]:
    """Compute the Jaccard similarity of `query` and `candidate`.

    `query` is copied to `indexed` and hashed into `table`, unless `is_indexed` or one set is a prefix of the other.

    Returns:
        The similarity, and whether `query` is now indexed.
    """
    overlap = count_common_prefix(query, candidate)
    if overlap < min(query.size, candidate.size):
        if not is_indexed:
            copy_distinct(query, indexed, table)
        is_indexed = 1
        overlap += count_intersection(indexed[: query.size], table, candidate[overlap:])
    return overlap / (query.size + candidate.size - overlap), is_indexed


@score_pair.register(SetScorer)
def score_sets(scorer: SetScorer, query: Array, candidate: Array, is_loaded: Scalar) -> tuple[Scalar, Scalar]:
    """Return the Jaccard similarity of `query` and `candidate`, and whether `query` is now loaded in `scorer`."""
    return compute_jaccard(query, candidate, scorer.indexed, scorer.table, is_loaded)


@prefetch_record.register(SetScorer)
def skip_prefetch(scorer: SetScorer, values: Array, starts: Array, sizes: Array, row: Scalar) -> None:
    """Do nothing, since the filter rejects most members of a bucket of sets."""


@kernel
def deduplicate_tokens(tokens: Array, sizes: Array, table: Array) -> Scalar:
    """Remove each record's duplicates from the contiguous `tokens`, update `sizes`, and return the new total size."""
    read_start = int64(0)
    total_size = int64(0)
    for row in range(sizes.size):
        source = tokens[read_start : read_start + sizes[row]]
        read_start += sizes[row]
        sizes[row] = copy_distinct(source, tokens[total_size:], table)
        total_size += sizes[row]
    return total_size


@kernel
def merge_duplicate_tokens(tokens: Array, weights: Array, sizes: Array, table: Array) -> Scalar:
    """Deduplicate like `deduplicate_tokens`, but sum the `weights` of duplicates and skip entries of weight 0."""
    read_start = int64(0)
    total_size = int64(0)
    for row in range(sizes.size):
        table_bits = compute_table_bits(int64(sizes[row]))
        merged_tokens = tokens[total_size:]
        merged_count = int64(0)
        table[: 1 << table_bits] = 0
        for index in range(read_start, read_start + sizes[row]):
            token = tokens[index]
            weight = weights[index]
            slot = find_slot(token, merged_tokens, table, table_bits)
            if table[slot] != 0:
                weights[total_size + table[slot] - 1] += weight
            elif weight != 0:
                merged_tokens[merged_count] = token
                weights[total_size + merged_count] = weight
                merged_count += 1
                table[slot] = merged_count
        read_start += sizes[row]
        sizes[row] = merged_count
        total_size += merged_count
    return total_size


@kernel
def count_overlaps(tokens: Array, starts: Array, sizes: Array, query: Array, table: Array, overlaps: Array) -> None:
    """Write to `overlaps` the number of tokens that each set shares with `query`."""
    copy_distinct(query, query, table)
    for row in range(sizes.size):
        overlaps[row] = count_intersection(query, table, tokens[starts[row] : starts[row] + sizes[row]])


@kernel
def copy_records(values: Array, starts: Array, sizes: Array, output_starts: Array, output: Array) -> None:
    """Copy each record of `values` to `output`, at its index in `output_starts`."""
    for row in range(sizes.size):
        source = values[starts[row] : starts[row] + sizes[row]]
        target = output[output_starts[row] :]
        for i in range(source.size):
            target[i] = source[i]


@kernel
def fingerprint_sets(tokens: Array, starts: Array, sizes: Array, keys: Array) -> None:
    """Write to `keys` a 32-bit hash of each set that does not depend on the order of its tokens."""
    for row in range(sizes.size):
        token_sum = uint64(0)
        row_tokens = tokens[starts[row] : starts[row] + sizes[row]]
        for i in range(row_tokens.size):
            token_sum += row_tokens[i]
        keys[row] = mix_uint64(token_sum)


@kernel
def salt_sets(tokens: Array, starts: Array, sizes: Array, labels: Array) -> None:
    """XOR each set's tokens in place with a hash of its label, so that sets with different `labels` are disjoint."""
    for row in range(sizes.size):
        salt = mix_uint64(mix_uint64(labels[row]))  # Mixed only once, it would equal the token of a small integer.
        row_tokens = tokens[starts[row] : starts[row] + sizes[row]]
        for i in range(row_tokens.size):
            row_tokens[i] ^= salt
