"""Random numbers that depend only on a seed and a label. NumPy's generators may change between its versions."""

import enum
import hashlib
import math

import numpy as np

from nearkin.kernels.common.hashing import mix_in_place
from nearkin.records.ragged_array import sort_unique
from nearkin.types import Array

FLOAT64_PRECISION_BITS = 53


class SeedLabel(enum.StrEnum):
    """Names an independent stream of random numbers. A stream may add a suffix, such as the number of a table.

    The values are data. They are hashed with the seed, and a stored vector index draws its projections again from
    them, so changing one changes results and corrupts stored indexes.
    """

    AUDIT_SAMPLE = "audit"
    FORECAST_SAMPLE = "forecast"
    FORECAST_PILOT = "census"
    PLANNER_SAMPLE = "sample"
    PLANNER_HASHES = "profile"
    PAIR_LIMIT_PILOT = "pilot"
    MINHASH = "minhash"
    MINHASH_GROUPS = "groups"
    TOKEN_COUNTS = "token counts"
    SPARSE_HYPERPLANES = "hyperplanes"
    CELL_OFFSETS = "offsets"
    PROJECTIONS = "lines"
    CENTRE_SAMPLE = "centre"
    BIT_MASKS = "masks"
    FUNCTION_POOLS = "pools"
    WEIGHTED_MINHASH = "weighted"
    SIMILARITY_SKETCH = "sketch"
    SAMPLED_BITS = "bits"
    CUSTOM_FUNCTIONS = "custom"
    PERMUTATION = "permutation"
    AUTOENCODER_NOISE = "noise"
    AUTOENCODER = "autoencoder"
    CODEBOOK = "codebook"


def draw_uint64(seed: int, seed_label: str, count: int) -> Array:
    """Draw `count` uniform 64-bit integers from the SHAKE-128 stream of `seed` and `seed_label`.

    Returns:
        The start of the stream, so a smaller draw is a prefix of a larger one. Different labels are independent.
    """
    return np.frombuffer(hashlib.shake_128(f"{seed} {seed_label}".encode()).digest(8 * count), "<u8").copy()


def draw_uniform_per_row(seed: int, seed_label: str, row_indices: Array) -> Array:
    """Draw a uniform number in [0, 1) for each of `row_indices`, which does not depend on the other indices."""
    hashes = row_indices.astype(np.uint64) + draw_uint64(seed, seed_label, 1)
    mix_in_place(hashes)
    uniform: Array = (hashes >> (64 - FLOAT64_PRECISION_BITS)) / 2**FLOAT64_PRECISION_BITS
    return uniform


def sample_rows(row_count: int, sample_size: int, seed: int, seed_label: str) -> Array:
    """Sample row indices uniformly.

    The sample is not stratified: adjacent rows are often similar, and one row per range would never include both.

    Returns:
        Up to `sample_size` distinct indices below `row_count`, in ascending order, or all if there are no more.
    """
    if sample_size >= row_count:
        return np.arange(row_count)
    return sort_unique(draw_integers(seed, seed_label, row_count, sample_size))


def draw_uniform(seed: int, seed_label: str, *shape: int) -> Array:
    """Draw an array of `shape` from the uniform distribution on the open interval (0, 1)."""
    integer_bits = FLOAT64_PRECISION_BITS - 1  # so that adding 0.5 is exact
    integers = draw_uint64(seed, seed_label, math.prod(shape)) >> (64 - integer_bits)
    uniform: Array = (integers + 0.5) / 2**integer_bits
    return uniform.reshape(shape)


def draw_normal(seed: int, seed_label: str, *shape: int) -> Array:
    """Draw an array of `shape` from the standard normal distribution, by the Box-Muller transform."""
    radius_draws, angle_draws = np.moveaxis(draw_uniform(seed, seed_label, *shape, 2), -1, 0)
    normal: Array = np.sqrt(-2 * np.log(radius_draws)) * np.cos(2 * np.pi * angle_draws)
    return normal


def draw_cauchy(seed: int, seed_label: str, *shape: int) -> Array:
    """Draw an array of `shape` from the standard Cauchy distribution."""
    return np.tan(np.pi * draw_uniform(seed, seed_label, *shape))


def draw_integers(seed: int, seed_label: str, stop: int, *shape: int) -> Array:
    """Draw an int64 array of `shape` that is uniform from 0 to `stop` - 1."""
    return (draw_uint64(seed, seed_label, math.prod(shape)) % stop).astype(np.int64).reshape(shape)
