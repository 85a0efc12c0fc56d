"""The base class of hash families, and the functions drawn from a family."""

import functools
import hashlib
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast, overload

import numpy as np
import pyarrow as pa

import nearkin.theory as theory
from nearkin.errors import DataError, OptionError
from nearkin.families.batches import map_batches
from nearkin.families.signatures import Signatures
from nearkin.options import check_count
from nearkin.records.columns import estimate_row_count
from nearkin.records.input_types import Record, Records
from nearkin.records.iterables import is_arrow_stream, iterate_once, make_reusable, read_arrow_column
from nearkin.types import Array

BATCH_ROW_COUNT = 4096
BISECTION_STEPS = 64
DIGEST_HEX_DIGITS = 16


class Sensitivity(NamedTuple):
    """The (d1, d2, p1, p2)-sensitivity of a family.

    Attributes:
        d1: The score of a near pair.
        d2: The score of a far pair.
        p1: The minimum collision probability of pairs at least as close as `d1`.
        p2: The maximum collision probability of pairs at least as far as `d2`.
    """

    d1: float
    d2: float
    p1: float
    p2: float


class Family(ABC):
    """A distribution of hash functions.

    A subclass implements `parameters` and `evaluate`. Unless it is empirical, it also overrides `law` and, if its
    scores are not similarities from 0 to 1, `span`.

    Attributes:
        hashes_per_function: The number of basic hashes in one function.
        has_keys: Whether each function has a single hash that can key a table.
        supports_union: Whether the hash of a union of sets is the minimum of their hashes.
    """

    hashes_per_function = 1
    has_keys = True
    supports_union = False

    @abstractmethod
    def parameters(self, count: int, seed: int) -> Any:
        """Draw the state that defines independent functions.

        Args:
            count: The number of functions.
            seed: Selects the functions.

        Returns:
            The value that `evaluate` receives as `parameters`.
        """

    @abstractmethod
    def evaluate(self, parameters: Any, batch: Any) -> Array:
        """Hash one batch of records.

        Args:
            parameters: The result of `parameters`.
            batch: One item of `batches`.

        Returns:
            A matrix with a row for each record and a column for each basic hash.
        """

    def batches(self, records: Records) -> Iterator[Sized]:
        """Parse records into the batches that `evaluate` accepts.

        Args:
            records: A collection of records.

        Returns:
            The batches, in order. By default each is a list of Python objects.
        """
        is_arrow = isinstance(records, pa.Array | pa.ChunkedArray)
        rows = iterate_once(cast("Iterable[Any]", records))
        if is_arrow:
            rows = (scalar.as_py() for scalar in rows)
        return iter(lambda: list(itertools.islice(rows, BATCH_ROW_COUNT)), [])

    def reduce_collisions(self, is_equal: Array) -> Array:
        """Reduce the equality of basic hashes to the collisions of functions.

        Args:
            is_equal: A Boolean matrix with a row for each pair and a column for each basic hash.

        Returns:
            A Boolean matrix with a row for each pair and a column for each function.
        """
        return is_equal

    @property
    def base_family(self) -> Family:
        """The family inside any `And` and `Or`."""
        return self

    @property
    def span(self) -> tuple[float, float]:
        """The scores of the farthest pair and of the closest."""
        return 0, 1

    def law(self, score: float) -> float:
        """Compute the collision probability, without the range check of `probability`.

        Args:
            score: A similarity or distance within `span`.

        Returns:
            The probability that one function collides on a pair with `score`.

        Raises:
            OptionError: The family is empirical.
        """
        raise OptionError(
            f"{self!r} is empirical: it has no collision law and no recall guarantee. Use measured_recall."
        )

    def draw(self, count: int, seed: int = 0) -> Functions:
        """Draw independent functions.

        Args:
            count: The number of functions.
            seed: Selects the functions.

        Returns:
            The functions, which are the same for the same family, `count` and `seed`.

        Raises:
            OptionError: `count` is not a positive integer, or `seed` is not a non-negative integer.
        """
        check_count("count", count)
        check_count("seed", seed, minimum=0)
        return Functions(self, count, seed, f"{self!r}.draw({count}, seed={seed})", self.parameters(count, seed))

    @overload
    def probability(self, score: float) -> float: ...

    @overload
    def probability(self, score: Array) -> Array: ...

    def probability(self, score: float | Array) -> float | Array:
        """Compute the probability that one function collides on a pair.

        Args:
            score: The pair's similarity or distance, or an array of them.

        Returns:
            The probability, or an array with the shape of `score`.

        Raises:
            OptionError: The family is empirical, or a score is outside `span`.
        """
        if isinstance(score, np.ndarray):
            return np.asarray(np.vectorize(self.probability, [float])(score))
        if not min(self.span) <= score <= max(self.span):
            raise OptionError(f"A score for {self!r} must be from {min(self.span)} to {max(self.span)}, not {score!r}.")
        return self.law(score)

    def score_at(self, probability: float) -> float:
        """Invert `law`.

        Args:
            probability: A collision probability.

        Returns:
            The score that has `probability`, clamped to `span`.

        Raises:
            OptionError: The family is empirical.
        """
        far, near = self.span
        if not self.law(far) < probability < self.law(near):
            return far if probability <= self.law(far) else near
        if math.isinf(far):
            far = 1.0
            while self.law(far) > probability:
                far *= 2
        for _ in range(BISECTION_STEPS):
            middle = (far + near) / 2
            if self.law(middle) < probability:
                far = middle
            else:
                near = middle
        return float(f"{near:.12g}")

    def sensitivity(self, d1: float, d2: float) -> Sensitivity:
        """Compute the collision probabilities at two scores.

        Args:
            d1: The score of a near pair.
            d2: The score of a far pair.

        Returns:
            Both scores and their probabilities.

        Raises:
            OptionError: The family is empirical, or a score is outside `span`.
        """
        return Sensitivity(d1, d2, self.probability(d1), self.probability(d2))

    def collides(self, x: Record, y: Record, seed: int = 0) -> bool:
        """Test two records under one function.

        Args:
            x: A record.
            y: Another record.
            seed: Selects the function.

        Returns:
            Whether the function collides on `x` and `y`.

        Raises:
            RowError: A record is invalid for the family, such as an empty set or a zero vector.
        """
        return bool(self.draw(1, seed).collides(x, y)[0])

    def measured_recall(self, lefts: Records, rights: Records, *, k: int = 1, tables: int = 1, seed: int = 0) -> float:
        """Measure the recall of an `AmplifiedIndex` on known pairs.

        Args:
            lefts: The first record of each pair.
            rights: The second record of each pair.
            k: The number of hashes in each table's key.
            tables: The number of tables.
            seed: Selects the functions.

        Returns:
            The fraction of the pairs that share a bucket in at least one table.

        Raises:
            OptionError: `k`, `tables` or `seed` is invalid.
            DataError: A record is invalid, or `lefts` and `rights` differ in length.
        """
        theory.recall(1, k, tables)  # validates `k` and `tables`
        collisions = self.draw(k * tables, seed).compute_collisions(lefts, rights)
        return float(np.mean(np.any(collisions.reshape(-1, tables, k).all(axis=2), axis=1)))


@dataclass(frozen=True, eq=False)
class Functions:
    """Hash functions from `Family.draw` or from a family's `explicit` method.

    Attributes:
        family: The family that evaluates them.
        count: The number of functions.
        seed: The seed that they were drawn with.
        name: Identifies the functions: two instances with the same name compute the same hashes.
        parameters: The result of `Family.parameters`.
    """

    family: Family = field(repr=False)
    count: int = field(repr=False)
    seed: int = field(repr=False)
    name: str
    parameters: Any = field(repr=False)

    def __len__(self) -> int:
        return self.count

    def hashes(self, records: Records, threads: int | None = None) -> Array:
        """Hash records with every function.

        Args:
            records: A collection of records.
            threads: The thread count. By default `OMP_NUM_THREADS`, else every available core.

        Returns:
            A matrix with a row for each record and a column for each function. Under `And`, a third axis holds the
            parts of each key.

        Raises:
            OptionError: The family contains an `Or`.
            RowError: A record is invalid for the family, such as an empty set or a zero vector.
        """
        if not self.family.has_keys:
            raise OptionError(f"{self.family!r} has an Or, so it has no keys: its collisions are not transitive.")
        matrix = self._compute_basic_hashes(records, threads)
        return (
            matrix
            if self.family.hashes_per_function == 1
            else matrix.reshape(len(matrix), self.count, self.family.hashes_per_function)
        )

    def signatures(self, records: Records, threads: int | None = None) -> Signatures:
        """Hash records into signatures, from which scores can be estimated.

        Args:
            records: A collection of records.
            threads: The thread count. By default `OMP_NUM_THREADS`, else every available core.

        Returns:
            A signature for each record.

        Raises:
            RowError: A record is invalid for the family, such as an empty set or a zero vector.
        """
        return Signatures(self._compute_basic_hashes(records, threads), self.name, self.family)

    def collides(self, x: Record, y: Record) -> Array:
        """Test two records under every function.

        Args:
            x: A record.
            y: Another record.

        Returns:
            For each function, whether it collides on `x` and `y`.

        Raises:
            RowError: A record is invalid for the family, such as an empty set or a zero vector.
        """
        collisions: Array = self.compute_collisions(wrap_record(x), wrap_record(y))[0]
        return collisions

    def compute_collisions(self, lefts: Records, rights: Records) -> Array:
        """Test pairs of records under every function.

        Args:
            lefts: The first record of each pair.
            rights: The second record of each pair.

        Returns:
            A Boolean matrix with a row for each pair and a column for each function.

        Raises:
            DataError: A record is invalid, or `lefts` and `rights` differ in length.
        """
        if lefts is rights:
            lefts = make_reusable(lefts)
            rights = lefts
        left = self._compute_basic_hashes(lefts, threads=None)
        right = self._compute_basic_hashes(rights, threads=None)
        if len(left) != len(right):
            raise DataError(f"{len(left):,} records cannot be paired with {len(right):,}.")
        return self.family.reduce_collisions(left == right)

    def _compute_basic_hashes(self, records: Records, threads: int | None) -> Array:
        """Return a matrix with a row for each of `records` and a column for each basic hash of every function."""
        records = read_arrow_column(records) if is_arrow_stream(records) else records
        hashes = np.empty((0, self.count * self.family.hashes_per_function), np.uint32)
        row_count = 0
        expected_row_count = estimate_row_count(records) or 0
        evaluate = functools.partial(self.family.evaluate, self.parameters)
        for batch_hashes in map_batches(evaluate, self.family.batches(records), threads):
            stop = row_count + len(batch_hashes)
            if stop > len(hashes):
                capacity = max(expected_row_count, row_count + stop)
                resized_hashes = np.empty((capacity, batch_hashes.shape[1]), batch_hashes.dtype)
                resized_hashes[:row_count] = hashes[:row_count]
                hashes = resized_hashes
            hashes[row_count:stop] = batch_hashes
            row_count = stop
        return hashes[:row_count]


def wrap_record(record: Any) -> Any:
    """Return a collection whose only row is `record`."""
    return record.reshape((1, -1)) if hasattr(record, "tocsr") else [record]


def compute_array_digest(values: Array) -> str:
    """Return a short identifier of `values`: a truncated SHA-256 of its content, followed by its shape."""
    content = repr(values.tolist()).encode() if values.dtype == object else np.ascontiguousarray(values).data
    return hashlib.sha256(content).hexdigest()[:DIGEST_HEX_DIGITS] + str(values.shape).replace(" ", "")
