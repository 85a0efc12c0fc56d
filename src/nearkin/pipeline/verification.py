"""Verification: filtering and scoring the candidates in buckets, to find pairs, leaders or connected components.

Rows are processed in order, and read their candidates at random. When the records are spilled to files, each pass takes
only the candidates in one *window* of rows. Windows ascend, so a row still finds its earliest match first.
"""

import threading
from collections.abc import Iterator
from functools import partial

import numpy as np

from nearkin.kernels.common import verification as kernels
from nearkin.kernels.common.verification import Matches, VerifierBuffers, VerifierInput, VerifierState
from nearkin.kernels.minhash.parity_sketches import ParitySketches
from nearkin.kernels.vector.code_filter import HammingFilter
from nearkin.pipeline.buckets import Buckets
from nearkin.pipeline.output_capacity import CapacityPolicy, PartialOutput, resume_until_done
from nearkin.pipeline.verifier import CandidateGenerator
from nearkin.records.ragged_array import CHUNK_WORDS, NO_ROWS, RaggedArray, split_by_cost
from nearkin.runtime.engine import Engine
from nearkin.types import Array

NO_LABELS = np.empty(0, np.int64)
# A search for leaders or components skips decided rows, so it seldom examines more candidates for one row than this,
# however large the bucket.
TYPICAL_LAZY_CANDIDATES = 1024
MAX_LISTED_CANDIDATES = 1 << 14  # for one row in one call of a candidate generator, when all pairs are collected
WINDOW_WORD_BYTES = 8  # of a window, for each unit of `RaggedArray.row_costs`
MAX_WINDOWS = 256
CAPACITY_POLICY = CapacityPolicy(initial=1 << 14, resize_factor=4)
COUNTER_COUNT = 3  # for each thread: the current epoch, the sketches compared and the pairs verified

_NO_CANDIDATE_LISTS = np.empty((0, 0), np.int32)


class CandidateVerifier:
    """The `Verifier` of the candidates in buckets. It scores only as many of them as each method needs.

    The private methods take a `mode`, which is the kernel's action on a match: COLLECT_PAIRS, ASSIGN_LEADERS or
    UNION_COMPONENTS.

    Args:
        records: The records to match.
        threshold: The threshold of a match, in users' units, like the scores that are returned.
        sketches: Filter the candidates before they are scored.
        buckets: Each row's candidates. The search for leaders or components modifies their postings.
        engine: Runs the tasks.
        labels: Only rows with equal labels match. If it is empty, any rows may.
        candidate_generator: Lists further candidates, as verification reaches each row.
    """

    def __init__(
        self,
        records: RaggedArray,
        threshold: float,
        sketches: ParitySketches | HammingFilter,
        buckets: Buckets,
        engine: Engine,
        labels: Array = NO_LABELS,
        candidate_generator: CandidateGenerator | None = None,
    ) -> None:
        self.engine = engine
        self.metric = records.metric
        self.candidate_counts = buckets.candidate_counts
        self.active_rows = np.flatnonzero(np.diff(buckets.posting_offsets))
        self._records = records
        self._candidate_generator = candidate_generator
        self._buffers_by_thread: dict[int, VerifierBuffers] = {}
        self._kernel_input = VerifierInput(
            *records.arrays,
            labels=labels,
            threshold=self.metric.to_internal_scores(threshold),
            sketches=sketches,
            members=buckets.members,
            posting_offsets=buckets.posting_offsets,
            postings=buckets.postings,
            candidate_stop=buckets.candidate_stop,
        )

    @property
    def counters(self) -> tuple[int, int]:
        """The numbers of sketches compared and of pairs verified so far."""
        thread_counters = (buffers.counters for buffers in self._buffers_by_thread.values())
        _, compared_count, verified_count = sum(thread_counters, np.zeros(COUNTER_COUNT, np.int64))
        return int(compared_count), int(verified_count)

    def find_pairs(self, rows: Array) -> Iterator[Matches]:
        """Yield every match of `rows` with an earlier row."""
        for batches in self._verify_windows(kernels.COLLECT_PAIRS, rows, self._create_state(0)):
            for matches in batches:
                yield matches._replace(scores=self.metric.to_user_scores(matches.scores))

    def find_leaders(self, undecided_rows: Array = NO_ROWS) -> tuple[Array, Array]:
        """Find each row's leader: its earliest match that is kept or, if it has none and so is kept, itself.

        Args:
            undecided_rows: Rows that are decided elsewhere. They, and the rows that depend on them, get a negative
                leader.

        Returns:
            Each row's leader, and their score, which is the perfect score for a kept row.
        """
        state = self._create_state(len(self._records))
        state.parents[self.active_rows] = kernels.UNDECIDED
        state.parents[undecided_rows] = kernels.UNDECIDED
        self._update_parents(kernels.ASSIGN_LEADERS, state)
        is_kept = state.parents == np.arange(len(self._records), dtype=np.int32)
        scores = self.metric.to_user_scores(state.scores)
        scores[is_kept] = self.metric.perfect_score
        return state.parents, scores

    def find_components(self) -> Array:
        """Return the first row of each row's connected component."""
        state = self._create_state(len(self._records))
        self._update_parents(kernels.UNION_COMPONENTS, state)
        kernels.flatten_trees(state.parents)
        return state.parents

    def _create_state(self, parent_count: int) -> VerifierState:
        """Create the arrays that the threads share. `parent_count` is the row count, or 0 to collect pairs."""
        skips = np.zeros(len(self._kernel_input.members) if parent_count else 0, np.int32)
        next_candidates = self.engine.call_without_spilling(
            lambda: np.zeros(len(self._records) if self.engine.window_bytes else 0, np.int32)
        )
        return VerifierState(
            parents=np.arange(parent_count, dtype=np.int32),
            scores=np.zeros(parent_count),
            skips=skips,
            next_candidates=next_candidates,
            cancel_flag=self.engine.cancel_flag,
        )

    def _update_parents(self, mode: int, state: VerifierState) -> None:
        """Verify all the active rows in a `mode` that writes its result to `state.parents`."""
        for _ in self._verify_windows(mode, self.active_rows, state):
            pass

    def _verify_windows(self, mode: int, rows: Array, state: VerifierState) -> Iterator[list[Matches]]:
        """Verify the candidates of `rows` in parallel, one window at a time, and yield the matches of each task."""
        windows = self._split_windows(state)
        step_name = "Verifying" if self._candidate_generator is None else "Scanning"
        advance = self.engine.start_progress(step_name, len(windows))
        for window in windows:
            window_rows = rows if window.start == 0 else rows[state.next_candidates[rows] < window.stop]
            row_costs, task_slices = self._split_tasks(mode, window_rows)
            total_cost = int(row_costs.sum()) or 1
            tasks = [window_rows[task_slice] for task_slice in task_slices]
            self.engine.evict_pages(required_bytes=self.engine.window_bytes or 0)
            results = self.engine.map(partial(self._run_task, mode, window, state), tasks)
            for task_slice, task_rows, batches in zip(task_slices, tasks, results, strict=True):
                if mode == kernels.ASSIGN_LEADERS:
                    # Results arrive in order, so all earlier rows are decided, and one more pass decides these.
                    pending_rows = task_rows[state.parents[task_rows] == kernels.LEADER_PENDING]
                    self._run_task(mode, window, state, pending_rows)
                yield batches
                advance(int(row_costs[task_slice].sum()) / total_cost)

    def _split_windows(self, state: VerifierState) -> list[range]:
        """Split the candidate rows into ranges that each fit the memory that may be read at random."""
        if not len(state.next_candidates) or self.engine.window_bytes is None:
            return [range(len(self._records))]
        row_costs = self._records.row_costs[: self._kernel_input.candidate_stop]
        window_cost = max(self.engine.window_bytes // WINDOW_WORD_BYTES, int(row_costs.sum()) // MAX_WINDOWS, 1)
        return [range(window.start, window.stop) for window in split_by_cost(row_costs, window_cost)]

    def _split_tasks(self, mode: int, rows: Array) -> tuple[Array, list[slice]]:
        """Return the estimated cost of each of `rows`, and slices of `rows` that have about equal costs."""
        candidate_counts = self.candidate_counts[rows]
        if self._candidate_generator is not None:
            return candidate_counts, self._candidate_generator.split_rows(rows)
        if mode != kernels.COLLECT_PAIRS:
            candidate_counts = np.minimum(candidate_counts, TYPICAL_LAZY_CANDIDATES)
        row_costs = self._records[rows].row_costs
        row_costs += candidate_counts
        return row_costs, split_by_cost(row_costs, CHUNK_WORDS)

    def _run_task(self, mode: int, window: range, state: VerifierState, rows: Array) -> list[Matches]:
        """Verify the candidates of `rows` in `window`, including generated ones, and return the collected matches."""
        if self._candidate_generator is None:
            return self._verify_rows(mode, window, state, rows, _NO_CANDIDATE_LISTS)
        capacity = MAX_LISTED_CANDIDATES if mode == kernels.COLLECT_PAIRS else TYPICAL_LAZY_CANDIDATES
        generated = self._candidate_generator.generate_candidates(
            rows, window, capacity, can_repeat_rows=mode != kernels.ASSIGN_LEADERS
        )
        batches = []
        for listed_rows, candidate_lists in generated:
            batches += self._verify_rows(mode, window, state, listed_rows, candidate_lists)
        return batches

    def _verify_rows(
        self, mode: int, window: range, state: VerifierState, rows: Array, candidate_lists: Array
    ) -> list[Matches]:
        """Run the kernel on `rows`, their buckets and their `candidate_lists`. Return the matches of each call."""
        buffers = self._get_thread_buffers()

        def call_kernel(start: int, capacity: int) -> PartialOutput:
            output = Matches.allocate(capacity)
            finished_count, match_count = kernels.verify_candidates(
                mode,
                rows[start:],
                candidate_lists[start:],
                window.start,
                window.stop,
                self._kernel_input,
                state,
                buffers,
                output,
            )
            matches = Matches(*(column[:match_count].copy() for column in output))
            return PartialOutput(matches, start + finished_count)

        outputs = resume_until_done(call_kernel, range(len(rows)), CAPACITY_POLICY, state.cancel_flag)
        return [output.matches for output in outputs]

    def _get_thread_buffers(self) -> VerifierBuffers:
        """Return the calling thread's scratch arrays, which are allocated on first use."""
        thread_id = threading.get_ident()
        if thread_id not in self._buffers_by_thread:
            self._buffers_by_thread[thread_id] = VerifierBuffers(
                visited_epochs=np.zeros(len(self._records), np.uint32),
                scorer=self._records.create_scorer(),
                counters=np.zeros(COUNTER_COUNT, np.int64),
            )
        return self._buffers_by_thread[thread_id]
