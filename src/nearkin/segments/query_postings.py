"""An inverted index of a block of queries, with which one read of a stored row scores it against all of them."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.common.pairs import CsrLists
from nearkin.kernels.common.sets import compute_table_capacity
from nearkin.kernels.index.scan import index_vocabulary
from nearkin.pipeline.buckets import group_indices_by_label
from nearkin.records.sets import TokenSets
from nearkin.types import Array


class QueryPostings(NamedTuple):
    """An inverted index from tokens to the queries that contain them.

    Attributes:
        vocabulary: The distinct tokens, in ascending order.
        hash_table: Maps a token to its index in `vocabulary`.
        posting_lists: For each token of `vocabulary`, the indices of the queries that contain it.
    """

    vocabulary: Array
    hash_table: Array
    posting_lists: CsrLists


def build_query_postings(queries: TokenSets) -> tuple[QueryPostings, Array]:
    """Invert `queries`, which are packed. Also return, for each posting, the index of its token in `queries.tokens`."""
    vocabulary, token_ids = np.unique(queries.tokens, return_inverse=True)
    offsets, token_indices = group_indices_by_label(token_ids, len(vocabulary))
    hash_table = np.empty(compute_table_capacity(len(vocabulary)), np.uint32)
    index_vocabulary(vocabulary, hash_table)
    query_indices = np.repeat(np.arange(len(queries)), queries.sizes)[token_indices]
    return QueryPostings(vocabulary, hash_table, CsrLists(offsets, query_indices)), token_indices
