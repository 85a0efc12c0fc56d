"""Encoded rows that are to be added to an index, or used as queries."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from nearkin.options import Options
from nearkin.records.frequencies import DocumentFrequencies
from nearkin.records.ragged_array import RaggedArray
from nearkin.segments.ids import Ids
from nearkin.types import Array


@dataclass(frozen=True)
class EncodedBatch:
    """A batch of encoded rows.

    Attributes:
        records: The records. Sets are packed.
        is_text: Whether the rows are texts, or None if all are null.
        word_counts: The number of words in each non-empty text.
        options: The options that the rows were encoded with.
        backend_name: The backend that encoded them.
        keys: The hash keys of sets, with a row for each table, if they have been computed.
        frequencies: The source of the records' TF-IDF weights, if they have any.
    """

    records: RaggedArray
    is_text: bool | None
    word_counts: Array
    options: Options
    backend_name: str
    keys: Array | None = None
    frequencies: DocumentFrequencies | None = None

    def __len__(self) -> int:
        return len(self.records)

    def take_rows(self, row_indices: Array) -> EncodedBatch:
        """Return a batch with copies of the records and the keys at `row_indices`. `word_counts` is unchanged."""
        keys = None if self.keys is None else self.keys[:, row_indices].copy()
        return replace(self, records=self.records[row_indices].copy_packed(), keys=keys)


class NewRows(NamedTuple):
    """Rows to append to an index.

    Attributes:
        batch: The records.
        ids: The id of each record.
        batch_digests: The digest of the `add_new` call that each record came in, or one digest for all. 0 is `add`.
    """

    batch: EncodedBatch
    ids: Ids
    batch_digests: int | Array
