"""Hashing of a batch of token lists into token sets."""

import array
import contextlib
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.errors import RowError, RowTypeError
from nearkin.kernels.common.hashing import READ_PADDING_BYTES, hash_strings, mix_words
from nearkin.kernels.common.sets import compute_table_capacity, deduplicate_tokens
from nearkin.kernels.text.python_strings import MIN_PAGE_BYTES, get_python_api, hash_string_rows
from nearkin.records.arrow import get_list_lengths, get_string_buffers, is_string, to_arrow, to_numpy, to_plain_array
from nearkin.records.sets import TokenSets
from nearkin.types import Array

MAX_SET_SIZE = 1 << 29  # tokens
# Signed integers use all 2**64 keys, so an unsigned integer from 2**63 up shares its key with a negative one. XOR with
# this mask permutes those keys, so that 2**64 - 1 does not collide with -1. Neither type alone has collisions.
_UNSIGNED_XOR_MASK = np.uint64(0x5851F42D4C957F2D)


def encode_token_lists(lists: pa.Array, *, distinct: bool = True) -> TokenSets:
    """Hash the tokens of an Arrow list array.

    Args:
        lists: Lists of strings, bytes or integers. A null list gives an empty set.
        distinct: Whether to remove duplicate tokens from each set.

    Returns:
        A packed set for each list.

    Raises:
        RowError: A list is longer than `MAX_SET_SIZE`, or has a null token.
        RowTypeError: The tokens have another type.
    """
    sizes = get_list_lengths(lists).astype(np.int64)
    max_size = int(sizes.max(initial=0))
    if max_size > MAX_SET_SIZE:
        raise RowError(int(sizes.argmax()), f"has {max_size:,} tokens. A set may have {MAX_SET_SIZE:,}.")
    values = to_plain_array(lists.flatten())
    if values.null_count:
        raise RowError(locate_row(values.is_null().index(True).as_py(), sizes), "has a null token. Drop it.")
    if len(values) and not (is_string(values.type) or pa.types.is_integer(values.type)):
        raise RowTypeError(locate_row(0, sizes), _describe_invalid_token(values.type))
    sizes = sizes.astype(np.int32)
    keys, xor_mask = compute_token_keys(values)
    tokens = np.empty(len(values), np.uint64)
    mix_words(keys, xor_mask, tokens)
    if not distinct:
        return TokenSets.from_sizes(tokens, sizes)
    hash_table = np.empty(compute_table_capacity(max_size), np.uint32)
    token_count = deduplicate_tokens(tokens, sizes, hash_table)
    return TokenSets.from_sizes(tokens[:token_count], sizes)


def compute_token_keys(values: pa.Array) -> tuple[Array, np.uint64]:
    """Compute a 64-bit key for each token in `values`: the bits of an integer, or the hash of a string.

    Returns:
        The read-only keys, and the mask to XOR into each key whose top bit is set.
    """
    is_uint64 = values.type == pa.uint64()
    if pa.types.is_integer(values.type):
        integers = to_numpy(values)
        keys = integers if is_uint64 else integers.astype(np.int64, copy=False).view(np.uint64)
    else:
        keys = np.empty(len(values), np.uint64)
        if len(values):
            content, offsets = get_string_buffers(values)
            padded_content = np.pad(content[offsets[0] : offsets[-1]], (0, READ_PADDING_BYTES))
            hash_strings(padded_content, offsets - offsets[0], keys)
    keys.flags.writeable = False
    return keys, _UNSIGNED_XOR_MASK if is_uint64 else np.uint64(0)


def hash_string_tokens(rows: list[Any], sizes: Array) -> pa.Array | None:
    """Hash Python strings through the C API, without converting them to Arrow.

    Args:
        rows: A collection of tokens for each row.
        sizes: The length of each collection.

    Returns:
        The keys that `compute_token_keys` gives all the tokens, as int64, or None if a token is not a plain string.
    """
    keys = np.empty(sizes.sum(), np.uint64)
    row_addresses = np.fromiter(map(id, rows), np.int64, len(rows))
    are_lists = set(map(type, rows)) == {list}
    address_and_length = np.empty(2, np.int64)
    padding_buffer = np.empty(MIN_PAGE_BYTES, np.uint8)
    is_hashed = hash_string_rows(
        get_python_api(), row_addresses, sizes, are_lists, address_and_length, padding_buffer, keys
    )
    return to_arrow(keys.view(np.int64)) if is_hashed else None


def convert_python_tokens(tokens: list[Any], sizes: Array) -> pa.Array:
    """Convert Python tokens, which may have several types, to one Arrow array that preserves their keys.

    Args:
        tokens: The tokens of all rows, concatenated.
        sizes: The number of tokens in each row, for error messages.

    Returns:
        The tokens if one Arrow type holds them all, otherwise their keys as int64.

    Raises:
        RowTypeError: A token is not a string, bytes or a 64-bit integer.
    """
    with contextlib.suppress(TypeError, OverflowError, UnicodeEncodeError):
        if tokens and isinstance(tokens[0], int):
            return to_arrow(np.asarray(array.array("q", tokens)))
        if set(map(type, tokens)) <= {str, bytes}:
            return pa.array(tokens, pa.large_binary())
    # For each Arrow type, its tokens by index.
    groups: dict[pa.DataType, dict[int, Any]] = {pa.large_binary(): {}, pa.int64(): {}, pa.uint64(): {}}
    for index, token in enumerate(tokens):
        if isinstance(token, str):
            groups[pa.large_binary()][index] = token.encode(errors="surrogatepass")
        elif isinstance(token, bytes):
            groups[pa.large_binary()][index] = token
        elif isinstance(token, int | np.integer) and -(1 << 63) <= int(token) < 1 << 64:
            groups[pa.int64() if token < 0 else pa.uint64()][index] = int(token)
        else:
            problem = _describe_invalid_token(f"{type(token).__name__} ({token!r:.40})")
            raise RowTypeError(locate_row(index, sizes), problem)
    keys = np.empty(len(tokens), np.uint64)
    for data_type, group in groups.items():
        group_keys, xor_mask = compute_token_keys(pa.array(group.values(), data_type))
        keys[list(group)] = group_keys ^ (group_keys >> 63) * xor_mask
    return pa.array(keys.view(np.int64))


def locate_row(flat_index: int, sizes: Array) -> int:
    """Return the row that contains element `flat_index` of a packed array whose rows have `sizes`."""
    return int(np.searchsorted(np.cumsum(sizes), flat_index, side="right"))


def _describe_invalid_token(token_type: object) -> str:
    """Return the error text for a row with a token of the unsupported `token_type`."""
    return f"has a token of type {token_type}. Tokens are strings, bytes or integers of up to 64 bits."
