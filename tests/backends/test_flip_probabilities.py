import itertools
import math

import geometry
import numpy as np
import pytest
from scipy import stats

import nearkin as nk
from nearkin.backends.vector import flip_probabilities, flip_table, masks
from nearkin.backends.vector.sketcher import Sketcher
from nearkin.metrics import get_metric

SKETCH_BITS = flip_table.INDEX_SKETCH_BITS
KEY_LENGTH = 16
FALSE_NEGATIVE_RATE = 0.2
RECALL = 1 - FALSE_NEGATIVE_RATE


def compute_margins(measure, width, *matrices):
    """Return the bit margins of each matrix. Row i uses seed i, because the model assumes independent projections."""
    batches = [nk.Index(measure=measure).encode(matrix).records for matrix in matrices]
    sketchers = [Sketcher(batches[0].schema, SKETCH_BITS, width, np.zeros(4), seed) for seed in range(len(batches[0]))]
    margins = []
    for batch in batches:
        row_margins = [sketcher.compute_margins(batch[row : row + 1])[0] for row, sketcher in enumerate(sketchers)]
        margins.append(np.concatenate(row_margins))
    return margins


@pytest.mark.parametrize("distribution", ["normal", "spread"])
@pytest.mark.parametrize(
    ("measure", "score", "width"), [("cosine", 0.9, 0), ("euclidean", 0.001, 0.01), ("manhattan", 0.001, 0.02)]
)
def test_bit_flips_match_the_predicted_probabilities(measure, score, width, distribution):
    """The points use seed 0 and their neighbors seed 99. Recall has a tolerance of four standard errors."""
    if width:
        normalized_distance = score / width
        flip_probability = flip_probabilities.compute_cell_flip_probability(get_metric(measure), normalized_distance)
        table = flip_table.get_cell_flip_table(get_metric(measure))
    else:
        normalized_distance = math.acos(score)
        flip_probability = flip_probabilities.compute_hyperplane_flip_probability(score)
        table = flip_table.get_hyperplane_flip_table()
    points = geometry.make_points(distribution, 600, 4)
    neighbors = geometry.make_neighbors(measure, points, score)
    query_margins, neighbor_margins = compute_margins(measure, width, points, neighbors)
    is_flipped = (query_margins >= 0) != (neighbor_margins >= 0)
    hamming_distances = is_flipped.sum(axis=1)
    expected_deviation = math.sqrt(SKETCH_BITS * flip_probability * (1 - flip_probability))
    assert is_flipped.mean() == pytest.approx(flip_probability, abs=0.003)
    assert hamming_distances.std() == pytest.approx(expected_deviation, rel=0.12)

    has_high_margin = abs(query_margins) > table.get_high_margin_threshold(FALSE_NEGATIVE_RATE)
    high_margin_flip_counts = (is_flipped & has_high_margin).sum(axis=1)
    distance_bounds = table.compute_distance_bounds(FALSE_NEGATIVE_RATE)[high_margin_flip_counts]
    geometry.assert_recall(distance_bounds <= normalized_distance, RECALL, max_recall=0.95)

    bin_index = np.searchsorted(table.distance_bins, normalized_distance)
    max_hamming_distance = table.compute_max_hamming_distances(FALSE_NEGATIVE_RATE)[bin_index]
    geometry.assert_recall(hamming_distances <= max_hamming_distance, RECALL, max_recall=0.9)

    margin_order = abs(query_margins).reshape(-1, KEY_LENGTH).argsort(axis=1)
    flips_by_margin = np.take_along_axis(is_flipped.reshape(-1, KEY_LENGTH), margin_order, axis=1)
    for probe_depth in (0, 4):
        measured_miss_rate = flips_by_margin[:, probe_depth:].any(axis=1).mean()
        radius = table.compute_guaranteed_radius(1, KEY_LENGTH, probe_depth, measured_miss_rate)
        assert normalized_distance * 0.85 < radius <= normalized_distance * 1.01


@pytest.mark.parametrize(
    ("bit_count", "flip_probability", "false_negative_rate"),
    [(64, 0.1, 0.01), (512, 0.3, 1e-9), (128, 1e-6, 0.01), (64, 1, 0.5)],
)
def test_max_hamming_distance_is_the_binomial_quantile(bit_count, flip_probability, false_negative_rate):
    actual = flip_probabilities.compute_max_hamming_distance(bit_count, flip_probability, false_negative_rate)
    assert actual == stats.binom.isf(false_negative_rate, bit_count, flip_probability)


def test_miss_probabilities_of_sampled_masks_equal_an_exhaustive_enumeration():
    bit_count = 11
    key_length = 3
    table_count = 8  # two groups of three disjoint keys, and one group of two
    keys = [set(range(start, start + key_length)) for start in (0, 3, 6)]
    miss_probabilities = masks.compute_miss_probabilities(bit_count, table_count, key_length, range(8))
    for flip_count in range(8):
        flip_sets = list(map(set, itertools.combinations(range(bit_count), flip_count)))
        full_group_miss_rate = np.mean([all(key & flips for key in keys) for flips in flip_sets])
        partial_group_miss_rate = np.mean([all(key & flips for key in keys[:2]) for flips in flip_sets])
        expected = full_group_miss_rate**2 * partial_group_miss_rate
        assert miss_probabilities[table_count, flip_count] == pytest.approx(expected)
    mask_bits = np.unpackbits(masks.create_sampled_masks(bit_count, table_count, key_length, 0).view(np.uint8), axis=1)
    assert set(mask_bits.sum(axis=1)) == {key_length}
    assert mask_bits[:3].sum(axis=0).max() == 1
    assert not mask_bits[:, bit_count:].any()
