"""HTML rendering of template strings. Every interpolated value is escaped, unless it is a template or a list."""

import html
from string.templatelib import Template


def render_html(value: object, format_spec: str = "") -> str:
    """Render `value` as HTML.

    Args:
        value: A template, a list whose items are rendered and concatenated, or any other value, which is escaped.
        format_spec: The format specification for a value that is neither a template nor a list.

    Returns:
        The HTML source.

    Examples:
        >>> render_html(t"<p>{[t'<b>{word}</b>' for word in ('<i>', 1000)]} {1000:,}</p>")
        '<p><b>&lt;i&gt;</b><b>1000</b> 1,000</p>'
    """
    if isinstance(value, Template):
        return "".join(part if isinstance(part, str) else render_html(part.value, part.format_spec) for part in value)
    if isinstance(value, list):
        return "".join(map(render_html, value))
    return html.escape(format(value, format_spec))


def render_table(column_names: list[str], rows: list[list[object]]) -> Template:
    """Return a table of `rows` with a header of `column_names`."""
    header_cells = [t"<th>{name}</th>" for name in column_names]
    body_rows = [t"<tr>{list(map(_render_cell, row))}</tr>" for row in rows]
    return t"<table><thead><tr>{header_cells}</tr></thead><tbody>{body_rows}</tbody></table>"


def _render_cell(value: object) -> Template:
    """Return a table cell for `value`. An integer gets thousands separators, and a float 4 significant digits."""
    if isinstance(value, int | float):
        format_spec = "," if isinstance(value, int) else ".4g"
        return t'<td class="number">{value:{format_spec}}</td>'
    return t'<td dir="auto">{value}</td>'
