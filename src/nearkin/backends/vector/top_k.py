"""The top-k join of vectors, through a temporary index of each label's rows."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from nearkin.backends.base import TopKQuery
from nearkin.backends.vector.index_schema import VectorIndexSchema
from nearkin.backends.vector.scan_search import SnapshotScanner
from nearkin.backends.vector.sketcher import estimate_affine_transform
from nearkin.kernels.common.verification import Matches
from nearkin.options import Options
from nearkin.records.vectors import Vectors
from nearkin.runtime.engine import Engine
from nearkin.segments.batch import EncodedBatch, NewRows
from nearkin.segments.ids import Ids
from nearkin.segments.search import Workspace
from nearkin.segments.segment import HashedRows
from nearkin.segments.snapshot import Snapshot


def search_nearest(query: TopKQuery, options: Options, engine: Engine) -> Iterator[Matches]:
    """Yield the matches for `query`, one label at a time. Queries with equal labels must be adjacent."""
    records = cast(Vectors, query.records)
    queries = cast(Vectors, query.queries)
    workspace = Workspace()
    searchable = np.flatnonzero(query.starts < query.stops)
    if not len(searchable):
        return
    label_starts = np.flatnonzero(np.diff(query.starts[searchable])) + 1
    for indices in np.split(searchable, label_starts):
        start = int(query.starts[indices[0]])
        stop = int(query.stops[indices[0]])
        k = min(query.k, stop - start)
        snapshot = _build_snapshot(records[start:stop], options, k, len(indices), engine)
        searcher = snapshot.schema.create_searcher(snapshot, workspace)
        matches = searcher.knn_search(queries[indices], k, options.threshold, options.recall, engine)
        yield Matches(indices[matches.rows], start + matches.neighbors, matches.scores)


def _build_snapshot(records: Vectors, options: Options, k: int, query_count: int, engine: Engine) -> Snapshot:
    """Index `records`, with sketches and tables only if `query_count` queries for `k` neighbours would use them."""
    unfitted_schema = VectorIndexSchema(
        options, records.schema, estimate_affine_transform(records, options.seed).center
    )
    scanner = SnapshotScanner(
        Snapshot(unfitted_schema),
        unfitted_schema,
        k,
        is_earliest=False,
        false_negative_rate=1 - options.recall,
        query_count=query_count,
    )
    needs_sketches = scanner.is_bit_slicing_cheaper(len(records), records.total_words)
    stored_records = records if needs_sketches else records.copy_packed(engine.run)
    batch = EncodedBatch(stored_records, False, np.empty(0), options, unfitted_schema.backend_name)
    new_rows = NewRows(batch, Ids.from_range(0, len(records)), 0)
    if needs_sketches:
        return Snapshot(VectorIndexSchema.from_options(options)).append_rows(new_rows, engine)
    return Snapshot(unfitted_schema).with_rows(new_rows, HashedRows.from_row_count(len(records)), engine)
