"""Building an inverted index: for each token, the list of the rows that contain it. See `kernels.inverted`."""

import numpy as np

from nearkin.kernels.inverted.posting_lists import (
    SUFFIX_SCALE,
    InvertedIndex,
    allocate_lists,
    compute_suffix_norms,
    insert_postings,
    terminate_lists,
)
from nearkin.kernels.inverted.search import SWEEP_LANES
from nearkin.records.ragged_array import CHUNK_WORDS, split_by_count
from nearkin.records.token_vectors import SortedTokenVectors
from nearkin.runtime.engine import Engine
from nearkin.types import Array

# The top `hash_bits` bits of a token select its list. This many bits suffice for any number of rows whose vocabulary
# is small, as that of chars:3 is.
SMALL_VOCABULARY_HASH_BITS = 20
MAX_SMALL_VOCABULARY_LISTS = 1 << (SMALL_VOCABULARY_HASH_BITS - 2)  # that are not empty

# Each partition owns a range of the lists, and reads every row.
MIN_PARTITION_COUNT = 4
MAX_PARTITION_COUNT = 256
PARTITIONS_PER_WINDOW = 4  # under a memory limit
MAX_UNPARTITIONED_WORDS = CHUNK_WORDS // 4
INSERT_CHUNK_WORDS = 4 * CHUNK_WORDS  # in one kernel call

POSTING_BYTES = 8  # an int32 row and a float32 weight
OFFSET_BYTES = 8
TOTAL_BYTES = 4  # per row

SUFFIX_NORM_SAMPLE_ROWS = 1 << 12
TYPICAL_SUFFIX_NORM_QUANTILE = 0.9

_NO_FLOATS = np.empty(0, np.float32)


def build_inverted_index(vectors: SortedTokenVectors, engine: Engine) -> InvertedIndex:
    """Build the posting lists and suffix norms of `vectors`. One pass counts the postings, and a second writes them."""
    token_count_bits = vectors.token_count.bit_length()
    hash_bits = max(token_count_bits - 1, min(token_count_bits + 2, SMALL_VOCABULARY_HASH_BITS))
    index = _count_postings(vectors, min(hash_bits, SMALL_VOCABULARY_HASH_BITS), engine)
    if hash_bits > SMALL_VOCABULARY_HASH_BITS and np.count_nonzero(index.list_offsets) > MAX_SMALL_VOCABULARY_LISTS:
        index = _count_postings(vectors, hash_bits, engine)
    posting_count, class_count = allocate_lists(index.list_offsets)
    engine.reserve_memory(posting_count * POSTING_BYTES + (class_count + 1 + TOTAL_BYTES) * len(vectors))
    index = index._replace(
        posting_rows=np.empty(posting_count, np.int32),
        posting_weights=np.empty(posting_count if vectors.metric.accepts_weights else 0, np.float32),
        suffix_norms=np.zeros((class_count + 1, len(vectors) + SWEEP_LANES), np.uint8),
        totals=np.zeros(len(vectors) + SWEEP_LANES, np.float32),
    )
    if posting_count:
        _run_insert_pass(vectors, index, engine)
    terminate_lists(index.list_offsets, index.posting_rows)

    def compute_chunk_norms(row_slice: slice) -> None:
        class_masses = np.empty(class_count + 1)
        compute_suffix_norms(vectors.kernel_code, *vectors[row_slice].arrays, row_slice.start, index, class_masses)

    engine.run(compute_chunk_norms, vectors.split_chunks())
    return _summarize_suffix_norms(index, len(vectors))


def _count_postings(vectors: SortedTokenVectors, hash_bits: int, engine: Engine) -> InvertedIndex:
    """Return an index without postings whose `list_offsets` holds the length of each of 2**`hash_bits` lists."""
    list_count = 1 << hash_bits
    engine.reserve_memory(OFFSET_BYTES * list_count)
    index = InvertedIndex(
        token_shift=64 - hash_bits,
        list_offsets=np.zeros(list_count + 1, np.int64),
        posting_rows=np.empty(0, np.int32),
        posting_weights=_NO_FLOATS,
        suffix_norms=np.empty((0, 0), np.uint8),
        totals=_NO_FLOATS,
        typical_suffix_norms=_NO_FLOATS,
        max_suffix_norms=_NO_FLOATS,
    )
    _run_insert_pass(vectors, index, engine)
    return index


def _run_insert_pass(vectors: SortedTokenVectors, index: InvertedIndex, engine: Engine) -> None:
    """Insert the postings of `vectors` into `index`, or only count them if `index.posting_rows` is empty."""
    list_count = len(index.list_offsets) - 1
    row_slices = vectors.split_chunks(INSERT_CHUNK_WORDS)
    index_bytes = index.list_offsets.nbytes + index.posting_rows.nbytes + index.posting_weights.nbytes
    if vectors.sizes.sum() <= MAX_UNPARTITIONED_WORDS:
        partition_count = 1
    elif engine.window_bytes:
        partition_count = PARTITIONS_PER_WINDOW * index_bytes // engine.window_bytes
        partition_count = min(max(partition_count, MIN_PARTITION_COUNT), MAX_PARTITION_COUNT)
    else:
        partition_count = MIN_PARTITION_COUNT
    advance_progress = engine.start_progress("Indexing tokens", list_count)

    def insert_partition(lists: slice) -> None:
        for row_slice in row_slices:
            if not engine.cancel_flag[0]:
                chunk = vectors[row_slice]
                insert_postings(vectors.kernel_code, *chunk.arrays, row_slice.start, lists.start, lists.stop, index)
                engine.evict_pages()
        advance_progress(lists.stop - lists.start)

    partitions = split_by_count(list_count, -(-list_count // partition_count))
    list(engine.map(insert_partition, partitions, bytes_per_task=2 * index_bytes // partition_count))


def _summarize_suffix_norms(index: InvertedIndex, row_count: int) -> InvertedIndex:
    """Return `index` with the typical and the maximum suffix norm of each length class."""
    stride = row_count // SUFFIX_NORM_SAMPLE_ROWS + 1
    sample = np.sort(index.suffix_norms[:, : row_count + 1 : stride], kind="stable")
    typical_norms = np.maximum(sample[:, int(TYPICAL_SUFFIX_NORM_QUANTILE * sample.shape[1])], 1)
    return index._replace(
        typical_suffix_norms=_dequantize_norms(typical_norms),
        max_suffix_norms=_dequantize_norms(index.suffix_norms.max(axis=1)),
    )


def _dequantize_norms(suffix_norms: Array) -> Array:
    """Convert uint8 `suffix_norms` to float32 fractions from 0 to 1."""
    return (suffix_norms / SUFFIX_SCALE).astype(np.float32)
