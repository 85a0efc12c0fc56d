"""The .npy and .fvecs formats."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, override

from nearkin.errors import OptionError
from nearkin.io.formats.base import FileFormat

if TYPE_CHECKING:
    import pyarrow as pa

    from nearkin.io.formats.mask import KeepMaskCursor
    from nearkin.io.formats.reader import Reader, ReaderConfig
    from nearkin.io.storage.locations import Location
    from nearkin.io.table import Table


class MatrixFormat(FileFormat):
    """One matrix of numbers. It is written only from the rows of other matrices."""

    is_matrix = True
    supports_tables = False

    @override
    def write_tables(self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        raise OptionError(f"A .{self.name} file holds a matrix, not a table with the columns {schema.names}.")

    @override
    def can_copy_rows(self, source: Table) -> bool:
        return bool(source.matrix_readers)

    @override
    def check_source(self, source: Table, output_name: str) -> None:
        if not source.matrix_readers:
            raise OptionError(
                f"{output_name} cannot hold a table's rows. For the rows of --vectors, use --kept-vectors."
            )


class NpyFormat(MatrixFormat):
    """NumPy's .npy format: a matrix of numbers, or a one-dimensional array of integer codes."""

    name = "npy"
    extensions = (".npy",)

    @override
    def create_reader(self, location: Location, config: ReaderConfig) -> Reader:
        from nearkin.io.formats.matrix.reader import NpyReader

        return NpyReader(location, config)

    @override
    def copy_rows(self, stream: pa.NativeFile, source: Table, mask: KeepMaskCursor) -> None:
        from nearkin.io.formats.matrix.writer import write_npy

        write_npy(stream, source.matrix_readers, mask.take_flags(source.estimated_row_count))


class FvecsFormat(MatrixFormat):
    """The .fvecs format, in which each row is an int32 dimension count followed by that many float32 values."""

    name = "fvecs"
    extensions = (".fvecs",)

    @override
    def create_reader(self, location: Location, config: ReaderConfig) -> Reader:
        from nearkin.io.formats.matrix.reader import FvecsReader

        return FvecsReader(location, config)

    @override
    def copy_rows(self, stream: pa.NativeFile, source: Table, mask: KeepMaskCursor) -> None:
        from nearkin.io.formats.matrix.writer import write_fvecs

        write_fvecs(stream, source.matrix_readers, mask.take_flags(source.estimated_row_count))
