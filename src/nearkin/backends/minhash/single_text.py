"""The low-latency path for one short text: the kernels of a batch, on arrays that each thread allocates once.

The kernels take a few microseconds, so allocating their arrays and checking their types would be most of the cost.
"""

import threading
from typing import TYPE_CHECKING

import numpy as np

from nearkin.backends.minhash.prefixes import compute_filter_slack
from nearkin.kernels.common.verification import Matches
from nearkin.kernels.index.lookup import ProbeParameters, probe_tables
from nearkin.kernels.jit.decorators import MonomorphicKernel
from nearkin.kernels.minhash.parity_sketches import compute_sketch_density
from nearkin.kernels.minhash.signatures import compute_ordered_keys, fill_signatures
from nearkin.kernels.text.normalization import OUTPUT_PADDING_BYTES
from nearkin.kernels.text.shingles import shingle_texts
from nearkin.options import Options, parse_shingle
from nearkin.pipeline.top_k import select_best_matches
from nearkin.records.sets import TokenSets
from nearkin.records.text import allocate_text_scratch
from nearkin.records.unicode import load_normalization_tables
from nearkin.results import Hits
from nearkin.segments.batch import EncodedBatch
from nearkin.segments.search import COUNTER_COUNT, Workspace
from nearkin.segments.snapshot import Snapshot

if TYPE_CHECKING:
    from nearkin.backends.minhash.index_schema import MinHashIndexSchema

MAX_SINGLE_TEXT_BYTES = 1 << 15
MAX_SINGLE_TEXT_MATCHES = 256
MAX_TOKENS_PER_BYTE = 2  # in character shingles, a space can follow every byte
UNSUPPORTED_TEXT = -1  # like the error codes of the shingling kernel, it is negative

_shingle_texts = MonomorphicKernel(shingle_texts)
_fill_signatures = MonomorphicKernel(fill_signatures)
_probe_tables = MonomorphicKernel(probe_tables)


class _TextHasher:
    """Shingles and hashes one text at a time, into reused arrays.

    Args:
        options: The shingling and normalization of texts.
        schema: The hash functions.

    Attributes:
        sets: The last text's tokens, as one set.
        word_counts: Its number of words, as one element.
        keys: Its key in each table, as one column.
    """

    def __init__(self, options: Options, schema: MinHashIndexSchema) -> None:
        byte_capacity = MAX_SINGLE_TEXT_BYTES + OUTPUT_PADDING_BYTES
        token_capacity = MAX_TOKENS_PER_BYTE * byte_capacity
        self.sets = TokenSets(np.empty(token_capacity, np.uint64), np.zeros(1, np.int64), np.empty(1, np.int32))
        self.word_counts = np.empty(1, np.int32)
        self.keys = np.empty((schema.tables, 1), np.uint32)

        shingle_unit, self._shingle_length = parse_shingle(options.shingle)
        self._uses_characters = shingle_unit == "chars"
        self._normalization_rules = load_normalization_tables(options.normalize)
        self._text_offsets = np.zeros(2, np.int64)
        self._text_scratch = allocate_text_scratch(byte_capacity, MAX_TOKENS_PER_BYTE)
        self._hash_bits = schema.hash_bits
        self._coefficients = schema.hash_functions.coefficients
        self._signature_scratch = schema.hash_functions.allocate_scratch(token_capacity)
        self._signatures = np.empty((1, schema.hash_functions.count), np.uint32)

    def hash_text(self, text: str) -> int:
        """Fill the public arrays from `text`. Return its token count, or a negative number if it is unsupported."""
        if len(text) > MAX_SINGLE_TEXT_BYTES:
            return UNSUPPORTED_TEXT
        content = text.encode(errors="surrogatepass")
        if len(content) > MAX_SINGLE_TEXT_BYTES:
            return UNSUPPORTED_TEXT
        self._text_offsets[1] = len(content)
        sets = self.sets
        token_count: int = _shingle_texts(
            np.frombuffer(content, np.uint8),
            self._text_offsets,
            self._normalization_rules,
            self._uses_characters,
            self._shingle_length,
            True,  # drops repeated shingles
            self._text_scratch,
            sets.values,
            sets.sizes,
            self.word_counts,
        )[0]
        if token_count >= 0:
            _fill_signatures(
                sets.values, sets.starts, sets.sizes, self._coefficients, self._signature_scratch, self._signatures
            )
            compute_ordered_keys(self._signatures, self._hash_bits, self.keys)
        return token_count


class _TableProber:
    """Looks up one hashed text at a time, into reused arrays.

    Args:
        probe: The parameters of every lookup.
        filter_bits: The width of the index's sketches, in bits per token.
        workspace: Each thread's scratch arrays.
    """

    def __init__(self, probe: ProbeParameters, filter_bits: float, workspace: Workspace) -> None:
        self._probe = probe
        self._slack = compute_filter_slack(probe.threshold)
        self._density = compute_sketch_density(filter_bits)
        self._workspace = workspace
        self._counters = np.empty((1, COUNTER_COUNT), np.int64)
        self._matches = Matches.allocate(MAX_SINGLE_TEXT_MATCHES)

    def find_hits(self, hasher: _TextHasher, token_count: int, snapshot: Snapshot) -> Hits | None:
        """Return the matches in `snapshot` of the last text of `hasher`, or None if the lookup does not finish."""
        sets = hasher.sets
        matches = self._matches
        finished_count, match_count = _probe_tables(
            snapshot.segment_table,
            sets.values,
            sets.starts,
            sets.sizes,
            hasher.keys,
            0,  # the first query
            self._probe,
            self._workspace.get_query_context(token_count, self._slack, self._density),
            self._workspace.get_visited_table(snapshot.segment_offsets[-1], 1),
            self._counters,
            matches,
        )
        if not finished_count:
            return None
        if match_count > 1:
            matches = select_best_matches(matches.take(slice(match_count)))
        ids = snapshot.get_ids(matches.neighbors[:match_count])
        total, scanned, verified = self._counters.tolist()[0]
        return Hits(ids, matches.scores[:match_count].copy(), total, scanned, scanned - verified)


class MinHashSingleTextPath(threading.local):
    """The `SingleTextPath` of a MinHash index.

    A text needs the general path if it is too long, is not valid Unicode, or has more than MAX_SINGLE_TEXT_MATCHES
    matches. Thread-local attributes are slow to read, so the per-thread arrays are held by two ordinary objects.

    Args:
        options: The shingling and normalization of texts.
        schema: The index's schema.
        probe: The parameters of a lookup at the index's threshold.
        workspace: Each thread's scratch arrays.
    """

    def __init__(
        self, options: Options, schema: MinHashIndexSchema, probe: ProbeParameters, workspace: Workspace
    ) -> None:
        self._options = options
        self._backend_name = schema.backend_name
        self._hasher = _TextHasher(options, schema)
        self._prober = _TableProber(probe, schema.filter_bits, workspace)

    def encode_text(self, text: str) -> EncodedBatch | None:
        """Encode and hash `text`, or return None if it needs the general path."""
        hasher = self._hasher
        token_count = hasher.hash_text(text)
        if token_count < 0:
            return None
        return EncodedBatch(
            records=TokenSets(hasher.sets.values[:token_count].copy(), hasher.sets.starts, hasher.sets.sizes.copy()),
            is_text=True,
            word_counts=hasher.word_counts.copy(),
            options=self._options,
            backend_name=self._backend_name,
            keys=hasher.keys.copy(),
        )

    def query_text(self, text: str, snapshot: Snapshot) -> Hits | None:
        """Return the matches of `text` in `snapshot` at the index's threshold, or None if it needs the general path."""
        hasher = self._hasher
        token_count = hasher.hash_text(text)
        if token_count < 0 or not snapshot.segments:
            return None
        return self._prober.find_hits(hasher, token_count, snapshot)
