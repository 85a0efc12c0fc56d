"""The public job functions for Spark's DataFrames."""

from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from nearkin.distributed.spark.frames import pin_rows
from nearkin.distributed.spark.source import check_frames, resolve_column
from nearkin.jobs.arguments import ColumnNames, reject_unknown_keywords
from nearkin.jobs.cluster import ClusterSpec
from nearkin.jobs.dedup import DedupSpec
from nearkin.jobs.executors.spark import SparkExecutor, SparkInputs
from nearkin.jobs.join import JoinSpec
from nearkin.jobs.spec import JobSpec
from nearkin.metrics import Measure
from nearkin.options import MAX_PAIRS, KeepRule, Linkage, NormalForm, Options

REMOVED_ID_COLUMN = "nearkin removed"


class Deduplicated(NamedTuple):
    """The `kept` rows with all their columns, and the `removed` ones as `id`, `kept_id` and `score`."""

    kept: DataFrame
    removed: DataFrame


@reject_unknown_keywords
def join(
    data: DataFrame,
    other: DataFrame | None = None,
    *,
    id: str = "id",
    column: ColumnNames = "text",
    max_pairs: int = MAX_PAIRS,
    measure: Measure | None = None,
    threshold: float | None = None,
    shingle: str = "words:5",
    normalize: NormalForm = "standard",
    recall: float = 0.99,
    seed: int = 0,
    tables: int | None = None,
    key_length: int | None = None,
) -> DataFrame:
    """Find the pairs of rows that meet the threshold, as `nearkin.join` does.

    Args:
        data: The rows to compare.
        other: A second frame, whose ids `right` then holds.
        id: A unique, sortable column, which gives the order of the rows.
        column: The column or columns to compare.
        max_pairs: The maximum number of pairs.
        measure: By default cosine for arrays of floats, and jaccard for texts and other arrays.
        threshold: The minimum similarity of a match, or its maximum distance, inclusive. By default 0.9 for cosine and
            0.8 for the other similarities. A distance has no default.
        shingle: The tokens of a text: "words:N" or "chars:N".
        normalize: The text normalization. "loose" also drops accents and symbols; "none" keeps case and punctuation.
        recall: The minimum probability of finding each true pair. 1 is an exact search.
        seed: Selects the hash functions and the planner's sample.
        tables: The number of hash tables. With `key_length`, it replaces `recall`.
        key_length: The number of hashes in each table's key.

    Returns:
        A persisted frame of the ids `left` and `right`, and their `score`.

    Raises:
        OptionError: An option is invalid, or conflicts with another.
        DataError: A file or a row cannot be read.
        DataTypeError: The data are of a type that the measure does not take.
        TooManyPairsError: There are more than `max_pairs` pairs.
    """
    spec = JoinSpec(options=Options.from_arguments(locals()), max_pairs=max_pairs)
    return _run_job(spec, _pin_inputs(data, other, id, column))


@reject_unknown_keywords
def dedup(
    data: DataFrame,
    *,
    id: str = "id",
    column: ColumnNames = "text",
    keep: str = "first",
    against: DataFrame | None = None,
    measure: Measure | None = None,
    threshold: float | None = None,
    shingle: str = "words:5",
    normalize: NormalForm = "standard",
    recall: float = 0.99,
    seed: int = 0,
    tables: int | None = None,
    key_length: int | None = None,
) -> Deduplicated:
    """Remove each row that matches a kept row, as `nearkin.dedup` does.

    Args:
        data: The rows to compare.
        id: A unique, sortable column, which gives the order of the rows.
        column: The column or columns to compare.
        keep: Which of two matching rows is preferred: "first", "last", "longest", "max:COLUMN" or "min:COLUMN".
        against: A reference frame. Then only rows that match it are removed.
        measure: By default cosine for arrays of floats, and jaccard for texts and other arrays.
        threshold: The minimum similarity of a match, or its maximum distance, inclusive. By default 0.9 for cosine and
            0.8 for the other similarities. A distance has no default.
        shingle: The tokens of a text: "words:N" or "chars:N".
        normalize: The text normalization. "loose" also drops accents and symbols; "none" keeps case and punctuation.
        recall: The minimum probability of finding each true pair. 1 is an exact search.
        seed: Selects the hash functions and the planner's sample.
        tables: The number of hash tables. With `key_length`, it replaces `recall`.
        key_length: The number of hashes in each table's key.

    Returns:
        The frames of the kept rows and of the removed rows.

    Raises:
        OptionError: An option is invalid, or conflicts with another.
        DataError: A file or a row cannot be read.
        DataTypeError: The data are of a type that the measure does not take.
    """
    spec = DedupSpec(options=Options.from_arguments(locals()), keep=KeepRule.parse(keep, "keep"))
    inputs = _pin_inputs(data, against, id, column)
    removed = _run_job(spec, inputs)
    removed_ids = removed.select(sql.col("id").alias(REMOVED_ID_COLUMN))
    is_removed = resolve_column(inputs.data, id) == sql.col(REMOVED_ID_COLUMN)
    kept = inputs.data.join(removed_ids, is_removed, "left_anti")
    return Deduplicated(kept, removed)


@reject_unknown_keywords
def cluster(
    data: DataFrame,
    *,
    id: str = "id",
    column: ColumnNames = "text",
    linkage: Linkage = "leader",
    keep: str = "first",
    measure: Measure | None = None,
    threshold: float | None = None,
    shingle: str = "words:5",
    normalize: NormalForm = "standard",
    recall: float = 0.99,
    seed: int = 0,
    tables: int | None = None,
    key_length: int | None = None,
) -> DataFrame:
    """Put every row in one cluster, numbered as `nearkin.cluster` numbers them.

    Args:
        data: The rows to compare.
        id: A unique, sortable column, which gives the order of the rows.
        column: The column or columns to compare.
        linkage: "leader" gives `dedup`'s groups, where every row matches its leader. "single" gives the connected
            components of `join`'s pairs, where a chain of matches can link dissimilar rows.
        keep: Which of two matching rows is preferred: "first", "last", "longest", "max:COLUMN" or "min:COLUMN".
        measure: By default cosine for arrays of floats, and jaccard for texts and other arrays.
        threshold: The minimum similarity of a match, or its maximum distance, inclusive. By default 0.9 for cosine and
            0.8 for the other similarities. A distance has no default.
        shingle: The tokens of a text: "words:N" or "chars:N".
        normalize: The text normalization. "loose" also drops accents and symbols; "none" keeps case and punctuation.
        recall: The minimum probability of finding each true pair. 1 is an exact search.
        seed: Selects the hash functions and the planner's sample.
        tables: The number of hash tables. With `key_length`, it replaces `recall`.
        key_length: The number of hashes in each table's key.

    Returns:
        A persisted frame of each row's `id` and `cluster`.

    Raises:
        OptionError: An option is invalid, or conflicts with another.
        DataError: A file or a row cannot be read.
        DataTypeError: The data are of a type that the measure does not take.
    """
    spec = ClusterSpec(options=Options.from_arguments(locals()), keep=KeepRule.parse(keep, "keep"), linkage=linkage)
    return _run_job(spec, _pin_inputs(data, None, id, column))


def _pin_inputs(data: DataFrame, other: DataFrame | None, id_column: str, columns: ColumnNames) -> SparkInputs:
    """Return inputs whose rows are the same each time that they are read."""
    check_frames(data, other)
    return SparkInputs(pin_rows(data), None if other is None else pin_rows(other), id_column, columns)


def _run_job(spec: JobSpec[Any], inputs: SparkInputs) -> DataFrame:
    """Run the job `spec` on `inputs`, and return its persisted result."""
    SparkExecutor.check_support(spec)
    with SparkExecutor().execute(spec, inputs) as execution:
        return execution.result.frame
