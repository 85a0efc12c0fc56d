"""The Spark jobs on a local cluster with two executor processes."""

import contextlib
import os
import signal

import geometry
import numpy as np
import psutil
import pyarrow as pa
import pytest
from samples import list_result_rows, make_near_duplicates, make_sentence

import nearkin as nk

pytestmark = pytest.mark.spark
# At 100, the chain has 100,000 rows and the cluster of near-duplicates has a million.
SCALE = int(os.environ.get("NEARKIN_TEST_SCALE", 1))
JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC" if SCALE == 1 else ""  # for fast start-up
SPARK_SETTINGS = {
    "spark.driver.extraJavaOptions": JVM_OPTIONS,
    "spark.executor.extraJavaOptions": JVM_OPTIONS,
    "spark.ui.enabled": "false",
    "spark.executor.memory": "2g",
}


@pytest.fixture(scope="module")
def spark():
    from nearkin.distributed.spark.session import open_session

    with open_session("local-cluster[2,1,2048]", SPARK_SETTINGS) as session:
        yield session


@pytest.fixture
def spark_api(spark):
    """The module `nearkin.spark`, imported lazily because it requires PySpark."""
    import nearkin.spark

    return nearkin.spark


def create_shuffled_frame(spark, values, **columns):
    """Return a frame with `values` as its text column, shuffled so that only the ids give the input order."""
    table = pa.table({"id": np.arange(len(values)), "text": values, **columns})
    return spark.createDataFrame(table.take(np.random.default_rng(0).permutation(len(values))))


def collect_sorted_rows(frame):
    return sorted(zip(*frame.toArrow().to_pydict().values(), strict=True))


def find_executor_processes():
    """Return the Spark executors among the descendants of this process."""
    executors = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # A Python worker can exit at any time.
            if any(argument.endswith("CoarseGrainedExecutorBackend") for argument in process.cmdline()):
                executors.append(process)
    return executors


def test_a_join_gives_the_local_pairs_after_an_executor_is_killed(spark, spark_api, monkeypatch):
    from nearkin.distributed.spark.shuffle import SparkExchange

    texts = [*map(make_sentence, make_near_duplicates(3000)), None, ""]
    options = {"shingle": "words:1", "tables": 4, "key_length": 6}
    fetch_values = SparkExchange.fetch_values
    killed_executors = []

    def kill_executor_and_fetch_values(*args):
        if not killed_executors:
            executor = find_executor_processes()[0]
            executor.send_signal(signal.SIGKILL)
            killed_executors.append(executor)
        return fetch_values(*args)

    monkeypatch.setattr(SparkExchange, "fetch_values", kill_executor_and_fetch_values)
    pairs = spark_api.join(create_shuffled_frame(spark, texts), **options)
    assert collect_sorted_rows(pairs) == list_result_rows(nk.join(texts, **options))
    assert not killed_executors[0].is_running()


def test_dedup_of_a_chain_keeps_alternate_rows(spark, spark_api, monkeypatch):
    from nearkin.distributed import selection

    monkeypatch.setattr(selection, "EDGES_PER_RANGE", 100)
    chain = [list(range(start, start + 10)) for start in range(1000 * SCALE)]
    actual = spark_api.dedup(create_shuffled_frame(spark, chain, note=np.arange(len(chain))))
    expected = nk.dedup(chain)
    assert collect_sorted_rows(actual.removed) == list_result_rows(expected)
    spark.catalog.clearCache()
    assert collect_sorted_rows(actual.kept.select("note")) == [(row,) for row in expected.kept]


def test_dedup_of_one_large_cluster_keeps_the_longest_text(spark, spark_api):
    template = make_sentence(range(60))
    texts = [f"{template} row{row}" for row in range(10_000 * SCALE)]
    actual = spark_api.dedup(create_shuffled_frame(spark, texts), keep="longest")
    assert collect_sorted_rows(actual.removed) == list_result_rows(nk.dedup(texts, keep="longest"))


def test_single_linkage_on_vectors_gives_the_local_components(spark, spark_api):
    points, threshold = geometry.make_clustered_points("cosine", 12_000)
    vectors = pa.array([None, *points.tolist()], pa.list_(pa.float32()))
    options = {"linkage": "single", "threshold": threshold}
    clusters = spark_api.cluster(create_shuffled_frame(spark, vectors), **options)
    assert collect_sorted_rows(clusters) == list_result_rows(nk.cluster(vectors, **options))


def test_an_empty_frame_gives_empty_results(spark, spark_api):
    empty_frame = spark.createDataFrame([], "id string, text string")
    assert collect_sorted_rows(spark_api.join(empty_frame)) == []
    assert collect_sorted_rows(spark_api.dedup(empty_frame).removed) == []
    assert collect_sorted_rows(spark_api.cluster(empty_frame)) == []


def test_max_pairs_counts_the_pairs_of_exact_duplicates(spark, spark_api):
    frame = create_shuffled_frame(spark, [[1, 2, 3, 4]] * 3 + [[1, 2, 3, 4, 5]] * 2)
    with pytest.raises(nk.TooManyPairsError):
        spark_api.join(frame, max_pairs=9)


def test_invalid_input_or_options_raise_an_error_that_names_the_cause(spark, spark_api):
    table = pa.table({"id": [1, 1], "text": ["a", "b"], "key": [1, 2], "vector": [[1.0], [np.nan]]})
    frame = spark.createDataFrame(table)
    for options, expected_message in (
        ({}, "2 rows have the id 1"),
        ({"id": "key", "column": "vector"}, "the id 2 has NaN"),
        ({"column": "body"}, "no column 'body'"),
        ({"measure": "containment"}, "Spark has no containment"),
        ({"measure": "cosine"}, "Spark has no cosine for a column of string"),
    ):
        with pytest.raises(nk.NearkinError, match=expected_message):
            spark_api.join(frame, **options)
