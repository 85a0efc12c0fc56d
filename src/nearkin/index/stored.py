"""The life cycle of an index: creating, opening, committing and closing it."""

import contextlib
import dataclasses
import logging
from pathlib import Path
from typing import Literal, NamedTuple, Self, override

from nearkin.errors import OptionError, StorageError
from nearkin.index.input_encoding import IndexInput
from nearkin.index.mutable import MutableIndex
from nearkin.index.settings import IndexSettings, is_unresolved
from nearkin.index.storage.commits import IndexWriter, PreparedCommit, read_commit
from nearkin.index.storage.manifest import MANIFEST_NAME, read_manifest
from nearkin.metrics import Measure
from nearkin.options import NormalForm, Options, check_local_path
from nearkin.records.input_types import FilePath
from nearkin.segments.merging import merge_segments
from nearkin.segments.segment import verify_segment
from nearkin.segments.snapshot import Snapshot


class _PendingCommit(NamedTuple):
    """A prepared commit, with the in-memory snapshot that it was prepared from."""

    source_snapshot: Snapshot
    commit: PreparedCommit


class Index(MutableIndex):
    """A mutable, thread-safe collection of rows that answers similarity queries, in memory or in a directory.

    Its options and TF-IDF weights never change. It holds new rows in memory until it commits, so it has no `memory` or
    `work_dir` option. As a context manager, a writable index commits on a clean exit and always closes.

    Examples:
        >>> index = Index(threshold=0.5, shingle="words:1")
        >>> _ = index.add(["red iron kettle", "blue glass vase"], ids=["kettle", "vase"])
        >>> hits = index.query("a red iron kettle")
        >>> hits.ids.tolist(), hits.scores.tolist()
        (['kettle'], [0.75])
    """

    def __init__(
        self,
        *,
        measure: Measure | None = None,
        threshold: float | None = None,
        shingle: str = "words:5",
        normalize: NormalForm = "standard",
        recall: float = 0.99,
        seed: int = 0,
        threads: int | None = None,
        tables: int | None = None,
        key_length: int | None = None,
        progress: bool = False,
        fit: IndexInput | Literal[True] | None = None,
    ) -> None:
        """Create an empty index in memory.

        Args:
            measure: The similarity or distance. By default the first rows select it: cosine for vectors of floats,
                weighted-jaccard for weighted tokens, and otherwise jaccard.
            threshold: The minimum similarity or maximum distance of a match, inclusive. By default 0.9 for cosine and
                0.8 for other similarities. A distance has no default.
            shingle: How a text is tokenized: `"words:N"` or `"chars:N"`.
            normalize: The text normalization: `"standard"`, `"loose"` or `"none"`.
            recall: The minimum probability of finding each true match. 1 selects an exact search.
            seed: Selects the hash functions.
            threads: The thread count. By default `OMP_NUM_THREADS`, else every available core.
            tables: The number of hash tables. With `key_length`, it overrides `recall`.
            key_length: The number of hashes in each table's key.
            progress: Whether to show progress bars on a terminal.
            fit: For cosine on texts, the rows to compute TF-IDF weights from, or True to use the first added batch.

        Raises:
            OptionError: An option is invalid, or `fit` is given for a measure other than cosine.
            DataTypeError: `fit` holds neither texts nor token lists.
        """
        settings = IndexSettings(
            Options(
                measure=measure,
                threshold=threshold,
                shingle=shingle,
                normalize=normalize,
                recall=recall,
                seed=seed,
                threads=threads,
                tables=tables,
                key_length=key_length,
                progress=progress,
            ),
            fit_first_batch=fit is True,
        )
        self._initialize_state(settings, settings.create_unresolved_snapshot())
        if fit is not None and not self.options.metric.is_angular:
            raise OptionError("fit gives the TF-IDF weights that cosine needs for texts. Set the measure to cosine.")
        if fit is not None and fit is not True:
            self._fit_weights(fit)

    def _initialize_state(self, settings: IndexSettings, snapshot: Snapshot) -> None:
        """Initialize an index that has no directory yet. `open` calls this instead of the constructor."""
        super().__init__(settings, snapshot)
        self._committed_snapshot = snapshot
        self._directory: Path | None = None
        self._writer: IndexWriter | None = None
        self._commit_id_by_directory: dict[Path, str] = {}  # the last commit that this object read or wrote
        self._pending_commit: _PendingCommit | None = None

    @classmethod
    def create(
        cls,
        path: FilePath,
        *,
        measure: Measure | None = None,
        threshold: float | None = None,
        shingle: str = "words:5",
        normalize: NormalForm = "standard",
        recall: float = 0.99,
        seed: int = 0,
        threads: int | None = None,
        tables: int | None = None,
        key_length: int | None = None,
        progress: bool = False,
        fit: IndexInput | Literal[True] | None = None,
    ) -> Self:
        """Lock the directory `path`, and return a new writable index. If it never commits, nothing is left there.

        Args:
            path: The index's directory. It is created if necessary.
            measure: As for `Index`.
            threshold: As for `Index`.
            shingle: As for `Index`.
            normalize: As for `Index`.
            recall: As for `Index`.
            seed: As for `Index`.
            threads: As for `Index`.
            tables: As for `Index`.
            key_length: As for `Index`.
            progress: As for `Index`.
            fit: As for `Index`.

        Returns:
            An empty index that holds the write lock until `close`.

        Raises:
            OptionError: An option is invalid.
            StorageError: `path` already holds an index, or cannot be used.
            LockedIndexError: Another writer has locked `path`.
        """
        directory = _resolve_directory(path)
        with contextlib.ExitStack() as on_failure:
            writer = on_failure.enter_context(contextlib.closing(IndexWriter.create_directory(directory)))
            if (directory / MANIFEST_NAME).exists():
                raise StorageError(f"{directory} already holds an index. Open it, or choose another path.")
            index = cls(
                measure=measure,
                threshold=threshold,
                shingle=shingle,
                normalize=normalize,
                recall=recall,
                seed=seed,
                threads=threads,
                tables=tables,
                key_length=key_length,
                progress=progress,
                fit=fit,
            )
            index._directory = directory
            index._writer = writer
            index._committed_snapshot = index._snapshot
            on_failure.pop_all()
        return index

    @classmethod
    def open(
        cls, path: FilePath, *, writable: bool = False, threads: int | None = None, progress: bool = False
    ) -> Self:
        """Memory-map the last commit of a stored index. Many processes may read it while one writes.

        Args:
            path: The index's directory.
            writable: Whether to take the write lock, which is held until `close`.
            threads: As for `Index`.
            progress: As for `Index`.

        Returns:
            The index, with its stored options.

        Raises:
            StorageError: `path` holds no index of a supported format.
            DamagedIndexError: A file is missing or truncated.
            LockedIndexError: `writable` is set, and another writer holds the lock.
        """
        directory = _resolve_directory(path)
        with contextlib.ExitStack() as on_failure:
            writer = None
            if writable:
                read_manifest(directory)  # so that no lock is left in a directory that is no index
                writer = on_failure.enter_context(contextlib.closing(IndexWriter(directory)))
            manifest, snapshot = read_commit(directory)
            index = cls.__new__(cls)
            settings = manifest.unresolved_settings or IndexSettings(manifest.schema.options)
            options = dataclasses.replace(settings.options, threads=threads, progress=progress)
            index._initialize_state(IndexSettings(options, settings.fit_first_batch), snapshot)
            index._directory = directory
            index._writer = writer
            index._commit_id_by_directory[directory] = manifest.commit_id
            on_failure.pop_all()
        return index

    def __enter__(self) -> Self:
        if self._directory is None and self._commit_id_by_directory:
            raise StorageError(
                "save wrote a copy, so there is nothing to commit to. Use Index.open(path, writable=True)."
            )
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        try:
            if exception_type is None and self._writer is not None:
                self.commit()
        finally:
            self.close()

    def __repr__(self) -> str:
        location = f" at {self._directory}" if self._directory else ""
        return f"<Index: {len(self):,} rows{location}; {self.plan}>"

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Atomically write a copy to a directory. If that is the index's own writable directory, commit instead.

        Args:
            path: The destination directory.
            overwrite: Whether to replace an index at `path`. It is not needed if this object read or wrote the last
                commit there.

        Raises:
            StorageError: `path` holds another index and `overwrite` is not set, or `path` cannot be used.
            LockedIndexError: Another writer has locked `path`.
        """
        directory = _resolve_directory(path)
        if directory == self._directory and self._writer is not None:
            self.commit()
            return
        with self._write_lock, contextlib.closing(IndexWriter.create_directory(directory)) as writer:
            if (
                not overwrite
                and (directory / MANIFEST_NAME).exists()
                and read_manifest(directory).commit_id != self._commit_id_by_directory.get(directory)
            ):
                raise StorageError(f"{directory} holds another index. Pass overwrite=True to replace it.")
            prepared = writer.prepare_commit(self._snapshot, self._get_unresolved_settings())
            try:
                writer.publish_commit(prepared)
            finally:
                # The rename may have succeeded even if the sync after it failed.
                if not prepared.staged_manifest_path.exists():
                    self._commit_id_by_directory[directory] = prepared.commit_id

    def prepare_commit(self) -> None:
        """Write and sync the files of the next `commit`, which then only renames one. Readers see no change yet.

        Raises:
            StorageError: The index is read-only, closed, or has no directory.
            OSError: A file cannot be written.
        """
        with self._lock_for_write():
            writer = self._require_writer()
            if self._has_uncommitted_changes(writer):
                self._prepare_commit(writer)

    def commit(self) -> None:
        """Make the changes durable and visible to readers. After a failure they remain in memory, to commit again.

        Raises:
            StorageError: The index is read-only, closed, or has no directory.
            OSError: A file cannot be written.
        """
        with self._lock_for_write():
            writer = self._require_writer()
            if self._has_uncommitted_changes(writer):
                self._commit_changes(writer, compact=False)
                writer.delete_unused_files()

    def compact(self) -> None:
        """Merge all segments without their removed rows. A stored index commits. TF-IDF weights do not change.

        Raises:
            StorageError: The index is read-only or closed.
            DamagedIndexError: A segment does not match its checksum.
        """
        with self._lock_for_write():
            if self._writer is not None:
                self._commit_changes(self._writer, compact=True)
                undeleted_paths = self._writer.delete_unused_files()
                if undeleted_paths:
                    logging.getLogger("nearkin").warning(
                        "Could not delete %r, which may hold removed rows. Refresh all readers and compact again.",
                        list(map(str, undeleted_paths)),
                    )
            elif self._snapshot.segments:
                segments = self._snapshot.segments
                for segment in segments:
                    verify_segment(segment)
                self._snapshot = dataclasses.replace(self._snapshot, segments=(merge_segments(segments),))

    def refresh(self) -> None:
        """Load the last commit into a read-only index. It has no effect on a writable or in-memory index.

        Raises:
            StorageError: The directory no longer holds an index with the same options.
        """
        with self._write_lock:
            if self._directory is not None and self._writer is None:
                manifest, snapshot = read_commit(self._directory, self._snapshot.segments)
                if not self._settings.is_compatible(self._snapshot, snapshot.schema):
                    raise StorageError(f"{self._directory} now holds an index with other options. Open it again.")
                self._snapshot = snapshot
                self._commit_id_by_directory[self._directory] = manifest.commit_id
                self._committed_snapshot = snapshot  # The previous snapshot would keep deleted files mapped.

    def close(self) -> None:
        """Release the write lock and discard uncommitted changes. The index remains readable."""
        with self._write_lock:
            if self._writer is not None:
                writer = self._writer
                self._writer = None
                self._pending_commit = None
                self._snapshot = self._committed_snapshot
                writer.close()

    def check(self) -> None:
        """Verify every stored byte against its checksum.

        Raises:
            DamagedIndexError: A file is missing or has changed.
        """
        if self._directory is not None:
            _, snapshot = read_commit(self._directory)
            for segment in snapshot.segments:
                verify_segment(segment)

    def _require_writer(self) -> IndexWriter:
        """Return the writer, or raise StorageError if the index has none."""
        if self._writer is None:
            raise StorageError("This index has no directory to commit to. Use save.")
        return self._writer

    def _has_uncommitted_changes(self, writer: IndexWriter) -> bool:
        """Return whether the snapshot changed since the last commit, or the directory of `writer` has no commit yet."""
        return self._snapshot is not self._committed_snapshot or writer.directory not in self._commit_id_by_directory

    def _get_unresolved_settings(self) -> IndexSettings | None:
        """Return the settings for the manifest to store if the index is unresolved, and otherwise None."""
        return self._settings if is_unresolved(self._snapshot) else None

    def _prepare_commit(self, writer: IndexWriter, *, compact: bool = False) -> PreparedCommit:
        """Return a prepared commit of the current snapshot, reusing the pending one unless `compact` is set."""
        if compact or self._pending_commit is None or self._pending_commit.source_snapshot is not self._snapshot:
            self._pending_commit = None  # The writer deletes its files, even if the next call fails.
            prepared = writer.prepare_commit(self._snapshot, self._get_unresolved_settings(), compact=compact)
            self._pending_commit = _PendingCommit(self._snapshot, prepared)
        return self._pending_commit.commit

    def _commit_changes(self, writer: IndexWriter, *, compact: bool) -> None:
        """Commit, and drop all references to the replaced segments: Windows cannot delete a memory-mapped file."""
        prepared = self._prepare_commit(writer, compact=compact)
        self._pending_commit = None
        writer.publish_commit(prepared)
        self._commit_id_by_directory[writer.directory] = prepared.commit_id
        self._committed_snapshot = prepared.snapshot
        self._snapshot = prepared.snapshot

    @override
    def _check_writable(self) -> None:
        if self._writer is not None:
            self._writer.check_owner()
        elif self._directory is not None:
            raise StorageError(f"{self._directory} is open read-only, or closed. Open it with writable=True.")


def _resolve_directory(path: FilePath) -> Path:
    """Return `path` as an absolute path without symbolic links. Raise OptionError if it is a URI."""
    check_local_path("The index directory", path)
    return Path(path).resolve()
