"""Choosing the cheapest plan that meets the recall guarantee.

Costs are fixed constants, never timings, so that a plan is the same on every machine. They leave out the true pairs,
which any plan must verify. One plan therefore serves `join`, `dedup` and `cluster`, and their results agree.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import nearkin.theory as theory
from nearkin.backends.minhash.prefixes import compute_difference_ratio
from nearkin.backends.minhash.profile import PROFILE_HASH_COUNT, SIMILARITIES, SetProfile
from nearkin.kernels.jit.intrinsics import HASH_LANES, TILE_LANES
from nearkin.kernels.minhash.parity_sketches import compute_sketch_density, compute_sketch_width
from nearkin.kernels.minhash.signatures import POISSON_RATE
from nearkin.options import MAX_HASH_COUNT, Options
from nearkin.pipeline.costs import (
    MINHASH_ROW_COST_NS,
    MINHASH_TOKEN_COST_NS,
    NEGLIGIBLE_COST_NS,
    PARITY_COMPARE_COST_NS,
    PARITY_COMPARE_WORD_COST_NS,
    PARITY_SKETCH_WORD_COST_NS,
    RANK_TOKEN_COST_NS,
    SET_ENTRY_COST_NS,
    VERIFY_COST_NS,
    VERIFY_TOKEN_COST_NS,
)
from nearkin.pipeline.plan import Plan
from nearkin.types import Array

POISSON_COST_FRACTION = 0.4  # of the cost of hashing a token, when Poisson points determine the hash
TILE_COST_FRACTION = 0.25  # of the cost of comparing two sketches, when the prefilter compares them in a tile
# Every pair may have this similarity, from a token or two, without any sampled hash showing it.
UNSEEN_SIMILARITY = 2 / PROFILE_HASH_COUNT
MAX_KEY_LENGTH = 48
FILTER_BITS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)  # the sketch widths to choose from, in bits per token
MIN_BITS_PER_DIFFERENCE = 8  # of a sketch, for each token in which a pair at the threshold may differ
HALF_WORD_BITS = 32


class _CostedPlan(NamedTuple):
    """A plan, and the cost in nanoseconds by which it is compared with others."""

    cost: float
    plan: Plan


class _FilterModel(NamedTuple):
    """The expected behavior of the parity filter at one width.

    Attributes:
        word_count: The width of the sketch of a set of the mean size.
        passes: For each of SIMILARITIES, whether a typical pair with that similarity passes the filter.
    """

    word_count: int
    passes: Array


def choose_plan(profile: SetProfile, options: Options) -> Plan:
    """Return the cheapest of a scan, prefix filtering and MinHash tables, for data like `profile` under `options`."""
    model = _CostModel(profile, options)
    if options.tables and options.key_length:
        return model.estimate_tables(options.tables, options.key_length).plan

    choices = [model.estimate_scan()]
    # Estimating prefix filtering counts tokens, so it is skipped if this lower bound on its cost rules it out.
    min_prefix_cost = model.estimate_prefix_selection()
    is_small_job = min_prefix_cost < min(choices[0].cost, NEGLIGIBLE_COST_NS)
    if is_small_job:  # estimating the tables would be most of its work, and a cheap exact plan makes that needless
        choices.append(model.estimate_prefixes())
    if _find_cheapest(choices).cost > NEGLIGIBLE_COST_NS:
        for table_count, key_length in _generate_table_shapes(options):
            cost, plan = model.estimate_tables(table_count, key_length)
            choices.append(_CostedPlan(cost + NEGLIGIBLE_COST_NS, plan))  # the penalty favors exact plans
    if not is_small_job and min_prefix_cost < _find_cheapest(choices).cost:
        choices.append(model.estimate_prefixes())
    return _find_cheapest(choices).plan


def get_min_filter_bits(threshold: float) -> float:
    """Return the narrowest of FILTER_BITS that rejects pairs far below `threshold`, even if a sample shows none."""
    required_bits = MIN_BITS_PER_DIFFERENCE * compute_difference_ratio(threshold)
    return next((bits for bits in FILTER_BITS if bits >= required_bits), FILTER_BITS[-1])


def _find_cheapest(choices: list[_CostedPlan]) -> _CostedPlan:
    """Return the first of `choices` that has the lowest cost."""
    return min(choices, key=lambda choice: choice.cost)


def _generate_table_shapes(options: Options) -> Iterator[tuple[int, int]]:
    """Yield (table count, key length) shapes that reach `options.recall`. The filter is lossless, so it needs none."""
    if options.recall == 1:
        return
    threshold = options.required_threshold
    for key_length in range(1, MAX_KEY_LENGTH + 1):
        # Even one expected collision at the threshold takes key_length / threshold**key_length hashes.
        if threshold**key_length * MAX_HASH_COUNT < key_length:
            return
        yield theory.tables_for(threshold, key_length, options.recall), key_length


def _estimate_collision_probabilities(key_length: int) -> Array:
    """Return, for each of SIMILARITIES, the probability that a pair has equal keys of `key_length` hashes."""
    # The probability that hashes drawn without replacement from the profile's all agree is an unbiased estimate of
    # similarity ** key_length.
    draw_indices = np.arange(min(key_length, PROFILE_HASH_COUNT))
    agreement_counts = np.arange(PROFILE_HASH_COUNT + 1)[:, None]
    draw_probabilities = np.maximum(agreement_counts - draw_indices, 0) / (PROFILE_HASH_COUNT - draw_indices)
    probabilities: Array = np.maximum(draw_probabilities.prod(axis=1), UNSEEN_SIMILARITY**key_length)
    return probabilities


class _CostModel:
    """Estimates the cost of each method, in nanoseconds. Arrays of pair counts are indexed like SIMILARITIES.

    Args:
        profile: The statistics of the data.
        options: The threshold and the seed.
    """

    def __init__(self, profile: SetProfile, options: Options) -> None:
        threshold = options.required_threshold
        self._profile = profile
        self._threshold = threshold
        self._scan_plan = Plan(method="scan", threshold=threshold, seed=options.seed, filter_bits=0)
        self._false_pairs = np.where(threshold > SIMILARITIES, profile.pair_counts, 0)
        self._prefix_length = (1 - threshold) * profile.mean_size + 1
        min_filter_bits = get_min_filter_bits(threshold)
        self._filters = {bits: self._model_filter(bits) for bits in FILTER_BITS if bits >= min_filter_bits}

    def estimate_scan(self) -> _CostedPlan:
        """Estimate the cost of comparing the sketches of all pairs."""
        return self._choose_filter(self._scan_plan, 0, self._false_pairs.sum(), self._false_pairs)

    def estimate_tables(self, table_count: int, key_length: int) -> _CostedPlan:
        """Estimate the cost of `table_count` MinHash tables with keys of `key_length` hashes."""
        profile = self._profile
        hash_count = math.ceil(table_count * key_length / HASH_LANES) * HASH_LANES
        no_point_probability = math.exp(-profile.mean_size * POISSON_RATE)
        hashed_tokens = profile.mean_size * min(POISSON_COST_FRACTION + no_point_probability, 1)
        hash_cost = hashed_tokens * MINHASH_TOKEN_COST_NS + MINHASH_ROW_COST_NS
        build_cost = profile.row_count * (hash_count * hash_cost + table_count * SET_ENTRY_COST_NS)

        collision_probabilities = _estimate_collision_probabilities(key_length)
        candidates = self._false_pairs * (1 - (1 - collision_probabilities) ** table_count)
        comparison_count = TILE_COST_FRACTION * table_count * (self._false_pairs @ collision_probabilities)
        tiled_rows_per_table = min(profile.pair_counts @ collision_probabilities / TILE_LANES, profile.row_count)
        plan = replace(self._scan_plan, method="tables", tables=table_count, key_length=key_length)
        return self._choose_filter(plan, build_cost, comparison_count, candidates, table_count * tiled_rows_per_table)

    def estimate_prefix_selection(self) -> float:
        """Estimate the cost of selecting every row's prefix and sorting its entries."""
        row_cost = self._profile.mean_size * RANK_TOKEN_COST_NS + self._prefix_length * SET_ENTRY_COST_NS
        return self._profile.row_count * row_cost

    def estimate_prefixes(self) -> _CostedPlan:
        """Estimate the cost of prefix filtering."""
        true_pair_count = (self._profile.pair_counts - self._false_pairs).sum()
        comparison_count = max(self._profile.count_prefix_candidates() - true_pair_count * self._prefix_length, 0)
        # The most similar pairs are the likeliest to share a rare token, so the comparisons go to those first.
        more_similar_counts = np.cumsum(self._false_pairs[::-1])[::-1] - self._false_pairs
        candidates = np.clip(comparison_count - more_similar_counts, 0, self._false_pairs)
        plan = replace(self._scan_plan, method="prefixes")
        return self._choose_filter(plan, self.estimate_prefix_selection(), comparison_count, candidates)

    def _choose_filter(
        self, plan: Plan, build_cost: float, comparison_count: float, candidates: Array, tiled_row_count: float = 0
    ) -> _CostedPlan:
        """Complete `plan` with the filter width that minimizes its cost.

        Args:
            plan: The method and its table shape.
            build_cost: The cost of generating the candidates.
            comparison_count: The number of sketch comparisons.
            candidates: The number of distinct false pairs that are compared, by similarity.
            tiled_row_count: The number of sketches that the prefilter copies into tiles.

        Returns:
            The plan with `filter_bits` and `cost` set.
        """
        sketch_count = self._profile.row_count + tiled_row_count
        word_cost = comparison_count * PARITY_COMPARE_WORD_COST_NS + sketch_count * PARITY_SKETCH_WORD_COST_NS
        verify_cost = VERIFY_COST_NS + self._profile.mean_size * VERIFY_TOKEN_COST_NS
        comparison_cost = comparison_count * PARITY_COMPARE_COST_NS
        search_cost, filter_bits = min(
            (comparison_cost + word_count * word_cost + candidates @ passes * verify_cost, bits)
            for bits, (word_count, passes) in self._filters.items()
        )
        total_cost = build_cost + search_cost
        return _CostedPlan(total_cost, replace(plan, filter_bits=filter_bits, cost=total_cost))

    def _model_filter(self, bits_per_token: float) -> _FilterModel:
        """Model the parity filter at `bits_per_token`, on two sets of the mean size."""
        size = self._profile.mean_size
        word_count = compute_sketch_width(int(size), compute_sketch_density(bits_per_token))
        unshared_tokens = 2 * size * (1 - SIMILARITIES) / (1 + SIMILARITIES)
        # Each unshared token flips one random bit, so the expected Hamming distance saturates at half of the bits.
        half_bits = HALF_WORD_BITS * word_count
        differing_bits = -half_bits * np.expm1(-unshared_tokens / half_bits)
        return _FilterModel(word_count, differing_bits <= 2 * size * compute_difference_ratio(self._threshold))
