"""The formula of each token measure, and the two bounds by which the search prunes.

A record's `total` is its number of tokens, the sum of its weights or, for cosine, the sum of their squares. A new
measure needs a branch in `compute_score`, `compute_overlap_bound` and `compute_max_score`, and if it has weights a
term in `is_weighted`.
"""

import math
from typing import NamedTuple

from numba import float32

from nearkin.kernels.common.scoring import compute_cosine
from nearkin.kernels.jit.decorators import helper
from nearkin.metrics import KernelCode
from nearkin.types import Scalar

COSINE = KernelCode.COSINE.value
WEIGHTED_JACCARD = KernelCode.WEIGHTED_JACCARD.value
JACCARD = KernelCode.JACCARD.value
QUERY_CONTAINMENT = KernelCode.QUERY_CONTAINMENT.value
CANDIDATE_CONTAINMENT = KernelCode.CANDIDATE_CONTAINMENT.value
SMALLER_CONTAINMENT = KernelCode.SMALLER_CONTAINMENT.value

MIN_OVERLAP = 1e-37  # a normal float32, so that a record with no overlap never meets a bound
UNKNOWN_CODE_MESSAGE = "The inverted kernels have no formula for this kernel code."


class OverlapBound(NamedTuple):
    """A match overlaps the query by at least `min(constant + fraction * candidate_total, sufficient)`."""

    constant: float
    fraction: float
    sufficient: float


@helper
def is_weighted(code: Scalar) -> Scalar:
    """Return whether the records of kernel code `code` hold a weight for each token."""
    return (code == COSINE) | (code == WEIGHTED_JACCARD)


@helper
def is_jaccard(code: Scalar) -> Scalar:
    """Return whether kernel code `code` is plain or weighted Jaccard."""
    return (code == JACCARD) | (code == WEIGHTED_JACCARD)


@helper
def compute_token_overlap(code: Scalar, weight: Scalar, other_weight: Scalar) -> Scalar:
    """Return what one shared token adds to the overlap. It is a dot product for cosine, and else an intersection."""
    return weight * other_weight if code == COSINE else min(weight, other_weight)


@helper
def compute_score(code: Scalar, overlap: Scalar, query_total: Scalar, candidate_total: Scalar) -> Scalar:
    """Return the exact score of two records that are not empty."""
    if code == COSINE:
        return compute_cosine(overlap, query_total, candidate_total)
    if is_jaccard(code):
        denominator = query_total + candidate_total - overlap
    elif code == QUERY_CONTAINMENT:
        denominator = query_total
    elif code == CANDIDATE_CONTAINMENT:
        denominator = candidate_total
    elif code == SMALLER_CONTAINMENT:
        denominator = min(query_total, candidate_total)
    else:
        raise ValueError(UNKNOWN_CODE_MESSAGE)
    return min(overlap / denominator, 1.0)


@helper
def compute_overlap_bound(code: Scalar, min_score: Scalar, query_total: Scalar) -> OverlapBound:
    """Return the overlap that `min_score` requires. For cosine it is the overlap of unit vectors."""
    constant = 0.0
    fraction = 0.0
    sufficient = math.inf
    if code == COSINE:
        constant = min_score
    elif is_jaccard(code):
        fraction = min_score / (1 + min_score)
        constant = fraction * query_total
    elif code == QUERY_CONTAINMENT:
        constant = min_score * query_total
    elif code == CANDIDATE_CONTAINMENT:
        fraction = min_score
    elif code == SMALLER_CONTAINMENT:
        fraction = min_score
        sufficient = min_score * query_total
    else:
        raise ValueError(UNKNOWN_CODE_MESSAGE)
    return OverlapBound(float32(max(constant, MIN_OVERLAP)), float32(fraction), float32(max(sufficient, MIN_OVERLAP)))


@helper
def compute_max_score(code: Scalar, query_suffix: Scalar, query_total: Scalar, candidate_fraction: Scalar) -> Scalar:
    """Return the highest score of two records whose shared tokens all lie in their suffixes.

    Args:
        code: The kernel code.
        query_suffix: The weight of the query's suffix. For cosine it is the suffix's norm in the unit vector.
        query_total: The total of the query.
        candidate_fraction: The weight, or for cosine the norm, of the candidate's suffix relative to the candidate's.

    Returns:
        An upper bound on the score.

    Raises:
        ValueError: `code` is not that of a token measure.
    """
    if code == COSINE:
        return query_suffix * candidate_fraction
    query_fraction = query_suffix / query_total
    if is_jaccard(code):
        return min(query_fraction, candidate_fraction)
    if code == QUERY_CONTAINMENT:
        return query_fraction
    if code == CANDIDATE_CONTAINMENT:
        return candidate_fraction
    if code == SMALLER_CONTAINMENT:
        return max(query_fraction, candidate_fraction)
    raise ValueError(UNKNOWN_CODE_MESSAGE)
