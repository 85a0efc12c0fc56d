"""Vector queries against one snapshot. Those with a small radius use the hash tables, and the rest use a scan.

The choice can depend on the sketches, so the allowed false negative rate is divided between the two methods.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nearkin.backends.vector.backend import BACKEND
from nearkin.backends.vector.queries import take_sketches
from nearkin.backends.vector.scan_search import SnapshotScanner
from nearkin.backends.vector.table_search import TableProber
from nearkin.kernels.common.verification import Matches
from nearkin.kernels.index.lookup import ABANDONED, COLLECT_EARLIEST, TOTAL_COUNTER, UNLIMITED, ProbeParameters
from nearkin.kernels.vector.sketch_search import QuerySketches
from nearkin.pipeline.match_collector import MatchCollector
from nearkin.pipeline.top_k import sort_by_query
from nearkin.pipeline.verification import NO_LABELS
from nearkin.pipeline.verifier import Verifier
from nearkin.records.ragged_array import split_by_count
from nearkin.records.vectors import Vectors
from nearkin.runtime.engine import Engine
from nearkin.segments.search import COUNTER_COUNT, RangeSearchResult, Workspace
from nearkin.segments.snapshot import Snapshot
from nearkin.types import Array

if TYPE_CHECKING:
    from nearkin.backends.vector.index_schema import VectorIndexSchema

SCAN_MISS_FRACTION = 0.8  # of the allowed false negative rate; the rest is for the tables
UNBOUNDED_MIN_SCORE = -1e300  # for a search without a threshold
QUERIES_PER_TASK = 256


@dataclass(frozen=True)
class VectorSearcher:
    """The `Searcher` of an index of vectors or codes.

    Attributes:
        snapshot: The rows to search.
        schema: The schema of `snapshot`.
        workspace: The per-thread scratch buffers.
    """

    snapshot: Snapshot
    schema: VectorIndexSchema
    workspace: Workspace

    def range_search(
        self, records: Vectors, threshold: float, recall: float, engine: Engine, keys: Array | None = None, **rules: int
    ) -> RangeSearchResult:
        """Return the matches of `records` at `threshold`. `rules` are `ProbeParameters` fields; `keys` is unused."""
        return self._search_queries(records, threshold, 1 - recall, engine, **rules)

    def knn_search(self, records: Vectors, k: int, threshold: float | None, recall: float, engine: Engine) -> Matches:
        """Return the `k` best matches of each of `records`, by query and then best first."""
        return self._search_queries(records, threshold, 1 - recall, engine, max_matches=k).matches

    def create_verifier(self, records: Vectors, keys: Array | None, engine: Engine) -> Verifier:
        """Return a verifier of the pairs among `records`, planned as a batch job. `keys` is unused."""
        plan = BACKEND.create_plan(records, None, NO_LABELS, self.schema.options)
        return plan.create_verifier(records, NO_LABELS, engine)

    def _search_queries(
        self, queries: Vectors, threshold: float | None, false_negative_rate: float, engine: Engine, **rules: int
    ) -> RangeSearchResult:
        """Look up `queries` in the hash tables, and then scan for those that the lookup abandoned."""
        min_score = UNBOUNDED_MIN_SCORE if threshold is None else queries.metric.to_internal_scores(threshold)
        # `TableProber` sets the first two fields.
        parameters = ProbeParameters(0, 0, min_score, queries.metric.perfect_score, **rules)
        matches = Matches.allocate(0)
        counters = np.zeros((len(queries), COUNTER_COUNT), np.int64)
        (pending,) = queries.sizes.nonzero()
        if not (len(pending) and len(self.snapshot) and self.schema.row_schema.dimensions):
            return RangeSearchResult(matches, counters)
        scanner = SnapshotScanner(
            self.snapshot,
            self.schema,
            k=parameters.max_matches,
            is_earliest=parameters.collect_mode == COLLECT_EARLIEST,
            false_negative_rate=false_negative_rate * SCAN_MISS_FRACTION,
            query_count=len(pending),
        )
        pending_sketches = None
        if parameters.budget != UNLIMITED or scanner.needs_sketches:
            table_miss_rate = false_negative_rate * (1 - SCAN_MISS_FRACTION)
            prober = TableProber(
                self.snapshot, self.schema, self.workspace, parameters, table_miss_rate, scanner.query_cost_ns
            )
            collector = MatchCollector(is_unbounded=parameters.collects_all_matches)
            matches, pending_sketches = self._probe_tables(
                prober, queries, pending, counters, scanner.false_negative_rate, collector, engine
            )
            (pending,) = (counters[:, TOTAL_COUNTER] == ABANDONED).nonzero()
        if len(pending):
            counters[pending] = len(self.snapshot)
            scan_matches = scanner.find_matches(queries[pending], pending_sketches, min_score, engine)
            matches = Matches.concatenate([matches, scan_matches._replace(rows=pending[scan_matches.rows])])
        return RangeSearchResult(sort_by_query(matches), counters)

    def _probe_tables(
        self,
        prober: TableProber,
        queries: Vectors,
        query_indices: Array,
        counters: Array,
        scan_miss_rate: float,
        collector: MatchCollector,
        engine: Engine,
    ) -> tuple[Matches, QuerySketches]:
        """Sketch the queries at `query_indices`, look them up with `prober`, and write their rows of `counters`.

        Returns:
            The matches, and the sketches of the abandoned queries, for a scan at `scan_miss_rate`.
        """

        def run_task(indices: Array) -> tuple[Matches, QuerySketches]:
            batch = self.schema.sketch_queries(queries[indices], scan_miss_rate)
            matches, counters[indices] = prober.search(batch)
            is_abandoned = counters[indices, TOTAL_COUNTER] == ABANDONED
            return matches._replace(rows=indices[matches.rows]), take_sketches(batch.sketches, is_abandoned)

        advance_progress = engine.start_progress("Looking up", len(query_indices))
        tasks = [query_indices[task_slice] for task_slice in split_by_count(len(query_indices), QUERIES_PER_TASK)]
        abandoned_sketches = []
        for indices, (matches, sketches) in zip(tasks, engine.map(run_task, tasks), strict=True):
            collector.add_matches(matches)
            abandoned_sketches.append(sketches)
            advance_progress(len(indices))
        sketch_fields = map(np.concatenate, zip(*abandoned_sketches, strict=True))
        return collector.concatenate_matches(), QuerySketches(*sketch_fields)
