"""The `Reader` interface, its base class for text files, and the matching of column names."""

import codecs
import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import pyarrow as pa

from nearkin.errors import DataError
from nearkin.io.storage.locations import Location
from nearkin.options import ReadOptions
from nearkin.records.text import MAX_TEXT_BYTES

if TYPE_CHECKING:
    from nearkin.io.formats.matrix.reader import MatrixReader

DEFAULT_COLUMN = "text"
HEAD_BYTES = 1 << 20  # sampled from the start of a text file, to infer its columns and row count
MAX_ROW_BYTES = MAX_TEXT_BYTES
MAX_BAD_ROW_COUNT = 100_000  # per file
MAX_BAD_ROW_CHARACTERS = 4096  # retained of each bad row's content
ASSUMED_COMPRESSION_RATIO = 4
UTF16_CODE_UNIT_BYTES = 2


class TaskRunner(Protocol):
    """The part of an engine or a thread pool that readers use."""

    def map[Item, Result](self, task: Callable[[Item], Result], items: Iterable[Item], /) -> Iterator[Result]:
        """Apply `task` to `items`, possibly in parallel, and yield the results in order."""


class ReaderConfig(NamedTuple):
    """The settings that a job passes to each reader.

    Attributes:
        options: The user's read options, such as the encoding and the delimiter.
        requested_names: The columns that the job will read. They help to distinguish a header from a title row.
        skips_bad_rows: Whether malformed rows are recorded and skipped. Otherwise the first one raises DataError.
    """

    options: ReadOptions
    requested_names: list[str]
    skips_bad_rows: bool

    @property
    def header_names(self) -> list[str]:
        """The column names of which a header is expected to contain at least one."""
        return self.requested_names or [DEFAULT_COLUMN]


class BadRow(NamedTuple):
    """A malformed row that was skipped.

    Attributes:
        problem: The error message.
        content: The text of the row, truncated to MAX_BAD_ROW_CHARACTERS.
    """

    problem: str
    content: str


class Header(NamedTuple):
    """The columns of a CSV file or a sheet, for the summary.

    Attributes:
        names: The column names.
        is_generated: Whether `names` were generated because the file has no header row.
        delimiter: The delimiter of a CSV file, or None for a sheet.
    """

    names: tuple[str, ...]
    is_generated: bool
    delimiter: str | None = None


class Reader(ABC):
    """Reads one file as a sequence of Arrow tables.

    A subclass implements `read_columns` and `read_schema`. Its constructor sets `column_names`, `record_column_names`
    and `estimated_row_count`, and should read only the start of the file. Readers are pickled for Spark's executors, so
    they must not hold open files.

    Attributes:
        location: The file. `location.open()` returns its bytes, and `location.open_stream()` also decompresses them.
        format: The format of the file, or None for documents and for data in memory.
        column_names: The top-level columns, in order. Empty if the file is empty.
        record_column_names: The columns that appear to hold texts or token lists: candidates for the default column.
        list_column_names: The columns that appear to hold lists: candidates for the default column of vectors.
        nested_fields: The path of each field inside a struct column, by its dotted name.
        estimated_row_count: The approximate number of rows, or 0 if it is unknown.
        is_row_count_exact: Whether `estimated_row_count` is exact.
        header: The header of a CSV file or a sheet.
        title_row_count: The number of rows skipped above the header.
        notes: Sentences about this file, for the summary.
        skips_bad_rows: Whether `reject_row` records a malformed row instead of raising DataError.
        bad_rows: The skipped rows, by line number.
        replaces_invalid_bytes: Whether plain lines may contain invalid UTF-8, which is then decoded as U+FFFD.
    """

    column_names: list[str]
    record_column_names: list[str]
    list_column_names: Sequence[str] = ()
    estimated_row_count: int
    header: Header | None = None
    title_row_count = 0
    is_row_count_exact = False

    def __init__(self, location: Location, config: ReaderConfig) -> None:
        self.location = location
        self.format = location.format
        self.nested_fields: dict[str, tuple[str, ...]] = {}
        self.notes: list[str] = []
        self.skips_bad_rows = config.skips_bad_rows
        self.bad_rows: dict[int, BadRow] = {}
        self.replaces_invalid_bytes = config.options.replaces_invalid_bytes
        self._logs_notes = config.options.log_notes

    @abstractmethod
    def read_columns(self, names: list[str] | None, runner: TaskRunner) -> Iterator[pa.Table]:
        """Yield the rows of the file in order, as tables. A job may call this more than once.

        Args:
            names: The columns and dotted nested fields that each table must contain, or None for all columns.
            runner: Runs tasks in parallel, for a reader that decodes several blocks at a time.
        """

    @abstractmethod
    def read_schema(self, runner: TaskRunner, *, as_text: bool) -> pa.Schema:
        """Return the schema of the tables that `read_all_columns` yields.

        Args:
            runner: Runs tasks in parallel.
            as_text: Whether a format that stores no column types reads every value as a string.
        """

    def read_all_columns(self, runner: TaskRunner, *, as_text: bool) -> Iterator[pa.Table]:
        """Yield all columns for an output, with the schema that `read_schema` returns for the same `as_text`."""
        return self.read_columns(None, runner)

    def scan_columns(
        self, schema: pa.Schema, indices: list[int], runner: TaskRunner, *, as_text: bool
    ) -> Iterator[pa.Table]:
        """Return the batches of the columns at `indices` in `schema`, from `read_schema`, to check them for an output.

        A reader may omit a value if any type that holds the returned values holds it too.
        """
        if self.has_schema and len(set(schema.names)) == len(schema):
            names = [schema.names[index] for index in indices]
            return (batch.select(names) for batch in self.read_columns(names, runner))
        return (batch.select(indices) for batch in self.read_all_columns(runner, as_text=as_text))

    @property
    def has_schema(self) -> bool:
        """Whether the file stores its column types."""
        return self.format is not None and self.format.has_schema

    def as_matrix(self) -> MatrixReader | None:
        """Return this reader if its file is a matrix."""
        return None

    def get_file_reader(self) -> Reader:
        """Return the reader of the file's own columns, without those of its Hive partition."""
        return self

    def format_row_location(self, row_index: int) -> str:
        """Return the file and position of the zero-based `row_index`, numbered as an editor shows it, for a message."""
        return f"{self.location}, row {row_index + 1:,}"

    def add_note(self, sentence: str) -> None:
        """Record `sentence` about this file once, for the summary or, in Python, for the `nearkin` logger."""
        note = f"{self.location}: {sentence}"
        if note not in self.notes:
            self.notes.append(note)
            if self._logs_notes:
                logging.getLogger("nearkin").warning("%s", note)

    def report_titles(self, row_count: int, first_title: str) -> None:
        """Record that `row_count` title rows above the header were skipped, and add a note that cites `first_title`."""
        self.title_row_count = row_count
        self.add_note(f"skipped {format_count(row_count, 'title row')} above the header, starting with {first_title}.")

    def report_irregular_rows(self, blank_row_count: int, repeated_header_count: int) -> None:
        """Add a note for each of `blank_row_count` and `repeated_header_count` that is not zero."""
        if blank_row_count:
            self.add_note(f"skipped {format_count(blank_row_count, 'row')} with only separators or spaces.")
        if repeated_header_count:
            self.add_note(f"read {format_count(repeated_header_count, 'row')} equal to the header as data.")

    def locate_bad_row(self, line_number: int) -> tuple[str, int | None]:
        """Return the file name and the line number, if any, to report for the key `line_number` of `bad_rows`."""
        return str(self.location), line_number

    def reject_row(self, line_number: int, error: DataError, content: str) -> None:
        """Record the malformed row at `line_number` in `bad_rows`, with the message of `error` and its `content`.

        Raises:
            DataError: `skips_bad_rows` is false, or the file has more than MAX_BAD_ROW_COUNT bad rows.
        """
        if not self.skips_bad_rows:
            raise DataError(f"{error} With --bad-rows FILE, the command skips malformed rows and lists them.") from None
        if len(self.bad_rows) == MAX_BAD_ROW_COUNT:
            raise DataError(
                f"{error} The file has more than {MAX_BAD_ROW_COUNT:,} bad rows. Check that its format is correct."
            ) from None
        encodable_content = content[:MAX_BAD_ROW_CHARACTERS].encode(errors="replace").decode()
        self.bad_rows[line_number] = BadRow(str(error), encodable_content)

    def extract_nested_fields(self, table: pa.Table, names: list[str] | None) -> pa.Table:
        """Return a table with a column for each of `names`, or `table` itself if none of them is a nested field.

        `table` must have the columns that `get_top_level_names(names)` returns.
        """
        if names is None or not self.nested_fields.keys() & names:
            return table
        import pyarrow.compute as pc

        columns = []
        for name in names:
            top_level_name, *child_names = self.nested_fields.get(name, (name,))
            column = table[top_level_name]
            columns.append(pc.struct_field(column, child_names) if child_names else column)
        return pa.table(columns, names)

    def get_top_level_names(self, names: list[str] | None) -> list[str] | None:
        """Return the distinct top-level columns that contain the columns and nested fields `names`, or None for all."""
        if names is None:
            return None
        paths = (self.nested_fields.get(name, (name,)) for name in names)
        return list(dict.fromkeys(path[0] for path in paths))


class TextReader(Reader):
    """The base class of readers of text files, which it decompresses and transcodes to UTF-8.

    Attributes:
        encoding: The encoding of the file. A UTF-8 BOM overrides the option, which may be meant for other inputs.
    """

    def __init__(self, location: Location, config: ReaderConfig) -> None:
        super().__init__(location, config)
        self.encoding = "utf-8"  # so that `read_head` does not transcode
        with wrap_read_errors(self):
            has_utf8_bom = self.read_head(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        if not has_utf8_bom:
            self.encoding = config.options.encoding

    def open_utf8(self) -> pa.NativeFile:
        """Return a stream of the decompressed content, transcoded to UTF-8."""
        stream = self.location.open_stream()
        return stream if self.is_utf8 else pa.transcoding_input_stream(stream, self.encoding, "utf-8")

    @property
    def is_utf8(self) -> bool:
        """Whether `encoding` is UTF-8, with or without a BOM."""
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    def read_head(self, byte_count: int = HEAD_BYTES) -> bytes:
        """Return the first `byte_count` bytes of the content as UTF-8."""
        with self.open_utf8() as stream:
            return bytes(stream.read(byte_count))

    def estimate_row_count(self, head_row_count: int) -> int:
        """Extrapolate the file's row count from `head_row_count`, the number of rows in its first HEAD_BYTES."""
        content_bytes = self.location.size * (ASSUMED_COMPRESSION_RATIO if self.location.compression else 1)
        return head_row_count * max(content_bytes, HEAD_BYTES) // HEAD_BYTES

    def check_no_nul_bytes(self, prefix: bytes) -> None:
        """Raise DataError if `prefix` has a NUL byte. ASCII text in UTF-16 would otherwise pass as valid UTF-8."""
        if b"\0" in prefix:
            raise DataError(f"{self.location} has NUL bytes in its first line. If it is UTF-16, add --encoding utf-16.")

    def build_long_row_error(self, line_number: int) -> DataError:
        """Return the error for a row that starts at `line_number` and exceeds MAX_ROW_BYTES."""
        return DataError(
            f"{self.location}, line {line_number:,} starts a row of more than {MAX_ROW_BYTES:,} bytes. Split it."
        )

    def check_encoding(self) -> None:
        """Decode the entire file, and raise DataError for the first line that is not valid in `encoding`."""
        decoder = codecs.getincrementaldecoder(self.encoding)()
        line_number = 1
        with self.location.open_stream() as stream:
            try:
                while chunk := stream.read(HEAD_BYTES):
                    line_number += decoder.decode(chunk).count("\n")
                decoder.decode(b"", final=True)
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    line_number += error.object[: error.start].count(b"\n")
                raise DataError(
                    f"{self.location}, line {line_number:,} is not {self.encoding}. Set the file's encoding with "
                    "--encoding (for a second table, --right-encoding). Excel and Windows often save cp1252 or utf-16."
                ) from None


@contextlib.contextmanager
def wrap_read_errors(reader: Reader) -> Iterator[None]:
    """Convert decoding, Arrow and I/O exceptions in the block to a DataError that names the file of `reader`."""
    try:
        yield
    except (UnicodeError, pa.ArrowException, OSError) as error:
        if isinstance(reader, TextReader) and not isinstance(error, OSError):
            reader.check_encoding()
        raise DataError(f"{reader.location} cannot be read: {error}") from None


def are_headerless(readers: Sequence[Reader]) -> bool:
    """Return whether `readers` have columns, and all of those have generated names."""
    flags = [reader.header is not None and reader.header.is_generated for reader in readers if reader.column_names]
    return bool(flags) and all(flags)


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, pluralized if necessary, as in "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def is_same_name(left: str, right: str) -> bool:
    """Return whether the column names `left` and `right` are equal, ignoring case and surrounding whitespace."""
    return normalize_name(left) == normalize_name(right)


def normalize_name(name: str) -> str:
    """Return the column name `name` case-folded and without surrounding whitespace."""
    return name.strip().casefold()
