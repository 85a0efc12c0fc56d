"""`match` and containment beside their peers: labelled tables, generated addresses, ratings and contained text."""

import json
import os
import random
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from corpora import ensure_corpus
from scipy import sparse
from timing import NEARKIN, measure_best_seconds, print_header, print_row, run_command

import nearkin as nk

THREAD_COUNT = os.process_cpu_count()
# Each value is (subdirectory, left file stem, right file stem, prefix of the mapping file, text columns).
LABELLED_DATASETS = {
    "Abt-Buy": ("abt-buy", "Abt", "Buy", "abt_buy", ["name"]),
    "DBLP-ACM": ("dblp-acm", "DBLP2", "ACM", "DBLP-ACM", ["title", "authors"]),
    "DBLP-Scholar": ("dblp-scholar", "DBLP1", "Scholar", "DBLP-Scholar", ["title", "authors"]),
}
ADDRESS_COUNT = 1_000_000
TOWN_COUNT = 20_000
SAMPLE_SIZE = 2000


def compute_tf_idf(
    left: list[str], right: list[str], dtype: type = np.float32
) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Return the character-trigram TF-IDF matrix of `left`, and the transposed one of `right`."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    matrix = TfidfVectorizer(analyzer="char", ngram_range=(3, 3), dtype=dtype).fit_transform(left + right)
    return matrix[: len(left)], matrix[len(left) :].T.tocsr()


def match_with_peer(
    left: sparse.csr_matrix, right: sparse.csr_matrix, threshold: float | None = None
) -> sparse.coo_matrix:
    """Return the top 10 of each row of `left @ right`, by sparse_dot_topn."""
    from sparse_dot_topn import sp_matmul_topn

    return sp_matmul_topn(left, right, 10, threshold=threshold, sort=True, n_threads=THREAD_COUNT).tocoo()


def benchmark_records(work_directory: Path, data_directory: Path) -> None:
    """Print the top-10 recall and the time of `match` and its peer on `LABELLED_DATASETS`."""
    print_header("Top 10", "nearkin finds", "in", "The peer finds", "in", "Ratio")
    for name, (subdirectory, left_stem, right_stem, mapping_prefix, columns) in LABELLED_DATASETS.items():
        tables = [
            pd.read_csv(data_directory / subdirectory / f"{file_stem}.csv", encoding=encoding, dtype=str).fillna("")
            for file_stem, encoding in (
                (left_stem, "cp1252"),
                (right_stem, "utf-8"),
                (f"{mapping_prefix}_perfectMapping", "utf-8"),
            )
        ]
        texts = [list(map(" ".join, table[columns].to_numpy())) for table in tables[:2]]
        matches = nk.match(*texts)
        peer_matches = match_with_peer(*compute_tf_idf(*texts))
        true_pairs = set(map(tuple, tables[2].to_numpy()))
        recalls = [
            len(true_pairs & set(zip(tables[0].id[left_rows], tables[1].id[right_rows], strict=True))) / len(true_pairs)
            for left_rows, right_rows in ((matches.left, matches.right), peer_matches.coords)
        ]
        nearkin_seconds = measure_best_seconds(3, lambda: nk.match(*texts))  # noqa: B023
        peer_seconds = measure_best_seconds(3, lambda: match_with_peer(*compute_tf_idf(*texts)))  # noqa: B023
        print_row(
            name,
            f"{recalls[0]:.4f}",
            f"{nearkin_seconds:.2f} s",
            f"{recalls[1]:.4f}",
            f"{peer_seconds:.2f} s",
            f"{peer_seconds / nearkin_seconds:.1f}x",
        )


def write_addresses(left_path: Path, right_path: Path) -> None:
    """Write two tables of alphanumeric addresses. Half of the left rows are right rows with one to three typos."""
    from faker import Faker

    fake = Faker()
    rng = random.Random(0)
    fake.seed_instance(0)
    first_names, last_names = (
        [generate_name() for _ in range(50_000)] for generate_name in (fake.first_name, fake.last_name)
    )
    streets = [fake.street_name() for _ in range(200_000)]
    towns = [(fake.city(), fake.postcode()) for _ in range(TOWN_COUNT)]

    def generate_address() -> str:
        """Return a random name and postal address."""
        town, postcode = rng.choice(towns)
        name = f"{rng.choice(first_names)} {rng.choice(last_names)}"
        return f"{name} {rng.randint(1, 9999)} {rng.choice(streets)} {town} {postcode}"

    def add_typos(text: str) -> str:
        """Return `text` with one to three random deletions, substitutions or insertions."""
        for _ in range(rng.randint(1, 3)):
            position = rng.randrange(len(text))
            letter = rng.choice("abcdefghijklmnopqrstuvwxyz")
            text = text[:position] + rng.choice(["", letter, letter + text[position]]) + text[position + 1 :]
        return " ".join(text.split())

    right_texts = [generate_address() for _ in range(ADDRESS_COUNT)]
    pd.DataFrame({"text": right_texts}).to_parquet(right_path)
    left_texts = [add_typos(rng.choice(right_texts)) if row % 2 else generate_address() for row in range(ADDRESS_COUNT)]
    pd.DataFrame({"text": left_texts}).to_parquet(left_path)


def benchmark_addresses(work_directory: Path) -> None:
    """Print the time and recall of `match` on generated addresses. The peer's time is extrapolated from a sample."""
    left_path, right_path, output = (
        work_directory / f"{name}.parquet" for name in ("addresses-left", "addresses-right", "output")
    )
    if not left_path.exists():
        write_addresses(left_path, right_path)
    command = [NEARKIN, "match", left_path, right_path, "--threshold", 0.6, "--memory", "4GB", "-o", output, "--json"]
    timing = run_command(command, {})
    started = time.perf_counter()
    left_matrix, right_matrix = compute_tf_idf(
        *(pq.read_table(path)["text"].to_pylist() for path in (left_path, right_path))
    )
    tf_idf_seconds = time.perf_counter() - started
    started = time.perf_counter()
    peer_matches = match_with_peer(left_matrix[:SAMPLE_SIZE], right_matrix, 0.6)
    peer_seconds = tf_idf_seconds + (time.perf_counter() - started) * ADDRESS_COUNT / SAMPLE_SIZE
    matches = pd.read_parquet(output).query(f"left < {SAMPLE_SIZE}")
    true_pairs = set(zip(*peer_matches.coords, strict=True))
    recall = len(true_pairs & set(zip(matches.left, matches.right, strict=True))) / len(true_pairs)
    print_header("1M x 1M addresses at 0.6", "Time", "Peak memory", "Pairs", "Recall", "Against nearkin")
    print_row("`nearkin match`", *timing.cells, f"{json.loads(timing.stdout)['pairs']:,}", f"{recall:.4f}", "1x")
    print_row("The peer, scaled", f"{peer_seconds:,.0f} s", "", "", "1", f"{peer_seconds / timing.seconds:.0f}x")


def benchmark_users(work_directory: Path, data_directory: Path) -> None:
    """Print the time of `match` on MovieLens users, and its agreement with an exact top-10 search."""
    source = data_directory / "movielens" / "ratings.csv"
    output = work_directory / "output.parquet"
    ratings = pd.read_csv(source).pivot_table("rating", "userId", "movieId", fill_value=0)
    print_header("The top 10 of each user", "Time", "Equal to an exact search")
    for options, matrix in (([], (ratings > 0).to_numpy(float)), (["--weight", "rating"], ratings.to_numpy())):
        command = [NEARKIN, "match", source, "--group-by", "userId", "--column", "movieId", *options, "-o", output]
        timing = run_command(command, {})
        neighbor_ids = pd.read_parquet(output).right.astype(int).to_numpy()
        intersections = np.array([np.minimum(row, matrix).sum(axis=1) for row in matrix])
        unions = matrix.sum(axis=1) + matrix.sum(axis=1)[:, None] - intersections
        scores = intersections / unions - 2 * np.eye(len(matrix))  # ranks each user last for itself
        expected_ids = ratings.index.to_numpy()[np.argsort(-scores, kind="stable")[:, :10]].ravel()
        print_row(
            "Weighted by rating" if options else "Films rated",
            timing.cells[0],
            f"{(neighbor_ids == expected_ids).mean():.4f}",
        )


def benchmark_containment(work_directory: Path) -> None:
    """Compare containment queries on sets of 3-word shingles. A query is a span of 10 to 200, up to a fifth changed."""
    from datasketch import MinHash, MinHashLSHEnsemble

    rng = random.Random(0)
    texts = pq.read_table(ensure_corpus("kernel", work_directory))["text"]
    word_lists = (text.split() for text in texts.take(rng.sample(range(len(texts)), 20_000)).to_pylist())
    rows = [
        list(dict.fromkeys(" ".join(words[start : start + 3]).encode() for start in range(len(words) - 2)))
        for words in word_lists
    ]
    rows = [row for row in rows if len(row) >= 10]
    queries = []
    for row in rng.sample(rows, 1000):
        start = rng.randrange(len(row) - 9)
        span = row[start : start + rng.randint(10, 200)]
        changed_count = rng.randint(0, len(span) // 5)
        queries.append(span[changed_count:] + [rng.randbytes(8) for _ in range(changed_count)])
    index = nk.Index(measure="containment")
    ensemble = MinHashLSHEnsemble(threshold=0.8)
    empty_signature = MinHash()

    def build_index() -> None:
        """Insert `rows`, and run a first query so that the build time includes lazy initialisation."""
        index.add(rows)
        index.query(rows[0])

    def query_ensemble(query: list[bytes]) -> list[int]:
        """Return the keys that `ensemble` reports for `query`."""
        signature = empty_signature.copy()
        signature.update_batch(query)
        return list(ensemble.query(signature, len(query)))

    nk.Index(measure="containment").add_new(rows[:9])  # loads the kernels
    entries = ((key, signature, len(rows[key])) for key, signature in enumerate(MinHash.generator(rows)))
    build_seconds = measure_best_seconds(1, build_index), measure_best_seconds(1, lambda: ensemble.index(list(entries)))
    sets = list(map(set, rows))
    true_pairs = {
        (query_index, row_index)
        for query_index, query in enumerate(map(set, queries))
        for row_index, row_set in enumerate(sets)
        if 5 * len(query & row_set) >= 4 * len(query)
    }
    variants = {
        "nearkin, as a batch": (build_seconds[0], lambda: [hits.ids for hits in index.query(queries)]),
        "nearkin, one at a time": (build_seconds[0], lambda: [index.query(query).ids for query in queries]),
        "`MinHashLSHEnsemble`": (build_seconds[1], lambda: list(map(query_ensemble, queries))),
    }
    print_header(f"{len(queries):,} queries in {len(rows):,} sets", "Build", "A query", "Recall", "Precision")
    for name, (index_seconds, run_queries) in variants.items():
        result_pairs = {(query, int(row)) for query, row_ids in enumerate(run_queries()) for row in row_ids}
        seconds = measure_best_seconds(3, run_queries)
        recall_and_precision = (
            f"{len(result_pairs & true_pairs) / len(denominator):.4f}" for denominator in (true_pairs, result_pairs)
        )
        print_row(name, f"{index_seconds:.1f} s", f"{seconds / len(queries) * 1e6:,.0f} µs", *recall_and_precision)
