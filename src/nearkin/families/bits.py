"""The bit-sampling hash family, for Hamming distance."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import override

from nearkin.families.family import Family
from nearkin.options import check_count
from nearkin.records.codes import parse_code_bits
from nearkin.records.input_types import Records
from nearkin.records.random import SeedLabel, draw_integers
from nearkin.records.vector_batches import iterate_vector_batches
from nearkin.types import Array


@dataclass(frozen=True)
class BitSampling(Family):
    """One bit of a binary code, which collides with probability 1 - distance / bits. Scores are Hamming distances.

    Codes are rows of flags, rows packed by `numpy.packbits`, integers or hex strings.

    Args:
        bits: The length of a code.

    Raises:
        OptionError: `bits` is not a positive integer.

    Examples:
        >>> functions = BitSampling(8).draw(16)
        >>> bool(functions.collides("c1", [1, 1, 0, 0, 0, 0, 0, 1]).all())
        True
    """

    bits: int

    def __post_init__(self) -> None:
        check_count("bits", self.bits)

    @property
    @override
    def span(self) -> tuple[float, float]:
        return self.bits, 0

    @override
    def law(self, score: float) -> float:
        return 1 - score / self.bits

    @override
    def parameters(self, count: int, seed: int) -> Array:
        return draw_integers(seed, SeedLabel.SAMPLED_BITS, self.bits, count)

    @override
    def batches(self, records: Records) -> Iterator[Array]:
        return iterate_vector_batches(parse_code_bits(records, self.bits))

    @override
    def evaluate(self, parameters: Array, batch: Array) -> Array:
        return batch.take(parameters, axis=1)
