"""The result is independent of the format and sharding of the input, and rows convert between formats."""

import io
import json
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from cli.table_files import (
    EXPECTED_REMOVALS,
    FRAME,
    KEPT_TEXTS,
    ROW_COUNT,
    TEXTS,
    parse_removals,
    read_csv_rows,
    read_texts,
    write_frame,
)
from samples import list_result_rows

import nearkin as nk
from nearkin.io.values.cells import to_text_cells

pytestmark = pytest.mark.usefixtures("reduce_line_block_size")


EXTENSIONS = [
    "parquet",
    "feather",
    "arrow",
    "jsonl",
    "jsonl.zst",
    "json",
    "json.gz",
    "csv.gz",
    "tsv",
    "xlsx",
    "txt",
    "txt.zst",
]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_any_format_and_sharding_gives_the_same_result(nearkin, extension):
    write_frame(FRAME, f"unsharded.{extension}")
    shard_names = [f"a/1.{extension}", f"a/2.{extension}", f"b.{extension}", f"c/d/0.{extension}"]
    row_slices = [slice(0, 40), slice(0), slice(40, 41), slice(41, ROW_COUNT)]
    for name, row_slice in zip(shard_names, row_slices, strict=True):
        write_frame(FRAME[row_slice], f"corpus/{name}")
    for name in ("_SUCCESS", "README.md", ".b.crc"):
        Path("corpus", name).write_text("not data")
    for source in (f"unsharded.{extension}", "corpus", f"corpus/**/*.{extension}"):
        assert parse_removals(nearkin(f"dedup {source} --removed - -o kept.{extension}").out) == EXPECTED_REMOVALS
        assert list_result_rows(nk.dedup(source)) == EXPECTED_REMOVALS
        assert read_texts(f"kept.{extension}") == KEPT_TEXTS
    expected_paths = [f"mirror/{name}" for name in shard_names]
    for _ in range(2):
        nearkin("dedup corpus -o mirror")
        assert sorted(path.as_posix() for path in Path("mirror").rglob("*") if path.is_file()) == expected_paths
        assert [text for path in expected_paths for text in read_texts(path)] == KEPT_TEXTS


@pytest.mark.parametrize("source", ["parquet", "jsonl", "json", "csv", "xlsx", "txt"])
def test_rows_can_be_written_in_another_format(nearkin, source):
    write_frame(FRAME, f"in.{source}")
    for extension in ("parquet", "arrow", "jsonl.gz", "json", "csv", "xlsx"):
        nearkin(f"dedup in.{source} -o kept.{extension}")
        assert read_texts(f"kept.{extension}") == KEPT_TEXTS
    if source != "txt":
        assert openpyxl.load_workbook("kept.xlsx").active["A2"].value == "000"


@pytest.mark.parametrize("extension", ["jsonl", "jsonl.gz", "jsonl.zst", "json", "csv", "txt", "parquet"])
def test_standard_input_format_is_detected(nearkin, extension, monkeypatch):
    write_frame(FRAME, f"in.{extension}")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(f"in.{extension}").read_bytes())))
    captured = nearkin("dedup - --removed - -o kept.jsonl --work-dir work")
    assert parse_removals(captured.out) == EXPECTED_REMOVALS
    assert read_texts("kept.jsonl") == KEPT_TEXTS
    assert list(Path("work").iterdir()) == []
    assert ("plain lines" in captured.err) == (extension == "txt")


def test_plain_lines_preserve_row_numbers_and_bytes(nearkin):
    Path("in.log").write_bytes(b"\xef\xbb\xbfone\r\n\nTwo \nONE\n\n{two")
    assert nearkin("dedup in.log --removed - -o kept.txt").out == "id,kept_id,score\n3,0,1\n5,2,1\n"
    assert Path("kept.txt").read_bytes() == b"one\r\n\nTwo \n\n"
    Path("old.txt").write_bytes(b"a\rb\ra")
    Path("plain").write_text("a\n")
    assert nearkin("dedup old.txt --against plain --format lines -o -").out == "b\r"


@pytest.mark.parametrize("extension", ["jsonl", "json", "parquet", "feather"])
def test_dotted_names_select_nested_fields(nearkin, extension):
    meta = [{"doc": {"body": text, "n": row}, "key": f"k{row}"} for row, text in enumerate(TEXTS)]
    write_frame(pd.DataFrame({"meta": [*meta, None, {"key": "last"}], "text": "same"}), f"in.{extension}")
    nearkin(f"dedup in.{extension} --column meta.doc.body --id Meta.Key --show meta.doc.n --removed removed.parquet")
    assert [tuple(row.values()) for row in pq.read_table("removed.parquet").to_pylist()] == [
        (f"k{row}", f"k{kept}", score, row, kept) for row, kept, score in EXPECTED_REMOVALS
    ]
    assert "meta.doc.body" in nearkin(f"dedup in.{extension} --column body", exit_code=1).err


def test_format_option_overrides_the_txt_extension(nearkin):
    Path("in.txt").write_text("n\ttext\n1\tone\n2\tone\n", "utf-16")
    assert nearkin("dedup in.txt --encoding utf-16 --format tsv -o out.csv").out == ""
    assert Path("out.csv").read_text() == "n,text\n1,one\n"


def test_duplicate_column_names_in_parquet_output_are_an_error(nearkin):
    Path("in.csv").write_text("text,n,n\none,1,2\n")
    assert "different name" in nearkin("dedup in.csv -o out.parquet", exit_code=1).err
    assert not Path("out.parquet").exists()


@pytest.mark.parametrize("inputs", ["a.txt b.csv", "b.csv a.txt"])
def test_mixed_inputs_are_written_as_json_lines(nearkin, inputs):
    Path("a.txt").write_text("first\n")
    Path("b.csv").write_text("text,kind\nsecond,x\n")
    lines = nearkin(f"dedup {inputs} -o -").out.splitlines()
    assert {json.loads(line)["text"] for line in lines} == {"first", "second"}


@pytest.mark.parametrize(("unit", "count"), [("s", 90), ("us", 90 * 10**6), ("ns", 90 * 10**9)])
def test_duration_cell_has_unit(unit, count):
    assert to_text_cells(pa.array([count, None], pa.duration(unit))).to_pylist() == ["0:01:30", None]


@pytest.mark.parametrize("name", ["header.csv", "empty.csv", "empty.jsonl", "empty.parquet"])
def test_empty_input_gives_outputs_with_a_header(nearkin, name):
    Path(name).write_text("text\n" if name == "header.csv" else "")
    if name.endswith("parquet"):
        pq.write_table(pa.schema({"text": pa.string()}).empty_table(), name)
    nearkin(f"dedup {name} -o kept.csv --removed gone.parquet")
    assert read_csv_rows("kept.csv") == [["text"]]
    assert pq.read_schema("gone.parquet").names == ["id", "kept_id", "score"]
    assert nearkin(f"join {name} -o - --show text").out == "left,right,score,left_text,right_text\n"
    assert nearkin(f"cluster {name} -o -").out == "id,cluster\n"
