"""The guarantees of every job: recall, repeatability, bounded work, and clear errors."""

import math
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from samples import list_result_rows, make_near_duplicates, make_planted_pairs, make_sentence

import nearkin as nk
from nearkin.pipeline.verification import CandidateVerifier
from nearkin.records import columns

JOBS = [nk.join, nk.dedup, nk.cluster]


def to_arrow_lists(matrix):
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def make_edited_copies(row_count, edit_count, size=100):
    """Return copies of one set of `size` tokens, each with up to `edit_count` tokens replaced."""
    rng = np.random.default_rng(0)
    matrix = np.tile(np.arange(size), (row_count, 1))
    positions = rng.integers(0, size, (row_count, edit_count))
    replacements = rng.integers(size, 2**40, (row_count, edit_count))
    np.put_along_axis(matrix, positions, replacements, axis=1)
    return to_arrow_lists(matrix)


@pytest.mark.parametrize("recall", [0.9, 0.99])
@pytest.mark.parametrize(
    ("intersection_size", "union_size"), [(6, 20), (1, 2), (35, 50), (4, 5), (160, 200), (18, 20), (19, 20)]
)
def test_pairs_at_the_threshold_are_found_at_the_recall(intersection_size, union_size, recall):
    """Default seed, tolerance of four standard errors. With a third fewer tables, the error would exceed ten."""
    plan = nk.plan(threshold=intersection_size / union_size, recall=recall)
    pair_count = 10_000
    rows = make_planted_pairs(pair_count, intersection_size, union_size)
    pairs = nk.join(rows, threshold=plan.threshold, tables=plan.tables, key_length=plan.key_length)
    assert plan.recall >= recall
    standard_error = math.sqrt(plan.recall * (1 - plan.recall) / pair_count)
    assert len(pairs) / pair_count == pytest.approx(plan.recall, abs=4 * standard_error)


def test_one_fixed_pair_is_found_at_the_recall_over_seeds():
    texts = [make_sentence(range(8)), make_sentence(range(9))]
    pair_counts = [len(nk.join(texts, tables=3, key_length=5, seed=seed, threads=1)) for seed in range(1000)]
    assert np.mean(pair_counts) == pytest.approx(nk.theory.recall(0.8, 5, 3), abs=0.05)


@pytest.mark.parametrize("job", JOBS)
def test_threads_and_batches_do_not_change_the_result(job, monkeypatch):
    texts = list(map(make_sentence, make_near_duplicates(3000)))
    options = {"tables": 3, "key_length": 5, "threshold": 0.7}
    expected = list_result_rows(job(texts, threads=1, **options))
    monkeypatch.setattr(columns, "BATCH_BYTES", 3000)
    assert list_result_rows(job(texts, threads=5, **options)) == expected
    assert list_result_rows(job(pa.chunked_array([texts[:7], texts[7:]]), **options)) == expected
    assert list_result_rows(job(texts, seed=1, **options)) != expected


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    ("rows", "expected_row_counts"),
    [([], (0, 0, 0)), (["a"], (0, 0, 1)), ([None], (0, 0, 1)), (["a", "b"], (0, 0, 2)), (["a"] * 4, (6, 3, 4))],
)
def test_trivial_inputs_give_valid_results(force_set_method, job, rows, expected_row_counts):
    result = job(rows)
    assert len(result.to_arrow()) == expected_row_counts[JOBS.index(job)]
    assert str(result.plan) in repr(result)


def test_a_million_identical_rows_form_one_cluster_and_exceed_max_pairs():
    rows = pa.repeat("the same row, again and again", 1_000_000)
    assert nk.dedup(rows).kept.tolist() == [0]
    assert nk.cluster(rows, linkage="single").sizes.tolist() == [1_000_000]
    with pytest.raises(nk.TooManyPairsError, match="dedup"):
        nk.join(rows)


@pytest.mark.parametrize("options", [{}, {"recall": 1}, {"tables": 16, "key_length": 6}])
def test_near_duplicates_take_linear_work(options):
    rows = make_edited_copies(100_000, 1)
    for result in (nk.cluster(rows, **options), nk.cluster(rows, linkage="single", **options)):
        assert result.sizes.tolist() == [100_000]
        assert result.stats.compared < 300_000


def test_a_join_of_near_duplicates_raises_long_before_it_collects_max_pairs(monkeypatch):
    batch_sizes = []
    find_pairs = CandidateVerifier.find_pairs

    def find_and_count_pairs(*args):
        for batch in find_pairs(*args):
            batch_sizes.append(len(batch.rows))
            yield batch

    monkeypatch.setattr(CandidateVerifier, "find_pairs", find_and_count_pairs)
    with pytest.raises(nk.TooManyPairsError, match="dedup"):
        nk.join(make_edited_copies(100_000, 1))
    assert 0 < sum(batch_sizes) < 10_000_000


def test_a_shared_template_is_not_verified_pair_by_pair():
    assert nk.dedup(make_edited_copies(20_000, 28)).stats.verified < 20_000


def count_pairs(_=None):
    return len(nk.join(make_near_duplicates(300), threads=2))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_jobs_run_from_several_threads_and_after_a_fork():
    expected = count_pairs()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_pairs, range(8))) == [expected] * 8
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(count_pairs).get(60) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 80}, "threshold must be"),
        ({"threshold": 0}, "threshold must be"),
        ({"threshold": math.nan}, "threshold must be"),
        ({"threshold": "0.8"}, "threshold must be"),
        ({"recall": True}, "recall must be"),
        ({"shingle": "word:5"}, "words:N or chars:N"),
        ({"shingle": "chars:0"}, "words:N or chars:N"),
        ({"normalize": "strict"}, "'standard' or 'loose' or 'none'"),
        ({"measure": "dice"}, "measure must be"),
        ({"seed": -1}, "seed must be"),
        ({"threads": 0}, "threads must be"),
        ({"tables": 4}, "Give both"),
        ({"tables": 4000, "key_length": 100}, "at most 65,536"),
        ({"bands": 4}, "no option 'bands'"),
        ({"keep": "best"}, "keep must be"),
        ({"keep": [1]}, "keep has 1 values for 2 rows"),
        ({"keep": ["a", "b"]}, "numbers or times"),
        ({"within": "site"}, "one value for each row"),
        ({"within": [1, "a"]}, "one type"),
        ({"within": [1, 2], "against": ["a"]}, "tuple of two"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(nk.NearkinError, match=message):
        nk.dedup(["a", "b"], **options)


@pytest.mark.parametrize("threshold", [np.float32(0.8), Fraction(4, 5), Decimal("0.8")])
def test_a_threshold_is_read_as_its_decimal_representation(threshold):
    assert len(nk.join([range(4), range(5)], threshold=threshold)) == 1
