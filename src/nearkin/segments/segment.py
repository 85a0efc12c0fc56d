"""A segment: an immutable run of rows with their hash tables. A deletion replaces only its tombstone bitmap."""

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.index.segments import append_row
from nearkin.pipeline.buckets import ENTRY_KEY_SHIFT
from nearkin.records.ragged_array import RaggedArray
from nearkin.runtime.engine import Engine
from nearkin.segments.ids import Ids
from nearkin.segments.stored_file import StoredFile, verify_checksum
from nearkin.types import Array

# A segment below both sizes is copied to append one row.
SMALL_SEGMENT_ROWS = 64
SMALL_SEGMENT_TOKENS = 1 << 14

ENTRIES_PER_SORT_TASK = 1 << 18
WORD_BYTES = 8
BITS_PER_BYTE = 8
ALIGNMENT = 64  # bytes: each section starts on a cache line


class Sections(NamedTuple):
    """A segment's arrays. All are `uint64` except `ids`, which is `uint8`.

    The order of the fields is the layout of a segment file, and that of the columns of the kernels' segment table.

    Attributes:
        token_offsets: The offset of each row in `tokens`, and then its length.
        tokens: The rows' tokens, or the words of their vectors or codes.
        sketch_offsets: The offset of each row in `sketches`, and then its length.
        sketches: The rows' sketches.
        id_offsets: The offset of each row in `ids`, and then its length.
        ids: The bytes of the rows' ids.
        entries: The sorted entries of each hash table, and then those of the table of ids.
        batch_digests: For each row, the digest of the `add_new` batch that added it, or 0.
    """

    token_offsets: Array
    tokens: Array
    sketch_offsets: Array
    sketches: Array
    id_offsets: Array
    ids: Array
    entries: Array
    batch_digests: Array


ITEM_BYTES = [1 if name == "ids" else WORD_BYTES for name in Sections._fields]


def compute_section_offsets(lengths: Sequence[int]) -> list[int]:
    """Return the byte offset of each section of `lengths` items in one buffer or file, and then the total size."""
    sizes = map(operator.mul, lengths, ITEM_BYTES, strict=True)
    return [0, *itertools.accumulate(size + -size % ALIGNMENT for size in sizes)]


def view_sections(content: Array, lengths: Sequence[int], offsets: Sequence[int]) -> Sections:
    """Return views of the sections of `lengths` items that start at the byte `offsets` in `content`."""
    words = content.view(np.uint64)
    views = []
    for offset, length, item_bytes in zip(offsets, lengths, ITEM_BYTES, strict=False):
        items = content if item_bytes == 1 else words
        start = offset // item_bytes
        views.append(items[start : start + length])
    return Sections(*views)


class HashedRows(NamedTuple):
    """The keys and sketches that a schema has computed for new rows.

    Attributes:
        keys: A matrix with a row for each table and a column for each new row.
        sketches: The concatenated sketches.
        sketch_starts: The offset of each row in `sketches`.
    """

    keys: Array
    sketches: Array
    sketch_starts: Array

    @classmethod
    def from_row_count(cls, row_count: int) -> HashedRows:
        """Return no keys and no sketches for each of `row_count` rows."""
        return cls(np.empty((0, row_count), np.uint32), np.empty(0, np.uint64), np.zeros(row_count, np.int64))


@dataclass(frozen=True, eq=False)
class Segment:
    """An immutable run of rows, in memory or mapped from a file.

    Attributes:
        sections: The rows and their tables.
        tombstones: A little-endian bitmap of the deleted rows.
        deleted_count: The number of bits set in `tombstones`.
        file: The file that holds `sections`, once they are stored.
        tombstone_file: The file that holds `tombstones`, once they are stored.
        mapped_bytes: The memory mapping of all of `file`.
        views: A cache of the structures that backends derive from `sections`.
    """

    sections: Sections
    tombstones: Array
    deleted_count: int = 0
    file: StoredFile | None = None
    tombstone_file: StoredFile | None = None
    mapped_bytes: Array | None = None
    views: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_sections(cls, sections: Sections) -> Segment:
        """Return the in-memory segment of `sections`, with no deleted rows."""
        bitmap_bytes = (len(sections.batch_digests) + BITS_PER_BYTE - 1) // BITS_PER_BYTE
        return cls(sections, np.zeros(bitmap_bytes, np.uint8))

    @classmethod
    def from_records(
        cls, records: RaggedArray, ids: Ids, hashed: HashedRows, batch_digests: int | Array, engine: Engine
    ) -> Segment:
        """Build a segment in memory.

        Args:
            records: The rows, packed. The segment takes ownership of their values.
            ids: Their ids.
            hashed: Their keys and sketches.
            batch_digests: Each row's batch digest, or one digest for all.
            engine: Sorts the tables.

        Returns:
            The segment.
        """
        id_content, id_offsets, id_keys = ids.packed
        sections = Sections(
            token_offsets=_convert_starts_to_offsets(records.starts, len(records.values)),
            tokens=records.values,
            sketch_offsets=_convert_starts_to_offsets(hashed.sketch_starts, len(hashed.sketches)),
            sketches=hashed.sketches,
            id_offsets=id_offsets,
            ids=id_content[: id_offsets[-1]],
            entries=_build_entries(hashed.keys, id_keys, engine),
            batch_digests=np.full(len(records), batch_digests, np.uint64),
        )
        return cls.from_sections(sections)

    @property
    def row_count(self) -> int:
        """The number of rows, including deleted ones."""
        return len(self.sections.batch_digests)

    @property
    def live_count(self) -> int:
        """The number of rows that are not deleted."""
        return self.row_count - self.deleted_count

    @property
    def live_mask(self) -> Array:
        """For each row, whether it is not deleted."""
        return np.asarray(np.unpackbits(self.tombstones, count=self.row_count, bitorder="little") == 0)

    @functools.cached_property
    def pointer_table(self) -> Array:
        """This segment's row of `Snapshot.segment_table`, whose last column the snapshot fills."""
        arrays = (*self.sections, self.tombstones)
        return self._create_pointer_table([array.ctypes.data for array in arrays], list(map(len, arrays)))

    @property
    def is_small(self) -> bool:
        """Whether copying this segment to append one row is cheaper than starting a new segment."""
        return (
            self.file is None
            and not self.deleted_count
            and self.row_count < SMALL_SEGMENT_ROWS
            and len(self.sections.tokens) < SMALL_SEGMENT_TOKENS
        )

    def with_row(self, values: Array, ids: Ids, hashed: HashedRows, batch_digest: int) -> Segment:
        """Return a copy of this segment, which has no deleted rows, with one more row whose record is `values`."""
        id_content, id_offsets, id_keys = ids.packed
        id_bytes = id_content[: id_offsets[1]]
        keys = np.concatenate((hashed.keys[:, 0], id_keys))
        added_lengths = (1, len(values), 1, len(hashed.sketches), 1, len(id_bytes), len(keys), 1)  # by section
        lengths = list(map(operator.add, map(len, self.sections), added_lengths, strict=True))
        offsets = compute_section_offsets(lengths)
        buffer = np.empty(offsets[-1], np.uint8)
        extended = Segment.from_sections(view_sections(buffer, lengths, offsets))
        # Looking up an array's address is slow, so the cached property is filled from the buffer's one address. The
        # tombstones, which no kernel reads while no row is deleted, get length 0.
        base_address = buffer.ctypes.data
        pointer_table = extended._create_pointer_table([base_address + offset for offset in offsets], [*lengths, 0])
        vars(extended)["pointer_table"] = pointer_table
        append_row(self.pointer_table, pointer_table, values, hashed.sketches, id_bytes, keys, np.uint64(batch_digest))
        return extended

    def delete_rows(self, rows: Array) -> Segment:
        """Return this segment with tombstones for `rows`, which must be distinct and live."""
        tombstones = self.tombstones.copy()
        byte_indices, bit_indices = np.divmod(rows, BITS_PER_BYTE)
        np.bitwise_or.at(tombstones, byte_indices, (1 << bit_indices).astype(np.uint8))
        return replace(self, tombstones=tombstones, deleted_count=self.deleted_count + len(rows), tombstone_file=None)

    def _create_pointer_table(self, addresses: list[int], lengths: list[int]) -> Array:
        """Interleave the arrays' `addresses` and `lengths`, and append the row counts and a first position of 0."""
        pointers = itertools.chain(*zip(addresses, lengths, strict=True))
        return np.array([*pointers, self.row_count, self.deleted_count, 0], np.int64)


def verify_segment(segment: Segment) -> None:
    """Raise DamagedIndexError if a file of `segment` fails its checksum."""
    if segment.file is not None and segment.mapped_bytes is not None:
        verify_checksum(segment.file, segment.mapped_bytes)
    if segment.tombstone_file is not None:
        verify_checksum(segment.tombstone_file, segment.tombstones)


def _convert_starts_to_offsets(starts: Array, total_length: int) -> Array:
    """Return `starts` followed by `total_length`, as `uint64`."""
    offsets = np.empty(len(starts) + 1, np.uint64)
    offsets[:-1] = starts
    offsets[-1] = total_length
    return offsets


def _build_entries(keys: Array, id_keys: Array, engine: Engine) -> Array:
    """Return the concatenated, sorted entries of a table for each row of `keys`, and of a last one for `id_keys`."""
    row_count = len(id_keys)
    entries = np.empty((len(keys) + 1, row_count), np.uint64)
    tables_per_task = max(1, ENTRIES_PER_SORT_TASK // row_count)

    def sort_tables(first_table: int) -> None:
        tables = entries[first_table : first_table + tables_per_task]
        id_table_index = len(keys) - first_table  # beyond `tables`, except in the last task
        tables[:id_table_index] = keys[first_table : first_table + tables_per_task]
        tables[id_table_index:] = id_keys
        tables <<= ENTRY_KEY_SHIFT
        tables |= np.arange(row_count, dtype=np.uint64)
        tables.sort()

    engine.run(sort_tables, range(0, len(entries), tables_per_task))
    return entries.reshape(-1)


def _create_empty_segment() -> Segment:
    """Return a segment of no rows, in which each section of offsets holds one zero."""
    lengths = [1, 0, 1, 0, 1, 0, 0, 0]
    offsets = compute_section_offsets(lengths)
    return Segment.from_sections(view_sections(np.zeros(offsets[-1], np.uint8), lengths, offsets))


EMPTY_SEGMENT = _create_empty_segment()
