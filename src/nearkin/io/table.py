"""Several files read as one table."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from nearkin.errors import DataError, OptionError
from nearkin.io.formats.documents import DocumentReader
from nearkin.io.formats.reader import DEFAULT_COLUMN, Reader, ReaderConfig, TaskRunner, is_same_name
from nearkin.io.partitions import add_partition_columns
from nearkin.io.schemas import UnifiedSchema, conform_table, unify_schemas
from nearkin.io.storage.locations import Location, compute_relative_paths
from nearkin.metrics import DEFAULT_SET_MEASURE, Measure, get_metric
from nearkin.runtime.engine import Engine
from nearkin.runtime.threads import ThreadPool
from nearkin.types import Array

REMOTE_OPEN_THREADS = 8  # In an object store, reading each file's header takes a round trip.
MAX_LISTED_COLUMNS = 100  # in an error message
MAX_LISTED_NAME_CHARACTERS = 60


class Table:
    """The concatenated rows of several files, whose columns are matched by name.

    Attributes:
        readers: One reader for each file, in row order.
        row_counts: The number of rows read from each file so far.
        checked_columns: The names that `check_column` has accepted.
        output_settings: The writer settings that `FileFormat.check_schema` has chosen, by format name.
        document_reader: The only reader if each file is one document, and otherwise None.
        matrix_readers: All readers if the files are matrices, and otherwise empty.
    """

    def __init__(self, readers: Sequence[Reader]) -> None:
        self.readers = list(readers)
        # An empty file has no header, so it is exempt from the column checks.
        self._nonempty_readers = [reader for reader in self.readers if reader.column_names]
        self.row_counts: list[int] = []
        self.checked_columns: list[str] = []
        self.output_settings: dict[str, Any] = {}
        self.document_reader: DocumentReader | None = None
        matrix_readers = (reader.as_matrix() for reader in self.readers)
        self.matrix_readers = [reader for reader in matrix_readers if reader is not None]
        if self.matrix_readers and self.matrix_readers != self.readers:
            raise OptionError("Matrices and tables cannot be read as one. For a table's vectors, use --vectors.")

    @classmethod
    def from_files(cls, files: Sequence[Location], config: ReaderConfig) -> Table:
        """Open `files` as one table, with any Hive partition columns. Only the head of each file is read."""
        if config.options.files:
            document_reader = DocumentReader(files, config)
            table = cls([document_reader])
            table.document_reader = document_reader
            return table
        with ThreadPool(REMOTE_OPEN_THREADS if any(file.filesystem for file in files) else 1) as pool:
            readers = list(pool.map(lambda file: file.get_format().create_reader(file, config), files))
        if any("=" in file.path for file in files):
            readers = [
                add_partition_columns(reader, relative_path, config)
                for reader, relative_path in zip(readers, compute_relative_paths(files), strict=True)
            ]
        return cls(readers)

    @property
    def estimated_row_count(self) -> int:
        """The estimated number of rows in all files."""
        return sum(reader.estimated_row_count for reader in self._nonempty_readers)

    @property
    def is_row_count_exact(self) -> bool:
        """Whether `estimated_row_count` is exact."""
        return all(reader.is_row_count_exact for reader in self._nonempty_readers)

    def select_default_column(self, flag: str, excluded_names: list[str], measure: Measure | None) -> str:
        """Select the column to compare when the user names none.

        Args:
            flag: The flag that selects a column, for the error message.
            excluded_names: The columns that have another role, such as the id.
            measure: The requested measure, if any.

        Returns:
            `text` if that column exists and `measure` accepts tokens, else the only column that could hold records.

        Raises:
            DataError: There is no candidate, or more than one.
        """
        metric = get_metric(measure or DEFAULT_SET_MEASURE)
        if not self._nonempty_readers or (self.has_column(DEFAULT_COLUMN) and metric.accepts_tokens):
            return DEFAULT_COLUMN
        reader = self._nonempty_readers[0]
        names_by_preference = (
            reader.list_column_names if metric.accepts_vectors else (),
            reader.record_column_names,
            () if metric.accepts_tokens else reader.column_names,
        )
        for names in names_by_preference:
            candidates = [name for name in names if not any(is_same_name(name, other) for other in excluded_names)]
            if candidates:
                break
        if len(candidates) == 1:
            return candidates[0]
        expected = f"column {DEFAULT_COLUMN!r}" if metric.accepts_tokens else f"single column for {measure}"
        raise DataError(_format_missing_column(reader, expected, flag))

    def has_column(self, name: str) -> bool:
        """Return whether the first non-empty file has the top-level column `name`."""
        if not self._nonempty_readers:
            return False
        return any(is_same_name(stored_name, name) for stored_name in self._nonempty_readers[0].column_names)

    def check_column(self, name: str, flag: str) -> None:
        """Raise DataError, naming `flag`, unless each non-empty file has exactly one column or nested field `name`."""
        for reader in self._nonempty_readers:
            _resolve_column_name(reader, name, flag)
        self.checked_columns.append(name)

    def read_columns(self, names: list[str], runner: TaskRunner) -> Iterator[dict[str, pa.ChunkedArray]]:
        """Yield the columns `names` of all files in batches, keyed by those names, and update `row_counts`."""
        self.row_counts = []
        for reader in self.readers:
            self.row_counts.append(0)
            if not reader.column_names:
                continue
            stored_names = {name: _resolve_column_name(reader, name, "--column") for name in names}
            # At least one column must be read, to count the rows.
            requested_names = list(dict.fromkeys(stored_names.values())) or reader.column_names[:1]
            for batch in reader.read_columns(requested_names, runner):
                yield {name: batch[stored_names[name]] for name in names}
                self.row_counts[-1] += len(batch)

    def read_matrices(self, engine: Engine) -> Iterator[Array]:
        """Yield the rows of all files in blocks, and set `row_counts`. Every file must be a matrix."""
        self.row_counts = [reader.estimated_row_count for reader in self.matrix_readers]
        for reader in self.matrix_readers:
            yield from reader.read_blocks(engine, is_only_file=len(self.matrix_readers) == 1)

    def format_row_location(self, row: int) -> str:
        """Return the file and position of `row`, for an error message. The row must have been read."""
        row_offsets = [0, *itertools.accumulate(self.row_counts[:-1])]
        file_index = bisect.bisect(row_offsets, row) - 1
        return self.readers[file_index].format_row_location(row - row_offsets[file_index])

    def unify_schemas(self, runner: TaskRunner, *, as_text: bool) -> UnifiedSchema:
        """Return the union of the files' schemas. With `as_text`, a format without types has only string columns."""
        return unify_schemas(
            self._nonempty_readers, [reader.read_schema(runner, as_text=as_text) for reader in self._nonempty_readers]
        )

    def read_all_columns(self, runner: TaskRunner, *, as_text: bool) -> tuple[pa.Schema, Iterator[pa.Table]]:
        """Return the unified schema, and all rows in that schema.

        If `as_text`, a format that stores no column types reads every value as a string.
        """
        schema, sources = self.unify_schemas(runner, as_text=as_text)
        batches = (
            conform_table(batch, source.indices, schema)
            for source in sources
            for batch in source.reader.read_all_columns(runner, as_text=as_text)
        )
        return schema, batches

    def scan_columns(
        self, is_selected: Callable[[pa.DataType, pa.DataType], bool], runner: TaskRunner, *, as_text: bool
    ) -> Iterator[tuple[Reader, int, pa.ChunkedArray]]:
        """Read the columns of each file for which `is_selected(file_type, unified_type)` is true.

        Yields:
            The file's reader, the column's index in the unified schema, and one batch of its values.
        """
        unified_schema, sources = self.unify_schemas(runner, as_text=as_text)
        for reader, file_schema, unified_indices in sources:
            selected_indices = [
                index
                for index, unified_index in enumerate(unified_indices)
                if is_selected(file_schema.types[index], unified_schema.types[unified_index])
            ]
            if not selected_indices:
                continue
            for batch in reader.scan_columns(file_schema, selected_indices, runner, as_text=as_text):
                for index, column in zip(selected_indices, batch.columns, strict=True):
                    yield reader, unified_indices[index], column


def _resolve_column_name(reader: Reader, name: str, flag: str) -> str:
    """Return `name` as `reader` spells it, preferring an exact match. Raise DataError if it is missing or ambiguous."""
    stored_names = [*reader.column_names, *reader.nested_fields]
    matches = [stored_name for stored_name in stored_names if stored_name == name]
    if not matches:
        matches = [stored_name for stored_name in stored_names if is_same_name(stored_name, name)]
    if not matches:
        raise DataError(_format_missing_column(reader, f"column {name!r}", flag))
    if len(matches) > 1:
        raise DataError(f"{reader.location} has {len(matches)} columns named {name!r}. Rename all but one.")
    return matches[0]


def _format_missing_column(reader: Reader, expected: str, flag: str) -> str:
    """Return the error message for a `reader` that lacks the column that `expected` describes."""
    names = [*reader.column_names, *reader.nested_fields][:MAX_LISTED_COLUMNS]
    listing = ", ".join(name[:MAX_LISTED_NAME_CHARACTERS] for name in names)
    return f"{reader.location} has no {expected}. Its columns are {listing}. Choose one with {flag}."
