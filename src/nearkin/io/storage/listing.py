"""Listing directories and globs, and reading the size and the fingerprint of each file."""

import glob
import hashlib
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from nearkin.io.formats.registry import find_compression, find_format
from nearkin.io.storage.locations import FileFingerprint, Location, get_endpoint, get_local_identity, resolve_location
from nearkin.io.storage.uris import escape_undecodable

DIRECTORY_MARKER_SUFFIX = "_$folder$"  # of the empty objects with which Hadoop marks directories


def list_files(directory: Location) -> list[Location]:
    """Return the files below `directory`, recursively, sorted by name. Hidden local subdirectories are skipped."""
    root = directory.path
    if directory.filesystem is None:
        files = [_stat_local_file(path, root) for path in _iterate_local_files(root)]
    else:
        entries = _list_remote_entries(directory.filesystem, root)
        files = [_build_remote_location(directory, entry, root) for entry in entries if entry.is_file]
    return sorted(files, key=str)


def match_paths(location: Location) -> tuple[list[Location], list[Location]]:
    """Find what `location` names or, if nothing has that exact path, what matches it as a glob.

    Returns:
        The files and the directories. A glob with `**` gives no directories, since it matches their files itself.
    """
    return _match_local_paths(location.path) if location.filesystem is None else _match_remote_paths(location)


def stat_file(location: Location) -> Location:
    """Return `location` with its current size and fingerprint, or raise FileNotFoundError."""
    if location.filesystem is None:
        return _stat_local_file(location.path, location.root)
    entry = location.filesystem.get_file_info(location.path)
    if not entry.is_file:
        raise FileNotFoundError(location.name)
    return _build_remote_location(location, entry, location.root)


def _list_remote_entries(filesystem: Any, directory: str) -> list[Any]:
    """Return an Arrow `FileInfo` for each file and directory below `directory`, without directory markers."""
    from pyarrow import fs

    entries = filesystem.get_file_info(fs.FileSelector(directory, recursive=True, allow_not_found=True))
    return [entry for entry in entries if not entry.path.endswith(DIRECTORY_MARKER_SUFFIX)]


def _match_local_paths(pattern: str) -> tuple[list[Location], list[Location]]:
    """Return the files and the directories of `match_paths` for the local path or glob `pattern`."""
    paths = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
    directories = [resolve_location(path) for path in paths if Path(path).is_dir() and "**" not in pattern]
    files = [_stat_local_file(path, str(Path(path).parent)) for path in paths if not Path(path).is_dir()]
    return files, directories


def _match_remote_paths(location: Location) -> tuple[list[Location], list[Location]]:
    """Return the files and the directories of `match_paths` for a `location` in an object store."""
    from pyarrow import fs

    pattern = location.path
    entry = location.filesystem.get_file_info(pattern)
    if entry.is_file:
        return [_build_remote_location(location, entry, posixpath.dirname(pattern))], []
    if entry.type == fs.FileType.Directory:
        return [], [location]
    if not glob.has_magic(pattern):
        return [], []
    literal_prefix = re.split(r"[*?\[]", pattern)[0]
    root = posixpath.dirname(literal_prefix)
    regex = re.compile(glob.translate(pattern, recursive=True, include_hidden=False, seps="/"))
    entries = [entry for entry in _list_remote_entries(location.filesystem, root) if regex.match(entry.path)]
    directories = [location.with_path(entry.path) for entry in entries if not entry.is_file and "**" not in pattern]
    files = [_build_remote_location(location, entry, root) for entry in entries if entry.is_file]
    return files, directories


def _iterate_local_files(root: str) -> Iterator[str]:
    """Yield the paths of the files below `root`. Symbolic links are followed, but each directory is visited once."""

    def raise_error(error: OSError) -> None:
        raise error

    visited_paths: set[Path] = set()
    for directory, subdirectory_names, file_names in os.walk(root, onerror=raise_error, followlinks=True):
        real_path = Path(directory).resolve()
        if real_path in visited_paths:
            subdirectory_names.clear()
            continue
        visited_paths.add(real_path)
        subdirectory_names[:] = sorted(name for name in subdirectory_names if not name.startswith("."))
        for name in file_names:
            yield os.path.join(directory, name)  # noqa: PTH118


def _stat_local_file(path: str, root: str) -> Location:
    """Return the location of the local file `path`, with its size, fingerprint and identity, and with `root`."""
    status = Path(path).stat()
    version = (status.st_mtime_ns, status.st_ctime_ns)
    return Location(
        name=escape_undecodable(path),
        path=path,
        size=status.st_size,
        fingerprint=FileFingerprint(str(Path(path).resolve()), status.st_size, version),
        compression=find_compression(path),
        format=find_format(path),
        root=root,
        identity=get_local_identity(Path(path), status),
    )


def _build_remote_location(base: Location, entry: Any, root: str) -> Location:
    """Return the location of the Arrow `FileInfo` `entry`, in the file system of `base` and with `root`."""
    location = base.with_path(entry.path)
    # The file system's options include the credentials, so they are hashed.
    origin = hashlib.sha256(repr((location.name, base.filesystem.__reduce__()[1])).encode()).hexdigest()
    fingerprint = FileFingerprint(origin, entry.size, entry.mtime_ns)
    return replace(
        location, size=entry.size, fingerprint=fingerprint, root=root, identity=(get_endpoint(base), entry.path)
    )
