"""Matrix files that are truncated during a run, and batched reads of each memory layout."""

import os
from pathlib import Path

import numpy as np
import pytest

from nearkin.cli.runners.base import CompletedJob
from nearkin.jobs import dedup
from nearkin.jobs.context import JobContext
from nearkin.records import columns

MATRIX = np.random.default_rng(0).standard_normal((200, 16)).astype(np.float32)


@pytest.mark.parametrize("name", ["in.npy", "in.fvecs"])
@pytest.mark.parametrize(
    ("owner", "function_name"),
    [(JobContext, "prepare_input"), (dedup, "find_duplicates"), (CompletedJob, "write_result")],
)
def test_a_matrix_truncated_during_a_run_is_an_error(nearkin, monkeypatch, name, owner, function_name):
    original = getattr(owner, function_name)

    def truncate_and_call(*arguments):
        os.truncate(name, 0)
        return original(*arguments)

    np.save("in.npy", MATRIX)
    np.insert(MATRIX.view(np.int32), 0, MATRIX.shape[1], axis=1).tofile("in.fvecs")
    monkeypatch.setattr(owner, function_name, truncate_and_call)
    assert "while it was being read" in nearkin(f"dedup {name} -o kept.npy", exit_code=1).err
    assert not Path("kept.npy").exists()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2"])
def test_each_layout_is_read_in_batches(nearkin, monkeypatch, order, dtype):
    monkeypatch.setattr(columns, "MAX_BATCH_ROWS", 64)
    np.save("in.npy", np.concatenate([MATRIX, MATRIX[:5]]).astype(dtype, order=order))
    nearkin("dedup in.npy --threshold 0.99 -o kept.npy")
    assert np.array_equal(np.load("kept.npy"), MATRIX.astype(dtype))
