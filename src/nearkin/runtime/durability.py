"""Flushing files and directories to stable storage."""

import os
import sys
from pathlib import Path


def sync_file(descriptor: int) -> None:
    """Return once the content of the open file `descriptor` would survive a power failure."""
    if sys.platform == "darwin":
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # On macOS, fsync does not flush the drive's write cache.
    else:
        os.fsync(descriptor)


def sync_path(path: Path) -> None:
    """Return once the content of the closed file at `path` would survive a power failure."""
    with path.open("rb+") as file:  # Windows flushes only a handle with write access.
        sync_file(file.fileno())


def sync_directory(directory: Path) -> None:
    """Make the entries of `directory` durable. Windows has no equivalent call."""
    if os.name != "posix":
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)
