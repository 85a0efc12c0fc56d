"""The families and the refinements of `AmplifiedIndex`, in one process."""

import math
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from corpora import ensure_corpus, load_fashion_mnist
from datasketch import WeightedMinHashGenerator
from rensa import RMinHash
from scipy import sparse
from timing import measure_best_seconds, print_header, print_row

import nearkin as nk
from nearkin.families import Hyperplanes, KMeans, Learned, MinHash, WeightedMinHash
from nearkin.predicates import Jaccard
from nearkin.records.columns import iterate_batches
from nearkin.records.sets import TokenSets
from nearkin.records.text import encode_texts

HASH_COUNT = 128


def benchmark_hashing(work_directory: Path) -> None:
    """Print the throughput of `MinHash` and `WeightedMinHash` beside their peers'."""

    def print_comparison(name: str, token_count: int, run_nearkin, run_peer) -> None:
        """Time both functions, and print their rates in tokens per second."""
        rates = [token_count / 1e6 / measure_best_seconds(3, function) for function in (run_nearkin, run_peer)]
        print_row(
            name, *(f"{rate:.3g}M" if rate < 100 else f"{rate:.0f}M" for rate in rates), f"{rates[0] / rates[1]:.1f}x"
        )

    print_header("Tokens a second, to 128 hashes", "nearkin", "Peer", "Ratio")
    rng = np.random.default_rng(0)
    texts = pq.read_table(ensure_corpus("kernel", work_directory))["text"]
    sets = TokenSets.concatenate([encode_texts(batch, "words:5", "standard")[0] for batch in iterate_batches(texts)])
    inputs = {"the kernel corpus's shingles": sets.sizes[sets.sizes > 0]}
    inputs |= {f"sets of {size:,}": np.full(min(50_000_000 // size, 10**6), size) for size in (20, 200, 1_000, 10_000)}
    for name, sizes in inputs.items():
        offsets = np.r_[0, np.cumsum(sizes)]
        tokens = sets.tokens[: offsets[-1]] if "kernel" in name else rng.integers(0, 2**64, offsets[-1], np.uint64)
        run_nearkin = partial(MinHash().draw(HASH_COUNT).hashes, pa.LargeListArray.from_arrays(offsets, tokens))
        run_peer = partial(
            RMinHash.digest_matrix_from_flat_token_hashes, tokens, offsets.astype(np.uint64), HASH_COUNT, 1
        )
        print_comparison(f"`MinHash`, {name}, against rensa", len(tokens), run_nearkin, run_peer)
    for column_count, nonzeros_per_row in ((20_000, 100), (1_000, 1_000)):
        matrix = sparse.random_array(
            (300_000 // nonzeros_per_row, column_count), density=nonzeros_per_row / column_count, format="csr", rng=rng
        )
        generator = WeightedMinHashGenerator(column_count, HASH_COUNT)
        print_comparison(
            f"`WeightedMinHash`, {nonzeros_per_row:,} of {column_count:,} columns, against datasketch",
            matrix.nnz,
            partial(WeightedMinHash().draw(HASH_COUNT).hashes, matrix),
            partial(generator.minhash_many, sparse.csr_matrix(matrix)),
        )


def measure_amplified_index(name: str, values, queries, family, predicate, k: int, tables: int, **refinement) -> None:
    """Build an `AmplifiedIndex`, and print its costs and recall. Query i is at the threshold from record i."""
    build_index = partial(nk.AmplifiedIndex, list(enumerate(values)), family, k, tables, predicate, **refinement)
    seconds = measure_best_seconds(2, build_index)
    index = build_index()
    started = time.perf_counter()
    reports = [index.query(query) for query in queries]
    latency = (time.perf_counter() - started) / len(reports)
    recall = np.mean([row in report.verified for row, report in enumerate(reports)])
    mean_entry_count = np.mean([report.total for report in reports])
    shape = f"{tables:,} x {k}"
    print_row(
        name,
        shape,
        f"{len(index.functions):,}",
        f"{seconds:.2f} s",
        f"{latency * 1e3:.2f} ms",
        f"{mean_entry_count:.0f}",
        f"{recall:.3f}",
    )


def benchmark_refinements(_: Path) -> None:
    """Print the costs and recall of `AmplifiedIndex` with and without each refinement."""
    print_header("Refinement", "Tables x k", "Hashes", "Build", "Query", "Entries read", "Recall")
    rng = np.random.default_rng(0)

    sets = rng.integers(0, 2**62, (1_000, 30_000))
    queries = np.hstack([sets[:, :20_000], rng.integers(0, 2**62, (1000, 10_000))])
    measure_variant = partial(
        measure_amplified_index, values=sets, queries=queries, family=MinHash(), close=Jaccard(1, 2), k=7
    )
    measure_variant("Large sets, plain", tables=nk.theory.tables_for(0.5, 7, 0.95))
    measure_variant("Large sets, `sketch`", tables=nk.theory.tables_for(0.5, 7, 0.95), sketch=True)

    vectors = rng.normal(size=(20_000, 1_024))
    noise = rng.normal(size=(1000, 1_024))
    collision_probability = Hyperplanes().probability(0.8)
    measure_variant = partial(
        measure_amplified_index,
        values=vectors,
        queries=0.8 * vectors[:1000] + 0.6 * noise,
        family=Hyperplanes(),
        close=lambda x, z: True,
        k=18,
    )
    measure_variant("Long vectors, plain", tables=nk.theory.tables_for(collision_probability, 18, 0.95))
    measure_variant(
        "Long vectors, `pool=32`",
        tables=next(
            table_count
            for table_count in range(1, 999)
            if nk.theory.pooled_recall(collision_probability, 18, table_count, 32) >= 0.95
        ),
        pool=32,
    )

    # Of 92 tokens, 20 are from a vocabulary of 200. So two sets share 2, a Jaccard of 0.011; with 15 more, it is 0.1.
    vocabulary = rng.permuted(np.tile(np.arange(200), (21_000, 1)), axis=1)[:, :20]
    sets, queries = np.split(np.hstack([rng.integers(200, 2**62, (21_000, 72)), vocabulary]), [20_000])
    queries[:, :15] = sets[:1000, :15]
    measure_variant = partial(
        measure_amplified_index, values=sets, queries=queries, family=MinHash(), close=Jaccard(1, 10)
    )
    for name, choose_shape in (("plain", nk.theory.classic_shape), ("`short_tables`", nk.theory.mixed_shape)):
        k, tables, short_tables = choose_shape(len(sets), 0.1, 0.011, 1 / math.e)
        measure_variant(f"Low similarity, {name}", k=k, tables=tables, short_tables=short_tables)


def benchmark_fitted_families(_: Path) -> None:
    """Sweep the key size of each family, and print its recall interpolated to the same candidate counts."""
    images = load_fashion_mnist("train").astype(np.float64)
    queries = load_fashion_mnist("t10k")[:500].astype(np.float64)
    images, queries = images - images.mean(axis=0), queries - images.mean(axis=0)
    nearest = np.argsort((images**2).sum(axis=1) - 2 * queries @ images.T, axis=1)[:, :10]
    sweeps = {
        "`Hyperplanes`": [(Hyperplanes(), k) for k in (10, 13, 16, 19, 22)],
        "`Learned`": [(Learned(images, bit_count), 1) for bit_count in (9, 12, 15, 18, 22)],
        "`KMeans`": [(KMeans(images, centroid_count), 1) for centroid_count in (64, 160, 400, 900)],
    }
    print_header("Fashion-MNIST, recall of the 10 nearest", "300 candidates", "1,000 candidates", "Build")
    for name, sweep in sweeps.items():
        points = []
        for family, k in reversed(sweep):
            started = time.perf_counter()
            index = nk.AmplifiedIndex(enumerate(images), family, k, 4, lambda x, z: True)
            seconds = time.perf_counter() - started
            results = [index.query(query).verified for query in queries]
            recall = np.mean(
                [np.isin(expected_rows, rows).mean() for expected_rows, rows in zip(nearest, results, strict=True)]
            )
            points.append((math.log(np.mean(list(map(len, results)))), recall, seconds))
        log_candidate_counts, recalls, build_seconds = np.array(sorted(points)).T
        interpolate = partial(np.interp, np.log([300, 1000]), log_candidate_counts, left=math.nan, right=math.nan)
        print_row(name, *(f"{recall:.2f}" for recall in interpolate(recalls)), f"{interpolate(build_seconds)[1]:.1f} s")
