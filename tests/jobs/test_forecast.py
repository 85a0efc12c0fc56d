import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import make_near_duplicates
from scipy import sparse

import nearkin as nk


def make_code_clusters(sizes, seed=0):
    """Return shuffled clusters of 64-bit codes. Half of a cluster's rows are identical, and the rest flip one bit."""
    rng = np.random.default_rng(seed)
    rows = np.repeat(rng.integers(0, 2**63, len(sizes)), sizes)
    flip_masks = rng.integers(0, 2, len(rows)) << rng.integers(0, 63, len(rows))
    return rng.permutation(rows ^ flip_masks)


@pytest.mark.parametrize(
    "sizes",
    [[2] * 10_000 + [1] * 80_000, [10] * 5000 + [1] * 50_000, [3000] + [3] * 9000 + [1] * 70_000],
    ids=["pairs", "tens", "one large cluster"],
)
@pytest.mark.parametrize("has_two_inputs", [False, True])
def test_pairs_and_removals_are_forecast_from_a_sample(sizes, has_two_inputs):
    rows = make_code_clusters(sizes)
    options = {"measure": "hamming", "threshold": 2}
    data, other = (rows[:60_000], rows[60_000:]) if has_two_inputs else (rows, None)
    forecast = nk.forecast(data, other, **options)
    assert forecast.sampled_rows < len(data) / 5
    assert forecast.pairs == pytest.approx(len(nk.join(data, other, **options)), rel=0.3)
    assert forecast.removed == pytest.approx(len(nk.dedup(data, against=other, **options).removed), rel=0.35)


@pytest.mark.parametrize("measure", ["jaccard", "containment", "cosine"])
def test_a_small_input_is_counted_exactly_with_the_plan_of_join(measure):
    rows = [list(map(str, row)) for row in make_near_duplicates(400)]
    labels = np.arange(400) % 3
    forecast = nk.forecast(rows, measure=measure, within=labels)
    pairs = nk.join(rows, measure=measure, within=labels)
    assert forecast.sampled_rows == 400
    assert forecast.pairs == len(pairs)
    assert forecast.plan == pairs.plan


def test_every_container_gives_the_same_sample(tmp_path):
    texts = [f"row {number % 15_000}" for number in range(20_000)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "rows.parquet", row_group_size=777)
    matrix = sparse.coo_matrix((np.ones(20_000), (np.arange(20_000), np.arange(20_000) % 15_000)))
    containers = iter(texts), np.array(texts), pd.Series(texts), pl.Series(texts), tmp_path / "rows.parquet", matrix
    assert {nk.forecast(data).pairs for data in containers} == {nk.forecast(texts).pairs}


def test_scratch_files_are_forecast_only_above_the_memory_limit():
    rows = make_code_clusters([1] * 300_000)
    uncapped = nk.forecast(rows, measure="hamming", threshold=2, memory="4GB")
    capped = nk.forecast(rows, measure="hamming", threshold=2, memory="100MB")
    assert uncapped.dedup.scratch_bytes == 0
    assert capped.dedup.scratch_bytes > 0
    assert capped.dedup.memory_bytes < uncapped.dedup.memory_bytes


def test_an_error_has_the_row_index_in_the_input_and_not_in_the_sample():
    with pytest.raises(nk.RowError) as raised:
        nk.forecast(np.where(np.arange(20_000)[:, None] < 19_000, 1.0, np.nan))
    assert 19_000 <= raised.value.row < 19_050


@pytest.mark.parametrize("rows", [[], [None, ""], np.empty((0, 4))])
def test_empty_input_has_no_pairs(rows):
    assert nk.forecast(rows).pairs == 0


def test_a_small_chain_has_the_removals_of_dedup():
    assert nk.forecast([range(start, start + 10) for start in range(100)]).removed == 50
