"""One-to-one matching: the maximum-weight bipartite matching of a list of scored pairs."""

import numpy as np

from nearkin.kernels.common.assignment import NO_INDEX, AssignmentState, DijkstraBuffers, assign_rows
from nearkin.records.ragged_array import split_by_count
from nearkin.runtime.engine import Engine
from nearkin.types import Array

ROWS_PER_CALL = 256  # Ctrl-C is handled only between kernel calls
MIN_EDGE_WEIGHT = 1e-9  # makes the lowest-scoring pair better than leaving its rows unmatched


def solve_assignment(left: Array, right: Array, scores: Array, engine: Engine) -> Array:
    """Select the pairs with the highest total of `scores`, such that no row is in two of them.

    An unmatched row scores 0 or, if some scores are negative, just below the lowest score.

    Args:
        left: Each pair's left row, in ascending order.
        right: Each pair's right row.
        scores: Each pair's internal score.
        engine: Reports progress.

    Returns:
        The indices of the selected pairs.
    """
    if not len(scores):
        return np.empty(0, np.int64)
    row_count = int(left[-1]) + 1
    column_count = int(right.max()) + 1
    weights = scores - min(scores.min(), 0)
    weights = weights / (weights.max() or 1) + MIN_EDGE_WEIGHT
    state = AssignmentState(
        edge_offsets=left.searchsorted(np.arange(row_count + 1)),
        edge_rows=left,
        edge_columns=right,
        edge_weights=weights,
        row_to_edge=np.full(row_count, NO_INDEX),
        column_to_edge=np.full(column_count, NO_INDEX),
        column_prices=np.zeros(column_count),
    )
    buffers = _allocate_dijkstra_buffers(len(left), column_count)
    advance = engine.start_progress("Assigning", row_count)
    for row_slice in split_by_count(row_count, ROWS_PER_CALL):
        assign_rows(state, buffers, row_slice.start, row_slice.stop)
        advance(row_slice.stop - row_slice.start)
    return np.extract(state.row_to_edge != NO_INDEX, state.row_to_edge)


def _allocate_dijkstra_buffers(edge_count: int, column_count: int) -> DijkstraBuffers:
    """Allocate the scratch arrays of a shortest-path search over `edge_count` edges and `column_count` columns."""
    heap_costs = np.empty(edge_count)
    heap_edges = np.empty(edge_count, np.int64)
    visited_columns = np.empty(column_count, np.int64)
    visit_costs = np.empty(column_count)
    predecessors = np.full(column_count, NO_INDEX)
    return DijkstraBuffers(heap_costs, heap_edges, visited_columns, visit_costs, predecessors)
