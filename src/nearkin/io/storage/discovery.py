"""Selecting the input files from the names, directories, globs and URIs that a user gives."""

import contextlib
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from nearkin.errors import DataError, OptionError
from nearkin.io.formats.arrow.hugging_face import find_metadata_files
from nearkin.io.formats.headers import format_names
from nearkin.io.formats.reader import format_count
from nearkin.io.formats.registry import build_unknown_format_error, get_format
from nearkin.io.storage.listing import list_files, match_paths
from nearkin.io.storage.locations import STANDARD_STREAM, Location, group_by_format, resolve_location
from nearkin.io.storage.spooling import spool_stream
from nearkin.io.storage.temporary import create_temporary_directory
from nearkin.io.storage.uris import URI_PATTERN
from nearkin.io.storage.versions import add_object_version, map_files
from nearkin.options import ReadOptions

LOGGER = logging.getLogger("nearkin")
METADATA_FILE_PATTERN = re.compile(r"[_.].*|(readme|license|licence|notice)(\.txt|\.rst)?|.*\.md", re.I)


def discover_files(
    names: Sequence[str],
    options: ReadOptions,
    get_spool_directory: Callable[[], Path],
    resources: contextlib.ExitStack,
    add_note: Callable[[str], None] = LOGGER.warning,
) -> list[Location]:
    """Expand `names` to the list of input files.

    Args:
        names: Files, directories, globs and URIs, or `-` for standard input.
        options: The read options, of which `files` and `format` affect the selection.
        get_spool_directory: Returns the parent of the temporary directory to which a stream is copied.
        resources: Deletes those temporary directories when it is closed.
        add_note: Receives a sentence for each directory in which files of the data's format were skipped.

    Returns:
        Each file once: in the order of `names`, and by name within a directory or a glob.
    """
    files: list[Location] = []
    for name in dict.fromkeys(names):
        path = Path(name)
        if name == STANDARD_STREAM or (not URI_PATTERN.match(name) and (path.is_fifo() or path.is_char_device())):
            directory = resources.enter_context(create_temporary_directory(get_spool_directory()))
            files.append(spool_stream(name, options, directory / "stream"))
        else:
            files += _expand_location(resolve_location(name), options, add_note)
    files = _drop_repeated_files(files)
    if len(files) > 1 and not options.files:
        _check_input_files(files)  # The shell may have expanded a glob.
        files = _drop_stale_files(files)
    return map_files(add_object_version, files)


def check_separate_reference(inputs: Sequence[Location], references: Sequence[Location], option: str) -> None:
    """Raise OptionError if one of `inputs` is among the `references`, which the keyword or flag `option` named."""
    reference_identities = {file.identity for file in references} - {None}
    for file in inputs:
        if file.identity in reference_identities:
            raise OptionError(
                f"{file} is both an input and a reference, so each of its rows would be removed as a copy of itself. "
                f"Remove it from the inputs or from {option}."
            )


def _drop_repeated_files(files: list[Location]) -> list[Location]:
    """Return the first occurrence of each of `files`. Links to one file count as repeats."""
    first_files: dict[object, Location] = {}
    for file in files:
        is_stream = file.fingerprint is None  # It may start anywhere in its file.
        first_files.setdefault(file.path if is_stream else file.identity, file)
    return list(first_files.values())


def _expand_location(location: Location, options: ReadOptions, add_note: Callable[[str], None]) -> list[Location]:
    """Return the data files that one file, directory or glob selects, by name. Raise DataError if there are none."""
    try:
        files, directories = match_paths(location)
        is_single_named_file = [file.path for file in files] == [location.path]
        if not options.files and not is_single_named_file:
            _check_input_files(files)
        if len(files) > 1 and not options.files:
            files = [file for file in files if file.format or not METADATA_FILE_PATTERN.fullmatch(Path(file.path).name)]
        for directory in directories:
            files += _list_data_files(directory, options, add_note)
    except OSError as error:
        raise DataError(f"{location} cannot be read: {error}") from None
    if not files:
        raise DataError(f"{location} holds no files to read." if directories else f"There is no file {location}.")
    if not options.files:
        files = _assign_formats(files, options.format)
    return sorted(files, key=str)


def _assign_formats(files: list[Location], format_name: str | None) -> list[Location]:
    """Apply `format_name` to the `files` whose format is generic or unknown. Raise OptionError if one stays unknown."""
    if format_name is None:
        for file in files:
            if file.format is None:
                hint = " Or name its format with --format, or select the files with a glob."
                raise build_unknown_format_error(str(file), hint)
        return files
    requested_format = get_format(format_name)
    return [
        replace(file, format=requested_format) if file.format is None or file.format.is_generic else file
        for file in files
    ]


def _list_data_files(directory: Location, options: ReadOptions, add_note: Callable[[str], None]) -> list[Location]:
    """List the data files below `directory`, recursively.

    Returns:
        The files that are not hidden. Unless each file is a document, a dataset's metadata and markers are omitted too.

    Raises:
        OptionError: The files have several formats, and are not documents.
    """
    hidden_prefixes = (".",) if options.files else (".", "_")

    def is_data(file: Location) -> bool:
        parts = Path(file.path).relative_to(directory.path).parts
        is_hidden = any(part.startswith(hidden_prefixes) for part in parts)
        return not is_hidden and (options.files or not METADATA_FILE_PATTERN.fullmatch(parts[-1]))

    all_files = list_files(directory)
    if options.files:
        return list(filter(is_data, all_files))
    metadata_names = find_metadata_files(all_files)
    candidates = [file for file in all_files if file.name not in metadata_names]
    files = list(filter(is_data, candidates))
    _check_input_files(files)
    formats = sorted({file.format.name for file in files if file.format})
    if len(formats) > 1:
        raise OptionError(f"{directory} holds {' and '.join(formats)} files. Select some with a glob, or add --files.")
    skipped_files = [file for file in candidates if file.format and file.format.name in formats and not is_data(file)]
    if skipped_files:
        skipped_names = format_names([Path(file.path).relative_to(directory.path).as_posix() for file in skipped_files])
        add_note(
            f"{directory}: skipped {format_count(len(skipped_files), 'file')} named like metadata or a hidden file: "
            f"{skipped_names}. To read such a file, name it as an input."
        )
    return files


def _check_input_files(files: Sequence[Location]) -> None:
    """Let each format raise an error if its subset of `files` cannot be read as one table."""
    for file_format, group in group_by_format(files).items():
        file_format.check_input_files(group)


def _drop_stale_files(files: Sequence[Location]) -> list[Location]:
    """Return `files` without those that their format reports as no longer part of the dataset."""
    stale_names: set[str] = set()
    for file_format, group in group_by_format(files).items():
        stale_names |= file_format.find_stale_files(group)
    return [file for file in files if file.name not in stale_names]
