"""Atomic commit of outputs, writes to pipes and descriptors, and cleanup of temporary files."""

import errno
import gzip
import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from nearkin.cli import writing
from nearkin.cli.runners.base import CompletedJob
from nearkin.io.output import publication
from nearkin.io.storage.temporary import create_temporary_directory

CSV_CONTENT = "text\none two\nthree\none two\n"
KEPT_CONTENT = "text\none two\nthree\n"
REMOVED_CONTENT = "id,kept_id,score\n2,0,1\n"
TWO_OUTPUT_COMMAND = "dedup in.csv -o kept.csv --removed removed.csv"


@pytest.fixture(autouse=True)
def write_input(nearkin):
    Path("in.csv").write_text(CSV_CONTENT)


def list_file_names(directory="."):
    return sorted(path.name for path in Path(directory).iterdir())


def install_pre_call_hook(monkeypatch, owner, name, hook):
    """Call `action` with the arguments of each call of `owner.name`, before that call."""
    original = getattr(owner, name)

    def call_with_hook(*arguments, **keywords):
        hook(*arguments)
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, call_with_hook)


def fail_renames_to(monkeypatch, name):
    def raise_for_target(_, target):
        if Path(target).name == name:
            raise OSError(errno.EIO, "Input/output error")

    install_pre_call_hook(monkeypatch, Path, "replace", raise_for_target)


@pytest.mark.parametrize("output", ["kept.csv", "kept/", "-"])
def test_an_input_replaced_between_reads_is_an_error(nearkin, monkeypatch, output):
    install_pre_call_hook(
        monkeypatch, CompletedJob, "write_kept_outputs", lambda *_: Path("in.csv").write_text(CSV_CONTENT.upper())
    )
    captured = nearkin(f"dedup in.csv -o {output}", exit_code=1)
    assert "in.csv changed while it was being read" in captured.err
    assert captured.out == ""
    assert list_file_names() == ["in.csv"]


def test_a_deleted_input_is_an_error(nearkin, monkeypatch):
    install_pre_call_hook(monkeypatch, CompletedJob, "write_result", lambda *_: Path("in.csv").unlink())
    assert "in.csv was deleted" in nearkin("cluster in.csv -o out.csv", exit_code=1).err
    assert list_file_names() == []


def test_a_log_may_grow_while_it_is_read(nearkin, monkeypatch):
    def append_line(*_):
        with Path("app.log").open("a") as log:
            log.write("stopped\n")

    Path("app.log").write_text("started\n")
    install_pre_call_hook(monkeypatch, writing, "write_results", append_line)
    nearkin("logs app.log -o out.csv")
    assert Path("out.csv").read_text() == "id,cluster,template\n0,0,started\n"


def test_a_failed_second_output_restores_the_first(nearkin, monkeypatch):
    Path("kept.csv").write_text("old")
    fail_renames_to(monkeypatch, "removed.csv")
    assert "No output was changed" in nearkin(TWO_OUTPUT_COMMAND, exit_code=1).err
    assert Path("kept.csv").read_text() == "old"
    assert list_file_names() == ["in.csv", "kept.csv"]


@pytest.mark.parametrize("output", ["kept.csv", "kept/"])
def test_a_failed_second_output_removes_a_newly_created_first_output(nearkin, monkeypatch, output):
    fail_renames_to(monkeypatch, "removed.csv")
    nearkin(f"dedup in.csv -o {output} --removed removed.csv", exit_code=1)
    assert list_file_names() == ["in.csv"]


def test_sigint_is_deferred_until_outputs_are_committed(nearkin, monkeypatch):
    install_pre_call_hook(monkeypatch, Path, "replace", lambda *_: signal.raise_signal(signal.SIGINT))
    nearkin(TWO_OUTPUT_COMMAND, exit_code=130)
    assert Path("kept.csv").read_text() == KEPT_CONTENT
    assert Path("removed.csv").read_text() == REMOVED_CONTENT


def test_directories_are_synced(nearkin, monkeypatch):
    synced_directories = set()
    monkeypatch.setattr(publication, "sync_directory", synced_directories.add)
    nearkin("dedup in.csv -o kept/")
    assert synced_directories == {Path.cwd(), Path.cwd() / "kept"}


def test_directory_at_a_mirrored_file_path_is_detected_before_the_job(nearkin):
    Path("kept/in.csv").mkdir(parents=True)
    assert "kept/in.csv cannot be written. It must" in nearkin("dedup in.csv -o kept/", exit_code=1).err


@pytest.mark.parametrize(("name", "decode"), [("pipe", bytes), ("pipe.csv.gz", gzip.decompress)])
def test_a_named_pipe_is_written_to(nearkin, name, decode):
    os.mkfifo(name)
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        nearkin(f"dedup in.csv -o {name}")
        assert decode(pipe.read()).decode() == KEPT_CONTENT
    assert stat.S_ISFIFO(Path(name).stat().st_mode)


def test_parquet_is_written_to_a_named_pipe(nearkin):
    os.mkfifo("pipe.parquet")
    with os.fdopen(os.open("pipe.parquet", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        nearkin("dedup in.csv --removed pipe.parquet")
        assert pq.read_table(pa.BufferReader(pipe.read()))["id"].to_pylist() == [2]


def test_a_descriptor_is_appended_to(nearkin):
    Path("all.txt").write_text("earlier\n")
    with Path("all.txt").open("a") as file:
        nearkin(f"dedup in.csv --removed /dev/fd/{file.fileno()}")
    assert Path("all.txt").read_text() == "earlier\n" + REMOVED_CONTENT


def test_output_descriptor_of_an_input_is_an_error(nearkin):
    with Path("in.csv").open("a") as file:
        assert "is an input" in nearkin(f"dedup in.csv -o /dev/fd/{file.fileno()}", exit_code=1).err


def test_a_link_to_standard_output_is_standard_output(nearkin):
    Path("stdout").symlink_to("/dev/fd/1")
    assert nearkin("dedup in.csv -o stdout").out == KEPT_CONTENT
    assert "both write to standard output" in nearkin("dedup in.csv -o stdout --json", exit_code=1).err


def test_temporary_files_of_a_killed_process_are_removed(nearkin):
    kill_script = """
import os, pathlib, signal
from nearkin.io.storage.temporary import create_temporary_directory
with create_temporary_directory(pathlib.Path()) as staging, create_temporary_directory(pathlib.Path("work")) as spool:
    (staging / "content").touch()
    (spool / "stream").touch()
    os.kill(os.getpid(), signal.SIGKILL)
"""
    Path("work").mkdir()
    assert subprocess.run([sys.executable, "-c", kill_script], check=False).returncode == -signal.SIGKILL
    assert list_file_names("work") != []
    nearkin("dedup in.csv -o kept.csv --work-dir work")
    assert list_file_names() == ["in.csv", "kept.csv", "work"]
    assert list_file_names("work") == []


def test_temporary_files_of_a_running_process_are_retained(nearkin):
    with create_temporary_directory(Path()) as directory:
        nearkin("dedup in.csv -o kept.csv")
        assert directory.is_dir()


@pytest.mark.parametrize("extension", ["csv", "tsv", "jsonl", "json", "parquet", "arrow", "xlsx"])
def test_the_largest_unsigned_id_is_exact_in_results(nearkin, extension):
    max_uint64 = 2**64 - 1
    pq.write_table(pa.table({"id": pa.array([1, max_uint64], pa.uint64()), "text": ["one two"] * 2}), "in.parquet")
    nearkin(f"dedup in.parquet --id id --removed removed.{extension} --show text")
    nearkin(f"dedup removed.{extension} --column text --format {extension} -o removed.copy.jsonl")
    assert int(json.loads(Path("removed.copy.jsonl").read_text())["id"]) == max_uint64


def test_unsupported_result_column_is_detected_before_the_job(nearkin):
    intervals = pa.array([(1, 2, 3)], pa.month_day_nano_interval())
    feather.write_feather(pa.table({"text": ["one"], "period": intervals}), "in.arrow")
    assert "cannot hold column 'period'" in nearkin("cluster in.arrow --show period -o out.parquet", exit_code=1).err
