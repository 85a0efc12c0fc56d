"""Copying standard input or a pipe to a file, since inputs are read twice."""

import contextlib
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from nearkin.io.formats.base import StreamHead
from nearkin.io.formats.registry import detect_stream_format, get_format
from nearkin.io.storage.locations import STANDARD_STREAM, Location, get_stream_identity
from nearkin.io.storage.uris import escape_undecodable
from nearkin.options import ReadOptions

COPY_BUFFER_BYTES = 1 << 20
SIGNATURE_BYTES = 4
FORMAT_DETECTION_BYTES = 1 << 12
_COMPRESSION_SIGNATURES = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}


def spool_stream(name: str, options: ReadOptions, copy_path: Path) -> Location:
    """Copy the stream `name` to `copy_path`, and detect its compression and its format from its content."""
    with (
        contextlib.nullcontext(sys.stdin.buffer) if name == STANDARD_STREAM else Path(name).open("rb") as stream,
        copy_path.open("xb+") as copy,
    ):
        identity = get_stream_identity(stream)
        shutil.copyfileobj(stream, copy, COPY_BUFFER_BYTES)
        size = copy.tell()
        copy.seek(0)
        signature = copy.read(SIGNATURE_BYTES)
    codecs = (codec for prefix, codec in _COMPRESSION_SIGNATURES.items() if signature.startswith(prefix))
    display_name = "standard input" if name == STANDARD_STREAM else escape_undecodable(name)
    location = Location(display_name, str(copy_path), size=size, compression=next(codecs, None), identity=identity)
    with location.open_stream() as stream:
        text = stream.read(FORMAT_DETECTION_BYTES).decode(options.encoding, "ignore").lstrip("\ufeff \t\r\n")
    if options.format is not None:
        return replace(location, format=get_format(options.format))
    return replace(location, format=detect_stream_format(StreamHead(signature, text, options.column)))
