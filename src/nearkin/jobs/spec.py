"""The specification of a job, independent of its inputs and of where it runs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from nearkin.jobs.context import JobContext
from nearkin.jobs.prepared_input import PreparedInput
from nearkin.options import KeepRule, Options, check_count
from nearkin.pipeline.collapse import DistinctRecords
from nearkin.types import Array


@dataclass(frozen=True)
class Execution[Result]:
    """The result of a job and, from the local executor, the state with which a report can search again.

    Attributes:
        result: It may refer to the executor's resources, so it is valid only inside `Executor.execute`.
        prepared_input: The encoded input and its plan. `JobSpec.run_local` must set it.
        ordered_records: The distinct records of the first collection in keep order, if the job has such an order.
        input_rows: The input row of each row of `prepared_input`, if the job derived those rows from the input.
    """

    result: Result
    prepared_input: PreparedInput | None = None
    ordered_records: DistinctRecords | None = None
    input_rows: Array | None = None


@dataclass(frozen=True, kw_only=True)
class JobSpec[Result](ABC):
    """The validated arguments of a job. A subclass adds fields, and checks them in `__post_init__`.

    Attributes:
        options: The measure, the threshold and the other shared options.
        keep: The order in which rows are kept, for the jobs that keep rows.
        is_command_line: Whether errors name flags instead of keywords.
    """

    name: ClassVar[str]
    is_resumable: ClassVar[bool] = True  # whether an interrupted run leaves checkpoints for the next one

    options: Options
    keep: KeepRule = field(default_factory=KeepRule)
    is_command_line: bool = False

    @abstractmethod
    def run_local(self, context: JobContext) -> Execution[Result]:
        """Run the job in this process, on `context.inputs`."""

    def list_features(self) -> set[str]:
        """Return the names of the arguments in use that an executor might not support."""
        is_used = {"keep": self.keep.criterion != "first", "memory": self.options.memory is not None}
        return {name for name in is_used if is_used[name]}

    def format_parameter(self, keyword: str) -> str:
        """Return `keyword` as the user spells it."""
        return f"--{keyword.replace('_', '-')}" if self.is_command_line else keyword

    def check_integer(self, keyword: str, minimum: int = 1) -> None:
        """Raise OptionError unless the field `keyword` is an integer of at least `minimum`."""
        check_count(self.format_parameter(keyword), getattr(self, keyword), minimum=minimum)
