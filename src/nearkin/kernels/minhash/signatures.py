"""MinHash with independent hash functions, in time that grows slowly with their number on large sets.

Each token is first reduced to an odd 32-bit integer. A function's hash of a token is then one of two classes.

*Poisson points* sort first. For each group of functions a token generates a Poisson-distributed number of points, each
with a random function and a random value. A Poisson count splits into independent Poisson counts, so every (token,
function) has a point with the same small probability, independently of all others. The points of a large set determine
the minimum of nearly every function.

A function without a point orders the tokens by their *product* with a random odd multiplier, modulo 2**32. The tokens
are well mixed already, so this one vector instruction orders them at random.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint32, uint64

from nearkin.kernels.common.bit_positions import append_positions
from nearkin.kernels.common.hashing import ODD_MULTIPLIER, extend_digest
from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.kernels.jit.intrinsics import HASH_LANES, folded_multiply, mask_products_below, update_minima
from nearkin.types import Array, Scalar

FUNCTIONS_PER_GROUP = 128
POISSON_RATE = 1 / 512  # the expected number of points for each token and function
NO_HASH = np.uint32(0xFFFFFFFF)  # the minimum of no values
MASK_BITS = 64  # one bit for each token
TILE_TOKENS = 2048  # these stay in the L1 cache while every function is applied to them
MAX_SEQUENTIAL_FUNCTIONS = 20  # up to this many, vectorizing over tokens can be faster than over functions
MIN_TOKENS_PER_SEQUENTIAL_FUNCTION = 64
MIN_COMPACTION_TOKENS = 128  # in a smaller set, selecting the functions without a point costs more than it saves
_POISSON_SERIES_TERMS = 30
_THRESHOLD_COUNT = 10  # enough for the last threshold to be 0


def _compute_poisson_tail(point_count: int) -> float:
    """Return the probability that a token has more than `point_count` points in one group."""
    mean = FUNCTIONS_PER_GROUP * POISSON_RATE
    terms = (mean**count / math.factorial(count) for count in range(point_count + 1, _POISSON_SERIES_TERMS))
    return math.exp(-mean) * sum(terms)


# Inverse transform sampling: a token whose uniform 32-bit draw is below element i has more than i points.
POISSON_THRESHOLDS = np.array(
    [int(2**32 * _compute_poisson_tail(point_count)) for point_count in range(_THRESHOLD_COUNT)], np.uint32
)


class MinHashParameters(NamedTuple):
    """The random parameters of a list of MinHash functions.

    Attributes:
        salt: Reduces the tokens to 32 bits.
        group_salts: An odd 64-bit integer for each group of functions.
        multipliers: An odd 32-bit integer for each function, padded to a multiple of HASH_LANES.
    """

    salt: np.uint64
    group_salts: Array
    multipliers: Array


class SignatureBuffers(NamedTuple):
    """Scratch arrays for the signature of one set.

    Attributes:
        tokens32: The 32-bit tokens. It is MASK_BITS longer than the largest set.
        active_tokens: The indices of the tokens that have a point in the current group. As long as `tokens32`.
        point_minima: By function, the minimum value of its points. It is padded to whole groups.
        pending_multipliers: The multipliers of the functions that have no point.
        min_products: By multiplier, its minimum product with a token.
    """

    tokens32: Array
    active_tokens: Array
    point_minima: Array
    pending_multipliers: Array
    min_products: Array


@helper
def sample_poisson_points(
    tokens32: Array, set_size: Scalar, salt: Scalar, active_tokens: Array, point_minima: Array
) -> None:
    """Generate the points of the group with `salt`, and lower its `point_minima`. A point's value has 31 bits."""
    active_count = int64(0)
    for start in range(0, set_size, MASK_BITS):
        in_set_mask = ~uint64(0) >> uint64(max(start + MASK_BITS - set_size, 0))
        active_mask = mask_products_below(tokens32, start, salt, POISSON_THRESHOLDS[0]) & in_set_mask
        active_count = append_positions(active_mask, start, active_tokens, active_count)
    for i in range(active_count):
        token = tokens32[active_tokens[i]]
        uniform_draw = uint32(token * salt)
        state = uint64(token)
        point_count = uint64(0)
        while True:
            state = folded_multiply(state ^ salt, ODD_MULTIPLIER)
            function = state % uint64(FUNCTIONS_PER_GROUP)
            point_minima[function] = min(point_minima[function], uint32(state >> uint64(33)))
            point_count += uint64(1)
            if uniform_draw >= POISSON_THRESHOLDS[point_count]:
                break


@helper
def compute_min_products(tokens32: Array, multipliers: Array, function_count: Scalar, min_products: Array) -> None:
    """Write the minimum product of `tokens32` with each of the first `function_count` multipliers."""
    if function_count <= min(MAX_SEQUENTIAL_FUNCTIONS, tokens32.size // MIN_TOKENS_PER_SEQUENTIAL_FUNCTION):
        for i in range(function_count):
            multiplier = multipliers[i]
            minimum = NO_HASH
            for token_index in range(tokens32.size):
                minimum = min(minimum, uint32(tokens32[token_index] * multiplier))
            min_products[i] = minimum
        return
    for i in range((function_count + HASH_LANES - 1) // HASH_LANES * HASH_LANES):
        min_products[i] = NO_HASH
    for tile_start in range(0, tokens32.size, TILE_TOKENS):
        for first_function in range(0, function_count, HASH_LANES):
            update_minima(tokens32[tile_start : tile_start + TILE_TOKENS], multipliers, min_products, first_function)


@helper
def convert_product_to_hash(product: Scalar) -> Scalar:
    """Drop the lowest bit of `product`, which is always 1, and set the top bit so that it sorts after every point."""
    return uint32(uint32(product >> uint32(1)) | uint32(1 << 31))


@subroutine
def fill_signature(tokens: Array, parameters: MinHashParameters, buffers: SignatureBuffers, signature: Array) -> None:
    """Write to `signature` the minimum hash of `tokens` under each function."""
    tokens32, active_tokens, point_minima, pending_multipliers, min_products = buffers
    low_salt = uint32(parameters.salt)
    high_salt = uint32(parameters.salt >> uint64(32))
    for i in range(tokens.size):
        tokens32[i] = uint32(tokens[i]) * low_salt + uint32(tokens[i] >> uint64(32)) * high_salt | uint32(1)
    for i in range(point_minima.size):
        point_minima[i] = NO_HASH
    for group in range(parameters.group_salts.size):
        group_minima = point_minima[group * FUNCTIONS_PER_GROUP :]
        sample_poisson_points(tokens32, tokens.size, parameters.group_salts[group], active_tokens, group_minima)

    if tokens.size < MIN_COMPACTION_TOKENS:
        compute_min_products(tokens32[: tokens.size], parameters.multipliers, signature.size, min_products)
        for i in range(signature.size):
            signature[i] = min(point_minima[i], convert_product_to_hash(min_products[i]))
        return
    # Compute products only for the functions without a point. Both loops are branchless.
    pending_count = uint64(0)
    for i in range(signature.size):
        pending_multipliers[pending_count] = parameters.multipliers[i]
        pending_count += uint64(point_minima[i] == NO_HASH)
    compute_min_products(tokens32[: tokens.size], pending_multipliers, int64(pending_count), min_products)
    pending_index = uint64(0)
    for i in range(signature.size):
        signature[i] = min(point_minima[i], convert_product_to_hash(min_products[pending_index]))
        pending_index += uint64(point_minima[i] == NO_HASH)


@kernel
def fill_signatures(
    tokens: Array,
    starts: Array,
    sizes: Array,
    parameters: MinHashParameters,
    buffers: SignatureBuffers,
    signatures: Array,
) -> None:
    """Write the MinHash signature of each set to its row of `signatures`."""
    for row in range(sizes.size):
        fill_signature(tokens[starts[row] : starts[row] + sizes[row]], parameters, buffers, signatures[row])


@kernel
def compute_table_keys(
    tokens: Array,
    starts: Array,
    sizes: Array,
    parameters: MinHashParameters,
    buffers: SignatureBuffers,
    signature: Array,
    keys: Array,
) -> None:
    """Set `keys[table, row]` to a 32-bit digest of that table's band of the set's signature. `signature` is scratch."""
    key_length = signature.size // keys.shape[0]
    for row in range(sizes.size):
        fill_signature(tokens[starts[row] : starts[row] + sizes[row]], parameters, buffers, signature)
        for table in range(keys.shape[0]):
            digest = uint64(0)
            for i in range(key_length):
                digest = extend_digest(digest, signature[uint64(table * key_length + i)])
            keys[table, row] = digest >> uint64(32)


@kernel
def count_agreements(signatures: Array, row_start: int, candidate_stop: int, histogram: Array) -> None:
    """Add to `histogram[m]` the number of pairs of `signatures` that agree in m hashes.

    Each row from `row_start` on is paired with each earlier row below `candidate_stop`.
    """
    for row in range(row_start, signatures.shape[0]):
        signature = signatures[row]
        for candidate in range(min(row, candidate_stop)):
            candidate_signature = signatures[candidate]
            agreement_count = uint32(0)
            for i in range(signature.size):
                agreement_count = uint32(agreement_count + uint32(signature[i] == candidate_signature[i]))
            histogram[agreement_count] += 1


@kernel
def compute_ordered_keys(signatures: Array, bit_widths: Array, keys: Array) -> None:
    """Set `keys[table, row]` to the concatenation of `bit_widths[i]` bits of each hash i in the table's band.

    The keys that share their first hashes are therefore a contiguous range.
    """
    for row in range(signatures.shape[0]):
        signature = signatures[row]
        for table in range(keys.shape[0]):
            key = uint64(0)
            for i in range(bit_widths.size):
                mixed_hash = uint64(signature[uint64(table * bit_widths.size + i)]) * ODD_MULTIPLIER
                key = key << bit_widths[i] | mixed_hash >> uint64(64) - bit_widths[i]
            keys[table, row] = key
