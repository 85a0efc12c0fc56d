"""The `nearkin match` command."""

from typing import Annotated

from cyclopts import Parameter

from nearkin.cli.request import CommandRequest
from nearkin.cli.runners import PAIR_COLUMNS, OutputNames, run_command_job
from nearkin.cli.settings import (
    DEFAULT_INPUT_OPTIONS,
    DEFAULT_MATCH_OPTIONS,
    DEFAULT_RIGHT_OPTIONS,
    OUTPUT_PARAMETER,
    InputOptions,
    MatchOptionsParameter,
    ReportParameter,
    RightInputOptions,
)
from nearkin.options import DEFAULT_TOP_K


def match(
    left: str,
    right: str | None = None,
    /,
    *,
    output: Annotated[str, OUTPUT_PARAMETER],
    top: int = DEFAULT_TOP_K,
    one_to_one: bool = False,
    unmatched: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    truth: str | None = None,
    report: ReportParameter = None,
    options: MatchOptionsParameter = DEFAULT_MATCH_OPTIONS,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
    right_options: RightInputOptions = DEFAULT_RIGHT_OPTIONS,
) -> None:
    """List each row's best matches, in a second table or in the same table.

    Args:
        left: A file, directory, glob or URI; - is standard input.
        right: A second table.
        output: The output for the pairs: left, right, score. The extension gives the format; - is standard output.
        top: The maximum number of matches for each left row.
        one_to_one: Of those pairs, keep the ones with the best total score in which no row occurs twice.
        unmatched: The output that lists the left rows that have no match.
        truth: A table of the true pairs, with a left id and a right id. Prints how many of them were found.
    """
    from nearkin.cli.ground_truth import GroundTruth
    from nearkin.cli.job_summaries import summarize_match
    from nearkin.cli.writing import RowSelection, write_results
    from nearkin.jobs.match import MatchSpec
    from nearkin.report import report_data

    request = CommandRequest([left], options, input_options, [right] if right else [], right_options, report)
    spec = MatchSpec(
        options=request.job_options, top=top, one_to_one=one_to_one, has_right=bool(right), is_command_line=True
    )
    ground_truth = None if truth is None else GroundTruth.from_file(truth, input_options.encoding)
    output_names = OutputNames([output, unmatched], other_inputs=ground_truth.files if ground_truth else ())
    with run_command_job(request, spec, output_names) as job:
        evaluation = ground_truth.evaluate_pairs(job.result, job.left, job.right) if ground_truth else None
        summary = summarize_match(job.result, evaluation)
        job.write_result(output, job.result, PAIR_COLUMNS)
        if unmatched is not None:
            write_results(job.io.outputs, unmatched, id=RowSelection(job.left, job.result.unmatched))
        job.write_report(summary, lambda: report_data.build_pairs_report(job.result))
    job.print_summary(summary)


COMMAND = match
