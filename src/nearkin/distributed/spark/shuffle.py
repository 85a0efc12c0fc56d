"""`Exchange` on Spark. A shuffle block is one DataFrame row, so the JVM moves bytes and never parses a message."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import cast

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from nearkin.distributed.exchange import (
    HashBatch,
    HashedRecords,
    LookupRequests,
    Message,
    PartitionInput,
    PartitionTask,
    RangePartitioner,
    RowValues,
    ShuffleBlock,
    ShuffleOutput,
    partition_message,
)
from nearkin.distributed.spark.records import DistributedRecords
from nearkin.records.arrow import to_numpy
from nearkin.types import Array

# One schema, for Spark and for Arrow. `content` is the pickled message.
BLOCK_COLUMNS = "message_type string, partition_id int, row_count long, content binary"
BLOCK_SCHEMA = pa.schema(
    {"message_type": pa.string(), "partition_id": pa.int32(), "row_count": pa.int64(), "content": pa.binary()}
)
TARGET_BATCH_BYTES = 1 << 24

type Batches = Iterator[pa.RecordBatch]


@dataclass(frozen=True)
class SparkShuffleOutput:
    """A `ShuffleOutput` in a persisted DataFrame.

    Attributes:
        frame: The blocks, with BLOCK_COLUMNS.
        partition_count: The number of partitions.
        row_counts: By the name of each message type that occurs, the number of rows for each partition.
    """

    frame: DataFrame
    partition_count: int
    row_counts: dict[str, Array]

    def select_types(self, *message_types: type) -> SparkShuffleOutput:
        """Return only the messages of `message_types`."""
        type_names = {message_type.__name__ for message_type in message_types}
        row_counts = {name: counts for name, counts in self.row_counts.items() if name in type_names}
        frame = self.frame.where(sql.col("message_type").isin(list(row_counts)))
        return SparkShuffleOutput(frame, self.partition_count, row_counts)

    def count_rows(self, message_type: type) -> Array:
        """Return the number of rows of `message_type` that each partition receives."""
        return self.row_counts.get(message_type.__name__, np.zeros(self.partition_count, np.int64))


@dataclass(frozen=True)
class SparkExchange:
    """An `Exchange` over `records`. The functions that it sends to executors must not capture `self`."""

    records: DistributedRecords
    partitioner: RangePartitioner

    def run_superstep(
        self, task: PartitionTask, *inputs: ShuffleOutput, partition_map: Array | None = None
    ) -> SparkShuffleOutput:
        """Run `task` on each partition's `inputs`. With `partition_map`, partition p's go to `partition_map[p]`."""

        def run_task(batches: Batches) -> Batches:
            partition_id = 0
            messages = []
            for batch in batches:
                partition_id = batch["partition_id"][0].as_py()
                messages += _deserialize_messages(batch)
            return _serialize_blocks(task(PartitionInput(partition_id, messages)) if messages else ())

        frame = _union_blocks(inputs)
        partition_count = self.partitioner.partition_count
        if not any(cast(SparkShuffleOutput, output).row_counts for output in inputs):
            return SparkShuffleOutput(frame, partition_count, {})
        if partition_map is not None:
            frame = frame.withColumn("partition_id", sql.lit(partition_map.tolist())[sql.col("partition_id")])
            partition_count = int(partition_map.max()) + 1
        return self._run_and_persist(frame.repartitionById(partition_count, "partition_id"), run_task)

    def hash_records(
        self, hash_batch: HashBatch, emit_blocks: Callable[[HashedRecords], Iterable[ShuffleBlock]]
    ) -> SparkShuffleOutput:
        """Apply `hash_batch` where the values are stored, convert its batch indices to rows, and call `emit_blocks`."""

        def emit_partition(batches: Batches) -> Batches:
            all_batches = list(batches)  # concatenating them gives fewer and larger blocks
            if all_batches:
                batch = pa.concat_batches(all_batches)
                hashed = HashedRecords(
                    to_numpy(batch["row"]), to_numpy(batch["size"]), batch["buckets"], batch["sketch"]
                )
                yield from _serialize_blocks(emit_blocks(hashed))

        return self._run_and_persist(self.records.hash_records(hash_batch), emit_partition)

    def fetch_values(self, requests: ShuffleOutput) -> SparkShuffleOutput:
        """Respond to the `LookupRequests` in `requests` with `RowValues`."""

        def send_values(batches: Batches) -> Batches:
            for batch in batches:
                values = RowValues(to_numpy(batch["row"]), batch["value"])
                yield from _serialize_blocks(partition_message(to_numpy(batch["partition_id"]), values))

        if not requests.count_rows(LookupRequests).any():
            return cast(SparkShuffleOutput, requests.select_types())
        return self._run_and_persist(self.records.join_values(self.to_frame(LookupRequests, requests)), send_values)

    def to_frame(self, message_type: type, *outputs: ShuffleOutput) -> DataFrame:
        """Return the `message_type` rows of `outputs`. Its fields must be 64-bit integers, except a float `score`."""
        column_names: tuple[str, ...] = getattr(message_type, "_fields", ())

        def unpack_messages(batches: Batches) -> Batches:
            for batch in batches:
                for message in _deserialize_messages(batch):
                    yield pa.record_batch(list(message), column_names)

        schema = ", ".join(f"{name} {'double' if name == 'score' else 'long'}" for name in column_names)
        return _union_blocks(output.select_types(message_type) for output in outputs).mapInArrow(
            unpack_messages, schema
        )

    def _run_and_persist(self, frame: DataFrame, emit_batches: Callable[[Batches], Batches]) -> SparkShuffleOutput:
        """Run `emit_batches` on each partition of `frame`, persist its blocks, and collect their row counts."""
        blocks = self.records.storage.persist_on_disk(frame.mapInArrow(emit_batches, BLOCK_COLUMNS))
        partition_count = self.partitioner.partition_count
        row_counts: dict[str, Array] = {}
        for type_name, partition_id, count in blocks.groupBy("message_type", "partition_id").sum("row_count").collect():
            row_counts.setdefault(type_name, np.zeros(partition_count, np.int64))[partition_id] = count
        return SparkShuffleOutput(blocks, partition_count, row_counts)


def _union_blocks(outputs: Iterable[ShuffleOutput]) -> DataFrame:
    """Return one frame with the blocks of all `outputs`."""
    return reduce(DataFrame.union, (cast(SparkShuffleOutput, output).frame for output in outputs))


def _serialize_blocks(blocks: Iterable[ShuffleBlock]) -> Batches:
    """Yield `blocks` as batches of about TARGET_BATCH_BYTES, with BLOCK_SCHEMA."""
    rows = []
    byte_count = 0
    for partition_id, message in blocks:
        content = pickle.dumps(message)
        rows.append((type(message).__name__, partition_id, len(message.row), content))
        byte_count += len(content)
        if byte_count > TARGET_BATCH_BYTES:
            yield pa.record_batch(list(zip(*rows, strict=True)), schema=BLOCK_SCHEMA)
            rows = []
            byte_count = 0
    if rows:
        yield pa.record_batch(list(zip(*rows, strict=True)), schema=BLOCK_SCHEMA)


def _deserialize_messages(batch: pa.RecordBatch) -> list[Message]:
    """Return the message of each block in `batch`."""
    return [pickle.loads(content.as_buffer()) for content in batch["content"]]
