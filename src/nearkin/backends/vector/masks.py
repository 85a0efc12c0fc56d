"""Bit-sampling hash tables: the masks that select each table's key bits, and the probability that all miss a pair.

Sampled masks are drawn in *rounds*. A round samples bits without replacement, so its masks are disjoint and have a
higher recall than independent masks. Rounds are independent, so a short sketch supports any number of tables.
"""

import itertools

import numpy as np

from nearkin.backends.vector.flip_probabilities import compute_binomial_pmf
from nearkin.records.random import SeedLabel, draw_uint64
from nearkin.types import Array

MAX_ROUND_TABLES = 128
WORD_BITS = 64

# Limits that keep the convolutions in `compute_miss_probabilities` within the range of float64.
_MIN_EXPECTED_FLIPS = 0.5
_MAX_FLIP_RATE = 0.9
_MIN_DENOMINATOR = 1e-250


def create_sampled_masks(bit_count: int, table_count: int, key_length: int, seed: int) -> Array:
    """Return a packed mask for each table, which selects `key_length` random bits out of `bit_count`."""
    tables_per_round = _count_tables_per_round(bit_count, key_length)
    rounds = [
        _draw_bit_permutation(bit_count, seed, first_table)[: tables_per_round * key_length]
        for first_table in range(0, table_count, tables_per_round)
    ]
    key_bit_indices = np.concatenate(rounds).reshape(-1, key_length)[:table_count]
    is_key_bit = np.zeros((table_count, bit_count), bool)
    np.put_along_axis(is_key_bit, key_bit_indices, True, axis=1)
    return pack_padded_bits(is_key_bit)


def create_block_masks(bit_count: int, block_count: int, radius: int, seed: int) -> Array:
    """Create the masks of an exact Hamming search, from a random partition of the bits into `block_count` blocks.

    Returns:
        A packed mask for each way to omit `radius` blocks. By the pigeonhole principle, one of the masks omits every
        bit in which two codes within `radius` differ.
    """
    omitted_blocks = np.array(list(itertools.combinations(range(block_count), radius)), np.int64)
    is_key_block = np.ones((len(omitted_blocks), block_count), bool)
    np.put_along_axis(is_key_block, omitted_blocks, False, axis=1)
    bit_to_block = _draw_bit_permutation(bit_count, seed, 0) % block_count
    return pack_padded_bits(is_key_block[:, bit_to_block])


def pack_padded_bits(bits: Array) -> Array:
    """Pack each row of the boolean matrix `bits` into uint64 words, padded with zeros, in the layout of a code."""
    bit_count = bits.shape[1]
    padded = np.zeros((len(bits), bit_count + -bit_count % WORD_BITS), bool)
    padded[:, :bit_count] = bits
    return np.packbits(padded, axis=1).view(np.uint64)


def compute_miss_probabilities(bit_count: int, table_count: int, key_length: int, hamming_distances: range) -> Array:
    """Compute the probability that a pair collides in none of the tables from `create_sampled_masks`.

    Conditional on their number, independent flips are at uniformly random positions. So within a round the probability
    is a ratio of two convolutions of binomial distributions, and the ratio does not depend on their flip rate.

    Args:
        bit_count: The number of bits in a sketch.
        table_count: The maximum number of tables.
        key_length: The number of bits in a key.
        hamming_distances: The Hamming distances of the pair to evaluate.

    Returns:
        A row for each number of tables from 0 to `table_count`, and a column for each of `hamming_distances`.
    """
    tables_per_round = _count_tables_per_round(bit_count, key_length)
    max_distance = hamming_distances[-1]
    flip_rate = min(max(max_distance, _MIN_EXPECTED_FLIPS) / bit_count, _MAX_FLIP_RATE)
    # By number of flips, without the case of no flip in a key: for one key, and for all the keys so far.
    one_key_pmf = np.r_[0, compute_binomial_pmf(key_length, flip_rate, key_length)[1:]]
    all_keys_pmf = np.ones(1)
    joint_probabilities = []  # by number of keys: P(each key has a flip, and the Hamming distance is h)
    for key_count in range(min(tables_per_round, table_count) + 1):
        other_bits_pmf = compute_binomial_pmf(bit_count - key_count * key_length, flip_rate, max_distance)
        padded_pmf = np.r_[np.zeros(len(all_keys_pmf) - 1), other_bits_pmf]
        joint_probabilities.append(np.convolve(padded_pmf[hamming_distances.start :], all_keys_pmf, "valid"))
        all_keys_pmf = np.convolve(all_keys_pmf, one_key_pmf)[: max_distance + 1]
    round_misses = np.minimum(np.array(joint_probabilities) / np.maximum(joint_probabilities[0], _MIN_DENOMINATOR), 1)
    round_misses[0] = 1
    full_rounds, extra_tables = np.divmod(np.arange(table_count + 1), tables_per_round)
    miss_probabilities: Array = round_misses[-1] ** full_rounds[:, None] * round_misses[extra_tables]
    return miss_probabilities


def _count_tables_per_round(bit_count: int, key_length: int) -> int:
    """Return how many disjoint keys of `key_length` bits one round takes from `bit_count` bits."""
    return min(bit_count // key_length, MAX_ROUND_TABLES)


def _draw_bit_permutation(bit_count: int, seed: int, first_table: int) -> Array:
    """Return the random permutation of `bit_count` bit indices for the round that starts at `first_table`."""
    return np.argsort(draw_uint64(seed, f"{SeedLabel.BIT_MASKS} {first_table}", bit_count), kind="stable")
