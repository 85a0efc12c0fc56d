"""Staging outputs in an object store.

Arrow's output streams cannot be aborted: closing or destroying one commits whatever was written. So a file is uploaded
to a hidden staging object and published by a server-side copy, which is atomic.
"""

import contextlib
import ctypes
import hashlib
import itertools
import platform
import posixpath
import re
import shutil
import time
from pathlib import Path
from typing import Any, override

import pyarrow as pa

from nearkin.errors import OptionError
from nearkin.io.output.publication import Replacement
from nearkin.io.storage.locations import Location
from nearkin.io.storage.temporary import DIRECTORY_SUFFIX

COPY_BUFFER_BYTES = 1 << 20
MAX_COPY_BYTES = 5 * 10**9  # the limit of S3's CopyObject
ORIGIN_DIGITS = 16  # of the hex digest that identifies the machine and its work directory
MAX_STAGING_SECONDS = 7 * 24 * 3600  # after which another machine's staging object counts as abandoned
STAGING_NAME_PATTERN = re.compile(r"(?P<directory>\.nearkin-[0-9a-f]+)-(?P<origin>[0-9a-f]+)-\d+\.part")


class RemoteStaging:
    """The staging objects of one output, in the remote `directory`.

    They are named after `local_directory`, a temporary directory that exists as long as the run does.

    Attributes:
        filesystem: The Arrow file system of the output.
    """

    def __init__(self, target: Location, directory: str, local_directory: Path) -> None:
        self.filesystem = target.filesystem
        self._target = target
        self._directory = directory.rstrip("/")
        self._local_directory = local_directory
        status = local_directory.parent.stat()
        origin = platform.node(), str(local_directory.parent.resolve()), status.st_dev, status.st_ino
        self._origin = hashlib.sha256(repr(origin).encode()).hexdigest()[:ORIGIN_DIGITS]
        self._sequence_numbers = itertools.count()
        self._paths: list[str] = []

    def allocate_path(self) -> str:
        """Return the path for a new staging object, which `remove_objects` will delete."""
        name = f"{self._local_directory.stem}-{self._origin}-{next(self._sequence_numbers)}{DIRECTORY_SUFFIX}"
        self._paths.append(posixpath.join(self._directory, name))
        return self._paths[-1]

    def check_writable(self) -> None:
        """Raise OptionError unless an object can be created and copied in the directory."""
        try:
            probe_path = self.allocate_path()
            self.filesystem.open_output_stream(probe_path, compression=None).close()
            self.filesystem.copy_file(probe_path, self.allocate_path())
        except (OSError, pa.ArrowException) as error:
            raise OptionError(f"{self._target} cannot be written: {error}") from None
        finally:
            self.remove_objects()

    def remove_objects(self) -> None:
        """Delete this run's staging objects. Any that remain are left to `remove_abandoned_objects`."""
        while self._paths:
            with contextlib.suppress(OSError, pa.ArrowException):
                self.filesystem.delete_file(self._paths.pop())

    def remove_abandoned_objects(self) -> None:
        """Delete the staging objects of runs that were killed, as far as the credentials permit."""
        from pyarrow import fs

        with contextlib.suppress(OSError):
            for entry in self.filesystem.get_file_info(fs.FileSelector(self._directory, allow_not_found=True)):
                if self._is_abandoned(entry):
                    self.filesystem.delete_file(entry.path)

    def _is_abandoned(self, entry: Any) -> bool:
        """Return whether the `FileInfo` `entry` is a staging object of an ended local run, or has expired."""
        match = STAGING_NAME_PATTERN.fullmatch(entry.base_name)
        if match is None or not entry.is_file:
            return False
        if match["origin"] == self._origin:
            return not self._local_directory.with_name(match["directory"] + DIRECTORY_SUFFIX).exists()
        return bool(time.time() - entry.mtime.timestamp() > MAX_STAGING_SECONDS)


class RemoteReplacement(Replacement):
    """Uploads `source` to the object `path`. If there is no `source`, it deletes the object."""

    def __init__(self, source: Path, path: str, name: str, staging: RemoteStaging) -> None:
        self.name = name
        self.is_reversible = True
        self._source = source
        self._path = path
        self._staging = staging
        self._filesystem = staging.filesystem
        self._had_target = False
        self._staged_path: str | None = None
        self._backup_path: str | None = None
        self._pending_stream: pa.NativeFile | None = None

    @override
    def stage(self, *, keep_backup: bool) -> None:
        previous = self._filesystem.get_file_info(self._path)
        self._had_target = previous.is_file
        self.is_reversible = not self._had_target or previous.size <= MAX_COPY_BYTES
        if self._source.exists():
            self._upload_source()
        if keep_backup and self._had_target and self.is_reversible:
            self._backup_path = self._staging.allocate_path()
            self._filesystem.copy_file(self._path, self._backup_path)

    @override
    def publish(self) -> None:
        if self._pending_stream is not None:
            self._pending_stream.close()
        elif self._staged_path is not None:
            self._filesystem.copy_file(self._staged_path, self._path)
        elif self._had_target:
            self._filesystem.delete_file(self._path)

    @override
    def roll_back(self) -> None:
        if not self.is_reversible:
            raise OSError(f"{self.name} was too large for a backup.")
        if self._backup_path is not None:
            self._filesystem.copy_file(self._backup_path, self._path)
        elif self._source.exists():
            self._filesystem.delete_file(self._path)

    def _upload_source(self) -> None:
        """Upload the source file without making it visible at its final path."""
        with self._source.open("rb") as content:
            if self._source.stat().st_size <= MAX_COPY_BYTES:
                self._staged_path = self._staging.allocate_path()
                with self._filesystem.open_output_stream(self._staged_path, compression=None) as stream:
                    shutil.copyfileobj(content, stream, COPY_BUFFER_BYTES)
                return
            # A file that is too large to copy is staged as a multipart upload to its own key, which stays invisible
            # until `publish` closes the stream. The leaked reference keeps the destructor from committing a part of it.
            self._pending_stream = self._filesystem.open_output_stream(self._path, compression=None)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._pending_stream))
            shutil.copyfileobj(content, self._pending_stream, COPY_BUFFER_BYTES)
            self._pending_stream.flush()
