"""An index that grows to 10M rows in a directory: its recall, and the time to query and open it, at each size."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from timing import measure_best_seconds, print_header, print_row

import nearkin as nk

SET_SIZE = 18
QUERY_COUNT = 10_000


def convert_to_sets(matrix: np.ndarray) -> pa.Array:
    """Return the rows of `matrix` as an Arrow array of token lists."""
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), SET_SIZE)


def benchmark_index_scaling(work_directory: Path) -> None:
    """Print the open time, query time and recall of a stored index at each size."""
    print_header("Rows stored", "Open", "Query in a batch", "Recall at 0.8", "Recall at 0.5", "Segments")
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory(dir=work_directory) as path:
        nk.Index().save(path)
        for row_count in (10**4, 10**5, 10**6, 10**7):
            with nk.Index.open(path, writable=True) as index:
                while len(index) < row_count:
                    added_rows = rng.integers(0, 2**62, (min(row_count - len(index), 10**6), SET_SIZE))
                    ids = index.add(convert_to_sets(added_rows))
                    index.commit()
            open_seconds = measure_best_seconds(3, lambda: nk.Index.open(path))
            index = nk.Index.open(path)
            recalls = []
            query_seconds = []
            for threshold, changed_count in ((0.8, 2), (0.5, 6)):  # 16 of 20, and 12 of 24
                queries = added_rows[:QUERY_COUNT].copy()
                queries[:, :changed_count] = rng.integers(0, 2**62, (QUERY_COUNT, changed_count))
                started = time.perf_counter()
                hits = index.query(convert_to_sets(queries), threshold=threshold)
                query_seconds.append(time.perf_counter() - started)
                is_retrieved = [
                    expected_id in query_hits.ids for expected_id, query_hits in zip(ids, hits, strict=False)
                ]
                recalls.append(f"{np.mean(is_retrieved):.3f}")
            print_row(
                f"{row_count:,}",
                f"{open_seconds * 1e3:.1f} ms",
                f"{query_seconds[0] / QUERY_COUNT * 1e6:.0f} µs",
                *recalls,
                index.info()["segments"],
            )
