"""Distributed hashing, filtering and verification.

Only bucket ids, rows and sketches are shuffled for every record. A record's value is shuffled only to verify a pair.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.backends.base import Backend
from nearkin.backends.bucket_plan import BucketPlan
from nearkin.backends.registry import create_encoder, select_backend
from nearkin.distributed.exchange import (
    Edges,
    Exchange,
    HashedRecords,
    LookupRequests,
    PartitionInput,
    RangePartitioner,
    RowValues,
    ShuffleBlock,
    ShuffleOutput,
    find_row_indices,
    join_lookups,
    partition_message,
    request_rows,
    take_message_rows,
)
from nearkin.distributed.pair_verifiers import create_pair_buckets
from nearkin.distributed.tiling import BUILD, PROBE, SELF_JOIN, BucketEntries, TileAssignments
from nearkin.kernels.common.buckets import END_OF_LIST, PROBE_ONLY_FLAG
from nearkin.options import Options
from nearkin.pipeline.buckets import group_indices_by_label
from nearkin.pipeline.verification import NO_LABELS
from nearkin.pipeline.verifier import Verifier
from nearkin.records.arrow import get_string_buffers
from nearkin.records.ragged_array import NO_ROWS, RaggedArray, RecordSource, compute_starts, sort_unique
from nearkin.runtime.local_engine import LocalEngine
from nearkin.types import Array

MAX_BUFFERED_PAIRS = 1 << 22  # a task deduplicates about this many candidate pairs before it sends them
ROW_MASK = END_OF_LIST  # the low 31 bits of a bucket entry or of a packed pair
KEY_MASK = 0xFFFFFFFF
WORD_BYTES = 8


class RecordSketches(NamedTuple):
    """Sketches, sent to the owners of their rows. The fields are those of `HashedRecords`."""

    row: Array
    size: Array
    sketch: pa.Array


class CandidatePairs(NamedTuple):
    """Pairs of a `row` and an earlier `neighbor` that have passed the filter."""

    row: Array
    neighbor: Array


@dataclass(frozen=True)
class Matcher:
    """The state of a job that is sent to every task, and the tasks that use it.

    Attributes:
        backend: The measure's backend.
        physical_plan: The hash functions and the filter.
        prototype: An empty collection of the type that `encode` returns.
        encode: Converts input values to records.
        partitioner: Assigns rows to their owners.
    """

    backend: Backend
    physical_plan: BucketPlan[Any, Any]
    prototype: RaggedArray
    encode: Callable[[pa.Array], RaggedArray]
    partitioner: RangePartitioner

    @classmethod
    def from_records(
        cls,
        records: RecordSource[RaggedArray],
        reference_count: int | None,
        options: Options,
        encode: Callable[[pa.Array], RaggedArray],
        partitioner: RangePartitioner,
    ) -> Matcher:
        """Plan the job on `records` exactly as the local engine would. `options` must have a distributable measure."""
        backend, _ = select_backend(options, "numbers")
        physical_plan = backend.create_plan(records, reference_count, NO_LABELS, options)
        assert isinstance(physical_plan, BucketPlan)
        return cls(backend, physical_plan, records.take_rows(NO_ROWS), encode, partitioner)

    def hash_batch(self, values: pa.Array) -> HashedRecords | None:
        """Hash the non-empty `values`, with their indices in the batch as `row`. Return None if there are none."""
        records = self.encode(values)
        non_empty_indices = np.flatnonzero(records.sizes)
        if not len(non_empty_indices):
            return None
        records = records[non_empty_indices]
        engine = LocalEngine(1)
        sketches = self.physical_plan.compute_sketches(records, engine)
        tables = self.physical_plan.create_tables(records, sketches, NO_LABELS, engine)
        table_entries = [table.create_entries().view(np.int64) for table in tables]
        entries = np.concatenate(table_entries)
        table_indices = np.repeat(np.arange(len(table_entries)), list(map(len, table_entries)))
        if self.physical_plan.prefixes is not None:
            # All prefix tokens form one table, in which two tokens of a row can have the same key.
            entries = sort_unique(entries & ~int(PROBE_ONLY_FLAG))
            table_indices = np.zeros(1, np.int64)
        bucket_ids = table_indices << 32 | entries >> 32 & KEY_MASK
        offsets, order = group_indices_by_label(entries & ROW_MASK, len(records))
        return HashedRecords(
            row=non_empty_indices,
            size=records.sizes,
            buckets=_pack_word_lists(offsets, bucket_ids[order]),
            sketch=_pack_word_lists(*self.physical_plan.pack_sketches(records, sketches)),
        )

    def emit_hashed_blocks(self, hashed: HashedRecords) -> Iterator[ShuffleBlock]:
        """Send each `BucketEntries` row to its bucket's partition, and each `RecordSketches` row to its owner."""
        offsets, bucket_ids = _unpack_word_lists(hashed.buckets)
        entries = BucketEntries(bucket_ids, hashed.row.repeat(np.diff(offsets)))
        yield from partition_message((bucket_ids + (bucket_ids >> 32)) % self.partitioner.partition_count, entries)
        sketches = RecordSketches(hashed.row, hashed.size, hashed.sketch.cast(pa.large_binary()))
        yield from partition_message(self.partitioner.get_partitions(hashed.row), sketches)

    def find_edges(self, exchange: Exchange, hashed: ShuffleOutput, tiles: ShuffleOutput) -> ShuffleOutput:
        """Return the `Edges` within `tiles`, the output of a `BucketTiler`. `hashed` has the `RecordSketches`."""
        # Each task gets a copy of the matcher, so drop the prefix order, which only hashing needs.
        matcher = replace(self, physical_plan=replace(self.physical_plan, prefixes=None))
        sketches = join_lookups(exchange, RecordSketches, hashed, tiles)
        candidates = exchange.run_superstep(matcher._filter_tiles, tiles.select_types(TileAssignments), sketches)
        merged = exchange.run_superstep(matcher._merge_candidates, candidates)
        values = exchange.fetch_values(merged.select_types(LookupRequests))
        return exchange.run_superstep(matcher._verify_candidates, merged.select_types(CandidatePairs), values)

    def _filter_tiles(self, partition: PartitionInput) -> Iterator[ShuffleBlock]:
        """Send as `CandidatePairs` the pairs in the partition's tiles that pass the filter and share no leader."""
        all_assignments = partition.read(TileAssignments)
        sketches = partition.read(RecordSketches)
        buffered: list[CandidatePairs] = []
        for roles in ([SELF_JOIN], [BUILD, PROBE]):
            assignments = take_message_rows(all_assignments, np.isin(all_assignments.role, roles))
            if not len(assignments.row):
                continue
            order = np.lexsort((assignments.row, assignments.tile, assignments.role))
            assignments = take_message_rows(assignments, order)
            verifier = self._create_tile_verifier(assignments, sketches)
            for matches in verifier.find_pairs(verifier.active_rows):
                matches = matches.take(assignments.leader[matches.rows] != assignments.leader[matches.neighbors])
                rows = assignments.row[matches.rows]
                neighbors = assignments.row[matches.neighbors]
                buffered.append(CandidatePairs(np.maximum(rows, neighbors), np.minimum(rows, neighbors)))
                if sum(len(pairs.row) for pairs in buffered) > MAX_BUFFERED_PAIRS:
                    yield from self._send_distinct_pairs(buffered)
                    buffered = []
        yield from self._send_distinct_pairs(buffered)

    def _create_tile_verifier(self, assignments: TileAssignments, sketches: RecordSketches) -> Verifier:
        """Return a verifier whose matches are the pairs of `assignments` that share a tile and pass the filter."""
        reference_count = int(np.count_nonzero(assignments.role == BUILD)) or None
        tile_indices = np.unique(assignments.tile, return_inverse=True)[1]
        sketch_indices = find_row_indices(assignments.row, sketches.row)
        words = _unpack_word_lists(sketches.sketch)[1].view(np.uint64)
        packed = replace(self.prototype, values=words, starts=compute_starts(sketches.size), sizes=sketches.size)
        physical_plan = replace(self.physical_plan, reference_count=reference_count)
        return physical_plan.create_tile_verifier(packed, sketch_indices, tile_indices, LocalEngine(1))

    def _send_distinct_pairs(self, batches: list[CandidatePairs]) -> Iterator[ShuffleBlock]:
        """Send each distinct pair in `batches` to the owner of its later row."""
        rows, index_pairs = _renumber_distinct_pairs(PartitionInput(0, batches).read(CandidatePairs))
        pairs = CandidatePairs(rows[index_pairs.row], rows[index_pairs.neighbor])
        return partition_message(self.partitioner.get_partitions(pairs.row), pairs)

    def _merge_candidates(self, partition: PartitionInput) -> Iterator[ShuffleBlock]:
        """Deduplicate the partition's `CandidatePairs`, and request the values of their rows."""
        candidates = partition.read(CandidatePairs)
        yield from self._send_distinct_pairs([candidates])
        yield from request_rows(self.partitioner, np.concatenate(candidates), partition.partition_id)

    def _verify_candidates(self, partition: PartitionInput) -> Iterator[ShuffleBlock]:
        """Score the partition's `CandidatePairs` from its `RowValues`, and send the matches as `Edges`."""
        rows, index_pairs = _renumber_distinct_pairs(partition.read(CandidatePairs))
        values = partition.read(RowValues)
        records = self.encode(values.value)[find_row_indices(rows, values.row)]
        buckets = create_pair_buckets(index_pairs.row, index_pairs.neighbor, len(records))
        threshold = self.physical_plan.plan.threshold
        verifier = self.backend.create_unfiltered_verifier(records, threshold, buckets, LocalEngine(1))
        for matches in verifier.find_pairs(verifier.active_rows):
            edges = Edges(rows[matches.rows], rows[matches.neighbors], matches.scores)
            yield from partition_message(self.partitioner.get_partitions(edges.row), edges)


def encode_values(options: Options, values: pa.Array) -> RaggedArray:
    """Encode `values` as sets or vectors. `options.measure` must be resolved."""
    encoder, _, _ = create_encoder(options, "numbers", LocalEngine(1))
    encoder.add_rows(values)
    return encoder.finalize().records


def _pack_word_lists(offsets: Array, words: Array) -> pa.Array:
    """Return lists of 64-bit `words` as a binary array. Spark copies bytes in bulk, but a list element by element."""
    buffers = [None, pa.py_buffer(WORD_BYTES * offsets), pa.py_buffer(words)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers).cast(pa.binary())


def _unpack_word_lists(packed: pa.Array) -> tuple[Array, Array]:
    """Return the offsets and the words of a result of `_pack_word_lists`."""
    content, byte_offsets = get_string_buffers(packed)
    return byte_offsets // WORD_BYTES, content[byte_offsets[0] : byte_offsets[-1]].view(np.int64)


def _renumber_distinct_pairs(candidates: CandidatePairs) -> tuple[Array, CandidatePairs]:
    """Return the sorted distinct rows of `candidates`, and the distinct pairs as indices into those."""
    pair_count = len(candidates.row)
    rows, indices = np.unique(np.concatenate(candidates), return_inverse=True)
    packed_pairs = sort_unique(indices[:pair_count] << 32 | indices[pair_count:])
    return rows, CandidatePairs(packed_pairs >> 32, packed_pairs & ROW_MASK)
