import datetime

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import list_result_rows, make_near_duplicates, make_sentence, small_sets, thresholds

import nearkin as nk
from nearkin.pipeline import verification

LOW_RECALL_OPTIONS = {"tables": 2, "key_length": 4}  # join and dedup must miss the same pairs


def get_keep_order(keep, sets):
    """Return the row indices from highest to lowest priority under `keep`."""
    rows = range(len(sets))
    if keep in ("first", "last"):
        return rows if keep == "first" else rows[::-1]
    return sorted(rows, key=lambda row: -len(sets[row]) if keep == "longest" else -keep[row])


@given(st.data(), small_sets, thresholds)
def test_removals_equal_the_oracle(force_set_method, data, sets, threshold):
    priorities = st.lists(st.integers(0, 3), min_size=len(sets), max_size=len(sets))
    keep = data.draw(st.sampled_from(["first", "last", "longest"]) | priorities)
    result = nk.dedup(sets, threshold=threshold, keep=keep)
    pairs = oracle.find_pairs(sets, threshold=threshold)
    assert list_result_rows(result) == oracle.find_removals(pairs, get_keep_order(keep, sets))
    assert sorted([*result.kept, *result.removed]) == list(range(len(sets)))


@pytest.mark.parametrize("keep", ["first", "last"])
@pytest.mark.parametrize("seed", range(5))
def test_removals_follow_from_the_pairs_that_join_finds(monkeypatch, seed, keep):
    monkeypatch.setattr(verification, "CHUNK_WORDS", 500)  # many small tasks, which finish out of order
    sets = make_near_duplicates(600, seed)
    pairs = list_result_rows(nk.join(sets, seed=seed, **LOW_RECALL_OPTIONS))
    assert len(pairs) < len(nk.join(sets, recall=1))
    result = nk.dedup(sets, seed=seed, keep=keep, threads=8, **LOW_RECALL_OPTIONS)
    assert list_result_rows(result) == oracle.find_removals(pairs, get_keep_order(keep, sets))


@given(small_sets, small_sets, thresholds)
def test_against_reports_the_first_matching_reference(force_set_method, sets, reference, threshold):
    expected = oracle.select_first_matches(oracle.find_pairs(sets, reference, threshold=threshold))
    assert list_result_rows(nk.dedup(sets, against=reference, threshold=threshold)) == expected


def test_removal_is_not_transitive():
    chain = [make_sentence(range(5 * link, 5 * link + 99)) for link in range(100)]
    result = nk.dedup(chain)
    assert result.kept.tolist() == list(range(0, 100, 3))
    assert result.keep[result.kept_by].all()
    assert result.score.min() >= 0.8


def test_removal_is_not_transitive_across_threads(monkeypatch):
    monkeypatch.setattr(verification, "CHUNK_WORDS", 5000)
    chain = [np.arange(link, link + 9) for link in range(20_000)]
    assert nk.dedup(chain, recall=1, threads=8).kept.tolist() == list(range(0, 20_000, 2))


def test_empty_rows_are_kept_and_counted():
    result = nk.dedup(["cat", "dog", "cat", "", None, " \n", ""])
    assert list_result_rows(result) == [(2, 0, 1.0)]
    assert result.stats.empty == 4


def test_keep_longest_counts_characters_before_normalization():
    assert nk.dedup(["a b……", "a b...", None], keep="longest").kept.tolist() == [1, 2]


@pytest.mark.parametrize(
    "priorities",
    [
        [None, -5, -7],
        np.array([np.nan, -np.inf, np.nan]),
        np.array([2**63, 2**63 + 1, 0], np.uint64),
        [False, True, True],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1), None],
    ],
)
def test_the_highest_priority_wins_and_a_missing_one_loses(priorities):
    assert nk.dedup(["same"] * 3, keep=priorities).kept.tolist() == [1]


def test_within_removes_only_rows_with_equal_labels():
    assert list_result_rows(nk.dedup(["a", "a", "a"], within=np.array([1, 2, 1]))) == [(2, 0, 1.0)]
    assert list_result_rows(nk.dedup(["a", "a"], against=["a"], within=(["x", "y"], ["y"]))) == [(1, 0, 1.0)]
