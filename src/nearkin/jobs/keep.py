"""Sorting records by a keep rule. Of two matching records, the earlier one in that order is kept."""

import numpy as np
import pyarrow as pa

from nearkin.errors import DataTypeError
from nearkin.jobs.inputs import LocalInputs
from nearkin.jobs.prepared_input import PreparedInput
from nearkin.options import KeepRule
from nearkin.pipeline.collapse import DistinctRecords
from nearkin.records.arrow import concatenate_columns, to_numpy
from nearkin.records.columns import parse_row_values
from nearkin.types import Array

_PRIORITY_TYPE_PREDICATES = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_temporal,
    pa.types.is_boolean,
)


def sort_by_keep_rule(prepared_input: PreparedInput, keep: KeepRule, inputs: LocalInputs) -> DistinctRecords:
    """Return the distinct records of the first collection, with those that `keep` prefers first."""
    match keep.criterion:
        case "first":
            return prepared_input.data
        case "last":
            order = np.arange(prepared_input.row_count)[::-1]
        case "longest":
            order = np.argsort(-prepared_input.lengths, kind="stable")
        case "max":
            order = argsort_priorities(_read_priorities(keep, inputs, prepared_input.row_count), "descending")
        case "min":
            order = argsort_priorities(_read_priorities(keep, inputs, prepared_input.row_count), "ascending")
    return prepared_input.order_records(order)


def _read_priorities(keep: KeepRule, inputs: LocalInputs, row_count: int) -> pa.Array:
    """Return the priorities of the first collection's `row_count` rows, from `keep` or its column of `inputs`."""
    if keep.column is None or inputs.get_column is None:
        return concatenate_columns([parse_row_values(keep.priorities, "keep", row_count)])
    from nearkin.io.values.priorities import parse_priorities

    return parse_priorities(inputs.get_column(0, keep.column), keep.column, inputs.collections[0].format_row_location)


def argsort_priorities(priorities: pa.Array, direction: str) -> Array:
    """Return the indices that sort `priorities` in `direction`. The sort is stable, with null and NaN last."""
    import pyarrow.compute as pc

    if priorities.null_count == len(priorities):
        return np.arange(len(priorities))
    if not any(has_type(priorities.type) for has_type in _PRIORITY_TYPE_PREDICATES):
        raise DataTypeError(f"Priorities must be numbers or times, not {priorities.type}.")
    if pa.types.is_floating(priorities.type):
        priorities = pc.if_else(pc.is_nan(priorities), None, priorities.cast(pa.float64()))
    return to_numpy(pc.array_sort_indices(priorities, order=direction)).astype(np.int64)
