"""Replacing several files together: stage all of them, then publish all of them, and roll back on a failure."""

import contextlib
import itertools
import shutil
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol, override

from nearkin.errors import StorageError
from nearkin.io.storage.uris import escape_undecodable
from nearkin.runtime.durability import sync_directory

DEFERRED_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


class Replacement(Protocol):
    """The creation, replacement or deletion of one file, as a two-phase commit.

    Attributes:
        name: The file's name for messages.
        is_reversible: Whether `roll_back` can succeed. Valid after `stage`.
    """

    name: str
    is_reversible: bool

    def stage(self, *, keep_backup: bool) -> None:
        """Do the slow work, with no visible effect. Without `keep_backup`, `roll_back` will not be needed."""

    def publish(self) -> None:
        """Make the change visible atomically."""

    def roll_back(self) -> None:
        """Undo a successful `publish`."""


class LocalReplacement(Replacement):
    """Renames `source`, a file or a new directory, to `target`. If there is no `source`, it deletes `target`."""

    is_reversible = True

    def __init__(self, source: Path, target: Path, backup: Path) -> None:
        self.name = escape_undecodable(str(target))
        self._source = source
        self._has_source = source.exists()
        self._target = target.resolve() if self._has_source else target.absolute()
        self._backup = backup
        self._new_parents: list[Path] = []

    @property
    def changed_directories(self) -> list[Path]:
        """The directories whose entries `publish` changed."""
        if not self._target.parent.is_dir():
            return []
        subdirectories = [directory for directory, _, _ in self._target.walk()]
        return [*subdirectories, self._target.parent, *(parent.parent for parent in self._new_parents)]

    @override
    def stage(self, *, keep_backup: bool) -> None:
        if not self._target.is_file():
            return
        if self._has_source:
            shutil.copymode(self._target, self._source)
        if keep_backup:
            try:
                self._backup.hardlink_to(self._target.resolve())
            except OSError:  # FAT and many network file systems have no hard links.
                shutil.copy2(self._target, self._backup)

    @override
    def publish(self) -> None:
        if not self._has_source:
            self._target.unlink(missing_ok=True)
            return
        self._new_parents = list(itertools.takewhile(lambda parent: not parent.exists(), self._target.parents))
        self._target.parent.mkdir(parents=True, exist_ok=True)
        self._source.replace(self._target)

    @override
    def roll_back(self) -> None:
        if self._backup.exists():
            self._backup.replace(self._target)
        elif self._has_source:
            self._target.replace(self._source)
        for parent in self._new_parents:
            with contextlib.suppress(OSError):
                parent.rmdir()


def stage_all(replacements: Sequence[Replacement]) -> None:
    """Stage each of `replacements`. A failure leaves every target unchanged."""
    for replacement in replacements:
        try:
            replacement.stage(keep_backup=len(replacements) > 1)
        except OSError as error:
            raise StorageError(f"{replacement.name} cannot be written: {error}. No output was changed.") from None


def publish_all(replacements: Sequence[Replacement]) -> None:
    """Publish the staged `replacements`, or restore their targets. A signal is handled afterwards."""
    published: list[Replacement] = []
    with _defer_signals():
        for replacement in sorted(replacements, key=lambda replacement: not replacement.is_reversible):
            try:
                replacement.publish()
            except OSError as error:
                outcome = _roll_back_all(published)
                raise StorageError(f"{replacement.name} cannot be written: {error}. {outcome}") from None
            published.append(replacement)
        local_replacements = [replacement for replacement in published if isinstance(replacement, LocalReplacement)]
        directories = {path for replacement in local_replacements for path in replacement.changed_directories}
        for directory in directories:
            # A write-only directory cannot be opened, and some network file systems cannot sync one.
            with contextlib.suppress(OSError):
                sync_directory(directory)


def _roll_back_all(published: list[Replacement]) -> str:
    """Roll back `published` in reverse order, and return a sentence that describes the state of the outputs."""
    unrestored_names = []
    for replacement in reversed(published):
        try:
            replacement.roll_back()
        except OSError:
            unrestored_names.append(replacement.name)
    if not unrestored_names:
        return "No output was changed."
    return f"{', '.join(unrestored_names)} could not be restored. Run the command again to complete the outputs."


@contextlib.contextmanager
def _defer_signals() -> Iterator[None]:
    """Record DEFERRED_SIGNALS while the context is active, and raise them again on exit."""
    received: list[int] = []
    try:
        with contextlib.ExitStack() as handlers:
            # Python runs signal handlers only in the main thread.
            if threading.current_thread() is threading.main_thread():
                for number in (getattr(signal, name) for name in DEFERRED_SIGNALS if hasattr(signal, name)):
                    previous = signal.signal(number, lambda number, _: received.append(number))
                    handlers.callback(signal.signal, number, previous)
            yield
    finally:
        for number in received:
            signal.raise_signal(number)
