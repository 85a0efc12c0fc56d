"""Type conversions between the input files and Spark. These need PySpark's package, but start no session."""

import numpy as np
import pyarrow as pa
import pytest

import nearkin as nk
from nearkin.distributed.matching import encode_values
from nearkin.io.source import Source
from nearkin.options import ReadOptions

try:
    from nearkin.distributed.spark.arrow_types import get_spark_type, restore_type
    from nearkin.distributed.spark.shards import ShardParser, convert_values, unify_value_types
except nk.NearkinError as error:
    pytest.skip(str(error), allow_module_level=True)

MAX_UINT64 = 2**64 - 1


def encode_batches(batches, measure):
    """Return each row's encoded values after the conversions that the command line applies."""
    value_type = unify_value_types([batch.type for batch in batches], measure)
    converted = [convert_values(pa.chunked_array([batch]), value_type, measure) for batch in batches]
    spark_batches = [batch.cast(get_spark_type(value_type)).combine_chunks() for batch in converted]
    restored = [restore_type(batch, value_type) for batch in spark_batches]
    return [record for batch in restored for record in encode_rows(batch, measure)]


def encode_rows(batch, measure):
    records = encode_values(nk.Options(measure=measure), batch)
    return [records[row : row + 1].copy_packed().values.tolist() for row in range(len(batch))]


@pytest.mark.parametrize(
    ("measure", "batches"),
    [
        ("jaccard", [pa.array([[1, MAX_UINT64]], pa.list_(pa.uint64()))]),
        ("jaccard", [pa.array([[1, -1], None]), pa.array([[1, MAX_UINT64]], pa.list_(pa.uint64())), pa.array([[]])]),
        ("jaccard", [pa.array([["a", "b"]]), pa.array([[1, 2]]), pa.nulls(2)]),
        ("hamming", [pa.array([-2, None]), pa.array([MAX_UINT64], pa.uint64())]),
        ("hamming", [pa.array([[0, 1]], pa.list_(pa.uint8()))]),
        ("hamming", [pa.array([[1, MAX_UINT64]], pa.list_(pa.uint64()))]),
        ("cosine", [pa.array([[0.1, 3.0]]).cast(pa.list_(pa.float16()))]),
        ("euclidean", [pa.array([[1, 2**50]], pa.list_(pa.uint64()))]),
        ("euclidean", [pa.array([[1, 2]]), pa.array([[0.1, 3.0]])]),
    ],
)
def test_conversions_preserve_the_encoded_records(measure, batches):
    expected = [record for batch in batches for record in encode_rows(batch, measure)]
    assert encode_batches(batches, measure) == expected


def test_a_float32_shard_does_not_round_a_float64_shard():
    assert unify_value_types([pa.list_(pa.float32()), pa.list_(pa.float64())], None) == pa.list_(pa.float64())


def test_a_null_token_still_raises_after_conversion():
    with pytest.raises(nk.NearkinError, match="null token"):
        encode_batches([pa.array([["a", None]]), pa.array([[1]])], "jaccard")


def test_incompatible_shards_raise_an_error_that_names_the_types():
    with pytest.raises(nk.DataError, match="int64 and string"):
        unify_value_types([pa.int64(), pa.string()], "hamming")


@pytest.mark.parametrize(
    "column",
    [
        pa.array([0, 2**63, MAX_UINT64], pa.uint64()),
        pa.array(np.array([-1, 0.1, 65504], np.float16)),
        pa.array([-1, 1, 2], pa.timestamp("ns", "UTC")),
        pa.array([-1, 1, 2], pa.date32()),
    ],
)
def test_ids_and_priorities_keep_their_values_and_order(column):
    spark_column = column.cast(get_spark_type(column.type))
    assert spark_column.sort() == spark_column
    assert restore_type(spark_column, column.type) == column


def test_the_first_record_determines_how_every_file_is_parsed(tmp_path):
    for name, cell in {"a": "", "b": '"[0.5, 1]"', "c": '"[1, 2]"'}.items():
        (tmp_path / f"{name}.csv").write_text(f"id,text\n{name},{cell}\n")
    source = Source([str(tmp_path)], ReadOptions(), None)
    (table,) = ShardParser(source, None, {}).read_tables(source.table.readers[-1])
    assert table["value"].to_pylist() == [[1.0, 2.0]]
