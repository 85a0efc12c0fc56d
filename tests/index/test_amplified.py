import itertools
import sys
from dataclasses import astuple
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import nearkin as nk
from nearkin.families import And, Custom, Hyperplanes, KMeans, MinHash, Or, PermutationMinHash
from nearkin.kernels.index.tuples import digest_tuples
from nearkin.predicates import Cosine, Jaccard

DEFAULT_RECORDS = ((1, {1}),)

shapes = st.tuples(st.integers(1, 3), st.integers(1, 4))
fractions = st.fractions(0, 1, max_denominator=6)


def compute_expected_report(records, functions, k, tables, close, query, budget):
    """Return the fields of the query report, computed with one dict for each hash table."""

    def compute_key(table, value):
        return tuple(function(value) for function in functions[table * k : table * k + k])

    buckets = [{} for _ in range(tables)]
    for (record_id, value), table in itertools.product(records, range(tables)):
        buckets[table].setdefault(compute_key(table, value), []).append((record_id, value))
    entries = [entry for table in range(tables) for entry in buckets[table].get(compute_key(table, query), [])]
    scanned = entries[:budget]
    verified = []
    accepted = []
    duplicate_count = 0
    for record_id, value in scanned:
        if record_id in verified:
            duplicate_count += 1
            continue
        verified.append(record_id)
        if close(value, query):
            accepted.append(record_id)
    status = "buckets_exhausted" if len(scanned) == len(entries) else "budget_exhausted"
    return len(entries), len(scanned), verified, duplicate_count, accepted, status


def assert_matches_oracle(values, functions, naive_functions, shape, close, naive_close, query):
    records = [(f"id {-row}" if row % 2 else (row,), value) for row, value in enumerate(values)]
    index = nk.AmplifiedIndex(iter(records), functions, *shape, close)
    for budget in [None, *range(index.query(query, budget=0).total + 2)]:
        expected = compute_expected_report(records, naive_functions, *shape, naive_close, query, budget)
        assert astuple(index.query(query, budget)) == expected


@given(st.data(), shapes, st.lists(st.integers(0, 3), max_size=10), st.integers(0, 4))
def test_callables_whose_results_have_colliding_python_hashes_match_the_oracle(data, shape, values, query):
    results = st.sampled_from([-1, -2, 1, 1.0, (-1, 0), (-2, 0), "1", None, 2**61 - 1, 0])
    tables = data.draw(st.lists(st.lists(results, min_size=5, max_size=5), min_size=12, max_size=12))
    functions = [table.__getitem__ for table in tables]
    assert_matches_oracle(values, functions, functions, shape, int.__le__, int.__le__, query)


@given(st.data(), shapes, fractions)
def test_explicit_permutations_with_exact_jaccard_match_the_oracle(data, shape, min_score):
    sets = st.sets(st.integers(0, 4), min_size=1)
    tables = data.draw(st.lists(st.permutations(range(5)), min_size=12, max_size=12))
    naive_functions = [lambda record, table=table: min(table[element] for element in record) for table in tables]
    assert_matches_oracle(
        data.draw(st.lists(sets, max_size=8)),
        PermutationMinHash(5).explicit(tables),
        naive_functions,
        shape,
        Jaccard(min_score),
        lambda record, query: Fraction(len(record & query), len(record | query)) >= min_score,
        data.draw(sets),
    )


def compute_dot_product(left, right):
    return sum(map(int.__mul__, left, right, strict=True))


@given(st.data(), shapes, fractions, st.sampled_from([1, 2**31, 2**62, 10**40]))
def test_explicit_hyperplanes_with_exact_cosine_match_the_oracle(data, shape, min_score, scale):
    vectors = st.lists(st.integers(-4, 4).map(scale.__mul__), min_size=2, max_size=2).filter(any)
    normals = data.draw(st.lists(vectors, min_size=12, max_size=12))

    def is_close(record, query):
        dot_product = compute_dot_product(record, query)
        squared_norms = compute_dot_product(record, record) * compute_dot_product(query, query)
        return dot_product >= 0 and Fraction(dot_product**2, squared_norms) >= min_score**2

    assert_matches_oracle(
        data.draw(st.lists(vectors, max_size=8)),
        Hyperplanes.explicit(normals),
        [lambda record, normal=normal: compute_dot_product(record, normal) >= 0 for normal in normals],
        shape,
        Cosine(min_score),
        is_close,
        data.draw(vectors),
    )


@given(
    st.data(),
    shapes,
    st.sampled_from([MinHash(), And(MinHash(), 2), And(Custom(lambda record, seed: seed % 7 in record), 2)]),
)
def test_functions_drawn_from_a_family_match_the_oracle(data, shape, family):
    sets = st.sets(st.integers(0, 3), min_size=1)
    functions = family.draw(12, seed=2)
    naive_functions = [
        lambda record, function_index=function_index: str(functions.hashes([record], 1)[0, function_index])
        for function_index in range(12)
    ]
    assert_matches_oracle(
        data.draw(st.lists(sets, max_size=3)),
        functions,
        naive_functions,
        shape,
        set.issubset,
        set.issubset,
        data.draw(sets),
    )


def test_different_keys_with_equal_digests_do_not_share_a_bucket():
    tuples = np.random.default_rng(0).integers(0, 2**62, (400_000, 2))
    entries = np.empty(len(tuples), np.uint64)
    digest_tuples(tuples, np.arange(2), entries)
    entries.sort()
    digests = entries >> 32
    row_indices = entries & 0xFFFFFFFF
    collision_index = np.flatnonzero(np.diff(digests) == 0)[0]
    first, second = tuples[row_indices[collision_index : collision_index + 2]].tolist()

    class Identity(nk.families.Family):
        def parameters(self, count, seed):
            return None

        def evaluate(self, parameters, batch):
            return np.array(batch)

    index = nk.AmplifiedIndex(enumerate([first, second, first, second]), Identity(), 2, 1, list.__eq__)
    assert index.query(first).verified == [0, 2]
    assert index.query(second).verified == [1, 3]
    assert nk.AmplifiedIndex([(0, first)], Identity(), 2, 1, list.__eq__).query(second).total == 0


def test_the_predicate_shingles_as_the_family_does():
    records = [(0, "red iron kettle")]
    family = And(MinHash(shingle="words:1"), 1)
    for close, accepted in ((Jaccard(3, 4), [0]), (Jaccard(3, 4, shingle="words:2"), [])):
        assert nk.AmplifiedIndex(records, family, 1, 40, close).query("a red iron kettle").accepted == accepted


@pytest.mark.parametrize("matrix_type", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("family", [MinHash(), Hyperplanes()])
def test_rows_of_a_sparse_matrix_are_valid_records(matrix_type, family):
    matrix = matrix_type([[1, 0, 1], [0, 1, 0], [1, 0, 1]])
    assert nk.AmplifiedIndex(enumerate(matrix), family, 2, 4, Jaccard(1)).query(matrix[0]).accepted == [0, 2]


def test_close_runs_once_for_each_id_read():
    calls = []
    index = nk.AmplifiedIndex(enumerate("aab"), [len] * 3, 1, 3, lambda value, query: calls.append((value, query)))
    assert index.query("z", budget=2).verified == [0, 1]
    assert index.query("y").duplicates == 6
    assert calls == [("a", "z"), ("a", "z"), ("a", "y"), ("a", "y"), ("b", "y")]


@pytest.mark.parametrize(
    ("family", "close", "value"),
    [(MinHash(), Jaccard(1, 2), {1, 2}), (MinHash(), Jaccard(1), "a text"), (Hyperplanes(), Cosine(1, 2), (1, 2))],
)
def test_built_in_families_and_predicates_make_no_python_call_per_record(family, close, value):
    def build_and_query(record_count):
        return nk.AmplifiedIndex(enumerate([value] * record_count), family, 2, 3, close, threads=1).query(value)

    build_and_query(2)
    calls = []
    sys.setprofile(lambda _, event, __: event == "call" and calls.append(event))
    try:
        report = build_and_query(20_000)
    finally:
        sys.setprofile(None)
    assert len(report.accepted) == 20_000
    assert len(calls) < 2_000


@pytest.mark.parametrize(
    ("close", "record", "query", "expected"),
    [
        (Jaccard(0.8), range(4), range(5), True),
        (Jaccard(8 * 10**30 + 1, 10**31), range(4), range(5), False),
        (Jaccard(0), {1}, {2}, True),
        (Jaccard(1, shingle="words:1"), "a b", "B, a", True),
        (Cosine(0), [1, 0], [0, 1], True),
        (Cosine(0), [1, 0], [-1, 10**20], False),
        (Cosine(1), [2**63, 1], [2**63, 0], False),
        (Cosine(1), np.array([255, 255], np.uint8), [3.0, 3.0], True),
        (Cosine(1), np.array([-(2**63), 0]), np.array([-1, 0], np.int8), True),
    ],
)
def test_predicates_at_their_boundaries(close, record, query, expected):
    assert close(record, query) is expected


def build_index(records=DEFAULT_RECORDS, functions=None, k=1, tables=1, close=None, **options):
    return nk.AmplifiedIndex(records, functions or [len] * 2, k, tables, close or Jaccard(1, 2), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: build_index([("a", {1}), ("b", {1}), ("a", {2})]), "id 'a' is repeated"),
        (lambda: build_index([1, 2]), r"\(id, value\) pairs"),
        (lambda: build_index(["ab"]), "one is a string"),
        (lambda: build_index(k=0), "k must be an integer of at least 1, not 0"),
        (lambda: build_index(tables=0), "tables must be"),
        (lambda: build_index(tables=1.5), "tables must be"),
        (lambda: build_index(k=3), "too few functions: 2, where this index needs 3"),
        (lambda: build_index(functions=MinHash().draw(5), k=2, tables=3), "too few functions"),
        (lambda: build_index(functions=[1]), "sequence of callables"),
        (lambda: build_index(functions=[list]), "must be hashable"),
        (lambda: build_index(functions=And(Or(MinHash(), 2), 2)), "has an Or"),
        (lambda: build_index(close=0.8), "close must be"),
        (lambda: build_index().query({1}, budget=-1), "budget must be"),
        (lambda: build_index().query({1}, budget=1.5), "budget must be"),
        (lambda: build_index().query({1}, budget=True), "budget must be"),
        (lambda: build_index([("a", {1}), ("b", set())]), r"Row 1 \(id 'b'\) is an empty set"),
        (lambda: build_index().query(set(), budget=0), "The query is an empty set"),
        (lambda: build_index().query("text"), "The query mixes texts with sets"),
        (lambda: build_index(close=Jaccard(1, universe=5)).query({5}), "outside the universe"),
        (lambda: build_index([("a", [0, 0])], close=Cosine(1)), "zero vector"),
        (lambda: build_index([], close=Cosine(1)).query([0, 0]), "The query is a zero vector"),
        (lambda: build_index([("a", [0.5])], close=Cosine(1)), "not a vector of integers"),
        (lambda: build_index([("a", [1])], close=Cosine(1)).query([1, 2]), "2 dimensions, where 1"),
        (lambda: Jaccard(3, 2), "from 0 to 1"),
        (lambda: Cosine(1, 0), "from 0 to 1"),
        (lambda: build_index(sketch=True), "needs the MinHash family"),
        (lambda: build_index(k=2, pool=1, short_tables=1), "Choose one"),
        (lambda: build_index(short_tables=1), "k of at least 2"),
        (lambda: build_index([(0, [1])], KMeans([[1]], 1), close=Cosine(1)).recall_at(0.9), "empirical"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(nk.NearkinError, match=message):
        call()
