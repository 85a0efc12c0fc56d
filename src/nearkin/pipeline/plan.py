"""The user-visible description of how a job or an index searches."""

from dataclasses import dataclass, field
from typing import Literal

import nearkin.theory as theory
from nearkin.display import charts, notebook
from nearkin.metrics import DEFAULT_SET_MEASURE, Measure, Metric, get_metric

Method = Literal["tables", "prefixes", "sketches", "scan"]

CURVE_THRESHOLD_MULTIPLE = 3  # the recall curve of a distance extends to this multiple of the threshold
CHART_POINT_COUNT = 61


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan:
    """How candidates are generated. Under every method, each candidate is then filtered and scored exactly.

    Attributes:
        method: Hash "tables", "prefixes" of rare tokens, a scan of all pairs of "sketches", or an exact "scan".
        measure: The similarity or distance.
        threshold: The minimum similarity, or maximum distance, of a match.
        seed: The seed of the hash functions.
        tables: The number of hash tables, or 0 if there are none.
        key_length: The number of hashes in a table's key, or 0 if there are no tables.
        filter_bits: The minimum width of the filter's sketches, in bits per token. For sets the filter is lossless.
        cost: The planner's estimate, in nanoseconds of one core, of finding the candidates and scoring the false ones.
    """

    method: Method
    measure: Measure = DEFAULT_SET_MEASURE
    threshold: float
    seed: int
    tables: int = 0
    key_length: int = 0
    filter_bits: float
    cost: float = field(default=0, compare=False)

    @property
    def metric(self) -> Metric:
        """The properties of `measure`."""
        return get_metric(self.measure)

    @property
    def is_exact(self) -> bool:
        """Whether the search finds every match."""
        return self.method != "tables"

    @property
    def recall(self) -> float:
        """The probability of finding a pair exactly at the threshold. It is higher for closer pairs."""
        return self.recall_at(self.threshold)

    def recall_at(self, similarity: float) -> float:
        """Compute the probability that a pair becomes a candidate.

        Args:
            similarity: The pair's score. Verification still drops a candidate that does not meet the threshold.

        Returns:
            The probability, which is 1 for an exact search.
        """
        return theory.recall(similarity, self.key_length, self.tables) if self.method == "tables" else 1.0

    def compute_recall_curve(self, point_count: int) -> tuple[list[float], list[float]]:
        """Sample the recall as a function of the score.

        Args:
            point_count: The number of evenly spaced scores, from 0 to beyond the threshold.

        Returns:
            The scores, and `recall_at` each of them. For an exact search, the curve is a step at the threshold.
        """
        max_score = CURVE_THRESHOLD_MULTIPLE * (self.threshold or 1) if self.metric.is_distance else 1
        scores = [max_score * index / (point_count - 1) for index in range(point_count)]
        if self.is_exact:
            min_score = self.metric.to_internal_scores(self.threshold)
            return scores, [float(self.metric.to_internal_scores(score) >= min_score) for score in scores]
        return scores, list(map(self.recall_at, scores))

    def __str__(self) -> str:
        if self.method == "tables":
            return f"{self.tables} tables of {self.key_length} hashes, recall {self.recall:.4f} at {self.threshold}"
        search = f"exact search by {'rare tokens' if self.method == 'prefixes' else 'a scan'}"
        if not self.threshold:
            return f"{search}, by {self.measure}"
        if self.metric.is_default:
            return f"{search} at {self.threshold}"
        return f"{search} at {self.measure} {self.threshold}"

    def __repr__(self) -> str:
        return f"<Plan: {self}>"

    def _repr_html_(self) -> str:
        """Render the plan and its recall curve for a notebook."""
        scores, recalls = self.compute_recall_curve(CHART_POINT_COUNT)
        label = f"{self.measure}, and the probability that such a pair is compared"
        return notebook.render_card(self, {}, charts.render_curve(scores, recalls, self.threshold, label))
