"""Sorted token vectors: sets sorted by token, so that a small one is scored against a large one in a few steps.

An unweighted record holds only its tokens. A weighted one holds its tokens, then a float64 weight for each, and then
its *total*: the sum of the weights or, for cosine, of their squares.
"""

from typing import NamedTuple

import numpy as np
from numba import float64, int64, uint64

from nearkin.kernels.common.galloping import gallop_forward
from nearkin.kernels.common.overloads import prefetch_record, score_pair
from nearkin.kernels.common.scoring import prefetch_words
from nearkin.kernels.inverted.formulas import compute_score, compute_token_overlap, is_weighted
from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.kernels.jit.intrinsics import bit_length
from nearkin.types import Array, Scalar

GALLOPING_SIZE_RATIO = 8  # above this ratio of token counts, galloping search is faster than a linear merge
MAX_PREFETCH_WORDS = 128


class TokenVectorScorer(NamedTuple):
    """Selects the kernels that score sorted token vectors.

    Attributes:
        kernel_code: The measure's `KernelCode` value.
    """

    kernel_code: int


@helper
def count_record_tokens(kernel_code: Scalar, word_count: Scalar) -> Scalar:
    """Return the number of tokens in a record of `word_count` 64-bit words."""
    return int64(word_count) >> int64(is_weighted(kernel_code))


@helper
def get_record_total(kernel_code: Scalar, record: Array) -> Scalar:
    """Return the total of `record`. Without weights it is the number of tokens."""
    if is_weighted(kernel_code) and record.size:
        return record.view(np.float64)[record.size - 1]
    return float64(record.size)


@helper
def get_token_weight(kernel_code: Scalar, record: Array, index: Scalar) -> Scalar:
    """Return the weight of the token at `index` in `record`, or 1 if the measure has no weights."""
    return record.view(np.float64)[uint64(record.size >> 1) + uint64(index)] if is_weighted(kernel_code) else 1.0


@subroutine
def compute_overlap(kernel_code: Scalar, small: Array, large: Array) -> Scalar:
    """Return the sum of `compute_token_overlap` over the tokens that the records `small` and `large` share."""
    small_size = uint64(count_record_tokens(kernel_code, small.size))
    large_size = uint64(count_record_tokens(kernel_code, large.size))
    overlap = 0.0
    small_index = uint64(0)
    large_index = uint64(0)
    uses_galloping = large_size > GALLOPING_SIZE_RATIO * small_size
    while small_index < small_size and large_index < large_size:
        small_token = small[small_index]
        large_token = large[large_index]
        if small_token == large_token:
            small_weight = get_token_weight(kernel_code, small, small_index)
            large_weight = get_token_weight(kernel_code, large, large_index)
            overlap += compute_token_overlap(kernel_code, small_weight, large_weight)
        small_index += uint64(small_token <= large_token)
        large_index += uint64(large_token <= small_token)
        if uses_galloping and small_index < small_size:
            large_index = uint64(gallop_forward(large, large_index, large_size, small[small_index]))
    return overlap


@score_pair.register(TokenVectorScorer)
def score_token_vectors(
    scorer: TokenVectorScorer, query: Array, candidate: Array, is_loaded: Scalar
) -> tuple[Scalar, Scalar]:
    """Return the score of `query` and `candidate`, and `is_loaded` unchanged."""
    kernel_code = scorer.kernel_code
    if query.size < candidate.size:
        overlap = compute_overlap(kernel_code, query, candidate)
    else:
        overlap = compute_overlap(kernel_code, candidate, query)
    query_total = get_record_total(kernel_code, query)
    candidate_total = get_record_total(kernel_code, candidate)
    return compute_score(kernel_code, overlap, query_total, candidate_total), is_loaded


@prefetch_record.register(TokenVectorScorer)
def prefetch_token_vector(scorer: TokenVectorScorer, values: Array, starts: Array, sizes: Array, row: Scalar) -> None:
    """Prefetch the start of the record at `row`."""
    prefetch_words(values, starts[row], min(int(sizes[row]), MAX_PREFETCH_WORDS))


@subroutine
def argsort_tokens(tokens: Array, bin_offsets: Array, order: Array) -> None:
    """Write to `order` the indices that sort `tokens`. `bin_offsets` is scratch.

    Tokens are uniformly distributed, so a counting sort by their top bits leaves little work to an insertion sort.
    """
    shift = uint64(63 - bit_length(tokens.size))
    bin_count = 2 << bit_length(tokens.size)
    bin_offsets[: bin_count + 1] = 0
    for token in tokens:
        bin_offsets[(token >> shift) + uint64(1)] += 1
    offset = int64(0)
    for i in range(bin_count):
        offset += bin_offsets[uint64(i)]
        bin_offsets[uint64(i)] = offset
    for i in range(tokens.size):
        bin_index = tokens[uint64(i)] >> shift
        order[uint64(bin_offsets[bin_index])] = i
        bin_offsets[bin_index] += 1

    for i in range(1, tokens.size):
        position = uint64(i)
        token_index = order[uint64(i)]
        while position and tokens[uint64(order[position - uint64(1)])] > tokens[uint64(token_index)]:
            order[position] = order[position - uint64(1)]
            position -= uint64(1)
        order[position] = token_index


@helper
def write_total(kernel_code: Scalar, record: Array) -> None:
    """Store the total of a weighted `record`. It sums in `compute_overlap`'s order, so a self-score is exactly 1."""
    total = 0.0
    for index in range(record.size >> 1):
        weight = get_token_weight(kernel_code, record, index)
        total += compute_token_overlap(kernel_code, weight, weight)
    record.view(np.float64)[record.size - 1] = total


@kernel
def pack_token_vectors(
    kernel_code: int, tokens: Array, weights: Array, sizes: Array, bin_offsets: Array, order: Array, output: Array
) -> None:
    """Write contiguous sets of `tokens` and `weights` to `output` as records. `bin_offsets` and `order` are scratch."""
    start = int64(0)
    output_start = int64(0)
    for size in sizes:
        row_tokens = tokens[start : start + size]
        record = output[output_start:]
        argsort_tokens(row_tokens, bin_offsets, order)
        for i in range(size):
            record[uint64(i)] = row_tokens[uint64(order[uint64(i)])]
        if is_weighted(kernel_code) and size:
            sorted_weights = record[size:].view(np.float64)
            row_weights = weights[start:]
            for i in range(size):
                sorted_weights[uint64(i)] = row_weights[uint64(order[uint64(i)])]
            write_total(kernel_code, record[: 2 * size + 1])
            output_start += size + 1
        start += size
        output_start += size
