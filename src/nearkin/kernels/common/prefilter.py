"""The sketch filter inside large buckets, which contain many rows of which few match.

With a bucket's sketches transposed into contiguous tiles, a comparison costs a fifth of what it does in verification.
A row with few passing candidates gets a bucket of its own, with those candidates as the probe-only list. A row that
overflows the limit on candidates is in a cluster, which verification traverses without listing its pairs, so that row
stays in the original bucket.
"""

from typing import Any, NamedTuple

from numba import int64, uint64

from nearkin.kernels.common.buckets import END_OF_LIST, find_bucket_lists
from nearkin.kernels.common.overloads import get_common_width, locate_sketch, recheck_pair
from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.kernels.jit.intrinsics import TILE_LANES, atomic_load, count_trailing_zeros, mask_passing_lanes, prefetch
from nearkin.types import Array, Scalar

PREFETCH_DISTANCE = 16  # members between prefetching a sketch and packing it into a tile
OVERFLOW = -1

# A row's own bucket is: the row, END_OF_LIST, its candidates, END_OF_LIST.
ROW_BUCKET_HEADER_SIZE = 2
ROW_BUCKET_OVERHEAD = 3


class PrefilterParameters(NamedTuple):
    """The settings and scratch arrays of `prefilter_buckets`.

    Attributes:
        first_row: Only rows from this one on have candidates.
        candidate_stop: Only rows below this one are candidates.
        min_bucket_size: Smaller buckets are not filtered.
        max_candidates: A row overflows if more candidates than this pass the filter.
        tiles: Scratch for the sketches of one bucket.
        has_overflowed: Scratch for one flag per member of a bucket.
        cancel_flag: Once it is set, no more rows are compared.
    """

    first_row: int
    candidate_stop: int
    min_bucket_size: int
    max_candidates: int
    tiles: Array
    has_overflowed: Array
    cancel_flag: Array


@helper
def pack_tiles(members: Array, count: Scalar, sketches: Any, width: Scalar, tiles: Array) -> None:
    """Pack `count` `members` into `tiles` of TILE_LANES columns. A column is `width` sketch words and an allowance."""
    for i in range(count):
        upcoming_member = members[uint64(min(i + PREFETCH_DISTANCE, members.size - 1))]
        prefetch_row = upcoming_member if upcoming_member != END_OF_LIST else members[0]
        prefetch(sketches.words, locate_sketch(sketches, prefetch_row, width)[0])
        column_start = (i & -TILE_LANES) * width + i
        sketch_start, allowance = locate_sketch(sketches, members[i], width)
        for word in range(width):
            tiles[uint64(column_start + word * TILE_LANES)] = sketches.words[uint64(sketch_start + word)]
        tiles[uint64(column_start + width * TILE_LANES)] = allowance


@helper
def list_passing_candidates(
    row: Scalar, candidates: Array, sketches: Any, width: Scalar, parameters: PrefilterParameters, output: Array
) -> Scalar:
    """Write to `output` the `candidates` that pass the filter with `row`. They must be the first columns of the tiles.

    Returns:
        The number written, or OVERFLOW if more than `parameters.max_candidates` pass or `output` is full.
    """
    sketch_start, allowance = locate_sketch(sketches, row, width)
    passing_count = int64(0)
    output_count = int64(0)
    for start in range(0, candidates.size, TILE_LANES):
        mask = mask_passing_lanes(parameters.tiles, start * (width + 1), sketches.words, sketch_start, width, allowance)
        mask &= (uint64(1) << uint64(min(candidates.size - start, TILE_LANES))) - uint64(1)
        while mask:
            candidate = candidates[start + count_trailing_zeros(mask)]
            mask &= mask - uint64(1)
            passes, is_listed = recheck_pair(sketches, row, candidate)
            passing_count += passes
            if passing_count > parameters.max_candidates or output_count == output.size:
                return OVERFLOW
            output[output_count] = candidate
            output_count += is_listed
    return output_count


@subroutine
def prefilter_bucket(
    members: Array, count: Scalar, sketches: Any, parameters: PrefilterParameters, output: Array
) -> tuple[Scalar, Scalar]:
    """Write to `output`, while it has capacity, a bucket for each of the first `count` `members` that has candidates.

    Returns:
        The number of elements written, and the number of rows flagged in `parameters.has_overflowed`.
    """
    width = get_common_width(sketches, members[:count])
    pack_tiles(members, count, sketches, width, parameters.tiles)
    size = int64(0)
    candidate_count = int64(0)
    overflow_count = int64(0)
    for i in range(count):
        row = members[i]
        listed_count = int64(0)
        if row >= parameters.first_row and candidate_count and not atomic_load(parameters.cancel_flag, 0):
            listed_count = list_passing_candidates(
                row, members[:candidate_count], sketches, width, parameters, output[size + ROW_BUCKET_HEADER_SIZE : -1]
            )
        if listed_count > 0:
            output[size] = row
            output[size + 1] = END_OF_LIST
            output[size + ROW_BUCKET_HEADER_SIZE + listed_count] = END_OF_LIST
            size += listed_count + ROW_BUCKET_OVERHEAD
        parameters.has_overflowed[i] = listed_count < 0
        overflow_count += listed_count < 0
        candidate_count += row < parameters.candidate_stop
    return size, overflow_count


@kernel
def prefilter_buckets(members: Array, sketches: Any, parameters: PrefilterParameters, output: Array) -> Scalar:
    """Copy the buckets in `members` to `output`, and replace each large one with the result of filtering it.

    `output` must be at least as large as `members`. A bucket with probe-only rows is copied unchanged.

    Returns:
        The number of elements written.
    """
    size = int64(0)
    bucket_start = int64(0)
    while bucket_start < members.size:
        probe_start, probe_stop = find_bucket_lists(members, bucket_start)
        count = probe_start - 1 - bucket_start
        if count < parameters.min_bucket_size or probe_start < probe_stop:
            for i in range(probe_stop + 1 - bucket_start):
                output[size + i] = members[bucket_start + i]
            size += probe_stop + 1 - bucket_start
        else:
            # Reserve enough capacity to copy this bucket and all later ones unchanged.
            spare_output = output[size : output.size - (members.size - bucket_start)]
            written_count, overflow_count = prefilter_bucket(
                members[bucket_start:], count, sketches, parameters, spare_output
            )
            size += written_count
            # If any row overflowed, keep the bucket: those rows are its indexed list, and the others are probe-only.
            for is_indexed in range(1, -1 if overflow_count else 1, -1):
                for i in range(count):
                    output[size] = members[bucket_start + i]
                    size += parameters.has_overflowed[i] == is_indexed
                output[size] = END_OF_LIST
                size += 1
        bucket_start = probe_stop + 1
    return size
