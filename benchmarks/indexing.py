"""Measure one tool's in-memory index, in a separate process, and print the metrics as JSON.

python benchmarks/indexing.py nearkin|rensa|datasketch CORPUS
"""

import gc
import itertools
import json
import sys
import time

import psutil
import pyarrow.parquet as pq
from peers import HASH_COUNT, SEED, THRESHOLD, extract_shingles, sketch_file, sketch_with_datasketch, sketch_with_rensa

FIRST_PHASE_ROWS = 10_000


class NearkinAdapter:
    """nearkin's `Index`, with its kernels loaded."""

    def __init__(self) -> None:
        import nearkin

        nearkin.Index().add(["loads the compiled code", "before the clock starts"])
        self.index = nearkin.Index(threshold=THRESHOLD)
        self.query_text = self.index.query

    def add_file(self, path: str) -> None:
        """Insert every text of the Parquet file at `path`."""
        self.index.add(pq.read_table(path, columns=["text"])["text"])

    def add_text(self, key: int, text: str) -> None:
        """Insert `text` under `key`."""
        self.index.add([text], ids=[key])


class RensaAdapter:
    """rensa's LSH index, with 16 bands."""

    def __init__(self) -> None:
        from rensa import RMinHash, RMinHashLSH

        self.index = RMinHashLSH(THRESHOLD, HASH_COUNT, 16)
        self.sketch_class = RMinHash

    def compute_sketch(self, text: str):
        """Return the MinHash sketch of `text`."""
        sketch = self.sketch_class(HASH_COUNT, SEED)
        sketch.update(extract_shingles(text))
        return sketch

    def add_file(self, path: str) -> None:
        """Insert every text of the Parquet file at `path`."""
        self.index.insert_many(list(itertools.chain.from_iterable(sketch_file(sketch_with_rensa, path))))

    def add_text(self, key: int, text: str) -> None:
        """Insert `text` under `key`."""
        self.index.insert(key, self.compute_sketch(text))

    def query_text(self, text: str):
        """Return the keys of the candidates for `text`."""
        return self.index.query(self.compute_sketch(text))


class DatasketchAdapter(RensaAdapter):
    """datasketch's LSH index."""

    def __init__(self) -> None:
        from datasketch import MinHash, MinHashLSH

        self.index = MinHashLSH(THRESHOLD, HASH_COUNT)
        self.empty_sketch = MinHash(HASH_COUNT)

    def compute_sketch(self, text: str):
        """Return the MinHash sketch of `text`."""
        sketch = self.empty_sketch.copy()
        sketch.update_batch(list(map(str.encode, extract_shingles(text))))
        return sketch

    def add_file(self, path: str) -> None:
        """Insert every text of the Parquet file at `path`."""
        with self.index.insertion_session() as session:
            for key, sketch in enumerate(itertools.chain.from_iterable(sketch_file(sketch_with_datasketch, path))):
                session.insert(key, sketch, check_duplication=False)


def measure_call_microseconds(function, *columns) -> float:
    """Call `function` on each row of `columns`, and return the mean microseconds per call."""
    started = time.perf_counter()
    for arguments in zip(*columns, strict=True):
        function(*arguments)
    return (time.perf_counter() - started) * 1e6 / len(columns[0])


def measure_index(adapter_class: type, path: str) -> dict[str, float]:
    """Return the insert times, query latency and bytes per row of `adapter_class` on the corpus at `path`."""
    texts = next(pq.ParquetFile(path).iter_batches(10 * FIRST_PHASE_ROWS, columns=["text"]))["text"].to_pylist()
    incremental_index = adapter_class()
    keys = range(len(texts))
    incremental_index.add_text(len(texts), texts[0])
    incremental_index.query_text(texts[0])
    initial_rss_bytes = psutil.Process().memory_info().rss
    first_add_us = measure_call_microseconds(
        incremental_index.add_text, keys[:FIRST_PHASE_ROWS], texts[:FIRST_PHASE_ROWS]
    )
    later_add_us = measure_call_microseconds(
        incremental_index.add_text, keys[FIRST_PHASE_ROWS:], texts[FIRST_PHASE_ROWS:]
    )
    row_bytes = (psutil.Process().memory_info().rss - initial_rss_bytes) / len(texts)
    del incremental_index

    adapter = adapter_class()
    started = time.perf_counter()
    adapter.add_file(path)
    bulk_seconds = time.perf_counter() - started
    gc.freeze()  # excludes garbage collection of a peer's objects from its query time
    query_us = min(measure_call_microseconds(adapter.query_text, texts[start::10]) for start in range(3))
    metrics = {
        "bulk": bulk_seconds,
        "query": query_us,
        "first": first_add_us,
        "later": later_add_us,
        "table_bytes": row_bytes,
    }
    if adapter_class is NearkinAdapter:
        metrics |= {name: adapter.index.info()[name] / len(adapter.index) for name in ("table_bytes", "record_bytes")}
    return metrics


if __name__ == "__main__":
    adapter_classes = {"nearkin": NearkinAdapter, "rensa": RensaAdapter, "datasketch": DatasketchAdapter}
    print(json.dumps(measure_index(adapter_classes[sys.argv[1]], sys.argv[2])))
