"""Document frequencies of tokens, and the TF-IDF weights computed from them."""

import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nearkin.kernels.inverted.frequencies import (
    IDF_TABLE_SIZE,
    TokenCountTable,
    add_counts,
    apply_idf_weights,
    count_document_frequencies,
    fill_idf_table,
)
from nearkin.records.token_vectors import SortedTokenVectors
from nearkin.types import Array

COUNT_CHUNK_WORDS = 1 << 17  # counted per kernel call; the table needs capacity for all of these tokens to be new


@dataclass(frozen=True, eq=False)
class DocumentFrequencies:
    """The number of rows in which each token occurs.

    Attributes:
        table: A hash table from token to row count, in which a count of 0 marks an empty slot.
        row_count: The number of rows counted, including empty ones.
    """

    table: TokenCountTable
    row_count: int

    @classmethod
    def from_batches(cls, batches: Iterable[SortedTokenVectors]) -> DocumentFrequencies:
        """Count the tokens in all rows of `batches`."""
        table = _create_table(0)
        distinct_count = 0
        row_count = 0
        for batch in batches:
            for row_slice in batch.split_chunks(COUNT_CHUNK_WORDS):
                chunk = batch[row_slice]
                if 3 * (distinct_count + chunk.token_count) > 2 * len(table.counts):  # the load factor could exceed 2/3
                    table = _create_table(2 * distinct_count + chunk.token_count, table)
                distinct_count += count_document_frequencies(*chunk.arrays, table)
                row_count += len(chunk)
        return cls(table, row_count)

    @classmethod
    def from_counts(cls, tokens: Array, counts: Array, row_count: int) -> DocumentFrequencies:
        """Build the table in which `tokens[i]` occurs in `counts[i]` of `row_count` rows."""
        return cls(_create_table(len(tokens), TokenCountTable(tokens, counts)), row_count)

    @property
    def serialized_arrays(self) -> list[Array]:
        """The stored form: `[row_count]`, the tokens in ascending order, and the count of each."""
        is_occupied = self.table.counts > 0
        tokens = self.table.tokens[is_occupied]
        counts = self.table.counts[is_occupied]
        order = np.argsort(tokens)
        return [np.array([self.row_count], np.uint64), tokens[order], counts[order]]

    @functools.cached_property
    def digest(self) -> str:
        """The SHA-256 of `serialized_arrays`, in hex."""
        return hashlib.sha256(b"".join(array.data for array in self.serialized_arrays)).hexdigest()

    def apply_idf(self, vectors: SortedTokenVectors) -> None:
        """Convert the term counts of `vectors` to TF-IDF weights, in place."""
        apply_idf_weights(*vectors.arrays, self.table, self.row_count, self._idf_table)

    @functools.cached_property
    def _idf_table(self) -> Array:
        """The inverse document frequency for each document frequency below `IDF_TABLE_SIZE`."""
        idf_table = np.empty(min(self.row_count + 1, IDF_TABLE_SIZE))
        fill_idf_table(self.row_count, idf_table)
        return idf_table


def _create_table(capacity: int, initial_counts: TokenCountTable | None = None) -> TokenCountTable:
    """Create a hash table for `capacity` tokens at a load factor below 2/3, and insert `initial_counts`."""
    slot_count = 2 << (3 * capacity // 4 + 1).bit_length()
    table = TokenCountTable(np.zeros(slot_count, np.uint64), np.zeros(slot_count, np.uint32))
    if initial_counts is not None:
        add_counts(initial_counts, table)
    return table
