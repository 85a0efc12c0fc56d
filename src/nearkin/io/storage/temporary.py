"""Temporary directories that a later run removes if their process was killed.

A directory exists only while its process holds the lock file beside it, so a lock that can be acquired marks it as
abandoned.
"""

import contextlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

PREFIX = ".nearkin-"
TOKEN_BYTES = 8
TOKEN_GLOB = "[0-9a-f]" * (2 * TOKEN_BYTES)
DIRECTORY_SUFFIX = ".part"
LOCK_SUFFIX = ".lock"
PRIVATE_MODE = 0o700


@contextlib.contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a new, hidden, private directory in `parent`, after removing the abandoned ones there."""
    remove_abandoned_directories(parent)
    lock_path = parent / f"{PREFIX}{secrets.token_hex(TOKEN_BYTES)}{LOCK_SUFFIX}"
    with _lock_directory(lock_path, blocking=True) as directory:
        directory.mkdir(PRIVATE_MODE)
        yield directory


def remove_abandoned_directories(parent: Path) -> None:
    """Remove the temporary directories in `parent` whose process has ended."""
    for lock_path in parent.glob(f"{PREFIX}{TOKEN_GLOB}{LOCK_SUFFIX}"):
        # A held lock raises TimeoutError, and another user's lock PermissionError.
        with contextlib.suppress(OSError), _lock_directory(lock_path, blocking=False):
            pass


@contextlib.contextmanager
def _lock_directory(lock_path: Path, *, blocking: bool) -> Iterator[Path]:
    """Acquire `lock_path`. Unless `blocking`, raise `filelock.Timeout` if it is already held.

    Yields:
        The path of its directory. The directory and the lock file are removed on exit.
    """
    import filelock

    directory = lock_path.with_suffix(DIRECTORY_SUFFIX)
    lock = filelock.FileLock(lock_path, blocking=blocking, thread_local=False)
    lock.acquire()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        lock.release()
        if not directory.exists():
            with contextlib.suppress(OSError):
                lock_path.unlink()
