"""Computing the keys of MinHash tables in parallel."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nearkin.backends.minhash.sketches import create_prefilter
from nearkin.kernels.minhash.parity_sketches import ParitySketches
from nearkin.pipeline.buckets import BucketTable, pack_table_entries
from nearkin.pipeline.plan import Plan
from nearkin.records.ragged_array import CHUNK_WORDS
from nearkin.records.random import SeedLabel
from nearkin.records.set_hashes import MinHashFunctions
from nearkin.records.sets import TokenSets
from nearkin.runtime.engine import Engine
from nearkin.types import Array

TABLES_PER_PASS = 32  # bounds memory: the keys of one pass are stored, and signatures are not
FULL_CHUNK_KEY_LENGTH = 4  # with longer keys, a task takes proportionally fewer than CHUNK_WORDS tokens


def compute_keys_in_chunks(
    compute_keys: Callable[[TokenSets], Array],
    table_count: int,
    sets: TokenSets,
    chunks: list[slice],
    engine: Engine,
    advance: Callable[[float], None],
) -> Array:
    """Apply `compute_keys` to each of the `chunks` of `sets` in parallel.

    Args:
        compute_keys: Returns the keys of some sets, with a row for each table.
        table_count: The number of tables.
        sets: The sets to hash.
        chunks: The slices of `sets`, one for each task.
        engine: Runs the tasks.
        advance: Reports progress, counted in keys.

    Returns:
        The keys of all the sets, with a row for each table.
    """
    keys = np.empty((table_count, len(sets)), np.uint32)
    set_chunks = (sets[chunk] for chunk in chunks)
    for chunk, chunk_keys in zip(chunks, engine.map(compute_keys, set_chunks), strict=True):
        keys[:, chunk] = chunk_keys
        advance(chunk_keys.size)
    return keys


def create_minhash_tables(
    sets: TokenSets, plan: Plan, sketches: ParitySketches, engine: Engine
) -> Iterator[BucketTable]:
    """Yield the hash tables of `sets` for the batch job `plan`, each with a prefilter by `sketches`."""
    advance = engine.start_progress("Hashing", plan.tables * len(sets))
    chunks = sets.split_chunks(CHUNK_WORDS * FULL_CHUNK_KEY_LENGTH // max(plan.key_length, FULL_CHUNK_KEY_LENGTH))
    prefilter = create_prefilter(sketches)
    for first_table in range(0, plan.tables, TABLES_PER_PASS):
        table_count = min(TABLES_PER_PASS, plan.tables - first_table)
        seed_label = f"{SeedLabel.MINHASH} {first_table}"
        hash_functions = MinHashFunctions.draw(table_count * plan.key_length, plan.seed, seed_label)
        compute_keys = partial(hash_functions.compute_keys, table_count=table_count)
        for table_keys in compute_keys_in_chunks(compute_keys, table_count, sets, chunks, engine, advance):
            yield BucketTable(partial(pack_table_entries, table_keys), prefilter)
