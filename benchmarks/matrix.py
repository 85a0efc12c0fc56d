"""Every job, measure and interface beside a peer, on GCC's sources, which nothing was tuned to."""

import functools
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import matrix_peers as peers
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import vector_peers
from corpora import ensure_corpus
from log_lines import cluster_with_drain
from timing import NEARKIN, make_script_command, print_header, print_row, run_command

import nearkin as nk

ROW_COUNTS = 1_000, 100_000, 10_000_000
MAX_LINEAR_PEER_ROWS = {"files": 25_000, "lines": 500_000}  # larger inputs are extrapolated
MAX_QUADRATIC_PEER_ROWS = 2000  # left rows; larger inputs are extrapolated


class Cell(NamedTuple):
    """One comparison of nearkin with a peer.

    Attributes:
        name: The label of the table row.
        peer: The name of the peer.
        run_nearkin: Runs nearkin's job once.
        time_peer: Returns the peer's time in seconds.
    """

    name: str
    peer: str
    run_nearkin: Callable
    time_peer: Callable[[], float]


def measure_seconds(function: Callable, *arguments, **keywords) -> float:
    """Return the best of up to five runs, stopping after 2 s in total. A first run under 5 s is always repeated."""
    durations = []
    while len(durations) < 5 and sum(durations) < (5 if len(durations) < 2 else 2):
        started = time.perf_counter()
        function(*arguments, **keywords)
        durations.append(time.perf_counter() - started)
    return min(durations)


def make_linear_timer(function: Callable, rows: list, row_type: str, *arguments) -> Callable[[], float]:
    """Return a cached timer that runs `function` on a prefix of `rows` and extrapolates linearly."""
    prefix = rows[: MAX_LINEAR_PEER_ROWS[row_type]]
    return functools.cache(lambda: measure_seconds(function, prefix, *arguments) * len(rows) / len(prefix))


def make_quadratic_timer(
    build_matrices: Callable, threshold: float | None, product_fraction: float = 0.5
) -> Callable[[], float]:
    """Return a cached timer that extrapolates the sparse product of the two results of `build_matrices`.

    The peer is charged `product_fraction` of the product: half for a self-join.
    """

    def estimate_seconds() -> float:
        """Return the time to build the matrices plus the extrapolated time of their product."""
        started = time.perf_counter()
        left, right = build_matrices()
        build_seconds = time.perf_counter() - started
        if left.shape[0] < MAX_QUADRATIC_PEER_ROWS:
            build_seconds = min(build_seconds, measure_seconds(build_matrices))
        product_seconds = measure_seconds(peers.multiply_top_k, left[:MAX_QUADRATIC_PEER_ROWS], right, threshold)
        row_scale = max(left.shape[0] / MAX_QUADRATIC_PEER_ROWS, 1)
        return build_seconds + product_seconds * product_fraction * row_scale

    return functools.cache(estimate_seconds)


def make_command_cell(cell: Cell, name: str, imports: str, *arguments) -> Cell:
    """Return the command-line variant of `cell`. The peer is charged for its `imports`, but not for I/O."""
    import_command = [sys.executable, "-c", f"import {imports}"]
    return Cell(
        f"{name}, command line",
        cell.peer,
        lambda: run_command([NEARKIN, *arguments], {}),
        lambda: measure_seconds(run_command, import_command, {}) + cell.time_peer(),
    )


def write_texts(texts: list[str], path: Path, row_group_size: int) -> Path:
    """Write `texts` to a Parquet file at `path`, and return `path`."""
    pq.write_table(pa.table({"text": pa.array(texts, pa.large_string())}), path, row_group_size=row_group_size)
    return path


def generate_line_cells(lines: list[str], work_directory: Path) -> Iterator[Cell]:
    """Yield the cells whose input is `lines`."""
    column = pa.array(lines, pa.large_string())
    time_rensa = make_linear_timer(peers.dedup_texts, lines, "lines")
    containers = {"list": lines, "pandas": pd.Series(column, dtype="str"), "Polars": pl.Series(column), "Arrow": column}
    for name, data in containers.items():
        yield Cell(f"`dedup`, lines, {name}", "rensa", functools.partial(nk.dedup, data), time_rensa)
    source = write_texts(lines, work_directory / "matrix.parquet", 100_000)
    output = work_directory / "output.parquet"
    max_peer_rows = 4 * MAX_LINEAR_PEER_ROWS["lines"]
    prefix_path = write_texts(lines[:max_peer_rows], work_directory / "matrix-part.parquet", 50_000)
    yield Cell(
        "`dedup`, lines, command line",
        "rensa",
        lambda: run_command([NEARKIN, "dedup", source, "--removed", output], {}),
        lambda: (
            measure_seconds(run_command, [*make_script_command("peers.py"), "run_rensa_dedup", prefix_path, output], {})
            * max(len(lines) / max_peer_rows, 1)
        ),
    )
    yield Cell("`Index.add_new`, lines", "rensa", lambda: nk.Index().add_new(column), time_rensa)
    yield Cell(
        "`cluster`, lines, `chars:3`",
        "rensa",
        lambda: nk.cluster(lines, shingle="chars:3"),
        make_linear_timer(peers.dedup_texts, lines, "lines", peers.extract_trigrams),
    )
    logs_cell = Cell(
        "`cluster_logs`, lines",
        "Drain3",
        lambda: nk.cluster_logs(lines),
        make_linear_timer(cluster_with_drain, lines, "files"),
    )
    yield logs_cell
    yield make_command_cell(logs_cell, "`logs`, lines", "drain3", "logs", source, "--column", "text", "-o", output)
    words = pc.utf8_split_whitespace(column)
    word_ids = pa.LargeListArray.from_arrays(words.offsets, words.flatten().dictionary_encode().indices)
    yield Cell(
        "`dedup`, numbered words of lines, Arrow",
        "rensa",
        lambda: nk.dedup(word_ids),
        lambda: measure_seconds(
            peers.dedup_token_hashes, word_ids.flatten().to_numpy(), word_ids.value_lengths().to_numpy()
        ),
    )


def generate_file_cells(files: list[str], work_directory: Path) -> Iterator[Cell]:
    """Yield the cells whose input is whole `files`."""
    source = write_texts(files, work_directory / "matrix-files.parquet", 3000)
    join_cell = Cell(
        "`join`, files", "rensa", lambda: nk.join(files), make_linear_timer(peers.join_texts, files, "files")
    )
    yield join_cell
    yield make_command_cell(
        join_cell, join_cell.name, "pyarrow.parquet, rensa", "join", source, "-o", work_directory / "output.parquet"
    )
    yield Cell(
        "`join`, files, at 0.5",
        "rensa",
        lambda: nk.join(files, threshold=0.5),
        make_linear_timer(peers.join_texts, files, "files", 0.5),
    )
    yield Cell("`Index.add` and `query`, files", "rensa", lambda: build_index(files).query(files), join_cell.time_peer)


def build_index(rows, **options) -> nk.Index:
    """Return an index with `options` that contains `rows`."""
    index = nk.Index(**options)
    index.add(rows)
    return index


def generate_token_cells(files: list[str], lines: list[str], work_directory: Path) -> Iterator[Cell]:
    """Yield the cells for token collections, sparse matrices, TF-IDF and containment."""
    from sklearn.preprocessing import normalize

    token_lists = [peers.split_words(text[:1000]) for text in files]
    token_sets = list(map(set, token_lists))
    token_counts = list(map(Counter, token_lists))
    weights = peers.compute_tf_idf(token_lists, analyzer=list)
    arrays = np.split(weights.indices.astype(np.int64), weights.indptr[1:-1])
    time_rensa = functools.cache(
        lambda: measure_seconds(peers.dedup_token_hashes, weights.indices, np.diff(weights.indptr))
    )
    yield Cell(
        "`dedup`, lists of strings",
        "rensa",
        lambda: nk.dedup(token_lists),
        lambda: measure_seconds(peers.dedup_token_sets, token_lists),
    )
    yield Cell(
        "`dedup`, sets of strings",
        "rensa",
        lambda: nk.dedup(token_sets),
        lambda: measure_seconds(peers.dedup_token_sets, token_sets),
    )
    yield Cell(
        "`dedup`, NumPy rows",
        "rensa",
        lambda: nk.dedup(arrays),
        lambda: measure_seconds(lambda: peers.dedup_token_hashes(np.concatenate(arrays), np.diff(weights.indptr))),
    )
    yield Cell("`dedup`, SciPy", "rensa", lambda: nk.dedup(weights), time_rensa)
    peer_name = "sparse product"
    yield Cell(
        "`dedup`, cosine, SciPy",
        peer_name,
        lambda: nk.dedup(weights, measure="cosine"),
        make_quadratic_timer(lambda: [weights] * 2, 0.9),
    )
    yield Cell(
        "`dedup`, weighted Jaccard, dicts",
        peer_name,
        lambda: nk.dedup(token_counts),
        make_quadratic_timer(lambda: [peers.compute_tf_idf(token_lists, analyzer=list)] * 2, 0.9),
    )
    compute_trigram_matrix = functools.partial(peers.compute_tf_idf, lines, analyzer="char", ngram_range=(3, 3))
    yield Cell(
        "`dedup`, TF-IDF, lines",
        peer_name,
        lambda: nk.dedup(lines, measure="cosine", shingle="chars:3"),
        make_quadratic_timer(lambda: [compute_trigram_matrix()] * 2, 0.9),
    )
    match_cell = Cell(
        "`match`, lines",
        peer_name,
        lambda: nk.match(lines),
        make_quadratic_timer(lambda: [compute_trigram_matrix()] * 2, None, 1),
    )
    yield match_cell
    arguments = "match", work_directory / "matrix.parquet", "-o", work_directory / "output.parquet"
    yield make_command_cell(
        match_cell, match_cell.name, "pyarrow.parquet, sklearn.feature_extraction.text, sparse_dot_topn", *arguments
    )

    def build_containment_matrices() -> tuple:
        """Return two matrices whose product is the containment of each pair of `file_prefixes`."""
        incidence = peers.compute_tf_idf(file_prefixes, analyzer=peers.shingles, binary=True, use_idf=False, norm=None)
        return normalize(incidence, "l1"), incidence

    file_prefixes = [text[:1000] for text in files]
    yield Cell(
        "`dedup`, containment, starts of files",
        peer_name,
        lambda: nk.dedup(file_prefixes, measure="containment"),
        make_quadratic_timer(build_containment_matrices, 0.8),
    )
    yield Cell(
        "`Index.add` and `search`, containment, starts of files",
        peer_name,
        lambda: build_index(file_prefixes, measure="containment").search(file_prefixes, threshold=0.8),
        make_quadratic_timer(build_containment_matrices, 0.8, 1),
    )


def generate_vector_cells(files: list[str], work_directory: Path) -> Iterator[Cell]:
    """Yield the cells for vectors (128 LSA components of `files`) and binary codes (the signs of the first 64)."""
    from sklearn.utils.extmath import randomized_svd

    weights = peers.compute_tf_idf([text[:1000] for text in files], max_features=5000)
    vectors = weights @ randomized_svd(weights[:5000], 128, random_state=0)[2].T + np.float32(1e-6)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    codes = np.packbits(vectors[:, :64] > 0, axis=1)
    queries = vectors[:1000]
    prefix = vectors[: 10 * MAX_QUADRATIC_PEER_ROWS]
    quadratic_scale = (len(vectors) / len(prefix)) ** 2

    def make_join_cell(measure: str, threshold: float) -> Cell:
        """Return the cell for a self-join of `vectors` by `measure` at `threshold`."""
        return Cell(
            f"`join`, {measure}, NumPy",
            "GEMM",
            lambda: nk.join(vectors, measure=measure, threshold=threshold),
            lambda: measure_seconds(vector_peers.join_with_gemm, prefix, measure, threshold) * quadratic_scale,
        )

    yield make_join_cell("cosine", 0.98)
    join_cell = make_join_cell("euclidean", 0.2)
    yield join_cell
    source = work_directory / "matrix.npy"
    np.save(source, vectors)
    arguments = "join", source, "--measure", "euclidean", "--threshold", 0.2, "-o", work_directory / "output.parquet"
    yield make_command_cell(join_cell, "`join`, euclidean", "numpy, pyarrow.parquet", *arguments)
    yield Cell(
        "`join`, Manhattan, NumPy",
        "scikit-learn",
        lambda: nk.join(vectors, measure="manhattan", threshold=1),
        lambda: measure_seconds(vector_peers.join_manhattan_with_sklearn, vectors, 1, 1000) * len(vectors) / 2000,
    )
    yield Cell(
        "`join`, Hamming, NumPy",
        "faiss",
        lambda: nk.join(codes, measure="hamming", threshold=3),
        lambda: min(
            measure_seconds(vector_peers.join_codes_with_faiss, codes, 3, hashed=hashed) for hashed in (True, False)
        ),
    )
    yield Cell(
        "`Index.search`, 1,000 codes",
        "faiss, flat",
        functools.partial(build_index(codes, measure="hamming").search, codes[:1000]),
        lambda: measure_seconds(vector_peers.search_brute_force, codes, codes[:1000], "hamming", 10),
    )
    time_exact_search = functools.cache(
        lambda: measure_seconds(vector_peers.search_brute_force, vectors, queries, "cosine", 10)
    )
    index = build_index(vectors)
    yield Cell("`Index.search`, 1,000 vectors", "faiss, flat", lambda: index.search(queries), time_exact_search)
    yield Cell(
        "`match`, vectors", "faiss, flat", lambda: nk.match(vectors), lambda: time_exact_search() * len(vectors) / 1000
    )


def benchmark_matrix(work_directory: Path) -> None:
    """Print nearkin's time and speedup for each cell at each of `ROW_COUNTS`.

    The environment variable MATRIX_CELLS selects cells by a substring of their names, and MATRIX_SIZES is the number of
    row counts to run.
    """
    table: dict[tuple[str, str], list[str]] = {}
    for row_count in ROW_COUNTS[: int(os.environ.get("MATRIX_SIZES", len(ROW_COUNTS)))]:
        files, lines = (
            pq.read_table(ensure_corpus(name, work_directory))["text"][:row_count] for name in ("gcc", "gcc-lines")
        )
        files = files.to_pylist() if len(files) == row_count else []  # a corpus that is too small is skipped
        lines = lines.to_pylist()
        groups = [generate_line_cells(lines, work_directory)]
        if files:
            groups += (
                generate_file_cells(files, work_directory),
                generate_token_cells(files, lines, work_directory),
                generate_vector_cells(files, work_directory),
            )
        for cell in (cell for group in groups for cell in group if os.environ.get("MATRIX_CELLS", "") in cell.name):
            if row_count < ROW_COUNTS[-1]:  # a warm-up run compiles the kernels
                cell.run_nearkin()
            nearkin_seconds = measure_seconds(cell.run_nearkin)
            peer_seconds = cell.time_peer()
            duration = f"{nearkin_seconds:.1f} s" if nearkin_seconds >= 1 else f"{nearkin_seconds * 1000:.3g} ms"
            print(
                f"{row_count:,} rows, {cell.name}: {duration}, {peer_seconds / nearkin_seconds:.1f}x", file=sys.stderr
            )
            table.setdefault((cell.name, cell.peer), []).append(f"{duration}, {peer_seconds / nearkin_seconds:.1f}x")
    print_header("nearkin's time, and speedup", "Peer", *(f"{row_count:,} rows" for row_count in ROW_COUNTS))
    for names, cells in table.items():
        print_row(*names, *cells, *[""] * (len(ROW_COUNTS) - len(cells)))
