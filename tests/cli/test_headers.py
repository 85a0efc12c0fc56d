"""Titles, headers, files without a header, and delimiters."""

import csv
import io
import json
from pathlib import Path
from types import SimpleNamespace

import openpyxl
import pytest

import nearkin as nk
from nearkin.cli.settings import InputOptions
from nearkin.cli.summary import summarize_bad_rows

CSV_CONTENT = "id,text,kind\n1,alpha,x\n2,beta,y\n3,alpha,z\n"
parametrize_csv_and_xlsx = pytest.mark.parametrize("name", ["in.csv", "in.xlsx"])


def write_input(name, content):
    if name.endswith(".xlsx"):
        workbook = openpyxl.Workbook()
        for row in csv.reader(io.StringIO(content)):
            workbook.active.append([int(value) if value.isdigit() else value or None for value in row])
        workbook.save(name)
    else:
        Path(name).write_bytes(content.encode())


def get_dedup_summary(nearkin, arguments):
    return json.loads(nearkin(f"dedup {arguments} --json").out)


@parametrize_csv_and_xlsx
def test_a_cell_that_equals_the_default_name_is_data(nearkin, name):
    write_input(name, "kind,message,,,\nimage,a,,,\nvideo,b,,,\ntext,c,,,\nimage,d,,,\n")
    assert get_dedup_summary(nearkin, f"{name} --column message")["rows"] == 4
    assert "Its columns are kind, message" in nearkin(f"dedup {name}", exit_code=1).err


@parametrize_csv_and_xlsx
@pytest.mark.parametrize(
    "content", ["kind,size,,,\nimage,1,,,\nvideo,2,,,\ntext,3,,,\nimage,4,,,\n", "kind\ntext\nimage\nvideo\ntext\n"]
)
def test_the_only_text_column_retains_every_row(nearkin, name, content):
    write_input(name, content)
    assert get_dedup_summary(nearkin, name)["rows"] == 4


@parametrize_csv_and_xlsx
@pytest.mark.parametrize(
    ("titles", "title_count"),
    [("Export,,\n", 1), ("Export\n\n", 1), ("Export,May,\n", 1), ("Export,,\nBy,Ann,\n,,\n", 2), ("id,77,\n\n", 1)],
)
def test_titles_are_skipped_and_reported(nearkin, name, titles, title_count):
    write_input(name, titles + CSV_CONTENT)
    captured = nearkin(f"dedup {name} --id id --column text -o out.csv")
    assert Path("out.csv").read_text() == "id,text,kind\n1,alpha,x\n2,beta,y\n"
    assert f"{name}: skipped {title_count} title row" in captured.err
    assert f"Header of {name}: 'id', 'text', 'kind'." in captured.err
    assert get_dedup_summary(nearkin, name)["skipped_title_rows"] == title_count


@parametrize_csv_and_xlsx
@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("kind,message,,,\nimage,a,,,\nvideo,b,,,\ntext,c,,,\nimage,d,,,\n", "--column text"),
        ("kind,message,\nimage,a,\ntext,c,note\nimage,d,\n", ""),
        ("kind\nimage\ntext\nvideo\n", "--column text"),
        ("Export\n\ntext\nalpha\n", ""),
    ],
)
def test_an_ambiguous_header_is_an_error(nearkin, name, content, options):
    write_input(name, content)
    assert "has the column name 'text', but the rows above it" in nearkin(f"dedup {name} {options}", exit_code=1).err


@parametrize_csv_and_xlsx
def test_a_repeated_header_is_retained_and_reported(nearkin, name):
    write_input(name, CSV_CONTENT + CSV_CONTENT)
    summary = get_dedup_summary(nearkin, name)
    assert summary["rows"] == 7
    assert f"{name}: read 1 row equal to the header as data." in summary["notes"]


@pytest.mark.parametrize("value", ["alpha", '5" nail'])
def test_blank_rows_are_reported(nearkin, value):
    write_input("in.csv", f"id,text\n1,{value}\n,\n  \n\n,,,\n2,b\n")
    assert "in.csv: skipped 3 rows with only separators or spaces." in nearkin("dedup in.csv").err


@pytest.mark.parametrize("content", ["id,text\n1,a\n;|\n", "text\na\n,\n"])
def test_a_row_of_punctuation_is_not_blank(nearkin, content):
    write_input("in.csv", content)
    assert "line 3 is malformed" in nearkin("dedup in.csv", exit_code=1).err


def test_skipped_rows_are_logged_only_without_a_summary(nearkin, caplog):
    write_input("in.csv", "Export\n" + CSV_CONTENT)
    nearkin("dedup in.csv")
    assert caplog.messages == []
    nk.dedup("in.csv")
    assert caplog.messages == ["in.csv: skipped 1 title row above the header, starting with 'Export'."]


def test_notes_of_many_shards_are_aggregated(nearkin):
    for number in range(40):
        write_input(f"{number:02}.csv", f"Export {max(number, 19)}\n{CSV_CONTENT}")
    captured = nearkin("dedup *.csv")
    assert "00.csv and 19 other files: skipped 1 title row" in captured.err
    assert "--json lists 11 more notes about the input files. In all, 40 title rows were skipped." in captured.err
    assert captured.err.count("Header of") == 1


@parametrize_csv_and_xlsx
def test_no_header_generates_column_names(nearkin, name):
    write_input(name, "a,text\nb,text\nc,other\n")
    captured = nearkin(f"dedup {name} --no-header --column column_2 --id column_1 --removed - -o out.csv")
    assert captured.out == "id,kept_id,score\nb,a,1\n"
    assert Path("out.csv").read_text() == "a,text\nc,other\n"
    assert f"Columns (no header) of {name}: 'column_1', 'column_2'." in captured.err
    assert nk.dedup(nk.read(name, column="column_2", header=False)).removed.tolist() == [1]


def test_a_sheet_without_a_header_is_written_without_one(nearkin):
    write_input("in.xlsx", "a\na\nb\n")
    nearkin("dedup in.xlsx --no-header -o out.xlsx")
    assert list(openpyxl.load_workbook("out.xlsx").active.values) == [("a",), ("b",)]


def test_headerless_csv_is_written_as_a_headerless_sheet(nearkin):
    write_input("in.csv", "a\na\nb\n")
    nearkin("dedup in.csv --no-header -o out.xlsx")
    assert list(openpyxl.load_workbook("out.xlsx").active.values) == [("a",), ("b",)]


def test_right_header_overrides_no_header(nearkin):
    write_input("left.csv", "beta\n")
    write_input("right.csv", "text\nbeta\n")
    assert nearkin("join left.csv right.csv --no-header --right-header -o -").out == "left,right,score\n0,0,1\n"


def test_right_table_has_separate_header_and_delimiter_options(nearkin):
    write_input("left.csv", "text\nbeta\n")
    write_input("right.csv", "1:beta\n2:alpha\n")
    options = "--right-no-header --right-delimiter : --right-column column_2"
    assert nearkin(f"join left.csv right.csv {options} -o -").out == "left,right,score\n0,0,1\n"


@pytest.mark.parametrize(
    ("content", "options", "expected_values"),
    [
        ('id, text\n1, "a, ""b"""\n2, c\n3,  d\n', "", ['a, "b"', "c", " d"]),
        ("id,text\n1, a\n2, b\n", "", [" a", " b"]),
        ("id, text\n1, a\n", "--delimiter ,", [" a"]),
        ("sep=;\nid,no;text\n1,5;a\n", "", ["a"]),
        ("sep=^\r\nid^text\r\n1^a\r\n", "", ["a"]),
        ("a;b\ttext\n1;2\tx\n", "--delimiter tab", ["x"]),
        ("a;b\ttext\n1;2\tx\n", r"--delimiter '\t'", ["x"]),
        ('id]text\n1]"a]b"\n', "--delimiter ]", ["a]b"]),
        ("a;b\nc;d\n", "--delimiter ,", ["c;d"]),
    ],
)
def test_delimiter_is_detected_or_taken_from_the_option(nearkin, content, options, expected_values):
    write_input("in.csv", content)
    assert nearkin(f"dedup in.csv {options} -o -").out == content
    nearkin(f"dedup in.csv {options} -o out.json")
    assert [list(row.values())[-1] for row in json.loads(Path("out.json").read_text())] == expected_values


@pytest.mark.parametrize("flag", ["--delimiter", "--right-delimiter"])
@pytest.mark.parametrize("delimiter", ["", "ab", '"', "§", "t"])
def test_an_invalid_delimiter_is_an_error(nearkin, flag, delimiter):
    assert f"nearkin: {flag} " in nearkin(f"join a.csv b.csv {flag} '{delimiter}' -o -", exit_code=1).err


def test_the_summary_has_no_control_characters(nearkin):
    write_input("in\x1b[2J.csv", "Ti\x9btle\nid\x1b,text\n1\x07,a\n2,a\n3,4,5\n")
    captured = nearkin("dedup in?[[]2J.csv --bad-rows 'bad\x1b.csv'")
    assert r"listed in bad\x1b.csv" in captured.err
    assert captured.err.replace("\n", "").isprintable()


def test_the_note_about_bad_rows_has_no_secret():
    table = SimpleNamespace(readers=[SimpleNamespace(bad_rows={2: None})])
    input_table = SimpleNamespace(
        input_options=InputOptions(bad_rows="s3://key:top/secret@bucket/bad.csv"), table=table
    )
    (note,) = summarize_bad_rows([input_table])[1]
    assert "bucket/bad.csv" in note
    assert "secret" not in note


def test_sparse_leading_rows_make_the_header_ambiguous(nearkin):
    Path("c.csv").write_text("kind,,\nimage,,\nvideo,,\ntext,hello,3\nimage,x,4\nimage,y,5\n")
    assert "the header is ambiguous" in nearkin("dedup c.csv -o -", exit_code=1).err


@pytest.mark.parametrize("titles", ["Report,,\n", "Report,,\nMay,,\n,,\n", "Report\nMay\n"])
def test_title_rows_are_omitted_from_standard_output(nearkin, titles):
    Path("c.csv").write_text(f"{titles}text,kind,count\nhello,x,4\nworld,y,5\n")
    assert nearkin("dedup c.csv -o -").out == "text,kind,count\nhello,x,4\nworld,y,5\n"
