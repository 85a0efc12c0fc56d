"""The keep flags of a table's rows, consumed while the rows are read a second time."""

from collections.abc import Callable

from nearkin.errors import DataError
from nearkin.types import Array

CHANGED_INPUT_MESSAGE = "An input changed while it was being read. Run again once it is complete."


class KeepMaskCursor:
    """A sequential cursor over the boolean mask `keep`, which has one flag per input row.

    Each call of `take_flags` passes its row count to `report_progress`.
    """

    def __init__(self, keep: Array, report_progress: Callable[[float], None]) -> None:
        self._keep = keep
        self._report_progress = report_progress
        self._position = 0

    def __len__(self) -> int:
        return len(self._keep)

    def take_flags(self, row_count: int) -> Array:
        """Return the flags of the next `row_count` rows. Raise DataError if fewer remain."""
        start = self._position
        self._position += row_count
        self._report_progress(row_count)
        if self._position > len(self._keep):
            raise DataError(CHANGED_INPUT_MESSAGE)
        return self._keep[start : self._position]

    def check_consumed(self) -> None:
        """Raise DataError unless every flag has been consumed."""
        if self._position != len(self._keep):
            raise DataError(CHANGED_INPUT_MESSAGE)
