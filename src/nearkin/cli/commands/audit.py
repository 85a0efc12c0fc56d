"""The `nearkin audit` command."""

from typing import Annotated

from nearkin.cli.request import CommandRequest
from nearkin.cli.runners import PAIR_COLUMNS, OutputNames, run_command_job
from nearkin.cli.settings import (
    DEFAULT_INPUT_OPTIONS,
    DEFAULT_OPTIONS,
    DEFAULT_RIGHT_OPTIONS,
    OUTPUT_PARAMETER,
    AgainstParameter,
    InputOptions,
    InputsParameter,
    OptionsParameter,
    RightInputOptions,
)
from nearkin.options import DEFAULT_AUDIT_SAMPLE_SIZE, MAX_PAIRS


def audit(
    inputs: InputsParameter,
    /,
    *,
    output: Annotated[str | None, OUTPUT_PARAMETER] = None,
    sample: int = DEFAULT_AUDIT_SAMPLE_SIZE,
    against: AgainstParameter = (),
    max_pairs: int = MAX_PAIRS,
    options: OptionsParameter = DEFAULT_OPTIONS,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
    right_options: RightInputOptions = DEFAULT_RIGHT_OPTIONS,
) -> None:
    """Measure the recall of dedup, join and cluster, against an exact search for a sample of the rows.

    Args:
        output: The output for the sample's missed pairs: left, right, score.
        sample: The approximate number of rows to search for exactly.
        max_pairs: Fail if there are more than this many pairs of distinct rows.
    """
    from nearkin.cli.job_summaries import summarize_audit
    from nearkin.jobs.audit import AuditSpec

    request = CommandRequest(inputs, options, input_options, against, right_options, right_is_reference=True)
    spec = AuditSpec(
        options=request.job_options, sample=sample, max_pairs=max_pairs, contained="candidate", is_command_line=True
    )
    with run_command_job(request, spec, OutputNames([output])) as job:
        job.write_result(output, job.result.missed, PAIR_COLUMNS)
        summary = summarize_audit(job.result, job.left, job.right)
    job.print_summary(summary)


COMMAND = audit
