"""Parsing of the numbers and dates that --keep max: and --keep min: compare."""

from pathlib import Path

import pyarrow as pa
import pytest

from nearkin.errors import DataError
from nearkin.io.values.priorities import parse_priorities


def parse_texts(texts):
    return parse_priorities(pa.chunked_array([texts], pa.string()), "score", "row {}".format).to_pylist()


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["9", " 10 ", "", None], [9, 10, None, None]),
        (["n/a", "N/A", "NULL", "-", "#DIV/0!", "NaN", "1.234", "999"], [None] * 6 + [1.234, 999]),
        (["n/a", "none"], [None, None]),
        (["1,200.5", "1,300", "7"], [1200.5, 1300, 7]),
        (["1.200,5", "1.300", "-3,25"], [1200.5, 1300, -3.25]),
        (["1\N{NARROW NO-BREAK SPACE}200,5", "0,125"], [1200.5, 0.125]),
        (["1'200.5", "12,34,567"], [1200.5, 1234567]),
        (["$1,200", "$900", "-$5", "($3)", "8"], [1200, 900, -5, -3, 8]),
        (["12,50 €", "9 €"], [12.5, 9]),
        (["(3.25)", "4.5-", "\N{MINUS SIGN}2", "+1e3", "+5"], [-3.25, -4.5, -2, 1000, 5]),
        (["\N{FULLWIDTH DIGIT ONE}\N{FULLWIDTH DIGIT TWO}"], [12]),
        (["9%", "12.5%"], [9, 12.5]),
        (["1,200", "3,400"], [1200, 3400]),
        (["9,007,199,254,740,993", "n/a"], [9007199254740993, None]),
    ],
)
def test_numbers_are_parsed(texts, expected):
    assert parse_texts(texts) == expected


@pytest.mark.parametrize(
    ("texts", "iso_texts"),
    [
        (["2024/01/03", "2024/1/4 9:05", "n/a"], ["2024-01-03", "2024-01-04T09:05", None]),
        (["3 Jan 2024", "March 1st, 2024", "04-Sep-24"], ["2024-01-03", "2024-03-01", "2024-09-04"]),
        (["03/01/2024", "31/12/2024"], ["2024-01-03", "2024-12-31"]),
        (["1/3/2024 12:30 AM", "12/31/2024 1:02:03 PM"], ["2024-01-03T00:30", "2024-12-31T13:02:03"]),
        (["03.01.2024", "01.02.2024"], ["2024-01-03", "2024-02-01"]),
        (["2024-01-03", "2024-01-03 10:00:00.5+02:00"], ["2024-01-03", "2024-01-03T08:00:00.5"]),
        (["Wed, 03 Jan 2024 10:00:00 GMT", "2024-02-01T10:00"], ["2024-01-03T10:00", "2024-02-01T10:00"]),
    ],
)
def test_dates_are_parsed(texts, iso_texts):
    expected_microseconds = pa.array(iso_texts).cast(pa.timestamp("us")).cast(pa.int64()).to_pylist()
    assert parse_texts(texts) == expected_microseconds


@pytest.mark.parametrize(
    "ascending_texts",
    [
        ["0.5", "9007199254740992", "9007199254740993"],
        ["-1", "18446744073709551614", "18446744073709551615", "inf"],
        ["2024-01-03T10:00:00.000000001", "2024-01-03T10:00:00.000000002"],
    ],
)
def test_close_values_stay_distinct(ascending_texts):
    keys = parse_texts(ascending_texts)
    assert keys == sorted(set(keys))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/02/2024", "02/01/2024"], "row 0: 'score' is '01/02/2024', which is ambiguous"),
        (["31/01/2024", "01/31/2024"], "row 1: 'score' is '01/31/2024', which cannot be day-first"),
        (["24/01/03", "23/12/25"], "row 0: .* the day or the year"),
        (["3-Jan-85"], "row 0: .* no century"),
        (["2024/01/03", "2024/02/30"], "row 1: .* not a valid date"),
        (["2024-01-03", "17"], "row 1: .* not a date"),
        (["2024-01-03T10:00Z", "", "2024-01-03T11:00"], "row 2: .* no time zone"),
        (["1.234", "1,234"], "row 0: 'score' is '1.234', which is ambiguous"),
        (["900", "1,234"], "row 1: 'score' is '1,234', which is ambiguous"),
        (["1.5", "2,5"], "row 1: .* decimal comma"),
        (["$5", "€6"], "row 1: .* different unit"),
        (["5%", "6"], "row 1: .* no percent sign"),
        (["1", "high"], "row 1: 'score' is 'high', which is not a number"),
    ],
)
def test_invalid_or_ambiguous_value_raises_with_its_row(texts, message):
    with pytest.raises(DataError, match=message):
        parse_texts(texts)


def test_keep_max_reads_formatted_numbers(nearkin):
    Path("in.csv").write_text('text,score\nsame text,n/a\nsame text,"1,200.5"\nsame text,999\n')
    nearkin("dedup in.csv --keep max:score -o kept.csv")
    assert Path("kept.csv").read_text() == 'text,score\nsame text,"1,200.5"\n'
