"""Multi-probe lookup of vector queries in the hash tables of one snapshot.

The *probe depth* determines how many keys a query tries in each table. Each depth meets the recall up to a guaranteed
radius, and finds every row that the smaller depths find.
"""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearkin.backends.vector.queries import SketchedQueries
from nearkin.kernels.common.verification import Matches
from nearkin.kernels.index.lookup import (
    ABANDONED,
    TOTAL_COUNTER,
    UNLIMITED,
    ProbeParameters,
    VectorQueryContext,
    probe_tables,
)
from nearkin.pipeline.costs import PROBE_COST_NS, PROBE_ENTRY_COST_NS
from nearkin.pipeline.top_k import take_kth
from nearkin.segments.search import COUNTER_COUNT, KEY_BITS, RangeSearchResult, Workspace, run_index_kernel
from nearkin.segments.snapshot import Snapshot
from nearkin.types import Array

if TYPE_CHECKING:
    from nearkin.backends.vector.index_schema import VectorIndexSchema

TABLE_MISS_FRACTION = 0.75  # of the allowed false negative rate; the rest is for the Hamming filter
PROBED_BIT_COUNTS = (0, 2, 4, 6, 8)  # by depth: the lowest-margin key bits for which every combination is probed
CODE_DEPTH_COUNT = 4  # for codes, depth d probes every key within Hamming distance d
EXTRA_KEY_BITS = 2  # beyond the key length that gives as many buckets as rows
MIN_KEY_BITS = PROBED_BIT_COUNTS[-1] + 2
TRIAL_COST_FRACTION = 1 / 8  # of a scan's cost: the most that a top-k search spends on a speculative lookup
FIRST_KEY_BIT = 1 << (KEY_BITS - 1)  # keys are left-aligned
FINISHED = -1  # as a query's required depth


class ProbeState(NamedTuple):
    """The mutable state of a batch of queries, with a row for each.

    Attributes:
        min_scores: The minimum internal score of a match.
        required_depths: The probe depth that meets the recall at that score, or FINISHED.
        counters: The counters of the lookup. They are ABANDONED until the query is answered.
    """

    min_scores: Array
    required_depths: Array
    counters: Array


class TableProber:
    """Answers queries by multi-probe lookup in the hash tables.

    A query whose lookup would cost more than `scan_cost_ns` is ABANDONED, unless `parameters` has a budget.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        schema: VectorIndexSchema,
        workspace: Workspace,
        parameters: ProbeParameters,
        false_negative_rate: float,
        scan_cost_ns: float,
    ) -> None:
        self._snapshot = snapshot
        self._schema = schema
        self._workspace = workspace
        self._false_negative_rate = false_negative_rate
        self._has_budget = parameters.budget != UNLIMITED
        row_count = snapshot.segment_offsets[-1]
        self._key_length = min(max(row_count.bit_length() + EXTRA_KEY_BITS, MIN_KEY_BITS), schema.key_bits)

        costs = self._estimate_depth_costs()
        # Depths below this count are affordable.
        self._depth_count = len(costs) if self._has_budget else sum(cost <= scan_cost_ns for cost in costs)
        max_trial_depth = sum(cost <= TRIAL_COST_FRACTION * scan_cost_ns for cost in costs) - 1
        has_trials = max_trial_depth >= 0 and parameters.max_matches != UNLIMITED
        self._trial_depths = sorted({min(max_trial_depth, 1), max_trial_depth}) if has_trials else []
        self._parameters = parameters._replace(
            table_count=schema.table_count,
            ignored_key_bits=KEY_BITS - self._key_length,
            max_total_entries=UNLIMITED if self._has_budget else int(scan_cost_ns / PROBE_ENTRY_COST_NS),
        )

    def search(self, queries: SketchedQueries) -> RangeSearchResult:
        """Return the matches of `queries`. An abandoned query has none, and its TOTAL_COUNTER is ABANDONED."""
        guaranteed_scores = self._compute_guaranteed_scores(queries.sketches.norms)
        min_scores = np.full(len(queries.vectors), self._parameters.threshold)
        required_depths = (guaranteed_scores > min_scores).sum(axis=0)
        state = ProbeState(min_scores, required_depths, np.full((len(min_scores), COUNTER_COUNT), ABANDONED))
        results = [self._run_trial(queries, depth, guaranteed_scores, state) for depth in self._trial_depths]
        depth_stop = self._depth_count + 1 if self._has_budget else self._depth_count
        for depth in set(required_depths.tolist()) & set(range(depth_stop)):
            (query_indices,) = (required_depths == depth).nonzero()
            results.append(self._probe_tables(queries, query_indices, depth, state))
        return RangeSearchResult(Matches.concatenate(results), state.counters)

    def _estimate_depth_costs(self) -> list[float]:
        """Return the cost of one query's lookup at each depth, in nanoseconds."""
        key_counts: Iterable[int]
        if self._schema.has_sketches:
            key_counts = [2**bit_count for bit_count in PROBED_BIT_COUNTS]
        else:
            key_counts = itertools.accumulate(math.comb(self._key_length, depth) for depth in range(CODE_DEPTH_COUNT))
        entry_cost = PROBE_ENTRY_COST_NS * self._snapshot.segment_offsets[-1] / 2**self._key_length
        bucket_cost = PROBE_COST_NS * len(self._snapshot.segments) + entry_cost
        table_count = self._schema.table_count
        return [table_count * key_count * bucket_cost for key_count in key_counts]

    def _run_trial(self, queries: SketchedQueries, depth: int, guaranteed_scores: Array, state: ProbeState) -> Matches:
        """Probe top-k `queries` speculatively at `depth`, and update their required depths in `state`.

        A top-k query's radius is unknown until its k-th best match so far bounds it.

        Returns:
            The matches of the queries that need no deeper probe.
        """
        min_scores, required_depths, counters = state
        (query_indices,) = ((required_depths > depth) & (guaranteed_scores[-1] < np.inf)).nonzero()
        if not len(query_indices):
            return Matches.allocate(0)
        min_scores[query_indices] = np.maximum(min_scores[query_indices], guaranteed_scores[-1, query_indices])
        matches = self._probe_tables(queries, query_indices, depth, state)
        kth_matches = take_kth(matches, self._parameters.max_matches)
        required_depths[kth_matches.rows] = (guaranteed_scores[:, kth_matches.rows] > kth_matches.scores).sum(axis=0)
        is_finished = (required_depths[query_indices] <= depth) | (counters[query_indices, TOTAL_COUNTER] == ABANDONED)
        required_depths[query_indices[is_finished]] = FINISHED
        counters[query_indices[~is_finished]] = ABANDONED
        return matches.take(required_depths[matches.rows] == FINISHED)

    def _compute_guaranteed_scores(self, query_norms: Array) -> Array:
        """Return, by depth and query, the minimum internal score at which the recall holds, or infinity if none."""
        schema = self._schema
        table_count = schema.table_count
        if not schema.has_sketches:
            # The keys are disjoint, so below table_count * (d + 1) flips, one key has at most d (pigeonhole principle).
            return np.outer(1 - table_count * np.arange(1.0, self._depth_count + 1), np.ones(len(query_norms)))
        miss_rate = self._false_negative_rate * TABLE_MISS_FRACTION
        radii = np.zeros(self._depth_count)
        if miss_rate:
            for depth, bit_count in enumerate(PROBED_BIT_COUNTS[: self._depth_count]):
                radii[depth] = schema.flip_table.compute_guaranteed_radius(
                    table_count, self._key_length, bit_count, miss_rate
                )
        return schema.compute_guaranteed_scores(radii[:, None], query_norms)

    def _generate_probe_keys(self, queries: SketchedQueries, depth: int) -> Array:
        """Return the keys that `queries` probe at `depth`, by probe and query. Probes cycle through the tables."""
        keys = self._schema.extract_keys(queries.sketches.codes)[None]
        if queries.margins is None:
            keys = keys ^ _enumerate_flip_masks(self._key_length, depth)[:, None, None]
        elif PROBED_BIT_COUNTS[depth]:
            margins_by_key = queries.margins.reshape(len(queries.margins), -1, KEY_BITS)
            key_margins = margins_by_key[:, : self._schema.table_count, : self._key_length]
            low_margin_bits = key_margins.argsort()[..., : PROBED_BIT_COUNTS[depth]].T  # by rank, table and query
            for flip_masks in (FIRST_KEY_BIT >> low_margin_bits).astype(np.uint32):
                keys = np.concatenate([keys, keys ^ flip_masks])
        return np.ascontiguousarray(keys.reshape(-1, keys.shape[-1]))

    def _probe_tables(self, queries: SketchedQueries, query_indices: Array, depth: int, state: ProbeState) -> Matches:
        """Return the matches at `depth` of the queries at `query_indices`, and write their counters to `state`."""
        query_count = len(query_indices)
        selected = queries if query_count == len(queries.vectors) else queries.take(query_indices)
        parameters = self._parameters
        if depth < self._depth_count:
            keys = self._generate_probe_keys(selected, depth)
        else:  # Only a query with a budget exceeds the last depth. It reads one whole table as a single bucket.
            keys = np.zeros((1, query_count), np.uint32)
            parameters = parameters._replace(ignored_key_bits=KEY_BITS)
        context = self._create_query_context(selected, state.min_scores[query_indices], len(keys))
        counters = state.counters[query_indices]
        visited = self._workspace.get_visited_table(self._snapshot.segment_offsets[-1], 2 * query_count)
        segment_table = self._snapshot.segment_table
        query_arrays = selected.vectors.arrays

        def call_kernel(first_query: int, output: Matches) -> Any:
            return probe_tables(
                segment_table, *query_arrays, keys, first_query, parameters, context, visited, counters, output
            )

        matches = run_index_kernel(call_kernel, range(query_count), parameters.max_matches)
        state.counters[query_indices] = counters
        return matches._replace(rows=query_indices[matches.rows])

    def _create_query_context(
        self, queries: SketchedQueries, min_scores: Array, probe_count: int
    ) -> VectorQueryContext:
        """Return the kernel's state for `queries`, with the Hamming filter limit that each of `min_scores` allows."""
        schema = self._schema
        if schema.has_sketches:
            flip_table = schema.flip_table
            distances = schema.compute_max_normalized_distances(min_scores, queries.sketches.norms)
            limits = flip_table.compute_max_hamming_distances(self._false_negative_rate * (1 - TABLE_MISS_FRACTION))
            max_hamming_distances = limits[flip_table.distance_bins.searchsorted(distances)]
            codes = queries.sketches.codes
        else:  # Binary codes need no filter.
            max_hamming_distances = np.zeros(len(min_scores), np.int64)
            codes = np.empty((len(min_scores), 0), np.uint64)
        return VectorQueryContext(
            scorer=queries.vectors.schema.create_scorer(schema.row_schema),
            row_words=schema.row_schema.row_words,
            bucket_hints=np.empty((len(self._snapshot.segments), probe_count), np.int64),
            codes=codes,
            max_hamming_distances=max_hamming_distances,
            min_scores=min_scores,
        )


@functools.cache
def _enumerate_flip_masks(key_length: int, max_flip_count: int) -> Array:
    """Return every XOR mask that flips at most `max_flip_count` of a key's leading `key_length` bits."""
    bit_masks = [FIRST_KEY_BIT >> bit_index for bit_index in range(key_length)]
    flip_masks = [
        sum(combination)
        for flip_count in range(max_flip_count + 1)
        for combination in itertools.combinations(bit_masks, flip_count)
    ]
    return np.array(flip_masks, np.uint32)
