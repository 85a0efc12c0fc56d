"""Detecting that an input file changed while a job was reading it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nearkin.errors import DataError
from nearkin.io.storage.listing import stat_file
from nearkin.io.storage.locations import Location
from nearkin.runtime.threads import ThreadPool

VERSION_HEADERS = ("etag", "versionid", "generation")
REQUEST_THREADS = 8


def check_unchanged(locations: Sequence[Location], *, allow_append: bool = False) -> None:
    """Raise DataError if a file in `locations` was changed or deleted since `discover_files` returned it.

    With `allow_append`, a local file may have grown.
    """

    def check_file(location: Location) -> Location:
        try:
            current = add_object_version(stat_file(location))
        except FileNotFoundError:
            raise DataError(f"{location} was deleted while it was being read. Restore it and run again.") from None
        is_same_local_file = location.filesystem is None and current.identity == location.identity
        has_grown = is_same_local_file and current.size > location.size
        if current.fingerprint != location.fingerprint and not (allow_append and has_grown):
            raise DataError(f"{location} changed while it was being read. Run again once it is complete.")
        return current

    map_files(check_file, [location for location in locations if location.fingerprint is not None])


def add_object_version(location: Location) -> Location:
    """Add the ETag of a remote `location` to its fingerprint, since its mtime has a resolution of one second."""
    if location.filesystem is None or location.fingerprint is None:
        return location
    try:
        with location.open() as file:
            headers = file.metadata()
    except OSError:  # The reader reports an unreadable file, or skips it.
        return location
    versions = [value for header, value in sorted(headers.items()) if header.lower() in VERSION_HEADERS]
    fingerprint = location.fingerprint._replace(version=(location.fingerprint.version, versions))
    return replace(location, fingerprint=fingerprint)


def map_files(function: Callable[[Location], Location], files: list[Location]) -> list[Location]:
    """Apply `function` to `files`, in parallel if any is remote."""
    with ThreadPool(REQUEST_THREADS if any(file.filesystem is not None for file in files) else 1) as pool:
        return list(pool.map(function, files))
