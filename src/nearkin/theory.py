"""The formulas of locality-sensitive hashing.

A table's key is `key_length` hashes, k, and there are `tables` of them, L. One hash agrees on a pair with probability
`p`: at least `p1` for a near pair, and at most `p2` for a far one. Every guarantee is for pairs that were fixed before
the functions were drawn, not for queries chosen after seeing them.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.errors import OptionError
from nearkin.options import check_count
from nearkin.types import Array

__all__ = [
    "Costs",
    "Shape",
    "angular_collision",
    "budget_miss",
    "cauchy_collision",
    "classic_shape",
    "costs",
    "far_entries",
    "gaussian_collision",
    "ladder_miss",
    "ladder_tables",
    "miss_any",
    "mixed_recall",
    "mixed_shape",
    "pooled_recall",
    "recall",
    "rho",
    "sketch_recall",
    "tables_for",
]

_POOLED_GRID_STEP = 0.002  # of a log-probability, for a key of one hash
_ROUNDING_DIGITS = 12  # differences beyond this many decimal digits are rounding error
_ROUNDING_TOLERANCE = 1e-12  # relative


class Shape(NamedTuple):
    """The dimensions of an index.

    Attributes:
        key_length: The number of hashes in a key, k.
        tables: The number of tables, L.
        short_tables: The number of leading tables whose keys are one hash shorter.
    """

    key_length: int
    tables: int
    short_tables: int = 0


class Costs(NamedTuple):
    """Orders of growth, with every constant factor 1.

    Attributes:
        build: The time to build the index.
        space: The size of the index, in machine words.
        query: The time of one query.
    """

    build: float
    space: float
    query: float


def recall[P: (float, Array)](p: P, key_length: int, tables: int) -> P:
    """Compute the probability that a pair shares a bucket.

    Args:
        p: The collision probability of one hash.
        key_length: The number of hashes in a key, k.
        tables: The number of tables, L.

    Returns:
        1 - (1 - p^k)^L, element-wise if `p` is an array.

    Raises:
        OptionError: A probability or a count is out of range.

    Examples:
        >>> round(recall(0.8, key_length=8, tables=16), 4)
        0.947
    """
    return 1 - _compute_miss_probability(p, key_length, tables)


def tables_for(p: float, key_length: int, target: float) -> int:
    """Compute the table count for a target recall.

    Args:
        p: The collision probability of one hash.
        key_length: The number of hashes in a key, k.
        target: The required recall.

    Returns:
        The minimum L for which `recall` is at least `target`.

    Raises:
        OptionError: An argument is out of range, or no table count reaches `target`.

    Examples:
        >>> tables_for(0.8, key_length=8, target=0.99)
        26
    """
    collision = _compute_key_collision_probability(p, key_length)
    if collision == 1:
        return 1
    if collision == 0 or not 0 < target < 1:
        raise OptionError(
            f"No number of tables gives a recall of {target} when keys agree with probability {collision}."
        )
    tables = math.ceil(math.log1p(-target) / math.log1p(-collision))
    return tables + (recall(p, key_length, tables) < target)  # one more, if rounding error left it short


def miss_any(p1: float, key_length: int, tables: int, near_records: int) -> float:
    """Bound the probability of missing any of m near records.

    Args:
        p1: The minimum collision probability of a near pair.
        key_length: The number of hashes in a key, k.
        tables: The number of tables, L.
        near_records: The number of near records, m.

    Returns:
        min(1, m (1 - p1^k)^L).

    Raises:
        OptionError: A probability or a count is out of range.
    """
    return min(1, near_records * _compute_miss_probability(p1, key_length, tables))


def far_entries(p2: float, key_length: int, tables: int, far_records: int) -> float:
    """Bound the expected number of bucket entries from far records.

    The bound excludes near and intermediate records: n copies of the query add n L entries.

    Args:
        p2: The maximum collision probability of a far pair.
        key_length: The number of hashes in a key, k.
        tables: The number of tables, L.
        far_records: The number of far records, |F|.

    Returns:
        L |F| p2^k.

    Raises:
        OptionError: A probability or a count is out of range.
    """
    check_count("tables", tables)
    return tables * far_records * _compute_key_collision_probability(p2, key_length)


def budget_miss(p: float, key_length: int, tables: int, expected_total: float, budget: int) -> float:
    """Bound the probability of a miss when at most B entries are read.

    Args:
        p: The collision probability of one hash.
        key_length: The number of hashes in a key, k.
        tables: The number of tables, L.
        expected_total: The expected number of bucket entries from all records, E[R]. `far_entries` is not a substitute.
        budget: The maximum number of entries read, B.

    Returns:
        min(1, (1 - p^k)^L + E[R] / (B + 1)).

    Raises:
        OptionError: A probability or a count is out of range.
    """
    check_count("budget", budget, minimum=0)
    return min(1, _compute_miss_probability(p, key_length, tables) + expected_total / (budget + 1))


def rho(p1: float, p2: float) -> float:
    """Compute the query exponent: a query among n records costs about n^rho.

    Args:
        p1: The minimum collision probability of a near pair.
        p2: The maximum collision probability of a far pair.

    Returns:
        ln p1 / ln p2.

    Raises:
        OptionError: 0 < p2 < p1 <= 1 does not hold.
    """
    if not 0 < p2 < p1 <= 1:
        raise OptionError(f"p1 and p2 must have 0 < p2 < p1 <= 1, not {p1!r} and {p2!r}.")
    return math.log(p1) / math.log(p2)


def classic_shape(records: int, p1: float, p2: float, delta: float) -> Shape:
    """Choose the textbook key length and table count.

    Args:
        records: The number of indexed records, n.
        p1: The minimum collision probability of a near pair.
        p2: The maximum collision probability of a far pair.
        delta: The allowed failure probability.

    Returns:
        A key length that gives at most one expected far record per bucket, and a table count that misses a near record
        with probability at most `delta`.

    Raises:
        OptionError: A probability or a count is out of range.

    Examples:
        >>> classic_shape(10**6, p1=0.8, p2=0.3, delta=0.01)
        Shape(key_length=12, tables=68, short_tables=0)
    """
    key_length = math.ceil(_compute_ideal_key_length(records, p1, p2))
    return Shape(key_length, _ceil_with_tolerance(_compute_log_inverse(delta) / p1**key_length))


def mixed_shape(records: int, p1: float, p2: float, delta: float) -> Shape:
    """Choose two key lengths whose mix approximates the ideal fractional one (Ahle 2020).

    Args:
        records: The number of indexed records, n.
        p1: The minimum collision probability of a near pair.
        p2: The maximum collision probability of a far pair.
        delta: The allowed failure probability.

    Returns:
        A shape with the guarantees of `classic_shape`. It needs fewer tables when `p1` is small.

    Raises:
        OptionError: A probability or a count is out of range.

    Examples:
        >>> mixed_shape(10**6, p1=0.1, p2=0.011, delta=1 / math.e)
        Shape(key_length=4, tables=1294, short_tables=968)
    """
    ideal_length = _compute_ideal_key_length(records, p1, p2)
    key_length = math.ceil(ideal_length)
    excess = key_length - ideal_length
    if key_length == 1:  # a key of no hashes would be a scan
        return classic_shape(records, p1, p2, delta)
    long_weight = p2 ** (excess - 1) - 1
    short_weight = 1 - p2**excess
    normalizer = long_weight * p1**excess + short_weight * p1 ** (excess - 1)
    scale = _compute_log_inverse(delta) * records ** rho(p1, p2) / normalizer
    long_tables = _ceil_with_tolerance(long_weight * scale)
    short_tables = _ceil_with_tolerance(short_weight * scale)
    return Shape(key_length, long_tables + short_tables, short_tables)


def mixed_recall(p: float, key_length: int, tables: int, short_tables: int) -> float:
    """Compute the recall of tables with two key lengths.

    Args:
        p: The collision probability of one hash.
        key_length: The number of hashes in a key, k.
        tables: The number of tables, L.
        short_tables: The number of tables whose keys are one hash shorter.

    Returns:
        The probability that a pair shares a bucket.

    Raises:
        OptionError: A probability or a count is out of range.
    """
    if not 0 <= short_tables <= tables:
        raise OptionError(f"short_tables must be from 0 to the {tables} tables, not {short_tables!r}.")
    long_tables_miss = (1 - _compute_key_collision_probability(p, key_length)) ** (tables - short_tables)
    short_tables_miss = (1 - p ** (key_length - 1)) ** short_tables
    return 1 - long_tables_miss * short_tables_miss


def pooled_recall(p: float, key_length: int, tables: int, pool: int) -> float:
    """Compute the recall when each table picks one function from each of k pools of m (Christiani 2019).

    Args:
        p: The collision probability of one hash.
        key_length: The number of hashes in a key, k.
        tables: The number of tables, L.
        pool: The number of functions in each pool, m.

    Returns:
        1 - E[(1 - prod(Y_i / m))^L] with Y_i ~ Binomial(m, p), to within 10^-6. It is less than `recall`.

    Raises:
        OptionError: A probability or a count is out of range.
    """
    from scipy import stats

    _compute_miss_probability(p, key_length, tables)  # validates the arguments
    check_count("pool", pool)
    # The product's negative logarithm is a sum of k independent terms. Discretise one term's distribution on a grid,
    # splitting each mass linearly between two grid points, and convolve by FFT. Y = 0 is omitted: it is always a miss.
    grid_step = _POOLED_GRID_STEP / math.sqrt(key_length)
    collision_counts = np.arange(1, pool + 1)
    masses = stats.binom.pmf(collision_counts, pool, p)
    positions = np.log(pool / collision_counts) / grid_step
    lower_indices = positions.astype(np.int64)
    grid_size = 1 << int(key_length * (lower_indices[0] + 2)).bit_length()
    lower_masses = np.bincount(lower_indices, masses * (lower_indices + 1 - positions), grid_size)
    upper_masses = np.bincount(lower_indices + 1, masses * (positions - lower_indices), grid_size)
    sum_pmf = np.fft.irfft(np.fft.rfft(lower_masses + upper_masses) ** key_length, grid_size)
    recalls = 1 - (1 - np.exp(-grid_step * np.arange(grid_size))) ** tables
    return float(np.clip(sum_pmf @ recalls, 0, 1))


def sketch_recall(p: float, key_length: int, tables: int) -> float:
    """Compute a lower bound on the recall of k fast similarity sketches of L bins. Table j takes bin j of each.

    The bins of one sketch seldom select the same token, so tables miss together less often than independent ones. The
    bound rests on that argument and on simulation, not on a proof.

    Args:
        p: The collision probability of one hash.
        key_length: The number of hashes in a key, k.
        tables: The number of tables, L.

    Returns:
        The value of `recall`.

    Raises:
        OptionError: A probability or a count is out of range.
    """
    return recall(p, key_length, tables)


def ladder_miss(p1: float, key_length: int, tables: int, levels: int) -> float:
    """Bound the probability that any level of a ladder of radii fails (Har-Peled, Indyk, Motwani 2012).

    At L = p1^-k, each level fails with probability about 1/e, so the bound is trivial from three levels.

    Args:
        p1: The minimum collision probability of a near pair.
        key_length: The number of hashes in a key, k.
        tables: The number of tables, L.
        levels: The number of radii.

    Returns:
        min(1, levels (1 - p1^k)^L).

    Raises:
        OptionError: A probability or a count is out of range.
    """
    return miss_any(p1, key_length, tables, levels)


def ladder_tables(p1: float, key_length: int, levels: int, delta: float) -> int:
    """Compute a table count for which `ladder_miss` is at most `delta`.

    Args:
        p1: The minimum collision probability of a near pair.
        key_length: The number of hashes in a key, k.
        levels: The number of radii.
        delta: The allowed failure probability.

    Returns:
        ln(levels / delta) / p1^k, rounded up.

    Raises:
        OptionError: A probability or a count is out of range.
    """
    check_count("levels", levels)
    return _ceil_with_tolerance(
        (math.log(levels) + _compute_log_inverse(delta)) / _compute_key_collision_probability(p1, key_length)
    )


def costs(
    records: int,
    key_length: int,
    tables: int,
    *,
    input_words: float,
    hash_cost: float,
    function_words: float,
    check_cost: float,
    scanned: float,
    verified: float,
) -> Costs:
    """Compute the asymptotic costs of an index and of one query.

    Args:
        records: The number of indexed records, n.
        key_length: The number of hashes in a key, k.
        tables: The number of tables, L.
        input_words: The size of all records, in machine words.
        hash_cost: The time to evaluate one hash.
        function_words: The size of one hash function, in machine words.
        check_cost: The time to verify one candidate.
        scanned: The number of bucket entries that the query reads.
        verified: The number of candidates that it verifies.

    Returns:
        The build time, the space and the query time.
    """
    hash_count = key_length * tables
    return Costs(
        build=input_words + tables + records * hash_count * (hash_cost + 1),
        space=input_words + hash_count * function_words + records * hash_count + tables,
        query=hash_count * (hash_cost + 1) + scanned + verified * check_cost,
    )


def angular_collision(cosine: float) -> float:
    """Compute the probability that a random hyperplane does not separate two vectors.

    Args:
        cosine: The cosine of the angle between the vectors.

    Returns:
        1 - angle / pi.

    Raises:
        ValueError: `cosine` is not from -1 to 1.
    """
    return 1 - math.acos(cosine) / math.pi


def gaussian_collision(distance: float, width: float) -> float:
    """Compute the collision probability of `PStable(p=2)` at a Euclidean distance.

    Args:
        distance: The distance between the points.
        width: The width of a cell.

    Returns:
        The probability that both points project into the same cell of a random projection.

    Examples:
        >>> round(gaussian_collision(1, width=4), 4)
        0.8005
    """
    if distance in (0, math.inf):
        return float(distance == 0)
    ratio = width / distance
    return math.erf(ratio / math.sqrt(2)) + 2 * math.expm1(-ratio * ratio / 2) / (math.sqrt(2 * math.pi) * ratio)


def cauchy_collision(distance: float, width: float) -> float:
    """Compute the collision probability of `PStable(p=1)` at a Manhattan distance.

    Args:
        distance: The distance between the points.
        width: The width of a cell.

    Returns:
        The probability that both points project into the same cell of a random projection.
    """
    if distance in (0, math.inf):
        return float(distance == 0)
    ratio = width / distance
    log_term = math.log1p(ratio * ratio) if ratio < 1e100 else 2 * math.log(ratio)
    return 2 * math.atan(ratio) / math.pi - log_term / (math.pi * ratio)


def _compute_key_collision_probability[P: (float, Array)](p: P, key_length: int) -> P:
    """Return `p` ** `key_length`. Raise OptionError if either is out of range."""
    if not (0 <= p <= 1 if isinstance(p, float) else np.all((p >= 0) & (p <= 1))):
        raise OptionError(f"A probability must be from 0 to 1, not {p!r}.")
    check_count("key_length", key_length)
    return p**key_length


def _compute_miss_probability[P: (float, Array)](p: P, key_length: int, tables: int) -> P:
    """Return the probability that a pair collides in none of `tables` tables, after validating the arguments."""
    check_count("tables", tables)
    probability: P = (1 - _compute_key_collision_probability(p, key_length)) ** tables
    return probability


def _compute_ideal_key_length(records: int, p1: float, p2: float) -> float:
    """Return the fractional key length, at least 1, at which one of `records` far records is expected per bucket."""
    rho(p1, p2)  # validates the probabilities
    check_count("records", records)
    return max(round(math.log(records) / -math.log(p2), _ROUNDING_DIGITS), 1)


def _compute_log_inverse(delta: float) -> float:
    """Return ln(1 / `delta`). Raise OptionError unless 0 < `delta` < 1."""
    if not 0 < delta < 1:
        raise OptionError(f"delta must be between 0 and 1, not {delta!r}.")
    return -math.log(delta)


def _ceil_with_tolerance(count: float) -> int:
    """Round `count` up, unless it exceeds an integer only by rounding error."""
    return math.ceil(count * (1 - _ROUNDING_TOLERANCE))
