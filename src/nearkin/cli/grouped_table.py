"""The input table for --group-by, whose records are the sets of values in each group of rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import override

import numpy as np
import pyarrow as pa

from nearkin.cli.columns import ColumnBuilder, StoredColumn
from nearkin.cli.input_table import InputTable
from nearkin.cli.settings import InputOptions
from nearkin.errors import DataError, OptionError, RowError, offset_row_errors
from nearkin.metrics import DEFAULT_SET_MEASURE, Measure, get_metric
from nearkin.pipeline.buckets import group_indices_by_label
from nearkin.records.arrow import is_string, to_arrow, to_numpy
from nearkin.records.columns import BatchStream
from nearkin.records.labels import encode_labels
from nearkin.records.numerals import stack_number_columns
from nearkin.records.ragged_array import compute_offsets, split_by_cost
from nearkin.runtime.engine import Engine
from nearkin.runtime.threads import enumerate_batches
from nearkin.types import Array

VALUES_PER_BATCH = 1 << 20
RESERVED_BYTES_PER_ROW = 48


class GroupedInputTable(InputTable):
    """A table in long format, read as one set of values, optionally weighted, for each group of rows.

    Groups are numbered in order of first appearance. In each auxiliary column, a group has the value of its first row.
    """

    fingerprint = None  # This disables checkpoints, so a run is never resumed.

    def __init__(
        self,
        paths: Sequence[str],
        input_options: InputOptions,
        measure: Measure | None,
        get_spool_directory: Callable[[], Path],
        flag_prefix: str = "--",
        priority_column: str | None = None,
        *,
        stores_previews: bool = False,
    ) -> None:
        if input_options.id not in (None, input_options.group_by) or input_options.vectors or input_options.files:
            raise OptionError("--group-by defines the records and their ids, in place of --id, --vectors or --files.")
        metric = None if measure is None else get_metric(measure)
        if metric is not None and not metric.accepts_tokens:
            raise OptionError(f"--group-by creates sets, which have no {measure} distance. Use jaccard or cosine.")
        if input_options.weight is not None and metric is not None and not metric.accepts_weights:
            raise OptionError(f"--weight does not apply to {measure}. Use weighted-jaccard or cosine.")
        super().__init__(
            paths,
            replace(input_options, id=input_options.group_by),
            DEFAULT_SET_MEASURE,
            get_spool_directory,
            flag_prefix,
            priority_column,
            stores_previews=stores_previews,
        )
        self._group_by_row = np.empty(0, np.int64)
        self._first_rows = np.empty(0, np.int64)  # of each group
        self._allows_negative_weights = metric is not None and metric.is_angular

    @override
    def stream_records[Outcome](self, consume: Callable[[BatchStream], Outcome], engine: Engine) -> Outcome:
        value_builder = ColumnBuilder(engine)
        weight_column = self.input_options.weight
        try:
            for first_row, batch in enumerate_batches(self._read_record_chunks(engine)):
                if not is_string(batch.type) and batch.null_count < len(batch):
                    raise RowError(first_row, "has a list. With --group-by, each row must have one value.")
                engine.reserve_memory(RESERVED_BYTES_PER_ROW * len(batch))
                value_builder.append(pa.chunked_array([batch.cast(pa.large_binary())]))
            weights = None if weight_column is None else self._parse_weights(self.get_column(weight_column))
        except RowError as error:
            raise DataError(f"{self.table.format_row_location(error.row)} {error.problem}") from None
        self._assign_groups(engine)
        try:
            batches = self._collect_previews(self._iterate_groups(value_builder.build_column(), weights))
            return consume(BatchStream(batches, len(self._first_rows), is_row_count_exact=True))
        except RowError as error:
            raise DataError(f"The group that starts at {self.format_row_location(error.row)} {error.problem}") from None

    @override
    def format_row_location(self, row: int) -> str:
        return self.table.format_row_location(int(self._first_rows[row]))

    @override
    def expand_to_rows(self, record_mask: Array) -> Array:
        return record_mask.take(self._group_by_row)

    @override
    def _check_ids(self, column_name: str) -> None:
        data_type = self.get_column(column_name).values.type
        if pa.types.is_nested(data_type):
            raise DataError(f"Column {column_name!r} has the type {data_type}, which cannot identify groups.")

    def _assign_groups(self, engine: Engine) -> None:
        """Assign group numbers, and reduce the stored columns to one row per group. Raise DataError for a blank key."""
        key_column = self.input_options.group_by or ""
        self._group_by_row, notes = encode_labels([self.get_column(key_column).values], "--group-by")
        self.notes.extend(notes)
        # The running maximum of the group numbers increases at each group's first row.
        self._first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(self._group_by_row), prepend=-1))
        self._stored_columns = {
            name: StoredColumn(pa.chunked_array([column.take(self._first_rows)]), engine)
            for name, column in self._stored_columns.items()
        }
        blank_groups = np.flatnonzero(~_compute_nonblank_mask(self.get_column(key_column).values.chunk(0)))
        if len(blank_groups):
            location = self.format_row_location(int(blank_groups[0]))
            raise DataError(f"{location} has no {key_column}. Add a value, or remove the row.")

    def _parse_weights(self, column: StoredColumn) -> Array:
        """Return `column` as floats. Raise RowError for a value that is not a valid weight under the measure."""
        weight_chunks = [np.empty(0)]
        for first_row, chunk in enumerate_batches(chunk for chunk in column.values.chunks if len(chunk)):
            with offset_row_errors(first_row):
                weight_chunks.append(to_numpy(stack_number_columns([chunk]).values))
        weights = np.concatenate(weight_chunks)
        negative_rows = np.flatnonzero(weights < 0)
        if len(negative_rows) and not self._allows_negative_weights:
            raise RowError(int(negative_rows[0]), "has a negative weight, which only cosine accepts.")
        return weights

    def _iterate_groups(self, column: StoredColumn, weights: Array | None) -> Iterator[pa.Array]:
        """Yield batches of groups: lists of their non-blank values in `column`, or maps from those to `weights`."""
        nonblank_masks = map(_compute_nonblank_mask, column.values.chunks)
        row_indices = np.flatnonzero(np.concatenate([np.empty(0, bool), *nonblank_masks]))
        if weights is not None:
            self._check_finite_weights(weights, row_indices)
        group_offsets, order = group_indices_by_label(self._group_by_row[row_indices], len(self._first_rows))
        group_sizes = np.diff(group_offsets)
        for group_slice in split_by_cost(group_sizes + 1, VALUES_PER_BATCH):
            batch_rows = row_indices[order[group_offsets[group_slice.start] : group_offsets[group_slice.stop]]]
            offsets = to_arrow(compute_offsets(group_sizes[group_slice]))
            tokens = column.take(batch_rows).view(pa.large_string())
            if weights is None:
                yield pa.LargeListArray.from_arrays(offsets, tokens)
            else:
                yield pa.MapArray.from_arrays(offsets.cast(pa.int32()), tokens, to_arrow(weights[batch_rows]))

    def _check_finite_weights(self, weights: Array, row_indices: Array) -> None:
        """Raise DataError unless `weights` is finite at all `row_indices`."""
        invalid_rows = row_indices[~np.isfinite(weights[row_indices])]
        if len(invalid_rows):
            location = self.table.format_row_location(int(invalid_rows[0]))
            raise DataError(f"{location} has no finite number in {self.input_options.weight!r}.")


def _compute_nonblank_mask(values: pa.Array) -> Array:
    """Return whether each of `values` is neither null nor a string of only whitespace."""
    import pyarrow.compute as pc

    mask = pc.match_substring_regex(values, r"\S").fill_null(False) if is_string(values.type) else values.is_valid()
    return to_numpy(mask.cast(pa.uint8())) > 0
