"""Measured collision rates of every family against its collision probability.

Each `make_*_pair` returns (left, right, exact score). A higher `similarity`, from 0 to 1, gives a closer pair.
"""

import math
import random

import numpy as np
import pytest
import scipy.sparse
from samples import make_sentence

from nearkin.families import (
    And,
    BitSampling,
    Custom,
    Hyperplanes,
    MinHash,
    Or,
    PermutationMinHash,
    PStable,
    WeightedMinHash,
)

DRAW_COUNT = 20_000


def make_set_pair(similarity, union_size=20, start=0):
    """Return two ranges of integers whose Jaccard similarity is `similarity`, rounded to fit `union_size`."""
    intersection_size = round(similarity * union_size)
    right_start = start + (union_size - intersection_size) // 2
    left = np.arange(start, right_start + intersection_size)
    right = np.arange(right_start, start + union_size)
    return left, right, intersection_size / union_size


def make_text_pair(similarity):
    left, right, score = make_set_pair(similarity)
    return make_sentence(left), make_sentence(right), score


def make_weighted_pair(similarity, scale=1.0):
    left = dict(enumerate(scale * np.array([1, 0.01, 7, 2.5])))
    right = {0: left[0] / similarity, 1: 0, 2: left[2] * similarity, 3: left[3], 9: scale * (1 - similarity)}
    weights = [(left.get(token, 0), right[token]) for token in right]
    return left, right, sum(map(min, weights)) / sum(map(max, weights))


def make_vector_pair(similarity, dimensions=2):
    angle = math.pi * (1 - similarity)
    left = np.zeros(dimensions)
    left[0] = 3
    right = np.zeros(dimensions)
    right[0] = math.cos(angle)
    right[-1] = math.sin(angle)
    return left, right, math.cos(angle)


def make_mapping_pair(similarity):
    left, right, cosine = make_vector_pair(similarity)
    return {"a": left[0]}, {"a": right[0], "b": right[1]}, cosine


def make_sparse_row(columns):
    return scipy.sparse.csr_array((np.ones(len(columns)), columns, [0, len(columns)]), (1, 2**25))


def make_sparse_pair(similarity):
    left, right, _ = make_set_pair(similarity, 300, 2**24)
    cosine = len(set(left) & set(right)) / math.sqrt(len(left) * len(right))
    return make_sparse_row(left), make_sparse_row(right), cosine


def make_distance_pair(similarity, norm_order):
    point = np.array([-50, 3, 0.1])
    offset = np.array([1, -2, 0.5]) / similarity**2
    return point, point + offset, np.linalg.norm(offset, norm_order)


def make_code_pair(similarity):
    distance = round(100 * (1 - similarity))
    return [0] * 100, [0] * (100 - distance) + [1] * distance, distance


def make_scalar_pair(similarity):
    return 0.5, 1.5 - similarity, 1 - similarity


RANDOM_GRID = Custom(
    lambda x, seed: math.floor(x + random.Random(seed).random()), lambda distance: 1 - distance, span=(1, 0)
)
CASES = {
    "MinHash": (MinHash(), make_set_pair),
    "MinHash of tiny sets": (MinHash(), lambda similarity: make_set_pair(min(similarity, 0.7), 3)),
    "MinHash of texts": (MinHash(shingle="words:1"), make_text_pair),
    "MinHash of a million tokens": (MinHash(), lambda similarity: make_set_pair(similarity, 1_000_000)),
    "MinHash where Poisson points decide half of the hashes": (
        MinHash(),
        lambda similarity: make_set_pair(similarity, 400),
    ),
    "And of MinHash where Poisson points decide most hashes": (
        And(MinHash(), 4),
        lambda similarity: make_set_pair(similarity, 1500),
    ),
    "PermutationMinHash": (PermutationMinHash(25), make_set_pair),
    "WeightedMinHash": (WeightedMinHash(), make_weighted_pair),
    "WeightedMinHash of tiny weights": (WeightedMinHash(), lambda similarity: make_weighted_pair(similarity, 1e-200)),
    "WeightedMinHash of large weights": (WeightedMinHash(), lambda similarity: make_weighted_pair(similarity, 1e12)),
    "WeightedMinHash of one token": (WeightedMinHash(), lambda similarity: ({7: similarity}, {7: 1}, similarity)),
    "WeightedMinHash of many tokens": (WeightedMinHash(), lambda similarity: make_set_pair(similarity, 5000)),
    "Hyperplanes": (Hyperplanes(), make_vector_pair),
    "Hyperplanes in 50 dimensions": (Hyperplanes(), lambda similarity: make_vector_pair(similarity, 50)),
    "SimHash": (Hyperplanes(), make_mapping_pair),
    "SimHash of sparse rows": (Hyperplanes(), make_sparse_pair),
    "Gaussian": (PStable(p=2, width=4), lambda similarity: make_distance_pair(similarity, 2)),
    "Cauchy": (PStable(p=1, width=10), lambda similarity: make_distance_pair(similarity, 1)),
    "BitSampling": (BitSampling(100), make_code_pair),
    "Custom": (RANDOM_GRID, make_scalar_pair),
    "And": (And(MinHash(), 3), make_set_pair),
    "Or": (Or(Hyperplanes(), 2), make_vector_pair),
    "Or of And": (Or(And(WeightedMinHash(), 4), 5), make_weighted_pair),
    "And of Or": (And(Or(BitSampling(100), 2), 6), make_code_pair),
    "Or of And of Or": (
        Or(And(Or(PStable(p=2, width=4), 2), 3), 2),
        lambda similarity: make_distance_pair(similarity, 2),
    ),
    "Or of And of Custom": (Or(And(RANDOM_GRID, 2), 2), make_scalar_pair),
}


@pytest.mark.parametrize("similarity", [0.2, 0.55, 0.9])
@pytest.mark.parametrize("case", CASES)
def test_collision_rate_matches_the_probability(case, similarity):
    """The seed is 1. The tolerance is four standard errors, which is at most 0.014."""
    family, make_pair = CASES[case]
    left, right, score = make_pair(similarity)
    expected = family.probability(score)
    actual = family.draw(DRAW_COUNT, seed=1).collides(left, right).mean()
    assert actual == pytest.approx(expected, abs=4 * math.sqrt(expected * (1 - expected) / DRAW_COUNT))


@pytest.mark.parametrize("case", CASES)
def test_score_at_inverts_probability(case):
    family, make_pair = CASES[case]
    score = make_pair(0.55)[2]
    assert family.score_at(family.probability(score)) == pytest.approx(score)


def test_and_or_composition_amplifies_sensitivity():
    assert MinHash().sensitivity(0.8, 0.3) == (0.8, 0.3, 0.8, 0.3)
    assert Or(And(MinHash(), 8), 16).sensitivity(0.8, 0.3) == pytest.approx((0.8, 0.3, 0.9470, 0.00105), rel=1e-3)


def test_collides_draws_a_function_from_each_seed():
    """Seeds 0 to 399, with a tolerance of 0.1 (four standard errors)."""
    outcomes = [Or(MinHash(), 2).collides({1, 2}, {2, 3}, seed) for seed in range(400)]
    assert np.mean(outcomes) == pytest.approx(5 / 9, abs=0.1)
