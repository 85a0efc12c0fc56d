"""Running a command's job on Spark. Its executors read the inputs, and the outputs stream through the driver."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, override

import numpy as np
import pyarrow as pa

from nearkin.cli.input_table import InputTable
from nearkin.cli.request import CommandRequest
from nearkin.cli.runners import LEFT, RIGHT, OutputNames, RowColumn
from nearkin.cli.runners.base import CompletedJob, open_files
from nearkin.distributed.spark import files, session
from nearkin.distributed.spark.arrow_types import get_spark_type, restore_type
from nearkin.distributed.spark.frames import FrameStorage
from nearkin.distributed.spark.priorities import parse_priority_column
from nearkin.distributed.spark.shards import unify_value_types
from nearkin.errors import DataError, OptionError
from nearkin.io.output.results import write_result_tables
from nearkin.io.storage.locations import STANDARD_STREAM
from nearkin.io.storage.uris import URI_PATTERN
from nearkin.jobs.executors.spark import SparkExecutor, SparkInputs, SparkResult
from nearkin.jobs.spec import JobSpec
from nearkin.records.arrow import to_numpy
from nearkin.runtime.checkpoints import create_work_root
from nearkin.runtime.local_engine import LocalEngine
from nearkin.types import Array

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

EXECUTOR = SparkExecutor
SORT_COLUMN_COUNT = 2  # A result is written in order of its first columns.


class InputFrame(NamedTuple):
    """A table's row numbers as `id` and its records as `value`. With --id, `name` holds ids of type `id_type`."""

    frame: DataFrame
    id_type: pa.DataType | None


@dataclass(frozen=True)
class CompletedSparkJob(CompletedJob):
    """A completed job whose result is streamed, so that the driver holds one partition at a time.

    Attributes:
        input_frames: The frame of each input table.
    """

    input_frames: list[InputFrame]

    @override
    def write_result(self, output_name: str | None, result: SparkResult, row_columns: Mapping[str, RowColumn]) -> None:
        if output_name is None:
            return
        frame = result.frame
        sort_columns = [frame[name] for name in frame.columns[:SORT_COLUMN_COUNT]]
        columns = {name: frame[name] for name in frame.columns}
        id_types = {}
        for name, row_column in row_columns.items():
            input_frame, id_type = self.input_frames[row_column.table_index]
            if id_type is not None:
                id_types[name] = id_type
                ids = input_frame.select("id", "name").toDF(f"{name} row", f"{name} name")
                frame = frame.join(ids, frame[name] == ids[0])
                columns[name] = ids[1].alias(name)
        spark_schema, tables = files.stream_frame(frame.orderBy(*sort_columns).select(*columns.values()))
        schema = pa.schema({field.name: id_types.get(field.name, field.type) for field in spark_schema})
        restored_tables = (
            pa.table(list(map(restore_type, table.columns, schema.types, strict=True)), schema=schema)
            for table in tables
        )
        write_result_tables(self.io.outputs, output_name, schema, restored_tables, self.left.notes)

    @override
    @contextlib.contextmanager
    def _open_keep_mask(self) -> Iterator[Array]:
        row_count = sum(self.left.table.row_counts)
        with tempfile.TemporaryFile(dir=create_work_root(self.request.options.work_dir)) as file:
            keep_mask = np.memmap(file, bool, "w+", shape=row_count + 1)[:row_count]  # An empty file cannot be mapped.
            keep_mask.fill(True)
            _, removed_tables = files.stream_frame(self.result.frame.select("id"))
            for table in removed_tables:
                keep_mask[to_numpy(table["id"].combine_chunks())] = False
            yield keep_mask


@contextlib.contextmanager
def run_job(request: CommandRequest, spec: JobSpec[Any], output_names: OutputNames) -> Iterator[CompletedJob]:
    """Run `spec` on the inputs of `request`, and yield the completed job. The outputs are published on exit."""
    request = replace(
        request,
        inputs=list(map(_make_absolute, request.inputs)),
        right_inputs=list(map(_make_absolute, request.right_inputs)),
    )
    with open_files(request, spec, output_names) as command_io:
        if any(
            table.table.matrix_readers or not all(file.fingerprint for file in table.files)
            for table in command_io.tables
        ):
            raise OptionError(
                "--engine spark reads only table files, not a matrix or a stream. Save the input as Parquet."
            )
        with (
            session.open_session(request.engine_options.master, {"spark.ui.enabled": "false"}) as spark,
            FrameStorage(spark) as storage,
        ):
            storage.set_shuffle_partitions(spark.sparkContext.defaultParallelism)
            input_frames, value_type = _read_frames(command_io.tables, spec, storage)
            data = input_frames[LEFT].frame
            if spec.keep.column is not None:
                data = parse_priority_column(data, spec.keep.column, command_io.tables[LEFT].table.format_row_location)
                spec = replace(spec, keep=replace(spec.keep, column="priority"))
            other = input_frames[RIGHT].frame if request.right_inputs else None
            with (
                SparkExecutor().execute(spec, SparkInputs(data, other, "id", "value", value_type)) as execution,
                LocalEngine(request.options.threads) as engine,
            ):
                yield CompletedSparkJob(request, spec, command_io, execution, engine, input_frames)


def _read_frames(
    tables: list[InputTable], spec: JobSpec[Any], storage: FrameStorage
) -> tuple[list[InputFrame], pa.DataType]:
    """Read `tables` on Spark's executors. Return their frames, and the Arrow type of the values in both."""
    measure = spec.options.measure
    table_blocks = []
    for table_index, table in enumerate(tables):
        aliases = {"name": table.input_options.id, "priority": spec.keep.column if table_index == LEFT else None}
        extra_columns = {alias: name for alias, name in aliases.items() if name}
        table_blocks.append(files.read_blocks(table, measure, extra_columns, storage))
    batch_types = [batch_type for blocks in table_blocks for batch_type in blocks.get_types("value")]
    value_type = unify_value_types(batch_types, measure)
    input_frames = []
    for blocks in table_blocks:
        frame = blocks.build_frame(value_type, measure, storage)
        id_type = blocks.unify_type("name") if "name" in blocks.extra_columns else None
        if id_type is not None:
            _check_unique_ids(frame, id_type)
        input_frames.append(InputFrame(frame, id_type))
    return input_frames, value_type


def _check_unique_ids(frame: DataFrame, id_type: pa.DataType) -> None:
    """Raise DataError if two rows of `frame` have the same id, of type `id_type`, in the column `name`."""
    for value, row_count in frame.groupBy("name").count().where("count > 1").head(1):
        repeated_id = restore_type(pa.array([value]).cast(get_spark_type(id_type)), id_type)[0].as_py()
        raise DataError(f"{row_count:,} rows have the id {repeated_id!r}. Choose a column whose values are unique.")


def _make_absolute(name: str) -> str:
    """Return `name` as an absolute path if it is local, because Spark's executors have other working directories."""
    return name if name == STANDARD_STREAM or URI_PATTERN.match(name) else str(Path(name).absolute())
