"""The dedup, join and cluster commands: outputs, summaries, errors and interrupts."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import list_result_rows, make_near_duplicates, make_sentence

import nearkin as nk

SIGINT_EXIT_CODE = 130
EXIT_TIMEOUT_SECONDS = 60
LONG_TEXT = make_sentence(range(60))
CSV_CONTENT = f"""key,text,stars,site
a,{LONG_TEXT},9,x
b,something else,1,x
c,{LONG_TEXT} and more,10,y
d,Something else!,,x
"""


@pytest.fixture(autouse=True)
def write_input(nearkin):
    Path("in.csv").write_text(CSV_CONTENT)


def read_parquet_rows(path):
    return [tuple(row.values()) for row in pq.read_table(path).to_pylist()]


def test_dedup_writes_removed_rows_and_prints_a_summary(nearkin):
    summary = nearkin("dedup in.csv --id key -o kept.parquet --removed removed.parquet --show stars").err
    assert [row[0] for row in read_parquet_rows("kept.parquet")] == ["a", "b"]
    assert pq.read_schema("removed.parquet").names == ["id", "kept_id", "score", "stars", "kept_stars"]
    assert read_parquet_rows("removed.parquet") == [("c", "a", 56 / 58, "10", "9"), ("d", "b", 1.0, "", "1")]
    assert "Kept 2 of 4 rows. Removed 1 exact and 1 near copies." in summary
    assert "0.966  removed 'c': …w50 w51 w52 w53 w54 w55 w56 w57 w58 w59 and more\n" in summary
    assert "--shingle chars:3" in summary


def test_summary_lists_the_three_lowest_scores_and_no_hint_for_long_texts(nearkin):
    Path("in.csv").write_text("\n".join(["text", *(make_sentence(range(size)) for size in (60, 61, 65, 62, 64, 63))]))
    summary = json.loads(nearkin("dedup in.csv --json").out)
    assert [example["id"] for example in summary["weakest"]] == [2, 4, 5]
    assert summary["kept"] == 1
    assert summary["near_copies"] == 5
    assert summary["plan"]["recall"] == 1
    assert summary["notes"] == []


@pytest.mark.parametrize(
    ("options", "removed_ids"),
    [
        ("--keep last", "ab"),
        ("--keep longest", "ab"),
        ("--keep max:stars", "ad"),
        ("--keep min:stars", "cd"),
        ("--within site", "d"),
        ("--column text --column site", "cd"),
        ("--column site --threshold 1", "bd"),
    ],
)
def test_dedup_options_determine_the_removed_rows(nearkin, options, removed_ids):
    assert nearkin(f"dedup in.csv --id key --removed removed.parquet --quiet {options}").err == ""
    assert "".join(row[0] for row in read_parquet_rows("removed.parquet")) == removed_ids


def test_right_table_has_separate_column_and_encoding_options(nearkin):
    Path("ref.csv").write_text("name,body\nré,something ELSE\n", encoding="cp1252")
    right_options = "--id key --right-id name --right-column body --right-encoding cp1252"
    nearkin(f"dedup in.csv --against ref.csv --removed removed.parquet {right_options}")
    nearkin(f"join in.csv ref.csv -o pairs.parquet {right_options}")
    expected = [("b", "ré", 1.0), ("d", "ré", 1.0)]
    assert read_parquet_rows("removed.parquet") == expected
    assert read_parquet_rows("pairs.parquet") == expected


def test_join_and_cluster_write_to_standard_output(nearkin):
    assert (
        nearkin("join in.csv -o - --threshold 1 --show site").out
        == "left,right,score,left_site,right_site\n1,3,1,x,x\n"
    )
    assert nearkin("cluster in.csv -o - --linkage single").out == "id,cluster\n0,0\n1,1\n2,0\n3,1\n"


def test_shards_of_mixed_formats_give_the_python_result(nearkin):
    texts = list(map(make_sentence, make_near_duplicates(900)))
    pq.write_table(pa.table({"text": texts[:300]}), "a.parquet", row_group_size=70)
    Path("b.jsonl").write_text("".join(json.dumps({"Text": text}) + "\n" for text in texts[300:500]))
    Path("c.csv").write_text("\n".join(["text", *texts[500:]]))
    nearkin("dedup a.parquet b.jsonl c.csv --removed removed.parquet --tables 3 --key-length 5")
    assert read_parquet_rows("removed.parquet") == list_result_rows(nk.dedup(texts, tables=3, key_length=5))


def test_formulas_and_terminal_codes_are_escaped(nearkin):
    Path("in.csv").write_text(f"text,note\n\x1b[2J{LONG_TEXT},=1+1\n\x1b[2J{LONG_TEXT} more,-5\n")
    captured = nearkin("dedup in.csv --removed - --show note")
    assert captured.out.endswith("-5,'=1+1\n")
    assert "\x1b" not in captured.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("dedup nothing.csv", "There is no file nothing.csv"),
        (
            "dedup in.csv --column body",
            "in.csv has no column 'body'. Its columns are key, text, stars, site. Choose one with --column.",
        ),
        ("dedup in.csv --id site", "in.csv, row 2 repeats the id 'x' of in.csv, row 1"),
        ("dedup in.csv --keep max:site", "in.csv, row 1: 'site' is 'x'"),
        ("dedup in.csv --keep best", "--keep must be"),
        ("dedup in.csv --threshold 80", "threshold must be"),
        ("dedup in.csv --encoding klingon", "no encoding 'klingon'"),
        ("dedup in.csv --right-id key", "second table"),
        ("dedup in.csv -o ./in.csv", "is an input"),
        ("dedup in.csv -o out.csv --removed out.csv", "same path"),
        ("dedup in.csv -o out.xyz", "no known format"),
        ("dedup in.csv -o missing/out.csv", "cannot be written"),
        ("dedup in.csv -o - --json", "both write to standard output"),
        ("join in.csv -o out.csv --max-pairs 1", "Use dedup"),
    ],
)
def test_invalid_options_are_reported_and_write_nothing(nearkin, command, message):
    assert message in nearkin(command, exit_code=1).err
    assert [path.name for path in Path().iterdir()] == ["in.csv"]
    assert Path("in.csv").read_text() == CSV_CONTENT


def test_a_missing_option_is_a_usage_error(nearkin):
    assert "--output" in nearkin("join in.csv", exit_code=2).err


def test_write_failure_preserves_existing_outputs(nearkin, monkeypatch):
    def raise_disk_full(stream, *_):
        stream.write(b"partial")
        raise OSError(28, "No space")

    Path("removed.csv").write_text("old")
    monkeypatch.setattr("nearkin.cli.writing.write_kept_rows", raise_disk_full)
    assert (
        "No space left on device: 'kept.csv'"
        in nearkin("dedup in.csv -o kept.csv --removed removed.csv", exit_code=1).err
    )
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "removed.csv"]
    assert Path("removed.csv").read_text() == "old"


def test_help_does_not_import_numpy_numba_or_pyarrow():
    script = "import sys; from nearkin.cli.main import run; run(['dedup', '--help']); print(sorted(sys.modules))"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--threshold" in output
    for module_name in ("numpy", "numba", "pyarrow"):
        assert f"'{module_name}'" not in output


def test_terminal_shows_progress_and_sigint_leaves_no_output():
    texts = [make_sentence(range(start, start + 500)) for start in range(0, 10**6, 100)]
    pq.write_table(pa.table({"text": texts}), "in.parquet")
    master_fd, slave_fd = os.openpty()
    arguments = "-m nearkin join in.parquet -o out.csv --tables 4000 --key-length 16"
    environment = os.environ | {"TERM": "xterm", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen([sys.executable, *arguments.split()], stderr=slave_fd, env=environment) as process:
        os.close(slave_fd)
        terminal_output = b""
        while b"Hashing" not in terminal_output:
            terminal_output += os.read(master_fd, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(EXIT_TIMEOUT_SECONDS) == SIGINT_EXIT_CODE
    os.close(master_fd)
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "in.parquet"]
