"""Writing Parquet files, with the storage settings of the inputs where those are Parquet too."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from nearkin.io.formats.parquet.int96 import has_int64_timestamps
from nearkin.io.formats.parquet.reader import ParquetReader
from nearkin.io.formats.reader import Reader
from nearkin.records.nested import convert_table, map_schema, map_type, to_selectable_type, widen_dictionary_index

ROW_GROUP_BYTES = 1 << 25
MAX_DICTIONARY_VALUES = 1 << 31
DEFAULT_CODEC = "SNAPPY"
_ARROW_SCHEMA_KEY = b"ARROW:schema"
# Keys of file metadata that describe the input's encoding, which the output does not share.
_ENCODING_KEYS = (_ARROW_SCHEMA_KEY, b"content_defined_chunking")


class ParquetSettings(NamedTuple):
    """How a Parquet output is written.

    Attributes:
        codecs: The compression codec of each leaf column, by its dotted path.
        uses_int96: Whether timestamps are written as INT96.
        has_utc_times: Whether TIME columns are marked as adjusted to UTC.
        data_page_version: "1.0" or "2.0".
        footer_metadata: Key-value metadata to write in addition to that of the schema.
        widens_dictionaries: Whether index types are widened, for row groups that combine several inputs' dictionaries.
    """

    codecs: Mapping[str, str] = {}
    uses_int96: bool = False
    has_utc_times: bool = False
    data_page_version: str = "2.0"
    footer_metadata: Mapping[bytes, bytes] = {}
    widens_dictionaries: bool = False


def choose_parquet_settings(readers: Sequence[Reader]) -> ParquetSettings:
    """Return the settings for the kept rows of `readers`, of which any number may read Parquet."""
    file_readers = (reader.get_file_reader() for reader in readers)
    files = [file for file in file_readers if isinstance(file, ParquetReader)]
    settings = ParquetSettings()
    if files:
        settings = _infer_settings([file.metadata for file in files], [file.schema for file in files])
    return settings._replace(
        uses_int96=settings.uses_int96 and len(files) == len(readers),
        widens_dictionaries=len(readers) > 1,
    )


def _infer_settings(footers: Sequence[pq.FileMetaData], schemas: Sequence[pa.Schema]) -> ParquetSettings:
    """Return the settings of the files with `footers` and `schemas`. The first file decides where codecs differ."""
    codecs: dict[str, str] = {}
    for row_group in (footer.row_group(0) for footer in footers if footer.num_row_groups):
        for chunk in map(row_group.column, range(row_group.num_columns)):
            codec = "NONE" if chunk.compression == "UNCOMPRESSED" else chunk.compression
            codecs.setdefault(chunk.path_in_schema, codec)
    has_int96 = any(leaf.physical_type == "INT96" for footer in footers for leaf in footer.schema)
    logical_types = [leaf.logical_type for footer in footers for leaf in footer.schema]
    time_types = [logical_type for logical_type in logical_types if logical_type.type == "TIME"]
    utc_flags = {json.loads(time_type.to_json())["isAdjustedToUTC"] for time_type in time_types}
    footer_metadata = {
        key: value
        for key, value in (footers[0].metadata or {}).items()
        if key not in _ENCODING_KEYS
        and key not in (schemas[0].metadata or {})
        and all((footer.metadata or {}).get(key) == value for footer in footers)
    }
    return ParquetSettings(
        codecs=codecs,
        uses_int96=has_int96 and not any(map(has_int64_timestamps, footers)),  # Arrow's option covers all columns
        has_utc_times=utc_flags == {True},
        data_page_version="1.0" if footers[0].format_version == "1.0" else "2.0",
        footer_metadata=footer_metadata,
    )


def write_parquet(
    stream: pa.NativeFile, settings: ParquetSettings, schema: pa.Schema, tables: Iterable[pa.Table]
) -> None:
    """Write `tables`, converted to `schema`, to `stream` with `settings`, in row groups of about ROW_GROUP_BYTES."""
    schema = map_schema(schema, _to_parquet_type)
    if settings.widens_dictionaries:
        schema = map_schema(schema, partial(widen_dictionary_index, value_count=MAX_DICTIONARY_VALUES))
    footer_metadata = dict(settings.footer_metadata)
    written_schema = map_schema(schema, _replace_nested_views)
    if written_schema != schema:
        footer_metadata[_ARROW_SCHEMA_KEY] = base64.b64encode(schema.serialize())  # so that readers restore the views
        schema = written_schema
    with pq.ParquetWriter(
        stream,
        schema,
        compression=_choose_codecs(settings.codecs, schema),
        use_deprecated_int96_timestamps=settings.uses_int96,
        data_page_version=settings.data_page_version,
        write_time_adjusted_to_utc=settings.has_utc_times,
        write_page_checksum=True,
    ) as writer:
        pending_tables = []
        pending_bytes = 0
        for table in tables:
            pending_tables.append(convert_table(table, schema))
            pending_bytes += pending_tables[-1].nbytes
            if pending_bytes >= ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(pending_tables))
                pending_tables = []
                pending_bytes = 0
        if pending_tables:
            writer.write_table(pa.concat_tables(pending_tables))
        if footer_metadata:
            writer.add_key_value_metadata(footer_metadata)


def to_milliseconds(data_type: pa.DataType) -> pa.DataType:
    """Return `data_type` in milliseconds if it is a timestamp in seconds, which Parquet lacks. For `map_type`."""
    is_seconds = pa.types.is_timestamp(data_type) and data_type.unit == "s"
    return pa.timestamp("ms", data_type.tz) if is_seconds else data_type


def _to_parquet_type(data_type: pa.DataType) -> pa.DataType:
    """Return a substitute for `data_type` if Parquet stores it only in another layout. For `map_type`."""
    if pa.types.is_struct(data_type) and not data_type.num_fields:
        return pa.map_(pa.string(), pa.string())
    if pa.types.is_dictionary(data_type):
        return map_type(data_type, to_selectable_type)
    return data_type.value_type if pa.types.is_run_end_encoded(data_type) else data_type


def _replace_nested_views(data_type: pa.DataType) -> pa.DataType:
    """Return `data_type` without nested view types, which Arrow's Parquet writer cannot slice. For `map_type`."""
    return map_type(data_type, to_selectable_type) if data_type.num_fields else data_type


def _choose_codecs(codecs: Mapping[str, str], schema: pa.Schema) -> str | dict[str, str]:
    """Return the `compression` argument. Writers name the levels of a list differently, so leaf paths can differ."""
    first_codec = next(iter(codecs.values()), DEFAULT_CODEC)
    if len(set(codecs.values())) <= 1:
        return first_codec
    codecs_by_column = {path.partition(".")[0]: codec for path, codec in codecs.items()}
    empty_file = pa.BufferOutputStream()
    pq.ParquetWriter(empty_file, schema).close()
    return {
        leaf.path: codecs.get(leaf.path) or codecs_by_column.get(leaf.path.partition(".")[0], first_codec)
        for leaf in pq.read_metadata(empty_file.getvalue()).schema
    }
