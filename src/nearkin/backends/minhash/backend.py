"""The MinHash backend and its physical plan."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, cast, override

from nearkin.backends.base import Backend, TopKQuery
from nearkin.backends.bucket_plan import BucketPlan
from nearkin.backends.minhash.planner import choose_plan
from nearkin.backends.minhash.prefixes import JaccardPrefixOrder
from nearkin.backends.minhash.profile import SetProfile
from nearkin.backends.minhash.sketches import compute_parity_sketches, create_prefilter, unpack_sketches
from nearkin.backends.minhash.tables import create_minhash_tables
from nearkin.kernels.common.sets import salt_sets
from nearkin.kernels.minhash.parity_sketches import ParitySketches, locate_widest_sketches
from nearkin.options import Options
from nearkin.pipeline.buckets import Buckets, BucketTable
from nearkin.pipeline.costs import ENCODE_TOKEN_COST_NS
from nearkin.pipeline.encode import Encoder, TokenEncoder
from nearkin.pipeline.plan import Plan
from nearkin.pipeline.sampling import NO_SCALING, ScaleFactors
from nearkin.pipeline.verification import NO_LABELS, CandidateVerifier
from nearkin.pipeline.verifier import Verifier
from nearkin.records.frequencies import DocumentFrequencies
from nearkin.records.ragged_array import RaggedArray, RecordSource, compute_offsets
from nearkin.records.sets import TokenSets
from nearkin.runtime.engine import Engine
from nearkin.segments.schema import IndexSchema
from nearkin.types import Array, Form


@dataclass(frozen=True)
class MinHashPlan(BucketPlan[TokenSets, ParitySketches]):
    """Buckets from MinHash tables or prefixes, filtered by parity sketches."""

    @override
    def compute_sketches(self, records: TokenSets, engine: Engine) -> ParitySketches:
        return compute_parity_sketches(records, self.plan.threshold, self.plan.filter_bits, engine)

    @override
    def pack_sketches(self, records: TokenSets, sketches: ParitySketches) -> tuple[Array, Array]:
        # The narrower sketches of a set can be folded from its widest one.
        widest = TokenSets(sketches.words, *locate_widest_sketches(sketches))
        return compute_offsets(widest.sizes), widest.copy_packed().values

    @override
    def create_tile_verifier(self, packed: TokenSets, indices: Array, tiles: Array, engine: Engine) -> Verifier:
        prototype = self.compute_sketches(packed[:0], engine)
        sketches = unpack_sketches(packed.values, packed.sizes, prototype)
        sketches = sketches._replace(headers=sketches.headers[indices])
        return self._create_filter_verifier(sketches, create_prefilter(sketches), tiles, engine)

    @override
    def _create_hash_tables(
        self, records: TokenSets, sketches: ParitySketches, labels: Array, engine: Engine
    ) -> Iterable[BucketTable]:
        return create_minhash_tables(records, self.plan, sketches, engine)


class MinHashBackend(Backend):
    """Threshold search of sets by Jaccard similarity."""

    name = "minhash"
    is_distributable = True
    has_cost_model = True
    bytes_per_word = 8
    encode_word_cost_ns = ENCODE_TOKEN_COST_NS

    @override
    def supports_input(self, options: Options, form: Form) -> bool:
        # A top-k job has no threshold to plan tables for, unless the user fixes their shape.
        return not options.IS_RANKED or options.tables is not None

    @override
    def create_encoder(self, options: Options, engine: Engine, *, with_lengths: bool = False) -> Encoder:
        return TokenEncoder(options, engine, with_lengths=with_lengths)

    @override
    def restore_records(self, arrays: tuple[Array, Array, Array], metadata: Any) -> TokenSets:
        return TokenSets(*arrays)

    @override
    def create_plan(
        self,
        records: RecordSource[Any],
        reference_count: int | None,
        labels: Array,
        options: Options,
        scale: ScaleFactors = NO_SCALING,
    ) -> MinHashPlan:
        fit_prefix_order = cache(partial(JaccardPrefixOrder.fit, records, options.required_threshold, options.seed))
        profile = SetProfile.from_sets(records, reference_count, fit_prefix_order, options.seed, scale)
        plan = choose_plan(profile, options)
        return MinHashPlan(plan, reference_count, fit_prefix_order() if plan.method == "prefixes" else None)

    @override
    def create_typical_plan(self, options: Options, row_count: int, dimensions: int | None) -> Plan:
        return choose_plan(SetProfile.from_row_count(row_count), options)

    @override
    def search_top_k(self, query: TopKQuery, options: Options, engine: Engine) -> None:
        return None

    @override
    def create_index_schema(self, options: Options, frequencies: DocumentFrequencies | None = None) -> IndexSchema:
        from nearkin.backends.minhash.index_schema import MinHashIndexSchema

        return MinHashIndexSchema.from_options(options)

    @override
    def from_manifest(self, options: Options, fields: dict[str, Any]) -> IndexSchema:
        from nearkin.backends.minhash.index_schema import MinHashIndexSchema

        return MinHashIndexSchema.from_manifest(options, fields["hashing"])

    @override
    def apply_labels(self, records: RaggedArray, labels: Array, engine: Engine) -> Array:
        # Each label salts its rows' tokens in place, so rows with different labels share no token.
        engine.run(lambda chunk: salt_sets(*records[chunk].arrays, labels[chunk]), records.split_chunks())
        return NO_LABELS

    @override
    def create_unfiltered_verifier(
        self, records: RaggedArray, threshold: float, buckets: Buckets, engine: Engine
    ) -> CandidateVerifier:
        size_filter = compute_parity_sketches(cast(TokenSets, records), threshold, 0, engine)
        return CandidateVerifier(records, threshold, size_filter, buckets, engine)

    @override
    def create_equality_verifier(
        self, records: RaggedArray, labels: Array, buckets: Buckets, engine: Engine
    ) -> CandidateVerifier:
        # Equal sets can list their tokens in different orders, so their words cannot be compared.
        return self.create_unfiltered_verifier(records, records.metric.perfect_score, buckets, engine)


BACKEND = MinHashBackend()
