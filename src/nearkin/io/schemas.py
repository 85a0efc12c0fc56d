"""Unifying the schemas of several files."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from nearkin.errors import DataError
from nearkin.io.formats.reader import DEFAULT_COLUMN, Reader, normalize_name
from nearkin.records.nested import convert_column
from nearkin.records.promotion import promote_fields

# Schema metadata that lists the columns and their types. Its readers trust it over the file's own schema.
COLUMN_LIST_KEYS = (b"org.apache.spark.sql.parquet.row.metadata", b"parquet.avro.schema", b"huggingface")


class SourceSchema(NamedTuple):
    """The schema of one file, and its mapping to the unified schema.

    Attributes:
        reader: The file's reader.
        schema: The file's schema.
        indices: For each column of `schema`, its index in the unified schema.
    """

    reader: Reader
    schema: pa.Schema
    indices: list[int]


class UnifiedSchema(NamedTuple):
    """The union of the columns of several files.

    Attributes:
        schema: All columns, each with a type that holds its values in every file.
        sources: The schema of each file.
    """

    schema: pa.Schema
    sources: list[SourceSchema]


def unify_schemas(readers: Sequence[Reader], schemas: Sequence[pa.Schema]) -> UnifiedSchema:
    """Return the union of the columns of `readers`. A name is spelled as in the first file that has it."""
    if not readers:
        return UnifiedSchema(pa.schema({DEFAULT_COLUMN: pa.string()}), [])
    renamed_schemas = _unify_spellings(schemas)
    unified = renamed_schemas[0]
    for reader, schema in zip(readers, renamed_schemas, strict=True):
        if not _have_equal_fields(unified, schema):
            try:
                unified = pa.schema(promote_fields(list(unified), list(schema)), unified.metadata)
            except pa.ArrowTypeError as error:
                raise DataError(
                    f"The inputs cannot share one output: {error} ({reader.location}). "
                    "Convert them to the same types, or write to a directory."
                ) from None
    if not unified.equals(schemas[0]):
        unified = drop_metadata(unified, COLUMN_LIST_KEYS)
    if any(unified.types[index] != data_type for index, data_type in enumerate(schemas[0].types)):
        unified = drop_metadata(unified, [b"pandas"])  # which would convert a column back to the first file's type
    sources = [
        SourceSchema(reader, schema, _find_indices(renamed.names, unified.names))
        for reader, schema, renamed in zip(readers, schemas, renamed_schemas, strict=True)
    ]
    return UnifiedSchema(unified, sources)


def conform_table(table: pa.Table, indices: list[int], schema: pa.Schema) -> pa.Table:
    """Return `table`, whose columns have `indices` in `schema`, with all the columns and types of `schema`."""
    columns_by_index = dict(zip(indices, table.columns, strict=True))
    columns = [
        convert_column(columns_by_index[index], data_type)
        if index in columns_by_index
        else pa.nulls(len(table), data_type)
        for index, data_type in enumerate(schema.types)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def drop_metadata(schema: pa.Schema, keys: Sequence[bytes]) -> pa.Schema:
    """Return `schema` without the metadata entries `keys`."""
    return pa.schema(list(schema), {key: value for key, value in (schema.metadata or {}).items() if key not in keys})


def _have_equal_fields(left: pa.Schema, right: pa.Schema) -> bool:
    """Return whether `left` and `right` have the same fields, including field metadata but not schema metadata."""
    return bool(left.remove_metadata().equals(right.remove_metadata(), check_metadata=True))


def _find_indices(names: list[str], unified_names: list[str]) -> list[int]:
    """Return the index in `unified_names` of each of `names`."""
    if names == unified_names:  # which may have duplicates
        return list(range(len(names)))
    indices = {name: index for index, name in enumerate(unified_names)}
    return [indices[name] for name in names]


def _unify_spellings(schemas: Sequence[pa.Schema]) -> list[pa.Schema]:
    """Rename the columns of `schemas` to their first spelling, except in a schema where two names would collide."""
    spellings: dict[str, str] = {}
    renamed_schemas = []
    for schema in schemas:
        names = [spellings.get(normalize_name(name), name) for name in schema.names]
        if len(set(names)) < len(set(schema.names)):
            names = schema.names
        fields = [field.with_name(name) for field, name in zip(schema, names, strict=True)]
        renamed_schemas.append(pa.schema(fields, schema.metadata))
        spellings = {normalize_name(name): name for name in schema.names} | spellings
    return renamed_schemas
