"""Scoring a block of set queries against every row of a segment, through the postings of their tokens."""

from numba import int64

from nearkin.kernels.common.pairs import CsrLists
from nearkin.kernels.common.sets import compute_table_bits, copy_distinct, find_slot
from nearkin.kernels.common.verification import Matches
from nearkin.kernels.index.segments import (
    DAMAGED,
    FIRST_POSITION,
    TOKEN_OFFSETS,
    TOKENS,
    get_row_span,
    is_deleted,
)
from nearkin.kernels.jit.decorators import kernel
from nearkin.kernels.jit.intrinsics import get_uint64_array
from nearkin.types import Array, Scalar


@kernel
def index_vocabulary(vocabulary: Array, table: Array) -> None:
    """Build the hash `table` of the distinct tokens in `vocabulary`."""
    copy_distinct(vocabulary, vocabulary, table)


@kernel
def scan_rows(
    segment: Array,
    first_row: int,
    stop_row: int,
    vocabulary: Array,
    table: Array,
    postings: CsrLists,
    query_sizes: Array,
    min_scores: Array,
    scratch: Array,
    matches: Matches,
) -> tuple[Scalar, Scalar]:
    """Compute the Jaccard similarity of stored sets to a batch of queries, through an inverted index of the queries.

    Args:
        segment: The segment to scan.
        first_row: The first row to scan.
        stop_row: The row after the last one to scan.
        vocabulary: The distinct tokens of the queries.
        table: The hash table of `vocabulary`, from `index_vocabulary`.
        postings: For each token of `vocabulary`, the queries that contain it.
        query_sizes: The number of tokens in each query.
        min_scores: For each query, the lowest score to report.
        scratch: Two rows: each query's overlap, which must start at zero, and the list of queries that have one.
        matches: Receives the query, the position and the score of each match.

    Returns:
        The first row that was not scanned, and the number of matches written or DAMAGED. It returns early if the next
        row could overflow `matches`.
    """
    overlaps = scratch[0]
    touched_queries = scratch[1]
    table_bits = compute_table_bits(vocabulary.size)
    match_count = int64(0)
    for row in range(first_row, stop_row):
        if match_count + query_sizes.size > matches.rows.size:
            return row, match_count
        start, stop = get_row_span(segment, TOKEN_OFFSETS, row)
        if stop == DAMAGED:
            return row, DAMAGED
        touched_count = int64(0)
        for token in get_uint64_array(segment, TOKENS)[start : start if is_deleted(segment, row) else stop]:
            slot_value = int64(table[find_slot(token, vocabulary, table, table_bits)])  # the token's index plus one
            if slot_value:
                for query in postings.items[postings.offsets[slot_value - 1] : postings.offsets[slot_value]]:
                    touched_queries[touched_count] = query
                    touched_count += overlaps[query] == 0
                    overlaps[query] += 1
        for query in touched_queries[:touched_count]:
            score = overlaps[query] / (query_sizes[query] + stop - start - overlaps[query])
            position = segment[FIRST_POSITION] + row
            overlaps[query] = 0
            if score >= min_scores[query]:
                matches.rows[match_count] = query
                matches.neighbors[match_count] = position
                matches.scores[match_count] = score
                match_count += 1
    return stop_row, match_count
