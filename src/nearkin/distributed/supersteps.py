"""The sequence of supersteps of each job, from the input values to the result."""

import math
from collections.abc import Iterator

import numpy as np

from nearkin.distributed.exchange import (
    Edges,
    Exchange,
    LeaderAssignments,
    PartitionInput,
    ShuffleBlock,
    ShuffleOutput,
    join_lookups,
    partition_message,
    take_message_rows,
)
from nearkin.distributed.matching import Matcher
from nearkin.distributed.selection import resolve_components, resolve_leaders
from nearkin.distributed.tiling import BucketEntries, BucketTiler, PendingRowRequests
from nearkin.errors import TooManyPairsError
from nearkin.kernels.common.verification import ASSIGN_LEADERS, COLLECT_PAIRS
from nearkin.records.random import SeedLabel, draw_uniform_per_row

# The pairs that each bucket may compare in a pass, and their factor per pass. A billion rows take at most ten passes.
INITIAL_PAIR_BUDGET = 1 << 15
PAIR_BUDGET_FACTOR = 32

MAX_PILOT_PAIRS = 1e6  # the candidate pairs in the sample that estimates a join's size
# The join is rejected if the sample has over PILOT_SAFETY_FACTOR times its part of `max_pairs`, plus a margin.
PILOT_SAFETY_FACTOR = 4
PILOT_MARGIN_PAIRS = 1000


def find_all_edges(exchange: Exchange, matcher: Matcher, max_pairs: int) -> list[ShuffleOutput]:
    """Find every match, in a first pass with a pair budget and, if rows remain, a second without one.

    Returns:
        The `Edges` of each pass. A pair may be in both.

    Raises:
        TooManyPairsError: A sample shows that there are far more than `max_pairs` matches.
    """
    hashed = exchange.hash_records(matcher.hash_batch, matcher.emit_hashed_blocks)
    tiler = _create_tiler(matcher, COLLECT_PAIRS, INITIAL_PAIR_BUDGET)
    tiles = exchange.run_superstep(tiler, hashed.select_types(BucketEntries))
    remaining_entries = tiles.select_types(BucketEntries)
    max_remaining_pairs = float(np.square(tiles.count_rows(BucketEntries).astype(float)).sum()) / 2
    if max_remaining_pairs > max(max_pairs, MAX_PILOT_PAIRS):
        sample_rate = math.sqrt(MAX_PILOT_PAIRS / max_remaining_pairs)
        sample = _sample_entries(exchange, remaining_entries, sample_rate, matcher.physical_plan.plan.seed)
        sample_edge_count = _find_edges_without_budget(exchange, matcher, hashed, sample).count_rows(Edges).sum()
        if sample_edge_count > PILOT_SAFETY_FACTOR * max_pairs * sample_rate**2 + PILOT_MARGIN_PAIRS:
            raise TooManyPairsError(max_pairs)
    edges = [matcher.find_edges(exchange, hashed, tiles)]
    if max_remaining_pairs:
        edges.append(_find_edges_without_budget(exchange, matcher, hashed, remaining_entries))
    return edges


def assign_leaders(exchange: Exchange, matcher: Matcher, rule: int) -> ShuffleOutput:
    """Return the `LeaderAssignments` under `rule`, which is ASSIGN_LEADERS or UNION_COMPONENTS."""
    hashed = exchange.hash_records(matcher.hash_batch, matcher.emit_hashed_blocks)
    pair_budget = INITIAL_PAIR_BUDGET
    edges = []
    tiler_inputs = [hashed.select_types(BucketEntries)]
    while True:
        tiles = exchange.run_superstep(_create_tiler(matcher, rule, pair_budget), *tiler_inputs)
        edges.append(matcher.find_edges(exchange, hashed, tiles))
        if rule == ASSIGN_LEADERS:
            assignments = resolve_leaders(exchange, edges, tiles)
        else:
            assignments = resolve_components(exchange, edges)
        if not tiles.count_rows(BucketEntries).any():
            return assignments
        pending_row_leaders = join_lookups(exchange, LeaderAssignments, assignments, tiles, PendingRowRequests)
        tiler_inputs = [tiles.select_types(BucketEntries), pending_row_leaders]
        pair_budget *= PAIR_BUDGET_FACTOR


def _create_tiler(matcher: Matcher, rule: int, pair_budget: float) -> BucketTiler:
    """Return the task that tiles the buckets of `matcher`'s job for one pass."""
    return BucketTiler(matcher.partitioner, matcher.physical_plan.reference_count, rule, pair_budget)


def _find_edges_without_budget(
    exchange: Exchange, matcher: Matcher, hashed: ShuffleOutput, entries: ShuffleOutput
) -> ShuffleOutput:
    """Return the `Edges` among all the pairs of `entries` that share a bucket."""
    tiles = exchange.run_superstep(_create_tiler(matcher, COLLECT_PAIRS, math.inf), entries)
    return matcher.find_edges(exchange, hashed, tiles)


def _sample_entries(exchange: Exchange, entries: ShuffleOutput, sample_rate: float, seed: int) -> ShuffleOutput:
    """Return the `entries` of a random fraction `sample_rate` of the rows, in the same partitions."""

    def sample_partition(partition: PartitionInput) -> Iterator[ShuffleBlock]:
        all_entries = partition.read(BucketEntries)
        is_sampled = draw_uniform_per_row(seed, SeedLabel.PAIR_LIMIT_PILOT, all_entries.row) < sample_rate
        sample = take_message_rows(all_entries, is_sampled)
        return partition_message(np.full(len(sample.row), partition.partition_id), sample)

    return exchange.run_superstep(sample_partition, entries)
