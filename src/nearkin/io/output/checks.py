"""Checking, before a job runs, that an output can hold every value of a table exactly."""

import pyarrow as pa

from nearkin.errors import DataError
from nearkin.io.formats.base import FileFormat
from nearkin.io.formats.reader import TaskRunner
from nearkin.io.formats.registry import format_extensions
from nearkin.io.formats.writing import check_column_names
from nearkin.io.output.kept_rows import choose_stream_format, fill_blank_names
from nearkin.io.table import Table
from nearkin.records.nested import contains_type, convert_column
from nearkin.runtime.threads import ThreadPool


def check_lossless_output(file_format: FileFormat | None, table: Table, name: str) -> None:
    """Check that the output `name` can store the rows of `table` exactly.

    Args:
        file_format: The output's format, or None if `name` has no extension.
        table: The input table.
        name: The output's name, for messages.

    Raises:
        DataError: The format cannot store a column's name, its type or one of its values.
    """
    if file_format is None:
        file_format = choose_stream_format(table)
    else:
        file_format.check_source(table, name)
    if file_format.can_copy_rows(table):
        return
    with ThreadPool(1) as runner:
        schema = _infer_schema(table, runner, as_text=file_format.stores_strings)
        _check_values(file_format, schema, table, runner)
        schema = fill_blank_names(file_format, table, schema)
        check_column_names(file_format, schema)
        try:
            file_format.check_schema(schema, table, name, runner)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{name} cannot hold the inputs' types: {error}. Write to a directory.") from None


def check_mirror(table: Table) -> None:
    """Raise DataError if a file of `table` cannot be written again in its own format."""
    with ThreadPool(1) as runner:
        for reader in table.readers:
            if reader.format is not None:
                reader.format.check_mirror(reader.get_file_reader(), runner)


def _infer_schema(table: Table, runner: TaskRunner, *, as_text: bool) -> pa.Schema:
    """Return the unified schema of `table`, without the malformed rows that the job would skip."""
    try:
        return table.unify_schemas(runner, as_text=as_text).schema
    except DataError:
        if not table.readers[0].skips_bad_rows:
            raise
    for _ in table.read_columns(table.checked_columns, runner):  # records the malformed rows
        pass
    return table.unify_schemas(runner, as_text=as_text).schema


def _check_values(file_format: FileFormat, schema: pa.Schema, table: Table, runner: TaskRunner) -> None:
    """Raise DataError if a value would change in `file_format`. Only columns for which that is possible are read."""
    if not file_format.has_schema:
        for field in schema:
            _check_text_form(field)

    def can_change(source: pa.DataType, target: pa.DataType) -> bool:
        is_narrowed = source != target and contains_type(source, _has_limited_range)
        return is_narrowed or file_format.get_stored_type(target) != target

    for reader, index, column in table.scan_columns(can_change, runner, as_text=file_format.stores_strings):
        field = schema.field(index)
        stored_type = file_format.get_stored_type(field.type)
        try:
            convert_column(convert_column(column, field.type), stored_type)
        except pa.ArrowInvalid as error:
            raise DataError(
                f"{reader.location}: column {field.name!r} ({column.type}) has a value that {stored_type} in a "
                f".{file_format.name} output cannot hold: {error}. "
                "Write to a directory, which keeps each input's types."
            ) from None


def _check_text_form(field: pa.Field) -> None:
    """Raise DataError if the values of `field` have no unambiguous representation in a format without a schema."""
    if contains_type(field.type, _has_duplicate_names):
        problem = "two fields with the same name"
    elif contains_type(field.type, _has_unknown_time_zone):
        problem = "an unknown time zone"
    else:
        return
    extensions = format_extensions(lambda file_format: file_format.has_schema)
    raise DataError(f"Column {field.name!r} ({field.type}) has {problem}. Write {extensions}.")


def _has_duplicate_names(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a struct with two fields of the same name."""
    return bool(pa.types.is_struct(data_type) and len(set(data_type.names)) < data_type.num_fields)


def _has_unknown_time_zone(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a timestamp whose time zone cannot be resolved."""
    try:
        if pa.types.is_timestamp(data_type) and data_type.tz:
            pa.lib.string_to_tzinfo(data_type.tz)
    except pa.ArrowException, KeyError, ValueError:
        return True
    return False


def _has_limited_range(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is an integer or temporal type, whose values can overflow in a conversion."""
    return bool(pa.types.is_integer(data_type) or pa.types.is_temporal(data_type))
