"""Parquet's INT96 timestamps, which Spark, Hive and Impala write.

INT96 has nanosecond resolution and any year. An Arrow timestamp has 64 bits: nanoseconds cover only the years 1677 to
2262, and wrap around outside them. So a column is read as microseconds unless a value has a finer fraction.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nearkin.errors import DataError
from nearkin.io.storage.locations import Location
from nearkin.records.arrow import to_numpy
from nearkin.records.nested import get_child_types, iterate_arrays, replace_child_types

NANOSECONDS_PER_MICROSECOND = 1000
_SPARK_VERSION_KEY = b"org.apache.spark.version"  # Spark's INT96 values are whole microseconds


class Int96Column(NamedTuple):
    """How a top-level column that contains INT96 values is read.

    Attributes:
        unit: The timestamp unit in which to decode it, "us" or "ns".
        data_type: The Arrow type of the decoded column.
    """

    unit: str
    data_type: pa.DataType


def find_int96_columns(metadata: pq.FileMetaData, schema: pa.Schema) -> list[str]:
    """Return the names of the top-level columns of `schema` that contain INT96 values."""
    leaf_indices = [index for index, leaf in enumerate(metadata.schema) if leaf.physical_type == "INT96"]
    if not leaf_indices:
        return []
    column_names = [field.name for field in schema for _ in range(_count_leaves(field.type))]
    return list(dict.fromkeys(column_names[index] for index in leaf_indices))


def has_int64_timestamps(metadata: pq.FileMetaData) -> bool:
    """Return whether the file with `metadata` has a leaf column of the logical type TIMESTAMP."""
    return any(leaf.logical_type.type == "TIMESTAMP" for leaf in metadata.schema)


def inspect_column(location: Location, metadata: pq.FileMetaData, name: str) -> Int96Column:
    """Return the unit and type for the top-level column `name`, which contains INT96 values.

    Arrow cannot write INT96 beside INT64 timestamps. In a file with both, INT96 values get the time zone UTC, so that
    Spark reads them from an INT64 output as the same instants.
    """
    unit = "ns" if _requires_nanoseconds(location, metadata, name) else "us"
    type_by_unit = {}
    with location.open() as stream:
        for decoding_unit in ("us", "ns"):
            file = pq.ParquetFile(stream, metadata=metadata, coerce_int96_timestamp_unit=decoding_unit)
            type_by_unit[decoding_unit] = next(field.type for field in file.schema_arrow if field.name == name)
    if has_int64_timestamps(metadata):
        return Int96Column(unit, _mark_as_utc(type_by_unit["us"], type_by_unit["ns"], type_by_unit[unit]))
    return Int96Column(unit, type_by_unit[unit])


def _requires_nanoseconds(location: Location, metadata: pq.FileMetaData, name: str) -> bool:
    """Return whether the INT96 column `name` has fractions of a microsecond. Raise DataError if no unit holds it."""
    if _SPARK_VERSION_KEY in (metadata.metadata or {}):
        return False
    has_fraction = False
    has_overflow = False
    for microseconds, nanoseconds in zip(
        _read_epoch_values(location, metadata, name, "us"),
        _read_epoch_values(location, metadata, name, "ns"),
        strict=True,
    ):
        # The product wraps around exactly as `nanoseconds` does.
        has_fraction |= bool((microseconds * NANOSECONDS_PER_MICROSECOND != nanoseconds).any())
        has_overflow |= bool((nanoseconds // NANOSECONDS_PER_MICROSECOND != microseconds).any())
    if has_fraction and has_overflow:
        raise DataError(
            f"{location}: the INT96 column {name!r} has both nanosecond fractions and years outside 1677 to 2262, "
            "and no 64-bit timestamp holds both. Round the column to microseconds, or store it as text."
        )
    return has_fraction


def _mark_as_utc(microsecond_type: pa.DataType, nanosecond_type: pa.DataType, target: pa.DataType) -> pa.DataType:
    """Return `target` with the time zone UTC on its INT96 leaves: those whose type depends on the unit read."""
    if microsecond_type == nanosecond_type:
        return target
    if pa.types.is_timestamp(target):
        return pa.timestamp(target.unit, "UTC")
    children = map(
        _mark_as_utc,
        get_child_types(microsecond_type),
        get_child_types(nanosecond_type),
        get_child_types(target),
        strict=True,
    )
    return replace_child_types(target, list(children))


def _count_leaves(data_type: pa.DataType) -> int:
    """Return the number of Parquet leaf columns that store `data_type`."""
    return sum(map(_count_leaves, get_child_types(data_type))) or 1


def _read_epoch_values(location: Location, metadata: pq.FileMetaData, name: str, unit: str) -> Iterator[np.ndarray]:
    """Yield the non-null timestamps of `unit` in column `name` as integers, for each batch and INT96 leaf."""
    leaf_paths = [leaf.path for leaf in metadata.schema if leaf.physical_type == "INT96"]
    leaf_paths = [leaf_path for leaf_path in leaf_paths if f"{leaf_path}.".startswith(f"{name}.")]
    with location.open() as stream:
        file = pq.ParquetFile(stream, metadata=metadata, coerce_int96_timestamp_unit=unit, pre_buffer=False)
        for batch in file.iter_batches(columns=leaf_paths, use_threads=False):
            for _, array in iterate_arrays(batch.to_struct_array()):
                if pa.types.is_timestamp(array.type):
                    yield to_numpy(array.drop_null().view(pa.int64()))
