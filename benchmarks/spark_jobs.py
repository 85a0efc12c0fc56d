"""nearkin and MLlib on two executors of one core and 2 GB. Each job has a new session, whose start is not timed.

python benchmarks/spark_jobs.py PIPELINE CORPUS OUTPUT
"""

import json
import sys
import threading
import time
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from corpora import ensure_corpus
from peers import THRESHOLD, WORD_PATTERN
from timing import NEARKIN, make_script_command, measure_command, print_header, print_row, run_command

TIMEOUT_SECONDS = 600
MLLIB_SEED = 7  # MLlib's time varies with the seed; this is the faster of the two tried
SAMPLE_DIVISORS = (4, 3, 2, 1)  # the corpus is divided by each in turn, for as long as MLlib finishes


def run_nearkin_join(frame):
    """Return nearkin's pairs for `frame`."""
    import nearkin.spark

    return nearkin.spark.join(frame)


def run_nearkin_dedup(frame):
    """Return the rows that nearkin removes from `frame`."""
    import nearkin.spark

    return nearkin.spark.dedup(frame).removed


def run_mllib_join(frame):
    """Return MLlib's pairs for `frame`. Three tables are the minimum for a recall of 0.99 at the threshold."""
    from pyspark.ml import Pipeline
    from pyspark.ml.feature import HashingTF, MinHashLSH, NGram, RegexTokenizer

    tokenizer = RegexTokenizer(inputCol="text", outputCol="words", pattern=f"(?U){WORD_PATTERN.pattern}", gaps=False)
    shingled = (
        Pipeline(stages=[tokenizer, NGram(n=5, inputCol="words", outputCol="shingles")]).fit(frame).transform(frame)
    )
    feature_hasher = HashingTF(inputCol="shingles", outputCol="set", numFeatures=2**30, binary=True)
    sets = feature_hasher.transform(shingled.where("size(shingles) > 0")).select("id", "set")
    model = MinHashLSH(inputCol="set", outputCol="hashes", numHashTables=3, seed=MLLIB_SEED).fit(sets)
    hashed = model.transform(sets).persist()
    pairs = model.approxSimilarityJoin(hashed, hashed, 1 - THRESHOLD + 1e-9).where("datasetA.id < datasetB.id")
    return pairs.selectExpr("datasetA.id as left", "datasetB.id as right")


def run_pipeline(name: str, source: str, output: str) -> dict:
    """Run the function `name` in a new session. Return its seconds and shuffle bytes, or an empty dict on a timeout."""
    from nearkin.distributed.spark.session import open_session

    with open_session("local-cluster[2,1,2048]", {"spark.executor.memory": "2g"}) as session:
        context = session.sparkContext
        started = time.perf_counter()
        timeout_timer = threading.Timer(TIMEOUT_SECONDS, context.cancelAllJobs)
        timeout_timer.start()
        try:
            pq.write_table(globals()[name](session.read.parquet(source)).toArrow(), output)
        except Exception:
            if time.perf_counter() - started < TIMEOUT_SECONDS:
                raise
            return {}
        finally:
            timeout_timer.cancel()
        seconds = time.perf_counter() - started
        api_url = f"{context.uiWebUrl}/api/v1/applications/{context.applicationId}"
        executors = json.load(urllib.request.urlopen(f"{api_url}/executors"))
        return {"seconds": seconds, "shuffle_bytes": sum(executor["totalShuffleWrite"] for executor in executors)}


def measure_pipeline(name: str, source: Path, output: Path) -> dict:
    """Call `run_pipeline` in a subprocess, and return its result."""
    return json.loads(
        run_command([*make_script_command("spark_jobs.py"), name, source, output], {}).stdout.splitlines()[-1]
    )


def ensure_sample(name: str, divisor: int, work_directory: Path) -> Path:
    """Return the path of a random sample of 1/`divisor` of corpus `name`, building the file if it is missing."""
    path = work_directory / f"{name}-part-{divisor}.parquet"
    if not path.exists():
        table = pq.read_table(ensure_corpus(name, work_directory))
        pq.write_table(
            table.filter(np.random.default_rng(0).random(len(table)) < 1 / divisor), path, row_group_size=3000
        )
    return path


def read_pairs(path: Path) -> set:
    """Return the (left, right) pairs in the Parquet file at `path`."""
    return set(pd.read_parquet(path, columns=["left", "right"]).itertuples(index=False))


def benchmark_spark(work_directory: Path) -> None:
    """Compare joins on growing samples of the kernel corpus, until MLlib times out."""
    for divisor in SAMPLE_DIVISORS:
        source = ensure_sample("kernel", divisor, work_directory)
        mllib_metrics = measure_pipeline("run_mllib_join", source, work_directory / "output.parquet")
        if not mllib_metrics:
            print(f"\nMLlib did not finish 1/{divisor} of the kernel corpus in {TIMEOUT_SECONDS} s.")
            return
        compare_with_mllib(mllib_metrics, source, divisor, work_directory / "output.parquet")


def compare_with_mllib(mllib_metrics: dict, source: Path, divisor: int, output: Path) -> None:
    """Run nearkin on `source`, and print its results beside `mllib_metrics`. On entry, `output` has MLlib's pairs."""
    runs = {"MLlib": (mllib_metrics, read_pairs(output))}
    runs["`nearkin.spark.join`"] = measure_pipeline("run_nearkin_join", source, output), read_pairs(output)
    local_timing = measure_command(NEARKIN, "join", source, "--id", "id", "-o", output)
    runs["The local engine"] = {"seconds": local_timing.seconds, "shuffle_bytes": 0}, read_pairs(output)
    run_command([NEARKIN, "join", source, "--id", "id", "-o", output, "--recall", 1], {})
    true_pairs = read_pairs(output)
    row_count = pq.read_metadata(source).num_rows
    print_header(
        f"1/{divisor} of the kernel corpus", "Time", "Against nearkin on Spark", "Recall", "Shuffled for each row"
    )
    for name, (metrics, pairs) in runs.items():
        ratio = metrics["seconds"] / runs["`nearkin.spark.join`"][0]["seconds"]
        cells = f"{len(pairs & true_pairs) / len(true_pairs):.4f}", f"{metrics['shuffle_bytes'] / row_count:,.0f} B"
        print_row(name, f"{metrics['seconds']:.1f} s", f"{ratio:.2f}x", *cells)


def benchmark_spark_scaling(work_directory: Path) -> None:
    """Print the time and shuffle volume of `nearkin.spark.dedup` at two input sizes."""
    print_header("`nearkin.spark.dedup`", "Rows", "Time", "Shuffled for each row")
    for name, divisor in (("documents-1m", 4), ("documents-1m", 1)):
        source = ensure_sample(name, divisor, work_directory)
        metrics = measure_pipeline("run_nearkin_dedup", source, work_directory / "output.parquet")
        row_count = pq.read_metadata(source).num_rows
        print_row(
            f"1/{divisor} of {name}",
            f"{row_count:,}",
            f"{metrics['seconds']:.0f} s",
            f"{metrics['shuffle_bytes'] / row_count:,.0f} B",
        )


if __name__ == "__main__":
    print(json.dumps(run_pipeline(*sys.argv[1:])))
