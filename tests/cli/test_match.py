"""The match command and its ground-truth files."""

import json
from pathlib import Path

import pytest
from cli.table_files import read_typed_csv_rows

MATCH_COMMAND = "match left.csv right.csv --column name --column town --id id"


@pytest.fixture(autouse=True)
def write_inputs(nearkin):
    Path("left.csv").write_text("id,name,town\na,Café Müller,Bonn\nb,Acme Ltd,\nc,Qqq,Zzz\nd,,\n")
    Path("right.csv").write_text("id,name,town\n1,ACME Limited,Leeds\n2,cafe muller,bonn\n3,Cafe Miller,Bern\n")


def test_match_concatenates_columns_and_writes_unmatched_rows(nearkin):
    captured = nearkin(f"{MATCH_COMMAND} -o pairs.csv --unmatched unmatched.csv --show name")
    assert [row[:2] for row in read_typed_csv_rows("pairs.csv")] == [("a", 2), ("a", 3), ("b", 1)]
    assert read_typed_csv_rows("pairs.csv")[0][2:] == (1, "Café Müller", "cafe muller")
    assert [row[0] for row in read_typed_csv_rows("unmatched.csv")] == ["c", "d"]
    assert "Found 3 pairs for 2 of 4 rows." in captured.err
    nearkin(f"{MATCH_COMMAND} -o one.csv --one-to-one --measure cosine")
    assert [row[:2] for row in read_typed_csv_rows("one.csv")] == [("a", 2), ("b", 1)]


@pytest.mark.parametrize(
    "truth_content", ["x,y\na,2\nc,1\n", "y;x\n2;a\n1;c\n1;c\n", "a,2\nc,1\n", "n,Right,Left\n0,2,a\n0,7,c\n"]
)
def test_ground_truth_columns_may_be_in_either_order(nearkin, truth_content):
    Path("truth.csv").write_text(truth_content)
    summary = json.loads(nearkin(f"{MATCH_COMMAND} -o pairs.csv --truth truth.csv --json").out)
    assert summary["pair_completeness"] == 0.5
    assert summary["reduction_ratio"] == 0.75


def test_ground_truth_pairs_are_unordered_in_a_self_join(nearkin):
    Path("truth.csv").write_text("left,right\n3,2\n2,3\n")
    captured = nearkin("match right.csv --column name --id id -o pairs.csv --truth truth.csv")
    assert "Pair completeness 1.0000 (1 of 1 true pair), reduction ratio 0.666667." in captured.err


def test_new_cosine_index_fits_weights_on_the_first_rows(nearkin):
    nearkin("index add store right.csv --column name --id id --measure cosine --shingle chars:3 --normalize loose")
    nearkin("index search store left.csv --column name --id id --top 1 -o pairs.csv")
    assert [row[:2] for row in read_typed_csv_rows("pairs.csv")] == [("a", 2), ("b", 1)]


def test_ground_truth_without_two_id_columns_is_an_error(nearkin):
    Path("truth.csv").write_text("user,film,stars\nann,1,5\nbob,1,4\n")
    assert "two columns of ids" in nearkin(f"{MATCH_COMMAND} --truth truth.csv -o out.csv", exit_code=1).err
    assert not Path("out.csv").exists()


def test_ground_truth_file_is_never_overwritten(nearkin):
    Path("truth.csv").write_text("x,y\na,2\n")
    assert "is an input" in nearkin(f"{MATCH_COMMAND} --truth truth.csv -o truth.csv", exit_code=1).err


def test_ground_truth_skips_incomplete_pairs_and_rejects_negative_labels(nearkin):
    Path("names.csv").write_text("text\nacme\nacme ltd\nzenith\n")
    Path("blank.csv").write_text("left,right\n0,1\n2,\n")
    Path("labelled.csv").write_text("left,right,label\n0,1,1\n0,2,0\n")
    assert "(1 of 1 true pair)" in nearkin("match names.csv -o out.csv --truth blank.csv").err
    assert "List only the true ones" in nearkin("match names.csv -o out.csv --truth labelled.csv", exit_code=1).err
