from collections import Counter

import numpy as np
import oracle
import pytest
from samples import list_result_rows, make_near_duplicates, make_zipf_token_lists, round_scores
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import nearkin as nk

TOKEN_LISTS = make_zipf_token_lists(900, seed=1)
DEFAULT_TOP = 10
MIN_POSITIVE_SCORE = 1e-9


def select_top_pairs(pairs, top):
    """Return the `top` best pairs of each left row, with rounded scores. The lower right index wins a tie."""
    pair_counts = Counter()
    top_pairs = []
    for left, right, score in sorted(round_scores(pairs), key=lambda pair: (pair[0], -pair[2], pair[1])):
        pair_counts[left] += 1
        if pair_counts[left] <= top:
            top_pairs.append((left, right, score))
    return top_pairs


@pytest.mark.parametrize("threshold", [None, 0.4137])
@pytest.mark.parametrize("measure", ["jaccard", "weighted-jaccard", "containment"])
def test_sets_equal_the_oracle_including_ties(measure, threshold):
    token_counts = list(map(Counter, TOKEN_LISTS))
    min_score = threshold or MIN_POSITIVE_SCORE
    options = {"measure": measure, "threshold": threshold}
    within = [row % 2 for row in range(200)], [row % 3 for row in range(700)]
    pairs = oracle.find_weighted_pairs(
        measure.replace("containment", "left"),
        token_counts[:200],
        token_counts[200:],
        threshold=min_score,
        within=within,
    )
    result = nk.match(TOKEN_LISTS[:200], TOKEN_LISTS[200:], within=within, **options)
    assert round_scores(list_result_rows(result)) == select_top_pairs(pairs, DEFAULT_TOP)

    pairs = oracle.find_weighted_pairs(measure.replace("containment", "smaller"), token_counts, threshold=min_score)
    symmetric_pairs = pairs + [(right, left, score) for left, right, score in pairs]
    result = nk.match(TOKEN_LISTS, top=3, **options)
    assert round_scores(list_result_rows(result)) == select_top_pairs(symmetric_pairs, 3)


def test_texts_default_to_tf_idf_of_loosely_normalized_trigrams():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("aAébcdeg $"), rng.integers(0, 40))) for _ in range(700)]
    weights = oracle.compute_tf_idf([oracle.count_shingles(text, "chars:3", "loose") for text in texts])
    left_weights = weights[:100]
    right_weights = weights[100:]
    pairs = oracle.find_weighted_pairs("cosine", left_weights, right_weights, threshold=MIN_POSITIVE_SCORE)
    expected = select_top_pairs(pairs, DEFAULT_TOP)

    result = nk.match(texts[:100], texts[100:])
    actual = list_result_rows(result)
    # Rounding can reorder tied right rows, so their scores are checked and their indices are not.
    actual_scores = [(left, score) for left, _, score in round_scores(actual)]
    assert actual_scores == [(left, score) for left, _, score in expected]
    for left, right, score in actual:
        assert score == pytest.approx(oracle.score_weighted_sets("cosine", left_weights[left], right_weights[right]))
    expected_unmatched = sorted(set(range(100)) - {left for left, _, _ in expected})
    assert expected_unmatched
    assert result.unmatched.tolist() == expected_unmatched


@pytest.mark.parametrize("measure", ["cosine", "euclidean", "manhattan", "hamming"])
def test_vectors_give_a_top_k_join(measure):
    matrix = np.random.default_rng(0).normal(size=(300, 16))
    matrix[7] = matrix[3]
    matrix = matrix > 0 if measure == "hamming" else matrix
    distances = cdist(matrix, matrix, measure.replace("manhattan", "cityblock")) * (16 if measure == "hamming" else 1)
    labels = np.arange(300) % 4
    distances[(labels[:, None] != labels) | np.eye(300, dtype=bool)] = np.inf
    result = nk.match(matrix, top=5, measure=measure, within=labels, recall=1)
    assert result.right.reshape(300, 5).tolist() == np.argsort(distances.round(9), kind="stable")[:, :5].tolist()
    pair_distances = distances[result.left, result.right]
    expected_scores = abs(1 - pair_distances) if measure == "cosine" else pair_distances
    assert result.score == pytest.approx(expected_scores, abs=1e-9)


def test_sparse_rows_are_sets_unless_a_measure_takes_their_weights():
    matrix = sparse.csr_array([[3.0, 4, 0], [4, 3, 0], [0, 0, 1]])
    assert list_result_rows(nk.match(matrix)) == [(0, 1, 1), (1, 0, 1)]
    assert round_scores(list_result_rows(nk.match(matrix, measure="cosine"))) == [(0, 1, 0.96), (1, 0, 0.96)]


@pytest.mark.parametrize("seed", range(12))
def test_one_to_one_maximizes_the_total_score(seed):
    token_lists = make_zipf_token_lists(300, seed, vocabulary_size=40)
    left_count = [60, 150, 240][seed % 3]
    left = token_lists[:left_count]
    right = token_lists[left_count:]
    candidates = nk.match(left, right, top=1 + seed, one_to_one=False)
    assignment = nk.match(left, right, top=1 + seed, one_to_one=True)
    scores = sparse.coo_array((candidates.score, (candidates.left, candidates.right))).toarray()
    assert assignment.score.sum() == pytest.approx(scores[linear_sum_assignment(scores, maximize=True)].sum())
    assert len(set(assignment.left)) == len(assignment)
    assert len(set(assignment.right)) == len(assignment)
    assert set(list_result_rows(assignment)) <= set(list_result_rows(candidates))


def test_one_to_one_minimizes_the_total_distance():
    result = nk.match([[0.0], [2.0]], [[1.5], [5.0]], measure="euclidean", one_to_one=True)
    assert list_result_rows(result) == [(0, 0, 1.5), (1, 1, 3.0)]


@pytest.mark.parametrize("data", [[], [None, ""], ["lone"], np.ones((1, 3)), np.empty((0, 3))])
def test_too_few_rows_give_no_pairs(data):
    assert nk.match(data, top=10**12).unmatched.tolist() == list(range(len(data)))
    assert len(nk.match(data, [], one_to_one=True)) == 0
    assert len(nk.match([], data)) == 0


def test_identical_rows_match_only_the_first_top_copies():
    result = nk.match(["same"] * 50_000, top=2)
    expected = [(0, 1, 1), (0, 2, 1), (1, 0, 1), (1, 2, 1), (2, 0, 1), (2, 1, 1), (3, 0, 1)]
    assert list_result_rows(result)[: len(expected)] == expected


@pytest.mark.parametrize(("options", "message"), [({"top": 0}, "top must be"), ({"one_to_one": True}, "two tables")])
def test_invalid_options_raise(options, message):
    with pytest.raises(nk.OptionError, match=message):
        nk.match(["a"], **options)


@pytest.mark.parametrize("has_two_inputs", [False, True])
def test_fixed_tables_rank_the_pairs_that_they_find(has_two_inputs):
    rows = make_near_duplicates(200)
    options = {"threshold": 0.5, "top": 3}
    data = (rows[:90], rows[90:]) if has_two_inputs else (rows,)
    expected = list_result_rows(nk.match(*data, **options))
    assert list_result_rows(nk.match(*data, **options, tables=60, key_length=1)) == expected
    assert len(nk.match(*data, **options, tables=1, key_length=20)) < len(expected)
