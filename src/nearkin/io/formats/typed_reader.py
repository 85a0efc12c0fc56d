"""The base class of readers whose source has an Arrow schema."""

from collections.abc import Iterable, Iterator
from typing import override

import pyarrow as pa

from nearkin.io.formats.reader import Reader, TaskRunner
from nearkin.records.arrow import is_string
from nearkin.records.nested import is_encoded, is_list


class TypedReader(Reader):
    """A reader of a source that stores an Arrow schema.

    A subclass implements `read_columns`. Its constructor calls `set_schema` and sets `estimated_row_count`.

    Attributes:
        schema: The schema of the source.
    """

    def set_schema(self, schema: pa.Schema) -> None:
        """Store `schema`, and derive the lists of column names and `nested_fields` from it."""
        self.schema = schema
        self.column_names = schema.names
        self.record_column_names = [field.name for field in schema if _can_hold_records(field.type)]
        self.list_column_names = [
            field.name for field in schema if is_list(getattr(field.type, "storage_type", field.type))
        ]
        self.nested_fields = {
            ".".join(path): path for path in _iterate_field_paths(schema) if ".".join(path) not in self.column_names
        }

    @override
    def read_schema(self, runner: TaskRunner, *, as_text: bool) -> pa.Schema:
        return self.schema


def _can_hold_records(data_type: pa.DataType) -> bool:
    """Return whether `data_type` holds strings or lists, directly or in an encoded array."""
    value_type = data_type.value_type if is_encoded(data_type) else data_type
    return is_string(value_type) or is_list(value_type)


def _iterate_field_paths(fields: Iterable[pa.Field], parent_path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield the path of each of `fields` and of their struct members, depth first, prefixed with `parent_path`."""
    for field in fields:
        path = (*parent_path, field.name)
        yield path
        if pa.types.is_struct(field.type):
            yield from _iterate_field_paths(field.type, path)
