"""Candidate generation by exhaustive scan: a chunk of rows against all earlier rows, which are called columns here."""

from typing import NamedTuple

from numba import uint64

from nearkin.kernels.common.buckets import END_OF_LIST
from nearkin.kernels.jit.decorators import helper, kernel
from nearkin.kernels.jit.float_intrinsics import PANEL_LANES, mask_lanes_at_least
from nearkin.kernels.jit.intrinsics import (
    PLANE_WORDS,
    accumulate_bit_planes,
    atomic_load,
    compare_counts,
    count_trailing_zeros,
)
from nearkin.kernels.vector.bit_slices import SLICE_ROWS, WORD_BITS, count_plane_groups, select_planes
from nearkin.kernels.vector.code_filter import HammingFilter
from nearkin.kernels.vector.panels import AffineTransform, compute_block_sums, compute_min_sum, transform_rows
from nearkin.kernels.vector.scoring import VectorScorer, score_to_radius
from nearkin.types import Array, Scalar

COLUMNS_PER_BLOCK = 128  # the columns whose sums are in memory at once

# The rows of `BitSliceBuffers.bit_patterns`.
CODE = 0
SELECTED_BITS = 1
VALID_BITS = 2


class CandidateLists(NamedTuple):
    """The output of a scan. Each array is indexed by the row's index in the chunk.

    Attributes:
        candidates: The row's candidates in ascending order, terminated by END_OF_LIST.
        counts: The number of its candidates.
        range_starts: The first column with which it is compared.
        range_stops: The exclusive last column. If the list fills, this is lowered to the first that did not fit.
    """

    candidates: Array
    counts: Array
    range_starts: Array
    range_stops: Array


class BitSliceBuffers(NamedTuple):
    """Scratch arrays for `find_bit_sliced_candidates`.

    Attributes:
        bit_patterns: Three rows of words: a code, the bits to select from it, and a mask of all of a code's bits.
        plane_selections: The result of `select_planes` for each row of the chunk, and for one extra row.
        plane_counts: The number of planes in each selection, which for a row of the chunk is its number of zeros.
        counters: Three zeroed bit-sliced counters, each with an extra digit.
    """

    bit_patterns: Array
    plane_selections: Array
    plane_counts: Array
    counters: Array


@helper
def append_candidates(lists: CandidateLists, index: Scalar, first_column: Scalar, passing_mask: Scalar) -> None:
    """Append the column `first_column + bit` to the list at `index`, for each set bit of `passing_mask`."""
    candidates = lists.candidates[index]
    count = lists.counts[index]
    while passing_mask:
        column = first_column + count_trailing_zeros(passing_mask)
        passing_mask &= passing_mask - uint64(1)
        if lists.range_starts[index] <= column < lists.range_stops[index]:
            if count == candidates.size - 1:
                lists.range_stops[index] = column
            else:
                candidates[count] = column
                count += 1
    candidates[count] = END_OF_LIST
    lists.counts[index] = count


@helper
def has_remaining_columns(lists: CandidateLists, column: Scalar, cancel_flag: Array) -> Scalar:
    """Return whether any row's range extends beyond `column`, and `cancel_flag` is not set."""
    is_in_range = False
    for range_stop in lists.range_stops:
        is_in_range |= column < range_stop
    return is_in_range and not atomic_load(cancel_flag, 0)


@kernel
def find_dense_candidates(
    values: Array,
    starts: Array,
    sizes: Array,
    scorer: VectorScorer,
    transform: AffineTransform,
    threshold: float,
    relative_error: float,
    panels: Array,
    column_min_sums: Array,
    column: int,
    transformed_rows: Array,
    row_min_sums: Array,
    sums: Array,
    cancel_flag: Array,
    lists: CandidateLists,
) -> None:
    """Append to `lists` the columns of `panels` that may meet `threshold`. There are no false negatives.

    The scan starts at `column`, a multiple of COLUMNS_PER_BLOCK. `transformed_rows`, `row_min_sums` and `sums` are
    scratch.
    """
    norms = row_min_sums  # each is converted in place
    transform_rows(values, starts, sizes, scorer, transform, transformed_rows, norms)
    radius = score_to_radius(scorer.kernel_code, threshold) * transform.scale
    for index in range(sizes.size):
        norm = norms[index] * transform.scale
        row_min_sums[index] = compute_min_sum(scorer.kernel_code, norm, radius, relative_error)
    while has_remaining_columns(lists, column, cancel_flag):
        block_panels = panels[column // PANEL_LANES : (column + COLUMNS_PER_BLOCK) // PANEL_LANES]
        compute_block_sums(transformed_rows, sizes.size, block_panels, scorer.kernel_code, sums, COLUMNS_PER_BLOCK)
        for index in range(sizes.size):
            for lane in range(0, COLUMNS_PER_BLOCK, WORD_BITS):
                passing_mask = mask_lanes_at_least(
                    sums, index * COLUMNS_PER_BLOCK + lane, column_min_sums, column + lane, row_min_sums[index]
                )
                if passing_mask:
                    append_candidates(lists, index, column + lane, passing_mask)
        column += COLUMNS_PER_BLOCK


@kernel
def find_bit_sliced_candidates(
    rows: Array,
    codes: HammingFilter,
    slices: Array,
    column: int,
    buffers: BitSliceBuffers,
    cancel_flag: Array,
    lists: CandidateLists,
) -> None:
    """Append to `lists` the columns of `slices` that may be within `codes.max_hamming_distance` of each of `rows`.

    The scan starts at `column`, a multiple of SLICE_ROWS.

    If a row has z zeros, and a column has w zeros and c ones at those z positions, their distance is 2c + w - z. So it
    suffices to count c on about half of the planes, starting from w / 2. Rounding that down passes a few extra
    candidates, which verification rejects.
    """
    patterns, plane_selections, plane_counts, counters = buffers
    zero_counter = counters[0]
    column_zero_counts = counters[1]
    counter = counters[2, :-PLANE_WORDS]
    # The extra row is all ones, so its distance from a column is the column's number of zeros.
    for index in range(rows.size + 1):
        for word in range(codes.width):
            is_row = index < rows.size
            patterns[CODE, word] = codes.words[rows[index] * codes.width + word] if is_row else ~uint64(0)
            patterns[SELECTED_BITS, word] = (
                patterns[VALID_BITS, word] & ~patterns[CODE, word] if is_row else patterns[VALID_BITS, word]
            )
        plane_counts[index] = select_planes(patterns[CODE], patterns[SELECTED_BITS], plane_selections[index])
    while has_remaining_columns(lists, column, cancel_flag):
        planes = slices[column // SLICE_ROWS]
        group_count = count_plane_groups(plane_counts[rows.size])
        accumulate_bit_planes(planes, plane_selections[rows.size], group_count, zero_counter, column_zero_counts)
        for index in range(rows.size):
            max_count = (codes.max_hamming_distance + plane_counts[index]) >> 1
            if column >= lists.range_stops[index]:
                continue
            group_count = count_plane_groups(plane_counts[index])
            half_zero_counts = column_zero_counts[PLANE_WORDS:]  # without the lowest digit
            accumulate_bit_planes(planes, plane_selections[index], group_count, half_zero_counts, counter)
            for word, passing_mask in enumerate(compare_counts(counter, max_count)[0]):
                if passing_mask:
                    append_candidates(lists, index, column + WORD_BITS * word, passing_mask)
        column += SLICE_ROWS
