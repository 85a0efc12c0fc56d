"""The Arrow IPC format, which includes Feather and the shards of Hugging Face datasets."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, override

from nearkin.io.formats.base import FileFormat

if TYPE_CHECKING:
    import pyarrow as pa

    from nearkin.io.formats.reader import Reader, ReaderConfig, TaskRunner
    from nearkin.io.storage.locations import Location
    from nearkin.io.table import Table


FEATHER_EXTENSION = ".feather"  # Feather's readers do not accept the stream format.


class ArrowFormat(FileFormat):
    """Arrow IPC, as a file or a stream. Kept rows retain the container and the codec of their inputs."""

    name = "arrow"
    extensions = (".arrow", FEATHER_EXTENSION, ".ipc")
    has_schema = True

    @override
    def create_reader(self, location: Location, config: ReaderConfig) -> Reader:
        from nearkin.io.formats.arrow.reader import ArrowReader

        return ArrowReader(location, config)

    @override
    def find_stale_files(self, files: Sequence[Location]) -> set[str]:
        from nearkin.io.formats.arrow import hugging_face

        return hugging_face.find_stale_files(files)

    @override
    def write_tables(self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        from nearkin.io.formats.arrow.writer import IpcSettings, decode_dictionaries, write_ipc

        write_ipc(stream, IpcSettings(), decode_dictionaries(schema), tables)

    @override
    def write_kept_tables(
        self, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table], source: Table, runner: TaskRunner
    ) -> None:
        from nearkin.io.formats.arrow.writer import choose_ipc_settings, write_ipc

        settings = source.output_settings.get(self.name) or choose_ipc_settings(source, runner)
        write_ipc(stream, settings, schema, tables)

    @override
    def build_mirror_metadata(
        self, files: Sequence[Location], members: Sequence[str], selection: bytes
    ) -> dict[str, bytes]:
        from nearkin.io.formats.arrow import hugging_face

        return hugging_face.build_mirror_metadata(files, members, selection)

    @override
    def check_schema(self, schema: pa.Schema, source: Table, output_name: str, runner: TaskRunner) -> None:
        from nearkin.io.formats.arrow.writer import choose_ipc_settings

        allows_stream = not output_name.lower().endswith(FEATHER_EXTENSION)
        source.output_settings[self.name] = choose_ipc_settings(source, runner, allows_stream=allows_stream)
