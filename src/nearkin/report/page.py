"""Rendering the report as one HTML page. It has no script, and its Content Security Policy lets it load nothing."""

from collections.abc import Callable, Sequence
from importlib import resources
from string.templatelib import Template
from typing import NamedTuple

import numpy as np

from nearkin.display import charts
from nearkin.display.markup import render_html, render_table
from nearkin.report.differences import highlight_differences
from nearkin.report.report_data import ReportData
from nearkin.types import Array

CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
MAX_LABEL_CHARACTERS = 110


class ReportRow(NamedTuple):
    """The id and the text of an input row. `text` is empty if the row has none to show."""

    id: str
    text: str


class ReportHeader(NamedTuple):
    """The content of the page's header.

    Attributes:
        job: The name of the command.
        inputs: The names of the input files.
        summary: The lines that summarize the result.
        notes: The lines of secondary text below the summary.
    """

    job: str
    inputs: Sequence[str]
    summary: Sequence[str]
    notes: Sequence[str]


# Reads the rows at the given left indices and right indices, in one pass over the input.
type RowFetcher = Callable[[Array, Array], tuple[list[ReportRow], list[ReportRow]]]


def render_page(header: ReportHeader, report: ReportData, fetch_rows: RowFetcher) -> str:
    """Return the HTML document for `header` and `report`. `fetch_rows` is called once, for the rows that it quotes."""
    sections = _render_sections(report, fetch_rows)
    style = Template(resources.files(__package__).joinpath("page.css").read_text("utf-8"))
    input_names = _truncate_label(", ".join(header.inputs))
    summary = [t'<p class="summary">{line}</p>' for line in header.summary]
    notes = [t'<p class="note">{line}</p>' for line in header.notes]
    return render_html(t"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">
<title>nearkin {header.job}</title><style>{style}</style></head>
<body><header><h1>nearkin {header.job} <bdi>{input_names}</bdi></h1>
{summary}
{notes}
</header>{sections}</body></html>
""")


def _render_sections(report: ReportData, fetch_rows: RowFetcher) -> list[Template]:
    """Select the pairs and clusters of `report` to show, read their rows with `fetch_rows`, and render the body."""
    weakest, sampled = report.select_pairs()
    cluster_indices = report.select_largest_clusters()
    left_indices = np.r_[weakest.left, sampled.left]
    right_indices = np.r_[weakest.right, sampled.right, report.leaders[cluster_indices]]
    left_rows, right_rows = fetch_rows(left_indices, right_indices)
    pair_count = len(left_rows)
    leader_rows = right_rows[pair_count:]
    scores = [*weakest.score.tolist(), *sampled.score.tolist()]
    articles = [
        _render_pair(report, score, left_row, right_row)
        for score, left_row, right_row in zip(scores, left_rows, right_rows[:pair_count], strict=True)
    ]
    weakest_count = len(weakest.score)
    return [
        _render_scores(report),
        _render_clusters(report, cluster_indices, leader_rows),
        _render_section(
            "Weakest matches",
            "If these are not what you mean by a match, make the threshold stricter.",
            articles[:weakest_count],
        ),
        _render_section("A sample of the rest", "From weaker to stronger.", articles[weakest_count:]),
    ]


def _render_scores(report: ReportData) -> Template:
    """Render the histogram of the scores in `report`, beside the table of outcomes at stricter thresholds."""
    plan = report.plan
    axis_label = f"{plan.measure} {'distance' if plan.metric.is_distance else 'similarity'}"
    rows: list[list[object]] = [
        [f"{threshold:g}", *report.count_outcomes(threshold)] for threshold in report.list_thresholds()
    ]
    content = [render_table(["Threshold", *report.outcome_labels], rows)] if rows else []
    return t"""<div class="beside">
<section><h2>Scores</h2>{charts.render_histogram(report.pairs.score, axis_label)}</section>
{_render_section("Stricter thresholds", "", content)}
</div>"""


def _render_clusters(report: ReportData, cluster_indices: Array, leader_rows: list[ReportRow]) -> Template:
    """Render the table of the clusters at `cluster_indices`, whose leaders are `leader_rows`."""
    if report.templates is None:
        texts = [row.text for row in leader_rows]
    else:
        texts = [report.templates[index] for index in cluster_indices]
    rows: list[list[object]] = [
        [size, _truncate_label(row.id), _truncate_label(text)]
        for size, row, text in zip(report.sizes[cluster_indices].tolist(), leader_rows, texts, strict=True)
    ]
    column_names = ["Rows", "Id", "Template" if report.templates else "Text"]
    content = [render_table(column_names, rows)] if rows else []
    return _render_section("Largest clusters", report.cluster_description, content)


def _render_pair(report: ReportData, score: float, left: ReportRow, right: ReportRow) -> Template:
    """Render `score` and the rows `left` and `right` side by side, with their differences highlighted."""
    if left.text and right.text:
        texts = highlight_differences(left.text, right.text)
    else:
        texts = [t"{_truncate_label(left.text)}"], [t"{_truncate_label(right.text)}"]
    columns = [
        t'<div><h3>{side_label} <bdi>{_truncate_label(row.id)}</bdi></h3><p dir="auto">{text}</p></div>'
        for side_label, row, text in zip(report.side_labels, (left, right), texts, strict=True)
    ]
    score_format = ".4g" if report.plan.metric.is_distance else ".3f"
    return t"<article><b>{score:{score_format}}</b>{columns}</article>\n"


def _render_section(title: str, note: str, content: list[Template]) -> Template:
    """Render a section with `title`, `note` and `content`, or nothing if `content` is empty."""
    return t'<section><h2>{title}</h2><p class="note">{note}</p>{content}</section>' if content else t""


def _truncate_label(text: str) -> str:
    """Shorten `text` to MAX_LABEL_CHARACTERS and an ellipsis, if it is longer."""
    return text if len(text) <= MAX_LABEL_CHARACTERS else f"{text[:MAX_LABEL_CHARACTERS]}…"
