"""Collapsing identical rows into one record, so that later stages process each record once."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.pipeline.buckets import Buckets, BucketTable, build_buckets, pack_table_entries
from nearkin.pipeline.verifier import Verifier
from nearkin.records.ragged_array import RaggedArray
from nearkin.runtime.engine import Engine
from nearkin.types import Array

NO_RECORD = -1  # the record index of a row that has no tokens


class DistinctRecords(NamedTuple):
    """The mapping between the rows of a collection and its distinct records.

    Attributes:
        rows: For each record, the index of the row that represents it.
        records: For each row, the index of its record, or NO_RECORD.
    """

    rows: Array
    records: Array

    @property
    def copy_counts(self) -> Array:
        """For each record, the number of rows that have it."""
        return np.bincount(self.records + 1, minlength=len(self.rows) + 1)[1:]

    def renumber_records(self, row_order: Array) -> DistinctRecords:
        """Return the mapping in which records are numbered, and represented, by their first row in `row_order`."""
        record_count = len(self.rows)
        ordered_records = self.records[row_order]
        non_empty_ranks = np.flatnonzero(ordered_records != NO_RECORD)
        first_ranks = np.full(record_count, len(row_order))
        np.minimum.at(first_ranks, ordered_records[non_empty_ranks], non_empty_ranks)
        record_order = np.argsort(first_ranks)
        new_indices = np.full(record_count + 1, NO_RECORD)  # NO_RECORD is -1, so it selects the extra element
        new_indices[record_order] = np.arange(record_count)
        return DistinctRecords(row_order[first_ranks[record_order]], new_indices[self.records])


def concatenate_copy_counts(references: DistinctRecords | None, data: DistinctRecords) -> Array:
    """Return the copy counts of `references` and then those of `data`, which is the order of a verifier's records."""
    return data.copy_counts if references is None else np.concatenate([references.copy_counts, data.copy_counts])


def collapse_identical_rows(
    rows: RaggedArray,
    labels: Array,
    create_verifier: Callable[[RaggedArray, Array, Buckets, Engine], Verifier],
    engine: Engine,
) -> DistinctRecords:
    """Find the distinct records among `rows`.

    This is a deduplication at the perfect score, with one table whose key is a fingerprint of the whole record.

    Args:
        rows: The encoded rows.
        labels: Each row's label, or an empty array. Rows with different labels are distinct.
        create_verifier: Takes records, labels, buckets and the engine. Its verifier must match only identical records.
        engine: Runs the tasks.

    Returns:
        The mapping between rows and records, in which each record is represented by its first row.
    """
    non_empty_indices = np.flatnonzero(rows.sizes)
    non_empty = rows[non_empty_indices]
    fingerprints = engine.map(lambda chunk: non_empty[chunk].compute_fingerprints(), non_empty.split_chunks())
    keys = np.concatenate([np.empty(0, np.uint32), *fingerprints])
    if len(labels):
        labels = labels[non_empty_indices]
        keys += labels.astype(np.uint32)
    buckets = build_buckets([BucketTable(partial(pack_table_entries, keys))], len(non_empty), None, engine)

    record_indices = np.full(len(rows), NO_RECORD)
    if not len(buckets.postings):  # no two rows have the same key
        record_indices[non_empty_indices] = np.arange(len(non_empty))
        return DistinctRecords(non_empty_indices, record_indices)
    leaders, _ = create_verifier(non_empty, labels, buckets, engine).find_leaders()
    is_leader = leaders == np.arange(len(non_empty))
    record_indices[non_empty_indices] = (np.cumsum(is_leader) - 1)[leaders]
    return DistinctRecords(non_empty_indices[is_leader], record_indices)
