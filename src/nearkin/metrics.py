"""The table of measures. Code outside the backends reads a `Metric`'s fields and never compares its name."""

import enum
from dataclasses import dataclass
from typing import Literal

from nearkin.errors import OptionError
from nearkin.types import Form, Scores

Measure = Literal["jaccard", "weighted-jaccard", "containment", "cosine", "euclidean", "manhattan", "hamming"]

MAX_DISTANCE = 1e100


class RecordType(enum.Flag):
    """The types of record that a measure can compare."""

    TOKENS = enum.auto()  # texts and sets
    WEIGHTED_TOKENS = enum.auto()
    DENSE_VECTORS = enum.auto()
    SPARSE_VECTORS = enum.auto()
    CODES = enum.auto()


class KernelCode(enum.IntEnum):
    """Selects the scoring formula inside a kernel. Codes are never stored."""

    COSINE = 0
    WEIGHTED_JACCARD = enum.auto()
    JACCARD = enum.auto()
    QUERY_CONTAINMENT = enum.auto()  # the fraction of the query that is in the candidate
    CANDIDATE_CONTAINMENT = enum.auto()  # the fraction of the candidate that is in the query
    SMALLER_CONTAINMENT = enum.auto()  # the fraction of the smaller record that is in the larger
    EUCLIDEAN = enum.auto()
    MANHATTAN = enum.auto()
    HAMMING = enum.auto()
    SPARSE_COSINE = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Metric:
    """The properties of one measure.

    Attributes:
        name: The value of the `measure` option.
        is_distance: Whether a lower score is a better match.
        default_threshold: The threshold that applies when none is given. A distance has none.
        score_range: The lowest and the highest possible score.
        record_types: The types of record that it can compare.
        backends: The names of the backends that implement it, in order of preference.
        kernel_code: The formula that the kernels apply.
        has_integer_scores: Whether scores, and therefore thresholds, are integers.
        is_asymmetric: Whether swapping the two records can change the score.
        is_angular: Whether the score ignores each record's length. Such a measure gives tokens TF-IDF weights, and
            accepts negative weights.
        norm_order: For vectors, the p of the Lp distance that the score is a monotonic function of.
    """

    name: Measure
    is_distance: bool = False
    default_threshold: float | None = None
    score_range: tuple[float, float] = (0.0, 1.0)
    record_types: RecordType
    backends: tuple[str, ...]
    kernel_code: KernelCode
    has_integer_scores: bool = False
    is_asymmetric: bool = False
    is_angular: bool = False
    norm_order: int | None = None

    @property
    def perfect_score(self) -> float:
        """The score of two identical records."""
        lowest, highest = self.score_range
        return lowest if self.is_distance else highest

    @property
    def is_default(self) -> bool:
        """Whether it applies when neither the `measure` option nor the data selects another."""
        return self.name == DEFAULT_SET_MEASURE

    @property
    def accepts_tokens(self) -> bool:
        """Whether it compares texts and sets."""
        return RecordType.TOKENS in self.record_types

    @property
    def accepts_weights(self) -> bool:
        """Whether the weight of a token affects the score."""
        return RecordType.WEIGHTED_TOKENS in self.record_types

    @property
    def accepts_vectors(self) -> bool:
        """Whether it compares dense vectors."""
        return RecordType.DENSE_VECTORS in self.record_types

    @property
    def accepts_sparse_vectors(self) -> bool:
        """Whether it compares the rows of a sparse matrix as vectors."""
        return RecordType.SPARSE_VECTORS in self.record_types

    @property
    def accepts_codes(self) -> bool:
        """Whether it compares binary codes."""
        return RecordType.CODES in self.record_types

    @property
    def accepts_only_tokens(self) -> bool:
        """Whether every input, even a column of numbers, is read as tokens."""
        return not (self.accepts_vectors or self.accepts_codes)

    def to_internal_scores(self, scores: Scores) -> Scores:
        """Convert users' `scores` to the kernels' convention, in which a higher score is always better."""
        return 0 - scores if self.is_distance else scores  # unlike -scores, this never gives -0.0

    def to_user_scores(self, scores: Scores) -> Scores:
        """Reverse `to_internal_scores`."""
        return self.to_internal_scores(scores)


_TABLE = (
    Metric(
        name="jaccard",
        default_threshold=0.8,
        record_types=RecordType.TOKENS,
        backends=("minhash", "inverted"),
        kernel_code=KernelCode.JACCARD,
    ),
    Metric(
        name="weighted-jaccard",
        default_threshold=0.8,
        record_types=RecordType.TOKENS | RecordType.WEIGHTED_TOKENS,
        backends=("inverted",),
        kernel_code=KernelCode.WEIGHTED_JACCARD,
    ),
    Metric(
        name="containment",
        default_threshold=0.8,
        record_types=RecordType.TOKENS,
        backends=("inverted",),
        kernel_code=KernelCode.QUERY_CONTAINMENT,
        is_asymmetric=True,
    ),
    Metric(
        name="cosine",
        default_threshold=0.9,
        score_range=(-1.0, 1.0),
        record_types=(
            RecordType.TOKENS | RecordType.WEIGHTED_TOKENS | RecordType.DENSE_VECTORS | RecordType.SPARSE_VECTORS
        ),
        backends=("inverted", "vector"),
        kernel_code=KernelCode.COSINE,
        is_angular=True,
        norm_order=2,
    ),
    Metric(
        name="euclidean",
        is_distance=True,
        score_range=(0.0, MAX_DISTANCE),
        record_types=RecordType.DENSE_VECTORS,
        backends=("vector",),
        kernel_code=KernelCode.EUCLIDEAN,
        norm_order=2,
    ),
    Metric(
        name="manhattan",
        is_distance=True,
        score_range=(0.0, MAX_DISTANCE),
        record_types=RecordType.DENSE_VECTORS,
        backends=("vector",),
        kernel_code=KernelCode.MANHATTAN,
        norm_order=1,
    ),
    Metric(
        name="hamming",
        is_distance=True,
        score_range=(0.0, MAX_DISTANCE),
        record_types=RecordType.CODES,
        backends=("vector",),
        kernel_code=KernelCode.HAMMING,
        has_integer_scores=True,
    ),
)
METRICS: dict[str, Metric] = {metric.name: metric for metric in _TABLE}

DEFAULT_SET_MEASURE: Measure = "jaccard"
DEFAULT_CODE_MEASURE: Measure = "hamming"
_DEFAULT_RANKED_TEXT_MEASURE: Measure = "cosine"
_DEFAULT_MEASURES: dict[Form, Measure] = {
    "texts": DEFAULT_SET_MEASURE,
    "sets": DEFAULT_SET_MEASURE,
    "weights": "weighted-jaccard",
    "floats": "cosine",
    "numbers": DEFAULT_SET_MEASURE,
    "numerals": DEFAULT_SET_MEASURE,
    "sparse": DEFAULT_SET_MEASURE,
    "nothing": DEFAULT_SET_MEASURE,
}
# The measures that the data can select without the `measure` option.
INFERRED_MEASURES = frozenset(_DEFAULT_MEASURES.values())


def get_metric(measure: object) -> Metric:
    """Return the row of the table for `measure`. Raise OptionError if there is none."""
    if not isinstance(measure, str) or measure not in METRICS:
        raise OptionError(f"measure must be {' or '.join(map(repr, METRICS))}, not {measure!r}.")
    return METRICS[measure]


def get_default_measure(form: Form, *, is_ranked: bool = False) -> Measure:
    """Return the measure for rows of `form` when the option is not given. `is_ranked` is true for a top-k job."""
    if is_ranked and form == "texts":
        return _DEFAULT_RANKED_TEXT_MEASURE
    return _DEFAULT_MEASURES[form]
