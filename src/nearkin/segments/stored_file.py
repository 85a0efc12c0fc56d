"""The write-once, checksummed files of a stored index. Each is durable before a manifest refers to it."""

import mmap
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearkin.errors import DamagedIndexError
from nearkin.runtime.durability import sync_file
from nearkin.types import Array

READ_BYTES = 1 << 24  # checksummed at a time
IS_WINDOWS = sys.platform == "win32"
SHARING_TIMEOUT_SECONDS = 5.0
SHARING_RETRY_SECONDS = 0.005


class StoredFile(NamedTuple):
    """A file as the manifest describes it.

    Attributes:
        path: Its location.
        size: Its size in bytes.
        checksum: The CRC-32 of its content.
    """

    path: Path
    size: int
    checksum: int

    @classmethod
    def from_manifest(cls, directory: Path, fields: dict[str, Any]) -> StoredFile:
        """Return the file in `directory` that the manifest object `fields` describes."""
        return cls(directory / fields["name"], fields["bytes"], fields["crc32"])

    def to_manifest(self) -> dict[str, Any]:
        """Return the manifest object that describes this file."""
        return {"name": self.path.name, "bytes": self.size, "crc32": self.checksum}


def write_file(path: Path, chunks: Iterable[Array | bytes]) -> StoredFile:
    """Write `chunks` to a new file at `path`, and flush it to disk."""
    size = 0
    checksum = 0
    with path.open("xb", buffering=0) as file:
        for chunk in chunks:
            content = memoryview(chunk) if isinstance(chunk, bytes) else chunk.view(np.uint8).data
            size += len(content)
            checksum = zlib.crc32(content, checksum)
            while content:
                written_bytes = os.write(file.fileno(), content)
                content = content[written_bytes:]
        sync_file(file.fileno())
    return StoredFile(path, size, checksum)


def retry_sharing_violation[Result](operation: Callable[[], Result]) -> Result:
    """Call `operation`. On Windows, retry it on PermissionError for up to SHARING_TIMEOUT_SECONDS.

    Windows cannot replace a file that another process has open, or open one that is being replaced or deleted.

    Returns:
        The result of `operation`.

    Raises:
        PermissionError: The error persists after the timeout, or the platform is not Windows.
    """
    deadline = time.monotonic() + SHARING_TIMEOUT_SECONDS
    while True:
        try:
            return operation()
        except PermissionError:
            if not IS_WINDOWS or time.monotonic() >= deadline:
                raise
        time.sleep(SHARING_RETRY_SECONDS)


def map_file(file: StoredFile) -> Array:
    """Map `file` read-only. The mapping stays readable after the file is deleted.

    Returns:
        The bytes of the file.

    Raises:
        DamagedIndexError: The file is empty, or its size is not `file.size`.
    """
    with retry_sharing_violation(lambda: file.path.open("rb")) as stream:
        size = os.fstat(stream.fileno()).st_size
        if size != file.size or not size:
            raise DamagedIndexError(f"{file.path} has {size:,} bytes, and should have {file.size:,}")
        return np.frombuffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def verify_checksum(file: StoredFile, content: Array) -> None:
    """Raise DamagedIndexError if the CRC-32 of `content` is not `file.checksum`."""
    checksum = 0
    for start in range(0, len(content), READ_BYTES):
        checksum = zlib.crc32(content[start : start + READ_BYTES].data, checksum)
    if checksum != file.checksum:
        raise DamagedIndexError(f"{file.path} fails its checksum")
