"""Memory management on Windows, against mocks of its documented APIs."""

import ctypes
import mmap
import struct
import sys
import types

from nearkin.runtime import memory

STATUS_BYTES = 64  # the size of MEMORYSTATUSEX
TOTAL_PHYSICAL_OFFSET = 8
PHYSICAL_MEMORY_BYTES = 48 << 30


def test_the_memory_size_comes_from_the_windows_api(monkeypatch):
    def fill_memory_status(pointer):
        status = ctypes.cast(pointer, ctypes.POINTER(ctypes.c_char * STATUS_BYTES)).contents
        assert struct.unpack_from("I", status) == (STATUS_BYTES,)
        struct.pack_into("Q", status, TOTAL_PHYSICAL_OFFSET, PHYSICAL_MEMORY_BYTES)
        return 1

    kernel32 = types.SimpleNamespace(GlobalMemoryStatusEx=fill_memory_status)
    monkeypatch.setattr(ctypes, "windll", types.SimpleNamespace(kernel32=kernel32), raising=False)
    monkeypatch.setattr(sys, "platform", "win32")
    assert memory.get_physical_memory() == PHYSICAL_MEMORY_BYTES


def test_pages_are_not_evicted_without_madvise(monkeypatch):
    monkeypatch.delattr(mmap, "MADV_DONTNEED", raising=False)
    monitor = memory.MemoryMonitor(memory.read_memory_usage(), limit_bytes=0, min_mapped_bytes=0)
    monitor.close()
    with mmap.mmap(-1, mmap.PAGESIZE) as mapping:
        mapping[0] = 1
        monitor.register_mapping(mapping)
        monitor.evict_if_over_limit(required_bytes=1 << 30)
        assert mapping[0] == 1
