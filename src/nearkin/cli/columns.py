"""Auxiliary columns of an input table, such as its ids, stored in engine buffers that can spill to disk."""

import itertools

import numpy as np
import pyarrow as pa

from nearkin.io.values.cells import to_python_ids
from nearkin.pipeline.buckets import group_indices_by_label
from nearkin.records.arrow import get_validity_mask, is_string, is_text, to_arrow, to_plain_array, unify_columns
from nearkin.records.ragged_array import compute_offsets, is_member, sort_unique
from nearkin.records.tokens import compute_token_keys
from nearkin.runtime.engine import Engine
from nearkin.types import Array

# Limits on the rows with repeated hashes whose values `find_duplicate` compares.
MAX_COMPARED_ROWS = 10_000
MAX_COMPARED_HASHES = MAX_COMPARED_ROWS // 4
MAX_EXACT_FLOAT_INTEGER = 2**53


class ColumnBuilder:
    """Accumulates the batches of a column in a spillable buffer, as one Arrow IPC stream for each batch."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._buffer = engine.create_buffer(np.uint8)
        self._byte_offsets = [0]

    def append(self, batch: pa.ChunkedArray) -> None:
        """Serialize `batch`, whose type may differ from that of earlier batches."""
        batch = to_plain_array(batch)
        if is_text(batch.type):
            batch = batch.cast(pa.large_string())
        table = pa.Table.from_arrays([batch], [""])
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        content = np.frombuffer(sink.getvalue(), np.uint8)
        self._buffer.append(content)
        self._byte_offsets.append(self._byte_offsets[-1] + len(content))

    def build_column(self) -> StoredColumn:
        """Return the appended batches as one column with a common type."""
        content = pa.py_buffer(self._buffer.to_array())
        batches = []
        for start, stop in itertools.pairwise(self._byte_offsets):
            batches.append(pa.ipc.open_stream(content[start:stop]).read_all()[0])
            self._engine.evict_pages()
        return StoredColumn(unify_columns(_preserve_large_integers(batches)), self._engine)


class StoredColumn:
    """A chunked column that may be memory-mapped.

    Attributes:
        values: The value of each row.
        bytes_per_row: The mean size of a value.
    """

    def __init__(self, values: pa.ChunkedArray, engine: Engine) -> None:
        self.values = values
        self._engine = engine
        self._chunks = values.chunks
        self._chunk_offsets = compute_offsets(np.array(list(map(len, self._chunks)), np.int64))
        self.bytes_per_row = sum(chunk.get_total_buffer_size() for chunk in self._chunks) // max(len(values), 1)

    def take(self, row_indices: Array) -> pa.Array:
        """Return the values at `row_indices`."""
        # `ChunkedArray.take` would first concatenate all chunks, so gather from one chunk at a time.
        chunk_indices = self._chunk_offsets.searchsorted(row_indices, "right") - 1
        offsets, order = group_indices_by_label(chunk_indices, len(self._chunks))
        arrays = [pa.nulls(0, self.values.type)]
        for chunk_index in np.flatnonzero(np.diff(offsets)):
            chunk_rows = row_indices[order[offsets[chunk_index] : offsets[chunk_index + 1]]]
            arrays.append(self._chunks[chunk_index].take(to_arrow(chunk_rows - self._chunk_offsets[chunk_index])))
            self._engine.evict_pages()
        return pa.concat_arrays(arrays).take(to_arrow(np.argsort(order)))

    def find_duplicate(self) -> tuple[int, int] | None:
        """Return the index of a row that repeats an earlier value and the index of that earlier row, or None."""
        hashes = np.empty(len(self.values), np.uint64)
        for start, chunk_hashes in zip(self._chunk_offsets, self._engine.map(_hash_values, self._chunks), strict=False):
            hashes[start : start + len(chunk_hashes)] = chunk_hashes
        self._engine.evict_pages(required_bytes=hashes.nbytes)
        sorted_hashes = np.sort(hashes)
        repeated_hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
        if not len(repeated_hashes):
            return None
        is_candidate = is_member(hashes, sort_unique(repeated_hashes)[:MAX_COMPARED_HASHES])
        candidate_rows = np.flatnonzero(is_candidate)[:MAX_COMPARED_ROWS]
        first_row_by_value: dict[str, int] = {}
        for row, value in zip(candidate_rows.tolist(), to_python_ids(self.take(candidate_rows)), strict=True):
            first_row = first_row_by_value.setdefault(repr(value), row)
            if first_row != row:
                return row, first_row
        return None


def _preserve_large_integers(batches: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """Cast `batches` to text if one holds floats and another an integer that float64 would round."""
    if any(pa.types.is_floating(batch.type) for batch in batches) and any(map(_has_large_integer, batches)):
        return [batch.cast(pa.large_string()) for batch in batches]
    return batches


def _has_large_integer(batch: pa.ChunkedArray) -> bool:
    """Return whether `batch` has an integer whose magnitude exceeds MAX_EXACT_FLOAT_INTEGER."""
    import pyarrow.compute as pc

    if not pa.types.is_integer(batch.type):
        return False
    return any(abs(bound or 0) > MAX_EXACT_FLOAT_INTEGER for bound in pc.min_max(batch).as_py().values())


def _hash_values(values: pa.Array) -> Array:
    """Return a 64-bit hash of each of `values`, or 0 for a null."""
    is_present = get_validity_mask(values)
    hashes = np.zeros(len(values), np.uint64)
    if is_present.any():
        values = values.drop_null() if values.null_count else values
        if not (pa.types.is_integer(values.type) or is_string(values.type)):
            values = values.cast(pa.large_binary() if pa.types.is_fixed_size_binary(values.type) else pa.large_string())
        hashes[is_present] = compute_token_keys(values)[0]
    return hashes
