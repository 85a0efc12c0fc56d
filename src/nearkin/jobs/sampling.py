"""Bernoulli sampling of a collection's rows, for a forecast."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.errors import RowError
from nearkin.io.source import Source
from nearkin.records.arrow import to_arrow
from nearkin.records.columns import BatchStream, estimate_row_count, get_min_row_count, read_arrow_chunks
from nearkin.records.nested import VIEW_TO_LARGE_TYPE
from nearkin.records.random import draw_uniform_per_row
from nearkin.runtime.engine import Engine
from nearkin.runtime.threads import enumerate_batches
from nearkin.types import Array

MIN_SAMPLE_ROWS = 8000
# The sample size is this factor times the square root of the row count. If 1% of the rows form a pair with another
# row, the sample then has 16 pairs on average.
SAMPLE_SIZE_FACTOR = 40
MAX_SAMPLE_BYTES = 1 << 28


class _SampledBatch(NamedTuple):
    """Some `rows` of a collection, in any supported container, and their `row_indices` in that collection."""

    rows: Any
    row_indices: Array


class SampledCollection:
    """A collection that passes only a random sample of its rows to a job. `seed` and `seed_label` select the sample.

    Files are read completely: duplicates are often adjacent, so a sample of blocks would not be representative.
    `stream_records` sets the attributes.

    Attributes:
        row_indices: The index in the collection of each sampled row.
        total_row_count: The number of rows in the collection.
        read_seconds: The time that it took to read all rows of a stream.
    """

    def __init__(self, data: Any, seed: int, seed_label: str) -> None:
        self._data = data
        self._seed = seed
        self._seed_label = seed_label
        self.row_indices = np.empty(0, np.int64)
        self.total_row_count = 0
        self.read_seconds = 0.0

    @property
    def sample_rate(self) -> float:
        """The fraction of the rows that were sampled, or 1 if there are none."""
        return len(self.row_indices) / self.total_row_count if len(self.row_indices) else 1.0

    def stream_records(self, consume: Callable[[Any], int], engine: Engine) -> int:
        """Draw the sample and return `consume(sample)`. A RowError gets the row's index in the whole collection."""

        def consume_sample(data: Any) -> int:
            sample = (
                self._sample_stream(data, engine) if isinstance(data, BatchStream) else self._sample_in_memory(data)
            )
            try:
                return consume(sample)
            except RowError as error:
                raise type(error)(int(self.row_indices[error.row]), error.problem) from None

        if isinstance(self._data, Source):
            return self._data.stream_records(consume_sample, engine)
        return consume_sample(self._data)

    def _sample_in_memory(self, data: Any) -> Any:
        """Convert `data` to a container with random access, and return a sample of its rows."""
        if hasattr(data, "tocsr"):
            data = data.tocsr()
        elif len(getattr(data, "shape", ())) > 1:
            data = np.asanyarray(data)
        elif (chunks := read_arrow_chunks(data)) is not None:
            data = pa.chunked_array(chunks or [pa.nulls(0)])
        elif not isinstance(data, Sequence | np.ndarray):
            data = list(data)
        self.total_row_count = get_min_row_count(data)
        sample_rate = _compute_sample_rate(self.total_row_count, byte_count=0)
        sample = self._subsample_batch(_SampledBatch(data, np.arange(self.total_row_count)), sample_rate)
        self.row_indices = sample.row_indices
        return sample.rows

    def _sample_stream(self, stream: BatchStream, engine: Engine) -> BatchStream:
        """Read `stream` to its end, and return a sample of its rows."""
        start_time = time.perf_counter()
        advance_progress = engine.start_progress("Sampling", estimate_row_count(stream))
        byte_count = 0
        samples: list[_SampledBatch] = []
        for first_row, batch in enumerate_batches(stream.batches):
            self.total_row_count = first_row + len(batch)
            byte_count += batch.nbytes
            sample_rate = _compute_sample_rate(max(self.total_row_count, get_min_row_count(stream)), byte_count)
            row_indices = np.arange(first_row, self.total_row_count)
            samples.append(self._subsample_batch(_SampledBatch(batch, row_indices), sample_rate))
            # The rate never increases, so earlier batches can be subsampled again. Do so when their number doubles.
            if len(samples).bit_count() == 1:
                samples = [self._subsample_batch(sample, sample_rate) for sample in samples]
            advance_progress(len(batch))
        sample_rate = _compute_sample_rate(self.total_row_count, byte_count)
        samples = [self._subsample_batch(sample, sample_rate) for sample in samples]
        self.row_indices = np.concatenate([self.row_indices, *(sample.row_indices for sample in samples)])
        self.read_seconds = time.perf_counter() - start_time
        batches = [sample.rows for sample in samples if len(sample.row_indices)]
        return BatchStream(batches, len(self.row_indices), is_row_count_exact=True)

    def _subsample_batch(self, batch: _SampledBatch, sample_rate: float) -> _SampledBatch:
        """Return the rows of `batch` whose uniform draw, which the row index determines, is below `sample_rate`."""
        rows, row_indices = batch
        selection = np.flatnonzero(draw_uniform_per_row(self._seed, self._seed_label, row_indices) < sample_rate)
        if len(selection) == len(row_indices):
            return batch
        return _SampledBatch(_take_rows(rows, selection), row_indices[selection])


def _take_rows(rows: Any, indices: Array) -> Any:
    """Return the elements `indices` of `rows`, which is an Arrow array, a sequence or a matrix."""
    if isinstance(rows, pa.Array | pa.ChunkedArray):
        if rows.type in VIEW_TO_LARGE_TYPE:
            rows = rows.cast(VIEW_TO_LARGE_TYPE[rows.type])
        return rows.take(to_arrow(indices))
    if isinstance(rows, Sequence):
        return [rows[index] for index in indices.tolist()]
    return rows[indices]


def _compute_sample_rate(row_count: int, byte_count: int) -> float:
    """Return the sample rate for `row_count` rows that take `byte_count` bytes. From 1 up, every row is sampled."""
    sample_size = max(SAMPLE_SIZE_FACTOR * math.sqrt(row_count), MIN_SAMPLE_ROWS)
    return min(sample_size / max(row_count, 1), MAX_SAMPLE_BYTES / max(byte_count, 1))
