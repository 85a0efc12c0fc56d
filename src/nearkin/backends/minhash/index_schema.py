"""The schema of a MinHash index: a table shape that suits any number of rows, and the hash functions of its keys.

A key concatenates bits from each of its hashes, first hash highest. A query below the index's threshold compares only
a prefix of each key, which is a shorter key of the same table.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, cast, override

import numpy as np

import nearkin.theory as theory
from nearkin.backends.minhash.planner import get_min_filter_bits
from nearkin.backends.minhash.searcher import MinHashSearcher
from nearkin.backends.minhash.single_text import MinHashSingleTextPath
from nearkin.backends.minhash.sketches import compute_parity_sketches
from nearkin.backends.minhash.tables import compute_keys_in_chunks
from nearkin.errors import OptionError
from nearkin.kernels.minhash.parity_sketches import (
    compute_sketch_block,
    compute_sketch_density,
    compute_sketch_width,
    get_block_starts,
)
from nearkin.kernels.minhash.signatures import FUNCTIONS_PER_GROUP, MinHashParameters, compute_ordered_keys
from nearkin.options import Options
from nearkin.pipeline.encode import Encoder, TokenEncoder
from nearkin.pipeline.plan import Plan
from nearkin.records.ragged_array import CHUNK_WORDS
from nearkin.records.set_hashes import MinHashFunctions
from nearkin.records.sets import TokenSets
from nearkin.runtime.engine import Engine
from nearkin.segments.batch import EncodedBatch, NewRows
from nearkin.segments.schema import IndexSchema, SingleTextPath
from nearkin.segments.search import KEY_BITS, Workspace
from nearkin.segments.segment import HashedRows
from nearkin.segments.snapshot import Snapshot
from nearkin.types import Array

MAX_INDEX_KEY_LENGTH = 8  # when nearkin chooses it
MAX_EXPLICIT_KEY_LENGTH = 16  # when the user sets `key_length`
FALLBACK_KEY_LENGTH = 2  # when no shape reaches the recall
MIN_INDEX_TABLES = 24  # spare tables serve queries at thresholds below the index's
MAX_INDEX_TABLES = 64
SHAPING_RECALL = 0.99  # sizes the tables of an index with recall 1, which scans, for a `search` at a lower recall
HASH_BITS_EXPONENT = 0.65  # below 1, so that the first hashes, which a shortened key keeps, get more of its bits
MIN_STORED_FILTER_BITS = 0.5
MAX_STORED_FILTER_BITS = 64
HASH_CHUNK_TOKENS = CHUNK_WORDS // 4


@dataclass(frozen=True, eq=False)
class MinHashIndexSchema(IndexSchema):
    """The schema of an index of sets under Jaccard similarity.

    Attributes:
        options: The index's options.
        tables: The number of hash tables.
        hash_bits: The number of bits that a key takes from each of its hashes. They sum to KEY_BITS.
        filter_bits: The minimum width of the parity sketches, in bits per token.
        hash_functions: One function for each hash of each table's key.
    """

    backend_name = "minhash"

    options: Options
    tables: int
    hash_bits: Array
    filter_bits: float
    hash_functions: MinHashFunctions

    @classmethod
    def from_options(cls, options: Options) -> MinHashIndexSchema:
        """Create the schema of a new index with `options`. Raise OptionError if `key_length` is too large."""
        table_count, key_length = _choose_table_shape(options)
        if key_length > MAX_EXPLICIT_KEY_LENGTH:
            raise OptionError(f"An index's key_length may be at most {MAX_EXPLICIT_KEY_LENGTH}.")
        bit_offsets = np.round(KEY_BITS * np.linspace(0, 1, key_length + 1) ** HASH_BITS_EXPONENT)
        return cls(
            options=options,
            tables=table_count,
            hash_bits=np.diff(bit_offsets).astype(np.uint64),
            filter_bits=get_min_filter_bits(options.required_threshold),
            hash_functions=MinHashFunctions.draw(table_count * key_length, options.seed),
        )

    @classmethod
    def from_manifest(cls, options: Options, fields: dict[str, Any]) -> MinHashIndexSchema:
        """Read the manifest's `hashing` object, `fields`. Raise ValueError if it is inconsistent."""
        table_count = fields["tables"]
        hash_bits = fields["widths"]
        group_salts = fields["groups"]
        multipliers = fields["multipliers"]
        filter_bits = fields["filter_bits"]
        function_count = table_count * len(hash_bits)
        is_consistent = (
            0 < function_count <= len(multipliers)
            and len(multipliers) == FUNCTIONS_PER_GROUP * len(group_salts)
            and sum(hash_bits) == KEY_BITS
            and MIN_STORED_FILTER_BITS <= filter_bits <= MAX_STORED_FILTER_BITS
        )
        if not is_consistent:
            raise ValueError("The hash functions do not fit the shape of the tables.")
        coefficients = MinHashParameters(
            np.uint64(fields["salt"]), np.array(group_salts, np.uint64), np.array(multipliers, np.uint32)
        )
        hash_functions = MinHashFunctions(function_count, coefficients)
        return cls(options, table_count, np.array(hash_bits, np.uint64), filter_bits, hash_functions)

    @override
    def to_manifest(self) -> dict[str, Any]:
        salt, group_salts, multipliers = self.hash_functions.coefficients
        fields = {
            "tables": self.tables,
            "widths": self.hash_bits.tolist(),
            "filter_bits": self.filter_bits,
            "salt": int(salt),
            "groups": group_salts.tolist(),
            "multipliers": multipliers.tolist(),
        }
        return {"hashing": fields}

    @functools.cached_property
    def plan(self) -> Plan:
        """The plan of a query at the index's threshold and recall."""
        threshold = self.options.required_threshold
        scan_plan = Plan(method="scan", threshold=threshold, seed=self.options.seed, filter_bits=self.filter_bits)
        key_length = self.options.key_length or self.select_key_length(threshold, self.options.recall)
        if not key_length:
            return scan_plan
        return replace(scan_plan, method="tables", tables=self.tables, key_length=key_length)

    @property
    @override
    def table_count(self) -> int:
        return self.tables

    @override
    def create_encoder(self, engine: Engine) -> Encoder:
        return TokenEncoder(self.options, engine)

    @override
    def compute_keys(self, batch: EncodedBatch, engine: Engine) -> EncodedBatch:
        if batch.keys is not None or batch.backend_name != self.backend_name:
            return batch
        return replace(batch, keys=self.hash_sets_in_parallel(cast(TokenSets, batch.records), engine))

    @override
    def build_segment(self, snapshot: Snapshot, new_rows: NewRows, engine: Engine) -> Snapshot:
        batch = new_rows.batch
        assert batch.keys is not None  # from compute_keys
        sketches, sketch_starts = self._compute_sketch_blocks(cast(TokenSets, batch.records), engine)
        return snapshot.with_rows(new_rows, HashedRows(batch.keys, sketches, sketch_starts), engine)

    @override
    def create_searcher(self, snapshot: Snapshot, workspace: Workspace) -> MinHashSearcher:
        return MinHashSearcher(snapshot, self, workspace)

    @override
    def create_single_text_path(self, options: Options, workspace: Workspace) -> SingleTextPath:
        searcher = self.create_searcher(Snapshot(self), workspace)
        probe = searcher.create_probe(self.plan.threshold, self.plan.key_length)
        return MinHashSingleTextPath(options, self, probe, workspace)

    def hash_sets(self, sets: TokenSets) -> Array:
        """Return the keys of `sets`, as a matrix with a row for each table."""
        keys = np.empty((self.tables, len(sets)), np.uint32)
        compute_ordered_keys(self.hash_functions.compute_signatures(sets), self.hash_bits, keys)
        return keys

    def hash_sets_in_parallel(self, sets: TokenSets, engine: Engine) -> Array:
        """Return `hash_sets(sets)`, computed on the threads of `engine`."""
        advance = engine.start_progress("Hashing", self.tables * len(sets))
        chunks = sets.split_chunks(HASH_CHUNK_TOKENS)
        return compute_keys_in_chunks(self.hash_sets, self.tables, sets, chunks, engine, advance)

    def select_key_length(self, threshold: float, recall: float) -> int:
        """Return the longest key length that reaches `recall` at `threshold`, or 0 if only a scan does."""
        if recall == 1:
            return 0
        # Recall falls as keys lengthen, so the number of lengths that reach it is the longest of them.
        key_lengths = range(1, len(self.hash_bits) + 1)
        return sum(theory.recall(threshold, key_length, self.tables) >= recall for key_length in key_lengths)

    def compute_min_similarity(self, key_length: int, recall: float) -> float:
        """Return the lowest similarity at which keys of `key_length` hashes reach `recall`."""
        return float((1 - (1 - recall) ** (1 / self.tables)) ** (1 / key_length))

    def count_key_bits(self, key_length: int) -> int:
        """Return the number of bits that the first `key_length` hashes take in a key."""
        return self._bit_offsets[key_length]

    @functools.cached_property
    def _bit_offsets(self) -> list[int]:
        """The cumulative sums of `hash_bits`, from 0."""
        return [0, *np.cumsum(self.hash_bits).tolist()]

    def _compute_sketch_blocks(self, sets: TokenSets, engine: Engine) -> tuple[Array, Array]:
        """Return the concatenated parity sketch blocks of `sets`, which are packed, and the offset of each block."""
        if len(sets) > 1:
            sketches = compute_parity_sketches(sets, self.plan.threshold, self.filter_bits, engine)
            return sketches.words, get_block_starts(sketches)
        # One set needs no headers and no tasks. Its block starts at 0, as its tokens do.
        width = compute_sketch_width(len(sets.tokens), compute_sketch_density(self.filter_bits))
        block = np.empty(2 * width, np.uint64)
        compute_sketch_block(sets.tokens, block)
        return block, sets.starts


def _choose_table_shape(options: Options) -> tuple[int, int]:
    """Return the table count and key length that `options` fix, or else the longest key within MAX_INDEX_TABLES."""
    if options.tables and options.key_length:
        return options.tables, options.key_length
    threshold = options.required_threshold
    recall = SHAPING_RECALL if options.recall == 1 else options.recall
    for key_length in range(MAX_INDEX_KEY_LENGTH, 0, -1):
        if theory.recall(threshold, key_length, MAX_INDEX_TABLES) >= recall:
            return max(theory.tables_for(threshold, key_length, recall), MIN_INDEX_TABLES), key_length
    return MIN_INDEX_TABLES, FALLBACK_KEY_LENGTH
