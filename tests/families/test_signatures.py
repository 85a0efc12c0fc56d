import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_planted_pairs, make_sentence

import nearkin as nk
from nearkin.families import And, Hyperplanes, MinHash, PermutationMinHash, PStable, WeightedMinHash, simhash

PAIR_COUNT = 400
SETS = make_planted_pairs(PAIR_COUNT, 60, 100)
VECTOR_PAIRS = np.random.default_rng(0).normal(size=(PAIR_COUNT, 2, 2000))


def assert_calibrated(estimate, expected_score):
    """Assert a bias within four standard errors, and a reported error within 15% of the standard deviation.

    The tests draw their hash functions with the default seed.
    """
    assert estimate.score.mean() == pytest.approx(expected_score, abs=4 * estimate.error.mean() / math.sqrt(PAIR_COUNT))
    assert estimate.error.mean() == pytest.approx(estimate.score.std(), rel=0.15)


@pytest.mark.parametrize("family", [MinHash(), And(MinHash(), 2)])
def test_jaccard_estimates_have_the_stated_error(family):
    signatures = family.draw(256).signatures(SETS)
    assert_calibrated(signatures[::2].estimate(signatures[1::2]), 0.6)


@pytest.mark.parametrize("bits", [1, 2, 9])
def test_compressed_estimates_correct_for_random_collisions(bits):
    signatures = MinHash().draw(250).signatures(SETS).compress(bits)
    assert signatures.values.nbytes == len(SETS) * 32 * bits
    assert_calibrated(signatures[::2].estimate(signatures[1::2]), 0.6)


def test_cosine_estimates_have_the_stated_error():
    signatures = Hyperplanes().draw(512).signatures([set(row.tolist()) for row in SETS])
    assert_calibrated(signatures[::2].estimate(signatures[1::2]), 0.75)


def test_distance_estimates_have_the_stated_error():
    offsets = 3 * VECTOR_PAIRS[:, 1] / np.linalg.norm(VECTOR_PAIRS[:, 1], axis=1, keepdims=True)
    functions = PStable(width=6).draw(1024)
    assert_calibrated(
        functions.signatures(VECTOR_PAIRS[:, 0]).estimate(functions.signatures(VECTOR_PAIRS[:, 0] + offsets)), 3
    )


def test_an_unpickled_signature_broadcasts_against_a_batch():
    signatures = MinHash().draw(64).signatures([{1}, {2}, {1}])
    score, error = pickle.loads(pickle.dumps(signatures[0])).estimate(signatures)
    assert score.tolist() == [1, 0, 1]
    assert error == pytest.approx(1 / 130)


@pytest.mark.parametrize("family", [MinHash(), PermutationMinHash(30)])
@given(st.sets(st.integers(0, 29), min_size=1), st.sets(st.integers(0, 29), min_size=1))
def test_the_union_of_signatures_is_the_signature_of_the_union(family, left, right):
    signatures = family.draw(40).signatures([left, right, left | right])
    np.testing.assert_array_equal(signatures[0].union(signatures[1]).values, signatures[2].values)


@pytest.mark.parametrize("size", [100, 128, 700, 2500, 10_000])
def test_hashes_of_a_set_of_any_size_are_the_minimum_over_its_subsets(size):
    subsets = np.array_split(np.arange(size), size // math.sqrt(PAIR_COUNT))
    for hash_count in (5, 300):
        functions = MinHash().draw(hash_count)
        np.testing.assert_array_equal(functions.hashes([np.arange(size)])[0], functions.hashes(subsets).min(axis=0))


def test_simhash_hamming_distance_is_proportional_to_the_angle():
    codes = simhash(list(map(make_sentence, SETS)), shingle="words:1")
    assert np.bitwise_count(codes[::2] ^ codes[1::2]).mean() == pytest.approx(64 * math.acos(0.75) / math.pi, abs=0.7)
    assert simhash([]).tolist() == []


@pytest.mark.parametrize(
    "other",
    [MinHash().draw(8, seed=1), MinHash().draw(16), MinHash(shingle="words:2").draw(8), WeightedMinHash().draw(8)],
)
def test_comparing_signatures_of_different_draws_raises(other):
    signatures = MinHash().draw(8).signatures(["a"])
    for operation in (signatures.estimate, signatures.union):
        with pytest.raises(nk.OptionError, match="cannot be compared"):
            operation(other.signatures(["a"]))
    assert signatures.estimate(MinHash().draw(8).signatures(["a"])).score == 1


def test_unsupported_signature_operations_raise():
    signatures = MinHash().draw(8).signatures(["a", "b", "c"])
    weighted_signatures = WeightedMinHash().draw(8).signatures(["a"])
    with pytest.raises(nk.OptionError, match="compressed differently"):
        signatures.estimate(signatures.compress(1))
    with pytest.raises(nk.DataError, match="3 signatures cannot be paired with 2"):
        signatures.estimate(signatures[:2])
    for operand in (signatures.compress(2), weighted_signatures):
        with pytest.raises(nk.OptionError, match="have a union"):
            operand.union(operand)
