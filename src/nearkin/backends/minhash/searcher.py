"""Threshold and top-k queries against one snapshot of a MinHash index."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nearkin.backends.minhash.prefixes import JaccardPrefixOrder, compute_filter_slack
from nearkin.backends.minhash.scan import count_scans, scan_snapshot
from nearkin.backends.minhash.sketches import compute_parity_sketches, create_prefilter
from nearkin.kernels.common.verification import Matches
from nearkin.kernels.index.lookup import (
    COLLECT_EARLIEST,
    UNLIMITED,
    ProbeParameters,
    probe_tables,
)
from nearkin.kernels.minhash.parity_sketches import compute_sketch_density
from nearkin.pipeline.buckets import BucketTable, build_buckets, create_prefix_tables, pack_table_entries
from nearkin.pipeline.match_collector import MatchCollector
from nearkin.pipeline.top_k import ANY_OVERLAP, select_best_matches
from nearkin.pipeline.verification import CandidateVerifier
from nearkin.records.sets import TokenSets
from nearkin.runtime.engine import Engine
from nearkin.segments.search import COUNTER_COUNT, KEY_BITS, RangeSearchResult, Workspace, run_index_kernel
from nearkin.segments.snapshot import Snapshot
from nearkin.types import Array

if TYPE_CHECKING:
    from nearkin.backends.minhash.index_schema import MinHashIndexSchema

LOOKUP_TASK_TOKENS = 1 << 15  # the query tokens in one task; few, because one query can have many candidates
EPOCHS_PER_QUERY = 2  # of the visited table: a query that overflows the output is run again
PERFECT_SIMILARITY = 1.0


@dataclass(frozen=True)
class MinHashSearcher:
    """The `Searcher` of a MinHash index. It probes the tables, or scans the rows if that is cheaper.

    Attributes:
        snapshot: The rows to search.
        schema: The schema of `snapshot`.
        workspace: Each thread's scratch arrays.
    """

    snapshot: Snapshot
    schema: MinHashIndexSchema
    workspace: Workspace

    def range_search(
        self,
        records: TokenSets,
        threshold: float,
        recall: float,
        engine: Engine,
        keys: Array | None = None,
        **probe_fields: int,
    ) -> RangeSearchResult:
        """Return the matches of `records` at `threshold` and `recall`. See `Searcher.range_search`."""
        plan = self.schema.plan
        if recall < 1 and threshold == plan.threshold:
            key_length = plan.key_length
        else:
            key_length = self.schema.select_key_length(threshold, recall)
        probe = self.create_probe(threshold, key_length)._replace(**probe_fields)
        return self._find_matches(records, probe, key_length, engine, keys)

    def knn_search(self, records: TokenSets, k: int, threshold: float | None, recall: float, engine: Engine) -> Matches:
        """Find the `k` best matches of each of `records`, by probing with ever shorter keys and then by a scan.

        Keys of each length reach `recall` down to some similarity. A query stops at the first length at which it has
        `k` matches above that similarity, since every true neighbor is then above it too. Buckets only grow as keys
        shorten, so the false negative rate need not be divided among the steps.

        Returns:
            The matches that meet `threshold`, if there is one, by query and then best first.
        """
        threshold = threshold or ANY_OVERLAP
        pending = np.flatnonzero(records.sizes)
        batches = []
        key_lengths = range(len(self.schema.hash_bits), 0, -1) if recall < 1 else ()
        for key_length in key_lengths:
            queries = records[pending]
            if self._is_scan_cheaper(queries, key_length):
                break
            min_similarity = max(self.schema.compute_min_similarity(key_length, recall), threshold)
            probe = self.create_probe(min_similarity, key_length)._replace(max_matches=k)
            matches = self._find_matches(queries, probe, key_length, engine).matches
            is_done = (np.bincount(matches.rows, minlength=len(pending)) == k) | (min_similarity == threshold)
            batches.append(matches._replace(rows=pending[matches.rows]).take(is_done[matches.rows]))
            pending = pending[~is_done]
        matches = scan_snapshot(self.snapshot, records[pending], threshold, k, engine)
        batches.append(matches._replace(rows=pending[matches.rows]))
        return select_best_matches(Matches.concatenate(batches), k)

    def create_verifier(self, records: TokenSets, keys: Array | None, engine: Engine) -> CandidateVerifier:
        """Return a verifier of the pairs among `records` that a query would find, given their `keys`."""
        assert keys is not None
        plan = self.schema.plan
        sketches = compute_parity_sketches(records, plan.threshold, plan.filter_bits, engine)
        tables: Iterable[BucketTable]
        if plan.method == "tables":
            ignored_bits = KEY_BITS - self.schema.count_key_bits(plan.key_length)
            prefilter = create_prefilter(sketches)
            tables = (
                BucketTable(partial(pack_table_entries, table_keys >> ignored_bits), prefilter) for table_keys in keys
            )
        else:  # the index scans, and any exact search finds the same pairs
            tables = create_prefix_tables(records, JaccardPrefixOrder.fit(records, plan.threshold, plan.seed), engine)
        buckets = build_buckets(tables, len(records), None, engine)
        return CandidateVerifier(records, plan.threshold, sketches, buckets, engine)

    def create_probe(self, threshold: float, key_length: int) -> ProbeParameters:
        """Return the parameters of a lookup at `threshold` by the first `key_length` hashes of each key."""
        ignored_bits = KEY_BITS - self.schema.count_key_bits(key_length)
        return ProbeParameters(self.schema.tables, ignored_bits, threshold, PERFECT_SIMILARITY)

    def _find_matches(
        self, queries: TokenSets, probe: ProbeParameters, key_length: int, engine: Engine, keys: Array | None = None
    ) -> RangeSearchResult:
        """Run `probe` for `queries`. Unless it has a budget, scan instead if that reads fewer rows."""
        is_shortened = key_length < len(self.schema.hash_bits)
        prefers_scan = key_length == 0 or (is_shortened and self._is_scan_cheaper(queries, key_length))
        if probe.budget == UNLIMITED and prefers_scan:
            is_earliest = probe.collect_mode == COLLECT_EARLIEST
            matches = scan_snapshot(
                self.snapshot, queries, probe.threshold, probe.max_matches, engine, is_earliest=is_earliest
            )
            return RangeSearchResult.from_scan(matches, queries, len(self.snapshot))

        counters = np.zeros((len(queries), COUNTER_COUNT), np.int64)

        def probe_chunk(chunk: slice) -> Matches:
            chunk_queries = queries[chunk]
            chunk_keys = self.schema.hash_sets(chunk_queries) if keys is None else keys[:, chunk].copy()
            if key_length == 0:  # every table is then one bucket of all the rows, so one table is enough
                chunk_keys = chunk_keys[:1]
            return self._probe_tables(chunk_queries, chunk_keys, probe, counters[chunk])

        chunks = queries.split_chunks(LOOKUP_TASK_TOKENS) if self.snapshot.segments else []
        collector = MatchCollector(is_unbounded=probe.collects_all_matches)
        advance = engine.start_progress("Looking up", len(queries))
        for chunk, matches in zip(chunks, engine.map(probe_chunk, chunks), strict=True):
            collector.add_matches(matches._replace(rows=matches.rows + chunk.start))
            advance(chunk.stop - chunk.start)
        return RangeSearchResult(collector.concatenate_matches(), counters)

    def _probe_tables(self, queries: TokenSets, keys: Array, probe: ProbeParameters, counters: Array) -> Matches:
        """Return the matches of `queries` in the buckets of `keys`, and fill `counters`, on the calling thread."""
        slack = compute_filter_slack(probe.threshold)
        density = compute_sketch_density(self.schema.filter_bits)
        context = self.workspace.get_query_context(queries.max_row_size, slack, density)
        visited = self.workspace.get_visited_table(self.snapshot.segment_offsets[-1], EPOCHS_PER_QUERY * len(queries))
        segment_table = self.snapshot.segment_table

        def call_kernel(first_query: int, output: Matches) -> tuple[int, int]:
            return probe_tables(
                segment_table, *queries.arrays, keys, first_query, probe, context, visited, counters, output
            )

        return run_index_kernel(call_kernel, range(len(queries)), probe.max_matches)

    def _is_scan_cheaper(self, queries: TokenSets, key_length: int) -> bool:
        """Return whether random collisions at `key_length` alone give `queries` more rows to read than scans do."""
        bucket_count = 1 << self.schema.count_key_bits(key_length)
        return len(queries) * self.schema.tables > count_scans(queries) * bucket_count
