"""Errors and warnings contain no URI secrets, and report which outputs were written. No test opens a connection."""

import errno
import io
import shlex
import sys
from pathlib import Path

import pytest

import nearkin as nk
from nearkin.errors import OptionError

URIS = ["s3://key:SECRET@bucket/a.csv", f"s3://key:SECRET//{'SECRET' * 20}'\\@bucket/a?token=SECRET//SECRET"]
COMMANDS = [
    ("dedup a.txt --against {uri} b.txt", 1),
    ("join a.txt b.txt {uri} -o -", 2),
    ("dedup a.txt --outptu={uri}", 2),
    ("dedup a.txt --threads {uri}", 2),
    ("dedup a.txt --keep {uri}", 1),
    ("{uri}", 2),
    ("index info {uri}", 1),
    ("index remove missing --from {uri}", 1),
]


@pytest.mark.parametrize("uri", URIS)
@pytest.mark.parametrize(("command", "exit_code"), COMMANDS)
def test_error_has_no_secret(nearkin, command, exit_code, uri):
    assert "SEC" not in nearkin(command.format(uri=shlex.quote(uri)), exit_code).err


@pytest.mark.parametrize(
    "command", ["index add {uri} a.csv", "dedup a.csv --id id -o o.csv --index {uri}", "dedup a.csv --work-dir {uri}"]
)
def test_uri_as_directory_is_an_error_on_the_command_line(nearkin, tmp_path, command):
    Path("a.csv").write_text("id,text\n1,hello\n")
    assert "must be a local path" in nearkin(command.format(uri=URIS[0]), exit_code=1).err
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.parametrize("path", [URIS[0], Path(URIS[0])])
@pytest.mark.parametrize(
    "function",
    [nk.Index.create, nk.Index.open, lambda path: nk.Index().save(path), lambda path: nk.dedup(["a"], work_dir=path)],
)
def test_uri_as_directory_raises_in_python(monkeypatch, tmp_path, function, path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OptionError, match="must be a local path"):
        function(path)


@pytest.mark.parametrize("flag", ["--quiet", "--json"])
def test_skipped_title_rows_are_reported_without_a_summary(nearkin, flag):
    Path("a.csv").write_text("Report,,\ntext,kind,count\nhello,x,4\n")
    assert nearkin(f"dedup a.csv {flag}").err == "a.csv: skipped 1 title row above the header.\n"


class DiskFullStream(io.StringIO):
    def flush(self):
        if self.getvalue():
            self.truncate(0)
            raise OSError(errno.ENOSPC, "No space left on device")


def test_summary_write_error_reports_that_outputs_were_written(nearkin, monkeypatch):
    Path("a.txt").write_text("a\na\n")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", DiskFullStream())
        assert "The outputs were written" in nearkin("dedup a.txt -o o.txt --json", exit_code=1).err
    assert Path("o.txt").read_text() == "a\n"


def test_files_repr_has_no_credentials():
    assert "paths=['s3://bucket/a.csv']" in repr(nk.read("s3://key:SECRET@bucket/a.csv?token=SECRET"))
