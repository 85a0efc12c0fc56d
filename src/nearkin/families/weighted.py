"""The weighted MinHash family, for weighted Jaccard similarity."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import override

import numpy as np

from nearkin.families.family import Family
from nearkin.kernels.minhash.weighted import sample_weighted_sets
from nearkin.options import Shingling
from nearkin.records.input_types import Records
from nearkin.records.random import SeedLabel, draw_uint64
from nearkin.records.weighted import WeightedBatch, check_nonnegative_weights, iterate_weighted_batches
from nearkin.types import Array


@dataclass(frozen=True)
class WeightedMinHash(Shingling, Family):
    """Consistent weighted sampling, which collides with probability (sum of minima) / (sum of maxima).

    Records are `{token: weight}`, the rows of a sparse or dense matrix, or texts and token lists, whose repeats count.

    Args:
        shingle: How a text is tokenized: `"words:N"` or `"chars:N"`.
        normalize: The text normalization: `"standard"`, `"loose"` or `"none"`.

    Raises:
        OptionError: `shingle` or `normalize` is invalid.

    Examples:
        >>> collision_rate = WeightedMinHash().draw(4000).collides({"a": 3, "b": 1}, {"a": 1, "b": 1}).mean()
        >>> round(collision_rate.item(), 1)
        0.5
    """

    @override
    def law(self, score: float) -> float:
        return score

    @override
    def parameters(self, count: int, seed: int) -> Array:
        return draw_uint64(seed, SeedLabel.WEIGHTED_MINHASH, count).astype(np.uint32)

    @override
    def batches(self, records: Records) -> Iterator[WeightedBatch]:
        return iterate_weighted_batches(records)

    @override
    def evaluate(self, parameters: Array, batch: WeightedBatch) -> Array:
        sets, weights = batch.encode(self)
        check_nonnegative_weights(sets, weights)
        scores = np.empty((len(sets), len(parameters)), np.float32)
        scratch = np.empty((3, len(parameters)), np.float32)
        sample_weighted_sets(*sets.arrays, weights, parameters, scratch, scores)
        return scores.view(np.uint32)
