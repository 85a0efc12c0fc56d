"""The distribution of pair scores among vectors or codes, estimated from a seeded sample."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from nearkin.backends.vector.prefixes import WeightedPrefixes
from nearkin.kernels.vector.scoring import score_sample
from nearkin.pipeline.sampling import RowSample, ScaleFactors
from nearkin.records.ragged_array import NO_ROWS, RecordSource, sort_unique
from nearkin.records.vectors import BITS, Vectors, VectorSchema
from nearkin.types import Array

MIN_SAMPLE_ROWS = 128
MAX_SAMPLE_ROWS = 2048
BIN_SIZE_RATIO = 1.25  # between the pair counts of consecutive histogram bins, starting from the most similar pairs

# Without data, the scores of random pairs are modelled as a normal distribution.
TYPICAL_COSINE_MEAN = 0.1
TYPICAL_COSINE_DEVIATION = 0.12
TYPICAL_DISTANCE_MEAN = 4  # in thresholds
TYPICAL_DISTANCE_DEVIATION = 0.6  # in thresholds
Z_SCORE_STEP = 0.25
TYPICAL_Z_SCORES = np.arange(-6, 3, Z_SCORE_STEP)  # of the histogram's bins, starting from the most similar pairs


@dataclass(frozen=True)
class VectorProfile:
    """The statistics of a collection that the planner needs.

    The two callables draw a sample, so they are lazy: a small job never calls them.

    Attributes:
        vector_schema: The element type and dimensions of the rows.
        row_count: The number of rows.
        pair_count: The number of pairs that an exhaustive search would compare.
        mean_word_count: The mean size of a row, in 64-bit words.
        compute_score_histogram: Returns each bin's score, in users' units, and its estimated number of pairs in the
            whole collection. The most similar bin comes first.
        estimate_prefix_candidates: Returns the number of candidate pairs that prefix filtering would generate.
    """

    vector_schema: VectorSchema
    row_count: int
    pair_count: float
    mean_word_count: float
    compute_score_histogram: Callable[[], tuple[Array, Array]]
    estimate_prefix_candidates: Callable[[], float]

    @classmethod
    def from_typical_data(cls, vector_schema: VectorSchema, row_count: int, threshold: float) -> VectorProfile:
        """Model `row_count` typical rows without any data: embeddings, uniformly random codes, or distant points."""
        if vector_schema.element_type == BITS:
            mean = vector_schema.dimensions / 2
            deviation = math.sqrt(vector_schema.dimensions) / 2
        elif vector_schema.metric.is_angular:
            mean = TYPICAL_COSINE_MEAN
            deviation = -TYPICAL_COSINE_DEVIATION  # negated, because similar pairs have high cosines
        else:
            mean = TYPICAL_DISTANCE_MEAN * (threshold or 1)
            deviation = TYPICAL_DISTANCE_DEVIATION * (threshold or 1)
        pair_count = math.comb(row_count, 2)
        densities = np.array(list(map(NormalDist().pdf, TYPICAL_Z_SCORES)))
        histogram = (mean + deviation * TYPICAL_Z_SCORES, pair_count * densities * Z_SCORE_STEP)
        return cls(vector_schema, row_count, pair_count, vector_schema.row_words, lambda: histogram, lambda: 0)

    @classmethod
    def from_records(
        cls,
        vectors: RecordSource[Vectors],
        reference_count: int | None,
        pair_count: float,
        fit_prefixes: Callable[[], WeightedPrefixes],
        seed: int,
        scale: ScaleFactors,
    ) -> VectorProfile:
        """Profile `vectors` from a seeded sample.

        Args:
            vectors: The collection.
            reference_count: If not None, only pairs of one of this many leading rows with a later row count.
            pair_count: The number of pairs among `vectors` that could match.
            fit_prefixes: Returns the prefix order. It is called only if prefix filtering is considered.
            seed: Selects the sample.
            scale: Extrapolates the counts, if `vectors` is itself a sample.

        Returns:
            The profile of the extrapolated collection.
        """
        scaled_row_count = round(len(vectors) * scale.row_factor)
        scaled_pair_count = pair_count * scale.pair_factor
        vector_schema = vectors.take_rows(NO_ROWS).schema

        def draw_sample() -> RowSample:
            sample_size = min(max(math.isqrt(2 * scaled_row_count), MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
            return RowSample.from_seed(len(vectors), reference_count, sample_size, seed)

        def compute_score_histogram() -> tuple[Array, Array]:
            return _compute_score_histogram(vectors, draw_sample(), scaled_pair_count)

        @functools.cache
        def estimate_prefix_candidates() -> float:
            sample = draw_sample()
            entries = fit_prefixes().compute_entries(vectors.take_rows(sample.row_indices))
            return sample.count_candidates(entries) * scaled_pair_count / sample.pair_count

        return cls(
            vector_schema=vector_schema,
            row_count=scaled_row_count,
            pair_count=scaled_pair_count,
            mean_word_count=vectors.total_words / max(len(vectors), 1),
            compute_score_histogram=compute_score_histogram,
            estimate_prefix_candidates=estimate_prefix_candidates,
        )


def _compute_score_histogram(
    vectors: RecordSource[Vectors], sample: RowSample, pair_count: float
) -> tuple[Array, Array]:
    """Score every pair in `sample`. Return each bin's median score, and its size scaled to a total of `pair_count`."""
    sample_vectors = vectors.take_rows(sample.row_indices)
    vector_schema = sample_vectors.schema
    scores = np.empty(sample.pair_count)
    score_sample(*sample_vectors.arrays, vector_schema.create_scorer(), sample.reference_count or 0, scores)
    scores.sort()
    exponents = np.arange(math.log(len(scores), BIN_SIZE_RATIO))
    bin_edges = sort_unique(np.r_[0, BIN_SIZE_RATIO**exponents, len(scores)].astype(np.int64))
    median_scores = scores[::-1][(bin_edges[:-1] + bin_edges[1:]) // 2]
    return vector_schema.metric.to_user_scores(median_scores), np.diff(bin_edges) * pair_count / len(scores)
