"""The peers' implementations of the cells in matrix.py. Each uses every core."""

import itertools
import multiprocessing
import os
from functools import partial

import numpy as np
from peers import HASH_COUNT, SEED, WORD_PATTERN, extract_shingles

THREAD_COUNT = os.process_cpu_count()
MIN_PARALLEL_CHARACTERS = 2_000_000


def split_words(text: str) -> list[str]:
    """Return the case-folded words of `text`, or `text` itself if it has none."""
    return WORD_PATTERN.findall(text.casefold()) or [text]


def extract_trigrams(text: str) -> list[str]:
    """Return the character trigrams of the normalised `text`."""
    text = " ".join(split_words(text))
    return [text[start : start + 3] for start in range(max(len(text) - 2, 1))]


def hash_tokens(tokenizer, rows: list) -> tuple[np.ndarray, np.ndarray]:
    """Return rensa's concatenated token hashes of `rows`, and the token count of each row."""
    from rensa import RMinHash

    hashes = RMinHash.hash_token_sets(list(map(tokenizer, rows)))
    return np.fromiter(itertools.chain.from_iterable(hashes), np.uint64), np.fromiter(map(len, hashes), np.int64)


def map_batches(task, texts: list[str]) -> list:
    """Apply `task` to batches of `texts`. Shingling holds the GIL, so a large input uses a process per core."""
    batches = list(map(list, itertools.batched(texts, 1000, strict=False)))
    if sum(map(len, texts)) < MIN_PARALLEL_CHARACTERS:
        return list(map(task, batches))
    with multiprocessing.get_context("forkserver").Pool(THREAD_COUNT) as pool:
        return pool.map(task, batches)


def flag_duplicates(matrix, threshold: float = 0.8) -> list[bool]:
    """Flag the rows of the signature `matrix` that share a band in rensa's index."""
    from rensa import RMinHashLSH

    return RMinHashLSH(threshold, HASH_COUNT, 16).query_duplicate_flags_matrix_one_shot(matrix)


def dedup_token_hashes(hashes: np.ndarray, sizes: np.ndarray) -> list[bool]:
    """Flag duplicates by rensa's fastest path, which reports rows that share a band without verifying them."""
    from rensa import RMinHash

    offsets = np.r_[0, np.cumsum(sizes)].astype(np.uint64)
    return flag_duplicates(
        RMinHash.digest_matrix_from_flat_token_hashes(hashes.astype(np.uint64), offsets, HASH_COUNT, SEED)
    )


def dedup_texts(texts: list[str], tokenizer=extract_shingles) -> list[bool]:
    """Flag the duplicates among `texts` with rensa."""
    return dedup_token_hashes(
        *map(np.concatenate, zip(*map_batches(partial(hash_tokens, tokenizer), texts), strict=True))
    )


def dedup_token_sets(rows: list) -> list[bool]:
    """Flag the duplicates among `rows` of string tokens with rensa."""
    from rensa import RMinHash

    return flag_duplicates(RMinHash.digest_matrix_from_token_sets(rows, HASH_COUNT, SEED))


def sketch_texts(texts: list[str]) -> list:
    """Return a rensa sketch of each of `texts`."""
    from rensa import RMinHash

    return RMinHash.from_token_sets(list(map(extract_shingles, texts)), HASH_COUNT, SEED)


def join_texts(texts: list[str], threshold: float = 0.8) -> list[tuple[int, int]]:
    """Return rensa's pairs at `threshold`. Every row is inserted and then queried, so this also times its index."""
    from rensa import RMinHashLSH

    sketches = list(itertools.chain.from_iterable(map_batches(sketch_texts, texts)))
    index = RMinHashLSH(threshold, HASH_COUNT, 16 if threshold > 0.7 else 32)
    index.insert_many(sketches)
    candidates = (
        (left, right) for left, neighbors in enumerate(index.query_all(sketches)) for right in neighbors if left < right
    )
    return [(left, right) for left, right in candidates if index.is_similar(sketches[left], sketches[right])]


def multiply_top_k(left, right, threshold: float | None = None):
    """Return the top 10 of each row of `left @ right.T`, by sparse_dot_topn."""
    from sparse_dot_topn import sp_matmul_topn

    return sp_matmul_topn(left, right.T.tocsr(), 10, threshold=threshold, n_threads=THREAD_COUNT)


def compute_tf_idf(texts: list[str], **settings):
    """Return the TF-IDF matrix of `texts`, from a `TfidfVectorizer` with `settings`."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(dtype=np.float32, **settings).fit_transform(texts)
