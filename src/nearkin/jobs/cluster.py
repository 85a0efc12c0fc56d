"""The `cluster` job: assign each row to a cluster of near-duplicates."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args, override

import numpy as np

from nearkin.jobs.arguments import ColumnNames, Data, Keep, Labels, reject_unknown_keywords
from nearkin.jobs.context import JobContext
from nearkin.jobs.executors.local import run_job
from nearkin.jobs.inputs import open_inputs
from nearkin.jobs.keep import sort_by_keep_rule
from nearkin.jobs.prepared_input import PreparedInput
from nearkin.jobs.spec import Execution, JobSpec
from nearkin.metrics import Measure
from nearkin.options import KeepRule, Linkage, NormalForm, Options, check_choice
from nearkin.pipeline.collapse import NO_RECORD, DistinctRecords
from nearkin.results import Clusters


@dataclass(frozen=True, kw_only=True)
class ClusterSpec(JobSpec[Clusters]):
    """Assign every row to a cluster, by `linkage`."""

    name = "cluster"

    linkage: Linkage

    def __post_init__(self) -> None:
        check_choice(self.format_parameter("linkage"), self.linkage, get_args(Linkage))

    @override
    def run_local(self, context: JobContext) -> Execution[Clusters]:
        prepared_input = context.prepare_input()
        ordered_records = sort_by_keep_rule(prepared_input, self.keep, context.inputs)
        clusters = find_clusters(prepared_input, ordered_records, self.linkage)
        return Execution(clusters, prepared_input, ordered_records)


@reject_unknown_keywords
def cluster(
    data: Data,
    *,
    linkage: Linkage = "leader",
    keep: Keep = "first",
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
) -> Clusters:
    """Put every row in one cluster. A row that matches nothing is a singleton cluster.

    Args:
        data: Texts, sets, weighted tokens, vectors or codes, or the files that hold them.
        linkage: "leader" gives `dedup`'s groups, where every row matches its leader. "single" gives the connected
            components of `join`'s pairs, where a chain of matches can link dissimilar rows.
        keep: Which row leads a cluster, as in `dedup`.
        within: A label for each row. Only rows with equal labels match.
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
        The cluster number of each row, and the leader of each cluster.

    Raises:
        OptionError: An option is invalid, or conflicts with another.
        DataError: A file or a row cannot be read.
        DataTypeError: The data are of a type that the measure does not take.

    >>> chain = [{1, 2, 3}, {2, 3, 4}, {3, 4, 5}]
    >>> cluster(chain, threshold=0.5).labels
    array([0, 0, 1])
    >>> cluster(chain, threshold=0.5, linkage="single").labels
    array([0, 0, 0])
    """
    spec = ClusterSpec(options=Options.from_arguments(locals()), keep=KeepRule.from_argument(keep), linkage=linkage)
    return run_job(spec, open_inputs(data, None, within, column, measure))


def find_clusters(prepared_input: PreparedInput, ordered_records: DistinctRecords, linkage: Linkage) -> Clusters:
    """Cluster the rows of `prepared_input` by `linkage`. The earliest of `ordered_records` in a cluster leads it."""
    verifier = prepared_input.create_verifier(ordered_records)
    leader_by_record = verifier.find_leaders()[0] if linkage == "leader" else verifier.find_components()
    leader_by_row = np.arange(prepared_input.row_count)  # An empty row leads a singleton cluster.
    has_record = ordered_records.records != NO_RECORD
    leader_by_row[has_record] = ordered_records.rows[leader_by_record[ordered_records.records[has_record]]]
    is_leader = leader_by_row == np.arange(prepared_input.row_count)
    labels = (np.cumsum(is_leader) - 1)[leader_by_row]
    return Clusters(
        labels, np.flatnonzero(is_leader), prepared_input.plan, prepared_input.create_stats(verifier.counters)
    )
