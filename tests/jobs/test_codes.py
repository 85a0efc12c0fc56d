import geometry
import numpy as np
import pytest
from samples import list_result_rows

import nearkin as nk


@pytest.mark.parametrize("bits", [1, 7, 63, 64, 65, 100, 600])
def test_codes_of_any_length_equal_the_oracle(force_vector_method, bits):
    base = geometry.make_points("flags", 40, bits)
    radius = min(bits // 2, 5)
    codes = np.concatenate(
        [geometry.make_neighbors("hamming", base, distance, seed=distance) for distance in (0, 1, 4, 5, 6)]
    )
    expected = geometry.find_pairs("hamming", codes, threshold=radius)
    assert list_result_rows(nk.join(codes, measure="hamming", threshold=radius)) == expected


@pytest.mark.parametrize(("bits", "radius"), [(24, 1), (64, 3), (64, 6), (100, 7), (1000, 30)])
def test_the_planned_search_is_exact_at_small_radii(bits, radius):
    base = geometry.make_points("flags", 20_000 if bits < 1000 else 6000, bits)
    neighbors = geometry.make_neighbors("hamming", base, radius)
    pairs = nk.join(np.r_[base, neighbors], measure="hamming", threshold=radius, recall=0.5)
    assert pairs.plan.family == "blocks"
    assert pairs.plan.recall == 1
    assert np.count_nonzero(pairs.right == pairs.left + len(base)) == len(base)


def test_bit_sampling_has_the_planned_recall_at_a_large_radius():
    base = geometry.make_points("flags", 20_000, 256)
    neighbors = geometry.make_neighbors("hamming", base, 40)
    pairs = nk.join(np.r_[base, neighbors], measure="hamming", threshold=40, recall=0.9)
    assert pairs.plan.family == "bits"
    assert 0.9 <= pairs.plan.recall < 0.93
    geometry.assert_recall(np.isin(np.arange(20_000), pairs.left), pairs.plan.recall, max_recall=pairs.plan.recall)


def test_hex_hashes_with_no_measure_get_a_hint(caplog):
    hashes = ["d1c4b0a09f8e7d6c", "d1c4b0a09f8e7d6d", "00ff00ff00ff00ff"]
    nk.dedup(hashes, measure="jaccard")
    nk.dedup(["a plain text", "1234567890123456"])
    assert "hamming" not in caplog.text
    nk.dedup(hashes)
    assert "hamming" in caplog.text


def test_lists_of_bytes_with_no_measure_get_a_hint(caplog):
    nk.dedup(list(np.ones((3, 20), np.int64)))
    assert "look like vectors" not in caplog.text
    nk.dedup(list(np.ones((3, 20), np.uint8)))
    assert "look like vectors" in caplog.text
