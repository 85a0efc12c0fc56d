"""The `plan` job: select a search method without running it."""

from dataclasses import dataclass
from pathlib import Path
from typing import override

from nearkin.backends.registry import select_backend
from nearkin.errors import OptionError
from nearkin.jobs.arguments import ColumnNames, Data, Labels, reject_unknown_keywords
from nearkin.jobs.context import JobContext
from nearkin.jobs.executors.local import run_job
from nearkin.jobs.inputs import open_inputs
from nearkin.jobs.spec import Execution, JobSpec
from nearkin.metrics import Measure
from nearkin.options import DEFAULT_PLAN_ROW_COUNT, NormalForm, Options
from nearkin.pipeline.plan import Plan
from nearkin.records.vectors import MAX_DIMENSIONS

MAX_PLANNED_ROWS = 10**15


@dataclass(frozen=True, kw_only=True)
class PlanSpec(JobSpec[Plan]):
    """Plan a job without running it. `rows` and `dimensions` describe typical records, for a plan without data."""

    name = "plan"

    rows: int = DEFAULT_PLAN_ROW_COUNT
    dimensions: int | None = None

    def __post_init__(self) -> None:
        self.check_integer("rows", minimum=0)
        self._check_maximum("rows", self.rows, MAX_PLANNED_ROWS)
        if self.dimensions is None:
            return
        _, options = select_backend(self.options, "nothing")
        if options.metric.accepts_only_tokens:
            raise OptionError(
                f"{self.format_parameter('dimensions')} does not apply to {options.measure}. "
                f"Set {self.format_parameter('measure')} to cosine, euclidean, manhattan or hamming."
            )
        self.check_integer("dimensions")
        self._check_maximum("dimensions", self.dimensions, MAX_DIMENSIONS)

    @override
    def run_local(self, context: JobContext) -> Execution[Plan]:
        prepared_input = context.prepare_input()
        return Execution(prepared_input.plan, prepared_input)

    def create_typical_plan(self) -> Plan:
        """Return the plan for `rows` typical records. It reads no data, so it needs no executor."""
        backend, options = select_backend(self.options, "nothing")
        return backend.create_typical_plan(options, self.rows, self.dimensions)

    def _check_maximum(self, keyword: str, value: int, maximum: int) -> None:
        """Raise OptionError, naming `keyword`, if `value` exceeds `maximum`."""
        if value > maximum:
            raise OptionError(f"{self.format_parameter(keyword)} must be at most {maximum:,}, not {value:,}.")


@reject_unknown_keywords
def plan(
    data: Data | None = None,
    other: Data | None = None,
    *,
    within: Labels | None = None,
    column: ColumnNames | None = None,
    rows: int | None = None,
    dimensions: int | None = None,
    measure: Measure | None = None,
    threshold: float | None = None,
    shingle: str = "words:5",
    normalize: NormalForm = "standard",
    recall: float = 0.99,
    seed: int = 0,
    tables: int | None = None,
    key_length: int | None = None,
    threads: int | None = None,
    memory: str | int | None = None,
    work_dir: str | Path | None = None,
    progress: bool = False,
) -> Plan:
    """Return the plan that `join`, `dedup` and `cluster` would run with the same arguments.

    Without data, it is a plan for `rows` typical records, by default a million. Vectors have 384 `dimensions` by
    default, and codes 64. With data, `rows` and `dimensions` are errors.

    Args:
        data: Texts, sets, weighted tokens, vectors or codes, or the files that hold them.
        other: A second collection, to match `data` against.
        within: A label for each row. Only rows with equal labels match. With `other`, a tuple of two.
        column: The column or columns to compare, if the data are files, tables or records with fields.
        rows: Without `data`, the number of records to plan for.
        dimensions: Without `data`, the dimensions of the vectors or the bits of the codes.
        measure: By default cosine for vectors of floats, weighted-jaccard for weighted tokens, and jaccard for texts
            and sets. On texts, cosine is of their TF-IDF weights.
        threshold: The minimum similarity of a match, or its maximum distance, inclusive. By default 0.9 for cosine and
            0.8 for the other similarities. A distance has no default.
        shingle: The tokens of a text: "words:N" or "chars:N".
        normalize: The text normalization. "loose" also drops accents and symbols; "none" keeps case and punctuation.
        recall: The minimum probability of finding each true pair. 1 is an exact search.
        seed: Selects the hash functions and the planner's sample.
        tables: The number of hash tables. With `key_length`, it replaces `recall`.
        key_length: The number of hashes in each table's key.
        threads: By default OMP_NUM_THREADS, else every core that the process may use.
        memory: The memory limit, in bytes or as a size such as "2GB". By default 60% of the available memory.
        work_dir: The directory for scratch files. By default TMPDIR, else /var/tmp.
        progress: Whether to show progress bars on a terminal.

    Returns:
        The search method, its parameters and its recall.

    Raises:
        OptionError: An option is invalid, or conflicts with another.
        DataError: A file or a row cannot be read.
        DataTypeError: The data are of a type that the measure does not take.

    >>> plan(threshold=0.8, recall=0.99).recall >= 0.99
    True
    >>> round(plan(tables=14, key_length=8).recall_at(0.75), 2)
    0.77
    """
    options = Options.from_arguments(locals())
    if data is None:
        for name, value in {"other": other, "within": within, "column": column}.items():
            if value is not None:
                raise OptionError(f"{name} requires data. Pass data, or omit {name}.")
        row_count = DEFAULT_PLAN_ROW_COUNT if rows is None else rows
        return PlanSpec(options=options, rows=row_count, dimensions=dimensions).create_typical_plan()
    for name, size in {"rows": rows, "dimensions": dimensions}.items():
        if size is not None:
            raise OptionError(f"{name}={size!r} applies only to a plan without data. Omit {name}, or data.")
    return run_job(PlanSpec(options=options), open_inputs(data, other, within, column, measure))
