"""The implementation of the commands that use a stored index."""

import contextlib
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa

from nearkin.cli.input_table import InputTable
from nearkin.cli.request import CommandRequest, KeptOutputs
from nearkin.cli.settings import CliOptions
from nearkin.cli.summary import Summary
from nearkin.cli.terminal import escape_control_characters
from nearkin.cli.writing import CommandIO, RowSelection, prepare_io, write_results
from nearkin.errors import DataError, OptionError
from nearkin.index.storage.commits import check_index_directory
from nearkin.index.storage.manifest import MANIFEST_NAME, read_manifest
from nearkin.index.stored import Index
from nearkin.io.formats.reader import format_count
from nearkin.io.storage.locations import STANDARD_STREAM
from nearkin.io.storage.uris import URI_PATTERN
from nearkin.io.values.formulas import unescape_formulas
from nearkin.jobs.executors.index import IndexExecutor
from nearkin.options import check_count, get_result_options
from nearkin.records.arrow import is_string, to_numpy
from nearkin.runtime.local_engine import LocalEngine
from nearkin.segments.batch import EncodedBatch
from nearkin.types import Array


def add_rows(request: CommandRequest, index_directory: Path) -> None:
    """Add all input rows of `request` to the index in `index_directory`, which is created if necessary."""
    check_output_paths(index_directory, [request.input_options.bad_rows])
    with open_writable_index(request, index_directory) as index, open_files(request, index, []) as command_io:
        (table,) = command_io.tables
        records = read_records(request, table, index)
        index.add(records, read_ids(table, index))
        index.prepare_commit()
    line = f"Added {format_count(len(records), 'row')}. The index has {len(index):,}."
    metrics = {"added": len(records), "rows": len(index)}
    Summary(metrics, [line]).print_summary(request.input_options, request.options, [table])


def query_index(
    request: CommandRequest, index_directory: Path, output: str, threshold: float | None, budget: int | None
) -> None:
    """Write to `output` the matches of each input row in the index, as `Index.query` finds them."""
    if budget is not None:
        check_count("--budget", budget, minimum=0)
    index = _open_index(request, index_directory)
    with open_files(request, index, [output]) as command_io:
        (table,) = command_io.tables
        results = index.query(read_records(request, table, index), threshold=threshold, budget=budget)
        query_rows = RowSelection(table, np.repeat(np.arange(len(results)), list(map(len, results))), "left_")
        ids = np.concatenate([result.ids for result in results] or [np.empty(0, np.int64)])
        scores = np.concatenate([result.scores for result in results] or [np.empty(0)])
        write_results(command_io.outputs, output, left=query_rows, right=ids, score=scores)
    matched_count = sum(map(bool, results))
    exhausted_count = sum(result.status == "budget_exhausted" for result in results)
    line = f"{matched_count:,} of {format_count(len(results), 'row')} matched, in {format_count(len(ids), 'pair')}."
    if exhausted_count:
        line += f" --budget was exhausted for {format_count(exhausted_count, 'row')}."
    metrics = {"rows": len(results), "matched": matched_count, "pairs": len(ids), "budget_exhausted": exhausted_count}
    Summary(metrics, [line]).print_summary(request.input_options, request.options, [table])


def search_index(
    request: CommandRequest, index_directory: Path, output: str, top: int, threshold: float | None, recall: float | None
) -> None:
    """Write to `output` the `top` nearest neighbours of each input row in the index, as `Index.search` finds them."""
    check_count("--top", top)
    index = _open_index(request, index_directory)
    with open_files(request, index, [output]) as command_io:
        (table,) = command_io.tables
        scores, ids = index.search(read_records(request, table, index), top, recall=recall, threshold=threshold)
        # Omit padding, whose score is not finite, and neighbours with a similarity of 0.
        is_listed = np.isfinite(scores) & ((scores != 0) | index.options.metric.is_distance)
        query_rows = RowSelection(table, np.nonzero(is_listed)[0], "left_")
        write_results(command_io.outputs, output, left=query_rows, right=ids[is_listed], score=scores[is_listed])
    pair_count = len(query_rows.row_indices)
    line = f"Found {format_count(pair_count, 'neighbour')} of {format_count(len(scores), 'row')}."
    metrics = {"rows": len(scores), "pairs": pair_count}
    Summary(metrics, [line]).print_summary(request.input_options, request.options, [table])


def remove_rows(index_directory: Path, ids: Sequence[str], id_file: Path | None) -> None:
    """Remove from the index the rows with `ids`, and those whose ids are the lines of `id_file`."""
    try:
        # `splitlines` would also split an id at characters such as U+2028.
        lines = list(filter(None, id_file.read_text("utf-8-sig").split("\n"))) if id_file else []
    except UnicodeDecodeError:
        raise DataError(f"{id_file} is not UTF-8. Save it as UTF-8, with one id on each line.") from None
    with Index.open(index_directory, writable=True) as index:
        initial_row_count = len(index)
        all_ids = pa.array([*ids, *_unescape_ids(lines, index)], pa.large_string())
        index.remove(_cast_ids(all_ids, index))
    _print_messages(f"Removed {format_count(initial_row_count - len(index), 'row')}. The index has {len(index):,}.")


def print_info(index_directory: Path, as_json: bool) -> None:
    """Print the options and the size of the index in `index_directory`, as JSON if `as_json`."""
    info = Index.open(index_directory).info()
    lines = (f"{name.replace('_', ' ')}: {value}" for name, value in info.items() if value is not None)
    print(json.dumps(info) if as_json else "\n".join(map(escape_control_characters, lines)))


def check_index(index_directory: Path) -> None:
    """Verify the checksum of every file of the index in `index_directory`."""
    Index.open(index_directory).check()
    _print_messages(f"{index_directory} is intact: every file matches its checksum.")


def compact_index(index_directory: Path) -> None:
    """Merge the segments of the index in `index_directory`, and drop its removed rows."""
    with Index.open(index_directory, writable=True) as index:
        initial_info = index.info()
        index.compact()
    segments = format_count(initial_info["segments"], "segment")
    removed_rows = format_count(initial_info["removed_rows"], "removed row")
    _print_messages(f"Merged {segments} and dropped {removed_rows}.")
    if read_manifest(index_directory).weights_file is not None:
        _print_messages(
            "The TF-IDF weights keep the token hashes of the rows that they were fitted on, even removed ones. "
            "To erase those, build a new index from the remaining rows."
        )


def _unescape_ids(lines: list[str], index: Index) -> list[str]:
    """Undo the formula escaping of CSV results, except for each line that is itself an id in `index`."""
    ids = []
    for line, unescaped in zip(lines, unescape_formulas(pa.array(lines, pa.large_string())).to_pylist(), strict=True):
        is_literal = line != unescaped and line in index
        if is_literal and unescaped in index:
            raise DataError(
                f"The --from line {line!r:.80} is ambiguous: the index has that id, and {unescaped!r:.80}. "
                "Pass the id as an argument instead. Nothing was removed."
            )
        ids.append(line if is_literal else unescaped)
    return ids


def _check_input_paths(request: CommandRequest, index_directory: Path) -> None:
    """Reject an index inside an input directory, unless it is hidden there: its files would be read as data."""
    hidden_prefixes = "." if request.input_options.files else (".", "_")
    index_path = index_directory.resolve()
    for name in request.inputs:
        if not _is_local_path(name):
            continue
        input_path = Path(name).resolve()
        if not index_path.is_relative_to(input_path):
            continue
        if not any(part.startswith(hidden_prefixes) for part in index_path.relative_to(input_path).parts):
            raise OptionError(f"The index {index_directory} is inside the input {name}. Put the index elsewhere.")


def _is_local_path(name: str) -> bool:
    """Return whether `name` is neither a standard stream nor a URI."""
    return name != STANDARD_STREAM and not URI_PATTERN.match(name)


def check_output_paths(index_directory: Path, output_names: Sequence[str | None]) -> None:
    """Reject outputs inside a new index: if the run then stopped before its commit, they would block the next run."""
    if (index_directory / MANIFEST_NAME).exists():
        return
    check_index_directory(index_directory)
    for name in filter(None, output_names):
        if _is_local_path(name) and Path(name).resolve().is_relative_to(index_directory.resolve()):
            raise OptionError(
                f"The output {name} is inside the index directory {index_directory}. Choose another path."
            )


def open_files(
    request: CommandRequest, index: Index, table_names: Sequence[str | None], kept: KeptOutputs | None = None
) -> AbstractContextManager[CommandIO]:
    """Open the input for reading under the measure of `index`, and check the outputs."""
    IndexExecutor.check_features(request.list_features())
    measure = request.options.measure if index.options.metric.is_default else index.options.measure
    return prepare_io(request, measure, table_names, kept)


def _open_index(request: CommandRequest, index_directory: Path, *, writable: bool = False) -> Index:
    """Open the index in `index_directory` with the thread count and the progress setting of `request`."""
    return Index.open(
        index_directory, writable=writable, threads=request.options.threads, progress=request.shows_progress
    )


def _create_index(request: CommandRequest, index_directory: Path) -> Index:
    """Create an index with the options of `request`. Under cosine, any TF-IDF weights are fitted on its first rows."""
    options = request.options
    keywords: dict[str, Any] = get_result_options(options)
    keywords |= {"threads": options.threads, "progress": request.shows_progress}
    fits_weights = options.measure is not None and options.metric.is_angular
    return Index.create(index_directory, fit=True if fits_weights else None, **keywords)


@contextlib.contextmanager
def open_writable_index(request: CommandRequest, index_directory: Path) -> Iterator[Index]:
    """Open the index in `index_directory` for writing, or create it with the options of `request`.

    Yields:
        The index, which commits when the context exits without an error.

    Raises:
        OptionError: `request` has --memory or --work-dir, an input contains the index, or an explicit option differs
            from that of the existing index.
    """
    if request.options.memory is not None or request.options.work_dir is not None:
        raise OptionError(
            "An index holds new rows in memory until it commits, so --memory and --work-dir do not apply. "
            "Add the rows in smaller batches."
        )
    _check_input_paths(request, index_directory)
    if not (index_directory / MANIFEST_NAME).exists():
        with _create_index(request, index_directory) as index:
            yield index
        return
    with _open_index(request, index_directory, writable=True) as index:
        for name in sorted(cast(CliOptions, request.options).explicit_names - {"threads"}):
            stored_value = getattr(index.options, name)
            if stored_value != getattr(request.options, name):
                raise OptionError(
                    f"{index_directory} has {name} {stored_value}, which cannot be changed. "
                    f"Omit --{name.replace('_', '-')}, or create a new index."
                )
        yield index


def read_records(request: CommandRequest, table: InputTable, index: Index) -> EncodedBatch:
    """Read all records of `table`, and encode them for `index`."""
    with LocalEngine(request.options.threads) as engine:
        return table.stream_records(index.encode, engine)


def read_ids(table: InputTable, index: Index) -> Array | None:
    """Get the ids of `table`, whose records must have been read.

    Returns:
        The values of the --id column, cast to the id type of `index`, or None without --id.

    Raises:
        OptionError: There is no --id, and `index` has string ids.
        DataError: An id is missing, or cannot be cast.
    """
    if table.input_options.id is None:
        if index.info()["ids"] == "str":
            raise OptionError("The index has ids of type str. Name a column of them with --id.")
        return None
    ids = table.get_column(table.input_options.id).values.combine_chunks()
    if ids.null_count or (is_string(ids.type) and ids.index("").as_py() >= 0):
        row = next(row for row, row_id in enumerate(ids.to_pylist()) if row_id in (None, ""))
        raise DataError(f"{table.format_row_location(row)} has no id. An index needs one for each row.")
    return _cast_ids(ids, index)


def _cast_ids(ids: pa.Array, index: Index) -> Array:
    """Cast `ids` to the id type of `index`. Raise DataError if that would change an id."""
    # The same id can be an integer in a Parquet file and a string in a CSV file.
    fits_int64 = pa.types.is_integer(ids.type) and ids.type != pa.uint64()
    id_type = index.info()["ids"] or ("int" if fits_int64 else "str")
    try:
        if id_type == "str":
            return np.array(ids.cast(pa.large_string()).to_pylist(), object)
        integer_ids = ids.cast(pa.int64())
        if not integer_ids.cast(ids.type).equals(ids):
            raise pa.ArrowInvalid("one such as 007 would change")
        return to_numpy(integer_ids)
    except pa.ArrowException as error:
        raise DataError(f"The index has ids of type {id_type}, and these ids cannot be cast to it: {error}") from None


def _print_messages(*messages: str) -> None:
    """Print each of `messages` on standard error, with control characters escaped."""
    print(*map(escape_control_characters, messages), sep="\n", file=sys.stderr)
