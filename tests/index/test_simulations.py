"""The formulas of `theory` against real indexes. Seeds count from 0; tolerances are 4 standard errors."""

import math

import numpy as np
import pytest
from samples import make_planted_pairs

import nearkin as nk
from nearkin import theory
from nearkin.families import MinHash
from nearkin.families.minhash import FastSketch

QUERY = np.arange(20)


def accept_all(value, query):
    return True


def make_overlapping_sets(intersection_size, row_count, first_token=100):
    """Return random sets whose Jaccard similarity to QUERY is `intersection_size` / 30."""
    rng = np.random.default_rng(intersection_size)
    return [
        np.r_[rng.permutation(20)[:intersection_size], first_token + 10 * row + np.arange(10)]
        for row in range(row_count)
    ]


def measure_recall(intersection_size, union_size, k, tables, seed_count, **refinement):
    """Return the measured recall, the index's predicted recall and a tolerance. Each seed builds a new index."""
    pair_count = 25
    rows = make_planted_pairs(pair_count, intersection_size, union_size)
    hit_count = 0
    for seed in range(seed_count):
        index = nk.AmplifiedIndex(
            enumerate(rows[::2]), MinHash(), k, tables, accept_all, seed=seed, threads=1, **refinement
        )
        hit_count += sum(row in index.query(query).accepted for row, query in enumerate(rows[1::2]))
    trial_count = pair_count * seed_count
    measured = hit_count / trial_count
    tolerance = 4 * math.sqrt(measured * (1 - measured) / trial_count)
    return measured, index.recall_at(intersection_size / union_size), tolerance


def test_far_records_give_the_expected_entries():
    records = list(enumerate(make_overlapping_sets(9, 200)))
    totals = [
        nk.AmplifiedIndex(records, MinHash(), 2, 8, accept_all, seed=seed, threads=1).query(QUERY, 0).total
        for seed in range(300)
    ]
    bound = theory.far_entries(0.3, 2, 8, 200)
    assert np.mean(totals) == pytest.approx(bound, abs=4 * np.std(totals) / math.sqrt(300))
    assert nk.AmplifiedIndex(enumerate([QUERY] * 200), MinHash(), 2, 8, accept_all).query(QUERY, 0).total == 200 * 8


def test_the_budget_bound_needs_the_total_and_not_the_far_entries():
    """The near record comes after 60 far ones and 60 of intermediate similarity."""
    records = list(enumerate([*make_overlapping_sets(3, 60), *make_overlapping_sets(18, 60, 10_000), QUERY[:16]]))
    indexes = [nk.AmplifiedIndex(records, MinHash(), 2, 6, accept_all, seed=seed, threads=1) for seed in range(400)]
    far_entry_count = theory.far_entries(0.1, 2, 6, 60)
    total = far_entry_count + 6 * (60 * 0.6**2 + 0.8**2)
    miss_rates = {
        budget: np.mean([120 not in index.query(QUERY, budget).accepted for index in indexes])
        for budget in (20, 150, 300, 1000)
    }
    assert all(miss_rate <= theory.budget_miss(0.8, 2, 6, total, budget) for budget, miss_rate in miss_rates.items())
    assert miss_rates[20] > theory.budget_miss(0.8, 2, 6, far_entry_count, 20)


@pytest.mark.parametrize("refinement", [{}, {"pool": 3}, {"pool": 10}, {"short_tables": 5}])
def test_recall_equals_the_formula(refinement):
    measured, expected, tolerance = measure_recall(6, 20, 2, 12, 200, **refinement)
    assert measured == pytest.approx(expected, abs=tolerance)
    if refinement:
        assert abs(measured - theory.recall(0.3, 2, 12)) > tolerance


@pytest.mark.parametrize(("intersection_size", "union_size"), [(1, 2), (4, 5), (16, 20), (30, 100), (1600, 2000)])
@pytest.mark.parametrize(("k", "tables"), [(1, 3), (3, 8), (8, 16)])
def test_the_sketch_finds_at_least_what_independent_tables_do(intersection_size, union_size, k, tables):
    """Compare hash keys without an index, which is fast enough for many more pairs."""
    family = FastSketch(bins=tables)
    rows = make_planted_pairs(4000 if union_size < 1000 else 1000, intersection_size, union_size)
    measured = family.measured_recall(rows[::2], rows[1::2], k=k, tables=tables)
    lower_bound = theory.sketch_recall(intersection_size / union_size, k, tables)
    assert measured >= lower_bound - 4 * math.sqrt(lower_bound * (1 - lower_bound) / (len(rows) / 2))
    agreements = family.draw(k * tables).compute_collisions(rows[::2], rows[1::2])
    assert agreements.mean() == pytest.approx(intersection_size / union_size, abs=2 / math.sqrt(agreements.size))


def test_the_sketch_exceeds_its_recall_bound_on_small_sets():
    measured, lower_bound, tolerance = measure_recall(4, 5, 8, 16, 200, sketch=True)
    assert lower_bound == theory.recall(0.8, 8, 16)
    assert measured == pytest.approx(0.962, abs=tolerance)
    assert measured > lower_bound
