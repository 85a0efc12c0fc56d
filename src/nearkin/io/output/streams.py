"""Outputs that are written directly and never replaced: standard output, named pipes, devices and descriptors."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from nearkin.errors import OptionError
from nearkin.io.formats.registry import find_compression
from nearkin.io.storage.locations import STANDARD_STREAM
from nearkin.io.storage.uris import URI_PATTERN, redact_uri

DESCRIPTOR_PATH_PATTERN = re.compile(r"(?:/dev|/proc/\d+(?:/task/\d+)?)/fd/(\d+)")
STANDARD_OUTPUT_DESCRIPTOR = 1
MAX_SYMLINK_DEPTH = 40
WRITE_FLAGS = os.O_WRONLY | getattr(os, "O_BINARY", 0)


def is_stream(name: str) -> bool:
    """Return whether the output `name` is written directly, without staging."""
    if URI_PATTERN.match(name):
        return False
    path = Path(name)
    return name == STANDARD_STREAM or path.is_fifo() or path.is_char_device() or _find_descriptor(name) is not None


def is_standard_output(name: str | None) -> bool:
    """Return whether the output `name` is `-`, or a path such as /dev/stdout."""
    if name is None or URI_PATTERN.match(name):
        return False
    return name == STANDARD_STREAM or _find_descriptor(name) == STANDARD_OUTPUT_DESCRIPTOR


def check_stream_writable(name: str) -> None:
    """Raise OptionError if the stream `name` is read-only or closed. Opening a named pipe would block."""
    if is_standard_output(name):
        return
    descriptor = _find_descriptor(name)
    if descriptor is None:
        is_writable = os.access(name, os.W_OK)
    else:
        import fcntl

        is_writable = Path(name).exists() and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    if not is_writable:
        raise OptionError(f"{redact_uri(name)} cannot be written: it is closed or read-only.")


@contextlib.contextmanager
def open_stream(name: str) -> Iterator[pa.NativeFile]:
    """Open the stream `name`. A descriptor is used as it is, since reopening its file would lose its offset."""
    compression = find_compression(name)
    if is_standard_output(name) and compression is None:
        yield pa.PythonFile(sys.stdout.buffer, mode="w")
        sys.stdout.buffer.flush()
        return
    descriptor = _find_descriptor(name)
    new_descriptor = os.open(name, WRITE_FLAGS) if descriptor is None else os.dup(descriptor)
    with (
        os.fdopen(new_descriptor, "wb") as file,
        pa.output_stream(pa.PythonFile(file, mode="w"), compression=compression) as stream,
    ):
        yield stream


def _find_descriptor(name: str) -> int | None:
    """Return N if `name` is /dev/fd/N or a symbolic link to it."""
    path = Path(name)
    for _ in range(MAX_SYMLINK_DEPTH):
        path = path.parent.resolve() / path.name
        if match := DESCRIPTOR_PATH_PATTERN.fullmatch(path.as_posix()):
            return int(match[1])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None
