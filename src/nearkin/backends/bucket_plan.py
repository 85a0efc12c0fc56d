"""Plans whose candidates are the records that share a bucket. Only these can run on a cluster."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import cast, override

import numpy as np

from nearkin.backends.base import PhysicalPlan
from nearkin.kernels.minhash.parity_sketches import ParitySketches
from nearkin.kernels.vector.code_filter import HammingFilter
from nearkin.pipeline.buckets import (
    Buckets,
    BucketTable,
    PrefixOrder,
    build_buckets,
    create_prefix_tables,
    load_or_build_buckets,
    pack_table_entries,
)
from nearkin.pipeline.prefilter import Prefilter
from nearkin.pipeline.verification import CandidateVerifier
from nearkin.pipeline.verifier import CandidateGenerator, Verifier
from nearkin.records.ragged_array import RaggedArray
from nearkin.records.vectors import make_placeholder_records
from nearkin.runtime.engine import Engine
from nearkin.types import Array


@dataclass(frozen=True)
class BucketPlan[Records: RaggedArray, SketchType: (ParitySketches, HammingFilter)](PhysicalPlan):
    """Hashes each record into buckets, filters each bucket's pairs by their sketches, and verifies the rest.

    Attributes:
        prefixes: The order of tokens, if the buckets are those of prefix filtering.
    """

    prefixes: PrefixOrder | None = None

    @abstractmethod
    def compute_sketches(self, records: Records, engine: Engine) -> SketchType:
        """Return the sketches by which pairs of `records` are filtered."""

    @abstractmethod
    def pack_sketches(self, records: Records, sketches: SketchType) -> tuple[Array, Array]:
        """Serialize the `sketches` of `records` for `create_tile_verifier`. Return the row offsets and the words."""

    @abstractmethod
    def create_tile_verifier(self, packed: Records, indices: Array, tiles: Array, engine: Engine) -> Verifier:
        """Return a verifier whose matches are the pairs in each tile that pass the filter.

        Args:
            packed: The words from `pack_sketches`, with the sizes and the metadata of the records themselves.
            indices: For each row of the verifier, its index in `packed`.
            tiles: For each row of the verifier, its tile.
            engine: Runs the tasks.
        """

    @abstractmethod
    def _create_hash_tables(
        self, records: Records, sketches: SketchType, labels: Array, engine: Engine
    ) -> Iterable[BucketTable]:
        """Return the tables of a plan whose method is "tables"."""

    def _create_scan(
        self, records: Records, sketches: SketchType, buckets: Buckets, labels: Array, engine: Engine
    ) -> CandidateGenerator | None:
        """Return the scan that generates candidates during verification, or None if `buckets` lists them."""
        return None

    def create_tables(
        self, records: Records, sketches: SketchType, labels: Array, engine: Engine
    ) -> Iterable[BucketTable]:
        """Return the tables whose equal keys make the buckets. A scan has one table, with a bucket for each label."""
        if self.prefixes is not None:
            return create_prefix_tables(records, self.prefixes, engine)
        if self.plan.method == "tables":
            return self._create_hash_tables(records, sketches, labels, engine)
        keys = labels.astype(np.uint32) if len(labels) else np.zeros(len(records), np.uint32)
        return [BucketTable(partial(pack_table_entries, keys))]

    @override
    def create_verifier(self, records: RaggedArray, labels: Array, engine: Engine) -> CandidateVerifier:
        sequential = cast(Records, records.to_sequential_layout())
        sketches = self.compute_sketches(sequential, engine)
        create_tables = partial(self.create_tables, sequential, sketches, labels, engine)
        buckets = load_or_build_buckets(create_tables, len(sequential), self.reference_count, engine)
        scan = self._create_scan(sequential, sketches, buckets, labels, engine)
        return CandidateVerifier(sequential, self.plan.threshold, sketches, buckets, engine, labels, scan)

    def _create_filter_verifier(
        self, sketches: SketchType, prefilter: Prefilter, tiles: Array, engine: Engine
    ) -> CandidateVerifier:
        """Return a verifier that accepts every pair in a tile whose `sketches` pass the filter."""
        table = BucketTable(partial(pack_table_entries, tiles.astype(np.uint32)), prefilter)
        buckets = build_buckets([table], len(tiles), self.reference_count, engine)
        return CandidateVerifier(make_placeholder_records(len(tiles)), 0, sketches, buckets, engine)
