"""The Parquet format."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, override

from nearkin.io.formats.base import FileFormat, StreamHead

if TYPE_CHECKING:
    import pyarrow as pa

    from nearkin.io.formats.reader import Reader, ReaderConfig, TaskRunner
    from nearkin.io.storage.locations import Location
    from nearkin.io.table import Table


SIGNATURE = b"PAR1"


class ParquetFormat(FileFormat):
    """Apache Parquet. Kept rows retain the codecs and the timestamp encoding of Parquet inputs."""

    name = "parquet"
    extensions = (".parquet", ".pq")
    has_schema = True
    requires_unique_names = True

    @override
    def create_reader(self, location: Location, config: ReaderConfig) -> Reader:
        from nearkin.io.formats.parquet.reader import ParquetReader

        return ParquetReader(location, config)

    @override
    def matches_stream(self, head: StreamHead) -> bool:
        return head.signature == SIGNATURE

    @override
    def check_input_files(self, files: Sequence[Location]) -> None:
        from nearkin.io.formats.parquet.lakehouse import check_no_table_format

        check_no_table_format(files)

    @override
    def write_tables(self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        from nearkin.io.formats.parquet.writer import ParquetSettings, write_parquet

        write_parquet(stream, ParquetSettings(), schema, tables)

    @override
    def write_kept_tables(
        self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table], source: Table, runner: TaskRunner
    ) -> None:
        from nearkin.io.formats.parquet.writer import choose_parquet_settings, write_parquet

        write_parquet(stream, choose_parquet_settings(source.readers), schema, tables)

    @override
    def check_schema(self, schema: pa.Schema, source: Table, output_name: str, runner: TaskRunner) -> None:
        import pyarrow as pa

        from nearkin.io.formats.writing import guard_write

        with guard_write(self, schema):
            self.write_tables(pa.MockOutputStream(), schema, [])

    @override
    def check_mirror(self, reader: Reader, runner: TaskRunner) -> None:
        reader.read_schema(runner, as_text=False)  # raises for a column that Arrow cannot read exactly

    @override
    def get_stored_type(self, data_type: pa.DataType) -> pa.DataType:
        from nearkin.io.formats.parquet.writer import to_milliseconds
        from nearkin.records.nested import map_type

        return map_type(data_type, to_milliseconds)
