"""Build an inverted index: for each token, the posting list of the rows that contain it.

Tokens with the same top bits share a list, which only adds candidates. A list's *length class* is the logarithm of its
length. A row's *suffix* at a class consists of its tokens whose lists are of that class or above: what a search has not
seen of the row after reading all shorter lists. A *suffix norm* is the L2 norm of their weights for cosine, as in
AllPairs and L2AP, and otherwise the sum of their weights.
"""

import math
from typing import NamedTuple

from numba import float32, int64, uint64

from nearkin.kernels.common.buckets import END_OF_LIST
from nearkin.kernels.common.galloping import gallop_forward
from nearkin.kernels.inverted.formulas import COSINE
from nearkin.kernels.inverted.scoring import count_record_tokens, get_record_total, get_token_weight
from nearkin.kernels.jit.decorators import helper, kernel
from nearkin.kernels.jit.intrinsics import bit_length
from nearkin.types import Array, Scalar

SUFFIX_SCALE = 255  # the quantized suffix norm of an entire row
MIN_LIST_LENGTH = 2  # one row and the terminator
MIN_COSINE_WEIGHT = 1e-18  # in a unit vector, so that no product of two weights underflows float32
MIN_WEIGHT = MIN_COSINE_WEIGHT**2  # for the other measures, which do not multiply weights


class InvertedIndex(NamedTuple):
    """Posting lists, and the statistics by which a search prunes them.

    Attributes:
        token_shift: `token >> token_shift` is the index of the token's list.
        list_offsets: The start of each list in `posting_rows`, and the end of the last.
        posting_rows: The concatenated lists. Each is ascending, and ends with END_OF_LIST unless it is empty.
        posting_weights: The weight of each posting. It is empty if the records have no weights.
        suffix_norms: By length class and row, the suffix norm relative to the row's, times SUFFIX_SCALE, rounded up.
        totals: The total of each row.
        typical_suffix_norms: By length class, a relative suffix norm that few rows exceed.
        max_suffix_norms: By length class, a relative suffix norm that no row exceeds.
    """

    token_shift: int
    list_offsets: Array
    posting_rows: Array
    posting_weights: Array
    suffix_norms: Array
    totals: Array
    typical_suffix_norms: Array
    max_suffix_norms: Array


@helper
def get_length_class(list_length: Scalar) -> Scalar:
    """Return the class of `list_length`: 0 for MIN_LIST_LENGTH, and two more for each doubling."""
    bit_count = bit_length(list_length)
    return 2 * bit_count - 4 + (int64(list_length) >> (bit_count - 2) & 1)


@helper
def compute_search_weight(kernel_code: Scalar, record: Array, index: Scalar, scale: Scalar) -> Scalar:
    """Return the weight at `index` times `scale`, as a positive float32. Upper bounds need no sign."""
    weight = abs(get_token_weight(kernel_code, record, index)) * scale
    return float32(max(weight, MIN_COSINE_WEIGHT if kernel_code == COSINE else MIN_WEIGHT))


@helper
def compute_weight_scale(kernel_code: Scalar, record: Array) -> Scalar:
    """Return the factor that makes `record` a unit vector for cosine, and 1 for other measures."""
    return 1 / math.sqrt(get_record_total(kernel_code, record)) if kernel_code == COSINE else 1.0


@kernel
def insert_postings(
    kernel_code: int,
    values: Array,
    starts: Array,
    sizes: Array,
    first_row: int,
    list_start: int,
    list_stop: int,
    index: InvertedIndex,
) -> None:
    """Append the records, numbered from `first_row`, to the lists of `index` from `list_start` to `list_stop`.

    Call it twice. While `posting_rows` is empty, `list_offsets[i + 1]` only counts the rows of list i. After
    `allocate_lists`, it is the write cursor of that list.
    """
    shift = uint64(index.token_shift)
    cursors = index.list_offsets[1:]
    for row in range(sizes.size):
        record = values[starts[row] : starts[row] + sizes[row]]
        token_count = count_record_tokens(kernel_code, sizes[row])
        scale = compute_weight_scale(kernel_code, record) if index.posting_weights.size else 1.0
        for token_index in range(gallop_forward(record, 0, token_count, uint64(list_start) << shift), token_count):
            list_index = record[uint64(token_index)] >> shift
            if list_index - uint64(list_start) >= uint64(list_stop - list_start):
                break
            posting = uint64(cursors[list_index])
            cursors[list_index] += 1
            if index.posting_rows.size:
                index.posting_rows[posting] = first_row + row
            if index.posting_weights.size:
                index.posting_weights[posting] = compute_search_weight(kernel_code, record, token_index, scale)


@kernel
def allocate_lists(list_offsets: Array) -> tuple[Scalar, Scalar]:
    """Replace the counts in `list_offsets` by write cursors. Return the total length and the number of classes."""
    total_length = int64(0)
    max_length = int64(MIN_LIST_LENGTH)
    for i in range(1, list_offsets.size):
        length = list_offsets[i] + (list_offsets[i] > 0)
        list_offsets[i] = total_length
        max_length = max(max_length, length)
        total_length += length
    return total_length, get_length_class(max_length) + 1


@kernel
def terminate_lists(list_offsets: Array, posting_rows: Array) -> None:
    """Append END_OF_LIST to each non-empty list, which makes the cursors in `list_offsets` the final offsets."""
    for i in range(1, list_offsets.size):
        if list_offsets[i] > list_offsets[i - 1]:
            posting_rows[list_offsets[i]] = END_OF_LIST
            list_offsets[i] += 1


@kernel
def compute_suffix_norms(
    kernel_code: int,
    values: Array,
    starts: Array,
    sizes: Array,
    first_row: int,
    index: InvertedIndex,
    class_totals: Array,
) -> None:
    """Fill `index.totals` and `index.suffix_norms` for the records from `first_row` on. `class_totals` is scratch."""
    shift = uint64(index.token_shift)
    list_offsets = index.list_offsets
    for row in range(sizes.size):
        record = values[starts[row] : starts[row] + sizes[row]]
        class_totals[:] = 0
        for token_index in range(count_record_tokens(kernel_code, record.size)):
            list_index = record[uint64(token_index)] >> shift
            weight = get_token_weight(kernel_code, record, token_index)
            list_length = max(list_offsets[list_index + uint64(1)] - list_offsets[list_index], MIN_LIST_LENGTH)
            class_totals[uint64(get_length_class(list_length))] += weight * weight if kernel_code == COSINE else weight
        total = get_record_total(kernel_code, record)
        suffix_total = 0.0
        index.totals[first_row + row] = total
        for length_class in range(class_totals.size - 1, -1, -1):
            suffix_total += class_totals[length_class]
            fraction = math.sqrt(suffix_total / total) if kernel_code == COSINE else suffix_total / total
            quantized = math.ceil(min(fraction, 1.0) * SUFFIX_SCALE) if fraction > 0 else 0
            index.suffix_norms[length_class, first_row + row] = quantized
