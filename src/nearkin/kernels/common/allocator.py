"""An allocator for NumPy (NEP 49) that puts arrays in a mapped scratch file once the heap has reached its limit.

NumPy calls it from C, possibly with an exception or an interrupt pending, so it is compiled and never runs Python code.
Each block starts with a header that holds its total size. The file is bump-allocated and offsets are never reused, so a
new block is all zeros. Freeing a block punches a hole in the file.
"""

from numba import int32, int64, types

from nearkin.kernels.jit.decorators import callback, helper
from nearkin.kernels.jit.intrinsics import atomic_fetch_add, call_c_function, view_int64_array
from nearkin.types import Array, Scalar

# Indices into the allocator's state: an int64 array whose address NumPy passes as `context`.
BASE_ADDRESS = 0  # of the file's mapping
CAPACITY_BYTES = 1  # of the file's mapping
NEXT_OFFSET = 2  # in the file, of the next block
FILE_DESCRIPTOR = 3
HEAP_USED_BYTES = 4
HEAP_LIMIT_BYTES = 5
LAST_ERRNO = 6  # of the last failure to allocate from the file
OWNER_PID = 7
PUNCH_HOLE_ADVICE = 8  # the value of MADV_REMOVE
HEAP_CONTEXT = 9  # the `context` argument of the three heap functions
# The next seven entries are the addresses of C functions.
HEAP_MALLOC = 10
HEAP_CALLOC = 11
HEAP_FREE = 12
FALLOCATE = 13
MADVISE = 14
MEMCPY = 15
GETPID = 16
FORK_OFFSET = 17  # the value of NEXT_OFFSET at the last fork: a child may still read the blocks below it
STATE_SIZE = 18

HEADER_BYTES = 64
FILE_ALIGNMENT_BYTES = 1 << 16  # a multiple of the page size. Smaller blocks always come from the heap.
LARGE_BLOCK_DIVISOR = 8  # A block is large if it exceeds the heap limit divided by this.
EFBIG = 27  # the error number for a block that exceeds CAPACITY_BYTES

_get_capsule_context = types.ExternalFunction("PyCapsule_GetContext", int64(int64))
_decrement_reference_count = types.ExternalFunction("Py_DecRef", types.void(int64))


@helper
def is_forked_child(state: Array) -> Scalar:
    """Return whether this process inherited `state`. Only the owner may allocate or free blocks of the file."""
    return int32(call_c_function(state[GETPID], 0, 0, 0)) != state[OWNER_PID]


@helper
def allocate_block(context: Scalar, size: Scalar, is_zeroed: Scalar) -> Scalar:
    """Return the address of `size` new bytes, which are zeros if `is_zeroed`, or 0 if the allocation fails."""
    state = view_int64_array(context, STATE_SIZE)
    block_bytes = size + HEADER_BYTES
    # Large blocks may fill only half of the heap limit, which leaves the other half for the tasks' temporary arrays.
    is_large = LARGE_BLOCK_DIVISOR * block_bytes > state[HEAP_LIMIT_BYTES]
    heap_limit = state[HEAP_LIMIT_BYTES] >> is_large
    if (
        block_bytes < FILE_ALIGNMENT_BYTES
        or state[HEAP_USED_BYTES] + block_bytes <= heap_limit
        or is_forked_child(state)
    ):
        block = call_c_function(state[HEAP_CALLOC if is_zeroed else HEAP_MALLOC], state[HEAP_CONTEXT], block_bytes, 1)
        atomic_fetch_add(state, HEAP_USED_BYTES, block_bytes if block else 0)
    else:
        block_bytes += -block_bytes % FILE_ALIGNMENT_BYTES
        offset = atomic_fetch_add(state, NEXT_OFFSET, block_bytes)
        error_number = EFBIG
        if offset + block_bytes <= state[CAPACITY_BYTES]:
            # Reserve the disk space now, since a page fault on a full disk would kill the process.
            error_number = int32(call_c_function(state[FALLOCATE], state[FILE_DESCRIPTOR], offset, block_bytes))
        block = 0 if error_number else state[BASE_ADDRESS] + offset
        state[LAST_ERRNO] = error_number or state[LAST_ERRNO]
    if not block:
        return 0
    view_int64_array(block, 1)[0] = block_bytes
    return block + HEADER_BYTES


@helper
def free_block(context: Scalar, address: Scalar) -> None:
    """Free the allocation at `address`, which may be 0. A block that a forked child may read stays in the file."""
    if not address:
        return
    state = view_int64_array(context, STATE_SIZE)
    block = address - HEADER_BYTES
    if not state[BASE_ADDRESS] <= block < state[BASE_ADDRESS] + state[CAPACITY_BYTES]:
        block_bytes = view_int64_array(block, 1)[0]
        atomic_fetch_add(state, HEAP_USED_BYTES, -block_bytes)
        call_c_function(state[HEAP_FREE], state[HEAP_CONTEXT], block, block_bytes)
    elif block - state[BASE_ADDRESS] >= state[FORK_OFFSET] and not is_forked_child(state):
        call_c_function(state[MADVISE], block, view_int64_array(block, 1)[0], state[PUNCH_HOLE_ADVICE])


@callback(int64(int64, int64))
def malloc(context: Scalar, size: Scalar) -> Scalar:
    """Allocate `size` uninitialized bytes. Return their address, or 0 on failure."""
    return allocate_block(context, size, 0)


@callback(int64(int64, int64, int64))
def calloc(context: Scalar, count: Scalar, size: Scalar) -> Scalar:
    """Allocate `count` zeroed elements of `size` bytes. Return their address, or 0 on failure."""
    return allocate_block(context, count * size, 1)


@callback(int64(int64, int64, int64))
def realloc(context: Scalar, address: Scalar, size: Scalar) -> Scalar:
    """Move the allocation at `address` to a new one of `size` bytes. Return its address, or 0 on failure."""
    new_address = allocate_block(context, size, 0)
    if new_address and address:
        old_size = view_int64_array(address - HEADER_BYTES, 1)[0] - HEADER_BYTES
        call_c_function(view_int64_array(context, STATE_SIZE)[MEMCPY], new_address, address, min(size, old_size))
        free_block(context, address)
    return new_address


@callback(types.void(int64, int64, int64))
def free(context: Scalar, address: Scalar, _size: Scalar) -> None:
    """Free the allocation at `address`."""
    free_block(context, address)


@callback(types.void(int64))
def destroy_capsule(capsule: Scalar) -> None:
    """Release the reference from `capsule` to the arena that owns the file. Each array references the capsule."""
    _decrement_reference_count(_get_capsule_context(capsule))
