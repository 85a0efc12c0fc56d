import math
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import geometry
import numpy as np
import oracle
import pandas as pd
import pyarrow as pa
import pytest
from samples import list_result_rows, make_near_duplicates, make_planted_pairs, make_sentence

import nearkin as nk
from nearkin.backends.minhash import single_text
from nearkin.segments import merging


def list_hits(hits):
    return list(zip(hits.ids.tolist(), hits.scores.tolist(), strict=True))


def build_index(rows, batch_count=1, **options):
    """Return an index to which `rows` were added in `batch_count` calls."""
    index = nk.Index(**options)
    for row_indices in np.array_split(np.arange(len(rows)), batch_count):
        index.add([rows[row] for row in row_indices])
    return index


@pytest.mark.parametrize(
    ("index_threshold", "intersection_size", "union_size"),
    [(0.8, 4, 5), (0.8, 240, 300), (0.8, 14, 20), (0.8, 10, 20), (0.5, 1, 2), (0.3, 6, 20), (0.95, 19, 20)],
)
def test_rows_at_the_query_threshold_are_found_at_the_recall(index_threshold, intersection_size, union_size):
    """Default seed, tolerance of four standard errors. The query threshold may be below the index's."""
    pair_count = 4000
    batch_size = 100
    rows = make_planted_pairs(pair_count, intersection_size, union_size)
    index = build_index(rows[::2], threshold=index_threshold)
    queries = rows[1::2]
    all_hits = []
    for start in range(0, pair_count, batch_size):
        all_hits += index.query(queries[start : start + batch_size], threshold=intersection_size / union_size)
    geometry.assert_recall([row_id in hits.ids for row_id, hits in enumerate(all_hits)], 0.99)


@pytest.mark.parametrize("batch_count", [7, 700])
def test_results_are_independent_of_the_batch_size(monkeypatch, batch_count):
    monkeypatch.setattr(merging, "MERGE_CHUNK_ITEMS", 1000)
    texts = list(map(make_sentence, make_near_duplicates(700)))
    options = {"tables": 4, "key_length": 6, "threshold": 0.6}
    reference_index = build_index(texts, **options)
    index = build_index(texts, batch_count, **options)
    removed_ids = range(0, len(texts), 3)
    reference_index.remove(removed_ids)
    index.remove(removed_ids)
    expected = list(map(list_hits, reference_index.query(texts)))
    assert [list_hits(index.query(text)) for text in texts] == expected
    assert index.info()["segments"] <= 8
    index.compact()
    assert list(map(list_hits, index.query(texts))) == expected


def test_texts_beyond_the_limits_of_the_single_text_path_are_queried_correctly():
    texts = ["same"] * (single_text.MAX_SINGLE_TEXT_MATCHES + 1) + [make_sentence(range(20_000)), "ﷺ" * 9000, " "]
    index = build_index(texts, len(texts))
    assert [len(index.query(text)) for text in texts[-4:]] == [single_text.MAX_SINGLE_TEXT_MATCHES + 1, 1, 1, 0]
    with pytest.raises(nk.RowError, match="surrogate"):
        index.query("\ud800")


def test_a_query_with_a_budget_scans_the_buckets_in_order():
    sets = make_near_duplicates(120, families=2)
    index = build_index(sets, 5, tables=3, key_length=2)
    removed_ids = [4, 50]
    index.remove(removed_ids)
    entries = []
    for table_keys in index._snapshot.schema.hash_sets(index.encode(sets).records):
        bucket = np.flatnonzero(table_keys == table_keys[0]).tolist()
        entries += [row for row in bucket if row not in removed_ids]
    matching_ids = {row for _, row, _ in oracle.find_pairs(sets[:1], sets)}
    for budget in range(len(entries) + 2):
        scanned = entries[:budget]
        verified = list(dict.fromkeys(scanned))
        hits = index.query(sets[0], budget=budget)
        assert hits.total == len(entries)
        assert hits.scanned == len(scanned)
        assert hits.duplicates == len(scanned) - len(verified)
        assert hits.verified.tolist() == verified
        assert hits.accepted.tolist() == [row for row in verified if row in matching_ids]
        assert sorted(hits.ids) == sorted(hits.accepted)
        assert hits.status == ("buckets_exhausted" if budget >= len(entries) else "budget_exhausted")


@pytest.mark.parametrize("k", [1, 7, 400])
def test_exact_search_equals_the_oracle(monkeypatch, k):
    monkeypatch.setattr("nearkin.backends.minhash.scan.MAX_TASK_ROWS", 16)
    monkeypatch.setattr("nearkin.backends.minhash.scan.QUERY_BLOCK_TOKENS", 1000)
    sets = make_near_duplicates(300)
    scores, ids = build_index(sets, 3).search(sets[:70], k, recall=1)
    expected_scores = np.zeros((70, 300))
    for left, right, score in oracle.find_pairs(sets[:70], sets, threshold=1e-9):
        expected_scores[left, right] = score
    np.testing.assert_array_equal(ids, np.argsort(-expected_scores, axis=1, kind="stable")[:, :k])
    np.testing.assert_array_equal(scores, np.take_along_axis(expected_scores, ids, axis=1))


@pytest.mark.parametrize("recall", [0.7, 0.9])
def test_search_finds_each_neighbour_at_the_recall(recall):
    """Each query has two neighbours, just above the similarity that full-length keys guarantee. The nearer counts."""
    index = nk.Index()
    intersection_size = math.ceil(200 * index._snapshot.schema.compute_min_similarity(8, recall))
    rows = np.arange(3000 * 200).reshape(3000, 200)
    index.add([*rows[:, : intersection_size + 1], *rows[:, -intersection_size:]])
    _, ids = index.search(list(rows), k=1, recall=recall)
    assert recall <= np.mean(ids[:, 0] == np.arange(3000)) < 1


def test_search_with_a_threshold_pads_with_nan_and_none():
    index = nk.Index()
    assert index.search([{1}])[0].shape == (1, 0)
    index.add([{1, 2}, {1, 3, 4, 5}], ["near", "far"])
    scores, ids = index.search([{1}, {9}], threshold=0.5)
    np.testing.assert_array_equal(scores, [[0.5, np.nan], [np.nan, np.nan]])
    assert ids.tolist() == [["near", None], [None, None]]


def test_query_distinguishes_one_record_from_a_batch():
    texts = build_index(["a", "b"])
    sets = build_index([["a", "b"]])
    assert list(map(list_hits, texts.query(["b", "a", None]))) == [[(1, 1)], [(0, 1)], []]
    assert list_hits(texts.query([{"role": "user", "content": "b"}])) == [(1, 1)]
    assert list_hits(sets.query(["b", "a"])) == [(0, 1)]
    assert list_hits(sets.query([{"a", "b"}])[0]) == [(0, 1)]
    for container in (pd.Series, pa.array, np.array):
        assert list_hits(sets.query(container(["a", "b"]))) == [(0, 1)]
    assert texts.query([]) == []
    assert len(nk.Index().query("a")) == 0


def test_add_new_is_the_same_in_one_batch_as_row_by_row():
    sets = make_near_duplicates(500)
    options = {"tables": 3, "key_length": 6, "threshold": 0.7}
    batched_index = nk.Index(**options)
    incremental_index = nk.Index(**options)
    result = batched_index.add_new(sets, range(500))
    row_results = [incremental_index.add_new([record], [row]) for row, record in enumerate(sets)]
    expected = []
    for row, row_result in enumerate(row_results):
        expected += [(row, kept_by, score) for _, kept_by, score in list_result_rows(row_result)]
    assert list_result_rows(result) == expected
    assert list_result_rows(batched_index.add_new(sets, range(500))) == list_result_rows(result)
    assert len(batched_index) == len(incremental_index) == len(result.kept)


def test_an_existing_row_in_another_batch_is_reported_as_a_duplicate_of_itself():
    index = nk.Index()
    index.add_new(["one", "two", ""], ["a", "b", "blank"])
    assert list_result_rows(index.add_new(["One", "three", ""], ["a", "c", "blank"])) == [(0, "a", 1.0)]
    assert len(index) == 4


def test_add_new_replaces_changed_content_only_with_replace():
    index = nk.Index()
    index.add(["one", "two", "six"], ["a", "b", "c"])
    batch = ["one again", "One", "two again", "Six!"], ["a", "was a", "b", "c"]
    with pytest.raises(nk.ChangedRowsError, match="'a' and 1 more") as raised:
        index.add_new(*batch)
    assert raised.value.ids.tolist() == ["a", "b"]
    assert list(index) == ["a", "b", "c"]
    for _ in range(2):
        assert list_result_rows(index.add_new(*batch, replace=True)) == [(3, "c", 1.0)]
        assert list(index) == ["c", "a", "was a", "b"]


def test_search_among_many_copies_takes_the_first():
    index = build_index(["same"] * 3000 + [make_sentence([*range(50), 100 + row]) for row in range(3000)], 3)
    _, ids = index.search(["same", make_sentence(range(50))] * 30, k=3)
    assert ids.tolist() == [[0, 1, 2], [3000, 3001, 3002]] * 30


def test_add_new_of_near_duplicates_takes_linear_work():
    index = nk.Index()
    rows = [[*range(60), 100 + row] for row in range(40_000)]
    index.add(rows[:20_000])
    assert index.add_new(rows[20_000:]).stats.compared < 60_000
    assert nk.Index().add_new(rows).stats.compared < 120_000


def test_auto_increment_ids_are_never_reused():
    index = build_index(["a", "b"])
    index.add(["c"], [10])
    index.remove(10)
    assert index.add(["d", "e"]).tolist() == [11, 12]
    assert 11 in index
    for absent_id in (10, "11", 1.5):
        assert absent_id not in index


def test_merge_keeps_the_order_and_leaves_the_source_unchanged():
    target = build_index(["a", "b"])
    source = nk.Index()
    source.add(["a", "c", "d"], [7, 8, 0])
    source.remove(0)
    target.merge(source)
    target.remove(8)
    assert list_hits(target.query("a")) == [(0, 1), (7, 1)]
    assert len(target) == 3
    assert len(source) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.add(["x", "y"], [5, 5]), "id 5 is repeated"),
        (lambda index: index.add(["x", "y"], [5, 1]), "already has the id 1"),
        (lambda index: index.add(["x", "y"], [5]), "1 ids for 2 rows"),
        (lambda index: index.add(["x"], ["five"]), "ids of type int"),
        (lambda index: index.add(["x", "y"], [5, "six"]), "all strings, or all integers"),
        (lambda index: index.add(["x"], [2**63]), "all strings, or all integers"),
        (lambda index: index.add(["x", 5]), "Row 1 is of type int"),
        (lambda index: index.add("x"), "not a single str"),
        (lambda index: index.add([{1}]), "holds texts"),
        (lambda index: index.add_new(["x", "y"], [5, 1]), "id 1, with other content"),
        (lambda index: index.remove([0, 5]), "no id 5"),
        (lambda index: index.query({1}), "holds texts"),
        (lambda index: index.query("a", budget=-1), "budget must be"),
        (lambda index: index.query("a", threshold=2), "threshold must be"),
        (lambda index: index.search("a", k=0), "k must be"),
        (lambda index: index.merge(build_index(["x"], seed=1)), "differ in seed"),
        (lambda index: index.merge(build_index(["x"], shingle="chars:3")), "differ in shingle"),
        (lambda index: index.merge(build_index(["x"])), "already has the id 0"),
        (lambda index: index.remove(pd.DataFrame([[1]])), "one column"),
        (lambda index: index.add(["x", "y"], {5, 6}), "no order"),
        (lambda index: index.add(["x"], np.ma.masked_array([5], [True])), "all strings, or all integers"),
        (lambda index: index.add(nk.Index(seed=1).encode(["x"])), "another index"),
        (lambda index: index.merge("a path"), "takes an Index"),
        (pickle.dumps, "Use save"),
        (lambda index: index.commit(), "Use save"),
    ],
)
def test_a_call_that_fails_changes_nothing(call, message):
    index = build_index(["a", "b"])
    with pytest.raises(nk.NearkinError, match=message):
        call(index)
    assert index.search("x", 9)[1].tolist() == [[0, 1]]


def test_concurrent_queries_see_only_complete_batches():
    """Each batch has two rows, so every snapshot of the index holds the first 2n ids."""
    index = nk.Index()
    text = make_sentence(range(50))
    is_done = threading.Event()

    def query_until_done(_):
        id_lists = []
        while not is_done.is_set():
            id_lists.append(index.query(text).ids.tolist())
        return id_lists

    with ThreadPoolExecutor(8) as pool:
        thread_results = pool.map(query_until_done, range(8))
        for _ in range(150):
            index.add([text, text])
        is_done.set()
    id_lists = [ids for thread_id_lists in thread_results for ids in thread_id_lists]
    assert all(ids == list(range(len(ids) // 2 * 2)) for ids in id_lists)
    assert len(set(map(len, id_lists))) > 2


def test_concurrent_add_new_calls_add_each_text_once():
    index = nk.Index()
    with ThreadPoolExecutor(8) as pool:
        added_count = sum(pool.map(lambda call: index.add_new([f"text {call // 8}"]).keep.sum(), range(1600)))
    assert added_count == len(index) == 200


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({1, 2}, {}),
        ({1, 2}, {"recall": 1}),
        ({1, 2}, {"measure": "containment"}),
        ([1.0, 2.0], {}),
        ([1.0, 2.0], {"recall": 1}),
        ("ff00", {"measure": "hamming", "threshold": 1}),
    ],
)
def test_a_batch_with_too_many_hits_raises(monkeypatch, row, options):
    monkeypatch.setattr("nearkin.pipeline.match_collector.MAX_PAIRS", 300_000)
    index = nk.Index(**options)
    index.add([row] * 100)
    assert sum(map(len, index.query([row] * 3000))) == 300_000
    with pytest.raises(nk.TooManyPairsError, match="fewer rows at a time"):
        index.query([row] * 3001)
    assert index.search([row] * 3001, 100)[1].shape == (3001, 100)
