"""Convert a user's DataFrames to one frame of `side`, `id`, `priority` and `value`."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import cast

import pyarrow as pa
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import to_arrow_type

from nearkin.backends.registry import select_backend
from nearkin.distributed.spark.arrow_types import UINT64_DECIMAL
from nearkin.distributed.spark.priorities import parse_priority_column
from nearkin.distributed.spark.records import DATA_SIDE, REFERENCE_SIDE
from nearkin.distributed.spark.shards import get_parsing_metric
from nearkin.errors import DataError, DataTypeError, OptionError
from nearkin.metrics import Measure, Metric
from nearkin.options import KeepRule, Options
from nearkin.records.forms import detect_form

FLOAT_TYPES = types.FloatType, types.DoubleType
UINT64 = types.DecimalType(UINT64_DECIMAL.precision, UINT64_DECIMAL.scale)
PRIORITY_TYPES = types.NumericType, types.DatetimeType, types.BooleanType, types.StringType


def check_frames(data: DataFrame, other: DataFrame | None) -> None:
    """Raise an error unless `data`, and `other` if it is given, are DataFrames of a classic Spark session."""
    for frame in (data,) if other is None else (data, other):
        if not isinstance(frame, DataFrame):
            raise DataTypeError(
                f"nearkin.spark takes Spark DataFrames, not {type(frame).__name__}. "
                "For other data, use nearkin.join, nearkin.dedup or nearkin.cluster."
            )
    if not hasattr(type(data.sparkSession), "_instantiatedSession"):
        raise OptionError("nearkin.spark needs a classic session, as spark-submit creates, and not Spark Connect.")


def build_source_frame(
    data: DataFrame,
    other: DataFrame | None,
    id_column: str,
    compared_columns: str | Sequence[str],
    keep: KeepRule,
    measure: Measure | None,
) -> DataFrame:
    """Select the columns that a job needs from `data` and `other`, and combine their rows.

    Args:
        data: The rows of DATA_SIDE.
        other: The rows of REFERENCE_SIDE, if any. Their priority is null.
        id_column: The column that becomes `id`.
        compared_columns: The column or columns that become `value`.
        keep: Determines `priority`.
        measure: Determines how several columns are combined.

    Returns:
        A frame of `side`, `id`, `value` and `priority`.

    Raises:
        DataTypeError: The ids or the values of the two frames have different types.
    """
    value = _build_value_column(data, compared_columns, measure)
    data_rows = data.select(
        sql.lit(DATA_SIDE).alias("side"),
        resolve_column(data, id_column).alias("id"),
        value,
        _build_priority_column(data, value, keep),
    )
    if keep.column is not None:
        data_rows = parse_priority_column(data_rows, keep.column, lambda row_id: f"The row with the id {row_id!r}")
    if other is None:
        return data_rows
    reference_rows = other.select(
        sql.lit(REFERENCE_SIDE).alias("side"),
        resolve_column(other, id_column).alias("id"),
        _build_value_column(other, compared_columns, measure),
    )
    for name in ("id", "value"):
        type_names = sorted({frame.schema[name].dataType.simpleString() for frame in (data_rows, reference_rows)})
        if len(type_names) > 1:
            raise DataTypeError(f"The two frames' {name}s have the types {' and '.join(type_names)}. Cast one of them.")
    return data_rows.unionByName(reference_rows, allowMissingColumns=True)


def get_keep_order(keep: KeepRule) -> list[Column]:
    """Return the sort columns that precede the id under `keep`. A null priority sorts last."""
    match keep.criterion:
        case "first":
            return []
        case "last":
            return [sql.desc("id")]
        case "min":
            return [sql.asc_nulls_last("priority")]
        case "max" | "longest":
            return [sql.desc_nulls_last("priority")]


def resolve_spark_options(options: Options, source: DataFrame) -> Options:
    """Resolve the defaults of `options` for the values of `source`. Raise OptionError if Spark lacks the measure."""
    value_type = source.schema["value"].dataType
    # The form of an array depends only on its type, so no row is read. Spark compares any other column as text.
    is_array = isinstance(value_type, types.ArrayType)
    form, _ = detect_form(pa.array([[]], to_arrow_type(value_type)) if is_array else ["text"])
    backend, options = select_backend(options, form)
    if not backend.is_distributable:
        raise OptionError(
            f"Spark has no {options.measure} for a column of {value_type.simpleString()}. It supports jaccard on texts "
            "and sets, and cosine, euclidean, manhattan or hamming on arrays. The local engine supports every measure."
        )
    _ = options.required_threshold  # raises OptionError if there is none
    return options


def resolve_column(frame: DataFrame, name: str) -> Column:
    """Return the column `name` of `frame` in any letter case, or a nested field such as "meta.body"."""
    column_names = {column_name.casefold() for column_name in frame.columns}
    if name.casefold() in column_names:
        return sql.col(f"`{name.replace('`', '``')}`")
    if name.partition(".")[0].casefold() in column_names:
        return sql.col(name)
    raise DataError(f"The frame has no column {name!r}. Its columns are {', '.join(frame.columns)}.")


def infer_unsigned_type(source: DataFrame, options: Options) -> pa.DataType | None:
    """Return the original type of tokens or codes that Spark has read from a uint64 column, or else None."""
    if options.metric.accepts_vectors:
        return None
    value_type = source.schema["value"].dataType
    if isinstance(value_type, types.ArrayType):
        return pa.list_(pa.uint64()) if value_type.elementType == UINT64 else None
    return pa.uint64() if value_type == UINT64 else None


def _build_value_column(frame: DataFrame, names: str | Sequence[str], measure: Measure | None) -> Column:
    """Return the columns `names` of `frame` as one `value` column. An MLlib vector becomes an array."""
    metric = get_parsing_metric(measure)
    columns = [resolve_column(frame, name) for name in ([names] if isinstance(names, str) else names)]
    column_types = [field.dataType for field in frame.select(columns).schema]
    if len(columns) > 1 or (isinstance(column_types[0], types.NumericType) and not metric.accepts_codes):
        return _combine_columns(columns, column_types, metric).alias("value")
    if column_types[0].simpleString() != "vector":
        return columns[0].alias("value")
    from pyspark.ml.functions import vector_to_array

    return sql.when(columns[0].isNotNull(), vector_to_array(columns[0])).alias("value")


def _combine_columns(columns: list[Column], column_types: list[types.DataType], metric: Metric) -> Column:
    """Return a vector with one dimension per column if `metric` takes vectors, and else the space-separated text."""
    if metric.accepts_codes:
        raise OptionError(f"The measure hamming takes one column of codes, but column names {len(columns)}.")
    for column_type in column_types:
        if not isinstance(column_type, types.AtomicType | types.NullType):
            raise DataTypeError(
                f"A column of {column_type.simpleString()} cannot be combined with others. "
                "Set column to text or numeric columns, or to one array column."
            )
    if metric.accepts_vectors:
        is_non_blank = [sql.trim(column.cast("string")) != "" for column in columns]
        return sql.when(
            reduce(operator.or_, is_non_blank), sql.array(*(column.try_cast("double") for column in columns))
        )
    texts = map(_format_as_text, columns, column_types, strict=True)
    return sql.concat_ws(" ", *(sql.coalesce(text, sql.lit("")) for text in texts))


def _format_as_text(column: Column, column_type: types.DataType) -> Column:
    """Format `column` as Arrow does for the local engine: 1.0 is "1" there, and "1.0" in Spark."""
    if isinstance(column_type, types.FractionalType | types.TimestampType | types.TimestampNTZType):
        cast_in_arrow = sql.arrow_udf(_cast_to_string, types.StringType())  # type: ignore[attr-defined]
        return cast(Column, cast_in_arrow(column))
    return column.cast("string")


def _cast_to_string(values: pa.Array) -> pa.Array:
    """Cast `values` to strings in Arrow."""
    return values.cast(pa.string())


def _build_priority_column(frame: DataFrame, value: Column, keep: KeepRule) -> Column:
    """Return the `priority` column that `keep` sorts by. NaN becomes null, and a rule without a column gives 0."""
    if keep.criterion == "longest":
        value_type = frame.select(value).schema[0].dataType
        if not isinstance(value_type, types.StringType):
            raise OptionError(
                f"On Spark, the keep rule longest needs a text column, not {value_type.simpleString()}. "
                "Use max:COLUMN with a column of sizes."
            )
        return sql.length(value).alias("priority")
    if keep.column is None:
        return sql.lit(0).alias("priority")
    priority = resolve_column(frame, keep.column)
    priority_type = frame.select(priority).schema[0].dataType
    if not isinstance(priority_type, PRIORITY_TYPES):
        raise DataTypeError(
            f"Priorities must be numbers or times, but the column {keep.column!r} has {priority_type.simpleString()}."
        )
    if isinstance(priority_type, FLOAT_TYPES):
        priority = sql.nanvl(priority, sql.lit(None))
    return priority.alias("priority")
