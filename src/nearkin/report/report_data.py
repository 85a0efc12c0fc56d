"""The data that the report shows for each job's result."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nearkin.display.charts import ROUNDING_TOLERANCE, choose_round_step
from nearkin.jobs.cluster import find_clusters
from nearkin.jobs.dedup import find_duplicates
from nearkin.jobs.spec import Execution
from nearkin.options import Linkage
from nearkin.pipeline.pairs import RowPairs
from nearkin.pipeline.plan import Plan
from nearkin.pipeline.top_k import compute_group_ranks
from nearkin.results import Clusters, Deduplicated, LogClusters, Matched, Pairs
from nearkin.types import Array

MAX_WEAKEST_PAIRS = 20
MAX_SAMPLED_PAIRS = 20
MAX_PERFECT_PAIRS = 3
MAX_LARGEST_CLUSTERS = 10
MAX_THRESHOLD_INTERVALS = 5


@dataclass(frozen=True)
class ReportData:
    """A job's result in the form that the report needs.

    Attributes:
        plan: The job's plan.
        pairs: The matching pairs of rows.
        side_labels: The captions of a pair's left and right rows.
        leaders: The representative row of each cluster, numbered like `pairs.right`.
        sizes: The number of rows in each cluster.
        outcome_labels: The caption of each count that `count_outcomes` returns.
        count_outcomes: Returns the counts, such as rows kept and removed, that the job gives at a threshold.
        cluster_description: A sentence that defines a cluster, for a job other than clustering.
        templates: For logs, the template of each cluster.
    """

    plan: Plan
    pairs: RowPairs
    side_labels: tuple[str, str]
    leaders: Array
    sizes: Array
    outcome_labels: list[str]
    count_outcomes: Callable[[float], list[int]]
    cluster_description: str = ""
    templates: list[str] | None = None

    def select_pairs(self) -> tuple[RowPairs, RowPairs]:
        """Return the weakest pairs, and a sample of the others at evenly spaced ranks. Few have a perfect score."""
        metric = self.plan.metric
        scores = metric.to_internal_scores(self.pairs.score)
        imperfect_count = np.count_nonzero(scores < metric.perfect_score)
        order = np.argsort(scores, kind="stable")[: imperfect_count + MAX_PERFECT_PAIRS]
        weakest = order[:MAX_WEAKEST_PAIRS]
        remaining = order[MAX_WEAKEST_PAIRS:]
        sampled_ranks = np.linspace(0, len(remaining) - 1, min(len(remaining), MAX_SAMPLED_PAIRS)).astype(int)
        return self.pairs.take_pairs(weakest), self.pairs.take_pairs(remaining[sampled_ranks])

    def select_largest_clusters(self) -> Array:
        """Return the indices of the largest clusters, largest first. Singletons are omitted, except for logs."""
        order = np.argsort(-self.sizes, kind="stable")[:MAX_LARGEST_CLUSTERS]
        return order if self.templates else order[self.sizes[order] > 1]

    def list_thresholds(self) -> list[float]:
        """Return the job's threshold, or the weakest score if it has none, and round values up to a perfect score."""
        metric = self.plan.metric
        scores = metric.to_internal_scores(self.pairs.score)
        if not len(scores):
            return []
        has_threshold = math.isfinite(self.plan.threshold)
        job_threshold = metric.to_internal_scores(self.plan.threshold) if has_threshold else math.inf
        min_threshold = min(job_threshold, scores.min())
        step = choose_round_step(metric.perfect_score - min_threshold or 1, MAX_THRESHOLD_INTERVALS)
        if metric.has_integer_scores:
            step = max(step, 1)
        first_multiple = math.floor(min_threshold / step + ROUNDING_TOLERANCE) + 1
        last_multiple = round(metric.perfect_score / step)
        # Formatting removes the rounding error of the product, as in 3 * 0.1.
        stricter = [float(f"{multiple * step:.12g}") for multiple in range(first_multiple, last_multiple + 1)]
        return [metric.to_user_scores(threshold) for threshold in (float(min_threshold), *stricter)]


def build_dedup_report(execution: Execution[Deduplicated]) -> ReportData:
    """Build the report data for the `execution` of a dedup job.

    Args:
        execution: If it has no prepared input, the rows were deduplicated against an index. The job then cannot be
            repeated at other thresholds, and `kept_by` contains ids of that index.

    Returns:
        The data, with a pair for each removed row.
    """
    result = execution.result
    prepared_input = execution.prepared_input
    records = execution.ordered_records

    def count_outcomes(threshold: float) -> list[int]:
        """Count the rows kept and removed at `threshold` or, against an index, the removals that meet it."""
        if prepared_input is None or records is None:
            return [int(np.count_nonzero(_meets_threshold(result.plan, result.score, threshold)))]
        outcome = result
        if threshold != result.plan.threshold:
            outcome = find_duplicates(prepared_input.with_threshold(threshold), records)
        return [len(outcome.keep) - len(outcome.removed), len(outcome.removed)]

    leaders, removed_counts = np.unique(result.kept_by, return_counts=True)
    return ReportData(
        plan=result.plan,
        pairs=RowPairs(*result.columns.values()),
        side_labels=("Removed", "Kept" if result.stats.other_rows is None else "Matched"),
        leaders=leaders,
        sizes=removed_counts + 1,
        outcome_labels=["Of the removals, as close"] if prepared_input is None else ["Rows kept", "Rows removed"],
        count_outcomes=count_outcomes,
        cluster_description="Each is a row with those that were removed for matching it.",
    )


def build_cluster_report(execution: Execution[Clusters], linkage: Linkage) -> ReportData:
    """Build the report data for the `execution` of a cluster job that used `linkage`."""
    result = execution.result
    prepared_input = execution.prepared_input
    records = execution.ordered_records
    assert prepared_input is not None
    assert records is not None

    def count_clusters(threshold: float) -> list[int]:
        """Count the clusters at `threshold`."""
        outcome = result
        if threshold != result.plan.threshold:
            outcome = find_clusters(prepared_input.with_threshold(threshold), records, linkage)
        return [len(outcome.leaders)]

    return ReportData(
        plan=result.plan,
        pairs=RowPairs(*find_duplicates(prepared_input, records).columns.values()),
        side_labels=("Member", "Leader" if linkage == "leader" else "Matched"),
        leaders=result.leaders,
        sizes=result.sizes,
        outcome_labels=["Clusters"],
        count_outcomes=count_clusters,
    )


def build_logs_report(execution: Execution[LogClusters]) -> ReportData:
    """Build the report data for the `execution` of a logs job, with the pairs renumbered as input rows."""
    report = build_cluster_report(execution, "leader")
    input_rows = execution.input_rows
    assert input_rows is not None
    pairs = RowPairs(input_rows[report.pairs.left], input_rows[report.pairs.right], report.pairs.score)
    return replace(report, pairs=pairs, outcome_labels=["Templates"], templates=execution.result.templates)


def build_pairs_report(result: Pairs) -> ReportData:
    """Build the report data for the `result` of a join or a match. Its clusters are connected components."""
    # The graph's nodes are the right rows and then, if there are two collections, the left rows.
    left_offset = result.stats.other_rows or 0
    node_count = left_offset + result.stats.rows
    endpoints = np.stack([result.left + left_offset, result.right])
    is_ranked = isinstance(result, Matched)
    is_directed = is_ranked or left_offset > 0

    def count_outcomes(threshold: float) -> list[int]:
        """Count the pairs that meet `threshold`, and the distinct rows in them: only left rows, if it is directed."""
        passing = endpoints[:, _meets_threshold(result.plan, result.score, threshold)]
        nodes = passing[0] if is_directed else passing.ravel()
        return [passing.shape[-1], int(np.count_nonzero(np.bincount(nodes)))]

    pairs = RowPairs(result.left, result.right, result.score)
    edges = pairs.take_pairs(compute_group_ranks(pairs.left) == 0) if is_ranked else pairs
    leaders, sizes = _find_components(edges.left + left_offset, edges.right, node_count)
    edge_name = "best matches" if is_ranked else "matches"
    return ReportData(
        plan=result.plan,
        pairs=pairs,
        side_labels=("Left", "Right"),
        leaders=leaders,
        sizes=sizes,
        outcome_labels=["Pairs", "Left rows with one" if is_directed else "Rows in one"],
        count_outcomes=count_outcomes,
        cluster_description=f"Each is the rows that a chain of {edge_name} links.",
    )


def _find_components(sources: Array, targets: Array, node_count: int) -> tuple[Array, Array]:
    """Return the first node and the size of each connected component, given undirected edges `sources`-`targets`."""
    from scipy import sparse

    graph = sparse.coo_array((np.ones(len(sources), bool), (sources, targets)), (node_count, node_count))
    _, labels = sparse.csgraph.connected_components(graph, directed=False)
    _, first_nodes, sizes = np.unique(labels, return_index=True, return_counts=True)
    return first_nodes, sizes


def _meets_threshold(plan: Plan, scores: Array, threshold: float) -> Array:
    """Return a mask of the `scores` that are at least as good as `threshold` under the metric of `plan`."""
    return np.asarray(plan.metric.to_internal_scores(scores) >= plan.metric.to_internal_scores(threshold))
