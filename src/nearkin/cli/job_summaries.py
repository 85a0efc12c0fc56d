"""Building the summary of each job's result."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin.cli.input_table import InputTable
from nearkin.cli.previews import make_printable
from nearkin.cli.summary import Summary
from nearkin.io.formats.reader import format_count
from nearkin.io.values.cells import to_python_ids
from nearkin.jobs.executors.base import DistributedResult
from nearkin.pipeline.plan import Plan
from nearkin.results import Clusters, Deduplicated, LogClusters, Matched, Pairs

if TYPE_CHECKING:
    from nearkin.cli.ground_truth import EvaluationMetrics
    from nearkin.jobs.audit import Audit

MAX_EXAMPLE_COUNT = 3

# Lengths in characters.
MAX_LOG_LINE_LENGTH = 1000
EXCERPT_LENGTH = 80
MIN_DIFFERENCE_LENGTH = 20  # An excerpt is shifted unless it shows more than this after the first difference.
CONTEXT_LENGTH = 40  # A shifted excerpt starts at most this far before the first difference.


def summarize_dedup(
    result: Deduplicated | DistributedResult, left: InputTable, right: InputTable | None, *, has_outputs: bool
) -> Summary:
    """Summarize the `result` of `dedup`.

    Args:
        result: The removed rows.
        left: The deduplicated table.
        right: The table that `result.kept_by` indexes, or None if that has the ids of a stored index.
        has_outputs: Whether the command wrote the kept or the removed rows.

    Returns:
        The counts and, for a local result, the removals with the weakest scores.
    """
    if isinstance(result, DistributedResult):
        row_count = sum(left.table.row_counts)
        removed_count = result.count_rows()
        kept_count = row_count - removed_count
        line = f"Kept {kept_count:,} of {format_count(row_count, 'row')}."
        return Summary({"rows": row_count, "kept": kept_count, "removed": removed_count}, [line], plan=result.plan)
    kept_count = len(result.keep) - len(result.removed)
    line = (
        f"Kept {kept_count:,} of {format_count(len(result.keep), 'row')}. "
        f"Removed {_format_match_counts(result.exact_copies, result.near_copies, result.plan)}."
    )
    examples, details = _describe_weakest_removals(result, left, right)
    if not has_outputs:
        details.append("Nothing was written. Add -o for the kept rows, or --removed for the others.")
    metrics = {
        "kept": kept_count,
        "removed": len(result.removed),
        "exact_copies": result.exact_copies,
        "near_copies": result.near_copies,
        "weakest": examples,
    }
    return Summary(metrics, [line], details, plan=result.plan, stats=result.stats)


def summarize_join(pairs: Pairs | DistributedResult, left: InputTable) -> Summary:
    """Summarize the `pairs` of `join`, whose first table is `left`."""
    if isinstance(pairs, DistributedResult):
        metrics = {"rows": sum(left.table.row_counts), "pairs": pairs.count_rows()}
        return Summary(metrics, [f"Found {format_count(metrics['pairs'], 'pair')}."], plan=pairs.plan)
    exact_count = int(np.count_nonzero(pairs.score == pairs.plan.metric.perfect_score))
    near_count = len(pairs) - exact_count
    stats = pairs.stats
    if stats.other_rows is None:
        scope = f"among {format_count(stats.rows, 'row')}"
    else:
        scope = f"between {format_count(stats.rows, 'row')} and {format_count(stats.other_rows, 'row')}"
    match_counts = _format_match_counts(exact_count, near_count, pairs.plan)
    line = f"Found {format_count(len(pairs), 'pair')} {scope}: {match_counts}."
    metrics = {"pairs": len(pairs), "exact_copies": exact_count, "near_copies": near_count}
    return Summary(metrics, [line], plan=pairs.plan, stats=stats)


def summarize_cluster(clusters: Clusters | DistributedResult, left: InputTable) -> Summary:
    """Summarize the `clusters` of the table `left`."""
    if isinstance(clusters, DistributedResult):
        metrics = {"rows": sum(left.table.row_counts), "clusters": clusters.count_distinct("cluster")}
        line = f"Put {format_count(metrics['rows'], 'row')} in {format_count(metrics['clusters'], 'cluster')}."
        return Summary(metrics, [line], plan=clusters.plan)
    sizes = clusters.sizes
    non_singleton_count = int(np.count_nonzero(sizes > 1))
    max_size = int(sizes.max(initial=0))
    line = (
        f"Put {format_count(len(clusters.labels), 'row')} in {format_count(len(sizes), 'cluster')}, "
        f"{non_singleton_count:,} with more than one row. The largest has {max_size:,}."
    )
    metrics = {"clusters": len(sizes), "with_several_rows": non_singleton_count, "largest": max_size}
    return Summary(metrics, [line], plan=clusters.plan, stats=clusters.stats)


def summarize_match(pairs: Matched, evaluation: EvaluationMetrics | None) -> Summary:
    """Summarize the `pairs` of `match` and, with --truth, their `evaluation`."""
    row_count = pairs.stats.rows
    unmatched_count = len(pairs.unmatched)
    matched_count = row_count - unmatched_count
    metrics = {"pairs": len(pairs), "matched": matched_count, "unmatched": unmatched_count}
    lines = [f"Found {format_count(len(pairs), 'pair')} for {matched_count:,} of {format_count(row_count, 'row')}."]
    if evaluation is not None:
        metrics |= evaluation._asdict()
        lines.append(
            f"Pair completeness {evaluation.pair_completeness:.4f} "
            f"({evaluation.true_pairs_found:,} of {format_count(evaluation.true_pairs, 'true pair')}), "
            f"reduction ratio {evaluation.reduction_ratio:.6f}."
        )
        if evaluation.true_pairs_unknown:
            unknown_pairs = format_count(evaluation.true_pairs_unknown, "true pair")
            lines.append(f"{unknown_pairs} had an id that the tables lack, which counts as a miss.")
    return Summary(metrics, lines, plan=pairs.plan, stats=pairs.stats)


def summarize_logs(logs: LogClusters, top: int) -> Summary:
    """Summarize the clusters `logs`, of which the command prints the `top` largest."""
    templates = [
        {"cluster": cluster, "count": size, "template": logs.templates[cluster], "example": logs.examples[cluster]}
        for cluster, size in enumerate(logs.sizes.tolist())
    ]
    line = f"Put {format_count(len(logs.labels), 'line')} in {format_count(len(templates), 'template')}."
    details = [f"Raise --top to see more than {top:,}."] if len(templates) > top else []
    metrics = {"clusters": len(templates), "templates": templates}
    return Summary(metrics, [line], details, plan=logs.plan, stats=logs.stats)


def summarize_audit(audit: Audit, left: InputTable, right: InputTable) -> Summary:
    """Summarize `audit`, with the ids in `left` and `right` of its closest missed pairs."""
    missed = audit.missed
    interval = "exactly" if audit.low == audit.high else f"with a 95% interval of {audit.low:.4f} to {audit.high:.4f}"
    lines = [
        f"Recall {audit.recall:.4f}, {interval}.",
        f"The job found {format_count(audit.found, 'pair')}, {audit.identical:,} of them identical. "
        f"An exact search for {format_count(len(audit.sampled), 'row')} found {audit.missed_pairs:,} more.",
    ]
    closest_indices = np.argsort(-audit.plan.metric.to_internal_scores(missed.score), kind="stable")[:MAX_EXAMPLE_COUNT]
    left_ids = to_python_ids(left.get_ids(missed.left[closest_indices]))
    right_ids = to_python_ids(right.get_ids(missed.right[closest_indices]))
    details = [
        f"  missed {left_id!r} and {right_id!r}, at {score:.4g}"
        for left_id, right_id, score in zip(left_ids, right_ids, missed.score[closest_indices].tolist(), strict=True)
    ]
    metrics = {
        "recall": audit.recall,
        "low": audit.low,
        "high": audit.high,
        "found": audit.found,
        "identical": audit.identical,
        "sampled": len(audit.sampled),
        "missed": audit.missed_pairs,
    }
    return Summary(metrics, lines, details, plan=missed.plan, stats=missed.stats)


def format_templates(logs: LogClusters, top: int) -> Iterator[str]:
    """Yield two lines for each of the `top` largest clusters of `logs`: its size and template, and an example."""
    sizes = logs.sizes
    width = len(f"{sizes.max(initial=0):,}")
    for size, template, example in zip(sizes[:top].tolist(), logs.templates, logs.examples, strict=False):
        yield f"{size:{width},}  {make_printable(template[:MAX_LOG_LINE_LENGTH]) or '(blank)'}"
        yield f"{'':{width}}    e.g. {make_printable(example[:MAX_LOG_LINE_LENGTH])}"


def _describe_weakest_removals(
    result: Deduplicated, left: InputTable, right: InputTable | None
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the removals of `result` with the worst scores, as --json objects and as lines with text excerpts."""
    metric = result.plan.metric
    near_indices = np.flatnonzero(result.score != metric.perfect_score)
    order = np.argsort(metric.to_internal_scores(result.score[near_indices]), kind="stable")
    weakest_indices = near_indices[order[:MAX_EXAMPLE_COUNT]]
    removed_rows = result.removed[weakest_indices]
    kept_rows = result.kept_by[weakest_indices]
    removed_ids = to_python_ids(left.get_ids(removed_rows))
    kept_ids = kept_rows.tolist() if right is None else to_python_ids(right.get_ids(kept_rows))
    examples = [
        {"id": removed_id, "kept_id": kept_id, "score": score}
        for removed_id, kept_id, score in zip(
            removed_ids, kept_ids, result.score[weakest_indices].tolist(), strict=True
        )
    ]
    lines = ["The weakest removals:"] if examples else []
    score_format = ".4g" if metric.is_distance else ".3f"
    for example, removed_row, kept_row in zip(examples, removed_rows.tolist(), kept_rows.tolist(), strict=True):
        removed_text = left.previews.get_text(removed_row)
        kept_text = "(in the index)" if right is None else right.previews.get_text(kept_row)
        start = _find_excerpt_start(removed_text, kept_text)
        score_text = format(example["score"], score_format)
        lines.append(f"  {score_text}  removed {example['id']!r}: {_format_excerpt(removed_text, start)}")
        lines.append(f"  {' ' * len(score_text)}     kept {example['kept_id']!r}: {_format_excerpt(kept_text, start)}")
    return examples, lines


def _format_match_counts(perfect_count: int, near_count: int, plan: Plan) -> str:
    """Describe `perfect_count` matches with a perfect score and `near_count` others, under the measure of `plan`."""
    if plan.metric.is_asymmetric:
        return f"{perfect_count:,} with a row wholly inside the other and {near_count:,} with most of one"
    return f"{perfect_count:,} exact and {near_count:,} near copies"


def _find_excerpt_start(left: str, right: str) -> int:
    """Return an offset shortly before the first difference of `left` and `right`, at a word boundary if possible."""
    is_equal_by_position = map(str.__eq__, left.lower(), right.lower(), strict=False)
    prefix_length = len(list(itertools.takewhile(bool, is_equal_by_position)))
    if prefix_length < EXCERPT_LENGTH - MIN_DIFFERENCE_LENGTH or left == right:
        return 0
    context_start = prefix_length - CONTEXT_LENGTH
    space_index = left.find(" ", context_start, prefix_length)
    return context_start if space_index < 0 else space_index + 1


def _format_excerpt(text: str, start: int) -> str:
    """Return EXCERPT_LENGTH characters of `text` from `start`, with an ellipsis at each truncated end."""
    stop = start + EXCERPT_LENGTH
    prefix = "…" if start else ""
    suffix = "…" if len(text) > stop else ""
    return prefix + text[start:stop] + suffix
