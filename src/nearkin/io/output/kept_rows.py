"""Writing the kept rows of a table unchanged: as one file, or as a mirror with one file for each input file."""

import itertools
import shutil
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

from nearkin.io.formats.base import FileFormat
from nearkin.io.formats.documents import DocumentReader
from nearkin.io.formats.headers import generate_names
from nearkin.io.formats.mask import KeepMaskCursor
from nearkin.io.formats.reader import TaskRunner
from nearkin.io.formats.registry import get_format
from nearkin.io.formats.writing import guard_write
from nearkin.io.output.pandas_index import store_range_index
from nearkin.io.output.staging import Outputs
from nearkin.io.storage.locations import Location, compute_relative_paths, group_by_format
from nearkin.io.table import Table
from nearkin.records.arrow import mask_to_arrow
from nearkin.records.nested import convert_table, map_schema, to_selectable_type
from nearkin.runtime.engine import Engine
from nearkin.runtime.threads import ThreadPool
from nearkin.types import Array

FALLBACK_STREAM_FORMAT = "jsonl"


def choose_stream_format(table: Table) -> FileFormat:
    """Return the format of the kept rows of `table` in an output that has no extension."""
    input_format = table.readers[0].format
    is_uniform = all(reader.location.format == table.readers[0].location.format for reader in table.readers)
    if is_uniform and input_format is not None and input_format.is_text:
        return input_format
    return get_format(FALLBACK_STREAM_FORMAT)


def fill_blank_names(file_format: FileFormat, table: Table, schema: pa.Schema) -> pa.Schema:
    """Return `schema` with generated names for the blank header cells of `table`, if `file_format` needs names."""
    if not file_format.requires_unique_names or all(reader.header is None for reader in table.readers):
        return schema
    for index, name in enumerate(generate_names(len(schema))):
        if not schema.field(index).name.strip():
            unique_name = name
            while unique_name in schema.names:
                unique_name += "_"
            schema = schema.set(index, schema.field(index).with_name(unique_name))
    return schema


def write_kept_rows(
    stream: pa.NativeFile, file_format: FileFormat, table: Table, mask: KeepMaskCursor, runner: TaskRunner
) -> None:
    """Write the rows of `table` that `mask` selects as one file."""
    if file_format.can_copy_rows(table):
        file_format.copy_rows(stream, table, mask)
    else:
        _write_converted(stream, file_format, table, mask, runner)
    mask.check_consumed()


def write_mirror(outputs: Outputs, name: str, table: Table, keep: Array, engine: Engine) -> None:
    """Write the kept rows of each file of `table`, in its own format, to the directory `name`. A file is one task."""
    advance = engine.start_progress("Writing", len(keep))
    if table.document_reader is not None:
        _copy_documents(outputs, name, table.document_reader, keep, engine, advance)
        return
    members = compute_relative_paths([reader.location for reader in table.readers])
    offsets = [0, *itertools.accumulate(table.row_counts)]

    def write_file(index: int) -> None:
        reader = table.readers[index].get_file_reader()
        mask = KeepMaskCursor(keep[offsets[index] : offsets[index + 1]], advance)
        with outputs.open(name, members[index]) as stream, ThreadPool(1) as runner:
            write_kept_rows(stream, reader.location.get_format(), Table([reader]), mask, runner)

    engine.run(write_file, range(len(table.readers)))


def collect_mirror_metadata(files: Sequence[Location], selection: bytes) -> dict[str, bytes]:
    """Return the metadata files, by relative path, of a mirror of `files`. `selection` identifies the kept rows."""
    member_by_name = {file.name: member for file, member in zip(files, compute_relative_paths(files), strict=True)}
    metadata: dict[str, bytes] = {}
    for file_format, group in group_by_format(files).items():
        metadata |= file_format.build_mirror_metadata(group, [member_by_name[file.name] for file in group], selection)
    return metadata


def _copy_documents(
    outputs: Outputs,
    name: str,
    documents: DocumentReader,
    keep: Array,
    engine: Engine,
    advance: Callable[[float], None],
) -> None:
    """Copy the files of `documents` that `keep` selects to the output directory `name`, byte for byte."""
    members = compute_relative_paths(documents.files)

    def copy_file(index: int) -> None:
        with outputs.open(name, members[index], compress=False) as stream, documents.files[index].open() as file:
            shutil.copyfileobj(file, stream)
        advance(1)

    engine.run(copy_file, itertools.compress(documents.valid_file_indices, keep))


def _write_converted(
    stream: pa.NativeFile, file_format: FileFormat, table: Table, mask: KeepMaskCursor, runner: TaskRunner
) -> None:
    """Write the rows of `table` that `mask` selects to `stream`, converting them through Arrow tables."""
    batches: Iterable[pa.Table]
    schema, batches = table.read_all_columns(runner, as_text=file_format.stores_strings)
    if file_format.has_schema:
        source_schemas = [source.schema for source in table.unify_schemas(runner, as_text=False).sources]
        row_counts = table.row_counts if len(table.readers) > 1 else [len(mask)]
        schema, batches = store_range_index(schema, batches, source_schemas, row_counts)
    named_schema = fill_blank_names(file_format, table, schema)
    if named_schema.names != schema.names:
        schema = named_schema
        batches = (pa.Table.from_arrays(batch.columns, schema=named_schema) for batch in batches)
    kept_batches = (_filter_rows(batch, mask.take_flags(len(batch))) for batch in batches)
    with guard_write(file_format, schema):
        file_format.write_kept_tables(stream, schema, kept_batches, table, runner)


def _filter_rows(table: pa.Table, mask: Array) -> pa.Table:
    """Return the rows of `table` where `mask` is true, also for column types that Arrow cannot filter directly."""
    selectable = convert_table(table, map_schema(table.schema, to_selectable_type))
    return convert_table(selectable.filter(mask_to_arrow(mask)), table.schema)
