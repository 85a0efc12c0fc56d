"""Exact similarity predicates for `AmplifiedIndex`. Thresholds are rational, and the arithmetic cannot overflow."""

import contextlib
import copy
import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple, override

import numpy as np
import pyarrow as pa

from nearkin.errors import OptionError, RowError
from nearkin.families.batches import map_batches
from nearkin.families.family import Family, wrap_record
from nearkin.kernels.common.sets import compute_table_capacity, count_overlaps
from nearkin.options import NormalForm, Shingling
from nearkin.records.columns import iterate_batches
from nearkin.records.dense_matrices import (
    check_dimensions,
    check_nonzero,
    compute_exact_dot_products,
    get_max_magnitude,
    is_integral,
)
from nearkin.records.input_types import Record, Records, Token
from nearkin.records.set_batches import RecordTypeChecker, encode_nonempty_sets
from nearkin.records.sets import TokenSets
from nearkin.records.universe import Universe
from nearkin.records.vector_batches import to_dense_matrix
from nearkin.types import Array

__all__ = ["Cosine", "Jaccard", "Predicate"]

_INT64_LIMIT = 2**63
_INT64_DENOMINATOR_LIMIT = 2**31  # below this, a threshold's denominator times the size of a union fits int64


class _PreparedSets(NamedTuple):
    """The records that `Jaccard.prepare` encodes.

    Attributes:
        sets: A token set for each record.
        is_text: Whether the records are texts, or None if there are no records.
    """

    sets: TokenSets
    is_text: bool | None


class _PreparedVectors(NamedTuple):
    """The records that `Cosine.prepare` encodes.

    Attributes:
        vectors: An integer matrix with a row for each record.
        squared_norms: The exact squared length of each vector.
    """

    vectors: Array
    squared_norms: Array


class Predicate(ABC):
    """An exact test of two records, which an index applies to all of a query's candidates in one call.

    Args:
        a: The threshold's numerator. A float is read as the decimal that it prints as.
        b: The threshold's denominator.

    Raises:
        OptionError: a / b is not from 0 to 1.
    """

    def __init__(self, a: float | Fraction, b: int = 1) -> None:
        with contextlib.suppress(ValueError, ZeroDivisionError):
            if isinstance(a, numbers.Number) and isinstance(b, numbers.Number):
                self.threshold = Fraction(str(a)) / Fraction(str(b))
                if 0 <= self.threshold <= 1:
                    return
        raise OptionError(f"The threshold must be a fraction from 0 to 1, not {a!r} / {b!r}.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.threshold.numerator}, {self.threshold.denominator})"

    def __call__(self, record: Record, query: Record) -> bool:
        """Test one pair.

        Args:
            record: A record.
            query: Another record.

        Returns:
            Whether their similarity is at least the threshold.

        Raises:
            RowError: A record is invalid for this predicate.
        """
        return bool(self.test(self.prepare(wrap_record(record), 1), np.zeros(1, np.int64), query)[0])

    def adapt_to_family(self, family: Family) -> Predicate:
        """Adapt this predicate to an index.

        Args:
            family: The index's hash family.

        Returns:
            The predicate that the index applies.
        """
        return self

    @abstractmethod
    def prepare(self, records: Records, threads: int | None) -> Any:
        """Validate and encode records.

        Args:
            records: A collection of records.
            threads: The thread count. By default `OMP_NUM_THREADS`, else every available core.

        Returns:
            The value that `test` receives as `prepared`.

        Raises:
            RowError: A record is invalid for this predicate.
        """

    @abstractmethod
    def test(self, prepared: Any, rows: Array, query: Record) -> Array:
        """Test some prepared records against a query.

        Args:
            prepared: The result of `prepare`.
            rows: The indices of the records to test.
            query: A record.

        Returns:
            For each of `rows`, whether its similarity with `query` is at least the threshold.

        Raises:
            RowError: `query` is invalid for this predicate.
        """


class Jaccard(Predicate):
    """Tests whether the Jaccard similarity of non-empty sets or texts is at least a / b: b |x & z| >= a |x | z|.

    Args:
        a: The threshold's numerator. A float is read as the decimal that it prints as.
        b: The threshold's denominator.
        universe: A size n, for the integers 0 to n - 1, or the allowed elements. If given, any other element is an
            error.
        shingle: How a text is tokenized. By default as by the index's family, else `"words:5"`.
        normalize: The text normalization. By default that of the index's family, else `"standard"`.

    Raises:
        OptionError: a / b is not from 0 to 1, or another argument is invalid.

    Examples:
        >>> Jaccard(4, 5)({1, 2, 3, 4}, {1, 2, 3, 4, 5})
        True
    """

    def __init__(
        self,
        a: float | Fraction,
        b: int = 1,
        *,
        universe: int | Iterable[Token] | None = None,
        shingle: str | None = None,
        normalize: NormalForm | None = None,
    ) -> None:
        super().__init__(a, b)
        self._universe = None if universe is None else Universe(universe)
        text_options = {"shingle": shingle, "normalize": normalize}
        self._explicit_options: dict[str, Any] = {name: value for name, value in text_options.items() if value}
        self._shingling = Shingling(**self._explicit_options)

    @override
    def adapt_to_family(self, family: Family) -> Jaccard:
        predicate = copy.copy(self)
        base_family = family.base_family
        if isinstance(base_family, Shingling):
            family_shingling = Shingling(shingle=base_family.shingle, normalize=base_family.normalize)
            predicate._shingling = replace(family_shingling, **self._explicit_options)
        return predicate

    @override
    def prepare(self, records: Records, threads: int | None) -> _PreparedSets:
        type_checker = RecordTypeChecker()
        sets = self._encode_records(records, type_checker, threads)
        return _PreparedSets(sets, type_checker.is_text)

    @override
    def test(self, prepared: _PreparedSets, rows: Array, query: Record) -> Array:
        candidates = prepared.sets[rows]
        query_tokens = self._encode_records(wrap_record(query), RecordTypeChecker(prepared.is_text), threads=1).tokens
        overlaps = np.empty(len(rows), np.int64)
        hash_table = np.empty(compute_table_capacity(len(query_tokens)), np.uint32)
        count_overlaps(*candidates.arrays, query_tokens, hash_table, overlaps)
        union_sizes = len(query_tokens) - overlaps + candidates.sizes
        numerator, denominator = self.threshold.as_integer_ratio()
        dtype = np.int64 if denominator < _INT64_DENOMINATOR_LIMIT else object
        is_match: Array = denominator * overlaps.astype(dtype) >= numerator * union_sizes.astype(dtype)
        return is_match

    def _encode_records(self, records: Records, type_checker: RecordTypeChecker, threads: int | None) -> TokenSets:
        """Encode `records` as non-empty sets on `threads` threads, after `type_checker` has checked each batch."""
        batches = type_checker.check_batches(iterate_batches(records))
        return TokenSets.concatenate(list(map_batches(self._encode_batch, batches, threads)))

    def _encode_batch(self, batch: pa.Array) -> TokenSets:
        """Encode `batch` as non-empty sets, and check their elements against the universe if there is one."""
        if self._universe is None:
            return encode_nonempty_sets(batch, self._shingling)
        sets, _ = self._universe.encode(batch)
        return sets


class Cosine(Predicate):
    """Tests whether the cosine similarity of non-zero integer vectors is at least a / b.

    The exact test is x . z >= 0 and b^2 (x . z)^2 >= a^2 |x|^2 |z|^2.

    Args:
        a: The threshold's numerator. A float is read as the decimal that it prints as.
        b: The threshold's denominator.

    Raises:
        OptionError: a / b is not from 0 to 1.

    Examples:
        >>> Cosine(3, 5)([3, 4], [10**30, 0])
        True
    """

    @override
    def prepare(self, records: Records, threads: int | None) -> _PreparedVectors:
        vectors = to_dense_matrix(records)
        if not is_integral(vectors):
            vectors = _convert_to_integers(vectors)
        check_nonzero(vectors)
        dtype = np.int64 if get_max_magnitude(vectors) ** 2 * vectors.shape[1] < _INT64_LIMIT else object
        return _PreparedVectors(vectors, np.einsum("ij,ij->i", vectors, vectors, dtype=dtype, casting="unsafe"))

    @override
    def test(self, prepared: _PreparedVectors, rows: Array, query: Record) -> Array:
        prepared_query = self.prepare([query], 1)
        if not len(prepared.vectors):
            return np.zeros(0, bool)
        check_dimensions(prepared_query.vectors.shape[1], prepared.vectors.shape[1])
        numerator, denominator = self.threshold.as_integer_ratio()
        dot_products = compute_exact_dot_products(prepared.vectors[rows], prepared_query.vectors)[:, 0].astype(object)
        query_squared_norm = int(prepared_query.squared_norms[0])
        lower_bounds = numerator * numerator * query_squared_norm * prepared.squared_norms[rows].astype(object)
        is_match: Array = (dot_products >= 0) & (denominator**2 * dot_products * dot_products >= lower_bounds)
        return is_match


def _convert_to_integers(vectors: Array) -> Array:
    """Convert the float matrix `vectors` to int64, or to Python integers. Raise RowError for a non-integer value."""
    is_integer_row = (np.isfinite(vectors) & (vectors == np.floor(vectors))).all(axis=1)
    if not is_integer_row.all():
        raise RowError(int(is_integer_row.argmin()), "is not a vector of integers, which the exact Cosine needs.")
    if abs(vectors).max() >= _INT64_LIMIT:
        return np.asarray(np.vectorize(int, [object])(vectors))
    return vectors.astype(np.int64)
