"""User-defined hash families and hash functions."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, override

import numpy as np

from nearkin.errors import OptionError
from nearkin.families.family import Family, Functions
from nearkin.records.random import SeedLabel, draw_uint64
from nearkin.types import Array

HashFunction = Callable[[Any], Hashable]


class Custom(Family):
    """A family defined by a hash function and a collision law.

    Args:
        hash: `hash(record, seed)` returns any hashable value. Each function has its own 63-bit seed.
        law: Maps a pair's score to its collision probability. Without it, the family is empirical.
        span: The scores of the farthest pair and of the closest. For a distance, `(math.inf, 0)`.

    Examples:
        >>> same_letter = Custom(lambda word, seed: word[seed % 4], law=lambda score: score)
        >>> round(same_letter.draw(1000).collides("near", "dear").mean().item(), 1) in (0.7, 0.8)
        True
    """

    def __init__(
        self,
        hash: Callable[[Any, int], Hashable],
        law: Callable[[float], float] | None = None,
        span: tuple[float, float] = (0, 1),
    ) -> None:
        self._hash = hash
        self._law = law
        self._span = span

    def __repr__(self) -> str:
        return f"Custom({self._hash!r})"

    @property
    @override
    def span(self) -> tuple[float, float]:
        return self._span

    @override
    def law(self, score: float) -> float:
        return super().law(score) if self._law is None else self._law(score)

    @override
    def parameters(self, count: int, seed: int) -> list[HashFunction]:
        function_seeds = draw_uint64(seed, SeedLabel.CUSTOM_FUNCTIONS, count) >> 1  # 63 bits, so each fits int64
        return [partial(self._hash_record, function_seed) for function_seed in function_seeds.tolist()]

    @override
    def evaluate(self, parameters: list[HashFunction], batch: list[Any]) -> Array:
        values = (function(record) for record in batch for function in parameters)
        return np.fromiter(values, object, len(batch) * len(parameters)).reshape(len(batch), -1)

    def _hash_record(self, seed: int, record: Any) -> Hashable:
        """Hash `record` with `seed`. The seed is first so that `partial` can bind it."""
        return self._hash(record, seed)


class _CallableFamily(Custom):
    """The family of an explicit sequence of callables. Its collision probability is unknown."""

    def __init__(self) -> None:
        super().__init__(lambda record, _: record)

    def __repr__(self) -> str:
        return "A sequence of callables"


def wrap_callables(functions: Sequence[HashFunction], max_count: int, seed: int) -> Functions:
    """Wrap the first `max_count` of `functions` as `Functions`. Raise OptionError unless all are callable."""
    if not isinstance(functions, Sequence) or not all(map(callable, functions)):
        raise OptionError(
            f"functions must be a family, drawn or not, or a sequence of callables, not {functions!r:.60}."
        )
    selected_functions = list(functions[:max_count])
    return Functions(_CallableFamily(), len(selected_functions), seed, repr(selected_functions), selected_functions)
