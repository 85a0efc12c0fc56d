"""Encoding of batches of texts or token lists as token sets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nearkin.errors import RowError
from nearkin.options import Shingling
from nearkin.records.arrow import is_string
from nearkin.records.columns import iterate_batches, make_mixed_rows_error
from nearkin.records.nested import is_list
from nearkin.records.sets import TokenSets
from nearkin.records.text import encode_texts
from nearkin.records.tokens import encode_token_lists
from nearkin.types import Array


@dataclass
class RecordTypeChecker:
    """Checks that the rows to be compared are all texts or all token sets, whose hashes are unrelated.

    Attributes:
        is_text: Whether the rows so far are texts, or None before the first non-null row.
    """

    is_text: bool | None = None

    def check_batches(self, batches: Iterable[pa.Array]) -> Iterator[pa.Array]:
        """Yield each of `batches` after passing it to `check_batch`."""
        first_row = 0
        for batch in batches:
            self.check_batch(batch, first_row)
            yield batch
            first_row += len(batch)

    def check_batch(self, batch: pa.Array, first_row: int) -> None:
        """Raise RowTypeError if `batch`, which starts at `first_row`, differs in record type from earlier batches."""
        if batch.null_count < len(batch):
            if self.is_text not in (None, is_string(batch.type)):
                raise make_mixed_rows_error(first_row + batch.is_valid().index(True).as_py())
            self.is_text = is_string(batch.type)


def iterate_set_batches(data: object) -> Iterator[pa.Array]:
    """Iterate over `data` in Arrow batches that are all texts or all token lists."""
    return RecordTypeChecker().check_batches(iterate_batches(data))


def encode_batch(batch: pa.Array, shingling: Shingling, *, distinct: bool = True) -> tuple[TokenSets, Array]:
    """Encode a batch as token sets.

    Args:
        batch: Texts, token lists or nulls.
        shingling: How texts are normalized and tokenized.
        distinct: Whether to remove duplicate tokens. False is faster, where duplicates do not affect the result.

    Returns:
        The packed sets, and the number of words in each text. The latter is empty unless the rows are texts.
    """
    if is_string(batch.type):
        return encode_texts(batch, shingling.shingle, shingling.normalize, distinct=distinct)
    if is_list(batch.type):
        sets = encode_token_lists(batch, distinct=distinct)
    else:
        sets = TokenSets.from_sizes(np.empty(0, np.uint64), np.zeros(len(batch), np.int32))
    return sets, np.empty(0, np.int32)


def encode_nonempty_sets(batch: pa.Array, shingling: Shingling, *, distinct: bool = True) -> TokenSets:
    """Return the sets that `encode_batch` computes for `batch`, with duplicate tokens removed only if `distinct`.

    Raises:
        RowError: A set is empty.
    """
    sets, _ = encode_batch(batch, shingling, distinct=distinct)
    if not sets.sizes.all():
        raise RowError(int(sets.sizes.argmin()), "is an empty set, whose similarity is undefined. Remove it.")
    return sets
