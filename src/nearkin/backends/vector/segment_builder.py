"""Appending vectors or codes to a snapshot, and rehashing the stored rows when the schema must be refitted."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from nearkin.backends.vector.segment_views import get_segment_vectors
from nearkin.records.vectors import Vectors, VectorSchema, concatenate_vectors
from nearkin.runtime.engine import Engine
from nearkin.segments.batch import EncodedBatch, NewRows
from nearkin.segments.ids import Ids
from nearkin.segments.merging import merge_segments
from nearkin.segments.segment import HashedRows, verify_segment
from nearkin.segments.snapshot import Snapshot

if TYPE_CHECKING:
    from nearkin.backends.vector.index_schema import VectorIndexSchema


def append_vectors(schema: VectorIndexSchema, snapshot: Snapshot, new_rows: NewRows, engine: Engine) -> Snapshot:
    """Return `snapshot`, which has `schema`, with a segment that holds `new_rows`."""
    vectors = cast(Vectors, new_rows.batch.records)
    vector_schema = _select_vector_schema(schema.row_schema, vectors)
    if schema.needs_refit(vector_schema, len(snapshot) + len(vectors)):
        # Refit to the stored and the new rows together, and replace every segment.
        if snapshot.segments:
            stored = read_live_rows(schema, snapshot)
            digests = np.broadcast_to(np.uint64(new_rows.batch_digests), len(vectors))
            ids = Ids(new_rows.ids.id_type, np.r_[stored.ids.values, new_rows.ids.values])
            new_rows = NewRows(new_rows.batch, ids, np.r_[stored.batch_digests, digests])
            vectors = concatenate_vectors([cast(Vectors, stored.batch.records), vectors], vector_schema)
        schema = schema.fit(vectors.cast_to(vector_schema))
        snapshot = replace(snapshot, schema=schema, segments=())
    vectors = vectors.cast_to(vector_schema).copy_packed(engine.run)  # the caller's array may change
    keys, sketches = schema.hash_vectors(vectors, engine)
    hashed_rows = HashedRows(keys, sketches.reshape(-1), np.arange(len(vectors)) * sketches.shape[1])
    batch = replace(new_rows.batch, records=vectors)
    return snapshot.with_rows(new_rows._replace(batch=batch), hashed_rows, engine)


def read_live_rows(schema: VectorIndexSchema, snapshot: Snapshot) -> NewRows:
    """Return the rows of `snapshot`, which has `schema`, without those that were removed."""
    for segment in snapshot.segments:  # Otherwise corrupt data would get a valid checksum.
        verify_segment(segment)
    segment = merge_segments(snapshot.segments)
    vectors = get_segment_vectors(segment, schema.row_schema)
    batch = EncodedBatch(vectors, False, vectors.sizes[:0], schema.options, schema.backend_name)
    return NewRows(batch, snapshot.get_live_ids(), segment.sections.batch_digests)


def _select_vector_schema(current_schema: VectorSchema, vectors: Vectors) -> VectorSchema:
    """Return `current_schema` if its element type represents `vectors` exactly, and otherwise a promoted schema."""
    promoted_schema = current_schema.promote_with(vectors.schema)
    if promoted_schema == current_schema or not current_schema.dimensions:
        return promoted_schema
    with np.errstate(all="ignore"):
        matrix = vectors.matrix
        is_lossless = np.array_equal(matrix.astype(current_schema.element_type), matrix)
    return current_schema if is_lossless else promoted_schema
