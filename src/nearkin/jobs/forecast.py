"""The `forecast` job: estimate the results, time and memory of `join` and `dedup` from a sample."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, override

import numpy as np

from nearkin.backends.base import PhysicalPlan
from nearkin.display import notebook
from nearkin.jobs.arguments import ColumnNames, Data, Labels, reject_unknown_keywords
from nearkin.jobs.context import JobContext
from nearkin.jobs.dedup import find_duplicates
from nearkin.jobs.executors.local import run_job
from nearkin.jobs.extrapolation import estimate_degree_distribution, estimate_record_factor
from nearkin.jobs.inputs import open_inputs
from nearkin.jobs.prepared_input import PreparedInput
from nearkin.jobs.sampling import SampledCollection
from nearkin.jobs.spec import Execution, JobSpec
from nearkin.metrics import Measure
from nearkin.options import MAX_PAIRS, NormalForm, Options
from nearkin.pipeline.collapse import NO_RECORD, DistinctRecords
from nearkin.pipeline.costs import (
    MEMORY_BYTE_COST_NS,
    PAIR_COST_NS,
    POSTING_ENTRY_COST_NS,
    ROW_COST_NS,
    SCRATCH_BYTE_COST_NS,
    VERIFY_COST_NS,
    VERIFY_TOKEN_COST_NS,
)
from nearkin.pipeline.pairs import count_neighbors, list_matches
from nearkin.pipeline.plan import Plan
from nearkin.pipeline.sampling import ScaleFactors
from nearkin.records.ragged_array import ContainmentDirection
from nearkin.records.random import SeedLabel, draw_uniform_per_row
from nearkin.runtime.engine import PAIR_BYTES, ROW_BYTES
from nearkin.runtime.memory_budget import SPILL_FRACTION
from nearkin.runtime.spill import EVICTION_FRACTION
from nearkin.types import Array

STARTUP_SECONDS = 0.8  # starting a process and loading its kernels
PROCESS_BYTES = 200e6  # the memory of a process before it reads any data
READ_BUFFER_BYTES_PER_WORD = 8
MAX_READ_BUFFER_BYTES = 350e6
MAX_FORMATTED_SECONDS = 100  # A longer time is shown in minutes.

PILOT_ROW_COUNT = 500  # the rows of the first pilot join, which determines the size of the second
MAX_VERIFIED_PAIRS = 300_000  # A sample in which more pairs would be verified is subsampled.


class Cost(NamedTuple):
    """The estimated resources of a command on this machine, until it has its result.

    Attributes:
        seconds: The wall-clock time, including start-up and reading.
        memory_bytes: The peak memory.
        scratch_bytes: The size of the scratch files.
    """

    seconds: float
    memory_bytes: int
    scratch_bytes: int


@dataclass(frozen=True, repr=False)
class Forecast:
    """The estimated results and costs of `join` and `dedup`.

    Attributes:
        plan: The plan for the complete input.
        rows: The number of rows in the first collection.
        sampled_rows: The number of those on which the estimates are based.
        sampled_pairs: The number of matching pairs in the sample.
        pairs: The estimated number of pairs that `join` finds.
        removed: The estimated number of rows that `dedup` removes.
        dedup: The estimated cost of `dedup`.
        join: The estimated cost of `join`.
    """

    plan: Plan
    rows: int
    sampled_rows: int
    sampled_pairs: int
    pairs: int
    removed: int
    dedup: Cost
    join: Cost

    @property
    def costs(self) -> dict[str, list[str]]:
        """The costs of `dedup` and `join`, as formatted table columns."""
        job_costs = (self.dedup, self.join)
        return {
            "job": ["dedup", "join"],
            "time": [_format_duration(cost.seconds) for cost in job_costs],
            "memory": [_format_size(cost.memory_bytes) for cost in job_costs],
            "scratch files": [_format_size(cost.scratch_bytes) for cost in job_costs],
        }

    def __repr__(self) -> str:
        return (
            f"<Forecast: about {self.pairs:,} pairs, and {self.removed:,} of {self.rows:,} rows removed; {self.plan}>"
        )

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook displays."""
        return notebook.render_card(self, self.costs)


def _format_duration(seconds: float) -> str:
    """Format `seconds`, in minutes if it is long."""
    return f"{seconds:.1f} s" if seconds < MAX_FORMATTED_SECONDS else f"{seconds / 60:,.0f} min"


def _format_size(byte_count: int) -> str:
    """Format `byte_count` in gigabytes."""
    return f"{byte_count / 1e9:,.1f} GB" if byte_count else "none"


class PilotStats(NamedTuple):
    """The counts and costs of a join on part of the sample.

    Attributes:
        fraction: The fraction of the sample's rows that were joined.
        pair_count: The number of matching pairs of rows.
        degrees: For each joined row of the first collection, the number of rows that it matches.
        match_count: The number of matching pairs of distinct records.
        verified_count: The number of candidate pairs that were scored.
        verify_ns: The modelled time to score the matches.
        search_ns: For a backend without a cost model, the measured time of the join. It scales with the rows.
        compare_ns: For such a backend, the modelled time to read the postings. It scales with the pairs.
    """

    fraction: float
    pair_count: int
    degrees: Array
    match_count: int
    verified_count: int
    verify_ns: float
    search_ns: float
    compare_ns: float


@dataclass(frozen=True, kw_only=True)
class ForecastSpec(JobSpec[Forecast]):
    """Estimate the results and costs of `join` and `dedup` from a sample."""

    name = "forecast"
    is_resumable = False

    @override
    def run_local(self, context: JobContext) -> Execution[Forecast]:
        samples = [
            SampledCollection(collection, self.options.seed, f"{SeedLabel.FORECAST_SAMPLE} {index}")
            for index, collection in enumerate(context.inputs.collections)
        ]
        prepared_input = context.prepare_input(replace(context.inputs, collections=samples))
        return Execution(make_forecast(prepared_input, samples), prepared_input)


@reject_unknown_keywords
def forecast(
    data: Data,
    other: Data | None = None,
    *,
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
) -> Forecast:
    """Estimate the results and costs of `join` and `dedup` from a random sample. The arguments are `join`'s.

    `removed` is for `dedup(data, against=other)`. By containment it counts the rows that contain a row of `other`,
    while `pairs` counts the rows that are contained in one.

    Args:
        data: Texts, sets, weighted tokens, vectors or codes, or the files that hold them.
        other: A second collection, to match `data` against.
        within: A label for each row. Only rows with equal labels match. With `other`, a tuple of two.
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
        The plan, the estimated numbers of pairs and of removed rows, and the time and memory of each job.

    Raises:
        OptionError: An option is invalid, or conflicts with another.
        DataError: A file or a row cannot be read.
        DataTypeError: The data are of a type that the measure does not take.

    >>> estimate = forecast([{1, 2}, {1, 2}, {3}])
    >>> estimate.pairs, estimate.removed
    (1, 1)
    """
    spec = ForecastSpec(options=Options.from_arguments(locals()))
    return run_job(spec, open_inputs(data, other, within, column, measure))


def make_forecast(prepared_input: PreparedInput, samples: list[SampledCollection]) -> Forecast:
    """Extrapolate from `prepared_input`, which holds the rows of `samples`, to the complete collections."""
    options = prepared_input.options
    records, labels = prepared_input.gather_records(prepared_input.data)
    scale = _estimate_scale_factors(prepared_input, samples, len(records))
    physical_plan = prepared_input.backend.create_plan(records, prepared_input.reference_count, labels, options, scale)

    initial_fraction = min(PILOT_ROW_COUNT / max(1, *(len(sample.row_indices) for sample in samples)), 1)
    join_pilot = _run_bounded_pilot_join(prepared_input, physical_plan, initial_fraction, "query")
    dedup_pilot = join_pilot
    if options.metric.is_asymmetric and prepared_input.other is not None:
        dedup_pilot = _run_bounded_pilot_join(prepared_input, physical_plan, initial_fraction, "candidate")
    data_rate = samples[0].sample_rate
    other_rate = samples[-1].sample_rate
    pair_count = join_pilot.pair_count / (data_rate * other_rate * join_pilot.fraction**2)
    removed_count = _estimate_removed_rows(prepared_input, dedup_pilot, data_rate, other_rate)

    dedup_search_ns = _estimate_search_nanoseconds(physical_plan, dedup_pilot, scale, removed_count)
    join_search_ns = _estimate_search_nanoseconds(physical_plan, join_pilot, scale, math.inf)
    row_count = samples[0].total_row_count
    return Forecast(
        plan=physical_plan.plan,
        rows=row_count,
        sampled_rows=round(row_count * data_rate * join_pilot.fraction),
        sampled_pairs=join_pilot.pair_count,
        pairs=round(pair_count),
        removed=round(removed_count),
        dedup=_estimate_cost(prepared_input, samples, dedup_search_ns, pair_count=0),
        join=_estimate_cost(prepared_input, samples, join_search_ns, pair_count),
    )


def _estimate_scale_factors(
    prepared_input: PreparedInput, samples: list[SampledCollection], record_count: int
) -> ScaleFactors:
    """Estimate the factors from the `record_count` distinct records of `samples`, and their pairs, to all the data."""
    collections = [prepared_input.data]
    if prepared_input.other is not None:
        collections.append(prepared_input.other)
    factors = [
        estimate_record_factor(collection.copy_counts, sample.sample_rate)
        for collection, sample in zip(collections, samples, strict=True)
    ]
    total_count = sum(factor * len(collection.rows) for factor, collection in zip(factors, collections, strict=True))
    return ScaleFactors(row_factor=total_count / max(record_count, 1), pair_factor=factors[0] * factors[-1])


def _run_bounded_pilot_join(
    prepared_input: PreparedInput, physical_plan: PhysicalPlan, initial_fraction: float, contained: ContainmentDirection
) -> PilotStats:
    """Join `initial_fraction` of the sample, and then the fraction predicted to verify MAX_VERIFIED_PAIRS pairs."""
    pilot = _run_pilot_join(prepared_input, physical_plan, initial_fraction, contained)
    if initial_fraction == 1:
        return pilot
    fraction = min(initial_fraction * math.sqrt(MAX_VERIFIED_PAIRS / (pilot.verified_count + 1)), 1)
    return _run_pilot_join(prepared_input, physical_plan, fraction, contained)


def _run_pilot_join(
    prepared_input: PreparedInput, physical_plan: PhysicalPlan, fraction: float, contained: ContainmentDirection
) -> PilotStats:
    """Join a random `fraction` of the rows of `prepared_input` by `physical_plan`, and return the statistics."""
    start_ns = time.process_time_ns()
    seed = prepared_input.options.seed
    copy_counts = _subsample_copy_counts(prepared_input.data, fraction, seed, f"{SeedLabel.FORECAST_PILOT} data")
    reference_count = None
    if prepared_input.other is not None:
        other_counts = _subsample_copy_counts(prepared_input.other, fraction, seed, f"{SeedLabel.FORECAST_PILOT} other")
        reference_count = int(np.count_nonzero(other_counts))
        copy_counts = np.concatenate([other_counts, copy_counts])

    records, labels = prepared_input.gather_records(prepared_input.data, contained)
    record_ids = np.flatnonzero(copy_counts)
    records = records[record_ids]
    copy_counts = copy_counts[record_ids]
    labels = labels[record_ids] if len(labels) else labels
    pilot_plan = replace(physical_plan, reference_count=reference_count)
    verifier = pilot_plan.create_verifier(records, labels, prepared_input.engine)
    matches = list_matches(verifier, MAX_PAIRS, seed)

    is_self_join = reference_count is None
    record_degrees = count_neighbors(matches, copy_counts)
    if is_self_join:  # Identical rows match each other.
        record_degrees = record_degrees + (copy_counts - 1)
    degrees = np.repeat(record_degrees[reference_count:], copy_counts[reference_count:])
    compared_count, verified_count = verifier.counters
    has_cost_model = prepared_input.backend.has_cost_model
    return PilotStats(
        fraction=fraction,
        pair_count=int(degrees.sum()) // (2 if is_self_join else 1),
        degrees=degrees,
        match_count=len(matches.rows),
        verified_count=verified_count,
        verify_ns=VERIFY_COST_NS * len(matches.rows) + VERIFY_TOKEN_COST_NS * records[matches.rows].total_words,
        search_ns=0 if has_cost_model else time.process_time_ns() - start_ns,
        compare_ns=0 if has_cost_model else compared_count * POSTING_ENTRY_COST_NS,
    )


def _subsample_copy_counts(distinct: DistinctRecords, fraction: float, seed: int, seed_label: str) -> Array:
    """Select each row with probability `fraction`. Return the number of selected rows of each record of `distinct`."""
    is_selected = draw_uniform_per_row(seed, seed_label, np.arange(len(distinct.records))) < fraction
    return distinct._replace(records=np.where(is_selected, distinct.records, NO_RECORD)).copy_counts


def _estimate_removed_rows(
    prepared_input: PreparedInput, pilot: PilotStats, data_rate: float, other_rate: float
) -> float:
    """Estimate the number of rows that `dedup` removes, from samples at `data_rate` and `other_rate`."""
    if data_rate == other_rate == pilot.fraction == 1:
        return len(find_duplicates(prepared_input, prepared_input.data).removed)
    degrees, row_fractions = estimate_degree_distribution(pilot.degrees, other_rate * pilot.fraction)
    removal_probabilities = degrees / (degrees + 1) if prepared_input.other is None else degrees > 0
    return float(len(pilot.degrees) / (data_rate * pilot.fraction) * (row_fractions @ removal_probabilities))


def _estimate_search_nanoseconds(
    physical_plan: PhysicalPlan, pilot: PilotStats, scale: ScaleFactors, max_verified_matches: float
) -> float:
    """Estimate the time to find the matches in all the data, and to verify up to `max_verified_matches` of them."""
    row_scale = scale.row_factor / pilot.fraction
    pair_scale = scale.pair_factor / pilot.fraction**2
    candidate_ns = physical_plan.plan.cost + pilot.search_ns * row_scale + pilot.compare_ns * pair_scale
    verified_fraction = min(max_verified_matches / max(pilot.match_count * pair_scale, 1), 1)
    return candidate_ns + pilot.verify_ns * pair_scale * verified_fraction


def _estimate_cost(
    prepared_input: PreparedInput, samples: list[SampledCollection], search_ns: float, pair_count: float
) -> Cost:
    """Estimate the cost of a job that reads all rows, searches for `search_ns` and lists `pair_count` pairs."""
    records, _ = prepared_input.gather_records(prepared_input.data)
    engine = prepared_input.engine
    backend = prepared_input.backend
    row_count = sum(sample.total_row_count for sample in samples)
    sampled_row_count = sum(len(sample.row_indices) for sample in samples)
    word_count = int(records.sizes @ prepared_input.copy_counts) * row_count / max(sampled_row_count, 1)

    stored_bytes = word_count * backend.bytes_per_word + row_count * ROW_BYTES + pair_count * PAIR_BYTES / 2
    peak_bytes = stored_bytes + min(READ_BUFFER_BYTES_PER_WORD * word_count, MAX_READ_BUFFER_BYTES)
    scratch_bytes = 0.0
    if stored_bytes > SPILL_FRACTION * engine.memory_bytes:
        peak_bytes = min(peak_bytes, EVICTION_FRACTION * engine.memory_bytes)
        scratch_bytes = stored_bytes - row_count * ROW_BYTES / 2

    encode_and_list_ns = row_count * ROW_COST_NS + word_count * backend.encode_word_cost_ns + pair_count * PAIR_COST_NS
    compute_ns = (search_ns + encode_and_list_ns) / engine.thread_count
    total_ns = compute_ns + stored_bytes * MEMORY_BYTE_COST_NS + scratch_bytes * SCRATCH_BYTE_COST_NS
    seconds = STARTUP_SECONDS + sum(sample.read_seconds for sample in samples) + total_ns / 1e9
    return Cost(seconds, int(PROCESS_BYTES + peak_bytes), int(scratch_bytes))
