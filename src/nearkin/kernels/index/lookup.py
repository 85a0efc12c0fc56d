"""Finding a query's matches in an index's segments by probing the hash tables."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from nearkin.kernels.common.buckets import END_OF_LIST, KEY_SHIFT
from nearkin.kernels.common.overloads import score_pair
from nearkin.kernels.common.sets import SetScorer
from nearkin.kernels.common.verification import Matches
from nearkin.kernels.index.probes import find_key_range, find_key_range_near, interpolate_index
from nearkin.kernels.index.segments import (
    DAMAGED,
    DELETED_COUNT,
    ENTRIES,
    FIRST_POSITION,
    SEGMENT_ROW_COUNT,
    SKETCH_OFFSETS,
    SKETCHES,
    TOKEN_OFFSETS,
    TOKENS,
    get_row_span,
    is_deleted,
)
from nearkin.kernels.jit.decorators import OverloadedHelper, kernel
from nearkin.kernels.jit.intrinsics import count_differing_bits, get_uint64_array, prefetch
from nearkin.kernels.minhash.parity_sketches import choose_sketch_width, fill_block, passes_parity_filter
from nearkin.kernels.vector.scoring import VectorScorer
from nearkin.types import Array, Scalar

# The collect modes, which determine the rows that `probe_tables` outputs.
COLLECT_MATCHES = 0
COLLECT_EARLIEST = 1  # only matches at decreasing positions, so the last one is the earliest
COLLECT_CANDIDATES = 2  # every row visited. One that the filter rejects has FILTERED_SCORE.

# Indices into a query's counters.
TOTAL_COUNTER = 0  # the entries in its buckets
SCANNED_COUNTER = 1  # the entries read
VERIFIED_COUNTER = 2  # the distinct rows passed to `score_row`

UNLIMITED = -1
ABANDONED = -1
FILTERED_SCORE = -np.inf


class ProbeParameters(NamedTuple):
    """The settings of `probe_tables`. Each limit may be UNLIMITED.

    Attributes:
        table_count: The number of hash tables to probe.
        ignored_key_bits: The number of low bits of a key that need not be equal.
        threshold: The lowest internal score of a match.
        perfect_score: The score of an exact duplicate.
        collect_mode: COLLECT_MATCHES, COLLECT_EARLIEST or COLLECT_CANDIDATES.
        budget: The maximum number of entries to read for a query.
        max_matches: The number that the caller will keep. After that many exact duplicates, later rows are skipped.
        max_total_entries: A query whose buckets have more entries outputs nothing, and its total is ABANDONED.
    """

    table_count: int
    ignored_key_bits: int
    threshold: float
    perfect_score: float
    collect_mode: int = COLLECT_MATCHES
    budget: int = UNLIMITED
    max_matches: int = UNLIMITED
    max_total_entries: int = UNLIMITED

    @property
    def collects_all_matches(self) -> bool:
        """Whether nothing bounds the number of matches that the caller keeps."""
        return self.max_matches == UNLIMITED and self.collect_mode != COLLECT_EARLIEST


class VisitedTable(NamedTuple):
    """A set of visited positions that is cleared in constant time, by advancing the epoch.

    Attributes:
        epochs: For each position, the epoch in which it was last visited.
        current_epoch: One element, which is incremented for each query.
    """

    epochs: Array
    current_epoch: Array


class SetQueryContext(NamedTuple):
    """The state for querying an index of sets.

    Attributes:
        slack: The `slack` of the parity filter. See `ParitySketches`.
        density: The `density` of the parity sketches.
        sketch: Scratch for the current query's sketch.
        scorer: Scratch for exact scoring.
    """

    slack: int
    density: int
    sketch: Array
    scorer: SetScorer


class VectorQueryContext(NamedTuple):
    """The state for querying an index of vectors or binary codes.

    Attributes:
        scorer: Scratch for exact scoring.
        row_words: The number of words in a stored row, or 0 for sparse vectors.
        bucket_hints: Scratch for the approximate start of each bucket, by segment and probe.
        codes: The sketch of each query. It has no columns for binary codes, which need no filter.
        max_hamming_distances: For each query, the largest distance between sketches that passes the filter.
        min_scores: For each query, the lowest score to report.
    """

    scorer: VectorScorer
    row_words: int
    bucket_hints: Array
    codes: Array
    max_hamming_distances: Array
    min_scores: Array


@OverloadedHelper
def begin_query(context: Any, record: Array, segment_table: Array, keys: Array, parameters: ProbeParameters) -> Any:
    """Prepare `context` for the query `record`, whose key for each probe is in `keys`."""


@OverloadedHelper
def find_bucket(
    context: Any, entries: Array, segment_index: Scalar, probe: Scalar, first_key: Scalar, last_key: Scalar
) -> Any:
    """Return the start and stop of the keys in [`first_key`, `last_key`] in `entries`, the table that `probe` reads."""


@OverloadedHelper
def score_row(context: Any, segment: Array, row: Scalar, query: Scalar, record: Array, is_loaded: Scalar) -> Any:
    """Filter `row` of `segment`, and score it against `record`, the query with the index `query`.

    Returns:
        What `score_pair` does. The score is FILTERED_SCORE if the filter rejects the row, and NaN if it is corrupt.
    """


@begin_query.register(SetQueryContext)
def begin_set_query(
    context: SetQueryContext, record: Array, segment_table: Array, keys: Array, parameters: ProbeParameters
) -> None:
    """Prefetch the buckets of `keys`, and compute the parity sketch of `record`."""
    # The first segment is the largest, and so the least likely to be in the CPU cache.
    for probe in range(keys.size):
        row_count = segment_table[0, SEGMENT_ROW_COUNT]
        entries = get_uint64_array(segment_table[0], ENTRIES)[probe * row_count :][:row_count]
        prefetch(entries, interpolate_index(entries, keys[probe]))
    fill_block(record, choose_sketch_width(record.size, context.density), context.sketch)


@find_bucket.register(SetQueryContext)
def find_set_bucket(
    context: SetQueryContext, entries: Array, segment_index: Scalar, probe: Scalar, first_key: Scalar, last_key: Scalar
) -> Any:
    """Find the bucket by interpolation search, since the keys of sets are uniformly distributed."""
    return find_key_range(entries, first_key, last_key)


@score_row.register(SetQueryContext)
def score_set_row(
    context: SetQueryContext, segment: Array, row: Scalar, query: Scalar, record: Array, is_loaded: Scalar
) -> Any:
    """Validate the offsets of `row`, apply the parity filter, and compute its Jaccard similarity to `record`."""
    start, stop = get_row_span(segment, TOKEN_OFFSETS, row)
    sketch_start, sketch_stop = get_row_span(segment, SKETCH_OFFSETS, row)
    size = stop - start
    sketches = get_uint64_array(segment, SKETCHES)
    if stop == DAMAGED or sketch_stop - sketch_start != 2 * choose_sketch_width(size, context.density):
        return np.nan, is_loaded
    if not passes_parity_filter(
        context.sketch, 0, record.size, sketches, sketch_start, size, context.density, context.slack
    ):
        return FILTERED_SCORE, is_loaded
    return score_pair(context.scorer, record, get_uint64_array(segment, TOKENS)[start:stop], is_loaded)


@begin_query.register(VectorQueryContext)
def begin_vector_query(
    context: VectorQueryContext, record: Array, segment_table: Array, keys: Array, parameters: ProbeParameters
) -> None:
    """Fill `context.bucket_hints` by a binary search for each of `keys`.

    These keys are sketch bits, which are too skewed for interpolation search. The searches advance in lockstep, so that
    their cache misses overlap.
    """
    ignored_mask = (uint64(1) << uint64(parameters.ignored_key_bits)) - uint64(1)
    for segment_index in range(segment_table.shape[0]):
        entries = get_uint64_array(segment_table[segment_index], ENTRIES)
        row_count = segment_table[segment_index, SEGMENT_ROW_COUNT]
        hints = context.bucket_hints[segment_index]
        for probe in range(keys.size):
            hints[probe] = probe % parameters.table_count * row_count
        range_size = row_count
        while range_size > 1:
            half_size = range_size >> 1
            range_size -= half_size
            for probe in range(keys.size):
                middle_entry = entries[uint64(hints[probe] + half_size)]
                is_below = middle_entry < (keys[probe] & ~ignored_mask) << uint64(KEY_SHIFT)
                hints[probe] += half_size * is_below
                prefetch(entries, hints[probe] + (range_size >> 1))
        for probe in range(keys.size):  # Make each hint relative to its table.
            hints[probe] -= probe % parameters.table_count * row_count


@find_bucket.register(VectorQueryContext)
def find_vector_bucket(
    context: VectorQueryContext,
    entries: Array,
    segment_index: Scalar,
    probe: Scalar,
    first_key: Scalar,
    last_key: Scalar,
) -> Any:
    """Find the bucket by galloping from the hint that `begin_vector_query` stored."""
    return find_key_range_near(entries, first_key, last_key, context.bucket_hints[segment_index, probe])


@score_row.register(VectorQueryContext)
def score_vector_row(
    context: VectorQueryContext, segment: Array, row: Scalar, query: Scalar, record: Array, is_loaded: Scalar
) -> Any:
    """Apply the Hamming filter to `row`, validate its offsets, and compute its score against `record`."""
    width = context.codes.shape[1]
    stride = width + 1
    sketches = get_uint64_array(segment, SKETCHES)
    if width and (row + 1) * stride > sketches.size:
        return np.nan, is_loaded
    hamming_distance = count_differing_bits(context.codes[query], 0, sketches, row * stride, width)
    if hamming_distance > context.max_hamming_distances[query]:
        return FILTERED_SCORE, is_loaded
    start, stop = get_row_span(segment, TOKEN_OFFSETS, row)
    if stop == start:
        return FILTERED_SCORE, is_loaded
    # A dense row has a fixed size, and a sparse row has an even one.
    if stop == DAMAGED or (stop - start != context.row_words if context.row_words else (stop - start) & 1 == 1):
        return np.nan, is_loaded
    score, is_loaded = score_pair(context.scorer, record, get_uint64_array(segment, TOKENS)[start:stop], is_loaded)
    return FILTERED_SCORE if score < context.min_scores[query] else score, is_loaded


@kernel
def probe_tables(
    segment_table: Array,
    values: Array,
    starts: Array,
    sizes: Array,
    keys: Array,
    first_query: int,
    parameters: ProbeParameters,
    context: Any,
    visited: VisitedTable,
    counters: Array,
    matches: Matches,
) -> tuple[Scalar, Scalar]:
    """Read each query's buckets in every segment, and score each row the first time that it is visited.

    Args:
        segment_table: The segments.
        values: The 64-bit words of all the queries.
        starts: The start of each query in `values`.
        sizes: The number of words in each query.
        keys: The keys, with shape (probes, queries). Probe i reads table `i % parameters.table_count`.
        first_query: The query to start from.
        parameters: The threshold, the collect mode and the limits.
        context: A SetQueryContext or a VectorQueryContext.
        visited: Scratch with an element for each position.
        counters: Receives three counters for each query.
        matches: Receives the query, the position and the score of each match.

    Returns:
        The first unfinished query, and the number of matches written or DAMAGED. It returns early if `matches` is full.
    """
    ignored_mask = (uint64(1) << uint64(parameters.ignored_key_bits)) - uint64(1)
    committed_count = int64(0)  # the matches of the finished queries
    for query in range(first_query, sizes.size):
        record = values[starts[query] : starts[query] + sizes[query]]
        begin_query(context, record, segment_table, keys[:, query], parameters)
        visited.current_epoch[0] += 1
        match_count = committed_count
        position_stop = int64(END_OF_LIST)
        probe_count = keys.shape[0] if record.size else 0
        total_count = int64(0)
        scanned_count = int64(0)
        verified_count = int64(0)
        perfect_count = int64(0)
        is_loaded = int64(0)
        for probe in range(probe_count):
            key = uint64(keys[probe, query])
            for segment_index in range(segment_table.shape[0]):
                segment = segment_table[segment_index]
                table_start = probe % parameters.table_count * segment[SEGMENT_ROW_COUNT]
                entries = get_uint64_array(segment, ENTRIES)[table_start:][: segment[SEGMENT_ROW_COUNT]]
                start, stop = find_bucket(
                    context, entries, segment_index, probe, key & ~ignored_mask, key | ignored_mask
                )
                total_count += stop - start
                # As an unsigned integer, UNLIMITED exceeds every total.
                is_within_limit = uint64(total_count) <= uint64(parameters.max_total_entries)
                for entry_index in range(start, stop if is_within_limit else start):
                    row = int64(entries[entry_index] & uint64(END_OF_LIST))
                    position = segment[FIRST_POSITION] + row
                    if row >= segment[SEGMENT_ROW_COUNT]:
                        return query, DAMAGED
                    # Past the budget, the loop continues only to subtract deleted rows from the total.
                    if scanned_count == parameters.budget and segment[DELETED_COUNT] == 0:
                        break
                    if position >= position_stop and ignored_mask == 0:  # The rows of a single key ascend.
                        break
                    if is_deleted(segment, row):
                        total_count -= 1
                        continue
                    if scanned_count == parameters.budget:
                        continue
                    scanned_count += 1
                    if position >= position_stop or visited.epochs[position] == visited.current_epoch[0]:
                        continue
                    visited.epochs[position] = visited.current_epoch[0]
                    verified_count += 1
                    score, is_loaded = score_row(context, segment, row, query, record, is_loaded)
                    if math.isnan(score):
                        return query, DAMAGED
                    if score < parameters.threshold and parameters.collect_mode != COLLECT_CANDIDATES:
                        continue
                    if match_count == matches.rows.size:
                        return query, committed_count
                    matches.rows[match_count] = query
                    matches.neighbors[match_count] = position
                    matches.scores[match_count] = score
                    match_count += 1
                    perfect_count += score == parameters.perfect_score
                    if parameters.collect_mode == COLLECT_EARLIEST or (
                        perfect_count == parameters.max_matches
                        and score == parameters.perfect_score
                        and ignored_mask == 0
                    ):
                        position_stop = position
            if uint64(total_count) > uint64(parameters.max_total_entries):
                match_count = committed_count
                total_count = ABANDONED
                break
        committed_count = match_count
        counters[query, TOTAL_COUNTER] = total_count
        counters[query, SCANNED_COUNTER] = scanned_count
        counters[query, VERIFIED_COUNTER] = verified_count
    return sizes.size, committed_count
