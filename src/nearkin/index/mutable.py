"""Adding rows to an index and removing them, in memory."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Self

from nearkin.errors import ChangedRowsError, DataError, DataTypeError, OptionError, UnknownIdError
from nearkin.index.input_encoding import IndexInput, check_record_type, open_batch_engine
from nearkin.index.new_rows import PLAIN_ADD_DIGEST, find_new_rows
from nearkin.index.read_only import ReadOnlyIndex
from nearkin.index.settings import IndexSettings, is_unresolved
from nearkin.kernels.index.segments import ABSENT
from nearkin.options import get_result_options
from nearkin.records.input_types import RowId, RowIds
from nearkin.results import Deduplicated, Stats
from nearkin.runtime.engine import Engine
from nearkin.segments.batch import EncodedBatch, NewRows
from nearkin.segments.ids import Ids
from nearkin.segments.snapshot import Snapshot
from nearkin.types import Array


class MutableIndex(ReadOnlyIndex):
    """The methods of `Index` that replace its snapshot, each atomically under the write lock."""

    def __init__(self, settings: IndexSettings, snapshot: Snapshot) -> None:
        super().__init__(settings, snapshot)
        self._write_lock = threading.Lock()

    def add(self, data: IndexInput, ids: RowIds | None = None) -> Array:
        """Add every row. After an error, none is added.

        Args:
            data: A collection of rows, input files as `pathlib.Path` or `nearkin.read`, or the result of `encode`.
            ids: A unique id for each row, all integers or all strings. By default consecutive integers.

        Returns:
            The ids of the added rows.

        Raises:
            DataError: A row cannot be parsed, an id is repeated or already stored, or `ids` has the wrong length.
            DataTypeError: The rows or ids are not of the index's type.
            OptionError: The measure is cosine on texts, and the index was created without `fit`.
            StorageError: The index is read-only or closed.
        """
        with self._begin_insert(data, ids) as (snapshot, batch, row_ids, engine):
            if ids is not None:
                _check_ids_absent(snapshot, row_ids)
            if len(batch):
                self._snapshot = snapshot.append_rows(NewRows(batch, row_ids, PLAIN_ADD_DIGEST), engine)
        return row_ids.values

    def add_new(self, data: IndexInput, ids: RowIds | None = None, *, replace: bool = False) -> Deduplicated:
        """Add the rows that match no stored row and no earlier added row.

        With `ids`, the call is idempotent: repeating a batch changes nothing and returns the same result.

        Args:
            data: A collection of rows, input files as `pathlib.Path` or `nearkin.read`, or the result of `encode`.
            ids: A unique id for each row, all integers or all strings. By default consecutive integers.
            replace: Whether a row that has a stored id and matches nothing replaces the stored row.

        Returns:
            The kept and removed rows of `data`. Its `kept_by` holds ids.

        Raises:
            ChangedRowsError: A row has a stored id and matches nothing, and `replace` is not set.
            DataError: A row cannot be parsed, an id is repeated, or `ids` has the wrong length.
            DataTypeError: The rows or ids are not of the index's type.
            StorageError: The index is read-only or closed.
        """
        start_time = time.perf_counter()
        with self._begin_insert(data, ids) as (initial_snapshot, batch, row_ids, engine):
            snapshot = initial_snapshot
            # After a replacement, the batch is matched again without the old contents, as a retry would be.
            while True:
                selection = find_new_rows(snapshot, self._create_searcher(snapshot), batch, row_ids, engine)
                if not len(selection.changed_positions):
                    break
                if not replace:
                    raise ChangedRowsError(snapshot.get_ids(selection.changed_positions))
                snapshot = snapshot.delete_rows(selection.changed_positions)
            added_batch = batch
            if not selection.is_added.all():
                added_batch = batch.take_rows(selection.is_added)
                row_ids = row_ids[selection.is_added]
            if len(batch):
                self._snapshot = snapshot.append_rows(NewRows(added_batch, row_ids, selection.batch_digest), engine)
        counters = (selection.compared_count, selection.verified_count)
        stats = Stats.from_job(batch.records.sizes, batch.word_counts, len(initial_snapshot), counters, start_time)
        removed_rows = (~selection.keep).nonzero()[0]
        return Deduplicated(selection.keep, removed_rows, selection.kept_by, selection.score, self.plan, stats)

    def remove(self, ids: RowId | RowIds) -> None:
        """Remove rows by id. After an error, none is removed.

        Args:
            ids: One id, or a collection of ids.

        Raises:
            UnknownIdError: An id is not in the index.
            StorageError: The index is read-only or closed.
        """
        row_ids = Ids.from_values(ids)
        with self._lock_for_write() as snapshot:
            positions = snapshot.find_positions(row_ids)
            missing_ids = row_ids.values[positions == ABSENT].tolist()
            if missing_ids:
                raise UnknownIdError(f"The index has no id {missing_ids[0]!r:.80}. Nothing was removed.")
            if len(row_ids):
                self._snapshot = snapshot.delete_rows(positions)

    def merge(self, other: Self) -> None:
        """Add all rows of another index.

        Args:
            other: An index with the same options and disjoint ids. It is not modified.

        Raises:
            OptionError: The indexes differ in options, hash tables or TF-IDF weights.
            DataError: An id is in both indexes.
            DataTypeError: `other` is not an `Index`, or has another record or id type.
            StorageError: The index is read-only or closed.
        """
        if not isinstance(other, MutableIndex):
            raise DataTypeError(f"merge takes an Index, such as Index.open(path), not a {type(other).__name__}.")
        other_snapshot = other._snapshot
        with open_batch_engine(None, self._settings.options) as engine, self._lock_for_write() as snapshot:
            snapshot = self._settings.resolve_for_merge(snapshot, other_snapshot.schema)
            settings = snapshot.schema.get_immutable_settings()
            other_settings = other_snapshot.schema.get_immutable_settings()
            if settings != other_settings:
                option_names = get_result_options(self._settings.options)
                differing_names = [name for name in option_names if settings[name] != other_settings[name]]
                differences = " and ".join(differing_names) or "their tables or weights"
                raise OptionError(f"The indexes differ in {differences}, so they cannot be merged.")
            if is_unresolved(other_snapshot):
                return
            check_record_type(other_snapshot.is_text, snapshot.is_text)
            snapshot.check_id_type(other_snapshot.id_type)
            _check_ids_absent(snapshot, other_snapshot.get_live_ids())
            self._snapshot = snapshot.schema.merge_snapshots(snapshot, other_snapshot, engine)

    def _fit_weights(self, data: IndexInput) -> None:
        """Resolve a new index to the TF-IDF weights of `data`, without adding its rows."""
        batch = self.encode(data)
        if batch.frequencies is None:
            raise DataTypeError("fit takes some texts or token lists like those that the index will hold.")
        snapshot = self._settings.resolve(self._snapshot, batch.backend_name, batch.records.measure, batch.frequencies)
        self._snapshot = Snapshot(snapshot.schema, is_text=batch.is_text)

    @contextlib.contextmanager
    def _begin_insert(
        self, data: IndexInput, ids: RowIds | None
    ) -> Iterator[tuple[Snapshot, EncodedBatch, Ids, Engine]]:
        """Encode and hash `data`, take the write lock, and yield the resolved snapshot, batch, ids and engine."""
        if ids is not None and (isinstance(data, set | frozenset) or isinstance(ids, set | frozenset)):
            raise DataTypeError("A set has no order to pair rows and ids by. Pass lists.")
        with open_batch_engine(data, self._settings.options) as engine:
            batch = self._encode_rows(data, engine)
            batch = self._snapshot.schema.compute_keys(batch, engine)
            with self._lock_for_write() as snapshot:
                snapshot = self._prepare_snapshot(snapshot, batch)
                yield snapshot, batch, _assign_ids(snapshot, len(batch), ids), engine

    @contextlib.contextmanager
    def _lock_for_write(self) -> Iterator[Snapshot]:
        """Take the write lock, check that the index is writable, and yield its current snapshot."""
        with self._write_lock:
            self._check_writable()
            yield self._snapshot

    def _check_writable(self) -> None:
        """Raise an error if the index is read-only. An in-memory index never is."""


def _assign_ids(snapshot: Snapshot, row_count: int, explicit_ids: RowIds | None) -> Ids:
    """Return the ids of `row_count` new rows: `explicit_ids` after validation, or else auto-increment integers."""
    ids = Ids.from_range(snapshot.next_id, row_count) if explicit_ids is None else Ids.from_values(explicit_ids)
    if len(ids) != row_count:
        raise DataError(f"There are {len(ids):,} ids for {row_count:,} rows.")
    snapshot.check_id_type(ids.id_type)
    if explicit_ids is not None:
        ids.check_unique()
    return ids


def _check_ids_absent(snapshot: Snapshot, ids: Ids) -> None:
    """Raise DataError if `snapshot` already has one of `ids`."""
    existing_ids = ids.values[snapshot.find_positions(ids) != ABSENT].tolist()
    if existing_ids:
        raise DataError(f"The index already has the id {existing_ids[0]!r:.80}. Remove it first, or use a new id.")
