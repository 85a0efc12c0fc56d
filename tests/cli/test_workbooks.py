"""Values and layout that are read from and written to Excel workbooks."""

import datetime
import io
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook

from nearkin.io.formats.xlsx.format import XlsxFormat
from nearkin.io.source import open_table
from nearkin.options import ReadOptions
from nearkin.runtime.local_engine import LocalEngine


def round_trip_column(column):
    table = pa.table({"value": column, "last": ["x"] * len(column)})
    content = io.BytesIO()
    XlsxFormat().write_tables(content, table.schema, [table])
    content.seek(0)
    sheet = CalamineWorkbook.from_filelike(content).get_sheet_by_index(0, load_merged_cells=False)
    return [row[0] for row in sheet.to_python(empty_as_none=True)[1:]]


def make_workbook(rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


@pytest.mark.parametrize(
    "values",
    [
        [0.30000000000000004, 1e-300, 1.7976931348623e300, 0.0, -2.5],
        [10**15 - 1, -7],
        ["a\x00\x01\x1b\r\nb\r", "_x000D_", "_x005F_", "_x4e2d_ _x0041_", " a ", "\ta\n", " ", "", None],
        ["<r><t>a</t></r>", "<r>&</r>", "\uffff", "😀" * 16_383 + "a"],
        [datetime.datetime(2024, 1, 2, 3, 4, 5, 678_000), datetime.datetime(9999, 12, 31, 23, 59, 59, 999_000)],
        [datetime.date(1900, 3, 1)],
        [datetime.time(1, 2, 3, 4000)],
        [datetime.timedelta(days=70, seconds=1)],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_values_are_stored_exactly(values):
    assert round_trip_column(pa.array(values)) == values


def test_float32_is_stored_exactly():
    column = pa.array([0.1, 1 / 3, 3e38], pa.float32())
    assert round_trip_column(column) == column.to_pylist()


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([10**15 + 1]), "1000000000000001"),
        (pa.array([5e-324]), "5e-324"),
        (pa.array([-0.0]), "-0.0"),
        (pa.array([datetime.datetime(2024, 1, 2, 3, 4, 5, 6)]), "2024-01-02T03:04:05.000006"),
        (pa.array([datetime.time(3, 4, 5, 6)]), "03:04:05.000006"),
        (pa.array([datetime.date(1900, 2, 28)]), "1900-02-28"),
        (pa.array([datetime.timedelta(hours=-1)]), "-1 day, 23:00:00"),
        (pa.array([3_000_000], pa.date32()), "+10183-09-21"),
    ],
)
def test_values_unrepresentable_in_excel_become_text(column, expected):
    assert round_trip_column(column) == [expected]


@pytest.mark.parametrize("text", ["😀" * 1000 + "a" * 31_004, "_x0041_x0042_", "_x0041\r"], ids=len)
def test_text_unrepresentable_in_a_cell_is_an_error(nearkin, text):
    pq.write_table(pa.table({"text": ["a", "b"], "other": ["c", text]}), "in.parquet")
    assert "Cell B3 of the output sheet" in nearkin("dedup in.parquet -o out.xlsx", exit_code=1).err
    assert not Path("out.xlsx").exists()


def test_hidden_cells_and_number_formats_are_retained(nearkin):
    workbook = make_workbook([[None, "Title"], [None, "text", "salary", "zip"]])
    for text in "aabc":
        workbook.active.append([None, text, 0.25, 501])
    workbook.active.column_dimensions["C"].hidden = True
    workbook.active.row_dimensions[5].hidden = True
    workbook.active["C6"].number_format = "0%"
    workbook.active["D6"].number_format = "00000"
    workbook.save("in.xlsx")
    nearkin("dedup in.xlsx -o out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [sheet.column_dimensions[letter].hidden for letter in "ABC"] == [False, True, False]
    assert [sheet.row_dimensions[number].hidden for number in range(1, 5)] == [False, False, True, False]
    assert [cell.value for cell in sheet[4]] == ["c", 0.25, 501]
    assert [cell.number_format for cell in sheet[4]] == ["General", "0%", "00000"]
    summary = nearkin("dedup in.xlsx -o out.csv").err
    assert "1 hidden row became visible" in summary
    assert "includes its hidden columns: 'salary'" in summary


def test_write_kept_tables_retains_hidden_columns(tmp_path):
    workbook = make_workbook([["a", "b"]])
    workbook.active.column_dimensions["B"].hidden = True
    workbook.save(tmp_path / "in.xlsx")
    rows = pa.table({"column_1": ["a"], "column_2": ["b"]})
    content = io.BytesIO()
    with open_table(str(tmp_path / "in.xlsx"), ReadOptions(no_header=True), []) as table:
        XlsxFormat().write_kept_tables(content, rows.schema, [rows], table, LocalEngine(1))
    sheet = openpyxl.load_workbook(content).active
    assert list(sheet.values) == [("a", "b")]
    assert sheet.column_dimensions["B"].hidden


@pytest.mark.parametrize(
    ("number_format", "value", "expected"),
    [
        ("00000", 501, "00501"),
        ("00000", 1234567, "1234567"),
        (r"00000\-0000", 5011234, "00501-1234"),
        ('"ID-"0000;@', 7, "ID-0007"),
        ("00000", 5.5, "5.5"),
        ("0.00", 1.234, "1.234"),
        ("#,##0", 1200, "1200"),
    ],
)
def test_zero_padded_numbers_are_read_as_displayed(nearkin, number_format, value, expected):
    workbook = make_workbook([["text", "zip"], ["a", value]])
    workbook.active["B2"].number_format = number_format
    workbook.save("in.xlsx")
    assert nearkin("dedup in.xlsx -o out.csv").out == ""
    assert Path("out.csv").read_text() == f"text,zip\na,{expected}\n"


def test_zero_padded_numbers_compare_as_displayed(nearkin):
    workbook = make_workbook([["zip"], [501]])
    workbook.active["A2"].number_format = "00000"
    workbook.save("in.xlsx")
    Path("other.csv").write_text("zip\n501\n00501\n")
    assert nearkin("join in.xlsx other.csv --column zip --id zip -o -").out == "left,right,score\n00501,00501,1\n"


def test_a_formula_without_a_saved_value_is_reported(nearkin):
    make_workbook([["text", "total"], ["a", 1], ["b", "=1+1"], ["=A2"]]).save("in.xlsx")
    assert "read 2 formulas with no saved value as empty, starting at cell B3" in nearkin("dedup in.xlsx").err


def test_a_formula_whose_value_is_empty_is_not_reported(nearkin):
    with xlsxwriter.Workbook("base.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["text", "a"])
        sheet.write_formula(1, 1, '=""', None, "EMPTY")
        sheet.write_formula(1, 2, "=1+1", None, 2)
    with zipfile.ZipFile("base.xlsx") as source, zipfile.ZipFile("in.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"EMPTY", b""))
    assert "formula" not in nearkin("dedup in.xlsx").err


def test_sheets_omitted_from_the_output_are_reported(nearkin):
    workbook = make_workbook([["text"], ["a"]])
    workbook.create_sheet("Rates").append(["rate"])
    workbook.save("in.xlsx")
    assert "only the sheet 'Sheet', without 'Rates'" in nearkin("dedup in.xlsx -o out.xlsx").err
    assert "Rates" not in nearkin("dedup in.xlsx").err


def test_workbook_with_titles_blank_rows_and_several_sheets_is_read(nearkin):
    workbook = openpyxl.Workbook()
    timestamp = datetime.datetime(2024, 1, 2, 3, 4)
    workbook.active.append(["Notes on this file"])
    sheet = workbook.create_sheet("Customers")
    rows = [["007", "Ann", timestamp], [8, "=ann", None], [9.5, "Bob", True], [10, "ANN ", 1]]
    for row in ([], ["Export of May", "2024"], [], ["Code", " Name ", "Seen", "Notes", "More"], rows[0], [], *rows[1:]):
        sheet.append(row)
    sheet["B7"].data_type = "s"
    workbook.save("in.xlsx")
    assert (
        nearkin("dedup in.xlsx --column name --id code --removed - -o kept.xlsx").out == "id,kept_id,score\n10,007,1\n"
    )
    kept = openpyxl.load_workbook("kept.xlsx")["Customers"]
    assert [list(row[:3]) for row in kept.iter_rows(values_only=True)] == [["Code", " Name ", "Seen"], *rows[:3]]
    assert kept["B3"].data_type == "s"
    workbook.copy_worksheet(sheet)
    workbook.save("two.xlsx")
    assert "Choose one with --sheet" in nearkin("dedup two.xlsx --column name", exit_code=1).err
    assert "Its sheets are Sheet, Customers" in nearkin("dedup two.xlsx --sheet x", exit_code=1).err
    assert "0,0,1" in nearkin("join two.xlsx in.xlsx --column name --sheet customers -o -").out


def test_text_is_never_written_as_a_formula(nearkin, monkeypatch):
    texts = ["=1+1", "{=SUM(A1)}", "@x", "http://example.com/a", "-2"]
    pq.write_table(pa.table({"text": texts, "big": [2**60] * 5, "nan": [float("nan")] * 5}), "in.parquet")
    nearkin("cluster in.parquet --show text --show big --show nan -o out.xlsx")
    rows = list(openpyxl.load_workbook("out.xlsx").active.iter_rows(min_row=2, min_col=3))
    assert [[(cell.value, cell.data_type, cell.hyperlink) for cell in row] for row in rows] == [
        [(value, "s", None) for value in (text, str(2**60), "nan")] for text in texts
    ]
    monkeypatch.setattr("nearkin.io.formats.xlsx.writer.MAX_CELL_LENGTH", 19)
    assert "Cell A5 of the output sheet" in nearkin("dedup in.parquet -o kept.xlsx", exit_code=1).err
    assert not Path("kept.xlsx").exists()


@pytest.mark.parametrize("output", ["out.xlsx", "out.csv", "out.parquet"])
def test_error_cells_match_nothing_and_are_kept(nearkin, output):
    workbook = openpyxl.Workbook()
    for row in (["text", "n"], ["#N/A", "#DIV/0!"], ["#N/A", "b"], ["one", "c"]):
        workbook.active.append(row)
    workbook.save("in.xlsx")
    nearkin(f"dedup in.xlsx -o {output}")
    assert nearkin(f"dedup {output} --column n -o back.csv").out == ""
    assert Path("back.csv").read_text() == "text,n\n#N/A,#DIV/0!\n#N/A,b\none,c\n"
