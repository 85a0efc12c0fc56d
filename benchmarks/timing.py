"""Time and memory of whole processes, and tables of the results."""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

NEARKIN = Path(sys.executable).with_name("nearkin")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")} | {
    "DO_NOT_TRACK": "1",
    "DAFT_ANALYTICS_ENABLED": "0",
    "DAFT_PROGRESS_BAR": "0",
}


class Timing(NamedTuple):
    """The wall-clock time, peak memory and standard output of one process. Instances are ordered by time."""

    seconds: float
    peak_bytes: int
    stdout: str

    @property
    def cells(self) -> list[str]:
        """The time and the peak memory, formatted as table cells."""
        return [f"{self.seconds:.2f} s", f"{self.peak_bytes / 1e9:.1f} GB"]


def run_command(command: list, variables: dict[str, str]) -> Timing:
    """Run `command` once, with the extra environment `variables`, and return its time, peak memory and stdout."""
    peak_bytes = 0
    done = threading.Event()

    def monitor_memory() -> None:
        """Track the greater of the process tree's RSS, sampled every 50 ms, and the process's high-water mark."""
        nonlocal peak_bytes
        while not done.wait(0.05):
            with contextlib.suppress(psutil.Error, OSError):
                peak_bytes = max(
                    peak_bytes, sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
                )
                high_water_kib = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                peak_bytes = max(peak_bytes, 1024 * int(high_water_kib[0]) if high_water_kib else 0)

    started = time.perf_counter()
    process = psutil.Popen(
        list(map(str, command)), env=ENVIRONMENT | variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    threading.Thread(target=monitor_memory).start()
    stdout, stderr = process.communicate()
    seconds = time.perf_counter() - started
    done.set()
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{stderr}")
    return Timing(seconds, peak_bytes, stdout)


def measure_command(*command: object, **variables: str) -> Timing:
    """Return the best of three runs of `command`, or of fewer once they total a minute."""
    runs = [run_command(command, variables)]
    while len(runs) < 3 and sum(run.seconds for run in runs) < 60:
        runs.append(run_command(command, variables))
    return min(runs)


def make_script_command(name: str) -> list:
    """Return the command line that runs the benchmark script `name`."""
    return [sys.executable, Path(__file__).with_name(name)]


def measure_best_seconds(repeat_count: int, function, clock=time.perf_counter) -> float:
    """Return the minimum time of `repeat_count` calls of `function`, by `clock`."""
    durations = []
    for _ in range(repeat_count):
        started = clock()
        function()
        durations.append(clock() - started)
    return min(durations)


def print_header(*names: str) -> None:
    """Print the header of a Markdown table with the columns `names`."""
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: object) -> None:
    """Print `cells` as a row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
