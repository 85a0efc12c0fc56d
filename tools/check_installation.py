"""Run the main jobs from Python and the command line. `make test-minimal` runs this where no extra is installed.

It does not use pytest, whose own dependencies could hide a missing one.
"""

import contextlib
import csv
import importlib.util
import json
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

import nearkin as nk

SENTENCE = "The council will close the old bridge for repairs to its arches and the work is expected to take"
TEXTS = [f"{SENTENCE} eleven weeks", "A comet is visible tonight", f"{SENTENCE} eleven weeks or more"]
ROWS = [{"id": f"row-{index}", "text": text} for index, text in enumerate(TEXTS)]
KEPT_ROWS = ROWS[:2]
LOG_LINES = ["disk 3 is full", "login accepted", "disk 4 is full"]
TIMESTAMP_NANOSECONDS = 1_700_000_000_123_456_789
FORMATS = ("csv", "jsonl", "parquet", "xlsx")
TIMESTAMP_TEXT_FORMATS = ("csv", "jsonl")


def run_command(arguments: str) -> None:
    """Run the installed `nearkin` with `arguments`, and assert that it succeeds."""
    command = [Path(sysconfig.get_path("scripts"), "nearkin"), *shlex.split(arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, f"nearkin {arguments}\n{process.stderr}"


def read_json_lines(path: str) -> list[dict]:
    """Return the rows of the JSON Lines file at `path`."""
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def write_inputs() -> None:
    """Write the input files to the current directory."""
    with Path("input.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["id", "text"])
        writer.writeheader()
        writer.writerows(ROWS)
    Path("input.jsonl").write_text("\n".join(map(json.dumps, ROWS)), encoding="utf-8")
    Path("input.log").write_text("\n".join(LOG_LINES), encoding="utf-8")
    table = pa.Table.from_pylist(ROWS)
    pq.write_table(table, "input.parquet")
    timestamps = pa.array([TIMESTAMP_NANOSECONDS] * len(ROWS), pa.timestamp("ns"))
    pq.write_table(table.append_column("time", timestamps), "timestamps.parquet")
    with xlsxwriter.Workbook("input.xlsx") as workbook:
        worksheet = workbook.add_worksheet()
        for row_index, values in enumerate([ROWS[0].keys(), *(row.values() for row in ROWS)]):
            worksheet.write_row(row_index, 0, values)


def check_environment() -> None:
    """Assert that pandas is absent, and that nearkin is imported from its installed copy."""
    assert importlib.util.find_spec("pandas") is None, "pandas is installed"
    assert Path(nk.__file__).is_relative_to(sysconfig.get_path("purelib")), f"nearkin was imported from {nk.__file__}"


def check_python_jobs() -> None:
    """Check each job of the Python API, and `dedup` on each input format."""
    assert nk.dedup(TEXTS).removed.tolist() == [2]
    assert nk.dedup(TEXTS, memory=100, work_dir="scratch").removed.tolist() == [2]
    assert nk.join(TEXTS).right.tolist() == [2]
    assert nk.cluster(TEXTS).labels.tolist() == [0, 1, 0]
    assert nk.match(["Acme Trading Ltd"], ["Quokka Kayaks", "ACME Trading Limited"], top=1).right.tolist() == [1]
    assert sorted(nk.cluster_logs(LOG_LINES).sizes.tolist()) == [1, 2]
    vectors = np.array([[1, 0], [0, 1], [2, 0]], np.float32)
    assert nk.dedup(vectors, measure="cosine", threshold=0.9).removed.tolist() == [2]
    for input_format in FORMATS:
        assert nk.dedup(Path(f"input.{input_format}"), column="text").removed.tolist() == [2], input_format


def check_formats() -> None:
    """Check that `nearkin dedup` reads and writes each of `FORMATS`."""
    for file_format in FORMATS:
        run_command(f"dedup input.{file_format} --column text -o kept.{file_format}")
        run_command(f"dedup kept.{file_format} --column text -o from-{file_format}.jsonl")
        assert read_json_lines(f"from-{file_format}.jsonl") == KEPT_ROWS, file_format


def check_nanosecond_timestamps() -> None:
    """Check that outputs keep the nanoseconds of timestamps."""
    run_command("dedup timestamps.parquet --column text -o timestamps-kept.parquet")
    timestamps = pq.read_table("timestamps-kept.parquet")["time"].cast(pa.int64())
    assert timestamps.to_pylist() == [TIMESTAMP_NANOSECONDS] * len(KEPT_ROWS)
    for text_format in TIMESTAMP_TEXT_FORMATS:
        run_command(f"dedup timestamps.parquet --column text -o timestamps.{text_format}")
        content = Path(f"timestamps.{text_format}").read_text(encoding="utf-8")
        assert content.count("22:13:20.123456789") == len(KEPT_ROWS), content


def check_commands() -> None:
    """Check the commands `join`, `match`, `cluster`, `logs` and `index add`."""
    for command in ("join", "match"):
        run_command(f"{command} input.csv --id id --column text -o {command}.jsonl")
        assert any({"row-0", "row-2"} <= set(row.values()) for row in read_json_lines(f"{command}.jsonl")), command
    run_command("cluster input.csv --id id --column text -o cluster.jsonl")
    assert [row["cluster"] for row in read_json_lines("cluster.jsonl")] == [0, 1, 0]
    run_command("logs input.log -o logs.jsonl")
    assert len(read_json_lines("logs.jsonl")) == len(LOG_LINES)
    run_command("index add texts.nk input.parquet --id id --column text")
    assert nk.Index.open("texts.nk").query(TEXTS[1]).ids.tolist() == ["row-1"]


def main() -> None:
    """Run every check in a temporary directory."""
    check_environment()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_inputs()
        check_python_jobs()
        check_formats()
        check_commands()
        check_nanosecond_timestamps()


if __name__ == "__main__":
    main()
