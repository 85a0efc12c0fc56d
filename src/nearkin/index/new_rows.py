"""Deduplicating a batch against an index: a row is new if it matches no stored row and no earlier new row."""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from nearkin.backends.registry import get_backend
from nearkin.kernels.common.verification import Matches
from nearkin.kernels.index.lookup import COLLECT_EARLIEST, VERIFIED_COUNTER
from nearkin.kernels.index.segments import ABSENT
from nearkin.pipeline.top_k import compute_group_ranks
from nearkin.pipeline.verification import NO_LABELS
from nearkin.records.ragged_array import RaggedArray
from nearkin.runtime.engine import Engine
from nearkin.segments.batch import EncodedBatch
from nearkin.segments.ids import Ids
from nearkin.segments.schema import Searcher
from nearkin.segments.snapshot import Snapshot
from nearkin.types import Array

PLAIN_ADD_DIGEST = 0  # the batch digest of the rows that `Index.add` stores
DIGEST_BYTES = 8
EXACT_RECALL = 1


class NewRowSelection(NamedTuple):
    """The result of deduplicating a batch against an index.

    Attributes:
        keep: For each row of the batch, whether it is kept.
        kept_by: For each removed row, the id of the stored or kept row that it matches.
        score: For each removed row, the score of that match.
        is_added: For each row of the batch, whether it is kept and its id is not stored yet.
        changed_positions: The positions of the stored rows whose id a kept row has, with different content.
        batch_digest: The digest to store with the added rows, which identifies a retry of the batch.
        compared_count: The number of candidate pairs that were compared.
        verified_count: The number of pairs that were scored exactly.
    """

    keep: Array
    kept_by: Array
    score: Array
    is_added: Array
    changed_positions: Array
    batch_digest: int
    compared_count: int
    verified_count: int


def find_new_rows(
    snapshot: Snapshot, searcher: Searcher[Any], batch: EncodedBatch, ids: Ids, engine: Engine
) -> NewRowSelection:
    """Select the rows of `batch` that match no row of `snapshot` and no earlier selected row.

    Args:
        snapshot: The stored rows. It is not modified.
        searcher: The searcher of `snapshot`.
        batch: The rows to deduplicate.
        ids: The id of each row of `batch`.
        engine: Runs the searches.

    Returns:
        The decision for each row. Empty rows, and rows that an earlier call stored from the same batch, are kept.
    """
    records = batch.records
    batch_digest = _compute_batch_digest(records, ids)
    stored_positions = snapshot.find_positions(ids)
    is_stored = stored_positions != ABSENT
    is_retried = np.zeros(len(records), bool)  # stored by an earlier call with the same batch
    is_still_empty = np.zeros(len(records), bool)  # empty both in the batch and in the index
    existing_positions = stored_positions[is_stored]
    if len(existing_positions):
        is_retried[is_stored] = snapshot.get_batch_digests(existing_positions) == batch_digest
        was_empty = snapshot.get_record_sizes(existing_positions) == 0
        is_still_empty[is_stored] = was_empty & (records.sizes[is_stored] == 0)

    candidate_rows = (~is_retried & (records.sizes > 0)).nonzero()[0]
    deduplicator = _BatchDeduplicator(snapshot, searcher, batch, ids, engine, candidate_rows)
    deduplicator.remove_stored_matches(snapshot.schema.options.recall)
    if is_retried.any():
        # A retry must change nothing, so a row that the first call removed must be matched again: search exactly.
        deduplicator.remove_stored_matches(EXACT_RECALL)
    deduplicator.remove_batch_matches()

    keep = deduplicator.keep
    is_changed = keep & is_stored & ~is_retried & ~is_still_empty
    return NewRowSelection(
        keep=keep,
        kept_by=deduplicator.kept_by[~keep],
        score=deduplicator.scores[~keep],
        is_added=keep & ~is_stored,
        changed_positions=stored_positions[is_changed],
        batch_digest=batch_digest,
        compared_count=deduplicator.compared_count,
        verified_count=deduplicator.verified_count,
    )


class _BatchDeduplicator:
    """The keep decisions for one batch. Every row starts as kept, and only `pending_rows` can be removed.

    Attributes:
        keep: For each row, whether it is still kept.
        kept_by: For each row, the id of the row that it matches, or its own id.
        scores: For each row, its score with the row that `kept_by` names.
        compared_count: The number of candidate pairs compared so far.
        verified_count: The number of pairs scored exactly so far.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        searcher: Searcher[Any],
        batch: EncodedBatch,
        ids: Ids,
        engine: Engine,
        pending_rows: Array,
    ) -> None:
        self._snapshot = snapshot
        self._searcher = searcher
        self._batch = batch
        self._ids = ids
        self._engine = engine
        self._pending_rows = pending_rows  # ascending
        self.keep = np.ones(len(batch), bool)
        self.kept_by = ids.values.copy()
        self.scores = np.full(len(batch), batch.records.metric.perfect_score)
        self.compared_count = 0
        self.verified_count = 0

    def remove_stored_matches(self, recall: float) -> None:
        """Search the index at `recall`, and remove each pending row in favor of its earliest stored match."""
        queries, keys = self._take_rows(self._pending_rows)
        threshold = self._snapshot.schema.options.required_threshold
        matches, counters = self._searcher.range_search(
            queries, threshold, recall, self._engine, keys, collect_mode=COLLECT_EARLIEST
        )
        verified_count = int(counters[:, VERIFIED_COUNTER].sum())
        self.compared_count += verified_count
        self.verified_count += verified_count
        if not len(matches.rows):
            return
        matches = _select_earliest_matches(matches)
        matched_rows = self._pending_rows[matches.rows]
        self.keep[matched_rows] = False
        self.kept_by[matched_rows] = self._snapshot.get_ids(matches.neighbors)
        self.scores[matched_rows] = self._batch.records.metric.to_user_scores(matches.scores)
        self._pending_rows = self._pending_rows[self.keep[self._pending_rows]]

    def remove_batch_matches(self) -> None:
        """Remove each pending row that matches an earlier kept one (leader clustering)."""
        rows = self._pending_rows
        if len(rows) <= 1:
            return
        backend = get_backend(self._batch.backend_name)
        distinct = backend.collapse_duplicates(self._batch.records[rows], NO_LABELS, self._engine)
        first_rows = rows[distinct.rows]  # for each distinct record
        records, keys = self._take_rows(first_rows)
        verifier = self._searcher.create_verifier(records, keys, self._engine)
        leader_records, leader_scores = verifier.find_leaders()
        leader_rows = first_rows[leader_records[distinct.records]]
        self.keep[rows] = leader_rows == rows
        self.kept_by[rows] = self._ids.values[leader_rows]
        self.scores[rows] = leader_scores[distinct.records]
        compared_count, verified_count = verifier.counters
        self.compared_count += compared_count
        self.verified_count += verified_count

    def _take_rows(self, rows: Array) -> tuple[RaggedArray, Array | None]:
        """Return the records at the ascending indices `rows`, and their table keys if the batch has keys."""
        records = self._batch.records
        keys = self._batch.keys
        if len(rows) == len(records):
            return records, keys
        return records[rows], None if keys is None else keys[:, rows]


def _select_earliest_matches(matches: Matches) -> Matches:
    """Return, for each query in `matches`, its match with the lowest position in the index."""
    ordered = matches.take(np.lexsort((matches.neighbors, matches.rows)))
    return ordered.take(compute_group_ranks(ordered.rows) == 0)


def _compute_batch_digest(records: RaggedArray, ids: Ids) -> int:
    """Return a 64-bit digest of `records` and `ids`. It is odd, so it never equals PLAIN_ADD_DIGEST."""
    id_bytes, id_offsets, _ = ids.packed
    digest = hashlib.sha256(records.compute_fingerprints().data)
    digest.update(id_bytes.data)
    digest.update(id_offsets.data)
    return int.from_bytes(digest.digest()[:DIGEST_BYTES]) | 1
