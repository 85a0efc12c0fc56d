"""Brute-force vector measures in float64, and generators of inputs with pairs at a known score."""

import numpy as np

MEASURES = ("cosine", "euclidean", "manhattan", "hamming")


def compute_scores(measure, left, right):
    """Return the left-by-right score matrix. Hamming codes are boolean rows. The cosine of a zero vector is NaN."""
    left = np.asarray(left, np.float64)
    right = np.asarray(right, np.float64)
    if measure == "cosine":
        with np.errstate(invalid="ignore"):
            return (left @ right.T / np.sqrt(np.outer((left**2).sum(axis=1), (right**2).sum(axis=1)))).clip(-1, 1)
    power = 2 if measure == "euclidean" else 1
    sums = np.array([(abs(right - row) ** power).sum(axis=1) for row in left]).reshape(len(left), len(right))
    return np.sqrt(sums) if measure == "euclidean" else sums


def meets_threshold(measure, scores, threshold):
    return scores >= threshold if measure == "cosine" else scores <= threshold


def find_pairs(measure, left, right=None, *, threshold, within=None):
    """Return the sorted (left, right, score) tuples that meet `threshold`."""
    scores = compute_scores(measure, left, left if right is None else right)
    is_pair = meets_threshold(measure, scores, threshold)
    if within is not None:
        is_pair &= np.equal.outer(*((within, within) if right is None else within))
    rows, columns = np.nonzero(np.triu(is_pair, 1) if right is None else is_pair)
    return list(zip(rows.tolist(), columns.tolist(), scores[rows, columns].tolist(), strict=True))


def find_nearest(measure, queries, rows, k):
    """Return the scores and indices of each query's `k` nearest rows. The lower index wins a tie."""
    scores = compute_scores(measure, queries, rows)
    order = np.argsort(-scores if measure == "cosine" else scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(scores, order, axis=1), order


def make_points(distribution, row_count, dimensions=48, seed=0):
    """Return random points from the named `distribution`. "flags" gives boolean rows."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(row_count, dimensions))
    return {
        "normal": points,
        "positive": abs(points) + 1,
        "spread": points * 10 ** rng.uniform(0, 4, (row_count, 1)),
        "shifted": points * rng.uniform(0.5, 3, dimensions) + 4,
        "flags": points > 0,
    }[distribution]


def make_neighbors(measure, points, score, seed=99):
    """Return a neighbor of each point in a random direction, at `score` or closer by a rounding margin."""
    rng = np.random.default_rng(seed)
    steps = rng.normal(size=points.shape)
    if measure == "hamming":
        return points ^ (steps.argsort(axis=1) < score)
    if measure != "cosine":
        lengths = np.linalg.norm(steps, 2 if measure == "euclidean" else 1, axis=1, keepdims=True)
        return points + steps / lengths * score * (1 - 1e-9)
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    cosine = score + 1e-12
    steps -= points * (steps * points).sum(axis=1, keepdims=True) / norms**2
    return cosine * points + np.sqrt(1 - cosine**2) * norms * steps / np.linalg.norm(steps, axis=1, keepdims=True)


def make_clustered_points(measure, row_count, dimensions=24, seed=0):
    """Return clusters of integer-valued points, and a threshold that only some pairs in a cluster meet."""
    rng = np.random.default_rng(seed)
    points = list(rng.integers(-9, 10, (max(row_count // 40, 2), dimensions)))
    while len(points) < row_count:
        is_changed = rng.random(dimensions) < rng.choice([0, 0.1, 0.3])
        points.append(points[rng.integers(len(points))] + is_changed * rng.integers(-4, 5, dimensions))
    points = rng.permutation(points)
    threshold = {"cosine": 0.96, "euclidean": 8, "manhattan": 18, "hamming": 1}[measure]
    return (points > 0 if measure == "hamming" else points.astype(np.float32)), threshold


def assert_recall(is_found, expected_recall, *, max_recall=1.0):
    """Assert that the mean of `is_found` is from `expected_recall` to `max_recall`, within four standard errors."""
    tolerance = 4 * np.sqrt(expected_recall * (1 - expected_recall) / np.size(is_found))
    assert expected_recall - tolerance <= np.mean(is_found) <= max_recall + tolerance
