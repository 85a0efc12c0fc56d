"""Local verifiers over explicit lists of pairs."""

import numpy as np

from nearkin.pipeline.buckets import Buckets, BucketTable, build_buckets
from nearkin.pipeline.prefilter import NO_FILTER
from nearkin.pipeline.verification import CandidateVerifier
from nearkin.records.vectors import make_placeholder_records
from nearkin.runtime.local_engine import LocalEngine
from nearkin.types import Array


def create_pair_buckets(rows: Array, neighbors: Array, record_count: int) -> Buckets:
    """Return a bucket for each pair (`rows[i]`, `neighbors[i]`) among `record_count` records."""
    keys = np.arange(len(rows)) << 32
    table = BucketTable(lambda: np.r_[keys | rows, keys | neighbors].view(np.uint64))
    return build_buckets([table], record_count, None, LocalEngine(1))


def create_edge_verifier(rows: Array, neighbors: Array, record_count: int) -> CandidateVerifier:
    """Return a verifier whose matches are exactly the pairs (`rows[i]`, `neighbors[i]`). It scores nothing."""
    buckets = create_pair_buckets(rows, neighbors, record_count)
    return CandidateVerifier(make_placeholder_records(record_count), 0, NO_FILTER, buckets, LocalEngine(1))
