"""The `nearkin join` command."""

from typing import Annotated

from nearkin.cli.request import CommandRequest
from nearkin.cli.runners import PAIR_COLUMNS, OutputNames, run_command_job
from nearkin.cli.settings import (
    DEFAULT_INPUT_OPTIONS,
    DEFAULT_OPTIONS,
    DEFAULT_RIGHT_OPTIONS,
    LOCAL_ENGINE,
    OUTPUT_PARAMETER,
    EngineOptions,
    InputOptions,
    OptionsParameter,
    ReportParameter,
    RightInputOptions,
)
from nearkin.options import MAX_PAIRS


def join(
    left: str,
    right: str | None = None,
    /,
    *,
    output: Annotated[str, OUTPUT_PARAMETER],
    max_pairs: int = MAX_PAIRS,
    report: ReportParameter = None,
    options: OptionsParameter = DEFAULT_OPTIONS,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
    right_options: RightInputOptions = DEFAULT_RIGHT_OPTIONS,
    engine_options: EngineOptions = LOCAL_ENGINE,
) -> None:
    """List the pairs of matching rows, in one table or between two.

    Args:
        left: A file, directory, glob or URI; - is standard input.
        right: A second table.
        output: The output for the pairs: left, right, score. The extension gives the format; - is standard output.
        max_pairs: Fail if there are more than this many pairs.
    """
    from nearkin.cli.job_summaries import summarize_join
    from nearkin.jobs.join import JoinSpec
    from nearkin.report import report_data

    request = CommandRequest(
        [left], options, input_options, [right] if right else [], right_options, report, engine_options
    )
    spec = JoinSpec(options=request.job_options, max_pairs=max_pairs, is_command_line=True)
    with run_command_job(request, spec, OutputNames([output])) as job:
        job.write_result(output, job.result, PAIR_COLUMNS)
        summary = summarize_join(job.result, job.left)
        job.write_report(summary, lambda: report_data.build_pairs_report(job.result))
    job.print_summary(summary)


COMMAND = join
