"""A forked child of a process that spills. The scenario runs in a new interpreter, which is safe to fork."""

import json
import subprocess
import sys

import pytest

from nearkin.runtime import arena

pytestmark = pytest.mark.skipif(not arena.IS_SUPPORTED, reason="only Linux lets NumPy allocate from a scratch file")

FORK_SCRIPT = """
import json, os, sys
from pathlib import Path
import filelock
import numpy as np
from nearkin.runtime.local_engine import SpillingEngine
from nearkin.options import Options

LENGTH = 100_000
observations = {}
with SpillingEngine(Options(memory="1MB", work_dir=sys.argv[1], threads=1), "0" * 24) as engine:
    engine.reserve_memory(10**7)
    (run_directory,) = Path(sys.argv[1]).iterdir()
    written = np.ones(LENGTH)
    freed = np.ones(LENGTH)
    resized = np.ones(LENGTH)
    freed_by_parent = np.ones(LENGTH)
    read_descriptor, write_descriptor = os.pipe()
    if os.fork() == 0:
        allocated = np.full(LENGTH, 7.0)
        written[:] = 5
        del freed
        os.read(read_descriptor, 1)  # Blocks until the parent has freed and allocated its arrays.
        resized.resize(2 * LENGTH, refcheck=False)
        engine.evict_pages(10**10)
        for name in ("allocated", "written", "freed_by_parent"):
            observations[f"child {name}"] = globals()[name].mean()
        observations["child resized"] = resized[:LENGTH].mean()
        print(json.dumps(observations))
        sys.exit()
    del freed_by_parent
    allocated = np.full(LENGTH, 3.0)
    os.write(write_descriptor, b"x")
    os.wait()
    for name in ("allocated", "written", "freed", "resized"):
        observations[f"parent {name}"] = globals()[name].mean()
    observations["has directory"] = run_directory.is_dir()
    try:
        filelock.FileLock(run_directory / "lock", blocking=False).acquire()
        observations["is locked"] = False
    except filelock.Timeout:
        observations["is locked"] = True
print(json.dumps(observations))
"""


@pytest.fixture(scope="module")
def observations(tmp_path_factory):
    """The JSON objects that the child and the parent print, merged."""
    command = [sys.executable, "-c", FORK_SCRIPT, str(tmp_path_factory.mktemp("scratch"))]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout
    merged = {}
    for line in output.splitlines():
        merged |= json.loads(line)
    return merged


def test_the_child_and_the_parent_allocate_separate_memory(observations):
    assert observations["child allocated"] == 7
    assert observations["parent allocated"] == 3


def test_writes_of_the_child_are_private(observations):
    assert observations["child written"] == 5
    assert observations["parent written"] == 1


def test_the_child_frees_and_resizes_only_its_own_arrays(observations):
    assert observations["child resized"] == 1
    assert observations["parent resized"] == 1
    assert observations["parent freed"] == 1


def test_the_child_can_read_an_array_that_the_parent_freed(observations):
    assert observations["child freed_by_parent"] == 1


def test_the_exit_of_the_child_preserves_the_scratch_directory_and_its_lock(observations):
    assert observations["has directory"]
    assert observations["is locked"]
