"""Querying an index."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NoReturn, overload

from nearkin.backends.minhash.scan import MAX_TASK_ROWS
from nearkin.errors import DataTypeError
from nearkin.index import query_results
from nearkin.index.input_encoding import IndexInput, check_record_type, encode_input, open_batch_engine, to_query_batch
from nearkin.index.settings import IndexSettings, is_unresolved
from nearkin.io.source import Files
from nearkin.kernels.index.lookup import COLLECT_CANDIDATES
from nearkin.kernels.index.segments import ABSENT
from nearkin.options import Options, check_count, get_result_options, parse_fraction, parse_threshold
from nearkin.pipeline.plan import Plan
from nearkin.records.database_rows import unwrap_text_tuples
from nearkin.records.input_types import Record, Text, Weights
from nearkin.records.ragged_array import RaggedArray
from nearkin.results import Hits
from nearkin.runtime.engine import Engine
from nearkin.runtime.local_engine import LocalEngine
from nearkin.segments.batch import EncodedBatch
from nearkin.segments.ids import Ids
from nearkin.segments.schema import IndexSchema, Searcher, SingleTextPath
from nearkin.segments.search import Workspace
from nearkin.segments.snapshot import Snapshot
from nearkin.types import Array

MAX_BUDGET = 2**62  # fits the kernels' 64-bit counters

# The types that are one record for every index. Whether a list or an array is one depends on the index's record type.
type SingleRecord = Text | int | set[Any] | frozenset[Any] | Weights | None


class ReadOnlyIndex:
    """The methods of `Index` that read its current snapshot. They take no lock."""

    def __init__(self, settings: IndexSettings, snapshot: Snapshot) -> None:
        self._settings = settings
        self._snapshot = snapshot
        self._recall = snapshot.schema.plan.recall if settings.options.tables else settings.options.recall
        self._workspace = Workspace()
        # A schema and its path. They are one tuple, so that another thread never sees a mismatched pair.
        self._single_text_cache: tuple[IndexSchema | None, SingleTextPath | None] = None, None

    @property
    def options(self) -> Options:
        """The index's options. If no measure was given, it is jaccard until the first rows select one."""
        return self._settings.get_options(self._snapshot.schema.options.metric.name)

    @property
    def plan(self) -> Plan:
        """The plan of a query at the index's threshold and recall."""
        return self._snapshot.schema.plan

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self._snapshot)

    def __contains__(self, key: object) -> bool:
        """Return whether a row has the id `key`."""
        try:
            return bool(self._snapshot.find_positions(Ids.from_values([key]))[0] != ABSENT)
        except DataTypeError:
            return False

    def __iter__(self) -> Iterator[int | str]:
        """Iterate over the ids, in insertion order."""
        yield from self._snapshot.get_live_ids().values.tolist()

    def __reduce__(self) -> NoReturn:
        raise DataTypeError("An Index cannot be pickled or copied. Use save, and Index.open in each process.")

    def encode(self, data: IndexInput) -> EncodedBatch:
        """Encode rows once, for use in several calls.

        Args:
            data: A collection of rows, or input files as `pathlib.Path` or `nearkin.read`.

        Returns:
            A batch that this index's methods accept in place of `data`.

        Raises:
            DataError: A row cannot be parsed, or has the wrong dimensions.
            DataTypeError: The rows are not of the index's record type.
        """
        with open_batch_engine(data, self._settings.options) as engine:
            return self._encode_rows(data, engine)

    @overload
    def query(self, data: SingleRecord, *, threshold: float | None = None, budget: int | None = None) -> Hits: ...

    @overload
    def query(
        self,
        data: os.PathLike[str] | Files | EncodedBatch,
        *,
        threshold: float | None = None,
        budget: int | None = None,
    ) -> list[Hits]: ...

    # The result depends on the index's record type. A union would force each caller to narrow it.
    @overload
    def query(self, data: Record | IndexInput, *, threshold: float | None = None, budget: int | None = None) -> Any: ...

    def query(
        self, data: Record | IndexInput, *, threshold: float | None = None, budget: int | None = None
    ) -> Hits | list[Hits]:
        """Find the stored rows that match one record, or each record of a batch.

        Args:
            data: One record, or a batch as for `add`. A list of strings is a batch of texts, unless the index holds
                sets.
            threshold: Overrides the index's threshold. A looser one keeps the recall, and takes longer.
            budget: The maximum number of bucket entries to read for each query. It overrides the recall.

        Returns:
            `Hits` for one record, or a list of `Hits` for a batch.

        Raises:
            OptionError: `threshold` or `budget` is invalid for this index.
            DataError: A row cannot be parsed, or has the wrong dimensions.
            DataTypeError: The rows are not of the index's record type.
        """
        snapshot = self._snapshot
        uses_defaults = threshold is None and budget is None and snapshot.schema.plan.key_length
        if uses_defaults and type(data) is str:
            text_path = self._get_single_text_path(snapshot)
            text_hits = None if text_path is None else text_path.query_text(data, snapshot)
            if text_hits is not None:
                return text_hits
        probe_overrides = {}
        if budget is not None:
            check_count("budget", budget, minimum=0)
            probe_overrides = {"collect_mode": COLLECT_CANDIDATES, "budget": min(int(budget), MAX_BUDGET)}
        batch, is_single_record = to_query_batch(data, snapshot)
        with self._begin_query(batch, may_scan=not uses_defaults) as (snapshot, records, engine):
            if threshold is None:
                threshold = snapshot.schema.options.required_threshold
            else:
                threshold = parse_threshold(records.metric, threshold)
            searcher = self._create_searcher(snapshot)
            result = searcher.range_search(records, threshold, self._recall, engine, None, **probe_overrides)
        hits = query_results.build_hits(snapshot, result, threshold, include_candidates=budget is not None)
        return hits[0] if is_single_record else hits

    def search(
        self, queries: Record | IndexInput, k: int = 10, *, recall: float | None = None, threshold: float | None = None
    ) -> tuple[Array, Array]:
        """Find the `k` nearest rows of each query.

        Args:
            queries: One record, or a batch as for `add`.
            k: The number of neighbours for each query.
            recall: The minimum probability of returning each true neighbour. By default the index's.
            threshold: If given, only matches at this threshold are returned. Unused entries hold the score NaN and the
                id -1 or None.

        Returns:
            The scores and the ids, each with a row per query and `min(k, len(index))` columns, ordered best first and
            then by insertion.

        Raises:
            OptionError: `k`, `recall` or `threshold` is invalid.
            DataError: A row cannot be parsed, or has the wrong dimensions.
            DataTypeError: The rows are not of the index's record type.
        """
        check_count("k", k)
        recall = self._recall if recall is None else parse_fraction("recall", recall)
        batch, _ = to_query_batch(queries, self._snapshot)
        with self._begin_query(batch, may_scan=True) as (snapshot, records, engine):
            k = min(int(k), len(snapshot))
            if threshold is not None:
                threshold = parse_threshold(records.metric, threshold)
            matches = self._create_searcher(snapshot).knn_search(records, k, threshold, recall, engine)
        return query_results.build_neighbor_arrays(
            snapshot, matches, len(records), k, pad_with_unmatched=threshold is None
        )

    def info(self) -> dict[str, Any]:
        """Describe the index.

        Returns:
            Its row and segment counts, record and id types, sizes in bytes, options and plan, by name.
        """
        options = get_result_options(self.options)
        if self._snapshot.vector_schema:
            options |= {"shingle": None, "normalize": None}  # They apply only to texts.
        return self._snapshot.get_info() | options | {"plan": str(self.plan)}

    def _create_searcher(self, snapshot: Snapshot) -> Searcher[Any]:
        """Return a searcher of `snapshot` that uses this index's per-thread buffers."""
        return snapshot.schema.create_searcher(snapshot, self._workspace)

    def _get_single_text_path(self, snapshot: Snapshot) -> SingleTextPath | None:
        """Return the low-latency path for one text, if `snapshot` holds texts and its backend has such a path."""
        if not snapshot.is_text:
            return None
        schema, path = self._single_text_cache
        if schema is not snapshot.schema:
            path = snapshot.schema.create_single_text_path(self.options, self._workspace)
            self._single_text_cache = snapshot.schema, path
        return path

    def _encode_rows(self, data: Any, engine: LocalEngine) -> EncodedBatch:
        """Encode `data` with the index's schema or, if it is unresolved, as the record type that `data` selects."""
        snapshot = self._snapshot
        is_single_text = type(data) is list and len(data) == 1 and type(data[0]) is str
        text_path = self._get_single_text_path(snapshot) if is_single_text else None
        batch = None if text_path is None else text_path.encode_text(data[0])
        if batch is not None:
            return batch
        if snapshot.is_text is not False:  # To an index of sets, a 1-tuple is a set of one token.
            texts, data = unwrap_text_tuples(data)
            data = data if texts is None else texts
        if is_unresolved(snapshot):
            return encode_input(data, self._settings.options, None, engine)
        return encode_input(data, self.options, snapshot.schema, engine)

    def _prepare_snapshot(self, snapshot: Snapshot, batch: EncodedBatch) -> Snapshot:
        """Return `snapshot`, resolved to hold `batch`. Raise an error if it holds another record type."""
        snapshot = self._settings.resolve_for_batch(snapshot, batch)
        check_record_type(batch.is_text, snapshot.is_text)
        snapshot.schema.validate_batch(batch)
        return snapshot

    @contextlib.contextmanager
    def _begin_query(
        self, data: Record | IndexInput, *, may_scan: bool
    ) -> Iterator[tuple[Snapshot, RaggedArray, Engine]]:
        """Yield the snapshot, the encoded queries of `data` and an engine.

        `may_scan` is whether the search may be exhaustive. A long scan uses threads even for one query.
        """
        snapshot = self._snapshot
        is_long_scan = may_scan and snapshot.segment_offsets[-1] > MAX_TASK_ROWS and snapshot.schema.scans_in_parallel
        with open_batch_engine(None if is_long_scan else data, self._settings.options) as engine:
            batch = self._encode_rows(data, engine)
            yield self._prepare_snapshot(self._snapshot, batch), batch.records, engine
