"""Accumulating the matches of a batch of queries."""

from nearkin.kernels.common.verification import Matches
from nearkin.options import MAX_PAIRS
from nearkin.pipeline.pair_limit import PairLimit
from nearkin.pipeline.top_k import select_best_matches

PAIR_LIMIT_ADVICE = "Query fewer rows at a time, or use search to get only the k best matches."


def create_query_limit() -> PairLimit:
    """Return the limit on the matches of one batch of queries."""
    return PairLimit(MAX_PAIRS, PAIR_LIMIT_ADVICE)


class MatchCollector:
    """Collects matches in parts.

    Args:
        is_unbounded: Whether no k bounds the number of matches, in which case the pair limit applies.
    """

    def __init__(self, *, is_unbounded: bool) -> None:
        self._parts: list[Matches] = []
        self._limit = create_query_limit() if is_unbounded else None

    def add_matches(self, matches: Matches) -> None:
        """Append `matches`. Raise TooManyPairsError if that exceeds the limit."""
        self._parts.append(matches)
        if self._limit is not None:
            self._limit.add_pairs(len(matches.rows))

    def keep_best(self, k: int) -> Matches:
        """Discard all but each query's `k` best matches, and return those by query and then best first."""
        matches = select_best_matches(self.concatenate_matches(), k)
        self._parts = [matches]
        return matches

    def concatenate_matches(self) -> Matches:
        """Return all the collected matches, in the order in which they were added."""
        return self._parts[0] if len(self._parts) == 1 else Matches.concatenate(self._parts)
