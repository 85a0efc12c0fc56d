"""The index commands, and incremental deduplication with `dedup --index`."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import make_sentence

import nearkin as nk

LONG_TEXT = make_sentence(range(60))
NEAR_DUPLICATE_SCORE = 56 / 57  # Jaccard similarity of LONG_TEXT and LONG_TEXT with one more word.
SECOND_CRAWL_COMMAND = "dedup june.jsonl --id url --index seen -o kept.jsonl --removed -"
REMOVED_CONTENT = f"id,kept_id,score\nb,b,1\nd,a,{NEAR_DUPLICATE_SCORE}\nf,e,1\n"


def write_crawl(name, **pages):
    Path(name).write_text("".join(json.dumps({"url": url, "text": text}) + "\n" for url, text in pages.items()))


def read_urls(name):
    return [json.loads(line)["url"] for line in Path(name).read_text().splitlines()]


@pytest.fixture(autouse=True)
def index_first_crawl(nearkin):
    write_crawl("may.jsonl", a=LONG_TEXT, b="about us", c="About us!")
    write_crawl("june.jsonl", b="about us", d=LONG_TEXT + " more", e="news", f="News", g="")
    nearkin("dedup may.jsonl --id url --index seen -o kept.jsonl")


def test_incremental_dedup_is_idempotent(nearkin):
    assert read_urls("kept.jsonl") == ["a", "b"]
    for _ in range(2):
        assert nearkin(SECOND_CRAWL_COMMAND).out == REMOVED_CONTENT
        assert read_urls("kept.jsonl") == ["e", "g"]
        assert json.loads(nearkin("index info seen --json").out)["rows"] == 4


@pytest.mark.parametrize(
    ("failing_function", "expected_urls"),
    [
        ("nearkin.cli.writing.write_kept_rows", ["a", "b"]),
        ("nearkin.segments.stored_file.write_file", ["a", "b"]),
        ("nearkin.index.storage.commits.IndexWriter.publish_commit", ["e", "g"]),
    ],
)
def test_the_index_commits_only_after_the_outputs(nearkin, monkeypatch, failing_function, expected_urls):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(failing_function, raise_disk_full)
        nearkin(SECOND_CRAWL_COMMAND, exit_code=1)
    assert len(nk.Index.open("seen")) == 2
    assert read_urls("kept.jsonl") == expected_urls
    assert nearkin(SECOND_CRAWL_COMMAND).out == REMOVED_CONTENT


def test_changed_row_requires_replace(nearkin):
    write_crawl("june.jsonl", b="all new")
    assert "--replace" in nearkin(SECOND_CRAWL_COMMAND, exit_code=1).err
    nearkin(f"{SECOND_CRAWL_COMMAND} --replace")
    assert read_urls("kept.jsonl") == ["b"]
    assert nk.Index.open("seen").query("all new").ids.tolist() == ["b"]


@pytest.mark.parametrize(("row_id", "message"), [("007", "007 would change"), ("", "row 1 has no id")])
def test_id_that_cannot_be_stored_unchanged_is_an_error(nearkin, row_id, message):
    nearkin("index add numbered may.jsonl")
    Path("in.csv").write_text(f"n,text\n{row_id},x\n")
    assert message in nearkin("index add numbered in.csv --id n", exit_code=1).err


def test_failed_first_add_creates_no_index(nearkin):
    Path("in.csv").write_text("n,text\n1,x\n1,y\n")
    nearkin("index add fresh in.csv --id n", exit_code=1)
    assert not Path("fresh").exists()


def test_query_and_search_write_matching_pairs(nearkin):
    assert (
        nearkin("index query seen june.jsonl --id url -o -").out
        == f"left,right,score\nb,b,1\nd,a,{NEAR_DUPLICATE_SCORE}\n"
    )
    assert (
        nearkin("index query seen june.jsonl -o - --threshold 1 --show url").out
        == "left,right,score,left_url\n0,b,1,b\n"
    )
    assert json.loads(nearkin("index query seen june.jsonl -o out.csv --budget 0 --json").out)["budget_exhausted"] == 2
    write_crawl("part.jsonl", x=make_sentence(range(18)), y="nothing alike")
    assert nearkin("index search seen part.jsonl -o - --top 5").out == "left,right,score\n0,a,0.25\n"
    Path("none.jsonl").touch()
    for command in ("query", "search"):
        assert nearkin(f"index {command} seen none.jsonl -o -").out == "left,right,score\n"


def test_add_remove_and_compact_leave_a_valid_index(nearkin):
    pq.write_table(pa.table({"n": [10, 20, 30], "text": ["one", "two", "six"]}), "in.parquet")
    Path("in.csv").write_text("n,text\n40,ten\n")
    Path("ids.txt").write_text("20\r\n\r\n40\r\n")
    nearkin("index add numbered in.parquet --id n --shingle chars:3")
    assert "Added 1 row. The index has 4." in nearkin("index add numbered in.csv --id n").err
    assert "Removed 3 rows" in nearkin("index remove numbered 10 --from ids.txt").err
    nearkin("index compact numbered")
    nearkin("index check numbered")
    assert "rows: 1\nremoved rows: 0\nsegments: 1\n" in nearkin("index info numbered").out
    assert nk.Index.open("numbered").query("Six").ids.tolist() == [30]


def test_commands_inherit_index_options_and_reject_conflicting_ones(nearkin):
    nearkin("index add strict may.jsonl --id url --threshold 1")
    assert (
        "threshold 1.0, which cannot be changed"
        in nearkin("index add strict june.jsonl --threshold 0.8", exit_code=1).err
    )
    nearkin("dedup june.jsonl --id url --index strict -o kept.jsonl")
    assert read_urls("kept.jsonl") == ["d", "e", "g"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("dedup june.jsonl --index seen -o out.jsonl", "--index needs --id"),
        ("dedup june.jsonl --index seen --id url", "Add -o or --removed"),
        ("dedup june.jsonl --index seen --id url -o out.jsonl --keep last", "Omit --against and --keep"),
        ("dedup june.jsonl --index seen --id url -o out.jsonl --within url", "--within"),
        ("dedup june.jsonl --index . --id url -o out.jsonl", "is not an index"),
        ("index add seen june.jsonl --id url", "already has the id 'b'"),
        ("index add seen june.jsonl", "ids of type str"),
        ("index remove seen a z", "no id 'z'"),
        ("index info nowhere", "There is no index"),
    ],
)
def test_invalid_options_leave_the_index_unchanged(nearkin, command, message):
    assert message in nearkin(command, exit_code=1).err
    assert len(nk.Index.open("seen")) == 2
