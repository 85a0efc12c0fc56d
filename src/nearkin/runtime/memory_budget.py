"""Accounting for the memory that a job's steps reserve."""

from nearkin.errors import OptionError

SPILL_FRACTION = 0.5  # of the limit, since reservations are only estimates
MIN_MEMORY_BYTES = 1 << 28  # Python and the libraries use about this much, so a lower limit is best effort
BYTES_PER_GB = 1e9


class MemoryBudget:
    """Adds up reservations against a limit of `limit_bytes`."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._reserved_bytes = 0

    @property
    def requires_spilling(self) -> bool:
        """Whether the reservations are too large to hold in memory."""
        return self._reserved_bytes > SPILL_FRACTION * self._limit_bytes

    def reserve_bytes(self, byte_count: int, resident_bytes: int) -> None:
        """Reserve `byte_count` more. Raise OptionError if `resident_bytes`, which cannot spill, exceeds the limit."""
        if resident_bytes > max(self._limit_bytes, MIN_MEMORY_BYTES):
            raise OptionError(
                f"This job needs at least {resident_bytes / BYTES_PER_GB:.1f} GB of memory, "
                f"but the limit is {self._limit_bytes / BYTES_PER_GB:.1f} GB. Raise --memory, or split the input."
            )
        self._reserved_bytes += byte_count
