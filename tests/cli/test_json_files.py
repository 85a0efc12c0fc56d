"""JSON and JSON Lines inputs: mixed types, schema inference and preserved literals."""

import gzip
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from cli.table_files import read_csv_rows


def test_json_lines_with_a_json_extension_are_written_as_json_lines(nearkin):
    Path("c4.json.gz").write_bytes(gzip.compress(b'{"text": "a"}\n{"text": "a"}\n{"text":"b"}\n'))
    nearkin("dedup c4.json.gz -o out/")
    assert gzip.decompress(Path("out/c4.json.gz").read_bytes()) == b'{"text": "a"}\n{"text":"b"}\n'


def test_json_array_literals_are_preserved(nearkin):
    Path("in.json").write_text(
        '[{"text": "a",\n  "n": 1.10, "s": "\\u00e9 \\n ]"}, {"text": "a"},\n{"text": "b", "n": 1e400}]'
    )
    assert (
        nearkin("dedup in.json -o -").out
        == '[\n{"text": "a", "n": 1.10, "s": "\\u00e9 \\n ]"},\n{"text": "b", "n": 1e400}\n]\n'
    )


def test_indented_json_array_with_a_jsonl_extension_is_read(nearkin):
    Path("in.jsonl").write_text(json.dumps([{"text": "one"}, {"text": "one"}, {"text": "two"}], indent=2))
    assert list(map(json.loads, nearkin("dedup in.jsonl -o -").out.splitlines())) == [{"text": "one"}, {"text": "two"}]


def test_json_fields_may_have_mixed_types(nearkin):
    texts = ["5", 5, float("nan"), [{"role": "user", "content": "hi"}], [{"role": "user", "content": [{"text": "Hi"}]}]]
    extras = [1.5, 0, True, {}, 0]
    rows = [{"id": 2**64 - index, "text": text, "extra": extras[index]} for index, text in enumerate(texts)]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    removed = nearkin("dedup in.jsonl --id id --removed - -o kept.csv").out.split()[1:]
    assert removed == [f"{2**64 - 1},{2**64},1", f"{2**64 - 4},{2**64 - 3},1"]
    assert [row[2] for row in read_csv_rows("kept.csv")] == ["extra", "1.5", "true", "{}"]
    assert "have no common column type" in nearkin("dedup in.jsonl -o kept.parquet", exit_code=1).err


def test_json_lines_are_kept_byte_for_byte(nearkin):
    rows = [
        b'{"text":"caf\\u00e9", "n": 1.10}\r\n',
        b"\n",
        '{"n": "x", "text": "CAFÉ"}\n'.encode(),
        b' { "other": [] }',
    ]
    Path("in.jsonl.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + b"".join(rows)))
    nearkin("dedup in.jsonl.gz -o kept.jsonl")
    assert Path("kept.jsonl").read_bytes() == rows[0] + rows[3] + b"\n"


def test_later_json_blocks_may_add_fields_and_widen_types(nearkin, monkeypatch):
    monkeypatch.setattr("nearkin.io.formats.lines.reader.BLOCK_BYTES", 16)
    rows = [{"text": None, "score": 1}, {"text": "a", "score": 1}, {"text": "a", "score": 1.5, "day": "2024-01-02"}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    nearkin("dedup in.jsonl -o kept.parquet --keep max:score")
    assert pq.read_table("kept.parquet").to_pylist() == [rows[0] | {"day": None}, rows[2]]


@pytest.mark.parametrize("records", [[[1, 2], [3], [2, 1]], [[{"role": "user", "content": text}] for text in "aba"]])
def test_lists_in_json_are_sets_or_chats(nearkin, records):
    Path("in.jsonl").write_text("\n".join(json.dumps({"items": record}) for record in records))
    assert nearkin("dedup in.jsonl --removed - -o kept.csv").out == "id,kept_id,score\n2,0,1\n"
    assert [json.loads(cell) for (cell,) in read_csv_rows("kept.csv")[1:]] == records[:2]
