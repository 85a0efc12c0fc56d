"""The constructor's arguments of an index, and their resolution to a schema.

An index is *unresolved* until rows fix its record type. Its schema is then provisional: that of the default backend,
which gives `plan` and `options` a value. `IndexSettings.resolve` is the only code that replaces it.
"""

from dataclasses import dataclass, field

from nearkin.backends.registry import get_backend, select_backend
from nearkin.errors import OptionError
from nearkin.metrics import INFERRED_MEASURES, Measure
from nearkin.options import Options, get_result_options
from nearkin.records.frequencies import DocumentFrequencies
from nearkin.segments.batch import EncodedBatch
from nearkin.segments.schema import IndexSchema
from nearkin.segments.snapshot import Snapshot


def is_unresolved(snapshot: Snapshot) -> bool:
    """Return whether no row has fixed the record type yet. Until one does, `snapshot.schema` is provisional."""
    return snapshot.id_type is None and snapshot.is_text is None


@dataclass(frozen=True)
class IndexSettings:
    """What the caller chose for an index. The manifest of an unresolved index stores it.

    Attributes:
        options: The options as given, so `measure` may be None.
        fit_first_batch: Whether the first added batch supplies the TF-IDF weights.
    """

    options: Options
    fit_first_batch: bool = False
    _options_by_measure: dict[Measure, Options] = field(default_factory=dict, init=False, repr=False, compare=False)

    def get_options(self, measure: Measure) -> Options:
        """Return `options`, with `measure` if they name none. The result is cached, since each query needs it."""
        if measure not in self._options_by_measure:
            self._options_by_measure[measure] = self.options.resolve_defaults(measure)
        return self._options_by_measure[measure]

    def create_unresolved_snapshot(self) -> Snapshot:
        """Return an empty snapshot with the provisional schema."""
        backend, options = select_backend(self.options, "nothing")
        return Snapshot(backend.create_index_schema(options))

    def resolve(
        self, snapshot: Snapshot, backend_name: str, measure: Measure, frequencies: DocumentFrequencies | None
    ) -> Snapshot:
        """Return `snapshot` or, if it is unresolved, an empty one whose schema has `backend_name` and `measure`."""
        schema = snapshot.schema
        is_same_schema = backend_name == schema.backend_name and measure == schema.options.measure
        if is_same_schema or not is_unresolved(snapshot):
            return snapshot
        return Snapshot(get_backend(backend_name).create_index_schema(self.get_options(measure), frequencies))

    def resolve_for_batch(self, snapshot: Snapshot, batch: EncodedBatch) -> Snapshot:
        """Resolve `snapshot` to hold `batch`. Raise OptionError if that would fit weights without `fit_first_batch`."""
        if not is_unresolved(snapshot):
            return snapshot
        if batch.frequencies is not None and not self.fit_first_batch:
            raise OptionError("Cosine on texts needs TF-IDF weights. Create the index with fit=texts.")
        return self.resolve(snapshot, batch.backend_name, batch.records.measure, batch.frequencies)

    def resolve_for_merge(self, snapshot: Snapshot, other: IndexSchema) -> Snapshot:
        """Resolve `snapshot` to the record type of `other`, if its own first rows could have selected that measure."""
        allowed_measures = INFERRED_MEASURES if self.options.measure is None else {self.options.measure}
        measure = other.options.metric.name
        if measure not in allowed_measures:
            return snapshot
        return self.resolve(snapshot, other.backend_name, measure, other.token_frequencies)

    def is_compatible(self, snapshot: Snapshot, stored: IndexSchema) -> bool:
        """Return whether `stored` is the schema of `snapshot`, or one that a writer could have resolved it to."""
        if is_unresolved(snapshot) and stored.backend_name != snapshot.schema.backend_name:
            expected_options = self.get_options(stored.options.metric.name)
            return get_result_options(stored.options) == get_result_options(expected_options)
        return stored.get_immutable_settings() == snapshot.schema.get_immutable_settings()
