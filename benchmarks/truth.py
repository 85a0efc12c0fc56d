"""The true pairs of a sample of rows, by the tests' oracle and a sparse product. It shares no code with nearkin."""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from scipy import sparse

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import oracle

SAMPLE_SIZE = 8_000


def hash_shingles(text: str) -> np.ndarray:
    """Return Python's hash of each of the oracle's shingles of `text`."""
    return np.fromiter(map(hash, oracle.make_shingles(text)), np.int64)


def build_incidence_matrix(sets: list[np.ndarray], vocabulary: np.ndarray) -> sparse.csr_array:
    """Return the 0/1 matrix of `sets` by the sorted `vocabulary`, ignoring other tokens."""
    tokens = np.concatenate(sets)
    rows = np.repeat(np.arange(len(sets)), list(map(len, sets)))
    order = np.argsort(tokens)
    columns = np.searchsorted(vocabulary, tokens[order]) % len(vocabulary)
    in_vocabulary = vocabulary[columns] == tokens[order]
    return sparse.csr_array(
        (np.ones(in_vocabulary.sum(), np.int32), (rows[order][in_vocabulary], columns[in_vocabulary])),
        (len(sets), len(vocabulary)),
    )


def match_row_group(path: Path, sample: list[np.ndarray], group_index: int) -> tuple[int, np.ndarray, np.ndarray]:
    """Return a row group's row count, and its matches at Jaccard 4/5 as indices into the group and into `sample`."""
    sets = list(map(hash_shingles, pq.ParquetFile(path).read_row_group(group_index, ["text"])["text"].to_pylist()))
    vocabulary = np.sort(np.concatenate(sample))
    intersections = (build_incidence_matrix(sets, vocabulary) @ build_incidence_matrix(sample, vocabulary).T).tocoo()
    union_sizes = (
        np.array(list(map(len, sets)))[intersections.row]
        + np.array(list(map(len, sample)))[intersections.col]
        - intersections.data
    )
    is_match = 5 * intersections.data >= 4 * union_sizes
    return len(sets), intersections.row[is_match], intersections.col[is_match]


def write_ground_truth(path: Path, output_path: Path) -> None:
    """Save a random sample of the rows of `path`, and every true pair with a row in it, to `output_path`."""
    texts = pq.read_table(path, columns=["text"])["text"]
    sample_rows = np.sort(np.random.default_rng(0).choice(len(texts), SAMPLE_SIZE, replace=False))
    sample = [hash_shingles(texts[row].as_py()) for row in sample_rows]
    pair_blocks = []
    row_offset = 0
    with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:  # a fork keeps Python's hash seed
        for row_count, group_rows, sample_indices in pool.map(
            partial(match_row_group, path, sample), range(pq.ParquetFile(path).num_row_groups)
        ):
            pair_blocks.append(np.sort([row_offset + group_rows, sample_rows[sample_indices]], axis=0))
            row_offset += row_count
    np.savez(output_path, rows=sample_rows, pairs=np.concatenate(pair_blocks, axis=1))


def evaluate_pairs(corpus_path: Path, result_path: Path) -> tuple[float, float, int]:
    """Return the recall, precision and true pair count of `result_path`, over the pairs with a row in the sample."""
    truth_path = corpus_path.with_suffix(".truth.npz")
    if not truth_path.exists():
        write_ground_truth(corpus_path, truth_path)
    with np.load(truth_path) as truth:
        true_pairs = {(left, right) for left, right in truth["pairs"].T.tolist() if left != right}
        pairs = np.column_stack(pq.read_table(result_path, columns=["left", "right"]).columns)
        result_pairs = set(map(tuple, pairs[np.isin(pairs, truth["rows"]).any(axis=1)].tolist()))
    return (
        len(result_pairs & true_pairs) / len(true_pairs),
        len(result_pairs & true_pairs) / len(result_pairs),
        len(true_pairs),
    )
