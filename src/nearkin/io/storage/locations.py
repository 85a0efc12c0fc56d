"""`Location`: a file or directory on this machine or in an object store."""

import io
import os
import posixpath
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from nearkin.io.formats.base import FileFormat
from nearkin.io.formats.registry import build_unknown_format_error, find_compression, find_format
from nearkin.io.storage.decompression import open_decompressed
from nearkin.io.storage.uris import URI_PATTERN, escape_undecodable, resolve_uri

STANDARD_STREAM = "-"


class FileFingerprint(NamedTuple):
    """The metadata that distinguishes one version of a file from another.

    Attributes:
        origin: The resolved path, or a digest of the URI and its options.
        size: The size in bytes.
        version: The modification time, with the status change time of a local file or the ETag of an object.
    """

    origin: str
    size: int
    version: object


@dataclass(frozen=True)
class Location:
    """A local or remote file or directory, with the metadata from its listing.

    Attributes:
        name: The name for messages, without credentials.
        path: The path within `filesystem`.
        filesystem: An Arrow file system, or None for the local one.
        size: The size in bytes, or 0 if the file has not been listed.
        fingerprint: Changes when the file does. None for a stream.
        compression: "gzip", "zstd" or None.
        format: The file format, or None if it is unknown.
        root: The directory through which the file was found or, if it was named directly, its parent.
        identity: A value that is equal for all the names of one file. None for a pipe.
    """

    name: str
    path: str
    filesystem: Any = field(default=None, repr=False)
    size: int = 0
    fingerprint: FileFingerprint | None = None
    compression: str | None = None
    format: FileFormat | None = None
    root: str = ""
    identity: object = None

    def __str__(self) -> str:
        return self.name

    def open(self) -> pa.NativeFile:
        """Open the file for random access, without decompressing it."""
        if self.filesystem is None:
            return pa.OSFile(os.fsencode(self.path))
        return self.filesystem.open_input_file(self.path)

    def open_stream(self) -> pa.NativeFile:
        """Open the decompressed content for sequential reading."""
        return open_decompressed(self.open, self.compression)

    def get_format(self) -> FileFormat:
        """Return `format`, or raise OptionError if it is unknown."""
        if self.format is None:
            raise build_unknown_format_error(self.name)
        return self.format

    def with_path(self, path: str) -> Location:
        """Return the location of `path` in the same file system."""
        name = escape_undecodable(path) if self.filesystem is None else f"{self.name.partition('://')[0]}://{path}"
        return Location(name, path, self.filesystem, compression=find_compression(path), format=find_format(path))


def resolve_location(name: str) -> Location:
    """Return the location of the path or URI `name`, which need not exist."""
    if not URI_PATTERN.match(name):
        return Location(escape_undecodable(name), name, compression=find_compression(name), format=find_format(name))
    scheme = name.partition("://")[0].lower()
    filesystem, path = resolve_uri(name)
    return resolve_location(path) if scheme == "file" else Location(f"{scheme}://", "", filesystem).with_path(path)


def get_local_identity(path: Path, status: os.stat_result) -> object:
    """Return a value that is equal for all the links to `path`. Some network file systems have no inode numbers."""
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def get_stream_identity(stream: IO[Any]) -> object:
    """Return the identity of the regular file that `stream` is redirected to, or None if there is none."""
    try:
        status = os.fstat(stream.fileno())
    except io.UnsupportedOperation:  # a stream in memory
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) and status.st_ino else None


def compute_relative_paths(locations: Sequence[Location]) -> list[str]:
    """Return the POSIX path of each of `locations`, relative to the deepest common ancestor of their roots."""

    def make_absolute(location: Location, path: str) -> str:
        return Path(os.path.abspath(path)).as_posix() if location.filesystem is None else f"/{path}"  # noqa: PTH100

    common_root = posixpath.commonpath([make_absolute(location, location.root) for location in locations])
    return [posixpath.relpath(make_absolute(location, location.path), common_root) for location in locations]


def get_endpoint(location: Location) -> tuple[str, str | None]:
    """Return the file system type of a remote `location`, and the server that its URI names, if any."""
    options = next((option for option in location.filesystem.__reduce__()[1] if isinstance(option, dict)), {})
    return location.filesystem.type_name, options.get("endpoint_override")


def group_by_format(files: Sequence[Location]) -> dict[FileFormat, list[Location]]:
    """Return the `files` whose format is known, by format."""
    groups: dict[FileFormat, list[Location]] = {}
    for file in files:
        if file.format is not None:
            groups.setdefault(file.format, []).append(file)
    return groups
