"""The life cycle of a job's scratch files: none exist until the job starts to spill."""

import errno
import logging
import os
import weakref

from nearkin.errors import StorageError
from nearkin.runtime.buffers import SpillableBuffer
from nearkin.runtime.checkpoints import CheckpointDirectory, create_work_root, get_run_directory, get_work_root
from nearkin.runtime.memory import read_memory_usage
from nearkin.runtime.spill import SpillSession, find_mapping
from nearkin.types import Array

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class ScratchSpace:
    """The scratch files in `work_dir` of the job `digest`, whose memory limit is `memory_bytes`.

    Attributes:
        spill: None until `start_spilling` is called.
    """

    def __init__(self, work_dir: str | os.PathLike[str] | None, digest: str | None, memory_bytes: int) -> None:
        self.spill: SpillSession | None = None
        self._work_dir = work_dir
        self._digest = digest
        self._memory_bytes = memory_bytes
        self._baseline_usage = read_memory_usage()
        self._buffers: weakref.WeakSet[SpillableBuffer] = weakref.WeakSet()

    def has_earlier_run(self) -> bool:
        """Return whether a run of the same job has left a directory."""
        return bool(self._digest) and get_run_directory(get_work_root(self._work_dir), self._digest).is_dir()

    def start_spilling(self) -> None:
        """Move the registered buffers, and large arrays allocated later, to files. A second call does nothing."""
        if self.spill is not None:
            return
        directory = CheckpointDirectory(create_work_root(self._work_dir), self._digest)
        self.spill = SpillSession(directory, self._memory_bytes, self._baseline_usage)
        for buffer in list(self._buffers):
            buffer.spill(directory.generate_array_path(), self.spill.map_file)
        self.spill.install_allocator()

    def register_buffer(self, buffer: SpillableBuffer) -> None:
        """Spill `buffer` now if spilling has started, and otherwise when it does."""
        self._buffers.add(buffer)
        if self.spill is not None:
            buffer.spill(self.spill.directory.generate_array_path(), self.spill.map_file)

    def register_mapping(self, array: Array) -> None:
        """Let `evict_pages` evict the pages of `array`, if it is a read-only mapping of a file."""
        if self.spill is None:
            return
        mapping = find_mapping(array)
        if mapping is not None and memoryview(mapping).readonly:
            self.spill.monitor.register_mapping(mapping)

    def evict_pages(self, required_bytes: int) -> None:
        """Evict the pages of mapped files, if they and `required_bytes` more would exceed the memory limit."""
        if self.spill is not None:
            self.spill.monitor.evict_if_over_limit(required_bytes)

    def measure_peak_bytes(self) -> int:
        """Measure the files, and return the largest total size measured so far."""
        if self.spill is None:
            return 0
        self.spill.update_peak_disk_bytes()
        return self.spill.peak_disk_bytes

    def close(self, *, keep_checkpoints: bool) -> None:
        """Delete the files, except for the checkpoints if `keep_checkpoints` is true."""
        if self.spill is not None and self.spill.close(keep_checkpoints=keep_checkpoints):
            logger = logging.getLogger("nearkin")
            logger.warning(
                "Checkpoints are kept in %s. Run the same job again to resume from them.", self.spill.directory.path
            )

    def raise_if_disk_full(self, error: object) -> None:
        """Raise StorageError if `error`, which ended the job, means that the scratch files filled their disk."""
        if self.spill is not None and isinstance(error, MemoryError):
            error_number = self.spill.last_errno
        else:
            error_number = getattr(error, "errno", 0)
        if error_number not in DISK_FULL_ERRNOS:
            return
        root = get_work_root(self._work_dir)
        file_name = getattr(error, "filename", None)
        if not file_name or str(file_name).startswith(str(root)):
            raise StorageError(
                f"The scratch files do not fit in {root}: {os.strerror(error_number)}. "
                "Free disk space or choose another --work-dir, and run the job again."
            ) from None
