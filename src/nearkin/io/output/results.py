"""Writing a table of results, as opposed to kept rows."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from nearkin.errors import DataError, OptionError
from nearkin.io.formats.reader import TaskRunner, format_count, is_same_name
from nearkin.io.formats.registry import get_format
from nearkin.io.formats.writing import guard_write
from nearkin.io.output.staging import Outputs
from nearkin.io.storage.locations import STANDARD_STREAM
from nearkin.io.storage.uris import redact_uri
from nearkin.io.table import Table
from nearkin.io.values.cells import to_text_cells
from nearkin.io.values.formulas import escape_formulas, find_formulas
from nearkin.records.arrow import convert_strings_to_arrow, is_string, to_plain_array

DEFAULT_FORMAT = "csv"


def write_result_tables(
    outputs: Outputs, name: str, schema: pa.Schema, tables: Iterable[pa.Table], notes: list[str]
) -> None:
    """Write `tables` to the output `name`. In CSV and TSV, escape formulas and append their count to `notes`."""
    file_format = outputs.get_format(name) or get_format(DEFAULT_FORMAT)
    escaped_count = 0

    def escape_column(column: pa.Array) -> pa.Array:
        nonlocal escaped_count
        if not is_string(to_plain_array(column[:0]).type):
            return column
        cells = to_text_cells(column)
        formula_count = find_formulas(cells).true_count
        escaped_count += formula_count
        return escape_formulas(cells) if formula_count else cells

    if file_format.escapes_formulas:
        header = escape_column(convert_strings_to_arrow(schema.names)).to_pylist()
        schema = pa.schema([field.with_name(label) for field, label in zip(schema, header, strict=True)])
        batches = (batch for table in tables for batch in table.to_batches())
        tables = (pa.Table.from_arrays(list(map(escape_column, batch.columns)), header) for batch in batches)
    with outputs.open(name) as stream, guard_write(file_format, schema):
        file_format.write_tables(stream, schema, tables)
    if escaped_count:
        destination = "standard output" if name == STANDARD_STREAM else redact_uri(name)
        notes.append(
            f"Prefixed an apostrophe to {format_count(escaped_count, 'cell')} in {destination} "
            "that a spreadsheet would evaluate as a formula. Other formats hold the values unchanged."
        )


def check_result_columns(outputs: Outputs, name: str, table: Table, columns: Sequence[str], runner: TaskRunner) -> None:
    """Check that the output `name` can store the types of the `columns` of `table`.

    Only inputs with a schema are checked, since the types of the others are not known until they are read.

    Raises:
        OptionError: The output's format does not support the type of a column.
    """
    file_format = outputs.get_format(name) or get_format(DEFAULT_FORMAT)
    readers = [reader for reader in table.readers if columns and reader.has_schema]
    fields = (field for reader in readers for field in reader.read_schema(runner, as_text=False))
    for field in {field for field in fields if any(is_same_name(field.name, column) for column in columns)}:
        if is_string(field.type) or pa.types.is_integer(field.type):
            continue
        try:
            sample = pa.Table.from_arrays([to_plain_array(pa.nulls(1, field.type))], [field.name])
            file_format.write_tables(pa.BufferOutputStream(), sample.schema, [sample])
        except DataError, pa.ArrowException:
            raise OptionError(
                f"{redact_uri(name)} cannot hold column {field.name!r}, which has type {field.type}. "
                "Write the results as .arrow, or choose another column for --id or --show."
            ) from None
