"""Writing Arrow IPC files and streams. A file, unlike a stream, has one dictionary for all batches of a field."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.errors import DataError
from nearkin.io.formats.arrow.reader import ArrowReader
from nearkin.io.formats.reader import TaskRunner
from nearkin.io.table import Table
from nearkin.records.nested import (
    contains_type,
    convert_array,
    convert_column,
    convert_table,
    get_children,
    iterate_arrays,
    map_schema,
    map_type,
    replace_children,
    to_plain_type,
    widen_dictionary_index,
)

type ArrayPath = tuple[int, ...]  # a column's index, then child indices


class IpcSettings(NamedTuple):
    """How an Arrow IPC output is written.

    Attributes:
        is_stream: Whether to write the stream format instead of the file format.
        codec: The compression codec, if any.
        footer_metadata: The custom metadata for the footer of the file format.
        dictionaries: The merged dictionary of each field whose batches may have different dictionaries, by path.
    """

    is_stream: bool = False
    codec: str | None = None
    footer_metadata: Mapping[bytes, bytes] | None = None
    dictionaries: Mapping[ArrayPath, pa.Array] = {}


def choose_ipc_settings(table: Table, runner: TaskRunner, *, allows_stream: bool = True) -> IpcSettings:
    """Return the settings for the kept rows of `table`. This may read all of its dictionary-encoded columns.

    The IPC streaming format is selected only if `allows_stream` and every input file has that format.
    """
    file_readers = (reader.get_file_reader() for reader in table.readers)
    files = [file for file in file_readers if isinstance(file, ArrowReader)]
    is_all_ipc = len(files) == len(table.readers)
    codec = files[0].read_codec() if files else None
    if is_all_ipc and allows_stream and all(file.is_stream for file in files):
        return IpcSettings(is_stream=True, codec=codec)
    if is_all_ipc and len(files) == 1 and not files[0].is_stream:
        return IpcSettings(codec=codec, footer_metadata=files[0].footer_metadata)

    def has_dictionary(_: pa.DataType, target: pa.DataType) -> bool:
        return contains_type(target, pa.types.is_dictionary)

    schema = table.unify_schemas(runner, as_text=False).schema
    columns = table.scan_columns(has_dictionary, runner, as_text=False)
    converted = ((index, convert_column(column, schema.types[index])) for _, index, column in columns)
    return IpcSettings(codec=codec, dictionaries=merge_dictionaries(converted, schema))


def merge_dictionaries(columns: Iterable[tuple[int, pa.ChunkedArray]], schema: pa.Schema) -> dict[ArrayPath, pa.Array]:
    """Return the union of the dictionaries at each path. `columns` has parts of the columns of `schema`, by index."""
    dictionaries: dict[ArrayPath, list[pa.Array]] = {}
    ordered_paths = set()
    for index, column in columns:
        nested_arrays = (
            path_and_array for chunk in column.chunks for path_and_array in iterate_arrays(chunk, (index,))
        )
        for path, array in nested_arrays:
            if pa.types.is_dictionary(array.type):
                values = convert_array(array.dictionary, map_type(array.type, to_plain_type))
                if path not in dictionaries or not values.equals(dictionaries[path][-1]):
                    dictionaries.setdefault(path, []).append(values)
                if array.type.ordered:
                    ordered_paths.add(path)
    merged = {path: pa.chunked_array(parts).unique() for path, parts in dictionaries.items()}
    for path in ordered_paths:
        if any((np.diff(_find_dictionary_indices(part, merged[path])) < 0).any() for part in dictionaries[path]):
            raise DataError(
                f"The inputs order the categories of {schema.names[path[0]]!r} differently, and an Arrow file has "
                "one order. Write to a directory, which keeps each input's types."
            )
    return merged


def write_ipc(stream: pa.NativeFile, settings: IpcSettings, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Write `tables`, converted to `schema`, to `stream`. Index types are widened to fit `settings.dictionaries`."""
    options = pa.ipc.IpcWriteOptions(compression=settings.codec, use_threads=False)
    for index in {path[0] for path in settings.dictionaries}:
        value_count = max(len(values) for path, values in settings.dictionaries.items() if path[0] == index)
        data_type = map_type(schema.types[index], partial(widen_dictionary_index, value_count=value_count))
        schema = schema.set(index, schema.field(index).with_type(data_type))
    if settings.is_stream:
        writer = pa.ipc.new_stream(stream, schema, options=options)
    else:
        writer = pa.ipc.new_file(stream, schema, options=options, metadata=settings.footer_metadata)
    with writer:
        for batch in (batch for table in tables for batch in convert_table(table, schema).to_batches()):
            columns = [
                _reencode_dictionaries(column, (index,), settings.dictionaries)
                for index, column in enumerate(batch.columns)
            ]
            writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema))


def decode_dictionaries(schema: pa.Schema) -> pa.Schema:
    """Return `schema` without dictionary encoding, for batches whose dictionaries are not known in advance."""
    return map_schema(
        schema, lambda data_type: to_plain_type(data_type) if pa.types.is_dictionary(data_type) else data_type
    )


def _find_dictionary_indices(values: pa.Array, dictionary: pa.Array) -> pa.Array:
    """Return the index in `dictionary` of each of `values`."""
    import pyarrow.compute as pc

    return pc.index_in(convert_array(values, dictionary.type), dictionary)


def _reencode_dictionaries(array: pa.Array, path: ArrayPath, dictionaries: Mapping[ArrayPath, pa.Array]) -> pa.Array:
    """Return `array`, which is at `path`, encoded with `dictionaries`."""
    if path in dictionaries:
        indices = (
            _find_dictionary_indices(array.dictionary, dictionaries[path])
            .take(array.indices)
            .cast(array.type.index_type)
        )
        values = convert_array(dictionaries[path], array.type.value_type)
        return pa.DictionaryArray.from_arrays(indices, values, ordered=array.type.ordered)
    if not any(dictionary_path[: len(path)] == path for dictionary_path in dictionaries):
        return array
    children = [
        _reencode_dictionaries(child, (*path, index), dictionaries) for index, child in enumerate(get_children(array))
    ]
    if isinstance(array.type, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(array.type, children[0])
    if pa.types.is_run_end_encoded(array.type):
        children.insert(0, array.run_ends)
    return replace_children(array, children, array.type)
