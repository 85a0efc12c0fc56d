"""Running a command's job against the stored index that --index names."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, override

from nearkin.cli import indexing
from nearkin.cli.input_table import InputTable
from nearkin.cli.request import CommandRequest
from nearkin.cli.runners import LEFT, OutputNames
from nearkin.cli.runners.base import CompletedJob
from nearkin.errors import OptionError
from nearkin.jobs.executors.index import IndexExecutor, IndexInputs
from nearkin.jobs.spec import JobSpec
from nearkin.runtime.local_engine import LocalEngine

EXECUTOR = IndexExecutor


class CompletedIndexJob(CompletedJob):
    """A completed job whose result has ids of the index instead of row numbers of a second table."""

    shingle_advice_suffix = " with a new index"

    @override
    def get_table(self, table_index: int) -> InputTable | None:
        return self.left if table_index == LEFT else None


@contextlib.contextmanager
def run_job(request: CommandRequest, spec: JobSpec[Any], output_names: OutputNames) -> Iterator[CompletedJob]:
    """Run `spec` on the input of `request`, against its index.

    Yields:
        The completed job. When the context exits, the outputs are published first, and then the index commits.

    Raises:
        OptionError: The rows have no ids, or `output_names` has no output.
    """
    input_options = request.input_options
    if not (input_options.id or input_options.group_by or input_options.files):
        raise OptionError("--index needs --id, a column whose values are unique across all rows of the index.")
    result_names = [*(output_names.kept or ()), *output_names.tables]
    if not any(result_names):
        raise OptionError("--index would record the kept rows as seen without writing them. Add -o or --removed.")
    assert request.index_directory is not None
    indexing.check_output_paths(request.index_directory, [*result_names, request.report, input_options.bad_rows])
    with (
        indexing.open_writable_index(request, request.index_directory) as index,
        indexing.open_files(request, index, output_names.tables, output_names.kept) as command_io,
    ):
        (table,) = command_io.tables
        inputs = IndexInputs(indexing.read_records(request, table, index), indexing.read_ids(table, index))
        executor = IndexExecutor(index, replaces_changed_rows=request.replaces_changed_rows)
        with (
            executor.execute(spec, inputs) as execution,
            LocalEngine(request.options.threads, progress=request.shows_progress) as engine,
        ):
            yield CompletedIndexJob(replace(request, options=index.options), spec, command_io, execution, engine)
