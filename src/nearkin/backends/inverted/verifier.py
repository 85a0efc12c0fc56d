"""The graph of matching token vectors, from an exact search of each row's earlier rows.

Leader assignment and connected components skip decided rows, so they need few of a row's matches. The search therefore
lists only the first few, and a row that has more also reads the posting lists of its rare tokens as buckets. A million
near-duplicates then cost a million short searches.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from nearkin.backends.inverted.search import RangedQueries, SearchableTokenVectors, SearchParameters
from nearkin.kernels.common.buckets import END_OF_LIST
from nearkin.kernels.common.verification import Matches
from nearkin.pipeline.buckets import Buckets, find_label_ranges
from nearkin.pipeline.prefilter import NO_FILTER
from nearkin.pipeline.verification import CandidateVerifier
from nearkin.records.ragged_array import compute_offsets
from nearkin.records.token_vectors import SortedTokenVectors
from nearkin.runtime.engine import Engine
from nearkin.types import Array

# The matches of a row that the search lists explicitly.
MAX_LEADER_MATCHES = 8
MAX_COMPONENT_MATCHES = 32
LEADER_ROUND_COUNT = 2  # rounds that decide rows by their first match alone, before the verifier decides the rest
ESTIMATED_LIST_CANDIDATES = 64  # per list that a row reads, for balancing tasks


class InvertedVerifier:
    """A `Verifier` of token vectors.

    Records with equal `labels` must be adjacent, both among the first `reference_count` records and among the rest.

    Attributes:
        engine: Runs its tasks.
        metric: The metric of the scores.
        candidate_counts: For each record, the number of records that it could match.
        active_rows: The indices of the records that have a candidate.
    """

    def __init__(
        self, vectors: SortedTokenVectors, threshold: float, reference_count: int | None, labels: Array, engine: Engine
    ) -> None:
        self.engine = engine
        self.metric = vectors.metric
        self._threshold = threshold
        self._labels = labels
        self._candidate_stop = len(vectors) if reference_count is None else reference_count
        self._searchable = SearchableTokenVectors(vectors[: self._candidate_stop], engine)
        self._counters = np.zeros(2, np.int64)
        label_starts, label_stops = find_label_ranges(labels, len(vectors), self._candidate_stop)
        self._queries = RangedQueries(vectors, label_starts, np.minimum(label_stops, np.arange(len(vectors))))
        self.candidate_counts = np.maximum(self._queries.row_stops - label_starts, 0)
        self.candidate_counts[: reference_count or 0] = 0
        self.active_rows = np.flatnonzero(self.candidate_counts)

    @property
    def counters(self) -> tuple[int, int]:
        """The numbers of postings read and of pairs verified so far."""
        return int(self._counters[0]), int(self._counters[1])

    def find_pairs(self, rows: Array) -> Iterator[Matches]:
        """Yield every match of the records at `rows` with an earlier record."""
        return self._search_earliest_matches(rows, END_OF_LIST)

    def find_leaders(self) -> tuple[Array, Array]:
        """Return each record's earliest match that is kept, and their score. A kept record is its own leader."""
        if self._candidate_stop < len(self.candidate_counts):  # Every reference is kept, so the first match decides.
            return self._create_candidate_verifier(
                self._search_earliest_matches(self.active_rows, 1), END_OF_LIST
            ).find_leaders()
        # Most rows are decided by their first match. Later searches skip the rows that were removed that way.
        is_kept = self.candidate_counts == 0
        is_removed = np.zeros(len(self.candidate_counts), bool)
        undecided_rows = self.active_rows
        leader_matches = []
        for _ in range(LEADER_ROUND_COUNT):
            first_matches = Matches.concatenate(list(self._search_earliest_matches(undecided_rows, 1, is_removed)))
            first_matches = first_matches.take(np.argsort(first_matches.rows))
            is_kept[undecided_rows] = True  # unless they have a match
            is_kept[first_matches.rows] = False
            has_leader = is_kept[first_matches.neighbors]
            leader_matches.append(first_matches.take(has_leader))
            is_removed[first_matches.rows[has_leader]] = True
            undecided_rows = first_matches.rows[~has_leader]
        match_batches = itertools.chain(
            leader_matches, self._search_earliest_matches(undecided_rows, MAX_LEADER_MATCHES, is_removed)
        )
        return self._create_candidate_verifier(match_batches, MAX_LEADER_MATCHES).find_leaders()

    def find_components(self) -> Array:
        """Return the first record of each record's connected component."""
        match_batches = self._search_earliest_matches(self.active_rows, MAX_COMPONENT_MATCHES)
        return self._create_candidate_verifier(match_batches, MAX_COMPONENT_MATCHES).find_components()

    def _search_earliest_matches(
        self, rows: Array, first_k: int, is_excluded: Array | None = None
    ) -> Iterator[Matches]:
        """Yield the `first_k` earliest matches of the records at `rows`, skipping candidates with `is_excluded` set."""
        queries = self._queries.take(rows)
        parameters = SearchParameters(self._threshold, first_k)
        tombstones = None if is_excluded is None else np.packbits(is_excluded, bitorder="little")
        for matches in self._searchable.search(queries, parameters, self.engine, self._counters, tombstones):
            yield matches._replace(rows=rows[matches.rows].astype(np.int32))

    def _create_candidate_verifier(self, match_batches: Iterable[Matches], max_matches: int) -> CandidateVerifier:
        """Create a verifier whose candidates are each row's matches in `match_batches`.

        A row with `max_matches` matches may have more, so it also reads the posting lists of its rare tokens.

        Returns:
            A verifier whose bucket members are the match lists, followed by the posting lists if any row needs them.
        """
        vectors = self._queries.vectors
        member_buffer = self.engine.create_buffer(np.int32)
        match_counts = np.zeros(len(vectors), np.int64)
        match_list_starts = np.empty(len(vectors), np.int64)
        member_count = 0
        for matches in match_batches:
            rows, starts, counts = np.unique(matches.rows, return_index=True, return_counts=True)
            match_counts[rows] = counts
            match_list_starts[rows] = member_count + starts + np.arange(len(rows))  # each list ends with END_OF_LIST
            member_buffer.append(np.insert(matches.neighbors, starts + counts, END_OF_LIST))
            member_count += len(matches.rows) + len(rows)
        truncated_rows = np.flatnonzero(match_counts == max_matches)
        posting_rows = self._searchable.inverted_index.posting_rows
        member_buffer.append(posting_rows if len(truncated_rows) else posting_rows[:0])
        members = member_buffer.to_array()
        last_matches = members[match_list_starts[truncated_rows] + max_matches - 1].astype(np.int64)
        posting_list_counts, posting_offsets = self._find_posting_offsets(truncated_rows, last_matches + 1)

        # Each row reads its match list first, and then any posting lists.
        has_matches = match_counts > 0
        list_counts = has_matches.astype(np.int64)
        list_counts[truncated_rows] += posting_list_counts
        offsets = compute_offsets(list_counts)
        match_list_indices = offsets[:-1][has_matches]
        is_posting_list = np.ones(offsets[-1], bool)
        is_posting_list[match_list_indices] = False
        list_starts = np.empty(offsets[-1], np.int64)
        list_starts[match_list_indices] = match_list_starts[has_matches]
        list_starts[is_posting_list] = member_count + posting_offsets
        candidate_counts = (match_counts + ESTIMATED_LIST_CANDIDATES * list_counts).astype(np.int32)
        buckets = Buckets(members, offsets, list_starts, candidate_counts, self._candidate_stop)
        return CandidateVerifier(vectors, self._threshold, NO_FILTER, buckets, self.engine, self._labels)

    def _find_posting_offsets(self, rows: Array, row_starts: Array) -> tuple[Array, Array]:
        """Run `SearchableTokenVectors.find_posting_offsets` in parallel for the records at `rows`."""
        queries = self._queries.vectors[rows]

        def run_task(task: slice) -> tuple[Array, Array]:
            return self._searchable.find_posting_offsets(queries[task], row_starts[task], self._threshold)

        list_counts = [np.empty(0, np.int64)]
        offsets = [np.empty(0, np.int64)]
        for task_list_counts, task_offsets in self.engine.map(run_task, queries.split_chunks()):
            list_counts.append(task_list_counts)
            offsets.append(task_offsets)
        return np.concatenate(list_counts), np.concatenate(offsets)
