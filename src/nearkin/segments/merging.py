"""Merging adjacent segments into one that has only their live rows, in the same order.

A *live mask* says which rows of a segment are not deleted. It is None for a segment with no deleted rows.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from nearkin.kernels.common.buckets import END_OF_LIST
from nearkin.records.ragged_array import split_by_cost
from nearkin.segments.segment import Sections, Segment
from nearkin.types import Array

FAN_IN = 4  # the minimum number of segments in a merge
MERGE_CHUNK_ITEMS = 1 << 22  # array elements that are processed at a time, so that a merge to disk needs little memory


def find_merge_start(row_counts: Sequence[int]) -> int:
    """Apply the size-tiered merge policy to segments of `row_counts` rows, oldest first.

    A segment is merged once those after it hold three times its rows. A row is therefore copied about log4(n) times,
    and there are about as many tiers of at most three segments.

    Returns:
        The index from which all segments should be merged, or `len(row_counts)` if none should.
    """
    merge_start = len(row_counts)
    newer_row_count = 0
    for index in reversed(range(len(row_counts))):
        if len(row_counts) - index >= FAN_IN and newer_row_count >= (FAN_IN - 1) * row_counts[index]:
            merge_start = index
        newer_row_count += row_counts[index]
    return merge_start


def stream_merged_sections(segments: Sequence[Segment]) -> list[Iterator[Array]]:
    """Return, for each field of `Sections` in order, the chunks of that section in the merge of `segments`."""
    live_masks = [segment.live_mask if segment.deleted_count else None for segment in segments]
    sections = [segment.sections for segment in segments]
    token_offsets = [section.token_offsets for section in sections]
    sketch_offsets = [section.sketch_offsets for section in sections]
    id_offsets = [section.id_offsets for section in sections]
    return [
        _merge_offsets(token_offsets, live_masks),
        _merge_values(token_offsets, [section.tokens for section in sections], live_masks),
        _merge_offsets(sketch_offsets, live_masks),
        _merge_values(sketch_offsets, [section.sketches for section in sections], live_masks),
        _merge_offsets(id_offsets, live_masks),
        _merge_values(id_offsets, [section.ids for section in sections], live_masks),
        _merge_entries(segments, live_masks),
        _merge_row_values([section.batch_digests for section in sections], live_masks),
    ]


def merge_segments(segments: Sequence[Segment]) -> Segment:
    """Merge `segments` into one segment in memory."""
    arrays = [np.concatenate(list(chunks)) for chunks in stream_merged_sections(segments)]
    return Segment.from_sections(Sections(*arrays))


def _merge_offsets(offset_arrays: list[Array], live_masks: list[Array | None]) -> Iterator[Array]:
    """Yield the offsets of a merged ragged section, given each segment's offsets in `offset_arrays`."""
    last_offset = np.zeros(1, np.uint64)
    yield last_offset
    for offsets, live_mask in zip(offset_arrays, live_masks, strict=True):
        ends = offsets[1:] if live_mask is None else np.cumsum(np.diff(offsets)[live_mask])
        ends = ends + last_offset
        if len(ends):
            last_offset = ends[-1:]
        yield ends


def _merge_values(
    offset_arrays: list[Array], value_arrays: list[Array], live_masks: list[Array | None]
) -> Iterator[Array]:
    """Yield the live rows' values of a ragged section, given each segment's offsets and values."""
    for offsets, values, live_mask in zip(offset_arrays, value_arrays, live_masks, strict=True):
        if live_mask is None:
            for start in range(0, len(values) or 1, MERGE_CHUNK_ITEMS):  # even an empty section yields a chunk
                yield values[start : start + MERGE_CHUNK_ITEMS]
            continue
        lengths = np.diff(offsets).astype(np.int64)
        for row_slice in split_by_cost(lengths + 1, MERGE_CHUNK_ITEMS):
            chunk = values[offsets[row_slice.start] : offsets[row_slice.stop]]
            yield chunk[np.repeat(live_mask[row_slice], lengths[row_slice])]


def _merge_row_values(value_arrays: list[Array], live_masks: list[Array | None]) -> Iterator[Array]:
    """Yield the live rows' elements of each of `value_arrays`, which have one element for each row."""
    for values, live_mask in zip(value_arrays, live_masks, strict=True):
        yield values if live_mask is None else values[live_mask]


def _merge_entries(segments: Sequence[Segment], live_masks: list[Array | None]) -> Iterator[Array]:
    """Yield the sorted entries of the merged tables of `segments`, a few tables at a time, with rows renumbered."""
    row_offsets = [0, *itertools.accumulate(segment.live_count for segment in segments)]
    row_count = row_offsets[-1]
    segment_tables = [segment.sections.entries.reshape(-1, segment.row_count) for segment in segments]
    # For each live row, the number of deleted rows before it in its segment.
    row_shifts = [None if mask is None else np.cumsum(~mask, dtype=np.uint64) for mask in live_masks]
    table_count = len(segment_tables[0])
    tables_per_chunk = max(1, MERGE_CHUNK_ITEMS // max(row_count, 1))
    for first_table in range(0, table_count, tables_per_chunk):
        merged = np.empty((min(tables_per_chunk, table_count - first_table), row_count), np.uint64)
        sources = zip(segment_tables, live_masks, row_shifts, itertools.pairwise(row_offsets), strict=True)
        for tables, live_mask, shifts, (start, stop) in sources:
            entries = tables[first_table : first_table + tables_per_chunk]
            if live_mask is not None and shifts is not None:
                # END_OF_LIST is also the mask of an entry's row index.
                entries = entries[live_mask[entries & END_OF_LIST]].reshape(len(merged), stop - start)
                entries -= shifts[entries & END_OF_LIST]
            np.add(entries, start, out=merged[:, start:stop])
        if len(segments) > 1:
            merged.sort()
        yield merged.reshape(-1)
