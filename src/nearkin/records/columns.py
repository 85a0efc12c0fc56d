"""Conversion of any supported collection of rows to Arrow batches of texts or of token lists."""

import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.errors import DataTypeError, RowError, RowTypeError, offset_row_errors
from nearkin.records.arrow import is_string, to_arrow, to_plain_array
from nearkin.records.chats import format_chat
from nearkin.records.iterables import is_arrow_stream, is_masked_array, is_missing, make_reusable, read_arrow_column
from nearkin.records.nested import is_list
from nearkin.records.ragged_array import compute_offsets
from nearkin.records.tokens import convert_python_tokens, hash_string_tokens

BATCH_BYTES = 1 << 23  # takes milliseconds to encode, so the cost of dispatching it to a thread is negligible
MAX_BATCH_ROWS = 1 << 15
INITIAL_BATCH_ROWS = 64  # of Python rows, whose size in bytes is unknown until they are converted
MAX_BATCH_SCALE_FACTOR = 16  # the maximum ratio of a Python batch's row count to that of the previous batch
_LIST_ITERATOR_TYPE: type = type(iter([]))
COLUMN_HINT = "If the rows are records, name the field to compare with column=, or pass that field's values."


@dataclass(frozen=True)
class BatchStream:
    """Rows that arrive in batches, such as from files.

    Attributes:
        batches: Arrow arrays or matrices.
        expected_row_count: The estimated total number of rows, or 0 if it is unknown.
        is_row_count_exact: Whether `expected_row_count` is exact.
    """

    batches: Iterable[Any]
    expected_row_count: int
    is_row_count_exact: bool = False

    def __length_hint__(self) -> int:
        return self.expected_row_count


def compute_batch_row_count(row_count: int, byte_count: int) -> int:
    """Return the number of rows in a batch of about `BATCH_BYTES`, given that `row_count` rows take `byte_count`.

    The result is at least 1 and at most `MAX_BATCH_ROWS`.
    """
    return max(1, min(BATCH_BYTES * row_count // max(byte_count, 1), MAX_BATCH_ROWS))


def estimate_row_count(data: Any) -> int | None:
    """Return the number of rows in `data` from its shape or length hint, or None if it is unknown."""
    if getattr(data, "shape", None):
        row_count: int = data.shape[0]
        return row_count
    return operator.length_hint(data) or None


def get_min_row_count(data: Any) -> int:
    """Return `estimate_row_count(data)`, or 0 if that is unknown or `data` is a `BatchStream` with an inexact count.

    Callers use it as a lower bound, so that a job that is too large can fail early.
    """
    if isinstance(data, BatchStream) and not data.is_row_count_exact:
        return 0
    return estimate_row_count(data) or 0


def iterate_batches(data: Any) -> Iterator[pa.Array]:
    """Iterate over the rows of `data` in batches of about `BATCH_BYTES`.

    Returns:
        Arrow arrays of strings, token lists or nulls. A row of a sparse matrix is the list of its non-zero columns.

    Raises:
        DataTypeError: `data` is a dense matrix, a table or a single record.
    """
    if isinstance(data, BatchStream):
        return itertools.chain.from_iterable(map(iterate_batches, data.batches))
    if hasattr(data, "tocsr"):
        matrix = data.tocsr()
        if _may_have_zero_entries(matrix):
            matrix = to_canonical_csr(matrix)
        return _iterate_arrow_batches([convert_csr_to_token_lists(matrix)])
    if isinstance(data, np.ndarray) and data.ndim != 1:
        raise DataTypeError(
            "A dense matrix could be vectors, codes, flags or tokens, and Jaccard takes sets. For vectors or codes, "
            "name their measure. Pass list(matrix) if its rows hold tokens, or a sparse matrix for flags."
        )
    chunks = read_arrow_chunks(data)
    return _iterate_python_batches(iter(data)) if chunks is None else _iterate_arrow_batches(chunks)


def _may_have_zero_entries(matrix: Any) -> bool:
    """Return whether the CSR `matrix` may store a zero, or duplicates that sum to zero. A set ignores the others."""
    if matrix.has_canonical_format:
        return not matrix.data.all()
    return not (matrix.dtype.kind in "bif" and (matrix.data > 0).all())


def read_arrow_chunks(data: Any) -> list[pa.Array] | None:
    """Read the chunks of `data` if it is an Arrow column, or exports itself as one.

    This consumes a one-shot Arrow stream, so the caller must use the chunks in place of `data`.

    Returns:
        The chunks, or None for any other collection of rows.

    Raises:
        DataTypeError: `data` is a table or a single record.
    """
    if hasattr(data, "columns") or hasattr(data, "column_names") or isinstance(data, Mapping):
        raise DataTypeError(f"Pass one column of the {type(data).__name__}, such as data['text'].")
    if isinstance(data, str | bytes | os.PathLike) or not (isinstance(data, Iterable) or is_arrow_stream(data)):
        raise DataTypeError(f"Pass a collection of records, not a single {type(data).__name__}.")
    if not _is_arrow(data):
        return None
    return [data] if isinstance(data, pa.Array) else list(read_arrow_column(data).chunks)


def _iterate_arrow_batches(chunks: Iterable[pa.Array]) -> Iterator[pa.Array]:
    """Split `chunks` into batches.

    Yields:
        Arrays of strings, token lists or nulls. Chats are converted to text.

    Raises:
        RowTypeError: A chunk has a non-null value, and its type is neither a string nor a list.
    """
    first_row = 0
    for chunk in map(to_plain_array, chunks):
        if not (is_string(chunk.type) or is_list(chunk.type)) or pa.types.is_map(chunk.type):
            if chunk.null_count < len(chunk):
                raise RowTypeError(first_row, f"is of type {chunk.type}, but a row is a text or a set of tokens.")
            chunk = pa.nulls(len(chunk))
        if is_list(chunk.type) and pa.types.is_struct(chunk.type.value_type):
            yield from _iterate_python_batches((row.as_py() for row in chunk), first_row)
        else:
            batch_row_count = compute_batch_row_count(len(chunk), chunk.nbytes)
            yield from (chunk.slice(start, batch_row_count) for start in range(0, len(chunk), batch_row_count))
        first_row += len(chunk)


def parse_row_values(values: Any, option_name: str, row_count: int) -> pa.ChunkedArray:
    """Convert an option that has one scalar for each row to an Arrow column.

    Args:
        values: The option's value.
        option_name: The option's name, for error messages.
        row_count: The required number of values.

    Returns:
        The values, with a null for each missing one.

    Raises:
        DataTypeError: `values` is not a collection of `row_count` scalars of one type.
    """
    problem = f"{option_name} must hold one value for each row, all of one type"
    if isinstance(values, str | bytes | Mapping):
        raise DataTypeError(f"{problem}: it is a {type(values).__name__}. Pass a column's values, not its name.")
    try:
        column = _convert_to_column(make_reusable(values))
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DataTypeError(f"{problem}: {error}") from None
    if len(column) != row_count:
        raise DataTypeError(f"{option_name} has {len(column):,} values for {row_count:,} rows.")
    return column


def _convert_to_column(values: Any) -> pa.ChunkedArray:
    """Convert a reusable collection of scalars to Arrow, with a null for each missing value."""
    if _is_arrow(values):
        return pa.chunked_array([values] if isinstance(values, pa.Array) else values)
    is_typed_array = isinstance(values, np.ndarray) and values.dtype != object and not is_masked_array(values)
    if not is_typed_array and not set(map(type, values)) <= {str, int, float, type(None)}:
        values = [None if is_missing(value) else value for value in values]
    return pa.chunked_array([pa.array(values, from_pandas=True)])


def _is_arrow(data: Any) -> bool:
    """Return whether `data` is an Arrow array, or exports an Arrow stream and does not hold Python objects."""
    has_object_dtype = str(getattr(data, "dtype", "")).lower() == "object"
    return isinstance(data, pa.Array) or (hasattr(data, "__arrow_c_stream__") and not has_object_dtype)


def peek_first_row(data: Any) -> tuple[Any, Any]:
    """Return the first non-null row of `data` or None, and a reusable replacement for `data`.

    The row is also None if `data` is a sparse matrix or is not iterable. An iterator is read into memory.
    """
    data = make_reusable(data)
    rows = data if isinstance(data, Iterable) and not hasattr(data, "tocsr") else ()
    if isinstance(data, pa.Array | pa.ChunkedArray):
        rows = (row.as_py() for row in rows)
    return next((row for row in rows if not is_missing(row)), None), data


def to_canonical_csr(matrix: Any) -> Any:
    """Return a CSR copy of the sparse `matrix` without duplicate or zero entries."""
    csr_matrix = matrix.tocsr(copy=True)
    csr_matrix.sum_duplicates()
    csr_matrix.eliminate_zeros()
    return csr_matrix


def convert_csr_to_token_lists(matrix: Any) -> pa.Array:
    """Return an Arrow list of the stored column indices for each row of the CSR `matrix`."""
    return pa.LargeListArray.from_arrays(to_arrow(matrix.indptr.astype(np.int64)), to_arrow(matrix.indices))


def _iterate_python_batches(rows: Iterator[Any], first_row: int = 0) -> Iterator[pa.Array]:
    """Convert `rows` to Arrow batches that grow to about `BATCH_BYTES`. Errors number the rows from `first_row`."""
    # A row that is an iterator is read immediately, because `itertools.groupby` invalidates it on advancing.
    if not isinstance(rows, _LIST_ITERATOR_TYPE):
        rows = (row if type(row) is str or not isinstance(row, Iterator) else list(row) for row in rows)
    batch_row_count = INITIAL_BATCH_ROWS
    while batch_rows := list(itertools.islice(rows, batch_row_count)):
        with offset_row_errors(first_row):
            batch = convert_python_batch(batch_rows)
        yield batch
        first_row += len(batch_rows)
        target_row_count = compute_batch_row_count(len(batch_rows), batch.nbytes)
        batch_row_count = min(target_row_count, MAX_BATCH_SCALE_FACTOR * batch_row_count)


def convert_python_batch(rows: list[Any]) -> pa.Array:
    """Convert `rows`, which are texts, chats, collections of tokens or missing values, to Arrow.

    Returns:
        A binary array for texts and chats, a list array for tokens, or a null array.

    Raises:
        RowError: A row is invalid, or `rows` has both texts and collections of tokens.
    """
    row_types = set(map(type, rows))
    if _are_token_collections(rows, row_types):
        return convert_token_lists(rows)
    if not row_types <= {str, type(None)}:
        rows = [_normalize_row(row, row_index) for row_index, row in enumerate(rows)]
        _check_unmixed_rows(rows)
        first_row = next((row for row in rows if row is not None), None)
        if not isinstance(first_row, str | bytes | None):
            return convert_token_lists([() if row is None else row for row in rows])
    try:
        texts = pa.array(rows, pa.large_binary())
    except UnicodeEncodeError as error:
        row_index = next(index for index, row in enumerate(rows) if row is error.object)
        raise RowError(row_index, "has half of a surrogate pair, which is not text. Repair or drop it.") from None
    return pa.nulls(len(rows)) if texts.null_count == len(rows) else texts


def _check_unmixed_rows(rows: list[Any]) -> None:
    """Raise RowTypeError unless the non-null `rows` are all texts or all collections of tokens."""
    is_text = [isinstance(row, str | bytes) for row in rows if row is not None]
    if any(is_text) and not all(is_text):
        row_indices = [index for index, row in enumerate(rows) if row is not None]
        raise make_mixed_rows_error(row_indices[is_text.index(not is_text[0])])


def _are_token_collections(rows: list[Any], row_types: set[type]) -> bool:
    """Return whether `rows`, whose types are `row_types`, are collections of tokens that need no `_normalize_row`."""
    if row_types == {np.ndarray}:
        layouts = set(map(operator.attrgetter("ndim", "dtype"), rows))
        return all(ndim == 1 and dtype.kind in "iu" for ndim, dtype in layouts)
    if not row_types <= {list, tuple, set, frozenset}:
        return False
    # A dict is a chat message. The default makes the result false if every row is empty.
    first_item: Any = next(itertools.chain.from_iterable(rows), {})
    return not isinstance(first_item, dict)


def _normalize_row(row: Any, row_index: int) -> Any:
    """Return `row` as a text, a non-empty collection of tokens, or None. Raise RowTypeError if it is none of these."""
    if isinstance(row, str | bytes):
        return row
    if is_missing(row):
        return None
    if isinstance(row, Mapping) or not isinstance(row, Iterable):
        problem = f"is of type {type(row).__name__}, but a row is a text or a set of tokens."
        raise RowTypeError(row_index, f"{problem} {COLUMN_HINT}" if isinstance(row, Mapping) else problem)
    if isinstance(row, pa.Array | pa.ChunkedArray):
        row = row.to_pylist()
    elif isinstance(row, np.ndarray):
        row = row if row.ndim == 1 and row.dtype.kind in "iu" else row.tolist()
    elif not isinstance(row, list | tuple | set | frozenset):
        row = list(row)
    if len(row) == 0:
        return None
    return format_chat(row, row_index) if isinstance(next(iter(row)), dict) else row


def convert_token_lists(rows: list[Any]) -> pa.Array:
    """Convert `rows`, each a sized collection of tokens, to Arrow.

    Returns:
        A list array of either the tokens or their int64 hashes, as `compute_token_keys` computes them.
    """
    sizes = np.fromiter(map(len, rows), np.int64, len(rows))
    nonempty_rows = list(itertools.compress(rows, sizes.tolist()))
    are_arrays = set(map(type, nonempty_rows)) == {np.ndarray}
    if are_arrays and len(set(map(operator.attrgetter("dtype"), nonempty_rows))) == 1:
        tokens = to_arrow(np.concatenate(nonempty_rows))
    else:
        tokens = hash_string_tokens(rows, sizes)
        if tokens is None:
            tokens = convert_python_tokens(list(itertools.chain.from_iterable(nonempty_rows)), sizes)
    return pa.LargeListArray.from_arrays(to_arrow(compute_offsets(sizes)), tokens)


def make_mixed_rows_error(row_index: int) -> RowTypeError:
    """Return the error for the row at `row_index` when it is a text among sets, or a set among texts."""
    return RowTypeError(row_index, "mixes texts with sets of tokens. Make every row one or the other.")
