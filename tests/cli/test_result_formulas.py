"""Escaping of result cells that a spreadsheet would evaluate as formulas."""

import itertools
import json
from pathlib import Path

import pyarrow as pa
import pytest

from nearkin.io.values.formulas import escape_formulas, unescape_formulas


def test_unescape_reverses_escape():
    values = ["".join(letters) for size in range(5) for letters in itertools.product("'=-1 \té", repeat=size)]
    cells = pa.array([*values, None], pa.large_string())
    assert unescape_formulas(escape_formulas(cells)) == cells


@pytest.mark.parametrize("value", ["-5", "+1.5", "-1e-05", "-1,000.5", "'tis", "a=b"])
def test_numbers_and_plain_text_are_not_escaped(value):
    assert escape_formulas(pa.array([value])).to_pylist() == [value]


def test_ids_and_headers_are_escaped_and_counted(nearkin):
    Path("in.csv").write_text("id,text,=x\n=1+1,one two,a\n-7,one two,b\n")
    captured = nearkin("cluster in.csv --id id --show =x -o out.csv")
    assert Path("out.csv").read_text() == "id,cluster,'=x\n'=1+1,0,a\n-7,0,b\n"
    assert "apostrophe to 2 cells in out.csv" in captured.err


def test_kept_rows_and_other_formats_are_not_escaped(nearkin):
    Path("in.csv").write_text("id,text\n=1+1,one two\n@b,one two\n")
    captured = nearkin("dedup in.csv --id id -o kept.csv --removed removed.jsonl")
    assert Path("kept.csv").read_text() == "id,text\n=1+1,one two\n"
    assert json.loads(Path("removed.jsonl").read_text())["id"] == "@b"
    assert "apostrophe" not in captured.err


def test_truth_reads_escaped_ids(nearkin):
    Path("in.csv").write_text("id,text\n=a,one two\n'=a,three four\n@b,one two\n-c,three four\n")
    nearkin("join in.csv --id id -o pairs.csv")
    summary = json.loads(nearkin("match in.csv --id id --truth pairs.csv -o out.csv --json").out)
    assert summary["true_pairs_found"] == 2
    assert summary["true_pairs"] == 2
