import contextlib
import errno
import itertools
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pytest

import nearkin as nk
from nearkin.index.storage import commits
from nearkin.segments.segment import Sections

TEXTS = {f"id {number}": f"text number {number}" for number in range(12)}
STORED_NUMBERS = [0, 2, 3, 4, 5]  # the numbers of the texts in the `directory` fixture


def list_text_numbers(index):
    """Return the numbers of the stored texts in insertion order, and assert that a query finds each text."""
    ids = index.search("", 100)[1][0].tolist()
    assert all(name in index.query(TEXTS[name]).ids for name in ids)
    return [int(name.split()[1]) for name in ids]


def add_texts(index, numbers):
    names = [f"id {number}" for number in numbers]
    index.add([TEXTS[name] for name in names], names)


@pytest.fixture
def directory(tmp_path):
    """An index with three segments and one removed row."""
    nk.Index(tables=2, key_length=2).save(tmp_path / "index")
    with nk.Index.open(tmp_path / "index", writable=True) as index:
        for numbers in ([0, 1, 2], [3, 4], [5]):
            add_texts(index, numbers)
            index.commit()
        index.remove("id 1")
    return tmp_path / "index"


def test_an_exception_discards_and_a_clean_exit_commits(directory):
    with contextlib.suppress(KeyError), nk.Index.open(directory, writable=True) as index:
        add_texts(index, [6])
        raise KeyError
    with nk.Index.open(directory, writable=True) as index:
        add_texts(index, [7])
    assert list_text_numbers(nk.Index.open(directory)) == [*STORED_NUMBERS, 7]


def test_a_reader_keeps_its_snapshot_until_it_refreshes(directory):
    reader = nk.Index.open(directory)
    with nk.Index.open(directory, writable=True) as index:
        index.remove("id 0")
        index.compact()
    assert len(list(directory.glob("*.segment"))) == 1
    assert list_text_numbers(reader) == STORED_NUMBERS
    reader.refresh()
    assert list_text_numbers(reader) == STORED_NUMBERS[1:]
    with pytest.raises(nk.StorageError, match="read-only"):
        add_texts(reader, [9])


def test_a_reader_opens_the_next_commit_if_a_compaction_deletes_its_files(directory, monkeypatch):
    writer = nk.Index.open(directory, writable=True)
    read_manifest = commits.read_manifest

    def read_and_compact(path):
        monkeypatch.undo()
        manifest = read_manifest(path)
        writer.compact()
        return manifest

    monkeypatch.setattr(commits, "read_manifest", read_and_compact)
    assert nk.Index.open(directory).info()["segments"] == 1
    writer.close()


def test_a_second_writer_raises(directory):
    with nk.Index.open(directory, writable=True):
        for call in (
            lambda: nk.Index.open(directory, writable=True),
            lambda: nk.Index().save(directory, overwrite=True),
        ):
            with pytest.raises(nk.LockedIndexError, match="Another writer"):
                call()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_neither_write_nor_release_the_lock(directory):
    def attempt_write():
        with pytest.raises(nk.LockedIndexError), index:
            add_texts(index, [9])

    with nk.Index.open(directory, writable=True) as index:
        child = multiprocessing.get_context("fork").Process(target=attempt_write)
        child.start()
        child.join()
        assert child.exitcode == 0
        with pytest.raises(nk.LockedIndexError):
            nk.Index.open(directory, writable=True)


def test_save_overwrites_only_its_previous_copy_by_default(directory, tmp_path):
    index = nk.Index()
    for number in (8, 9):
        add_texts(index, [number])
        index.save(tmp_path / "new" / "copy")
    assert list_text_numbers(nk.Index.open(tmp_path / "new" / "copy")) == [8, 9]
    with pytest.raises(nk.StorageError, match="wrote a copy"), index:
        pass
    with pytest.raises(nk.StorageError, match="overwrite=True"):
        index.save(directory)
    with pytest.raises(nk.StorageError, match="is not an index"):
        index.save(tmp_path, overwrite=True)
    with pytest.raises(nk.StorageError, match="There is no index"):
        nk.Index.open(tmp_path, writable=True)
    index.save(directory, overwrite=True)
    assert list_text_numbers(nk.Index.open(directory)) == [8, 9]


def test_a_merged_or_copied_index_needs_no_file_of_the_other(directory, tmp_path):
    nk.Index(tables=2, key_length=2).save(tmp_path / "merged")
    with nk.Index.open(tmp_path / "merged", writable=True) as index:
        index.merge(nk.Index.open(directory))
    nk.Index.open(directory).save(tmp_path / "copy")
    shutil.rmtree(directory)
    assert list_text_numbers(nk.Index.open(tmp_path / "merged")) == STORED_NUMBERS
    assert list_text_numbers(nk.Index.open(tmp_path / "copy")) == STORED_NUMBERS


def test_many_commits_leave_few_files(directory):
    with nk.Index.open(directory, writable=True) as index:
        for number in range(200):
            index.add(["text"], [f"more {number}"])
            index.commit()
    assert len(list(directory.iterdir())) <= 14


@contextlib.contextmanager
def record_file_calls(monkeypatch, failing_call_index=None, error_code=errno.EIO):
    """Record file system calls, and fail the one at `failing_call_index`. A failing write is a partial write."""
    calls = []

    def wrap_call(name, original):
        def call(*arguments, **keywords):
            calls.append(name)
            if len(calls) - 1 != failing_call_index:
                return original(*arguments, **keywords)
            if name == "write":
                original(arguments[0], arguments[1][:3])
            raise OSError(error_code, os.strerror(error_code))

        return call

    with monkeypatch.context() as patch:
        for name in ("write", "fsync", "replace", "unlink"):
            patch.setattr(os, name, wrap_call(name, getattr(os, name)))
        yield calls


def add_and_remove(index):
    add_texts(index, [6])
    index.remove("id 3")
    return index.commit, [0, 2, 4, 5, 6]


def add_enough_to_merge(index):
    add_texts(index, range(6, 12))
    return index.commit, [*STORED_NUMBERS, *range(6, 12)]


def remove_and_compact(index):
    index.remove("id 5")
    return index.compact, STORED_NUMBERS[:-1]


@pytest.mark.parametrize("error_code", [errno.EIO, errno.ENOSPC])
@pytest.mark.parametrize("change", [add_and_remove, add_enough_to_merge, remove_and_compact])
def test_a_commit_is_atomic_when_any_system_call_fails(directory, tmp_path, monkeypatch, change, error_code):
    outcomes = []
    for failing_call_index in itertools.count():
        copy = shutil.copytree(directory, tmp_path / str(failing_call_index))
        with nk.Index.open(copy, writable=True) as index:
            commit, expected = change(index)
            is_acknowledged = False
            with record_file_calls(monkeypatch, failing_call_index, error_code) as calls, contextlib.suppress(OSError):
                commit()
                is_acknowledged = True
            reader = nk.Index.open(copy)
            reader.check()
            outcomes.append(list_text_numbers(reader))
            assert outcomes[-1] in ([expected] if is_acknowledged else [STORED_NUMBERS, expected])
        assert list_text_numbers(nk.Index.open(copy)) == expected  # the exit has committed again
        if failing_call_index >= len(calls):
            break
    assert outcomes.count(STORED_NUMBERS) > 10


def test_a_failed_first_save_can_be_retried(tmp_path, monkeypatch):
    index = nk.Index()
    add_texts(index, [1])
    for failing_call_index in range(20):
        with record_file_calls(monkeypatch, failing_call_index), contextlib.suppress(OSError):
            index.save(tmp_path / str(failing_call_index))
        index.save(tmp_path / str(failing_call_index))
        assert list_text_numbers(nk.Index.open(tmp_path / str(failing_call_index))) == [1]


def test_everything_is_synced_before_the_rename_and_deleted_after_it(directory, monkeypatch):
    with nk.Index.open(directory, writable=True) as index, record_file_calls(monkeypatch) as calls:
        index.compact()
        steps = [(name, len(list(run))) if name == "fsync" else name for name, run in itertools.groupby(calls)]
    assert steps == ["write", ("fsync", 1), "write", ("fsync", 2), "replace", ("fsync", 1), "unlink"]


WRITER_SCRIPT = """
import sys, nearkin as nk
with nk.Index.open(sys.argv[1], writable=True) as index:
    while True:
        step = len(index) // 9
        index.add([{10 * step + row} for row in range(10)], range(10 * step, 10 * step + 10))
        index.remove(5 * step)
        if step % 5 == 0:
            index.compact()
        else:
            index.commit()
        print(step + 1, flush=True)
"""


def test_a_writer_that_is_killed_loses_nothing_acknowledged(tmp_path):
    """NEARKIN_TEST_KILLS=200 runs it for longer. A reader in this process follows the writer meanwhile."""
    nk.Index().save(tmp_path)
    reader = nk.Index.open(tmp_path)
    rng = random.Random(0)
    for _ in range(int(os.environ.get("NEARKIN_TEST_KILLS", "4"))):
        with subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, tmp_path], stdout=subprocess.PIPE) as writer:
            first_line = writer.stdout.readline()
            deadline = time.monotonic() + rng.uniform(0, 0.05)
            while time.monotonic() < deadline:
                reader.refresh()
                assert len(reader) % 9 == 0
            writer.kill()
            acknowledged_step_count = int((first_line + writer.stdout.read()).split()[-1])
        reader.refresh()
        reader.check()
        steps = len(reader) // 9
        assert steps in (acknowledged_step_count, acknowledged_step_count + 1)
        actual_ids = np.concatenate([hits.ids for hits in reader.query([{row} for row in range(10 * steps + 10)])])
        assert actual_ids.tolist() == sorted(set(range(10 * steps)) - set(range(0, 5 * steps, 5)))


def read_manifest_body(directory):
    return (directory / "manifest").read_bytes().partition(b"\n")[2]


def write_manifest_body(directory, body):
    """Write a format 1 manifest with a valid checksum."""
    (directory / "manifest").write_bytes(b"nearkin-index 1 %08x\n" % zlib.crc32(body) + body)


def list_data_files(directory):
    return [path for path in sorted(directory.iterdir()) if path.name != "lock"]


@pytest.mark.parametrize("truncated_length", [None, 0, -1])
def test_open_raises_for_a_missing_or_truncated_file(directory, truncated_length):
    for path in list_data_files(directory):
        content = path.read_bytes()
        if truncated_length is None:
            path.unlink()
        else:
            path.write_bytes(content[:truncated_length])
        with pytest.raises(nk.StorageError, match=path.name):
            nk.Index.open(directory)
        path.write_bytes(content)


def test_check_finds_any_flipped_byte(directory):
    for path in list_data_files(directory):
        content = path.read_bytes()
        for offset in range(len(content)):
            damaged = bytearray(content)
            damaged[offset] ^= 1 << (offset % 8)
            path.write_bytes(damaged)
            with pytest.raises(nk.StorageError):
                nk.Index.open(directory).check()
        path.write_bytes(content)


def test_a_damaged_segment_gives_an_answer_or_an_error_and_is_never_merged(directory):
    calls = [
        lambda index: index.query(list(TEXTS.values())),
        lambda index: [index.query(text) for text in TEXTS.values()],
        lambda index: index.query(TEXTS["id 0"], threshold=0.01, budget=9),
        lambda index: index.search(TEXTS["id 2"], recall=1),
        lambda index: index.add_new(TEXTS.values(), list(TEXTS)),
        lambda index: index.remove(["id 0", "id 2"]),
    ]
    path = max(directory.glob("*.segment"), key=lambda path: path.stat().st_size)
    error_count = 0
    original_words = np.frombuffer(path.read_bytes(), np.uint64)
    for offset, value in itertools.product(range(len(original_words)), [5, 2**31 - 1, 2**40, 2**64 - 1]):
        damaged = original_words.copy()
        damaged[offset] ^= np.uint64(value)
        path.write_bytes(damaged.tobytes())
        with contextlib.closing(nk.Index.open(directory, writable=True)) as index:
            with pytest.raises(nk.DamagedIndexError, match="checksum"):
                index.compact()
            for call in calls:
                try:
                    call(index)
                except nk.NearkinError:
                    error_count += 1
    assert error_count > 100


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"lengths": [4, 3,', b'"lengths": [4, 9999,'),
        (b'"tables": 2, "widths"', b'"tables": 99, "widths"'),
        (b'.segment"', b'/.."'),
        (b'"removed": 1', b'"removed": 2'),
        (b'"bytes"', b'"size"'),
    ],
)
def test_an_invalid_manifest_with_a_valid_checksum_raises(directory, old, new):
    body = read_manifest_body(directory)
    assert old in body
    write_manifest_body(directory, body.replace(old, new))
    with pytest.raises(nk.DamagedIndexError):
        nk.Index.open(directory)


@pytest.mark.parametrize("length_count", [0, len(Sections._fields) - 1, len(Sections._fields) + 1])
def test_a_manifest_with_the_wrong_number_of_section_lengths_raises(directory, length_count):
    manifest = json.loads(read_manifest_body(directory))
    write_manifest_body(directory, json.dumps(manifest).encode())
    assert list_text_numbers(nk.Index.open(directory)) == STORED_NUMBERS  # rewriting alone does no damage

    segment = manifest["segments"][0]
    segment["lengths"] = [*segment["lengths"], 0][:length_count]
    write_manifest_body(directory, json.dumps(manifest).encode())
    with pytest.raises(nk.DamagedIndexError, match="manifest"):
        nk.Index.open(directory)


def test_a_newer_format_raises_with_its_version(directory):
    (directory / "manifest").write_bytes(b"nearkin-index 4 whatever follows")
    with pytest.raises(nk.StorageError, match="format 4, and this nearkin reads up to 3"):
        nk.Index.open(directory)


def test_frozen_format_1_indexes_open_and_answer_queries(tmp_path):
    """Release 0.1.0 wrote these directories. Never regenerate them."""
    frozen = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "frozen")
    long_text = " ".join(map(str, range(3000)))
    with nk.Index.open(frozen / "texts", writable=True) as texts:
        texts.check()
        assert texts.search("", 9)[1].tolist() == [["café", "中文", "long", "blank"]]
        batch_hits = texts.query(["UN CAFÉ, s'il vous plaît", "中文 字", "gone"])
        assert [hits.ids.tolist() for hits in batch_hits] == [["café"], ["中文"], []]
        assert texts.query(long_text + " more").scores.tolist() == [2996 / 2997]
        assert texts.add_new([long_text, "new"], ["copy", "new"]).kept_by.tolist() == ["long"]
        assert "café" in texts
    sets = nk.Index.open(frozen / "sets")
    assert [hits.ids.tolist() for hits in sets.query([{1, -2}, {"a", "b", "c"}, {2**64 - 1}])] == [[-5], [7], [2**62]]
