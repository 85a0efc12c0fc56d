"""Buckets: runs of equal keys among sorted entries.

An entry is 64 bits: from the top, a 32-bit key, PROBE_ONLY_FLAG, and a 31-bit row. Two rows of a bucket are candidates
unless both are probe-only. Only prefix filtering sets that flag, for a token in a row's probing prefix that is not in
its indexing prefix.

In `members`, a bucket is two ascending lists of rows, each terminated by END_OF_LIST: the indexed rows, and then the
probe-only rows.
"""

import numpy as np
from numba import int64, uint64

from nearkin.kernels.jit.decorators import helper, kernel
from nearkin.types import Array, Scalar

KEY_SHIFT = 32
PROBE_ONLY_FLAG = np.uint64(1 << 31)
# It exceeds every row, so a scan for earlier rows stops at it. It is also the mask of an entry's row bits.
END_OF_LIST = (1 << 31) - 1
MAX_CANDIDATE_COUNT = 1 << 29  # where a row's candidate count saturates


@helper
def pack_entry(key: Scalar, row: Scalar) -> Scalar:
    """Return the entry for the 32-bit `key` and `row`."""
    return uint64(key) << uint64(KEY_SHIFT) | uint64(row)


@kernel
def pack_entries(keys: Array, entries: Array) -> None:
    """Write to `entries` the entry of each row, given the rows' `keys`."""
    for row in range(keys.size):
        entries[row] = pack_entry(keys[row], row)


@kernel
def collect_buckets(entries: Array, members: Array) -> Scalar:
    """Write to `members` the buckets of the sorted `entries` that contain a candidate pair.

    Returns:
        The number of elements written, which is at most twice the size of `entries`.
    """
    size = int64(0)
    start = int64(0)
    for stop in range(1, entries.size + 1):
        if stop < entries.size and (entries[uint64(stop)] ^ entries[uint64(start)]) >> uint64(KEY_SHIFT) == 0:
            continue
        if stop - start > 1 and not entries[start] & PROBE_ONLY_FLAG:
            for flag in (uint64(0), PROBE_ONLY_FLAG):
                while start < stop and entries[start] & PROBE_ONLY_FLAG == flag:
                    members[size] = entries[start] & uint64(END_OF_LIST)
                    size += 1
                    start += 1
                members[size] = END_OF_LIST
                size += 1
        start = stop
    return size


@helper
def find_bucket_lists(members: Array, bucket_start: Scalar) -> tuple[Scalar, Scalar]:
    """Return the start of the probe-only list, and the index of its terminator, for the bucket at `bucket_start`."""
    probe_start = bucket_start + 1
    while members[probe_start - 1] != END_OF_LIST:
        probe_start += 1
    probe_stop = probe_start
    while members[probe_stop] != END_OF_LIST:
        probe_stop += 1
    return probe_start, probe_stop


@kernel
def build_postings(
    members: Array,
    first_row: int,
    row_count: int,
    candidate_stop: int,
    posting_offsets: Array,
    posting_counts: Array,
    postings: Array,
    candidate_counts: Array,
) -> None:
    """Find, for each row in a range, the lists in `members` that contain an earlier candidate for it.

    Call it twice: first with an empty `postings`, to count them, and then to write them.

    Args:
        members: The buckets.
        first_row: The first row of the range.
        row_count: The number of rows in the range.
        candidate_stop: Only rows below this are candidates.
        posting_offsets: For each row, the start of its postings. Only the second call reads it.
        posting_counts: For each row, incremented once per posting.
        postings: Receives the index in `members` at which each list starts.
        candidate_counts: For each row, the first call adds an upper bound on its number of candidates.
    """
    bucket_start = int64(0)
    while bucket_start < members.size:
        probe_start, probe_stop = find_bucket_lists(members, bucket_start)
        for index in range(bucket_start, probe_stop):
            row = members[index]
            if uint64(row - first_row) >= uint64(row_count):  # This also skips the terminator.
                continue
            if postings.size == 0:
                indexed_count = min(index - bucket_start, probe_start - bucket_start, candidate_stop)
                probe_only_count = probe_stop - probe_start if index < probe_start else 0
                added_count = indexed_count + probe_only_count
                candidate_counts[row] = min(candidate_counts[row] + added_count, MAX_CANDIDATE_COUNT)
            for list_start in (bucket_start, probe_start):
                # Only an indexed row reads the probe-only list.
                if members[list_start] < min(row, candidate_stop) and (
                    list_start == bucket_start or index < probe_start
                ):
                    if postings.size:
                        postings[posting_offsets[row] + posting_counts[row]] = list_start
                    posting_counts[row] += 1
        bucket_start = probe_stop + 1


@kernel
def argsort_labels(labels: Array, cursors: Array, order: Array) -> None:
    """Write to `order` the stable counting sort of `labels`. `cursors` has each label's start, and is advanced."""
    for index in range(labels.size):
        order[cursors[labels[index]]] = index
        cursors[labels[index]] += 1
