"""Document frequencies of tokens, and inverse document frequency (IDF) weighting."""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from nearkin.kernels.inverted.formulas import COSINE
from nearkin.kernels.inverted.scoring import write_total
from nearkin.kernels.jit.decorators import helper, kernel
from nearkin.kernels.jit.intrinsics import bit_length
from nearkin.types import Array, Scalar

IDF_TABLE_SIZE = 1 << 16  # the IDF of a smaller count is precomputed


class TokenCountTable(NamedTuple):
    """A hash table from token to count, with linear probing. Its size is a power of two.

    Attributes:
        tokens: The token in each slot.
        counts: The count in each slot. 0 marks an empty slot.
    """

    tokens: Array
    counts: Array


@helper
def find_token_slot(table: TokenCountTable, token: Scalar) -> Scalar:
    """Return the slot of `table` that holds `token`, or the empty slot where it would be inserted."""
    slot = token >> uint64(65 - bit_length(table.counts.size))
    while table.tokens[slot] != token and table.counts[slot]:
        slot = (slot + uint64(1)) & uint64(table.counts.size - 1)
    return slot


@helper
def add_count(table: TokenCountTable, token: Scalar, count: Scalar) -> Scalar:
    """Add `count` to that of `token`. Return 1 if the token is new, and else 0."""
    slot = find_token_slot(table, token)
    is_new = table.counts[slot] == 0
    table.tokens[slot] = token
    table.counts[slot] += count
    return int64(is_new)


@kernel
def count_document_frequencies(values: Array, starts: Array, sizes: Array, table: TokenCountTable) -> Scalar:
    """Count the tokens of some weighted records in `table`, which must have the capacity. Return how many are new."""
    new_token_count = int64(0)
    for row in range(sizes.size):
        for token in values[starts[row] : starts[row] + (sizes[row] >> 1)]:
            new_token_count += add_count(table, token, 1)
    return new_token_count


@kernel
def add_counts(source: TokenCountTable, target: TokenCountTable) -> None:
    """Add every count of `source` to `target`, which must have the capacity."""
    for slot in range(source.counts.size):
        if source.counts[slot]:
            add_count(target, source.tokens[slot], source.counts[slot])


@helper
def compute_idf(document_frequency: Scalar, row_count: Scalar) -> Scalar:
    """Return the smoothed IDF of a token that occurs in `document_frequency` of `row_count` records."""
    return math.log((1 + row_count) / (1 + document_frequency)) + 1


@kernel
def fill_idf_table(row_count: int, idf_table: Array) -> None:
    """Set `idf_table[i]` to the IDF of a token that occurs in i of `row_count` records."""
    for document_frequency in range(idf_table.size):
        idf_table[document_frequency] = compute_idf(document_frequency, row_count)


@kernel
def apply_idf_weights(
    values: Array, starts: Array, sizes: Array, table: TokenCountTable, row_count: int, idf_table: Array
) -> None:
    """Multiply each weight of some cosine records by its token's IDF, in place, and update their totals."""
    for row in range(sizes.size):
        record = values[starts[row] : starts[row] + sizes[row]]
        token_count = int64(sizes[row] >> 1)
        weights = record[token_count:].view(np.float64)
        for i in range(token_count):
            count = table.counts[find_token_slot(table, record[uint64(i)])]
            weights[uint64(i)] *= idf_table[uint64(count)] if count < idf_table.size else compute_idf(count, row_count)
        if token_count:
            write_total(COSINE, record)
