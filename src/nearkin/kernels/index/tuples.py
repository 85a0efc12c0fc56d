"""Assigning a unique 32-bit table key to each distinct tuple of hashes.

A tuple's key is its digest or, if another tuple has that key, the next free one, as in linear probing. Two different
tuples therefore never share a bucket. A table's tuple is the given `columns` of a row of `hashes`. A negative column is
padding, and is ignored.
"""

from numba import int64, uint32, uint64

from nearkin.kernels.common.buckets import END_OF_LIST, KEY_SHIFT, pack_entry
from nearkin.kernels.common.hashing import extend_digest
from nearkin.kernels.index.probes import find_key_range
from nearkin.kernels.jit.decorators import helper, kernel
from nearkin.types import Array, Scalar


@helper
def digest_tuple(hashes: Array, columns: Array) -> Scalar:
    """Return the 32-bit digest of the `columns` of one row of `hashes`."""
    state = uint64(0)
    for i in range(columns.size):
        if columns[i] >= 0:
            state = extend_digest(state, hashes[uint64(columns[i])])
    return state >> uint64(32)


@helper
def is_same_tuple(left: Array, right: Array, columns: Array) -> Scalar:
    """Return whether the rows of hashes `left` and `right` are equal in `columns`."""
    difference_count = 0
    for column in columns:
        difference_count += column >= 0 and left[column] != right[column]
    return difference_count == 0


@kernel
def digest_tuples(hashes: Array, columns: Array, entries: Array) -> None:
    """Write to `entries` an entry for each row of `hashes`, keyed by the digest of its `columns`."""
    for row in range(entries.size):
        entries[row] = pack_entry(digest_tuple(hashes[row], columns), row)


@kernel
def renumber_collisions(hashes: Array, columns: Array, entries: Array) -> Scalar:
    """Increment the key of each of the sorted `entries` whose tuple differs from the first tuple with that key.

    Returns:
        The number of entries changed. Unless it is 0, the caller must sort them and call this again.
    """
    changed_count = int64(0)
    run_start = int64(0)
    for index in range(1, entries.size):
        if (entries[index] ^ entries[run_start]) >> uint64(KEY_SHIFT):
            run_start = index
            continue
        row = entries[index] & uint64(END_OF_LIST)
        first_row = entries[run_start] & uint64(END_OF_LIST)
        if not is_same_tuple(hashes[row], hashes[first_row], columns):
            entries[index] += uint64(1) << uint64(KEY_SHIFT)
            changed_count += 1
    return changed_count


@kernel
def find_tuples(hashes: Array, columns: Array, entries: Array, query: Array, spans: Array) -> None:
    """Write to `spans` the start and stop of the bucket of `query` in each table of `entries`. It may be empty."""
    for table in range(columns.shape[0]):
        key = uint32(digest_tuple(query, columns[table]))
        while True:
            start, stop = find_key_range(entries[table], key, key)
            if start == stop:
                break
            first_row = entries[table, start] & uint64(END_OF_LIST)
            if is_same_tuple(hashes[first_row], query, columns[table]):
                break
            key = uint32(key + uint32(1))
        spans[table, 0] = start
        spans[table, 1] = stop
