"""The schema of an index of vectors or codes. A hash table's key is a few bytes of a sketch, or of a code."""

import functools
from dataclasses import dataclass, replace
from typing import Any, cast, override

import numpy as np

from nearkin.backends.vector.distances import get_distance_conversion
from nearkin.backends.vector.encoder import VectorEncoder
from nearkin.backends.vector.flip_table import (
    INDEX_SKETCH_BITS,
    INDEX_SKETCH_WORDS,
    FlipProbabilityTable,
    get_cell_flip_table,
    get_hyperplane_flip_table,
)
from nearkin.backends.vector.index_plan import AdaptivePlan
from nearkin.backends.vector.masks import pack_padded_bits
from nearkin.backends.vector.queries import SketchedQueries
from nearkin.backends.vector.searcher import VectorSearcher
from nearkin.backends.vector.segment_builder import append_vectors, read_live_rows
from nearkin.backends.vector.sketcher import Sketcher, pack_bit_rows, sample_dense_rows, sketch_vectors
from nearkin.errors import DataError, OptionError
from nearkin.kernels.jit.float_intrinsics import ELEMENT_TYPES
from nearkin.kernels.vector.sketch_search import QuerySketches
from nearkin.options import Options, get_result_options
from nearkin.pipeline.encode import Encoder
from nearkin.pipeline.plan import Plan
from nearkin.records.vectors import BITS, MAX_DIMENSIONS, SPARSE, Vectors, VectorSchema
from nearkin.runtime.engine import Engine
from nearkin.segments.batch import EncodedBatch, NewRows
from nearkin.segments.schema import IndexSchema
from nearkin.segments.search import Workspace
from nearkin.segments.snapshot import Snapshot
from nearkin.types import Array

MAX_TABLE_COUNT = 16
MIN_KEY_BYTES = 2  # unless a code is shorter
MAX_KEY_BYTES = 4

CELL_WIDTH_FACTORS: dict[int | None, int] = {1: 20, 2: 8}  # by norm order: cell width / threshold
DEFAULT_CELL_WIDTH_FACTOR = 8  # for Manhattan without a threshold: cell width / median distance from the centre
MIN_CELL_WIDTH = 1e-100
MAX_QUERY_NORM_WIDTHS = 2.0**36  # further from the centre, float64 cannot resolve a query's cells

FINAL_FIT_ROW_COUNT = 1 << 14  # a centre and width that were fitted to fewer rows are refitted as the index grows
REFIT_ROW_FACTOR = 4  # by how much the row count must multiply before a refit
FIT_SAMPLE_ROWS = 1024
WINSORIZING_QUANTILES = (0.02, 0.98)  # the centre is a winsorized mean


@dataclass(frozen=True, eq=False)
class VectorIndexSchema(IndexSchema):
    """The hash functions of an index of vectors or codes.

    Hyperplanes through the centre support any radius. P-stable cells are used if the radius is known, and always for
    the Manhattan distance.

    Attributes:
        options: The options of the index.
        row_schema: The element type and dimensions of the rows. It has 0 dimensions until a row is added.
        center: The point that is subtracted from dense rows before they are projected.
        width: The width of a p-stable cell, or 0 for hyperplanes.
        fitted_row_count: The number of non-empty rows to which `center` and `width` were fitted.
    """

    backend_name = "vector"

    options: Options
    row_schema: VectorSchema
    center: Array
    width: float = 0.0
    fitted_row_count: int = 0

    @classmethod
    def from_options(cls, options: Options) -> VectorIndexSchema:
        """Return the schema of an empty index. Raise OptionError if `options` sets `tables`."""
        assert options.measure is not None
        if options.tables:
            raise OptionError(
                f"tables and key_length cannot be set for a {options.measure} index, which chooses its probes for each "
                "query. Give a recall instead."
            )
        return cls(options, VectorSchema(options.measure), np.zeros(0))

    @classmethod
    def from_manifest(cls, options: Options, fields: dict[str, Any]) -> VectorIndexSchema:
        """Read the manifest's `hashing` object, `fields`. Raise ValueError if it is inconsistent."""
        element_type = fields["element"]
        dimensions = fields["dimensions"]
        center = fields["centre"]
        width = fields["width"]
        empty_schema = cls.from_options(options).row_schema
        vector_schema = replace(empty_schema, element_type=element_type, dimensions=dimensions)
        valid_types = [BITS] if vector_schema.metric.accepts_codes else list(ELEMENT_TYPES)
        if vector_schema.metric.accepts_sparse_vectors:
            valid_types.append(SPARSE)
        center_length = dimensions if vector_schema.is_dense else 0
        has_valid_shape = element_type == SPARSE or (len(center) == center_length and 0 <= dimensions <= MAX_DIMENSIONS)
        if dimensions and not (element_type in valid_types and has_valid_shape and width >= 0):
            raise ValueError(f"centre or width is invalid for element {element_type!r} and {dimensions} dimensions.")
        return cls(options, vector_schema, np.array(center, np.float64), width, fields["fitted_rows"])

    @override
    def to_manifest(self) -> dict[str, Any]:
        fields = {
            "element": self.row_schema.element_type,
            "dimensions": self.row_schema.dimensions,
            "centre": self.center.tolist(),
            "width": self.width,
            "fitted_rows": self.fitted_row_count,
        }
        return {"hashing": fields}

    @override
    def get_immutable_settings(self) -> dict[str, Any]:
        # The centre and the width are refitted as an index grows, and a merge rehashes.
        return get_result_options(self.options) | {"hashing": self.backend_name}

    @property
    @override
    def table_count(self) -> int:
        return min(max(self._sketch_bytes // MIN_KEY_BYTES, 1), MAX_TABLE_COUNT)

    @property
    @override
    def vector_schema(self) -> VectorSchema:
        return self.row_schema

    @override
    def create_encoder(self, engine: Engine) -> Encoder:
        return VectorEncoder(self.row_schema, engine)

    @override
    def validate_batch(self, batch: EncodedBatch) -> None:
        super().validate_batch(batch)
        actual = cast(Vectors, batch.records).schema
        expected = self.row_schema
        if not (actual.dimensions and expected.dimensions):
            return
        has_same_layout = (actual.element_type == SPARSE) == (expected.element_type == SPARSE)
        if actual.dimensions != expected.dimensions or not has_same_layout:
            raise DataError(
                f"data has {actual.element_type} rows of {actual.dimensions:,} dimensions, but the index has "
                f"{expected.element_type} rows of {expected.dimensions:,}. Use the model that built the index."
            )

    @override
    def build_segment(self, snapshot: Snapshot, new_rows: NewRows, engine: Engine) -> Snapshot:
        return append_vectors(self, snapshot, new_rows, engine)

    @override
    def merge_snapshots(self, snapshot: Snapshot, other: Snapshot, engine: Engine) -> Snapshot:
        if other.segments:  # Its sketches have a different centre, so its rows are rehashed.
            new_rows = read_live_rows(cast(VectorIndexSchema, other.schema), other)
            self.validate_batch(new_rows.batch)
            snapshot = snapshot.append_rows(new_rows, engine)
        return snapshot.with_segments(replace(other, segments=()))

    @override
    def create_searcher(self, snapshot: Snapshot, workspace: Workspace) -> VectorSearcher:
        return VectorSearcher(snapshot, self, workspace)

    @functools.cached_property
    @override
    def plan(self) -> Plan:
        options = self.options
        return AdaptivePlan(
            method="tables",
            measure=self.row_schema.measure,
            threshold=np.inf if options.threshold is None else options.threshold,
            seed=options.seed,
            tables=self.table_count,
            key_length=self.key_bits,
            filter_bits=INDEX_SKETCH_BITS if self.has_sketches else 0,
            promised=options.recall if self.has_sketches else 1,
        )

    @property
    def has_sketches(self) -> bool:
        """Whether sketches are stored. A binary code is its own sketch."""
        return not self.row_schema.metric.accepts_codes

    @property
    def key_bits(self) -> int:
        """The number of sketch bits in a stored key."""
        return 8 * min(self._sketch_bytes // self.table_count, MAX_KEY_BYTES)

    @property
    def flip_table(self) -> FlipProbabilityTable:
        """The flip probabilities of this schema's sketch bits."""
        return get_cell_flip_table(self.row_schema.metric) if self.width else get_hyperplane_flip_table()

    @functools.cached_property
    def sketcher(self) -> Sketcher:
        """The random projections that produce the sketches."""
        return Sketcher(self.row_schema, INDEX_SKETCH_BITS, self.width, self.center, self.options.seed)

    def needs_refit(self, vector_schema: VectorSchema, row_count: int) -> bool:
        """Return whether the index must be refitted and rehashed to hold `row_count` rows of `vector_schema`."""
        if vector_schema != self.row_schema:
            return True
        is_provisional = vector_schema.is_dense and self.fitted_row_count < FINAL_FIT_ROW_COUNT
        return is_provisional and row_count >= REFIT_ROW_FACTOR * self.fitted_row_count

    def fit(self, vectors: Vectors) -> VectorIndexSchema:
        """Return a schema whose centre and width are fitted to `vectors`. They affect speed, never the guarantees."""
        vector_schema = vectors.schema
        metric = vector_schema.metric
        row_count = int(np.count_nonzero(vectors.sizes))
        center = np.zeros(vector_schema.dimensions if vector_schema.is_dense else 0)
        width = 0.0
        if metric.accepts_vectors and not metric.is_angular:
            width = CELL_WIDTH_FACTORS[metric.norm_order] * (self.options.threshold or 0.0)
        if vector_schema.is_dense and row_count:
            sample = sample_dense_rows(vectors, FIT_SAMPLE_ROWS, self.options.seed)
            lower_limits, upper_limits = np.quantile(sample, WINSORIZING_QUANTILES, axis=0)
            center = np.clip(sample, lower_limits, upper_limits).mean(axis=0)
            if metric.norm_order == 1 and not width:
                median_distance = float(np.median(abs(sample - center).sum(axis=1)))
                width = DEFAULT_CELL_WIDTH_FACTOR * median_distance or 1.0
        width = max(width, MIN_CELL_WIDTH) if width else 0.0
        return VectorIndexSchema(self.options, vector_schema, center, width, row_count)

    def hash_vectors(self, vectors: Vectors, engine: Engine) -> tuple[Array, Array]:
        """Return the keys of `vectors`, with a row per table, and their stored sketches, with a row per vector."""
        if not self.has_sketches:
            return self.extract_keys(self.extract_codes(vectors)), np.empty((len(vectors), 0), np.uint64)
        sketches = np.zeros((len(vectors), INDEX_SKETCH_WORDS), np.uint64)
        if self.row_schema.dimensions:
            sketches[:, :-1], sketches.view(np.float64)[:, -1] = sketch_vectors(vectors, self.sketcher, engine)
        return self.extract_keys(sketches), sketches

    def sketch_queries(self, vectors: Vectors, false_negative_rate: float) -> SketchedQueries:
        """Sketch the queries `vectors`, with masks of the bits that a scan at `false_negative_rate` counts."""
        if not self.has_sketches:
            all_bits = pack_padded_bits(np.ones((1, self.row_schema.dimensions), bool))
            masks = np.tile(all_bits, (len(vectors), 1))
            sketches = QuerySketches(self.extract_codes(vectors), masks, np.zeros(len(vectors)))
            return SketchedQueries(vectors, sketches, None)
        signed_margins, norms = self.sketcher.compute_margins(vectors)
        margins = abs(signed_margins)
        is_high_margin = margins > self.flip_table.get_high_margin_threshold(false_negative_rate)
        if self.width:
            is_high_margin[norms > MAX_QUERY_NORM_WIDTHS * self.width] = False
        sketches = QuerySketches(pack_bit_rows(signed_margins >= 0), pack_bit_rows(is_high_margin), norms)
        return SketchedQueries(vectors, sketches, margins)

    def compute_guaranteed_scores(self, normalized_distances: Array, query_norms: Array) -> Array:
        """Convert `normalized_distances` from queries with `query_norms` to internal scores.

        Returns:
            The minimum score that guarantees that a row is within each distance, or infinity if no score does.
        """
        if self.width:
            distances = normalized_distances * self.width * (query_norms <= MAX_QUERY_NORM_WIDTHS * self.width)
        else:  # The radius of the largest ball around the query that fits in the cone, whatever the row's norm.
            distances = np.sin(np.minimum(normalized_distances, np.pi / 2)) * query_norms
        metric = self.row_schema.metric
        scores = metric.to_internal_scores(get_distance_conversion(metric).to_guaranteed_score(distances))
        return np.where(distances > 0, scores, np.inf)

    def compute_max_normalized_distances(self, min_scores: Array, query_norms: Array) -> Array:
        """Return the largest normalized distance of a row that reaches `min_scores`, or infinity if it is unbounded."""
        metric = self.row_schema.metric
        distances = get_distance_conversion(metric).to_max_distance(metric.to_user_scores(min_scores))
        if self.width:
            return np.where(query_norms <= MAX_QUERY_NORM_WIDTHS * self.width, distances / self.width, np.inf)
        sines = distances / np.maximum(query_norms, distances + 1e-300)  # at most 1, and never 0 / 0
        return np.where(distances < query_norms, np.arcsin(sines), np.inf)

    def extract_codes(self, vectors: Vectors) -> Array:
        """Return the binary codes in `vectors` as a matrix of words, with zeros for each empty row."""
        codes = np.zeros((len(vectors), max(self.row_schema.row_words, 1)), np.uint64)
        codes[vectors.sizes > 0] = vectors.copy_packed().values.reshape(-1, codes.shape[1])
        return codes

    def extract_keys(self, sketches: Array) -> Array:
        """Return the uint32 keys of `sketches`, with a row per table. Keys are disjoint byte ranges, left-aligned."""
        table_count = self.table_count
        key_bytes = self.key_bits // 8
        keys = np.zeros((len(sketches), table_count, MAX_KEY_BYTES), np.uint8)
        keys[..., :key_bytes] = sketches.view(np.uint8)[:, : table_count * key_bytes].reshape(
            -1, table_count, key_bytes
        )
        return keys.view(">u4")[..., 0].T.astype(np.uint32, order="C")

    @property
    def _sketch_bytes(self) -> int:
        """The number of bytes in a sketch or code, from which the keys are taken."""
        return INDEX_SKETCH_BITS // 8 if self.has_sketches else max(-(-self.row_schema.dimensions // 8), 1)
