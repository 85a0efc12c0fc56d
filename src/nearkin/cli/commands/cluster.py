"""The `nearkin cluster` command."""

from typing import Annotated

from nearkin.cli.request import CommandRequest
from nearkin.cli.runners import LEFT, OutputNames, RowColumn, run_command_job
from nearkin.cli.settings import (
    DEFAULT_INPUT_OPTIONS,
    DEFAULT_OPTIONS,
    LOCAL_ENGINE,
    OUTPUT_PARAMETER,
    EngineOptions,
    InputOptions,
    InputsParameter,
    OptionsParameter,
    ReportParameter,
)
from nearkin.options import KeepRule, Linkage


def cluster(
    inputs: InputsParameter,
    /,
    *,
    output: Annotated[str, OUTPUT_PARAMETER],
    linkage: Linkage = "leader",
    keep: str = "first",
    report: ReportParameter = None,
    options: OptionsParameter = DEFAULT_OPTIONS,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
    engine_options: EngineOptions = LOCAL_ENGINE,
) -> None:
    """Put each row in a cluster with its near-duplicates.

    Args:
        output: The output for the clusters: id, cluster. The extension gives the format; - is standard output.
        linkage: "leader" gives dedup's groups. "single" links any chain of matches.
        keep: Which row leads a cluster, as in dedup.
    """
    from nearkin.cli.job_summaries import summarize_cluster
    from nearkin.jobs.cluster import ClusterSpec
    from nearkin.report import report_data

    request = CommandRequest(inputs, options, input_options, report=report, engine_options=engine_options)
    keep_rule = KeepRule.parse(keep, "--keep")
    spec = ClusterSpec(options=request.job_options, keep=keep_rule, linkage=linkage, is_command_line=True)
    with run_command_job(request, spec, OutputNames([output])) as job:
        job.write_result(output, job.result, {"id": RowColumn(LEFT)})
        summary = summarize_cluster(job.result, job.left)
        job.write_report(summary, lambda: report_data.build_cluster_report(job.execution, linkage))
    job.print_summary(summary)


COMMAND = cluster
