"""The output of `nearkin plan`."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from nearkin.cli.summary import serialize_plan
from nearkin.io.formats.reader import format_count
from nearkin.jobs.forecast import Forecast
from nearkin.options import MAX_PAIRS
from nearkin.pipeline.plan import Plan

TEXT_WIDTH = 100
MIN_RELIABLE_SAMPLE_PAIRS = 10
TABLE_CELL_WIDTH = 12

# The recall curve. Sizes are in characters.
CHART_WIDTH = 61
CHART_HEIGHT = 6
TICK_SPACING = 12
BAR_CHARACTERS = " ▁▂▃▄▅▆▇█"  # indexed by height, in eighths of a line
MAX_BAR_HEIGHT = len(BAR_CHARACTERS) - 1
AXIS_LABEL_WIDTH = 5
AXIS_LABEL_BY_LINE = {CHART_HEIGHT - 1: "100%", CHART_HEIGHT // 2 - 1: "50%"}  # Line 0 is the lowest.


def print_plan(plan: Plan, row_count: int, forecast: Forecast | None, *, as_json: bool) -> None:
    """Print `plan`, which is for `row_count` rows, and its `forecast` if there was an input."""
    if as_json:
        print(json.dumps(_serialize_output(plan, forecast)))
        return
    lines = [f"Plan: {plan}.", *textwrap.wrap(_describe_plan(plan), TEXT_WIDTH), "", *_draw_recall_curve(plan), ""]
    if forecast is None:
        lines.append(f"This is for {row_count:,} typical rows. Pass an input for a forecast.")
    else:
        lines.extend(_format_forecast(forecast))
    print(*lines, sep="\n")


def _serialize_output(plan: Plan, forecast: Forecast | None) -> dict[str, Any]:
    """Return the --json object: the fields of `forecast`, if any, and `plan` with its recall curve."""
    output: dict[str, Any] = {}
    if forecast is not None:
        output = vars(forecast) | {"dedup": forecast.dedup._asdict(), "join": forecast.join._asdict()}
    curve = list(zip(*plan.compute_recall_curve(CHART_WIDTH), strict=True))
    return output | {"plan": serialize_plan(plan), "curve": curve}


def _describe_plan(plan: Plan) -> str:
    """Return a paragraph about how `plan` selects candidates, and its recall."""
    description_by_method = {
        "tables": f"Rows are compared if they have the same key in any of {format_count(plan.tables, 'table')}.",
        "prefixes": "Rows are compared if they share one of their rarest tokens.",
        "sketches": "All pairs of rows are compared by their sketches.",
        "scan": "All pairs of rows are compared.",
    }
    description = description_by_method[plan.method]
    if plan.recall == 1:
        return f"{description} That misses nothing, and each match is scored exactly."
    closer_score = plan.threshold / 2 if plan.metric.is_distance else (1 + plan.threshold) / 2
    return (
        f"{description} That finds {plan.recall:.2%} of the pairs at {plan.threshold:g}, and "
        f"{plan.recall_at(closer_score):.2%} of those at {closer_score:g}. "
        "Each is then scored exactly, so there are no false positives."
    )


def _draw_recall_curve(plan: Plan) -> Iterator[str]:
    """Yield the lines of a bar chart of the recall of `plan` by score, with a marker at the threshold."""
    scores, probabilities = plan.compute_recall_curve(CHART_WIDTH)
    yield f"The probability that a pair is {'found' if plan.is_exact else 'compared'}, by its {plan.measure}:"
    for line in reversed(range(CHART_HEIGHT)):
        heights = (round(MAX_BAR_HEIGHT * (probability * CHART_HEIGHT - line)) for probability in probabilities)
        bars = "".join(BAR_CHARACTERS[min(max(height, 0), MAX_BAR_HEIGHT)] for height in heights)
        yield f"{AXIS_LABEL_BY_LINE.get(line, ''):>{AXIS_LABEL_WIDTH}} │{bars}".rstrip()
    margin = " " * AXIS_LABEL_WIDTH
    threshold_column = round(plan.threshold / scores[-1] * (CHART_WIDTH - 1))
    axis = ("─" * threshold_column + "▲").ljust(CHART_WIDTH, "─")
    yield f"{margin} └{axis}"
    tick_labels = "".join(f"{score:<{TICK_SPACING}.3g}" for score in scores[::TICK_SPACING])
    yield f"{margin}  {tick_labels.rstrip()}"


def _format_forecast(forecast: Forecast) -> Iterator[str]:
    """Yield the lines of `forecast`: its counts, any warnings, and a table of the costs."""
    is_exact = forecast.sampled_rows == forecast.rows
    if is_exact:
        sample = f"all {format_count(forecast.rows, 'row')}"
        pair_count = forecast.pairs
        removed_count = forecast.removed
    else:
        sample = f"{forecast.sampled_rows:,} of {forecast.rows:,} rows"
        pair_count = _round_estimate(forecast.pairs)
        removed_count = _round_estimate(forecast.removed)
    yield (
        f"Forecast from {sample}: "
        f"about {format_count(pair_count, 'pair')} and {format_count(removed_count, 'row')} removed."
    )
    if forecast.sampled_pairs < MIN_RELIABLE_SAMPLE_PAIRS and not is_exact:
        yield f"The sample has only {format_count(forecast.sampled_pairs, 'pair')}, so these estimates are unreliable."
    if forecast.pairs > MAX_PAIRS:
        yield f"join fails above {MAX_PAIRS:,} pairs, unless --max-pairs is raised."
    yield ""
    columns = forecast.costs
    for cells in (columns.keys(), *zip(*columns.values(), strict=True)):
        yield "".join(f"{cell:<{TABLE_CELL_WIDTH}}" for cell in cells).rstrip()


def _round_estimate(estimate: int) -> int:
    """Round `estimate` to two significant digits."""
    return int(float(f"{estimate:.2g}"))
