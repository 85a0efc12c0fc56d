"""Texts in memory to 128 MinHashes each. Prints the megabytes for each CPU second, best of three.

python benchmarks/signatures.py nearkin|daft CORPUS
"""

import sys
import time

import pyarrow.parquet as pq
from peers import HASH_COUNT, compute_daft_signatures
from timing import measure_best_seconds


def hash_with_nearkin(table) -> None:
    """Compute nearkin's MinHash signatures of the texts in `table`."""
    from nearkin.families import MinHash

    MinHash().draw(HASH_COUNT).hashes(table["text"])


def hash_with_daft(table) -> None:
    """Compute Daft's MinHash signatures of the texts in `table`."""
    import daft

    compute_daft_signatures(daft.from_arrow(table))


if __name__ == "__main__":
    table = pq.read_table(sys.argv[2], columns=["text"])
    compute_signatures = {"nearkin": hash_with_nearkin, "daft": hash_with_daft}[sys.argv[1]]
    print(table.nbytes / 1e6 / measure_best_seconds(3, lambda: compute_signatures(table), time.process_time))
