"""Parse each input file independently, and convert the records of all files to one type."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from nearkin.backends.registry import select_backend
from nearkin.distributed.spark.arrow_types import normalize_layout
from nearkin.errors import DataError, RowError, offset_row_errors
from nearkin.io.formats.reader import Reader
from nearkin.io.records import RecordConverter
from nearkin.io.source import Source
from nearkin.io.table import Table
from nearkin.metrics import Measure, Metric
from nearkin.options import Options
from nearkin.records.arrow import get_list_lengths, is_string
from nearkin.records.forms import detect_form
from nearkin.records.nested import is_list
from nearkin.records.ragged_array import compute_offsets
from nearkin.records.tokens import compute_token_keys
from nearkin.runtime.local_engine import LocalEngine

TOKEN_HASH_LIST = pa.list_(pa.int64())


class ShardParser:
    """Parses the compared columns into `value`. `extra_columns` maps output names to other columns to read."""

    def __init__(self, source: Source, measure: Measure | None, extra_columns: dict[str, str]) -> None:
        self._compared_columns = source.compared_columns
        self._extra_columns = extra_columns
        self._converter = RecordConverter(source.compared_columns, measure)
        # The first non-blank record determines how the text cells of every file are parsed, as in the local engine.
        for table in itertools.chain.from_iterable(map(self.read_tables, source.table.readers)):
            if detect_form(table["value"])[0] != "nothing":
                break

    def read_tables(self, reader: Reader) -> Iterator[pa.Table]:
        """Yield the batches of one file, with the row index in that file as `id`."""
        row_count = 0
        column_names = [*self._compared_columns, *self._extra_columns.values()]
        for batch in Table([reader]).read_columns(column_names, LocalEngine(1)):
            try:
                with offset_row_errors(row_count):
                    values = self._converter.convert_columns([batch[name] for name in self._compared_columns])
            except RowError as error:
                raise DataError(f"{reader.format_row_location(error.row)} {error.problem}") from None
            # A reader can give any scalar type to a batch of nulls.
            is_missing = values.null_count == len(values) and not is_list(values.type)
            columns = {
                "id": np.arange(row_count, row_count + len(values)),
                "value": pa.nulls(len(values)) if is_missing else normalize_layout(values),
            }
            columns |= {alias: normalize_layout(batch[name]) for alias, name in self._extra_columns.items()}
            yield pa.table(columns)
            row_count += len(values)


def get_parsing_metric(measure: Measure | None) -> Metric:
    """Return the metric under which values are parsed, which is before their form is known."""
    _, options = select_backend(Options(measure=measure), "nothing")
    return options.metric


def unify_value_types(value_types: Sequence[pa.DataType], measure: Measure | None) -> pa.DataType:
    """Return the type to which `convert_values` converts batches of `value_types`."""
    value_types = [value_type for value_type in dict.fromkeys(value_types) if value_type != pa.null()]
    if (
        get_parsing_metric(measure).accepts_only_tokens
        and len(value_types) > 1
        and all(map(_is_token_list, value_types))
    ):
        return TOKEN_HASH_LIST
    schemas = [pa.schema({"value": value_type}) for value_type in value_types or [pa.null()]]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        names = " and ".join(sorted(map(str, value_types)))
        raise DataError(f"The compared column has the types {names}. Convert the inputs to one type.") from None


def _is_token_list(value_type: pa.DataType) -> bool:
    """Return whether `value_type` is a list of strings, integers or nulls."""
    if not is_list(value_type):
        return False
    item_type = value_type.value_type
    return is_string(item_type) or pa.types.is_integer(item_type) or item_type == pa.null()


def convert_values(values: pa.ChunkedArray, value_type: pa.DataType, measure: Measure | None) -> pa.ChunkedArray:
    """Convert `values` to `value_type` without changing the records that they encode."""
    if values.type == value_type:
        return values
    if get_parsing_metric(measure).accepts_only_tokens and value_type == TOKEN_HASH_LIST and is_list(values.type):
        return pa.chunked_array(map(_convert_tokens, values.chunks), TOKEN_HASH_LIST)
    is_bit_pattern = get_parsing_metric(measure).accepts_codes and pa.types.is_integer(values.type)
    return values.cast(value_type, safe=not is_bit_pattern)


def _convert_tokens(lists: pa.Array) -> pa.Array:
    """Replace each token by the int64 token with the same hash. A null token remains null."""
    tokens = lists.flatten()
    is_present = tokens.is_valid().to_numpy(zero_copy_only=False)
    hashes = np.zeros(len(tokens), np.int64)
    present_hashes, high_bit_mask = compute_token_keys(tokens.drop_null())
    hashes[is_present] = present_hashes.view(np.int64)
    hashes[hashes < 0] ^= np.int64(high_bit_mask)
    return pa.ListArray.from_arrays(compute_offsets(get_list_lengths(lists)), pa.array(hashes, mask=~is_present))
