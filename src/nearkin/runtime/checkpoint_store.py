"""The policy for when a job loads and saves checkpoints. The `checkpoints` module manages their files."""

import collections
import logging

from nearkin.runtime.engine import Checkpoint
from nearkin.runtime.scratch_space import ScratchSpace


class ScratchCheckpointStore:
    """Keeps checkpoints in `scratch_space`, so only a job that spills has any.

    Only the first run of a stage has a checkpoint: a report runs the stage again under other options.
    """

    def __init__(self, scratch_space: ScratchSpace) -> None:
        self._scratch_space = scratch_space
        self._load_counts: collections.Counter[str] = collections.Counter()

    def load_checkpoint(self, stage: str) -> Checkpoint | None:
        """Return the checkpoint of `stage` from an earlier run, if there is one."""
        self._load_counts[stage] += 1
        if self._load_counts[stage] > 1:
            return None
        if self._scratch_space.spill is None and self._scratch_space.has_earlier_run():
            self._scratch_space.start_spilling()
        spill = self._scratch_space.spill
        checkpoint = None if spill is None else spill.directory.load_checkpoint(stage, spill.map_file)
        if checkpoint is not None:
            logging.getLogger("nearkin").warning("Resuming with the %s of an earlier run.", stage)
        return checkpoint

    def save_checkpoint(self, stage: str, checkpoint: Checkpoint) -> None:
        """Save `checkpoint` for `stage`, if the job has spilled and can be resumed."""
        spill = self._scratch_space.spill
        if spill is not None and spill.directory.is_resumable and self._load_counts[stage] <= 1:
            spill.directory.save_checkpoint(stage, checkpoint, spill.find_backing_file)
