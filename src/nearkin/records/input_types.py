"""The types of the data that callers pass to the public API. They are for type checkers: the parsers validate values.

Importing this module loads no third-party library. Objects of pandas, Polars, PyArrow and SciPy match by protocol.
"""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np


class ArrowArray(Protocol):
    """A column that exports itself through the Arrow PyCapsule interface, such as a `pyarrow.Array`."""

    def __arrow_c_array__(self) -> object: ...


class ArrowStream(Protocol):
    """A column that exports an Arrow stream, such as a pandas or Polars `Series`, or a `pyarrow.ChunkedArray`."""

    def __arrow_c_stream__(self) -> object: ...


class SupportsArray(Protocol):
    """An object that NumPy can convert, such as a `numpy.ndarray` or a `torch.Tensor`."""

    def __array__(self) -> object: ...


class SparseMatrix(Protocol):
    """A SciPy sparse matrix or array."""

    def tocsr(self) -> object:
        """Convert to compressed sparse row format."""


type ArrowColumn = ArrowArray | ArrowStream
type FilePath = str | os.PathLike[str]

type Text = str | bytes
type Chat = Iterable[Mapping[str, object]]  # messages, each with a role and content
type Token = str | bytes | int | np.integer[Any]
type Tokens = Iterable[Token]
type Number = float | np.number[Any] | np.bool_
type Weights = Mapping[Any, Number]  # by token; `Mapping` is invariant in its key type
type Vector = Iterable[Number] | SupportsArray
type Code = int | np.integer[Any] | str | bytes | Vector  # an integer, hex digits, packed bytes or flags

# One row. A null matches nothing.
type Record = Text | Chat | Tokens | Weights | Vector | Code | SparseMatrix | ArrowArray | None
# A collection of rows in memory, or an iterator over them.
type Records = Iterable[Record] | SupportsArray | SparseMatrix | ArrowColumn
# Dense vectors, one per row.
type Matrix = Iterable[Vector] | SupportsArray | ArrowColumn
# Input files. A `str` is accepted as a path only where the function's documentation says so.
type Paths = os.PathLike[str] | Iterable[os.PathLike[str]]

type RowId = int | str | np.integer[Any]
type RowIds = Iterable[RowId] | SupportsArray | ArrowColumn
# One scalar for each row, such as a label or a priority.
type RowValues = Iterable[object] | SupportsArray | ArrowColumn
