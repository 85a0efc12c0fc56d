"""A run's directory of scratch files, and the checkpoints in it from which a later run of the same job can resume.

The directory is named by a digest of the job. A checkpoint is a manifest, `<stage>.stage`, and the `.array` files that
it lists. The manifest is published by an atomic rename, only after those files are on stable storage.
"""

import contextlib
import functools
import getpass
import hashlib
import json
import os
import re
import secrets
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearkin.errors import StorageError
from nearkin.runtime.buffers import FileMapper
from nearkin.runtime.durability import sync_directory, sync_path
from nearkin.runtime.engine import Checkpoint
from nearkin.types import Array

DIGEST_DIGITS = 24
# "run" directories can be resumed, and "once" directories cannot.
RUN_DIRECTORY_PATTERN = re.compile(rf"nearkin-(?P<run_type>run|once)-[0-9a-f]{{{DIGEST_DIGITS}}}")
RETENTION_SECONDS = 7 * 24 * 3600  # how long the checkpoints of an abandoned run are kept
STARTUP_SECONDS = 60  # how long a directory without checkpoints is kept, since its run may be about to lock it
PUBLISH_TIMEOUT_SECONDS = 0.5  # how long a failed run waits for each checkpoint that is still being flushed
WRITE_CHUNK_BYTES = 1 << 24
ARRAY_NAME_RANDOM_BYTES = 8
PACKAGE_DIRECTORY = Path(__file__).parents[1]


class _ArrayEntry(NamedTuple):
    """One array in a checkpoint's manifest. It is stored as a JSON list, so the order of the fields is fixed."""

    file_name: str
    dtype: str
    length: int


def get_work_root(work_dir: str | os.PathLike[str] | None) -> Path:
    """Return `work_dir` or, if it is None, a per-user directory. That prefers /var/tmp, since /tmp is often a tmpfs."""
    if work_dir is not None:
        return Path(work_dir)
    use_var_tmp = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    return Path("/var/tmp" if use_var_tmp else tempfile.gettempdir(), f"nearkin-{user}")


def create_private_directory(path: Path) -> Path:
    """Create the directory `path` if it is missing, and return it. Raise StorageError unless this user owns it."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = path.lstat()
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode)):
        raise StorageError(f"{path} is a symbolic link or is owned by another user. Choose another --work-dir.")
    return path


def create_work_root(work_dir: str | os.PathLike[str] | None) -> Path:
    """Create and return the directory that `get_work_root` gives for `work_dir`. The default one is private."""
    root = get_work_root(work_dir)
    if work_dir is None:
        return create_private_directory(root)
    root.mkdir(parents=True, exist_ok=True)
    return root


def get_run_directory(root: Path, digest: str | None) -> Path:
    """Return the directory in `root` of the job `digest`. It changes with nearkin's code, as checkpoint layouts may."""
    run_digest = hashlib.sha256(f"{compute_package_digest(PACKAGE_DIRECTORY)} {digest}".encode()).hexdigest()
    return root / f"nearkin-run-{run_digest[:DIGEST_DIGITS]}"


@functools.cache
def compute_package_digest(package_directory: Path) -> str:
    """Hash the relative path, size and modification time of every source and data file under `package_directory`."""
    fingerprints = []
    for parent, directory_names, file_names in os.walk(package_directory):
        directory_names[:] = [name for name in directory_names if name != "__pycache__"]
        relative_parent = os.path.relpath(parent, package_directory)
        for file_name in file_names:
            with contextlib.suppress(FileNotFoundError):  # such as an editor's dangling symbolic link
                status = Path(parent, file_name).stat()
                fingerprints.append((relative_parent, file_name, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(repr(sorted(fingerprints)).encode()).hexdigest()


def remove_scratch_file(path: Path) -> None:
    """Delete `path` if the system allows it, and then its directory if that is empty."""
    with contextlib.suppress(OSError):
        path.unlink()
        path.parent.rmdir()


class CheckpointDirectory:
    """The locked directory in `root` that holds the scratch files and checkpoints of one run of the job `digest`.

    Attributes:
        path: The directory.
        is_resumable: False if `digest` is None or another run of the job holds the lock. The run then gets a directory
            with a random name.
    """

    def __init__(self, root: Path, digest: str | None) -> None:
        run_directory = get_run_directory(root, digest)
        _remove_abandoned_runs(root, run_directory.name)
        lock = _try_lock_directory(create_private_directory(run_directory)) if digest else None
        self.is_resumable = lock is not None
        if lock is None:
            random_name = f"nearkin-once-{secrets.token_hex(DIGEST_DIGITS // 2)}"
            lock = _try_lock_directory(create_private_directory(root / random_name))
        self._lock: Any = lock
        self.path = Path(self._lock.lock_file).parent
        self._owner_pid = os.getpid()
        self._publisher_threads: list[threading.Thread] = []
        self._remove_unreferenced_arrays()

    @property
    def disk_bytes(self) -> int:
        """The total size of the array files."""
        return sum(path.stat().st_size for path in self.path.glob("*.array"))

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the one that owns the files and the lock."""
        return os.getpid() != self._owner_pid

    def generate_array_path(self) -> Path:
        """Return a random path for a new array file."""
        return self.path / f"{secrets.token_hex(ARRAY_NAME_RANDOM_BYTES)}.array"

    def load_checkpoint(self, stage: str, map_file: FileMapper) -> Checkpoint | None:
        """Return the checkpoint of `stage`, mapped with `map_file`, or None if it is missing or incomplete."""
        entries, metadata = _read_manifest(self.path / f"{stage}.stage")
        with contextlib.suppress(OSError):
            arrays = {name: map_file(self.path / entry.file_name, entry.dtype) for name, entry in entries.items()}
            if arrays and all(len(arrays[name]) == entry.length for name, entry in entries.items()):
                return Checkpoint(arrays, metadata)
        return None

    def save_checkpoint(
        self, stage: str, checkpoint: Checkpoint, find_backing_file: Callable[[Array], Path | None]
    ) -> None:
        """Write the arrays of `checkpoint`, and publish it from a background thread.

        The caller may modify the arrays once this returns.

        Args:
            stage: The name of the checkpoint.
            checkpoint: The arrays and metadata to save.
            find_backing_file: Returns the file in this directory that an array maps in full, if there is one. Such an
                array is not written again.
        """
        array_paths = []
        entries = {}
        for name, array in checkpoint.arrays.items():
            array_path = find_backing_file(array) or self._write_array(array)
            array_paths.append(array_path)
            entries[name] = _ArrayEntry(array_path.name, array.dtype.str, len(array))
        manifest = json.dumps({"arrays": entries, "facts": checkpoint.metadata})
        thread = threading.Thread(
            target=self._publish_manifest, args=(stage, manifest, array_paths), name="nearkin-saver", daemon=True
        )
        self._publisher_threads.append(thread)
        thread.start()

    def close(self, *, keep_checkpoints: bool) -> bool:
        """Release the lock, and delete the directory unless it has checkpoints to keep. Return whether it was kept."""
        if keep_checkpoints:
            for thread in self._publisher_threads:
                thread.join(PUBLISH_TIMEOUT_SECONDS)
        is_kept = keep_checkpoints and self.is_resumable and _has_checkpoints(self.path)
        if is_kept:
            self._lock.release()
        else:
            _remove_and_unlock(self.path, self._lock)
        return is_kept

    def _remove_unreferenced_arrays(self) -> None:
        """Delete the array files of an earlier run that no manifest lists."""
        referenced_names: set[str] = set()
        for manifest_path in self.path.glob("*.stage"):
            entries, _ = _read_manifest(manifest_path)
            referenced_names.update(entry.file_name for entry in entries.values())
        for path in self.path.glob("*.array"):
            if path.name not in referenced_names:
                remove_scratch_file(path)

    def _write_array(self, array: Array) -> Path:
        """Write `array` to a new file, in chunks, and return the file's path."""
        path = self.generate_array_path()
        with path.open("xb") as file:
            for chunk in np.array_split(array, array.nbytes // WRITE_CHUNK_BYTES + 1):
                file.write(np.ascontiguousarray(chunk).data)
        return path

    def _publish_manifest(self, stage: str, manifest: str, array_paths: Iterable[Path]) -> None:
        """Flush `array_paths` to stable storage, and then write the `manifest` of `stage` atomically."""
        with contextlib.suppress(OSError):  # Without a checkpoint, a later run repeats the stage.
            for path in array_paths:
                sync_path(path)
            temporary_path = self.path / f"{stage}.draft"
            temporary_path.write_bytes(manifest.encode())
            sync_path(temporary_path)
            temporary_path.replace(self.path / f"{stage}.stage")
            sync_directory(self.path)


def _read_manifest(path: Path) -> tuple[dict[str, _ArrayEntry], Any]:
    """Return the array entries and the metadata of the manifest at `path`. An unreadable one has no entries."""
    try:
        manifest = dict(json.loads(path.read_text()))
    except OSError, ValueError:
        return {}, None
    entries = {name: _ArrayEntry(*fields) for name, fields in manifest["arrays"].items()}
    return entries, manifest.get("facts")


def _try_lock_directory(directory: Path) -> Any:
    """Acquire and return the file lock of `directory`, or return None if another run holds it."""
    import filelock

    lock = filelock.FileLock(directory / "lock", blocking=False, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        return None
    return lock


def _has_checkpoints(directory: Path) -> bool:
    """Return whether `directory` contains a published manifest."""
    return any(directory.glob("*.stage"))


def _remove_and_unlock(directory: Path, lock: Any) -> None:
    """Delete what can be deleted of `directory`, and release its `lock`."""
    shutil.rmtree(directory, ignore_errors=True)
    shutil.rmtree(directory, ignore_errors=True)  # A checkpoint thread may have added a file during the first pass.
    is_removed = not directory.exists()
    lock.release()
    if not is_removed:  # Windows cannot delete the lock file while it is open. There, `release` deletes it.
        with contextlib.suppress(OSError):
            directory.rmdir()


def _remove_abandoned_runs(root: Path, excluded_name: str) -> None:
    """Delete the run directories in `root` that have expired and are not locked, except for `excluded_name`."""
    for directory in root.iterdir():
        name_match = RUN_DIRECTORY_PATTERN.fullmatch(directory.name)
        if name_match is None or directory.name == excluded_name:
            continue
        with contextlib.suppress(OSError):
            is_resumable = name_match["run_type"] == "run" and _has_checkpoints(directory)
            max_age_seconds = RETENTION_SECONDS if is_resumable else STARTUP_SECONDS
            if time.time() - directory.stat().st_mtime > max_age_seconds:
                lock = _try_lock_directory(directory)
                if lock is not None:
                    _remove_and_unlock(directory, lock)
