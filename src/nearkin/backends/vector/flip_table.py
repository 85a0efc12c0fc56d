"""Recall guarantees for an index's sketches, conditional on the margins of the query's bits.

A bit's *margin* is the distance from the query's projection to the boundary at which the bit changes. A high-margin bit
rarely flips. So a scan counts only the high-margin bits, and a multi-probe lookup tries every combination of the
lowest-margin ones.

The guarantees derive from one table of flip probabilities by normalized distance and margin. A *normalized distance* is
an angle for hyperplanes, and a distance in cell widths for p-stable cells. Each entry is the maximum over its bin.
"""

import functools
import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from nearkin.backends.vector.flip_probabilities import (
    CELL_ROUNDING_ERROR,
    HYPERPLANE_ROUNDING_ERROR,
    compute_binomial_pmf,
    compute_cell_flip_probability_by_margin,
    compute_max_hamming_distance,
)
from nearkin.metrics import Metric
from nearkin.types import Array

INDEX_SKETCH_BITS = 768
INDEX_SKETCH_WORDS = INDEX_SKETCH_BITS // 64 + 1  # the last word is the row's distance from the centre, as float64
BIN_COUNT = 256  # of normalized distances, and of margins

MIN_CELL_DISTANCE = 0.004  # the upper edge of the first distance bin, in cell widths
MAX_CELL_DISTANCE = 4  # and of the last
MAX_HYPERPLANE_MARGIN = 9.0  # the upper edge of the last margin bin, in standard deviations

# The margin bins that a scan counts. A higher recall leaves more rows to verify, which justifies counting more bits.
LOW_RECALL_MARGIN_BINS = 48
HIGH_RECALL_MARGIN_BINS = 72
HIGH_RECALL_FALSE_NEGATIVE_RATE = 0.03  # the largest rate that counts as a high recall


@dataclass(frozen=True, eq=False)
class FlipProbabilityTable:
    """The flip probability of a sketch bit, by the pair's normalized distance and the query's margin.

    Only three instances exist (hyperplanes, L1 cells and L2 cells), so caching their methods leaks nothing.

    Attributes:
        distance_bins: The upper edge of each bin of normalized distances.
        flip_probabilities: By distance bin and margin bin.
        margin_bins: The lower edge of each margin bin, in ascending order. The bins are equally likely.
    """

    distance_bins: Array
    flip_probabilities: Array
    margin_bins: Array

    def get_high_margin_threshold(self, false_negative_rate: float) -> float:
        """Return the margin above which a scan with `false_negative_rate` counts a bit."""
        return float(self.margin_bins[_get_first_high_margin_bin(false_negative_rate)])

    @functools.cache  # noqa: B019
    def compute_distance_bounds(self, false_negative_rate: float) -> Array:
        """Compute a lower bound on the normalized distance for each Hamming distance over the high-margin bits.

        Returns:
            For each Hamming distance h, a normalized distance below which h or more of those bits flip with
            probability at most `false_negative_rate`.
        """
        first_bin = _get_first_high_margin_bin(false_negative_rate)
        probabilities = self.flip_probabilities[:, first_bin:].sum(axis=1) / BIN_COUNT
        max_hamming_distances = np.maximum.accumulate(
            compute_max_hamming_distance(INDEX_SKETCH_BITS, probabilities, false_negative_rate)
        )
        bin_indices = np.searchsorted(max_hamming_distances, np.arange(INDEX_SKETCH_BITS + 1))
        lower_edges: Array = np.r_[0, self.distance_bins][np.minimum(bin_indices, BIN_COUNT - 1)]
        return lower_edges

    @functools.cache  # noqa: B019
    def compute_max_hamming_distances(self, false_negative_rate: float) -> Array:
        """Compute the filter's limit on the Hamming distance over all bits.

        Returns:
            For each distance bin, a limit that is exceeded with probability at most `false_negative_rate`. One extra
            element, for distances beyond the last bin, accepts every pair.
        """
        probabilities = self.flip_probabilities.mean(axis=1)
        limits = compute_max_hamming_distance(INDEX_SKETCH_BITS, probabilities, false_negative_rate)
        return np.append(np.maximum.accumulate(limits), INDEX_SKETCH_BITS)

    @functools.cache  # noqa: B019
    def compute_guaranteed_radius(
        self, table_count: int, key_length: int, probed_bit_count: int, false_negative_rate: float
    ) -> float:
        """Compute the normalized distance up to which multi-probe lookup meets `false_negative_rate`.

        Args:
            table_count: The number of hash tables.
            key_length: The number of bits in a key.
            probed_bit_count: The number of a key's lowest-margin bits for which every combination is probed.
            false_negative_rate: The allowed probability that every table has a flip among its other key bits.

        Returns:
            The radius, or 0 if even the first distance bin exceeds `false_negative_rate`.
        """
        # The mean flip probability of a bit whose margin is in each bin or above.
        tail_means = np.cumsum(self.flip_probabilities[:, ::-1], axis=1)[:, ::-1] / np.arange(BIN_COUNT, 0, -1)
        # The distribution of the largest probed margin. The other bits' margins are uniform over the bins above it.
        if probed_bit_count:
            quantiles = np.arange(BIN_COUNT + 1) / BIN_COUNT
            survival = compute_binomial_pmf(key_length, quantiles, probed_bit_count)[:, :probed_bit_count].sum(axis=1)
            bin_weights = -np.diff(survival)
        else:
            bin_weights = np.arange(BIN_COUNT) == 0
        collision_probabilities = (1 - tail_means) ** (key_length - probed_bit_count) @ bin_weights
        first_failing_bin = np.argmax((1 - collision_probabilities) ** table_count > false_negative_rate)
        return float(np.r_[0, self.distance_bins][first_failing_bin])


@functools.cache
def get_hyperplane_flip_table() -> FlipProbabilityTable:
    """Return the table for hyperplanes: at angle t, a bit with margin z flips with probability Phi(-z cot t)."""
    angles = np.pi * np.arange(1, BIN_COUNT + 1) / BIN_COUNT
    half_normal_quantiles = [NormalDist().inv_cdf(0.5 + index / (2 * BIN_COUNT)) for index in range(BIN_COUNT)]
    margins = np.array([*half_normal_quantiles, MAX_HYPERPLANE_MARGIN])
    edge_probabilities = np.vectorize(math.erfc)(np.outer(1 / np.tan(angles), margins) / math.sqrt(2)) / 2
    bin_probabilities = np.maximum(edge_probabilities[:, :-1], edge_probabilities[:, 1:])
    return FlipProbabilityTable(angles, np.minimum(bin_probabilities + HYPERPLANE_ROUNDING_ERROR, 1), margins)


@functools.cache
def get_cell_flip_table(metric: Metric) -> FlipProbabilityTable:
    """Return the table for the p-stable cells of `metric`."""
    distances = np.geomspace(MIN_CELL_DISTANCE, MAX_CELL_DISTANCE, BIN_COUNT)
    margins = np.arange(BIN_COUNT) / (2 * BIN_COUNT)
    probabilities = compute_cell_flip_probability_by_margin(metric, distances, margins).clip(0) + CELL_ROUNDING_ERROR
    return FlipProbabilityTable(distances, probabilities, margins)


def _get_first_high_margin_bin(false_negative_rate: float) -> int:
    """Return the index of the lowest margin bin that a scan with `false_negative_rate` counts."""
    if false_negative_rate > HIGH_RECALL_FALSE_NEGATIVE_RATE:
        return BIN_COUNT - LOW_RECALL_MARGIN_BINS
    return BIN_COUNT - HIGH_RECALL_MARGIN_BINS
