"""The results of the jobs and of index queries. A row is identified by its index in the input, from 0."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from nearkin.display import charts, notebook
from nearkin.pipeline.plan import Plan
from nearkin.records.arrow import convert_strings_to_arrow, to_arrow
from nearkin.types import Array

Status = Literal["buckets_exhausted", "budget_exhausted"]


@dataclass(frozen=True, kw_only=True)
class Stats:
    """The counters of a job.

    Attributes:
        rows: The number of rows in the data.
        other_rows: The number of rows in the second collection, or None without one.
        empty: The number of rows that match nothing because they are null, blank, an empty set or a zero vector.
        median_words: The median word count of the non-empty texts, or None for other records.
        compared: The number of candidates that the filter examined. It can vary with the thread count.
        verified: The number of candidates that were scored exactly. It can vary with the thread count.
        seconds: The elapsed time.
        too_short: For containment, the number of texts shorter than one shingle. Each matches only an equal text.
        other_too_short: The same count for the second collection.
        scratch_bytes: The disk space used, if the job exceeded its memory limit.
    """

    rows: int
    other_rows: int | None
    empty: int
    median_words: int | None
    compared: int
    verified: int
    seconds: float
    too_short: int = 0
    other_too_short: int = 0
    scratch_bytes: int = 0

    @classmethod
    def from_job(
        cls, sizes: Array, word_counts: Array, other_rows: int | None, counters: tuple[int, int], start_time: float
    ) -> Stats:
        """Compute the counters of a job that has just finished.

        Args:
            sizes: Each row's token count.
            word_counts: The word count of each non-empty text.
            other_rows: The row count of the second collection, or None.
            counters: The numbers of compared and of verified candidates.
            start_time: The value of `time.perf_counter` at the job's start.

        Returns:
            The counters.
        """
        non_empty_count = int(np.count_nonzero(sizes))
        sorted_word_counts = np.sort(word_counts[:non_empty_count])
        median_index = (len(sorted_word_counts) - 1) // 2
        compared_count, verified_count = counters
        return cls(
            rows=len(sizes),
            other_rows=other_rows,
            empty=len(sizes) - non_empty_count,
            median_words=int(sorted_word_counts[median_index]) if len(sorted_word_counts) else None,
            compared=compared_count,
            verified=verified_count,
            seconds=time.perf_counter() - start_time,
        )


class Tabular(ABC):
    """A result that converts to a table."""

    @property
    @abstractmethod
    def columns(self) -> dict[str, Array]:
        """The arrays of the table, by column name."""

    def to_arrow(self) -> pa.Table:
        """Convert the result to Arrow.

        Returns:
            A table of `columns`.
        """
        return pa.Table.from_arrays(list(map(to_arrow, self.columns.values())), names=list(self.columns))

    def _repr_html_(self) -> str:
        """Render the first rows and a histogram of the scores for a notebook."""
        scores = self.columns["score"]
        chart = charts.render_histogram(scores, "score") if len(scores) > 1 else t""
        return notebook.render_card(self, self.columns, chart)


@dataclass(frozen=True, eq=False, repr=False)
class Pairs(Tabular):
    """Matching pairs of rows, sorted by (left, right).

    Attributes:
        left: The index of each pair's first row.
        right: The index of its second row, in the second collection if there is one.
        score: Its exact similarity or distance.
        plan: How the job searched.
        stats: The job's counters.
    """

    left: Array
    right: Array
    score: Array
    plan: Plan
    stats: Stats

    def __len__(self) -> int:
        return len(self.score)

    def __repr__(self) -> str:
        return f"<Pairs: {len(self):,} from {self.stats.rows:,} rows; {self.plan}>"

    @property
    def columns(self) -> dict[str, Array]:
        """The arrays `left`, `right` and `score`, by name."""
        return {"left": self.left, "right": self.right, "score": self.score}


@dataclass(frozen=True, eq=False, repr=False)
class Matched(Pairs):
    """Each left row's best matches, sorted by left, then best first, then by right.

    Attributes:
        left: The index of each pair's first row.
        right: The index of its second row, in the second collection if there is one.
        score: Its exact similarity or distance.
        plan: How the job searched.
        stats: The job's counters.
    """

    @property
    def unmatched(self) -> Array:
        """The indices of the left rows that have no match."""
        return np.flatnonzero(np.bincount(self.left, minlength=self.stats.rows) == 0)

    def __repr__(self) -> str:
        matched_count = self.stats.rows - len(self.unmatched)
        return f"<Matched: {len(self):,} pairs for {matched_count:,} of {self.stats.rows:,} rows; {self.plan}>"


@dataclass(frozen=True, eq=False, repr=False)
class Deduplicated(Tabular):
    """The kept and removed rows of a deduplication.

    Attributes:
        keep: For each row, whether it is kept.
        removed: The indices of the removed rows.
        kept_by: For each removed row, the kept row that it matches: an index, or an id from `Index.add_new`.
        score: For each removed row, its exact score with that row.
        plan: How the job searched.
        stats: The job's counters.
    """

    keep: Array
    removed: Array
    kept_by: Array
    score: Array
    plan: Plan
    stats: Stats

    @property
    def kept(self) -> Array:
        """The indices of the kept rows."""
        return np.flatnonzero(self.keep)

    @property
    def exact_copies(self) -> int:
        """The number of removed rows with similarity 1 or distance 0. Such texts have equal normalized shingles."""
        return int(np.count_nonzero(self.score == self.plan.metric.perfect_score))

    @property
    def near_copies(self) -> int:
        """The number of removed rows that are not exact copies."""
        return len(self.removed) - self.exact_copies

    def __repr__(self) -> str:
        return (
            f"<Deduplicated: kept {len(self.keep) - len(self.removed):,} of {len(self.keep):,} rows, "
            f"removed {self.exact_copies:,} exact and {self.near_copies:,} near copies; {self.plan}>"
        )

    @property
    def columns(self) -> dict[str, Array]:
        """The arrays `removed`, `kept_by` and `score`, named `id`, `kept_id` and `score`."""
        return {"id": self.removed, "kept_id": self.kept_by, "score": self.score}


@dataclass(frozen=True, eq=False, repr=False)
class Clusters(Tabular):
    """A partition of the rows into clusters.

    Attributes:
        labels: Each row's cluster number, from 0.
        leaders: The index of each cluster's leader row.
        plan: How the job searched.
        stats: The job's counters.
    """

    labels: Array
    leaders: Array
    plan: Plan
    stats: Stats

    @property
    def sizes(self) -> Array:
        """The row count of each cluster."""
        return np.bincount(self.labels)

    def __repr__(self) -> str:
        return (
            f"<Clusters: {len(self.leaders):,} from {len(self.labels):,} rows, "
            f"the largest of {self.sizes.max(initial=0):,}; {self.plan}>"
        )

    def _repr_html_(self) -> str:
        """Render the largest clusters for a notebook."""
        sizes = self.sizes
        order = np.argsort(-sizes, kind="stable")
        return notebook.render_card(self, {"cluster": order, "rows": sizes[order], "leader": self.leaders[order]})

    @property
    def columns(self) -> dict[str, Array]:
        """Each row's index and label, named `id` and `cluster`."""
        return {"id": np.arange(len(self.labels)), "cluster": self.labels}


@dataclass(frozen=True, eq=False, repr=False)
class LogClusters(Clusters):
    """Clusters of log lines, numbered by descending size. A cluster's leader is its first line.

    Attributes:
        labels: Each row's cluster number, from 0.
        leaders: The index of each cluster's leader row.
        plan: How the job searched.
        stats: The job's counters.
        templates: The template of each cluster.
        examples: The first line of each cluster.
    """

    templates: list[str]
    examples: list[str]

    def __repr__(self) -> str:
        commonest = f", the commonest {self.templates[0]!r:.80}" if self.templates else ""
        return f"<LogClusters: {len(self.templates):,} templates in {len(self.labels):,} lines{commonest}>"

    def _repr_html_(self) -> str:
        """Render the most frequent templates for a notebook."""
        return notebook.render_card(self, {"lines": self.sizes, "template": self.templates})

    def to_arrow(self) -> pa.Table:
        """Convert the result to Arrow.

        Returns:
            A table of `columns`, and each line's `template`.
        """
        line_templates = convert_strings_to_arrow(self.templates).take(to_arrow(self.labels))
        return super().to_arrow().append_column("template", line_templates)


@dataclass(frozen=True, eq=False, repr=False)
class Hits(Tabular):
    """The matches of one query, best first and then in insertion order.

    Attributes:
        ids: The ids of the matching rows.
        scores: Their exact similarities or distances.
        total: The number of entries in the query's buckets, R.
        scanned: The number of entries read: the minimum of the budget and R.
        duplicates: The number of entries read whose id had already been seen.
        verified: The ids that were tested, in first-seen order. None without a budget.
        accepted: The ids that passed, in first-seen order. None without a budget.
    """

    ids: Array
    scores: Array
    total: int
    scanned: int
    duplicates: int
    verified: Array | None = None
    accepted: Array | None = None

    @property
    def status(self) -> Status:
        """`"buckets_exhausted"` if `scanned` equals `total`, else `"budget_exhausted"`."""
        return get_query_status(self.scanned, self.total)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        best = f", the best {self.ids[:1].tolist()[0]!r} at {self.scores[0]:.3f}" if len(self) else ""
        return f"<Hits: {len(self):,}{best}; {self.status}>"

    @property
    def columns(self) -> dict[str, Array]:
        """The arrays `ids` and `scores`, named `id` and `score`."""
        return {"id": self.ids, "score": self.scores}


def get_query_status(scanned: int, total: int) -> Status:
    """Return the status of a query that read `scanned` of its `total` bucket entries."""
    return "buckets_exhausted" if scanned == total else "budget_exhausted"
