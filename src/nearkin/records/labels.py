"""Dictionary encoding of the labels of `within` and `--group-by`. Equivalent spellings of a label share a number."""

import unicodedata

import numpy as np
import pyarrow as pa

from nearkin.errors import DataTypeError
from nearkin.records.arrow import is_number, is_text, to_numpy, to_plain_array, unify_columns
from nearkin.types import Array

# An integer formatted as a float, such as 10115.0.
INTEGRAL_FLOAT_PATTERN = r"^(-?\d+)\.0+$"
FINAL_PUNCTUATION = ".,;:!?"
# These remove a plus sign, leading zeros and trailing fractional zeros, in this order.
NUMERAL_REWRITES = (
    (r"^(?:\+|(-))?0*(\d+(?:\.\d*)?)$", r"\1\2"),
    (r"^(-?\d+)(?:\.0*|(\.\d*[1-9])0*)$", r"\1\2"),
)


def encode_labels(columns: list[pa.ChunkedArray], option_name: str) -> tuple[Array, list[str]]:
    """Assign a number to each distinct label, in order of first appearance.

    Surrounding whitespace and the Unicode normalization form are ignored, and 7, 7.0, "7" and "7.0" are equal. Null,
    NaN and blank text are one label.

    Args:
        columns: The labels of each input.
        option_name: The option's name, for messages.

    Returns:
        The label number of each row of the concatenated `columns`, and notes for the user.

    Raises:
        DataTypeError: The labels are not scalars of compatible types.
    """
    try:
        encoded_columns = [_encode_column(to_plain_array(column)) for column in columns]
        labels = _normalize_labels([dictionary for _, dictionary in encoded_columns])
        label_numbers, distinct_labels = _encode_column(labels)
    except pa.ArrowException:
        types = " and ".join(str(column.type) for column in columns)
        raise DataTypeError(f"{option_name} needs plain labels of one type, such as strings, not {types}.") from None
    row_numbers = []
    for indices, dictionary in encoded_columns:
        row_numbers.append(label_numbers[indices])
        label_numbers = label_numbers[len(dictionary) :]
    return np.concatenate(row_numbers, dtype=np.int64), _describe_label_variants(distinct_labels, option_name)


def _encode_column(column: pa.ChunkedArray) -> tuple[Array, pa.Array]:
    """Return each row's index into the distinct values of `column`, and those values. Null is a value."""
    if column.null_count == len(column):
        return np.zeros(len(column), np.int32), pa.nulls(min(len(column), 1))
    column = column.cast(pa.large_string()) if is_text(column.type) else column
    column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
    chunks = column.dictionary_encode(null_encoding="encode").chunks
    return np.concatenate([to_numpy(chunk.indices) for chunk in chunks]), chunks[-1].dictionary


def _normalize_labels(dictionaries: list[pa.Array]) -> pa.ChunkedArray:
    """Concatenate `dictionaries` as one type, in which equal labels have equal values."""
    import pyarrow.compute as pc

    dictionaries = list(map(_normalize_values, dictionaries))
    data_types = {dictionary.type for dictionary in dictionaries} - {pa.null()}
    if len(data_types) > 1 and all(is_text(data_type) or is_number(data_type) for data_type in data_types):
        has_numbers = True
        dictionaries = list(map(_format_as_text, dictionaries))
    else:
        has_numbers = len(dictionaries) > 1 and any(map(_has_only_integral_floats, dictionaries))
    labels = unify_columns([pa.chunked_array([dictionary]) for dictionary in dictionaries])
    if is_text(labels.type):
        # A side that was stored as numbers has lost its leading zeros, so the other side's are ignored.
        for pattern, replacement in NUMERAL_REWRITES if has_numbers else [(INTEGRAL_FLOAT_PATTERN, r"\1")]:
            labels = pc.replace_substring_regex(labels, pattern, replacement)
    return labels


def _normalize_values(values: pa.Array) -> pa.Array:
    """Return `values` with NaN and blank text as null, -0.0 as 0.0, and text trimmed and NFKC-normalized."""
    import pyarrow.compute as pc

    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_nan(values), None, pc.add(values, pa.scalar(0, values.type)))  # -0.0 + 0 is 0.0
    if not is_text(values.type):
        return values
    texts = pc.utf8_trim_whitespace(values)
    is_unicode = pc.invert(pc.string_is_ascii(texts)).fill_null(False)
    if is_unicode.true_count:
        normalized = [unicodedata.normalize("NFKC", text) for text in texts.filter(is_unicode).to_pylist()]
        texts = pc.replace_with_mask(texts, is_unicode, pa.array(normalized, texts.type))
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _format_as_text(values: pa.Array) -> pa.Array:
    """Format `values` exactly. Arrow would write a large integral float with an exponent, unlike the integer."""
    texts = values.cast(pa.large_string())
    if not pa.types.is_floating(values.type):
        return texts
    pairs = zip(values.to_pylist(), texts.to_pylist(), strict=True)
    return pa.array(
        [str(int(number)) if number and number.is_integer() else text for number, text in pairs], texts.type
    )


def _has_only_integral_floats(values: pa.Array) -> bool:
    """Return whether every non-null element of `values` is a text that matches `INTEGRAL_FLOAT_PATTERN`."""
    import pyarrow.compute as pc

    return is_text(values.type) and bool(pc.all(pc.match_substring_regex(values, INTEGRAL_FLOAT_PATTERN)).as_py())


def _describe_label_variants(labels: pa.Array, option_name: str) -> list[str]:
    """Return a note if any of the distinct `labels` differ only in case or final punctuation."""
    import pyarrow.compute as pc

    if not is_text(labels.type):
        return []
    lower_labels = pc.utf8_rtrim(pc.utf8_lower(labels), FINAL_PUNCTUATION)
    if lower_labels.equals(labels):
        return []
    indices, _ = _encode_column(pa.chunked_array([lower_labels]))
    counts = np.bincount(indices)
    variant_rows = np.flatnonzero(counts[indices] > 1)
    if not len(variant_rows):
        return []
    first_row, second_row = np.flatnonzero(indices == indices[variant_rows[0]])[:2]
    examples = f"{labels[first_row].as_py()!r:.60} and {labels[second_row].as_py()!r:.60}"
    return [
        f"{len(variant_rows):,} {option_name} labels differ only in case or final punctuation, such as {examples}. "
        "They are not merged."
    ]
