"""The interface between candidate generation and the jobs."""

from collections.abc import Iterator
from typing import Protocol

from nearkin.kernels.common.verification import Matches
from nearkin.metrics import Metric
from nearkin.runtime.engine import Engine
from nearkin.types import Array


class Verifier(Protocol):
    """The graph of matching records, evaluated only as far as each method needs. Scores are in users' units.

    Attributes:
        engine: Runs its tasks.
        metric: The metric of the scores.
        candidate_counts: For each record, an upper bound on its number of candidates.
        active_rows: The indices of the records that have a candidate.
    """

    engine: Engine
    metric: Metric
    candidate_counts: Array
    active_rows: Array

    @property
    def counters(self) -> tuple[int, int]:
        """The numbers of compared and of verified pairs so far."""

    def find_pairs(self, rows: Array) -> Iterator[Matches]:
        """Yield every match of the records at `rows` with an earlier record."""

    def find_leaders(self) -> tuple[Array, Array]:
        """Return each record's earliest match that is kept, and their score. A kept record has itself."""

    def find_components(self) -> Array:
        """Return the first record of each record's connected component."""


class CandidateGenerator(Protocol):
    """Lists candidates for a few rows at a time, as verification reaches them."""

    def split_rows(self, rows: Array) -> list[slice]:
        """Split `rows` into tasks of about equal cost."""

    def generate_candidates(
        self, rows: Array, window: range, capacity: int, *, can_repeat_rows: bool
    ) -> Iterator[tuple[Array, Array]]:
        """List the candidates of `rows` that lie in `window`.

        Args:
            rows: The rows of one task.
            window: The range of rows that may be candidates.
            capacity: The maximum length of one list.
            can_repeat_rows: Whether a row whose list is full may be yielded again, with its further candidates.

        Yields:
            Some of `rows`, and a matrix with a list for each of them that ends with END_OF_LIST.
        """
