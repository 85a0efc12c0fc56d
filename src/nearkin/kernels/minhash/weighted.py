"""Hashes of weighted tokens. Each (token, function) derives its own random numbers, so nothing is stored per column.

The loops over functions are 32-bit arithmetic with no calls and no branches, which LLVM vectorizes. They are kept
separate and short: fused into one loop, the processor would stall on the long dependency chain.
"""

import math

import numpy as np
from numba import float32, uint64

from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.kernels.jit.intrinsics import extract_uint16_as_float, mix_uint32, split_float
from nearkin.types import Array, Scalar


@helper
def hash_token(token: Scalar, salt: Scalar) -> Scalar:
    """Return 32 pseudorandom bits for the 64-bit `token` and a function's `salt`."""
    return mix_uint32(mix_uint32(mix_uint32(token, salt), token >> uint64(32)), 0)


@helper
def split_into_uniforms(random_bits: Scalar) -> tuple[Scalar, Scalar]:
    """Return two uniform values strictly between 0 and 1, each from 16 of `random_bits`."""
    high = extract_uint16_as_float(random_bits, 16)
    low = extract_uint16_as_float(random_bits, 0)
    return (high + float32(0.5)) * float32(2**-16), (low + float32(0.5)) * float32(2**-16)


@subroutine
def apply_negative_log(values: Array) -> None:
    """Replace each of `values` by its negated natural logarithm, accurate to five digits.

    A value is split into `2**e * m` with m near 1, and `ln(m) = 2 * atanh((m - 1) / (m + 1))` is summed as a series.
    """
    for i in range(values.size):
        exponent, mantissa = split_float(values[i])
        ratio = (float32(1) - mantissa) / (float32(1) + mantissa)
        square = ratio * ratio
        series = float32(2) + square * (float32(2 / 3) + square * float32(2 / 5))
        values[i] = ratio * series - exponent * float32(math.log(2))


@helper
def approximate_sine(angle: Scalar) -> Scalar:
    """Return the sine of an `angle` between -pi/2 and pi/2, by its Taylor series."""
    square = angle * angle
    high_terms = float32(1 / 120) - square * (float32(1 / 5040) - square * float32(1 / 362880))
    return angle * (float32(1) - square * (float32(1 / 6) - square * high_terms))


@kernel
def accumulate_sparse_projections(
    tokens: Array, starts: Array, sizes: Array, weights: Array, salts: Array, scratch: Array, projections: Array
) -> None:
    """Add to `projections[row, i]` the dot product of a sparse vector with the Gaussian vector of `salts[i]`.

    The Gaussian values come from the Box-Muller transform. `scratch` has two rows as long as `salts`.
    """
    samples = scratch[0]  # uniform, then exponential, then Gaussian
    angles = scratch[1]
    for row in range(sizes.size):
        row_projections = projections[row]
        for index in range(starts[row], starts[row] + sizes[row]):
            token = tokens[index]
            weight = weights[index]
            for i in range(salts.size):
                samples[i], angles[i] = split_into_uniforms(hash_token(token, salts[i]))
            apply_negative_log(samples)
            for i in range(salts.size):
                radius = np.sqrt(float32(2) * samples[i])
                samples[i] = radius * approximate_sine((angles[i] - float32(0.5)) * float32(math.pi))
            for i in range(salts.size):
                row_projections[i] += weight * samples[i]


@kernel
def sample_weighted_sets(
    tokens: Array, starts: Array, sizes: Array, weights: Array, salts: Array, scratch: Array, scores: Array
) -> None:
    """Set `scores[row, i]` to a hash of the row's consistent weighted sample (Ioffe) under `salts[i]`.

    A token's log weight is rounded down to a random grid. The resulting grid step gives it an exponentially distributed
    score whose rate is its weight. The sample is the token with the minimum score, together with its step. The score
    depends only on those two, so it serves as their hash. `scratch` has three rows as long as `salts`.
    """
    spacings = scratch[0]
    scales = scratch[1]
    offsets = scratch[2]
    for row in range(sizes.size):
        min_scores = scores[row]
        for i in range(salts.size):
            min_scores[i] = np.inf
        for index in range(starts[row], starts[row] + sizes[row]):
            token = tokens[index]
            log_weight = float32(math.log(weights[index]))
            for i in range(salts.size):
                random_bits = hash_token(token, salts[i])
                first, second = split_into_uniforms(random_bits)
                third, fourth = split_into_uniforms(mix_uint32(random_bits, 0))
                spacings[i] = first * second
                scales[i] = third * fourth
                offsets[i] = split_into_uniforms(mix_uint32(mix_uint32(random_bits, 0), 0))[0]
            # The negated logarithm of a product of two uniform values is Gamma(2, 1).
            apply_negative_log(spacings)
            apply_negative_log(scales)
            apply_negative_log(scales)  # again, since the scores are compared as logarithms
            for i in range(salts.size):
                step = np.floor(log_weight / spacings[i] + offsets[i])
                min_scores[i] = min(min_scores[i], spacings[i] * (offsets[i] - step - float32(1)) - scales[i])
