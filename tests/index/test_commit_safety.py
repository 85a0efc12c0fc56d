import logging
import os
import sys
import types
import weakref
from pathlib import Path

import numpy as np
import pytest

import nearkin as nk
from nearkin.runtime import durability
from nearkin.segments import stored_file

KEPT_TEXT = "red kettle"
SECRET_TEXT = "confidential diagnosis"


@pytest.fixture
def directory(tmp_path):
    with nk.Index.create(tmp_path / "index") as index:
        index.add([KEPT_TEXT, SECRET_TEXT], ["kept", "secret id"])
    return tmp_path / "index"


def find_suffixes(directory, content):
    """Return the suffixes of the files in `directory` whose bytes include `content`."""
    return {path.suffix for path in directory.iterdir() if content in path.read_bytes()}


@pytest.mark.parametrize(
    ("measure", "fit", "expected_suffixes"),
    [
        ("jaccard", None, set()),
        ("containment", None, set()),
        ("weighted-jaccard", None, set()),
        ("cosine", [KEPT_TEXT, "blue vase"], set()),
        ("cosine", True, {".weights"}),
    ],
)
def test_compact_erases_a_row_except_from_weights_fitted_on_it(tmp_path, measure, fit, expected_suffixes):
    with nk.Index.create(tmp_path, measure=measure, shingle="words:1", fit=fit) as index:
        index.add([KEPT_TEXT, SECRET_TEXT], ["kept", "secret id"])
        tokens = [token.tobytes() for token in index.encode([SECRET_TEXT]).records.values[:2]]
        index.commit()
        assert ".segment" in find_suffixes(tmp_path, tokens[0])
        index.remove("secret id")
        scores, _ = index.search(["red diagnosis"])
        index.compact()
    for token in tokens:
        assert find_suffixes(tmp_path, token) == expected_suffixes
    assert find_suffixes(tmp_path, b"secret id") == set()
    np.testing.assert_array_equal(nk.Index.open(tmp_path).search(["red diagnosis"])[0], scores)


def test_create_raises_for_an_existing_index(directory):
    with pytest.raises(nk.StorageError, match="already holds"):
        nk.Index.create(directory)
    assert len(nk.Index.open(directory)) == 2


def test_a_prepared_commit_is_invisible_and_close_deletes_its_files(directory):
    original_paths = set(directory.iterdir())
    index = nk.Index.open(directory, writable=True)
    index.add(["oak table"], ["table"])
    index.prepare_commit()
    assert "table" not in nk.Index.open(directory)
    index.close()
    assert set(directory.iterdir()) == original_paths


def test_a_change_after_prepare_commit_is_committed(directory):
    with nk.Index.open(directory, writable=True) as index:
        index.add(["oak table"], ["table"])
        index.prepare_commit()
        index.remove("kept")
    assert list(nk.Index.open(directory)) == ["secret id", "table"]


def test_an_interrupt_just_after_the_rename_keeps_the_commit(directory, monkeypatch):
    replace = os.replace

    def replace_and_interrupt(*paths):
        replace(*paths)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt), nk.Index.open(directory, writable=True) as index:
        index.add(["oak table"], ["table"])
    assert nk.Index.open(directory).query("oak table").ids.tolist() == ["table"]


def test_a_save_whose_last_sync_fails_can_be_repeated(tmp_path, monkeypatch):
    def fail_after_rename(_):
        if (tmp_path / "manifest").exists():
            raise OSError(5, "Input/output error")

    index = nk.Index()
    with monkeypatch.context() as patch:
        patch.setattr("nearkin.index.storage.commits.sync_directory", fail_after_rename)
        with pytest.raises(OSError, match="Input/output"):
            index.save(tmp_path)
    index.add([KEPT_TEXT])
    index.save(tmp_path)
    assert len(nk.Index.open(tmp_path)) == 1


def test_every_sync_on_macos_is_a_full_sync(directory, monkeypatch):
    commands = []
    fcntl = types.SimpleNamespace(F_FULLFSYNC="full", fcntl=lambda _, command: commands.append(command))
    with nk.Index.open(directory, writable=True) as index, monkeypatch.context() as patch:
        patch.setattr(durability, "sys", types.SimpleNamespace(platform="darwin"))
        patch.setitem(sys.modules, "fcntl", fcntl)
        index.remove("kept")
        index.commit()
    assert commands == ["full"] * 4  # the tombstones, the manifest, and the directory before and after the rename


def deny_access(monkeypatch, method_name, failure_count):
    """Make a method of Path fail as it does on Windows while another process uses the file."""
    method = getattr(Path, method_name)
    failures = [PermissionError(13, "Access is denied")] * failure_count

    def call_method(*arguments, **keywords):
        if failures:
            raise failures.pop()
        return method(*arguments, **keywords)

    monkeypatch.setattr(stored_file, "IS_WINDOWS", True)
    monkeypatch.setattr(Path, method_name, call_method)


def test_a_commit_on_windows_waits_for_a_reader_of_the_manifest(directory, monkeypatch):
    deny_access(monkeypatch, "replace", 3)
    with nk.Index.open(directory, writable=True) as index:
        index.remove("kept")
    assert list(nk.Index.open(directory)) == ["secret id"]


def test_a_reader_on_windows_waits_for_the_rename(directory, monkeypatch):
    deny_access(monkeypatch, "read_bytes", 3)
    assert len(nk.Index.open(directory)) == 2


def test_a_commit_on_windows_that_times_out_can_be_repeated(directory, monkeypatch):
    monkeypatch.setattr(stored_file, "SHARING_TIMEOUT_SECONDS", 0)
    deny_access(monkeypatch, "replace", 1)
    with nk.Index.open(directory, writable=True) as index:
        index.remove("kept")
        with pytest.raises(PermissionError):
            index.commit()
        assert "kept" in nk.Index.open(directory)
    assert "kept" not in nk.Index.open(directory)


@pytest.fixture
def deny_deleting_mapped_files(monkeypatch):
    """Make `Path.unlink` fail for a memory-mapped file, as it does on Windows."""
    mappings = []
    map_file = stored_file.map_file
    unlink = Path.unlink

    def map_and_record(file):
        content = map_file(file)
        mappings.append((file.path, weakref.ref(content)))
        return content

    def unlink_unless_mapped(path, **keywords):
        if any(path == mapped_path and reference() is not None for mapped_path, reference in mappings):
            raise PermissionError(13, "Access is denied")
        unlink(path, **keywords)

    monkeypatch.setattr(stored_file, "map_file", map_and_record)
    monkeypatch.setattr(Path, "unlink", unlink_unless_mapped)


@pytest.mark.usefixtures("deny_deleting_mapped_files")
def test_compact_on_windows_deletes_the_files_that_the_writer_had_mapped(directory):
    with nk.Index.open(directory, writable=True) as index:
        index.query(KEPT_TEXT)
        index.remove("secret id")
        index.compact()
        assert find_suffixes(directory, b"secret id") == set()


@pytest.mark.usefixtures("deny_deleting_mapped_files")
def test_compact_on_windows_reports_a_file_that_a_reader_has_mapped(directory, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("nearkin"), "disabled", False)
    (old_segment,) = directory.glob("*.segment")
    reader = nk.Index.open(directory)
    with nk.Index.open(directory, writable=True) as index:
        index.remove("secret id")
        index.compact()
        assert old_segment.name in caplog.text
        reader.refresh()
        assert list(reader) == ["kept"]
        index.compact()
    assert not old_segment.exists()
