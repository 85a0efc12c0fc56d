"""The `FileFormat` interface.

`nearkin --help` imports this module and each package's `format` module. They therefore import their readers, their
writers and PyArrow inside methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pyarrow as pa

    from nearkin.io.formats.mask import KeepMaskCursor
    from nearkin.io.formats.reader import Reader, ReaderConfig, TaskRunner
    from nearkin.io.storage.locations import Location
    from nearkin.io.table import Table


class StreamHead(NamedTuple):
    """The start of an input stream, from which its format is detected.

    Attributes:
        signature: The first four bytes, before decompression.
        text: The decompressed and decoded start, without a BOM or leading whitespace.
        column_names: The columns that the job compares.
    """

    signature: bytes
    text: str
    column_names: Sequence[str]


class FileFormat(ABC):
    """How one file format is read, written and checked.

    A subclass sets `name` and `extensions`, and implements `create_reader` and `write_tables`. An instance has no
    mutable state, and is pickled with its readers for Spark's executors.

    Attributes:
        name: The value of `--format` and `format=`.
        extensions: In lower case, with the dot. Messages show the first.
        is_text: Whether a file may be compressed with gzip or zstd, and is written to standard output in this format.
        is_generic: Whether the extensions are used for other formats too, so that `--format` overrides them.
        is_matrix: Whether a file holds one matrix of numbers.
        has_schema: Whether a file stores Arrow column types. Such a file also takes columns from Hive partitions.
        supports_tables: Whether a file can hold any named columns, such as a table of results.
        stores_strings: Whether every value is written as a string, so that inputs need no common column types.
        escapes_formulas: Whether result cells that a spreadsheet would evaluate get a leading apostrophe.
        requires_unique_names: Whether two columns with the same name are an error.
    """

    name: str
    extensions: tuple[str, ...]
    is_text = False
    is_generic = False
    is_matrix = False
    has_schema = False
    supports_tables = True
    stores_strings = False
    escapes_formulas = False
    requires_unique_names = False

    # Reading

    @abstractmethod
    def create_reader(self, location: Location, config: ReaderConfig) -> Reader:
        """Return a reader of the file at `location`, with the settings in `config`."""

    def matches_stream(self, head: StreamHead) -> bool:
        """Return whether a stream that starts with `head` has this format."""
        return False

    def check_input_files(self, files: Sequence[Location]) -> None:
        """Raise DataError if `files`, which have this format, must not be read as plain files."""
        return

    def find_stale_files(self, files: Sequence[Location]) -> set[str]:
        """Return the names of the `files`, which have this format, that a dataset's metadata excludes."""
        return set()

    # Writing

    @abstractmethod
    def write_tables(self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        """Write one file with the rows of `tables`, which have `schema`. There may be no tables."""

    def write_kept_tables(
        self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table], source: Table, runner: TaskRunner
    ) -> None:
        """Write `tables`, the kept rows of `source`, with the settings of its files, such as a codec or a delimiter."""
        self.write_tables(stream, schema, tables)

    def can_copy_rows(self, source: Table) -> bool:
        """Return whether `copy_rows` writes the kept rows of `source`, instead of `write_kept_tables`."""
        return False

    def copy_rows(self, stream: pa.NativeFile, source: Table, mask: KeepMaskCursor) -> None:
        """Write the rows of `source` that `mask` selects, without converting them to Arrow tables."""
        raise NotImplementedError(f"{type(self).__name__} overrides can_copy_rows but not copy_rows.")

    def build_mirror_metadata(
        self, files: Sequence[Location], members: Sequence[str], selection: bytes
    ) -> dict[str, bytes]:
        """Return the additional files, by relative path, of a mirror that holds `files` as `members`.

        `files` have this format, and `selection` identifies the kept rows.
        """
        return {}

    # Checks before the job runs

    def check_source(self, source: Table, output_name: str) -> None:
        """Raise OptionError if an output with this format's extension cannot hold the kind of rows in `source`."""
        return

    def check_schema(self, schema: pa.Schema, source: Table, output_name: str, runner: TaskRunner) -> None:
        """Raise DataError or an Arrow exception if `write_kept_tables` would fail for `schema`, that of `source`."""
        return

    def check_mirror(self, reader: Reader, runner: TaskRunner) -> None:
        """Raise DataError if the file of `reader`, which has this format, cannot be written again in it."""
        return

    def get_stored_type(self, data_type: pa.DataType) -> pa.DataType:
        """Return the type in which `data_type` is stored. If it differs, every value is checked for conversion."""
        return data_type
