"""A thread pool that runs kernels on several cores."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from nearkin.options import check_count

PENDING_TASKS_PER_THREAD = 2
MIN_PARALLEL_TASKS = 2  # A single task runs on the calling thread, which saves waking a worker.


def get_default_thread_count() -> int:
    """Return the number of CPUs that this process may use, capped by a positive `OMP_NUM_THREADS`."""
    cpu_count = os.process_cpu_count() or 1
    requested_count = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested_count.isdecimal() and int(requested_count):
        return min(int(requested_count), cpu_count)
    return cpu_count


def enumerate_batches[Batch: Sized](batches: Iterable[Batch]) -> Iterator[tuple[int, Batch]]:
    """Yield each of `batches` with the index of its first row, which a task needs to number the rows in its errors."""
    first_row = 0
    for batch in batches:
        yield first_row, batch
        first_row += len(batch)


class ThreadPool:
    """A pool for the duration of one call, since a pool that outlived the call would hang in a forked child.

    Attributes:
        thread_count: The number of threads. The constructor replaces None with `get_default_thread_count()`.
    """

    def __init__(self, thread_count: int | None) -> None:
        if thread_count is not None:
            check_count("threads", thread_count)
        self.thread_count = thread_count or get_default_thread_count()
        self._executor = ThreadPoolExecutor(self.thread_count, "nearkin") if self.thread_count > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._executor is not None:
            self._executor.shutdown(wait=error_type is None, cancel_futures=True)

    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item], bytes_per_task: int = 0
    ) -> Iterator[Result]:
        """Run `task` on `items` in parallel and yield the results in order. `bytes_per_task` is for subclasses."""
        return self.map_bounded(task, items, None)

    def map_bounded[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item], max_pending: int | None
    ) -> Iterator[Result]:
        """Yield the results of `map`, with at most `max_pending` tasks submitted and not yet yielded."""
        default_max_pending = PENDING_TASKS_PER_THREAD * self.thread_count + 1
        max_pending = default_max_pending if max_pending is None else min(max_pending, default_max_pending)
        if self._executor is None or max_pending < MIN_PARALLEL_TASKS:
            yield from map(task, items)
            return
        remaining_items = iter(items)
        first_items = list(itertools.islice(remaining_items, MIN_PARALLEL_TASKS))
        if len(first_items) < MIN_PARALLEL_TASKS:
            yield from map(task, first_items)
            return
        pending = collections.deque(self._executor.submit(task, item) for item in first_items)
        first_items.clear()  # The items may be large batches, so no variable keeps a reference to one.
        while pending:
            next_items = itertools.islice(remaining_items, max_pending - len(pending))
            pending.extend(self._executor.submit(task, item) for item in next_items)
            yield pending.popleft().result()

    def run[Item](self, task: Callable[[Item], object], items: Iterable[Item]) -> None:
        """Run `task` on `items` in parallel, discard the results, and return once every task has finished."""
        collections.deque(self.map(task, items), maxlen=0)
