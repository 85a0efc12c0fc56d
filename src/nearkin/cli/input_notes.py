"""The summary's lines about the input files: their headers and their readers' notes, merged across shards."""

from collections.abc import Sequence
from typing import Any

from nearkin.io.formats.headers import format_names
from nearkin.io.formats.reader import Header, Reader, format_count

MAX_NOTE_COUNT = 10
MAX_HEADER_COUNT = 3


def condense_notes(readers: Sequence[Reader], max_count: int | None = MAX_NOTE_COUNT) -> list[str]:
    """Return at most `max_count` notes of `readers`, then a total. Those that differ only in the path are merged."""
    groups: dict[tuple[str, ...], dict[str, None]] = {}
    for reader in readers:
        path = str(reader.location)
        for note in reader.notes:
            groups.setdefault(tuple(note.split(path, 1)), {})[path] = None
    notes = [_format_paths(list(paths)).join(parts) for parts, paths in groups.items()]
    if max_count is None or len(notes) <= max_count:
        return notes
    total = f"--json lists {format_count(len(notes) - max_count, 'more note')} about the input files."
    if title_row_count := count_title_rows(readers):
        total += f" In all, {format_count(title_row_count, 'title row')} were skipped."
    return [*notes[:max_count], total]


def count_title_rows(readers: Sequence[Reader]) -> int:
    """Return the total number of title rows that `readers` skipped above their headers."""
    return sum(reader.title_row_count for reader in readers)


def format_title_warning(readers: Sequence[Reader]) -> str:
    """Return a sentence about the title rows that `readers` skipped. There must be at least one."""
    paths = [str(reader.location) for reader in readers if reader.title_row_count]
    return f"{_format_paths(paths)}: skipped {format_count(count_title_rows(readers), 'title row')} above the header."


def format_headers(readers: Sequence[Reader]) -> list[str]:
    """Return a line for each distinct header of `readers`, up to MAX_HEADER_COUNT."""
    lines = []
    for header, paths in _group_by_header(readers).items():
        label = "Columns (no header)" if header.is_generated else "Header"
        delimiter = "" if header.delimiter in (None, ",") else f", delimited by {header.delimiter!r}"
        lines.append(f"{label} of {_format_paths(paths)}: {format_names(header.names)}{delimiter}.")
    if len(lines) > MAX_HEADER_COUNT:
        lines[MAX_HEADER_COUNT:] = [f"--json lists {format_count(len(lines) - MAX_HEADER_COUNT, 'more header')}."]
    return lines


def describe_headers(readers: Sequence[Reader]) -> dict[str, Any]:
    """Return the keys of --json for the CSV files and sheets among `readers`."""
    headers = [
        {"first_file": paths[0], "file_count": len(paths)} | header._asdict()
        for header, paths in _group_by_header(readers).items()
    ]
    return {"headers": headers, "skipped_title_rows": count_title_rows(readers)} if headers else {}


def _group_by_header(readers: Sequence[Reader]) -> dict[Header, list[str]]:
    """Return the paths of the `readers` that have each distinct header."""
    groups: dict[Header, list[str]] = {}
    for reader in readers:
        if reader.header is not None:
            groups.setdefault(reader.header, []).append(str(reader.location))
    return groups


def _format_paths(paths: list[str]) -> str:
    """Return the first of `paths`, and the number of the others."""
    return paths[0] if len(paths) == 1 else f"{paths[0]} and {format_count(len(paths) - 1, 'other file')}"
