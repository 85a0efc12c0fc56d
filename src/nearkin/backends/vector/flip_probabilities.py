"""The probability that a sketch bit differs between two vectors, and the distribution of their Hamming distance.

A bit is the side of a random hyperplane, or the parity of a p-stable cell. It *flips* if it differs between the two
vectors. The flip probability depends only on the pair's score, and the bits are independent. Every approximation here
overestimates that probability.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.metrics import Metric
from nearkin.types import Array

# Upper bounds on what float32 rounding adds to a flip probability.
HYPERPLANE_ROUNDING_ERROR = 1e-6
CELL_ROUNDING_ERROR = 5e-4

# Limits that keep `exp` and `log` finite, and free of underflow.
_MAX_DECAY_EXPONENT = 100
_MIN_PROBABILITY = 1e-300
_MAX_PROBABILITY = 1 - 1e-16
_MIN_LOG_PROBABILITY = -700

_ODD_HARMONICS = np.pi * np.arange(1, 512, 2)  # the angular frequencies of the truncated Fourier series
# By norm order: minus the logarithm of the characteristic function of the Cauchy and Gaussian distributions.
_DECAY_EXPONENTS: dict[int | None, Callable[[Array], Array]] = {
    1: lambda phases: phases,
    2: lambda phases: np.minimum(phases * phases / 2, _MAX_DECAY_EXPONENT),
}


def compute_hyperplane_flip_probability(cosines: Any) -> Any:
    """Return the probability that a random hyperplane separates two vectors, for each of `cosines`."""
    return np.minimum(np.arccos(np.clip(cosines, -1, 1)) / np.pi + HYPERPLANE_ROUNDING_ERROR, 1)


def compute_cell_flip_probability(metric: Metric, normalized_distances: Any) -> Any:
    """Compute the probability that two points project into p-stable cells of different parity.

    Args:
        metric: Selects the stable distribution.
        normalized_distances: The distances between the points, in cell widths.

    Returns:
        The probability for each distance, from the truncated Fourier series of a triangle wave.
    """
    decay = _evaluate_characteristic_function(metric, normalized_distances)
    return 0.5 - decay @ (4 / _ODD_HARMONICS**2) + CELL_ROUNDING_ERROR


def compute_cell_flip_probability_by_margin(metric: Metric, normalized_distances: Array, margins: Array) -> Array:
    """Compute the flip probability of a cell's parity, conditional on the margin of one of the two points.

    Args:
        metric: Selects the stable distribution.
        normalized_distances: The distances between the points, in cell widths.
        margins: The distances from that point's projection to the nearest cell boundary, in cell widths.

    Returns:
        The probabilities by distance and margin, from the truncated Fourier series of a square wave.
    """
    decay = _evaluate_characteristic_function(metric, normalized_distances)
    probabilities: Array = 0.5 - decay * (2 / _ODD_HARMONICS) @ np.sin(np.outer(_ODD_HARMONICS, margins))
    return probabilities


def _evaluate_characteristic_function(metric: Metric, normalized_distances: Any) -> Array:
    """Return the characteristic function of a pair's projected difference, by distance and odd harmonic."""
    phases = np.minimum(np.multiply.outer(normalized_distances, _ODD_HARMONICS), _MAX_DECAY_EXPONENT)
    decay: Array = np.exp(-_DECAY_EXPONENTS[metric.norm_order](phases))
    return decay


def compute_binomial_pmf(trial_count: int, probability: Any, max_count: int) -> Array:
    """Return P(X = 0), ..., P(X = `max_count`) along a new last axis, for X ~ B(`trial_count`, `probability`)."""
    counts = np.arange(min(max_count, trial_count) + 1)
    probability = np.clip(probability, _MIN_PROBABILITY, _MAX_PROBABILITY)[..., None]
    log_coefficients = np.r_[0, np.cumsum(np.log((trial_count - counts[:-1]) / counts[1:]))]
    log_pmf = log_coefficients + counts * np.log(probability) + (trial_count - counts) * np.log1p(-probability)
    pmf = np.exp(np.maximum(log_pmf, _MIN_LOG_PROBABILITY))
    return np.pad(pmf, [(0, 0)] * (pmf.ndim - 1) + [(0, max_count - counts[-1])])


def compute_max_hamming_distance(bit_count: int, flip_probability: Any, false_negative_rate: float) -> Any:
    """Return the smallest Hamming distance that is exceeded with probability at most `false_negative_rate`."""
    pmf = compute_binomial_pmf(bit_count, flip_probability, bit_count)
    tail_probabilities = np.cumsum(pmf[..., :0:-1], axis=-1)  # P(X >= bit_count), ..., P(X >= 1)
    return (tail_probabilities > false_negative_rate).sum(axis=-1)
