"""Reading files and Arrow tables as the input of a job, for both the Python API and the command line."""

import contextlib
import glob
import logging
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from nearkin.errors import DataError, DataTypeError, OptionError, RowError, offset_row_errors
from nearkin.io.formats.in_memory import BatchStreamReader, DatasetReader
from nearkin.io.formats.reader import DEFAULT_COLUMN, ReaderConfig, is_same_name, normalize_name
from nearkin.io.formats.registry import find_format, format_extensions, get_format
from nearkin.io.records import RecordConverter
from nearkin.io.storage.discovery import check_separate_reference, discover_files
from nearkin.io.storage.locations import Location
from nearkin.io.storage.uris import URI_PATTERN, redact_uri
from nearkin.io.storage.versions import check_unchanged
from nearkin.io.table import Table
from nearkin.metrics import Measure, get_metric
from nearkin.options import Format, ReadOptions
from nearkin.records.columns import BatchStream
from nearkin.records.input_types import FilePath
from nearkin.runtime.engine import Engine
from nearkin.types import Array

REPEATABLE_FLAGS = ("--column", "--right-column", "--show")


@dataclass(frozen=True)
class Files:
    """A description of input files, which `read` returns. No file is opened until a job reads it.

    Attributes:
        paths: The files, directories, globs and URIs.
        options: How to read them.
    """

    paths: Sequence[str]
    options: ReadOptions

    def __repr__(self) -> str:
        return f"Files(paths={list(map(redact_uri, self.paths))!r}, options={self.options!r})"


def read(
    paths: FilePath | Sequence[FilePath],
    *,
    column: str | Sequence[str] = (),
    encoding: str = "utf-8",
    sheet: str | None = None,
    format: Format | None = None,
    files: bool = False,
    delimiter: str | None = None,
    header: bool = True,
) -> Files:
    """Describe input files, to pass as the data of a job or of an `Index` method.

    The files are read as one table, as on the command line: in the given order, and by name within a directory or a
    glob. They are opened when the result is used, so a missing file or column raises DataError at that point.

    Args:
        paths: A file, directory, glob or object store URI, or a sequence of them.
        column: The column to compare, or a nested field such as `"meta.body"`. Several text columns are joined with
            spaces, and several numeric columns form a vector. By default `"text"`, else the only candidate.
        encoding: The character encoding of text files.
        sheet: The sheet of a workbook. By default the only one that has the column.
        format: The name of a registered format, such as `"csv"` or `"jsonl"`, for `.txt` and `.log` files and for files
            with an unknown extension.
        files: Whether each file is one document.
        delimiter: The character between the values of a CSV or TSV file, such as `";"` or `"tab"`. A space may follow
            it. By default the file's `sep=` line, else inferred from its first rows.
        header: Whether the first row of a CSV file or a sheet names the columns. If not, they are named `column_1`,
            `column_2` and so on.

    Returns:
        An immutable description of the files, which may be passed to several calls.

    Raises:
        OptionError: `format` is not registered, or `delimiter` is invalid.
        DataTypeError: `column` is neither a string nor a sequence of strings.

    Examples:
        >>> from nearkin import dedup
        >>> dedup(read("examples/articles.csv", column="text")).kept
        array([...])
    """
    if format is not None:
        get_format(format)  # raises for an unknown name
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    path_strings = [os.fspath(path) for path in paths]
    options = ReadOptions(
        column=parse_column_names(column),
        encoding=encoding,
        sheet=sheet,
        format=format,
        files=files,
        delimiter=delimiter,
        no_header=not header,
    )
    return Files(path_strings, options)


def open_source(data: Any, column: Any, measure: Measure | None) -> Any:
    """Open the `data` argument of a Python call, if it is files or a table. `column` overrides the compared columns.

    Returns:
        A `Source` for paths, `Files`, an Arrow dataset, or an Arrow table with a `column`. Otherwise `data` itself.
    """
    is_path_list = isinstance(data, list | tuple) and bool(data) and isinstance(data[0], os.PathLike)
    if is_path_list or isinstance(data, os.PathLike) or (isinstance(data, str) and _is_path(data)):
        data = read(data)
    options = data.options if isinstance(data, Files) else ReadOptions()
    if column is not None:
        options = replace(options, column=parse_column_names(column))
    if isinstance(data, Files):
        return Source(data.paths, options, measure)
    is_table = isinstance(data, pa.Table | pa.RecordBatch | pa.RecordBatchReader) and column is not None
    is_dataset = type(data).__module__.startswith("pyarrow._dataset") and hasattr(data, "get_fragments")
    return Source(data, options, measure) if is_table or is_dataset else data


@contextlib.contextmanager
def open_table(name: str, options: ReadOptions, column_names: list[str]) -> Iterator[Table]:
    """Open the input `name` as a table with no compared column. `column_names` distinguish its header from a title."""
    with contextlib.ExitStack() as resources:
        files = discover_files([name], options, _get_temporary_directory, resources)
        yield Table.from_files(files, ReaderConfig(options, column_names, skips_bad_rows=False))


def _get_temporary_directory() -> Path:
    """Return the system's directory for temporary files."""
    return Path(tempfile.gettempdir())


class Source:
    """An opened input table, whose compared columns are streamed to a job as records.

    Attributes:
        is_command_line: Whether messages name flags rather than keywords.
        allows_append: Whether `check_unchanged` accepts a file that has only grown.
        notes: Sentences about this input or its outputs, for the summary.
        resources: Owns the temporary copies of streams, which are deleted when it is closed.
        files: The input files. Empty for data in memory.
        table: The input table.
        record_table: The table that holds the records: the `vectors` file if there is one, and otherwise `table`.
        compared_columns: The columns of `table` that form the records.
        auxiliary_columns: The other columns that will be read, such as the id.
    """

    is_command_line = False
    allows_append = False

    def __init__(
        self,
        inputs: Any,
        options: ReadOptions,
        measure: Measure | None,
        flag_by_column: Mapping[str, str] = {},
        flag_prefix: str = "--",
        *,
        skip_bad_rows: bool = False,
        get_spool_directory: Callable[[], Path] = _get_temporary_directory,
    ) -> None:
        """Open `inputs`, select the compared columns, and check that all requested columns exist.

        Args:
            inputs: A sequence of paths, globs or URIs, or an Arrow table, dataset or record batch reader.
            options: How to read the inputs.
            measure: The requested measure, if any.
            flag_by_column: The auxiliary columns, each with the flag that names it.
            flag_prefix: The prefix of this input's flags in messages: "--" or "--right-".
            skip_bad_rows: Whether to record and skip malformed rows, rather than raise an error.
            get_spool_directory: Returns the directory for the temporary copy of a stream.
        """
        _check_encoding(options.encoding)
        self.notes: list[str] = []
        self.resources = contextlib.ExitStack()
        self.files: list[Location] = []
        self._options = options
        self._metric = None if measure is None else get_metric(measure)

        config = ReaderConfig(options, [*options.column, *flag_by_column], skip_bad_rows)
        if isinstance(inputs, Sequence):
            self.files = discover_files(inputs, options, get_spool_directory, self.resources, self._add_note)
            self.table = Table.from_files(self.files, config)
        else:
            reader_type = BatchStreamReader if isinstance(inputs, pa.RecordBatchReader) else DatasetReader
            self.table = Table([reader_type(inputs, config)])

        flag_by_column = self._drop_optional_columns(flag_by_column)
        self.auxiliary_columns = list(flag_by_column)
        self.record_table = self.table
        self.compared_columns = list(options.column)
        column_flag = f"{flag_prefix}column"
        if options.vectors is not None:
            self.record_table = self._open_vector_table(options.vectors, flag_prefix, get_spool_directory)
        elif not options.column:
            excluded_names = [name for name, flag in flag_by_column.items() if flag != "--show"]
            self.compared_columns = [self.table.select_default_column(column_flag, excluded_names, measure)]
            self._report_inferred_column(column_flag if self.is_command_line else "column=")

        for name, flag in (dict(flag_by_column) | dict.fromkeys(self.compared_columns, column_flag)).items():
            self._reject_comma_separated(name, flag)
            self.table.check_column(name, flag)
        self._check_matrix_inputs()
        self._record_converter = RecordConverter(self.compared_columns, measure)

    @property
    def locations(self) -> list[Location]:
        """All files that are read, including a `vectors` file."""
        return [*self.files, *self._list_vector_files()]

    @property
    def fingerprint(self) -> object:
        """A value that changes if the records may have changed, or None for a stream or for data in memory."""
        file_fingerprints = [location.fingerprint for location in self.locations]
        if not file_fingerprints or not all(file_fingerprints):
            return None
        return file_fingerprints, self._options, self.compared_columns, self.table.readers[0].skips_bad_rows

    def check_separate_from(self, reference: Source, option: str) -> None:
        """Raise OptionError if `reference`, which `option` named, reads the same records as this source.

        A file may be compared with another of its own columns or sheets.
        """
        column_names = list(map(normalize_name, self.compared_columns))
        reference_column_names = list(map(normalize_name, reference.compared_columns))
        if column_names == reference_column_names and self._options.sheet == reference._options.sheet:
            check_separate_reference(self._list_record_files(), reference._list_record_files(), option)

    def stream_records[Result](self, consume: Callable[[BatchStream], Result], engine: Engine) -> Result:
        """Call `consume` with a stream of all the records.

        Returns:
            The result of `consume`.

        Raises:
            DataError: A row is invalid, in which case the message names its file and position, or a file changed.
        """
        table = self.record_table
        batches = self._read_matrix_blocks(engine) if table.matrix_readers else self._read_record_chunks(engine)
        try:
            result = consume(BatchStream(batches, table.estimated_row_count, table.is_row_count_exact))
        except RowError as error:
            raise DataError(f"{table.format_row_location(error.row)} {error.problem}") from None
        self.check_unchanged()
        return result

    def check_unchanged(self) -> None:
        """Raise DataError if a file has changed since it was listed. A command checks before it publishes instead."""
        if not self.is_command_line:
            check_unchanged(self.locations, allow_append=self.allows_append)

    def has_column(self, name: str) -> bool:
        """Return whether any file has a column or a nested field called `name`."""
        readers = self.table.readers
        return any(
            is_same_name(stored_name, name)
            for reader in readers
            for stored_name in (*reader.column_names, *reader.nested_fields)
        )

    def restore_row_counts(self, row_counts: list[int], engine: Engine) -> None:
        """Set each file's row count from a checkpoint that holds the records. It replaces `stream_records`."""
        self.table.row_counts = row_counts

    def read_columns(self, names: list[str], engine: Engine) -> Iterator[list[pa.ChunkedArray]]:
        """Return an iterator over the batches of `table`, each as a list of the columns `names`."""
        return ([batch[name] for name in names] for batch in self.table.read_columns(names, engine))

    def _open_vector_table(self, name: str, flag_prefix: str, get_spool_directory: Callable[[], Path]) -> Table:
        """Open the `vectors` file `name`. Raise OptionError if it is no matrix, or the records have another source."""
        vector_format = find_format(name)
        if self._options.column or self.table.matrix_readers or vector_format is None or not vector_format.is_matrix:
            extensions = format_extensions(lambda file_format: file_format.is_matrix)
            raise OptionError(
                f"{flag_prefix}vectors takes a {extensions} file. "
                f"It needs a table as the input, and cannot be combined with {flag_prefix}column."
            )
        files = discover_files([name], ReadOptions(), get_spool_directory, self.resources)
        return Table.from_files(files, ReaderConfig(ReadOptions(), [], skips_bad_rows=False))

    def _check_matrix_inputs(self) -> None:
        """Raise OptionError if a matrix file does not suit the measure, or if auxiliary columns are requested of it."""
        metric = self._metric
        for reader in self.record_table.matrix_readers:
            if metric is None:
                is_supported = reader.dtype.kind == "f"  # Only floats have a default measure.
            else:
                is_supported = not metric.accepts_only_tokens or metric.accepts_weights
            if not is_supported:
                raise OptionError(
                    f"{reader.location} holds vectors or codes. "
                    "Set --measure to cosine, euclidean, manhattan or hamming."
                )
        if self.table.matrix_readers and self.auxiliary_columns:
            raise OptionError(
                "A matrix has no other columns. Pass a table of those columns as the input, "
                "and the matrix as --vectors."
            )

    def _list_vector_files(self) -> list[Location]:
        """Return the files that the `vectors` option names, if any."""
        return [] if self.record_table is self.table else [reader.location for reader in self.record_table.readers]

    def _list_record_files(self) -> list[Location]:
        """Return the files of `record_table`."""
        return self.files if self.record_table is self.table else self._list_vector_files()

    def _add_note(self, sentence: str) -> None:
        """Record `sentence` for the summary or, in Python, for the `nearkin` logger."""
        self.notes.append(sentence)
        if self._options.log_notes:
            logging.getLogger("nearkin").warning("%s", sentence)

    def _report_inferred_column(self, option: str) -> None:
        """Name the compared column, unless it is `text` or the only one. `option` selects another."""
        name = self.compared_columns[0]
        has_other_columns = any(len(reader.column_names) > 1 for reader in self.table.readers)
        if has_other_columns and not is_same_name(name, DEFAULT_COLUMN):
            self._add_note(f"Compared the column {name!r}, which was inferred. To compare another, set {option}.")

    def _drop_optional_columns(self, flag_by_column: Mapping[str, str]) -> Mapping[str, str]:
        """Return `flag_by_column` without the optional columns that `table` lacks. Subclasses define those."""
        return flag_by_column

    def _reject_comma_separated(self, name: str, flag: str) -> None:
        """Raise OptionError if `name` is not a column, but a comma-separated list of columns."""
        parts = [part.strip() for part in name.split(",")]
        if len(parts) == 1 or flag not in REPEATABLE_FLAGS or self.has_column(name):
            return
        if all(map(self.has_column, parts)):
            flags = " ".join(f"{flag} {shlex.quote(part)}" for part in parts)
            hint = f"repeat the flag: {flags}" if self.is_command_line else f"pass a list: column={parts!r}"
            raise OptionError(f"There is no column {name!r}. To name several columns, {hint}")

    def _read_record_chunks(self, engine: Engine) -> Iterator[pa.Array]:
        """Yield the compared columns as chunks of records. A RowError gets its row number in the whole table."""
        row_offset = 0
        for columns in self.read_columns(self.compared_columns, engine):
            with offset_row_errors(row_offset):
                records = self._record_converter.convert_columns(columns)
            yield from records.chunks
            row_offset += len(records)

    def _read_matrix_blocks(self, engine: Engine) -> Iterator[Array]:
        """Yield the rows of the matrix files in blocks. Raise DataError if `table` has a different row count."""
        if self.table is not self.record_table:
            for _ in self.read_columns([], engine):  # counts the rows
                pass
            row_count = sum(self.table.row_counts)
            vector_count = self.record_table.estimated_row_count
            if row_count != vector_count:
                raise DataError(
                    f"{self.record_table.readers[0].location} has {vector_count:,} rows and its table has "
                    f"{row_count:,}, not counting blank or bad ones. Each needs one vector, in order."
                )
        yield from self.record_table.read_matrices(engine)


def parse_column_names(column: Any) -> tuple[str, ...]:
    """Return the `column` argument, a name or a sequence of names, as a tuple. Raise DataTypeError if it is neither."""
    if isinstance(column, str):
        return (column,)
    if not isinstance(column, Sequence) or not all(isinstance(name, str) for name in column):
        raise DataTypeError(f"column takes a name or a list of names, not {column!r:.60}.")
    return tuple(column)


def _is_path(text: str) -> bool:
    """Return whether `text` looks like a path, glob or URI, rather than a record passed without a collection."""
    return bool(URI_PATTERN.match(text) or find_format(text) or os.path.exists(text) or glob.has_magic(text))  # noqa: PTH110


def _check_encoding(name: str) -> None:
    """Raise OptionError unless `name` is a known text encoding."""
    try:
        "".encode(name)
    except LookupError:
        raise OptionError(f"There is no encoding {name!r}. Common ones are utf-8, cp1252 and utf-16.") from None
