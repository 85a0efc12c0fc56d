import geometry
import numpy as np
import oracle
import pytest
from geometry import MEASURES
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from samples import list_result_rows
from scipy import sparse

import nearkin as nk
from nearkin.pipeline import verification

# Small integers, so that many pairs are exactly at a threshold.
matrices = st.integers(1, 5).flatmap(
    lambda columns: arrays(np.int8, st.tuples(st.integers(0, 30), st.just(columns)), elements=st.integers(-4, 4))
)
THRESHOLDS = {"cosine": [0.5, 0.6, 0.8, 1], "euclidean": [0, 1, 3, 5], "manhattan": [0, 2, 7], "hamming": [0, 1, 2, 9]}


def to_records(measure, matrix):
    return matrix > 0 if measure == "hamming" else matrix


@pytest.mark.parametrize("measure", MEASURES)
@settings(max_examples=25)
@given(matrices, st.data())
def test_join_equals_the_oracle(force_vector_method, measure, matrix, data):
    matrix = to_records(measure, matrix)
    threshold = data.draw(st.sampled_from(THRESHOLDS[measure]))
    labels = np.arange(len(matrix)) % data.draw(st.integers(1, 3))
    left_count = len(matrix) // 3
    options = {"measure": measure, "threshold": threshold}
    assert list_result_rows(nk.join(matrix, **options)) == geometry.find_pairs(measure, matrix, threshold=threshold)
    sides = (matrix[:left_count], matrix[left_count:])
    within = (labels[:left_count], labels[left_count:])
    expected = geometry.find_pairs(measure, *sides, threshold=threshold, within=within)
    assert list_result_rows(nk.join(*sides, within=within, **options)) == expected


@settings(max_examples=25)
@given(matrices, st.sampled_from(THRESHOLDS["cosine"]))
def test_a_sparse_matrix_equals_the_oracle(force_vector_method, matrix, threshold):
    rows = sparse.csc_array(matrix)
    options = {"measure": "cosine", "threshold": threshold}
    assert list_result_rows(nk.join(rows, **options)) == geometry.find_pairs("cosine", matrix, threshold=threshold)
    expected = geometry.find_pairs("cosine", matrix, matrix[:4], threshold=threshold)
    assert list_result_rows(nk.join(rows, matrix[:4], **options)) == expected
    assert list_result_rows(nk.join(matrix, rows[:4], **options)) == expected


@pytest.mark.parametrize("measure", MEASURES)
def test_every_job_equals_the_oracle(force_vector_method, measure, monkeypatch):
    monkeypatch.setattr(verification, "TYPICAL_LAZY_CANDIDATES", 3)  # the candidate lists overflow
    monkeypatch.setattr(verification, "MAX_LISTED_CANDIDATES", 5)
    matrix, threshold = geometry.make_clustered_points(measure, 700)
    options = {"measure": measure, "threshold": threshold}
    priorities = np.random.default_rng(1).random(700)
    for within in (None, np.arange(700) % 3):
        expected = geometry.find_pairs(measure, matrix, threshold=threshold, within=within)
        assert list_result_rows(nk.join(matrix, within=within, **options)) == expected
        removals = oracle.find_removals(expected, np.argsort(-priorities).tolist())
        assert list_result_rows(nk.dedup(matrix, keep=priorities, within=within, **options)) == removals
        clusters = nk.cluster(matrix, linkage="single", within=within, **options)
        assert clusters.leaders[clusters.labels].tolist() == oracle.label_components(expected, 700)
    matches = geometry.find_pairs(measure, matrix[300:], matrix[:300], threshold=threshold)
    expected = oracle.select_first_matches(matches)
    assert list_result_rows(nk.dedup(matrix[300:], against=matrix[:300], **options)) == expected


@pytest.mark.parametrize("measure", MEASURES)
def test_low_recall_tables_give_the_same_pairs_for_every_job_and_thread_count(measure):
    matrix, threshold = geometry.make_clustered_points(measure, 900)
    options = {"measure": measure, "threshold": threshold, "tables": 2, "key_length": 16}
    pairs = list_result_rows(nk.join(matrix, threads=1, **options))
    assert set(pairs) < set(geometry.find_pairs(measure, matrix, threshold=threshold))
    assert list_result_rows(nk.join(matrix, threads=3, **options)) == pairs
    expected = oracle.find_removals(pairs, reversed(range(len(matrix))))
    assert list_result_rows(nk.dedup(matrix, keep="last", **options)) == expected


@pytest.mark.parametrize("measure", MEASURES[:3])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-40), (0, 1e40), (2.0**40, 1), (0, 1)])
def test_float32_sums_lose_no_pair_at_any_scale(force_vector_method, measure, offset, scale):
    matrix, threshold = geometry.make_clustered_points(measure, 200)
    matrix = matrix.astype(np.float64) * scale + offset * (np.arange(200) % 2)[:, None]
    matrix[:2] = 1e55
    threshold = threshold if measure == "cosine" else threshold * scale * 1.001
    pairs = nk.join(matrix, measure=measure, threshold=threshold)
    left, right, scores = zip(*geometry.find_pairs(measure, matrix, threshold=threshold), strict=True)
    assert pairs.left.tolist() == list(left)
    assert pairs.right.tolist() == list(right)
    assert pairs.score == pytest.approx(scores, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("measure", "threshold", "distribution"),
    [
        *(("cosine", 0.97, distribution) for distribution in ("normal", "spread")),
        ("cosine", 0.6, "normal"),
        ("cosine", 0.998, "positive"),
        *(("euclidean", 1.0, distribution) for distribution in ("normal", "positive", "spread")),
        *(("manhattan", 2.0, distribution) for distribution in ("positive", "spread")),
    ],
)
def test_pairs_at_the_threshold_are_found_at_the_planned_recall(measure, threshold, distribution):
    """Misses are correlated in few dimensions, so the recall is averaged over seeds 0 to 3. Tolerance: 0.02."""
    pair_count = 4000
    is_found = []
    planned_recalls = []
    for seed in range(4):
        points = geometry.make_points(distribution, pair_count, 96, seed)
        neighbors = geometry.make_neighbors(measure, points, threshold)
        pairs = nk.join(np.r_[points, neighbors], measure=measure, threshold=threshold, recall=0.9, seed=seed)
        assert pairs.plan.method != "scan"
        assert 0.9 <= pairs.plan.recall < (0.99 if measure == "manhattan" else 0.94)
        is_planted = pairs.right == pairs.left + pair_count
        is_found.append(np.isin(np.arange(pair_count), pairs.left[is_planted]))
        planned_recalls.append(pairs.plan.recall)
    assert np.mean(is_found) == pytest.approx(np.mean(planned_recalls), abs=0.02)


@pytest.mark.parametrize(("measure", "threshold"), [("cosine", 0.99), ("euclidean", 1.0), ("manhattan", 2.0)])
def test_the_recall_holds_between_different_distributions(measure, threshold):
    queries = geometry.make_points("shifted", 3000, 96)
    others = geometry.make_points("normal", 9000, 96)
    others = np.r_[geometry.make_neighbors(measure, queries, threshold), others]
    pairs = nk.join(queries, others, measure=measure, threshold=threshold, recall=0.9)
    assert pairs.plan.method != "scan"
    geometry.assert_recall(np.isin(np.arange(3000), pairs.left[pairs.left == pairs.right]), 0.9)


def test_sparse_pairs_are_found_with_a_huge_column_count():
    rng = np.random.default_rng(0)
    columns = rng.integers(0, 2**40, (2000, 50))
    values = rng.normal(size=(2000, 50))
    values = np.r_[values, geometry.make_neighbors("cosine", values, 0.9)].ravel()
    matrix = sparse.csr_array((values, np.r_[columns, columns].ravel(), np.arange(0, 200_001, 50)), (4000, 2**40))
    assert nk.join(matrix, measure="cosine", recall=1).left.tolist() == list(range(2000))
    pairs = nk.join(matrix, measure="cosine", tables=8, key_length=10)
    geometry.assert_recall(np.isin(np.arange(2000), pairs.left), pairs.plan.recall, max_recall=pairs.plan.recall)


@pytest.mark.parametrize(("measure", "threshold"), [("cosine", 0.9), ("euclidean", 1), ("hamming", 8)])
@pytest.mark.parametrize("recall", [0.99, 1])
def test_a_cluster_of_near_copies_takes_linear_work(measure, threshold, recall):
    centre = np.tile(geometry.make_points("flags" if measure == "hamming" else "normal", 1, 64), (20_000, 1))
    matrix = geometry.make_neighbors(measure, centre, {"cosine": 0.999, "euclidean": 0.1, "hamming": 4}[measure])
    options = {"measure": measure, "threshold": threshold, "recall": recall}
    result = nk.dedup(matrix, **options)
    clusters = nk.cluster(matrix, linkage="single", **options)
    assert len(result.kept) <= 3
    assert len(clusters.leaders) == 1
    assert max(result.stats.compared, clusters.stats.compared) < 50 * len(matrix)
    with pytest.raises(nk.TooManyPairsError):
        nk.join(matrix, max_pairs=10**5, **options)


def test_identical_vectors_score_exactly_and_count_as_exact_copies():
    matrix = geometry.make_points("spread", 300, 37).astype(np.float32)
    for measure, perfect_score in (("cosine", 1), ("euclidean", 0), ("manhattan", 0)):
        result = nk.dedup(matrix, against=matrix, measure=measure, threshold=perfect_score)
        assert result.exact_copies == 300
        assert set(map(str, result.score)) == {f"{perfect_score}.0"}


def test_a_zero_vector_or_a_null_matches_nothing_and_is_counted():
    result = nk.dedup([[0.0, 0.0], None, [1.0, 2.0], [0.0, 0.0], None, [2.0, 4.0]])
    assert result.removed.tolist() == [5]
    assert result.stats.empty == 4
    assert result.plan.measure == "cosine"
    assert result.plan.threshold == 0.9
    assert nk.dedup([[0, 0], None, [0, 0], None], measure="euclidean", threshold=0).removed.tolist() == [2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "euclidean"}, "no default threshold"),
        ({"measure": "manhattan", "threshold": -1}, "at least 0"),
        ({"measure": "euclidean", "threshold": np.inf}, "finite"),
        ({"measure": "hamming", "threshold": 0.9}, "integer number of bits"),
        ({"threshold": 3}, "For a distance, name its measure"),
        ({"keep": "longest"}, "keep by a priority"),
        ({"tables": 1, "key_length": 5000}, "key_length may be at most"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(nk.OptionError, match=message):
        nk.dedup(np.ones((3, 2)), **options)


@pytest.mark.parametrize(
    ("measure", "threshold"), [("cosine", 0.9), ("euclidean", 2), ("manhattan", 2), ("hamming", 20)]
)
def test_the_planner_scans_few_rows_and_hashes_many(measure, threshold):
    options = {"measure": measure, "threshold": threshold, "dimensions": 256}
    assert nk.plan(rows=500, **options).method == "scan"
    # A small Hamming radius has an exact table method.
    scan_threshold = threshold * 4 if measure == "hamming" else threshold
    assert nk.plan(recall=1, **options | {"threshold": scan_threshold}).method == "scan"
    plan = nk.plan(rows=10**7, **options)
    assert plan.method == "tables"
    assert plan.recall >= 0.99
    assert plan.recall_at(0.95 if measure == "cosine" else threshold / 2) >= plan.recall


def test_a_scan_does_not_score_the_rows_between_scattered_matches():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(4, 8))[rng.integers(4, size=12_000)] * 100 + rng.normal(size=(12_000, 8))
    clusters = nk.cluster(points, measure="euclidean", threshold=9, linkage="single", recall=1)
    assert len(clusters.leaders) == 4
    assert clusters.stats.verified < 20 * len(points)


@pytest.mark.parametrize("job", [nk.join, nk.dedup, nk.cluster, nk.match])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("measure", ["cosine", "euclidean"])
def test_a_job_leaves_the_input_matrix_writable_and_unchanged(measure, dtype, job):
    points, threshold = geometry.make_clustered_points(measure, 100)
    matrix = points.astype(dtype, copy=True)
    job(matrix, measure=measure, threshold=threshold)
    assert matrix.flags.writeable
    np.testing.assert_array_equal(matrix, points)
