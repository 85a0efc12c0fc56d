"""The HTML that a notebook displays for a result."""

from string.templatelib import Template
from typing import Any

from nearkin.display.markup import render_html, render_table

MAX_PREVIEW_ROWS = 8
CARD_STYLE = "display: flex; flex-wrap: wrap; gap: 0 2em; align-items: flex-start"


def render_card(result: object, columns: dict[str, Any], chart: Template = t"") -> str:
    """Return HTML with the repr of `result` as a caption, the first rows of `columns`, and `chart` beside them."""
    preview_columns = [_take_preview(column) for column in columns.values()]
    rows = [list(row) for row in zip(*preview_columns, strict=True)]
    omitted_count = max(map(len, columns.values()), default=0) - len(rows)
    caption = repr(result)[1:-1]  # without its angle brackets
    table = render_table(list(columns), rows) if rows else t""
    footer = t"<p>and {omitted_count:,} more</p>" if omitted_count else t""
    return render_html(t'<p>{caption}</p><div style="{CARD_STYLE}"><div>{table}{footer}</div>{chart}</div>')


def _take_preview(column: Any) -> list[object]:
    """Return the first MAX_PREVIEW_ROWS values of `column` as Python objects."""
    values = column[:MAX_PREVIEW_ROWS]
    return list(values.tolist() if hasattr(values, "tolist") else values)
