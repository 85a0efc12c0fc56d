"""Inference of the column to compare, and generated names for unnamed columns."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import xlsxwriter

import nearkin as nk


def write_table(file_name, rows):
    if file_name.endswith(".csv"):
        Path(file_name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return
    with xlsxwriter.Workbook(file_name) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)


@pytest.mark.parametrize("file_name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize("scalar_text", ["2024-01-02", "1/2/2024", "2024-01-02T10:00:00Z", "10:30", "17", "TRUE"])
def test_scalar_column_is_not_inferred(nearkin, file_name, scalar_text):
    write_table(file_name, [["id", "city", "price", "day"], [1, "Oslo", 3, scalar_text], [2, "Oslo", 4, scalar_text]])
    assert (
        "has no column 'text'" in nearkin(f"dedup {file_name} --id id --within city --keep max:price", exit_code=1).err
    )


@pytest.mark.parametrize("file_name", ["a.csv", "a.xlsx"])
def test_inferred_column_is_reported(nearkin, caplog, file_name):
    write_table(file_name, [["day", "message"], ["2024-01-02", "hello"]])
    assert "Compared the column 'message'" in nearkin(f"dedup {file_name}").err
    assert not caplog.text
    nk.dedup(Path(file_name))
    assert "Compared the column 'message'" in caplog.text


def test_unnamed_columns_get_generated_names(nearkin):
    content = "column_4,message,,\na,hello,b,c\n"
    Path("a.csv").write_text(content)
    for extension in ("parquet", "jsonl", "csv"):
        nearkin(f"dedup a.csv --column message -o o.{extension}")
    expected = {"column_4": "a", "message": "hello", "column_3": "b", "column_4_": "c"}
    assert pq.read_table("o.parquet").to_pylist() == [expected]
    assert json.loads(Path("o.jsonl").read_text()) == expected
    assert Path("o.csv").read_text() == content


def test_the_only_text_column_is_the_default(nearkin):
    Path("in.csv").write_text("key,price,name\na,1.5,lamp\nb,2,Lamp\n")
    assert "Its columns are key, price, name" in nearkin("dedup in.csv", exit_code=1).err
    assert nearkin("join in.csv --id key -o -").out.endswith("a,b,1\n")
