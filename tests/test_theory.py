import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import nearkin as nk
from nearkin import theory


def test_formulas_match_textbook_values():
    assert theory.recall(0.8, 8, 16) == pytest.approx(0.9470, abs=5e-5)
    assert theory.recall(0.3, 8, 16) == pytest.approx(0.00105, abs=5e-6)
    assert theory.gaussian_collision(1, 4) == pytest.approx(0.8005, abs=5e-5)
    assert theory.rho(0.5, 0.25) == 0.5
    assert theory.miss_any(0.5, 1, 4, near_records=3) == 3 / 16
    assert theory.budget_miss(0.5, 1, 2, expected_total=5, budget=9) == 0.75


@pytest.mark.parametrize(
    ("collision_probability", "distribution"),
    [(theory.gaussian_collision, stats.norm), (theory.cauchy_collision, stats.cauchy)],
)
@pytest.mark.parametrize("ratio", [1e-9, 0.1, 1, 4, 50])
def test_p_stable_collision_probabilities_equal_their_integrals(collision_probability, distribution, ratio):
    expected, _ = integrate.quad(lambda offset: 2 * distribution.pdf(offset) * (1 - offset / ratio), 0, ratio)
    assert collision_probability(3 / ratio, 3) == pytest.approx(expected)


def test_mixed_key_lengths_need_an_eighth_of_the_tables():
    assert theory.classic_shape(10**6, 0.1, 0.011, 1 / math.e) == (4, 10_000, 0)
    assert theory.mixed_shape(10**6, 0.1, 0.011, 1 / math.e).tables == pytest.approx(1293, abs=1)


@pytest.mark.parametrize("compute_shape", [theory.classic_shape, theory.mixed_shape])
@given(st.integers(1, 10**9), st.floats(0.05, 1), st.floats(0.05, 0.9), st.floats(0.001, 0.9))
def test_table_shapes_meet_their_recall_and_cost_bounds(compute_shape, record_count, p1, probability_ratio, delta):
    """A near record is missed with probability at most `delta`, and a table holds about one far entry."""
    p2 = p1 * probability_ratio
    k, tables, short_table_count = compute_shape(record_count, p1, p2, delta)
    assert theory.mixed_recall(p1, k, tables, short_table_count) >= 1 - delta - 1e-6
    far_entry_count = record_count * p2**k * (tables - short_table_count + max(short_table_count - 1, 0) / p2)
    assert far_entry_count <= tables * (1 + 1e-9) + 1


@given(st.floats(0, 1), st.integers(1, 3), st.integers(1, 2000), st.integers(1, 9))
def test_pooled_recall_is_the_expectation_over_binomials(p, k, tables, pool):
    binomial_probabilities = [math.comb(pool, hits) * p**hits * (1 - p) ** (pool - hits) for hits in range(pool + 1)]
    miss_probability = sum(
        math.prod(binomial_probabilities[hits] for hits in outcome) * (1 - math.prod(outcome) / pool**k) ** tables
        for outcome in itertools.product(range(pool + 1), repeat=k)
    )
    assert theory.pooled_recall(p, k, tables, pool) == pytest.approx(1 - miss_probability, abs=1e-6)
    assert 1 - miss_probability <= theory.recall(p, k, tables) + 1e-12


def test_pooling_lowers_recall_below_the_target_for_independent_tables():
    assert theory.pooled_recall(0.8, 8, theory.tables_for(0.8, 8, 0.99), pool=20) == pytest.approx(0.978, abs=0.001)


def test_ladder_table_count_includes_the_union_bound_over_levels():
    assert theory.ladder_miss(0.5, 6, 2**6, levels=20) == 1
    tables = theory.ladder_tables(0.5, 6, levels=20, delta=0.01)
    assert tables == math.ceil(math.log(2000) * 64)
    assert theory.ladder_miss(0.5, 6, tables, levels=20) <= 0.01


def test_costs_equal_the_sums_of_their_terms():
    cost_parameters = {
        "input_words": 1000,
        "hash_cost": 9,
        "function_words": 5,
        "check_cost": 7,
        "scanned": 40,
        "verified": 11,
    }
    assert theory.costs(100, 2, 3, **cost_parameters) == (1000 + 3 + 6000, 1000 + 30 + 600 + 3, 60 + 40 + 77)


@pytest.mark.parametrize(
    "call",
    [
        lambda: theory.recall(1.2, 1, 1),
        lambda: theory.recall(0.5, 0, 1),
        lambda: theory.recall(0.5, 1, 0),
        lambda: theory.tables_for(0.5, 1, 1),
        lambda: theory.rho(0.3, 0.8),
        lambda: theory.classic_shape(10, 0.8, 0.3, 0),
        lambda: theory.budget_miss(0.5, 1, 1, 1, -1),
        lambda: theory.mixed_recall(0.5, 2, 3, 4),
    ],
)
def test_out_of_range_arguments_raise(call):
    with pytest.raises(nk.OptionError):
        call()
