"""Parquet INT96 timestamps."""

import datetime
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nearkin.errors import DataError
from nearkin.io.output.checks import check_mirror
from nearkin.io.source import open_table
from nearkin.options import ReadOptions

TEXTS = ["alpha beta gamma", "alpha beta gamma", "delta epsilon zeta"]
TIMESTAMPS = [
    datetime.datetime(1, 1, 1),
    datetime.datetime(9999, 12, 31, 1, 2, 3, 4),
    datetime.datetime(1969, 12, 31, 5),
]


def write_int96(path, **columns):
    pq.write_table(pa.table({"text": TEXTS, **columns}), path, use_deprecated_int96_timestamps=True, store_schema=False)


@pytest.mark.parametrize(("output", "output_path"), [("out.parquet", "out.parquet"), ("out/", "out/in.parquet")])
def test_extreme_years_and_nanoseconds_are_preserved_as_int96(nearkin, output, output_path):
    nested = [{"timestamps": [timestamp, None], "number": 1} for timestamp in TIMESTAMPS]
    write_int96(
        "in.parquet", timestamp=TIMESTAMPS, nested=nested, precise=pa.array([-1, 2, 2**62 + 1], pa.timestamp("ns"))
    )
    nearkin(f"dedup in.parquet -o {output}")
    microsecond_table = pq.read_table(output_path, coerce_int96_timestamp_unit="us")
    assert microsecond_table["timestamp"].to_pylist() == TIMESTAMPS[::2]
    assert microsecond_table["nested"].to_pylist() == nested[::2]
    assert pq.read_table(output_path)["precise"].cast("int64").to_pylist() == [-1, 2**62 + 1]
    assert pq.read_metadata(output_path).schema.column(1).physical_type == "INT96"


def test_int96_works_with_id_keep_and_show(nearkin):
    write_int96("in.parquet", timestamp=TIMESTAMPS, nested=[{"timestamp": timestamp} for timestamp in TIMESTAMPS])
    nearkin("dedup in.parquet --id timestamp --keep max:timestamp --show nested.timestamp --removed removed.jsonl")
    removed = json.loads(Path("removed.jsonl").read_text())
    assert removed["id"] == "0001-01-01T00:00:00"
    assert removed["kept_id"] == "9999-12-31T01:02:03.000004"
    assert removed["kept_nested.timestamp"] == "9999-12-31T01:02:03.000004"


def test_nanoseconds_and_extreme_years_in_one_column_are_an_error(nearkin):
    write_int96("in.parquet", timestamp=TIMESTAMPS)
    pq.write_table(
        pq.read_table("in.parquet", coerce_int96_timestamp_unit="us"),
        "in.parquet",
        use_deprecated_int96_timestamps=True,
        compression="none",
        use_dictionary=False,
    )
    nanoseconds_of_day = 5 * 3600 * 10**9
    content = Path("in.parquet").read_bytes()
    Path("in.parquet").write_bytes(
        content.replace(nanoseconds_of_day.to_bytes(8, "little"), (nanoseconds_of_day + 1).to_bytes(8, "little"))
    )
    assert "INT96 column 'timestamp'" in nearkin("dedup in.parquet -o out.parquet", exit_code=1).err
    with open_table("in.parquet", ReadOptions(), []) as table, pytest.raises(DataError, match="INT96"):
        check_mirror(table)
