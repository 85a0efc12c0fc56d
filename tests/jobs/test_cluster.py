import oracle
import pytest
from hypothesis import given
from samples import list_result_rows, make_near_duplicates, small_sets, thresholds

import nearkin as nk
from nearkin.pipeline import verification


@given(small_sets, thresholds)
def test_single_linkage_gives_the_components(force_set_method, sets, threshold):
    clusters = nk.cluster(sets, threshold=threshold, linkage="single")
    expected = oracle.label_components(oracle.find_pairs(sets, threshold=threshold), len(sets))
    assert clusters.leaders[clusters.labels].tolist() == expected
    assert clusters.leaders.tolist() == sorted(set(expected))


@pytest.mark.parametrize("seed", range(5))
def test_multithreaded_single_linkage_gives_the_components_of_the_join(monkeypatch, seed):
    monkeypatch.setattr(verification, "CHUNK_WORDS", 500)
    sets = make_near_duplicates(600, seed)
    options = {"seed": seed, "tables": 2, "key_length": 4}
    clusters = nk.cluster(sets, linkage="single", threads=8, **options)
    pairs = list_result_rows(nk.join(sets, **options))
    assert clusters.leaders[clusters.labels].tolist() == oracle.label_components(pairs, len(sets))


@pytest.mark.parametrize("keep", ["first", "last"])
def test_leader_linkage_agrees_with_dedup(keep):
    sets = [*make_near_duplicates(400), [], []]
    clusters = nk.cluster(sets, keep=keep)
    result = nk.dedup(sets, keep=keep)
    assert clusters.leaders.tolist() == result.kept.tolist()
    assert clusters.labels[result.removed].tolist() == clusters.labels[result.kept_by].tolist()
