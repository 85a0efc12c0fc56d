"""Converting each vector measure's scores, in users' units, to and from the Lp distances that sketches estimate."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.vector.scoring import COSINE_TOLERANCE
from nearkin.metrics import KernelCode, Metric


class DistanceConversion(NamedTuple):
    """Conversions between scores and distances, for a scalar or an array. Cosine uses distances between unit vectors.

    Attributes:
        to_distance: From scores to distances.
        to_max_distance: The same, increased by the rounding error of a score.
        to_guaranteed_score: From distances to the worst scores that are within them despite that error.
    """

    to_distance: Callable[[Any], Any]
    to_max_distance: Callable[[Any], Any]
    to_guaranteed_score: Callable[[Any], Any]


_IDENTITY = DistanceConversion(lambda scores: scores, lambda scores: scores, lambda distances: distances)
_CONVERSIONS = {
    KernelCode.COSINE: DistanceConversion(
        to_distance=lambda scores: np.sqrt(np.maximum(2 - 2 * np.asarray(scores, np.float64), 0)),
        to_max_distance=lambda scores: np.sqrt(2 - 2 * scores + COSINE_TOLERANCE),
        to_guaranteed_score=lambda distances: 1 - distances**2 / 2 + COSINE_TOLERANCE,
    ),
    KernelCode.EUCLIDEAN: _IDENTITY,
    KernelCode.MANHATTAN: _IDENTITY,
}


def get_distance_conversion(metric: Metric) -> DistanceConversion:
    """Return the conversion for `metric`. Raise KeyError if it has none."""
    return _CONVERSIONS[metric.kernel_code]
