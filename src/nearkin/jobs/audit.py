"""The `audit` job: measure a job's recall against an exact search for a sample of its rows.

The pairs that the job found are all counted, so only the number of missed pairs is estimated. Misses are clustered, as
pairs are. The sampling unit is therefore a record with all its misses, and a record with many pairs has a higher
inclusion probability.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import override

import numpy as np
import pyarrow as pa

from nearkin.display import notebook
from nearkin.jobs.arguments import ColumnNames, Data, Labels, reject_unknown_keywords
from nearkin.jobs.context import JobContext
from nearkin.jobs.executors.local import run_job
from nearkin.jobs.inputs import open_inputs
from nearkin.jobs.prepared_input import PreparedInput
from nearkin.jobs.spec import Execution, JobSpec
from nearkin.kernels.common.verification import Matches
from nearkin.metrics import Measure
from nearkin.options import DEFAULT_AUDIT_SAMPLE_SIZE, MAX_PAIRS, NormalForm, Options
from nearkin.pipeline.pairs import count_neighbors, list_matches
from nearkin.pipeline.plan import Plan
from nearkin.records.ragged_array import ContainmentDirection, is_member
from nearkin.records.random import SeedLabel, draw_uniform_per_row
from nearkin.results import Pairs, Stats
from nearkin.types import Array

TAIL_PROBABILITY = 0.025  # on each side of the 95% confidence interval


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The measured recall of a job, with a 95% confidence interval.

    Attributes:
        recall: The estimated fraction of the true pairs that the job found.
        low: The lower bound of the interval.
        high: The upper bound of the interval.
        found: The number of pairs that the job found.
        identical: The number of those that have a perfect score. Such pairs are never missed.
        sampled: The indices of the rows for which an exact search ran.
        missed: The true pairs of those rows that the job missed. Identical rows are represented by the first.
        missed_pairs: The number of pairs of rows that `missed` represents.
    """

    recall: float
    low: float
    high: float
    found: int
    identical: int
    sampled: Array
    missed: Pairs
    missed_pairs: int

    @property
    def plan(self) -> Plan:
        """The plan of the audited job."""
        return self.missed.plan

    @property
    def stats(self) -> Stats:
        """The statistics of the audited job."""
        return self.missed.stats

    def __repr__(self) -> str:
        interval = f"{self.recall:.4f} ({self.low:.4f} to {self.high:.4f})"
        return f"<Audit: recall {interval}, {self.missed_pairs:,} missed by {len(self.sampled):,} rows; {self.plan}>"

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook displays."""
        return notebook.render_card(self, self.missed.columns)

    def to_arrow(self) -> pa.Table:
        """Return `missed` as a table."""
        return self.missed.to_arrow()


@dataclass(frozen=True, kw_only=True)
class AuditSpec(JobSpec[Audit]):
    """Measure the recall on about `sample` rows.

    By containment, `contained` is the collection whose rows are the contained ones: "query" as in `join`, or
    "candidate" as in `dedup`.
    """

    name = "audit"

    sample: int
    max_pairs: int
    contained: ContainmentDirection = "query"

    def __post_init__(self) -> None:
        self.check_integer("sample")
        self.check_integer("max_pairs", minimum=0)

    @override
    def run_local(self, context: JobContext) -> Execution[Audit]:
        prepared_input = context.prepare_input()
        return Execution(measure_recall(prepared_input, self.sample, self.max_pairs, self.contained), prepared_input)


@reject_unknown_keywords
def audit(
    data: Data,
    other: Data | None = None,
    *,
    sample: int = DEFAULT_AUDIT_SAMPLE_SIZE,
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
) -> Audit:
    """Run `join` with these arguments, search exactly for about `sample` rows, and measure the recall.

    `dedup` and `cluster` verify the same pairs, except by containment between two collections: for the pairs of
    `dedup(data, against=other)`, call `audit(other, data)`. If the sample is every row, the recall is exact.

    Args:
        data: Texts, sets, weighted tokens, vectors or codes, or the files that hold them.
        other: A second collection, to match `data` against.
        sample: The approximate number of rows to search for exactly.
        within: A label for each row. Only rows with equal labels match. With `other`, a tuple of two.
        column: The column or columns to compare, if the data are files, tables or records with fields.
        max_pairs: The maximum number of pairs of distinct rows.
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
        The estimated recall, its 95% interval, and the missed pairs of the sample.

    Raises:
        OptionError: An option is invalid, or conflicts with another.
        DataError: A file or a row cannot be read.
        DataTypeError: The data are of a type that the measure does not take.
        TooManyPairsError: There are more than `max_pairs` pairs.

    >>> result = audit([range(start, start + 10) for start in range(100)], tables=1, key_length=8)
    >>> result.found + len(result.missed), result.low == result.recall < 0.5
    (99, True)
    """
    spec = AuditSpec(options=Options.from_arguments(locals()), sample=sample, max_pairs=max_pairs)
    return run_job(spec, open_inputs(data, other, within, column, measure))


def measure_recall(
    prepared_input: PreparedInput, sample_size: int, max_pairs: int, contained: ContainmentDirection = "query"
) -> Audit:
    """Join `prepared_input`, and compare the result with an exact search for about `sample_size` records."""
    seed = prepared_input.options.seed
    verifier = prepared_input.create_verifier(prepared_input.data, contained)
    copy_counts = prepared_input.copy_counts
    found_matches = list_matches(verifier, max_pairs, seed)
    # The pairs of rows in which each record takes part. Summed over the records, these count every pair twice.
    identical_pair_counts = (
        copy_counts * (copy_counts - 1) if prepared_input.other is None else np.zeros_like(copy_counts)
    )
    near_pair_counts = copy_counts * count_neighbors(found_matches, copy_counts)
    found_pair_count = int(identical_pair_counts.sum() + near_pair_counts.sum()) // 2

    # The reference records come first, and are never sampled.
    reference_count = prepared_input.reference_count or 0
    sampling_weights = (identical_pair_counts + near_pair_counts + copy_counts - 1)[reference_count:]
    data_probabilities = _compute_inclusion_probabilities(sampling_weights, sample_size)
    probabilities = np.r_[np.zeros(reference_count), data_probabilities]
    draws = draw_uniform_per_row(seed, SeedLabel.AUDIT_SAMPLE, np.arange(len(copy_counts)))
    sampled_ids = np.flatnonzero(draws < probabilities)
    true_matches = _find_exact_matches(prepared_input, sampled_ids, max_pairs, contained)
    misses = true_matches.take(~is_member(_compute_pair_keys(true_matches), _compute_pair_keys(found_matches)))

    # A pair is observed once for each of its records that is sampled. Dividing its weight by the sum of their inclusion
    # probabilities gives an unbiased estimate.
    pair_weights = copy_counts[misses.rows] * copy_counts[misses.neighbors]
    scaled_weights = pair_weights / (probabilities[misses.rows] + probabilities[misses.neighbors])
    contributions = np.bincount(misses.rows, scaled_weights, len(copy_counts))[sampled_ids]
    _, distinct_indices = np.unique(_compute_pair_keys(misses), return_index=True)
    observed_miss_count = int(pair_weights[distinct_indices].sum())
    miss_count, min_miss_count, max_miss_count = _estimate_total(
        contributions, probabilities[sampled_ids], data_probabilities.min(initial=1)
    )

    row_by_record = _get_representative_rows(prepared_input)
    stats = prepared_input.create_stats(verifier.counters)
    perfect_matches = found_matches.take(found_matches.scores == prepared_input.options.metric.perfect_score)
    perfect_pair_count = copy_counts[perfect_matches.rows] @ copy_counts[perfect_matches.neighbors]
    return Audit(
        recall=_compute_recall(found_pair_count, max(miss_count, observed_miss_count)),
        low=_compute_recall(found_pair_count, max(max_miss_count, observed_miss_count)),
        high=_compute_recall(found_pair_count, max(min_miss_count, observed_miss_count)),
        found=found_pair_count,
        identical=int(identical_pair_counts.sum() // 2 + perfect_pair_count),
        sampled=np.sort(row_by_record[sampled_ids]),
        missed=_to_row_pairs(misses.take(distinct_indices), row_by_record, prepared_input, stats),
        missed_pairs=observed_miss_count,
    )


def _compute_recall(found_count: int, miss_count: float) -> float:
    """Return the recall of a job that found `found_count` pairs and missed `miss_count`."""
    return found_count / (found_count + miss_count) if miss_count else 1.0


def _get_representative_rows(prepared_input: PreparedInput) -> Array:
    """Return the row, in its own collection, that represents each record. Reference records come first."""
    if prepared_input.other is None:
        return prepared_input.data.rows
    return np.concatenate([prepared_input.other.rows, prepared_input.data.rows])


def _to_row_pairs(matches: Matches, row_by_record: Array, prepared_input: PreparedInput, stats: Stats) -> Pairs:
    """Convert `matches` of records to sorted pairs of their rows. In one collection, the lower row is on the left."""
    endpoints = np.stack([row_by_record[matches.rows], row_by_record[matches.neighbors]])
    left, right = np.sort(endpoints, axis=0) if prepared_input.other is None else endpoints
    order = np.lexsort((right, left))
    return Pairs(left[order], right[order], matches.scores[order], prepared_input.plan, stats)


def _compute_inclusion_probabilities(weights: Array, sample_size: int) -> Array:
    """Return each record's probability. Half of `sample_size` is proportional to `weights`, and the rest is uniform."""
    if sample_size >= len(weights):
        return np.ones(len(weights))
    proportional_part = np.minimum(sample_size / 2 * weights / max(weights.sum(), 1), 1)
    uniform_part = (sample_size - proportional_part.sum()) / len(weights)
    return np.asarray(np.minimum(proportional_part + uniform_part, 1))


def _find_exact_matches(
    prepared_input: PreparedInput, sampled_ids: Array, max_pairs: int, contained: ContainmentDirection
) -> Matches:
    """Return all matches of the records `sampled_ids`, by a search at recall 1. `rows` holds the sampled records."""
    records, labels = prepared_input.gather_records(prepared_input.data, contained)
    if prepared_input.other is None:
        reference_ids = sampled_ids
        query_ids = np.arange(len(records))
    else:
        reference_ids = np.arange(len(prepared_input.other.rows))
        query_ids = sampled_ids
    record_ids = np.r_[reference_ids, query_ids]
    records = records[record_ids]
    labels = labels[record_ids] if len(labels) else labels
    options = replace(prepared_input.options, recall=1, tables=None, key_length=None)
    physical_plan = prepared_input.backend.create_plan(records, len(reference_ids), labels, options)
    verifier = physical_plan.create_verifier(records, labels, prepared_input.engine)
    # In one collection, a pair can be found in both directions, and each sampled record also matches itself.
    query_indices, reference_indices, scores = list_matches(verifier, 2 * max_pairs + len(sampled_ids), options.seed)
    if prepared_input.other is None:
        matches = Matches(record_ids[reference_indices], record_ids[query_indices], scores)
    else:
        matches = Matches(record_ids[query_indices], record_ids[reference_indices], scores)
    return matches.take(matches.rows != matches.neighbors)


def _compute_pair_keys(matches: Matches) -> Array:
    """Return a key for each of `matches`: the higher record id in the upper 32 bits, and the lower id in the rest."""
    higher_ids = np.maximum(matches.rows, matches.neighbors, dtype=np.int64)
    lower_ids = np.minimum(matches.rows, matches.neighbors)
    return np.asarray(higher_ids << 32 | lower_ids)


def _estimate_total(contributions: Array, probabilities: Array, min_probability: float) -> tuple[float, float, float]:
    """Estimate a sum of weighted rare events, with Fay and Feuer's gamma confidence interval.

    The upper bound allows for one more event of the maximum weight, so it also holds if the sample has no event.

    Args:
        contributions: The weighted event count of each sampled record.
        probabilities: The inclusion probability of each sampled record.
        min_probability: The lowest inclusion probability of any record, sampled or not.

    Returns:
        The estimate, its lower bound and its upper bound.
    """
    total = float(contributions.sum())
    variance = float((1 - probabilities) @ contributions**2)
    max_weight = float((contributions * (1 - probabilities)).max(initial=1 / min_probability - 1))
    lower_bound = _compute_gamma_quantile(total, variance, TAIL_PROBABILITY)
    upper_bound = _compute_gamma_quantile(total + max_weight, variance + max_weight**2, 1 - TAIL_PROBABILITY)
    return total, lower_bound, upper_bound


def _compute_gamma_quantile(mean: float, variance: float, probability: float) -> float:
    """Return the `probability` quantile of the gamma distribution with `mean` and `variance`."""
    from scipy.special import gammaincinv

    return float(gammaincinv(mean**2 / variance, probability)) * variance / mean if variance else mean
