"""Detecting Delta Lake, Iceberg and Hudi tables, whose directories also hold the files of deleted rows."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from nearkin.errors import DataError
from nearkin.io.storage.locations import Location, get_endpoint

MARKER_DIRECTORIES = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
ICEBERG_DIRECTORY = "metadata"
ICEBERG_SUFFIXES = (".metadata.json", ".metadata.json.gz")


def check_no_table_format(files: Sequence[Location]) -> None:
    """Raise DataError if one of the Parquet `files` belongs to a table whose log determines which files are live."""
    files_by_endpoint: dict[object, list[Location]] = {}
    for file in files:
        if file.fingerprint is not None:
            endpoint = None if file.filesystem is None else get_endpoint(file)
            files_by_endpoint.setdefault(endpoint, []).append(file)
    for endpoint_files in files_by_endpoint.values():
        first_file = endpoint_files[0]
        directories = {PurePath(file.path).parent.as_posix() for file in endpoint_files}
        table_root = find_table_root(first_file.filesystem, directories)
        if table_root is not None:
            root, format_name = table_root
            raise DataError(
                f"{first_file.with_path(root)} is a table in {format_name} format, whose Parquet files also hold "
                "deleted and superseded rows. Export its current rows to Parquet, or pass them to nearkin in Python "
                "as an Arrow table or dataset."
            )


def find_table_root(filesystem: Any, directories: set[str]) -> tuple[str, str] | None:
    """Return the root and the format's name of a table that contains one of `directories`, if there is one.

    `filesystem` is their Arrow file system, or None for the local one.
    """
    roots = {root for directory in directories for root in _iterate_candidate_roots(filesystem, directory)}
    for root in sorted(roots):
        with contextlib.suppress(OSError):  # The permissions may not extend to the parent directories.
            for marker, format_name in MARKER_DIRECTORIES.items():
                if _list_entry_names(filesystem, root / marker):
                    return str(root), format_name
            if any(name.endswith(ICEBERG_SUFFIXES) for name in _list_entry_names(filesystem, root / ICEBERG_DIRECTORY)):
                return str(root), "Iceberg"
    return None


def _iterate_candidate_roots(filesystem: Any, directory: str) -> Iterator[PurePath]:
    """Yield `directory` and those of its ancestors in `filesystem` that could be the root of a table."""
    if filesystem is None:
        resolved = Path(directory).resolve()
        yield from (resolved, *resolved.parents)
    else:
        # Each candidate costs requests, so partitions such as year=2024 are skipped.
        path = PurePosixPath(directory)
        yield from (root for root in (path, *path.parents) if root.name and "=" not in root.name)


def _list_entry_names(filesystem: Any, directory: PurePath) -> list[str]:
    """Return the names of the entries of `directory` in `filesystem`, or an empty list if it does not exist."""
    if filesystem is None:
        return [path.name for path in Path(directory).glob("*")]
    from pyarrow import fs

    selector = fs.FileSelector(str(directory), allow_not_found=True)
    return [entry.base_name for entry in filesystem.get_file_info(selector)]
