"""Arguments that a shell glob or a comma makes ambiguous, and the id column of the reference."""

from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def write_inputs(nearkin):
    Path("t").mkdir()
    Path("t/a.csv").write_text("text\nzero\nalpha\n")
    Path("t/b.csv").write_text("text\nbeta\n")
    Path("train.csv").write_text("id,text\nx,alpha\ny,beta\nz,gamma\n")


@pytest.mark.parametrize("command", ["dedup", "plan", "audit"])
@pytest.mark.parametrize("arguments", ["--against t/a.csv t/b.csv train.csv", "train.csv --against t/a.csv t/b.csv"])
def test_expanded_against_glob_is_an_error(nearkin, command, arguments):
    assert "--against t/a.csv --against t/b.csv" in nearkin(f"{command} {arguments}", exit_code=1).err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--against t/a.csv train.csv", "Kept 2 of 3"),
        ("--against 't/*.csv' train.csv", "Kept 1 of 3"),
        ("--against t/a.csv --against t/b.csv train.csv", "Kept 1 of 3"),
        ("train.csv t/b.csv --against t/a.csv", "Kept 3 of 4"),
        ("--against t/a.csv -- train.csv t/b.csv", "Kept 3 of 4"),
    ],
)
def test_unambiguous_against_is_accepted(nearkin, arguments, expected):
    assert expected in nearkin(f"dedup {arguments}").err


@pytest.mark.parametrize("flag", ["-o", "--removed"])
def test_output_flag_does_not_take_a_glob_match(nearkin, flag):
    assert "ambiguous" in nearkin(f"dedup {flag} t/a.csv t/b.csv", exit_code=1).err
    assert Path("t/a.csv").read_text() == "text\nzero\nalpha\n"


def test_existing_output_before_the_inputs_is_replaced(nearkin):
    Path("kept.csv").write_text("old")
    nearkin("dedup -o kept.csv t/a.csv t/b.csv")
    assert Path("kept.csv").read_text() == "text\nzero\nalpha\nbeta\n"


def test_reference_without_the_id_column_uses_row_numbers(nearkin):
    summary = nearkin("dedup train.csv --against t/a.csv --id id --removed removed.csv").err
    assert "The reference has no column 'id'" in summary
    assert Path("removed.csv").read_text().splitlines()[1] == "x,1,1"


def test_missing_right_id_is_an_error(nearkin):
    assert "has no column 'id'" in nearkin("dedup train.csv --against t/a.csv --id id --right-id id", exit_code=1).err


@pytest.mark.parametrize("flag", ["--column", "--show", "--right-column"])
def test_error_for_comma_separated_columns_suggests_repeating_the_flag(nearkin, flag):
    Path("other.csv").write_text("id,text\nx,alpha\n")
    message = nearkin(f"join train.csv other.csv -o - {flag} id,text", exit_code=1).err
    assert f"repeat the flag: {flag} id {flag} text" in message


def test_column_name_may_contain_a_comma(nearkin):
    Path("in.csv").write_text('a,b,"a,b"\n1,2,same\n3,4,same\n')
    assert "Kept 1 of 2" in nearkin("dedup in.csv --column a,b").err
