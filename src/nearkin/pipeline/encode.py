"""Encoding users' rows, a batch at a time, into one ragged array of records."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, override

import numpy as np
import pyarrow as pa

from nearkin.errors import DataError, offset_row_errors
from nearkin.kernels.common.buckets import END_OF_LIST
from nearkin.options import Options
from nearkin.records.arrow import is_string, to_numpy
from nearkin.records.codes import is_hex_hash_column
from nearkin.records.columns import estimate_row_count, get_min_row_count, iterate_batches
from nearkin.records.frequencies import DocumentFrequencies
from nearkin.records.nested import is_list
from nearkin.records.ragged_array import RaggedArray
from nearkin.records.set_batches import RecordTypeChecker, encode_batch
from nearkin.records.sets import TokenSets
from nearkin.records.vector_batches import is_byte_vector_column
from nearkin.runtime.engine import RESIDENT_ROW_BYTES, ROW_BYTES, Engine
from nearkin.runtime.threads import enumerate_batches
from nearkin.types import Array

MAX_ROWS = END_OF_LIST - 1
NO_VALUES = np.empty(0, np.int32)
HASHES_HINT = (
    "These texts look like hex hashes, and as texts only equal ones match. To compare their bits, set the measure to "
    "hamming and the threshold to the maximum number of differing bits. If they are texts, set the measure to jaccard."
)
VECTORS_HINT = (
    "These lists look like vectors, but are being compared as sets of their values. Set the measure to cosine, "
    "euclidean, manhattan or hamming. If they are sets, set it to jaccard."
)


class EncodedRecords(NamedTuple):
    """The output of an encoder.

    Attributes:
        records: One record for each row.
        word_counts: The number of words in each non-empty text. It is empty for other records.
        lengths: Each row's length in characters or tokens. It is empty unless the encoder has `with_lengths`.
        short_rows: For containment, the indices of the texts that are shorter than one shingle.
    """

    records: RaggedArray
    word_counts: Array = NO_VALUES
    lengths: Array = NO_VALUES
    short_rows: Array = NO_VALUES


class Encoder(ABC):
    """Accumulates the records of one or two collections, numbered consecutively.

    Attributes:
        suggests_measure: Whether to log a hint if the rows look like they need another measure than the default.
    """

    suggests_measure = False

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._row_count = 0

    @property
    def has_copy(self) -> bool:
        """Whether the records are a copy, and not a view of the caller's memory."""
        return True

    @property
    def is_text(self) -> bool | None:
        """Whether the rows are texts. None until a row that is not null has been added."""
        return False

    @property
    def idf_frequencies(self) -> DocumentFrequencies | None:
        """The frequencies that gave the records TF-IDF weights, if they have those."""
        return None

    def add_rows(self, data: object) -> int:
        """Encode the collection `data`, and return its number of rows."""
        first_row = self._row_count
        advance = self._engine.start_progress("Reading", estimate_row_count(data))
        reserve_row_memory(first_row + get_min_row_count(data), 0, self._engine)
        for row_count in self._append_batches(data):
            self._row_count += row_count
            advance(row_count)
        return self._row_count - first_row

    @abstractmethod
    def finalize(self) -> EncodedRecords:
        """Return the records of all the rows that were added."""

    @abstractmethod
    def _append_batches(self, data: object) -> Iterator[int]:
        """Encode and store `data` a batch at a time, reserving memory for each. Yield each batch's row count."""


class TokenEncoder(Encoder):
    """Encodes texts and token lists as sets of 64-bit tokens.

    Args:
        options: Their `shingling` splits texts into tokens.
        engine: Runs the tasks and allocates the buffers.
        with_lengths: Whether to record each row's length.
    """

    def __init__(self, options: Options, engine: Engine, *, with_lengths: bool = False) -> None:
        super().__init__(engine)
        self._shingling = options.shingling
        self._with_lengths = with_lengths
        self._tokens = engine.create_buffer(np.uint64)
        self._sizes = engine.create_buffer(np.int32)
        self._word_counts = engine.create_buffer(np.int32)
        self._lengths = engine.create_buffer(np.int32)
        self._short_rows = engine.create_buffer(np.int32)
        self.type_checker = RecordTypeChecker()

    @property
    @override
    def is_text(self) -> bool | None:
        return self.type_checker.is_text

    @override
    def finalize(self) -> EncodedRecords:
        sets = TokenSets.from_sizes(self._tokens.to_array(), self._sizes.to_array())
        return EncodedRecords(sets, self._word_counts.to_array(), self._lengths.to_array(), self._short_rows.to_array())

    @override
    def _append_batches(self, data: object) -> Iterator[int]:
        def encode_numbered_batch(numbered_batch: tuple[int, Any]) -> EncodedRecords:
            first_row, batch = numbered_batch
            with offset_row_errors(first_row):
                return self._encode_batch(batch, is_first=first_row == 0)

        numbered_batches = enumerate_batches(self._iterate_batches(data))
        for records, word_counts, lengths, short_rows in self._engine.map(encode_numbered_batch, numbered_batches):
            self._tokens.append(records.values)
            self._sizes.append(records.sizes)
            self._word_counts.append(word_counts)
            self._lengths.append(lengths)
            if len(short_rows):
                self._short_rows.append((self._row_count + short_rows).astype(np.int32))
            reserve_row_memory(self._row_count + len(records), len(records), self._engine)
            yield len(records)

    def _iterate_batches(self, data: object) -> Iterator[Any]:
        """Split `data` into batches, and check that they are all texts or all token lists."""
        return self.type_checker.check_batches(iterate_batches(data))

    def _encode_batch(self, batch: Any, *, is_first: bool) -> EncodedRecords:
        """Encode `batch`, on a worker thread. `is_first` marks the first batch of a collection."""
        sets, word_counts = encode_batch(batch, self._shingling)
        if is_first and self.suggests_measure:
            _suggest_measure(batch)
        return self._attach_row_statistics(batch, sets, word_counts)

    def _attach_row_statistics(self, batch: pa.Array, sets: TokenSets, word_counts: Array) -> EncodedRecords:
        """Return the `sets` of `batch` with the `word_counts` of its non-empty texts and, if enabled, its lengths."""
        is_text = is_string(batch.type)
        encoded = EncodedRecords(sets, word_counts[sets.sizes > 0] if is_text else word_counts)
        if not self._with_lengths:
            return encoded
        return encoded._replace(lengths=_count_characters(batch) if is_text else sets.sizes)


def reserve_row_memory(total_row_count: int, added_row_count: int, engine: Engine) -> None:
    """Reserve memory for `added_row_count` more rows. Raise DataError if `total_row_count` exceeds MAX_ROWS."""
    if total_row_count > MAX_ROWS:
        raise DataError(f"A job takes at most {MAX_ROWS:,} rows. Split the input.")
    engine.reserve_memory(added_row_count * ROW_BYTES, resident_bytes=total_row_count * RESIDENT_ROW_BYTES)


def _suggest_measure(batch: pa.Array) -> None:
    """Log a warning if `batch` looks like hashes or vectors, for which the default measure is unsuitable."""
    if is_string(batch.type) and is_hex_hash_column(batch):
        logging.getLogger("nearkin").warning(HASHES_HINT)
    elif is_list(batch.type) and is_byte_vector_column(batch):
        logging.getLogger("nearkin").warning(VECTORS_HINT)


def _count_characters(texts: pa.Array) -> Array:
    """Return the number of code points in each of `texts`, which is 0 for a null."""
    import pyarrow.compute as pc

    return to_numpy(pc.utf8_length(texts.cast(pa.large_string())).fill_null(0))
