"""Compiling a real kernel in new processes, with an empty, unwritable or corrupt cache."""

import os
import subprocess
import sys

COMPILATION_NOTICE = "is compiling"
KERNEL_SCRIPT = """
import numpy as np
from nearkin.kernels.common.hashing import mix_in_place
values = np.array([2**64 - 1], np.uint64)
mix_in_place(values)
print(values[0] != 2**64 - 1)
"""


def run_kernel_script(cache_directory, **environment_overrides):
    """Run KERNEL_SCRIPT in a new process, check its result, and return its standard error."""
    environment = os.environ | {"NEARKIN_CACHE_DIR": str(cache_directory), "NUMBA_BOUNDSCHECK": "0"}
    command = [sys.executable, "-c", KERNEL_SCRIPT]
    process = subprocess.run(command, env=environment | environment_overrides, capture_output=True, text=True)
    assert process.stdout == "True\n", process.stderr
    return process.stderr


def test_a_kernel_is_compiled_once_and_again_for_bounds_checks(tmp_path):
    assert COMPILATION_NOTICE in run_kernel_script(tmp_path)
    assert COMPILATION_NOTICE not in run_kernel_script(tmp_path)
    assert COMPILATION_NOTICE in run_kernel_script(tmp_path, NUMBA_BOUNDSCHECK="1")


def test_a_kernel_runs_without_a_writable_cache_directory(tmp_path):
    (tmp_path / "file").touch()
    assert COMPILATION_NOTICE in run_kernel_script(tmp_path / "file" / "cache")


def test_a_truncated_cache_entry_is_replaced(tmp_path):
    run_kernel_script(tmp_path)
    for entry_path in tmp_path.glob("*/*.kernel"):
        entry_path.write_bytes(entry_path.read_bytes()[:20])
    assert COMPILATION_NOTICE in run_kernel_script(tmp_path)
    assert COMPILATION_NOTICE not in run_kernel_script(tmp_path)
