import shutil
from pathlib import Path

import geometry
import numpy as np
import pytest
from geometry import MEASURES
from scipy import sparse

import nearkin as nk
from nearkin.backends.vector import scan_search

RECORD_TYPES = [*MEASURES, "sparse"]
HIGH_RECALL = 1 - 1e-9


def make_case(record_type, row_count):
    """Return the measure, a dense matrix, a threshold, and a function that converts the matrix to `record_type`."""
    measure = "cosine" if record_type == "sparse" else record_type
    rows, threshold = geometry.make_clustered_points(measure, row_count)
    to_records = sparse.csr_array if record_type == "sparse" else np.asarray
    return measure, rows, threshold, to_records


@pytest.fixture(params=["exact", "sketches", "tables"])
def force_search_method(request, monkeypatch):
    """Run a test under each search method, by making that method the cheapest even for a small index."""
    if request.param != "exact":
        monkeypatch.setattr(scan_search.SnapshotScanner, "_compute_max_candidates", lambda *_: 10**5)
        monkeypatch.setattr(scan_search, "BIT_SLICING_THRESHOLD_WORDS", 0)
    monkeypatch.setattr(scan_search, "SCAN_QUERY_COST_NS", 1e9 if request.param == "tables" else 0)


@pytest.mark.parametrize("record_type", RECORD_TYPES)
def test_queries_equal_the_oracle_after_adds_and_removals(record_type, force_search_method, tmp_path):
    measure, rows, threshold, to_records = make_case(record_type, 900)
    queries = rows[800:]
    rows = rows[:800]
    is_live = np.zeros(800, bool)
    nk.Index(measure=measure, threshold=threshold, recall=HIGH_RECALL).save(tmp_path)
    for start, stop in ((0, 1), (1, 2), (2, 40), (40, 700), (700, 701), (701, 800)):
        with nk.Index.open(tmp_path, writable=True) as index:
            index.add(to_records(rows[start:stop]))
            index.remove(range(start + 1, stop, 7))
            is_live[start:stop] = True
            is_live[start + 1 : stop : 7] = False
    index = nk.Index.open(tmp_path)
    ids = np.flatnonzero(is_live)
    scores, order = geometry.find_nearest(measure, queries, rows[ids], len(ids))
    for query_slice in (slice(None), slice(2)):
        for k in (1, 7, 1000):
            actual_scores, actual_ids = index.search(to_records(queries[query_slice]), k)
            assert np.array_equal(actual_scores, scores[query_slice, :k])
            assert np.array_equal(actual_ids, ids[order[query_slice, :k]])
    is_match = geometry.meets_threshold(measure, scores, threshold)
    expected_ids = [ids[ranking[mask]].tolist() for ranking, mask in zip(order, is_match, strict=True)]
    assert [hits.ids.tolist() for hits in index.query(to_records(queries))] == expected_ids
    thresholded_scores, _ = index.search(to_records(queries), 3, threshold=threshold)
    assert np.array_equal(thresholded_scores, np.where(is_match, scores, np.nan)[:, :3], equal_nan=True)


@pytest.mark.parametrize("record_type", RECORD_TYPES)
def test_add_new_is_dedup_and_a_retry_changes_nothing(record_type, force_search_method):
    measure, rows, threshold, to_records = make_case(record_type, 600)
    index = nk.Index(measure=measure, threshold=threshold, recall=HIGH_RECALL)
    expected = nk.dedup(rows, measure=measure, threshold=threshold, recall=1)
    for _ in range(2):
        results = [
            index.add_new(to_records(rows[start : start + 200]), range(start, start + 200)) for start in (0, 200, 400)
        ]
        assert np.concatenate([result.kept_by for result in results]).tolist() == expected.kept_by.tolist()
        assert np.concatenate([result.score for result in results]).tolist() == expected.score.tolist()
        assert list(index) == expected.kept.tolist()


def test_a_retry_changes_nothing_even_where_the_recall_is_low():
    base = geometry.make_points("normal", 3000)
    rows = np.r_[base, geometry.make_neighbors("cosine", base, 0.9)]
    index = nk.Index(recall=0.5)
    first = index.add_new(rows, range(6000))
    second = index.add_new(rows, range(6000))
    assert first.keep.tolist() == second.keep.tolist()
    assert len(index) == len(first.kept)


@pytest.mark.parametrize("force_search_method", ["sketches", "tables"], indirect=True)
@pytest.mark.parametrize(
    ("measure", "score", "threshold", "distribution"),
    [
        *(("cosine", 0.97, None, distribution) for distribution in ("normal", "positive", "shifted")),
        *(
            ("euclidean", 1.5, threshold, distribution)
            for threshold in (None, 1.5)
            for distribution in ("positive", "spread")
        ),
        ("manhattan", 6, 6, "shifted"),
        ("manhattan", 6, None, "normal"),
    ],
)
def test_planted_neighbours_are_found_at_the_recall(force_search_method, measure, score, threshold, distribution):
    """The index is fitted on rows unrelated to the queries. Seeds 0 to 2, tolerance of four standard errors."""
    queries = geometry.make_points(distribution, 700, 64)
    is_found_by_query = []
    is_found_by_search = []
    for seed in range(3):
        index = nk.Index(measure=measure, threshold=threshold, recall=0.8, seed=seed)
        index.add(geometry.make_points("normal", 1000, 64, 5), range(-1000, 0))
        index.add(geometry.make_neighbors(measure, queries, score))
        is_found_by_query.append([row in hits.ids for row, hits in enumerate(index.query(queries, threshold=score))])
        is_found_by_search.append((index.search(queries, 3)[1] == np.arange(700)[:, None]).any(axis=1))
    geometry.assert_recall(is_found_by_query, 0.8)
    geometry.assert_recall(is_found_by_search, 0.8)


@pytest.mark.parametrize("force_search_method", ["sketches"], indirect=True)
@pytest.mark.parametrize("measure", ["cosine", "euclidean"])
def test_a_scan_of_sketches_keeps_the_recall_of_the_top_ten(measure, force_search_method):
    mixing = np.random.default_rng(2).normal(size=(10, 64))
    rows = geometry.make_points("normal", 12_000, 10, seed=0) @ mixing
    queries = geometry.make_points("normal", 300, 10, seed=1) @ mixing
    index = nk.Index(measure=measure)
    index.add(rows)
    _, expected_ids = geometry.find_nearest(measure, queries, rows, 10)
    (_, ids) = index.search(queries, recall=0.5)
    geometry.assert_recall((ids == expected_ids[:, -1:]).any(axis=1), 0.5)
    assert 0.5 < np.mean([np.isin(*pair) for pair in zip(expected_ids, ids, strict=True)]) < 1
    assert np.array_equal(index.search(queries, recall=1)[1], expected_ids)


def test_the_default_search_of_uniform_vectors_has_the_recall():
    rows, queries = np.random.default_rng(0).random((2, 1000, 128), np.float32)
    index = nk.Index(measure="euclidean")
    index.add(rows)
    _, expected_ids = geometry.find_nearest("euclidean", queries, rows, 5)
    _, actual_ids = index.search(queries, k=5)
    geometry.assert_recall(actual_ids == expected_ids, 0.99)


@pytest.mark.parametrize(
    ("measure", "threshold", "score"),
    [("cosine", None, 0.99), ("euclidean", None, 0.5), ("manhattan", 2, 1), ("hamming", 3, 3)],
)
def test_near_duplicate_queries_do_not_scan(measure, threshold, score, monkeypatch):
    rows = geometry.make_points("flags" if measure == "hamming" else "normal", 60_000, 64)
    queries = geometry.make_neighbors(measure, rows[:200], score)
    index = nk.Index(measure=measure, threshold=threshold)
    index.add(rows)
    scanned_query_counts = []
    find_matches = scan_search.SnapshotScanner.find_matches

    def count_and_find_matches(scanner, pending_queries, *args):
        scanned_query_counts.append(len(pending_queries))
        return find_matches(scanner, pending_queries, *args)

    monkeypatch.setattr(scan_search.SnapshotScanner, "find_matches", count_and_find_matches)
    geometry.assert_recall(index.search(queries, 1)[1].ravel() == np.arange(200), 0.99)
    assert max(hits.total for hits in index.query(queries, threshold=score)) < 1000
    assert sum(scanned_query_counts) <= 2


@pytest.mark.parametrize(("measure", "threshold"), [("cosine", 0.96), ("cosine", 0.1), ("hamming", 1), ("hamming", 20)])
def test_a_query_stops_at_its_budget_and_reports_it(measure, threshold):
    rows, _ = geometry.make_clustered_points(measure, 500)
    index = nk.Index(measure=measure, threshold=threshold, recall=HIGH_RECALL)
    index.add(rows)
    complete = index.query(rows[0], budget=10**9)
    assert complete.ids.tolist() == index.query(rows[0]).ids.tolist()
    assert complete.status == "buckets_exhausted"
    truncated = index.query(rows[0], budget=5)
    assert truncated.total == complete.total
    assert truncated.scanned == 5
    assert truncated.status == "budget_exhausted"
    assert truncated.verified.tolist() == complete.verified[: 5 - truncated.duplicates].tolist()


def test_an_index_copies_its_rows_and_widens_the_dtype_when_needed():
    rows = np.array([[1, 2], [3, 4]], np.float32)
    index = nk.Index(measure="manhattan")
    index.add(rows)
    rows[:] = 0
    index.add([[0.5, 6.0]])
    assert index.info()["records"] == "float32 vectors of 2 dimensions"
    index.add([[0.1, 0.0]])
    assert index.info()["records"] == "float64 vectors of 2 dimensions"
    assert index.search([0, 0], 9)[0].tolist() == [[0.1, 3, 6.5, 7]]


def test_search_ranks_null_rows_and_zero_vectors_too():
    cosine_index = nk.Index(measure="cosine")
    euclidean_index = nk.Index(measure="euclidean")
    for index in (cosine_index, euclidean_index):
        assert index.search([1, 0])[1].shape == (1, 0)
        index.add([None])
        index.add([[0, 0], [-2, 0]])
    scores, ids = euclidean_index.search([1, 0])
    assert scores.tolist() == [[1, 3, np.inf]]
    assert ids.tolist() == [[1, 2, 0]]
    scores, ids = cosine_index.search([[1, 0], [0, 0]])
    assert scores.tolist() == [[-1, 0, 0], [0, 0, 0]]
    assert ids.tolist() == [[2, 0, 1], [0, 1, 2]]


def test_an_index_with_no_measure_takes_cosine_from_its_first_floats():
    index = nk.Index()
    with pytest.raises(nk.RowError, match="Row 1 has NaN"):
        index.add([[1.0, 0.0], [np.nan, 1.0]])
    assert len(index.query([1.0, 0.0])) == 0
    assert index.options.measure == "jaccard"
    assert index.options.threshold == 0.8
    index.add(np.eye(2))
    assert index.query([1, 0.1]).ids.tolist() == [0]
    assert index.options.measure == "cosine"
    assert index.options.threshold == 0.9
    with pytest.raises(nk.RowError, match="Row 0 has 3 dimensions, where 2"):
        index.query([1, 0, 0])
    with pytest.raises(nk.DataTypeError, match="Row 0 is of type text"):
        index.add(["a text"])


@pytest.mark.parametrize(
    "code", ["00000000000000ff", 255, np.int64(255), bytes(7) + b"\xff", [0] * 7 + [255], np.arange(64) > 55]
)
def test_one_code_in_any_form_is_one_query(code):
    index = nk.Index(measure="hamming", threshold=1)
    index.add(np.array([0, 254]))
    assert index.query(code).ids.tolist() == [1]
    assert len(index.query(np.array([3, 4]))) == 2


def test_a_distance_index_needs_a_threshold_only_to_match():
    index = nk.Index(measure="euclidean")
    index.add(np.eye(2))
    assert index.query([1, 1], threshold=1).ids.tolist() == [0, 1]
    for call in (index.query, index.add_new):
        with pytest.raises(nk.OptionError, match="no default threshold"):
            call(np.eye(2))
    with pytest.raises(nk.OptionError, match="Give a recall"):
        nk.Index(measure="cosine", tables=4, key_length=4)


def test_indexes_fitted_on_different_rows_merge_and_refresh(force_search_method, tmp_path):
    rows, threshold = geometry.make_clustered_points("euclidean", 300)
    first = nk.Index(measure="euclidean", recall=HIGH_RECALL)
    second = nk.Index(measure="euclidean", recall=HIGH_RECALL)
    first.add(rows[:5])
    second.add(rows[5:], range(5, 300))
    first.save(tmp_path)
    reader = nk.Index.open(tmp_path)
    with nk.Index.open(tmp_path, writable=True) as writer:
        writer.merge(second)
        assert writer.add(rows[:1] + 100).tolist() == [300]
        with pytest.raises(nk.OptionError, match="differ in threshold"):
            writer.merge(nk.Index(measure="euclidean", threshold=threshold, recall=HIGH_RECALL))
    reader.refresh()
    assert np.array_equal(reader.search(rows, 4)[1], geometry.find_nearest("euclidean", rows, rows, 4)[1])


@pytest.mark.parametrize("record_type", ["euclidean", "hamming", "sparse"])
def test_a_damaged_segment_never_crashes_a_query(record_type, force_search_method, tmp_path):
    measure, rows, threshold, to_records = make_case(record_type, 30)
    index = nk.Index(measure=measure)
    rng = np.random.default_rng(0)
    error_count = 0
    index.add(to_records(rows))
    index.save(tmp_path)
    (path,) = tmp_path.glob("*.segment")
    original_words = np.fromfile(path, np.uint64)
    for _ in range(25):
        damaged = original_words.copy()
        damaged[rng.integers(len(original_words), size=len(original_words) // 100)] = rng.choice(
            np.array([3, 2**40, 2**64 - 1], np.uint64)
        )
        path.unlink()
        damaged.tofile(path)
        try:
            nk.Index.open(tmp_path).query(to_records(rows), threshold=threshold)
            nk.Index.open(tmp_path).search(to_records(rows), 5)
        except nk.DamagedIndexError:
            error_count += 1
    assert error_count > 0


@pytest.mark.parametrize("name", [*RECORD_TYPES, "cells"])
def test_a_frozen_format_2_index_opens_and_answers_queries(name, force_search_method, tmp_path):
    """Release 0.2.0 wrote these directories. Never regenerate them."""
    frozen = shutil.copytree(Path(__file__).with_name("format-2"), tmp_path / "frozen")
    rows = np.load(frozen / "rows.npy")
    with nk.Index.open(frozen / name, writable=True) as index:
        index.check()
        measure = index.options.measure
        rows = rows > 0 if measure == "hamming" else rows
        index.add(rows[20:])
        scores, ids = index.search(rows, 3, recall=HIGH_RECALL)
    expected, order = geometry.find_nearest(measure, rows, rows[1:], 3)
    assert scores.tolist() == expected.tolist()
    assert ids.tolist() == (order + 1).tolist()
