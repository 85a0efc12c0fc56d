"""The `join` job: list all pairs that meet the threshold."""

from dataclasses import dataclass
from pathlib import Path
from typing import override

from nearkin.jobs.arguments import ColumnNames, Data, Labels, reject_unknown_keywords
from nearkin.jobs.context import JobContext
from nearkin.jobs.executors.local import run_job
from nearkin.jobs.inputs import open_inputs
from nearkin.jobs.prepared_input import PreparedInput
from nearkin.jobs.spec import Execution, JobSpec
from nearkin.metrics import Measure
from nearkin.options import MAX_PAIRS, NormalForm, Options
from nearkin.pipeline.pairs import list_pairs
from nearkin.results import Pairs


@dataclass(frozen=True, kw_only=True)
class JoinSpec(JobSpec[Pairs]):
    """List the matching pairs, and fail if there are more than `max_pairs`."""

    name = "join"

    max_pairs: int

    def __post_init__(self) -> None:
        self.check_integer("max_pairs", minimum=0)

    @override
    def run_local(self, context: JobContext) -> Execution[Pairs]:
        prepared_input = context.prepare_input()
        return Execution(find_pairs(prepared_input, self.max_pairs), prepared_input)


@reject_unknown_keywords
def join(
    data: Data,
    other: Data | None = None,
    *,
    within: Labels | None = None,
    column: ColumnNames | None = None,
    max_pairs: int = MAX_PAIRS,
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
) -> Pairs:
    """Find the pairs of rows that meet the threshold, in one collection or between two.

    Args:
        data: Texts, sets, weighted tokens, vectors or codes, or the files that hold them.
        other: A second collection, which `right` then indexes.
        within: A label for each row. Only rows with equal labels match. With `other`, a tuple of two.
        column: The column or columns to compare, if the data are files, tables or records with fields.
        max_pairs: The maximum number of pairs.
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
        The pairs and their exact scores. Within one collection, `left < right` in every pair.

    Raises:
        OptionError: An option is invalid, or conflicts with another.
        DataError: A file or a row cannot be read.
        DataTypeError: The data are of a type that the measure does not take.
        TooManyPairsError: There are more than `max_pairs` pairs.

    >>> pairs = join([{1, 2, 3, 4}, {7, 8}, {1, 2, 3, 4, 5}], threshold=0.8)
    >>> pairs.left, pairs.right, pairs.score
    (array([0]), array([2]), array([0.8]))
    """
    spec = JoinSpec(options=Options.from_arguments(locals()), max_pairs=max_pairs)
    return run_job(spec, open_inputs(data, other, within, column, measure))


def find_pairs(prepared_input: PreparedInput, max_pairs: int) -> Pairs:
    """Return the matching pairs of rows in `prepared_input`. Raise TooManyPairsError if they exceed `max_pairs`."""
    verifier = prepared_input.create_verifier(prepared_input.data)
    pairs = list_pairs(verifier, prepared_input.data, prepared_input.other, max_pairs, prepared_input.options.seed)
    return Pairs(*pairs, prepared_input.plan, prepared_input.create_stats(verifier.counters))
