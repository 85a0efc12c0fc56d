"""The base class of encoded records, a ragged array of 64-bit words, and helpers for offsets and row ranges."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self

import numpy as np

from nearkin.kernels.common.sets import copy_records
from nearkin.metrics import Measure, Metric, get_metric
from nearkin.types import Array

CHUNK_WORDS = 1 << 20  # the cost of one task, which takes any kernel a few milliseconds
ROW_OVERHEAD_WORDS = 16  # the fixed cost of a row
MAX_FAULT_AROUND_WORDS = 1 << 18  # the maximum that the operating system maps for one page fault
SEEK_COST_SHIFT = 2  # a skipped word of a memory-mapped file costs a quarter of a word that is read
COPY_BLOCK_WORDS = 1 << 25  # the output of one sequential pass over a memory-mapped file
COST_BLOCK_ROWS = 1 << 21  # costs are computed for this many rows at a time, so that they need not spill to disk
MAX_SEEK_DISTANCE_RATIO = 3  # total seek distance / buffer length, above which a packed copy is cheaper to scan

# The record whose size divides the overlap in a containment score.
ContainmentDirection = Literal["query", "candidate", "smaller"]
NO_ROWS = np.empty(0, np.int64)


class RecordSource[Sample](Protocol):
    """The view of a collection of records that the planner needs. The records may be distributed across machines."""

    @property
    def total_words(self) -> int:
        """The total size of all records, in 64-bit words."""

    def __len__(self) -> int: ...

    def take_rows(self, row_indices: Array, /) -> Sample:
        """Gather the records at `row_indices` on this machine."""


@dataclass(frozen=True)
class RaggedArray(ABC):
    """Variable-length records in one buffer: row i is `values[starts[i] : starts[i] + sizes[i]]`.

    Indexing selects or reorders rows without copying `values`. An array is *packed* if its rows are contiguous and in
    order. An empty row matches nothing.

    Attributes:
        values: The uint64 buffer.
        starts: The int64 offset of each row in `values`.
        sizes: The int32 length of each row.
        evict_pages: The engine's page eviction callback if `values` is a memory-mapped file, otherwise None.
    """

    values: Array
    starts: Array
    sizes: Array
    evict_pages: Callable[[], None] | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def measure(self) -> Measure:
        """The measure that scores these records."""

    @property
    def metric(self) -> Metric:
        """The properties of `measure`."""
        return get_metric(self.measure)

    @abstractmethod
    def create_scorer(self) -> Any:
        """Create the state with which one thread scores these records. See `kernels.common.overloads`."""

    @abstractmethod
    def compute_fingerprints(self) -> Array:
        """Return a 32-bit hash of each row. Equal records have equal hashes."""

    @property
    def metadata(self) -> Any:
        """The JSON-serializable state that `Backend.restore_records` needs in addition to `arrays`."""
        return None

    def with_containment(self, direction: ContainmentDirection) -> Self:
        """Return these records scored in `direction`, which only an asymmetric measure uses."""
        return self

    def to_canonical_words(self, words: Array) -> Array:
        """Return the `words` of one record in a form that equal records share."""
        return words

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """`values`, `starts` and `sizes`, in the order that kernels take them."""
        return self.values, self.starts, self.sizes

    @property
    def max_row_size(self) -> int:
        """The size of the largest row in words, or 0 if there are no rows."""
        return int(self.sizes.max(initial=0))

    @property
    def total_words(self) -> int:
        """The total size of all rows, in words."""
        return int(self.sizes.sum())

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, row_selector: slice | Array) -> Self:
        # Every task calls this, and `dataclasses.replace` is ten times slower.
        selection = object.__new__(type(self))
        vars(selection).update(vars(self), starts=self.starts[row_selector], sizes=self.sizes[row_selector])
        return selection

    @property
    def row_costs(self) -> Array:
        """The cost of reading each row, in words. In a memory-mapped file it includes mapping the nearby pages."""
        costs: Array = self.sizes + ROW_OVERHEAD_WORDS
        if self.evict_pages is not None and len(self) > 1:
            distances = self._compute_seek_distances()
            np.minimum(distances, MAX_FAULT_AROUND_WORDS, out=distances)
            costs[1:] += np.right_shift(distances, SEEK_COST_SHIFT, out=distances)
        return costs

    def split_chunks(self, chunk_words: int = CHUNK_WORDS) -> list[slice]:
        """Split the rows into consecutive slices whose `row_costs` each total about `chunk_words`."""
        if len(self) == 1:
            return [slice(0, 1)]
        return [
            slice(block.start + chunk.start, block.start + chunk.stop)
            for block in split_by_count(len(self), COST_BLOCK_ROWS)
            for chunk in split_by_cost(self[block].row_costs, chunk_words)
        ]

    def copy_packed(self, run_tasks: Callable[..., None] | None = None) -> Self:
        """Copy the rows, in order, into a new contiguous buffer.

        Args:
            run_tasks: `Engine.run`, to copy on the engine's threads. It is not used for a memory-mapped file, from
                which each block of the output is read in one sequential pass.

        Returns:
            The packed copy.
        """
        values = np.empty(self.sizes.sum(), np.uint64)
        starts = compute_starts(self.sizes)
        if self.evict_pages is not None:
            for block in split_by_cost(self.sizes, COPY_BLOCK_WORDS):
                file_order = block.start + np.argsort(self.starts[block])
                source = self[file_order]
                target_starts = starts[file_order]
                for chunk in source.split_chunks():
                    copy_records(*source[chunk].arrays, target_starts[chunk], values)
                    self.evict_pages()
        elif run_tasks is None:
            copy_records(*self.arrays, starts, values)
        else:
            run_tasks(lambda chunk: copy_records(*self[chunk].arrays, starts[chunk], values), self.split_chunks())
        return replace(self, values=values, starts=starts)

    def take_rows(self, row_indices: Array) -> Self:
        """Select `row_indices` for random access. Rows of a memory-mapped file are copied into memory."""
        selection = self[row_indices]
        return selection if self.evict_pages is None else selection.copy_packed()

    def to_sequential_layout(self) -> Self:
        """Return these rows for a sequential scan: a packed copy if they are scattered over a memory-mapped file."""
        if self.evict_pages is None:
            return self
        blocks = split_by_count(len(self), COST_BLOCK_ROWS)
        seek_distance = sum(self[block]._compute_seek_distances().sum() for block in blocks)
        return self.copy_packed() if seek_distance > MAX_SEEK_DISTANCE_RATIO * len(self.values) else self

    def _compute_seek_distances(self) -> Array:
        """Return the distance in words between the starts of each two consecutive rows."""
        distances = np.diff(self.starts)
        return np.asarray(np.abs(distances, out=distances))


def compute_starts(sizes: Array) -> Array:
    """Return the start of each row of a packed array whose rows have `sizes`: the exclusive prefix sum."""
    return compute_offsets(sizes)[:-1]


def compute_offsets(sizes: Array) -> Array:
    """Return the CSR offsets for `sizes`: the start of each row, followed by the total size."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=offsets[1:], dtype=np.int64)
    return offsets


def expand_ranges(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Enumerate the elements of the ranges from `starts[i]` to `starts[i] + counts[i]`.

    Returns:
        For each element, the index i of its range; and the elements themselves.
    """
    range_indices = np.repeat(np.arange(len(counts)), counts)
    return range_indices, np.arange(len(range_indices)) + (starts - compute_starts(counts))[range_indices]


def sort_unique(values: Array) -> Array:
    """Return the distinct `values` in ascending order."""
    # On millions of integers, the hash table that `np.unique` uses is twenty times slower than sorting.
    sorted_values = np.sort(values)
    is_first = np.ones(len(sorted_values), bool)
    is_first[1:] = sorted_values[1:] != sorted_values[:-1]
    return sorted_values.compress(is_first)


def is_member(values: Array, members: Array) -> Array:
    """Return a mask of the `values` that are in `members`. `np.isin` would use the slow hash table of `np.unique`."""
    sorted_members = np.sort(members)
    return np.asarray(sorted_members.searchsorted(values) < sorted_members.searchsorted(values, "right"))


def split_by_cost(costs: Array, target_cost: int) -> list[slice]:
    """Split rows into slices whose `costs` each total about `target_cost`, or that hold one more expensive row."""
    cumulative_costs = costs.cumsum(dtype=np.int64)
    total_cost = cumulative_costs[-1] if len(costs) else 0
    split_points = cumulative_costs.searchsorted(np.arange(target_cost, total_cost, target_cost), side="right")
    boundaries = sorted({0, *split_points.tolist(), len(costs)})
    return [slice(start, stop) for start, stop in itertools.pairwise(boundaries)]


def split_by_count(row_count: int, slice_length: int) -> list[slice]:
    """Split `row_count` rows into consecutive slices of `slice_length` rows. The last may be shorter."""
    return [slice(start, min(start + slice_length, row_count)) for start in range(0, row_count, slice_length)]
