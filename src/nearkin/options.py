"""The options that every job shares, defined once for Python and the command line."""

import contextlib
import math
import numbers
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, cast, get_args

from nearkin.errors import OptionError
from nearkin.metrics import DEFAULT_SET_MEASURE, Measure, Metric, get_metric

NormalForm = Literal["standard", "loose", "none"]
Linkage = Literal["leader", "single"]
Format = str  # the name of a registered `nearkin.io.FileFormat`
KeepName = Literal["first", "last", "longest"]

DEFAULT_TOP_K = 10
DEFAULT_PLAN_ROW_COUNT = 1_000_000
DEFAULT_AUDIT_SAMPLE_SIZE = 2000
MAX_PAIRS = 100_000_000
MAX_SHINGLE_LENGTH = 256
MAX_HASH_COUNT = 1 << 16  # tables x key length

_MEMORY_PATTERN = re.compile(r"(?P<number>\d{1,15}(?:\.\d+)?) ?(?P<prefix>[kmgt]?)(?P<binary>i?)(?P<byte_symbol>b?)")
_EXPONENT_BY_PREFIX = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_BINARY_UNIT_BASE = 1024
_DECIMAL_UNIT_BASE = 1000


@dataclass(frozen=True, kw_only=True)
class Options:
    """The definition of a match, the required recall, and the resources of a job.

    Args:
        measure: The similarity or distance. By default cosine for vectors of floats, weighted-jaccard for weighted
            tokens, and jaccard for texts and sets. On texts, cosine compares TF-IDF weights.
        threshold: The minimum similarity or maximum distance of a match, inclusive. By default 0.9 for cosine, and 0.8
            for the other similarities.
        shingle: How a text is tokenized: words:N or chars:N.
        normalize: The text normalization. "loose" also drops accents and symbols; "none" keeps case and punctuation.
        recall: The minimum probability of finding each true pair. 1 is an exact search.
        seed: Selects the hash functions and the planner's sample.
        threads: The thread count. By default OMP_NUM_THREADS, else every core that the process may use.
        memory: The memory limit of a job, such as 2GB. By default 60% of the machine's or the container's memory.
        work_dir: The directory for the scratch files of a job that exceeds the memory limit. By default in TMPDIR, or
            else /var/tmp.
        tables: The number of hash tables. Together with the key length, it overrides the recall.
        key_length: The number of hashes in each table's key.
        progress: Show progress bars on a terminal.
    """

    measure: Measure | None = None
    threshold: float | None = None
    shingle: str = "words:5"
    normalize: NormalForm = "standard"
    recall: float = 0.99
    seed: int = 0
    threads: int | None = None
    memory: str | int | None = None
    work_dir: str | Path | None = None
    tables: int | None = None
    key_length: int | None = None
    progress: bool = False

    RUNTIME_FIELDS: ClassVar = ("threads", "memory", "work_dir", "progress")  # They never affect a result.
    IS_RANKED: ClassVar[bool] = False  # A top-k job needs no threshold, and has no default one.

    def __post_init__(self) -> None:
        metric = None if self.measure is None else get_metric(self.measure)
        _ = self.shingling, self.memory_bytes  # Both properties validate their fields.
        if self.work_dir is not None:
            check_local_path("work_dir (--work-dir)", self.work_dir)
        if self.threshold is not None:
            object.__setattr__(self, "threshold", parse_threshold(metric, self.threshold))
        elif metric is not None and not self.IS_RANKED:
            object.__setattr__(self, "threshold", metric.default_threshold)
        object.__setattr__(self, "recall", parse_fraction("recall", self.recall))
        check_count("seed", self.seed, minimum=0)
        for name in ("threads", "tables", "key_length"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if (self.tables is None) != (self.key_length is None):
            raise OptionError("tables and key_length fix the hash tables together. Give both, or neither.")
        if (self.tables or 0) * (self.key_length or 0) > MAX_HASH_COUNT:
            raise OptionError(f"tables x key_length may be at most {MAX_HASH_COUNT:,}.")

    @property
    def metric(self) -> Metric:
        """The properties of `measure`, which must be resolved."""
        return get_metric(self.measure)

    @property
    def shingling(self) -> Shingling:
        """The options that convert a text to a set."""
        return Shingling(shingle=self.shingle, normalize=self.normalize)

    @property
    def memory_bytes(self) -> int | None:
        """The memory limit in bytes, or None if `memory` is not set."""
        if isinstance(self.memory, str):
            return _parse_memory_size(self.memory)
        if self.memory is not None:
            check_count("memory", self.memory)
        return self.memory

    @property
    def required_threshold(self) -> float:
        """The threshold. Accessing it raises OptionError if none is set and the measure has no default."""
        if self.threshold is None:
            raise OptionError(f"{self.measure} has no default threshold. Set the maximum distance of a match.")
        return self.threshold

    def resolve_defaults(self, default: Measure = DEFAULT_SET_MEASURE) -> Options:
        """Return these options with the measure `default` and its default threshold, unless a measure is set."""
        return self if self.measure else replace(self, measure=default)

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Return the options among `arguments`, the `locals()` of a function that has them as parameters."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})


@dataclass(frozen=True, kw_only=True)
class MatchOptions(Options):
    """The options of `match`, whose defaults suit names and titles. There is no default threshold."""

    shingle: str = "chars:3"
    normalize: NormalForm = "loose"

    IS_RANKED: ClassVar[bool] = True


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read input files.

    Args:
        column: The column to compare, or a field such as meta.body. Repeat it to join several texts with spaces, or
            numbers as a vector. By default "text", else the only candidate.
        vectors: A .npy or .fvecs file to compare instead of a column. It has a row for each row of the inputs.
        encoding: The character encoding of text files.
        sheet: The sheet of a workbook. By default the only one that has the column.
        format: The format of standard input, of .txt and .log files, and of files with an unknown extension.
        files: Read each file as one document, with its path as its id.
        delimiter: The character between the values of a CSV or TSV file: for example ";" or tab. A space may follow it,
            as in ", ". By default the file's sep= line, else inferred from its first rows.
        no_header: The first row of a CSV file or a sheet is data. The columns are named column_1, column_2 and so on.
    """

    column: tuple[str, ...] = ()
    vectors: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    format: Format | None = None
    files: bool = False
    delimiter: str | None = None
    no_header: bool = False
    log_notes: bool = True  # False where a summary prints the readers' notes
    replaces_invalid_bytes: bool = False  # True to replace invalid bytes in plain lines, which a log may have

    def __post_init__(self) -> None:
        object.__setattr__(self, "delimiter", parse_delimiter(self.delimiter, "--delimiter (delimiter= in Python)"))


@dataclass(frozen=True, kw_only=True)
class Shingling:
    """The options that convert a text to a set of shingles. See `Options` for the fields."""

    shingle: str = Options.shingle
    normalize: NormalForm = Options.normalize

    def __post_init__(self) -> None:
        check_choice("normalize", self.normalize, get_args(NormalForm))
        parse_shingle(self.shingle)


@dataclass(frozen=True, eq=False)
class KeepRule:
    """Which of two matching rows is kept.

    Attributes:
        criterion: "max" and "min" compare the rows' priorities. The others need none.
        column: The input column that holds the priorities, if they are in the input.
        priorities: One priority for each row, if they are not in the input.
    """

    criterion: KeepName | Literal["max", "min"] = "first"
    column: str | None = None
    priorities: object = None

    @classmethod
    def parse(cls, text: str, option_name: str) -> Self:
        """Parse a rule for a table with named columns. An OptionError names `option_name`."""
        if text in get_args(KeepName):
            return cls(cast(KeepName, text))
        criterion, _, column = str(text).partition(":")
        if criterion not in ("max", "min") or not column:
            raise OptionError(f"{option_name} must be first, last, longest, max:COLUMN or min:COLUMN, not {text!r}.")
        return cls(cast(Literal["max", "min"], criterion), column)

    @classmethod
    def from_argument(cls, keep: object) -> Self:
        """Convert the `keep` argument of a local Python call: a name, or a priority for each row."""
        if not isinstance(keep, str):
            return cls("max", priorities=keep)
        if keep not in get_args(KeepName):
            raise OptionError(f"keep must be 'first', 'last', 'longest' or a priority for each row, not {keep!r}.")
        return cls.parse(keep, "keep")


def parse_shingle(shingle: str) -> tuple[str, int]:
    """Return the unit ("words" or "chars") and the length that `shingle` specifies, or raise OptionError."""
    match = re.fullmatch(r"(?P<unit>words|chars):(?P<length>\d{1,9})", str(shingle))
    if match is None or not 1 <= int(match["length"]) <= MAX_SHINGLE_LENGTH:
        raise OptionError(
            f"shingle must be words:N or chars:N, with N from 1 to {MAX_SHINGLE_LENGTH}, not {shingle!r}."
        )
    return match["unit"], int(match["length"])


def _parse_memory_size(memory: str) -> int:
    """Return the byte count of `memory`, a size such as "2GB" or "512MiB", or raise OptionError."""
    match = _MEMORY_PATTERN.fullmatch(memory.strip().lower())
    if match is None or not (match["prefix"] or match["byte_symbol"]) or not float(match["number"]):
        raise OptionError(f"memory must be a size with its unit, such as 2GB or 512MiB, not {memory!r}.")
    base = _BINARY_UNIT_BASE if match["binary"] else _DECIMAL_UNIT_BASE
    unit_bytes: int = base ** _EXPONENT_BY_PREFIX[match["prefix"]]
    return math.ceil(float(match["number"]) * unit_bytes)


def parse_delimiter(delimiter: object, option_name: str) -> str | None:
    r"""Return `delimiter` with `tab` or `\t` as a tab. Raise OptionError, naming `option_name`, if it is invalid."""
    if delimiter is None:
        return None
    if isinstance(delimiter, str):
        if delimiter.lower() in ("tab", r"\t"):
            return "\t"
        if delimiter.isascii() and re.fullmatch(r'[^"\r\n\0 A-Za-z0-9] ?| ', delimiter):
            return delimiter
    raise OptionError(
        f"{option_name} must be tab or one ASCII character other than a letter, digit, quote or line break, "
        f"optionally followed by a space, not {delimiter!r}."
    )


def get_result_options(options: Options) -> dict[str, Any]:
    """Return the fields of `options` that affect results. An index stores them, and a resumed run must match them."""
    return {name: value for name, value in asdict(options).items() if name not in Options.RUNTIME_FIELDS}


def parse_fraction(name: str, value: object, hint: str = "") -> float:
    """Return `value` as a float in (0, 1], or raise an OptionError that names the option `name` and ends in `hint`."""
    fraction = _parse_decimal(value)
    if not 0 < fraction <= 1:
        raise OptionError(f"{name} must be a number above 0 and at most 1, such as 0.9, not {value!r}.{hint}")
    return fraction


def parse_threshold(metric: Metric | None, value: object) -> float:
    """Return `value` as a threshold for `metric`, which is None until the data selects one."""
    if metric is None:
        return parse_fraction("threshold", value, " For a distance, name its measure.")
    if not metric.is_distance:
        return parse_fraction("threshold", value)
    distance = _parse_decimal(value)
    lowest, highest = metric.score_range
    if not lowest <= distance <= highest or (metric.has_integer_scores and distance % 1):
        expected = "an integer number of bits" if metric.has_integer_scores else "a finite distance"
        raise OptionError(f"For {metric.name}, threshold must be {expected} of at least 0, not {value!r}.")
    return distance


def _parse_decimal(value: object) -> float:
    """Convert `value` to a float through its decimal text, so that float32(0.8) is 0.8. A non-number gives NaN."""
    if isinstance(value, numbers.Number):
        with contextlib.suppress(ValueError, OverflowError):
            return float(Fraction(str(value)))
    return math.nan


def check_local_path(name: str, path: str | os.PathLike[str]) -> None:
    """Raise OptionError if `path` is a URI, also one whose `//` a Path has collapsed. The message has no secrets."""
    if scheme := re.match(r"([a-z][a-z0-9+]+):/", Path(path).as_posix(), re.IGNORECASE):
        raise OptionError(f"{name} must be a local path, not a URI ({scheme[1]}://...).")


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise OptionError, naming the option `name`, unless `value` is one of `choices`."""
    if value not in choices:
        raise OptionError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def check_count(name: str, value: object, minimum: int = 1) -> None:
    """Raise OptionError, naming the option `name`, unless `value` is an integer of at least `minimum`."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < minimum:
        raise OptionError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
