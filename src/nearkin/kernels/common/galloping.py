"""Galloping (exponential) search in an ascending array. It is fastest when the result is near the starting index."""

from numba import int64, uint64

from nearkin.kernels.jit.decorators import helper
from nearkin.types import Array, Scalar

STEP_MULTIPLIER = 4


@helper
def bisect_left(values: Array, start: Scalar, stop: Scalar, target: Scalar) -> Scalar:
    """Return the first index in [`start`, `stop`) whose value is at least `target`, or `stop` if there is none."""
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if values[uint64(middle)] < target else (start, middle)
    return start


@helper
def gallop_forward(values: Array, start: Scalar, stop: Scalar, target: Scalar) -> Scalar:
    """Return what `bisect_left` does, reading the values near `start` first."""
    low = int64(start)
    high = int64(stop)
    step = int64(1)
    while low + step <= high and values[uint64(low + step - 1)] < target:
        low += step
        step *= STEP_MULTIPLIER
    return bisect_left(values, low, min(high, low + step - 1), target)


@helper
def gallop_outward(values: Array, hint: Scalar, target: Scalar) -> Scalar:
    """Return the first index whose value is at least `target`, starting from `hint` in [0, `values.size`]."""
    low = int64(hint)
    high = low
    step = int64(1)
    while low > 0 and values[uint64(low - 1)] >= target:
        high = low - 1
        low = max(low - step, 0)
        step *= STEP_MULTIPLIER
    if low < int64(hint):
        return bisect_left(values, low, high, target)
    return gallop_forward(values, low, values.size, target)
