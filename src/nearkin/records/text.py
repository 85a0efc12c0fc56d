"""Normalization and shingling of a batch of texts."""

import numpy as np
import pyarrow as pa

from nearkin.errors import RowError
from nearkin.kernels.common.sets import compute_table_capacity
from nearkin.kernels.text import normalization
from nearkin.kernels.text.shingles import ShingleBuffers, shingle_texts
from nearkin.options import NormalForm, parse_shingle
from nearkin.records.arrow import get_string_buffers
from nearkin.records.sets import TokenSets
from nearkin.records.unicode import load_normalization_tables
from nearkin.types import Array

MAX_NFKC_EXPANSION = 11  # the maximum ratio of normalized bytes to input bytes
MAX_TEXT_BYTES = 1 << 28  # so that offsets into a text that is expanded by MAX_NFKC_EXPANSION fit 32 bits
TYPICAL_WORDS_PER_BYTE = 0.35  # an upper bound for ordinary text


def encode_texts(
    texts: pa.Array, shingle: str, normalize: NormalForm, *, distinct: bool = True
) -> tuple[TokenSets, Array]:
    """Normalize texts and hash their shingles.

    Args:
        texts: Strings or UTF-8 bytes. A null gives an empty set.
        shingle: `"words:N"` or `"chars:N"`.
        normalize: The text normalization.
        distinct: Whether to remove duplicate shingles from each set.

    Returns:
        The packed sets, and the number of words in each text.

    Raises:
        RowError: A text is not UTF-8, or exceeds `MAX_TEXT_BYTES`.
    """
    unit, shingle_length = parse_shingle(shingle)
    content, offsets = get_string_buffers(texts)
    byte_counts = np.diff(offsets)
    max_bytes = int(byte_counts.max(initial=0))
    if max_bytes > MAX_TEXT_BYTES:
        problem = f"has {max_bytes:,} bytes. A text may have {MAX_TEXT_BYTES:,}: split it."
        raise RowError(int(byte_counts.argmax()), problem)
    sizes, word_counts = np.empty((2, len(texts)), np.int32)
    is_by_chars = unit == "chars"
    units_per_byte = 2 if is_by_chars else 1  # normalization can insert a space after every byte
    # The kernel is retried with larger buffers until they suffice. Each attempt is (tokens per byte, text expansion).
    attempts = (
        (1 if is_by_chars else TYPICAL_WORDS_PER_BYTE, 1),  # ordinary text, in a block that the allocator reuses
        (units_per_byte, 1),  # any text that NFKC does not expand
        (MAX_NFKC_EXPANSION * units_per_byte, MAX_NFKC_EXPANSION),  # any text
    )
    tables = load_normalization_tables(normalize)
    for tokens_per_byte, expansion in attempts:
        tokens = np.empty(int(byte_counts.sum() * tokens_per_byte) + len(texts), np.uint64)
        scratch = allocate_text_scratch(max_bytes * expansion + normalization.OUTPUT_PADDING_BYTES, units_per_byte)
        token_count, error_row = shingle_texts(
            content, offsets, tables, is_by_chars, shingle_length, distinct, scratch, tokens, sizes, word_counts
        )
        if token_count != normalization.BUFFER_TOO_SMALL:
            break
    if token_count < 0:  # an error code
        raise RowError(error_row, "is not UTF-8. Decode it with its own encoding first.")
    return TokenSets.from_sizes(tokens[:token_count], sizes), word_counts


def allocate_text_scratch(byte_capacity: int, units_per_byte: int) -> ShingleBuffers:
    """Allocate one thread's buffers for shingling.

    They are sized for the worst case. Pages that no text touches never become resident.

    Args:
        byte_capacity: The maximum length of a normalized text, including padding.
        units_per_byte: The maximum number of words or characters that one byte produces.

    Returns:
        Uninitialized buffers.
    """
    return ShingleBuffers(
        normalized=np.empty(byte_capacity, np.uint8),
        flags=np.empty(byte_capacity, np.uint8),
        cluster=np.empty(normalization.CLUSTER_CAPACITY, np.uint32),
        word_starts=np.empty(byte_capacity, np.uint32),
        word_ends=np.empty(byte_capacity, np.uint32),
        hashes=np.empty(byte_capacity * units_per_byte, np.uint64),
        hash_table=np.empty(compute_table_capacity(byte_capacity * units_per_byte), np.uint32),
    )
