"""Reading gzip and zstd.

Arrow decompresses a whole block without the GIL, but rejects gzip with zero padding and zstd windows over 128 MB. The
standard library reads both, more slowly, so it continues from where Arrow fails.
"""

import gzip
import io
import zlib
from collections.abc import Callable
from compression import zstd
from typing import override

import pyarrow as pa

MAX_WINDOW_LOG = zstd.DecompressionParameter.window_log_max.bounds()[1]


def open_decompressed(open_file: Callable[[], pa.NativeFile], compression: str | None) -> pa.NativeFile:
    """Return a stream of the content of the file that `open_file` opens. Corrupt or truncated data raises OSError."""
    if compression is None:
        return open_file()
    return pa.PythonFile(_DecompressedStream(open_file, compression), mode="r")


class _DecompressedStream(io.BufferedIOBase):
    """A sequential reader that decompresses with Arrow, and switches to the standard library if Arrow fails."""

    def __init__(self, open_file: Callable[[], pa.NativeFile], compression: str) -> None:
        self._open_file = open_file
        self._compression = compression
        self._position = 0
        self._uses_arrow = True
        self._file = open_file()
        self._decompressor = pa.CompressedInputStream(self._file, compression)

    @override
    def readable(self) -> bool:
        return True

    @override
    def read(self, size: int | None = None) -> bytes:
        try:
            block = self._read_block(size)
        except (EOFError, zlib.error, zstd.ZstdError) as error:
            raise OSError(f"the {self._compression} data is truncated or corrupt ({error})") from None
        self._position += len(block)
        return block

    @override
    def tell(self) -> int:
        return self._position

    @override
    def close(self) -> None:
        super().close()
        if hasattr(self, "_decompressor"):  # The destructor calls this even if the file could not be opened.
            self._decompressor.close()
            self._file.close()

    def _read_block(self, size: int | None) -> bytes:
        """Return up to `size` decompressed bytes, or all that remain if it is None."""
        if self._uses_arrow:
            try:
                return bytes(self._decompressor.read(size))
            except OSError:
                self._reopen_with_standard_library()
        return bytes(self._decompressor.read(size))

    def _reopen_with_standard_library(self) -> None:
        """Reopen the file with the standard library's decompressor, and seek to the current position."""
        self._uses_arrow = False
        self._decompressor.close()
        self._file = self._open_file()
        if self._compression == "gzip":
            self._decompressor = gzip.GzipFile(fileobj=self._file, mode="rb")
        else:
            options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: MAX_WINDOW_LOG}
            self._decompressor = zstd.ZstdFile(self._file, options=options)
        self._decompressor.seek(self._position)
