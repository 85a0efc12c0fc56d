"""The physical plan of a batch job on vectors or codes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import override

import numpy as np

from nearkin.backends.bucket_plan import BucketPlan
from nearkin.backends.vector.masks import create_block_masks, create_sampled_masks
from nearkin.backends.vector.plan import VectorPlan
from nearkin.backends.vector.scan import BitSlicedScan, DenseScan
from nearkin.backends.vector.sketcher import Sketcher, sketch_vectors
from nearkin.kernels.jit.intrinsics import TILE_LANES
from nearkin.kernels.vector.code_filter import HammingFilter, compute_masked_entries
from nearkin.kernels.vector.panels import AffineTransform
from nearkin.pipeline.buckets import Buckets, BucketTable
from nearkin.pipeline.prefilter import NO_FILTER, Prefilter
from nearkin.pipeline.verifier import CandidateGenerator, Verifier
from nearkin.records.ragged_array import compute_offsets
from nearkin.records.vectors import BITS, Vectors
from nearkin.runtime.engine import Engine
from nearkin.types import Array

MAX_PREFILTER_CANDIDATES = 128  # per row. A pair of codes is listed only in the first table where it collides.


@dataclass(frozen=True, kw_only=True)
class VectorPhysicalPlan(BucketPlan[Vectors, HammingFilter]):
    """A plan whose buckets come from sketch bits or from prefix filtering, or that scans one bucket per label.

    Attributes:
        plan: The parameters that the planner chose.
        transform: Centres and scales the rows before they are projected or quantised.
    """

    plan: VectorPlan
    transform: AffineTransform

    @override
    def compute_sketches(self, records: Vectors, engine: Engine) -> HammingFilter:
        return _create_hamming_filter(records, self.plan, self.transform, engine)

    @override
    def pack_sketches(self, records: Vectors, sketches: HammingFilter) -> tuple[Array, Array]:
        if self._is_exact_scan(records):
            return compute_offsets(records.sizes), records.copy_packed().values
        return np.arange(len(records) + 1) * sketches.width, sketches.words

    @override
    def create_tile_verifier(self, packed: Vectors, indices: Array, tiles: Array, engine: Engine) -> Verifier:
        if self._is_exact_scan(packed):
            return self.create_verifier(packed[indices], tiles, engine)
        words = packed.values.reshape(len(packed), -1)[indices].reshape(-1)
        words.flags.writeable = False
        sketches = self.compute_sketches(packed[:0], engine)._replace(words=words)
        return self._create_filter_verifier(sketches, _create_prefilter(sketches), tiles, engine)

    @override
    def _create_hash_tables(
        self, records: Vectors, sketches: HammingFilter, labels: Array, engine: Engine
    ) -> Iterable[BucketTable]:
        return _iterate_masked_tables(sketches, self.plan, len(records), labels, engine)

    @override
    def _create_scan(
        self, records: Vectors, sketches: HammingFilter, buckets: Buckets, labels: Array, engine: Engine
    ) -> CandidateGenerator | None:
        if self.plan.method not in ("scan", "sketches") or not len(buckets.postings):
            return None
        if sketches.width:
            bit_count = int(self.plan.filter_bits) or records.schema.dimensions
            return BitSlicedScan(sketches, bit_count, buckets, labels, engine)
        min_score = self.plan.metric.to_internal_scores(self.plan.threshold)
        return DenseScan(records, min_score, self.transform, buckets, labels, engine)

    def _is_exact_scan(self, records: Vectors) -> bool:
        """Return whether the plan has no sketches, so that a tile needs the vectors themselves."""
        return records.schema.element_type != BITS and not self.plan.filter_bits


def _create_prefilter(sketches: HammingFilter) -> Prefilter:
    """Return the prefilter that applies `sketches` to every bucket with a pair."""
    return Prefilter(
        sketches=sketches,
        min_bucket_size=2,
        max_candidates=MAX_PREFILTER_CANDIDATES,
        count_tile_words=lambda member_count: (member_count + TILE_LANES) * (sketches.width + 1),
    )


def _create_hamming_filter(
    vectors: Vectors, plan: VectorPlan, transform: AffineTransform, engine: Engine
) -> HammingFilter:
    """Return the filter that `plan` applies to pairs of `vectors`. Binary codes serve as their own sketches."""
    vector_schema = vectors.schema
    if vector_schema.element_type == BITS:
        return NO_FILTER._replace(
            words=vectors.copy_packed().values,
            width=vector_schema.row_words,
            max_hamming_distance=min(int(plan.threshold), vector_schema.dimensions),
        )
    if plan.family is None:
        return NO_FILTER
    center = transform.center if plan.width else np.zeros_like(transform.center)
    sketcher = Sketcher(vector_schema, int(plan.filter_bits), plan.width, center, plan.seed)
    sketches, _ = sketch_vectors(vectors, sketcher, engine)
    sketches.flags.writeable = False
    return NO_FILTER._replace(words=sketches.reshape(-1), width=sketches.shape[1], max_hamming_distance=plan.cut)


def _iterate_masked_tables(
    sketches: HammingFilter, plan: VectorPlan, row_count: int, labels: Array, engine: Engine
) -> Iterator[BucketTable]:
    """Yield the hash tables of `plan`. A row's key is its label and the bits of its sketch that a mask selects."""
    bit_count = int(plan.filter_bits)
    advance_progress = engine.start_progress("Comparing", plan.tables)
    if plan.family == "blocks":
        masks = create_block_masks(bit_count, plan.blocks, plan.cut, plan.seed)
    else:
        masks = create_sampled_masks(bit_count, plan.tables, plan.key_length, plan.seed)
    if not row_count:
        return

    def create_entries(mask: Array) -> Array:
        entries = np.empty(row_count, np.uint64)
        compute_masked_entries(sketches.words, mask, labels, entries)
        return entries

    for table_index, mask in enumerate(masks):
        table_filter = sketches._replace(earlier_key_masks=masks[:table_index].reshape(-1))
        yield BucketTable(partial(create_entries, mask), _create_prefilter(table_filter))
        advance_progress(1)
