"""Validation and exact arithmetic for matrices of dense vectors. `vector_batches` parses them."""

import numpy as np

from nearkin.errors import RowError
from nearkin.types import Array

FLOAT64_EXACT_INTEGER_LIMIT = 2**53
NOT_FINITE_MESSAGE = "has NaN or infinity. Correct or remove the row."


def to_finite_floats(matrix: Array) -> Array:
    """Return `matrix` as float64. Raise RowError for the first row that has NaN or infinity."""
    floats = matrix.astype(np.float64, copy=False)
    if matrix.dtype.kind == "f":
        is_finite = np.isfinite(floats).all(axis=1)
        if not is_finite.all():
            raise RowError(int(is_finite.argmin()), NOT_FINITE_MESSAGE)
    return floats


def is_integral(matrix: Array) -> bool:
    """Return whether the dtype of `matrix` is Boolean, an integer, or object, which holds Python integers."""
    return matrix.dtype.kind in "biuO"


def check_dimensions(actual: int, expected: int, row_index: int = 0) -> None:
    """Raise RowError for `row_index` if its `actual` number of dimensions is not `expected`."""
    if actual != expected:
        raise RowError(row_index, f"has {actual} dimensions, where {expected} are expected.")


def check_nonzero(matrix: Array) -> None:
    """Raise RowError for the first row of `matrix` that is a zero vector."""
    is_nonzero = matrix.any(axis=1)
    if not is_nonzero.all():
        raise RowError(int(is_nonzero.argmin()), "is a zero vector, which has no direction. Remove it.")


def compute_exact_dot_products(left: Array, right: Array) -> Array:
    """Return `left @ right.T` of integer matrices without overflow: by BLAS if float64 is exact, else as objects."""
    if get_max_magnitude(left) * get_max_magnitude(right) * left.shape[1] < FLOAT64_EXACT_INTEGER_LIMIT:
        return (left.astype(np.float64) @ right.T.astype(np.float64)).astype(np.int64)
    return np.asarray(left.astype(object) @ right.T.astype(object))


def get_max_magnitude(integers: Array) -> int:
    """Return the largest absolute value in `integers` as a Python integer, or 0 if the array is empty."""
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))
