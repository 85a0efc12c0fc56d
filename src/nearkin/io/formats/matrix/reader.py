"""Reading files that hold one matrix: .npy and .fvecs."""

import io
import math
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, override

import numpy as np
import pyarrow as pa

from nearkin.errors import DataError
from nearkin.io.formats.reader import Reader, ReaderConfig, TaskRunner, wrap_read_errors
from nearkin.io.storage.locations import Location
from nearkin.records.arrow import convert_matrix_to_arrow
from nearkin.records.columns import compute_batch_row_count
from nearkin.records.ragged_array import split_by_count
from nearkin.records.vectors import is_word_aligned, select_element_type
from nearkin.runtime.engine import Engine
from nearkin.types import Array

VECTOR_COLUMN = "vector"
MAX_ITEM_BYTES = 8
FVECS_LENGTH = np.dtype("<i4")
FVECS_VALUE = np.dtype("<f4")


class MatrixLayout(NamedTuple):
    """How the values of a matrix file are stored.

    Attributes:
        shape: The shape of the array. The first axis is the rows.
        dtype: The type of each value.
        offset: The byte offset of the first value.
        is_column_major: Whether the values are in Fortran order.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int = 0
    is_column_major: bool = False


class MatrixReader(Reader):
    """Reads a local matrix file with system calls. A memory map would raise SIGBUS if the file were truncated.

    Attributes:
        dtype: The type of each value.
        row_shape: The shape of one row: `(dimensions,)`, or `()` for integer codes.
    """

    is_row_count_exact = True

    def __init__(self, location: Location, config: ReaderConfig) -> None:
        super().__init__(location, config)
        if location.filesystem is not None:
            raise DataError(f"{location} is a matrix, which must be a local file. Copy it to this machine first.")
        with wrap_read_errors(self):
            self._layout = self._read_layout()
        self._loaded_matrix: Array | None = None
        self.dtype = self._layout.dtype
        self.row_shape = self._layout.shape[1:]
        self.estimated_row_count = self._layout.shape[0]
        self.column_names = [VECTOR_COLUMN]
        self.record_column_names = [VECTOR_COLUMN]
        self.list_column_names = [VECTOR_COLUMN]
        self._row_bytes = math.prod(self.row_shape) * self.dtype.itemsize

    @override
    def as_matrix(self) -> MatrixReader:
        return self

    @property
    def batch_slices(self) -> list[slice]:
        """The row ranges in which the matrix is read."""
        row_count = self.estimated_row_count
        return split_by_count(row_count, compute_batch_row_count(row_count, row_count * self._row_bytes))

    @override
    def read_columns(self, names: list[str] | None, runner: TaskRunner) -> Iterator[pa.Table]:
        for row_slice in self.batch_slices:
            yield pa.Table.from_arrays([convert_matrix_to_arrow(self.read_rows(row_slice))], self.column_names)

    @override
    def read_schema(self, runner: TaskRunner, *, as_text: bool) -> pa.Schema:
        return pa.schema({VECTOR_COLUMN: convert_matrix_to_arrow(self._allocate_rows(0)).type})

    @override
    def format_row_location(self, row_index: int) -> str:
        return f"{self.location}, row {row_index:,} (from 0)"

    def read_blocks(self, engine: Engine, *, is_only_file: bool) -> Iterator[Array]:
        """Yield the rows in batches, which `engine` reads in parallel, or as one array, which may be empty.

        The matrix is one cached array if `is_only_file`, which means that the input has no other file, and its dtype
        and row size let a job use it without a copy.
        """
        is_usable = len(self.row_shape) == 1 and is_word_aligned(
            self._allocate_rows(0), np.dtype(select_element_type(self.dtype))
        )
        if not self.estimated_row_count:
            yield self._allocate_rows(0)
        elif is_only_file and is_usable:
            yield self._load_matrix(engine)
        else:
            yield from engine.map(self.read_rows, self.batch_slices)

    def read_rows(self, row_slice: slice) -> Array:
        """Return the rows in `row_slice`, which is one of `batch_slices`."""
        if self._loaded_matrix is not None:
            return self._loaded_matrix[row_slice]
        block = self._allocate_rows(min(row_slice.stop, self.estimated_row_count) - row_slice.start)
        self._fill_rows(block, row_slice.start)
        return block

    def _allocate_rows(self, row_count: int) -> Array:
        """Return an uninitialized array of `row_count` rows."""
        return np.empty((row_count, *self.row_shape), self.dtype)

    def _load_matrix(self, engine: Engine) -> Array:
        """Return the entire matrix. The first call reads its batches in parallel on `engine`, and caches it."""
        if self._loaded_matrix is None:
            # Above its memory limit, the engine allocates the matrix on disk.
            engine.reserve_memory(self.estimated_row_count * self._row_bytes)
            matrix = self._allocate_rows(self.estimated_row_count)
            engine.run(lambda row_slice: self._fill_rows(matrix[row_slice], row_slice.start), self.batch_slices)
            self._loaded_matrix = matrix
        return self._loaded_matrix

    def _fill_rows(self, block: Array, first_row_index: int) -> None:
        """Open the file, and read its rows from `first_row_index` on into `block`."""
        with wrap_read_errors(self), Path(self.location.path).open("rb") as file:
            self._decode_rows(block, file, first_row_index)

    @abstractmethod
    def _read_layout(self) -> MatrixLayout:
        """Read and validate the file's header."""

    @abstractmethod
    def _decode_rows(self, block: Array, file: io.BufferedReader, first_row_index: int) -> None:
        """Read the rows of `file` from `first_row_index` on into the C-contiguous `block`."""

    def _fill_array(self, array: Array, file: io.BufferedReader, offset: int) -> None:
        """Read the bytes of `file` at `offset` into the contiguous `array`. Raise DataError if too few remain."""
        file.seek(offset)
        if file.readinto(array.reshape(-1).view(np.uint8).data) < array.nbytes:
            raise DataError(f"{self.location} was truncated while it was being read. Run again once it is complete.")


class NpyReader(MatrixReader):
    """Reads a .npy file in C or Fortran order."""

    @override
    def _read_layout(self) -> MatrixLayout:
        try:
            # This validates the header and the file's size. The mapped values are never accessed.
            mapped = np.lib.format.open_memmap(self.location.path, "r")
        except (ValueError, OSError) as error:
            raise DataError(f"{self.location} cannot be read as a matrix of numbers from numpy.save: {error}") from None
        if mapped.size and mapped.offset + mapped.nbytes < self.location.size:
            raise DataError(f"{self.location} has data after its first array. Save one array per file.")
        has_numbers = mapped.dtype.kind in "biuf" and mapped.itemsize <= MAX_ITEM_BYTES
        is_matrix = mapped.ndim == 2 and mapped.shape[1] and has_numbers
        if not (is_matrix or (mapped.ndim == 1 and mapped.dtype.kind in "iu")):
            raise DataError(
                f"{self.location} has dtype {mapped.dtype} and shape {mapped.shape}. "
                "Save a matrix of numbers with a row for each record, or an integer for each code."
            )
        return MatrixLayout(mapped.shape, mapped.dtype, mapped.offset, not mapped.flags.c_contiguous)

    @override
    def _decode_rows(self, block: Array, file: io.BufferedReader, first_row_index: int) -> None:
        if self._layout.is_column_major:
            columns = np.empty(block.shape[::-1], self.dtype)
            for index, column in enumerate(columns):
                offset = (index * self.estimated_row_count + first_row_index) * self.dtype.itemsize
                self._fill_array(column, file, self._layout.offset + offset)
            block[:] = columns.T
        else:
            self._fill_array(block, file, self._layout.offset + first_row_index * self._row_bytes)


class FvecsReader(MatrixReader):
    """Reads a .fvecs file, and checks that every row has the dimension count of the first."""

    def __init__(self, location: Location, config: ReaderConfig) -> None:
        super().__init__(location, config)
        self._check_size()

    @override
    def _decode_rows(self, block: Array, file: io.BufferedReader, first_row_index: int) -> None:
        records = np.empty((len(block), 1 + self.row_shape[0]), FVECS_LENGTH)
        self._fill_array(records, file, first_row_index * records.strides[0])
        is_malformed = records[:, 0] != self.row_shape[0]
        if is_malformed.any():
            raise self._build_row_error(first_row_index + int(is_malformed.argmax()))
        block[:] = records[:, 1:].view(self.dtype)

    @override
    def _read_layout(self) -> MatrixLayout:
        with self.location.open() as file:
            dimensions = max(int.from_bytes(file.read(FVECS_LENGTH.itemsize), "little"), 1)
        row_count = self.location.size // (FVECS_LENGTH.itemsize + dimensions * FVECS_VALUE.itemsize)
        return MatrixLayout((row_count, dimensions), FVECS_VALUE)

    def _check_size(self) -> None:
        """Raise DataError for the first malformed row if the file size is not a multiple of the row size."""
        if self.location.size != self.estimated_row_count * (FVECS_LENGTH.itemsize + self._row_bytes):
            for row_slice in self.batch_slices:
                self.read_rows(row_slice)  # An earlier row of another length is the cause, and raises its own error.
            raise self._build_row_error(self.estimated_row_count)

    def _build_row_error(self, row_index: int) -> DataError:
        """Return the error for the row at `row_index`, which is truncated or has another dimension count."""
        return DataError(
            f"{self.format_row_location(row_index)} is truncated, or does not have {self.row_shape[0]:,} dimensions."
        )
