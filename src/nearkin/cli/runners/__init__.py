"""Running a command's job on its files. Each executor has a module of its name here, with `EXECUTOR` and `run_job`."""

import importlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from nearkin.cli.request import CommandRequest, KeptOutputs
from nearkin.cli.settings import LOCAL_ENGINE
from nearkin.errors import OptionError

if TYPE_CHECKING:
    from nearkin.cli.runners.base import CompletedJob
    from nearkin.io.storage.locations import Location
    from nearkin.jobs.spec import JobSpec

LEFT = 0
RIGHT = -1  # Without a second table, this indexes the first.


class RowColumn(NamedTuple):
    """A result column that holds row numbers of an input table.

    Attributes:
        table_index: LEFT or RIGHT.
        prefix: The prefix for the names of those rows' --show columns.
    """

    table_index: int
    prefix: str = ""


PAIR_COLUMNS = {"left": RowColumn(LEFT, "left_"), "right": RowColumn(RIGHT, "right_")}


class OutputNames(NamedTuple):
    """A command's outputs, which are checked before any row is read.

    Attributes:
        tables: The result tables. None stands for one that was not requested.
        kept: The kept rows, if the command keeps rows.
        other_inputs: Files besides the input tables that no output may overwrite.
    """

    tables: Sequence[str | None] = ()
    kept: KeptOutputs | None = None
    other_inputs: Sequence[Location] = ()


def run_command_job(
    request: CommandRequest, spec: JobSpec[Any], output_names: OutputNames
) -> AbstractContextManager[CompletedJob]:
    """Open the inputs, check the outputs and execute `spec`. The outputs are published when the context exits."""
    runner = importlib.import_module(f"{__name__}.{_select_executor_name(request)}")
    runner.EXECUTOR.check_support(spec, request.list_features())
    job: AbstractContextManager[CompletedJob] = runner.run_job(request, spec, output_names)
    return job


def _select_executor_name(request: CommandRequest) -> str:
    """Return the name of the executor for `request`. Raise OptionError if its options conflict."""
    if request.index_directory is not None:
        if request.engine_options != LOCAL_ENGINE:
            raise OptionError("--index requires the local engine. Omit --index, or --engine and --master.")
        return "index"
    if request.replaces_changed_rows:
        raise OptionError("--replace changes a stored index. Name one with --index.")
    if request.engine_options.engine != "spark" and request.engine_options.master is not None:
        raise OptionError("--master names a Spark cluster. Add --engine spark.")
    return request.engine_options.engine
