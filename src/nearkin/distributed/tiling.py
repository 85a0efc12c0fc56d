"""Split buckets into *tiles*, each of which one task compares as a block nested-loop join.

A large bucket is compared in several passes. In each, a few of its rows form the *build* side, are compared with all
the others, and leave the bucket. Under the keep rule, the rows that they remove leave too. A million near-duplicates
therefore cost a million comparisons, as in the local engine.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin.distributed.exchange import (
    LeaderAssignments,
    LookupRequests,
    PartitionInput,
    RangePartitioner,
    ShuffleBlock,
    get_leaders,
    partition_message,
    request_rows,
    take_message_rows,
)
from nearkin.kernels.common.verification import ASSIGN_LEADERS, UNION_COMPONENTS
from nearkin.records.ragged_array import compute_starts, expand_ranges
from nearkin.types import Array

MAX_TILE_ROWS = 4096  # on each side
SINGLE_PASS_PAIRS = 1 << 22  # a partition with at most this many pairs ignores the budget: another pass costs more

# The role of a row in a tile. A tile pairs its SELF_JOIN rows with each other, or its BUILD rows with its PROBE rows.
SELF_JOIN = 0
BUILD = 1
PROBE = 2


class BucketEntries(NamedTuple):
    """Memberships of a `row` in a `bucket`. A bucket's id has the table's index in its high half, and the key below."""

    bucket: Array
    row: Array


class TileAssignments(NamedTuple):
    """Memberships of a `row` in a `tile`, with the row's current `leader` and its `role` there."""

    tile: Array
    row: Array
    leader: Array
    role: Array


class Watermarks(NamedTuple):
    """For a `row`, the lowest candidate in one of its buckets with which it has not yet been compared."""

    row: Array
    watermark: Array


class PendingRowRequests(LookupRequests):
    """Requests for the leaders of the rows that remain in a bucket."""


class _BucketMembers(NamedTuple):
    """The entries of one partition, sorted by bucket.

    Attributes:
        bucket_id: The bucket's id in `BucketEntries`.
        bucket_index: The bucket's index among those of this partition.
        row: The member row.
        leader: Its current leader.
    """

    bucket_id: Array
    bucket_index: Array
    row: Array
    leader: Array


@dataclass(frozen=True)
class BucketTiler:
    """The task that starts a pass. It sends this pass's tiles, and the entries that remain for the next.

    Attributes:
        partitioner: Assigns rows to their owners.
        reference_count: The number of rows of the reference collection, which come first, or None for a self-join.
        rule: COLLECT_PAIRS, ASSIGN_LEADERS or UNION_COMPONENTS.
        pair_budget: The number of pairs that each bucket may compare in this pass.
    """

    partitioner: RangePartitioner
    reference_count: int | None
    rule: int
    pair_budget: float

    def __call__(self, partition: PartitionInput) -> Iterator[ShuffleBlock]:
        """Tile the `BucketEntries` of `partition`, given the `LeaderAssignments` of the earlier passes."""
        members, bucket_sizes = self._read_members(partition)
        can_build, is_build, is_probe = self._assign_roles(members, bucket_sizes)
        yield from self._send_tiles(partition.partition_id, members, is_build, is_probe)

        # A bucket remains if it has a row for a later build side, and a probe row other than that one.
        is_deferred = can_build & ~is_build
        next_build_rows = np.full(len(bucket_sizes), self.partitioner.row_count)
        np.minimum.at(next_build_rows, members.bucket_index[is_deferred], members.row[is_deferred])
        probe_counts = np.bincount(members.bucket_index, is_probe, len(bucket_sizes))
        min_probe_count = 2 if self.reference_count is None else 1
        has_remaining_pairs = (next_build_rows < self.partitioner.row_count) & (probe_counts >= min_probe_count)
        is_remaining = ~is_build & has_remaining_pairs[members.bucket_index]
        remaining = BucketEntries(members.bucket_id[is_remaining], members.row[is_remaining])
        yield from partition_message(np.full(len(remaining.row), partition.partition_id), remaining)
        yield from request_rows(self.partitioner, remaining.row, partition.partition_id, PendingRowRequests)

        if self.rule == ASSIGN_LEADERS:
            watermarks = Watermarks(members.row, next_build_rows[members.bucket_index])
            watermarks = take_message_rows(watermarks, is_remaining & is_probe & (members.row > watermarks.watermark))
            yield from partition_message(self.partitioner.get_partitions(watermarks.row), watermarks)

    def _read_members(self, partition: PartitionInput) -> tuple[_BucketMembers, Array]:
        """Return the members that may still need a comparison, sorted by bucket and leader, and each bucket's size."""
        entries = partition.read(BucketEntries)
        entries = take_message_rows(entries, np.argsort(entries.bucket))
        bucket_sizes = _compute_run_lengths(entries.bucket)
        entries = take_message_rows(entries, bucket_sizes.repeat(bucket_sizes) > 1)
        leaders = get_leaders(entries.row, partition.read(LeaderAssignments))
        # Only under UNION_COMPONENTS can the selected rows share a leader. The row number then breaks the tie.
        tie_breakers = [entries.row] if self.rule == UNION_COMPONENTS else []
        order = np.lexsort((*tie_breakers, leaders, entries.bucket))
        if self.rule == ASSIGN_LEADERS:
            is_not_removed = leaders == entries.row
            order = order[is_not_removed[order]]
        entries = take_message_rows(entries, order)
        bucket_sizes = _compute_run_lengths(entries.bucket)
        bucket_indices = np.arange(len(bucket_sizes)).repeat(bucket_sizes)
        return _BucketMembers(entries.bucket, bucket_indices, entries.row, leaders[order]), bucket_sizes

    def _assign_roles(self, members: _BucketMembers, bucket_sizes: Array) -> tuple[Array, Array, Array]:
        """Return three masks of `members`: eligible for a build side, and on this pass's build and probe sides."""
        bucket_starts = compute_starts(bucket_sizes)
        if self.reference_count is None:
            can_build = np.ones(len(members.row), bool)
            can_probe = can_build
        else:
            can_build = members.row < self.reference_count
            can_probe = ~can_build
        if self.rule == UNION_COMPONENTS:
            # If one component is the majority of a bucket, it includes the middle row. Its rows need only probe.
            middle_leaders = members.leader[bucket_starts + bucket_sizes // 2]
            can_build = members.leader != middle_leaders[members.bucket_index]
        pair_count = bucket_sizes @ bucket_sizes.astype(float) / 2
        build_quotas = (
            np.maximum(self.pair_budget / bucket_sizes, 1) if pair_count > SINGLE_PASS_PAIRS else bucket_sizes
        )
        eligible_counts = np.cumsum(can_build)
        counts_before_bucket = (eligible_counts - can_build)[bucket_starts]
        ranks_in_bucket = eligible_counts - counts_before_bucket[members.bucket_index]  # from 1
        is_build = can_build & (ranks_in_bucket <= build_quotas[members.bucket_index])
        return can_build, is_build, can_probe & ~is_build

    def _send_tiles(
        self, partition_id: int, members: _BucketMembers, is_build: Array, is_probe: Array
    ) -> Iterator[ShuffleBlock]:
        """Send `TileAssignments`, and `LookupRequests` for the sketches of their rows.

        Each side of a bucket is split into chunks of MAX_TILE_ROWS. A build chunk forms a tile with each probe chunk
        and, in a self-join, also with itself and with each later build chunk.

        Yields:
            The blocks of both message types.
        """
        # Side 2b is the build side of bucket b, and side 2b + 1 is its probe side.
        member_sides = 2 * members.bucket_index + is_probe
        order = np.flatnonzero(is_build | is_probe)
        order = order[np.argsort(member_sides[order], kind="stable")]
        side_sizes = np.bincount(member_sides[order], minlength=2 * (members.bucket_index.max(initial=0) + 1))
        chunk_counts = -(-side_sizes // MAX_TILE_ROWS)
        side_chunk_stops = np.cumsum(chunk_counts)
        chunk_sides, indices_in_side = expand_ranges(np.zeros_like(chunk_counts), chunk_counts)
        chunk_sizes = np.minimum(side_sizes[chunk_sides] - indices_in_side * MAX_TILE_ROWS, MAX_TILE_ROWS)
        chunk_starts = compute_starts(chunk_sizes)

        # Tile t pairs the chunks `left_chunks[t]` and `right_chunks[t]`.
        build_chunks = np.flatnonzero(chunk_sides % 2 == 0)
        build_sides = chunk_sides[build_chunks]
        partner_starts = build_chunks if self.reference_count is None else side_chunk_stops[build_sides]
        partner_counts = side_chunk_stops[build_sides + 1] - partner_starts
        build_indices, right_chunks = expand_ranges(partner_starts, partner_counts)
        left_chunks = build_chunks[build_indices]
        is_cross_join = left_chunks != right_chunks

        # A tile's partition depends on its rows, and not on its bucket. So the tiles of a pair's many buckets go to one
        # task, which fetches the pair's sketches once.
        right_owners = self.partitioner.get_partitions(members.row[order[chunk_starts[right_chunks]]])
        tile_partitions = (right_owners + indices_in_side[left_chunks]) % self.partitioner.partition_count
        for chunks, role, has_role in (
            (left_chunks, SELF_JOIN, ~is_cross_join & (chunk_sizes[left_chunks] > 1)),
            (left_chunks, BUILD, is_cross_join),
            (right_chunks, PROBE, is_cross_join),
        ):
            tile_indices, positions = expand_ranges(chunk_starts[chunks], np.where(has_role, chunk_sizes[chunks], 0))
            member_indices = order[positions]
            assignments = TileAssignments(
                tile=tile_indices * self.partitioner.partition_count + partition_id,  # unique across partitions
                row=members.row[member_indices],
                leader=members.leader[member_indices],
                role=np.full(len(tile_indices), role, np.int8),
            )
            destinations = tile_partitions[tile_indices]
            yield from partition_message(destinations, assignments)
            yield from request_rows(self.partitioner, assignments.row, destinations)


def _compute_run_lengths(sorted_ids: Array) -> Array:
    """Return the length of each run of equal values in the non-negative `sorted_ids`."""
    return np.diff(np.flatnonzero(np.diff(sorted_ids, prepend=-1, append=-2)))
