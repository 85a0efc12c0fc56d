"""Printable texts of rows, collected from batches as they are streamed."""

from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.records.arrow import is_string
from nearkin.records.chats import format_chat
from nearkin.records.nested import is_list
from nearkin.records.ragged_array import sort_unique
from nearkin.types import Array

TRUNCATION_THRESHOLD_BYTES = 1 << 26  # From this buffer size on, only a prefix of each row is stored.
MAX_BUFFER_BYTES = 1 << 27  # From this buffer size on, no more rows are stored.
TEXT_PREFIX_BYTES = 96
LIST_PREFIX_LENGTH = 8
MAX_TEXT_LENGTH = 200_000  # characters
MAX_SHOWN_COMPONENTS = 20  # of a vector


class PreviewBuffer:
    """Stores the rows of a table up to a size limit, for a summary that selects its examples after the job.

    Attributes:
        is_enabled: Whether further batches are stored.
    """

    def __init__(self, *, enabled: bool) -> None:
        self.is_enabled = enabled
        self._batches: list[Any] = []
        self._byte_count = 0

    def add_batch(self, batch: Any) -> None:
        """Store `batch`, the next rows of the table, as far as the size limits allow."""
        if self.is_enabled and isinstance(batch, np.ndarray):  # A matrix is memory-mapped, so it is not counted.
            self._batches.append(batch)
        elif self.is_enabled and self._byte_count < MAX_BUFFER_BYTES:
            if self._byte_count + batch.nbytes >= TRUNCATION_THRESHOLD_BYTES:
                batch = _truncate_rows(batch)
            self._batches.append(batch)
            self._byte_count += batch.nbytes
        else:
            self.is_enabled = False

    def get_text(self, row: int) -> str:
        """Return the printable text of `row`, or an ellipsis if it was not stored."""
        for batch in self._batches:
            if row < len(batch):
                return _format_row(batch, row)
            row -= len(batch)
        return "…"


class SelectedRowTexts:
    """Stores the texts of the rows `row_indices`, regardless of the table's size. It can replace a `PreviewBuffer`."""

    is_enabled = True

    def __init__(self, row_indices: Array) -> None:
        self._row_indices = sort_unique(row_indices)
        self._batch_offset = 0
        self._text_by_row: dict[int, str] = {}

    def add_batch(self, batch: Any) -> None:
        """Store the selected rows of `batch`, which has the next rows of the table."""
        start, stop = self._row_indices.searchsorted([self._batch_offset, self._batch_offset + len(batch)])
        for row in self._row_indices[start:stop].tolist():
            self._text_by_row[row] = _format_row(batch, row - self._batch_offset)
        self._batch_offset += len(batch)

    def get_text(self, row: int) -> str:
        """Return the printable text of `row`, which must be one of the selected rows."""
        return self._text_by_row[row]


def make_printable(text: str) -> str:
    """Return `text` on one line, with whitespace collapsed and non-printable characters removed."""
    return "".join(filter(str.isprintable, " ".join(text.split())))


def _format_row(batch: Any, row: int) -> str:
    """Return the element `row` of `batch`, an Arrow array or a matrix, as printable text."""
    value = batch[row].tolist() if isinstance(batch, np.ndarray) else batch[row].as_py()
    match value:
        case None:
            text = ""
        case bytes():
            text = value.decode(errors="ignore")
        case list([float(), *_]):
            text = f"[{', '.join(f'{number:.3g}' for number in value[:MAX_SHOWN_COMPONENTS])}]"
        case list([dict(), *_]):
            text = format_chat(value, row)
        case _:
            text = str(value)
    return make_printable(text[:MAX_TEXT_LENGTH])


def _truncate_rows(batch: pa.Array) -> pa.Array:
    """Return a prefix of each text, list or map in `batch`. Return other types unchanged."""
    import pyarrow.compute as pc

    if is_string(batch.type):
        return pc.binary_slice(batch.cast(pa.large_binary()), 0, TEXT_PREFIX_BYTES)
    if pa.types.is_map(batch.type):
        batch = batch.view(pa.list_(batch.type.field(0)))
    if is_list(batch.type):
        return pc.list_slice(batch.cast(pa.large_list(batch.type.value_type)), 0, LIST_PREFIX_LENGTH)
    return batch
