import shlex

import pytest

from nearkin.cli.main import run


@pytest.fixture
def nearkin(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command line in an empty directory, checks `exit_code` and returns the output."""
    monkeypatch.chdir(tmp_path)

    def run_command(command, exit_code=0):
        actual_exit_code = run(shlex.split(command))
        captured = capsys.readouterr()
        assert actual_exit_code == exit_code, captured.err
        return captured

    return run_command


@pytest.fixture
def reduce_line_block_size(monkeypatch):
    """Make the line reader split even a small input into several blocks."""
    monkeypatch.setattr("nearkin.io.formats.lines.reader.BLOCK_BYTES", 1000)
