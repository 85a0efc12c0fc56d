"""Extrapolating numbers of neighbors and of distinct records from a random sample to all the data."""

import numpy as np

from nearkin.types import Array

# From this many neighbors in the sample, dividing by the sample rate estimates a row's degree well enough.
HIGH_DEGREE_THRESHOLD = 24
DEGREE_GRID_SIZE = 40
EM_ITERATION_COUNT = 3000


def estimate_record_factor(copy_counts: Array, sample_rate: float) -> float:
    """Estimate the ratio of the distinct records in all the data to those in a sample, which have `copy_counts`."""
    degrees, row_fractions = estimate_degree_distribution(np.repeat(copy_counts - 1, copy_counts), sample_rate)
    record_count = float(copy_counts.sum() / sample_rate * (row_fractions @ (1 / (degrees + 1))))
    return max(record_count / max(len(copy_counts), 1), 1)


def estimate_degree_distribution(sample_degrees: Array, sample_rate: float) -> tuple[Array, Array]:
    """Estimate the distribution of the number of neighbors of a row in all the data.

    The sample retains each neighbor with probability `sample_rate`, so `sample_degrees` follows a mixture of binomial
    distributions. Its maximum-likelihood weights on a geometric grid of degrees are found by expectation-maximization.

    Args:
        sample_degrees: The number of neighbors that each sampled row has in the sample.
        sample_rate: The probability that a neighbor is in the sample.

    Returns:
        Degrees, and the fraction of all rows that have each.
    """
    observed_degrees, row_counts = np.unique(sample_degrees, return_counts=True)
    row_fractions = row_counts / max(len(sample_degrees), 1)
    is_low = observed_degrees < HIGH_DEGREE_THRESHOLD
    if sample_rate == 1 or not is_low.any():
        return observed_degrees / sample_rate, row_fractions
    max_degree = 2 * HIGH_DEGREE_THRESHOLD / sample_rate
    degree_grid = np.unique(np.r_[0, np.geomspace(1, max_degree, DEGREE_GRID_SIZE).round()])
    likelihoods = _compute_binomial_probabilities(observed_degrees[is_low], degree_grid, sample_rate)
    mixture_weights = 1 / (degree_grid + 1) ** 2
    for _ in range(EM_ITERATION_COUNT):
        mixture_weights *= row_fractions[is_low] / (likelihoods @ mixture_weights) @ likelihoods
    degrees = np.r_[degree_grid, observed_degrees[~is_low] / sample_rate]
    return degrees, np.r_[mixture_weights, row_fractions[~is_low]]


def _compute_binomial_probabilities(success_counts: Array, trial_counts: Array, probability: float) -> Array:
    """Return the binomial mass, with a row for each of `success_counts` and a column for each of `trial_counts`."""
    # C(n, k + 1) = C(n, k) * (n - k) / (k + 1), up to the highest possible value of `success_counts`.
    k = np.arange(HIGH_DEGREE_THRESHOLD)[:, None]
    ratios = np.maximum(trial_counts - k, 0) / (k + 1)
    coefficients = np.cumprod(np.r_[np.ones((1, len(trial_counts))), ratios], axis=0)[success_counts]
    successes = success_counts[:, None]
    failures = np.maximum(trial_counts - successes, 0)
    return np.asarray(coefficients * probability**successes * (1 - probability) ** failures)
