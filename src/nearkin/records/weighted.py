"""The parser of weighted token sets, which are also sparse vectors."""

import array
import itertools
import numbers
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.errors import RowError, RowTypeError, offset_row_errors
from nearkin.kernels.common.sets import compute_table_capacity, merge_duplicate_tokens
from nearkin.options import Shingling
from nearkin.records.arrow import get_list_lengths, to_arrow, to_numpy
from nearkin.records.columns import (
    COLUMN_HINT,
    BatchStream,
    compute_batch_row_count,
    convert_csr_to_token_lists,
    convert_token_lists,
    iterate_batches,
    read_arrow_chunks,
    to_canonical_csr,
)
from nearkin.records.dense_matrices import NOT_FINITE_MESSAGE
from nearkin.records.forms import detect_form
from nearkin.records.iterables import is_missing, iterate_once
from nearkin.records.ragged_array import compute_offsets
from nearkin.records.set_batches import RecordTypeChecker, encode_batch
from nearkin.records.sets import TokenSets
from nearkin.records.tokens import locate_row
from nearkin.records.vector_batches import to_dense_matrix
from nearkin.types import Array

MAPPINGS_PER_BATCH = 1024
# Nominal sizes that set the number of rows in a batch.
BYTES_PER_SPARSE_ENTRY = 64
MAP_SIZE_FACTOR = 4  # multiplies the size of an Arrow map array
NOT_WEIGHTS_MESSAGE = "is not {token: number}."


@dataclass(frozen=True)
class WeightedBatch:
    """A batch of records whose tokens have weights.

    Attributes:
        rows: Texts or token lists.
        weights: A weight for each token of the flattened `rows`. If it is None, each occurrence has weight 1.
    """

    rows: pa.Array
    weights: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def merge_duplicate_tokens(self, shingling: Shingling) -> tuple[TokenSets, Array, Array]:
        """Encode the rows, tokenizing texts by `shingling`, and sum the weights of each row's equal tokens.

        Returns:
            The packed sets, the total weight of each of their tokens, and for texts the number of words in each.

        Raises:
            RowError: A row is invalid, or has a weight that is not finite.
        """
        multisets, word_counts = encode_batch(self.rows, shingling, distinct=False)
        tokens = multisets.tokens
        sizes = multisets.sizes
        if self.weights is None:
            weights = np.ones(len(tokens))
        else:
            weights = self.weights.astype(np.float64)
            is_finite = np.isfinite(weights)
            if not is_finite.all():
                raise RowError(locate_row(int(is_finite.argmin()), sizes), NOT_FINITE_MESSAGE)
        hash_table = np.empty(compute_table_capacity(multisets.max_row_size), np.uint32)
        token_count = merge_duplicate_tokens(tokens, weights, sizes, hash_table)  # compacts all three in place
        return TokenSets.from_sizes(tokens[:token_count], sizes), weights[:token_count], word_counts

    def encode(self, shingling: Shingling) -> tuple[TokenSets, Array]:
        """Return the sets and weights of `merge_duplicate_tokens(shingling)`. Raise RowError if a set is empty."""
        sets, weights, _ = self.merge_duplicate_tokens(shingling)
        if not sets.sizes.all():
            problem = "is an empty set or a zero vector, whose similarity is undefined. Remove it."
            raise RowError(int(sets.sizes.argmin()), problem)
        return sets, weights


def check_nonnegative_weights(sets: TokenSets, weights: Array) -> None:
    """Raise RowError if any of `weights`, which correspond to the tokens of the packed `sets`, is negative."""
    if weights.min(initial=0) < 0:
        raise RowError(
            locate_row(int(weights.argmin()), sets.sizes), "has a negative weight. Weights must be 0 or more."
        )


def iterate_weighted_batches(data: Any, type_checker: RecordTypeChecker | None = None) -> Iterator[WeightedBatch]:
    """Parse weighted records in batches.

    Args:
        data: A matrix, `{token: weight}` rows, or texts or token lists, whose weights are their token counts.
        type_checker: Holds the record type of earlier input, which `data` must match.

    Yields:
        The batches, in order.
    """
    type_checker = type_checker or RecordTypeChecker()
    first_row = 0
    for batch in _iterate_unchecked_batches(data):
        type_checker.check_batch(batch.rows, first_row)
        yield batch
        first_row += len(batch)


def _iterate_unchecked_batches(data: Any) -> Iterator[WeightedBatch]:
    """Iterate over `data` in batches, with the parser for its type."""
    if isinstance(data, BatchStream):
        return itertools.chain.from_iterable(map(_iterate_unchecked_batches, data.batches))
    if isinstance(data, np.ndarray) and data.ndim == 2:
        from scipy import sparse

        data = sparse.csr_array(to_dense_matrix(data).astype(np.float64))
    if hasattr(data, "tocsr"):
        return _iterate_csr_batches(to_canonical_csr(data))
    form, data = detect_form(data)
    if form != "weights":
        return map(WeightedBatch, iterate_batches(data))
    chunks = read_arrow_chunks(data)
    return _iterate_mapping_batches(iterate_once(data)) if chunks is None else _iterate_arrow_map_batches(chunks)


def _iterate_csr_batches(matrix: Any) -> Iterator[WeightedBatch]:
    """Yield the rows of the canonical CSR `matrix` in batches whose tokens are column indices."""
    row_count = matrix.shape[0]
    batch_row_count = compute_batch_row_count(row_count, BYTES_PER_SPARSE_ENTRY * matrix.nnz)
    for start in range(0, row_count, batch_row_count):
        submatrix = matrix[start : start + batch_row_count]
        yield WeightedBatch(convert_csr_to_token_lists(submatrix), submatrix.data)


def _iterate_arrow_map_batches(chunks: list[pa.Array]) -> Iterator[WeightedBatch]:
    """Yield the rows of `chunks`, which are Arrow maps from token to weight, in batches."""
    for chunk in chunks:
        batch_row_count = compute_batch_row_count(len(chunk), MAP_SIZE_FACTOR * chunk.nbytes)
        for start in range(0, len(chunk), batch_row_count):
            yield _convert_arrow_maps(chunk[start : start + batch_row_count])


def _convert_arrow_maps(maps: pa.MapArray) -> WeightedBatch:
    """Split `maps` into token lists and weights, with NaN for a null. Raise RowTypeError for non-numeric values."""
    if not (pa.types.is_integer(maps.type.item_type) or pa.types.is_floating(maps.type.item_type)):
        raise RowTypeError(0, NOT_WEIGHTS_MESSAGE)
    entries = maps.view(pa.list_(maps.type.field(0)))  # Arrow's list functions do not accept maps
    tokens, weights = entries.flatten().flatten()
    lists = pa.LargeListArray.from_arrays(to_arrow(compute_offsets(get_list_lengths(entries))), tokens)
    return WeightedBatch(lists, to_numpy(weights.cast(pa.float64(), safe=False).fill_null(np.nan)))


def _iterate_mapping_batches(rows: Iterator[Any]) -> Iterator[WeightedBatch]:
    """Yield the `{token: weight}` `rows` in batches. Raise RowTypeError for any other row that is not missing."""
    for first_row in itertools.count(0, MAPPINGS_PER_BATCH):
        mappings: list[Any] = [{} if is_missing(row) else row for row in itertools.islice(rows, MAPPINGS_PER_BATCH)]
        if not mappings:
            return
        with offset_row_errors(first_row):
            weights_by_row = map(operator.methodcaller("values"), mappings)
            try:
                weights = array.array("d", itertools.chain.from_iterable(weights_by_row))
            except AttributeError, TypeError:
                row_index = next(index for index, row in enumerate(mappings) if not _is_weight_mapping(row))
                raise RowTypeError(row_index, f"{NOT_WEIGHTS_MESSAGE} {COLUMN_HINT}") from None
            batch = WeightedBatch(convert_token_lists(mappings), np.asarray(weights))
        yield batch


def _is_weight_mapping(row: Any) -> bool:
    """Return whether `row` is a mapping whose values are all real numbers."""
    return isinstance(row, Mapping) and all(isinstance(weight, numbers.Real) for weight in row.values())
