"""Whole pipelines on shards, and jobs that are larger than their memory."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq
from corpora import SCHEMA, ensure_corpus
from timing import (
    NEARKIN,
    Timing,
    make_script_command,
    measure_command,
    print_header,
    print_row,
    run_command,
)

SHARD_COUNT = 64
LETTERS = "abcdefghijklmnopqrstuvwxyz"


def ensure_directory(path: Path, write_contents) -> Path:
    """Return `path`, first creating it with `write_contents` and an atomic rename if it is missing."""
    if not path.exists():
        temporary_path = path.with_suffix(".part")
        shutil.rmtree(temporary_path, ignore_errors=True)
        temporary_path.mkdir()
        write_contents(temporary_path)
        temporary_path.rename(path)
    return path


def apply_caesar_shift(texts: pa.Array, shift: int) -> pa.Array:
    """Rotate the letters and digits of `texts` by `shift`, so that different shifts share almost no words."""
    byte_map = np.arange(256, dtype=np.uint8)
    for alphabet in (LETTERS, LETTERS.upper(), "0123456789"):
        byte_map[list(alphabet.encode())] = np.roll(list(alphabet.encode()), shift)
    _, offsets, content = texts.buffers()
    return pa.StringArray.from_buffers(len(texts), offsets, pa.py_buffer(byte_map[np.frombuffer(content, np.uint8)]))


def write_shifted_copies(source: Path, output_directory: Path) -> None:
    """Write ten copies of `source` to `output_directory`, each with distinct ids and a different Caesar shift."""

    def write_copy(copy_index: int) -> None:
        """Write the copy whose shift is `copy_index`."""
        with (
            pq.ParquetFile(source) as file,
            pq.ParquetWriter(output_directory / f"{copy_index}.parquet", SCHEMA) as writer,
        ):
            for group in map(file.read_row_group, range(file.num_row_groups)):
                ids = pc.add(group["id"], copy_index * file.metadata.num_rows)
                writer.write_table(
                    pa.table([ids, apply_caesar_shift(group["text"].combine_chunks(), copy_index)], schema=SCHEMA)
                )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_copy, range(10)))


def write_json_shards(source: Path, output_directory: Path) -> None:
    """Split `source` into `SHARD_COUNT` zstd-compressed JSON Lines files in `output_directory`."""
    table = pq.read_table(source)
    for shard_index in range(SHARD_COUNT):
        start = shard_index * len(table) // SHARD_COUNT
        stop = (shard_index + 1) * len(table) // SHARD_COUNT
        rows = table.slice(start, stop - start).to_pylist()
        with pa.output_stream(output_directory / f"{shard_index:02}.jsonl.zst") as stream:
            stream.write("".join(json.dumps(row | {"id": str(row["id"])}) + "\n" for row in rows).encode())


def benchmark_spilling(work_directory: Path) -> None:
    """Print the costs of `dedup --memory 2GB` on a corpus and on ten times as much data."""
    print_header(
        "`nearkin dedup --memory 2GB`", "Time", "Peak memory", "Scratch files", "Time per byte, against a tenth"
    )
    for name, label in (("kernel", "Kernel corpus"), ("short", "5M short rows")):
        copies_directory = ensure_directory(
            work_directory / f"{name}-x10",
            lambda path: write_shifted_copies(ensure_corpus(name, work_directory), path),  # noqa: B023
        )
        options = (
            "--id",
            "id",
            "--memory",
            "2GB",
            "--work-dir",
            work_directory / "work",
            "--removed",
            work_directory / "output.parquet",
            "--json",
        )
        single_timing, tenfold_timing = (
            measure_command(NEARKIN, "dedup", source, *options)
            for source in (copies_directory / "0.parquet", copies_directory)
        )
        for row_label, timing, copy_count in ((label, single_timing, 1), ("Ten times that", tenfold_timing, 10)):
            scratch_bytes = json.loads(timing.stdout)["scratch_bytes"]
            print_row(
                row_label,
                *timing.cells,
                f"{scratch_bytes / 1e9:.1f} GB",
                f"{timing.seconds / single_timing.seconds / copy_count:.2f}x",
            )


def benchmark_pipeline(work_directory: Path) -> None:
    """Print the costs of deduplicating compressed shards, beside a plain round trip and datatrove."""
    shard_directory = ensure_directory(
        work_directory / "shards", lambda path: write_json_shards(ensure_corpus("kernel", work_directory), path)
    )
    output_directory = work_directory / "output"

    def measure_clean_run(*command: object) -> Timing:
        """Delete `output_directory`, and then measure `command`."""
        shutil.rmtree(output_directory, ignore_errors=True)
        return measure_command(*command)

    print_header("JSON Lines + zstd to the same", "Time", "Peak memory", "Ratio")
    runs = {
        "Decompress, parse and compress": measure_clean_run(
            *make_script_command("scale.py"), shard_directory, output_directory
        ),
        "`nearkin dedup`": measure_clean_run(NEARKIN, "dedup", shard_directory, "-o", output_directory),
        "`nearkin dedup --memory 1GB`": measure_clean_run(
            NEARKIN,
            "dedup",
            shard_directory,
            "-o",
            output_directory,
            "--memory",
            "1GB",
            "--work-dir",
            work_directory / "work",
        ),
    }
    subset_directory = ensure_directory(
        work_directory / "part",
        lambda path: [shutil.copy(shard, path) for shard in sorted(shard_directory.iterdir())[::16]],
    )
    shutil.rmtree(output_directory, ignore_errors=True)
    peer_timing = run_command([*make_script_command("datatrove_peer.py"), subset_directory, output_directory], {})
    for group in (
        runs,
        {
            "A sixteenth, `nearkin dedup`": measure_clean_run(
                NEARKIN, "dedup", subset_directory, "-o", output_directory
            ),
            "A sixteenth, datatrove": peer_timing,
        },
    ):
        for name, timing in group.items():
            print_row(name, *timing.cells, f"{timing.seconds / next(iter(group.values())).seconds:.1f}x")


def round_trip_shard(shard: Path, output_directory: Path) -> None:
    """Decompress, parse and recompress `shard`, with nearkin's codec and level: the minimum work of any tool."""
    content = pa.input_stream(shard).read_buffer()
    pyarrow.json.read_json(pa.BufferReader(content), pyarrow.json.ReadOptions(use_threads=False))
    with pa.output_stream(output_directory / shard.name) as stream:
        stream.write(content)


if __name__ == "__main__":
    input_directory, output_directory = map(Path, sys.argv[1:])
    output_directory.mkdir(exist_ok=True)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(lambda shard: round_trip_shard(shard, output_directory), input_directory.iterdir()))
