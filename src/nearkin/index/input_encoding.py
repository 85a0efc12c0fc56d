"""Encoding and validating the rows that are added to an index or used as queries."""

import contextlib
import numbers
import os
from collections.abc import KeysView, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.backends.registry import create_encoder
from nearkin.errors import DataTypeError, OptionError
from nearkin.io.source import Files, Source, open_source
from nearkin.options import Options
from nearkin.records.columns import BatchStream, estimate_row_count
from nearkin.records.forms import detect_form
from nearkin.records.input_types import Paths, Records
from nearkin.records.iterables import make_reusable
from nearkin.runtime.local_engine import LocalEngine
from nearkin.segments.batch import EncodedBatch
from nearkin.segments.schema import IndexSchema
from nearkin.segments.snapshot import Snapshot

# What the methods of an index accept as a batch.
type IndexInput = Records | Paths | Files | BatchStream | EncodedBatch

MIN_PARALLEL_ROWS = 64  # A smaller batch does not repay the cost of starting threads.
MAX_BYTE_VALUE = 255

_INLINE_ENGINE = contextlib.nullcontext(LocalEngine(1))


def open_batch_engine(data: Any, options: Options) -> contextlib.AbstractContextManager[LocalEngine]:
    """Return a context manager for an engine, which runs on the calling thread if `data` is known to be small."""
    row_count = estimate_row_count(data)
    if row_count and row_count < MIN_PARALLEL_ROWS:
        return _INLINE_ENGINE
    return LocalEngine(options.threads, progress=options.progress)


def encode_input(data: Any, options: Options, schema: IndexSchema | None, engine: LocalEngine) -> EncodedBatch:
    """Encode `data` for an index.

    Args:
        data: An `IndexInput`.
        options: The index's options.
        schema: The index's schema, or None if it is unresolved, in which case `data` selects the record type.
        engine: Runs the encoding.

    Returns:
        The encoded rows. A batch that is already encoded is returned unchanged.

    Raises:
        OptionError: `data` was encoded with other options.
        DataTypeError: `data` is a single string.
    """
    if isinstance(data, EncodedBatch):
        if data.options != options.resolve_defaults(data.records.measure):
            raise OptionError("These rows were encoded by another index. Pass the data itself.")
        return data
    if isinstance(data, str):
        raise DataTypeError(
            "Pass a collection of records, not a single str. For one text, pass [text]. "
            "For files, pass a pathlib.Path or nearkin.read(path)."
        )
    if _is_file_input(data):
        source = open_source(data, None, options.measure)
        if isinstance(source, Source):
            return source.stream_records(lambda stream: encode_input(stream, options, schema, engine), engine)
    if schema is None:
        form, data = detect_form(data)
        encoder, backend, options = create_encoder(options, form, engine)
        backend_name = backend.name
    else:
        encoder = schema.create_encoder(engine)
        backend_name = schema.backend_name
    encoder.add_rows(data)
    encoded = encoder.finalize()
    return EncodedBatch(
        encoded.records,
        encoder.is_text,
        encoded.word_counts,
        options,
        backend_name,
        frequencies=encoder.idf_frequencies,
    )


def _is_file_input(data: Any) -> bool:
    """Return whether the type of `data` names files. Strings never do, since they may come from untrusted users."""
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(item, os.PathLike) for item in data)
    is_arrow_dataset = hasattr(data, "get_fragments")
    return is_arrow_dataset or isinstance(data, Files | os.PathLike)


def check_record_type(batch_is_text: bool | None, index_is_text: bool | None) -> None:
    """Raise DataTypeError if one of the batch and the index holds texts and the other token sets. None fits both."""
    if batch_is_text is None or index_is_text is None or batch_is_text == index_is_text:
        return
    type_names = {True: "texts", False: "sets of tokens"}
    raise DataTypeError(f"This index holds {type_names[index_is_text]}, and these are {type_names[batch_is_text]}.")


def to_query_batch(data: Any, snapshot: Snapshot) -> tuple[Any, bool]:
    """Return `data` as a batch of queries for `snapshot`, and whether it was a single record."""
    if hasattr(data, "tocsr"):
        return (data.reshape(1, -1), True) if data.ndim == 1 else (data, False)
    data = make_reusable(data)
    if _is_single_record(data, snapshot):
        return [data], True
    return data, False


def _is_single_record(data: Any, snapshot: Snapshot) -> bool:
    """Return whether `data` is one record rather than a batch, given the record type of `snapshot`."""
    vector_schema = snapshot.vector_schema
    if data is None or isinstance(data, str | bytes | set | frozenset | Mapping | range | numbers.Integral):
        return True
    is_sequence = isinstance(data, Sequence | KeysView) or hasattr(data, "__array__")
    if not is_sequence or hasattr(data, "columns"):
        return False
    first_item = next(iter(data), "")
    if isinstance(first_item, pa.Scalar):
        first_item = first_item.as_py()
    if isinstance(first_item, str | bytes):  # A sequence of strings is one token set only to an index of sets.
        return vector_schema is None and snapshot.is_text is False
    is_number = isinstance(first_item, numbers.Real | np.bool_) or getattr(first_item, "shape", None) == ()
    if is_number and vector_schema is not None and vector_schema.metric.accepts_codes:
        return _is_single_code(data, vector_schema.dimensions)
    if isinstance(first_item, dict):  # a chat's first message, or the first of a batch of weighted rows
        return not all(isinstance(weight, numbers.Real) for weight in first_item.values())
    if not is_number:
        return False
    if first_item == first_item:
        return True
    # A leading NaN is the null first row of a batch, unless the index holds vectors and every item is a number.
    return vector_schema is not None and all(isinstance(item, numbers.Real) for item in data)


def _is_single_code(data: Any, bit_count: int) -> bool:
    """Return whether `data` is the bits or bytes of one code of `bit_count` bits, not a batch of 64-bit codes."""
    values = np.asarray(data)
    if values.dtype.itemsize == 1:
        return True
    if len(values) == bit_count:
        max_value = 1
    elif len(values) == (bit_count + 7) // 8:
        max_value = MAX_BYTE_VALUE
    else:
        return False
    return values.dtype.kind in "if" and len(values) > 1 and bool(((values >= 0) & (values <= max_value)).all())
