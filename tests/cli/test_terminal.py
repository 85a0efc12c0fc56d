"""Escaping of terminal control codes, unwritable standard streams and signal handlers."""

import logging
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nearkin.cli import main
from nearkin.cli.terminal import log_to_stderr

ESCAPE_CODE = "\x1b]0;title\x07"
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full, SIGHUP and arbitrary file names")


def run_in_shell(arguments):
    command = f"{shlex.quote(sys.executable)} -m nearkin {arguments}"
    return subprocess.run(command, shell=True, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [("dedup in.csv", 1), (f"dedup '{ESCAPE_CODE}.csv'", 1), (f"dedup in.csv '--{ESCAPE_CODE}'", 2)],
)
def test_errors_escape_control_codes(nearkin, arguments, exit_code):
    Path("in.csv").write_text(f"{ESCAPE_CODE},b\nx,y\n")
    message = nearkin(arguments, exit_code).err
    assert "\x1b" not in message
    assert r"\x1b]0;title\x07" in message


def test_log_messages_escape_control_codes(monkeypatch, capsys):
    logger = logging.getLogger("nearkin")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "disabled", False)
    log_to_stderr()
    logger.warning("%s", ESCAPE_CODE)
    assert capsys.readouterr().err == "\\x1b]0;title\\x07\n"


def test_memory_error_without_a_message_reports_out_of_memory(nearkin, monkeypatch):
    def raise_memory_error(*arguments):
        raise MemoryError

    monkeypatch.setattr("nearkin.cli.runners.local.run_job", raise_memory_error)
    assert "out of memory" in nearkin("dedup in.csv", exit_code=1).err


@needs_linux
def test_latin1_file_name_is_escaped(nearkin):
    name = os.fsdecode(b"caf\xe9.csv")
    Path(name).write_text("a,b\nx,y\n")
    assert r"caf\udce9.csv" in nearkin(f"dedup {name}", exit_code=1).err


@needs_linux
@pytest.mark.parametrize(("redirection", "cause"), [("> /dev/full", "No space left"), (">&-", "it is closed")])
def test_unwritable_standard_output_is_an_error(redirection, cause):
    result = run_in_shell(f"--version {redirection}")
    assert result.returncode == 1
    assert f"Cannot write to standard output: {cause}" in result.stderr
    assert "Traceback" not in result.stderr


@needs_linux
@pytest.mark.parametrize(
    ("arguments", "message"),
    [("in.csv -o - > /dev/full", "standard output"), ("- <&-", "standard input: it is closed")],
)
def test_job_names_the_stream_that_failed(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("text\nrow\n")
    assert message in run_in_shell(f"dedup {arguments}").stderr


@needs_linux
def test_closed_standard_error_does_not_redirect_messages_to_standard_output():
    result = run_in_shell("dedup in.csv --replace 2>&-")
    assert result.returncode == 1
    assert result.stdout == ""


@needs_linux
@pytest.mark.parametrize(
    ("inherited_handler", "expected_handler"),
    [(signal.SIG_DFL, signal.default_int_handler), (signal.SIG_IGN, signal.SIG_IGN)],
)
def test_sighup_interrupts_unless_it_is_ignored(monkeypatch, inherited_handler, expected_handler):
    handlers = {signal.SIGHUP: inherited_handler}
    monkeypatch.setattr(signal, "getsignal", handlers.get)
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    main._handle_termination_signals()
    assert handlers[signal.SIGHUP] == expected_handler
