"""AND and OR amplification: families whose functions combine several functions of another family."""

from collections.abc import Iterator, Sized
from typing import Any, override

import numpy as np

import nearkin.theory as theory
from nearkin.errors import OptionError
from nearkin.families.family import Family
from nearkin.options import check_count
from nearkin.records.input_types import Records
from nearkin.types import Array


class _AmplifiedFamily(Family):
    """The base of `And` and `Or`, in which each function is a group of functions of another family.

    Args:
        family: The family to draw the functions from.
        size: The number of functions in a group.
        size_name: The subclass's name for `size`, for error messages.
    """

    def __init__(self, family: Family, size: int, size_name: str) -> None:
        if not isinstance(family, Family):
            raise OptionError(
                f"{type(self).__name__} takes a family that is not drawn yet, such as MinHash(), not {family!r}."
            )
        check_count(size_name, size)
        self.family = family
        self.size = size
        self.hashes_per_function = family.hashes_per_function * size
        self.supports_union = family.supports_union

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.family!r}, {self.size})"

    @property
    @override
    def base_family(self) -> Family:
        return self.family.base_family

    @property
    @override
    def span(self) -> tuple[float, float]:
        return self.family.span

    @override
    def parameters(self, count: int, seed: int) -> Any:
        return self.family.parameters(count * self.size, seed)

    @override
    def batches(self, records: Records) -> Iterator[Sized]:
        return self.family.batches(records)

    @override
    def evaluate(self, parameters: Any, batch: Any) -> Array:
        return self.family.evaluate(parameters, batch)

    def _group_collisions(self, is_equal: Array) -> Array:
        """Reduce the hash equalities `is_equal` by the inner family, to an array of shape (pairs, groups, `size`)."""
        group_count = is_equal.shape[1] // self.hashes_per_function
        return self.family.reduce_collisions(is_equal).reshape(len(is_equal), group_count, self.size)


class And(_AmplifiedFamily):
    """Collides when all of `k` functions do, with probability p^k. Its hash is the tuple of their hashes.

    Args:
        family: The family to draw the functions from.
        k: The number of functions.

    Raises:
        OptionError: `family` is not a `Family`, or `k` is not a positive integer.

    Examples:
        >>> from nearkin.families import MinHash
        >>> And(MinHash(), 3).sensitivity(0.5, 0.25)
        Sensitivity(d1=0.5, d2=0.25, p1=0.125, p2=0.015625)
    """

    def __init__(self, family: Family, k: int) -> None:
        super().__init__(family, k, "k")
        self.has_keys = family.has_keys

    @override
    def law(self, score: float) -> float:
        return self.family.law(score) ** self.size

    @override
    def reduce_collisions(self, is_equal: Array) -> Array:
        return np.asarray(self._group_collisions(is_equal).all(axis=2))


class Or(_AmplifiedFamily):
    """Collides when any of L functions does, with probability 1 - (1 - p)^L. It has no hash that can key a table.

    Args:
        family: The family to draw the functions from.
        tables: The number of functions, L.

    Raises:
        OptionError: `family` is not a `Family`, or `tables` is not a positive integer.

    Examples:
        >>> from nearkin.families import MinHash
        >>> round(Or(And(MinHash(), 8), 16).probability(0.8), 3)
        0.947
    """

    has_keys = False

    def __init__(self, family: Family, tables: int) -> None:
        super().__init__(family, tables, "tables")

    @override
    def law(self, score: float) -> float:
        return theory.recall(self.family.law(score), 1, self.size)

    @override
    def reduce_collisions(self, is_equal: Array) -> Array:
        return np.asarray(self._group_collisions(is_equal).any(axis=2))
