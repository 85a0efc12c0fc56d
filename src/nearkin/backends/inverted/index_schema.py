"""The schema of an index of token vectors. Its search is exact, so it has TF-IDF weights but no hash tables."""

import functools
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np

from nearkin.backends.inverted.encoder import TokenVectorEncoder
from nearkin.backends.inverted.plan import create_exact_plan
from nearkin.backends.inverted.searcher import InvertedSearcher
from nearkin.errors import DamagedIndexError, DataTypeError
from nearkin.options import Options
from nearkin.pipeline.encode import Encoder
from nearkin.pipeline.plan import Plan
from nearkin.records.frequencies import DocumentFrequencies
from nearkin.runtime.engine import Engine
from nearkin.segments.batch import EncodedBatch, NewRows
from nearkin.segments.schema import IndexSchema
from nearkin.segments.search import Workspace
from nearkin.segments.segment import HashedRows
from nearkin.segments.snapshot import Snapshot
from nearkin.segments.stored_file import StoredFile, map_file, verify_checksum

# A weights file holds `DocumentFrequencies.serialized_arrays`: the row count, the tokens, and then their counts.
HEADER_BYTES = 8
TOKEN_BYTES = 8
COUNT_BYTES = 4


@dataclass(frozen=True, eq=False)
class InvertedIndexSchema(IndexSchema):
    """The options and the TF-IDF weights of an index of token vectors.

    Attributes:
        options: The options of the index.
        frequencies: The source of the TF-IDF weights, if the rows have them.
        file: The file that holds `frequencies`, once they are stored.
    """

    backend_name = "inverted"
    scans_in_parallel = False

    options: Options
    frequencies: DocumentFrequencies | None = None
    file: StoredFile | None = None

    @property
    @override
    def table_count(self) -> int:
        return 0

    @property
    @override
    def token_frequencies(self) -> DocumentFrequencies | None:
        return self.frequencies

    @property
    @override
    def weights_file(self) -> StoredFile | None:
        return self.file

    @override
    def to_manifest(self) -> dict[str, Any]:
        weights_file = None if self.file is None else self.file.to_manifest()
        return {"hashing": {"weights": _get_digest(self.frequencies)}, "weights_file": weights_file}

    @override
    def create_encoder(self, engine: Engine) -> Encoder:
        encoder = TokenVectorEncoder(self.options, engine)
        encoder.frequencies = self.frequencies
        return encoder

    @override
    def validate_batch(self, batch: EncodedBatch) -> None:
        super().validate_batch(batch)
        if batch.records.sizes.any() and _get_digest(batch.frequencies) != _get_digest(self.frequencies):
            raise DataTypeError("data and the index have different TF-IDF weights, or only one of them has any.")

    @override
    def build_segment(self, snapshot: Snapshot, new_rows: NewRows, engine: Engine) -> Snapshot:
        return snapshot.with_rows(new_rows, HashedRows.from_row_count(len(new_rows.batch)), engine)

    @override
    def create_searcher(self, snapshot: Snapshot, workspace: Workspace) -> InvertedSearcher:
        return InvertedSearcher(snapshot, self)

    @override
    def with_weights_file(self, file: StoredFile) -> InvertedIndexSchema:
        if self.frequencies is not None:
            return replace(self, file=file)
        return replace(self, frequencies=_read_frequencies(file), file=file)

    @functools.cached_property
    @override
    def plan(self) -> Plan:
        return create_exact_plan(self.options, self.options.required_threshold)


def _read_frequencies(file: StoredFile) -> DocumentFrequencies:
    """Read the weights file `file`. Raise DamagedIndexError if its checksum or size is invalid."""
    content = map_file(file)
    verify_checksum(file, content)
    token_count, extra_bytes = divmod(len(content) - HEADER_BYTES, TOKEN_BYTES + COUNT_BYTES)
    if extra_bytes or token_count < 0:
        raise DamagedIndexError(f"{file.path} has {len(content):,} bytes, which is invalid for a weights file")
    counts_offset = HEADER_BYTES + TOKEN_BYTES * token_count
    row_count = int(content[:HEADER_BYTES].view(np.uint64)[0])
    tokens = content[HEADER_BYTES:counts_offset].view(np.uint64)
    counts = content[counts_offset:].view(np.uint32)
    return DocumentFrequencies.from_counts(tokens.copy(), counts.copy(), row_count)


def _get_digest(frequencies: DocumentFrequencies | None) -> str | None:
    """Return the digest of `frequencies`, or None if there are none."""
    return None if frequencies is None else frequencies.digest
