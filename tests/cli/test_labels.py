"""Normalization and encoding of the labels of --within and --group-by."""

import json
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nearkin.records.labels import encode_labels

LARGE_ID = 2**53 + 1


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([["DE", " DE", "DE\N{NO-BREAK SPACE}", "de"]], [0, 0, 0, 1]),
        ([["Z\u00fcrich", "Zu\u0308rich"]], [0, 0]),
        ([["north", "\uff4e\uff4f\uff52\uff54\uff48"]], [0, 0]),
        ([["", None, " ", "a"]], [0, 0, 0, 1]),
        ([["007", "7", "1.1", "1.10"]], [0, 1, 2, 3]),
        ([["10115", "01067"], ["1067.0", "10115.0", ""]], [0, 1, 1, 0, 2]),
        ([[501, None], ["00501", "", "x"]], [0, 1, 0, 1, 2]),
        ([[7, None, 10**18], [7.0, float("nan"), 1e18, 7.5]], [0, 1, 2, 0, 1, 2, 3]),
        ([[1.5, 0.0, -0.0], ["1.50", "0"]], [0, 1, 1, 0, 1]),
        ([[Decimal("7.00")], [7]], [0, 0]),
        ([[LARGE_ID, LARGE_ID - 1], [float(LARGE_ID - 1)]], [0, 1, 1]),
        ([[None], ["", "a"]], [0, 0, 1]),
        ([[], ["a"]], [0]),
    ],
)
def test_equal_labels_get_the_same_number(columns, expected):
    label_numbers, _ = encode_labels([pa.chunked_array([pa.array(column)]) for column in columns], "within")
    assert label_numbers.tolist() == expected


def test_within_matches_integers_saved_as_floats(nearkin):
    Path("left.csv").write_text("text,zip\nAnn Bell,10115\nBo Carr,20095\n")
    Path("right.csv").write_text("text,zip\nAnn Bell,10115.0\nBo Carr,20095.0\nCy,\n")
    nearkin("join left.csv right.csv --within zip -o pairs.csv")
    assert Path("pairs.csv").read_text().splitlines()[1:] == ["0,0,1", "1,1,1"]


def test_case_variants_are_reported(nearkin):
    Path("in.csv").write_text("text,city\nsame,Bonn\nsame,bonn\n")
    summary = nearkin("dedup in.csv --within city").err
    assert "Kept 2 of 2" in summary
    assert "2 --within labels differ only in case or final punctuation, such as 'Bonn' and 'bonn'" in summary


def test_group_by_ignores_surrounding_spaces(nearkin):
    Path("in.csv").write_text("user,text\nann,a\nbo,a\nann ,b\nbo,b\n")
    assert "Kept 1 of 2" in nearkin("dedup in.csv --group-by user").err


def test_large_ids_mixed_with_floats_are_exact(nearkin):
    pq.write_table(pa.table({"id": [LARGE_ID - 1, LARGE_ID], "text": ["same"] * 2}), "a.parquet")
    pq.write_table(pa.table({"id": [1.5], "text": ["same"]}), "b.parquet")
    nearkin("dedup a.parquet b.parquet --id id --removed removed.jsonl")
    lines = Path("removed.jsonl").read_text()
    assert [json.loads(line)["id"] for line in lines.splitlines()] == [str(LARGE_ID), "1.5"]


def test_labels_that_differ_in_final_punctuation_are_reported():
    labels, notes = encode_labels([pa.chunked_array([["north", "north."]])], "within")
    assert labels.tolist() == [0, 1]
    assert "'north' and 'north.'" in notes[0]
