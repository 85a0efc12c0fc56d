"""Writing the outputs, the report and the summary of a completed job."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

from nearkin.cli.input_table import InputTable
from nearkin.cli.request import CommandRequest, KeptOutputs
from nearkin.cli.runners import LEFT, RIGHT, OutputNames, RowColumn
from nearkin.cli.summary import Summary
from nearkin.cli.writing import CommandIO, RowSelection, prepare_io, write_kept_outputs, write_results
from nearkin.jobs.spec import Execution, JobSpec
from nearkin.report.report_data import ReportData
from nearkin.runtime.engine import Engine
from nearkin.types import Array


def open_files(
    request: CommandRequest, spec: JobSpec[Any], output_names: OutputNames
) -> AbstractContextManager[CommandIO]:
    """Open the input tables and check the outputs."""
    tables, kept, other_inputs = output_names
    return prepare_io(request, spec.options.measure, tables, kept, spec.keep.column, other_inputs)


@dataclass(frozen=True)
class CompletedJob:
    """A job that has run, whose outputs are still open. Subclasses handle results that are not local row numbers.

    Attributes:
        request: The command's arguments.
        spec: The job that ran.
        io: The input tables and the staged outputs.
        execution: The result, and the state with which a report can search again.
        engine: The engine that writes the kept rows and the report.
    """

    shingle_advice_suffix: ClassVar[str] = ""  # ends the note that suggests another --shingle

    request: CommandRequest
    spec: JobSpec[Any]
    io: CommandIO
    execution: Execution[Any]
    engine: Engine

    @property
    def result(self) -> Any:
        """The job's result."""
        return self.execution.result

    @property
    def left(self) -> InputTable:
        """The first input table."""
        return self.io.tables[LEFT]

    @property
    def right(self) -> InputTable:
        """The second input table, or the first if there is only one."""
        return self.io.tables[RIGHT]

    def get_table(self, table_index: int) -> InputTable | None:
        """Return the table whose row numbers the result has for `table_index`, or None if it has ids instead."""
        return self.io.tables[table_index]

    def write_result(self, output_name: str | None, result: Any, row_columns: Mapping[str, RowColumn]) -> None:
        """Write the table `result` to `output_name`, unless that is None, with ids in its `row_columns`."""
        if output_name is None:
            return
        columns = dict(result.columns)
        for name, (table_index, prefix) in row_columns.items():
            table = self.get_table(table_index)
            if table is not None:
                columns[name] = RowSelection(table, columns[name], prefix)
        write_results(self.io.outputs, output_name, **columns)

    def write_kept_outputs(self, kept: KeptOutputs) -> None:
        """Copy the input rows that the job did not remove."""
        if kept != KeptOutputs():
            with self._open_keep_mask() as keep_mask:
                write_kept_outputs(self.io.outputs, kept, self.left, keep_mask, self.engine)

    def write_report(self, summary: Summary, create_report_data: Callable[[], ReportData]) -> None:
        """Write the web page, if --report was given."""
        if self.request.report is None:
            return
        from nearkin.cli.reporting import write_report

        right_is_index = self.get_table(RIGHT) is None
        write_report(
            self.spec.name,
            self.request,
            self.io,
            summary,
            create_report_data(),
            self.engine,
            right_is_index=right_is_index,
        )

    def print_summary(self, summary: Summary) -> None:
        """Print `summary`. Call this after the outputs are published."""
        summary.print_summary(
            self.request.input_options, self.request.options, self.io.tables, self.shingle_advice_suffix
        )

    @contextlib.contextmanager
    def _open_keep_mask(self) -> Iterator[Array]:
        """Yield whether each row of the input files is kept."""
        yield self.left.expand_to_rows(self.result.keep)
