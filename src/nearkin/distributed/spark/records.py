"""The distinct, numbered records of one or two DataFrames. Numbering them shuffles only ids and digests."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from nearkin.backends.registry import select_backend
from nearkin.distributed.exchange import HashBatch
from nearkin.distributed.spark.frames import FrameStorage, semi_join_with_bloom_filter
from nearkin.errors import DataError, RowError
from nearkin.options import Options
from nearkin.records.arrow import concatenate_columns, to_numpy
from nearkin.records.ragged_array import RaggedArray
from nearkin.runtime.local_engine import LocalEngine
from nearkin.types import Array

# The values of the `side` column.
REFERENCE_SIDE = 0
DATA_SIDE = 1

KEY_COLUMNS = "side", "id"  # these identify an input row

type EncodeValues = Callable[[pa.Array], RaggedArray]


class DistributedRecords:
    """The distinct non-empty records of a frame. As a `RecordSource` they are in input order, references first.

    Args:
        source: A frame of `side`, `id`, `priority` and `value`.
        options: The job's resolved options.
        encode: Converts values to records.
        keep_order: The sort columns that precede the id in keep order.
        storage: Owns the persisted frames.

    Attributes:
        row_digests: For each input row, its `side`, `id` and `priority`, and its record's `size`, `digest` and
            `metadata`. `problem` says why it could not be encoded.
        non_empty_rows: The `row_digests` whose size is not 0.
        numbered_records: For each record, its `side`, `digest`, `size` and `copy_count`, the `id` of its first copy in
            keep order, and its number in input order (`input_index`) and in keep order (`row`).
        reference_count: The number of records on REFERENCE_SIDE.
        total_words: The sum of the records' sizes.
        max_copy_count: The maximum number of input rows that have the same record.
        identical_pair_count: The number of pairs of input rows on one side that have the same record.
    """

    def __init__(
        self, source: DataFrame, options: Options, encode: EncodeValues, keep_order: list[Column], storage: FrameStorage
    ) -> None:
        self.encode = encode
        self.storage = storage
        self._source = source.select(*KEY_COLUMNS, "value")
        self._options = options
        self._sample_cache: dict[bytes, RaggedArray] = {}

        column_types = {field.name: field.dataType.simpleString() for field in source.schema}
        self._key_schema = f"side int, id {column_types['id']}"
        digest_schema = (
            f"{self._key_schema}, priority {column_types['priority']}, "
            "size int, digest binary, metadata string, problem string"
        )
        self.row_digests = storage.persist(source.mapInArrow(functools.partial(_digest_batches, encode), digest_schema))
        self._check_rows()
        self.non_empty_rows = self.row_digests.where("size > 0")

        records = self._collapse_duplicates(keep_order)
        if keep_order:
            self.numbered_records = storage.add_row_numbers(records, "row", "side", "keep_rank")
        else:
            self.numbered_records = records.withColumn("row", sql.col("input_index"))

        copy_count = sql.col("copy_count")
        totals = records.agg(
            sql.count("*").alias("record_count"),
            sql.count_if(sql.col("side") == REFERENCE_SIDE).alias("reference_count"),
            sql.sum("size").alias("total_words"),
            sql.max(copy_count).alias("max_copy_count"),
            sql.sum((copy_count - 1) / 2 * copy_count).alias("identical_pair_count"),
        ).collect()[0]
        self._record_count: int = totals["record_count"]
        self.reference_count: int = totals["reference_count"] or 0
        self.total_words: int = totals["total_words"] or 0
        self.max_copy_count: int = totals["max_copy_count"] or 0
        self.identical_pair_count = int(totals["identical_pair_count"] or 0)

    def __len__(self) -> int:
        return self._record_count

    def take_rows(self, rows: Array) -> RaggedArray:
        """Collect the records at the ascending input indices `rows`. Each new sample costs a pass over the input."""
        if not len(rows):
            return self._prototype
        cache_key = rows.tobytes()
        if cache_key not in self._sample_cache:
            indices = self.storage.session.createDataFrame(pa.table({"input_index": rows}))
            keys = self.numbered_records.join(sql.broadcast(indices), "input_index").select(*KEY_COLUMNS, "input_index")
            table = self._source.join(sql.broadcast(keys), list(KEY_COLUMNS)).toArrow()
            order = np.argsort(to_numpy(table["input_index"].combine_chunks()))
            self._sample_cache[cache_key] = self.encode(concatenate_columns([table["value"]]).take(order))
        return self._sample_cache[cache_key]

    def hash_records(self, hash_batch: HashBatch) -> DataFrame:
        """Return a frame with the fields of `HashedRecords`. The hashes are shuffled to their rows, but no values."""

        def hash_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                hashed = hash_batch(batch["value"])
                if hashed is not None:
                    keys = {name: batch[name].take(hashed.row) for name in KEY_COLUMNS}
                    hashes = {"size": hashed.size, "buckets": hashed.buckets, "sketch": hashed.sketch}
                    yield pa.record_batch(keys | hashes)

        frame = self._source.mapInArrow(hash_partition, f"{self._key_schema}, size int, buckets binary, sketch binary")
        return self.numbered_records.select(*KEY_COLUMNS, "row").join(frame, list(KEY_COLUMNS)).drop(*KEY_COLUMNS)

    def join_values(self, requests: DataFrame) -> DataFrame:
        """Return `requests`, which has a `row` column, with the `value` of each row's record."""
        keyed_requests = self.storage.persist(requests.join(self.numbered_records.select(*KEY_COLUMNS, "row"), "row"))
        values = semi_join_with_bloom_filter(self._source, keyed_requests, *KEY_COLUMNS)
        return values.join(keyed_requests, list(KEY_COLUMNS)).drop(*KEY_COLUMNS)

    def _check_rows(self) -> None:
        """Raise DataError if a row could not be encoded, or if an id is null or repeated."""
        summaries = self.row_digests.groupBy(*KEY_COLUMNS).agg(
            sql.count("*").alias("count"), sql.max("problem").alias("problem")
        )
        for invalid in summaries.where("count > 1 or id is null or problem is not null").head(1):
            if invalid["problem"]:
                raise DataError(f"The row with the id {invalid['id']!r} {invalid['problem']}")
            raise DataError(
                f"{invalid['count']:,} rows have the id {invalid['id']!r}. Ids must be unique, and not null."
            )

    def _collapse_duplicates(self, keep_order: list[Column]) -> DataFrame:
        """Return one row for each distinct record of each side, with its minimum `keep_rank` and its `input_index`."""
        if keep_order:
            ranked_rows = self.storage.add_row_numbers(self.non_empty_rows, "keep_rank", *keep_order, "id")
        else:
            ranked_rows = self.non_empty_rows.withColumn("keep_rank", sql.col("id"))
        records = ranked_rows.groupBy("side", "digest").agg(
            sql.min("id").alias("min_id"),
            sql.min("keep_rank").alias("keep_rank"),
            sql.min_by("id", "keep_rank").alias("id"),
            sql.min("size").alias("size"),
            sql.count("*").alias("copy_count"),
        )
        return self.storage.add_row_numbers(records, "input_index", "side", "min_id")

    @functools.cached_property
    def _prototype(self) -> RaggedArray:
        """An empty collection with the records' type and dimensions. It raises DataError if the dimensions differ."""
        backend, _ = select_backend(self._options, "numbers")
        prototype = backend.create_encoder(self._options, LocalEngine(1)).finalize().records
        if prototype.metadata is None:
            return prototype
        examples = self.non_empty_rows.groupBy("metadata").agg(sql.min("id").alias("id")).head(2)
        if not examples:
            return prototype
        if len(examples) > 1:
            first, second = examples
            raise DataError(f"The rows with the ids {first['id']!r} and {second['id']!r} have different dimensions.")
        return backend.restore_records(prototype.arrays, json.loads(examples[0]["metadata"]))


def _digest_batches(encode: EncodeValues, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the `row_digests` of `batches`. SHA-256 is collision-resistant, so equal digests mean equal records."""
    for batch in batches:
        sizes = np.zeros(len(batch), np.int32)
        digests = [b""] * len(batch)
        metadata = ""
        problems: list[str | None] = [None] * len(batch)
        try:
            records = encode(batch["value"])
        except RowError as error:
            problems[error.row] = error.problem
        else:
            sizes = records.sizes
            metadata = json.dumps(records.metadata)
            digests = [
                hashlib.sha256(records.to_canonical_words(records.values[start : start + size]).data).digest()
                for start, size in zip(records.starts.tolist(), sizes.tolist(), strict=True)
            ]
        columns = {
            "size": sizes,
            "digest": digests,
            "metadata": [metadata] * len(batch),
            "problem": pa.array(problems, pa.string()),
        }
        yield pa.record_batch({name: batch[name] for name in (*KEY_COLUMNS, "priority")} | columns)
