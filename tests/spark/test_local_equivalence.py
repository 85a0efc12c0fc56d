"""Inputs that Spark would evaluate, parse or type differently from the local engine."""

import contextlib
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nearkin as nk
from nearkin.io.records import RecordConverter
from nearkin.options import KeepRule

pytestmark = pytest.mark.spark
REPOSITORY_ROOT = Path(__file__).parents[2]
MAX_UINT64 = 2**64 - 1
SPARK_SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.shuffle.partitions": "3",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
}


@pytest.fixture(scope="module")
def spark():
    from nearkin.distributed.spark.session import open_session

    with open_session("local[1]", SPARK_SETTINGS) as session:
        yield session


@pytest.fixture
def run_command(spark, tmp_path, monkeypatch, capsys):
    """Run a command line in `tmp_path` on the shared session, and return its standard output."""
    from nearkin.cli.main import run

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nearkin.distributed.spark.session.open_session", lambda *_: contextlib.nullcontext(spark))

    def run_command_line(command_line):
        exit_code = run(command_line.split())
        output = capsys.readouterr()
        assert exit_code == 0, output.err
        return output.out

    return run_command_line


def test_ids_generated_after_a_shuffle_identify_the_input_rows(spark):
    from pyspark.sql import functions

    import nearkin.spark

    table = pa.table({"key": range(30), "text": [f"text {key % 10}" for key in range(30)]})
    data = spark.createDataFrame(table).repartition("key").withColumn("id", functions.monotonically_increasing_id())
    rows = data.toArrow().sort_by("id")
    expected = nk.dedup(rows["text"])
    result = nearkin.spark.dedup(data)
    assert result.removed.toArrow()["id"].sort() == rows["id"].take(expected.removed)
    spark.conf.set("spark.sql.shuffle.partitions", 2)
    assert result.kept.toArrow().sort_by("id").to_pylist() == rows.take(expected.kept).to_pylist()


def test_a_sample_after_a_shuffle_is_independent_of_later_settings(spark):
    from nearkin.distributed.spark.frames import FrameStorage, pin_rows

    data = spark.range(30).repartition("id").sample(0.5, seed=0)
    expected = data.toArrow()["id"].sort()
    pinned = pin_rows(data)
    with FrameStorage(spark) as storage:
        storage.set_shuffle_partitions(1)
        assert pinned.toArrow()["id"].sort() == expected


@pytest.mark.parametrize("measure", [None, "cosine", "euclidean"])
def test_several_columns_form_the_local_record(spark, measure):
    from nearkin.distributed.spark.source import build_source_frame

    columns = {"x": [1.0, 1e10, None], "y": [2, 3, None], "z": [" 0.5", "7", ""]}
    table = pa.table({"id": range(3), **columns})
    expected = RecordConverter(list(columns), measure).convert_columns([table[name] for name in columns])
    source = build_source_frame(spark.createDataFrame(table), None, "id", list(columns), KeepRule(), measure)
    assert source.toArrow().sort_by("id")["value"].to_pylist() == expected.to_pylist()


def test_uint64_tokens_from_sparks_parquet_reader_are_restored(spark, tmp_path):
    from nearkin.distributed.spark.arrow_types import restore_type
    from nearkin.distributed.spark.source import infer_unsigned_type

    table = pa.table({"value": pa.array([[1, MAX_UINT64]], pa.list_(pa.uint64()))})
    pq.write_table(table, tmp_path / "tokens.parquet")
    frame = spark.read.parquet(str(tmp_path / "tokens.parquet"))
    value_type = infer_unsigned_type(frame, nk.Options(measure="jaccard"))
    assert restore_type(frame.toArrow()["value"], value_type) == table["value"]


def test_shards_of_different_types_give_the_local_output(run_command):
    vectors = pa.array(np.array([1, 2, 3, 1], np.float16))
    first_shard = {
        "name": pa.array([MAX_UINT64, 7], pa.uint64()),
        "price": [9, 1],
        "text": pa.FixedSizeListArray.from_arrays(vectors, 2),
    }
    pq.write_table(pa.table(first_shard), "a.parquet")
    csv_path = Path("b.csv").absolute()  # The Spark engine's notes have absolute paths.
    csv_path.write_text("name;price;text\n=1+1;10,5;[1.0, 2.0001]\n;;\n007;n/a;[3.0, 1.0]\n@a;1.000,5;[3.0, 1.01]\n")
    command_line = f"dedup a.parquet {csv_path} --id name --keep max:price --json --removed removed.csv"
    local_summary = json.loads(run_command(command_line))
    expected = Path("removed.csv").rename("local.csv").read_text()
    spark_summary = json.loads(run_command(f"{command_line} --engine spark"))
    assert Path("removed.csv").read_text() == expected
    assert f"{MAX_UINT64},'=1+1," in expected
    assert spark_summary["notes"] == local_summary["notes"]
    assert any("only separators" in note for note in spark_summary["notes"])  # An executor adds this note.


def test_uint64_ids_tokens_and_priorities_give_the_local_output(run_command):
    uint64_values = pa.array([MAX_UINT64, 2**63, 1], pa.uint64())
    tokens = pa.array([[1, 2, 3, 4, MAX_UINT64], [1, 2, 3, 4, 5, MAX_UINT64], [7]], pa.list_(pa.uint64()))
    pq.write_table(pa.table({"name": uint64_values, "rank": uint64_values, "text": tokens}), "a.parquet")
    command_line = "dedup a.parquet --id name --keep min:rank --removed"
    run_command(f"{command_line} local.parquet")
    run_command(f"{command_line} spark.parquet --engine spark")
    assert pq.read_table("spark.parquet") == pq.read_table("local.parquet")
    assert pq.read_table("spark.parquet")["id"].to_pylist() == [MAX_UINT64]


def test_the_documented_csv_options_read_line_breaks_and_doubled_quotes(spark, tmp_path, monkeypatch):
    (statement,) = re.findall(r"^articles = .*", (REPOSITORY_ROOT / "docs/spark.md").read_text(), re.MULTILINE)
    monkeypatch.chdir(tmp_path)
    Path("articles.csv").write_text('id,text\n1,"two\nlines"\n2,"a ""quote"", a \\ and a comma"\n')
    namespace = {"spark": spark}
    exec(statement.replace("examples", str(tmp_path)), namespace)
    assert namespace["articles"].toArrow()["text"].to_pylist() == ["two\nlines", 'a "quote", a \\ and a comma']


def test_spark_reads_back_its_int96_timestamps_from_a_local_mirror(spark, run_command):
    rows = spark.sql(
        """
        SELECT id, text, time, named_struct('time', time) AS nested, array(time) AS times FROM VALUES
            (0, 'first', TIMESTAMP '9999-12-31 23:59:59.999999'),
            (1, 'second', TIMESTAMP '0001-01-01 00:00:00'),
            (2, 'third', NULL),
            (3, 'first', TIMESTAMP '2024-02-29 12:00:00') AS rows(id, text, time)
        """
    )
    rows.write.parquet(str(Path("input").absolute()))
    (input_path,) = Path("input").glob("*.parquet")
    assert pq.read_metadata(input_path).schema.column(2).physical_type == "INT96"
    run_command("dedup input -o kept/")
    kept = spark.read.parquet(str(Path("kept").absolute()))
    assert kept.dtypes == rows.dtypes
    assert kept.toArrow().sort_by("id").to_pylist() == rows.where("id < 3").toArrow().to_pylist()
