"""The protocols through which a job's steps use threads, progress reporting, memory and checkpoints."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from nearkin.types import Array

# The estimated memory per row and per pair, excluding the records. The resident part is read at random, and so cannot
# be spilled.
ROW_BYTES = 400
RESIDENT_ROW_BYTES = 32
PAIR_BYTES = 120
RESIDENT_PAIR_BYTES = 32


class GrowableArray(Protocol):
    """An intermediate array that is built by appending."""

    def append(self, values: Array) -> None:
        """Append a copy of `values`."""

    def to_array(self) -> Array:
        """Return a view of all the values appended so far."""


class Checkpoint(NamedTuple):
    """The saved output of a finished stage.

    Attributes:
        arrays: One-dimensional arrays, by name.
        metadata: Any value that can be serialized as JSON.
    """

    arrays: dict[str, Array]
    metadata: Any = None


class TaskRunner(Protocol):
    """Runs tasks on several threads.

    Attributes:
        thread_count: The number of threads.
        cancel_flag: A one-element array that long-running kernels poll. They return early once it is nonzero.
    """

    thread_count: int
    cancel_flag: Array

    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item], bytes_per_task: int = 0
    ) -> Iterator[Result]:
        """Run `task` on `items` in parallel and yield the results in order, reading only a few items ahead.

        Args:
            task: The function to call on each item.
            items: The inputs, which are read lazily.
            bytes_per_task: The number of bytes that one task reads at random, if that may be large. Once the job has
                spilled, it limits the number of concurrent tasks.

        Returns:
            An iterator over the results.
        """

    def run[Item](self, task: Callable[[Item], object], items: Iterable[Item]) -> None:
        """Run `task` on `items` in parallel and wait for all of them. `task` writes its result in place."""


class ProgressReporter(Protocol):
    """Displays progress."""

    def start_progress(self, name: str, total: float | None) -> Callable[[float], None]:
        """Start the step `name`. Return a function that advances it by a part of `total`."""


class MemoryManager(Protocol):
    """Keeps a job within its memory limit, by spilling arrays to files."""

    @property
    def window_bytes(self) -> int | None:
        """The number of bytes that a step may read at random, or None until arrays are spilled."""

    def create_buffer(self, dtype: type) -> GrowableArray:
        """Return an empty growable array of `dtype`."""

    def reserve_memory(self, byte_count: int, *, resident_bytes: int = 0) -> None:
        """Add `byte_count` to the job's memory estimate. This is not thread-safe, so tasks must not call it.

        Args:
            byte_count: The additional bytes that the job will hold.
            resident_bytes: The total that is read at random, and so cannot be spilled.

        Raises:
            OptionError: If `resident_bytes` exceeds the memory limit.
        """

    def evict_pages(self, required_bytes: int = 0) -> None:
        """Evict the pages of mapped files, if they and `required_bytes` more would exceed the limit."""

    def call_without_spilling[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` and return its result. The arrays that it allocates are never spilled."""

    def register_mapping(self, array: Array) -> None:
        """Let `evict_pages` evict the pages of `array`, if it is a read-only mapping of a file."""


class CheckpointStore(Protocol):
    """Keeps finished stages for a later run of the same job."""

    def load_checkpoint(self, stage: str) -> Checkpoint | None:
        """Return the checkpoint of `stage` from an earlier run, if there is one. Its arrays must not be modified."""

    def save_checkpoint(self, stage: str, checkpoint: Checkpoint) -> None:
        """Save `checkpoint` for `stage`, if the job can be resumed."""


class Engine(TaskRunner, ProgressReporter, MemoryManager, CheckpointStore, Protocol):
    """All four services. A function that uses only one should take that protocol."""
