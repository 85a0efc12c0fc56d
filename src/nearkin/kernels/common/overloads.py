"""The helpers that verification and the index need from a measure. Each scorer or sketch class implements its own."""

from typing import Any

from nearkin.kernels.jit.decorators import OverloadedHelper
from nearkin.types import Array, Scalar


@OverloadedHelper
def score_pair(scorer: Any, query: Array, candidate: Array, is_loaded: Scalar) -> Any:
    """Compute the exact score of two records.

    Args:
        scorer: The scratch state of one thread.
        query: The record that consecutive calls share.
        candidate: The other record.
        is_loaded: Whether an earlier call has already loaded `query` into `scorer`.

    Returns:
        The score, which is higher for a better match, and `is_loaded` for the next call with the same `query`.
    """


@OverloadedHelper
def prefetch_record(scorer: Any, values: Array, starts: Array, sizes: Array, row: Scalar) -> Any:
    """Prefetch the record of `row`, which is likely to be scored next, if that is worthwhile for `scorer`."""


@OverloadedHelper
def load_sketch_header(sketches: Any, row: Scalar) -> Any:
    """Return the value that `passes_filter` needs for `row`, so that it is read once for all of its candidates."""


@OverloadedHelper
def passes_filter(sketches: Any, header: Scalar, candidate: Scalar, prefetch_row: Scalar) -> Any:
    """Return whether the row with `header` and `candidate` pass the filter. Prefetch the sketch of `prefetch_row`."""


@OverloadedHelper
def get_common_width(sketches: Any, rows: Array) -> Any:
    """Return the number of words in the widest sketch that all of `rows` have."""


@OverloadedHelper
def locate_sketch(sketches: Any, row: Scalar, width: Scalar) -> Any:
    """Locate the sketch of `row` that has `width` words.

    Returns:
        The sketch's start in `sketches.words`, and the row's allowance: its contribution to the maximum Hamming
        distance of a pair, times 2**32.
    """


@OverloadedHelper
def recheck_pair(sketches: Any, row: Scalar, candidate: Scalar) -> Any:
    """Check `row` and `candidate` again after they have passed at the common width.

    Returns:
        Whether the pair passes the full filter, and whether this table must list it.
    """
