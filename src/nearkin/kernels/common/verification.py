"""Verification: each row reads its earlier candidates from all tables at once, filters them and scores them exactly.

Threads verify different rows and share `parents` and `skips` without locks. That is safe because both are monotonic:
once they record that a row is removed, or that two rows are in one component, that stays true. A stale read only causes
redundant work.

A candidate is *redundant* for a row if a match between them would not change the result under the current rule.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from nearkin.kernels.common.buckets import END_OF_LIST
from nearkin.kernels.common.overloads import load_sketch_header, passes_filter, prefetch_record, score_pair
from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.kernels.jit.intrinsics import atomic_load, atomic_store, compare_and_swap, prefetch
from nearkin.types import Array, Scalar

# The rules, which determine the effect of a match.
COLLECT_PAIRS = 0  # It is appended to the output.
ASSIGN_LEADERS = 1  # A row's parent is its earliest match that is kept, or the row itself if it is kept.
UNION_COMPONENTS = 2  # The union-find trees of the two rows are merged.

# Values of `parents` under ASSIGN_LEADERS.
UNDECIDED = -1
LEADER_PENDING = -2  # The row matches one that another thread has not decided yet.

# Indices into `VerifierBuffers.counters`.
EPOCH_COUNTER = 0
COMPARED_COUNTER = 1
VERIFIED_COUNTER = 2

SKETCH_PREFETCH_DISTANCE = 12  # members between prefetching a sketch and comparing it
POSTING_PREFETCH_DISTANCE = 6  # postings between prefetching a list and reading it
MAX_REREAD_MEMBERS = 16  # Rereading this many members is cheaper than dirtying a mapped page to advance a posting.


class VerifierInput(NamedTuple):
    """The data that determines which rows are paired.

    Attributes:
        values: The 64-bit words of all the records.
        starts: The start of each record in `values`.
        sizes: The number of words in each record.
        labels: If it is not empty, only rows with equal labels are paired.
        threshold: The lowest internal score of a match.
        sketches: The filter, as a named tuple that implements `passes_filter`.
        members: The buckets of every table.
        posting_offsets: Row i has the postings `postings[posting_offsets[i] : posting_offsets[i + 1]]`.
        postings: The index in `members` at which a list of candidates starts.
        candidate_stop: Only rows below this are candidates.
    """

    values: Array
    starts: Array
    sizes: Array
    labels: Array
    threshold: float
    sketches: Any
    members: Array
    posting_offsets: Array
    postings: Array
    candidate_stop: int


class VerifierState(NamedTuple):
    """The mutable state that all threads share.

    Attributes:
        parents: For each row, its leader or its union-find parent, depending on the rule.
        scores: For each removed row, its score against its leader.
        skips: For each member, the number of following members that are redundant whenever it is.
        next_candidates: For each row, its lowest candidate in a later window. It may be empty if there is one window.
        cancel_flag: Set it to make every thread return.
    """

    parents: Array
    scores: Array
    skips: Array
    next_candidates: Array
    cancel_flag: Array


class VerifierBuffers(NamedTuple):
    """One thread's scratch state.

    Attributes:
        visited_epochs: For each row, the epoch in which it was last visited as a candidate.
        scorer: A named tuple that implements `score_pair`.
        counters: The current epoch, which advances with each row; the sketches compared; and the pairs verified.
    """

    visited_epochs: Array
    scorer: Any
    counters: Array


class Matches(NamedTuple):
    """Scored pairs, as parallel arrays.

    Attributes:
        rows: The row or the query of each pair.
        neighbors: The row, or the position in an index, that it matches.
        scores: The score of each pair.
    """

    rows: Array
    neighbors: Array
    scores: Array

    @classmethod
    def allocate(cls, capacity: int) -> Matches:
        """Return uninitialized arrays for `capacity` pairs."""
        return cls(np.empty(capacity, np.int32), np.empty(capacity, np.int32), np.empty(capacity))

    @classmethod
    def concatenate(cls, parts: list[Matches]) -> Matches:
        """Return the pairs of all `parts`, which may be an empty list, in order."""
        columns = zip(cls.allocate(0), *parts, strict=True)
        return cls(*map(np.concatenate, columns))

    def take(self, selection: slice | Array) -> Matches:
        """Return the pairs that `selection`, a slice, an index array or a mask, selects."""
        return Matches(self.rows[selection], self.neighbors[selection], self.scores[selection])


@helper
def find_root(parents: Array, row: Scalar) -> Scalar:
    """Return the root of `row` in the union-find forest `parents`, with path halving."""
    node = int64(row)
    while True:
        parent = int64(atomic_load(parents, node))
        grandparent = int64(atomic_load(parents, parent))
        if grandparent == parent:
            return parent
        atomic_store(parents, node, grandparent)
        node = grandparent


@helper
def union_components(parents: Array, left: Scalar, right: Scalar) -> None:
    """Merge the trees of `left` and `right`, lock-free. The lower root wins, so a component's root is its first row."""
    while True:
        left = find_root(parents, left)
        right = find_root(parents, right)
        if left == right or compare_and_swap(parents, max(left, right), max(left, right), min(left, right)):
            return


@helper
def is_redundant(rule: Scalar, parents: Array, row: Scalar, candidate: Scalar) -> Scalar:
    """Return whether `candidate` is already removed, or already in the component of `row`, according to `rule`."""
    if rule == ASSIGN_LEADERS:
        return UNDECIDED < atomic_load(parents, candidate) < candidate
    return rule == UNION_COMPONENTS and find_root(parents, candidate) == find_root(parents, row)


@helper
def skip_redundant_members(
    rule: Scalar, members: Array, skips: Array, parents: Array, row: Scalar, index: Scalar, candidate_stop: Scalar
) -> Scalar:
    """Skip the run of redundant `members` that starts at `index`.

    The run's length is recorded in `skips`, so the next row skips it in one step and a large bucket takes linear time.

    Returns:
        The index after the run.
    """
    known_stop = index + 1 + atomic_load(skips, index)
    stop = known_stop
    while members[stop] < candidate_stop and is_redundant(rule, parents, row, int64(members[stop])):
        stop += 1 + atomic_load(skips, stop)
    if stop > known_stop:
        atomic_store(skips, index, stop - index - 1)
    return stop


@helper
def choose_prefetch_row(upcoming_row: Scalar, candidate: Scalar, candidate_stop: Scalar) -> Scalar:
    """Return `upcoming_row` if it is in [`candidate`, `candidate_stop`), and otherwise `candidate`."""
    # Reading a row outside the window would page in more of the mapped files.
    return int64(upcoming_row) if uint64(upcoming_row - candidate) < uint64(candidate_stop - candidate) else candidate


@subroutine
def find_next_candidate(
    rule: Scalar,
    members: Array,
    skips: Array,
    sketches: Any,
    parents: Array,
    visited_epochs: Array,
    epoch: Scalar,
    row: Scalar,
    index: Scalar,
    candidate_stop: Scalar,
) -> tuple[Scalar, Scalar]:
    """Scan `members` from `index` for a candidate of `row` that is unvisited, is not redundant and passes the filter.

    Returns:
        Its index, or that of the first member not below `candidate_stop`; and the number of sketches compared.
    """
    header = load_sketch_header(sketches, row)
    last_index = members.size - 1
    compared_count = int64(0)
    while members[uint64(index)] < candidate_stop:
        candidate = int64(members[uint64(index)])
        if is_redundant(rule, parents, row, candidate):
            if skips.size:
                index = skip_redundant_members(rule, members, skips, parents, row, index, candidate_stop)
            else:
                index = index + 1
            continue
        upcoming_row = members[uint64(min(index + SKETCH_PREFETCH_DISTANCE, last_index))]
        prefetch_row = choose_prefetch_row(upcoming_row, candidate, candidate_stop)
        if visited_epochs[uint64(candidate)] != epoch:
            visited_epochs[uint64(candidate)] = epoch
            compared_count += 1
            if passes_filter(sketches, header, candidate, prefetch_row):
                break
        index += 1
    return index, compared_count


@kernel
def verify_candidates(
    rule: int,
    rows: Array,
    candidate_lists: Array,
    window_start: int,
    window_stop: int,
    inputs: VerifierInput,
    state: VerifierState,
    buffers: VerifierBuffers,
    matches: Matches,
) -> tuple[int, int]:
    """Filter and score the earlier candidates of each of `rows`, and apply `rule` to each match.

    Args:
        rule: COLLECT_PAIRS, ASSIGN_LEADERS or UNION_COMPONENTS.
        rows: The rows to verify.
        candidate_lists: If it is not empty, an additional terminated list for each of `rows`, which is read first.
        window_start: The lowest candidate to consider.
        window_stop: Only candidates below this are considered.
        inputs: The records and their buckets. Except under COLLECT_PAIRS, a posting is advanced in place past a long
            run of members that need not be read again.
        state: The state that the threads share.
        buffers: This thread's scratch state.
        matches: Receives the pairs under COLLECT_PAIRS.

    Returns:
        The number of rows finished, and the number of matches written for them. It returns early if `matches` is full
        or the job is cancelled.
    """
    values = inputs.values
    starts = inputs.starts
    sizes = inputs.sizes
    labels = inputs.labels
    parents = state.parents
    committed_count = int64(0)  # the matches of the finished rows
    for finished_count in range(rows.size):
        if atomic_load(state.cancel_flag, 0):
            return finished_count, committed_count
        row = int64(rows[finished_count])
        query_record = values[starts[row] : starts[row] + sizes[row]]
        buffers.counters[EPOCH_COUNTER] += 1
        overall_stop = min(row, inputs.candidate_stop)  # across all windows
        next_candidate = int64(END_OF_LIST)
        epoch = buffers.counters[EPOCH_COUNTER]
        candidate_stop = min(overall_stop, window_stop)
        leader = row
        match_count = committed_count
        compared_count = int64(0)
        is_loaded = int64(0)
        # The index before the row's first posting stands for its entry in `candidate_lists`.
        for posting in range(inputs.posting_offsets[row] - (candidate_lists.size > 0), inputs.posting_offsets[row + 1]):
            upcoming_list = inputs.postings[uint64(min(posting + POSTING_PREFETCH_DISTANCE, inputs.postings.size - 1))]
            prefetch(inputs.members, upcoming_list)
            prefetch(state.skips, upcoming_list)
            if posting < inputs.posting_offsets[row]:
                members = candidate_lists[finished_count]
                skips = state.skips[:0]
                index = int64(0)
            else:
                members = inputs.members
                skips = state.skips
                index = inputs.postings[posting]
            while members[index] < window_start:
                index += 1
            while True:
                index, scanned_count = find_next_candidate(
                    rule,
                    members,
                    skips,
                    inputs.sketches,
                    parents,
                    buffers.visited_epochs,
                    epoch,
                    row,
                    index,
                    candidate_stop,
                )
                compared_count += scanned_count
                candidate = int64(members[index])
                if candidate >= candidate_stop:
                    break
                index += 1
                if labels.size and labels[candidate] != labels[row]:
                    continue
                buffers.counters[VERIFIED_COUNTER] += 1
                prefetch_row = choose_prefetch_row(members[uint64(index)], candidate, candidate_stop)
                prefetch_record(buffers.scorer, values, starts, sizes, prefetch_row)
                candidate_record = values[starts[candidate] : starts[candidate] + sizes[candidate]]
                score, is_loaded = score_pair(buffers.scorer, query_record, candidate_record, is_loaded)
                if score < inputs.threshold:
                    continue
                if rule == ASSIGN_LEADERS:
                    leader = candidate
                    candidate_stop = candidate  # From here on, only an earlier match can change the leader.
                    state.scores[row] = score
                    index -= 1  # The posting must not advance past a leader that may still be pending.
                elif rule == UNION_COMPONENTS:
                    union_components(parents, row, candidate)
                elif match_count == matches.rows.size:
                    return finished_count, committed_count
                else:
                    matches.rows[match_count] = row
                    matches.neighbors[match_count] = candidate
                    matches.scores[match_count] = score
                    match_count += 1
            if posting >= inputs.posting_offsets[row]:
                next_candidate = min(next_candidate, candidate if candidate < overall_stop else END_OF_LIST)
                if rule != COLLECT_PAIRS and index > inputs.postings[posting] + MAX_REREAD_MEMBERS:
                    inputs.postings[posting] = index
        committed_count = match_count
        buffers.counters[COMPARED_COUNTER] += compared_count
        if rule == ASSIGN_LEADERS:
            parent = row if next_candidate == END_OF_LIST else UNDECIDED
            if leader != row:
                parent = leader if atomic_load(parents, leader) == leader else LEADER_PENDING
            if parent != atomic_load(parents, row):
                atomic_store(parents, row, parent)
        if state.next_candidates.size:
            state.next_candidates[row] = next_candidate if leader == row else END_OF_LIST
    return rows.size, committed_count


@kernel
def flatten_trees(parents: Array) -> None:
    """Point every row of `parents` at its root. One pass suffices, since a parent is never later than its child."""
    for row in range(parents.size):
        parents[row] = parents[parents[row]]
