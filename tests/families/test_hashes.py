import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import nearkin as nk
from nearkin.families import (
    And,
    BitSampling,
    Custom,
    Hyperplanes,
    KMeans,
    Learned,
    MinHash,
    Or,
    PermutationMinHash,
    PStable,
    WeightedMinHash,
)
from nearkin.records import columns

MATRIX = np.random.default_rng(0).integers(0, 4, (300, 12)) + np.eye(12, dtype=int)[np.arange(300) % 12]


@given(st.lists(st.permutations(range(6)), min_size=1, max_size=4), st.sets(st.integers(0, 5), min_size=1))
def test_explicit_permutations_give_the_minimum_rank(tables, record):
    expected = [[min(table[element] for element in record) for table in tables]]
    assert PermutationMinHash(6).explicit(tables).hashes([record]).tolist() == expected
    universe = list("abcdef")
    letters = {universe[element] for element in record}
    assert PermutationMinHash(universe).explicit(tables).hashes([letters]).tolist() == expected


@given(st.data(), st.sampled_from([3, 2**31, 2**63, 10**30]))
def test_explicit_integer_planes_give_exact_signs(data, magnitude):
    number = st.integers(-2, 2) | st.integers(magnitude - 2, magnitude) | st.integers(-magnitude, 2 - magnitude)
    vectors = st.lists(st.lists(number, min_size=3, max_size=3).filter(any), min_size=1, max_size=4)
    normals = data.draw(vectors)
    records = data.draw(vectors)
    expected = [[sum(map(int.__mul__, record, normal, strict=True)) >= 0 for normal in normals] for record in records]
    assert Hyperplanes.explicit(normals).hashes(records).tolist() == expected


@pytest.mark.parametrize("family", [Hyperplanes(), WeightedMinHash()])
def test_vector_hashes_are_independent_of_the_representation(family):
    functions = family.draw(70)
    expected = functions.hashes(MATRIX)
    representations = [
        np.asfortranarray(MATRIX, np.float32),
        scipy.sparse.coo_matrix(MATRIX),
        (dict(enumerate(row)) for row in MATRIX),
    ]
    for representation in representations:
        np.testing.assert_array_equal(functions.hashes(representation), expected)


@pytest.mark.parametrize(
    "representation",
    [MATRIX.tolist(), list(MATRIX), pa.array(MATRIX.tolist()), pd.Series(list(MATRIX)), pd.DataFrame(MATRIX)],
)
@pytest.mark.parametrize("family", [Hyperplanes(), PStable(width=3)])
def test_dense_vector_hashes_are_independent_of_the_container(family, representation):
    np.testing.assert_array_equal(family.draw(9).hashes(representation), family.draw(9).hashes(MATRIX))


@pytest.mark.parametrize("family", [Hyperplanes(), WeightedMinHash()])
def test_token_counts_are_weights(family):
    assert family.draw(200).collides(["a", "b", "a", "a"], {"b": 1, "a": 3, "c": 0}).all()


@pytest.mark.parametrize("bits", [1, 7, 63, 64, 65, 100])
def test_code_hashes_are_independent_of_the_representation(bits):
    flags = np.random.default_rng(0).random((20, bits)) < 0.5
    integers = [int("".join("01"[flag] for flag in row), 2) for row in flags.tolist()]
    functions = BitSampling(bits).draw(300)
    representations = [flags, flags.tolist(), np.packbits(flags, axis=1), integers, [f"{code:x}" for code in integers]]
    if bits <= 64:
        representations.append(np.array(integers, np.uint64).view(np.int64))
    for representation in representations:
        np.testing.assert_array_equal(functions.hashes(representation), flags[:, functions.parameters])


@pytest.mark.parametrize(
    "family", [MinHash(), PermutationMinHash(9), WeightedMinHash(), Hyperplanes(), PStable(width=1)]
)
def test_batches_and_threads_do_not_change_hashes(family, monkeypatch):
    rows = MATRIX.tolist()
    expected = np.vstack([family.draw(40, seed=3).hashes([row]) for row in rows])
    monkeypatch.setattr(columns, "BATCH_BYTES", 500)
    np.testing.assert_array_equal(family.draw(40, seed=3).hashes(rows, threads=4), expected)
    assert family.draw(40, seed=3).hashes([]).shape == (0, 40)
    assert (family.draw(40, seed=4).hashes(rows) != expected).any()


def test_join_uses_the_same_hash_functions_as_minhash():
    sets = [range(start, start + 9) for start in range(300)]
    keys = And(MinHash(), 4).draw(2, seed=5).hashes(sets)
    colliding_rows = np.flatnonzero((keys[1:] == keys[:-1]).all(axis=2).any(axis=1))
    assert nk.join(sets, tables=2, key_length=4, seed=5).left.tolist() == colliding_rows.tolist()


def test_p_stable_hashes_can_be_negative():
    assert PStable(p=1, width=0.5).draw(50).hashes(MATRIX).min() < 0


def test_kmeans_hashes_to_the_nearest_centroid_of_each_codebook():
    functions = KMeans(MATRIX, centroids=7).draw(3)
    distances = np.linalg.norm(MATRIX[:, None, None] - functions.parameters, axis=3)
    np.testing.assert_array_equal(functions.hashes(MATRIX), distances.argmin(axis=2))
    assert len({codebook.tobytes() for codebook in functions.parameters}) == 3


@pytest.mark.parametrize("fit", [lambda data: KMeans(data, 32), lambda data: Learned(data, bits=6)])
def test_fitted_families_separate_clusters_and_have_no_collision_probability(fit):
    """With seed 0, recall is above 0.9 within a cluster and below 0.1 between clusters."""
    rng = np.random.default_rng(0)
    centers = 100 + rng.normal(size=(16, 20))
    points = np.repeat(centers, 60, axis=0)
    left = points + 0.02 * rng.normal(size=points.shape)
    right = points + 0.02 * rng.normal(size=points.shape)
    family = fit(left)
    assert family.measured_recall(left, right, tables=4) > 0.9
    assert family.measured_recall(left, np.roll(right, 60, axis=0), tables=4) < 0.1
    with pytest.raises(nk.OptionError, match="empirical"):
        Or(family, 4).probability(0.9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MinHash().draw(0), "count must be"),
        (lambda: MinHash(shingle="x"), "shingle must be"),
        (lambda: MinHash().probability(1.5), "from 0 to 1"),
        (lambda: MinHash().draw(4).hashes([{1}] * 100 + [set()]), "Row 100 is an empty set"),
        (lambda: And(MinHash(), 0), "k must be"),
        (lambda: And(MinHash().draw(4), 2), "not drawn yet"),
        (lambda: And(Or(MinHash(), 2), 2).draw(1).hashes([{1}]), "has an Or"),
        (lambda: PermutationMinHash(3).explicit([[0, 1, 2], [0, 1, 1]]), "Table 1 is not a permutation"),
        (lambda: PermutationMinHash(3).explicit([[1, 2, 3]]), "Table 0 is not a permutation"),
        (lambda: PermutationMinHash(3).explicit([[0, 1]]), "Table 0 is not a permutation"),
        (lambda: PermutationMinHash(3).draw(1).hashes([{0}, {1, 3}]), "Row 1 has an element outside the universe"),
        (lambda: PermutationMinHash(["a", "a"]), "repeats"),
        (lambda: PermutationMinHash(10**6).draw(1000), "too many"),
        (lambda: WeightedMinHash().draw(1).hashes([{1: 1}, {1: -1}]), "Row 1 has a negative weight"),
        (lambda: WeightedMinHash().draw(1).hashes([{1: 1}, {1: np.inf}]), "Row 1 has NaN or infinity"),
        (lambda: WeightedMinHash().draw(1).hashes([{1: 1}, {1: 0}]), "Row 1 is an empty set or a zero vector"),
        (lambda: WeightedMinHash().draw(1).hashes([{}]), "Row 0 is an empty set"),
        (lambda: WeightedMinHash().draw(1).hashes([{1: 1}, {1: "a"}]), "Row 1 is not {token: number}"),
        (lambda: Hyperplanes().draw(1).hashes([[1, 2], [0, 0]]), "Row 1 is a zero vector"),
        (lambda: Hyperplanes().draw(1).hashes([[1, 2], [1, np.nan]]), "Row 1 has NaN"),
        (lambda: Hyperplanes().draw(1).hashes([[1, 2], [1]]), "Row 1 has 1 dimensions, where 2"),
        (lambda: Hyperplanes().draw(1).hashes([1, 2]), "Row 0 is not a vector"),
        (lambda: Hyperplanes().draw(1).collides([1, 2], [1, 2, 3]), "3 dimensions, where 2"),
        (lambda: Hyperplanes.explicit([[1, 0], [0, 0]]), "Normal 1 is a zero vector"),
        (lambda: PStable(p=3, width=1), "p of 1 or 2"),
        (lambda: PStable(width=0), "positive width"),
        (lambda: PStable(width=1e-9).draw(1).hashes([[1e20]]), "too large"),
        (lambda: BitSampling(4).draw(1).hashes(["f", "10"]), "Row 1 is '10'"),
        (lambda: BitSampling(4).draw(1).hashes([[0, 1, 0, 1], [0, 2, 0, 0]]), "Row 1 is neither"),
        (lambda: KMeans([[1]], 2), "2 centroids need"),
        (lambda: Learned(), "data or an encoder"),
        (lambda: Learned(encoder=lambda rows: [[1]], bits=2).draw(1).hashes(["a"]), "need a row of 2"),
        (lambda: Custom(max).probability(0.5), "empirical"),
    ],
)
def test_invalid_input_raises_with_its_cause(call, message):
    with pytest.raises(nk.NearkinError, match=message):
        call()
