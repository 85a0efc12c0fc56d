"""The `nearkin plan` command."""

from dataclasses import replace

from nearkin.cli.request import CommandRequest
from nearkin.cli.runners import OutputNames, run_command_job
from nearkin.cli.settings import (
    DEFAULT_INPUT_OPTIONS,
    DEFAULT_OPTIONS,
    DEFAULT_RIGHT_OPTIONS,
    AgainstParameter,
    InputOptions,
    InputsParameter,
    OptionsParameter,
    RightInputOptions,
)
from nearkin.errors import OptionError
from nearkin.options import DEFAULT_PLAN_ROW_COUNT


def plan(
    inputs: InputsParameter = [],  # noqa: B006 (it is never changed)
    /,
    *,
    against: AgainstParameter = (),
    rows: int | None = None,
    dimensions: int | None = None,
    options: OptionsParameter = DEFAULT_OPTIONS,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
    right_options: RightInputOptions = DEFAULT_RIGHT_OPTIONS,
) -> None:
    """Show how dedup, join and cluster would search, and estimate their results, time and memory.

    Args:
        rows: Without an input, the number of rows to plan for: by default a million.
        dimensions: Without an input, the dimensions of the vectors or the bits of the codes.

    Raises:
        OptionError: An option requires an input and there is none, or the reverse.
    """
    from nearkin.cli.planning import print_plan
    from nearkin.jobs.forecast import ForecastSpec
    from nearkin.jobs.plan import PlanSpec

    request = CommandRequest(inputs, options, input_options, against, right_options, right_is_reference=True)
    if inputs:
        if (rows, dimensions) != (None, None):
            raise OptionError("--rows and --dimensions apply only to a plan without an input. Omit them, or the input.")
        forecast_spec = ForecastSpec(options=request.job_options, is_command_line=True)
        with run_command_job(request, forecast_spec, OutputNames()) as job:
            forecast = job.result
        print_plan(forecast.plan, forecast.rows, forecast, as_json=input_options.json)
        return
    if against or replace(input_options, json=False, quiet=False) != DEFAULT_INPUT_OPTIONS:
        raise OptionError("--against and the input options require an input. Pass an input, or omit them.")
    row_count = DEFAULT_PLAN_ROW_COUNT if rows is None else rows
    spec = PlanSpec(options=options, rows=row_count, dimensions=dimensions, is_command_line=True)
    print_plan(spec.create_typical_plan(), row_count, None, as_json=input_options.json)


COMMAND = plan
