import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_near_duplicates

import nearkin as nk

DEFAULT_RECALL = 0.99


def to_list_array(matrix):
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def make_unrelated_rows(row_count, token_count=400):
    """Return a matrix of random 40-bit tokens, with one set in each row."""
    return np.random.default_rng(0).integers(0, 2**40, (row_count, token_count))


@given(st.floats(0.001, 1), st.floats(0.001, 1), st.integers(0, 10**10))
def test_every_plan_meets_the_requested_recall(threshold, recall, row_count):
    assert nk.plan(threshold=threshold, recall=recall, rows=row_count).recall >= recall


def test_the_table_count_is_minimal():
    plan = nk.plan(threshold=0.7)
    assert nk.theory.recall(0.7, plan.key_length, plan.tables - 1) < DEFAULT_RECALL
    assert plan.recall >= DEFAULT_RECALL


def test_more_rows_get_longer_keys():
    assert nk.plan(rows=10**5).key_length < nk.plan(rows=10**9).key_length


def test_small_inputs_and_recall_one_are_searched_exactly():
    assert nk.plan(make_near_duplicates(200)).recall == 1
    assert nk.plan(to_list_array(make_unrelated_rows(20_000)), recall=1).method == "prefixes"


def test_boilerplate_gets_longer_keys():
    unrelated_rows = make_unrelated_rows(30_000)
    boilerplate_rows = np.tile(unrelated_rows[0], (30_000, 1))
    boilerplate_rows[:, :120] += np.repeat(np.random.default_rng(1).integers(0, 8, (30_000, 24)), 5, axis=1)
    assert nk.plan(to_list_array(unrelated_rows)).key_length + 4 < nk.plan(to_list_array(boilerplate_rows)).key_length


def test_a_token_in_every_row_gives_a_key_length_above_one():
    matrix = make_unrelated_rows(30_000)
    matrix[:, 0] = 7
    assert all(nk.plan(to_list_array(matrix), seed=seed).key_length > 1 for seed in range(3))


@pytest.mark.parametrize("job", [nk.join, nk.cluster, nk.dedup])
def test_every_job_uses_the_plan_that_nk_plan_returns(job):
    rows = to_list_array(make_unrelated_rows(20_000))
    assert job(rows).plan == nk.plan(rows)
    assert nk.plan(rows).method == "tables"


def test_explicit_table_options_determine_the_reported_recall():
    plan = nk.plan(tables=16, key_length=8)
    assert plan.recall == pytest.approx(0.9470, rel=1e-3)
    assert plan.recall_at(0.3) == pytest.approx(0.00105, rel=1e-3)
