"""What the backends' searchers share: results, scratch arrays and the kernel retry loop."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.errors import DamagedIndexError
from nearkin.kernels.common.verification import Matches
from nearkin.kernels.index.lookup import UNLIMITED, SetQueryContext, VisitedTable
from nearkin.kernels.index.segments import DAMAGED
from nearkin.kernels.minhash.parity_sketches import CACHE_LINE_WORDS
from nearkin.pipeline.match_collector import MatchCollector
from nearkin.pipeline.output_capacity import CapacityPolicy, PartialOutput, resume_until_done
from nearkin.pipeline.top_k import select_best_matches
from nearkin.records.ragged_array import RaggedArray
from nearkin.records.sets import create_set_scorer
from nearkin.types import Array

KEY_BITS = 32
COUNTER_COUNT = 3  # for each query: the entries in its buckets, the entries read, and the rows verified
CAPACITY_POLICY = CapacityPolicy(initial=64, resize_factor=8, soft_limit=1 << 15)
MAX_EPOCH_COUNT = 1 << 31  # a visited table is replaced before its 32-bit epoch can wrap
MIN_QUERY_CAPACITY = 1024  # tokens
DENSITY_TOKENS = 1024  # a sketch density is in words for this many tokens


class RangeSearchResult(NamedTuple):
    """The result of a batch of threshold queries.

    Attributes:
        matches: The triples (query index, row position, internal score), grouped by query.
        counters: A row of COUNTER_COUNT counters for each query.
    """

    matches: Matches
    counters: Array

    @classmethod
    def from_scan(cls, matches: Matches, queries: RaggedArray, row_count: int) -> RangeSearchResult:
        """Return `matches` with the counters of a scan, in which each non-empty query reads all `row_count` rows."""
        counters = np.full((len(queries), COUNTER_COUNT), row_count)
        counters[queries.sizes == 0] = 0
        return cls(matches, counters)


class Workspace(threading.local):
    """One thread's scratch arrays, which are reused between queries and grow on demand."""

    # Each thread starts with these empty values.
    _visited_table = VisitedTable(np.zeros(0, np.uint32), np.zeros(1, np.uint32))
    _epoch_count = 0
    _query_context = SetQueryContext(0, 0, np.empty(0, np.uint64), create_set_scorer(0))

    def get_visited_table(self, position_count: int, epoch_count: int) -> VisitedTable:
        """Return a visited table of at least `position_count` positions, with `epoch_count` unused epochs."""
        table = self._visited_table
        total_epoch_count = self._epoch_count + epoch_count
        if position_count > len(table.epochs) or total_epoch_count >= MAX_EPOCH_COUNT:
            table = VisitedTable(np.zeros(2 * position_count, np.uint32), np.zeros(1, np.uint32))
            self._visited_table = table
            total_epoch_count = epoch_count
        self._epoch_count = total_epoch_count
        return table

    def get_query_context(self, max_token_count: int, slack: int, density: int) -> SetQueryContext:
        """Return the scratch for queries of up to `max_token_count` tokens, under a filter of `slack` and `density`."""
        context = self._query_context
        if max_token_count >= len(context.scorer.indexed):
            capacity = 2 * max_token_count + MIN_QUERY_CAPACITY
            # A sketch's width is rounded up by at most a factor of 2, and its block is twice that width.
            block = np.empty(4 * (capacity * density // DENSITY_TOKENS) + 2 * CACHE_LINE_WORDS, np.uint64)
            context = SetQueryContext(slack, density, block, create_set_scorer(capacity))
            self._query_context = context
        return context if context.slack == slack else context._replace(slack=slack)


def run_index_kernel(kernel: Callable[[int, Matches], tuple[int, int]], rows: range, k: int) -> Matches:
    """Call the resumable `kernel` until it has processed all `rows`.

    Args:
        kernel: Takes the first row and an output array. Returns the next row, and the number of matches or DAMAGED.
        rows: The queries or the stored rows over which the kernel iterates.
        k: The number of best matches of each query to keep from each call, or UNLIMITED.

    Returns:
        The matches of all the calls.

    Raises:
        DamagedIndexError: The kernel read invalid data.
    """

    def call_kernel(first_row: int, capacity: int) -> PartialOutput:
        matches = Matches.allocate(capacity)
        next_row, match_count = kernel(first_row, matches)
        if match_count == DAMAGED:
            raise DamagedIndexError()
        return PartialOutput(matches.take(slice(match_count)), next_row)

    collector = MatchCollector(is_unbounded=k == UNLIMITED)
    for output in resume_until_done(call_kernel, rows, CAPACITY_POLICY):
        collector.add_matches(output.matches if k == UNLIMITED else select_best_matches(output.matches, k))
    return collector.concatenate_matches()
