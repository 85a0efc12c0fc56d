"""A growable array that is held in memory until it is spilled to a file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearkin.types import Array

# Capacity grows in large steps, since unused capacity takes no physical memory until it is written.
SPARE_CAPACITY_FACTOR = 31
MAX_SPARE_BYTES = 1 << 31  # unless doubling the buffer takes more

type FileMapper = Callable[[Path, Any], Array]  # maps the file at a path as an array of a dtype


class _SpillFile(NamedTuple):
    """The file that holds a spilled buffer, and the function that maps it."""

    path: Path
    map_file: FileMapper


class SpillableBuffer:
    """A `GrowableArray` that can be moved to a file at any time.

    Args:
        dtype: The element type.
        reserve_memory: Called with the number of bytes before each append. It may call `spill`.
    """

    def __init__(self, dtype: type, reserve_memory: Callable[[int], None]) -> None:
        self._values: Array = np.empty(0, dtype)
        self._size = 0
        self._reserve_memory = reserve_memory
        self._spill_file: _SpillFile | None = None

    def append(self, values: Array) -> None:
        """Append a copy of `values`."""
        self._reserve_memory(len(values) * self._values.itemsize)
        new_size = self._size + len(values)
        if self._spill_file is not None:
            with self._spill_file.path.open("ab") as file:
                file.write(np.ascontiguousarray(values, self._values.dtype).data)
        else:
            if new_size > len(self._values):
                self._grow_capacity(new_size)
            self._values[self._size : new_size] = values
        self._size = new_size

    def to_array(self) -> Array:
        """Return a view of all the values appended so far. Once spilled, it is a mapping of the file."""
        if self._spill_file is not None and len(self._values) < self._size:
            self._values = self._spill_file.map_file(self._spill_file.path, self._values.dtype)
        return self._values[: self._size]

    def spill(self, path: Path, map_file: FileMapper) -> None:
        """Move the values to a new file at `path`, which `to_array` will read with `map_file`."""
        with path.open("xb") as file:
            file.write(self.to_array().data)
        self._values = np.empty(0, self._values.dtype)
        self._spill_file = _SpillFile(path, map_file)

    def _grow_capacity(self, required_size: int) -> None:
        """Reallocate the values with a capacity of at least twice `required_size`."""
        max_spare_size = MAX_SPARE_BYTES // self._values.itemsize
        spare_size = max(required_size, min(SPARE_CAPACITY_FACTOR * required_size, max_spare_size))
        existing_values = self.to_array()
        self._values = np.empty(required_size + spare_size, self._values.dtype)
        self._values[: self._size] = existing_values
