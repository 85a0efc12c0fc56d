"""Kept rows retain their values, types and storage settings, or the output is rejected before the job."""

import datetime
import json
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from cli.table_files import read_csv_rows

from nearkin.errors import DataError
from nearkin.io.source import Source
from nearkin.records.arrow import unify_columns

TEXTS = ["alpha beta gamma", "alpha beta gamma", "delta epsilon zeta"]
LARGE_INTEGER = 2**53 + 1


@pytest.fixture
def get_validation_error(nearkin, monkeypatch):
    """Return a function that runs a command line, which must fail before the job starts, and returns stderr."""
    monkeypatch.setattr(Source, "stream_records", lambda *_: pytest.fail("The job started."))
    return lambda command: nearkin(command, exit_code=1).err


def write_ipc(table, path, open_writer=pa.ipc.new_file, **options):
    Path(path).parent.mkdir(exist_ok=True)
    with open_writer(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)


def write_shards(*columns):
    for index, column in enumerate(columns):
        texts = [f"{index}{row}" * 9 for row in range(len(column))]
        write_ipc(pa.table({"text": texts, "value": column}), f"shards/{index}.arrow")


def write_json_values(*literals, path="in.jsonl"):
    """Write one row for each JSON literal, with a text that is distinct across rows and files."""
    lines = []
    for row_index, literal in enumerate(literals):
        text = f"{path[0]}{row_index}" * 9
        lines.append(f'{{"text": "{text}", "value": {literal}}}\n')
    Path(path).write_text("".join(lines))


def read_json_lines(path):
    return list(map(json.loads, Path(path).read_text().splitlines()))


def test_parquet_keeps_codecs_and_file_metadata(nearkin):
    table = pa.table({"text": TEXTS, "tags": [["a"]] * 3, "count": [1, 2, 3]})
    codecs = {"text": "zstd", "tags.list.item": "gzip", "count": "none"}
    with pq.ParquetWriter("in.parquet", table.schema, compression=codecs, use_compliant_nested_type=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"license": "MIT"})
    nearkin("dedup in.parquet -o out/")
    metadata = pq.read_metadata("out/in.parquet")
    assert [metadata.row_group(0).column(index).compression for index in range(3)] == ["ZSTD", "GZIP", "UNCOMPRESSED"]
    assert metadata.metadata[b"license"] == b"MIT"


def test_parquet_keeps_times_adjusted_to_utc(nearkin):
    table = pa.table({"text": TEXTS, "time": pa.array([1, 2, 3], pa.time64("us"))})
    pq.write_table(table, "in.parquet", write_time_adjusted_to_utc=True)
    nearkin("dedup in.parquet -o out.parquet")
    assert "isAdjustedToUTC=true" in str(pq.read_metadata("out.parquet").schema.column(1).logical_type)


def test_corrupt_page_of_an_output_fails_its_checksum(nearkin):
    pq.write_table(pa.table({"text": TEXTS}), "in.parquet", compression="none")
    nearkin("dedup in.parquet -o out.parquet")
    Path("bad.parquet").write_bytes(Path("out.parquet").read_bytes().replace(b"epsilon", b"epsilom", 1))
    assert "checksum" in nearkin("dedup bad.parquet -o again.parquet", exit_code=1).err


@pytest.mark.parametrize(("codec", "magic"), [("zstd", b"\x28\xb5\x2f\xfd"), ("lz4", b"\x04\x22\x4d\x18")])
@pytest.mark.parametrize("container", ["file", "stream"])
def test_ipc_keeps_container_and_codec(nearkin, container, codec, magic):
    table = pa.table({"text": TEXTS, "label": pa.array("abc").dictionary_encode()})
    write_ipc(table, "in.arrow", getattr(pa.ipc, f"new_{container}"), compression=codec)
    nearkin("dedup in.arrow -o out/")
    assert getattr(pa.ipc, f"open_{container}")("out/in.arrow").read_all().equals(table.take([0, 2]))
    assert magic in Path("out/in.arrow").read_bytes()


def test_feather_output_of_an_ipc_stream_uses_the_ipc_file_format(nearkin):
    write_ipc(pa.table({"text": TEXTS}), "in.arrow", pa.ipc.new_stream)
    nearkin("dedup in.arrow -o out.feather")
    assert pd.read_feather("out.feather")["text"].tolist() == TEXTS[::2]


def test_removed_rows_leave_no_bytes_in_view_columns(nearkin):
    pl.DataFrame({"text": TEXTS, "notes": [["a"], ["the removed row's note"], ["b"]]}).write_ipc("in.arrow")
    nearkin("dedup in.arrow -o out.arrow")
    assert b"removed row" not in Path("out.arrow").read_bytes()


@pytest.mark.parametrize("extension", ["feather", "parquet"])
def test_categories_of_shards_are_merged(nearkin, extension):
    shard_labels = [[f"{prefix}{row}" for row in range(100)] for prefix in "ab"]
    write_shards(*(pa.array(labels, pa.dictionary(pa.int8(), pa.string())) for labels in shard_labels))
    nearkin(f"dedup shards --threshold 1 -o out.{extension}")
    values = getattr(pd, f"read_{extension}")(f"out.{extension}")["value"]
    assert values.dtype == "category"
    assert values.tolist() == shard_labels[0] + shard_labels[1]


def test_conflicting_category_orders_are_an_error(get_validation_error):
    write_shards(*(pa.array(pd.Categorical(["a"], list(order), ordered=True)) for order in ("ab", "ba")))
    assert "order the categories of 'value' differently" in get_validation_error("dedup shards -o out.feather")


def test_range_indexes_of_shards_keep_their_labels(nearkin):
    frame = pd.DataFrame({"text": TEXTS}, pd.RangeIndex(10, 16, 2, name="key"))
    frame[:2].to_parquet("a.parquet")
    frame[2:].to_parquet("b.parquet")
    nearkin("dedup a.parquet b.parquet -o out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), frame[::2])


def test_partition_columns_invalidate_sparks_column_list(nearkin):
    Path("in/lang=en").mkdir(parents=True)
    metadata = {b"org.apache.spark.sql.parquet.row.metadata": b"{}", b"owner": b"me"}
    pq.write_table(pa.table({"text": TEXTS}, metadata=metadata), "in/lang=en/0.parquet")
    nearkin("dedup in -o out.parquet")
    assert pq.read_schema("out.parquet").metadata == {b"owner": b"me"}


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (pa.array([Decimal("0.1")]), pa.array([0.5])),
        (pa.array([LARGE_INTEGER]), pa.array([0.5])),
        (pa.array([[{"a": LARGE_INTEGER}]]), pa.array([[{"a": 0.5}]])),
        (pa.array([-1]), pa.array([2**64 - 1], pa.uint64())),
        (pa.array([True]), pa.array([2.5])),
        (pa.array([2**40], pa.timestamp("s")), pa.array([1], pa.timestamp("ns"))),
        (pa.array([1], pa.timestamp("s", "Asia/Tokyo")), pa.array([1], pa.timestamp("s", "UTC"))),
        (pa.array([1], pa.timestamp("s")), pa.array([1], pa.timestamp("s", "UTC"))),
    ],
)
def test_lossy_promotion_is_an_error(get_validation_error, left, right):
    write_shards(left, right)
    assert "'value'" in get_validation_error("dedup shards -o out.parquet")


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (pa.array([2**24 + 1], pa.int32()), pa.array([0.5], pa.float32())),
        (pa.array([2**63 - 1]), pa.array([2**64 - 1], pa.uint64())),
        (pa.array([2**63 - 1]), pa.array([Decimal("0.1")])),
        (pa.array([1], pa.timestamp("s")), pa.array([1], pa.timestamp("us"))),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.string_view())),
        (pa.array([["a"], None]), pa.array([["b"]], pa.large_list(pa.string_view()))),
        (pc.run_end_encode(pa.array(["a", "a"])), pa.array([None])),
    ],
)
def test_exact_promotion_keeps_values(nearkin, left, right):
    write_shards(left, right)
    nearkin("dedup shards -o out.parquet")
    assert pq.read_table("out.parquet")["value"].to_pylist() == left.to_pylist() + right.to_pylist()


@pytest.mark.parametrize(
    ("column", "extension", "message"),
    [
        (pa.array([b"\xff"]), "csv", "Invalid UTF8"),
        (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), "parquet", "interval"),
        (pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])]), "parquet", "union"),
        (pa.array([2**62], pa.timestamp("s")), "parquet", "out of bounds"),
        (pa.array([1], pa.timestamp("s", "Mars/Olympus")), "jsonl", "Mars/Olympus"),
    ],
)
def test_unsupported_values_are_an_error(get_validation_error, column, extension, message):
    write_shards(column)
    assert message in get_validation_error(f"dedup shards -o out.{extension}")


def test_ids_without_a_common_numeric_type_become_text():
    columns = [pa.chunked_array([[LARGE_INTEGER]]), pa.chunked_array([[0.5]]), pa.chunked_array([[Decimal("0.1")]])]
    assert unify_columns(columns).to_pylist() == [str(LARGE_INTEGER), "0.5", "0.1"]


def test_ids_of_incompatible_types_raise():
    with pytest.raises(DataError, match="bool and double"):
        unify_columns([pa.chunked_array([[True]]), pa.chunked_array([[2.5]])])


@pytest.mark.parametrize(
    "encode",
    [
        pc.run_end_encode,
        lambda texts: pl.Series(texts.to_pylist(), dtype=pl.Categorical).to_arrow(compat_level=pl.CompatLevel.newest()),
    ],
)
@pytest.mark.parametrize("columns", ["", "--column text --column label"])
def test_encoded_columns_work_with_every_column_option(nearkin, encode, columns):
    values = {"text": TEXTS, "id": "abc", "label": "xxy"}
    table = pa.table({name: encode(pa.array(list(cells))) for name, cells in values.items()})
    write_ipc(table.append_column("tags", pa.array([["t"]] * 3, pa.list_(pa.string_view()))), "in.arrow")
    nearkin(f"dedup in.arrow {columns} --id id --within label --show tags --removed removed.jsonl -o out.arrow")
    assert read_json_lines("removed.jsonl") == [
        {"id": "b", "kept_id": "a", "score": 1.0, "tags": ["t"], "kept_tags": ["t"]}
    ]
    assert pa.ipc.open_file("out.arrow").read_all()["id"].to_pylist() == ["a", "c"]


def test_nanoseconds_convert_to_json_without_pandas():
    script = """
import sys
class PandasBlocker:
    def find_spec(name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, PandasBlocker)
import pyarrow as pa
from nearkin.io.values.cells import to_json_cells
for data_type in (pa.timestamp("ns"), pa.time64("ns"), pa.duration("ns")):
    print(*to_json_cells(pa.chunked_array([[[1]]], pa.list_(data_type))))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.split() == ['["1970-01-01T00:00:00.000000001"]', '["00:00:00.000000001"]', '["0:00:00.000000001"]']


@pytest.mark.parametrize(
    ("literals", "message"),
    [
        ([LARGE_INTEGER, 0.5], "too large for float64"),
        (['{"a": [true]}', '{"a": [2.5]}'], "booleans and numbers"),
        ([-1, 2**64 - 1], "no 64-bit integer"),
        (["[0.12345678901234567890123]"], "would change the number"),
        (["1e400"], "would change the number"),
        (["1e-400"], "would change the number"),
        (['{"a": 1, "a": 2}'], "occurs twice"),
        (['"\\ud800"'], "surrogate"),
    ],
)
def test_lossy_json_conversion_is_an_error(get_validation_error, literals, message):
    write_json_values(*literals)
    assert message in get_validation_error("dedup in.jsonl -o out.parquet")


def test_large_integer_mixed_with_floats_of_another_file_is_an_error(get_validation_error):
    write_json_values([LARGE_INTEGER], path="a.jsonl")
    write_json_values([0.5], path="b.jsonl")
    assert str(LARGE_INTEGER) in get_validation_error("dedup a.jsonl b.jsonl -o out.parquet")


@pytest.mark.parametrize(
    ("literals", "expected"),
    [
        (["{}", "null"], [[], None]),
        ([1, 2**64 - 1], [1, 2**64 - 1]),
        ([1, "0.10000000000000001", "1.000000000000000056e-01"], [1.0, 0.1, 0.1]),
    ],
)
def test_json_to_parquet_preserves_values(nearkin, literals, expected):
    write_json_values(*literals)
    nearkin("dedup in.jsonl -o out.parquet")
    assert pq.read_table("out.parquet")["value"].to_pylist() == expected


def test_json_number_literals_are_preserved_in_csv(nearkin):
    literals = ["1e400", '{"a": [0.12345678901234567890123, true]}']
    write_json_values(*literals)
    nearkin("dedup in.jsonl -o out.csv")
    assert pd.read_csv("out.csv", dtype=str)["value"].tolist() == literals


@pytest.mark.parametrize("literal", [str(LARGE_INTEGER), str(2**64 - 1), "0.12345678901234567890123", "true"])
def test_json_id_mixed_with_floats_is_exact(nearkin, literal):
    Path("in.jsonl").write_text(f'{{"text": "a b c", "id": 0.5}}\n{{"text": "a b c", "id": {literal}}}\n')
    assert nearkin("dedup in.jsonl --id id --removed -").out.splitlines()[1].startswith(f"{literal},0.5,")


def test_skipped_bad_rows_do_not_affect_the_schema(nearkin):
    Path("in.jsonl").write_text('{"text": "a b c"}\n{"text": "\\ud800"}\n')
    nearkin("dedup in.jsonl -o out.parquet --bad-rows bad.jsonl")
    assert pq.read_table("out.parquet").to_pylist() == [{"text": "a b c"}]


@pytest.mark.parametrize(
    ("lines", "bad_line_numbers"),
    [
        ('{"text": "b"} {"text": "c"}\n', [2]),
        ('{"text": "b"}{"text": "c"}\n\n', [2]),
        ('{"text": "b"}{"text": "c"}\n{"text": "d", "meta":\n{}}\n', [2, 3, 4]),
        ('{"text": "b", "text": "c"}\n', [2]),
    ],
)
def test_ambiguous_json_lines_are_bad_rows(nearkin, monkeypatch, lines, bad_line_numbers):
    monkeypatch.setattr("nearkin.io.formats.json.reader.SAMPLE_BYTES", 1)  # Sample only the first line.
    Path("in.jsonl").write_text('{"text": "a"}\n' + lines)
    nearkin("dedup in.jsonl -o out.jsonl --bad-rows bad.jsonl")
    assert [row["line"] for row in read_json_lines("bad.jsonl")] == bad_line_numbers


@pytest.mark.parametrize("key", ["Text", " text "])
def test_json_keys_ignore_case_and_surrounding_spaces(nearkin, key):
    rows = [{"text": TEXTS[0]}, {key: TEXTS[1]}, {"text": "one two"}, {key: TEXTS[2]}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    nearkin("dedup in.jsonl -o out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {"text": [TEXTS[0], "one two", TEXTS[2]]}


def test_case_variants_of_a_key_in_one_row_are_both_written(nearkin):
    rows = [{"text": TEXTS[0], "Text": "title"}, {"Text": TEXTS[1]}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    nearkin("dedup in.jsonl -o out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == rows[:1]


def test_parquet_string_views_and_uuids_are_preserved(nearkin):
    ids = [uuid.UUID(int=number) for number in range(3)]
    id_column = pa.array([row_id.bytes for row_id in ids], pa.uuid())
    pq.write_table(pa.table({"id": id_column, "text": pa.array("aab", pa.string_view())}), "in.parquet")
    assert nearkin("dedup in.parquet --id id --removed - -o kept.parquet").out.endswith(f"{ids[1]},{ids[0]},1\n")
    assert pq.read_table("kept.parquet").to_pydict() == {"id": ids[::2], "text": ["a", "b"]}
    nearkin("dedup in.parquet -o kept.csv")
    assert read_csv_rows("kept.csv")[2] == [str(ids[2]), "b"]


def test_parquet_schema_and_values_are_preserved(nearkin):
    columns = {
        "text": pa.array(["a", "A", "b"]).dictionary_encode(),
        "price": [Decimal("1.10"), None, Decimal("2.00")],
        "day": [datetime.date(2024, 1, 2)] * 3,
        "tags": [[0.5], [], [float("nan")]],
    }
    table = pa.table(columns, metadata={"source": "test"})
    pq.write_table(table, "in.parquet")
    nearkin("dedup in.parquet -o kept.parquet")
    kept = pq.read_table("kept.parquet")
    assert kept.schema.equals(pq.read_schema("in.parquet"), check_metadata=True)
    assert kept.drop("tags").to_pylist() == table.drop("tags").take([0, 2]).to_pylist()
    assert nearkin("dedup in.parquet -o -").out.endswith(
        '{"text": "b", "price": "2.00", "day": "2024-01-02", "tags": ["nan"]}\n'
    )
