"""Running a command's job in this process."""

import contextlib
from collections.abc import Iterator
from typing import Any

from nearkin.cli.request import CommandRequest
from nearkin.cli.runners import LEFT, OutputNames
from nearkin.cli.runners.base import CompletedJob, open_files
from nearkin.jobs.executors.local import LocalExecutor
from nearkin.jobs.inputs import LocalInputs
from nearkin.jobs.spec import JobSpec

EXECUTOR = LocalExecutor


@contextlib.contextmanager
def run_job(request: CommandRequest, spec: JobSpec[Any], output_names: OutputNames) -> Iterator[CompletedJob]:
    """Run `spec` on the inputs of `request`, and yield the completed job. The outputs are published on exit."""
    with open_files(request, spec, output_names) as command_io:
        inputs = LocalInputs(
            command_io.tables,
            label_column=request.input_options.within,
            get_column=lambda table_index, name: command_io.tables[table_index].get_column(name).values,
            report_note=command_io.tables[LEFT].notes.append,
        )
        with LocalExecutor().execute(spec, inputs) as execution:
            assert execution.prepared_input is not None
            yield CompletedJob(request, spec, command_io, execution, execution.prepared_input.engine)
