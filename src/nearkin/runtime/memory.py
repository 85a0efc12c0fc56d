"""Measuring the available and the resident memory, and evicting a job's mapped pages to stay within its limit."""

import contextlib
import ctypes
import functools
import mmap
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

DEFAULT_MEMORY_FRACTION = 0.6  # of the memory of the machine or the container
POLL_INTERVAL_SECONDS = 0.004


class MemoryUsage(NamedTuple):
    """The resident memory of a process.

    Attributes:
        heap_bytes: Anonymous pages.
        mapped_bytes: Pages of mapped files and of shared memory.
    """

    heap_bytes: int
    mapped_bytes: int


class WindowsMemoryStatus(ctypes.Structure):
    """`MEMORYSTATUSEX` of the Windows API."""

    _fields_ = (
        ("dwLength", ctypes.c_uint32),
        ("dwMemoryLoad", ctypes.c_uint32),
        ("ullTotalPhys", ctypes.c_uint64),
        ("ullAvailPhys", ctypes.c_uint64),
        ("ullTotalPageFile", ctypes.c_uint64),
        ("ullAvailPageFile", ctypes.c_uint64),
        ("ullTotalVirtual", ctypes.c_uint64),
        ("ullAvailVirtual", ctypes.c_uint64),
        ("ullAvailExtendedVirtual", ctypes.c_uint64),
    )


def get_physical_memory() -> int:
    """Return the size of the machine's memory in bytes."""
    if sys.platform == "win32":
        status = WindowsMemoryStatus(dwLength=ctypes.sizeof(WindowsMemoryStatus))
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.byref(status)):
            raise ctypes.WinError()
        return int(status.ullTotalPhys)
    return os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE


@functools.cache
def get_default_memory_limit() -> int:
    """Return DEFAULT_MEMORY_FRACTION of the machine's memory or of the container's limit, whichever is less."""
    physical_bytes = get_physical_memory()
    cgroup_limits = read_cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return int(DEFAULT_MEMORY_FRACTION * min([physical_bytes, *cgroup_limits]))


def read_cgroup_limits(membership_path: Path, cgroup_root: Path) -> Iterator[int]:
    """Read the memory limits of the process's control group and of its ancestors, under cgroup v1 or v2.

    Args:
        membership_path: A file in the format of /proc/self/cgroup.
        cgroup_root: The mount point of the cgroup file system.

    Yields:
        Each limit that is set, in bytes.
    """
    with contextlib.suppress(OSError):
        for line in membership_path.read_text().splitlines():
            _, controllers, group_name = line.split(":", 2)
            if not controllers:  # cgroup v2
                hierarchy_root = cgroup_root
                file_name = "memory.max"
            elif "memory" in controllers.split(","):
                hierarchy_root = cgroup_root / "memory"
                file_name = "memory.limit_in_bytes"
            else:
                continue
            group_path = Path(group_name.lstrip("/"))
            for directory in (group_path, *group_path.parents):
                with contextlib.suppress(OSError, ValueError):  # The value "max" means that there is no limit.
                    yield int((hierarchy_root / directory / file_name).read_text())


def read_memory_usage() -> MemoryUsage:
    """Return the resident memory of this process, or zeros on a system without /proc."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:  # noqa: PTH123 (3 times as fast as Path.open)
            _, resident_pages, mapped_pages = map(int, file.read().split()[:3])
    except OSError:
        return MemoryUsage(0, 0)
    return MemoryUsage((resident_pages - mapped_pages) * mmap.PAGESIZE, mapped_pages * mmap.PAGESIZE)


class MemoryMonitor:
    """Evicts the pages of a job's mapped files when it uses too much memory. They may remain in the page cache.

    The engine checks after each task. A background thread also polls, to cover a long sequential pass over an array.

    Args:
        baseline_usage: The memory that the process used before the job, which does not count against the limit.
        limit_bytes: The resident memory above which pages are evicted.
        min_mapped_bytes: Pages are not evicted unless more than this is mapped.
    """

    def __init__(self, baseline_usage: MemoryUsage, limit_bytes: int, min_mapped_bytes: int) -> None:
        self._baseline_usage = baseline_usage
        self._limit_bytes = limit_bytes
        self._min_mapped_bytes = min_mapped_bytes
        self._mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._eviction_callbacks: list[Callable[[], None]] = []
        self._lock = threading.Lock()
        self._closed_event = threading.Event()
        threading.Thread(target=self._poll_until_closed, name="nearkin-memory", daemon=True).start()

    def register_mapping(self, mapping: mmap.mmap | Callable[[], None]) -> None:
        """Register `mapping`: a shared or read-only memory mapping, or a function that evicts the pages of one."""
        with self._lock:
            if isinstance(mapping, mmap.mmap):
                self._mappings.add(mapping)
            else:
                self._eviction_callbacks.append(mapping)

    def evict_if_over_limit(self, required_bytes: int = 0) -> None:
        """Evict the pages of every registered mapping, if the job's usage plus `required_bytes` exceeds the limit.

        `required_bytes` is for data that is about to be read at random, faster than the polling thread can react.
        """
        if not hasattr(mmap, "MADV_DONTNEED"):  # Windows has no madvise.
            return
        usage = read_memory_usage()
        heap_bytes = usage.heap_bytes - self._baseline_usage.heap_bytes
        mapped_bytes = usage.mapped_bytes - self._baseline_usage.mapped_bytes + required_bytes
        if heap_bytes + mapped_bytes > self._limit_bytes and mapped_bytes > self._min_mapped_bytes:
            with self._lock:
                for evict_pages in self._eviction_callbacks:
                    evict_pages()
                for mapping in list(self._mappings):
                    mapping.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        """Stop the polling thread."""
        self._closed_event.set()

    def _poll_until_closed(self) -> None:
        """Check the limit every POLL_INTERVAL_SECONDS until `close` is called."""
        while not self._closed_event.wait(POLL_INTERVAL_SECONDS):
            self.evict_if_over_limit()
