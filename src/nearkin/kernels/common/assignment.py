"""Maximum-weight bipartite matching by shortest augmenting paths. A row may stay unmatched, and then has weight 0.

Each column has a price (its dual variable), and each matched row has the edge with the highest weight minus price. A
new row takes a column, whose previous row takes another, and so on, until a row takes a free column or becomes
unmatched. Dijkstra's algorithm finds the cheapest such path and visits only the columns near it, whereas SciPy's solver
spends time on every column for every path.
"""

from typing import NamedTuple

from nearkin.kernels.common.top_k import sift_down
from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.types import Array, Scalar

NO_INDEX = -1
COST_TOLERANCE = 1e-15


class AssignmentState(NamedTuple):
    """A sparse bipartite graph, and its matching so far.

    Attributes:
        edge_offsets: The edges of row i are `edge_offsets[i]` to `edge_offsets[i + 1]`.
        edge_rows: The row of each edge.
        edge_columns: The column of each edge.
        edge_weights: The positive weight of each edge.
        row_to_edge: The matched edge of each row, or NO_INDEX.
        column_to_edge: The matched edge of each column, or NO_INDEX.
        column_prices: The dual variable of each column.
    """

    edge_offsets: Array
    edge_rows: Array
    edge_columns: Array
    edge_weights: Array
    row_to_edge: Array
    column_to_edge: Array
    column_prices: Array


class DijkstraBuffers(NamedTuple):
    """The scratch arrays for one shortest-path search.

    Attributes:
        heap_costs: The keys of a binary min-heap: the cost of the path that ends with each edge.
        heap_edges: The edges in that heap.
        visited_columns: The columns reached, in order.
        visited_costs: The cost of the path to each of `visited_columns`.
        predecessor_edges: For each column, the edge by which it was reached. All NO_INDEX between searches.
    """

    heap_costs: Array
    heap_edges: Array
    visited_columns: Array
    visited_costs: Array
    predecessor_edges: Array


@helper
def push_edge(buffers: DijkstraBuffers, heap_size: Scalar, cost: Scalar, edge: Scalar) -> None:
    """Insert `edge` with `cost` into the heap in `buffers`, which has `heap_size` entries."""
    index = heap_size
    while index and buffers.heap_costs[(index - 1) >> 1] > cost:
        parent = (index - 1) >> 1
        buffers.heap_costs[index] = buffers.heap_costs[parent]
        buffers.heap_edges[index] = buffers.heap_edges[parent]
        index = parent
    buffers.heap_costs[index] = cost
    buffers.heap_edges[index] = edge


@subroutine
def find_augmenting_path(
    state: AssignmentState, buffers: DijkstraBuffers, row: Scalar
) -> tuple[Scalar, Scalar, Scalar]:
    """Find the cheapest augmenting path from the unmatched `row`.

    Returns:
        The path's cost, its last column (NO_INDEX if `row` stays unmatched), and the number of columns visited.
    """
    heap_costs = buffers.heap_costs
    heap_edges = buffers.heap_edges
    heap_size = 0
    visited_count = 0
    cost = 0.0
    column = NO_INDEX
    min_cost = 0.0
    last_column = NO_INDEX
    while True:
        if cost < min_cost:  # The path can end here, with this row unmatched.
            min_cost = cost
            last_column = column
        for edge in range(state.edge_offsets[row], state.edge_offsets[row + 1]):
            edge_cost = cost + state.column_prices[state.edge_columns[edge]] - state.edge_weights[edge]
            if edge_cost < min_cost and buffers.predecessor_edges[state.edge_columns[edge]] == NO_INDEX:
                push_edge(buffers, heap_size, edge_cost, edge)
                heap_size += 1
                if state.column_to_edge[state.edge_columns[edge]] == NO_INDEX:  # A free column bounds the search.
                    min_cost = min(min_cost, edge_cost + COST_TOLERANCE)
        # Pop the edges to columns that have already been visited.
        while heap_size and buffers.predecessor_edges[state.edge_columns[heap_edges[0]]] != NO_INDEX:
            heap_size -= 1
            sift_down(heap_costs, heap_edges, heap_size, heap_costs[heap_size], heap_edges[heap_size])
        if heap_size == 0 or heap_costs[0] > min_cost:
            return min_cost, last_column, visited_count
        cost = heap_costs[0]
        column = state.edge_columns[heap_edges[0]]
        buffers.predecessor_edges[column] = heap_edges[0]
        buffers.visited_columns[visited_count] = column
        buffers.visited_costs[visited_count] = cost
        visited_count += 1
        matched_edge = state.column_to_edge[column]
        if matched_edge == NO_INDEX:
            return cost, column, visited_count
        row = state.edge_rows[matched_edge]
        cost += state.edge_weights[matched_edge] - state.column_prices[column]


@kernel
def assign_rows(state: AssignmentState, buffers: DijkstraBuffers, start: int, stop: int) -> None:
    """Add the rows from `start` to `stop` to the matching in `state`, which stays optimal for the rows added."""
    for row in range(start, stop):
        path_cost, column, visited_count = find_augmenting_path(state, buffers, row)
        if column != NO_INDEX and state.column_to_edge[column] != NO_INDEX:  # The last row becomes unmatched.
            state.row_to_edge[state.edge_rows[state.column_to_edge[column]]] = NO_INDEX
        while column != NO_INDEX:  # Augment along the path, from its end.
            edge = buffers.predecessor_edges[column]
            previous_edge = state.row_to_edge[state.edge_rows[edge]]
            state.row_to_edge[state.edge_rows[edge]] = edge
            state.column_to_edge[column] = edge
            column = NO_INDEX if previous_edge == NO_INDEX else state.edge_columns[previous_edge]
        for index in range(visited_count):
            visited_column = buffers.visited_columns[index]
            state.column_prices[visited_column] += max(path_cost - buffers.visited_costs[index], 0.0)
            buffers.predecessor_edges[visited_column] = NO_INDEX
