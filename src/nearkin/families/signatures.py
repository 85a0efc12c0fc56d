"""Signatures: the hashes of records, from which their scores can be estimated."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearkin.errors import DataError, DataTypeError, OptionError
from nearkin.kernels.common.hashing import mix_in_place
from nearkin.options import check_count
from nearkin.types import Array

if TYPE_CHECKING:
    from nearkin.families.family import Family

MAX_COMPRESSED_BITS = 32
FUNCTION_SALT_SHIFT = 40  # the bit position at which a function's index is added to its hash before mixing


class Estimate(NamedTuple):
    """The result of `Signatures.estimate`.

    Attributes:
        score: The estimated similarity or distance of each pair.
        error: The standard error of each estimate.
    """

    score: Array
    error: Array


@dataclass(frozen=True, eq=False)
class Signatures:
    """The hashes of some records. Indexing it selects rows.

    Attributes:
        values: A matrix with a row for each record.
        draw: The `name` of the functions that computed the hashes.
        family: The family of those functions.
        packed: After `compress`, the number of hashes in a row and the bits of each. Otherwise None.
    """

    values: Array = field(repr=False)
    draw: str
    family: "Family" = field(repr=False)  # noqa: UP037 - quoted because pdoc evaluates annotations
    packed: tuple[int, int] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: int | np.integer[Any] | slice | list[int] | Array) -> Signatures:
        return replace(self, values=np.atleast_2d(self.values[rows]))

    def estimate(self, other: Signatures) -> Estimate:
        """Estimate the score of each row with the same row of `other`. A single row is compared with all.

        The error is half of Wilson's interval at one standard deviation, mapped through the family's law, so it is not
        zero when all the hashes agree.

        Args:
            other: Signatures from the same functions.

        Returns:
            The scores and their standard errors.

        Raises:
            OptionError: The signatures come from different functions, or are compressed differently.
            DataError: The row counts differ, and neither is 1.
        """
        self._check_comparable(other)
        collisions, false_collision_rate = self._compute_collisions(other)
        function_count = collisions.shape[1]
        # Inverting the law is expensive, so it is done once for each distinct count.
        counts, count_indices = np.unique(collisions.sum(axis=1), return_inverse=True)
        min_probability = self.family.law(self.family.span[0]) * (1 - false_collision_rate) + false_collision_rate
        centre = np.maximum((counts + 0.5) / (function_count + 1), min_probability)
        half_width = np.sqrt(counts * (function_count - counts) / function_count + 0.25) / (function_count + 1)
        scores = self._convert_to_scores(counts / function_count, false_collision_rate)
        lower_scores = self._convert_to_scores(centre - half_width, false_collision_rate)
        upper_scores = self._convert_to_scores(centre + half_width, false_collision_rate)
        return Estimate(scores[count_indices], abs(upper_scores - lower_scores)[count_indices] / 2)

    def union(self, other: Signatures) -> Signatures:
        """Compute the signatures of the unions of the sets, row by row.

        Args:
            other: Signatures from the same functions.

        Returns:
            The element-wise minima.

        Raises:
            OptionError: The signatures are compressed, come from different functions, or are not of `MinHash` or
                `PermutationMinHash`.
            DataError: The row counts differ, and neither is 1.
        """
        self._check_comparable(other)
        if not self.family.supports_union or self.packed:
            raise OptionError("Only uncompressed signatures of MinHash or PermutationMinHash have a union.")
        return replace(self, values=np.minimum(self.values, other.values))

    def compress(self, bits: int) -> Signatures:
        """Keep `bits` bits of each hash, packed into bytes. `estimate` corrects for the added random collisions.

        Args:
            bits: From 1 to 32.

        Returns:
            The compressed signatures.

        Raises:
            OptionError: `bits` is out of range, or the hashes are already compressed or are not single integers.
        """
        check_count("bits", bits)
        if (
            bits > MAX_COMPRESSED_BITS
            or self.packed
            or self.family.hashes_per_function > 1
            or self.values.dtype.kind not in "biu"
        ):
            raise OptionError(f"compress keeps up to {MAX_COMPRESSED_BITS} bits of plain integer hashes, once.")
        # With a salt for each function, unequal hashes collide with probability 2**-bits even if they take few values.
        hash_count = self.values.shape[1]
        salts = np.arange(hash_count, dtype=np.uint64) << FUNCTION_SALT_SHIFT
        mixed_hashes = self.values.astype(np.uint64) + salts
        mix_in_place(mixed_hashes.reshape(-1))
        bit_planes = [np.packbits(mixed_hashes.astype(np.uint32) >> bit & 1, axis=1) for bit in range(bits)]
        return replace(self, values=np.hstack(bit_planes), packed=(hash_count, bits))

    def _compute_collisions(self, other: Signatures) -> tuple[Array, float]:
        """Compare each row with the same row of `other`.

        Returns:
            A Boolean matrix with a row for each pair and a column for each function, and the probability that
            compression makes two unequal hashes collide.
        """
        if self.packed is None:
            return self.family.reduce_collisions(self.values == other.values), 0.0
        hash_count, bits = self.packed
        differing_bit_planes = (self.values ^ other.values).reshape(-1, bits, (hash_count + 7) // 8)
        differing_hashes = np.bitwise_or.reduce(differing_bit_planes, axis=1)
        return np.unpackbits(differing_hashes, axis=1, count=hash_count) == 0, 2.0**-bits

    def _convert_to_scores(self, collision_rates: Array, false_collision_rate: float) -> Array:
        """Return the score at each of `collision_rates`, after correcting for `false_collision_rate`."""
        probabilities = (collision_rates - false_collision_rate) / (1 - false_collision_rate)
        return np.array([self.family.score_at(probability) for probability in probabilities.tolist()], float)

    def _check_comparable(self, other: Signatures) -> None:
        """Raise unless `other` has the same functions and compression, and a row count that broadcasts."""
        if not isinstance(other, Signatures):
            raise DataTypeError(f"Signatures are compared with Signatures, not with a {type(other).__name__}.")
        if self.draw != other.draw:
            raise OptionError(f"Signatures of {self.draw} cannot be compared with those of {other.draw}. Use one draw.")
        if self.packed != other.packed:
            raise OptionError("These signatures are compressed differently. Keep the same bits of both.")
        if len(self) != len(other) and 1 not in (len(self), len(other)):
            raise DataError(f"{len(self):,} signatures cannot be paired with {len(other):,}.")
