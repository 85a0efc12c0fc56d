import pytest

import nearkin as nk

ROW_COUNT = 12_000
SAMPLING_TOLERANCE = 0.1


def make_rows(reference_count):
    """Return long rows, and the short references of which each long row contains one."""
    references = [[-2 * number - 1, -2 * number - 2] for number in range(reference_count)]
    rows = [[*references[row % reference_count], *range(5 * row, 5 * row + 5)] for row in range(ROW_COUNT)]
    return rows, references


@pytest.mark.parametrize("reference_count", [1, 100, ROW_COUNT])
def test_rows_that_contain_a_reference_are_removed_and_not_joined(reference_count):
    rows, references = make_rows(reference_count)
    forecast = nk.forecast(rows, references, measure="containment")
    assert forecast.removed == pytest.approx(ROW_COUNT, rel=SAMPLING_TOLERANCE)
    assert forecast.pairs == 0


def test_rows_inside_a_reference_are_joined_and_not_removed():
    references, rows = make_rows(ROW_COUNT)
    forecast = nk.forecast(rows, references, measure="containment")
    assert forecast.pairs == pytest.approx(ROW_COUNT, rel=SAMPLING_TOLERANCE)
    assert forecast.removed == 0


def test_audit_has_the_direction_of_join():
    rows, references = make_rows(100)
    assert nk.audit(rows[:300], references, measure="containment").found == 0
    swapped = nk.audit(references, rows[:300], measure="containment")
    assert swapped.found == len(nk.dedup(rows[:300], against=references, measure="containment").removed) == 300
    assert swapped.recall == 1


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"data": ["a"], "rows": -5}, "rows"),
        ({"data": ["a"], "rows": 100}, "rows"),
        ({"data": ["a"], "dimensions": 8}, "dimensions"),
        ({"rows": -5}, "rows"),
        ({"rows": 10**400}, "rows"),
        ({"dimensions": 8}, "dimensions"),
        ({"measure": "cosine", "dimensions": 10**9}, "dimensions"),
        ({"other": ["a"]}, "other"),
        ({"within": [1]}, "within"),
        ({"column": "text"}, "column"),
    ],
)
def test_plan_raises_for_an_invalid_or_unused_argument(arguments, name):
    with pytest.raises(nk.OptionError, match=f"^{name}"):
        nk.plan(**arguments)
