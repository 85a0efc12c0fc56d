"""Writing the HTML report that --report names."""

from pathlib import PurePath

import numpy as np

from nearkin.cli.input_table import InputTable
from nearkin.cli.previews import make_printable
from nearkin.cli.request import CommandRequest
from nearkin.cli.summary import Summary
from nearkin.cli.writing import CommandIO
from nearkin.io.values.cells import to_python_ids
from nearkin.report.page import ReportHeader, ReportRow, render_page
from nearkin.report.report_data import ReportData
from nearkin.runtime.engine import Engine
from nearkin.types import Array


def write_report(
    job_name: str,
    request: CommandRequest,
    command_io: CommandIO,
    summary: Summary,
    report_data: ReportData,
    engine: Engine,
    *,
    right_is_index: bool = False,
) -> None:
    """Render `report_data` and `summary` as a page, and write it to `request.report`.

    Args:
        job_name: The name of the command.
        request: The command's arguments.
        command_io: The input tables, which are read again for the texts of the displayed rows, and the outputs.
        summary: The sentences for the page header.
        report_data: The pairs and clusters to display.
        engine: The engine that reads the tables.
        right_is_index: Whether the right side of each pair is an id in a stored index, which has no texts.
    """
    tables, outputs = command_io

    def fetch_rows(left_indices: Array, right_indices: Array) -> tuple[list[ReportRow], list[ReportRow]]:
        """Return the rows at `left_indices` and at `right_indices`, reading each table once."""
        if right_is_index:
            index_rows = [ReportRow(make_printable(str(row_id)), "") for row_id in right_indices.tolist()]
            return _read_rows(tables[0], left_indices, engine), index_rows
        if len(tables) == 2:
            return _read_rows(tables[0], left_indices, engine), _read_rows(tables[1], right_indices, engine)
        rows = _read_rows(tables[0], np.r_[left_indices, right_indices], engine)
        return rows[: len(left_indices)], rows[len(left_indices) :]

    file_names = [make_printable(PurePath(location.name).name) for table in tables for location in table.locations]
    notes = summary.collect_notes(request.input_options, request.options, tables)
    header = ReportHeader(job_name, file_names, summary.lines, [*summary.plan_lines, *notes])
    assert request.report is not None
    with outputs.open(request.report) as stream:
        stream.write(render_page(header, report_data, fetch_rows).encode())


def _read_rows(table: InputTable, row_indices: Array, engine: Engine) -> list[ReportRow]:
    """Return the id and the text of the rows `row_indices` of `table`."""
    if not len(row_indices):
        return []
    ids = [make_printable(str(row_id)) for row_id in to_python_ids(table.get_ids(row_indices))]
    return list(map(ReportRow, ids, table.read_texts(row_indices, engine), strict=True))
