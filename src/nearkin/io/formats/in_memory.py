"""Readers of a caller's Arrow objects: a RecordBatchReader, a table or a dataset."""

from collections.abc import Iterator
from typing import Any, override

import pyarrow as pa

from nearkin.errors import DataError
from nearkin.io.formats.reader import ReaderConfig, TaskRunner, wrap_read_errors
from nearkin.io.formats.typed_reader import TypedReader
from nearkin.io.storage.locations import Location

DATASET_BATCH_ROWS = 1 << 12
READAHEAD_BATCH_COUNT = 2
READAHEAD_FRAGMENT_COUNT = 1


class BatchStreamReader(TypedReader):
    """Reads a `RecordBatchReader`. Only the current batch is in memory, so a second read raises DataError."""

    def __init__(self, batches: pa.RecordBatchReader, config: ReaderConfig) -> None:
        super().__init__(Location("The stream", ""), config)
        self._batches = batches
        self._is_consumed = False
        self.set_schema(batches.schema)
        self.estimated_row_count = 0

    @override
    def read_columns(self, names: list[str] | None, runner: TaskRunner) -> Iterator[pa.Table]:
        if self._is_consumed:
            raise DataError("This call reads its data twice. Pass reader.read_all() in place of the RecordBatchReader.")
        self._is_consumed = True
        for batch in self._batches:
            yield self.extract_nested_fields(pa.Table.from_batches([batch]), names)

    @override
    def format_row_location(self, row_index: int) -> str:
        return f"Row {row_index:,} of the stream"


class DatasetReader(TypedReader):
    """Reads an Arrow dataset, table or record batch that the caller passed."""

    def __init__(self, dataset: Any, config: ReaderConfig) -> None:
        import pyarrow.dataset

        super().__init__(Location("The dataset", ""), config)
        self._dataset = dataset if isinstance(dataset, pyarrow.dataset.Dataset) else pyarrow.dataset.dataset(dataset)
        self.set_schema(self._dataset.schema)
        self.estimated_row_count = 0

    @override
    def read_columns(self, names: list[str] | None, runner: TaskRunner) -> Iterator[pa.Table]:
        with wrap_read_errors(self):
            batches = self._dataset.to_batches(
                columns=self.get_top_level_names(names),
                batch_size=DATASET_BATCH_ROWS,
                batch_readahead=READAHEAD_BATCH_COUNT,
                fragment_readahead=READAHEAD_FRAGMENT_COUNT,
            )
            for batch in batches:
                yield self.extract_nested_fields(pa.Table.from_batches([batch]), names)

    @override
    def format_row_location(self, row_index: int) -> str:
        return f"Row {row_index:,} of the dataset"
