"""Output files and directories, which appear complete or not at all."""

import contextlib
import itertools
import os
import posixpath
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

import pyarrow as pa

from nearkin.errors import NearkinError, OptionError
from nearkin.io.formats.base import FileFormat
from nearkin.io.formats.registry import build_unknown_format_error, find_compression
from nearkin.io.output.publication import LocalReplacement, Replacement, publish_all, stage_all
from nearkin.io.output.streams import check_stream_writable, is_standard_output, is_stream, open_stream
from nearkin.io.output.uploads import RemoteReplacement, RemoteStaging
from nearkin.io.storage.listing import list_files
from nearkin.io.storage.locations import (
    STANDARD_STREAM,
    Location,
    get_local_identity,
    get_stream_identity,
    resolve_location,
)
from nearkin.io.storage.temporary import create_temporary_directory
from nearkin.io.storage.uris import URI_PATTERN, escape_undecodable, redact_uri
from nearkin.runtime.durability import sync_path

CONTENT_NAME = "content"  # of the staged file or directory, inside its temporary directory


class StagedOutput(NamedTuple):
    """An output that is written to a temporary path and published later.

    Attributes:
        target: The final location.
        members: The relative paths of the files in a directory output, or None for a file.
        path: The local temporary file or directory.
        remote_staging: The staging objects, if `target` is in an object store.
    """

    target: Location
    members: Sequence[str] | None
    path: Path
    remote_staging: RemoteStaging | None


def is_directory_output(name: str) -> bool:
    """Return whether the output `name` is a directory: it exists as one, ends in a slash or has no extension."""
    path = redact_uri(name) if URI_PATTERN.match(name) else name
    return not is_stream(name) and (
        path.endswith(("/", os.sep)) or not PurePosixPath(path).suffix or Path(path).is_dir()
    )


class Outputs:
    """A context manager that checks a command's outputs on entry, and publishes them together on a clean exit.

    Args:
        requested: Each output's name, with the relative paths of its files if it is a directory, and otherwise None.
        inputs: The input files, which no output may overwrite.
        get_work_directory: Returns the local directory in which remote outputs are staged.
        report: The name of the HTML report, if any.
        check_inputs: Called before any output becomes visible. It raises an error to prevent that.
    """

    def __init__(
        self,
        requested: Sequence[tuple[str, Sequence[str] | None]],
        inputs: Sequence[Location],
        get_work_directory: Callable[[], Path],
        report: str | None,
        check_inputs: Callable[[], None],
    ) -> None:
        self._get_work_directory = get_work_directory
        self._check_inputs = check_inputs
        self._members = dict(requested) | ({} if report is None else {report: None})
        self._targets = {name: resolve_location(name) for name in self._members}
        self._staged: dict[str, StagedOutput] = {}
        self._cleanup = contextlib.ExitStack()
        for name, target in self._targets.items():
            if self._members[name] is None:
                _check_extension(target, is_report=name == report)
            _check_target(target, self._members[name], inputs)
        names = [name for name, _ in requested] + ([] if report is None else [report])
        _check_disjoint_targets([self._targets[name] for name in names])

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            for name, target in self._targets.items():
                if _is_stream(target):
                    check_stream_writable(target.path)
                else:
                    self._staged[name] = self._create_staging(target, self._members[name], cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            if exception_type is None:
                self._check_inputs()
                replacements = [item for output in self._staged.values() for item in _list_replacements(output)]
                stage_all(replacements)
                publish_all(replacements)

    def get_format(self, name: str) -> FileFormat | None:
        """Return the format of the output `name`, or None if it has no extension."""
        return self._targets[name].format

    @contextlib.contextmanager
    def open(self, name: str, member: str = "", *, compress: bool = True) -> Iterator[pa.NativeFile]:
        """Open the output `name`, or the file `member` in it, for writing.

        Yields:
            The stream. If `compress`, that of a staged file applies the codec that its extension indicates.
        """
        target = self._targets[name]
        if name not in self._staged:
            self._check_inputs()
            with _relabel_os_errors(target.name), open_stream(target.path) as stream:
                yield stream
            return
        path = self._staged[name].path / member
        compression = find_compression(member or target.path) if compress else None
        with _relabel_os_errors(_join_name(target, member)):
            path.parent.mkdir(parents=True, exist_ok=True)
            with pa.output_stream(pa.OSFile(os.fsencode(path), "wb"), compression=compression) as stream:
                yield stream
            sync_path(path)

    def _create_staging(
        self, target: Location, members: Sequence[str] | None, cleanup: contextlib.ExitStack
    ) -> StagedOutput:
        """Create the staging area for `target`, which `cleanup` removes. Raise OptionError if it is not writable."""
        if target.filesystem is not None:
            directory = cleanup.enter_context(create_temporary_directory(self._get_work_directory()))
            remote_directory = posixpath.dirname(target.path) if members is None else target.path
            staging = RemoteStaging(target, remote_directory, directory)
            cleanup.callback(staging.remove_objects)
            staging.check_writable()
            staging.remove_abandoned_objects()
            return StagedOutput(target, members, directory / CONTENT_NAME, staging)
        path = Path(target.path).resolve()
        try:
            # An existing directory may be a mount point, or have a read-only parent.
            directory = cleanup.enter_context(create_temporary_directory(path if path.is_dir() else path.parent))
        except OSError as error:
            raise OptionError(f"{target} cannot be written: {error.strerror}.") from None
        if members is not None:
            (directory / CONTENT_NAME).mkdir()
        return StagedOutput(target, members, directory / CONTENT_NAME, None)


def _list_replacements(output: StagedOutput) -> Iterator[Replacement]:
    """Yield the replacements that publish `output`: one for a file or a new local directory, else one per member."""
    target = output.target
    is_new_directory = target.filesystem is None and not Path(target.path).exists()
    members = [""] if output.members is None or is_new_directory else output.members
    for index, member in enumerate(members):
        source = output.path / member
        if output.remote_staging is None:
            yield LocalReplacement(source, Path(target.path, member), output.path.with_name(f"backup-{index}"))
        else:
            path = PurePosixPath(target.path, member).as_posix()
            yield RemoteReplacement(source, path, _join_name(target, member), output.remote_staging)


def _is_stream(target: Location) -> bool:
    """Return whether `target` is a local stream, which is written directly."""
    return target.filesystem is None and is_stream(target.path)


def _join_name(target: Location, member: str) -> str:
    """Return the display name of the file `member` in `target`, or of `target` itself if `member` is empty."""
    return posixpath.join(target.name, escape_undecodable(member)) if member else target.name


@contextlib.contextmanager
def _relabel_os_errors(name: str) -> Iterator[None]:
    """Replace the staging path with `name` in any OSError raised inside the context."""
    try:
        yield
    except OSError as error:
        if isinstance(error, NearkinError) or error.errno is None:
            raise
        raise OSError(
            error.errno, os.strerror(error.errno), "standard output" if name == STANDARD_STREAM else name
        ) from None


def _check_extension(target: Location, *, is_report: bool) -> None:
    """Raise OptionError unless the extension of `target` names a format (HTML if `is_report`). Streams need none."""
    suffix = PurePosixPath(target.path).suffix.lower()
    if is_report and (target.path == STANDARD_STREAM or suffix or not _is_stream(target)):
        if suffix not in (".html", ".htm"):
            raise OptionError(f"A report is a web page, so its name must end in .html. {target} does not.")
    elif target.format is None and (suffix or not _is_stream(target)):
        raise build_unknown_format_error(target.name)


def _check_target(target: Location, members: Sequence[str] | None, inputs: Sequence[Location]) -> None:
    """Raise OptionError if writing `target` would change one of `inputs`, or is certain to fail."""
    input_keys = {_get_overwrite_key(file) for file in inputs} | {file.identity for file in inputs}
    input_keys.discard(None)
    if target.path == STANDARD_STREAM:
        if get_stream_identity(sys.stdout) in input_keys:
            raise OptionError(
                "Standard output is redirected to an input, and inputs are never changed. Choose another output."
            )
        return
    if members is None:
        existing_files = [target]
    else:
        existing_files = list_files(target) if target.filesystem is not None or Path(target.path).is_dir() else []
    for file in existing_files:
        if _get_overwrite_key(file) in input_keys:
            raise OptionError(f"{file} is an input, and inputs are never changed. Choose another output.")
    if members is not None:
        _check_members(target, members, existing_files)
    if target.filesystem is None and not _is_stream(target):
        _check_local_target(target, members)


def _check_local_target(target: Location, members: Sequence[str] | None) -> None:
    """Raise OptionError unless `target` can be written as a regular file, or as a directory of `members`."""
    path = Path(target.path).resolve()
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        is_usable = path.parent.is_dir()
    except OSError as error:
        raise OptionError(f"{target} cannot be written: {error.strerror}.") from None
    else:
        is_usable = stat.S_ISREG(mode) if members is None else stat.S_ISDIR(mode)
    if not is_usable:
        expected = "regular file" if members is None else "directory"
        raise OptionError(f"{target} cannot be written. It must be a {expected}, or a new name in a directory.")
    if members is None or not path.is_dir():
        return
    for member in members:
        file = path / member
        parent = next(parent for parent in file.parents if parent.exists())
        is_parent_writable = parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)
        if (file.exists() and not file.is_file()) or not is_parent_writable:
            raise OptionError(
                f"{_join_name(target, member)} cannot be written. It must be a regular file in a writable directory."
            )


def _check_members(target: Location, members: Sequence[str], existing_files: list[Location]) -> None:
    """Check the names of `members`, and that they include all `existing_files` of the directory `target`.

    Any other file, such as a shard of an earlier output, would be read as part of this output.

    Raises:
        OptionError: A member's name is repeated or invalid, or the directory has another file that is not hidden.
    """
    if len(set(members)) < len(members):
        raise OptionError(f"Two inputs would have the same name in {target}. Write one file, or name each input once.")
    if target.filesystem is not None:
        for member in members:
            if escape_undecodable(member) != member:
                raise OptionError(f"{_join_name(target, member)} is not valid UTF-8, which an object key must be.")
    existing_paths = {Path(file.path).relative_to(target.path).as_posix() for file in existing_files}
    unexpected_paths = [path for path in existing_paths - set(members) if not Path(path).name.startswith(".")]
    if unexpected_paths:
        raise OptionError(
            f"{target} holds {min(unexpected_paths)}, which this run would not write. Choose a new or empty directory."
        )


def _get_overwrite_key(file: Location) -> object:
    """Return a value that is equal for two names of one regular file or object, or None if `file` is neither."""
    if file.filesystem is not None:
        return file.name
    path = Path(file.path)
    return get_local_identity(path, path.stat()) if path.is_file() else None


def _check_disjoint_targets(targets: Sequence[Location]) -> None:
    """Raise OptionError if two of `targets` overlap. Several outputs may go to the null device."""
    paths = []
    for target in targets:
        if target.filesystem is not None:
            paths.append(target.name.rstrip("/"))
        elif is_standard_output(target.path):
            paths.append(STANDARD_STREAM)
        elif not Path(target.path).is_char_device():
            paths.append(Path(target.path).resolve().as_posix())
    if any(f"{inner}/".startswith(f"{outer}/") for inner, outer in itertools.permutations(paths, 2)):
        raise OptionError("Two outputs have the same path, or one is inside the other. Give each a separate path.")
