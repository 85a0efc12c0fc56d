"""The engines that run a job on this machine's threads."""

import contextvars
from collections.abc import Callable, Iterable, Iterator
from typing import override

import numpy as np

from nearkin.options import Options
from nearkin.runtime.buffers import SpillableBuffer
from nearkin.runtime.checkpoint_store import ScratchCheckpointStore
from nearkin.runtime.engine import Checkpoint
from nearkin.runtime.memory import get_default_memory_limit
from nearkin.runtime.memory_budget import MemoryBudget
from nearkin.runtime.progress import ProgressBar
from nearkin.runtime.scratch_space import ScratchSpace
from nearkin.runtime.threads import ThreadPool, get_default_thread_count
from nearkin.types import Array

THREAD_BYTES = 1 << 27  # the estimated size of the batches that one thread holds
MIN_THREAD_LIMIT = 2  # The memory limit never reduces the thread count below this.
MAX_PENDING_WINDOWS = 2  # The pending tasks together read at most this multiple of `window_bytes` at random.


class LocalEngine(ThreadPool):
    """An `Engine` with no memory limit and no checkpoints.

    Args:
        threads: The number of threads, or None for the default.
        progress: Whether to show a progress bar.
    """

    def __init__(self, threads: int | None, *, progress: bool = False) -> None:
        super().__init__(threads)
        self._progress = ProgressBar(enabled=progress)
        self.cancel_flag = np.zeros(1, np.int32)

    @override
    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.cancel_flag[0] = 1
        super().__exit__(error_type)
        self._progress.close()

    @property
    def window_bytes(self) -> int | None:
        """None, since this engine never spills."""
        return None

    def create_buffer(self, dtype: type) -> SpillableBuffer:
        """Return an empty growable array of `dtype`."""
        return SpillableBuffer(dtype, self.reserve_memory)

    def start_progress(self, name: str, total: float | None) -> Callable[[float], None]:
        """Start the step `name`. Return a function that advances it by a part of `total`."""
        return self._progress.start_progress(name, total)

    def reserve_memory(self, byte_count: int, *, resident_bytes: int = 0) -> None:
        """Do nothing, since there is no memory limit."""

    def evict_pages(self, required_bytes: int = 0) -> None:
        """Do nothing, since there is no memory limit."""

    def call_without_spilling[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` with NumPy's default allocator, which a new `contextvars` context has."""
        return contextvars.Context().run(function)

    def register_mapping(self, array: Array) -> None:
        """Do nothing, since this engine never evicts pages."""

    def load_checkpoint(self, stage: str) -> Checkpoint | None:
        """Return None, since this engine keeps no checkpoints."""
        return None

    def save_checkpoint(self, stage: str, checkpoint: Checkpoint) -> None:
        """Do nothing, since this engine keeps no checkpoints."""


class SpillingEngine(LocalEngine):
    """An engine that spills to scratch files once its memory budget is exceeded, and then saves checkpoints.

    Args:
        options: Gives the threads, the memory limit, the work directory and the progress display.
        digest: Names a job that a later run can resume. It must change with anything that the stages depend on.

    Attributes:
        memory_bytes: The memory limit.
    """

    def __init__(self, options: Options, digest: str | None = None) -> None:
        self.memory_bytes = options.memory_bytes or get_default_memory_limit()
        max_thread_count = max(self.memory_bytes // THREAD_BYTES, MIN_THREAD_LIMIT)
        thread_count = min(options.threads or get_default_thread_count(), max_thread_count)
        super().__init__(thread_count, progress=options.progress)
        self._budget = MemoryBudget(self.memory_bytes)
        self._scratch_space = ScratchSpace(options.work_dir, digest, self.memory_bytes)
        self._checkpoints = ScratchCheckpointStore(self._scratch_space)

    @override
    def __exit__(self, error_type: type[BaseException] | None, error: object = None, *_: object) -> None:
        super().__exit__(error_type)
        self._scratch_space.close(keep_checkpoints=error_type is not None)
        self._scratch_space.raise_if_disk_full(error)

    @property
    @override
    def window_bytes(self) -> int | None:
        spill = self._scratch_space.spill
        return None if spill is None else max(spill.window_bytes, 1)

    @property
    def scratch_bytes(self) -> int:
        """The largest measured size of the scratch files."""
        return self._scratch_space.measure_peak_bytes()

    @override
    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item], bytes_per_task: int = 0
    ) -> Iterator[Result]:
        def run_task(context_and_item: tuple[contextvars.Context, Item]) -> Result:
            context, item = context_and_item
            try:
                return context.run(task, item)
            finally:
                self.evict_pages()

        # NumPy keeps its allocator in a context variable, so each task runs in a copy of the caller's context.
        items_in_context = ((contextvars.copy_context(), item) for item in items)
        max_pending = None
        if self.window_bytes and bytes_per_task:
            max_pending = MAX_PENDING_WINDOWS * self.window_bytes // bytes_per_task
        return self.map_bounded(run_task, items_in_context, max_pending)

    @override
    def create_buffer(self, dtype: type) -> SpillableBuffer:
        buffer = super().create_buffer(dtype)
        self._scratch_space.register_buffer(buffer)
        return buffer

    @override
    def start_progress(self, name: str, total: float | None) -> Callable[[float], None]:
        self._scratch_space.measure_peak_bytes()
        return super().start_progress(name, total)

    @override
    def reserve_memory(self, byte_count: int, *, resident_bytes: int = 0) -> None:
        self._budget.reserve_bytes(byte_count, resident_bytes)
        if self._budget.requires_spilling:
            self._scratch_space.start_spilling()

    @override
    def evict_pages(self, required_bytes: int = 0) -> None:
        self._scratch_space.evict_pages(required_bytes)

    @override
    def register_mapping(self, array: Array) -> None:
        self._scratch_space.register_mapping(array)

    @override
    def load_checkpoint(self, stage: str) -> Checkpoint | None:
        return self._checkpoints.load_checkpoint(stage)

    @override
    def save_checkpoint(self, stage: str, checkpoint: Checkpoint) -> None:
        self._checkpoints.save_checkpoint(stage, checkpoint)
