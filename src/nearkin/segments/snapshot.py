"""An immutable state of an index. A query needs no lock, because a writer creates a new snapshot.

A row's *position* is its index across all the segments, counting deleted rows.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearkin.errors import DamagedIndexError, DataError, DataTypeError
from nearkin.kernels.index.segments import ABSENT, DAMAGED, FIRST_POSITION, find_ids, gather_ids
from nearkin.pipeline.encode import MAX_ROWS
from nearkin.pipeline.output_capacity import retry_until_fits
from nearkin.records.ragged_array import sort_unique
from nearkin.records.vectors import VectorSchema
from nearkin.runtime.engine import Engine
from nearkin.segments.batch import NewRows
from nearkin.segments.ids import INTEGER_ID_BYTES, Ids, IdType, decode_ids
from nearkin.segments.merging import find_merge_start, merge_segments
from nearkin.segments.schema import IndexSchema
from nearkin.segments.segment import EMPTY_SEGMENT, HashedRows, Sections, Segment
from nearkin.types import Array

TYPICAL_STRING_ID_BYTES = 64  # the initial buffer size for each id that is read


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The schema and the rows of an index at one time.

    Attributes:
        schema: The options, the record encoding and the hash functions.
        segments: The rows, in insertion order.
        is_text: Whether the rows are texts, or None until a row has determined that.
        id_type: The type of the ids, or None until a row has been added.
        next_id: The next auto-increment id, which exceeds every integer id that the index has ever held.
    """

    schema: IndexSchema
    segments: tuple[Segment, ...] = ()
    is_text: bool | None = None
    id_type: IdType | None = None
    next_id: int = 0

    @functools.cached_property
    def segment_offsets(self) -> list[int]:
        """The position of each segment's first row, and then the number of positions."""
        return [0, *itertools.accumulate(segment.row_count for segment in self.segments)]

    @functools.cached_property
    def segment_table(self) -> Array:
        """The segments as the kernels read them: a row of array addresses, lengths and counts for each."""
        pointer_tables = [segment.pointer_table for segment in self.segments]
        table = np.array(pointer_tables, np.int64).reshape(-1, FIRST_POSITION + 1)
        table[:, FIRST_POSITION] = self.segment_offsets[:-1]
        return table

    @property
    def vector_schema(self) -> VectorSchema | None:
        """The element type and dimensions of the rows, if they are vectors or codes."""
        return self.schema.vector_schema

    def __len__(self) -> int:
        return sum(segment.live_count for segment in self.segments)

    def find_positions(self, ids: Ids) -> Array:
        """Return the position of the live row that has each of `ids`, or ABSENT."""
        if ids.id_type != self.id_type:
            return np.full(len(ids), ABSENT)
        positions = np.empty(len(ids), np.int64)
        if find_ids(self.segment_table, *ids.packed, positions) == DAMAGED:
            raise DamagedIndexError()
        return positions

    def get_ids(self, positions: Array) -> Array:
        """Return the ids of the rows at `positions`."""
        id_count = len(positions)
        if not id_count:
            return np.empty(0, object if self.id_type == "str" else np.int64)
        id_bytes = TYPICAL_STRING_ID_BYTES if self.id_type == "str" else INTEGER_ID_BYTES
        ends = np.empty(id_count, np.int64)
        content = retry_until_fits(_gather_id_bytes, id_bytes * id_count, self.segment_table, positions, ends)
        return decode_ids(self.id_type, content, ends)

    def get_live_ids(self) -> Ids:
        """Return the ids of all the live rows, in insertion order."""
        return Ids(self.id_type, self.get_ids(self.get_live_positions(len(self))))

    def get_batch_digests(self, positions: Array) -> Array:
        """Return the digest of the `add_new` batch of each row at `positions`, or 0 for a row from `add`."""
        return self._gather_values(positions, lambda sections, rows: sections.batch_digests[rows])

    def get_record_sizes(self, positions: Array) -> Array:
        """Return the size, in 64-bit words, of each record at `positions`."""
        return self._gather_values(
            positions, lambda sections, rows: sections.token_offsets[rows + 1] - sections.token_offsets[rows]
        )

    def get_live_positions(self, count: int) -> Array:
        """Return the positions of the first `count` live rows."""
        chunks = [np.empty(0, np.int64)]
        for segment, first_position in zip(self.segments, self.segment_offsets, strict=False):
            if sum(map(len, chunks)) < count:
                chunks.append(first_position + np.flatnonzero(segment.live_mask)[:count])
        return np.concatenate(chunks)[:count]

    def check_id_type(self, id_type: IdType | None) -> None:
        """Raise DataTypeError if `id_type` conflicts with the type of the stored ids."""
        if id_type is not None and self.id_type is not None and id_type != self.id_type:
            raise DataTypeError(
                f"This index has ids of type {self.id_type}, and these are {id_type}. Pass ids of one type."
            )

    def append_rows(self, new_rows: NewRows, engine: Engine) -> Snapshot:
        """Hash `new_rows` under the schema, and return a snapshot that also holds them."""
        return self.schema.build_segment(self, new_rows, engine) if len(new_rows.batch) else self

    def with_rows(self, new_rows: NewRows, hashed: HashedRows, engine: Engine) -> Snapshot:
        """Return a snapshot that also holds `new_rows`, which are packed and have the keys and sketches `hashed`."""
        batch, ids, digests = new_rows
        extends_last = False
        if len(batch) == 1 and isinstance(digests, int):
            extends_last = bool(self.segments) and self.segments[-1].is_small
            base = self.segments[-1] if extends_last else EMPTY_SEGMENT
            segment = base.with_row(batch.records.values, ids, hashed, digests)
        else:
            segment = Segment.from_records(batch.records, ids, hashed, digests, engine)
        added = Snapshot(self.schema, (segment,), batch.is_text, ids.id_type, ids.next_id)
        return self.with_segments(added, replaces_last=extends_last)

    def with_segments(self, added: Snapshot, *, replaces_last: bool = False) -> Snapshot:
        """Append the segments of `added`, and merge those in memory as the merge policy requires.

        Args:
            added: A snapshot with the same schema.
            replaces_last: Whether `added` holds an extended copy of the last segment, which it replaces.

        Returns:
            The snapshot with the rows of both.

        Raises:
            DataError: It would have more than MAX_ROWS positions.
        """
        if self.segment_offsets[-1] + sum(segment.row_count for segment in added.segments) > MAX_ROWS:
            raise DataError(f"An index holds at most {MAX_ROWS:,} rows, counting removed ones until it is compacted.")
        if replaces_last:
            segments = self.segments[:-1] + added.segments
        else:
            segments = _merge_unstored_segments(self.segments + added.segments)
        is_text = added.is_text if self.is_text is None else self.is_text
        return Snapshot(self.schema, segments, is_text, self.id_type or added.id_type, max(self.next_id, added.next_id))

    def delete_rows(self, positions: Array) -> Snapshot:
        """Return a snapshot without the rows at `positions`, which must be live."""
        segments = []
        for segment, (_, rows) in zip(self.segments, self._split_by_segment(sort_unique(positions)), strict=True):
            remaining = segment.delete_rows(rows) if len(rows) else segment
            if not remaining.live_count:
                continue
            if remaining.file is None and remaining.deleted_count > remaining.live_count:
                remaining = merge_segments([remaining])  # frees the memory of the deleted rows
            segments.append(remaining)
        return replace(self, segments=tuple(segments))

    def get_info(self) -> dict[str, Any]:
        """Return the counts, types and sizes that `Index.info` reports."""
        table_bytes = 0
        total_bytes = 0
        for segment in self.segments:
            sections = segment.sections
            table_bytes += sections.entries.nbytes + sections.sketches.nbytes + sections.sketch_offsets.nbytes
            total_bytes += sum(array.nbytes for array in sections)
        return {
            "rows": len(self),
            "removed_rows": self.segment_offsets[-1] - len(self),
            "segments": len(self.segments),
            "records": self._describe_records(),
            "ids": self.id_type,
            "table_bytes": table_bytes,
            "record_bytes": total_bytes - table_bytes,
        }

    def _describe_records(self) -> str | None:
        """Return the type of the rows in words, or None if no row has determined it."""
        if self.is_text is None:
            return None
        vector_schema = self.vector_schema
        if vector_schema is None:
            return "texts" if self.is_text else "sets"
        if vector_schema.metric.accepts_codes:
            return f"codes of {vector_schema.dimensions} bits"
        return f"{vector_schema.element_type} vectors of {vector_schema.dimensions:,} dimensions"

    def _split_by_segment(self, positions: Array) -> Iterator[tuple[Array, Array]]:
        """Yield, for each segment, a mask of the `positions` that are in it, and their row indices within it."""
        for start, stop in itertools.pairwise(self.segment_offsets):
            mask = (start <= positions) & (positions < stop)
            yield mask, positions[mask] - start

    def _gather_values(self, positions: Array, read_values: Callable[[Sections, Array], Array]) -> Array:
        """Return a value for each of `positions`, by calling `read_values(sections, rows)` on each segment."""
        values = np.empty(len(positions), np.uint64)
        for segment, (mask, rows) in zip(self.segments, self._split_by_segment(positions), strict=True):
            values[mask] = read_values(segment.sections, rows)
        return values


def _merge_unstored_segments(segments: tuple[Segment, ...]) -> tuple[Segment, ...]:
    """Apply the merge policy to the `segments` after the last stored one. Only a commit merges stored segments."""
    stored_count = max((index + 1 for index, segment in enumerate(segments) if segment.file), default=0)
    merge_start = stored_count + find_merge_start([segment.live_count for segment in segments[stored_count:]])
    if merge_start == len(segments):
        return segments
    return (*segments[:merge_start], merge_segments(segments[merge_start:]))


def _gather_id_bytes(capacity: int, segment_table: Array, positions: Array, ends: Array) -> tuple[Array, int]:
    """Return up to `capacity` bytes of the ids at `positions`, and their full size. `ends` gets their end offsets."""
    content = np.empty(capacity, np.uint8)
    size = gather_ids(segment_table, positions.astype(np.int32, copy=False), content, ends)
    if size == DAMAGED:
        raise DamagedIndexError()
    return content[:size], size
