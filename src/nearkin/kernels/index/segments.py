"""The layout in which kernels read an index's segments, and the kernels for ids and for appending a row.

One call serves every segment through a `segment_table`. Each of its rows, a `segment`, holds the address and the length
of each array of one segment, and then three integers. A row's *position* is its index across all segments, including
deleted rows. The arrays may come from a corrupt file, so every value read from them is checked before it is used as an
index.
"""

from numba import int64, uint64

from nearkin.kernels.common.buckets import END_OF_LIST, pack_entry
from nearkin.kernels.common.hashing import hash_bytes, mix_uint64
from nearkin.kernels.index.probes import find_key_range
from nearkin.kernels.jit.decorators import helper, kernel
from nearkin.kernels.jit.intrinsics import get_uint8_array, get_uint64_array
from nearkin.types import Array, Scalar

# The columns of the segment table. An array takes two: its address, and then its length. The offsets of a ragged
# section directly precede its items.
TOKEN_OFFSETS = 0
TOKENS = 2
SKETCH_OFFSETS = 4
SKETCHES = 6
ID_OFFSETS = 8
IDS = 10
ENTRIES = 12
BATCHES = 14
TOMBSTONES = 16
SEGMENT_ROW_COUNT = 18
DELETED_COUNT = 19
FIRST_POSITION = 20

LENGTH_COLUMN_OFFSET = 1  # from an array's column to its length
ITEM_COUNT_COLUMN_OFFSET = 3  # from the column of a section's offsets to the length of its items

# Status codes, which replace an index or a count.
ABSENT = -1
DAMAGED = -2


@helper
def get_row_span(segment: Array, offsets_column: Scalar, row: Scalar) -> tuple[Scalar, Scalar]:
    """Return the start and stop of the items of `row` in the section at `offsets_column`; (0, DAMAGED) if invalid."""
    if row >= segment[SEGMENT_ROW_COUNT]:
        return 0, DAMAGED
    offsets = get_uint64_array(segment, offsets_column)
    start = offsets[row]
    stop = offsets[row + 1]
    if start <= stop <= uint64(segment[offsets_column + ITEM_COUNT_COLUMN_OFFSET]):
        return int64(start), int64(stop)
    return 0, DAMAGED


@helper
def is_deleted(segment: Array, row: Scalar) -> Scalar:
    """Return whether `row` of `segment` has a tombstone."""
    return (
        segment[DELETED_COUNT] > 0
        and row < segment[SEGMENT_ROW_COUNT]
        and get_uint8_array(segment, TOMBSTONES)[row >> 3] >> (row & 7) & 1 == 1
    )


@helper
def find_segment(segment_table: Array, position: Scalar) -> Scalar:
    """Return the index in `segment_table` of the segment that contains `position`."""
    segment_index = segment_table.shape[0] - 1
    while segment_table[segment_index, FIRST_POSITION] > position:
        segment_index -= 1
    return segment_index


@kernel
def hash_ids(id_bytes: Array, id_offsets: Array, keys: Array) -> None:
    """Write to `keys` the 32-bit hash of each id that `id_offsets` delimits in the padded `id_bytes`."""
    for row in range(keys.size):
        keys[row] = mix_uint64(hash_bytes(id_bytes, id_offsets[row], id_offsets[row + 1])) >> uint64(32)


@kernel
def find_ids(segment_table: Array, id_bytes: Array, id_offsets: Array, keys: Array, positions: Array) -> Scalar:
    """Look up ids in every segment.

    Args:
        segment_table: The segments.
        id_bytes: The concatenated ids to find.
        id_offsets: The offsets of the ids in `id_bytes`.
        keys: The hash of each id, from `hash_ids`.
        positions: Receives the position of each id, or ABSENT if no live row has it.

    Returns:
        DAMAGED if a segment is corrupt, and otherwise 0.
    """
    for id_index in range(keys.size):
        positions[id_index] = ABSENT
        target_id = id_bytes[id_offsets[id_index] : id_offsets[id_index + 1]]
        for segment_index in range(segment_table.shape[0]):
            segment = segment_table[segment_index]
            # The table of ids is the last one in a segment's entries.
            table_start = segment[ENTRIES + LENGTH_COLUMN_OFFSET] - segment[SEGMENT_ROW_COUNT]
            entries = get_uint64_array(segment, ENTRIES)[table_start:]
            bucket_start, bucket_stop = find_key_range(entries, keys[id_index], keys[id_index])
            for entry_index in range(bucket_start, bucket_stop):
                row = int64(entries[entry_index] & uint64(END_OF_LIST))
                start, stop = get_row_span(segment, ID_OFFSETS, row)
                if stop == DAMAGED:
                    return DAMAGED
                is_mismatch = stop - start != target_id.size or is_deleted(segment, row)
                for i in range(0 if is_mismatch else target_id.size):
                    is_mismatch |= get_uint8_array(segment, IDS)[start + i] != target_id[i]
                if not is_mismatch:
                    positions[id_index] = segment[FIRST_POSITION] + row
    return 0


@kernel
def gather_ids(segment_table: Array, positions: Array, id_bytes: Array, id_stops: Array) -> Scalar:
    """Concatenate the ids at `positions` into `id_bytes`, and write the end offset of each to `id_stops`.

    Returns:
        Their total size, or DAMAGED. If the size exceeds that of `id_bytes`, only a prefix was copied.
    """
    size = int64(0)
    for id_index in range(positions.size):
        segment = segment_table[find_segment(segment_table, positions[id_index])]
        start, stop = get_row_span(segment, ID_OFFSETS, positions[id_index] - segment[FIRST_POSITION])
        if stop == DAMAGED:
            return DAMAGED
        for i in range(min(stop - start, id_bytes.size - size)):
            id_bytes[size + i] = get_uint8_array(segment, IDS)[start + i]
        size += stop - start
        id_stops[id_index] = size
    return size


@helper
def append_to_section(
    source: Array, target: Array, offsets_column: Scalar, source_items: Array, row_items: Array, target_items: Array
) -> None:
    """Copy the ragged section at `offsets_column` from segment `source` to `target`, and append `row_items`."""
    source_offsets = get_uint64_array(source, offsets_column)
    target_offsets = get_uint64_array(target, offsets_column)
    for i in range(source_offsets.size):
        target_offsets[i] = source_offsets[i]
    target_offsets[source_offsets.size] = source_items.size + row_items.size
    for i in range(source_items.size):
        target_items[i] = source_items[i]
    for i in range(row_items.size):
        target_items[source_items.size + i] = row_items[i]


@kernel
def append_row(
    source: Array, target: Array, record: Array, sketch: Array, id_bytes: Array, keys: Array, batch: Scalar
) -> None:
    """Copy a segment and append one row to the copy.

    Args:
        source: The segment to copy.
        target: A segment whose arrays are allocated for the rows of `source` and the new row.
        record: The new row's 64-bit words.
        sketch: Its sketch.
        id_bytes: Its id.
        keys: Its key in each table. The last is the hash of its id.
        batch: Its value in the BATCHES section.
    """
    row_count = source[SEGMENT_ROW_COUNT]
    append_to_section(
        source, target, TOKEN_OFFSETS, get_uint64_array(source, TOKENS), record, get_uint64_array(target, TOKENS)
    )
    append_to_section(
        source, target, SKETCH_OFFSETS, get_uint64_array(source, SKETCHES), sketch, get_uint64_array(target, SKETCHES)
    )
    append_to_section(source, target, ID_OFFSETS, get_uint8_array(source, IDS), id_bytes, get_uint8_array(target, IDS))
    for i in range(row_count + 1):
        get_uint64_array(target, BATCHES)[i] = get_uint64_array(source, BATCHES)[i] if i < row_count else batch
    for table in range(keys.size):
        source_entries = get_uint64_array(source, ENTRIES)[table * row_count :]
        target_entries = get_uint64_array(target, ENTRIES)[table * (row_count + 1) :]
        # A branchless sorted insertion: each step writes the smaller entry and carries the larger one.
        carried_entry = pack_entry(keys[table], row_count)
        for i in range(row_count):
            source_entry = source_entries[i]
            target_entries[i] = min(source_entry, carried_entry)
            carried_entry = max(source_entry, carried_entry)
        target_entries[row_count] = carried_entry
