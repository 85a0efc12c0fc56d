"""The limit on the number of pairs in a result, which stops a job before its output fills the memory."""

from nearkin.errors import TooManyPairsError
from nearkin.runtime.engine import PAIR_BYTES, RESIDENT_PAIR_BYTES, MemoryManager


class PairLimit:
    """Counts pairs as they are found.

    Args:
        max_pairs: The maximum number of pairs in the result.
        advice: Replaces the default advice in the error's message.
        discarded_count: How many counted pairs may still be discarded, and so are allowed beyond `max_pairs`.
    """

    def __init__(self, max_pairs: int, advice: str | None = None, *, discarded_count: int = 0) -> None:
        self.pair_count = 0
        self._max_pairs = max_pairs
        self._advice = advice
        self._discarded_count = discarded_count

    def add_pairs(self, count: int) -> None:
        """Count `count` more pairs. Raise TooManyPairsError if the total exceeds the limit."""
        self.pair_count += count
        if self.pair_count > self._max_pairs + self._discarded_count:
            raise TooManyPairsError(self._max_pairs, self._advice)

    def reserve_memory(self, match_count: int, memory: MemoryManager) -> None:
        """Account for `match_count` more matches, and for random access to all the pairs counted so far."""
        memory.reserve_memory(match_count * PAIR_BYTES, resident_bytes=self.pair_count * RESIDENT_PAIR_BYTES)
