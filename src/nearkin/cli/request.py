"""The parsed arguments of a command."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from nearkin.cli.settings import LOCAL_ENGINE, EngineOptions, InputOptions, RightInputOptions
from nearkin.options import Options


class KeptOutputs(NamedTuple):
    """The output paths for the kept `rows` of `dedup`, and for their `vectors`. None if not requested."""

    rows: str | None = None
    vectors: str | None = None


@dataclass(frozen=True, kw_only=True)
class OptionalIdInputOptions(InputOptions):
    """The options of a reference table that inherits `id` from --id, and so need not have that column."""


@dataclass(frozen=True)
class CommandRequest:
    """The arguments that the commands share.

    Attributes:
        inputs: The paths of the first table.
        options: The matching options.
        input_options: The input and output options.
        right_inputs: The paths of the second table, if there is one.
        right_options: The --right-* options, which override `input_options` for the second table.
        report: The path of the HTML report, if requested.
        engine_options: The engine that runs the job.
        right_is_reference: Whether `right_inputs` come from --against.
        index_directory: The stored index that --index names.
        replaces_changed_rows: Whether a row replaces the row of that index with the same id and different content.
    """

    inputs: Sequence[str]
    options: Options
    input_options: InputOptions
    right_inputs: Sequence[str] = ()
    right_options: RightInputOptions = RightInputOptions()  # noqa: RUF009 (it is frozen)
    report: str | None = None
    engine_options: EngineOptions = LOCAL_ENGINE
    right_is_reference: bool = False
    index_directory: Path | None = None
    replaces_changed_rows: bool = False

    @property
    def job_options(self) -> Options:
        """`options`, with progress bars if standard error is a terminal."""
        return replace(self.options, progress=self.shows_progress)

    def list_features(self) -> set[str]:
        """Return the names of the input and output options in use, which an executor might not support."""
        values = vars(self.input_options) | {"against": self.right_inputs, "report": self.report}
        return {name for name, value in values.items() if value not in (None, False, (), [])}

    @property
    def shows_progress(self) -> bool:
        """Whether progress bars are shown."""
        return sys.stderr.isatty() and not self.input_options.quiet

    @property
    def right_input_options(self) -> InputOptions:
        """`input_options` with `right_options` applied."""
        overrides: dict[str, Any] = {
            name.removeprefix("right_"): value for name, value in vars(self.right_options).items() if value
        }
        if overrides.pop("header", False):
            overrides["no_header"] = False
        if "vectors" in overrides:  # --right-vectors replaces an inherited --column.
            overrides.setdefault("column", ())
        overrides.setdefault("vectors", None)  # --vectors is never inherited.
        input_options = replace(self.input_options, **overrides)
        is_id_optional = self.right_is_reference and self.right_options.right_id is None
        return OptionalIdInputOptions(**vars(input_options)) if is_id_optional else input_options
