"""The `nearkin dedup` command."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from nearkin.cli.request import CommandRequest, KeptOutputs
from nearkin.cli.runners import LEFT, RIGHT, OutputNames, RowColumn, run_command_job
from nearkin.cli.settings import (
    DEFAULT_INPUT_OPTIONS,
    DEFAULT_OPTIONS,
    DEFAULT_RIGHT_OPTIONS,
    LOCAL_ENGINE,
    OUTPUT_PARAMETER,
    EngineOptions,
    InputOptions,
    InputsParameter,
    OptionsParameter,
    ReportParameter,
    RightInputOptions,
)
from nearkin.options import KeepRule


def dedup(
    inputs: InputsParameter,
    /,
    *,
    output: Annotated[str | None, OUTPUT_PARAMETER] = None,
    removed: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    kept_vectors: str | None = None,
    keep: str = "first",
    against: tuple[str, ...] = (),
    index: Path | None = None,
    replace: bool = False,
    report: ReportParameter = None,
    options: OptionsParameter = DEFAULT_OPTIONS,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
    right_options: RightInputOptions = DEFAULT_RIGHT_OPTIONS,
    engine_options: EngineOptions = LOCAL_ENGINE,
) -> None:
    """Remove each row that matches a row that was kept.

    Args:
        output: The output for the kept rows, which are unchanged: a file, whose extension gives the format; a
            directory, which mirrors the input files; or - for standard output.
        removed: The output that lists the removed rows: id, kept_id, score.
        kept_vectors: The output for the kept rows of --vectors: a .npy or .fvecs file.
        keep: Which of two matching rows is kept: first, last, longest, max:COLUMN or min:COLUMN.
        against: Remove only the rows that match this reference table. Repeatable.
        index: Also remove the rows that match this stored index, and then add the kept rows to it. Requires --id.
        replace: With --index: if a stored id has new content, keep the row and replace the stored one.
    """
    from nearkin.cli.job_summaries import summarize_dedup
    from nearkin.jobs.dedup import DedupSpec
    from nearkin.report import report_data

    request = CommandRequest(
        inputs,
        options,
        input_options,
        against,
        right_options,
        report,
        engine_options,
        right_is_reference=True,
        index_directory=index,
        replaces_changed_rows=replace,
    )
    spec = DedupSpec(options=request.job_options, keep=KeepRule.parse(keep, "--keep"), is_command_line=True)
    kept = KeptOutputs(output, kept_vectors)
    with run_command_job(request, spec, OutputNames([removed], kept)) as job:
        job.write_result(removed, job.result, {"id": RowColumn(LEFT), "kept_id": RowColumn(RIGHT, "kept_")})
        job.write_kept_outputs(kept)
        summary = summarize_dedup(job.result, job.left, job.get_table(RIGHT), has_outputs=any((*kept, removed)))
        job.write_report(summary, lambda: report_data.build_dedup_report(job.execution))
    job.print_summary(summary)


COMMAND = dedup
