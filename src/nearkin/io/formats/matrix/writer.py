"""Writing the kept rows of matrices. A row is written unchanged, or the output is an error."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from nearkin.errors import DataError
from nearkin.io.formats.matrix.reader import FVECS_LENGTH, FVECS_VALUE, MatrixReader
from nearkin.types import Array


def write_npy(stream: pa.NativeFile, readers: Sequence[MatrixReader], keep: Array) -> None:
    """Write the rows of `readers` that the mask `keep` selects."""
    reference_reader = _get_reference_reader(readers)
    shape = int(np.count_nonzero(keep)), *reference_reader.row_shape
    header = {"descr": np.lib.format.dtype_to_descr(reference_reader.dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    for block in _iterate_kept_rows(readers, keep):
        stream.write(block.tobytes())


def write_fvecs(stream: pa.NativeFile, readers: Sequence[MatrixReader], keep: Array) -> None:
    """Write the rows of `readers` that the mask `keep` selects."""
    reference_reader = _get_reference_reader(readers)
    if reference_reader.estimated_row_count and reference_reader.dtype != FVECS_VALUE:
        raise DataError(f"An .fvecs file holds float32, but the rows are {reference_reader.dtype}. Write them as .npy.")
    for block in _iterate_kept_rows(readers, keep):
        records = np.insert(block.view(FVECS_LENGTH), 0, block.shape[1], axis=1)
        stream.write(records.tobytes())


def _get_reference_reader(readers: Sequence[MatrixReader]) -> MatrixReader:
    """Return the first of `readers` that has rows, after checking that the others with rows have its layout."""
    layouts = {(reader.dtype, reader.row_shape) for reader in readers if reader.estimated_row_count}
    if len(layouts) > 1:
        raise DataError("The inputs differ in dtype or dimensions, so one matrix cannot hold them.")
    return next((reader for reader in readers if reader.estimated_row_count), readers[0])


def _iterate_kept_rows(readers: Sequence[MatrixReader], keep: Array) -> Iterator[Array]:
    """Yield, in batches, the rows that `keep` selects. `keep` is a mask over the concatenated rows of `readers`."""
    for reader in readers:
        for row_slice in reader.batch_slices:
            yield reader.read_rows(row_slice)[keep[row_slice]]
        keep = keep[reader.estimated_row_count :]
