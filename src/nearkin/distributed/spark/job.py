"""One job on Spark: it plans on the driver, runs the supersteps, and maps their rows back to the user's ids."""

import contextlib
import functools
import math
from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from nearkin.distributed.exchange import Edges, LeaderAssignments, RangePartitioner
from nearkin.distributed.matching import Matcher, encode_values
from nearkin.distributed.spark.arrow_types import restore_type
from nearkin.distributed.spark.frames import FrameStorage, materialize_result
from nearkin.distributed.spark.records import DATA_SIDE, DistributedRecords
from nearkin.distributed.spark.shuffle import SparkExchange
from nearkin.distributed.spark.source import get_keep_order, infer_unsigned_type, resolve_spark_options
from nearkin.distributed.supersteps import assign_leaders, find_all_edges
from nearkin.kernels.common.verification import ASSIGN_LEADERS, UNION_COMPONENTS
from nearkin.options import KeepRule, Linkage, Options
from nearkin.pipeline.pair_limit import PairLimit
from nearkin.records.ragged_array import RaggedArray

WORDS_PER_PARTITION = 1 << 24  # 128 MB of records
KEY_WORDS_PER_RECORD = 100  # the estimated size of a record's bucket entries
INPUT_PARTITIONS_PER_DIGEST_PARTITION = 4


@contextlib.contextmanager
def start_spark_job(
    source: DataFrame, options: Options, keep: KeepRule, *, has_other: bool, value_type: pa.DataType | None = None
) -> Iterator[SparkJob]:
    """Assign row numbers to the records of `source`, and plan a job on them.

    Args:
        source: The result of `build_source_frame`.
        options: The user's options, which need not be resolved.
        keep: Determines the order of the records.
        has_other: Whether `source` has a reference side.
        value_type: The Arrow type of the values before they were cast to a type that Spark supports.

    Yields:
        The job. Its intermediate frames are unpersisted on exit.
    """
    options = resolve_spark_options(options, source)
    encode = functools.partial(_restore_and_encode, options, value_type or infer_unsigned_type(source, options))
    with FrameStorage(source.sparkSession) as storage:
        digest_partition_count = source.rdd.getNumPartitions() // INPUT_PARTITIONS_PER_DIGEST_PARTITION
        storage.set_shuffle_partitions(max(digest_partition_count, storage.session.sparkContext.defaultParallelism))
        records = DistributedRecords(source, options, encode, get_keep_order(keep), storage)
        yield SparkJob(records, options, has_other=has_other)


def _restore_and_encode(options: Options, value_type: pa.DataType | None, values: pa.Array) -> RaggedArray:
    """Encode `values`, after casting them back to `value_type` unless that is None."""
    return encode_values(options, values if value_type is None else restore_type(values, value_type))


def _choose_partition_count(records: DistributedRecords) -> int:
    """Return the smallest positive multiple of the core count that keeps partitions within WORDS_PER_PARTITION."""
    core_count = records.storage.session.sparkContext.defaultParallelism
    word_count = records.total_words + KEY_WORDS_PER_RECORD * len(records)
    return max(math.ceil(word_count / WORDS_PER_PARTITION / core_count), 1) * core_count


class SparkJob:
    """A planned job. Each result is persisted, so reading it does not run the job again.

    Attributes:
        plan: The plan, which equals the local engine's.
    """

    def __init__(self, records: DistributedRecords, options: Options, *, has_other: bool) -> None:
        self._records = records
        self._has_other = has_other
        self._perfect_score = sql.lit(options.metric.perfect_score)
        record_rows = records.numbered_records.select("side", "digest", "row")
        # Each non-empty input row, with the `row` of its record.
        self._input_rows = records.non_empty_rows.select("side", "digest", "id").join(record_rows, ["side", "digest"])
        partitioner = RangePartitioner(len(records), _choose_partition_count(records))
        records.storage.set_shuffle_partitions(partitioner.partition_count)
        self._exchange = SparkExchange(records, partitioner)
        reference_count = records.reference_count if has_other else None
        self._matcher = Matcher.from_records(records, reference_count, options, records.encode, partitioner)
        self.plan = self._matcher.physical_plan.plan

    def find_pairs(self, max_pairs: int) -> DataFrame:
        """Return the `left` and `right` ids and the `score` of each match. Raise TooManyPairsError over `max_pairs`."""
        edges = self._find_edges(max_pairs)
        if not self._has_other:
            duplicated_records = self._records.numbered_records.where("copy_count > 1")
            edges = edges.union(duplicated_records.select("row", "row", self._perfect_score))
        ids = self._input_rows.select("row", "id")
        pairs = edges.join(ids.toDF("row", "left"), "row").join(ids.toDF("neighbor", "right"), "neighbor")
        if self._has_other:
            return materialize_result(pairs.select("left", "right", "score"))
        # A record's edge to itself gives each pair of its copies twice, and each copy with itself.
        pairs = pairs.where((sql.col("row") != sql.col("neighbor")) | (sql.col("left") < sql.col("right")))
        left = sql.least("left", "right").alias("left")
        right = sql.greatest("left", "right").alias("right")
        return materialize_result(pairs.select(left, right, "score"))

    def find_removed_rows(self) -> DataFrame:
        """Return the `id`, `kept_id` and `score` of each row that the keep rule removes."""
        rows = self._assign_leader_ids(ASSIGN_LEADERS)
        removed = rows.where("has_leader" if self._has_other else "id != kept_id")
        return materialize_result(removed.select("id", "kept_id", "score"))

    def assign_clusters(self, linkage: Linkage) -> DataFrame:
        """Return the `id` and `cluster` of each row under `linkage`. Clusters are numbered by their leaders' ids."""
        storage = self._records.storage
        rows = self._assign_leader_ids(ASSIGN_LEADERS if linkage == "leader" else UNION_COMPONENTS)
        empty_rows = self._records.row_digests.where("size = 0").select("id", "id")  # each is its own leader
        leader_ids = storage.persist(rows.select("id", "kept_id").union(empty_rows))
        clusters = storage.add_row_numbers(leader_ids.where("id = kept_id").select("kept_id"), "cluster", "kept_id")
        return materialize_result(leader_ids.join(clusters, "kept_id").select("id", "cluster"))

    def _find_edges(self, max_pairs: int) -> DataFrame:
        """Return the distinct `Edges`. Raise TooManyPairsError if the input rows have over `max_pairs` matches."""
        records = self._records
        pair_limit = PairLimit(max_pairs)
        if not self._has_other:
            pair_limit.add_pairs(records.identical_pair_count)
        if not len(records):
            return self._create_empty_frame("row long, neighbor long, score double")
        outputs = find_all_edges(self._exchange, self._matcher, max_pairs)
        edges = self._exchange.to_frame(Edges, *outputs)
        if len(outputs) > 1:
            edges = edges.distinct()
        # The exact count takes another Spark job, so it is computed only if this upper bound exceeds the limit.
        max_edge_count = sum(int(output.count_rows(Edges).sum()) for output in outputs)
        if pair_limit.pair_count + max_edge_count * records.max_copy_count**2 > max_pairs:
            edges = records.storage.persist(edges)
            pair_limit.add_pairs(self._count_input_row_pairs(edges))
        return edges

    def _count_input_row_pairs(self, edges: DataFrame) -> int:
        """Return the number of pairs of input rows to which `edges` expand."""
        copy_counts = self._records.numbered_records.select("row", "copy_count")
        edges = edges.join(copy_counts, "row").join(copy_counts.toDF("neighbor", "neighbor_copy_count"), "neighbor")
        pair_counts = sql.col("copy_count").cast("double") * sql.col("neighbor_copy_count")
        return int(edges.agg(sql.sum(pair_counts)).collect()[0][0] or 0)

    def _assign_leader_ids(self, rule: int) -> DataFrame:
        """Find the leader of each non-empty row of the data side under `rule`.

        Returns:
            The row's `id`, its leader's `kept_id`, their `score`, and `has_leader`: whether that is another record.
        """
        if len(self._records):
            output = assign_leaders(self._exchange, self._matcher, rule)
            assignments = self._exchange.to_frame(LeaderAssignments, output)
        else:
            assignments = self._create_empty_frame("row long, leader long, score double")
        rows = self._input_rows.where(sql.col("side") == DATA_SIDE).join(assignments, "row", "left")
        rows = rows.select(
            "id",
            sql.coalesce("leader", "row").alias("leader"),
            sql.coalesce("score", self._perfect_score).alias("score"),
            sql.col("leader").isNotNull().alias("has_leader"),
        )
        return rows.join(self._records.numbered_records.select("row", "id").toDF("leader", "kept_id"), "leader")

    def _create_empty_frame(self, schema: str) -> DataFrame:
        """Return a frame with `schema` and no rows."""
        return self._records.storage.session.createDataFrame([], schema)
