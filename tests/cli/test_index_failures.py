"""Index commands under concurrent writers, write failures, corrupt segments and invalid arguments."""

import json
from pathlib import Path

import pytest

import nearkin as nk
from nearkin.cli import indexing, summary

CREATE_INDEX_COMMAND = "dedup in.csv --id id --index new/seen -o kept.csv"
OLD_OUTPUT = "from an earlier run\n"


@pytest.fixture(autouse=True)
def write_inputs(nearkin):
    Path("in.csv").write_text("id,text\na,red kettle\nb,blue vase\n")
    Path("kept.csv").write_text(OLD_OUTPUT)


def raise_disk_full(*_):
    raise OSError(28, "No space left on device")


def save_index(ids):
    index = nk.Index()
    index.add([f"text {number}" for number in range(len(ids))], ids)
    index.save("seen")


@pytest.mark.parametrize(
    "concurrent_command", ["dedup in.csv --id id --index new/seen -o kept.csv", "index add new/seen in.csv"]
)
def test_concurrent_index_creation_fails_before_reading_or_writing(nearkin, monkeypatch, concurrent_command):
    read_records = indexing.read_records
    errors = []

    def run_concurrent_command(*arguments):
        monkeypatch.setattr(indexing, "read_records", lambda *_: pytest.fail("The concurrent command read its input."))
        errors.append(nearkin(concurrent_command, exit_code=1).err)
        return read_records(*arguments)

    monkeypatch.setattr(indexing, "read_records", run_concurrent_command)
    nearkin("dedup in.csv --id id --index new/seen -o first.csv")
    assert "Another writer" in errors[0]
    assert Path("kept.csv").read_text() == OLD_OUTPUT
    assert list(nk.Index.open("new/seen")) == ["a", "b"]


@pytest.mark.parametrize(
    "failing_function", ["nearkin.segments.stored_file.write_file", "nearkin.cli.runners.base.write_kept_outputs"]
)
def test_failed_index_creation_is_rolled_back_and_can_be_retried(nearkin, monkeypatch, failing_function):
    with monkeypatch.context() as patch:
        patch.setattr(failing_function, raise_disk_full)
        nearkin(CREATE_INDEX_COMMAND, exit_code=1)
    assert not Path("new").exists()
    assert Path("kept.csv").read_text() == OLD_OUTPUT
    nearkin(CREATE_INDEX_COMMAND)
    assert list(nk.Index.open("new/seen")) == ["a", "b"]


def test_an_index_path_below_a_file_fails_before_the_outputs(nearkin):
    Path("new").touch()
    nearkin(CREATE_INDEX_COMMAND, exit_code=1)
    assert Path("kept.csv").read_text() == OLD_OUTPUT


def test_an_output_inside_a_new_index_is_an_error(nearkin):
    assert "inside the index" in nearkin("dedup in.csv --id id --index seen -o seen/kept.csv", exit_code=1).err
    assert not Path("seen").exists()


def test_an_index_inside_an_input_directory_must_be_hidden(nearkin):
    assert "inside the input" in nearkin("index add seen . --files", exit_code=1).err
    nearkin("index add .seen . --files")
    assert len(nk.Index.open(".seen")) == 2


def test_corrupt_segment_selected_for_a_merge_fails_before_the_outputs(nearkin):
    for number in range(3):
        Path("one.csv").write_text(f"id,text\nrow {number},text {number}\n")
        nearkin("index add new/seen one.csv --id id")
    segment = next(Path("new/seen").glob("*.segment"))
    segment.write_bytes(segment.read_bytes()[:-1] + b"\x01")
    assert "damaged" in nearkin(CREATE_INDEX_COMMAND, exit_code=1).err
    assert Path("kept.csv").read_text() == OLD_OUTPUT


def test_index_created_empty_fits_weights_on_the_first_rows(nearkin):
    Path("empty.csv").write_text("id,text\n")
    nearkin("index add seen empty.csv --id id --measure cosine")
    nearkin("index add seen in.csv --id id")
    assert nk.Index.open("seen").query("red kettle").ids.tolist() == ["a"]


def test_remove_unescapes_an_id_only_if_the_literal_id_is_absent(nearkin):
    save_index(["=1+1", "'@home", "'+quoted", "'tis", "-5", "a\u2028b", "@kept"])
    Path("ids.txt").write_text("'=1+1\n'@home\n''+quoted\n'tis\n-5\na\u2028b\n")
    nearkin("index remove seen --from ids.txt")
    assert list(nk.Index.open("seen")) == ["@kept"]


def test_remove_rejects_an_ambiguous_escaped_id(nearkin):
    save_index(["=1", "'=1"])
    Path("ids.txt").write_text("'=1\n")
    assert "ambiguous" in nearkin("index remove seen --from ids.txt", exit_code=1).err
    nearkin('''index remove seen "'=1"''')
    assert list(nk.Index.open("seen")) == ["=1"]


@pytest.mark.parametrize(
    "command", ["add seen in.csv --id id", "query seen in.csv -o o.csv", "search seen in.csv -o o.csv"]
)
@pytest.mark.parametrize("as_json", [False, True])
def test_input_notes_are_reported(nearkin, monkeypatch, command, as_json):
    save_index(["x"])
    monkeypatch.setattr(summary, "collect_input_notes", lambda _: ["Skipped \x1b[2J."])
    if as_json:
        assert json.loads(nearkin(f"index {command} --json").out)["notes"] == ["Skipped \x1b[2J."]
    else:
        assert "Skipped \\x1b[2J." in nearkin(f"index {command}").err


def test_check_escapes_control_characters(nearkin):
    nk.Index().save("a\x1b[2J")
    assert nearkin("index check a\x1b[2J").err.startswith("a\\x1b[2J is intact")


@pytest.mark.parametrize(("measure", "has_weights"), [("cosine", True), ("jaccard", False)])
def test_compact_reports_that_weights_are_unchanged(nearkin, measure, has_weights):
    nearkin(f"index add seen in.csv --measure {measure}")
    assert ("TF-IDF weights keep" in nearkin("index compact seen").err) == has_weights


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("index search seen in.csv -o o.csv --top 0", "--top"),
        ("index query seen in.csv -o o.csv --budget -1", "--budget"),
        ("plan --rows -5", "--rows"),
        ("plan --dimensions 8", "--dimensions"),
        ("plan --measure cosine --dimensions 0", "--dimensions"),
    ],
)
def test_invalid_count_error_names_the_flag(nearkin, command, flag):
    assert flag in nearkin(command, exit_code=1).err
