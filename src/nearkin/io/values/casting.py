"""Column-wide casts and checks that the number and date parsers share."""

import pyarrow as pa
import pyarrow.compute as pc

from nearkin.errors import RowError

PROBE_ROWS = 64  # A failing cast still visits every row, so a short prefix is tried first.


def try_cast(texts: pa.Array, data_type: pa.DataType) -> pa.Array | None:
    """Return `texts` cast to `data_type`, or None if any value is invalid."""
    try:
        texts[:PROBE_ROWS].cast(data_type)
        return texts.cast(data_type)
    except pa.ArrowInvalid:
        return None


def has_any(mask: pa.Array) -> bool:
    """Return whether any element of `mask` is true. Nulls count as false."""
    return bool(mask.true_count)


def reject_rows(mask: pa.Array, problem: str) -> None:
    """Raise RowError with `problem` for the first row where `mask` is true, if any."""
    if has_any(mask):
        raise RowError(pc.index(mask, True).as_py(), problem)
