"""The registered file formats, and their lookup by name, by extension and by content."""

from collections.abc import Callable
from pathlib import PurePosixPath

from nearkin.errors import OptionError
from nearkin.io.formats.arrow.format import ArrowFormat
from nearkin.io.formats.base import FileFormat, StreamHead
from nearkin.io.formats.delimited.format import CsvFormat, TsvFormat
from nearkin.io.formats.json.format import JsonFormat, JsonLinesFormat
from nearkin.io.formats.lines.format import LinesFormat
from nearkin.io.formats.matrix.format import FvecsFormat, NpyFormat
from nearkin.io.formats.parquet.format import ParquetFormat
from nearkin.io.formats.xlsx.format import XlsxFormat
from nearkin.options import check_choice

_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}

# The order is that of messages and of `detect_stream_format`.
_FORMATS: list[FileFormat] = [
    ParquetFormat(),
    ArrowFormat(),
    JsonLinesFormat(),
    JsonFormat(),
    CsvFormat(),
    TsvFormat(),
    XlsxFormat(),
    LinesFormat(),
    NpyFormat(),
    FvecsFormat(),
]


def register_format(file_format: FileFormat) -> None:
    """Make `file_format` available for inputs and outputs in this process.

    Raises:
        OptionError: Its name or one of its extensions is in use, or an extension is malformed.
    """
    if not isinstance(file_format, FileFormat):
        raise OptionError(f"file_format must be an instance of a FileFormat subclass, not {file_format!r}.")
    if file_format.name in list_format_names():
        raise OptionError(f"A format named {file_format.name!r} is already registered.")
    for extension in file_format.extensions:
        if extension == "." or PurePosixPath(f"file{extension}").suffix.lower() != extension or not extension:
            raise OptionError(
                f"extensions must be a tuple of lower-case suffixes such as '.orc', not {file_format.extensions!r}."
            )
        if extension in _COMPRESSIONS or _find_by_extension(extension) is not None:
            raise OptionError(f"The extension {extension} of format {file_format.name!r} is already in use.")
    _FORMATS.append(file_format)


def list_format_names() -> list[str]:
    """Return the names of the registered formats, in registration order."""
    return [file_format.name for file_format in _FORMATS]


def get_format(name: str) -> FileFormat:
    """Return the format called `name`, or raise OptionError."""
    names = list_format_names()
    check_choice("format", name, tuple(names))
    return _FORMATS[names.index(name)]


def find_compression(name: str) -> str | None:
    """Return the codec that the extension of the file `name` indicates, if any."""
    return _COMPRESSIONS.get(PurePosixPath(name).suffix.lower())


def find_format(name: str) -> FileFormat | None:
    """Return the format that the extension of the file `name` indicates, if any.

    A compression extension such as ".gz" is skipped for a text format. For a binary format, such as "x.parquet.gz", the
    result is None.
    """
    path = PurePosixPath(name)
    if find_compression(name) is None:
        return _find_by_extension(path.suffix.lower())
    file_format = _find_by_extension(path.with_suffix("").suffix.lower())
    return file_format if file_format is not None and file_format.is_text else None


def detect_stream_format(head: StreamHead) -> FileFormat:
    """Return the first format that matches `head`. Any other stream is valid as plain lines."""
    for file_format in _FORMATS:
        if file_format.matches_stream(head):
            return file_format
    return get_format(LinesFormat.name)


def format_extensions(is_selected: Callable[[FileFormat], bool]) -> str:
    """Return the first extension of each format that satisfies `is_selected`, as in ".csv, .tsv or .txt"."""
    selected_formats = [file_format for file_format in _FORMATS if file_format.extensions and is_selected(file_format)]
    *others, last = (file_format.extensions[0] for file_format in selected_formats)
    return f"{', '.join(others)} or {last}" if others else last


def build_unknown_format_error(name: str, hint: str = "") -> OptionError:
    """Return the error for the file `name`, whose extension is not registered. `hint` ends the message."""
    binary_extensions = format_extensions(lambda file_format: not file_format.is_text)
    text_extensions = format_extensions(lambda file_format: file_format.is_text)
    return OptionError(
        f"The extension of {name} names no known format. Use {binary_extensions}; "
        f"or {text_extensions}, which may be followed by .gz or .zst.{hint}"
    )


def _find_by_extension(extension: str) -> FileFormat | None:
    """Return the registered format that has the lower-case `extension`, if any."""
    return next((file_format for file_format in _FORMATS if extension in file_format.extensions), None)
