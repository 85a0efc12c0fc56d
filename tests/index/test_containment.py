import random

import pytest

import nearkin as nk

THRESHOLD = 0.75
ROW_COUNT = 300


def find_keepers(rows):
    """Return the kept rows' indices, and for each removed row the earliest kept row that contains it."""
    kept_indices = []
    keepers = []
    for index, row in enumerate(rows):
        containers = [kept for kept in kept_indices if len(row & rows[kept]) / len(row) >= THRESHOLD]
        if containers:
            keepers.append(containers[0])
        else:
            kept_indices.append(index)
    return kept_indices, keepers


@pytest.mark.parametrize("batch_size", [1, 40, ROW_COUNT])
def test_add_new_removes_only_rows_inside_a_kept_row_at_any_batch_size(batch_size):
    generator = random.Random(0)
    rows = [set(generator.sample(range(60), generator.choice([2, 4, 8, 25]))) for _ in range(ROW_COUNT)]
    expected_ids, expected_keepers = find_keepers(rows)
    index = nk.Index(measure="containment", threshold=THRESHOLD)
    keepers = []
    for start in range(0, ROW_COUNT, batch_size):
        batch = rows[start : start + batch_size]
        ids = range(start, start + len(batch))
        batch_keepers = index.add_new(batch, ids).kept_by.tolist()
        assert index.add_new(batch, ids).kept_by.tolist() == batch_keepers
        keepers += batch_keepers
    assert list(index) == expected_ids
    assert keepers == expected_keepers


def test_add_new_keeps_a_long_row_that_contains_a_short_one():
    index = nk.Index(measure="containment")
    assert index.add_new([{1, 2}, set(range(50)), {3, 4}]).keep.tolist() == [True, True, False]
    assert index.add_new([set(range(500))]).keep.tolist() == [True]
