"""Exact scores of vectors and codes, in float64. A distance is negated, so that a higher score is always better.

A record is a sequence of 64-bit words. A dense vector holds its elements in their input type, and a code holds its
bits. A sparse vector holds a column index and a float64 for each value, sorted by column.

A new measure of dense vectors needs a branch in `score_loaded_query` and in `score_to_radius`.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float64, int64, uint64

from nearkin.kernels.common.hashing import mix_uint64
from nearkin.kernels.common.overloads import prefetch_record, score_pair
from nearkin.kernels.common.scoring import compute_cosine, prefetch_words
from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.kernels.jit.float_intrinsics import (
    FLOAT64,
    sum_absolute_differences,
    sum_products,
    sum_squared_differences,
    widen_row,
)
from nearkin.kernels.jit.intrinsics import count_set_bits
from nearkin.metrics import METRICS, KernelCode
from nearkin.types import Array, Scalar

COSINE = KernelCode.COSINE.value
EUCLIDEAN = KernelCode.EUCLIDEAN.value
MANHATTAN = KernelCode.MANHATTAN.value
HAMMING = KernelCode.HAMMING.value
SPARSE_COSINE = KernelCode.SPARSE_COSINE.value
L1_CODES = tuple(metric.kernel_code.value for metric in METRICS.values() if metric.norm_order == 1)
ANGULAR_CODES = tuple(metric.kernel_code.value for metric in METRICS.values() if metric.is_angular)
UNKNOWN_CODE_MESSAGE = "The vector kernels have no formula for this kernel code."
COSINE_TOLERANCE = 1e-12  # covers the rounding error of a cosine
MAX_PREFETCH_WORDS = 256  # the hardware prefetcher loads the rest of a longer row
POSITION_SALT = 0x9E3779B97F4A7C15


class VectorScorer(NamedTuple):
    """The state for scoring one query against many candidates. Each thread needs its own.

    Attributes:
        kernel_code: The measure's `KernelCode` value.
        dimensions: The number of elements in a dense vector.
        query_element_type: The code of the query's element type.
        candidate_element_type: The code of the candidates' element type.
        query_vector: The loaded query as float64. Its last element is the squared norm.
    """

    kernel_code: int
    dimensions: int
    query_element_type: int
    candidate_element_type: int
    query_vector: Array


@subroutine
def compute_sparse_dot_product(left: Array, right: Array) -> Scalar:
    """Return the dot product of the sparse records `left` and `right`, by merging their columns."""
    left_values = left.view(np.float64)
    right_values = right.view(np.float64)
    total = 0.0
    left_index = uint64(0)
    right_index = uint64(0)
    while left_index < uint64(left.size) and right_index < uint64(right.size):
        left_column = left[left_index]
        right_column = right[right_index]
        if left_column == right_column:
            total += left_values[left_index + uint64(1)] * right_values[right_index + uint64(1)]
        left_index += uint64(2) * uint64(left_column <= right_column)
        right_index += uint64(2) * uint64(right_column <= left_column)
    return total


@helper
def compute_sparse_squared_norm(record: Array) -> Scalar:
    """Return the sum of the squares of the values in a sparse `record`."""
    values = record.view(np.float64)
    total = 0.0
    for index in range(1, record.size, 2):
        total += values[index] * values[index]
    return total


@subroutine
def load_vector(scorer: VectorScorer, record: Array) -> Scalar:
    """Load `record` into `scorer.query_vector`, and return its squared norm. Of a sparse one, only that is stored."""
    vector = scorer.query_vector
    if scorer.kernel_code == SPARSE_COSINE:
        vector[-1] = compute_sparse_squared_norm(record)
    else:
        widen_row(record, scorer.query_element_type, scorer.dimensions, vector)
        vector[-1] = sum_products(vector, FLOAT64, scorer.dimensions, vector)[0]
    return vector[-1]


@subroutine
def score_loaded_query(scorer: VectorScorer, query: Array, candidate: Array) -> Scalar:
    """Return the score of `candidate` against `query`, which `load_vector` must have loaded."""
    element_type = scorer.candidate_element_type
    if scorer.kernel_code == EUCLIDEAN:
        return -math.sqrt(sum_squared_differences(candidate, element_type, scorer.dimensions, scorer.query_vector)[0])
    if scorer.kernel_code == MANHATTAN:
        return -sum_absolute_differences(candidate, element_type, scorer.dimensions, scorer.query_vector)[0]
    if scorer.kernel_code == COSINE:
        dot_product, squared_norm = sum_products(candidate, element_type, scorer.dimensions, scorer.query_vector)
    elif scorer.kernel_code == SPARSE_COSINE:
        dot_product = compute_sparse_dot_product(query, candidate)
        squared_norm = compute_sparse_squared_norm(candidate)
    else:
        raise ValueError(UNKNOWN_CODE_MESSAGE)
    return compute_cosine(dot_product, squared_norm, scorer.query_vector[-1])


@score_pair.register(VectorScorer)
def score_vectors(scorer: VectorScorer, query: Array, candidate: Array, is_loaded: Scalar) -> tuple[Scalar, Scalar]:
    """Return the score of `query` and `candidate`, and 1 as the `is_loaded` of the query's next call."""
    if scorer.kernel_code != HAMMING:
        if not is_loaded:
            load_vector(scorer, query)
        return score_loaded_query(scorer, query, candidate), int64(1)
    distance = int64(64 * abs(query.size - candidate.size))  # every bit of a missing word differs
    for i in range(min(query.size, candidate.size)):
        distance += count_set_bits(query[i] ^ candidate[i])
    return -float64(distance), int64(1)


@prefetch_record.register(VectorScorer)
def prefetch_vector(scorer: VectorScorer, values: Array, starts: Array, sizes: Array, row: Scalar) -> None:
    """Prefetch the start of the record at `row`."""
    prefetch_words(values, starts[row], min(int(sizes[row]), MAX_PREFETCH_WORDS))


@helper
def score_to_radius(kernel_code: Scalar, min_score: Scalar) -> Scalar:
    """Return the maximum distance of a pair that scores at least `min_score`. For cosine it is between unit vectors."""
    if kernel_code in (COSINE, SPARSE_COSINE):
        return math.sqrt(2 - 2 * min_score + COSINE_TOLERANCE)
    if kernel_code in (EUCLIDEAN, MANHATTAN, HAMMING):
        return -min_score
    raise ValueError(UNKNOWN_CODE_MESSAGE)


@kernel
def compute_squared_norms(
    values: Array, starts: Array, sizes: Array, scorer: VectorScorer, squared_norms: Array
) -> None:
    """Write the squared L2 norm of each record to `squared_norms`. That of an empty record is 0."""
    for row in range(sizes.size):
        squared_norms[row] = load_vector(scorer, values[starts[row] : starts[row] + sizes[row]]) if sizes[row] else 0


@kernel
def fingerprint_vectors(values: Array, starts: Array, sizes: Array, keys: Array) -> None:
    """Write a 32-bit hash of each record to `keys`. Each word is salted by position, and its halves are multiplied."""
    low_half_mask = uint64(0xFFFFFFFF)
    for row in range(sizes.size):
        record = values[starts[row] : starts[row] + sizes[row]]
        total = uint64(0)
        for i in range(record.size):
            salted = record[i] + uint64(i + 1) * uint64(POSITION_SALT)
            total += (salted & low_half_mask) * (salted >> uint64(32)) + salted
        keys[row] = mix_uint64(total)


@kernel
def score_sample(
    values: Array, starts: Array, sizes: Array, scorer: VectorScorer, reference_count: int, scores: Array
) -> Scalar:
    """Write to `scores` the score of each of the first `reference_count` records with each of the remaining ones.

    Returns:
        The number of scores. If `reference_count` is 0, all pairs of records are scored.
    """
    score_count = int64(0)
    for row in range(reference_count, sizes.size):
        query = values[starts[row] : starts[row] + sizes[row]]
        is_loaded = int64(0)
        for other_row in range(reference_count or row):
            candidate = values[starts[other_row] : starts[other_row] + sizes[other_row]]
            scores[score_count], is_loaded = score_pair(scorer, query, candidate, is_loaded)
            score_count += 1
    return score_count
