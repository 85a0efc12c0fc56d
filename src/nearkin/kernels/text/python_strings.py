"""Hash Python strings without copying them. These kernels call CPython's stable C API, so they hold the GIL."""

import ctypes
import functools
from typing import NamedTuple

from numba import int64

from nearkin.kernels.common.hashing import READ_PADDING_BYTES, hash_bytes
from nearkin.kernels.jit.decorators import helper, python_kernel
from nearkin.kernels.jit.intrinsics import call_c_function, get_uint8_array
from nearkin.types import Array, Scalar

MIN_PAGE_BYTES = 4096  # the smallest memory page of any system

# The elements of a `descriptor` array, which locates the UTF-8 bytes of one string.
ADDRESS = 0
LENGTH = 1


class PythonApi(NamedTuple):
    """The addresses of the C API functions that have the fields' names."""

    PySequence_List: int
    PyList_GetItem: int
    PyUnicode_AsUTF8AndSize: int
    Py_DecRef: int
    PyErr_Clear: int


@functools.cache
def get_python_api() -> PythonApi:
    """Return the function addresses of the running interpreter."""
    pointers = (ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p) for name in PythonApi._fields)
    return PythonApi(*(pointer.value or 0 for pointer in pointers))


@helper
def hash_string_list(
    api: PythonApi, list_address: Scalar, descriptor: Array, copy_buffer: Array, tokens: Array
) -> Scalar:
    """Fill `tokens` with the hashes of the strings in the list at `list_address`. Return False if one is unreadable."""
    for i in range(tokens.size):
        string = call_c_function(api.PyList_GetItem, list_address, i, 0)
        descriptor[ADDRESS] = (
            call_c_function(api.PyUnicode_AsUTF8AndSize, string, descriptor[LENGTH:].ctypes.data, 0) if string else 0
        )
        if not descriptor[ADDRESS]:
            return False
        size = descriptor[LENGTH]
        descriptor[LENGTH] += READ_PADDING_BYTES
        content = get_uint8_array(descriptor, 0)
        # `hash_bytes` reads past the end of the string. If that crosses into the next page, it could be unmapped.
        if (descriptor[ADDRESS] + size) % MIN_PAGE_BYTES > MIN_PAGE_BYTES - READ_PADDING_BYTES:
            if size + READ_PADDING_BYTES > copy_buffer.size:
                return False
            for position in range(size):
                copy_buffer[position] = content[position]
            content = copy_buffer
        tokens[i] = hash_bytes(content, 0, size)
    return True


@python_kernel
def hash_string_rows(
    api: PythonApi,
    row_addresses: Array,
    sizes: Array,
    are_lists: bool,
    descriptor: Array,
    copy_buffer: Array,
    tokens: Array,
) -> bool:
    """Hash the strings of some Python collections into `tokens`, one row after another.

    Args:
        api: The result of `get_python_api`.
        row_addresses: The `id` of each collection.
        sizes: The length of each collection.
        are_lists: Whether all the collections are lists. Otherwise each is copied to a list.
        descriptor: Scratch for two int64 values.
        copy_buffer: Scratch for a copy of one string.
        tokens: Receives the hashes.

    Returns:
        False, immediately, if an item cannot be read as UTF-8. Otherwise True.
    """
    token_count = int64(0)
    for row in range(row_addresses.size):
        row_address = row_addresses[row]
        list_address = row_address if are_lists else call_c_function(api.PySequence_List, row_address, 0, 0)
        is_hashed = list_address != 0 and hash_string_list(
            api, list_address, descriptor, copy_buffer, tokens[token_count : token_count + sizes[row]]
        )
        if not are_lists:
            call_c_function(api.Py_DecRef, list_address, 0, 0)
        if not is_hashed:
            call_c_function(api.PyErr_Clear, 0, 0, 0)
            return False
        token_count += sizes[row]
    return True
