"""Parallel map over batches of records, for the hash families and the predicates."""

from collections.abc import Callable, Iterable, Iterator, Sized

from nearkin.errors import offset_row_errors
from nearkin.runtime.threads import ThreadPool, enumerate_batches


def map_batches[Batch: Sized, Result](
    function: Callable[[Batch], Result], batches: Iterable[Batch], threads: int | None
) -> Iterator[Result]:
    """Yield `function(batch)` for each of `batches`, in order. A RowError counts rows from the first batch."""

    def process_batch(numbered_batch: tuple[int, Batch]) -> Result:
        first_row, batch = numbered_batch
        with offset_row_errors(first_row):
            return function(batch)

    with ThreadPool(threads) as pool:
        yield from pool.map(process_batch, enumerate_batches(batches))
