"""Grouping rows into buckets by their keys, one table at a time.

A table is an array of 64-bit entries, each with a key above a row index. Sorting it makes each bucket a run of equal
keys. `nearkin.kernels.common.buckets` describes the layout of entries and of buckets.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from nearkin.kernels.common.buckets import argsort_labels, build_postings, collect_buckets, pack_entries
from nearkin.kernels.common.pairs import CsrLists
from nearkin.pipeline.prefilter import Prefilter, apply_prefilter
from nearkin.records.ragged_array import RaggedArray, compute_offsets, split_by_count
from nearkin.runtime.engine import Checkpoint, Engine
from nearkin.types import Array

ENTRY_BITS = 64
ENTRY_BYTES = 8
ENTRY_KEY_SHIFT = 32  # the key is the high half of an entry
PARTITION_BITS = 6  # prefix entries are partitioned by up to this many top bits of their keys, to be sorted in parallel
RESERVED_BYTES_PER_POSTING = 12

# Every task that builds postings reads all the buckets, so extra tasks have a cost.
MAX_POSTING_TASKS = 64
MAX_POSTING_THREADS = 8
MIN_MEMBERS_PER_THREAD = 1 << 17


class BucketTable(NamedTuple):
    """One hash table, whose entries are created on demand.

    Attributes:
        create_entries: Returns the unsorted entries. It is called on the thread that sorts them.
        prefilter: Filters the table's large buckets. An exact search has none: it can have one huge bucket, and only
            verification splits a bucket among threads.
    """

    create_entries: Callable[[], Array]
    prefilter: Prefilter | None = None


class PrefixOrder(Protocol):
    """A global order of tokens, for prefix filtering."""

    def compute_entries(self, records: Any, first_row: int, /) -> Array:
        """Return a table entry for each prefix token of each of `records`, which are numbered from `first_row`."""


class Buckets(NamedTuple):
    """The buckets of all tables that have at least two rows, with an index from each row to its buckets.

    Attributes:
        members: The rows of every bucket, as concatenated lists that each end with END_OF_LIST.
        posting_offsets: The postings of row i are those from element i up to element i + 1.
        postings: Each is the index in `members` of a list that holds candidates of the row.
        candidate_counts: For each row, an upper bound on its number of candidates.
        candidate_stop: Only rows below this index are candidates.
    """

    members: Array
    posting_offsets: Array
    postings: Array
    candidate_counts: Array
    candidate_stop: int


def pack_table_entries(keys: Array) -> Array:
    """Return the entries of a table in which row i has the key `keys[i]`."""
    entries = np.empty(len(keys), np.uint64)
    pack_entries(keys, entries)
    return entries


def build_buckets(
    tables: Iterable[BucketTable], row_count: int, reference_count: int | None, engine: Engine
) -> Buckets:
    """Sort each of `tables` into buckets, and index the buckets by row.

    Args:
        tables: The tables, which are processed in parallel.
        row_count: The number of rows in the tables.
        reference_count: If None, a row's candidates are the earlier rows in its buckets. Otherwise only rows from this
            index on have candidates, and only rows below it are candidates.
        engine: Runs the tasks.

    Returns:
        The buckets of all the tables.
    """
    query_start, candidate_stop = get_pairing_limits(row_count, reference_count)

    def collect_members(table: BucketTable) -> Array:
        table_members = _sort_into_buckets(table.create_entries())
        # The prefilter reads the sketches at random, so they must fit the window.
        if table.prefilter is None or table.prefilter.sketches.words.nbytes > (engine.window_bytes or np.inf):
            return table_members
        return apply_prefilter(table_members, query_start, candidate_stop, table.prefilter, engine.cancel_flag)

    members = engine.create_buffer(np.int32)
    for table_members in engine.map(collect_members, tables, bytes_per_task=ENTRY_BYTES * row_count):
        members.append(table_members)
    return _index_buckets_by_row(members.to_array(), row_count, query_start, candidate_stop, engine)


def load_or_build_buckets(
    create_tables: Callable[[], Iterable[BucketTable]], row_count: int, reference_count: int | None, engine: Engine
) -> Buckets:
    """Load the buckets from a checkpoint, or else call `build_buckets` on `create_tables()` and checkpoint them."""
    checkpoint = engine.load_checkpoint("buckets")
    if checkpoint is not None:
        buckets = Buckets(**checkpoint.arrays, candidate_stop=checkpoint.metadata)
        # Verification advances the postings in place, and a checkpoint's arrays must not be modified.
        return buckets._replace(postings=buckets.postings.copy())
    buckets = build_buckets(create_tables(), row_count, reference_count, engine)
    arrays = buckets._asdict()
    del arrays["candidate_stop"]
    engine.save_checkpoint("buckets", Checkpoint(arrays, buckets.candidate_stop))
    return buckets


def get_pairing_limits(row_count: int, reference_count: int | None) -> tuple[int, int]:
    """Return the first of `row_count` rows that has candidates, and the index below which rows are candidates."""
    return (0, row_count) if reference_count is None else (reference_count, reference_count)


def group_indices_by_label(labels: Array, label_count: int) -> CsrLists:
    """Return, for each label below `label_count`, the ascending indices at which it occurs in `labels`."""
    labels = labels.astype(np.int64, copy=False)
    offsets = compute_offsets(np.bincount(labels, minlength=label_count))
    indices = np.empty(len(labels), np.int64)
    argsort_labels(labels, offsets[:-1].copy(), indices)
    return CsrLists(offsets, indices)


def create_prefix_tables(records: RaggedArray, prefix_order: PrefixOrder, engine: Engine) -> Iterator[BucketTable]:
    """Yield the entries of the prefixes of `records` under `prefix_order`, partitioned by key into tables."""
    advance = engine.start_progress("Selecting prefixes", len(records))
    chunks = records.split_chunks()
    partition_bits = min(len(chunks) - 1, (1 << PARTITION_BITS) - 1).bit_length()
    partition_count = 1 << partition_bits

    def partition_entries(chunk: slice) -> list[Array]:
        entries = prefix_order.compute_entries(records[chunk], chunk.start)
        offsets, order = group_indices_by_label(entries >> (ENTRY_BITS - partition_bits), partition_count)
        return np.split(entries[order], offsets[1:-1])

    buffers = [engine.create_buffer(np.uint64) for _ in range(partition_count)]
    for chunk, partitions in zip(chunks, engine.map(partition_entries, chunks), strict=True):
        for buffer, partition in zip(buffers, partitions, strict=True):
            buffer.append(partition)
        advance(chunk.stop - chunk.start)
    while buffers:  # popping lets each buffer be freed once its table has been sorted
        yield BucketTable(buffers.pop().to_array)


def find_label_ranges(labels: Array, row_count: int, candidate_stop: int) -> tuple[Array, Array]:
    """Find, for each of `row_count` rows, the range of rows below `candidate_stop` that have its label.

    Args:
        labels: Each row's label, ascending below `candidate_stop`. If it is empty, all rows have the same label.
        row_count: The number of rows.
        candidate_stop: The exclusive upper bound of every range.

    Returns:
        The start and the stop of each row's range.
    """
    if not len(labels):
        return np.zeros(row_count, np.int64), np.full(row_count, candidate_stop)
    candidate_labels = labels[:candidate_stop]
    return candidate_labels.searchsorted(labels, "left"), candidate_labels.searchsorted(labels, "right")


def _sort_into_buckets(entries: Array) -> Array:
    """Sort `entries` in place, and return the members of the buckets that hold a candidate pair."""
    entries.sort()
    members = np.empty(2 * len(entries), np.int32)  # a bucket has at least two rows, and two terminators
    member_count = collect_buckets(entries, members)
    return members[:member_count]


def _index_buckets_by_row(
    members: Array, row_count: int, query_start: int, candidate_stop: int, engine: Engine
) -> Buckets:
    """Build the postings into `members` of the rows from `query_start`: one pass counts them, and one writes them."""
    posting_counts = np.zeros(row_count, np.int32)
    candidate_counts = np.zeros(row_count, np.int32)

    def run_pass(offsets: Array, postings: Array) -> None:
        """Count the postings if `postings` is empty, and otherwise write them at `offsets`."""

        def process_rows(row_slice: slice) -> None:
            engine.evict_pages(required_bytes=engine.window_bytes or 0)
            first_row = query_start + row_slice.start
            task_row_count = row_slice.stop - row_slice.start
            build_postings(
                members, first_row, task_row_count, candidate_stop, offsets, posting_counts, postings, candidate_counts
            )

        output_bytes = sum(array.nbytes for array in (offsets, posting_counts, postings, candidate_counts))
        task_count = _count_posting_tasks(len(members), output_bytes, engine)
        row_slices = split_by_count(row_count - query_start, row_count // task_count + 1)
        list(engine.map(process_rows, row_slices, bytes_per_task=engine.window_bytes or 0))

    empty = np.empty(0, np.int64)
    run_pass(empty, empty)
    offsets = compute_offsets(posting_counts)
    engine.reserve_memory(RESERVED_BYTES_PER_POSTING * int(offsets[-1]))
    posting_counts[:] = 0
    postings = np.empty(offsets[-1], np.int64)
    if len(postings):
        run_pass(offsets, postings)
    return Buckets(members, offsets, postings, candidate_counts, candidate_stop)


def _count_posting_tasks(member_count: int, output_bytes: int, engine: Engine) -> int:
    """Return the number of tasks for a pass that reads `member_count` members and writes `output_bytes` at random."""
    if engine.window_bytes:  # each task's part of the output must fit half a window
        return min(2 * output_bytes // engine.window_bytes + 1, MAX_POSTING_TASKS)
    return min(member_count // MIN_MEMBERS_PER_THREAD + 1, engine.thread_count, MAX_POSTING_THREADS)
