"""Dialects, encodings and columns of CSV files."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from cli.table_files import read_csv_rows

CLEAN_CSV = 'code,text\n007,"héllo, ""you""\nthere"\n1.50,NA\n010,héllo you there\n'
KEPT_ROWS = [["007", 'héllo, "you"\nthere'], ["1.50", "NA"]]


@pytest.mark.parametrize(
    ("content", "separator"),
    [
        (CLEAN_CSV, ","),
        (CLEAN_CSV.rstrip(), ","),
        ("\ufeff" + CLEAN_CSV, ","),
        pytest.param(",\n" * 300 + CLEAN_CSV, ",", id="many blank rows first"),
        (CLEAN_CSV.replace("code,text", " Code, TEXT "), ","),
        ("Export of May\n\n" + CLEAN_CSV, ","),
        ("Export of May,\n,\n" + CLEAN_CSV, ","),
        (CLEAN_CSV.replace("NA\n", "NA\n\n,\n  \n"), ","),
        (CLEAN_CSV.replace("NA\n", "NA\r\n").replace("text\n", "text\r"), ","),
        *((CLEAN_CSV.replace(",", separator).replace(f"o{separator} ", "o, "), separator) for separator in ";\t|"),
    ],
)
def test_csv_dialects_give_the_same_result(nearkin, content, separator):
    Path("in.csv").write_bytes(content.encode())
    assert nearkin("dedup in.csv -o kept.csv --removed -").out == "id,kept_id,score\n2,0,1\n"
    assert read_csv_rows("kept.csv", separator)[1:] == KEPT_ROWS
    assert Path("kept.csv").read_bytes().startswith(b"\xef\xbb\xbf") == content.startswith("\ufeff")


@pytest.mark.parametrize(("header", "options"), [("text", ""), ("review", "--column review")])
def test_single_column_may_contain_other_separators(nearkin, header, options):
    Path("in.csv").write_text(f"{header}\nyes; no\nyes; maybe\nYes; no\n")
    nearkin(f"dedup in.csv -o kept.csv {options}")
    assert read_csv_rows("kept.csv") == [[header], ["yes; no"], ["yes; maybe"]]


@pytest.mark.parametrize(
    ("name", "values"), [("in.csv", ['a 5" nail', "b"]), ("in.tsv", ['"Go" she said', '"never closed', 'a 5" nail'])]
)
def test_quotes_in_unquoted_values_are_literal(nearkin, name, values):
    separator = "," if name == "in.csv" else "\t"
    Path(name).write_text("".join(f"n{separator}{value}\n" for value in ["text", *values]))
    nearkin(f"dedup {name} -o kept.parquet")
    assert pq.read_table("kept.parquet")["text"].to_pylist() == values


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("in.csv", ",review\n0,nice thing\n1,other\n", ""),
        ("in.csv", "name,,\nAnn,,\nBob,,\nCy,1,2\nDi,,\n", ""),
        ("in.csv", 'n,text\r\n007,"a, ""b"""\r\n,c\r\n', ""),
        ("in.csv", 'text\n""\na\n', ""),
        ("in.csv", "kind,body\nimage,a\ntext,b\n", "--column body"),
        ("in.tsv", 'id\ttext\n1\t"start\n2\tmiddle\n3\tsize 5"\n', ""),
        ("in.tsv", 'id\ttext\n1\t"two\nlines"\n2\tb\n', ""),
    ],
)
def test_file_of_distinct_rows_is_written_unchanged(nearkin, name, content, options):
    Path(name).write_bytes(content.encode())
    assert nearkin(f"dedup {name} -o - {options}").out == content
    data_line_count = content.count("\n") - 1
    quoted_newline_count = content.count('"two\nlines"')
    summary = json.loads(nearkin(f"dedup {name} --json {options}").out)
    assert summary["rows"] == data_line_count - quoted_newline_count


def test_column_names_are_case_insensitive_across_files(nearkin):
    Path("a.csv").write_text("id,text\n1,a\n")
    Path("b.csv").write_text("Text,ID\nb,2\n")
    assert nearkin("dedup a.csv b.csv -o -").out == "id,text\n1,a\n2,b\n"
    assert "no column 'id,text'" in nearkin("dedup a.csv --column id,text", exit_code=1).err


def test_byte_order_mark_overrides_the_encoding_of_the_left_table(nearkin):
    Path("a.csv").write_text("text\ncafé\n", encoding="cp1252")
    Path("b.csv").write_text("text\ncafé\n", encoding="utf-8-sig")
    assert nearkin("join a.csv b.csv --encoding cp1252 -o -").out.endswith("0,0,1\n")


def test_csv_row_may_be_longer_than_a_block(nearkin, monkeypatch):
    monkeypatch.setattr("nearkin.io.formats.delimited.reader.BLOCK_BYTES", 64)
    Path("in.csv").write_text(
        "text\n" + "".join(f"row {number}\n" for number in range(50)) + "long " * 99 + "\nrow 7\n"
    )
    assert nearkin("join in.csv -o -").out == "left,right,score\n7,51,1\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_input_requires_the_encoding_option(nearkin, encoding):
    Path("in.csv").write_text(CLEAN_CSV, encoding=encoding)
    assert "--encoding" in nearkin("dedup in.csv", exit_code=1).err
    nearkin(f"dedup in.csv -o kept.csv --encoding {encoding}")
    assert read_csv_rows("kept.csv")[1:] == KEPT_ROWS
