"""The `cluster_logs` job: group log lines by their template."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, override

import numpy as np
import pyarrow as pa

from nearkin.errors import RowTypeError
from nearkin.io.source import Source
from nearkin.jobs.arguments import ColumnNames, Data, reject_unknown_keywords
from nearkin.jobs.cluster import find_clusters
from nearkin.jobs.context import JobContext
from nearkin.jobs.executors.local import run_job
from nearkin.jobs.inputs import LocalInputs, open_inputs
from nearkin.jobs.keep import argsort_priorities
from nearkin.jobs.prepared_input import PreparedInput
from nearkin.jobs.spec import Execution, JobSpec
from nearkin.metrics import DEFAULT_SET_MEASURE
from nearkin.options import Options
from nearkin.pipeline.collapse import DistinctRecords
from nearkin.pipeline.encode import reserve_row_memory
from nearkin.pipeline.log_templates import LogWords, format_template
from nearkin.records.arrow import is_string, to_arrow, to_numpy
from nearkin.records.columns import estimate_row_count, iterate_batches
from nearkin.records.logs import mask_log_lines, validate_masks
from nearkin.results import LogClusters
from nearkin.runtime.engine import Engine
from nearkin.runtime.threads import enumerate_batches
from nearkin.types import Array

LINES_PER_RESERVED_ROW = 16  # Most lines collapse into a group, so this many reserve the memory of one encoded row.


class MaskedLineGroups(NamedTuple):
    """Groups of the lines that are equal after masking, numbered in order of first appearance.

    Attributes:
        group_by_row: The group of each line.
        masked_lines: The masked line of each group.
        first_rows: The index of each group's first line.
        first_lines: The unmasked text of that line.
    """

    group_by_row: Array
    masked_lines: pa.Array
    first_rows: Array
    first_lines: pa.Array


@dataclass(frozen=True, kw_only=True)
class LogsSpec(JobSpec[LogClusters]):
    """Cluster log lines by their unmasked words. `masks` are regular expressions for further words to mask."""

    name = "logs"
    is_resumable = False

    masks: str | Sequence[str]

    def __post_init__(self) -> None:
        object.__setattr__(self, "masks", tuple(validate_masks(self.masks)))

    @override
    def run_local(self, context: JobContext) -> Execution[LogClusters]:
        (lines,) = context.inputs.collections
        group_lines = partial(_mask_and_group_lines, masks=self.masks, engine=context.engine)
        groups = lines.stream_records(group_lines, context.engine) if isinstance(lines, Source) else group_lines(lines)
        words = LogWords.from_lines(groups.masked_lines, context.engine)
        word_sets, labels = words.create_sets()
        prepared_input = context.prepare_input(LocalInputs([word_sets], [to_arrow(labels)]))
        line_counts = to_arrow(np.bincount(groups.group_by_row))
        ordered_records = prepared_input.order_records(argsort_priorities(line_counts, "descending"))
        result = find_templates(groups, words, prepared_input, ordered_records)
        return Execution(result, prepared_input, ordered_records, groups.first_rows)


@reject_unknown_keywords
def cluster_logs(
    lines: Data,
    *,
    mask: str | Sequence[str] = (),
    column: ColumnNames | None = None,
    threshold: float | None = None,
    recall: float = 0.99,
    seed: int = 0,
    tables: int | None = None,
    key_length: int | None = None,
    threads: int | None = None,
    memory: str | int | None = None,
    work_dir: str | Path | None = None,
    progress: bool = False,
) -> LogClusters:
    """Group log lines by the statement that printed them, most frequent first.

    Times, numbers, addresses, ids, paths and the values of `key=value` are masked. Lines are then clustered by the
    Jaccard similarity of their other words, but never across a status word such as `started` or `failed`.

    Args:
        lines: Texts, or the files that hold them.
        mask: Regular expressions in RE2's syntax. A word that has a match is masked too.
        column: The column that holds the lines, if the files are tables.
        threshold: The minimum Jaccard similarity of the words of two masked lines, by default 0.8.
        recall: The minimum probability of finding each true pair. 1 is an exact search.
        seed: Selects the hash functions and the planner's sample.
        tables: The number of hash tables. With `key_length`, it replaces `recall`.
        key_length: The number of hashes in each table's key.
        threads: By default OMP_NUM_THREADS, else every core that the process may use.
        memory: The memory limit, in bytes or as a size such as "2GB". By default 60% of the available memory.
        work_dir: The directory for scratch files. By default TMPDIR, else /var/tmp.
        progress: Whether to show progress bars on a terminal.

    Returns:
        The cluster number of each line, and the template and first line of each cluster.

    Raises:
        OptionError: An option is invalid, or conflicts with another.
        DataError: A file or a row cannot be read.
        DataTypeError: A row is not a text.

    >>> logs = cluster_logs(["job 7 failed", "job 8 started on 10.0.0.1", "job 9 started on 10.0.0.2"])
    >>> logs.labels, logs.templates
    (array([1, 0, 0]), ['job <*> started on <*>', 'job <*> failed'])
    """
    options = Options.from_arguments(locals() | {"measure": DEFAULT_SET_MEASURE})
    spec = LogsSpec(options=options, masks=mask)
    inputs = open_inputs(lines, None, None, column, options.measure)
    source = inputs.collections[0]
    if isinstance(source, Source):
        source.allows_append = True  # A log that is in use grows while it is read.
    return run_job(spec, inputs)


def find_templates(
    groups: MaskedLineGroups, words: LogWords, prepared_input: PreparedInput, ordered_records: DistinctRecords
) -> LogClusters:
    """Cluster `groups`, and derive a template for each cluster.

    Args:
        groups: The distinct masked lines.
        words: The words of each group.
        prepared_input: The encoded word sets, with one row for each group.
        ordered_records: Its distinct records, the most frequent first.

    Returns:
        The clusters of the original lines, numbered by descending size and then by first appearance.
    """
    clusters = find_clusters(prepared_input, ordered_records, "leader")
    _, first_groups = np.unique(clusters.labels, return_index=True)
    line_counts = np.bincount(clusters.labels, weights=np.bincount(groups.group_by_row))
    cluster_order = np.lexsort((first_groups, -line_counts))
    first_groups = first_groups[cluster_order]

    variable_words = words.find_variable_words(clusters.labels, clusters.leaders)
    leader_lines = groups.masked_lines.take(to_arrow(clusters.leaders[cluster_order])).to_pylist()
    templates = [
        format_template(line, variable_words.get(cluster))
        for line, cluster in zip(leader_lines, cluster_order.tolist(), strict=True)
    ]
    first_lines = groups.first_lines.take(to_arrow(first_groups)).to_pylist()
    examples = [(line or b"").decode(errors="replace") for line in first_lines]

    labels = np.argsort(cluster_order)[clusters.labels][groups.group_by_row]
    stats = prepared_input.create_stats((clusters.stats.compared, clusters.stats.verified))
    stats = replace(stats, rows=len(labels), empty=0)
    return LogClusters(labels, groups.first_rows[first_groups], clusters.plan, stats, templates, examples)


def _mask_and_group_lines(lines: Any, masks: Sequence[str], engine: Engine) -> MaskedLineGroups:
    """Mask `lines` by the built-in rules and `masks`, group each batch in parallel, and merge the batches' groups."""
    advance_progress = engine.start_progress("Masking", estimate_row_count(lines))
    batch_group_by_row = engine.create_buffer(np.int32)  # indices into the concatenation of the next three lists
    masked_lines = [pa.nulls(0, pa.large_binary())]
    first_rows = [np.empty(0, np.int64)]
    first_lines = [pa.nulls(0, pa.large_binary())]
    row_count = 0
    group_count = 0
    for groups in engine.map(partial(_mask_and_group_batch, masks=masks), enumerate_batches(iterate_batches(lines))):
        batch_group_by_row.append(groups.group_by_row + np.int32(group_count))
        masked_lines.append(groups.masked_lines)
        first_rows.append(groups.first_rows)
        first_lines.append(groups.first_lines)
        batch_size = len(groups.group_by_row)
        row_count += batch_size
        group_count += len(groups.first_rows)
        advance_progress(batch_size)
        reserve_row_memory(row_count, batch_size // LINES_PER_RESERVED_ROW, engine)
    merged = _group_lines(pa.concat_arrays(masked_lines), np.concatenate(first_rows), pa.concat_arrays(first_lines))
    return merged._replace(group_by_row=merged.group_by_row[batch_group_by_row.to_array()])


def _mask_and_group_batch(numbered_batch: tuple[int, pa.Array], masks: Sequence[str]) -> MaskedLineGroups:
    """Mask and group one batch, given with the index of its first row. Raise RowTypeError unless it holds texts."""
    first_row, batch = numbered_batch
    if is_string(batch.type):
        lines = batch.cast(pa.large_binary())
    elif batch.null_count == len(batch):
        lines = pa.nulls(len(batch), pa.large_binary())
    else:
        raise RowTypeError(first_row, "is not a line of text.")
    return _group_lines(mask_log_lines(lines, masks), first_row + np.arange(len(lines)), lines)


def _group_lines(masked_lines: pa.Array, row_indices: Array, lines: pa.Array) -> MaskedLineGroups:
    """Group equal `masked_lines`. `row_indices` and `lines` give each one's input row and unmasked text."""
    encoded = masked_lines.dictionary_encode()
    group_by_row = to_numpy(encoded.indices)
    # Groups are numbered by first appearance, so the running maximum increases at each group's first line.
    first_indices = np.flatnonzero(np.diff(np.maximum.accumulate(group_by_row), prepend=-1))
    first_lines = lines.take(to_arrow(first_indices))
    return MaskedLineGroups(group_by_row, encoded.dictionary, row_indices[first_indices], first_lines)
