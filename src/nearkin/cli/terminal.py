"""The standard streams: safe text for a terminal, and errors that name the stream which failed."""

import errno
import io
import logging
import os
import re
import sys
from collections.abc import Buffer
from typing import cast, override

# C0 and C1 controls except the line feed, bidirectional overrides and isolates, and surrogates.
UNSAFE_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2


def escape_control_characters(text: str) -> str:
    r"""Replace each character that a terminal would interpret by its Python escape, such as `\x1b`. Keep line feeds.

    A byte of a file name that is not UTF-8 is shown the same way, as `\udce9`.

    Returns:
        A copy of `text` that is safe to print.
    """
    return UNSAFE_CHARACTER.sub(_escape_character, text)


def _escape_character(match: re.Match[str]) -> str:
    """Return the Python escape sequence of the character that `match` found."""
    return match[0].encode("unicode_escape").decode()


class _EscapingFormatter(logging.Formatter):
    """A log formatter that escapes control characters."""

    @override
    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record))


def log_to_stderr() -> None:
    """Print the messages of the `nearkin` logger on standard error, escaped."""
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter())
    logging.getLogger("nearkin").addHandler(handler)


class _RedirectedOutput(io.FileIO):
    """Standard output as a file or a pipe. Its errors name it, which those of a bare descriptor do not."""

    def __init__(self, *, is_closed: bool) -> None:
        super().__init__(STDOUT_DESCRIPTOR, "w", closefd=False)
        self._was_closed = is_closed

    @override
    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            reason = "it is closed" if self._was_closed else error.strerror
            # With a filename, a full disk is not attributed to the scratch files.
            raise OSError(error.errno, f"Cannot write to standard output: {reason}", "<stdout>") from None


class _ClosedInput(io.RawIOBase):
    """Standard input that was closed when the process started. It must not be read as an empty input."""

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Buffer, /) -> int:
        raise OSError(errno.EBADF, "Cannot read standard input: it is closed")


def prepare_standard_streams() -> None:
    """Make any use of a closed or full standard stream raise OSError.

    Python sets a closed stream to None, and `print` then discards text or, given `file=None`, sends it to standard
    output. The next file opened would also take the free descriptor, and receive what libraries write there.
    """
    # Each call takes the lowest free descriptor, which is the closed one. Being read-only, it rejects writes.
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if stream is None:
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    if sys.stdin is None:
        sys.stdin = io.TextIOWrapper(io.BufferedReader(_ClosedInput()), "utf-8")
    if sys.stderr is None:
        sys.stderr = io.TextIOWrapper(
            io.FileIO(STDERR_DESCRIPTOR, "w", closefd=False), "utf-8", "replace", line_buffering=True
        )
    is_closed = sys.stdout is None
    if is_closed or not sys.stdout.isatty():
        encoding = "utf-8" if is_closed else sys.stdout.encoding
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(_RedirectedOutput(is_closed=is_closed)), encoding)
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="replace")  # for an encoding that lacks some characters
