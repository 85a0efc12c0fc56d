"""Exact search in an inverted index. `posting_lists` defines length classes and suffix norms.

A query accumulates its overlap with each row over the posting lists of its rarest tokens only: those whose length class
is below a *cutoff*. The suffix norms of the query and of the row bound what the other tokens can add, and only the rows
that could then reach the minimum score are scored. The rows are processed a *block* at a time, so that the accumulators
stay in the CPU cache and the minimum score can rise between blocks.
"""

import math
from typing import NamedTuple

from numba import float32, int64, uint64

from nearkin.kernels.common.buckets import END_OF_LIST
from nearkin.kernels.common.galloping import gallop_forward
from nearkin.kernels.common.overloads import prefetch_record, score_pair
from nearkin.kernels.common.top_k import QueryBatch, StoredRecords, TopKCollector, collect_match, is_collectable
from nearkin.kernels.inverted.formulas import COSINE, OverlapBound, compute_max_score, compute_overlap_bound
from nearkin.kernels.inverted.posting_lists import (
    SUFFIX_SCALE,
    InvertedIndex,
    compute_search_weight,
    compute_weight_scale,
    get_length_class,
)
from nearkin.kernels.inverted.scoring import TokenVectorScorer, count_record_tokens, get_record_total
from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.kernels.jit.intrinsics import atomic_load, prefetch
from nearkin.types import Array, Scalar

FIRST_BLOCK_ROWS = 256
MAX_BLOCK_ROWS = 1 << 15
BLOCK_SIZE_FACTOR = 4
MIN_BLOCK_POSTINGS = 1024  # a block is extended until it is expected to have this many
# The first block reads at most this many postings of a list for each requested match, so that a search among many
# duplicates ends early.
POSTINGS_PER_MATCH = 32
SWEEP_LANES = 64  # rows whose overlaps are tested in one vectorized step
SWEPT_ROWS_PER_POSTING = 32  # a sweep tests this many rows in the time that revisiting one posting's row takes
SCORING_POSTINGS_PER_TOKEN = 4  # scoring a pair costs as much as accumulating this many postings per query token
TOLERATED_CANDIDATES = 4  # this many in a block never cause it to be repeated with a higher cutoff
CLASSES_PER_DOUBLING = 2
INITIAL_PRUNING_FACTOR = 0.8  # the fraction of the minimum score that a typical row's suffix may supply
PRUNING_FACTOR_DECAY = 0.9
PREFETCH_POSTINGS = 256  # the distance between prefetching a posting and accumulating it
UNROLLED_POSTINGS = 8
FLOAT32_EPSILON = 2.0**-23
EXTRA_ROUNDING_STEPS = 32  # besides one for each word of the query

# The elements of `counters`.
POSTINGS_READ = 0
PAIRS_SCORED = 1


class PostingQueryBuffers(NamedTuple):
    """One thread's state for one query. A *term* is a query token whose list is not empty; they are sorted by class.

    Attributes:
        cursors: By term, its position in `posting_rows`.
        next_cursors: By term, that position after the current block.
        list_ends: By term, the end of its list.
        weights: By term, its search weight.
        class_offsets: By length class, its first term. The last element is the number of terms.
        entry_counts: By length class, the total length of the terms' lists below it.
        suffix_norms: By length class, the query's suffix norm.
        overlaps: By row of the block, the accumulated overlap. All are 0 between blocks.
        candidates: The rows that may match, relative to the start of the block.
        candidate_overlaps: The accumulated overlap of each candidate.
    """

    cursors: Array
    next_cursors: Array
    list_ends: Array
    weights: Array
    class_offsets: Array
    entry_counts: Array
    suffix_norms: Array
    overlaps: Array
    candidates: Array
    candidate_overlaps: Array


@subroutine
def load_query(kernel_code: Scalar, query: Array, index: InvertedIndex, buffers: PostingQueryBuffers) -> None:
    """Write the terms of `query` to `buffers` by a counting sort on length class, with each class's statistics."""
    shift = uint64(index.token_shift)
    list_offsets = index.list_offsets
    class_offsets = buffers.class_offsets
    class_count = class_offsets.size
    class_offsets[:] = 0
    buffers.entry_counts[:] = 0
    buffers.suffix_norms[:] = 0
    scale = compute_weight_scale(kernel_code, query)
    for is_scatter_pass in (False, True):
        for token_index in range(count_record_tokens(kernel_code, query.size)):
            list_index = query[uint64(token_index)] >> shift
            start = list_offsets[list_index]
            stop = list_offsets[list_index + uint64(1)]
            if start == stop:
                continue
            length_class = get_length_class(stop - start)
            weight = compute_search_weight(kernel_code, query, token_index, scale)
            if is_scatter_pass:
                class_offsets[length_class] -= 1
                buffers.cursors[class_offsets[length_class]] = start
                buffers.list_ends[class_offsets[length_class]] = stop
                buffers.weights[class_offsets[length_class]] = weight
            else:
                class_offsets[length_class] += 1
                buffers.entry_counts[length_class + 1] += stop - start
                buffers.suffix_norms[length_class] += weight * weight if kernel_code == COSINE else weight
        # Cumulative sums, after the counting pass only.
        for i in range(1, 0 if is_scatter_pass else class_count):
            class_offsets[i] += class_offsets[i - 1]
            buffers.entry_counts[i] += buffers.entry_counts[i - 1]
            buffers.suffix_norms[class_count - 1 - i] += buffers.suffix_norms[class_count - i]
    for i in range(class_count if kernel_code == COSINE else 0):
        buffers.suffix_norms[i] = math.sqrt(buffers.suffix_norms[i])


@helper
def relax_threshold(min_score: Scalar, query: Array) -> Scalar:
    """Return `min_score` lowered by the maximum rounding error of a float32 sum over `query`."""
    return max(min_score * (1 - (query.size + EXTRA_ROUNDING_STEPS) * FLOAT32_EPSILON), 0.0)


@helper
def can_reach_bound(
    is_cosine: Scalar, bound: OverlapBound, query_suffix: Scalar, overlap: Scalar, row_suffix: Scalar, row_total: Scalar
) -> Scalar:
    """Return whether `overlap`, plus the most that the suffixes can add, meets `bound`. `row_suffix` is quantized."""
    if is_cosine:
        return overlap + query_suffix * float32(1 / SUFFIX_SCALE) * float32(row_suffix) >= bound.constant
    suffix_fraction = float32(row_suffix) * float32(1 / SUFFIX_SCALE)
    max_overlap = overlap + min(query_suffix, suffix_fraction * row_total)
    return max_overlap >= min(bound.constant + bound.fraction * row_total, bound.sufficient)


@helper
def find_cutoff(
    kernel_code: Scalar, min_score: Scalar, query_total: Scalar, query_suffixes: Array, row_suffixes: Array
) -> Scalar:
    """Return the first length class at which a row with `row_suffixes` cannot reach `min_score` by its suffix alone."""
    cutoff = int64(0)
    while query_suffixes[cutoff] > 0:
        if compute_max_score(kernel_code, query_suffixes[cutoff], query_total, row_suffixes[cutoff]) < min_score:
            break
        cutoff += 1
    return cutoff


@helper
def accumulate_posting(
    is_cosine: Scalar, weights: Array, posting: Scalar, query_weight: Scalar, overlaps: Array, row: Scalar
) -> None:
    """Add the contribution of one `posting` to `overlaps[row]`. `weights` is empty for unweighted records."""
    overlaps[uint64(row)] += (
        query_weight * weights[posting]
        if is_cosine
        else (min(query_weight, weights[posting]) if weights.size else query_weight)
    )


@helper
def load_four_rows(rows: Array, start: Scalar) -> tuple[Scalar, ...]:
    """Return `rows[start : start + 4]` as a tuple."""
    return rows[start], rows[start + uint64(1)], rows[start + uint64(2)], rows[start + uint64(3)]


@helper
def accumulate_list(
    is_cosine: Scalar,
    index: InvertedIndex,
    buffers: PostingQueryBuffers,
    term: Scalar,
    block_start: Scalar,
    block_stop: Scalar,
) -> Scalar:
    """Accumulate the postings of `term` that are below `block_stop`, and return the position of the next one."""
    rows = index.posting_rows
    weights = index.posting_weights
    query_weight = buffers.weights[term]
    posting = uint64(buffers.cursors[term])
    list_end = uint64(buffers.list_ends[term])
    # Loading eight row numbers before any store lets the loads of their accumulators overlap.
    while posting + uint64(UNROLLED_POSTINGS) < list_end and rows[posting + uint64(UNROLLED_POSTINGS - 1)] < block_stop:
        prefetch(rows, posting + uint64(PREFETCH_POSTINGS))
        prefetch(weights, posting + uint64(PREFETCH_POSTINGS))
        for row in load_four_rows(rows, posting) + load_four_rows(rows, posting + uint64(4)):
            accumulate_posting(is_cosine, weights, posting, query_weight, buffers.overlaps, row - block_start)
            posting += uint64(1)
    while rows[posting] < block_stop:
        accumulate_posting(is_cosine, weights, posting, query_weight, buffers.overlaps, rows[posting] - block_start)
        posting += uint64(1)
    return posting


@subroutine
def accumulate_block(
    kernel_code: Scalar,
    index: InvertedIndex,
    buffers: PostingQueryBuffers,
    term_count: Scalar,
    block_start: Scalar,
    block_stop: Scalar,
    max_postings: Scalar,
) -> Scalar:
    """Accumulate the overlaps of a block of rows over the first `term_count` terms.

    Returns:
        `block_stop`, lowered if necessary so that no list has more than `max_postings` postings in the block.
    """
    rows = index.posting_rows
    for term in range(uint64(term_count)):
        buffers.cursors[term] = gallop_forward(rows, buffers.cursors[term], buffers.list_ends[term], block_start)
        last_posting = min(buffers.cursors[term] + max_postings, buffers.list_ends[term] - 1)
        block_stop = min(block_stop, rows[uint64(last_posting)])
    for term in range(uint64(term_count)):
        if kernel_code == COSINE:  # a constant argument specializes the inlined loop
            buffers.next_cursors[term] = accumulate_list(True, index, buffers, term, block_start, block_stop)
        else:
            buffers.next_cursors[term] = accumulate_list(False, index, buffers, term, block_start, block_stop)
    return block_stop


@helper
def sweep_rows(
    is_cosine: Scalar,
    bound: OverlapBound,
    query_suffix: Scalar,
    row_count: Scalar,
    row_suffixes: Array,
    totals: Array,
    buffers: PostingQueryBuffers,
) -> Scalar:
    """List as candidates those of the block's `row_count` rows that can reach `bound`, and clear the overlaps.

    Returns:
        The number of candidates. `row_count` is rounded up to SWEEP_LANES, so some may be beyond the block.
    """
    overlaps = buffers.overlaps
    count = uint64(0)
    for first_row in range(uint64(0), uint64(row_count), uint64(SWEEP_LANES)):
        has_candidate = False
        for lane in range(uint64(SWEEP_LANES)):
            row = first_row + lane
            has_candidate |= can_reach_bound(
                is_cosine, bound, query_suffix, overlaps[row], row_suffixes[row], totals[row]
            )
        for row in range(first_row, first_row + uint64(SWEEP_LANES if has_candidate else 0)):
            buffers.candidates[count] = row
            buffers.candidate_overlaps[count] = overlaps[row]
            count += uint64(
                can_reach_bound(is_cosine, bound, query_suffix, overlaps[row], row_suffixes[row], totals[row])
            )
        for lane in range(uint64(SWEEP_LANES)):
            overlaps[first_row + lane] = 0
    return int64(count)


@subroutine
def collect_candidates(
    kernel_code: Scalar,
    bound: OverlapBound,
    index: InvertedIndex,
    buffers: PostingQueryBuffers,
    cutoff: Scalar,
    block_start: Scalar,
    swept_row_count: Scalar,
) -> Scalar:
    """List the rows of the block that can reach `bound` in `buffers.candidates`, and clear the overlaps.

    Returns:
        The number of candidates among the first `swept_row_count` rows, which are listed in ascending order. If that
        is 0, only the rows of the accumulated postings are tested.
    """
    query_suffix = float32(buffers.suffix_norms[cutoff])
    row_suffixes = index.suffix_norms[cutoff, block_start:]
    totals = index.totals[block_start:]
    if swept_row_count and kernel_code == COSINE:
        return sweep_rows(True, bound, query_suffix, swept_row_count, row_suffixes, totals, buffers)
    if swept_row_count:
        return sweep_rows(False, bound, query_suffix, swept_row_count, row_suffixes, totals, buffers)
    count = uint64(0)
    for term in range(buffers.class_offsets[cutoff]):
        for posting in range(uint64(buffers.cursors[term]), uint64(buffers.next_cursors[term])):
            row = uint64(index.posting_rows[posting] - block_start)
            overlap = buffers.overlaps[row]
            buffers.overlaps[row] = 0  # so that a row in several lists is listed once
            if (overlap > 0) & can_reach_bound(
                kernel_code == COSINE, bound, query_suffix, overlap, row_suffixes[row], totals[row]
            ):
                buffers.candidates[count] = row
                buffers.candidate_overlaps[count] = overlap
                count += uint64(1)
    return int64(count)


@subroutine
def search_row_range(
    scorer: TokenVectorScorer,
    query: Array,
    query_index: Scalar,
    block_start: Scalar,
    row_stop: Scalar,
    max_matches: Scalar,
    stored: StoredRecords,
    index: InvertedIndex,
    buffers: PostingQueryBuffers,
    collector: TopKCollector,
    counters: Array,
) -> None:
    """Collect the matches of the loaded `query` from `block_start` to `row_stop`. It may stop after `max_matches`."""
    kernel_code = scorer.kernel_code
    query_total = get_record_total(kernel_code, query)
    query_suffixes = buffers.suffix_norms
    typical_suffixes = index.typical_suffix_norms
    row_count = stored.sizes.size
    initial_match_count = collector.match_count[0]
    pruning_factor = INITIAL_PRUNING_FACTOR
    block_rows = int64(FIRST_BLOCK_ROWS)
    max_postings = POSTINGS_PER_MATCH * max_matches
    while block_start < row_stop and collector.match_count[0] - initial_match_count < max_matches:
        # Every match is in a list below `safe_cutoff`. A sweep tests every row, so it is exact at any cutoff.
        min_score = relax_threshold(collector.min_scores[query_index], query)
        cutoff = find_cutoff(kernel_code, min_score * pruning_factor, query_total, query_suffixes, typical_suffixes)
        safe_cutoff = find_cutoff(kernel_code, min_score, query_total, query_suffixes, index.max_suffix_norms)
        safe_cutoff = max(cutoff, safe_cutoff)
        is_sweep = buffers.entry_counts[safe_cutoff] * SWEPT_ROWS_PER_POSTING > row_count
        cutoff = cutoff if is_sweep else safe_cutoff

        min_block_rows = MIN_BLOCK_POSTINGS * row_count // (buffers.entry_counts[safe_cutoff] + 1)
        block_stop = min(row_stop, block_start + max(block_rows, min_block_rows))
        bound = compute_overlap_bound(kernel_code, min_score, query_total)
        term_count = buffers.class_offsets[cutoff]
        block_stop = accumulate_block(kernel_code, index, buffers, term_count, block_start, block_stop, max_postings)
        swept_row_count = (block_stop - block_start) * is_sweep
        candidate_count = collect_candidates(kernel_code, bound, index, buffers, cutoff, block_start, swept_row_count)

        # Repeat the block with a higher cutoff if that is cheaper than scoring. Costs are in postings.
        higher_cutoff = min(cutoff + CLASSES_PER_DOUBLING, buffers.entry_counts.size - 1)
        retry_cost_per_row = buffers.entry_counts[higher_cutoff] / row_count + is_sweep / SWEPT_ROWS_PER_POSTING
        scoring_cost = (candidate_count - TOLERATED_CANDIDATES) * SCORING_POSTINGS_PER_TOKEN * buffers.class_offsets[-1]
        if query_suffixes[cutoff] > 0 and scoring_cost > retry_cost_per_row * (block_stop - block_start):
            while (
                find_cutoff(kernel_code, min_score * pruning_factor, query_total, query_suffixes, typical_suffixes)
                <= cutoff
            ):
                pruning_factor *= PRUNING_FACTOR_DECAY
            continue

        # Score the candidates. Each match may tighten `bound`, so they are tested against it again.
        row_suffixes = index.suffix_norms[cutoff]
        query_suffix = float32(query_suffixes[cutoff])
        for i in range(candidate_count):
            row = block_start + buffers.candidates[i]
            if row >= block_stop or not is_collectable(collector, query_index, stored, row):
                continue
            overlap = buffers.candidate_overlaps[i]
            if can_reach_bound(
                kernel_code == COSINE, bound, query_suffix, overlap, row_suffixes[row], index.totals[row]
            ):
                upcoming_row = min(block_start + buffers.candidates[min(i + 1, candidate_count - 1)], block_stop - 1)
                prefetch_record(scorer, stored.values, stored.starts, stored.sizes, upcoming_row)
                candidate = stored.values[stored.starts[row] : stored.starts[row] + stored.sizes[row]]
                score = score_pair(scorer, query, candidate, int64(0))[0]
                collect_match(collector, query_index, stored.first_position + row, score)
                min_score = relax_threshold(collector.min_scores[query_index], query)
                bound = compute_overlap_bound(kernel_code, min_score, query_total)
                counters[PAIRS_SCORED] += 1
                if is_sweep and collector.match_count[0] - initial_match_count >= max_matches:
                    return

        for term in range(term_count):
            counters[POSTINGS_READ] += buffers.next_cursors[term] - buffers.cursors[term]
            buffers.cursors[term] = buffers.next_cursors[term]
        block_start = block_stop
        block_rows = min(BLOCK_SIZE_FACTOR * block_rows, MAX_BLOCK_ROWS)
        max_postings = min(BLOCK_SIZE_FACTOR * max_postings, END_OF_LIST)


@kernel
def search_inverted_index(
    scorer: TokenVectorScorer,
    queries: QueryBatch,
    row_starts: Array,
    row_stops: Array,
    max_matches: int,
    stored: StoredRecords,
    index: InvertedIndex,
    buffers: PostingQueryBuffers,
    collector: TopKCollector,
    counters: Array,
    cancel_flag: Array,
) -> tuple[Scalar, Scalar]:
    """Collect the matches of each of `queries`.

    Args:
        scorer: Selects the measure.
        queries: The records to search for.
        row_starts: By query, the first row to search.
        row_stops: By query, the exclusive last row to search.
        max_matches: A query's search may stop once it has found its first `max_matches` matches.
        stored: The indexed records.
        index: Their inverted index.
        buffers: This thread's scratch.
        collector: Receives the matches. The search returns early if its list of matches overflows.
        counters: Incremented at POSTINGS_READ and PAIRS_SCORED.
        cancel_flag: The search returns early if this is set.

    Returns:
        The number of completed queries, and the number of matches that those listed.
    """
    for query_index in range(queries.sizes.size):
        query = queries.values[queries.starts[query_index] : queries.starts[query_index] + queries.sizes[query_index]]
        match_count = collector.match_count[0]
        if atomic_load(cancel_flag, 0):
            return query_index, match_count
        row_start = row_starts[query_index]
        row_stop = row_stops[query_index]
        if query.size and row_start < row_stop:
            load_query(scorer.kernel_code, query, index, buffers)
            search_row_range(
                scorer,
                query,
                query_index,
                row_start,
                row_stop,
                max_matches,
                stored,
                index,
                buffers,
                collector,
                counters,
            )
        if collector.match_count[0] > collector.matches.rows.size:
            return query_index, match_count
    return queries.sizes.size, collector.match_count[0]


@kernel
def collect_posting_cursors(
    kernel_code: int,
    queries: QueryBatch,
    row_starts: Array,
    threshold: float,
    index: InvertedIndex,
    buffers: PostingQueryBuffers,
    cursor_counts: Array,
    cursors: Array,
) -> Scalar:
    """Append to `cursors`, for each query, positions in lists that together hold all its matches from `row_starts` on.

    Returns:
        The total number of cursors. `cursor_counts` receives that of each query.
    """
    count = int64(0)
    for query_index in range(queries.sizes.size):
        query = queries.values[queries.starts[query_index] : queries.starts[query_index] + queries.sizes[query_index]]
        load_query(kernel_code, query, index, buffers)
        min_score = relax_threshold(threshold, query)
        query_total = get_record_total(kernel_code, query)
        cutoff = find_cutoff(kernel_code, min_score, query_total, buffers.suffix_norms, index.max_suffix_norms)
        previous_count = count
        for term in range(buffers.class_offsets[cutoff]):
            cursors[count] = gallop_forward(
                index.posting_rows, buffers.cursors[term], buffers.list_ends[term], row_starts[query_index]
            )
            count += index.posting_rows[cursors[count]] != END_OF_LIST
        cursor_counts[query_index] = count - previous_count
    return count
