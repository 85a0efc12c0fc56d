"""Queries against one snapshot of token vectors: an exact search of each segment's inverted index."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nearkin.backends.inverted.backend import InvertedPhysicalPlan
from nearkin.backends.inverted.search import RangedQueries, SearchableTokenVectors, SearchParameters
from nearkin.errors import OptionError
from nearkin.kernels.common.buckets import END_OF_LIST
from nearkin.kernels.common.verification import Matches
from nearkin.kernels.index.lookup import COLLECT_EARLIEST
from nearkin.metrics import Measure
from nearkin.pipeline.match_collector import MatchCollector
from nearkin.pipeline.top_k import ANY_OVERLAP, select_best_matches, sort_by_query
from nearkin.pipeline.verification import NO_LABELS
from nearkin.pipeline.verifier import Verifier
from nearkin.records.token_vectors import SortedTokenVectors
from nearkin.runtime.engine import Engine
from nearkin.segments.search import RangeSearchResult
from nearkin.segments.segment import Segment, verify_segment
from nearkin.segments.snapshot import Snapshot
from nearkin.types import Array

if TYPE_CHECKING:
    from nearkin.backends.inverted.index_schema import InvertedIndexSchema


@dataclass(frozen=True)
class InvertedSearcher:
    """The `Searcher` of an index of token vectors. It is exact, so it ignores `recall` and `keys`.

    Attributes:
        snapshot: The rows to search.
        schema: The schema of `snapshot`.
    """

    snapshot: Snapshot
    schema: InvertedIndexSchema

    def range_search(
        self,
        records: SortedTokenVectors,
        threshold: float,
        recall: float,
        engine: Engine,
        keys: Array | None = None,
        **rules: int,
    ) -> RangeSearchResult:
        """Search for the matches of `records` at `threshold`. `rules` are `ProbeParameters` fields.

        Returns:
            The matches, with the counters of a scan: every row counts as read.

        Raises:
            OptionError: `rules` has a budget.
        """
        if "budget" in rules:
            raise OptionError(f"This {records.measure} index is searched exactly, so it takes no budget.")
        first_k = 1 if rules.get("collect_mode") == COLLECT_EARLIEST else END_OF_LIST
        matches = self._search_segments(records, SearchParameters(threshold, first_k), engine)
        return RangeSearchResult.from_scan(sort_by_query(matches), records, len(self.snapshot))

    def knn_search(
        self, records: SortedTokenVectors, k: int, threshold: float | None, recall: float, engine: Engine
    ) -> Matches:
        """Return the `k` best matches of each of `records`, by query and then best first."""
        matches = self._search_segments(records, SearchParameters(threshold or ANY_OVERLAP, top_k=k), engine)
        return select_best_matches(matches, k)

    def create_verifier(self, records: SortedTokenVectors, keys: Array | None, engine: Engine) -> Verifier:
        """Return a verifier of the pairs among `records`, which are not in the index."""
        return InvertedPhysicalPlan(self.schema.plan, None).create_verifier(records, NO_LABELS, engine)

    def _search_segments(self, vectors: SortedTokenVectors, parameters: SearchParameters, engine: Engine) -> Matches:
        """Return the matches of the queries `vectors`. The limits in `parameters` apply to each segment separately."""
        row_starts = np.zeros(len(vectors), np.int64)
        counters = np.zeros(2, np.int64)
        collector = MatchCollector(is_unbounded=parameters.first_k == END_OF_LIST and not parameters.top_k)
        for segment, segment_offset in zip(self.snapshot.segments, self.snapshot.segment_offsets, strict=False):
            queries = RangedQueries(vectors, row_starts, row_starts + segment.row_count)
            searchable = _get_searchable_view(segment, vectors.measure, engine)
            for matches in searchable.search(queries, parameters, engine, counters, segment.tombstones):
                collector.add_matches(matches._replace(neighbors=matches.neighbors + segment_offset))
        return collector.concatenate_matches()


def _get_searchable_view(segment: Segment, measure: Measure, engine: Engine) -> SearchableTokenVectors:
    """Return the rows of `segment` with their inverted index, which is built on first use and then cached."""
    if "inverted_index" not in segment.views:
        verify_segment(segment)
        offsets = segment.sections.token_offsets.view(np.int64)
        sizes = np.diff(offsets).astype(np.int32)
        vectors = SortedTokenVectors(segment.sections.tokens, offsets[:-1].copy(), sizes, measure)
        segment.views["inverted_index"] = SearchableTokenVectors(vectors, engine)
    searchable: SearchableTokenVectors = segment.views["inverted_index"]
    return searchable
