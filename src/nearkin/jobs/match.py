"""The `match` job: a top-k join, as used for blocking in entity resolution."""

from dataclasses import dataclass
from pathlib import Path
from typing import override

from nearkin.backends.base import TopKQuery
from nearkin.errors import OptionError
from nearkin.jobs.arguments import ColumnNames, Data, Labels, reject_unknown_keywords
from nearkin.jobs.context import JobContext
from nearkin.jobs.executors.local import run_job
from nearkin.jobs.inputs import open_inputs
from nearkin.jobs.join import find_pairs
from nearkin.jobs.prepared_input import PreparedInput
from nearkin.jobs.spec import Execution, JobSpec
from nearkin.kernels.common.verification import Matches
from nearkin.metrics import Measure
from nearkin.options import DEFAULT_TOP_K, MAX_PAIRS, MatchOptions, NormalForm
from nearkin.pipeline.assignment import solve_assignment
from nearkin.pipeline.buckets import find_label_ranges
from nearkin.pipeline.pairs import RowPairs
from nearkin.pipeline.plan import Plan
from nearkin.pipeline.ranking import rank_row_pairs
from nearkin.pipeline.top_k import select_best_matches
from nearkin.results import Matched


@dataclass(frozen=True, kw_only=True)
class MatchSpec(JobSpec[Matched]):
    """List the `top` best matches of each left row. `has_right` is whether there is a second collection."""

    name = "match"

    top: int
    one_to_one: bool
    has_right: bool

    def __post_init__(self) -> None:
        self.check_integer("top")
        if self.one_to_one and not self.has_right:
            raise OptionError("A one-to-one match needs two tables. To group the rows of one, use cluster.")

    @override
    def run_local(self, context: JobContext) -> Execution[Matched]:
        prepared_input = context.prepare_input()
        return Execution(find_matches(prepared_input, self.top, one_to_one=self.one_to_one), prepared_input)


@reject_unknown_keywords
def match(
    left: Data,
    right: Data | None = None,
    *,
    top: int = DEFAULT_TOP_K,
    one_to_one: bool = False,
    within: Labels | None = None,
    column: ColumnNames | None = None,
    measure: Measure | None = None,
    threshold: float | None = None,
    shingle: str = "chars:3",
    normalize: NormalForm = "loose",
    recall: float = 0.99,
    seed: int = 0,
    tables: int | None = None,
    key_length: int | None = None,
    threads: int | None = None,
    memory: str | int | None = None,
    work_dir: str | Path | None = None,
    progress: bool = False,
) -> Matched:
    """Find each left row's best matches among the right rows, or else among the other left rows.

    Texts are compared by the cosine of their TF-IDF weights, on `chars:3` under the `loose` rules. There is no default
    threshold. Texts and sets that have nothing in common are never listed.

    Args:
        left: Texts, sets, weighted tokens, vectors or codes, or the files that hold them.
        right: A second collection, in which to find the matches.
        top: The maximum number of matches for each left row. Ties go to the earlier right row.
        one_to_one: Of those pairs, keep the ones with the best total score in which no row occurs twice.
        within: A label for each row. Only rows with equal labels match. With `right`, a tuple of two.
        column: The column or columns to compare, if the data are files, tables or records with fields.
        measure: By default cosine for texts and vectors of floats, weighted-jaccard for weighted tokens, and jaccard
            for sets.
        threshold: The minimum similarity to list, or the maximum distance, inclusive.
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
        The pairs and their exact scores, sorted by left row and then best first.

    Raises:
        OptionError: An option is invalid, or conflicts with another.
        DataError: A file or a row cannot be read.
        DataTypeError: The data are of a type that the measure does not take.

    >>> pairs = match(["Café Müller", "Acme Ltd"], ["ACME Limited", "cafe muller", "Zenith"], top=1)
    >>> pairs.left, pairs.right, pairs.score.round(2)
    (array([0, 1]), array([1, 0]), array([1.  , 0.41]))
    """
    options = MatchOptions.from_arguments(locals())
    spec = MatchSpec(options=options, top=top, one_to_one=one_to_one, has_right=right is not None)
    return run_job(spec, open_inputs(left, right, within, column, measure))


def find_matches(prepared_input: PreparedInput, top: int, *, one_to_one: bool) -> Matched:
    """Return the `top` best matches of each left row or, if `one_to_one`, the optimal assignment among those."""
    options = prepared_input.options
    engine = prepared_input.engine
    right = prepared_input.other or prepared_input.data
    top = min(int(top), len(right.records))
    top_k = prepared_input.backend.search_top_k(_create_query(prepared_input, top), options, engine)
    if top_k is None:
        pairs, plan, counters = _find_top_k_by_join(prepared_input, top)
    else:
        pairs = rank_row_pairs(top_k.matches, prepared_input.data, right, top, engine)
        plan = top_k.plan
        compared_count, verified_count = top_k.counters.tolist()
        counters = (compared_count, verified_count)
    if one_to_one:
        pairs = pairs.take_pairs(solve_assignment(*pairs, engine))
    scores = options.metric.to_user_scores(pairs.score)
    return Matched(pairs.left, pairs.right, scores, plan, prepared_input.create_stats(counters))


def _find_top_k_by_join(prepared_input: PreparedInput, top: int) -> tuple[RowPairs, Plan, tuple[int, int]]:
    """Select each row's `top` best pairs from a threshold join. This is used if `tables` and `key_length` are set.

    Returns:
        The pairs, the plan of the join, and its numbers of compared and verified candidates.

    Raises:
        OptionError: There is no threshold.
    """
    if prepared_input.options.threshold is None:
        raise OptionError("With tables and key_length, the recall is defined only at a threshold. Set threshold.")
    pairs = find_pairs(prepared_input, MAX_PAIRS)
    matches = Matches(pairs.left, pairs.right, pairs.score)
    if prepared_input.other is None:  # A self-join lists each pair in one direction only.
        matches = Matches.concatenate([matches, Matches(pairs.right, pairs.left, pairs.score)])
    return RowPairs(*select_best_matches(matches, top)), pairs.plan, (pairs.stats.compared, pairs.stats.verified)


def _create_query(prepared_input: PreparedInput, top: int) -> TopKQuery:
    """Return the query of each distinct left record for its `top` best right records with the same label."""
    records, labels = prepared_input.gather_records(prepared_input.data)
    right_count = len((prepared_input.other or prepared_input.data).rows)
    first_query = prepared_input.reference_count or 0
    starts, stops = find_label_ranges(labels, len(records), right_count)
    self_match_count = 1 if prepared_input.other is None else 0  # In one collection, each record also finds itself.
    k = min(top + self_match_count, right_count)
    return TopKQuery(records[:right_count], records[first_query:], starts[first_query:], stops[first_query:], k)
