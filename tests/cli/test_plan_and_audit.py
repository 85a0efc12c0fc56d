"""The plan and audit commands."""

import json
from pathlib import Path

import pandas as pd
import pytest
from samples import make_near_duplicates, make_sentence

import nearkin as nk


def test_plan_and_audit_report_the_recall_of_fixed_tables(nearkin):
    texts = list(map(make_sentence, make_near_duplicates(300)))
    pd.DataFrame({"text": texts}).to_csv("rows.csv")
    flags = "--shingle words:1 --tables 1 --key-length 9"
    pair_count = len(nk.join(texts, shingle="words:1", tables=1, key_length=9))
    true_pair_count = len(nk.join(texts, shingle="words:1", recall=1))
    forecast = json.loads(nearkin(f"plan rows.csv {flags} --json").out)
    audit = json.loads(nearkin(f"audit rows.csv {flags} --json -o missed.csv").out)
    assert forecast["plan"]["recall"] == pytest.approx(0.8**9)
    assert forecast["pairs"] == pair_count
    assert audit["found"] == pair_count
    assert audit["recall"] == audit["found"] / true_pair_count
    assert audit["recall"] == audit["found"] / (audit["found"] + audit["missed"])
    assert 0 < len(pd.read_csv("missed.csv")) <= audit["missed"]


@pytest.mark.parametrize("command", ["plan --within shop", "plan --against other.csv", "plan rows.csv --rows 5"])
def test_plan_rejects_inapplicable_options(nearkin, command):
    assert "input" in nearkin(command, exit_code=1).err


def test_plan_and_audit_use_the_containment_direction_of_each_job(nearkin):
    Path("long.csv").write_text("text\na b c d e f\na b g h i j\nx y z\n")
    Path("short.csv").write_text("text\na b\nx y z u v w\n")
    options = "--measure containment --shingle words:1 --json"

    def run_job(command):
        return json.loads(nearkin(f"{command} {options}").out)

    forecast = run_job("plan long.csv --against short.csv")
    assert forecast["removed"] == 2
    assert run_job("dedup long.csv --against short.csv")["removed"] == 2
    assert forecast["pairs"] == 1
    assert run_job("join long.csv short.csv -o pairs.csv")["pairs"] == 1
    assert run_job("audit long.csv --against short.csv")["found"] == 2
