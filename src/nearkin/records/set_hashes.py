"""MinHash and random projections of token sets, shared by the jobs and the hash families."""

import math
from dataclasses import dataclass

import numpy as np

from nearkin.kernels.minhash.signatures import (
    FUNCTIONS_PER_GROUP,
    MinHashParameters,
    SignatureBuffers,
    compute_table_keys,
    fill_signatures,
)
from nearkin.kernels.minhash.weighted import accumulate_sparse_projections
from nearkin.records.random import SeedLabel, draw_uint64
from nearkin.records.sets import TokenSets
from nearkin.types import Array

TOKEN_BUFFER_PADDING = 64  # elements; the kernel reads tokens in blocks of this length


@dataclass(frozen=True)
class MinHashFunctions:
    """Independent MinHash functions.

    Attributes:
        count: The number of functions.
        coefficients: The random salts and multipliers that define them.
    """

    count: int
    coefficients: MinHashParameters

    @classmethod
    def draw(cls, count: int, seed: int, seed_label: str = f"{SeedLabel.MINHASH} 0") -> MinHashFunctions:
        """Draw `count` functions for `seed` and `seed_label`. A smaller draw is a prefix of a larger one."""
        group_count = math.ceil(count / FUNCTIONS_PER_GROUP)
        # Every coefficient is odd.
        token_salt, *group_salts = draw_uint64(seed, f"{seed_label} {SeedLabel.MINHASH_GROUPS}", 1 + group_count) | 1
        multipliers = draw_uint64(seed, seed_label, group_count * FUNCTIONS_PER_GROUP).astype(np.uint32) | 1
        return cls(count, MinHashParameters(token_salt | 1 << 32, np.array(group_salts), multipliers))

    def compute_signatures(self, sets: TokenSets) -> Array:
        """Return a uint32 matrix with a row for each of `sets` and a column for each function."""
        signatures = np.empty((len(sets), self.count), np.uint32)
        fill_signatures(*sets.arrays, self.coefficients, self.allocate_scratch(sets.max_row_size), signatures)
        return signatures

    def compute_keys(self, sets: TokenSets, table_count: int) -> Array:
        """Return uint32 keys, with a row for each of the `tables` hash tables and a column for each of `sets`."""
        keys = np.empty((table_count, len(sets)), np.uint32)
        scratch = self.allocate_scratch(sets.max_row_size)
        signature = np.empty(self.count, np.uint32)
        compute_table_keys(*sets.arrays, self.coefficients, scratch, signature, keys)
        return keys

    def allocate_scratch(self, max_set_size: int) -> SignatureBuffers:
        """Allocate one thread's buffers for hashing sets of up to `max_set_size` tokens."""
        token_buffers = np.empty((2, max_set_size + TOKEN_BUFFER_PADDING), np.uint32)
        function_buffers = np.empty((3, len(self.coefficients.multipliers)), np.uint32)
        return SignatureBuffers(*token_buffers, *function_buffers)


def project_sparse_vectors(sets: TokenSets, weights: Array, salts: Array) -> Array:
    """Project sparse vectors on random directions whose coordinates are hashed from the tokens.

    Args:
        sets: The tokens of each vector.
        weights: A weight for each of `sets.tokens`.
        salts: A uint32 that defines each direction.

    Returns:
        The dot products, with a row for each vector and a column for each direction.
    """
    projections = np.zeros((len(sets), len(salts)))
    scratch = np.empty((2, len(salts)), np.float32)
    accumulate_sparse_projections(*sets.arrays, weights, salts, scratch, projections)
    return projections
