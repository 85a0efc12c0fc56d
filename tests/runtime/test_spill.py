"""Spilling to disk, resuming from checkpoints, and memory limits."""

import errno
import gc
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import geometry
import numpy as np
import pytest
from samples import list_result_rows, make_near_duplicates, make_sentence
from scipy import sparse

import nearkin as nk
from nearkin.cli.main import run
from nearkin.pipeline import verification
from nearkin.runtime import arena, memory
from nearkin.runtime.buffers import SpillableBuffer
from nearkin.runtime.checkpoints import CheckpointDirectory

SETS = make_near_duplicates(1500, families=40)
REFERENCE_COUNT = 400
COMMAND = "dedup in.jsonl --id id --within side --keep max:rank --show rank -o kept.jsonl --removed removed.csv"
SPILLING_COMMAND = f"{COMMAND} --memory 100KB --work-dir work"
OUTPUT_PATHS = [Path("kept.jsonl"), Path("removed.csv")]
STAGES = ["records", "distinct rows", "buckets"]
GROUP_AND_OTHER_PERMISSIONS = 0o077

# Runs the command line argv[2:], and sends itself SIGKILL at the progress step or checkpoint named argv[1].
KILL_SCRIPT = """
import os, signal, sys, threading
from nearkin.cli.main import run
from nearkin.runtime.local_engine import SpillingEngine

def add_kill_hook(method):
    def kill_or_call(engine, stage, *args):
        if stage == sys.argv[1]:
            for thread in threading.enumerate():
                if thread.name == "nearkin-saver":
                    thread.join()
            os.kill(os.getpid(), signal.SIGKILL)
        return method(engine, stage, *args)
    return kill_or_call

SpillingEngine.start_progress = add_kill_hook(SpillingEngine.start_progress)
SpillingEngine.save_checkpoint = add_kill_hook(SpillingEngine.save_checkpoint)
run(sys.argv[2:])
"""

requires_arena = pytest.mark.skipif(not arena.IS_SUPPORTED, reason="only Linux lets NumPy allocate from a scratch file")


@pytest.fixture(autouse=True)
def reduce_verification_limits(monkeypatch):
    monkeypatch.setattr(verification, "MAX_WINDOWS", 7)
    monkeypatch.setattr(verification, "CHUNK_WORDS", 20_000)


def run_all_jobs(data, **options):
    """Return the results of join, dedup and cluster on `data`, with and without references and labels."""
    row_count = data.shape[0] if hasattr(data, "shape") else len(data)
    row_indices = np.arange(row_count)
    references = data[:REFERENCE_COUNT]
    queries = data[REFERENCE_COUNT:]
    labels = row_indices % 2
    priorities = row_indices * 7919 % 1009  # a pseudorandom order
    return [
        nk.join(data, **options),
        nk.join(queries, references, within=(labels[REFERENCE_COUNT:], labels[:REFERENCE_COUNT]), **options),
        nk.dedup(data, **options),
        nk.dedup(data, keep=priorities, within=row_indices % 3, **options),
        nk.dedup(queries, against=references, keep="last", **options),
        nk.cluster(data, linkage="single", **options),
    ]


def assert_spilling_preserves_results(data, work_directory, **options):
    in_memory_results = run_all_jobs(data, **options)
    spilled_results = run_all_jobs(data, memory="50KB", work_dir=work_directory, **options)
    for expected, actual in zip(in_memory_results, spilled_results, strict=True):
        assert list_result_rows(actual) == list_result_rows(expected)
        assert expected.stats.scratch_bytes == 0
        assert actual.stats.scratch_bytes > 0
    assert list(work_directory.iterdir()) == []


@pytest.mark.usefixtures("force_set_method")
def test_spilling_preserves_the_results_for_sets(tmp_path):
    assert_spilling_preserves_results(SETS[:700], tmp_path, threshold=0.7)


@pytest.mark.parametrize("measure", ["containment", "cosine"])
def test_spilling_preserves_the_results_of_the_inverted_backend(measure, tmp_path):
    texts = list(map(make_sentence, SETS[:700]))
    assert_spilling_preserves_results(texts, tmp_path, measure=measure, shingle="words:1")
    matches = nk.match(texts, measure=measure, memory="50KB", work_dir=tmp_path)
    assert list_result_rows(matches) == list_result_rows(nk.match(texts, measure=measure))
    assert matches.stats.scratch_bytes > 0


def test_spilling_preserves_the_results_of_low_recall_tables(tmp_path):
    assert_spilling_preserves_results(SETS, tmp_path, threshold=0.7, tables=3, key_length=6)


@pytest.mark.usefixtures("force_vector_method")
@pytest.mark.parametrize("case", ["euclidean", "hamming", "sparse"])
def test_spilling_preserves_the_results_for_vectors(case, tmp_path, monkeypatch):
    monkeypatch.setattr(verification, "TYPICAL_LAZY_CANDIDATES", 4)
    measure = "cosine" if case == "sparse" else case
    matrix, threshold = geometry.make_clustered_points(measure, 700)
    data = sparse.csr_array(matrix) if case == "sparse" else matrix
    assert_spilling_preserves_results(data, tmp_path, measure=measure, threshold=threshold)


def test_a_join_spills_its_pairs_and_raises_below_the_required_memory(tmp_path, monkeypatch):
    points = np.arange(300)[:, None]
    options = {"measure": "manhattan", "threshold": 300, "work_dir": tmp_path}
    pairs = nk.join(points, memory="4MB", **options)
    assert list_result_rows(pairs) == list_result_rows(nk.join(points, **options))
    assert pairs.stats.scratch_bytes > 0
    monkeypatch.setattr("nearkin.runtime.memory_budget.MIN_MEMORY_BYTES", 1)
    for data in (points, np.zeros((10**6, 8), np.uint8)):
        with pytest.raises(nk.OptionError, match=r"needs at least .* GB of memory"):
            nk.join(data, memory="1MB", **options)


def count_open_descriptors():
    gc.collect()  # Unreachable objects, also those of other tests, can hold file descriptors.
    return len(list(Path("/proc/self/fd").iterdir()))


@requires_arena
def test_numpy_allocates_from_the_arena_and_releases_its_resources(tmp_path):
    initial_descriptor_count = count_open_descriptors()
    scratch_arena = arena.Arena(tmp_path, heap_limit=1 << 20)
    scratch_arena.install()
    small_array = np.arange(100)
    large_array = np.arange(10**6)
    zeroed_array = np.zeros(10**6)
    reallocated_array = np.fromiter(range(10**5), np.int64)
    scratch_arena.uninstall()
    scratch_arena.unmap_pages()
    assert small_array.sum() == 4950
    assert large_array.sum() == 499_999_500_000
    assert not zeroed_array.any()
    assert reallocated_array.sum() == 4_999_950_000
    assert 16e6 < scratch_arena.disk_bytes < 18e6
    del large_array, zeroed_array, reallocated_array
    assert scratch_arena.disk_bytes < 1e5
    del scratch_arena
    assert small_array.sum() == 4950
    del small_array
    assert count_open_descriptors() == initial_descriptor_count


@pytest.fixture
def expected_outputs(tmp_path, monkeypatch):
    """Write in.jsonl to a new working directory, and return the outputs of an uninterrupted run in memory."""
    monkeypatch.chdir(tmp_path)
    rows = (
        {"id": f"r{row}", "text": make_sentence(tokens), "side": row % 2, "rank": row * 31 % 97}
        for row, tokens in enumerate(SETS)
    )
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert run(COMMAND.split()) == 0
    return read_and_delete_outputs()


def read_and_delete_outputs():
    contents = [path.read_bytes() for path in OUTPUT_PATHS]
    for path in OUTPUT_PATHS:
        path.unlink()
    return contents


def list_resumed_stages(caplog):
    return [stage for stage in STAGES if f"Resuming with the {stage}" in caplog.text]


def run_until_killed(stage, command=SPILLING_COMMAND):
    """Run `command` in a subprocess that kills itself at `stage`."""
    process = subprocess.run([sys.executable, "-c", KILL_SCRIPT, stage, *command.split()])
    assert process.returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("stage", "checkpoint_count"), [("records", 0), ("distinct rows", 1), ("buckets", 2), ("Writing", 3)]
)
def test_a_killed_run_resumes_from_its_checkpoints(expected_outputs, stage, checkpoint_count, caplog):
    run_until_killed(stage)
    assert not Path("kept.jsonl").exists()
    assert not Path("removed.csv").exists()
    assert run([*SPILLING_COMMAND.split(), "--threads", "1"]) == 0
    assert read_and_delete_outputs() == expected_outputs
    assert list_resumed_stages(caplog) == STAGES[:checkpoint_count]
    assert list(Path("work").iterdir()) == []


@pytest.mark.usefixtures("expected_outputs")
def test_checkpoints_of_different_input_or_options_are_not_loaded(caplog):
    run_until_killed("Writing")
    for extra_option in ("--threshold 0.5", "--seed 1", "--shingle words:2", "--column id", "--bad-rows bad.csv"):
        assert run([*SPILLING_COMMAND.split(), *extra_option.split()]) == 0
    for original, replacement in (("max:", "min:"), ("--within side", "")):
        assert run(SPILLING_COMMAND.replace(original, replacement).split()) == 0
    input_path = Path("in.jsonl")
    original_stat = input_path.stat()
    input_path.write_bytes(input_path.read_bytes().replace(b"w1", b"w2"))
    os.utime(input_path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert run(SPILLING_COMMAND.split()) == 0
    assert list_resumed_stages(caplog) == []


def test_a_truncated_checkpoint_is_recomputed(expected_outputs):
    run_until_killed("Writing")
    for path in Path("work").glob("*/*.array"):
        os.truncate(path, path.stat().st_size // 2)
    assert run(SPILLING_COMMAND.split()) == 0
    assert read_and_delete_outputs() == expected_outputs


def inject_disk_full_error(method, successful_call_count):
    """Return a wrapper of `method` that raises ENOSPC after `successful_call_count` calls."""
    remaining_calls = iter(range(successful_call_count))

    def call_or_raise(*args):
        if next(remaining_calls, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return method(*args)

    return call_or_raise


@pytest.mark.parametrize(
    ("patched_class", "method_name"),
    [(SpillableBuffer, "spill"), (SpillableBuffer, "append"), (CheckpointDirectory, "_write_array")],
)
def test_a_full_disk_at_any_write_is_reported_and_a_retry_succeeds(
    expected_outputs, patched_class, method_name, monkeypatch, capsys
):
    method = getattr(patched_class, method_name)
    failure_count = 0
    for successful_call_count in (0, 1, 2, 4, 6, 9, 14, 10**6):
        with monkeypatch.context() as patch:
            patch.setattr(patched_class, method_name, inject_disk_full_error(method, successful_call_count))
            exit_code = run(SPILLING_COMMAND.split())
        if exit_code != 0:
            failure_count += 1
            assert "scratch files do not fit in work" in capsys.readouterr().err
            assert not Path("kept.jsonl").exists()
            assert run(SPILLING_COMMAND.split()) == 0
        assert read_and_delete_outputs() == expected_outputs
        assert list(Path("work").iterdir()) == []
    assert failure_count >= 4


@requires_arena
@pytest.mark.parametrize(("capacity_bytes", "must_fail"), [(1 << 16, True), (1 << 22, False), (1 << 24, False)])
def test_a_full_arena_is_reported_and_a_retry_succeeds(
    expected_outputs, capacity_bytes, must_fail, monkeypatch, capsys
):
    with monkeypatch.context() as patch:
        patch.setattr(arena, "CAPACITY_BYTES", capacity_bytes)
        exit_code = run(SPILLING_COMMAND.split())
    if must_fail:
        assert exit_code != 0
    if exit_code != 0:
        assert "scratch files do not fit" in capsys.readouterr().err
    assert run(SPILLING_COMMAND.split()) == 0
    assert read_and_delete_outputs() == expected_outputs


@pytest.mark.usefixtures("expected_outputs")
def test_a_run_directory_is_private_and_is_deleted_when_it_expires():
    run_until_killed("Writing", f"{SPILLING_COMMAND} --seed 5")
    (abandoned_directory,) = Path("work").iterdir()
    unrelated_directory = Path("work/unrelated")
    unrelated_directory.mkdir()
    assert abandoned_directory.stat().st_mode & GROUP_AND_OTHER_PERMISSIONS == 0
    assert run(SPILLING_COMMAND.split()) == 0
    assert abandoned_directory.exists()
    for directory in (abandoned_directory, unrelated_directory):
        os.utime(directory, (0, 0))
    assert run(SPILLING_COMMAND.split()) == 0
    assert list(Path("work").iterdir()) == [unrelated_directory]


@pytest.mark.parametrize(
    ("cgroup_listing", "limit_files", "expected_limits"),
    [
        ("0::/a/b\n", {"a/b/memory.max": "max\n", "a/memory.max": "700\n", "memory.max": "900"}, [700, 900]),
        (
            "2:cpu:/c\n4:memory:/c\n",
            {"memory/memory.limit_in_bytes": "500\n", "memory/d/memory.limit_in_bytes": "1"},
            [500],
        ),
    ],
)
def test_cgroup_memory_limits_are_read(tmp_path, cgroup_listing, limit_files, expected_limits):
    for name, content in (limit_files | {"listing": cgroup_listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert list(memory.read_cgroup_limits(tmp_path / "listing", tmp_path)) == expected_limits


@pytest.mark.parametrize(
    ("memory_option", "expected_bytes"), [("2GB", 2 * 10**9), ("1.5 gib", 3 << 29), ("512M", 512 * 10**6), (7, 7)]
)
def test_the_memory_option_is_parsed_to_bytes(memory_option, expected_bytes):
    assert nk.Options(memory=memory_option).memory_bytes == expected_bytes
