"""Detection of a collection's `Form` from its first non-null row, which selects the default measure and encoder."""

import numbers
from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.records.arrow import is_string, is_text, to_plain_array
from nearkin.records.columns import BatchStream, read_arrow_chunks
from nearkin.records.iterables import find_first_row, is_missing
from nearkin.records.nested import is_list
from nearkin.records.numerals import NUMBER_LIST_PATTERN, find_first_nonblank
from nearkin.types import Form


def detect_form(data: Any) -> tuple[Form, Any]:
    """Return the form of the rows of `data`, and a replacement for `data` that still yields every row."""
    if isinstance(data, BatchStream):
        first_batch, batches = find_first_row(iter(data.batches), lambda batch: detect_form(batch)[0] != "nothing")
        form: Form = "nothing" if first_batch is None else detect_form(first_batch)[0]
        return form, replace(data, batches=iter(batches))
    if hasattr(data, "tocsr"):
        return "sparse", data
    if hasattr(data, "columns"):  # a data frame
        return "numbers", data
    if len(getattr(data, "shape", ())) > 1:
        return "floats" if np.asarray(data[:1]).dtype.kind in "fc" else "numbers", data
    chunks = read_arrow_chunks(data)
    if chunks is not None:
        column = data if isinstance(data, pa.Array) else pa.chunked_array(chunks or [pa.nulls(0)])
        chunk_forms = (form for form in map(_detect_arrow_form, chunks) if form != "nothing")
        return next(chunk_forms, "nothing"), column
    first_row, data = find_first_row(data, _has_content)
    return _detect_python_form(first_row), data


def _has_content(row: Any) -> bool:
    """Return whether `row` is neither missing nor an empty list or tuple."""
    return not (is_missing(row) or (isinstance(row, list | tuple) and not row))


def _detect_arrow_form(chunk: pa.Array) -> Form:
    """Return the form of `chunk` from its type and, for text, from its first non-blank value."""
    if chunk.null_count == len(chunk):
        return "nothing"
    data_type = to_plain_array(chunk[:0]).type
    if pa.types.is_map(data_type):
        return "weights"
    if is_text(data_type):
        first_text = find_first_nonblank(chunk)
        if first_text is None:
            return "nothing"
        return "numerals" if NUMBER_LIST_PATTERN.fullmatch(first_text) else "texts"
    if not is_list(data_type):
        return "texts" if is_string(data_type) else "numbers"
    item_type = data_type.value_type
    if pa.types.is_struct(item_type):  # chat messages
        return "texts"
    if is_string(item_type.value_type if pa.types.is_dictionary(item_type) else item_type):
        return "sets"
    return "floats" if pa.types.is_floating(item_type) else "numbers"


def _detect_python_form(row: Any) -> Form:
    """Return the form of a collection whose first non-null row is `row`, which is None if there is no such row."""
    if row is None:
        return "nothing"
    if isinstance(row, Mapping):
        return "weights"
    if isinstance(row, str | bytes):
        return "texts"
    if not (isinstance(row, list | tuple) or getattr(row, "ndim", 0) == 1):
        return "sets" if isinstance(row, Set) else "numbers"
    first_item = next(iter(row), 0)
    if isinstance(first_item, dict):  # a chat message
        return "texts"
    if isinstance(first_item, str | bytes):
        return "sets"
    has_floats = any(isinstance(item, numbers.Real) and not isinstance(item, numbers.Integral) for item in row)
    return "floats" if has_floats else "numbers"
