"""Jobs on the inverted-index backend: weighted Jaccard, containment and TF-IDF cosine."""

from collections import Counter

import numpy as np
import oracle
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import list_result_rows, make_sentence, make_zipf_token_lists, round_scores, thresholds
from scipy import sparse

import nearkin as nk

MEASURES = ["weighted-jaccard", "containment", "cosine"]
TOKEN_LISTS = make_zipf_token_lists(700)


def compute_weights(measure, token_lists):
    """Return `{token: weight}` for each row: TF-IDF for cosine, otherwise counts."""
    token_counts = list(map(Counter, token_lists))
    return oracle.compute_tf_idf(token_counts) if measure == "cosine" else token_counts


def get_oracle_measure(measure, contained_side):
    return contained_side if measure == "containment" else measure


def assert_rows_equal(result, expected):
    """Compare (left, right, score) tuples with rounded scores."""
    assert round_scores(list_result_rows(result)) == round_scores(expected)


@pytest.mark.parametrize("measure", ["weighted-jaccard", "containment"])
@given(st.lists(st.lists(st.integers(0, 9), max_size=9), max_size=30), thresholds)
def test_small_joins_equal_the_oracle_including_pairs_at_the_threshold(measure, token_lists, threshold):
    expected = oracle.find_weighted_pairs(
        get_oracle_measure(measure, "smaller"), compute_weights(measure, token_lists), threshold=threshold
    )
    assert list_result_rows(nk.join(token_lists, measure=measure, threshold=threshold)) == expected


@pytest.mark.parametrize("threshold", [0.2137, 0.6137, 0.9137])
@pytest.mark.parametrize("measure", MEASURES)
def test_every_job_equals_the_oracle(measure, threshold):
    options = {"measure": measure, "threshold": threshold}
    weights = compute_weights(measure, TOKEN_LISTS)
    row_indices = range(len(TOKEN_LISTS))
    pairs = oracle.find_weighted_pairs(get_oracle_measure(measure, "smaller"), weights, threshold=threshold)
    assert_rows_equal(nk.join(TOKEN_LISTS, **options), pairs)
    assert_rows_equal(nk.dedup(TOKEN_LISTS, **options), oracle.find_removals(pairs, row_indices))
    assert_rows_equal(nk.dedup(TOKEN_LISTS, keep="last", **options), oracle.find_removals(pairs, row_indices[::-1]))

    clusters = nk.cluster(TOKEN_LISTS, linkage="single", **options)
    assert clusters.leaders[clusters.labels].tolist() == oracle.label_components(pairs, len(TOKEN_LISTS))

    labels = [row % 3 for row in row_indices]
    same_label_pairs = [(left, right, score) for left, right, score in pairs if labels[left] == labels[right]]
    expected = oracle.find_removals(same_label_pairs, row_indices)
    assert_rows_equal(nk.dedup(TOKEN_LISTS, within=labels, **options), expected)


@pytest.mark.parametrize("measure", MEASURES)
def test_two_collections_equal_the_oracle(measure):
    threshold = 0.6137
    options = {"measure": measure, "threshold": threshold}
    left = TOKEN_LISTS[:400]
    right = TOKEN_LISTS[400:]
    weights = compute_weights(measure, TOKEN_LISTS)
    sides = (weights[:400], weights[400:])
    within = [row % 2 for row in range(len(left))], [row % 3 for row in range(len(right))]
    pairs = oracle.find_weighted_pairs(get_oracle_measure(measure, "left"), *sides, threshold=threshold, within=within)
    assert_rows_equal(nk.join(left, right, within=within, **options), pairs)

    pairs = oracle.find_weighted_pairs(get_oracle_measure(measure, "right"), *sides, threshold=threshold)
    assert_rows_equal(nk.dedup(left, against=right, **options), oracle.select_first_matches(pairs))


def test_tf_idf_is_fitted_on_both_inputs():
    left = ["the the cat sat", "", "a dog"]
    right = ["The cat", None, "the dog sat"]
    weights = oracle.compute_tf_idf([oracle.count_shingles(text, "words:1") for text in left + right])
    expected = oracle.find_weighted_pairs("cosine", weights[:3], weights[3:], threshold=0.01)
    assert_rows_equal(nk.join(left, right, measure="cosine", shingle="words:1", threshold=0.01), expected)


def test_weights_mean_the_same_in_every_container():
    matrix = np.random.default_rng(0).integers(0, 4, (60, 6)) / 2
    rows = [{column: weight for column, weight in enumerate(row.tolist()) if weight} for row in matrix]
    expected = oracle.find_weighted_pairs("weighted-jaccard", rows, threshold=0.7)
    maps = pa.array([list(row.items()) for row in rows], pa.map_(pa.int64(), pa.float64()))
    assert expected
    assert list_result_rows(nk.join(rows, threshold=0.7)) == expected
    assert list_result_rows(nk.join(maps, threshold=0.7)) == expected
    for data in (matrix, sparse.csr_array(matrix)):
        assert list_result_rows(nk.join(data, measure="weighted-jaccard", threshold=0.7)) == expected


def test_a_document_that_contains_a_reference_is_removed_and_short_references_are_counted():
    documents = [make_sentence(range(600)), make_sentence(range(1000, 1600))]
    result = nk.dedup(documents, against=["w1000 w1001", make_sentence(range(300, 340)), ""], measure="containment")
    assert list_result_rows(result) == [(0, 1, 1.0)]
    assert result.stats.too_short == 0
    assert result.stats.other_too_short == 1


def test_a_cluster_of_near_duplicates_takes_linear_work():
    rows = [[*range(30), 100 + row] for row in range(20_000)]
    for linkage in ("leader", "single"):
        clusters = nk.cluster(rows, measure="containment", linkage=linkage)
        assert len(clusters.leaders) == 1
        assert clusters.stats.verified < 50 * len(rows)


def test_memory_does_not_grow_with_the_column_count():
    matrix = sparse.csr_array(([1.0, 2.0, 1.0, 3.0], ([0, 0, 1, 1], [5, 2**40, 5, 2**40])), (2, 2**41))
    assert list_result_rows(nk.join(matrix, measure="weighted-jaccard", threshold=0.7)) == [(0, 1, 0.75)]


@pytest.mark.parametrize("measure", MEASURES)
def test_the_first_collection_may_be_empty(measure):
    assert len(nk.join([None, None], ["a b"], measure=measure)) == 0
    assert len(nk.join([], ["a b"], measure=measure)) == 0


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([{"a": 1}, {"a": -1}], {}, "Row 1 has a negative weight"),
        ([{"a": 1}, {"a": float("nan")}], {}, "Row 1 has NaN"),
        ([{"a": 1}, {"a": 1e40}], {}, "Row 1 has weights outside"),
        ([{"a": 1}, "text"], {}, "Row 1 is not"),
        ([{"a": 1}], {"measure": "containment"}, "Row 0 is of type dict"),
        (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), {"measure": "jaccard"}, "Row 0 is of type map"),
        (["a"], {"measure": "containment", "tables": 2, "key_length": 2}, "no hash tables"),
        (pa.array(["0.1 0.2 0.3"]), {"measure": "cosine"}, "takes a vector"),
    ],
)
def test_invalid_input_raises(data, options, message):
    with pytest.raises(nk.NearkinError, match=message):
        nk.join(data, **options)
