"""Vectors and codes, timed inside one process on data that is already in memory."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import vector_peers as peers
from embeddings import generate_codes, load_fashion_vectors, load_minilm
from scipy.spatial.distance import cdist
from timing import print_header, print_row

import nearkin as nk

BASE_ROW_COUNT = 138_000
LARGE_ROW_COUNT = 1_000_000
SAMPLE_SIZE = 1000
TARGET_RECALL = 0.95  # the measured recall at which searches are compared


def measure_call(function: Callable):
    """Return the best time of `function`, over a first run and repeats for about a second, and its result."""
    time.sleep(0.3)  # lets the previous tool's worker threads stop spinning
    durations = []
    while not durations or (sum(durations[1:]) < 1 and len(durations) < 200 and durations[0] < 15):
        started = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - started)
    return min(durations), result


def format_duration(seconds: float) -> str:
    """Format `seconds` in seconds, or in milliseconds below 0.1 s."""
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.1f} ms"


def format_recall(pairs: tuple, true_pairs: tuple) -> str:
    """Format the fraction of `true_pairs` in `pairs`. Each is a tuple of left and right index arrays."""
    keys, true_keys = (left.astype(np.int64) << 32 | right for left, right in (pairs, true_pairs))
    return f"{np.isin(true_keys, keys).mean():.4f}"


def measure_join(vectors: np.ndarray, **options) -> tuple[float, nk.Pairs]:
    """Return the best time and the result of `nk.join` on `vectors`, after a warm-up run."""
    nk.join(vectors[:20_000], **options)  # warm-up: compiles the kernels
    return measure_call(partial(nk.join, vectors, **options))


def benchmark_vector_joins(work_directory: Path) -> None:
    """Print the recall and time of self-joins by each vector measure, beside a peer's."""
    print_header("Self-join", "Pairs", "Recall", "Time", "Peer", "Its recall", "Its time", "Ratio")

    def print_comparison(
        name: str, nearkin_run: tuple, true_pairs: tuple, peer_name: str, peer_seconds: float, peer_pairs: tuple
    ) -> None:
        """Print a row for `nearkin_run`, which is a result of `measure_join`, and the peer's run."""
        recall = format_recall((nearkin_run[1].left, nearkin_run[1].right), true_pairs)
        peer_cells = (
            format_recall(peer_pairs, true_pairs),
            format_duration(peer_seconds),
            f"{peer_seconds / nearkin_run[0]:.0f}x",
        )
        print_row(name, f"{len(nearkin_run[1]):,}", recall, format_duration(nearkin_run[0]), peer_name, *peer_cells)

    rows, _ = load_minilm(work_directory, BASE_ROW_COUNT)
    for threshold in (0.95, 0.9, 0.8, 0.6):
        name = f"MiniLM, cosine {threshold}"
        nearkin_run = measure_join(rows, threshold=threshold)
        seconds, true_pairs = measure_call(partial(peers.join_with_gemm, rows, "cosine", threshold))
        print_comparison(name, nearkin_run, true_pairs, "blocked GEMM", seconds, true_pairs)
        if threshold == 0.9:
            search = partial(peers.join_by_range_search, peers.build_faiss_ivf(rows), rows, threshold)
            print_comparison(name, nearkin_run, true_pairs, "faiss IVF, without its build", *measure_call(search))

    images = load_fashion_vectors(work_directory)
    seconds, true_pairs = measure_call(partial(peers.join_with_gemm, images, "euclidean", 500))
    print_comparison(
        "Fashion-MNIST, Euclidean 500",
        measure_join(images, measure="euclidean", threshold=500),
        true_pairs,
        "blocked GEMM",
        seconds,
        true_pairs,
    )
    seconds, true_pairs = measure_call(partial(peers.join_manhattan_with_sklearn, images, 6000, 4 * SAMPLE_SIZE))
    nearkin_run = measure_join(images, measure="manhattan", threshold=6000)
    seconds = seconds * len(images) / (4 * SAMPLE_SIZE)
    print_comparison(
        "Fashion-MNIST, Manhattan 6,000",
        nearkin_run,
        true_pairs,
        "scikit-learn, scaled from 4,000 rows",
        seconds,
        true_pairs,
    )

    codes = generate_codes(LARGE_ROW_COUNT)
    seconds, true_pairs = measure_call(partial(peers.join_codes_with_faiss, codes, 3, hashed=True))
    nearkin_run = measure_join(codes, measure="hamming", threshold=3)
    print_comparison(
        "1M codes of 64 bits, Hamming 3", nearkin_run, true_pairs, "faiss `IndexBinaryMultiHash`", seconds, true_pairs
    )


def benchmark_vector_scaling(work_directory: Path) -> None:
    """Print the time of cosine self-joins at growing row counts, and the recall on a sample."""
    thresholds = (0.95, 0.9, 0.8)
    (rows, _) = load_minilm(work_directory, LARGE_ROW_COUNT)
    print_header("MiniLM rows", *(f"Cosine {threshold}" for threshold in thresholds), "Recall at 0.9")
    for row_count in (BASE_ROW_COUNT // 4, BASE_ROW_COUNT, 400_000, LARGE_ROW_COUNT):
        runs = [measure_join(rows[:row_count], threshold=threshold) for threshold in thresholds]
        sample_batches = np.array_split(np.arange(5 * SAMPLE_SIZE), 50)
        pair_blocks = [
            (batch[left], right)
            for batch in sample_batches
            for left, right in [np.nonzero(rows[batch] @ rows[:row_count].T >= 0.9)]
        ]
        true_pairs = peers.filter_upper_triangle(*map(np.concatenate, zip(*pair_blocks, strict=True)))
        print_row(
            f"{row_count:,}",
            *(format_duration(seconds) for seconds, _ in runs),
            format_recall((runs[1][1].left, runs[1][1].right), true_pairs),
        )


def build_nearkin_index(rows: np.ndarray, measure: str = "cosine") -> Callable:
    """Index `rows`, and return a search function. The build includes a first search, which packs the sketches."""
    index = nk.Index(measure=measure)
    index.add(rows)
    index.search(-1.0 * rows[:1] if measure != "hamming" else ~rows[:1])
    return lambda queries, recall=None, k=10: index.search(queries, k, recall=recall)[1]


def benchmark_vector_search(work_directory: Path) -> None:
    """Print each tool's top-10 throughput at equal recall, and plot the curves to search.png."""
    import matplotlib.pyplot as plt

    tools = {
        "nearkin": (build_nearkin_index, (0.3, 0.5, 0.6, 0.7, 0.75, 0.8, 0.9, 0.95, 0.99)),
        "faiss `IndexLSH`, refined": (peers.build_faiss_lsh, (3, 5, 8, 10, 15, 20, 40, 100)),
        "hnswlib": (peers.build_hnsw, (16, 24, 40, 60, 80, 120, 160, 320, 640)),
    }
    figure, panels = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
    print_header(
        "MiniLM top 10",
        "Build",
        f"Queries/s at recall {TARGET_RECALL}",
        "At 0.9",
        "At 0.99",
        "One query",
        "Near-duplicate queries/s",
    )
    for row_count, panel in zip((BASE_ROW_COUNT, LARGE_ROW_COUNT), panels, strict=True):
        rows, queries = load_minilm(work_directory, row_count)
        true_neighbors = peers.search_brute_force(rows, queries, "cosine", 10)
        near_duplicates = make_near_duplicates(rows[:SAMPLE_SIZE], 0.97)
        build_nearkin_index(rows[:20_000])(queries)  # warm-up: compiles the kernels
        for name, (build_index, settings) in tools.items():
            seconds, search = measure_call(partial(build_index, rows))
            runs = [measure_call(partial(search, queries, setting)) for setting in settings]
            recalls = [np.mean(list(map(np.isin, true_neighbors, neighbors, strict=True))) for _, neighbors in runs]
            rates = [len(queries) / seconds for seconds, _ in runs]
            interpolated_rates = np.exp(np.interp([TARGET_RECALL, 0.9, 0.99], recalls, np.log(rates), np.nan, np.nan))
            setting = settings[np.searchsorted(recalls, TARGET_RECALL)]
            single_query_seconds = (
                measure_call(lambda: [search(query[None], setting) for query in queries[:100]])[0] / 100  # noqa: B023
            )
            print_row(
                f"{row_count:,} rows, {name}",
                format_duration(seconds),
                *(f"{rate:,.0f}" for rate in interpolated_rates),
                format_duration(single_query_seconds),
                measure_near_duplicate_rate(search, near_duplicates, settings),
            )
            panel.semilogy(recalls, rates, "o-", markersize=4, label=name.replace("`", ""))
        panel.set(title=f"{row_count:,} MiniLM vectors", xlabel="Measured recall of the top 10", xlim=(0.8, 1))
        panel.grid(which="both", alpha=0.3)
    panels[0].set_ylabel("Queries a second, 2 cores")
    panels[0].legend()
    figure.savefig(work_directory / "search.png", dpi=90)


def make_near_duplicates(unit_vectors: np.ndarray, cosine: float) -> np.ndarray:
    """Return `unit_vectors` with noise added, so that each has about similarity `cosine` to its original."""
    noise = np.random.default_rng(0).normal(size=unit_vectors.shape).astype(np.float32)
    return cosine * unit_vectors + (1 - cosine**2) ** 0.5 * noise / np.linalg.norm(noise, axis=1, keepdims=True)


def measure_near_duplicate_rate(search: Callable, queries: np.ndarray, settings: tuple) -> str:
    """Format the queries per second at the first of `settings` that retrieves 0.99 of the originals of `queries`."""
    for setting in settings:
        seconds, neighbors = measure_call(partial(search, queries, setting, 1))
        if np.mean(neighbors[:, 0] == np.arange(len(queries))) >= 0.99:
            return f"{len(queries) / seconds:,.0f}"
    return "none"


def benchmark_brute_force(work_directory: Path) -> None:
    """Print the speedup of nearkin's defaults over the fastest brute-force method, on small inputs."""
    uniform = np.random.default_rng(0).random((31_000, 128), np.float32)
    (sentences, queries) = load_minilm(work_directory, BASE_ROW_COUNT)
    images = load_fashion_vectors(work_directory)
    codes = generate_codes(30_000)
    row_counts = (1000, 3000, 10_000, 30_000)
    print_header("Speedup over brute force", *(f"{row_count:,} rows" for row_count in row_counts))

    def print_comparison(name: str, data: np.ndarray, prepare_nearkin: Callable, prepare_peer: Callable) -> None:
        """Print the speedup at each row count. A `prepare_` function maps the rows to the call to time."""
        speedups = []
        for row_count in row_counts:
            peer_seconds = measure_call(prepare_peer(data[:row_count]))[0]
            nearkin_seconds = measure_call(prepare_nearkin(data[:row_count]))[0]
            speedups.append(f"{peer_seconds / nearkin_seconds:.1f}x")
        print_row(name, *speedups)

    for name, data, measure, threshold, join_brute_force in (
        ("MiniLM, cosine 0.9", sentences, "cosine", 0.9, peers.join_with_gemm),
        ("MiniLM, cosine 0.5", sentences, "cosine", 0.5, peers.join_with_gemm),
        ("Fashion-MNIST, Euclidean 500", images, "euclidean", 500, peers.join_with_gemm),
        ("Fashion-MNIST, Euclidean 1,200", images, "euclidean", 1200, peers.join_with_gemm),
        ("Uniform, Euclidean 3.7", uniform, "euclidean", 3.7, peers.join_with_gemm),
        (
            "Codes, Hamming 3",
            codes,
            "hamming",
            3,
            lambda rows, _, radius: peers.join_codes_with_faiss(rows, radius, hashed=False),
        ),
        (
            "Codes, Hamming 16",
            codes,
            "hamming",
            16,
            lambda rows, _, radius: peers.join_codes_with_faiss(rows, radius, hashed=False),
        ),
    ):
        prepare_nearkin = partial(partial, nk.join, measure=measure, threshold=threshold)
        print_comparison(
            f"Join: {name}",
            data,
            prepare_nearkin,
            lambda rows: partial(join_brute_force, rows, measure, threshold),  # noqa: B023
        )
    for name, data, query_rows, measure in (
        ("MiniLM", sentences, queries, "cosine"),
        ("Fashion-MNIST", images, images[-SAMPLE_SIZE:], "euclidean"),
        ("Uniform", uniform, uniform[-SAMPLE_SIZE:], "euclidean"),
        ("Codes", codes, ~codes[:SAMPLE_SIZE], "hamming"),
    ):
        prepare_peer = partial(partial, peers.search_brute_force, queries=query_rows, measure=measure, k=10)
        print_comparison(
            f"Top 10: {name}",
            data,
            lambda rows: partial(build_nearkin_index(rows, measure), query_rows),  # noqa: B023
            prepare_peer,
        )
    true_neighbors = np.argsort(cdist(uniform[-SAMPLE_SIZE:], uniform[:1000]), axis=1)[:, :5]
    neighbors = build_nearkin_index(uniform[:1000], "euclidean")(uniform[-SAMPLE_SIZE:], k=5)
    recall = np.mean(list(map(np.isin, true_neighbors, neighbors, strict=True)))
    print(f"\nThe top 5 of 1,000 uniform vectors have recall {recall:.4f}.")
