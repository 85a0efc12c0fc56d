"""The interface between the jobs and the search algorithms.

A `Backend` is stateless. It creates a `PhysicalPlan` for a batch job, or an `IndexSchema` for an index.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from nearkin.kernels.common.verification import Matches
from nearkin.options import Options
from nearkin.pipeline.buckets import Buckets
from nearkin.pipeline.collapse import DistinctRecords, collapse_identical_rows
from nearkin.pipeline.encode import Encoder
from nearkin.pipeline.plan import Plan
from nearkin.pipeline.prefilter import NO_FILTER
from nearkin.pipeline.sampling import NO_SCALING, ScaleFactors
from nearkin.pipeline.verification import CandidateVerifier
from nearkin.pipeline.verifier import Verifier
from nearkin.records.frequencies import DocumentFrequencies
from nearkin.records.ragged_array import RaggedArray, RecordSource
from nearkin.records.vectors import view_as_codes
from nearkin.runtime.engine import Engine
from nearkin.segments.schema import IndexSchema
from nearkin.types import Array, Form


class TopKQuery(NamedTuple):
    """A request for the best matches of each query.

    Attributes:
        records: The records to search.
        queries: The queries.
        starts: For each query, the index of the first record that it may match.
        stops: For each query, the index after the last record that it may match.
        k: The maximum number of matches of one query.
    """

    records: RaggedArray
    queries: RaggedArray
    starts: Array
    stops: Array
    k: int


class TopKSearch(NamedTuple):
    """A top-k search in progress.

    Attributes:
        plan: How it searches.
        matches: Each query's matches together, best first, with internal scores.
        counters: The numbers of compared and of verified pairs. They are final once `matches` is exhausted.
    """

    plan: Plan
    matches: Iterator[Matches]
    counters: Array


@dataclass(frozen=True)
class PhysicalPlan(ABC):
    """A plan with the state that was fitted to the records in input order, so it finds the same pairs in any order.

    Attributes:
        plan: The description that users see.
        reference_count: If not None, only pairs between the first `reference_count` records and the rest are found.
    """

    plan: Plan
    reference_count: int | None

    @abstractmethod
    def create_verifier(self, records: RaggedArray, labels: Array, engine: Engine) -> Verifier:
        """Generate candidates among `records`, and return the verifier that scores them.

        Records with equal `labels` must be adjacent, both among the references and among the rest.
        """


class Backend(ABC):
    """One family of search algorithms, with its record encoding.

    Attributes:
        name: The name of its package, as `Metric.backends` lists it.
        is_distributable: Whether `create_plan` returns a `BucketPlan`.
        has_cost_model: Whether `Plan.cost` is an estimate. If it is not, a forecast times a pilot run.
        bytes_per_word: The memory that a job holds for each 64-bit word of a record.
        encode_word_cost_ns: The cost of encoding one word of a record.
    """

    name: ClassVar[str]
    is_distributable: ClassVar[bool]
    has_cost_model: ClassVar[bool]
    bytes_per_word: ClassVar[int]
    encode_word_cost_ns: ClassVar[float]

    @abstractmethod
    def supports_input(self, options: Options, form: Form) -> bool:
        """Return whether this backend should take rows of `form`, under `options` whose measure lists it."""

    @abstractmethod
    def create_encoder(self, options: Options, engine: Engine, *, with_lengths: bool = False) -> Encoder:
        """Return an encoder of users' rows. With `with_lengths`, it also records each row's length."""

    @abstractmethod
    def restore_records(self, arrays: tuple[Array, Array, Array], metadata: Any) -> RaggedArray:
        """Rebuild records from their `arrays` and `metadata` properties."""

    @abstractmethod
    def create_plan(
        self,
        records: RecordSource[Any],
        reference_count: int | None,
        labels: Array,
        options: Options,
        scale: ScaleFactors = NO_SCALING,
    ) -> PhysicalPlan:
        """Return the cheapest plan that meets the recall in `options`. `scale` is given if `records` is a sample."""

    @abstractmethod
    def create_typical_plan(self, options: Options, row_count: int, dimensions: int | None) -> Plan:
        """Return the plan for `row_count` typical records, of `dimensions` dimensions if they are vectors or codes."""

    @abstractmethod
    def search_top_k(self, query: TopKQuery, options: Options, engine: Engine) -> TopKSearch | None:
        """Start the search for `query`. Return None if this backend can only rank the pairs of a threshold join."""

    @abstractmethod
    def create_index_schema(self, options: Options, frequencies: DocumentFrequencies | None = None) -> IndexSchema:
        """Return the schema of an empty index. `frequencies` fixes its TF-IDF weights, if it has any."""

    @abstractmethod
    def from_manifest(self, options: Options, fields: dict[str, Any]) -> IndexSchema:
        """Reverse `IndexSchema.to_manifest`. Raise ValueError or KeyError if `fields` is invalid."""

    def apply_labels(self, records: RaggedArray, labels: Array, engine: Engine) -> Array:
        """Restrict matches to `records` with equal `labels`. Return the labels that later stages must still check."""
        return labels

    def create_unfiltered_verifier(
        self, records: RaggedArray, threshold: float, buckets: Buckets, engine: Engine
    ) -> CandidateVerifier:
        """Return a verifier that scores the pairs in `buckets` without computing sketches."""
        return CandidateVerifier(records, threshold, NO_FILTER, buckets, engine)

    def create_equality_verifier(
        self, records: RaggedArray, labels: Array, buckets: Buckets, engine: Engine
    ) -> CandidateVerifier:
        """Return a verifier for which two of `records` match if they are identical and have equal `labels`."""
        return CandidateVerifier(view_as_codes(records), 0.0, NO_FILTER, buckets, engine, labels)

    def collapse_duplicates(self, records: RaggedArray, labels: Array, engine: Engine) -> DistinctRecords:
        """Return the distinct records among `records`. Rows with different `labels` are always distinct."""
        return collapse_identical_rows(records, labels, self.create_equality_verifier, engine)
