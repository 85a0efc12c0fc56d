"""A memory-mapped scratch file that NumPy allocates from, so that no step needs to know which arrays fit in memory."""

import ctypes
import mmap
import os
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.kernels.common import allocator
from nearkin.types import Array

IS_SUPPORTED = sys.platform == "linux"
CAPACITY_BYTES = 1 << 42  # of address space. The file is sparse, so only live arrays use disk space.
STAT_BLOCK_BYTES = 512  # the unit of `st_blocks`
MAP_FIXED = 0x10  # from Linux's <sys/mman.h>; the mmap module omits it

# Indices of PyDataMem_SetHandler and PyDataMem_GetHandler in the function table of NumPy's C API.
SET_HANDLER_INDEX = 304
GET_HANDLER_INDEX = 305
HANDLER_VERSION = 1

_CAPSULE_NAME = b"mem_handler"
_shared_arenas: weakref.WeakSet[Arena] = weakref.WeakSet()  # the arenas that this process owns


class _MemoryHandler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


class Arena:
    """A NumPy allocator backed by an anonymous file, which is deleted once the arena and all its arrays are freed.

    Args:
        directory: The directory in which to create the file.
        heap_limit: The number of bytes that arrays may take from the heap before large ones go to the file.
    """

    def __init__(self, directory: Path, heap_limit: int) -> None:
        with tempfile.TemporaryFile(dir=directory) as file:
            file.truncate(CAPACITY_BYTES)
            self._mapping = mmap.mmap(file.fileno(), CAPACITY_BYTES)
            self._descriptor = os.dup(file.fileno())
        self._state = self._create_allocator_state(heap_limit)
        self._handler = _MemoryHandler(
            name=b"nearkin",
            version=HANDLER_VERSION,
            context=self._state.ctypes.data,
            # Calling a `callback` returns the address of its C function.
            malloc=allocator.malloc(),
            calloc=allocator.calloc(),
            realloc=allocator.realloc(),
            free=allocator.free(),
        )
        self._previous_handler: Any = None
        _shared_arenas.add(self)

    def __del__(self) -> None:
        if hasattr(self, "_descriptor"):
            os.close(self._descriptor)

    @property
    def last_errno(self) -> int:
        """The error number of the last failure to allocate disk space for an array, or 0."""
        return int(self._state[allocator.LAST_ERRNO])

    @property
    def disk_bytes(self) -> int:
        """The disk space that the file uses."""
        return os.fstat(self._descriptor).st_blocks * STAT_BLOCK_BYTES

    def install(self) -> None:
        """Make this arena NumPy's allocator in the current `contextvars` context and in later copies of it."""
        create_capsule = _load_python_function(
            "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
        )
        increment_reference_count = _load_python_function("Py_IncRef", None, ctypes.py_object)
        set_context = _load_python_function("PyCapsule_SetContext", ctypes.c_int, ctypes.py_object, ctypes.py_object)
        capsule = create_capsule(ctypes.addressof(self._handler), _CAPSULE_NAME, allocator.destroy_capsule())
        increment_reference_count(self)  # The capsule's destructor releases this reference.
        set_context(capsule, self)
        self._previous_handler = _call_numpy_api(SET_HANDLER_INDEX, capsule)

    def uninstall(self) -> None:
        """Restore the allocator that `install` replaced."""
        _call_numpy_api(SET_HANDLER_INDEX, self._previous_handler)

    def unmap_pages(self) -> None:
        """Evict the file's pages from this process. Their content remains in the file.

        A forked child keeps its pages, since its writes are not in the file.
        """
        if self in _shared_arenas and self._used_bytes:
            self._mapping.madvise(mmap.MADV_DONTNEED, 0, self._used_bytes)

    def retain_blocks(self) -> None:
        """Keep the blocks allocated so far in the file after they are freed, for a forked child to read."""
        self._state[allocator.FORK_OFFSET] = self._used_bytes

    def remap_copy_on_write(self) -> None:
        """Make this process's writes to the allocated blocks private."""
        if not self._used_bytes:
            return
        argument_types = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
        map_file = ctypes.CFUNCTYPE(ctypes.c_void_p, *argument_types, use_errno=True)(("mmap", ctypes.pythonapi))
        base_address = int(self._state[allocator.BASE_ADDRESS])
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        flags = mmap.MAP_PRIVATE | mmap.MAP_NORESERVE | MAP_FIXED
        if map_file(base_address, self._used_bytes, protection, flags, self._descriptor, 0) != base_address:
            raise OSError(ctypes.get_errno(), f"Cannot remap {self._used_bytes} bytes of scratch arrays after a fork.")

    @property
    def _used_bytes(self) -> int:
        """The length of the file's prefix that has been allocated, including freed blocks."""
        return min(int(self._state[allocator.NEXT_OFFSET]), len(self._mapping))

    def _create_allocator_state(self, heap_limit: int) -> Array:
        """Return the state array of `allocator`, which takes up to `heap_limit` bytes from NumPy's current handler."""
        state = np.zeros(allocator.STATE_SIZE, np.int64)
        heap_capsule = _call_numpy_api(GET_HANDLER_INDEX)
        heap_handler = _MemoryHandler.from_address(_get_capsule_pointer(heap_capsule, _CAPSULE_NAME))
        libc = ctypes.CDLL(None)
        state[allocator.BASE_ADDRESS] = np.frombuffer(self._mapping, np.uint8).ctypes.data
        state[allocator.CAPACITY_BYTES] = CAPACITY_BYTES
        state[allocator.FILE_DESCRIPTOR] = self._descriptor
        state[allocator.HEAP_LIMIT_BYTES] = heap_limit
        state[allocator.OWNER_PID] = os.getpid()
        state[allocator.PUNCH_HOLE_ADVICE] = mmap.MADV_REMOVE
        state[allocator.HEAP_CONTEXT] = heap_handler.context or 0
        state[allocator.HEAP_MALLOC] = heap_handler.malloc
        state[allocator.HEAP_CALLOC] = heap_handler.calloc
        state[allocator.HEAP_FREE] = heap_handler.free
        state[allocator.FALLOCATE] = _get_function_address(libc.posix_fallocate)
        state[allocator.MADVISE] = _get_function_address(libc.madvise)
        state[allocator.MEMCPY] = _get_function_address(libc.memcpy)
        state[allocator.GETPID] = _get_function_address(libc.getpid)
        return state


def _retain_blocks_before_fork() -> None:
    """Make every arena keep the blocks that the child is about to inherit."""
    for arena in list(_shared_arenas):
        arena.retain_blocks()


def _detach_arenas_in_child() -> None:
    """Remap every inherited arena, so that the child's writes do not reach the parent's arrays."""
    while _shared_arenas:
        _shared_arenas.pop().remap_copy_on_write()


if IS_SUPPORTED:
    os.register_at_fork(before=_retain_blocks_before_fork, after_in_child=_detach_arenas_in_child)


def _load_python_function(name: str, return_type: Any, *argument_types: Any) -> Any:
    """Return a ctypes wrapper for the function `name` of Python's C API."""
    return ctypes.PYFUNCTYPE(return_type, *argument_types)((name, ctypes.pythonapi))


def _get_capsule_pointer(capsule: object, name: bytes | None) -> int:
    """Return the pointer in `capsule`, whose name must be `name`."""
    get_pointer = _load_python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(get_pointer(capsule, name))


def _call_numpy_api(function_index: int, *arguments: object) -> Any:
    """Call the function at `function_index` of NumPy's C API. It must take and return Python objects."""
    table_address = _get_capsule_pointer(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)
    entry_address = table_address + function_index * ctypes.sizeof(ctypes.c_void_p)
    function_address = ctypes.c_void_p.from_address(entry_address).value or 0
    argument_types = [ctypes.py_object] * len(arguments)
    function = ctypes.PYFUNCTYPE(ctypes.py_object, *argument_types)(function_address)
    return function(*arguments)


def _get_function_address(function: Any) -> int:
    """Return the address of the ctypes function `function`."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0
