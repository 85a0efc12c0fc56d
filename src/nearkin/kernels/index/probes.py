"""Finding and reading a query's buckets in sorted tables of entries."""

from numba import int64, uint64

from nearkin.kernels.common.buckets import END_OF_LIST, KEY_SHIFT
from nearkin.kernels.common.galloping import gallop_forward, gallop_outward
from nearkin.kernels.common.hashing import mix_uint64
from nearkin.kernels.common.sets import copy_distinct
from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.types import Array, Scalar

INTERPOLATION_STEPS = 2
LOW_BITS_MASK = (1 << KEY_SHIFT) - 1  # the bits of an entry below its key


@helper
def interpolate_index(entries: Array, key: Scalar) -> Scalar:
    """Estimate the index of the 32-bit `key` in `entries`, assuming that the keys are uniformly distributed."""
    return int64(uint64(key) * uint64(entries.size) >> uint64(32))


@helper
def find_key_range_near(entries: Array, first_key: Scalar, last_key: Scalar, hint: Scalar) -> tuple[Scalar, Scalar]:
    """Return the start and stop of the `entries` with keys in [`first_key`, `last_key`], by galloping from `hint`."""
    start = gallop_outward(entries, hint, uint64(first_key) << uint64(KEY_SHIFT))
    stop = gallop_forward(entries, start, entries.size, uint64(last_key) << uint64(KEY_SHIFT) | uint64(LOW_BITS_MASK))
    return start, stop


@subroutine
def find_key_range(entries: Array, first_key: Scalar, last_key: Scalar) -> tuple[Scalar, Scalar]:
    """Return the start and stop of the `entries` with keys in [`first_key`, `last_key`], by interpolation search."""
    target_estimate = interpolate_index(entries, first_key)
    hint = target_estimate
    for _ in range(INTERPOLATION_STEPS if entries.size else 0):
        hint_estimate = interpolate_index(entries, entries[hint] >> uint64(KEY_SHIFT))
        hint = min(max(hint + target_estimate - hint_estimate, 0), entries.size - 1)
    return find_key_range_near(entries, first_key, last_key, hint)


@kernel
def read_buckets(entries: Array, spans: Array, row_tokens: Array, hash_table: Array, rows: Array) -> Scalar:
    """Read one bucket from each table in turn, and deduplicate their rows.

    Args:
        entries: The sorted entries, with one row for each table.
        spans: The start and the stop of the bucket in each table.
        row_tokens: Scratch. Its size is the number of entries to read, and must not exceed the buckets' total.
        hash_table: Scratch for deduplicating `row_tokens`.
        rows: Receives the distinct rows, in order of first appearance.

    Returns:
        The number of distinct rows.
    """
    count = int64(0)
    for table in range(spans.shape[0]):
        start = spans[table, 0]
        for index in range(start, min(spans[table, 1], start + row_tokens.size - count)):
            row = entries[table, index] & uint64(END_OF_LIST)
            row_tokens[count] = mix_uint64(row) << uint64(32) | row  # The hash table uses a token's high bits.
            count += 1
    distinct_count = copy_distinct(row_tokens, row_tokens, hash_table)
    for i in range(distinct_count):
        rows[i] = row_tokens[i] & uint64(END_OF_LIST)
    return distinct_count
