"""The resources of one local job, and the encoding of its input."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final, Self

import pyarrow as pa

from nearkin.backends.base import Backend
from nearkin.backends.registry import create_encoder, get_backend
from nearkin.errors import RowError
from nearkin.io.source import Source
from nearkin.jobs.inputs import LocalInputs
from nearkin.jobs.prepared_input import PreparedInput
from nearkin.jobs.sampling import SampledCollection
from nearkin.options import KeepRule, Options
from nearkin.pipeline.encode import EncodedRecords, Encoder
from nearkin.pipeline.verification import NO_LABELS
from nearkin.records.arrow import concatenate_columns, to_arrow
from nearkin.records.columns import iterate_batches, parse_row_values
from nearkin.records.forms import detect_form
from nearkin.records.iterables import make_reusable
from nearkin.records.labels import encode_labels
from nearkin.runtime.engine import Checkpoint
from nearkin.runtime.local_engine import SpillingEngine


class JobContext:
    """One job's inputs and engine. If `checkpoint_key` is not None, a later run with the same key can resume it."""

    def __init__(self, inputs: LocalInputs, options: Options, keep: KeepRule, checkpoint_key: str | None) -> None:
        self._start_time = time.perf_counter()
        self._options = options
        self._needs_lengths = keep.criterion == "longest"
        self.inputs: Final = inputs
        self.engine: Final = SpillingEngine(options, checkpoint_key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, error: object, _: object) -> None:
        self.engine.__exit__(error_type, error)

    def prepare_input(self, derived_inputs: LocalInputs | None = None) -> PreparedInput:
        """Encode the job's inputs, or `derived_inputs` such as a sample of them, and collapse identical records."""
        inputs = derived_inputs or self.inputs
        checkpoint = self.engine.load_checkpoint("records")
        if checkpoint is None:
            checkpoint = self._encode_inputs(inputs)
        else:
            for source, row_counts in zip(inputs.collections, checkpoint.metadata["files"], strict=True):
                source.restore_row_counts(row_counts, self.engine)
        for note in checkpoint.metadata["notes"]:
            inputs.report_note(note)
        backend = get_backend(checkpoint.metadata["backend"])
        arrays = checkpoint.arrays
        record_arrays = arrays["records"], arrays["starts"], arrays["sizes"]
        records = backend.restore_records(record_arrays, checkpoint.metadata["records"])
        if self.engine.window_bytes is not None:
            self.engine.register_mapping(records.values)
            records = replace(records, evict_pages=self.engine.evict_pages)
        encoded = EncodedRecords(records, arrays["words"], arrays["lengths"], arrays["short"])
        options = replace(self._options, measure=records.measure)
        row_counts = checkpoint.metadata["counts"]
        return PreparedInput(options, self.engine, self._start_time, backend, encoded, arrays["labels"], *row_counts)

    def _encode_inputs(self, inputs: LocalInputs) -> Checkpoint:
        """Return the records and labels of `inputs` as a checkpoint, and save it if the records are a copy."""
        encoder, backend, row_counts = self._encode_collections(inputs.collections)
        encoded = encoder.finalize()
        labels = NO_LABELS
        notes: list[str] = []
        columns = inputs.get_labels()
        if columns is not None:
            if len(columns) > 1 and columns[0] is columns[1]:
                columns = [make_reusable(columns[0])] * len(columns)
            label_columns = list(map(_select_labels, inputs.collections, columns, row_counts, strict=True))
            labels, notes = encode_labels(label_columns, "within" if inputs.label_column is None else "--within")
            labels = backend.apply_labels(encoded.records, labels, self.engine)
        arrays = dict(zip(("records", "starts", "sizes"), encoded.records.arrays, strict=True))
        arrays |= {
            "words": encoded.word_counts,
            "lengths": encoded.lengths,
            "short": encoded.short_rows,
            "labels": labels,
        }
        metadata = {
            "backend": backend.name,
            "records": encoded.records.metadata,
            "counts": row_counts,
            "files": [source.table.row_counts for source in inputs.collections if isinstance(source, Source)],
            "notes": notes,
        }
        checkpoint = Checkpoint(arrays, metadata)
        if encoder.has_copy:
            self.engine.save_checkpoint("records", checkpoint)
        return checkpoint

    def _encode_collections(self, collections: Sequence[Any]) -> tuple[Encoder, Backend, list[int]]:
        """Select a backend by the first row that has content. Return the filled encoder, and each collection's size."""
        selection: tuple[Encoder, Backend] | None = None
        row_counts: list[int] = []

        def add_rows(data: Any) -> int:
            """Encode the collection `data`, creating the encoder if necessary, and return its row count."""
            nonlocal selection
            if selection is None:
                form, data = detect_form(data)
                if form == "nothing" and len(row_counts) + 1 < len(collections):  # The next collection decides.
                    return sum(map(len, iterate_batches(data)))
                encoder, backend, options = create_encoder(
                    self._options, form, self.engine, with_lengths=self._needs_lengths
                )
                selection = encoder, backend
                if not options.IS_RANKED:
                    _ = options.required_threshold  # Raises OptionError if there is no threshold.
                if sum(row_counts):  # The first collection had only empty rows.
                    encoder.add_rows(pa.nulls(sum(row_counts)))
            return selection[0].add_rows(data)

        for collection in collections:
            try:
                if isinstance(collection, Source | SampledCollection):
                    row_counts.append(collection.stream_records(add_rows, self.engine))
                else:
                    row_counts.append(add_rows(collection))
            except RowError as error:
                prefix = "of the second collection " if row_counts else ""
                raise type(error)(error.row, prefix + error.problem) from None
        assert selection is not None
        return *selection, row_counts


def _select_labels(collection: Any, labels: Any, row_count: int) -> pa.ChunkedArray:
    """Return the labels of the `row_count` rows that were read from `collection`."""
    if isinstance(collection, SampledCollection):
        all_labels = concatenate_columns([parse_row_values(labels, "within", collection.total_row_count)])
        return pa.chunked_array([all_labels.take(to_arrow(collection.row_indices))])
    return parse_row_values(labels, "within", row_count)
