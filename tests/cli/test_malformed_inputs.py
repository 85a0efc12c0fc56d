"""Errors for malformed or oversized rows, and skipping them with --bad-rows."""

from pathlib import Path

import pandas as pd
import pytest
from cli.table_files import EXPECTED_REMOVALS, FRAME, KEPT_TEXTS, parse_removals, read_texts, write_frame

pytestmark = pytest.mark.usefixtures("reduce_line_block_size")


@pytest.mark.parametrize(
    ("name", "header", "bad_lines"),
    [
        (
            "in.jsonl",
            "",
            ['{"text": ', "=cmd()", '{"text": "\\ud83d"}', '{"text": [], "a": ' + "[" * 300 + "]" * 300 + "}"],
        ),
        ("in.csv", "code,text\n", ["1,2,3", "=cmd()", '5,"never closed']),
        ("in.csv", "code,text\n", ["1,2,3", "=cmd()"]),
    ],
)
def test_bad_rows_are_skipped_and_listed(nearkin, name, header, bad_lines, monkeypatch):
    monkeypatch.setattr("nearkin.io.formats.delimited.reader.BLOCK_BYTES", 2000)
    write_frame(FRAME, name)
    header_line_count = header.count("\n")
    valid_lines = Path(name).read_text().splitlines()[header_line_count:]
    lines = [*valid_lines[:30], *bad_lines[:-1], *valid_lines[30:70], bad_lines[-1], *valid_lines[70:]]
    Path(name).write_text(header + "\n".join(lines))
    assert f"{name}, line {31 + header_line_count} is " in nearkin(f"dedup {name}", exit_code=1).err

    output_name = f"kept{Path(name).suffix}"
    captured = nearkin(f"dedup {name} --bad-rows bad.csv --removed - -o {output_name}")
    assert parse_removals(captured.out) == EXPECTED_REMOVALS
    assert read_texts(output_name) == KEPT_TEXTS
    assert f"Skipped {len(bad_lines)} bad rows" in captured.err

    expected_rows = []
    for line in bad_lines:
        line_number = header_line_count + lines.index(line) + 1
        escaped_line = f"'{line}" if line.startswith("=") else line
        expected_rows.append([name, line_number, escaped_line])
    assert pd.read_csv("bad.csv")[["file", "line", "content"]].to_numpy().tolist() == expected_rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.txt", "a\n" + "x" * 9000, "line 2 starts a row of more than"),
        ("in.jsonl", '{"text": "a"}\n{"text": "' + "x" * 9000, "line 2 starts a row of more than"),
        ("in.json", '[{"text": "a"},\n{"text": "' + "x" * 9000, "line 2 starts a row of more than"),
        ("in.csv", "text\na\n" + "x" * 9000 + "\nb\n", "line 3 starts a row of more than"),
        ("in.json", '[{"text": "a"},\n\n{"text": a}]', "line 3 is not valid JSON"),
        ("in.json", '[{"text": "a"}\n{"text": "b"}]', "line 2 is not valid JSON"),
        ("in.json", '[{"text": "a"}]\n[{"text": "b"}]', "line 2 is not valid JSON"),
        ("in.json", '[{"text": "a"},', "line 1 is not valid JSON"),
        ("in.json", '[{"text": "a"}, 5]', "has the type int"),
        ("in.xlsx", "not a workbook", "cannot be read as a workbook"),
        ("in.arrow", "not Arrow", "in.arrow cannot be read"),
    ],
    ids=lambda value: value[:20],
)
def test_oversized_row_or_malformed_file_is_an_error(nearkin, name, content, message, monkeypatch):
    for module_name in ("lines.reader", "json.arrays", "delimited.reader"):
        monkeypatch.setattr(f"nearkin.io.formats.{module_name}.MAX_ROW_BYTES", 5000)
    monkeypatch.setattr("nearkin.io.formats.delimited.reader.BLOCK_BYTES", 2000)
    Path(name).write_text(content)
    assert message in nearkin(f"dedup {name}", exit_code=1).err


def test_json_nested_too_deeply_is_an_error(nearkin):
    Path("in.json").write_text("[" * 2_000_000)
    assert "nested too deeply" in nearkin("dedup in.json", exit_code=1).err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "in.csv",
            b'n,text\n1,"a\nb"\n2,b,c\n',
            "in.csv, line 4 is malformed: it has 3 values, but the header has 2",
        ),
        ("in.csv", b'n,text\n1,a\n2,"b\n3,c\n', "in.csv, line 3 is malformed: a quoted value does not end"),
        ("in.csv", b"text\none, two\nthree, four\n", "in.csv, line 2 is malformed"),
        ("in.csv", b'n,text\n1,"a\n2,"b"\n3,c\n', "in.csv, line 2 is malformed: a quoted value does not end"),
        ("in.csv", b'n,text\n1,"Go" she said\n', "in.csv, line 2 is malformed: a quoted value does not end"),
        ("in.csv", b"text,text\na,b\n", "2 columns named 'text'"),
        ("in.csv", b"text\n" + b"fine\n" * 300_000 + b"caf\xe9\n", "in.csv, line 300,002 is not utf-8"),
        ("in.jsonl", b'{"text": "a"}\n\n{"text": \n', "in.jsonl, line 3 is not a JSON object"),
        ("in.jsonl", b'{"text": "a"} {"text": "b"}\n', "in.jsonl, line 1 is not a JSON object"),
        ("in.jsonl", b'[{"text": "a"}]\n', "has the type list"),
        ("in.jsonl", b'{"text": "a"}\n{"text": [5]}\n', "in.jsonl, line 2: 'text' mixes texts with sets"),
        ("in.csv", b"Product name\nred kettle\nBolt, 5\nNut, 6\nNut, 7\n", "in.csv, line 3 is malformed"),
        ("in.csv", b"Export of May\nid;name\n1;a\n", "If the first line is a title"),
        ("in.jsonl", b'{"text": "a"}\n{"text": "\\ud83d"}\n', "in.jsonl, line 2: 'text' has half of a surrogate pair"),
        ("in.jsonl", b'{"text": "caf\xe9"}\n', "in.jsonl, line 1 is not utf-8"),
        ("in.jsonl", b'{"text": [1]}\n\n{"text": [null]}\n', "in.jsonl, line 3 has a null token"),
        ("in.jsonl.gz", b"not gzip", "in.jsonl.gz cannot be read"),
        ("in.parquet", b"PAR1 cut short", "in.parquet cannot be read"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_malformed_input_error_has_the_file_and_line(nearkin, name, content, message):
    Path(name).write_bytes(content)
    assert message in nearkin(f"dedup {name}", exit_code=1).err
