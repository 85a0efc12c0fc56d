"""Directories, partitions and datasets as inputs, and conflicts between input and output paths."""

import json
import sys
from pathlib import Path

import pandas as pd
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from cli.table_files import EXPECTED_REMOVALS, EXPECTED_RESULT, FRAME, TEXTS, write_frame
from samples import list_result_rows

import nearkin as nk

pytestmark = pytest.mark.usefixtures("reduce_line_block_size")


def test_files_option_reads_each_file_as_a_row(nearkin):
    contents = {
        "a.md": b"Same words",
        "b/c.py": b"same words",
        "b/d": b"other",
        "e.png": b"\x89\xff",
        ".git/f": b"other",
    }
    for name, content in contents.items():
        Path("docs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("docs", name).write_bytes(content)
    assert "docs/e.png is not utf-8" in nearkin("dedup docs --files", exit_code=1).err
    captured = nearkin("dedup docs --files --bad-rows bad.csv --removed - -o kept")
    assert captured.out == "id,kept_id,score\ndocs/b/c.py,docs/a.md,1\n"
    assert "docs/e.png" in Path("bad.csv").read_text()
    kept_files = {path.as_posix(): path.read_text() for path in Path("kept").rglob("*") if path.is_file()}
    assert kept_files == {"kept/a.md": "Same words", "kept/b/d": "other"}
    assert nk.dedup(nk.read("docs/b", files=True), against=nk.read("docs/*.md", files=True)).removed.tolist() == [0]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("dedup corpus -o corpus", "is an input"),
        ("dedup corpus -o corpus/a.csv", "is an input"),
        ("dedup corpus -o other", "holds b.jsonl, which this run would not write"),
        ("dedup corpus -o out --removed out/removed.csv", "cannot be written"),
        ("dedup corpus --against corpus/a.csv -o out", "both an input and a reference"),
        ("dedup corpus -o kept.txt", "would hold plain lines"),
        ("dedup corpus -o kept.cvs", "names no known format"),
        ("dedup .", "holds csv and jsonl files"),
        ("dedup unsupported", "unsupported/part.jsonl.bz2 names no known format"),
        ("dedup empty", "holds no files"),
        ("dedup corpus/*.parquet", "There is no file"),
        ("join - - -o x.csv", "only one of the inputs"),
        ("dedup corpus --memory 8", "with its unit"),
        ("index add store corpus --memory 1GB", "Add the rows in smaller batches"),
    ],
)
def test_invalid_paths_or_options_change_no_file(nearkin, command, message):
    def snapshot_files():
        return {path: path.read_bytes() if path.is_file() else None for path in Path().rglob("*")}

    write_frame(FRAME, "corpus/a.csv")
    write_frame(FRAME, "other/b.jsonl")
    Path("empty").mkdir()
    if "unsupported" in command:
        write_frame(FRAME, "unsupported/part.jsonl.bz2")
    original_files = snapshot_files()
    assert message in nearkin(command, exit_code=1).err
    assert snapshot_files() == original_files


def test_python_api_accepts_paths_and_datasets(nearkin):
    write_frame(FRAME.rename(columns={"text": "body"}), "data/a.parquet")
    dataset = pyarrow.dataset.dataset("data")
    index = nk.Index()
    for data in (Path("data"), [Path("data/a.parquet")], "data/*.parquet", dataset, dataset.to_table()):
        assert list_result_rows(nk.dedup(data, column="body")) == EXPECTED_REMOVALS
    expected_pairs = list_result_rows(nk.join(TEXTS[:5], TEXTS))
    assert list_result_rows(nk.join(TEXTS[:5], nk.read("data", column="body"))) == expected_pairs
    assert index.add_new(nk.read("data", column="body")).keep.tolist() == EXPECTED_RESULT.keep.tolist()
    with pytest.raises(nk.DataError, match="Its columns are code, body"):
        nk.dedup("data")
    with pytest.raises(nk.OptionError, match="pass the column itself"):
        nk.dedup(TEXTS, column="text")


def test_partition_directories_are_columns(nearkin):
    for directory in ("lang=en", "lang=f%2Fr", "lang=__HIVE_DEFAULT_PARTITION__"):
        write_frame(pd.DataFrame({"text": ["one two", "one two"]}), f"in/{directory}/part.parquet")
    Path("in/_SUCCESS").touch()
    for source in ("in", "'in/**'"):
        nearkin(f"dedup {source} --within lang -o all.parquet")
        assert pq.read_table("all.parquet").to_pydict() == {"text": ["one two"] * 3, "lang": [None, "en", "f/r"]}
    nearkin("dedup in --within lang -o out/")
    assert pq.ParquetFile("out/lang=en/part.parquet").read().to_pydict() == {"text": ["one two"]}


def test_data_files_named_like_documentation_are_read(nearkin):
    for number, name in enumerate(["in/notice.csv", "in/license/a.csv", "in/readme.csv"]):
        write_frame(FRAME[number : number + 1], name)
    Path("in/README.txt").write_text("About these files")
    assert json.loads(nearkin("dedup in --json").out)["rows"] == 3


@pytest.mark.parametrize("file_name", ["state.json", "dataset_info.json", "dataset_dict.json"])
def test_hugging_face_name_is_data_in_ordinary_directory(nearkin, file_name):
    Path("data").mkdir()
    Path("data/a.json").write_text('[{"text": "first"}]')
    Path("data", file_name).write_text('[{"text": "second"}]')
    assert "second" in nearkin("dedup data -o -").out


@pytest.mark.parametrize("file_name", ["notice.txt", "_b.txt"])
def test_skipped_file_of_same_format_is_reported(nearkin, file_name):
    Path("data").mkdir()
    for member in ("a.txt", "README.md", file_name):
        Path("data", member).write_text("hello\n")
    assert f"skipped 1 file named like metadata or a hidden file: '{file_name}'" in nearkin("dedup data").err


@pytest.mark.parametrize(("stream", "mode", "arguments"), [("stdin", "r", "- -o b.txt"), ("stdout", "a", "b.txt -o -")])
def test_output_that_is_the_input_through_redirection_is_an_error(nearkin, monkeypatch, stream, mode, arguments):
    Path("b.txt").write_text("a\na\n")
    with Path("b.txt").open(mode) as file, monkeypatch.context() as patch:
        patch.setattr(sys, stream, file)
        assert "inputs are never changed" in nearkin(f"dedup {arguments}", exit_code=1).err
    assert Path("b.txt").read_text() == "a\na\n"
