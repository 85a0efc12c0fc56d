"""Ids outside the range of Python's built-in types, in summaries and errors."""

import pyarrow as pa
import pyarrow.parquet as pq

YEAR_12345_MILLISECONDS = 327_403_382_400_000
LONG_TEXT = " ".join(f"word{index}" for index in range(60))


def write_rows_with_timestamp_ids(milliseconds):
    ids = pa.array(milliseconds, pa.timestamp("ms"))
    pq.write_table(pa.table({"id": ids, "text": [LONG_TEXT, f"{LONG_TEXT} more"]}), "in.parquet")


def test_the_summary_shows_a_timestamp_beyond_year_9999(nearkin):
    write_rows_with_timestamp_ids([0, YEAR_12345_MILLISECONDS])
    assert "removed '+12345-01-01" in nearkin("dedup in.parquet --id id --report report.html").err


def test_duplicate_id_error_shows_a_timestamp_beyond_year_9999(nearkin):
    write_rows_with_timestamp_ids([YEAR_12345_MILLISECONDS] * 2)
    assert "repeats the id '+12345-01-01" in nearkin("dedup in.parquet --id id", exit_code=1).err
