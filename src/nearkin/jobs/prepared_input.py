"""An encoded input, collapsed to its distinct records and planned."""

import copy
import functools
from dataclasses import replace

import numpy as np

from nearkin.backends.base import Backend, PhysicalPlan
from nearkin.options import Options
from nearkin.pipeline.collapse import DistinctRecords, concatenate_copy_counts
from nearkin.pipeline.encode import EncodedRecords
from nearkin.pipeline.plan import Plan
from nearkin.pipeline.verification import NO_LABELS
from nearkin.pipeline.verifier import Verifier
from nearkin.records.ragged_array import ContainmentDirection, RaggedArray
from nearkin.results import Stats
from nearkin.runtime.engine import Checkpoint
from nearkin.runtime.local_engine import SpillingEngine
from nearkin.types import Array


class PreparedInput:
    """The distinct records of a job's collections and their plan, which depend on neither the job nor the keep order.

    Attributes:
        options: The job's options, with the measure resolved.
        engine: The engine that holds the records.
        backend: The backend that encoded the records.
        row_count: The number of rows in the first collection.
        data: The distinct records of the first collection, sorted by label.
        other: The distinct records of the second collection, sorted by label, or None without one.
        reference_count: The number of records in `other`, or None without it.
    """

    def __init__(
        self,
        options: Options,
        engine: SpillingEngine,
        start_time: float,
        backend: Backend,
        encoded: EncodedRecords,
        labels: Array,
        row_count: int,
        other_row_count: int | None = None,
    ) -> None:
        self.options = options
        self.engine = engine
        self.backend = backend
        self.row_count = row_count
        self._start_time = start_time
        self._encoded = encoded  # The first collection's rows, then the second's. `_labels` has the same order.
        self._labels = labels
        self.data = self._collapse_duplicates("distinct rows", slice(row_count))
        self.other: DistinctRecords | None = None
        self.reference_count: int | None = None
        if other_row_count is not None:
            self.other = self._collapse_duplicates("distinct references", slice(row_count, None))
            self.reference_count = len(self.other.rows)

    @property
    def plan(self) -> Plan:
        """The search method and its parameters."""
        return self.physical_plan.plan

    @property
    def lengths(self) -> Array:
        """The length of each row of the first collection. Empty unless the keep rule is "longest"."""
        return self._encoded.lengths[: self.row_count]

    @property
    def copy_counts(self) -> Array:
        """The number of identical rows for each record of `gather_records(self.data)`."""
        return concatenate_copy_counts(self.other, self.data)

    @functools.cached_property
    def physical_plan(self) -> PhysicalPlan:
        """The plan with its fitted state, created on first use."""
        self.engine.start_progress("Planning", None)
        records, labels = self.gather_records(self.data)
        return self.backend.create_plan(records, self.reference_count, labels, self.options)

    def with_threshold(self, threshold: float) -> PreparedInput:
        """Return a copy that shares the records, and is planned again for `threshold`."""
        replanned_input = copy.copy(self)
        replanned_input.options = replace(self.options, threshold=threshold)
        vars(replanned_input).pop("physical_plan", None)  # Clears the cached property.
        return replanned_input

    def order_records(self, order: Array) -> DistinctRecords:
        """Return `data` sorted by label and, within each label, by the row permutation `order`."""
        return _sort_by_label(self.data, self._labels, order)

    def gather_records(
        self, data: DistinctRecords, contained: ContainmentDirection = "query"
    ) -> tuple[RaggedArray, Array]:
        """Gather the encoded records of `other`, if any, followed by those of `data`.

        Args:
            data: The distinct records of the first collection, in any order.
            contained: For containment between two collections, the one whose records are the contained ones.

        Returns:
            The records, and their labels or NO_LABELS.
        """
        row_indices = data.rows if self.other is None else np.concatenate([self.row_count + self.other.rows, data.rows])
        records = self._encoded.records[row_indices].with_containment("smaller" if self.other is None else contained)
        labels = self._labels[row_indices] if len(self._labels) else NO_LABELS
        return records, labels

    def create_verifier(self, data: DistinctRecords, contained: ContainmentDirection = "query") -> Verifier:
        """Return a verifier of the candidate pairs among `gather_records(data, contained)`."""
        records, labels = self.gather_records(data, contained)
        return self.physical_plan.create_verifier(records, labels, self.engine)

    def create_stats(self, counters: tuple[int, int]) -> Stats:
        """Return the job's statistics. `counters` has the numbers of compared and verified candidates."""
        other_row_count = None if self.other is None else len(self.other.records)
        record_sizes = self._encoded.records.sizes[: self.row_count]
        stats = Stats.from_job(record_sizes, self._encoded.word_counts, other_row_count, counters, self._start_time)
        short_rows = self._encoded.short_rows
        short_row_count = int(short_rows.searchsorted(self.row_count))
        return replace(
            stats,
            too_short=short_row_count,
            other_too_short=len(short_rows) - short_row_count,
            scratch_bytes=self.engine.scratch_bytes if self.engine.window_bytes else 0,
        )

    def _collapse_duplicates(self, stage: str, row_slice: slice) -> DistinctRecords:
        """Return the distinct records among the rows `row_slice`, from the checkpoint `stage` if it exists."""
        checkpoint = self.engine.load_checkpoint(stage)
        if checkpoint is None:
            labels = self._labels[row_slice]
            distinct = self.backend.collapse_duplicates(self._encoded.records[row_slice], labels, self.engine)
            distinct = _sort_by_label(distinct, labels)
            checkpoint = Checkpoint(distinct._asdict())
            self.engine.save_checkpoint(stage, checkpoint)
        return DistinctRecords(**checkpoint.arrays)


def _sort_by_label(distinct: DistinctRecords, labels: Array, order: Array | None = None) -> DistinctRecords:
    """Renumber `distinct` by the rows' `labels`, and then by the row permutation `order`, by default input order."""
    if len(labels):
        order = np.arange(len(distinct.records)) if order is None else order
        order = order[np.argsort(labels[order], kind="stable")]
    return distinct if order is None else distinct.renumber_records(order)
