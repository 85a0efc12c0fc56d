"""`dedup` preserves the values of every Arrow type."""

import base64
import csv
import datetime
import json
import math
import random
import re
import uuid
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

ROW_COUNT = 24
SEEDS = [0, 1]
NULL_PROBABILITY = 0.2
SECONDS_PER_DAY = 86_400
UNITS = ["s", "ms", "us", "ns"]
STRINGS = ["", " padded ", 'quote " comma , tab \t', "line\nbreak\r\n", "é😀\u2028", "=1+1", "00501", "long text " * 9]
BYTES = [b"", b"\xff\x00", b"more than twelve bytes"]
FLOATS = [0.0, -0.0, 0.1 + 0.2, 5e-324, 1.7976931348623157e308, math.inf, -math.inf, math.nan]
INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def list_scalar_values():
    """Return extreme values for each scalar type. Temporal values are counts of their unit."""
    values = {pa.null(): [None], pa.bool_(): [True, False], pa.float64(): FLOATS}
    values |= {pa.type_for_alias(name): [0, np.iinfo(name).min, np.iinfo(name).max] for name in INTEGER_TYPES}
    values |= {pa.float16(): [0.1, 65504.0, math.nan], pa.float32(): [0.1, 3.4e38, -math.inf]}
    values |= dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], STRINGS)
    values |= dict.fromkeys([pa.binary(), pa.large_binary(), pa.binary_view()], BYTES)
    values[pa.binary(2)] = [b"\xff\x00", b"ab"]
    for factory, digits in [(pa.decimal32, 9), (pa.decimal64, 18), (pa.decimal128, 38), (pa.decimal256, 76)]:
        values[factory(digits, 7)] = [Decimal(f"-{'9' * digits}e-7"), Decimal("1e-7"), Decimal(0)]
    values[pa.date32()] = [0, -719_162, 2_932_896, 3_000_000]
    values[pa.date64()] = [0, -86_400_000]
    for index, unit in enumerate(UNITS):
        limit = 2**63 - 1 if index else 2**52
        values[pa.timestamp(unit)] = [0, -1, 1_700_000_001, limit, -limit]
        values[pa.duration(unit)] = values[pa.timestamp(unit)]
        values[pa.timestamp(unit, "Europe/Amsterdam")] = [-1, 1_700_000_001, -4 * 10 ** (9 + 3 * index)]
        time_type = pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
        values[time_type] = [0, 1, SECONDS_PER_DAY * 1000**index - 1]
    values[pa.uuid()] = [uuid.UUID(int=0).bytes, uuid.UUID(int=2**128 - 1).bytes]
    values[pa.json_()] = ['{"a": 1}']
    values[pa.month_day_nano_interval()] = [(1, -2, 3), (0, 0, -(2**63))]
    return values


SCALAR_VALUES = list_scalar_values()


def make_random_scalars(generator, data_type):
    """Return a random array of `data_type` in which every extreme value occurs in a kept row (an even index)."""
    values = [*SCALAR_VALUES[data_type], None]
    kept_values = values + generator.choices(values, k=ROW_COUNT // 2 - len(values))
    generator.shuffle(kept_values)
    rows = [row for value in kept_values for row in (value, generator.choice(values))]
    if isinstance(data_type, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(data_type, pa.array(rows, data_type.storage_type))
    return pa.array(rows, data_type)


def nest_array(generator, array, layout):
    nulls = pa.array([generator.random() < NULL_PROBABILITY for _ in range(ROW_COUNT)])
    offsets = pa.array([0, *sorted(generator.choices(range(ROW_COUNT), k=ROW_COUNT))], pa.int32())
    match layout:
        case "list":
            return pa.ListArray.from_arrays(offsets, array, mask=nulls)
        case "large_list":
            return pa.LargeListArray.from_arrays(offsets.cast("int64"), array, mask=nulls)
        case "list_view":
            return pa.ListViewArray.from_arrays(offsets[:-1], pc.subtract(offsets[1:], offsets[:-1]), array)
        case "fixed_size_list":
            return pa.FixedSizeListArray.from_arrays(pa.concat_arrays([array, array]), 2)
        case "struct":
            return pa.StructArray.from_arrays([array, nulls], ["value", "flag"], mask=nulls)
        case "map":
            return pa.MapArray.from_arrays(offsets, pa.array(map(str, range(ROW_COUNT))), array, mask=nulls)
        case "runs":
            return pa.RunEndEncodedArray.from_arrays(pa.array([1, 2, 7, ROW_COUNT], pa.int32()), array[:4])
        case "sparse_union":
            return pa.UnionArray.from_sparse(nulls.cast("int8"), [array, nulls])
        case "dense_union":
            return pa.UnionArray.from_dense(nulls.cast("int8"), pa.array(range(ROW_COUNT), pa.int32()), [array, nulls])


LIST_LAYOUTS = ["list", "large_list", "list_view", "fixed_size_list", "struct", "map"]
IPC_LAYOUTS = [*LIST_LAYOUTS, "sparse_union", "dense_union"]
PARQUET_TYPES = [data_type for data_type in SCALAR_VALUES if data_type != pa.month_day_nano_interval()]
TEXTS = [f"{uuid.UUID(int=random.Random(index // 2).getrandbits(128))}" for index in range(ROW_COUNT)]


def make_random_table(seed, scalar_types, layouts):
    """Return a table with each scalar type alone, run-end encoded and nested once and twice. Odd rows are copies."""
    generator = random.Random(seed)
    columns = {}
    for data_type in scalar_types:
        scalars = make_random_scalars(generator, data_type)
        columns[f"{data_type}"] = scalars
        if layouts:
            inner_layout, outer_layout = generator.choices(layouts, k=2)
            nested = nest_array(generator, scalars, inner_layout)
            columns[f"{inner_layout} of {data_type}"] = nested
            columns[f"{outer_layout} of {inner_layout} of {data_type}"] = nest_array(generator, nested, outer_layout)
            columns[f"runs of {data_type}"] = nest_array(generator, scalars, "runs")
    columns["dictionary"] = make_random_scalars(generator, pa.string()).dictionary_encode()
    if layouts:
        columns["list of dictionary"] = nest_array(generator, columns["dictionary"], "list")
        columns["list of runs"] = nest_array(generator, columns["runs of string_view"], "list")
    return pa.table({"text": TEXTS, **columns})


def write_ipc(table, path):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=10)


def to_exact_value(scalar):
    """Return a comparable value for an Arrow scalar. Temporal values are nanosecond counts."""
    data_type = scalar.type
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pa.UnionScalar | pa.RunEndEncodedScalar | pa.DictionaryScalar):
        return to_exact_value(scalar.value)
    if isinstance(scalar, pa.MapScalar):
        return [[entry[0].as_py(), to_exact_value(entry[1])] for entry in scalar.values]
    if isinstance(scalar, pa.ListScalar):
        return list(map(to_exact_value, scalar.values))
    if isinstance(scalar, pa.StructScalar):
        return {name: to_exact_value(scalar[name]) for name in data_type.names}
    if pa.types.is_temporal(data_type) and not pa.types.is_interval(data_type):
        unit = getattr(data_type, "unit", "ms")
        factor = SECONDS_PER_DAY * 10**9 if data_type == pa.date32() else 1000 ** (3 - UNITS.index(unit))
        return Nanoseconds(scalar.value * factor)
    value = scalar.as_py()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


class Nanoseconds(int):
    """A temporal value as a nanosecond count."""


def list_exact_rows(column):
    return list(map(to_exact_value, column))


def parse_nanoseconds(text):
    """Parse a date, timestamp, time or duration, without the code under test."""
    pattern = (
        r"(?:([-+]?\d+-\d+-\d+)[T ]?|(-?\d+) days?, )?(?:(\d+):(\d+):([\d.]+))?(?:Z|([-+])(\d\d):?(\d\d):?(\d\d)?)?"
    )
    date, days, hours, minutes, seconds, sign, *offset = re.fullmatch(pattern, text).groups("0")
    day_count = int(days) if date == "0" else int(np.datetime64(date.removeprefix("+"), "D").astype(int))
    offset_seconds = int(f"{sign}1") * (int(offset[0]) * 3600 + int(offset[1]) * 60 + int(offset[2]))
    integer_seconds = day_count * 86_400 + int(hours) * 3600 + int(minutes) * 60 - offset_seconds
    return integer_seconds * 10**9 + int(Decimal(seconds) * 10**9)


def convert_to_expected_types(value, expected):
    """Convert the JSON `value` to the Python types of `expected`."""
    if isinstance(expected, dict):
        return {name: convert_to_expected_types(item, expected[name]) for name, item in value.items()}
    if isinstance(expected, list | tuple):
        items = [
            convert_to_expected_types(item, expected_item) for item, expected_item in zip(value, expected, strict=True)
        ]
        return items if isinstance(expected, list) else tuple(items)
    parsers = {Nanoseconds: parse_nanoseconds, bytes: base64.b64decode, Decimal: Decimal, uuid.UUID: uuid.UUID}
    return parsers[type(expected)](value) if type(expected) in parsers else value


def is_binary_type(data_type):
    return isinstance(SCALAR_VALUES[data_type][0], bytes) and data_type != pa.uuid()


def parse_cell(text, expected, data_type):
    if expected is None:
        return text or None
    if pa.types.is_floating(data_type):
        return to_exact_value(pa.scalar(float(text), data_type))
    return convert_to_expected_types(json.loads(text) if type(expected) in (dict, list, int, bool) else text, expected)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("output", "output_path"), [("out.feather", "out.feather"), ("out/", "out/in.arrow")])
def test_ipc_to_ipc_preserves_values(nearkin, seed, output, output_path):
    table = make_random_table(seed, SCALAR_VALUES, IPC_LAYOUTS)
    write_ipc(table, "in.arrow")
    nearkin(f"dedup in.arrow -o {output}")
    actual = pa.ipc.open_file(output_path).read_all()
    actual.validate(full=True)
    assert actual.schema == table.schema
    for name in table.column_names:
        assert list_exact_rows(actual[name]) == list_exact_rows(table[name])[::2], name


@pytest.mark.parametrize("seed", SEEDS)
def test_ipc_to_parquet_and_its_mirror_preserve_values(nearkin, seed):
    table = make_random_table(seed, PARQUET_TYPES, LIST_LAYOUTS)
    write_ipc(table, "in.arrow")
    nearkin("dedup in.arrow -o out.parquet")
    nearkin("dedup out.parquet -o mirror/")
    actual = pq.read_table("mirror/out.parquet")
    assert actual.schema == pq.read_schema("out.parquet")
    assert "string_view" in str(actual.schema.types[table.column_names.index("string_view") + 1])
    for name in table.column_names:
        assert list_exact_rows(actual[name]) == list_exact_rows(table[name])[::2], name


@pytest.mark.parametrize("seed", SEEDS)
def test_ipc_to_json_lines_preserves_values(nearkin, seed):
    table = make_random_table(seed, SCALAR_VALUES, IPC_LAYOUTS)
    write_ipc(table, "in.arrow")
    nearkin("dedup in.arrow -o out.jsonl")
    rows = list(map(json.loads, Path("out.jsonl").read_bytes().splitlines()))
    for name in table.column_names:
        expected = list_exact_rows(table[name])[::2]
        assert convert_to_expected_types([row[name] for row in rows], expected) == expected, name


@pytest.mark.parametrize("seed", SEEDS)
def test_ipc_to_csv_preserves_values(nearkin, seed):
    scalar_types = [data_type for data_type in PARQUET_TYPES if not is_binary_type(data_type)]
    table = make_random_table(seed, scalar_types, LIST_LAYOUTS)
    write_ipc(table, "in.arrow")
    nearkin("dedup in.arrow -o out.csv")
    with Path("out.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for name, data_type in zip(table.column_names, table.schema.types, strict=True):
        value_type = data_type.value_type if pa.types.is_run_end_encoded(data_type) else data_type
        expected = list_exact_rows(table[name])[::2]
        actual = [parse_cell(row[name], value, value_type) for row, value in zip(rows, expected, strict=True)]
        assert actual == expected, name


def test_ipc_to_xlsx_preserves_values(nearkin):
    columns = {
        "integer": [-(2**31), None, 2**31],
        "float": [0.5, None, -1e300],
        "flag": [True, None, False],
        "string": pa.array(["=1+1", None, "00501"], pa.string_view()),
        "category": pa.array(["a", None, "b"]).dictionary_encode(),
        "timestamp": [datetime.datetime(2024, 1, 2, 3, 4, 5), None, datetime.datetime(9999, 12, 31)],
    }
    table = pa.table({"text": TEXTS[1:4], **columns})
    write_ipc(table, "in.arrow")
    nearkin("dedup in.arrow -o out.xlsx")
    header, *rows = openpyxl.load_workbook("out.xlsx").active.values
    assert [dict(zip(header, row, strict=True)) for row in rows] == table[:2].to_pylist()


@pytest.mark.parametrize("extension", ["parquet", "feather"])
@pytest.mark.parametrize("is_mirror", [False, True])
def test_pandas_reads_the_kept_rows(nearkin, extension, is_mirror):
    generator = random.Random(0)
    scalar_types = [*map(pa.type_for_alias, [*INTEGER_TYPES, "bool", "float16", "double", "string", "binary"])]
    scalar_types += [
        pa.timestamp("ns"),
        pa.timestamp("us", "Europe/Amsterdam"),
        pa.duration("ns"),
        pa.decimal128(38, 7),
    ]
    frame = make_random_table(0, scalar_types, []).to_pandas()
    frame["nullable"] = pd.array(generator.choices([None, 2**63 - 1], k=ROW_COUNT), "Int64")
    frame["ordered"] = pd.Categorical(generator.choices(["low", "high", None], k=ROW_COUNT), ["low", "high"], True)
    frame["period"] = pd.period_range("2024-01", periods=ROW_COUNT, freq="M")
    frame["interval"] = pd.interval_range(0, periods=ROW_COUNT)
    frame["nested"] = [{"count": index, "name": str(index)} for index in range(ROW_COUNT)]
    getattr(frame, f"to_{extension}")(f"in.{extension}")
    nearkin(f"dedup in.{extension} -o {'out/' if is_mirror else f'out.{extension}'}")
    read_frame = getattr(pd, f"read_{extension}")
    actual = read_frame(f"out/in.{extension}" if is_mirror else f"out.{extension}")
    pd.testing.assert_frame_equal(actual, read_frame(f"in.{extension}")[::2], check_exact=True)


@pytest.mark.parametrize("source", ["parquet", "ipc"])
@pytest.mark.parametrize("target", ["parquet", "ipc"])
def test_polars_reads_the_kept_rows(nearkin, source, target):
    scalar_types = [*map(pa.type_for_alias, [*INTEGER_TYPES, "bool", "float", "double", "binary", "date32", "null"])]
    scalar_types += [pa.string_view(), pa.timestamp("ns"), pa.duration("ns"), pa.time64("ns"), pa.decimal128(38, 7)]
    table = make_random_table(0, scalar_types, ["list", "struct", "fixed_size_list"])
    frame = pl.from_arrow(table.select([name for name in table.column_names if "runs" not in name]))
    frame = frame.with_columns(enum=pl.Series(["low", "high", None] * (ROW_COUNT // 3), dtype=pl.Enum(["low", "high"])))
    getattr(frame, f"write_{source}")(f"in.{source}")
    nearkin(f"dedup in.{source} -o out.{target}")
    assert_frame_equal(getattr(pl, f"read_{target}")(f"out.{target}"), frame[::2], check_exact=True)


def make_flat_table(seed):
    """Return a random table of the scalar types that pandas and Polars write to text formats."""
    type_names = [*INTEGER_TYPES, "bool", "double", "string"]
    table = make_random_table(seed, list(map(pa.type_for_alias, type_names)), [])
    return table.select([field.name for field in table.schema if not pa.types.is_run_end_encoded(field.type)])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_mirror", [False, True])
@pytest.mark.parametrize(
    ("extension", "write_frame", "read_frame"),
    [
        ("csv", partial(pd.DataFrame.to_csv, index=False), partial(pd.read_csv, dtype=str, na_filter=False)),
        (
            "jsonl",
            partial(pd.DataFrame.to_json, orient="records", lines=True),
            partial(pd.read_json, lines=True, dtype=False),
        ),
    ],
)
def test_pandas_reads_the_kept_rows_of_a_text_file(nearkin, seed, is_mirror, extension, write_frame, read_frame):
    write_frame(make_flat_table(seed).to_pandas(), f"in.{extension}")
    nearkin(f"dedup in.{extension} -o {'out/' if is_mirror else f'out.{extension}'}")
    actual = read_frame(f"out/in.{extension}" if is_mirror else f"out.{extension}")
    expected = read_frame(f"in.{extension}")[::2].reset_index(drop=True)
    pd.testing.assert_frame_equal(actual, expected, check_exact=True, check_dtype=False)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("source", ["parquet", "csv"])
def test_polars_reads_the_kept_rows_from_csv(nearkin, seed, source):
    frame = pl.from_arrow(make_flat_table(seed)).with_columns(pl.col(pl.Categorical).cast(pl.String))
    getattr(frame, f"write_{source}")(f"in.{source}")
    nearkin(f"dedup in.{source} -o out.csv")
    assert_frame_equal(pl.read_csv("out.csv", schema=frame.schema), frame[::2], check_exact=True)
