"""MinHash with stored permutations of a finite universe, which is exactly min-wise independent."""

from collections.abc import Iterable, Iterator
from typing import override

import numpy as np
import pyarrow as pa

from nearkin.errors import OptionError
from nearkin.families.family import Family, Functions, compute_array_digest
from nearkin.kernels.minhash.similarity_sketches import compute_min_ranks
from nearkin.records.input_types import Records, Token
from nearkin.records.random import SeedLabel, draw_uint64
from nearkin.records.set_batches import iterate_set_batches
from nearkin.records.universe import Universe
from nearkin.types import Array

MAX_RANK_COUNT = 1 << 28  # functions x elements, which take 4 bytes each


class PermutationMinHash(Family):
    """The minimum rank of a set's elements under a stored permutation. It collides with probability exactly J.

    Args:
        universe: A size n, for the integers 0 to n - 1, or the elements themselves.

    Raises:
        OptionError: `universe` is invalid.

    Examples:
        >>> functions = PermutationMinHash(4).explicit([[3, 2, 1, 0], [0, 2, 1, 3]])
        >>> functions.hashes([{0, 1}, {1, 3}]).tolist()
        [[2, 0], [0, 2]]
    """

    supports_union = True

    def __init__(self, universe: int | Iterable[Token]) -> None:
        self._universe = Universe(universe)

    def __repr__(self) -> str:
        return f"PermutationMinHash({compute_array_digest(self._universe.tokens)})"

    def explicit(self, permutations: Iterable[Iterable[int]]) -> Functions:
        """Create functions from given permutations.

        Args:
            permutations: A table for each function, in which `table[i]` is the rank of element i.

        Returns:
            The functions, in order.

        Raises:
            OptionError: A table is not a permutation of 0 to n - 1.
        """
        size = len(self._universe)
        tables = [np.array(list(table)) for table in permutations]
        for index, table in enumerate(tables):
            if table.dtype.kind not in "iu" or not np.array_equal(np.sort(table), np.arange(size)):
                raise OptionError(f"Table {index} is not a permutation: it must hold each of 0 to {size - 1} once.")
        ranks = np.array(tables, np.uint32).reshape(-1, size).T.copy()
        return Functions(self, len(tables), 0, f"{self!r}.explicit({compute_array_digest(ranks)})", ranks)

    @override
    def law(self, score: float) -> float:
        return score

    @override
    def parameters(self, count: int, seed: int) -> Array:
        size = len(self._universe)
        if count * size > MAX_RANK_COUNT:
            raise OptionError(f"{count:,} permutations of {size:,} elements are too many to store. Use MinHash.")
        ranks = np.empty((size, count), np.uint32)
        for function_index in range(count):
            ranks[:, function_index] = np.argsort(draw_uint64(seed, f"{SeedLabel.PERMUTATION} {function_index}", size))
        return ranks

    @override
    def batches(self, records: Records) -> Iterator[pa.Array]:
        return iterate_set_batches(records)

    @override
    def evaluate(self, parameters: Array, batch: pa.Array) -> Array:
        sets, elements = self._universe.encode(batch)
        minima = np.full((len(sets), parameters.shape[1]), len(self._universe), np.uint32)
        compute_min_ranks(elements, sets.starts, sets.sizes, parameters, minima)
        return minima
