"""Opening a command's inputs and outputs, which are checked before any row is read, and writing its results."""

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.cli.grouped_table import GroupedInputTable
from nearkin.cli.input_table import InputTable
from nearkin.cli.request import CommandRequest, KeptOutputs
from nearkin.cli.settings import RightInputOptions
from nearkin.errors import OptionError
from nearkin.io.formats.mask import KeepMaskCursor
from nearkin.io.formats.reader import Reader
from nearkin.io.formats.registry import format_extensions
from nearkin.io.output.checks import check_lossless_output, check_mirror
from nearkin.io.output.kept_rows import choose_stream_format, collect_mirror_metadata, write_kept_rows, write_mirror
from nearkin.io.output.results import check_result_columns, write_result_tables
from nearkin.io.output.staging import Outputs, is_directory_output
from nearkin.io.output.streams import is_standard_output
from nearkin.io.storage.locations import STANDARD_STREAM, Location, compute_relative_paths
from nearkin.io.storage.temporary import remove_abandoned_directories
from nearkin.io.storage.uris import redact_uri
from nearkin.io.storage.versions import check_unchanged
from nearkin.metrics import Measure
from nearkin.records.arrow import convert_strings_to_arrow, to_arrow
from nearkin.records.ragged_array import split_by_count
from nearkin.runtime.checkpoints import create_work_root, get_work_root
from nearkin.runtime.engine import Engine
from nearkin.runtime.local_engine import LocalEngine
from nearkin.types import Array

# Limits of one batch of a result table. The byte limit counts the --show columns.
MAX_BATCH_ROWS = 1 << 18
MAX_BATCH_BYTES = 1 << 25
BAD_ROWS_SCHEMA = pa.schema({"file": pa.string(), "line": pa.int64(), "problem": pa.string(), "content": pa.string()})


class RowSelection(NamedTuple):
    """A result column that refers to input rows, and is written as their ids.

    Attributes:
        table: The input table.
        row_indices: The row of `table` for each row of the result.
        prefix: The prefix for the names of these rows' --show columns.
    """

    table: InputTable
    row_indices: Array
    prefix: str = ""


class DictionaryColumn:
    """A dictionary-encoded result column, whose row `i` is `dictionary[indices[i]]`."""

    def __init__(self, dictionary: list[str], indices: Array) -> None:
        self.dictionary = convert_strings_to_arrow(dictionary)
        self.indices = indices


type ResultColumn = RowSelection | DictionaryColumn | Array


class CommandIO(NamedTuple):
    """The one or two open input `tables` of a command, and its staged `outputs`."""

    tables: list[InputTable]
    outputs: Outputs


@contextlib.contextmanager
def prepare_io(
    request: CommandRequest,
    measure: Measure | None,
    result_names: Sequence[str | None],
    kept: KeptOutputs | None = None,
    priority_column: str | None = None,
    other_inputs: Sequence[Location] = (),
) -> Iterator[CommandIO]:
    """Open the input tables of `request`, and check and stage its outputs.

    If the context exits without an error, the bad rows are written and all outputs are published.

    Args:
        request: The command's arguments.
        measure: The measure under which the records are read, if it is known.
        result_names: The paths of the result tables. None stands for one that was not requested.
        kept: The outputs for the kept rows, if the command keeps rows.
        priority_column: The column of the first table that --keep names.
        other_inputs: Files besides the input tables that no output may overwrite.

    Yields:
        The tables and the outputs.
    """
    bad_rows_name = request.input_options.bad_rows
    get_spool_directory = partial(create_work_root, request.options.work_dir)
    table_names = [*result_names, bad_rows_name]
    _check_request(request, [*(kept or ()), *table_names])
    logging.getLogger("nearkin").disabled = request.input_options.quiet
    remove_abandoned_directories(get_work_root(request.options.work_dir))
    with contextlib.ExitStack() as resources:
        stores_previews = kept is not None and not request.input_options.quiet
        tables = _open_tables(request, measure, priority_column, get_spool_directory, resources, stores_previews)
        if kept is not None and len(tables) > 1:
            tables[0].check_separate_from(tables[1], "--against")
        kept_rows_name, kept_vectors_name = kept or KeptOutputs()
        mirror_members = None
        if kept_rows_name is not None and is_directory_output(kept_rows_name):
            mirror_members = _list_mirror_members(tables[0], kept_rows_name)
        targets = [(kept_rows_name, mirror_members), (kept_vectors_name, None), *((name, None) for name in table_names)]
        requested_targets = [(name, members) for name, members in targets if name is not None]
        input_locations = [*(location for table in tables for location in table.locations), *other_inputs]
        check_inputs = partial(_check_inputs_unchanged, tables, input_locations)
        outputs = resources.enter_context(
            Outputs(requested_targets, input_locations, get_spool_directory, request.report, check_inputs)
        )
        _check_formats(outputs, tables[0], None if mirror_members else kept_rows_name, kept_vectors_name, table_names)
        if mirror_members:
            check_mirror(tables[0].table)
        _check_copied_columns(outputs, result_names, tables)
        yield CommandIO(tables, outputs)
        if bad_rows_name is not None:
            _write_bad_rows(outputs, bad_rows_name, tables)


def write_results(outputs: Outputs, output_name: str, **columns: ResultColumn) -> None:
    """Write `columns` to `output_name`, followed by the --show columns of each `RowSelection` among them."""
    selections = [column for column in columns.values() if isinstance(column, RowSelection)]
    first_selection = selections[0]
    shown_names = dict.fromkeys(first_selection.table.input_options.show)
    shown_columns = list(itertools.product(shown_names, selections))

    def build_batch(row_slice: slice) -> pa.Table:
        """Return the rows `row_slice` of the result."""
        arrays = {name: _slice_column(column, row_slice) for name, column in columns.items()}
        for name, selection in shown_columns:
            unique_name = selection.prefix + name
            while unique_name in arrays:
                unique_name += "_"
            arrays[unique_name] = selection.table.get_column(name).take(selection.row_indices[row_slice])
        return pa.Table.from_arrays(list(arrays.values()), list(arrays))

    bytes_per_row = sum(selection.table.get_column(name).bytes_per_row for name, selection in shown_columns)
    batch_size = min(MAX_BATCH_ROWS, MAX_BATCH_BYTES // (bytes_per_row + 1) + 1)
    batches = map(build_batch, split_by_count(len(first_selection.row_indices), batch_size))
    write_result_tables(outputs, output_name, build_batch(slice(0)).schema, batches, first_selection.table.notes)


def write_kept_outputs(outputs: Outputs, kept: KeptOutputs, left: InputTable, keep_mask: Array, engine: Engine) -> None:
    """Copy the rows and the vectors of `left` that `keep_mask` selects to the outputs that `kept` names."""
    for output_name, table in ((kept.rows, left.table), (kept.vectors, left.record_table)):
        if output_name is None:
            continue
        if is_directory_output(output_name):
            write_mirror(outputs, output_name, table, keep_mask, engine)
            for member, content in _build_metadata(left, np.packbits(keep_mask).tobytes()).items():
                with outputs.open(output_name, member) as stream:
                    stream.write(content)
            continue
        file_format = outputs.get_format(output_name)
        if file_format is None:  # A stream has no extension.
            file_format = choose_stream_format(table) if table is left.table else table.readers[0].location.get_format()
        with outputs.open(output_name) as stream:
            cursor = KeepMaskCursor(keep_mask, engine.start_progress("Writing", len(keep_mask)))
            write_kept_rows(stream, file_format, table, cursor, engine)


def _open_tables(
    request: CommandRequest,
    measure: Measure | None,
    priority_column: str | None,
    get_spool_directory: Callable[[], Path],
    resources: contextlib.ExitStack,
    stores_previews: bool,
) -> list[InputTable]:
    """Open the one or two tables of `request`, and register their cleanup with `resources`."""
    tables = []
    for paths, input_options, flag_prefix, keep_column in (
        (request.inputs, request.input_options, "--", priority_column),
        (request.right_inputs, request.right_input_options, "--right-", None),
    ):
        if paths:
            table_class = InputTable if input_options.group_by is None else GroupedInputTable
            table = table_class(
                paths,
                input_options,
                measure,
                get_spool_directory,
                flag_prefix,
                keep_column,
                stores_previews=stores_previews,
            )
            resources.enter_context(table.resources)
            tables.append(table)
    return tables


def _slice_column(column: ResultColumn, row_slice: slice) -> pa.Array:
    """Return the values to write for the rows `row_slice` of `column`."""
    if isinstance(column, DictionaryColumn):
        return column.dictionary.take(to_arrow(column.indices[row_slice]))
    if isinstance(column, RowSelection):
        return column.table.get_ids(column.row_indices[row_slice])
    return to_arrow(column[row_slice])


def _build_metadata(table: InputTable, packed_keep_mask: bytes) -> dict[str, bytes]:
    """Return the content of each metadata file in the mirror of `table`, by relative path. With --files, none."""
    return {} if table.input_options.files else collect_mirror_metadata(table.files, packed_keep_mask)


def _list_mirror_members(table: InputTable, output_directory: str) -> list[str]:
    """Return the relative paths of the files that mirror `table`. Raise OptionError if it has a stream."""
    if not all(file.fingerprint for file in table.files):
        raise OptionError(
            f"{redact_uri(output_directory)} would mirror the input files, but an input is a stream. "
            "Name an output file with an extension."
        )
    return [*compute_relative_paths(table.files), *_build_metadata(table, b"")]


def _check_request(request: CommandRequest, output_names: list[str | None]) -> None:
    """Raise OptionError if the options of `request` conflict with each other or with `output_names`."""
    if request.input_options.json and any(map(is_standard_output, [*output_names, request.report])):
        raise OptionError("--json and - would both write to standard output. Send the rows to a file.")
    if request.input_options.weight is not None and request.input_options.group_by is None:
        raise OptionError("--weight applies to the values of a group. Name the groups with --group-by.")
    if request.right_options != RightInputOptions() and not request.right_inputs:
        raise OptionError("The --right options describe a second table, and there is none.")
    if [*request.inputs, *request.right_inputs].count(STANDARD_STREAM) > 1:
        raise OptionError("Standard input can be only one of the inputs.")


def _check_inputs_unchanged(tables: list[InputTable], locations: list[Location]) -> None:
    """Raise DataError if a file at `locations` has changed. If `tables` are logs, appending is allowed."""
    # An active log grows continuously, and the rows that were read keep their numbers.
    is_log = any(reader.replaces_invalid_bytes for table in tables for reader in table.table.readers)
    check_unchanged(locations, allow_append=is_log)


def _check_formats(
    outputs: Outputs,
    left: InputTable,
    kept_rows_name: str | None,
    kept_vectors_name: str | None,
    table_names: Sequence[str | None],
) -> None:
    """Check that the format of each named output can store its content: rows or vectors of `left`, or a table."""
    for name in filter(None, table_names):
        file_format = outputs.get_format(name)
        if file_format is not None and not file_format.supports_tables:
            extensions = format_extensions(lambda candidate: candidate.supports_tables)
            raise OptionError(f"{redact_uri(name)} would hold a table, not a matrix or lines. Use {extensions}.")
    if kept_rows_name is not None:
        check_lossless_output(outputs.get_format(kept_rows_name), left.table, redact_uri(kept_rows_name))
    if kept_vectors_name is None:
        return
    vector_format = outputs.get_format(kept_vectors_name)
    is_matrix = kept_vectors_name != STANDARD_STREAM and (vector_format is None or vector_format.is_matrix)
    if left.input_options.vectors is None or not is_matrix:
        extensions = format_extensions(lambda candidate: candidate.is_matrix)
        raise OptionError(f"--kept-vectors takes a {extensions} file, for the kept rows of --vectors.")


def _check_copied_columns(outputs: Outputs, result_names: Sequence[str | None], tables: list[InputTable]) -> None:
    """Check that each output in `result_names` can store the --id and --show columns of `tables`."""
    for output_name, table in itertools.product(filter(None, result_names), tables):
        column_names = [name for name in (table.input_options.id, *table.input_options.show) if name is not None]
        check_result_columns(outputs, output_name, table.table, column_names, LocalEngine(1))


def _write_bad_rows(outputs: Outputs, output_name: str, tables: list[InputTable]) -> None:
    """Write the rows that the readers of `tables` skipped to `output_name`."""
    readers = [reader for table in tables for reader in table.table.readers if reader.bad_rows]
    write_result_tables(outputs, output_name, BAD_ROWS_SCHEMA, map(_build_bad_rows_table, readers), tables[0].notes)


def _build_bad_rows_table(reader: Reader) -> pa.Table:
    """Return the rows that `reader` skipped, in file order."""
    rows = [(*reader.locate_bad_row(line), *reader.bad_rows[line]) for line in sorted(reader.bad_rows)]
    columns = list(map(list, zip(*rows, strict=True)))
    return pa.table(columns, schema=BAD_ROWS_SCHEMA)
