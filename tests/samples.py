"""Input generators and result converters that several test files share."""

import numpy as np
from hypothesis import strategies as st

small_sets = st.lists(st.sets(st.integers(0, 11), max_size=9), max_size=40)
thresholds = st.sampled_from([0.1, 0.25, 0.3, 0.5, 0.6, 0.7, 0.75, 0.8, 0.9, 1.0])


def list_result_rows(result):
    """Return the rows of `result.to_arrow()` as tuples, such as (left, right, score)."""
    return [tuple(row.values()) for row in result.to_arrow().to_pylist()]


def make_sentence(numbers):
    """Return a text with one word for each number."""
    return " ".join(f"w{number}" for number in numbers)


def make_near_duplicates(row_count, seed=0, size=60, families=12):
    """Return shuffled sets in `families` clusters, with exact copies, matches and pairs just below a threshold."""
    rng = np.random.default_rng(seed)
    sets = [rng.integers(0, 10**6, rng.integers(size // 4, 2 * size)) for _ in range(families)]
    while len(sets) < row_count:
        child = sets[rng.integers(len(sets))].copy()
        is_changed = rng.random(len(child)) < rng.choice([0, 0.02, 0.06, 0.12])
        child[is_changed] = rng.integers(0, 10**6, is_changed.sum())
        sets.append(child)
    return [sets[row].tolist() for row in rng.permutation(row_count)]


def make_zipf_token_lists(row_count, seed=0, max_length=60, vocabulary_size=400):
    """Return token lists with Zipf-distributed tokens, log-uniform lengths and many near-duplicates."""
    rng = np.random.default_rng(seed)
    token_lists = [[]]
    for _ in range(row_count - 1):
        length = int(max_length ** rng.random())
        new_tokens = (vocabulary_size ** rng.random(length)).astype(int).tolist()
        parent = token_lists[rng.integers(len(token_lists))]
        edited = parent[1:] + new_tokens[:1]
        truncated = parent[: len(parent) // 2 + 1]
        variants = [new_tokens, new_tokens, parent, edited, edited, truncated]
        token_lists.append(variants[rng.choice(len(variants))])
    return [[f"t{token}" for token in token_lists[row]] for row in rng.permutation(row_count)]


def round_scores(pairs):
    """Round the score of each (left, right, score) tuple, to ignore floating-point summation order."""
    return [(left, right, round(score, 9)) for left, right, score in pairs]


def make_planted_pairs(pair_count, intersection_size, union_size):
    """Return sets in which rows 2i and 2i + 1 have these intersection and union sizes. Other pairs are disjoint."""
    start = (union_size - intersection_size) // 2
    unions = np.arange(pair_count * union_size).reshape(pair_count, union_size)
    return [side for tokens in unions for side in (tokens[: start + intersection_size], tokens[start:])]
