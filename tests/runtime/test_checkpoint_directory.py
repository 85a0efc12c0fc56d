"""Naming, flushing and deleting the directory of a run's scratch files and checkpoints."""

import contextlib
import errno
import gc
import os
import sys
import threading
import time
import types
from pathlib import Path

import filelock
import numpy as np
import pytest

from nearkin.options import Options
from nearkin.runtime import checkpoints
from nearkin.runtime.engine import Checkpoint
from nearkin.runtime.local_engine import SpillingEngine

PACKAGE_FILES = ["options.py", "jobs/dedup.py", "kernels/text/normalization.py", "records/unicode.npz"]


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    """A temporary directory that replaces the installed package in the digest."""
    for name in [*PACKAGE_FILES, "jobs/__pycache__/dedup.pyc"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("original")
    monkeypatch.setattr(checkpoints, "PACKAGE_DIRECTORY", tmp_path)
    return tmp_path


def compute_run_directory():
    checkpoints.compute_package_digest.cache_clear()
    return checkpoints.get_run_directory(Path("scratch"), "job")


@pytest.mark.parametrize("name", PACKAGE_FILES)
def test_editing_any_file_of_the_package_invalidates_checkpoints(package_directory, name):
    original_directory = compute_run_directory()
    (package_directory / name).write_text("edited")
    assert compute_run_directory() != original_directory


def test_writing_bytecode_does_not_invalidate_checkpoints(package_directory):
    original_directory = compute_run_directory()
    (package_directory / "jobs/__pycache__/dedup.pyc").write_text("edited")
    assert compute_run_directory() == original_directory


@pytest.mark.skipif(os.name != "posix", reason="simulates macOS through the fcntl module")
def test_a_checkpoint_is_fully_flushed_on_macos_before_it_is_published(tmp_path, monkeypatch):
    directory = checkpoints.CheckpointDirectory(tmp_path, "job")
    is_published_by_inode = {}

    def record_flush(descriptor, command):
        if command == "F_FULLFSYNC":
            is_published_by_inode[os.fstat(descriptor).st_ino] = (directory.path / "records.stage").exists()

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setitem(sys.modules, "fcntl", types.SimpleNamespace(fcntl=record_flush, F_FULLFSYNC="F_FULLFSYNC"))
        directory.save_checkpoint("records", Checkpoint({"values": np.arange(5)}), lambda _: None)
        for thread in threading.enumerate():
            if thread.name == "nearkin-saver":
                thread.join()
    (array_path,) = directory.path.glob("*.array")
    assert is_published_by_inode == {
        array_path.stat().st_ino: False,
        (directory.path / "records.stage").stat().st_ino: False,
        directory.path.stat().st_ino: True,
    }
    directory.close(keep_checkpoints=False)


@pytest.fixture
def simulate_windows_deletion(monkeypatch):
    """As on Windows, an open or mapped file cannot be deleted, and releasing a lock deletes its file."""
    if sys.platform != "linux":
        pytest.skip("finds the open files in /proc")
    unlink = os.unlink
    release = filelock.FileLock.release

    def unlink_unless_open(path, *, dir_fd=None):
        status = os.stat(path, dir_fd=dir_fd)
        for descriptor_path in Path("/proc/self/fd").iterdir():  # A mapping holds a descriptor too.
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(descriptor_path.stat(), status):
                    raise PermissionError(errno.EACCES, "The file is being used by another process")
        unlink(path, dir_fd=dir_fd)

    def release_and_unlink(lock, *args, **kwargs):
        release(lock, *args, **kwargs)
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()

    monkeypatch.setattr(os, "unlink", unlink_unless_open)
    monkeypatch.setattr(filelock.FileLock, "release", release_and_unlink)
    monkeypatch.setattr("nearkin.runtime.arena.IS_SUPPORTED", False)


@pytest.mark.usefixtures("simulate_windows_deletion")
def test_the_lock_file_does_not_prevent_deleting_the_directory_on_windows(tmp_path):
    checkpoints.CheckpointDirectory(tmp_path, "job").close(keep_checkpoints=False)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("simulate_windows_deletion")
def test_a_mapped_file_is_deleted_with_its_last_array_on_windows(tmp_path):
    with SpillingEngine(Options(memory="1KB", work_dir=tmp_path, threads=1), "job") as engine:
        buffer = engine.create_buffer(np.int64)
        buffer.append(np.arange(1000))
        values = buffer.to_array()
    assert len(list(tmp_path.glob("*/*.array"))) == 1
    del buffer, values
    gc.collect()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("file_name", "is_kept"), [("0.array", False), ("records.stage", True)])
def test_an_abandoned_directory_is_kept_only_if_it_has_checkpoints(tmp_path, file_name, is_kept):
    abandoned_directory = checkpoints.get_run_directory(tmp_path, "other job")
    abandoned_directory.mkdir()
    (abandoned_directory / file_name).touch()
    modification_time = time.time() - 2 * checkpoints.STARTUP_SECONDS
    os.utime(abandoned_directory, (modification_time, modification_time))
    checkpoints.CheckpointDirectory(tmp_path, "job").close(keep_checkpoints=False)
    assert abandoned_directory.exists() == is_kept
