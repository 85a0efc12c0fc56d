import geometry
import numpy as np
import pytest
from samples import list_result_rows, make_near_duplicates, make_zipf_token_lists

import nearkin as nk

LOW_RECALL_OPTIONS = {"tables": 2, "key_length": 8}


def make_clusters(sizes, seed=0):
    """Return shuffled clusters of these sizes. Each row has 40 tokens, and replaces 5% of its cluster's."""
    rng = np.random.default_rng(seed)
    rows = np.repeat(rng.integers(0, 2**40, (len(sizes), 40)), sizes, axis=0)
    is_changed = rng.random(rows.shape) < 0.05
    rows[is_changed] = rng.integers(0, 2**40, is_changed.sum())
    return list(rng.permutation(rows))


@pytest.mark.parametrize(
    "sizes", [[2] * 500 + [1] * 1000, [300, 100, 100, 30] + [2] * 100 + [1] * 1200], ids=["pairs", "large clusters"]
)
def test_the_confidence_interval_covers_the_true_recall_and_is_narrow(sizes):
    """Over seeds 0 to 99, the coverage is at least 90% and the bias is at most 0.015."""
    rows = make_clusters(sizes)
    true_pair_count = len(nk.join(rows, recall=1))
    audits = [nk.audit(rows, sample=300, seed=seed, **LOW_RECALL_OPTIONS) for seed in range(100)]
    assert sum(audit.low <= audit.found / true_pair_count <= audit.high for audit in audits) >= 90
    assert np.mean([audit.high - audit.low for audit in audits]) < 0.25
    bias = np.mean([audit.recall - audit.found / true_pair_count for audit in audits])
    assert bias == pytest.approx(0, abs=0.015)


@pytest.mark.parametrize("has_two_inputs", [False, True])
@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize("measure", ["jaccard", "cosine", "euclidean", "manhattan", "hamming"])
def test_a_sample_of_every_row_gives_the_exact_recall_and_missed_pairs(measure, has_labels, has_two_inputs):
    if measure == "jaccard":
        rows = make_near_duplicates(200)
        threshold = 0.8
    else:
        rows, threshold = geometry.make_clustered_points(measure, 200)
    labels = np.arange(len(rows)) % 2
    inputs = (rows[:120], rows[120:]) if has_two_inputs else (rows,)
    within = (labels[:120], labels[120:]) if has_two_inputs else labels
    options = {"measure": measure, "threshold": threshold, "within": within if has_labels else None}
    low_recall_options = options | {"tables": 1, "key_length": 16}
    true_pairs = set(list_result_rows(nk.join(*inputs, **options, recall=1)))
    reported_pairs = set(list_result_rows(nk.join(*inputs, **low_recall_options)))
    expected_recall = len(reported_pairs) / len(true_pairs)

    audit = nk.audit(*inputs, **low_recall_options)
    assert audit.found == len(reported_pairs)
    assert audit.low == audit.recall == audit.high == expected_recall
    missed_pairs = set(list_result_rows(audit))
    assert missed_pairs
    assert missed_pairs <= true_pairs - reported_pairs


@pytest.mark.parametrize("measure", ["containment", "weighted-jaccard", "cosine"])
def test_an_exact_search_has_recall_one(measure):
    rows = make_zipf_token_lists(300)
    audit = nk.audit(rows, measure=measure, sample=50)
    assert audit.recall == 1
    assert audit.high == 1
    assert audit.found == len(nk.join(rows, measure=measure))
    assert 0.9 < audit.low < 1


@pytest.mark.parametrize("rows", [[], [None], ["a"], ["a", "b"]])
def test_input_without_pairs_has_recall_one(rows):
    audit = nk.audit(rows)
    assert audit.low == 1
    assert audit.recall == 1
    assert len(audit.missed) == 0


def test_identical_rows_are_counted_and_never_listed():
    assert nk.audit(["same"] * 100_000).identical == 100_000 * 99_999 // 2


def test_pairs_are_counted_with_their_copies():
    audit = nk.audit([range(10)] * 3 + [range(1, 11)] * 3, tables=1, key_length=60)
    assert audit.found == 6
    assert audit.identical == 6
    assert audit.missed_pairs == 9
    assert len(audit.missed) == 1
    assert audit.recall == 0.4
    assert nk.audit([{1}, {1}], [{1}]).identical == 2
