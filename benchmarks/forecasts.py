"""`nearkin plan`'s forecasts beside the runs that they predict."""

import json
from pathlib import Path

import numpy as np
from corpora import ensure_corpus, load_fashion_mnist
from timing import NEARKIN, print_header, print_row, run_command


def benchmark_forecasts(work_directory: Path) -> None:
    """Print the forecasts of `nearkin plan` beside the measurements of the same jobs."""
    images_path = work_directory / "fashion.npy"
    if not images_path.exists():
        np.save(images_path, load_fashion_mnist("train"))
    jobs = {
        "Kernel corpus": [ensure_corpus("kernel", work_directory)],
        "The same, `--memory 2GB`": [ensure_corpus("kernel", work_directory), "--memory", "2GB"],
        "GCC's files": [ensure_corpus("gcc", work_directory)],
        "The same, by containment": [
            ensure_corpus("gcc", work_directory),
            "--measure",
            "containment",
            "--threshold",
            0.95,
        ],
        "5M short rows": [ensure_corpus("short", work_directory)],
        "slots-100k": [ensure_corpus("slots-100k", work_directory)],
        "Fashion-MNIST, Euclidean 800": [images_path, "--measure", "euclidean", "--threshold", 800],
    }
    print_header("Forecast / run", "Pairs", "Rows removed", "Seconds", "GB", "Scratch GB", "Time of `plan`")
    for name, arguments in jobs.items():
        plan_timing = run_command([NEARKIN, "plan", *arguments, "--json"], {})
        join_timing = run_command([NEARKIN, "join", *arguments, "--json", "-o", work_directory / "output.parquet"], {})
        forecast = json.loads(plan_timing.stdout)
        summary = json.loads(join_timing.stdout)
        dedup_timing = run_command([NEARKIN, "dedup", *arguments, "--json"], {})
        removed_count = json.loads(dedup_timing.stdout)["removed"]
        seconds, memory_bytes, scratch_bytes = forecast["join"].values()
        print_row(
            name,
            f"{forecast['pairs']:,} / {summary['pairs']:,}",
            f"{forecast['removed']:,} / {removed_count:,}",
            f"{seconds:.1f} / {join_timing.seconds:.1f}",
            f"{memory_bytes / 1e9:.1f} / {join_timing.peak_bytes / 1e9:.1f}",
            f"{scratch_bytes / 1e9:.1f} / {summary['scratch_bytes'] / 1e9:.1f}",
            f"{plan_timing.seconds:.1f} s",
        )
