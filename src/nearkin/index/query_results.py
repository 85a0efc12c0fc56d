"""Converting the positions and internal scores of a search to the ids and scores that users receive."""

import itertools

import numpy as np

from nearkin.kernels.common.verification import Matches
from nearkin.pipeline.top_k import compute_group_ranks, select_best_matches
from nearkin.results import Hits
from nearkin.segments.search import RangeSearchResult
from nearkin.segments.snapshot import Snapshot
from nearkin.types import Array

NO_POSITION = -1  # in an unused entry of a top-k result
NO_INTEGER_ID = -1


def build_hits(
    snapshot: Snapshot, result: RangeSearchResult, threshold: float, *, include_candidates: bool
) -> list[Hits]:
    """Convert the `result` of a range search in `snapshot` to one `Hits` for each query.

    Args:
        snapshot: Maps positions to ids.
        result: The scored candidates and the counters of each query.
        threshold: Candidates that do not reach it are not accepted.
        include_candidates: Whether to list the verified and the accepted ids in first-seen order too.

    Returns:
        The accepted matches of each query, best first.
    """

    def split_by_query(matches: Matches, values: Array) -> list[Array]:
        offsets = np.searchsorted(matches.rows, np.arange(len(result.counters) + 1)).tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(offsets)]

    metric = snapshot.schema.options.metric
    candidates = result.matches
    accepted = candidates.take(candidates.scores >= metric.to_internal_scores(threshold))
    ranked = select_best_matches(accepted)
    total_counts, scanned_counts, verified_counts = result.counters.T
    duplicate_counts = scanned_counts - verified_counts
    field_values = [  # in the order of the fields of `Hits`, each with one item per query
        split_by_query(ranked, snapshot.get_ids(ranked.neighbors)),
        split_by_query(ranked, metric.to_user_scores(ranked.scores)),
        total_counts.tolist(),
        scanned_counts.tolist(),
        duplicate_counts.tolist(),
    ]
    if include_candidates:
        field_values.append(split_by_query(candidates, snapshot.get_ids(candidates.neighbors)))
        field_values.append(split_by_query(accepted, snapshot.get_ids(accepted.neighbors)))
    return list(map(Hits, *field_values, strict=True))


def build_neighbor_arrays(
    snapshot: Snapshot, matches: Matches, query_count: int, k: int, *, pad_with_unmatched: bool
) -> tuple[Array, Array]:
    """Convert the `matches` of a top-k search in `snapshot` to dense arrays.

    Args:
        snapshot: Maps positions to ids.
        matches: At most `k` matches for each query, ordered by query and then best first.
        query_count: The number of queries.
        k: The number of columns.
        pad_with_unmatched: Whether a query with fewer than `k` matches gets the earliest other rows, at similarity 0
            or distance infinity. Otherwise its unused entries have the score NaN and the id -1 or None.

    Returns:
        The scores and the ids, each of shape `(query_count, k)`.
    """
    metric = snapshot.schema.options.metric
    unmatched_score = np.inf if metric.is_distance else 0.0
    shape = (query_count, k)
    scores = np.full(shape, unmatched_score if pad_with_unmatched else np.nan)
    positions = np.full(shape, NO_POSITION, np.int32)
    ranks = compute_group_ranks(matches.rows)
    scores[matches.rows, ranks] = metric.to_user_scores(matches.scores)
    positions[matches.rows, ranks] = matches.neighbors
    if pad_with_unmatched:
        _pad_positions(snapshot, positions)
    is_used = positions != NO_POSITION
    ids = np.full(shape, None if snapshot.id_type == "str" else NO_INTEGER_ID)
    ids[is_used] = snapshot.get_ids(positions[is_used])
    return scores, ids


def _pad_positions(snapshot: Snapshot, positions: Array) -> None:
    """Fill the unused entries of each row of `positions` with the earliest live positions that the row lacks."""
    incomplete_queries = np.flatnonzero(positions[:, -1:] == NO_POSITION)
    if not len(incomplete_queries):
        return
    k = positions.shape[1]
    earliest_positions = snapshot.get_live_positions(k)
    for query in incomplete_queries:
        matched_positions = positions[query, positions[query] != NO_POSITION]
        unmatched_positions = np.setdiff1d(earliest_positions, matched_positions, assume_unique=True)
        match_count = len(matched_positions)
        positions[query, match_count:] = unmatched_positions[: k - match_count]
