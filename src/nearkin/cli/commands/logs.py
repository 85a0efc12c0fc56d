"""The `nearkin logs` command."""

import sys
from dataclasses import replace
from typing import Annotated

from nearkin.cli.request import CommandRequest
from nearkin.cli.runners import OutputNames, run_command_job
from nearkin.cli.settings import (
    DEFAULT_INPUT_OPTIONS,
    DEFAULT_LOGS_OPTIONS,
    OUTPUT_PARAMETER,
    InputOptions,
    InputsParameter,
    LogsOptionsParameter,
    ReportParameter,
)
from nearkin.errors import OptionError
from nearkin.options import check_count

DEFAULT_TEMPLATE_COUNT = 50


def logs(
    inputs: InputsParameter,
    /,
    *,
    output: Annotated[str | None, OUTPUT_PARAMETER] = None,
    top: int = DEFAULT_TEMPLATE_COUNT,
    mask: tuple[str, ...] = (),
    report: ReportParameter = None,
    options: LogsOptionsParameter = DEFAULT_LOGS_OPTIONS,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
) -> None:
    """Group log lines by their template, and print the most frequent.

    Args:
        output: The output for each line's cluster: id, cluster, template. The extension gives the format; - is
            standard output.
        top: The number of templates to print.
        mask: A regular expression in RE2's syntax. A word that has a match is masked too. Repeatable.

    Raises:
        OptionError: --within, --group-by or --vectors is set.
    """
    from nearkin.cli.job_summaries import format_templates, summarize_logs
    from nearkin.cli.writing import DictionaryColumn, RowSelection, write_results
    from nearkin.io.output.streams import is_standard_output
    from nearkin.jobs.logs import LogsSpec
    from nearkin.report import report_data

    check_count("--top", top, minimum=0)
    if input_options.within or input_options.group_by or input_options.vectors:
        raise OptionError("logs takes lines of text, so --within, --group-by and --vectors do not apply.")
    if not (input_options.column or input_options.format):  # Names such as syslog have no usable extension.
        input_options = replace(input_options, format="lines")
    request = CommandRequest(inputs, options, replace(input_options, replaces_invalid_bytes=True), report=report)
    spec = LogsSpec(options=request.job_options, masks=mask, is_command_line=True)
    with run_command_job(request, spec, OutputNames([output])) as job:
        clusters = job.result
        if output is not None:
            rows = RowSelection(job.left, clusters.columns["id"])
            templates = DictionaryColumn(clusters.templates, clusters.labels)
            write_results(job.io.outputs, output, id=rows, cluster=clusters.labels, template=templates)
        summary = summarize_logs(clusters, top)
        job.write_report(summary, lambda: report_data.build_logs_report(job.execution))
    if not (input_options.json or (input_options.quiet and output)):
        stream = sys.stderr if is_standard_output(output) else sys.stdout
        print(*format_templates(clusters, top), sep="\n", file=stream)
    job.print_summary(summary)


COMMAND = logs
