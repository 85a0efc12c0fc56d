"""Running a job on Spark."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, override

import pyarrow as pa

from nearkin.distributed.spark.job import SparkJob, start_spark_job
from nearkin.distributed.spark.source import build_source_frame
from nearkin.jobs.arguments import ColumnNames
from nearkin.jobs.executors.base import DistributedResult, Executor
from nearkin.jobs.spec import Execution, JobSpec
from nearkin.pipeline.plan import Plan

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_JOB_FUNCTIONS: dict[str, Callable[[SparkJob, Any], DataFrame]] = {
    "dedup": lambda job, _: job.find_removed_rows(),
    "join": lambda job, spec: job.find_pairs(spec.max_pairs),
    "cluster": lambda job, spec: job.assign_clusters(spec.linkage),
}
_LOCAL_FEATURES = "within", "group_by", "show", "bad_rows", "vectors", "files", "report", "memory"


class SparkInputs(NamedTuple):
    """The DataFrames that a Spark job reads.

    Attributes:
        data: The first collection.
        other: The second collection, if there is one.
        id_column: A unique, sortable column, which gives the order of the rows.
        compared_columns: The column or columns that hold the records.
        value_type: The Arrow type of the compared values, if they were cast to a type that Spark supports.
    """

    data: DataFrame
    other: DataFrame | None
    id_column: str
    compared_columns: ColumnNames
    value_type: pa.DataType | None = None


@dataclass(frozen=True)
class SparkResult(DistributedResult):
    """A persisted `frame` with the columns of the local result's table."""

    frame: DataFrame
    plan: Plan

    @override
    def count_rows(self) -> int:
        return self.frame.count()

    @override
    def count_distinct(self, column_name: str) -> int:
        return self.frame.select(column_name).distinct().count()


class SparkExecutor(Executor[SparkInputs]):
    """Runs a job in the session of its input frames. The result is never collected on the driver."""

    name = "spark"
    supported_jobs = tuple(_JOB_FUNCTIONS)
    unsupported_features: ClassVar[Mapping[str, str]] = {
        feature: f"--{feature.replace('_', '-')} requires the local engine. Omit it, or --engine spark."
        for feature in _LOCAL_FEATURES
    }

    @override
    @contextlib.contextmanager
    def execute(self, spec: JobSpec[Any], inputs: SparkInputs) -> Iterator[Execution[SparkResult]]:
        source = build_source_frame(
            inputs.data, inputs.other, inputs.id_column, inputs.compared_columns, spec.keep, spec.options.measure
        )
        has_other = inputs.other is not None
        with start_spark_job(source, spec.options, spec.keep, has_other=has_other, value_type=inputs.value_type) as job:
            yield Execution(SparkResult(_JOB_FUNCTIONS[spec.name](job, spec), job.plan))
