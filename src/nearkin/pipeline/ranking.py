"""Expanding the top-k matches between distinct records to the top-k matches between rows."""

from collections.abc import Iterable

import numpy as np

from nearkin.kernels.common.buckets import END_OF_LIST
from nearkin.kernels.common.pairs import CsrLists
from nearkin.kernels.common.verification import Matches
from nearkin.options import MAX_PAIRS
from nearkin.pipeline.buckets import group_indices_by_label
from nearkin.pipeline.collapse import DistinctRecords
from nearkin.pipeline.pair_limit import PairLimit
from nearkin.pipeline.pairs import RowPairs, group_rows_by_record
from nearkin.pipeline.top_k import compute_group_ranks, take_first_k
from nearkin.records.ragged_array import compute_offsets, expand_ranges, split_by_cost
from nearkin.runtime.engine import Engine

EXPANSION_CHUNK_PAIRS = 1 << 20  # the number of pairs that are expanded at a time
ROW_BITS = 32  # a row index takes the low bits of a sort key
PAIR_LIMIT_ADVICE = "Lower top, set a threshold, or split the left table."


def rank_row_pairs(
    match_batches: Iterable[Matches], left: DistinctRecords, right: DistinctRecords, top: int, engine: Engine
) -> RowPairs:
    """Find the `top` best right rows of each left row, given the best right records of each left record.

    Args:
        match_batches: Each left record's `top` best right records, adjacent, best first and then in record order. If
            `left` is `right` there is one more for each, because a row's match with itself is dropped.
        left: The rows of the left records.
        right: The rows of the right records.
        top: The maximum number of matches of one left row.
        engine: Accounts for the memory.

    Returns:
        The pairs, sorted by left row, then best first, then by right row.
    """
    is_self_join = left is right
    k = top + 1 if is_self_join else top
    copy_counts = left.copy_counts
    limit = PairLimit(MAX_PAIRS, PAIR_LIMIT_ADVICE, discarded_count=len(left.records))
    right_rows = group_rows_by_record(right)
    expanded_batches = []
    for matches in match_batches:
        expanded = _expand_right_records(matches, right_rows, k)
        expanded_batches.append(expanded)
        limit.add_pairs(int(copy_counts[expanded.rows].sum()))
        limit.reserve_memory(len(expanded.rows), engine)
    pairs = _expand_left_records(Matches.concatenate(expanded_batches), left)
    if not is_self_join:
        return pairs
    non_self_indices = np.flatnonzero(pairs.left != pairs.right)
    is_in_top = compute_group_ranks(pairs.left[non_self_indices]) < top
    return pairs.take_pairs(non_self_indices[is_in_top])


def _expand_left_records(matches: Matches, left: DistinctRecords) -> RowPairs:
    """Give each row of `left` the `matches` of its record."""
    # Record indices are shifted by one, so that NO_RECORD selects a list with no matches.
    offsets, order = group_indices_by_label(matches.rows + 1, len(left.rows) + 1)
    left_rows, indices = expand_ranges(offsets[left.records + 1], np.diff(offsets)[left.records + 1])
    indices = order[indices]
    return RowPairs(left_rows, matches.neighbors[indices].astype(np.int64), matches.scores[indices])


def _expand_right_records(matches: Matches, right_rows: CsrLists, k: int) -> Matches:
    """Replace each right record in `matches` with its `right_rows`, and keep the first `k` rows of each query."""
    offsets, rows = right_rows
    row_counts = np.minimum(offsets[matches.neighbors + 1] - offsets[matches.neighbors], k)
    if row_counts.max(initial=1) == 1:
        return matches._replace(neighbors=rows[offsets[matches.neighbors]])
    query_offsets = np.append(np.flatnonzero(compute_group_ranks(matches.rows) == 0), len(row_counts))
    query_pair_counts = np.diff(compute_offsets(row_counts)[query_offsets])
    expanded_chunks = []
    for query_slice in split_by_cost(query_pair_counts, EXPANSION_CHUNK_PAIRS):
        match_slice = slice(query_offsets[query_slice.start], query_offsets[query_slice.stop])
        chunk = matches.take(match_slice)
        match_indices, item_indices = expand_ranges(offsets[chunk.neighbors], row_counts[match_slice])
        # Only the rows within one query's run of equal scores are reordered.
        starts_tie_group = (np.diff(chunk.rows, prepend=-1) != 0) | (np.diff(chunk.scores, prepend=np.inf) != 0)
        sort_keys = np.cumsum(starts_tie_group)[match_indices] << ROW_BITS | rows[item_indices]
        sorted_rows = np.sort(sort_keys, kind="stable") & END_OF_LIST
        expanded = Matches(chunk.rows[match_indices], sorted_rows, chunk.scores[match_indices])
        expanded_chunks.append(take_first_k(expanded, k))
    return Matches.concatenate(expanded_chunks)
