"""What a backend provides to an index."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from nearkin.errors import DamagedIndexError, DataError
from nearkin.kernels.common.verification import Matches
from nearkin.options import Options, get_result_options
from nearkin.pipeline.encode import Encoder
from nearkin.pipeline.plan import Plan
from nearkin.pipeline.verifier import Verifier
from nearkin.records.frequencies import DocumentFrequencies
from nearkin.records.ragged_array import RaggedArray
from nearkin.records.vectors import VectorSchema
from nearkin.results import Hits
from nearkin.runtime.engine import Engine
from nearkin.segments.batch import EncodedBatch, NewRows
from nearkin.segments.search import RangeSearchResult, Workspace
from nearkin.segments.stored_file import StoredFile
from nearkin.types import Array

if TYPE_CHECKING:
    from nearkin.segments.snapshot import Snapshot


class Searcher[Records: RaggedArray](Protocol):
    """Answers queries against one snapshot. Matches are (query index, row position, internal score)."""

    def range_search(
        self,
        records: Records,
        threshold: float,
        recall: float,
        engine: Engine,
        keys: Array | None = None,
        **probe_fields: int,
    ) -> RangeSearchResult:
        """Find the stored rows that match each of `records`.

        Args:
            records: The queries.
            threshold: The threshold of a match, in users' units.
            recall: The required probability of finding a match exactly at `threshold`.
            engine: Runs the tasks.
            keys: The hash keys of `records`, if they have been computed.
            **probe_fields: Values for fields of `ProbeParameters`, such as `budget`.

        Returns:
            The matches and each query's counters.
        """

    def knn_search(self, records: Records, k: int, threshold: float | None, recall: float, engine: Engine) -> Matches:
        """Return the `k` best matches of each of `records`, by query and then best first."""

    def create_verifier(self, records: Records, keys: Array | None, engine: Engine) -> Verifier:
        """Return a verifier of the pairs among `records`, which are not in the index and may have hash `keys`."""


class SingleTextPath(Protocol):
    """A low-latency path for one short text. Each method returns None if the text needs the general path."""

    def encode_text(self, text: str) -> EncodedBatch | None:
        """Encode and hash `text`."""

    def query_text(self, text: str, snapshot: Snapshot) -> Hits | None:
        """Return the matches of `text` in `snapshot`, at the index's threshold."""


class IndexSchema(ABC):
    """The immutable settings of an index's rows: the options, the record encoding and the hash functions.

    Attributes:
        backend_name: The name of the backend that created it.
        scans_in_parallel: Whether even one query can use several threads.
        options: The index's options.
    """

    backend_name: ClassVar[str]
    scans_in_parallel: ClassVar[bool] = True

    options: Options

    @property
    @abstractmethod
    def plan(self) -> Plan:
        """The plan of a query at the index's threshold and recall."""

    @property
    @abstractmethod
    def table_count(self) -> int:
        """The number of hash tables in a segment, without the table of ids."""

    @property
    def vector_schema(self) -> VectorSchema | None:
        """The element type and dimensions of the rows, if they are vectors or codes."""
        return None

    @property
    def token_frequencies(self) -> DocumentFrequencies | None:
        """The source of the TF-IDF weights, if the rows have them."""
        return None

    @property
    def weights_file(self) -> StoredFile | None:
        """The file that holds `token_frequencies`, once they are stored."""
        return None

    @abstractmethod
    def create_encoder(self, engine: Engine) -> Encoder:
        """Return an encoder whose records are comparable with the stored rows."""

    @abstractmethod
    def build_segment(self, snapshot: Snapshot, new_rows: NewRows, engine: Engine) -> Snapshot:
        """Hash `new_rows`, which are not empty, and return `snapshot` with a segment that holds them."""

    @abstractmethod
    def create_searcher(self, snapshot: Snapshot, workspace: Workspace) -> Searcher[Any]:
        """Return the searcher of `snapshot`, which has this schema."""

    @abstractmethod
    def to_manifest(self) -> dict[str, Any]:
        """Return the manifest's top-level fields that `Backend.from_manifest` reads."""

    def get_immutable_settings(self) -> dict[str, Any]:
        """Return the settings that two indexes must share to be merged, and that no commit changes."""
        return get_result_options(self.options) | {"hashing": self.to_manifest()["hashing"]}

    def validate_batch(self, batch: EncodedBatch) -> None:
        """Raise DataError if `batch`, which may have been encoded before this schema was fixed, does not fit it."""
        if batch.backend_name != self.backend_name or batch.records.measure != self.options.measure:
            raise DataError(
                f"data was encoded for {batch.records.measure} on {batch.backend_name} records, but the index now "
                f"holds {self.backend_name} records for {self.options.measure}. Pass rows of the index's type."
            )

    def compute_keys(self, batch: EncodedBatch, engine: Engine) -> EncodedBatch:
        """Return `batch` with those hash keys that no change to the index can invalidate. This needs no lock."""
        return batch

    def merge_snapshots(self, snapshot: Snapshot, other: Snapshot, engine: Engine) -> Snapshot:
        """Return `snapshot` with the rows of `other`, whose immutable settings are the same."""
        return snapshot.with_segments(other)

    def create_single_text_path(self, options: Options, workspace: Workspace) -> SingleTextPath | None:
        """Return the low-latency path for one text, if the backend has one."""
        return None

    def with_weights_file(self, file: StoredFile) -> IndexSchema:
        """Return this schema with `file` as its `weights_file`, which is read unless the weights are in memory."""
        raise DamagedIndexError(f"the manifest names {file.path}, but a {self.options.measure} index has no weights")
