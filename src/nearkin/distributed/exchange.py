"""The interface between the supersteps and a cluster, and the messages that their tasks exchange.

In this package a *row* is the number of a distinct record, in keep order. The rows are range-partitioned, which gives
each an *owner* partition. A *message* is a named tuple of equally long NumPy or Arrow columns, and its class identifies
its meaning. The Spark adapter uses the field names as column names.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from nearkin.pipeline.buckets import group_indices_by_label
from nearkin.records.arrow import to_arrow
from nearkin.records.ragged_array import NO_ROWS, sort_unique, split_by_count
from nearkin.types import Array

TARGET_BLOCK_BYTES = 1 << 22

type Message = Any
type ShuffleBlock = tuple[int, Message]  # the destination partition, and the message
type HashBatch = Callable[[pa.Array], HashedRecords | None]  # see `Matcher.hash_batch`
type PartitionTask = Callable[[PartitionInput], Iterable[ShuffleBlock]]


class LookupRequests(NamedTuple):
    """Requests for data about rows, sent to their owners.

    Attributes:
        row: The requested row.
        partition_id: The partition that needs the response.
    """

    row: Array
    partition_id: Array


class RowValues(NamedTuple):
    """Rows with their input values, which are not yet encoded."""

    row: Array
    value: pa.Array


class HashedRecords(NamedTuple):
    """Records with their hashes.

    Attributes:
        row: The record's row.
        size: The record's size in 64-bit words.
        buckets: The ids of its buckets, as the bytes of 64-bit words.
        sketch: Its sketch, as the bytes of 64-bit words.
    """

    row: Array
    size: Array
    buckets: pa.Array
    sketch: pa.Array


class Edges(NamedTuple):
    """Verified matches of a `row` with an earlier `neighbor`, sent to the owner of `row`."""

    row: Array
    neighbor: Array
    score: Array


class LeaderAssignments(NamedTuple):
    """Rows with an earlier `leader`: the kept row that they match, or the first row of their component."""

    row: Array
    leader: Array
    score: Array


class PartitionInput:
    """The messages that one partition receives in a superstep, grouped by type."""

    def __init__(self, partition_id: int, messages: Iterable[Message]) -> None:
        self.partition_id = partition_id
        self._messages: dict[type, list[Message]] = {}
        for message in messages:
            self._messages.setdefault(type(message), []).append(message)

    def read[MessageType](self, message_type: type[MessageType]) -> MessageType:
        """Concatenate the messages of `message_type` in arrival order.

        A retried task gets another order, and its output is mixed with the first attempt's. So the rows that a task
        sends to each partition must not depend on this order.

        Returns:
            One message. If none arrived, each of its columns is an empty integer array.
        """
        empty_message = [NO_ROWS] * len(getattr(message_type, "_fields", ()))
        messages = self._messages.get(message_type, [empty_message])
        return message_type(*map(_concatenate_chunks, zip(*messages, strict=True)))


class ShuffleOutput(Protocol):
    """The persisted blocks that one superstep has sent. Any number of later supersteps can read them."""

    def select_types(self, *message_types: type) -> ShuffleOutput:
        """Return only the messages of `message_types`."""

    def count_rows(self, message_type: type) -> Array:
        """Return the number of rows of `message_type` that each partition receives."""


class Exchange(Protocol):
    """A cluster that holds the input values and runs supersteps."""

    @property
    def partitioner(self) -> RangePartitioner:
        """The assignment of rows to their owner partitions."""

    def run_superstep(
        self, task: PartitionTask, *inputs: ShuffleOutput, partition_map: Array | None = None
    ) -> ShuffleOutput:
        """Run `task` on each partition's `inputs`. With `partition_map`, partition p's go to `partition_map[p]`."""

    def hash_records(
        self, hash_batch: HashBatch, emit_blocks: Callable[[HashedRecords], Iterable[ShuffleBlock]]
    ) -> ShuffleOutput:
        """Apply `hash_batch` where the values are stored, convert its batch indices to rows, and call `emit_blocks`."""

    def fetch_values(self, requests: ShuffleOutput) -> ShuffleOutput:
        """Respond to the `LookupRequests` in `requests` with `RowValues`."""


class RangePartitioner(NamedTuple):
    """Splits `row_count` rows into `partition_count` equal ranges."""

    row_count: int
    partition_count: int

    def get_partitions(self, rows: Array) -> Array:
        """Return the owner partition of each of `rows`."""
        return rows // (self.row_count // self.partition_count + 1)


def partition_message(partition_ids: Array, message: Message) -> Iterator[ShuffleBlock]:
    """Split the rows of `message` by `partition_ids` into blocks of about TARGET_BLOCK_BYTES."""
    partition_count = int(partition_ids.max()) + 1 if len(partition_ids) else 0
    offsets, order = group_indices_by_label(partition_ids, partition_count)
    message_bytes = sum(column.nbytes for column in message)
    rows_per_block = TARGET_BLOCK_BYTES * len(partition_ids) // (message_bytes + 1) + 1
    for partition_id in np.flatnonzero(np.diff(offsets)).tolist():
        indices = order[offsets[partition_id] : offsets[partition_id + 1]]
        for block_slice in split_by_count(len(indices), rows_per_block):
            yield partition_id, take_message_rows(message, indices[block_slice])


def take_message_rows[MessageType: tuple[Any, ...]](message: MessageType, selection: Array) -> MessageType:
    """Return the rows of `message` at `selection`, which holds indices or is a boolean mask."""
    indices = np.flatnonzero(selection) if selection.dtype == bool else selection
    columns = (
        column.take(to_arrow(indices)) if isinstance(column, pa.Array) else column[indices] for column in message
    )
    return type(message)(*columns)


def request_rows(
    partitioner: RangePartitioner,
    rows: Array,
    requester_ids: Array | int,
    request_type: type[LookupRequests] = LookupRequests,
) -> Iterator[ShuffleBlock]:
    """Send each distinct pair of `rows` and `requester_ids` to the row's owner, as a `request_type`."""
    packed_requests = sort_unique(rows * partitioner.partition_count + requester_ids)
    requests = request_type(*np.divmod(packed_requests, partitioner.partition_count))
    return partition_message(partitioner.get_partitions(requests.row), requests)


def join_lookups(
    exchange: Exchange,
    message_type: type,
    source: ShuffleOutput,
    requests: ShuffleOutput,
    request_type: type[LookupRequests] = LookupRequests,
) -> ShuffleOutput:
    """Respond to each `request_type` in `requests` with its row's `message_type` in `source`, if there is one."""

    def send_responses(partition: PartitionInput) -> Iterator[ShuffleBlock]:
        message: Message = partition.read(message_type)
        rows, requester_ids = partition.read(request_type)
        indices = find_row_indices(rows, message.row)
        is_found = indices >= 0
        return partition_message(requester_ids[is_found], take_message_rows(message, indices[is_found]))

    return exchange.run_superstep(
        send_responses, source.select_types(message_type), requests.select_types(request_type)
    )


def find_row_indices(target_rows: Array, rows: Array) -> Array:
    """Return the index of each of `target_rows` in the unsorted `rows`, or -1 if it is absent."""
    if not len(rows):
        return np.full(len(target_rows), -1)
    order = np.argsort(rows)
    indices = order[np.minimum(rows[order].searchsorted(target_rows), len(rows) - 1)]
    return np.where(rows[indices] == target_rows, indices, -1)


def get_leaders(rows: Array, assignments: LeaderAssignments) -> Array:
    """Return the leader of each of `rows`. A row without an assignment is its own leader."""
    indices = find_row_indices(rows, assignments.row)
    padded_leaders = np.append(assignments.leader, 0)  # so that the index -1 is valid even without assignments
    return np.where(indices >= 0, padded_leaders[indices], rows)


def _concatenate_chunks(chunks: tuple[Any, ...]) -> Any:
    """Concatenate the Arrow or NumPy `chunks` of one column."""
    return pa.concat_arrays(chunks) if isinstance(chunks[0], pa.Array) else np.concatenate(chunks)
