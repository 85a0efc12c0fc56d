"""Choosing the cheapest plan that meets the recall guarantee, for vectors and codes.

Candidate plans are compared by fast approximations. The chosen plan's filter limit and table count are then computed
from the exact distributions. See `backends.minhash.planner` for what the cost estimates omit.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from nearkin.backends.vector.distances import get_distance_conversion
from nearkin.backends.vector.flip_probabilities import (
    compute_cell_flip_probability,
    compute_hyperplane_flip_probability,
    compute_max_hamming_distance,
)
from nearkin.backends.vector.masks import WORD_BITS
from nearkin.backends.vector.plan import VectorPlan
from nearkin.backends.vector.profile import VectorProfile
from nearkin.backends.vector.sketcher import SPARSE_ENTRY_WORDS
from nearkin.errors import OptionError
from nearkin.options import Options
from nearkin.pipeline.costs import (
    CODE_COMPARE_COST_NS,
    CODE_ENTRY_COST_NS,
    CODE_ENTRY_WORD_COST_NS,
    CODE_SCAN_BIT_COST_NS,
    CODE_SCAN_PAIR_COST_NS,
    DENSE_PRODUCT_COST_NS,
    DENSE_SCAN_PAIR_COST_NS,
    L1_DIMENSION_COST_NS,
    L2_DIMENSION_COST_NS,
    NEGLIGIBLE_COST_NS,
    RANK_WORD_COST_NS,
    SKETCH_BIT_COST_NS,
    SPARSE_PRODUCT_COST_NS,
    TILE_PAIR_COST_NS,
    TILE_WORD_COST_NS,
    VERIFY_COST_NS,
    VERIFY_DENSE_WORD_COST_NS,
    VERIFY_SPARSE_WORD_COST_NS,
)
from nearkin.pipeline.plan import Method
from nearkin.records.vectors import BITS, SPARSE, VectorSchema
from nearkin.types import Array

# The grid of parameters that the planner searches.
SKETCH_BIT_COUNTS = np.array([64, 128, 192, 256, 384, 512, 768, 1024])
KEY_LENGTHS = np.r_[4:24, 24:49:4]
CELL_WIDTH_FACTORS = 2 * 1.4 ** np.arange(14)  # cell width / radius
MAX_DISTANCE_TO_RADIUS_RATIO = 500  # cells that are finer, relative to the nearest non-matches, gain nothing
MAX_TABLE_COUNT = 1024
MAX_SAMPLED_KEY_BITS = 64  # for codes
MAX_MODELLED_KEY_BITS = 256  # a longer key of a code is assumed to cost the same

DIMENSION_COSTS_NS: dict[int | None, float] = {1: L1_DIMENSION_COST_NS, 2: L2_DIMENSION_COST_NS}  # by norm order
VERIFIED_DIMENSIONS_PER_NS = 10

# For plans whose `tables` and `key_length` the user set.
FIXED_CELL_WIDTH_FACTORS: dict[int | None, int] = {1: 16, 2: 4}  # by norm order: cell width / radius
MIN_FIXED_SKETCH_BITS = 256
MAX_FIXED_SKETCH_BITS = 4096
FIXED_FILTER_FALSE_NEGATIVE_RATE = 1e-5

# Fractions of the allowed false negative rate.
FILTER_MISS_FRACTION = 0.3  # for the filter, if there are tables too
SOLE_FILTER_MISS_FRACTION = 1 - 1e-9  # for the filter, if there are none; the rest covers rounding error
# For the whole of a Manhattan plan. One huge coefficient of a Cauchy projection flips its bit for most pairs, so the
# misses of a run are correlated through the seed.
CAUCHY_MISS_FRACTION = 0.25

# A search of codes is always exact up to this radius, or up to one bit in ALWAYS_EXACT_BIT_RATIO.
ALWAYS_EXACT_RADIUS_BITS = 7
ALWAYS_EXACT_BIT_RATIO = 32
MAX_EXACT_COST_RATIO = 3  # beyond those, it is exact unless that costs this many times more than bit sampling

TABLE_COUNT_SEARCH_FACTORS = (2, 16)  # successive upper limits on the exact table count, relative to the estimate
MAX_LOG_CORRECTION = 9  # prevents overflow; a table count with this correction already exceeds MAX_TABLE_COUNT
MAX_Z_SCORE = 9  # prevents underflow


class CandidatePlan(NamedTuple):
    """A plan under consideration.

    Attributes:
        cost_ns: Its estimated cost.
        plan: Its parameters. `cut` and `tables` are provisional.
    """

    cost_ns: float
    plan: VectorPlan


def choose_vector_plan(profile: VectorProfile, options: Options) -> VectorPlan:
    """Return the cheapest plan for the data in `profile` that meets `options.recall`, unless `options` fixes one."""
    vector_schema = profile.vector_schema
    is_sparse = vector_schema.element_type == SPARSE
    exact_plan = VectorPlan(
        method="prefixes" if is_sparse else "scan",
        measure=vector_schema.measure,
        threshold=options.required_threshold,
        seed=options.seed,
        filter_bits=0,
    )
    verify_cost = estimate_verify_pair_cost(vector_schema, profile.mean_word_count)
    exact_cost = profile.pair_count * (verify_cost if is_sparse else estimate_scan_pair_cost(vector_schema))
    if options.tables and options.key_length and vector_schema.dimensions:
        plan = _create_fixed_plan(exact_plan, vector_schema, options.tables, options.key_length)
        cost = exact_cost if exact_cost < NEGLIGIBLE_COST_NS else _estimate_fixed_plan_cost(profile, plan)
        return replace(plan, cost=cost)
    if is_sparse and exact_cost >= NEGLIGIBLE_COST_NS:
        exact_cost = _estimate_ranking_cost(profile) + profile.estimate_prefix_candidates() * verify_cost
    if exact_cost < NEGLIGIBLE_COST_NS:
        return replace(exact_plan, cost=exact_cost)

    recall = options.recall
    if vector_schema.metric.norm_order == 1:
        recall = 1 - (1 - recall) * CAUCHY_MISS_FRACTION
    candidates: Iterable[CandidatePlan] = []
    if vector_schema.element_type == BITS:
        candidates = _generate_code_plans(profile, exact_plan, 1 - recall)
    elif options.recall < 1:
        candidates = _SketchCostModel(profile, exact_plan, 1 - recall).generate_plans()
    cheapest = min(candidates, key=lambda candidate: candidate.cost_ns, default=None)
    if cheapest is None or exact_cost < cheapest.cost_ns + NEGLIGIBLE_COST_NS:
        return replace(exact_plan, cost=exact_cost)
    return _calibrate_plan(replace(cheapest.plan, cost=cheapest.cost_ns), recall)


def estimate_scan_pair_cost(vector_schema: VectorSchema) -> float:
    """Return the cost, in nanoseconds, of one pair in an exact scan of codes or dense vectors."""
    if vector_schema.metric.accepts_codes:  # not `element_type`, which is unknown for an empty input
        return CODE_SCAN_PAIR_COST_NS + CODE_SCAN_BIT_COST_NS * vector_schema.dimensions
    return DENSE_SCAN_PAIR_COST_NS + vector_schema.dimensions * DIMENSION_COSTS_NS[vector_schema.metric.norm_order]


def estimate_verify_pair_cost(vector_schema: VectorSchema, mean_word_count: float) -> float:
    """Return the cost, in nanoseconds, of scoring one candidate pair of rows with `mean_word_count` words."""
    word_cost = VERIFY_SPARSE_WORD_COST_NS if vector_schema.element_type == SPARSE else VERIFY_DENSE_WORD_COST_NS
    arithmetic_cost = vector_schema.dimensions / VERIFIED_DIMENSIONS_PER_NS if vector_schema.is_dense else 0.0
    return VERIFY_COST_NS + mean_word_count * word_cost + arithmetic_cost


def _create_fixed_plan(
    exact_plan: VectorPlan, vector_schema: VectorSchema, table_count: int, key_length: int
) -> VectorPlan:
    """Create the textbook LSH plan with the user's `table_count` and `key_length`.

    Returns:
        A plan whose keys have independent bits, up to the size of a sketch, and whose filter has negligible misses.

    Raises:
        OptionError: `key_length` exceeds the number of bits in a sketch or code.
    """
    plan = replace(exact_plan, method="tables", tables=table_count, key_length=key_length)
    if vector_schema.element_type == BITS:
        bit_count = vector_schema.dimensions
    else:
        padded_key_bits = math.ceil(table_count * key_length / WORD_BITS) * WORD_BITS
        bit_count = min(max(padded_key_bits, MIN_FIXED_SKETCH_BITS), MAX_FIXED_SKETCH_BITS)
    if key_length > bit_count:
        raise OptionError(f"key_length may be at most {bit_count}, the bits in a sketch or code, not {key_length}.")
    if vector_schema.element_type == BITS:
        return replace(plan, family="bits", filter_bits=bit_count, cut=min(int(plan.threshold), bit_count))
    if vector_schema.metric.is_angular:
        plan = replace(plan, family="hyperplanes")
    else:
        width = FIXED_CELL_WIDTH_FACTORS[vector_schema.metric.norm_order] * (plan.threshold or 1)
        plan = replace(plan, family="p-stable", width=width)
    flip_probability = plan.compute_flip_probability(plan.threshold)
    max_distance = compute_max_hamming_distance(bit_count, flip_probability, FIXED_FILTER_FALSE_NEGATIVE_RATE)
    return replace(plan, filter_bits=bit_count, cut=int(max_distance))


def _estimate_fixed_plan_cost(profile: VectorProfile, plan: VectorPlan) -> float:
    """Return the cost, in nanoseconds, of the sketches and tables of `plan`, which is from `_create_fixed_plan`."""
    scores, pair_counts = profile.compute_score_histogram()
    bit_count = plan.filter_bits
    if plan.family == "bits":
        flip_probabilities = scores / bit_count
        sketch_cost = 0.0
    else:
        flip_probabilities = np.array(list(map(plan.compute_flip_probability, scores)))
        sketch_cost = bit_count * _estimate_sketch_bit_cost(profile)
    collision_count = (1 - flip_probabilities) ** plan.key_length @ pair_counts
    return float(plan.tables * _estimate_table_cost(profile.row_count, bit_count, collision_count) + sketch_cost)


def _estimate_sketch_bit_cost(profile: VectorProfile) -> float:
    """Return the cost, in nanoseconds, of computing one sketch bit for every row."""
    if profile.vector_schema.is_dense:
        projection_cost = profile.vector_schema.dimensions * DENSE_PRODUCT_COST_NS
    else:
        projection_cost = profile.mean_word_count / SPARSE_ENTRY_WORDS * SPARSE_PRODUCT_COST_NS
    return profile.row_count * (projection_cost + SKETCH_BIT_COST_NS)


def _estimate_ranking_cost(profile: VectorProfile) -> float:
    """Return the cost, in nanoseconds, of sorting every row's columns by frequency for prefix filtering."""
    return profile.row_count * profile.mean_word_count * RANK_WORD_COST_NS


def _estimate_table_cost(row_count: int, bit_count: Any, collision_count: Any) -> Any:
    """Return the cost, in nanoseconds, of building a table and filtering its colliding pairs. Arrays broadcast."""
    entry_cost = CODE_ENTRY_COST_NS + CODE_ENTRY_WORD_COST_NS * bit_count / WORD_BITS
    pair_cost = TILE_PAIR_COST_NS + TILE_WORD_COST_NS * np.ceil(bit_count / WORD_BITS)
    return row_count * entry_cost + collision_count * pair_cost


def _calibrate_plan(plan: VectorPlan, recall: float) -> VectorPlan:
    """Return `plan` with the smallest `cut` and `tables` that meet `recall` under the exact distributions."""
    if plan.family == "blocks":
        return plan
    if plan.family != "bits":
        filter_miss_rate = (1 - recall) * (FILTER_MISS_FRACTION if plan.tables else SOLE_FILTER_MISS_FRACTION)
        flip_probability = plan.compute_flip_probability(plan.threshold)
        max_distance = compute_max_hamming_distance(int(plan.filter_bits), flip_probability, filter_miss_rate)
        plan = replace(plan, cut=int(max_distance))
    if not plan.tables:
        return plan
    for factor in TABLE_COUNT_SEARCH_FACTORS:
        recalls = replace(plan, tables=factor * plan.tables).compute_recall_by_table_count(plan.threshold)
        if recalls[-1] >= recall:
            return replace(plan, tables=int(np.searchsorted(recalls, recall)))
    # `recall` is within rounding error of 1, so only an exact scan can guarantee it.
    return VectorPlan(method="scan", measure=plan.measure, threshold=plan.threshold, seed=plan.seed, filter_bits=0)


def _compute_non_match_histogram(profile: VectorProfile, threshold: float) -> tuple[Array, Array]:
    """Return the scores and pair counts of the histogram bins that do not meet `threshold`."""
    scores, pair_counts = profile.compute_score_histogram()
    metric = profile.vector_schema.metric
    is_non_match = metric.to_internal_scores(scores) < metric.to_internal_scores(threshold)
    return scores[is_non_match], pair_counts[is_non_match]


def _generate_code_plans(
    profile: VectorProfile, exact_plan: VectorPlan, false_negative_rate: float
) -> Iterator[CandidatePlan]:
    """Yield the table plans for binary codes: exact ones on blocks, and bit sampling where it is much cheaper."""
    bit_count = profile.vector_schema.dimensions
    radius = int(exact_plan.threshold)
    distances, pair_counts = _compute_non_match_histogram(profile, radius)
    # The probability that a key of bits sampled without replacement has no flip. Row i is for a key of i + 1 bits.
    # Column 0 is for a pair at the radius, and the other columns are for the non-matches.
    remaining_bits = bit_count - np.arange(min(bit_count, MAX_MODELLED_KEY_BITS))[:, None]
    collision_probabilities = np.maximum(1 - np.r_[radius, distances] / remaining_bits, 0).cumprod(axis=0)
    table_costs = _estimate_table_cost(profile.row_count, bit_count, collision_probabilities[:, 1:] @ pair_counts)
    plan = replace(exact_plan, method="tables", filter_bits=bit_count, cut=radius)

    min_exact_cost = math.inf
    max_block_count = bit_count if radius else 1
    for block_count in range(radius + 1, max_block_count + 1):
        table_count = math.comb(block_count, radius)
        if table_count > MAX_TABLE_COUNT:
            break
        key_length = bit_count * (block_count - radius) // block_count
        cost = table_count * table_costs[min(key_length, len(table_costs)) - 1]
        min_exact_cost = min(min_exact_cost, cost)
        block_plan = replace(plan, family="blocks", blocks=block_count, tables=table_count, key_length=key_length)
        yield CandidatePlan(cost, block_plan)

    if not false_negative_rate or radius <= max(ALWAYS_EXACT_RADIUS_BITS, bit_count // ALWAYS_EXACT_BIT_RATIO):
        return
    for key_length, match_probability in enumerate(collision_probabilities[:MAX_SAMPLED_KEY_BITS, 0], 1):
        if not 0 < match_probability < 1:
            continue
        table_count = math.ceil(math.log(false_negative_rate) / math.log1p(-match_probability))
        table_cost = table_costs[key_length - 1]
        if table_count <= MAX_TABLE_COUNT and MAX_EXACT_COST_RATIO * table_count * table_cost < min_exact_cost:
            sampled_plan = replace(plan, family="bits", tables=table_count, key_length=key_length)
            yield CandidatePlan(table_count * table_cost, sampled_plan)


class _SketchCostModel:
    """Estimates the cost of every sketch-based plan for vectors on the parameter grid.

    The axes of its arrays are the hash family (hyperplanes, and cells of each width), then SKETCH_BIT_COUNTS, and then
    KEY_LENGTHS.
    """

    def __init__(self, profile: VectorProfile, exact_plan: VectorPlan, false_negative_rate: float) -> None:
        self._profile = profile
        self._false_negative_rate = false_negative_rate
        self._sketch_costs = SKETCH_BIT_COUNTS * _estimate_sketch_bit_cost(profile)
        non_match_scores, self._non_match_counts = _compute_non_match_histogram(profile, exact_plan.threshold)
        scores = np.r_[exact_plan.threshold, non_match_scores]
        metric = profile.vector_schema.metric

        self._family_plans = []
        flip_probabilities = []  # by family and score
        if metric.is_angular:
            self._family_plans.append(replace(exact_plan, family="hyperplanes"))
            flip_probabilities.append(compute_hyperplane_flip_probability(scores))
        if profile.vector_schema.is_dense:
            distances = get_distance_conversion(metric).to_distance(scores)
            nearest_non_match = distances[1:2].sum()  # 0 if there is none
            radius = max(distances[0], nearest_non_match / MAX_DISTANCE_TO_RADIUS_RATIO) or 1.0
            widths = radius * CELL_WIDTH_FACTORS
            self._family_plans.extend(replace(exact_plan, family="p-stable", width=float(width)) for width in widths)
            flip_probabilities.extend(compute_cell_flip_probability(metric, distances / widths[:, None]))
        self._match_flip_probabilities = np.array(flip_probabilities)[:, :1]  # at the threshold
        self._non_match_flip_probabilities = np.array(flip_probabilities)[:, 1:]

    def generate_plans(self) -> Iterator[CandidatePlan]:
        """Yield the cheapest plan of each method: a sketch scan, prefix filtering if applicable, and hash tables."""
        profile = self._profile
        filter_costs = self._sketch_costs + self._estimate_verify_costs(self._false_negative_rate)
        scan_costs = profile.pair_count * (CODE_SCAN_PAIR_COST_NS + CODE_SCAN_BIT_COST_NS * SKETCH_BIT_COUNTS)
        yield self._select_filter_plan(filter_costs + scan_costs, "sketches")
        if profile.vector_schema.element_type == SPARSE:
            compare_cost = profile.estimate_prefix_candidates() * CODE_COMPARE_COST_NS
            yield self._select_filter_plan(filter_costs + _estimate_ranking_cost(profile) + compare_cost, "prefixes")
        yield self._select_table_plan()

    def _select_filter_plan(self, costs: Array, method: Method) -> CandidatePlan:
        """Return the plan with `method` that minimises `costs`, which are by family and sketch size."""
        family_index, size_index = np.unravel_index(costs.argmin(), costs.shape)
        plan = replace(self._family_plans[family_index], method=method, filter_bits=int(SKETCH_BIT_COUNTS[size_index]))
        return CandidatePlan(costs.min(), plan)

    def _select_table_plan(self) -> CandidatePlan:
        """Return the cheapest plan with hash tables. Its cost is infinite if every plan exceeds MAX_TABLE_COUNT."""
        table_counts = self._estimate_table_counts()
        collision_probabilities = (1 - self._non_match_flip_probabilities[:, None]) ** KEY_LENGTHS[:, None]
        collision_counts = collision_probabilities @ self._non_match_counts
        costs = table_counts * _estimate_table_cost(
            self._profile.row_count, SKETCH_BIT_COUNTS[:, None], collision_counts[:, None]
        )
        verify_costs = self._estimate_verify_costs(self._false_negative_rate * FILTER_MISS_FRACTION)
        costs += (self._sketch_costs + verify_costs)[..., None]
        costs[table_counts > MAX_TABLE_COUNT] = np.inf
        family_index, size_index, length_index = np.unravel_index(costs.argmin(), costs.shape)
        plan = replace(
            self._family_plans[family_index],
            method="tables",
            filter_bits=int(SKETCH_BIT_COUNTS[size_index]),
            tables=int(table_counts[family_index, size_index, length_index]),
            key_length=int(KEY_LENGTHS[length_index]),
        )
        return CandidatePlan(costs.min(), plan)

    def _estimate_verify_costs(self, filter_miss_rate: float) -> Array:
        """Return the cost of verifying the non-matches that pass a filter with `filter_miss_rate`."""
        # Hamming distances are fractions of the sketch size here. The normal approximation has a continuity correction,
        # and the small constants keep the quantile and the quotient finite.
        quantile = NormalDist().inv_cdf(1 - max(filter_miss_rate, 1e-15))
        slack = quantile * self._compute_match_deviations() + 0.5 / SKETCH_BIT_COUNTS
        max_distances = self._match_flip_probabilities + slack
        means = self._non_match_flip_probabilities[:, None]
        deviations = np.sqrt((means * (1 - means) + 1e-9) / SKETCH_BIT_COUNTS[:, None])
        pass_probabilities = _approximate_normal_survival((means - max_distances[..., None]) / deviations)
        false_positive_counts: Array = pass_probabilities @ self._non_match_counts
        pair_cost = estimate_verify_pair_cost(self._profile.vector_schema, self._profile.mean_word_count)
        return false_positive_counts * pair_cost

    def _estimate_table_counts(self) -> Array:
        """Estimate the number of tables that meets the tables' fraction of the false negative rate.

        Returns:
            The count for independent tables, increased for tables that reuse sketch bits. Their misses are correlated,
            and more so the more a key's collision probability varies with the pair's Hamming distance.
        """
        required_collisions = -math.log(self._false_negative_rate * (1 - FILTER_MISS_FRACTION))
        flip_probabilities = self._match_flip_probabilities[..., None]
        independent_counts = required_collisions / -np.log1p(-((1 - flip_probabilities) ** KEY_LENGTHS))
        reused_fractions = np.maximum(1 - SKETCH_BIT_COUNTS[:, None] / (independent_counts * KEY_LENGTHS), 0)
        relative_variances = (KEY_LENGTHS * self._compute_match_deviations()[..., None] / (1 - flip_probabilities)) ** 2
        log_corrections = required_collisions / 2 * relative_variances * reused_fractions
        table_counts: Array = np.ceil(independent_counts * np.exp(np.minimum(log_corrections, MAX_LOG_CORRECTION)))
        return table_counts

    def _compute_match_deviations(self) -> Array:
        """Return the standard deviation of the fraction of flipped bits, for a pair at the threshold."""
        probabilities = self._match_flip_probabilities
        deviations: Array = np.sqrt(probabilities * (1 - probabilities) / SKETCH_BIT_COUNTS)
        return deviations


def _approximate_normal_survival(z_scores: Array) -> Array:
    """Return P(Z > z) for each of `z_scores`, by Lin's approximation of the standard normal tail."""
    z_scores = np.clip(z_scores, -MAX_Z_SCORE, MAX_Z_SCORE)
    tail_probabilities = np.exp(-0.717 * abs(z_scores) - 0.416 * z_scores**2) / 2
    probabilities: Array = np.where(z_scores > 0, tail_probabilities, 1 - tail_probabilities)
    return probabilities
