"""The vector backend."""

from functools import cache, partial
from typing import Any, override

import numpy as np

from nearkin.backends.base import Backend, TopKQuery, TopKSearch
from nearkin.backends.vector.encoder import VectorEncoder
from nearkin.backends.vector.physical_plan import VectorPhysicalPlan
from nearkin.backends.vector.planner import choose_vector_plan
from nearkin.backends.vector.prefixes import WeightedPrefixes
from nearkin.backends.vector.profile import VectorProfile
from nearkin.backends.vector.sketcher import estimate_affine_transform
from nearkin.errors import OptionError
from nearkin.options import Options
from nearkin.pipeline.costs import ENCODE_VECTOR_WORD_COST_NS
from nearkin.pipeline.encode import Encoder
from nearkin.pipeline.plan import Plan
from nearkin.pipeline.sampling import NO_SCALING, ScaleFactors, count_labelled_pairs
from nearkin.records.frequencies import DocumentFrequencies
from nearkin.records.ragged_array import RecordSource
from nearkin.records.vectors import BITS, Vectors, VectorSchema
from nearkin.runtime.engine import Engine
from nearkin.segments.schema import IndexSchema
from nearkin.types import Array, Form

TYPICAL_DIMENSIONS = 384
TYPICAL_CODE_BITS = 64


class VectorBackend(Backend):
    """Search of dense vectors, sparse vectors and binary codes."""

    name = "vector"
    is_distributable = True
    has_cost_model = True
    bytes_per_word = 16
    encode_word_cost_ns = ENCODE_VECTOR_WORD_COST_NS

    @override
    def supports_input(self, options: Options, form: Form) -> bool:
        return True  # the encoder reports each row that is not a vector

    @override
    def create_encoder(self, options: Options, engine: Engine, *, with_lengths: bool = False) -> Encoder:
        if with_lengths:
            raise OptionError(
                f"The longest row can be kept only for texts and sets. For {options.measure}, keep by a priority."
            )
        return VectorEncoder(VectorSchema(options.metric.name), engine)

    @override
    def restore_records(self, arrays: tuple[Array, Array, Array], metadata: Any) -> Vectors:
        return Vectors(*arrays, VectorSchema(*metadata))

    @override
    def create_plan(
        self,
        records: RecordSource[Any],
        reference_count: int | None,
        labels: Array,
        options: Options,
        scale: ScaleFactors = NO_SCALING,
    ) -> VectorPhysicalPlan:
        fit_prefixes = cache(partial(WeightedPrefixes.fit, records, options.required_threshold, options.seed))
        pair_count = count_labelled_pairs(len(records), reference_count, labels)
        profile = VectorProfile.from_records(records, reference_count, pair_count, fit_prefixes, options.seed, scale)
        plan = choose_vector_plan(profile, options)
        prefixes = fit_prefixes() if plan.method == "prefixes" else None
        transform = estimate_affine_transform(records, options.seed)
        return VectorPhysicalPlan(plan=plan, reference_count=reference_count, prefixes=prefixes, transform=transform)

    @override
    def create_typical_plan(self, options: Options, row_count: int, dimensions: int | None) -> Plan:
        metric = options.metric
        if dimensions is None:
            dimensions = TYPICAL_CODE_BITS if metric.accepts_codes else TYPICAL_DIMENSIONS
        vector_schema = VectorSchema(metric.name, BITS if metric.accepts_codes else "float32", dimensions)
        profile = VectorProfile.from_typical_data(vector_schema, row_count, options.required_threshold)
        return choose_vector_plan(profile, options)

    @override
    def search_top_k(self, query: TopKQuery, options: Options, engine: Engine) -> TopKSearch:
        from nearkin.backends.vector.top_k import search_nearest

        plan = self.create_index_schema(options).plan
        return TopKSearch(plan, search_nearest(query, options, engine), np.zeros(2, np.int64))

    @override
    def create_index_schema(self, options: Options, frequencies: DocumentFrequencies | None = None) -> IndexSchema:
        from nearkin.backends.vector.index_schema import VectorIndexSchema

        return VectorIndexSchema.from_options(options)

    @override
    def from_manifest(self, options: Options, fields: dict[str, Any]) -> IndexSchema:
        from nearkin.backends.vector.index_schema import VectorIndexSchema

        return VectorIndexSchema.from_manifest(options, fields["hashing"])


BACKEND = VectorBackend()
