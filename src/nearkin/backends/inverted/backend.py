"""The inverted backend and its physical plan."""

from dataclasses import dataclass
from typing import Any, cast, override

import numpy as np

from nearkin.backends.base import Backend, PhysicalPlan, TopKQuery, TopKSearch
from nearkin.backends.inverted.encoder import TokenVectorEncoder
from nearkin.backends.inverted.plan import check_no_tables, create_exact_plan
from nearkin.backends.inverted.search import RangedQueries, SearchableTokenVectors, SearchParameters
from nearkin.backends.inverted.verifier import InvertedVerifier
from nearkin.options import Options
from nearkin.pipeline.costs import ENCODE_TOKEN_COST_NS
from nearkin.pipeline.encode import Encoder
from nearkin.pipeline.plan import Plan
from nearkin.pipeline.sampling import NO_SCALING, ScaleFactors
from nearkin.pipeline.top_k import ANY_OVERLAP
from nearkin.pipeline.verifier import Verifier
from nearkin.records.frequencies import DocumentFrequencies
from nearkin.records.ragged_array import RaggedArray, RecordSource
from nearkin.records.token_vectors import SortedTokenVectors
from nearkin.runtime.engine import Engine
from nearkin.segments.schema import IndexSchema
from nearkin.types import Array, Form

TOKEN_FORMS = ("texts", "sets", "weights")


@dataclass(frozen=True)
class InvertedPhysicalPlan(PhysicalPlan):
    """An exact search through the posting lists of each record's rarest tokens. It has no fitted state."""

    @override
    def create_verifier(self, records: RaggedArray, labels: Array, engine: Engine) -> Verifier:
        vectors = cast(SortedTokenVectors, records.to_sequential_layout())
        return InvertedVerifier(vectors, self.plan.threshold, self.reference_count, labels, engine)


class InvertedBackend(Backend):
    """Exact threshold and top-k search of tokens, with or without weights."""

    name = "inverted"
    is_distributable = False
    has_cost_model = False
    bytes_per_word = 16
    encode_word_cost_ns = ENCODE_TOKEN_COST_NS

    @override
    def supports_input(self, options: Options, form: Form) -> bool:
        # The vector backend also accepts a sparse matrix, but top-k search is faster on an inverted index.
        return options.metric.accepts_only_tokens or form in TOKEN_FORMS or (options.IS_RANKED and form == "sparse")

    @override
    def create_encoder(self, options: Options, engine: Engine, *, with_lengths: bool = False) -> Encoder:
        return TokenVectorEncoder(options, engine, with_lengths=with_lengths)

    @override
    def restore_records(self, arrays: tuple[Array, Array, Array], metadata: Any) -> SortedTokenVectors:
        return SortedTokenVectors(*arrays, metadata)

    @override
    def create_plan(
        self,
        records: RecordSource[Any],
        reference_count: int | None,
        labels: Array,
        options: Options,
        scale: ScaleFactors = NO_SCALING,
    ) -> InvertedPhysicalPlan:
        return InvertedPhysicalPlan(create_exact_plan(options, options.required_threshold), reference_count)

    @override
    def create_typical_plan(self, options: Options, row_count: int, dimensions: int | None) -> Plan:
        return create_exact_plan(options, options.required_threshold)

    @override
    def search_top_k(self, query: TopKQuery, options: Options, engine: Engine) -> TopKSearch:
        plan = create_exact_plan(options, options.threshold)
        parameters = SearchParameters(options.threshold or ANY_OVERLAP, top_k=query.k)
        queries = RangedQueries(cast(SortedTokenVectors, query.queries), query.starts, query.stops)
        counters = np.zeros(2, np.int64)
        searchable = SearchableTokenVectors(cast(SortedTokenVectors, query.records), engine)
        return TopKSearch(plan, searchable.search(queries, parameters, engine, counters), counters)

    @override
    def create_index_schema(self, options: Options, frequencies: DocumentFrequencies | None = None) -> IndexSchema:
        from nearkin.backends.inverted.index_schema import InvertedIndexSchema

        check_no_tables(options)
        return InvertedIndexSchema(options, frequencies)

    @override
    def from_manifest(self, options: Options, fields: dict[str, Any]) -> IndexSchema:
        return self.create_index_schema(options)  # `with_weights_file` loads the weights


BACKEND = InvertedBackend()
