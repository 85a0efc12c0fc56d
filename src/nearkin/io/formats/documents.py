"""Reading files that each hold one document, as a table of their paths and texts."""

import codecs
import itertools
from collections.abc import Iterator, Sequence
from typing import override

import numpy as np
import pyarrow as pa

from nearkin.errors import DataError
from nearkin.io.formats.reader import DEFAULT_COLUMN, MAX_ROW_BYTES, Reader, ReaderConfig, TaskRunner
from nearkin.io.storage.locations import Location
from nearkin.records.columns import BATCH_BYTES
from nearkin.records.ragged_array import split_by_cost

ID_COLUMN = "path"
SCHEMA = pa.schema({ID_COLUMN: pa.large_string(), DEFAULT_COLUMN: pa.large_string()})
FILE_OPEN_COST_BYTES = 1 << 14  # Opening a file counts as reading this many bytes, when files are batched.


class DocumentReader(Reader):
    """Reads each of several files as one row. The keys of `bad_rows` are indices into `files`.

    Attributes:
        files: The documents, in row order.
    """

    def __init__(self, files: Sequence[Location], config: ReaderConfig) -> None:
        super().__init__(Location("The directory of documents", ""), config)
        self.files = files
        self._encoding = config.options.encoding
        self.column_names = SCHEMA.names
        self.record_column_names = [DEFAULT_COLUMN]
        self.estimated_row_count = len(files)

    @property
    def valid_file_indices(self) -> list[int]:
        """The index in `files` of each row, which excludes the rejected files."""
        return [file_index for file_index in range(len(self.files)) if file_index not in self.bad_rows]

    @override
    def read_columns(self, names: list[str] | None, runner: TaskRunner) -> Iterator[pa.Table]:
        file_costs = np.array([file.size for file in self.files]) + FILE_OPEN_COST_BYTES
        tables = runner.map(self._read_batch, split_by_cost(file_costs, BATCH_BYTES))
        return (table.select(names or self.column_names) for table in tables)

    @override
    def read_schema(self, runner: TaskRunner, *, as_text: bool) -> pa.Schema:
        return SCHEMA

    @override
    def format_row_location(self, row_index: int) -> str:
        return str(self.files[self.valid_file_indices[row_index]])

    @override
    def locate_bad_row(self, line_number: int) -> tuple[str, int | None]:
        return str(self.files[line_number]), None

    def _read_batch(self, file_slice: slice) -> pa.Table:
        """Return the paths and texts of `files[file_slice]`, without the rejected files."""
        texts = list(map(self._read_document, range(file_slice.start, file_slice.stop)))
        is_valid = [text is not None for text in texts]
        paths = (file.name for file in self.files[file_slice])
        return pa.table([list(itertools.compress(column, is_valid)) for column in (paths, texts)], schema=SCHEMA)

    def _read_document(self, file_index: int) -> str | None:
        """Return the text of `files[file_index]`. If it is too large or unreadable, reject it and return None."""
        file = self.files[file_index]
        max_bytes = MAX_ROW_BYTES if file.compression else min(file.size, MAX_ROW_BYTES)
        try:
            with file.open_stream() as stream:
                content = stream.read(max_bytes + 1)  # The extra byte detects an oversized file.
            if len(content) <= MAX_ROW_BYTES:
                encoding = "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else self._encoding
                return str(content.decode(encoding))
            problem = f"has more than {MAX_ROW_BYTES:,} bytes. Split it."
        except UnicodeError:
            problem = f"is not {self._encoding}. Set the documents' encoding with --encoding."
        except OSError as error:
            problem = f"cannot be read: {error}."
        self.reject_row(file_index, DataError(f"{file} {problem}"), "")
        return None
