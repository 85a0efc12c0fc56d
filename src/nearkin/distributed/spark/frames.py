"""DataFrame operations that use almost no memory on the driver."""

import contextlib
import itertools
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql

POSITION_BITS = 33  # the low bits of `monotonically_increasing_id`, which number the rows of a partition
SHUFFLE_PARTITIONS_SETTING = "spark.sql.shuffle.partitions"
BLOOM_FILTER_WORDS = 1 << 20


class FrameStorage(contextlib.ExitStack):
    """Owns a job's persisted frames, and unpersists them on exit. Each keeps its lineage for fault recovery."""

    def __init__(self, session: SparkSession) -> None:
        super().__init__()
        self.session = session
        self.callback(session.conf.set, SHUFFLE_PARTITIONS_SETTING, str(session.conf.get(SHUFFLE_PARTITIONS_SETTING)))

    def set_shuffle_partitions(self, partition_count: int) -> None:
        """Use `partition_count` until exit. Spark's default of 200 is slow for a small job, and low for a large one."""
        self.session.conf.set(SHUFFLE_PARTITIONS_SETTING, partition_count)

    def persist(self, frame: DataFrame) -> DataFrame:
        """Persist `frame` until exit, and return it."""
        self.callback(frame.unpersist)
        return frame.persist()

    def persist_on_disk(self, frame: DataFrame) -> DataFrame:
        """Persist a `frame` of few, large rows, and truncate its query plan, which would double in each iteration."""
        storage_level = self.session.sparkContext._getJavaStorageLevel(StorageLevel.DISK_ONLY)
        java_rdd = frame._jdf.javaRDD().persist(storage_level)
        is_blocking = False
        self.callback(java_rdd.unpersist, is_blocking)
        return _wrap_java_rdd(java_rdd, frame)

    def add_row_numbers(self, frame: DataFrame, column_name: str, *order: Column | str) -> DataFrame:
        """Return `frame` with a column `column_name` that counts from 0 in `order`, which must have no ties."""
        ordered = self.persist(frame.orderBy(*order).withColumn(column_name, sql.monotonically_increasing_id()))
        partition_id = sql.shiftright(column_name, POSITION_BITS).cast("int")
        position = sql.col(column_name) % (1 << POSITION_BITS)
        row_counts: dict[int, int] = dict(map(tuple, ordered.groupBy(partition_id).count().collect()))
        partition_sizes = (row_counts.get(index, 0) for index in range(max(row_counts, default=0)))
        partition_starts = sql.lit(list(itertools.accumulate(partition_sizes, initial=0)))
        return ordered.withColumn(column_name, partition_starts[partition_id] + position)


def materialize_result(result: DataFrame) -> DataFrame:
    """Compute and persist `result`, detached from its query plan.

    Returns:
        A frame that is never planned again. A new sort could give other partitions than `add_row_numbers` counted.
    """
    detached = _wrap_java_rdd(result._jdf.javaRDD(), result)
    detached.persist().count()
    return detached


def pin_rows(frame: DataFrame) -> DataFrame:
    """Plan the shuffles of a user's `frame` now, under the current settings and with all of its columns.

    Row order and partitioning after a shuffle depend on both. Generated ids and window functions also depend on the
    order in which shuffle blocks arrive, so their rows are checkpointed: recomputing them could assign other ids.

    Returns:
        A frame whose rows are the same each time that it is read.
    """
    copy = frame.select("*")  # planning `frame` itself would make it ignore a later persist()
    execution = copy._jdf.queryExecution()
    plan = execution.executedPlan().toString()
    if "Exchange" not in plan:
        return frame
    if "Window" in plan or not execution.optimizedPlan().deterministic():
        return copy.localCheckpoint(storageLevel=StorageLevel.DISK_ONLY)
    session = frame.sparkSession
    is_streaming = False
    pinned = session._jsparkSession.internalCreateDataFrame(execution.toRdd(), copy._jdf.schema(), is_streaming)
    return DataFrame(pinned, session)


def semi_join_with_bloom_filter(frame: DataFrame, keys: DataFrame, *key_columns: str) -> DataFrame:
    """Return the rows of `frame` that match `keys` on `key_columns`, and a few false positives, without a shuffle."""
    word_index = sql.pmod(sql.xxhash64(*key_columns), BLOOM_FILTER_WORDS).alias("word")
    bit_mask = sql.call_function("shiftleft", sql.lit(1).cast("long"), sql.hash(*key_columns))
    bloom_filter = sql.broadcast(keys.groupBy(word_index).agg(sql.bit_or(bit_mask).alias("bits")))
    is_set = (word_index == bloom_filter["word"]) & (bloom_filter["bits"].bitwiseAND(bit_mask) != 0)
    return frame.join(bloom_filter, is_set, "left_semi")


def _wrap_java_rdd(java_rdd: Any, template: DataFrame) -> DataFrame:
    """Return a frame over `java_rdd`, with the schema and the session of `template`."""
    session = template.sparkSession
    return DataFrame(session._jsparkSession.createDataFrame(java_rdd, template._jdf.schema()), session)
