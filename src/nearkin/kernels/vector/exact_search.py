"""Exhaustive search of a segment. Approximate sums (see `panels`) select the pairs that are scored exactly.

Each kernel compares some queries with the rows of `stored` from `row_start` to `row_stop`, and passes the matches to
`collector`.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float32, float64, int64, uint64

from nearkin.kernels.common.hashing import mix_uint64
from nearkin.kernels.common.overloads import score_pair
from nearkin.kernels.common.pairs import CsrLists
from nearkin.kernels.common.sets import compute_table_bits, find_slot
from nearkin.kernels.common.top_k import QueryBatch, StoredRecords, TopKCollector, collect_match, is_collectable
from nearkin.kernels.jit.decorators import helper, kernel
from nearkin.kernels.jit.float_intrinsics import mask_lanes_at_least
from nearkin.kernels.jit.intrinsics import count_set_bits, count_trailing_zeros
from nearkin.kernels.vector.bit_slices import WORD_BITS
from nearkin.kernels.vector.panels import AffineTransform, compute_block_sums, compute_min_sum, transform_rows
from nearkin.kernels.vector.scoring import VectorScorer, compute_sparse_squared_norm, score_to_radius
from nearkin.types import Array, Scalar


class QueryColumns(NamedTuple):
    """The queries that form the columns of the matrix of sums.

    Attributes:
        query_indices: By column, the index of its query in the batch.
        norms: By column, the query's distance from the transform's center.
        min_sums: By column, the query's term of the minimum sum of a match. Its size is a multiple of 64.
        scale: The transform's scale.
        relative_error: The maximum relative error of a sum.
    """

    query_indices: Array
    norms: Array
    min_sums: Array
    scale: float
    relative_error: float


@helper
def update_min_sum(columns: QueryColumns, column: Scalar, kernel_code: Scalar, collector: TopKCollector) -> None:
    """Set `columns.min_sums[column]` from the minimum score that `collector` now accepts for that query."""
    radius = score_to_radius(kernel_code, collector.min_scores[columns.query_indices[column]]) * columns.scale
    norm = columns.norms[column] * columns.scale
    columns.min_sums[column] = compute_min_sum(kernel_code, norm, radius, columns.relative_error)


@helper
def score_passing_columns(
    stored: StoredRecords,
    row: Scalar,
    norm: Scalar,
    sums: Array,
    queries: QueryBatch,
    columns: QueryColumns,
    scorer: VectorScorer,
    collector: TopKCollector,
) -> None:
    """Score the stored `row` against each query whose element of `sums` reaches the minimum sum of a match."""
    record = stored.values[stored.starts[row] : stored.starts[row] + stored.sizes[row]]
    is_loaded = int64(0)
    row_min_sum = compute_min_sum(scorer.kernel_code, norm * columns.scale, 0.0, columns.relative_error)
    for first_column in range(0, columns.min_sums.size, WORD_BITS):
        passing_mask = mask_lanes_at_least(sums, first_column, columns.min_sums, first_column, row_min_sum)
        while passing_mask:
            column = first_column + count_trailing_zeros(passing_mask)
            passing_mask &= passing_mask - np.uint64(1)
            if column < columns.query_indices.size and is_collectable(
                collector, columns.query_indices[column], stored, row
            ):
                query_index = columns.query_indices[column]
                query_start = queries.starts[query_index]
                query = queries.values[query_start : query_start + queries.sizes[query_index]]
                score, is_loaded = score_pair(scorer, record, query, is_loaded)
                collect_match(collector, query_index, stored.first_position + row, score)
                update_min_sum(columns, column, scorer.kernel_code, collector)


@kernel
def search_dense_rows(
    stored: StoredRecords,
    row_start: int,
    row_stop: int,
    queries: QueryBatch,
    columns: QueryColumns,
    scorer: VectorScorer,
    transform: AffineTransform,
    panels: Array,
    transformed_rows: Array,
    norms: Array,
    sums: Array,
    collector: TopKCollector,
) -> None:
    """Search dense vectors for the queries that are packed in `panels`.

    `transformed_rows`, `norms` and `sums` are scratch for a whole number of row blocks.
    """
    stride = columns.min_sums.size
    for column in range(columns.query_indices.size):
        update_min_sum(columns, column, scorer.kernel_code, collector)
    for start in range(row_start, row_stop, norms.size):
        sizes = stored.sizes[start : min(start + norms.size, row_stop)]
        transform_rows(stored.values, stored.starts[start:], sizes, scorer, transform, transformed_rows, norms)
        compute_block_sums(transformed_rows, sizes.size, panels, scorer.kernel_code, sums, stride)
        for i in range(sizes.size):
            score_passing_columns(stored, start + i, norms[i], sums[i * stride :], queries, columns, scorer, collector)


@kernel
def search_sparse_rows(
    stored: StoredRecords,
    row_start: int,
    row_stop: int,
    queries: QueryBatch,
    columns: QueryColumns,
    scorer: VectorScorer,
    vocabulary: Array,
    hash_table: Array,
    postings: CsrLists,
    weights: Array,
    sums: Array,
    collector: TopKCollector,
) -> None:
    """Search sparse vectors through an inverted index of the queries.

    `hash_table` gives a token's index in `vocabulary` plus 1, or 0 if no query has it. `postings` lists the columns
    that have each token, and `weights` has their values. `sums` is scratch, by column.
    """
    table_bits = compute_table_bits(vocabulary.size)
    for column in range(columns.query_indices.size):
        update_min_sum(columns, column, scorer.kernel_code, collector)
    for row in range(row_start, row_stop):
        record = stored.values[stored.starts[row] : stored.starts[row] + stored.sizes[row]]
        values = record.view(np.float64)
        inverse_norm = 1 / math.sqrt(compute_sparse_squared_norm(record))
        for column in range(sums.size):
            sums[column] = 0
        for index in range(0, record.size, 2):
            token_number = int64(hash_table[find_slot(mix_uint64(record[index]), vocabulary, hash_table, table_bits)])
            for posting in range(postings.offsets[max(token_number - 1, 0)], postings.offsets[token_number]):
                sums[postings.items[posting]] += weights[posting] * float32(values[index + 1] * inverse_norm)
        score_passing_columns(stored, row, 1.0, sums, queries, columns, scorer, collector)


@helper
def find_next_code_within(
    stored: StoredRecords, row_start: Scalar, row_stop: Scalar, query: Array, radius: Scalar
) -> tuple[Scalar, Scalar]:
    """Return the first non-empty row within Hamming distance `radius` of `query` and its distance, or (row_stop, 0)."""
    words = stored.values
    starts = stored.starts
    sizes = stored.sizes
    first_word = query[0]
    for row in range(uint64(row_start), uint64(row_stop)):
        if sizes[row] == query.size:
            start = uint64(starts[row])
            distance = int64(count_set_bits(first_word ^ words[start]))
            if distance <= radius:
                for word in range(uint64(1), uint64(query.size)):
                    distance += count_set_bits(query[word] ^ words[start + word])
                if distance <= radius:
                    return int64(row), distance
    return int64(row_stop), int64(0)


@kernel
def search_code_rows(
    stored: StoredRecords,
    row_start: int,
    row_stop: int,
    queries: QueryBatch,
    query_indices: Array,
    collector: TopKCollector,
) -> None:
    """Search binary codes by Hamming distance for the `queries` at `query_indices`."""
    for query_index in query_indices:
        query = queries.values[queries.starts[query_index] : queries.starts[query_index] + queries.sizes[query_index]]
        row = int64(row_start)
        while row < row_stop:
            radius = int64(min(-collector.min_scores[query_index], WORD_BITS * query.size))
            row, distance = find_next_code_within(stored, row, row_stop, query, radius)
            if row < row_stop and is_collectable(collector, query_index, stored, row):
                collect_match(collector, query_index, stored.first_position + row, -float64(distance))
            row += 1


@kernel
def search_by_scoring(
    stored: StoredRecords,
    row_start: int,
    row_stop: int,
    queries: QueryBatch,
    query_indices: Array,
    scorer: VectorScorer,
    collector: TopKCollector,
) -> None:
    """Score every row for the `queries` at `query_indices`. For a few queries that is cheaper than computing sums."""
    for query_index in query_indices:
        query = queries.values[queries.starts[query_index] : queries.starts[query_index] + queries.sizes[query_index]]
        is_loaded = int64(0)
        for row in range(row_start, row_stop):
            if is_collectable(collector, query_index, stored, row):
                candidate = stored.values[stored.starts[row] : stored.starts[row] + stored.sizes[row]]
                score, is_loaded = score_pair(scorer, query, candidate, is_loaded)
                if score >= collector.min_scores[query_index]:
                    collect_match(collector, query_index, stored.first_position + row, score)
