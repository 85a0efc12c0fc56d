"""The logs command."""

import json
from pathlib import Path

from cli.table_files import read_typed_csv_rows


def test_logs_reads_any_file_as_lines_and_keeps_templates_as_text(nearkin):
    Path("syslog.1").write_text("+cmd 1\x1b[2J\njob 1 done\n\njob 2 done\n")
    captured = nearkin("logs syslog.1 -o lines.csv --top 2")
    assert captured.out.splitlines()[:2] == ["2  job <*> done", "     e.g. job 1 done"]
    assert "\x1b" not in captured.out
    assert read_typed_csv_rows("lines.csv")[:2] == [(0, 1, "'+cmd <*>"), (1, 0, "job <*> done")]
    templates = json.loads(nearkin("logs syslog.1 --json").out)["templates"]
    assert [entry["count"] for entry in templates] == [2, 1, 1]


def test_logs_accepts_ansi_codes_and_invalid_utf8(nearkin):
    Path("app.log").write_bytes(b"\x1b[31mERROR\x1b[0m disk check\n\x1b[32mINFO\x1b[0m disk check\ncaf\xe9 2\n")
    templates = json.loads(nearkin("logs app.log --json").out)["templates"]
    assert [entry["template"] for entry in templates] == ["ERROR disk check", "INFO disk check", "caf\ufffd <*>"]


def test_logs_rejects_within(nearkin):
    Path("in.csv").write_text("user,film,stars\nann,1,5\nbob,1,4\n")
    message = nearkin("logs in.csv --within user -o out.csv", exit_code=1).err
    assert "--within, --group-by and --vectors do not apply" in message
    assert not Path("out.csv").exists()
