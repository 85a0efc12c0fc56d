"""The peers' pipelines, each a whole process from a Parquet file to its result.

    python benchmarks/peers.py PIPELINE CORPUS OUTPUT

A peer that takes tokens gets nearkin's words from one regular expression, in a process for each core.
"""

import itertools
import os
import re
import sys
from array import array
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

HASH_COUNT = 128
THRESHOLD = 0.8
SEED = 1
UNSPACED_SCRIPT_RANGES = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
WORD_PATTERN = re.compile(rf"[^\W{UNSPACED_SCRIPT_RANGES}]+|(?:[$+<=>|#%*/^&]|-(?=\d))+|[{UNSPACED_SCRIPT_RANGES}]")


def extract_shingles(text: str) -> list[str]:
    """Return the 5-word shingles of `text`. A shorter text is one shingle."""
    words = WORD_PATTERN.findall(text.casefold())
    return list(map(" ".join, zip(*(words[start:] for start in range(5)), strict=False))) or [" ".join(words) or text]


def sketch_row_group(sketch_batch, path: str, group_index: int) -> list:
    """Apply `sketch_batch` to the shingle lists of each batch in row group `group_index` of `path`."""
    batches = pq.ParquetFile(path).iter_batches(1024, [group_index], ["text"], use_threads=False)
    return [sketch_batch(list(map(extract_shingles, batch["text"].to_pylist()))) for batch in batches]


def sketch_file(sketch_batch, path: str) -> list:
    """Apply `sketch_batch` to the shingle lists of each batch in `path`, with a process per core."""
    group_indices = range(pq.ParquetFile(path).num_row_groups)
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(
            itertools.chain.from_iterable(pool.map(partial(sketch_row_group, sketch_batch, path), group_indices))
        )


def write_pairs(pairs: list[tuple[int, int]], output: str) -> None:
    """Write `pairs` to the Parquet file `output`, as the columns `left` and `right`."""
    left, right = np.array(pairs, np.int64).reshape(-1, 2).T
    pq.write_table(pa.table({"left": left, "right": right}), output)


def sketch_with_rensa(documents: list[list[str]]) -> list:
    """Return a rensa sketch of each of `documents`."""
    from rensa import RMinHash

    return RMinHash.from_token_sets(documents, HASH_COUNT, SEED)


def run_rensa_join(path: str, output: str) -> None:
    """Write the pairs whose estimated similarity meets the threshold, from full-set sketches in 16 bands."""
    from rensa import RMinHashLSH

    sketches = list(itertools.chain.from_iterable(sketch_file(sketch_with_rensa, path)))
    index = RMinHashLSH(THRESHOLD, HASH_COUNT, 16)
    index.insert_many(sketches)
    candidates = (
        (left, right) for left, neighbors in enumerate(index.query_all(sketches)) for right in neighbors if left < right
    )
    write_pairs(
        [(left, right) for left, right in candidates if index.is_similar(sketches[left], sketches[right])], output
    )


def hash_tokens_with_rensa(documents: list[list[str]]) -> tuple[array, array]:
    """Return the concatenated token hashes of `documents`, and the token count of each."""
    from rensa import RMinHash

    hashes = RMinHash.hash_token_sets(documents)
    return array("Q", itertools.chain.from_iterable(hashes)), array("Q", map(len, hashes))


def run_rensa_dedup(path: str, output: str) -> None:
    """Write the rows that share a band, unverified, by rensa's batch path, which builds no object per row."""
    from rensa import RMinHash, RMinHashLSH

    hashes, sizes = map(np.concatenate, zip(*sketch_file(hash_tokens_with_rensa, path), strict=True))
    offsets = np.concatenate([np.zeros(1, np.uint64), np.cumsum(sizes)])
    matrix = RMinHash.digest_matrix_from_flat_token_hashes(hashes, offsets, HASH_COUNT, SEED)
    flags = RMinHashLSH(THRESHOLD, HASH_COUNT, 16).query_duplicate_flags_matrix_one_shot(matrix)
    pq.write_table(pa.table({"id": np.flatnonzero(flags)}), output)


def sketch_with_datasketch(documents: list[list[str]]) -> list:
    """Return a datasketch sketch of each of `documents`."""
    from datasketch import LeanMinHash, MinHash

    encoded = (list(map(str.encode, set(document))) for document in documents)
    return list(map(LeanMinHash, MinHash.generator(encoded, num_perm=HASH_COUNT)))


def run_datasketch_join(path: str, output: str) -> None:
    """Write datasketch's candidate pairs, querying each row before inserting it."""
    from datasketch import MinHashLSH

    index = MinHashLSH(THRESHOLD, HASH_COUNT)
    pairs = []
    for right, sketch in enumerate(itertools.chain.from_iterable(sketch_file(sketch_with_datasketch, path))):
        pairs += [(left, right) for left in index.query(sketch)]
        index.insert(right, sketch, check_duplication=False)
    write_pairs(pairs, output)


def compute_daft_signatures(frame):
    """Normalise and MinHash the texts of `frame`, as in Daft's guide to deduplication."""
    from daft.functions import minhash, normalize

    text = normalize(frame["text"], remove_punct=True, lowercase=True, nfd_unicode=True, white_space=True)
    return frame.select(minhash(text, num_hashes=HASH_COUNT, ngram_size=5, seed=SEED, hash_function="xxhash")).collect()


def run_daft_signatures(path: str, _: str) -> None:
    """Compute Daft's signatures of the corpus at `path`, and write nothing."""
    import daft

    compute_daft_signatures(daft.read_parquet(path))


if __name__ == "__main__":
    pipelines = {
        pipeline.__name__: pipeline
        for pipeline in (run_rensa_join, run_rensa_dedup, run_datasketch_join, run_daft_signatures)
    }
    pipelines[sys.argv[1]](*sys.argv[2:])
