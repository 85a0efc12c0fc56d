"""The `dedup` job: remove near-duplicate rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import override

import numpy as np

from nearkin.io.source import Source
from nearkin.jobs.arguments import ColumnNames, Data, Keep, Labels, reject_unknown_keywords
from nearkin.jobs.context import JobContext
from nearkin.jobs.executors.local import run_job
from nearkin.jobs.inputs import open_inputs
from nearkin.jobs.keep import sort_by_keep_rule
from nearkin.jobs.prepared_input import PreparedInput
from nearkin.jobs.spec import Execution, JobSpec
from nearkin.metrics import Measure
from nearkin.options import KeepRule, NormalForm, Options
from nearkin.pipeline.collapse import NO_RECORD, DistinctRecords
from nearkin.results import Deduplicated


@dataclass(frozen=True, kw_only=True)
class DedupSpec(JobSpec[Deduplicated]):
    """Remove each row that matches a kept row or, given two collections, a row of the second."""

    name = "dedup"

    @override
    def run_local(self, context: JobContext) -> Execution[Deduplicated]:
        prepared_input = context.prepare_input()
        ordered_records = sort_by_keep_rule(prepared_input, self.keep, context.inputs)
        return Execution(find_duplicates(prepared_input, ordered_records), prepared_input, ordered_records)


@reject_unknown_keywords
def dedup(
    data: Data,
    *,
    keep: Keep = "first",
    against: Data | None = None,
    within: Labels | None = None,
    column: ColumnNames | None = None,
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
) -> Deduplicated:
    """Remove each row that matches an earlier row that was kept. Matches never chain through a removed row.

    Args:
        data: Texts, sets, weighted tokens, vectors or codes, or the files that hold them.
        keep: What "earlier" means: "first", "last", "longest", or a priority for each row, of which the highest wins.
        against: A reference collection. Then only rows that match it are removed, and `kept_by` indexes it. By
            containment, those are the rows that contain a reference row.
        within: A label for each row. Only rows with equal labels match. With `against`, a tuple of two.
        column: The column or columns to compare, if the data are files, tables or records with fields.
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
        The mask of the kept rows and, for each removed row, the row that it matches and their score.

    Raises:
        OptionError: An option is invalid, or conflicts with another.
        DataError: A file or a row cannot be read.
        DataTypeError: The data are of a type that the measure does not take.

    >>> result = dedup(["Great product!", "Arrived broken.", "great product"])
    >>> result.kept, result.removed, result.kept_by
    (array([0, 1]), array([2]), array([0]))
    """
    spec = DedupSpec(options=Options.from_arguments(locals()), keep=KeepRule.from_argument(keep))
    inputs = open_inputs(data, against, within, column, measure)
    sources = [collection for collection in inputs.collections if isinstance(collection, Source)]
    if len(sources) == 2:
        sources[0].check_separate_from(sources[1], "against")
    return run_job(spec, inputs)


def find_duplicates(prepared_input: PreparedInput, ordered_records: DistinctRecords) -> Deduplicated:
    """Decide which rows of `prepared_input` to remove.

    All rows of a removed record are removed. In one collection, a kept record keeps only its representative row. With
    a reference collection, it keeps all its rows.

    Args:
        prepared_input: The encoded collections.
        ordered_records: The distinct records of the first collection, in keep order.

    Returns:
        The keep mask and, for each removed row, the row that it matches and their score.
    """
    verifier = prepared_input.create_verifier(ordered_records, contained="candidate")
    leaders, scores = verifier.find_leaders()
    row_indices = np.flatnonzero(ordered_records.records != NO_RECORD)
    record_ids = ordered_records.records[row_indices] + (prepared_input.reference_count or 0)
    if prepared_input.other is None:
        row_by_leader = ordered_records.rows
        is_removed = row_by_leader[leaders[record_ids]] != row_indices
    else:
        row_by_leader = prepared_input.other.rows
        is_removed = leaders[record_ids] != record_ids
    removed_rows = row_indices[is_removed]
    record_ids = record_ids[is_removed]
    keep_mask = np.ones(prepared_input.row_count, bool)
    keep_mask[removed_rows] = False
    return Deduplicated(
        keep=keep_mask,
        removed=removed_rows,
        kept_by=row_by_leader[leaders[record_ids]],
        score=scores[record_ids],
        plan=prepared_input.plan,
        stats=prepared_input.create_stats(verifier.counters),
    )
