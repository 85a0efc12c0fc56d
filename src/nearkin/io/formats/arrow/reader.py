"""Reading Arrow IPC files and streams."""

from collections.abc import Iterator
from typing import override

import pyarrow as pa

from nearkin.io.formats.arrow.metadata import read_ipc_codec
from nearkin.io.formats.reader import ReaderConfig, TaskRunner, wrap_read_errors
from nearkin.io.formats.typed_reader import TypedReader
from nearkin.io.storage.locations import Location

IPC_FILE_MAGIC = b"ARROW1"


class ArrowReader(TypedReader):
    """Reads Arrow's file format, which Feather shares, or its stream format, which Hugging Face datasets use.

    Attributes:
        is_stream: Whether the file has the stream format.
        footer_metadata: The custom metadata in the footer of the file format.
    """

    def __init__(self, location: Location, config: ReaderConfig) -> None:
        super().__init__(location, config)
        with wrap_read_errors(self), location.open() as stream:
            self.is_stream = stream.read(len(IPC_FILE_MAGIC)) != IPC_FILE_MAGIC
            stream.seek(0)
            ipc_reader = self._open_ipc_reader(stream)
            self.set_schema(ipc_reader.schema)
            self.footer_metadata = None if self.is_stream else ipc_reader.metadata
        self.estimated_row_count = 0

    def read_codec(self) -> str | None:
        """Return the compression codec of the first record batch, or None if it is uncompressed or absent."""
        with wrap_read_errors(self), self.location.open() as stream:
            return read_ipc_codec(stream, is_stream=self.is_stream)

    @override
    def read_columns(self, names: list[str] | None, runner: TaskRunner) -> Iterator[pa.Table]:
        with wrap_read_errors(self), self.location.open() as stream:
            ipc_reader = self._open_ipc_reader(stream)
            batches = ipc_reader if self.is_stream else map(ipc_reader.get_batch, range(ipc_reader.num_record_batches))
            for batch in batches:
                table = pa.Table.from_batches([batch])
                if names is not None:
                    table = table.select(self.get_top_level_names(names))
                table.validate(full=True)  # Kernels do not bounds-check its offsets.
                yield self.extract_nested_fields(table, names)

    def _open_ipc_reader(self, stream: pa.NativeFile) -> pa.RecordBatchStreamReader | pa.RecordBatchFileReader:
        """Return PyArrow's reader of `stream`, for the container that `is_stream` indicates."""
        return pa.ipc.open_stream(stream) if self.is_stream else pa.ipc.open_file(stream)
