"""Arrays that start on a cache line, for kernels that use vector loads."""

import math
from collections.abc import Callable

import numpy as np

from nearkin.types import Array

CACHE_LINE_BYTES = 64


def allocate_aligned(*shape: int, dtype: type = np.uint64, allocate: Callable[[int, type], Array] = np.empty) -> Array:
    """Return an array of `shape` that starts on a cache line. It is uninitialised unless `allocate` is `np.zeros`."""
    size = math.prod(shape)
    item_bytes = np.dtype(dtype).itemsize
    padded = allocate(size + CACHE_LINE_BYTES // item_bytes, dtype)
    start = -padded.ctypes.data % CACHE_LINE_BYTES // item_bytes
    return padded[start : start + size].reshape(shape)
