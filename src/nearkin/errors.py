"""nearkin's exceptions. Each also derives from the built-in exception that a caller would catch."""

import contextlib
from collections.abc import Iterator
from typing import Any


class NearkinError(Exception):
    """The base class of every nearkin exception."""


class OptionError(NearkinError, ValueError):
    """An option is out of range, or conflicts with another."""


class DataError(NearkinError, ValueError):
    """A file or a record cannot be read."""


class DataTypeError(NearkinError, TypeError):
    """The data has a type that the call does not accept."""


class RowError(DataError):
    """One row cannot be read.

    Attributes:
        row: The zero-based index of the row.
        problem: The rest of the message, after the row's location.
    """

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row = row
        self.problem = problem

    def __str__(self) -> str:
        return f"Row {self.row} {self.problem}"


class RowTypeError(RowError, DataTypeError):
    """One row has a type that the call does not accept."""


@contextlib.contextmanager
def offset_row_errors(first_row: int) -> Iterator[None]:
    """Add `first_row`, the index at which a batch starts, to the row of any RowError raised in the context."""
    try:
        yield
    except RowError as error:
        raise type(error)(first_row + error.row, error.problem) from None


class ChangedRowsError(DataError):
    """`add_new` received ids that the index already has, with different content.

    Attributes:
        ids: The conflicting ids.
    """

    def __init__(self, ids: Any) -> None:
        super().__init__(ids)
        self.ids = ids

    def __str__(self) -> str:
        other_ids = f" and {len(self.ids) - 1:,} more" if len(self.ids) > 1 else ""
        return (
            f"The index already has the id {self.ids.tolist()[0]!r:.80}{other_ids}, with other content. "
            "Use new ids, or overwrite the stored rows with replace=True or --replace."
        )


class UnknownIdError(NearkinError, KeyError):
    """An index has no row with this id."""

    __str__ = Exception.__str__  # KeyError.__str__ would quote the message.


class StorageError(NearkinError, OSError):
    """An index directory or a work directory cannot be used as requested."""


class DamagedIndexError(StorageError):
    """An index's files are corrupt or missing."""

    def __str__(self) -> str:
        problem = self.args[0] if self.args else "a segment has invalid offsets"
        return f"The index is damaged: {problem}. Restore it from a backup, or rebuild it."


class LockedIndexError(StorageError):
    """Another writer has the index open."""


class MissingExtraError(NearkinError, ImportError):
    """A feature needs an optional dependency that is not installed."""


class TooManyPairsError(NearkinError, ValueError):
    """A job would return more than `max_pairs` pairs.

    Args:
        max_pairs: The limit that was exceeded.
        advice: Replaces JOIN_ADVICE in the message.

    Attributes:
        max_pairs: The limit that was exceeded.
    """

    JOIN_ADVICE = (
        "n similar rows make n x (n - 1) / 2 of them. Use dedup or cluster, which never list pairs, or raise max_pairs."
    )

    def __init__(self, max_pairs: int, advice: str | None = None) -> None:
        super().__init__(max_pairs, advice)
        self.max_pairs = max_pairs

    def __str__(self) -> str:
        _, advice = self.args
        suffix = f". {advice}" if advice else f": {self.JOIN_ADVICE}"
        return f"The result has more than {self.max_pairs:,} pairs{suffix}"
