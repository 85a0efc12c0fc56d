"""The interface between a job's spec and the system that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from nearkin.errors import OptionError
from nearkin.jobs.spec import Execution, JobSpec
from nearkin.pipeline.plan import Plan


class DistributedResult(ABC):
    """A result table that stays on a cluster, because it may not fit in this process."""

    plan: Plan

    @abstractmethod
    def count_rows(self) -> int:
        """Return the number of rows in the table."""

    @abstractmethod
    def count_distinct(self, column_name: str) -> int:
        """Return the number of distinct values in the column `column_name`."""


class Executor[Inputs](ABC):
    """Runs specs on `Inputs`. A subclass declares what it cannot run, and `check_support` enforces that."""

    name: ClassVar[str]
    supported_jobs: ClassVar[Collection[str] | None] = None  # values of `JobSpec.name`; None for all
    unsupported_features: ClassVar[Mapping[str, str]] = {}  # the error message for each

    @classmethod
    def check_support(cls, spec: JobSpec[Any], input_features: Collection[str] = ()) -> None:
        """Raise OptionError unless this executor can run `spec` on inputs that use `input_features`."""
        if cls.supported_jobs is not None and spec.name not in cls.supported_jobs:
            raise OptionError(f"The {cls.name} executor runs only {', '.join(cls.supported_jobs)}, not {spec.name}.")
        cls.check_features({*spec.list_features(), *input_features})

    @classmethod
    def check_features(cls, features: Collection[str]) -> None:
        """Raise OptionError if any of `features` is in `unsupported_features`."""
        for feature, message in cls.unsupported_features.items():
            if feature in features:
                raise OptionError(message)

    @abstractmethod
    def execute(self, spec: JobSpec[Any], inputs: Inputs) -> AbstractContextManager[Execution[Any]]:
        """Run `spec`, which has passed `check_support`. The job's resources are released when the context exits."""
