"""The resources of a job that exceeds its memory limit: files for its arrays, and a monitor of its resident pages."""

import mmap
import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.runtime import arena
from nearkin.runtime.checkpoints import CheckpointDirectory, remove_scratch_file
from nearkin.runtime.memory import MemoryMonitor, MemoryUsage, read_memory_usage
from nearkin.types import Array

# Fractions of the memory limit.
HEAP_FRACTION = 0.2  # for arrays on the heap
WINDOW_FRACTION = 0.25  # for the data that one step reads at random
EVICTION_FRACTION = 0.7  # where eviction starts. The rest is headroom for a window, which can be paged in at once.

MIN_HEAP_DIVISOR = 16  # The heap gets at least the memory limit divided by this.
SEQUENTIAL_READ_BYTES = 1 << 27  # may stay mapped for steps that read sequentially, however low the memory limit is


class SpillSession:
    """The state of a job from the time that it starts to spill.

    Args:
        directory: The directory for the scratch files.
        memory_bytes: The job's memory limit.
        baseline_usage: The memory that the process used before the job, which does not count against the limit.

    Attributes:
        directory: The directory for the scratch files.
        window_bytes: The number of bytes that a step may read at random.
        monitor: Evicts the pages of the mapped files.
        peak_disk_bytes: The largest size of the scratch files that `update_peak_disk_bytes` has measured.
    """

    def __init__(self, directory: CheckpointDirectory, memory_bytes: int, baseline_usage: MemoryUsage) -> None:
        self.directory = directory
        self.window_bytes = int(WINDOW_FRACTION * memory_bytes)
        self.monitor = MemoryMonitor(
            baseline_usage,
            limit_bytes=int(EVICTION_FRACTION * memory_bytes),
            min_mapped_bytes=self.window_bytes + SEQUENTIAL_READ_BYTES,
        )
        self.peak_disk_bytes = 0
        self._memory_bytes = memory_bytes
        self._baseline_usage = baseline_usage
        self._arena: arena.Arena | None = None
        self._paths_by_extent: dict[tuple[int, int], Path] = {}  # An extent is an array's address and size in bytes.
        self._paths_by_mapping: weakref.WeakKeyDictionary[mmap.mmap, Path] = weakref.WeakKeyDictionary()

    @property
    def last_errno(self) -> int:
        """The error number of the arena's last failure to allocate disk space, or 0."""
        return 0 if self._arena is None else self._arena.last_errno

    def install_allocator(self) -> None:
        """Make NumPy allocate large arrays from a scratch file, on the platforms that support an arena."""
        if not arena.IS_SUPPORTED:
            return
        heap_increase_bytes = read_memory_usage().heap_bytes - self._baseline_usage.heap_bytes
        heap_limit = int(HEAP_FRACTION * self._memory_bytes - heap_increase_bytes / 2)
        self._arena = arena.Arena(self.directory.path, max(heap_limit, self._memory_bytes // MIN_HEAP_DIVISOR))
        self._arena.install()
        self.monitor.register_mapping(self._arena.unmap_pages)

    def close(self, *, keep_checkpoints: bool) -> bool:
        """Restore NumPy's allocator and delete the scratch files. Return whether checkpoints were kept instead."""
        if self._arena is not None:
            self._arena.uninstall()
        if self.directory.is_inherited:
            return False
        self.monitor.close()
        if self.directory.close(keep_checkpoints=keep_checkpoints):
            return True
        for mapping, path in list(self._paths_by_mapping.items()):
            if path.exists():  # Windows cannot delete a file while it is mapped.
                weakref.finalize(mapping, remove_scratch_file, path)
        return False

    def update_peak_disk_bytes(self) -> None:
        """Measure the scratch files, and raise `peak_disk_bytes` to their total size."""
        arena_bytes = 0 if self._arena is None else self._arena.disk_bytes
        self.peak_disk_bytes = max(self.peak_disk_bytes, self.directory.disk_bytes + arena_bytes)

    def map_file(self, path: Path, dtype: Any) -> Array:
        """Return a writable mapping of the file at `path` as an array of `dtype`, whose pages `monitor` may evict."""
        with path.open("rb+") as file:
            if not os.fstat(file.fileno()).st_size:
                return np.empty(0, dtype)
            mapping = mmap.mmap(file.fileno(), 0)
        self.monitor.register_mapping(mapping)
        self._paths_by_mapping[mapping] = path
        array: Array = np.frombuffer(mapping, dtype, len(mapping) // np.dtype(dtype).itemsize)
        self._paths_by_extent[array.ctypes.data, array.nbytes] = path
        return array

    def find_backing_file(self, array: Array) -> Path | None:
        """Return the file that `array` covers in full, if `map_file` mapped it, and otherwise None."""
        is_mapped = isinstance(find_mapping(array), mmap.mmap) and array.flags.c_contiguous
        return self._paths_by_extent.get((array.ctypes.data, array.nbytes)) if is_mapped else None


def find_mapping(array: Any) -> mmap.mmap | None:
    """Return the memory mapping that `array` is a view of, or None if it is not backed by one."""
    while array is not None and not isinstance(array, mmap.mmap):
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return array
