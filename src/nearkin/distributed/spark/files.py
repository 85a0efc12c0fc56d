"""Read input files into a DataFrame with nearkin's readers on the executors, and stream results to the driver."""

import itertools
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from nearkin.distributed.spark.arrow_types import get_spark_type
from nearkin.distributed.spark.frames import FrameStorage
from nearkin.distributed.spark.shards import ShardParser, convert_values
from nearkin.errors import DataError
from nearkin.io.source import Source
from nearkin.metrics import Measure
from nearkin.records.arrow import unify_columns

BLOCK_COLUMNS = "file long, row_count long, metadata binary, content binary"


@dataclass(frozen=True)
class InputBlocks:
    """The parsed batches of `source`, serialized because their types can differ.

    Attributes:
        source: The input files.
        extra_columns: The name of each other column that was read, by its alias.
        blocks: A frame with BLOCK_COLUMNS. `content` is a pickled table.
        schemas: The distinct schemas of the batches: `id`, `value` and the keys of `extra_columns`.
    """

    source: Source
    extra_columns: dict[str, str]
    blocks: DataFrame
    schemas: Sequence[pa.Schema]

    def get_types(self, alias: str) -> list[pa.DataType]:
        """Return the type of the column `alias` in each of `schemas`."""
        return [schema.field(alias).type for schema in self.schemas]

    def unify_type(self, alias: str) -> pa.DataType:
        """Return the type that the local engine gives to `extra_columns[alias]`."""
        try:
            return unify_columns([pa.chunked_array([], batch_type) for batch_type in self.get_types(alias)]).type
        except pa.ArrowException as error:
            name = self.extra_columns[alias]
            raise DataError(f"Column {name!r} must have one type in all the inputs: {error}") from None

    def build_frame(self, value_type: pa.DataType, measure: Measure | None, storage: FrameStorage) -> DataFrame:
        """Return the row number as `id`, `value` and the extra columns, in the types that `get_spark_type` gives."""
        types = {"id": pa.int64(), "value": value_type}
        types |= {alias: self.unify_type(alias) for alias in self.extra_columns}
        schema = pa.schema(types)
        spark_schema = pa.schema({name: get_spark_type(column_type) for name, column_type in types.items()})
        paths = [str(reader.location) for reader in self.source.table.readers]
        first_rows = list(itertools.accumulate(self.source.table.row_counts, initial=0))

        def convert_blocks(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for block in itertools.chain.from_iterable(batch.to_pylist() for batch in batches):
                table = pickle.loads(block["content"])
                columns = dict(zip(table.column_names, table.columns, strict=True))
                columns["id"] = table["id"].to_numpy() + first_rows[block["file"]]
                try:
                    columns["value"] = convert_values(table["value"], value_type, measure)
                    yield from pa.table(columns).cast(schema).cast(spark_schema).to_batches()
                except pa.ArrowException as error:
                    raise DataError(
                        f"{paths[block['file']]} has a value that cannot be cast to the other inputs' type: {error}"
                    ) from None

        try:
            frame_schema = from_arrow_schema(spark_schema)
        except PySparkException:
            raise DataError(f"Spark has no type for one of {', '.join(map(str, schema.types[1:]))}.") from None
        frame = self.blocks.where("row_count > 0").mapInArrow(convert_blocks, frame_schema)
        core_count = storage.session.sparkContext.defaultParallelism
        return storage.persist(frame if len(paths) >= core_count else frame.repartition(core_count, "id"))


def read_blocks(
    source: Source, measure: Measure | None, extra_columns: dict[str, str], storage: FrameStorage
) -> InputBlocks:
    """Read each file in one task. Copy the row counts and the readers' notes from the executors to `source`."""
    readers = source.table.readers
    parser = ShardParser(source, measure, extra_columns)

    def read_files(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for file in itertools.chain.from_iterable(batch.to_pylist() for batch in batches):
            reader = pickle.loads(file["reader"])
            schemas = []
            for table in parser.read_tables(reader):
                schemas.append(table.schema)
                yield _build_block(file["file"], len(table), content=table)
            yield _build_block(file["file"], 0, metadata=(_deduplicate_schemas(schemas), reader.notes))

    files = pa.table({"file": np.arange(len(readers)), "reader": list(map(pickle.dumps, readers))})
    tasks = storage.session.createDataFrame(files).repartitionById(len(readers), sql.col("file").cast("int"))
    blocks = storage.persist_on_disk(tasks.mapInArrow(read_files, BLOCK_COLUMNS))
    summaries = blocks.groupBy("file").agg(sql.sum("row_count"), sql.first("metadata", ignorenulls=True)).collect()
    source.table.row_counts = []
    schemas = []
    for file_index, row_count, metadata in sorted(summaries):
        file_schemas, readers[file_index].notes = pickle.loads(metadata)
        source.table.row_counts.append(row_count)
        schemas += file_schemas
    return InputBlocks(source, extra_columns, blocks, _deduplicate_schemas(schemas))


def _build_block(file_index: int, row_count: int, content: object = None, metadata: object = None) -> pa.RecordBatch:
    """Return one row of BLOCK_COLUMNS, with `content` and `metadata` pickled."""
    columns = {"file": [file_index], "row_count": [row_count]}
    for name, value in {"metadata": metadata, "content": content}.items():
        columns[name] = pa.array([None if value is None else pickle.dumps(value)], pa.binary())
    return pa.record_batch(columns)


def _deduplicate_schemas(schemas: list[pa.Schema]) -> list[pa.Schema]:
    """Return one of `schemas` for each distinct sequence of column types."""
    return list({tuple(schema.types): schema for schema in schemas}.values())


def stream_frame(frame: DataFrame) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """Return the schema of `frame`, and its rows as tables in order. The driver holds one partition at a time."""
    schema = to_arrow_schema(frame.schema)

    def serialize_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (pa.record_batch({"content": [pickle.dumps(batch)]}) for batch in batches)

    rows = frame.mapInArrow(serialize_batches, "content binary").toLocalIterator()
    return schema, (pa.table(pickle.loads(row[0])).cast(schema) for row in rows)
