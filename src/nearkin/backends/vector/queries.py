"""Query vectors with their sketches."""

from typing import NamedTuple

from nearkin.kernels.vector.sketch_search import QuerySketches
from nearkin.records.vectors import Vectors
from nearkin.types import Array


class SketchedQueries(NamedTuple):
    """A batch of queries, ready for table lookups and sketch scans.

    Attributes:
        vectors: The queries.
        sketches: Their sketches, high-margin masks and norms.
        margins: The absolute margin of each sketch bit, by query. None for binary codes.
    """

    vectors: Vectors
    sketches: QuerySketches
    margins: Array | None

    def take(self, indices: Array) -> SketchedQueries:
        """Return the queries at `indices`."""
        margins = None if self.margins is None else self.margins[indices]
        return SketchedQueries(self.vectors[indices], take_sketches(self.sketches, indices), margins)


def take_sketches(sketches: QuerySketches, selection: Array | slice) -> QuerySketches:
    """Return the rows of `sketches` that `selection` picks: indices, a boolean mask or a slice."""
    return QuerySketches(sketches.codes[selection], sketches.masks[selection], sketches.norms[selection])
