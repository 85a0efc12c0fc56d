"""The textbook (k, L) LSH index, which reports the counters of each query."""

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.errors import DataError, DataTypeError, OptionError, RowError
from nearkin.families.custom import Custom, HashFunction, wrap_callables
from nearkin.families.family import Family, Functions, wrap_record
from nearkin.families.minhash import FastSketch, MinHash
from nearkin.index.layouts import TableLayout
from nearkin.index.tuple_tables import TupleTables
from nearkin.options import check_count
from nearkin.predicates import Predicate
from nearkin.records.iterables import is_reusable, make_reusable
from nearkin.results import Status, get_query_status
from nearkin.types import Array


@dataclass(frozen=True)
class QueryReport[Id = Any]:
    """The result of `AmplifiedIndex.query`.

    Attributes:
        total: The number of entries in the query's buckets, R.
        scanned: The number of entries read: the minimum of the budget and R.
        duplicates: The number of entries read whose id had already been seen.
        verified: The ids that were tested, in first-seen order.
        accepted: The ids that passed, in first-seen order.
        status: `"buckets_exhausted"` if `scanned` equals `total`, else `"budget_exhausted"`. Neither implies that no
            near record was missed.
    """

    total: int
    scanned: int
    verified: list[Id]
    duplicates: int
    accepted: list[Id]
    status: Status


class AmplifiedIndex[Id: Hashable = Any]:
    """An immutable index of `tables` hash tables, each keyed by a tuple of `k` hashes.

    Args:
        records: (id, value) pairs with unique ids, or a mapping from id to value.
        functions: Drawn functions, a family to draw them from, or a sequence of callables with hashable results. Table
            j uses functions jk to jk + k - 1.
        k: The number of hashes in each table's key.
        tables: The number of tables.
        close: `close(value, query)` returns whether a candidate is accepted. Those in `nearkin.predicates` are exact,
            and test all of a query's candidates in one call.
        sketch: For `MinHash`, take the hashes from k fast similarity sketches. It is faster for large sets and many
            tables.
        pool: Use k pools of this many consecutive functions, from which each table picks one each. It is faster when
            hashes are expensive.
        short_tables: The number of leading tables that omit their last function. See `nearkin.theory.mixed_shape`.
        seed: Selects the functions, if `functions` is a family.
        threads: The thread count. By default `OMP_NUM_THREADS`, else every available core.

    Raises:
        OptionError: An argument is invalid, there are too few functions, or more than one of `sketch`, `pool` and
            `short_tables` is set.
        DataError: An id is repeated, or a value is invalid for `functions` or `close`.
        DataTypeError: `records` are not pairs with hashable ids.

    Examples:
        >>> index = AmplifiedIndex(enumerate([12, 22, 25]), [lambda x: x % 10, lambda x: x // 10], k=1, tables=2,
        ...                        close=lambda x, z: abs(x - z) < 5)
        >>> index.query(22)
        QueryReport(total=4, scanned=4, verified=[0, 1, 2], duplicates=1, accepted=[1, 2], status='buckets_exhausted')
    """

    def __init__(
        self,
        records: Iterable[tuple[Id, object]] | Mapping[Id, object],
        functions: Functions | Family | Sequence[HashFunction],
        k: int,
        tables: int,
        close: Callable[[Any, Any], bool],
        *,
        sketch: bool = False,
        pool: int | None = None,
        short_tables: int = 0,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        check_count("seed", seed, minimum=0)
        if threads is not None:
            check_count("threads", threads)
        self._layout = TableLayout(k, tables, sketch, pool, short_tables)
        self.functions = _resolve_functions(functions, self._layout, seed)
        if not callable(close):
            raise OptionError(f"close must be a function of a value and a query, not {close!r:.60}.")
        if isinstance(close, Predicate):
            close = close.adapt_to_family(self.functions.family)
        self._close = close
        self._ids, values = _split_records(records)
        value_by_type = dict(zip(map(type, values), values, strict=True))  # One value of each type is tested.
        if any(isinstance(value, Iterable) and not is_reusable(value) for value in value_by_type.values()):
            values = list(map(self._materialize_value, values))
        try:
            collection = _stack_sparse_rows(values)
            self._values = close.prepare(collection, threads) if isinstance(close, Predicate) else values
            hashes = self._compute_hashes(collection, threads)
        except RowError as error:
            raise type(error)(error.row, f"(id {self._ids[error.row]!r:.60}) {error.problem}") from None
        key_columns = self._layout.compute_key_columns(self.functions.family.hashes_per_function, self.functions.seed)
        self._tables = TupleTables(hashes, key_columns, threads)

    def __len__(self) -> int:
        return len(self._ids)

    def __repr__(self) -> str:
        return f"<AmplifiedIndex: {len(self):,} records in {self._layout.tables} tables of {self._layout.k} hashes>"

    def query(self, z: object, budget: int | None = None) -> QueryReport[Id]:
        """Read the query's buckets, table by table, and test each id when it is first seen.

        Args:
            z: The query record.
            budget: The maximum number of bucket entries to read. By default all.

        Returns:
            The accepted ids, and the counters of the scan.

        Raises:
            OptionError: `budget` is not a non-negative integer.
            DataError: `z` is invalid for the functions or the predicate.
            DataTypeError: `z` has the wrong type.
        """
        if budget is not None:
            check_count("budget", budget, minimum=0)
        query = self._materialize_value(z)
        try:
            query_hashes = self._compute_hashes(wrap_record(query), threads=1)[0]
            bucket_ranges = self._tables.find_buckets(query_hashes)
            total = int((bucket_ranges[:, 1] - bucket_ranges[:, 0]).sum())
            scanned = total if budget is None else min(int(budget), total)
            rows = self._tables.read_distinct_rows(bucket_ranges, scanned)
            if isinstance(self._close, Predicate):
                is_accepted = self._close.test(self._values, rows, query)
            else:
                is_accepted = np.array([bool(self._close(self._values[row], query)) for row in rows.tolist()], bool)
        except RowError as error:
            if isinstance(error, TypeError):
                raise DataTypeError(f"The query {error.problem}") from None
            raise DataError(f"The query {error.problem}") from None
        return QueryReport(
            total=total,
            scanned=scanned,
            verified=self._ids[rows].tolist(),
            duplicates=scanned - len(rows),
            accepted=self._ids[rows[is_accepted]].tolist(),
            status=get_query_status(scanned, total),
        )

    def recall_at(self, score: float) -> float:
        """Compute the recall of a query without a budget.

        Args:
            score: A record's similarity with the query, or its distance.

        Returns:
            The probability, over the draw of the functions, that the record is a candidate.

        Raises:
            OptionError: The family is empirical, or a score is outside `span`.
        """
        return self._layout.compute_recall(self.functions.family.probability(score))

    def _materialize_value(self, value: Any) -> Any:
        """Return `value` in a form that can be read twice. Custom hash functions get all but iterators unchanged."""
        if isinstance(self.functions.family.base_family, Custom) and not isinstance(value, Iterator):
            return value
        if isinstance(value, pa.RecordBatchReader):
            return make_reusable(value).to_pylist()
        return make_reusable(value)

    def _compute_hashes(self, values: Any, threads: int | None) -> Array:
        """Return a matrix with a row for each of `values`, in which each function's hashes are adjacent columns."""
        hashes = self.functions.hashes(values, threads)
        return hashes.reshape(len(hashes), len(self.functions) * self.functions.family.hashes_per_function)


def _resolve_functions(
    functions: Functions | Family | Sequence[HashFunction], layout: TableLayout, seed: int
) -> Functions:
    """Return the hash functions for `layout`, drawn with `seed` if needed. Raise OptionError if they do not fit it."""
    if not isinstance(functions, Family | Functions):
        functions = wrap_callables(functions, layout.function_count, seed)
    if isinstance(functions, Functions):
        family = functions.family
        seed = functions.seed
    else:
        family = functions
    if not family.has_keys:
        raise OptionError(f"{family!r} has an Or, so it has no keys. Leave the Or out: the index's tables are the Or.")
    if layout.sketch:
        if not isinstance(family, MinHash):
            raise OptionError(f"sketch=True needs the MinHash family, not {family!r}.")
        sketch_family = FastSketch(shingle=family.shingle, normalize=family.normalize, bins=layout.tables)
        return sketch_family.draw(layout.function_count, seed)
    if isinstance(functions, Family):
        return family.draw(layout.function_count, seed)
    if len(functions) < layout.function_count:
        raise OptionError(
            f"There are too few functions: {len(functions)}, where this index needs {layout.function_count}."
        )
    return functions


def _stack_sparse_rows(values: list[Any]) -> Any:
    """Return `values` as one sparse matrix if they are sparse rows, and otherwise unchanged."""
    if not values or not hasattr(values[0], "tocsr"):
        return values
    from scipy import sparse

    return sparse.vstack(list(map(wrap_record, values)))


def _split_records(records: Mapping[Any, Any] | Iterable[tuple[Hashable, Any]]) -> tuple[Array, list[Any]]:
    """Return the ids of `records` as an object array, and their values as a list. The ids must be unique."""
    if isinstance(records, pa.RecordBatchReader):
        records = zip(*(column.to_pylist() for column in records.read_all().columns), strict=True)
    pairs = list(records.items() if isinstance(records, Mapping) else records)
    try:
        if {str, bytes} & set(map(type, pairs)):
            raise TypeError("one is a string")
        value_by_id = dict(pairs)
    except (TypeError, ValueError) as error:
        raise DataTypeError(f"records must be (id, value) pairs with hashable ids: {error}.") from None
    if len(value_by_id) < len(pairs):
        id_counts = collections.Counter(record_id for record_id, _ in pairs)
        repeated_id, count = id_counts.most_common(1)[0]
        raise DataError(f"The id {repeated_id!r:.60} is repeated: {count} records have it. Ids must be unique.")
    return np.fromiter(value_by_id, object, len(value_by_id)), list(value_by_id.values())
