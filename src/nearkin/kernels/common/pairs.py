"""Expanding pairs of distinct records into pairs of input rows."""

from typing import NamedTuple

from nearkin.kernels.jit.decorators import kernel
from nearkin.types import Array


class CsrLists(NamedTuple):
    """A list of lists in compressed sparse row form.

    Attributes:
        offsets: List i is `items[offsets[i] : offsets[i + 1]]`.
        items: The concatenated lists.
    """

    offsets: Array
    items: Array


@kernel
def expand_pairs(
    first_right_row: int,
    right_records: Array,
    neighbors: CsrLists,
    scores: Array,
    left_rows: CsrLists,
    is_self_join: bool,
    cursors: Array,
    pair_right_rows: Array,
    pair_scores: Array,
) -> None:
    """Append each right row of a range to the pairs of every left row that it matches.

    Right rows are processed in order, so the output needs no sort. Call it twice: first with empty outputs, to count
    the pairs in `cursors`, and then to write them.

    Args:
        first_right_row: The first right row of the range.
        right_records: The distinct record of each right row in the range, or a negative value if it has none.
        neighbors: For each right record, the left records that it matches.
        scores: The score of each item of `neighbors`.
        left_rows: For each left record, its rows in ascending order.
        is_self_join: Whether to keep only the pairs whose left row is before the right row.
        cursors: For each left row, the output index of its next pair. It is advanced.
        pair_right_rows: Receives the right row of each pair.
        pair_scores: Receives the score of each pair.
    """
    for right_row in range(first_right_row, first_right_row + right_records.size):
        record = right_records[right_row - first_right_row]
        if record < 0:
            continue
        for edge in range(neighbors.offsets[record], neighbors.offsets[record + 1]):
            neighbor = neighbors.items[edge]
            for left_row in left_rows.items[left_rows.offsets[neighbor] : left_rows.offsets[neighbor + 1]]:
                if is_self_join and left_row >= right_row:
                    break
                if pair_right_rows.size:
                    score = scores[edge]
                    pair_right_rows[cursors[left_row]] = right_row
                    pair_scores[cursors[left_row]] = score
                cursors[left_row] += 1
