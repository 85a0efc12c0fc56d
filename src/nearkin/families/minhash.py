"""MinHash families: two sets have the same minimum token with probability equal to their Jaccard similarity."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import override

import numpy as np
import pyarrow as pa

from nearkin.families.family import Family
from nearkin.kernels.minhash.similarity_sketches import compute_similarity_sketches
from nearkin.options import Shingling
from nearkin.records.input_types import Records
from nearkin.records.random import SeedLabel, draw_uint64
from nearkin.records.set_batches import encode_nonempty_sets, iterate_set_batches
from nearkin.records.set_hashes import MinHashFunctions
from nearkin.types import Array


@dataclass(frozen=True)
class SetFamily(Shingling, Family):
    """A family that takes texts or sets, and collides with probability equal to their Jaccard similarity."""

    supports_union = True

    @override
    def law(self, score: float) -> float:
        return score

    @override
    def batches(self, records: Records) -> Iterator[pa.Array]:
        return iterate_set_batches(records)


@dataclass(frozen=True)
class MinHash(SetFamily):
    """The minimum hashed token of a set or text. Scores are Jaccard similarities.

    The functions are independent, but only approximately min-wise: they are fast hashes, not true permutations. `join`
    and `dedup` use this family.

    Args:
        shingle: How a text is tokenized: `"words:N"` or `"chars:N"`.
        normalize: The text normalization: `"standard"`, `"loose"` or `"none"`.

    Raises:
        OptionError: `shingle` or `normalize` is invalid.

    Examples:
        >>> signatures = MinHash().draw(1024).signatures([range(80), range(100)])
        >>> score, error = signatures[0].estimate(signatures[1])
        >>> bool(abs(score[0] - 0.8) < 3 * error[0] < 0.04)
        True
    """

    @override
    def parameters(self, count: int, seed: int) -> MinHashFunctions:
        return MinHashFunctions.draw(count, seed)

    @override
    def evaluate(self, parameters: MinHashFunctions, batch: pa.Array) -> Array:
        return parameters.compute_signatures(encode_nonempty_sets(batch, self, distinct=False))


@dataclass(frozen=True)
class FastSketch(SetFamily):
    """Fast similarity sketches (Dahlgaard, Knudsen and Thorup), which `AmplifiedIndex(sketch=True)` uses.

    Each function is one bin of a sketch, and consecutive functions come from different sketches. Only functions from
    different sketches are independent, so this family cannot be amplified arbitrarily.

    Attributes:
        bins: The number of bins in a sketch.
    """

    bins: int = 1
    supports_union = False

    @override
    def parameters(self, count: int, seed: int) -> Array:
        return draw_uint64(seed, SeedLabel.SIMILARITY_SKETCH, count // self.bins)

    @override
    def evaluate(self, parameters: Array, batch: pa.Array) -> Array:
        sketches = np.empty((len(batch), len(parameters), self.bins), np.uint32)
        sets = encode_nonempty_sets(batch, self, distinct=False)
        compute_similarity_sketches(*sets.arrays, parameters, np.empty(self.bins, np.uint64), sketches)
        return sketches.transpose(0, 2, 1).reshape(len(batch), -1)
