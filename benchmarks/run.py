"""Build the inputs, run nearkin and its peers in turn, and print the tables of docs/benchmarks.md."""

import argparse
import compileall
import json
import sys
import tempfile
from pathlib import Path

import forecasts
import hash_families
import index_scaling
import log_lines
import matching
import matrix
import scale
import spark_jobs
import vectors
from corpora import ensure_corpus
from timing import NEARKIN, make_script_command, measure_command, print_header, print_row, run_command
from truth import evaluate_pairs


def benchmark_kernel(work_directory: Path) -> None:
    """Print the time, memory, recall and precision of nearkin and its peers on the kernel corpus."""
    source = ensure_corpus("kernel", work_directory)
    output = work_directory / "output.parquet"
    commands = {
        "`nearkin join`": [NEARKIN, "join", source, "-o", output],
        "`nearkin join --recall 1`": [NEARKIN, "join", source, "-o", output, "--recall", 1],
        "`nearkin dedup --removed`": [NEARKIN, "dedup", source, "--removed", output],
        "rensa": [*make_script_command("peers.py"), "run_rensa_join", source, output],
        "datasketch": [*make_script_command("peers.py"), "run_datasketch_join", source, output],
        "Daft, signatures only": [*make_script_command("peers.py"), "run_daft_signatures", source, output],
    }
    print_header("Kernel corpus", "Time", "Peak memory", "Against `join`", "Recall", "Precision")
    baseline_seconds = 0.0
    true_pair_count = 0
    for name, command in commands.items():
        timing = measure_command(*command)
        scores = ["", ""]
        baseline_seconds = baseline_seconds or timing.seconds
        if any(str(argument).endswith("join") for argument in command):
            recall, precision, true_pair_count = evaluate_pairs(source, output)
            scores = [f"{recall:.4f}", f"{precision:.4f}"]
        print_row(name, *timing.cells, f"{timing.seconds / baseline_seconds:.1f}x", *scores)
    print(f"\nThe sample has {true_pair_count:,} true pairs.")


def benchmark_read_baseline(work_directory: Path) -> None:
    """Print the time of `join` and `plan` relative to only reading the input."""
    source = ensure_corpus("kernel", work_directory)
    output = work_directory / "output.parquet"
    read_timing = measure_command(
        sys.executable, "-c", f"import pyarrow.parquet as pq; pq.read_table({str(source)!r}, columns=['text'])"
    )
    print_header("Kernel corpus", "Time", "Ratio")
    for name, timing in {
        "Importing PyArrow and reading the text column": read_timing,
        "`nearkin join`": measure_command(NEARKIN, "join", source, "-o", output),
        "`nearkin plan`": measure_command(NEARKIN, "plan", source),
    }.items():
        print_row(name, timing.cells[0], f"{timing.seconds / read_timing.seconds:.1f}x")


def benchmark_signatures(work_directory: Path) -> None:
    """Print the MinHash throughput per core of nearkin and Daft."""
    print_header("Text to 128 MinHashes, per core", "nearkin", "Daft", "Ratio")
    for name in ("kernel", "chinese", "european"):
        commands = (
            [*make_script_command("signatures.py"), tool, ensure_corpus(name, work_directory)]
            for tool in ("nearkin", "daft")
        )
        nearkin_rate, peer_rate = (float(run_command(command, {}).stdout) for command in commands)
        print_row(name, f"{nearkin_rate:.0f} MB/s", f"{peer_rate:.0f} MB/s", f"{nearkin_rate / peer_rate:.1f}x")


def make_dedup_command(name: str, work_directory: Path) -> list:
    """Return the `nearkin dedup` command line for corpus `name`."""
    return [
        NEARKIN,
        "dedup",
        ensure_corpus(name, work_directory),
        "--removed",
        work_directory / "output.parquet",
    ]


def benchmark_short_texts(work_directory: Path) -> None:
    """Print the time and memory of nearkin and rensa on five million short texts."""
    nearkin_timing = measure_command(*make_dedup_command("short", work_directory))
    peer_timing = measure_command(
        *make_script_command("peers.py"),
        "run_rensa_dedup",
        ensure_corpus("short", work_directory),
        work_directory / "output.parquet",
    )
    print_header("5M rows of about 12 words", "Time", "Peak memory", "Against nearkin")
    for name, timing in (("`nearkin dedup`", nearkin_timing), ("rensa", peer_timing)):
        print_row(name, *timing.cells, f"{timing.seconds / nearkin_timing.seconds:.1f}x")


def benchmark_skew(work_directory: Path) -> None:
    """Print the time of `dedup` on skewed corpora relative to unrelated rows of the same size."""
    print_header("`nearkin dedup`", "Time", "Peak memory", "Against unrelated rows")
    for names in (
        ("unrelated-1m", "identical-1m"),
        ("unrelated-200k", "one-edit-200k"),
        ("unrelated-100k", "unique-block-100k", "scattered-edits-100k", "slots-100k"),
    ):
        timings = [measure_command(*make_dedup_command(name, work_directory)) for name in names]
        for name, timing in zip(names, timings, strict=True):
            print_row(name, *timing.cells, f"{timing.seconds / timings[0].seconds:.1f}x")


def benchmark_startup(work_directory: Path) -> None:
    """Print the start-up time, with a warm and a cold kernel cache."""
    print_header("Start-up", "Time")
    print_row("`nearkin --help`", measure_command(NEARKIN, "--help").cells[0])
    print_row("`nearkin dedup` of 1,000 rows", measure_command(*make_dedup_command("small", work_directory)).cells[0])
    with tempfile.TemporaryDirectory() as cache_directory:
        print_row(
            "The same, with an empty compile cache",
            run_command(make_dedup_command("small", work_directory), {"NEARKIN_CACHE_DIR": cache_directory}).cells[0],
        )


def benchmark_index(work_directory: Path) -> None:
    """Print the insert time, query latency and memory of each tool's in-memory index."""
    print_header(
        "An index of 1M documents", "Bulk add", "One query", "One add, to 10k rows", "To 100k rows", "Bytes a row"
    )
    for name, length_label in (("documents-1m", "50 to 250 words"), ("unrelated-1m", "50 words")):
        for tool in ("nearkin", "rensa", "datasketch"):
            metrics = json.loads(
                run_command([*make_script_command("indexing.py"), tool, ensure_corpus(name, work_directory)], {}).stdout
            )
            size = " + ".join(f"{metrics[key]:,.0f}" for key in ("table_bytes", "record_bytes") if key in metrics)
            latencies = (f"{metrics[key]:.0f} µs" for key in ("query", "first", "later"))
            print_row(f"{length_label}, {tool}", f"{metrics['bulk']:.1f} s", *latencies, size)


# The keys are the values of --only. A labelled section also takes the --data directory.
SECTIONS = {
    "kernel": benchmark_kernel,
    "floor": benchmark_read_baseline,
    "signatures": benchmark_signatures,
    "short": benchmark_short_texts,
    "skew": benchmark_skew,
    "startup": benchmark_startup,
    "hashing": hash_families.benchmark_hashing,
    "refinements": hash_families.benchmark_refinements,
    "fitted": hash_families.benchmark_fitted_families,
    "index": benchmark_index,
    "growth": index_scaling.benchmark_index_scaling,
    "vector_joins": vectors.benchmark_vector_joins,
    "vector_growth": vectors.benchmark_vector_scaling,
    "vector_search": vectors.benchmark_vector_search,
    "brute_force": vectors.benchmark_brute_force,
    "pipeline": scale.benchmark_pipeline,
    "spilling": scale.benchmark_spilling,
    "addresses": matching.benchmark_addresses,
    "containment": matching.benchmark_containment,
    "forecasts": forecasts.benchmark_forecasts,
    "matrix": matrix.benchmark_matrix,
    "spark": spark_jobs.benchmark_spark,
    "spark_growth": spark_jobs.benchmark_spark_scaling,
}
LABELLED_SECTIONS = {
    "records": matching.benchmark_records,
    "users": matching.benchmark_users,
    "logs": log_lines.benchmark_logs,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=SECTIONS | LABELLED_SECTIONS, default=list(SECTIONS | LABELLED_SECTIONS)
    )
    parser.add_argument("--data", type=Path, help="the directory of labelled data, described in docs/benchmarks.md")
    parser.add_argument(
        "--work-dir", type=Path, default=Path("build/benchmarks"), help="the directory for cached inputs and outputs"
    )
    arguments = parser.parse_args()
    arguments.work_dir.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(
        Path(__file__).parents[1] / "src", quiet=1
    )  # byte-compile, as installation did for the peers
    for section in arguments.only:
        if section in SECTIONS:
            SECTIONS[section](arguments.work_dir)
        elif arguments.data is None:
            print(f"\nSkipped {section}, which needs --data.")
        else:
            LABELLED_SECTIONS[section](arguments.work_dir, arguments.data)
