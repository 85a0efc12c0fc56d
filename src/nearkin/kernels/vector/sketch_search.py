"""Best-first search of the bit-sliced sketches of a segment.

The Hamming distance between two sketches gives a probabilistic *lower bound* on the distance of their vectors: a nearer
row would have so many differing bits only with the accepted false negative rate. A query scores every row whose lower
bound is within its radius, which shrinks as its heap fills.

If the bits are hyperplanes through a center, the Hamming distance bounds an angle, which the law of cosines converts to
a distance. The rows are sliced in order of their norms, so a slice's range of norms serves for all its rows.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from nearkin.kernels.common.overloads import prefetch_record, score_pair
from nearkin.kernels.common.top_k import QueryBatch, StoredRecords, TopKCollector, collect_match, is_collectable
from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.kernels.jit.intrinsics import (
    accumulate_bit_planes,
    compare_counts,
    count_trailing_zeros,
    find_min_count,
    prefetch,
)
from nearkin.kernels.minhash.prefixes import partition_smallest
from nearkin.kernels.vector.bit_slices import SLICE_ROWS, WORD_BITS, count_plane_groups, select_planes
from nearkin.kernels.vector.scoring import VectorScorer, score_to_radius
from nearkin.types import Array, Scalar

TOO_MANY_CANDIDATES = -1
ROW_MASK = np.uint64(0xFFFFFFFF)  # a packed candidate has its row in the low half, and its lower bound in the high half
FIRST_BATCH_SIZE = 16  # candidates; each later batch adds half of the number that precede it
PREFETCH_DISTANCE = 2  # candidates
CACHE_LINE_WORDS = 8
MIN_PREFETCHING_QUERIES = 3  # a smaller block does not prefetch the next slice
TRIAL_CANDIDATES_PER_MATCH = 2
EXTRA_TRIAL_SLICES = 4


class BitSlicedSketches(NamedTuple):
    """The sketches of a segment, in the layout of `bit_slices`.

    Attributes:
        planes: One row for each slice.
        row_indices: The segment's row for each lane, across all slices.
        norm_ranges: By slice, the minimum and the maximum norm. It is empty if the sketches bound distances directly.
    """

    planes: Array
    row_indices: Array
    norm_ranges: Array


class QuerySketches(NamedTuple):
    """The sketches of some queries.

    Attributes:
        codes: By query, its sketch.
        masks: By query, the bits that count toward the Hamming distance.
        norms: By query, its distance from the center.
    """

    codes: Array
    masks: Array
    norms: Array


class ScanBuffers(NamedTuple):
    """Scratch arrays for a block of queries. A query's index in the block is its *slot*.

    Attributes:
        plane_selections: By slot, the result of `select_planes`.
        counters: By slice and slot, the bit-sliced Hamming distances.
        next_distances: By slot and slice, the minimum Hamming distance whose rows are not yet collected.
        zero_counter: A bit-sliced counter of zeros.
        lower_bounds: By slice, the lower bound for the current query's next distance.
        scratch: First the plane count of each slot, and later a copy of `lower_bounds`.
        candidates: Packed candidates; see ROW_MASK.
    """

    plane_selections: Array
    counters: Array
    next_distances: Array
    zero_counter: Array
    lower_bounds: Array
    scratch: Array
    candidates: Array


@helper
def compute_lower_bound(
    bound_table: Array, hamming_distance: Scalar, norm_ranges: Array, slice_index: Scalar, query_norm: Scalar
) -> Scalar:
    """Return the lower bound on the distance of the rows in slice `slice_index` that are at `hamming_distance`."""
    bound = bound_table[uint64(hamming_distance)]
    if norm_ranges.size == 0 or bound == np.inf:
        return bound
    # `bound` is 1 - cos(angle). Apply the law of cosines at the norm in the slice's range that minimizes the distance.
    nearest_norm = min(max(query_norm * (1 - bound), norm_ranges[slice_index, 0]), norm_ranges[slice_index, 1])
    return math.sqrt((query_norm - nearest_norm) ** 2 + 2 * query_norm * nearest_norm * bound)


@helper
def encode_distance(distance: Scalar) -> Scalar:
    """Return the high half of the bits of `distance`. That rounds it down, and preserves order."""
    return np.float64(abs(distance)).view(np.uint64) & ~ROW_MASK


@subroutine
def collect_candidates(
    radius: Scalar,
    sketches: BitSlicedSketches,
    bound_table: Array,
    query_norm: Scalar,
    slot: Scalar,
    buffers: ScanBuffers,
) -> Scalar:
    """Write to `buffers.candidates` the rows not yet collected whose lower bounds are within `radius`.

    Returns:
        Their number, or TOO_MANY_CANDIDATES if they do not fit.
    """
    count = int64(0)
    next_distances = buffers.next_distances[slot]
    for slice_index in range(next_distances.size):
        while buffers.lower_bounds[slice_index] <= radius and next_distances[slice_index] < bound_table.size - 1:
            encoded_bound = encode_distance(buffers.lower_bounds[slice_index])
            equal_masks = compare_counts(buffers.counters[slice_index, slot], next_distances[slice_index])[1]
            for word, equal_mask in enumerate(equal_masks):
                while equal_mask:
                    lane = slice_index * SLICE_ROWS + WORD_BITS * word + count_trailing_zeros(equal_mask)
                    equal_mask &= equal_mask - uint64(1)
                    if count == buffers.candidates.size:
                        return TOO_MANY_CANDIDATES
                    if lane < sketches.row_indices.size:
                        buffers.candidates[count] = encoded_bound | uint64(sketches.row_indices[lane])
                        count += 1
            next_distances[slice_index] += 1
            buffers.lower_bounds[slice_index] = compute_lower_bound(
                bound_table, next_distances[slice_index], sketches.norm_ranges, slice_index, query_norm
            )
    return count


@subroutine
def score_candidates(
    candidates: Array,
    stored: StoredRecords,
    query: Array,
    query_index: Scalar,
    scorer: VectorScorer,
    collector: TopKCollector,
) -> Scalar:
    """Score the packed `candidates` in batches of ascending lower bound, until a bound exceeds the query's radius.

    Returns:
        The number of candidates scored.
    """
    start = int64(0)
    scored_count = int64(0)
    is_loaded = int64(0)
    while start < candidates.size:
        batch = candidates[start : start + FIRST_BATCH_SIZE + start // 2]
        partition_smallest(candidates[start:], batch.size)
        for packed in batch:
            prefetch(stored.starts, packed & ROW_MASK)
            prefetch(stored.sizes, packed & ROW_MASK)
        start += batch.size
        for i in range(batch.size):
            row = int64(batch[i] & ROW_MASK)
            upcoming_row = int64(batch[min(i + PREFETCH_DISTANCE, batch.size - 1)] & ROW_MASK)
            prefetch_record(scorer, stored.values, stored.starts, stored.sizes, upcoming_row)
            encoded_bound = batch[i] & ~ROW_MASK
            if encoded_bound > encode_distance(score_to_radius(scorer.kernel_code, collector.min_scores[query_index])):
                start = candidates.size  # a batch is unsorted, so this one is still finished
            elif is_collectable(collector, query_index, stored, row):
                candidate = stored.values[stored.starts[row] : stored.starts[row] + stored.sizes[row]]
                score, is_loaded = score_pair(scorer, query, candidate, is_loaded)
                collect_match(collector, query_index, stored.first_position + row, score)
                scored_count += 1
    return scored_count


@subroutine
def choose_trial_radius(buffers: ScanBuffers, slice_count: Scalar) -> Scalar:
    """Return the smallest radius that includes the next Hamming distance of `slice_count` slices."""
    lower_bounds = buffers.scratch[: buffers.lower_bounds.size]
    radius = 0.0
    for index in range(lower_bounds.size):
        lower_bounds[index] = buffers.lower_bounds[index]
    partition_smallest(lower_bounds, slice_count)
    for index in range(slice_count):
        radius = max(radius, lower_bounds[index])
    return radius


@kernel
def search_bit_slices(
    stored: StoredRecords,
    sketches: BitSlicedSketches,
    bound_table: Array,
    queries: QueryBatch,
    query_sketches: QuerySketches,
    query_indices: Array,
    scorer: VectorScorer,
    buffers: ScanBuffers,
    collector: TopKCollector,
    scored_counts: Array,
) -> None:
    """Search one segment for a block of queries.

    Args:
        stored: The segment's vectors.
        sketches: Their sketches.
        bound_table: By Hamming distance, the lower bound on the distance or on 1 - cos(angle). It ends with infinity.
        queries: The vectors of all queries.
        query_sketches: Their sketches.
        query_indices: The queries of this block.
        scorer: This thread's scorer.
        buffers: This thread's scratch.
        collector: Receives the matches.
        scored_counts: By query, incremented for each row scored, or set to TOO_MANY_CANDIDATES if the sketches
            exclude too few rows.
    """
    k = 0 if collector.is_earliest else collector.scores.shape[1]
    block_size = query_indices.size

    # Compute all the Hamming distances, a slice at a time. Each query prefetches an equal part of the next slice.
    plane_counts = buffers.scratch
    for slot, query_index in enumerate(query_indices):
        plane_counts[slot] = select_planes(
            query_sketches.codes[query_index], query_sketches.masks[query_index], buffers.plane_selections[slot]
        )
    prefetch_word_count = sketches.planes.shape[1] // block_size if block_size >= MIN_PREFETCHING_QUERIES else 0
    for slice_index in range(sketches.planes.shape[0]):
        planes = sketches.planes[slice_index]
        for slot in range(block_size):
            for word in range(0, prefetch_word_count, CACHE_LINE_WORDS):
                prefetch(planes, planes.size + slot * prefetch_word_count + word)
            group_count = count_plane_groups(plane_counts[slot])
            counter = buffers.counters[slice_index, slot]
            accumulate_bit_planes(planes, buffers.plane_selections[slot], group_count, buffers.zero_counter, counter)
        for slot in range(block_size):  # in a separate loop, these long dependency chains overlap
            buffers.next_distances[slot, slice_index] = find_min_count(buffers.counters[slice_index, slot])

    # Search with growing radii. The trial passes fill the heap with likely rows, so that the last has a small radius.
    for slot, query_index in enumerate(query_indices):
        query = queries.values[queries.starts[query_index] : queries.starts[query_index] + queries.sizes[query_index]]
        next_distances = buffers.next_distances[slot]
        query_norm = query_sketches.norms[query_index]
        for slice_index in range(next_distances.size):
            buffers.lower_bounds[slice_index] = compute_lower_bound(
                bound_table, next_distances[slice_index], sketches.norm_ranges, slice_index, query_norm
            )
        collected_count = int64(0)  # plus one for each pass
        trial_radius = 0.0
        needs_midpoint_pass = int64(k > 0)
        is_last_pass = False
        while not is_last_pass:
            radius = score_to_radius(scorer.kernel_code, collector.min_scores[query_index])
            if k and (collected_count < TRIAL_CANDIDATES_PER_MATCH * k or collector.scores[query_index, 0] == -np.inf):
                slice_count = min(TRIAL_CANDIDATES_PER_MATCH * k + EXTRA_TRIAL_SLICES, next_distances.size)
                trial_radius = choose_trial_radius(buffers, slice_count)
            else:
                trial_radius = (trial_radius + radius) / 2 if needs_midpoint_pass else radius
                needs_midpoint_pass = int64(0)
            is_last_pass = not trial_radius < radius
            pass_radius = radius if is_last_pass else trial_radius
            count = collect_candidates(pass_radius, sketches, bound_table, query_norm, slot, buffers)
            if count == TOO_MANY_CANDIDATES:
                scored_counts[query_index] = TOO_MANY_CANDIDATES
                break
            candidates = buffers.candidates[:count]
            scored_counts[query_index] += score_candidates(candidates, stored, query, query_index, scorer, collector)
            collected_count += count + 1
