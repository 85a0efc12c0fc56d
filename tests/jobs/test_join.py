import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import list_result_rows, make_near_duplicates, make_planted_pairs, make_sentence, small_sets, thresholds

import nearkin as nk


@given(small_sets, thresholds)
def test_a_self_join_equals_the_oracle(force_set_method, sets, threshold):
    assert list_result_rows(nk.join(sets, threshold=threshold)) == oracle.find_pairs(sets, threshold=threshold)


@given(small_sets, small_sets, thresholds)
def test_a_join_of_two_collections_equals_the_oracle(force_set_method, left, right, threshold):
    expected = oracle.find_pairs(left, right, threshold=threshold)
    assert list_result_rows(nk.join(left, right, threshold=threshold)) == expected


@given(
    st.lists(st.none() | st.text("ab É+.", max_size=25), max_size=20),
    thresholds,
    st.sampled_from(["words:2", "chars:3"]),
)
def test_texts_match_as_their_shingles_do(texts, threshold, shingle):
    expected = oracle.find_pairs([oracle.make_shingles(text, shingle) for text in texts], threshold=threshold)
    assert list_result_rows(nk.join(texts, threshold=threshold, shingle=shingle, recall=1)) == expected


@pytest.mark.parametrize(("threshold", "size"), [(0.3, 40), (0.8, 60), (0.95, 700)])
def test_sets_of_many_sizes_in_large_buckets_equal_the_oracle(force_set_method, threshold, size):
    sets = make_near_duplicates(220, size=size, families=4)
    assert list_result_rows(nk.join(sets, threshold=threshold)) == oracle.find_pairs(sets, threshold=threshold)
    left = sets[:150]
    right = sets[150:]
    expected = oracle.find_pairs(left, right, threshold=threshold)
    assert list_result_rows(nk.join(left, right, threshold=threshold)) == expected


@pytest.mark.parametrize(("intersection_size", "union_size"), [(3, 10), (7, 10), (4, 5), (240, 300), (2850, 3000)])
def test_the_filter_passes_every_pair_at_the_threshold(force_set_method, intersection_size, union_size):
    pairs = nk.join(make_planted_pairs(200, intersection_size, union_size), threshold=intersection_size / union_size)
    assert pairs.left.tolist() == list(range(0, 400, 2))


@given(st.data(), small_sets, small_sets)
def test_within_pairs_only_equal_labels(data, left, right):
    labels = tuple(
        data.draw(st.lists(st.sampled_from(["a", "b", None]), min_size=len(side), max_size=len(side)))
        for side in (left, right)
    )
    options = {"threshold": 0.5, "within": labels[0]}
    assert list_result_rows(nk.join(left, **options)) == oracle.find_pairs(left, **options)
    options["within"] = labels
    assert list_result_rows(nk.join(left, right, **options)) == oracle.find_pairs(left, right, **options)


def test_a_pair_below_the_threshold_is_never_reported():
    for seed in range(50):
        assert len(nk.join([set("ab"), set("abcdf")], threshold=0.5, tables=20, key_length=1, seed=seed)) == 0


def test_threshold_one_pairs_equal_sets_only(force_set_method):
    sets = [range(1000), range(1001), range(999, -1, -1)]
    assert list_result_rows(nk.join(sets, threshold=1.0)) == [(0, 2, 1.0)]
    assert list_result_rows(nk.join(sets[:1], sets, threshold=1.0)) == [(0, 0, 1.0), (0, 2, 1.0)]


@pytest.mark.parametrize("rows", [["same"] * 5, [[*range(50), 100 + row] for row in range(5)]])
def test_max_pairs_is_inclusive(rows):
    assert len(nk.join(rows, max_pairs=10)) == 10
    with pytest.raises(nk.TooManyPairsError):
        nk.join(rows, max_pairs=9)


def test_a_join_with_exactly_max_pairs_passes_the_sampled_limit_check():
    row_count = 1500
    pair_count = row_count * (row_count - 1) // 2
    rows = [[*range(50), 100 + row] for row in range(row_count)]
    assert len(nk.join(rows, max_pairs=pair_count)) == pair_count


def test_long_documents_among_short_ones_are_scored_exactly():
    long_text = make_sentence(range(1_000_000))
    assert list_result_rows(nk.join(["short", long_text, "brief", long_text + " end"])) == [(1, 3, 999_996 / 999_997)]


@pytest.mark.parametrize("has_two_inputs", [False, True])
def test_pair_order_is_independent_of_the_thread_count(monkeypatch, has_two_inputs):
    sets = make_near_duplicates(150, families=2) * 2
    inputs = (sets, sets) if has_two_inputs else (sets,)
    expected = list_result_rows(nk.join(*inputs, threads=1))
    monkeypatch.setattr("nearkin.pipeline.pairs.CHUNK_WORDS", 100)
    assert list_result_rows(nk.join(*inputs, threads=3)) == expected
    assert len(expected) > 10 * len(sets)
