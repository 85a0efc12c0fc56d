"""Rows that --group-by aggregates into sets or weighted sets."""

from pathlib import Path

import pandas as pd
import pytest
from cli.table_files import read_typed_csv_rows
from samples import list_result_rows, round_scores

import nearkin as nk

RATINGS = [("ann", 1, 5), ("bob", 1, 4), ("ann", 2, 3), ("eve", 9, 1), ("bob", 2, 3), ("dan", 1, 1), ("dan", 3, 2)]


@pytest.fixture(autouse=True)
def write_ratings(nearkin):
    pd.DataFrame(RATINGS, columns=["user", "film", "stars"]).to_csv("ratings.csv", index=False)


@pytest.mark.parametrize("options", ["", "--weight stars", "--weight stars --measure cosine", "--measure cosine"])
def test_groups_are_sets_or_weighted_sets(nearkin, options):
    ratings_by_user = {}
    for user, film, stars in RATINGS:
        ratings_by_user.setdefault(user, {})[str(film)] = stars
    users = list(ratings_by_user)
    records = [ratings if "weight" in options else set(ratings) for ratings in ratings_by_user.values()]
    pairs = list_result_rows(nk.match(records, measure="cosine" if "cosine" in options else None))
    expected = round_scores((users[left], users[right], score) for left, right, score in pairs)
    pd.read_csv("ratings.csv").to_parquet("ratings.parquet")
    for name in ("ratings.csv", "ratings.parquet"):
        nearkin(f"match {name} --group-by user --column film {options} -o pairs.csv")
        assert round_scores(read_typed_csv_rows("pairs.csv")) == expected


def test_dedup_cluster_and_index_accept_group_by(nearkin):
    input_arguments = "ratings.csv --group-by user --column film"
    nearkin(f"dedup {input_arguments} -o kept.csv --removed removed.csv --keep min:stars")
    assert read_typed_csv_rows("kept.csv") == [row for row in RATINGS if row[0] != "ann"]
    assert read_typed_csv_rows("removed.csv") == [("ann", "bob", 1)]
    nearkin(f"cluster {input_arguments} --weight stars -o clusters.csv")
    assert read_typed_csv_rows("clusters.csv") == [("ann", 0), ("bob", 0), ("eve", 1), ("dan", 2)]
    nearkin(f"dedup {input_arguments} --weight stars --index store --removed removed.csv")
    nearkin(f"index query store {input_arguments} --weight stars -o pairs.csv")
    assert ("bob", "ann", 0.875) in read_typed_csv_rows("pairs.csv")


@pytest.mark.parametrize(
    ("command", "extra_row", "message"),
    [
        ("match ratings.csv --column film --weight stars", "", "Name the groups with --group-by"),
        ("match ratings.csv --column film --group-by user --id film", "", "in place of --id"),
        (
            "match ratings.csv --column film --group-by user --weight stars --measure jaccard",
            "",
            "--weight does not apply",
        ),
        ("match ratings.csv --column film --group-by user", ",4,1\n", "row 8 has no user"),
        ("match ratings.csv --column film --group-by user --weight stars", "ann,4,\n", "row 8 has no finite number"),
        ("match ratings.csv --column film --group-by user --weight stars", "ann,4,five\n", "row 8 has 'five'"),
        ("match ratings.csv --column film --group-by user --weight stars", "ann,1,-1\n", "row 8 has a negative"),
    ],
)
def test_invalid_options_or_rows_are_reported_and_write_nothing(nearkin, command, extra_row, message):
    Path("ratings.csv").write_text(Path("ratings.csv").read_text() + extra_row)
    assert message in nearkin(f"{command} -o out.csv", exit_code=1).err
    assert not Path("out.csv").exists()
