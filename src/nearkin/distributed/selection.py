"""The keep rule and connected components, over more edges than one task can hold.

Adjacent partitions are merged into *ranges* of about EDGES_PER_RANGE edges, and each range runs the local algorithm. A
row that depends on an earlier range is decided in a later superstep. P ranges therefore take at most P supersteps,
however long a chain of matches is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from nearkin.distributed.exchange import (
    Edges,
    Exchange,
    LeaderAssignments,
    LookupRequests,
    PartitionInput,
    RangePartitioner,
    ShuffleBlock,
    ShuffleOutput,
    find_row_indices,
    get_leaders,
    join_lookups,
    partition_message,
    request_rows,
    take_message_rows,
)
from nearkin.distributed.pair_verifiers import create_edge_verifier
from nearkin.distributed.tiling import Watermarks
from nearkin.records.ragged_array import compute_starts, sort_unique
from nearkin.types import Array

EDGES_PER_RANGE = 1 << 22


class KeepDecisions(NamedTuple):
    """Whether each `row` is kept, sent to the ranges that requested it."""

    row: Array
    is_kept: Array


class ComponentLinks(NamedTuple):
    """A `row` and an earlier `neighbor` in the same component, sent to the owner of `row`."""

    row: Array
    neighbor: Array


def resolve_leaders(exchange: Exchange, edges: list[ShuffleOutput], watermarks: ShuffleOutput) -> ShuffleOutput:
    """Return the `LeaderAssignments` of the rows that are removed whatever their uncompared candidates may score."""
    tasks = _KeepRuleTasks.from_edges(exchange.partitioner, edges)
    partition_map = tasks.partition_map
    inputs = [*edges, watermarks.select_types(Watermarks)]
    if partition_map.any():  # there are several ranges
        inputs.append(exchange.run_superstep(tasks.request_decisions, *edges, partition_map=partition_map))
    output = exchange.run_superstep(tasks.apply_keep_rule, *inputs, partition_map=partition_map)
    decision_count = 0
    while output.count_rows(KeepDecisions).sum() > decision_count:
        decision_count = output.count_rows(KeepDecisions).sum()
        decisions = output.select_types(KeepDecisions)
        output = exchange.run_superstep(tasks.apply_keep_rule, *inputs, decisions, partition_map=partition_map)
    return output.select_types(LeaderAssignments)


def resolve_components(exchange: Exchange, edges: list[ShuffleOutput]) -> ShuffleOutput:
    """Return `LeaderAssignments` from every other row of a connected component of `edges` to its first row."""
    tasks = _ComponentTasks.from_edges(exchange.partitioner, edges)
    partition_map = tasks.partition_map
    output = exchange.run_superstep(tasks.union_components, *edges, partition_map=partition_map)
    while output.count_rows(ComponentLinks).any():
        links = output.select_types(LeaderAssignments, ComponentLinks)
        output = exchange.run_superstep(tasks.union_components, links, partition_map=partition_map)
    while output.count_rows(LookupRequests).any():
        grandparents = join_lookups(exchange, LeaderAssignments, output, output)
        if not grandparents.count_rows(LeaderAssignments).any():
            break
        parents = output.select_types(LeaderAssignments)
        output = exchange.run_superstep(tasks.jump_pointers, parents, grandparents, partition_map=partition_map)
    return output.select_types(LeaderAssignments)


@dataclass(frozen=True)
class _RangeTasks:
    """The base of the tasks that run once for each range.

    Attributes:
        partitioner: Assigns rows to their owners.
        partition_map: By partition, the first partition of its range, which runs the range's task.
    """

    partitioner: RangePartitioner
    partition_map: Array

    @classmethod
    def from_edges(cls, partitioner: RangePartitioner, edges: list[ShuffleOutput]) -> Self:
        """Merge the partitions into ranges by their numbers of `edges`."""
        edge_counts = np.sum([output.count_rows(Edges) for output in edges], axis=0)
        range_indices = compute_starts(edge_counts) // EDGES_PER_RANGE
        return cls(partitioner, np.asarray(range_indices.searchsorted(range_indices)))

    def _is_in_range(self, rows: Array, partition: PartitionInput) -> Array:
        """Return whether each of `rows` belongs to the range of `partition`."""
        return np.asarray(self.partition_map[self.partitioner.get_partitions(rows)] == partition.partition_id)

    def _request_remote_rows(self, rows: Array, partition: PartitionInput) -> Iterator[ShuffleBlock]:
        """Send `LookupRequests` for those `rows` that are outside the range of `partition`."""
        return request_rows(self.partitioner, rows[~self._is_in_range(rows, partition)], partition.partition_id)


class _KeepRuleTasks(_RangeTasks):
    """The tasks of `resolve_leaders`."""

    def request_decisions(self, partition: PartitionInput) -> Iterator[ShuffleBlock]:
        """Request the keep decisions of the neighbors that are in earlier ranges."""
        return self._request_remote_rows(partition.read(Edges).neighbor, partition)

    def apply_keep_rule(self, partition: PartitionInput) -> Iterator[ShuffleBlock]:
        """Send the `LeaderAssignments` of the range, and `KeepDecisions` for the requested rows that are decided."""
        edges = partition.read(Edges)
        watermarks = partition.read(Watermarks)
        requests = partition.read(LookupRequests)
        decisions = partition.read(KeepDecisions)
        removed_rows = decisions.row[decisions.is_kept == 0]
        edges = take_message_rows(edges, find_row_indices(edges.neighbor, removed_rows) < 0)

        rows = sort_unique(np.concatenate([edges.row, edges.neighbor, watermarks.row, requests.row]))
        later_indices = rows.searchsorted(edges.row)
        earlier_indices = rows.searchsorted(edges.neighbor)
        min_watermarks = np.full(len(rows), self.partitioner.row_count)
        np.minimum.at(min_watermarks, rows.searchsorted(watermarks.row), watermarks.watermark)
        is_below_watermark = edges.neighbor < min_watermarks[later_indices]
        leader_indices = _find_decided_leaders(
            later_indices[is_below_watermark],
            earlier_indices[is_below_watermark],
            has_watermark=min_watermarks < self.partitioner.row_count,
            is_unknown=~self._is_in_range(rows, partition) & (find_row_indices(rows, decisions.row) < 0),
        )

        leader_edges = np.flatnonzero(leader_indices[later_indices] == earlier_indices)
        leader_edges = leader_edges[np.unique(later_indices[leader_edges], return_index=True)[1]]  # one for each row
        assignments = LeaderAssignments(*take_message_rows(edges, leader_edges))
        yield from partition_message(self.partitioner.get_partitions(assignments.row), assignments)

        requested_leaders = leader_indices[rows.searchsorted(requests.row)]
        is_decided = requested_leaders >= 0
        requests = take_message_rows(requests, is_decided)
        is_kept = rows[requested_leaders[is_decided]] == requests.row
        yield from partition_message(requests.partition_id, KeepDecisions(requests.row, is_kept))


def _find_decided_leaders(
    later_indices: Array, earlier_indices: Array, *, has_watermark: Array, is_unknown: Array
) -> Array:
    """Apply the local keep rule to a graph in which some rows cannot be decided yet.

    Args:
        later_indices: The later row of each edge.
        earlier_indices: The earlier row of each edge.
        has_watermark: By row, whether it has candidates that are not yet compared.
        is_unknown: By row, whether it is in another range that has not yet sent its decision.

    Returns:
        By row, the index of its leader, which is its own if it is kept. It is negative if the row is undecided.
    """
    # Row i is node 2i + 1. Node 2i represents its uncompared candidates, and is never decided.
    pending_nodes = 2 * np.flatnonzero(has_watermark)
    later_nodes = np.r_[2 * later_indices + 1, pending_nodes + 1]
    earlier_nodes = np.r_[2 * earlier_indices + 1, pending_nodes]
    undecided_nodes = np.r_[pending_nodes, 2 * np.flatnonzero(is_unknown) + 1]
    verifier = create_edge_verifier(later_nodes, earlier_nodes, 2 * len(has_watermark))
    leader_nodes, _ = verifier.find_leaders(undecided_nodes)
    return leader_nodes[1::2] // 2


class _ComponentTasks(_RangeTasks):
    """The tasks of `resolve_components`."""

    def union_components(self, partition: PartitionInput) -> Iterator[ShuffleBlock]:
        """Run union-find on the range. Rows of earlier ranges that it connects are sent to their owners as links."""
        edges = partition.read(Edges)
        assignments = partition.read(LeaderAssignments)
        links = partition.read(ComponentLinks)
        later_rows = np.concatenate([edges.row, assignments.row, links.row])
        earlier_rows = np.concatenate([edges.neighbor, assignments.leader, links.neighbor])
        rows, (later_indices, earlier_indices) = np.unique([later_rows, earlier_rows], return_inverse=True)
        roots = rows[create_edge_verifier(later_indices, earlier_indices, len(rows)).find_components()]
        is_child = roots != rows
        rows = rows[is_child]
        roots = roots[is_child]
        is_local = self._is_in_range(rows, partition)
        yield from self._send_leaders(rows[is_local], roots[is_local], partition)
        remote_links = ComponentLinks(rows[~is_local], roots[~is_local])
        yield from partition_message(self.partitioner.get_partitions(remote_links.row), remote_links)

    def jump_pointers(self, partition: PartitionInput) -> Iterator[ShuffleBlock]:
        """Replace each row's leader by its leader's leader, which halves the path to the root."""
        assignments = partition.read(LeaderAssignments)
        is_local = self._is_in_range(assignments.row, partition)
        grandparents = get_leaders(assignments.leader[is_local], assignments)
        return self._send_leaders(assignments.row[is_local], grandparents, partition)

    def _send_leaders(self, rows: Array, leaders: Array, partition: PartitionInput) -> Iterator[ShuffleBlock]:
        """Assign `leaders` to `rows`, and request the assignments of the leaders in other ranges."""
        assignments = LeaderAssignments(rows, leaders, score=np.zeros(len(rows)))
        yield from partition_message(self.partitioner.get_partitions(rows), assignments)
        yield from self._request_remote_rows(leaders, partition)
