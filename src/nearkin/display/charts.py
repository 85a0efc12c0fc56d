"""Small charts as inline SVG. Axes and labels inherit the colour of the surrounding text."""

import math
from string.templatelib import Template
from typing import Any

import numpy as np

from nearkin.types import Array

# The layout, in pixels. The origin is at the top left.
CHART_WIDTH = 560
CHART_HEIGHT = 190
PLOT_LEFT = 66
PLOT_RIGHT = 544
PLOT_TOP = 12
PLOT_BOTTOM = 150
PLOT_HEIGHT = PLOT_BOTTOM - PLOT_TOP
X_TICK_BASELINE = PLOT_BOTTOM + 16
X_LABEL_BASELINE = CHART_HEIGHT - 5
Y_TICK_RIGHT = PLOT_LEFT - 6
Y_TICK_BASELINE_OFFSET = 4
BAR_GAP = 1
MIN_BAR_HEIGHT = 1.5

ACCENT_COLOR = "#3b7dd8"
TARGET_BIN_COUNT = 30
MIN_BIN_COUNT = 10
MAX_TICK_INTERVALS = 6
ROUNDING_TOLERANCE = 1e-9  # in steps: a value this close to a multiple of the step counts as that multiple


def render_histogram(scores: Any, label: str) -> Template:
    """Return a histogram of `scores`, on a square-root scale so that exact duplicates do not flatten the other bars."""
    if not len(scores):
        return t"<p>There are no scores to show.</p>"
    edges, counts = _compute_histogram(scores)
    bin_width = (PLOT_RIGHT - PLOT_LEFT) / len(counts)
    max_count = int(counts.max())
    bars = []
    for index in np.flatnonzero(counts).tolist():
        height = max(math.sqrt(counts[index] / max_count) * PLOT_HEIGHT, MIN_BAR_HEIGHT)
        bars.append(
            t'<rect x="{PLOT_LEFT + index * bin_width:.1f}" y="{PLOT_BOTTOM - height:.1f}" '
            t'width="{bin_width - BAR_GAP:.1f}" height="{height:.1f}" fill="{ACCENT_COLOR}">'
            t"<title>{counts[index]:,} from {edges[index]:.6g}</title></rect>"
        )
    tick_counts = (0, max_count // 16, max_count // 4, max_count)  # at 0, 1/4, 1/2 and all of the height
    y_ticks = {math.sqrt(count / max_count): f"{count:,}" for count in tick_counts}
    return _render_chart(bars, edges[0], edges[-1], y_ticks, label)


def render_curve(scores: list[float], probabilities: list[float], threshold: float, label: str) -> Template:
    """Return a line chart of `probabilities` against ascending `scores`, with a dashed line at `threshold`."""
    threshold_x, *point_xs = np.interp([threshold, *scores], [scores[0], scores[-1]], [PLOT_LEFT, PLOT_RIGHT])
    points = " ".join(
        f"{x:.1f},{_to_y_coordinate(probability):.1f}" for x, probability in zip(point_xs, probabilities, strict=True)
    )
    shapes = [
        t'<path d="M{threshold_x:.1f} {PLOT_TOP}V{PLOT_BOTTOM}" stroke="currentColor" stroke-dasharray="3 4"/>',
        t'<polyline points="{points}" fill="none" stroke="{ACCENT_COLOR}" stroke-width="2.5"/>',
    ]
    return _render_chart(shapes, scores[0], scores[-1], {0: "0", 0.5: "0.5", 1: "1"}, label)


def choose_round_step(span: float, max_intervals: int) -> float:
    """Return the smallest step of 1, 2 or 5 times a power of ten that divides `span` into at most `max_intervals`."""
    power_of_ten = 10.0 ** math.floor(math.log10(span / max_intervals))
    steps = (power_of_ten * multiplier for multiplier in (1, 2, 5, 10))
    return next(step for step in steps if step * max_intervals >= span * (1 - ROUNDING_TOLERANCE))


def _compute_histogram(scores: Any) -> tuple[Array, Array]:
    """Return bin edges at multiples of a round step, and the number of `scores` in each bin."""
    min_score = float(scores.min())
    max_score = float(scores.max())
    step = choose_round_step((max_score - min_score) or abs(max_score) or 1, TARGET_BIN_COUNT)
    first_bin = math.floor(min_score / step + ROUNDING_TOLERANCE)
    last_bin = math.floor(max_score / step + ROUNDING_TOLERANCE)
    if min_score == max_score > 0:  # Pad on the left, since this may be the highest possible score.
        first_bin = min(first_bin, last_bin - MIN_BIN_COUNT)
    last_edge = max(last_bin + 1, first_bin + MIN_BIN_COUNT)
    edges = np.arange(first_bin, last_edge + 1) * step
    counts, _ = np.histogram(scores, edges - ROUNDING_TOLERANCE * step)
    return edges, counts


def _render_chart(
    shapes: list[Template], x_min: float, x_max: float, y_ticks: dict[float, str], label: str
) -> Template:
    """Draw axes around `shapes`.

    Args:
        shapes: The SVG elements of the plot.
        x_min: The value at the left edge of the plot.
        x_max: The value at the right edge.
        y_ticks: The text of each horizontal grid line, by its height as a fraction of the plot's.
        label: The title of the x axis.

    Returns:
        An `svg` element.
    """
    step = choose_round_step(x_max - x_min, MAX_TICK_INTERVALS)
    first_tick = math.ceil(x_min / step - ROUNDING_TOLERANCE)
    last_tick = math.floor(x_max / step + ROUNDING_TOLERANCE)
    tick_values = np.arange(first_tick, last_tick + 1) * step
    tick_xs = np.interp(tick_values, [x_min, x_max], [PLOT_LEFT, PLOT_RIGHT])
    x_axis = [
        t'<text x="{x:.1f}" y="{X_TICK_BASELINE}" text-anchor="middle">{value:.6g}</text>'
        for value, x in zip(tick_values, tick_xs, strict=True)
    ]
    y_axis = [_render_grid_line(_to_y_coordinate(fraction), text) for fraction, text in y_ticks.items()]
    return (
        t'<svg viewBox="0 0 {CHART_WIDTH} {CHART_HEIGHT}" width="{CHART_WIDTH}" style="max-width: 100%" role="img" '
        t'aria-label="{label}" font-size="12" fill="currentColor">{x_axis}{y_axis}{shapes}'
        t'<text x="{(PLOT_LEFT + PLOT_RIGHT) // 2}" y="{X_LABEL_BASELINE}" text-anchor="middle">{label}</text></svg>'
    )


def _render_grid_line(y: float, text: str) -> Template:
    """Return a horizontal grid line at `y`, labelled with `text`."""
    return (
        t'<path d="M{PLOT_LEFT} {y:.1f}H{PLOT_RIGHT}" stroke="currentColor" opacity="0.15"/>'
        t'<text x="{Y_TICK_RIGHT}" y="{y + Y_TICK_BASELINE_OFFSET:.1f}" text-anchor="end">{text}</text>'
    )


def _to_y_coordinate(fraction: float) -> float:
    """Convert `fraction` of the plot's height to an SVG y coordinate."""
    return PLOT_BOTTOM - fraction * PLOT_HEIGHT
