"""Reading the last commit of an index directory, and writing the next.

A commit writes new files under new names, syncs them, and then replaces the manifest by an atomic rename. Only after
the rename is synced does it delete the files that the old manifest named. So a crash at any point leaves one complete
commit.
"""

import contextlib
import itertools
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearkin.errors import DamagedIndexError, LockedIndexError, StorageError
from nearkin.index.settings import IndexSettings
from nearkin.index.storage.manifest import (
    INDEX_FILE_PATTERN,
    MANIFEST_NAME,
    Manifest,
    decode_stored_file,
    encode_manifest,
    read_manifest,
)
from nearkin.runtime.durability import sync_directory
from nearkin.segments import stored_file
from nearkin.segments.merging import find_merge_start, stream_merged_sections
from nearkin.segments.segment import (
    ALIGNMENT,
    ITEM_BYTES,
    Sections,
    Segment,
    compute_section_offsets,
    verify_segment,
    view_sections,
)
from nearkin.segments.snapshot import Snapshot
from nearkin.segments.stored_file import StoredFile
from nearkin.types import Array

LOCK_FILE_NAME = "lock"
RANDOM_NAME_BYTES = 8  # of a commit id or a file name; INDEX_FILE_PATTERN expects twice as many hex digits


def read_commit(directory: Path, open_segments: Iterable[Segment] = ()) -> tuple[Manifest, Snapshot]:
    """Memory-map the last commit in `directory`. If a writer deletes its files meanwhile, retry with the newer commit.

    Args:
        directory: The index's directory.
        open_segments: Segments that are already mapped, to reuse if the commit still has them.

    Returns:
        The commit's manifest and its snapshot.

    Raises:
        DamagedIndexError: The manifest is invalid, or a file that it names is missing.
    """
    manifest = read_manifest(directory)
    segment_by_file = {segment.file: segment for segment in open_segments}
    while True:
        try:
            schema = manifest.schema
            segments = tuple(
                _open_segment(directory, entry, schema.table_count, segment_by_file) for entry in manifest.segments
            )
            weights_file = decode_stored_file(directory, manifest.weights_file)
            if weights_file is not None:
                schema = schema.with_weights_file(weights_file)
            return manifest, manifest.create_snapshot(schema, segments)
        except FileNotFoundError as error:
            failed_commit_id = manifest.commit_id
            manifest = read_manifest(directory)
            if manifest.commit_id == failed_commit_id:
                raise DamagedIndexError(f"{error.filename} is missing") from None
        except KeyError, TypeError, IndexError:
            raise DamagedIndexError(f"{directory / MANIFEST_NAME} is not a valid manifest") from None


def check_index_directory(directory: Path) -> None:
    """Raise StorageError if `directory` is a file, or has unrelated files and no manifest. It need not exist."""
    lacks_manifest = directory.is_dir() and not (directory / MANIFEST_NAME).exists()
    has_unrelated_files = lacks_manifest and not all(map(_is_index_file, directory.iterdir()))
    if directory.is_file() or has_unrelated_files:
        raise StorageError(f"{directory} exists and is not an index. Choose a new path, or an empty directory.")


class PreparedCommit(NamedTuple):
    """A commit whose files are durable, and which only needs its staged manifest renamed.

    Attributes:
        commit_id: The commit's random id.
        snapshot: The committed rows, backed by the stored files.
        staged_manifest_path: The new manifest, under a temporary name.
        used_paths: The files that the new manifest names.
    """

    commit_id: str
    snapshot: Snapshot
    staged_manifest_path: Path
    used_paths: frozenset[Path]


class IndexWriter:
    """The only writer of an index directory. The operating system releases its lock if the process dies.

    Attributes:
        directory: The index's directory.
    """

    def __init__(self, directory: Path, created_directories: Sequence[Path] = ()) -> None:
        import filelock

        self.directory = directory
        self._owner_pid = os.getpid()
        self._created_directories = created_directories  # innermost first
        self._written_paths: list[Path] = []  # by the commit in progress
        self._used_paths: frozenset[Path] | None = None  # by the last commit, if it is known to be durable
        self._lock = filelock.FileLock(directory / LOCK_FILE_NAME, blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise LockedIndexError(
                f"Another writer has {directory} open. Wait for it to close, or open the index read-only."
            ) from None

    @classmethod
    def create_directory(cls, directory: Path) -> IndexWriter:
        """Lock `directory`, creating it if needed. Raise StorageError if it holds other files and no index."""
        check_index_directory(directory)
        missing_directories = [path for path in (directory, *directory.parents) if not path.exists()]
        directory.mkdir(parents=True, exist_ok=True)
        for path in missing_directories:
            sync_directory(path.parent)
        return cls(directory, missing_directories)

    def close(self) -> None:
        """Discard any prepared commit and release the lock. If there is no index, undo `create_directory`."""
        if os.getpid() != self._owner_pid:
            return
        try:
            self._discard_written_files()
            self.delete_unused_files()
            has_index = (self.directory / MANIFEST_NAME).exists()
            if not has_index:
                # Deleted before the release, so that it is never another writer's lock.
                _delete_files([self.directory / LOCK_FILE_NAME])
        finally:
            self._lock.release()
        if not has_index:
            with contextlib.suppress(OSError):
                for directory in self._created_directories:
                    directory.rmdir()

    def check_owner(self) -> None:
        """Raise LockedIndexError in a forked child: it inherits the lock, but its commits would undo its parent's."""
        if os.getpid() != self._owner_pid:
            raise LockedIndexError(
                f"Process {self._owner_pid} opened {self.directory} for writing, and only it may write."
            )

    def prepare_commit(
        self, snapshot: Snapshot, unresolved_settings: IndexSettings | None, *, compact: bool = False
    ) -> PreparedCommit:
        """Write and sync all the files for `snapshot`, discarding any earlier prepared commit.

        Args:
            snapshot: The rows to commit.
            unresolved_settings: The settings to store, if the index is unresolved.
            compact: Whether to merge all segments into one, without their deleted rows.

        Returns:
            The commit to pass to `publish_commit`.
        """
        self._discard_written_files()
        commit_id = secrets.token_hex(RANDOM_NAME_BYTES)
        schema = snapshot.schema
        try:
            groups = [snapshot.segments] if compact and snapshot.segments else self._plan_merges(snapshot.segments)
            segments = tuple(self._store_segments(group, schema.table_count, compact=compact) for group in groups)
            stored_snapshot = replace(snapshot, segments=segments)
            weights_file = None
            if schema.token_frequencies is not None:
                weights_file = schema.weights_file
                if weights_file is None or not self._has_file(weights_file):
                    weights_file = self._write_file("weights", schema.token_frequencies.serialized_arrays)
                stored_snapshot = replace(stored_snapshot, schema=schema.with_weights_file(weights_file))
            manifest_bytes = encode_manifest(commit_id, stored_snapshot, unresolved_settings)
            manifest_file = self._write_file("manifest", [manifest_bytes])
            sync_directory(self.directory)
        except BaseException:
            self._discard_written_files()
            raise
        segment_files = [file for segment in segments for file in (segment.file, segment.tombstone_file)]
        used_paths = frozenset(file.path for file in (weights_file, *segment_files) if file is not None)
        return PreparedCommit(commit_id, stored_snapshot, manifest_file.path, used_paths)

    def publish_commit(self, prepared: PreparedCommit) -> None:
        """Make `prepared` the index's last commit."""
        written_paths = self._written_paths
        # From here the manifest may name the new files, so an interrupt must not lead to their deletion.
        self._used_paths = None
        self._written_paths = []
        try:
            stored_file.retry_sharing_violation(
                lambda: prepared.staged_manifest_path.replace(self.directory / MANIFEST_NAME)
            )
        except OSError:
            if prepared.staged_manifest_path.exists():
                self._written_paths = written_paths
            raise
        sync_directory(self.directory)
        self._used_paths = prepared.used_paths

    def delete_unused_files(self) -> list[Path]:
        """Delete the index files that this writer's last commit does not use. Return those that remain."""
        if self._used_paths is None:
            return []
        index_files = [path for path in self.directory.glob("*") if INDEX_FILE_PATTERN.fullmatch(path.name)]
        return _delete_files(path for path in index_files if path not in self._used_paths)

    def _discard_written_files(self) -> None:
        """Delete the files of the commit in progress."""
        _delete_files(self._written_paths)
        self._written_paths = []

    def _has_file(self, file: StoredFile | None) -> bool:
        """Return whether `file` exists in this writer's directory."""
        return file is not None and file.path.parent == self.directory and file.path.exists()

    def _plan_merges(self, segments: Sequence[Segment]) -> list[Sequence[Segment]]:
        """Partition `segments` into consecutive groups, each of which will be stored as one segment.

        Returns:
            A group for each stored segment that is retained, and then one group of the rest: the segments that are not
            in this directory yet, and the stored ones that the merge policy selects.
        """
        stored_count = sum(1 for _ in itertools.takewhile(lambda segment: self._has_file(segment.file), segments))
        live_counts = [segment.live_count for segment in segments[:stored_count]]
        if stored_count < len(segments):  # To the merge policy, the new segments are one.
            live_counts.append(sum(segment.live_count for segment in segments[stored_count:]))
        merge_start = min(stored_count, find_merge_start(live_counts))
        groups: list[Sequence[Segment]] = [[segment] for segment in segments[:merge_start]]
        if merge_start < len(segments):
            groups.append(segments[merge_start:])
        return groups

    def _store_segments(self, group: Sequence[Segment], table_count: int, *, compact: bool) -> Segment:
        """Store `group` as one segment with `table_count` hash tables.

        A single stored segment keeps its file, unless more than half of its rows are deleted or, with `compact`, any.

        Returns:
            The segment, backed by files in this directory.
        """
        first = group[0]
        max_deleted_count = 0 if compact else first.live_count
        if len(group) == 1 and self._has_file(first.file) and first.deleted_count <= max_deleted_count:
            if not first.deleted_count or (first.tombstone_file is not None and first.tombstone_file.path.exists()):
                return first
            return replace(first, tombstone_file=self._write_file("removed", [first.tombstones]))
        for segment in group:  # Otherwise corrupt data would get a valid new checksum.
            verify_segment(segment)
        section_lengths: list[int] = []
        file = self._write_file("segment", _pad_sections(stream_merged_sections(group), section_lengths))
        return _map_segment(file, section_lengths, table_count)

    def _write_file(self, extension: str, chunks: Iterable[Array | bytes]) -> StoredFile:
        """Write and sync `chunks` as a file of the commit in progress, with a random name and `extension`."""
        path = self.directory / f"{secrets.token_hex(RANDOM_NAME_BYTES)}.{extension}"
        self._written_paths.append(path)
        return stored_file.write_file(path, chunks)


def _pad_sections(sections: list[Iterator[Array]], section_lengths: list[int]) -> Iterator[Array | bytes]:
    """Yield the chunks of each of `sections` and padding to ALIGNMENT. Append its item count to `section_lengths`."""
    for chunks, item_bytes in zip(sections, ITEM_BYTES, strict=True):
        item_count = 0
        for chunk in chunks:
            item_count += len(chunk)
            yield chunk
        section_lengths.append(item_count)
        yield bytes(-item_count * item_bytes % ALIGNMENT)


def _map_segment(file: StoredFile, section_lengths: list[int], table_count: int) -> Segment:
    """Memory-map the segment in `file`. Raise DamagedIndexError if `section_lengths` cannot describe it."""
    content = stored_file.map_file(file)
    if not _is_valid_layout(section_lengths, table_count, file.size):
        raise DamagedIndexError(f"the manifest does not describe {file.path}")
    offsets = compute_section_offsets(section_lengths)
    segment = Segment.from_sections(view_sections(content, section_lengths, offsets))
    return replace(segment, file=file, mapped_bytes=content)


def _is_valid_layout(section_lengths: list[int], table_count: int, file_size: int) -> bool:
    """Return whether `section_lengths` fit a non-empty segment of `table_count` hash tables and `file_size` bytes."""
    if len(section_lengths) != len(Sections._fields):
        return False
    lengths = dict(zip(Sections._fields, section_lengths, strict=True))
    row_count = lengths["batch_digests"]
    return (
        row_count > 0
        and min(section_lengths) >= 0
        and lengths["token_offsets"] == lengths["sketch_offsets"] == lengths["id_offsets"] == row_count + 1
        and lengths["entries"] == row_count * (table_count + 1)  # The additional table is that of the ids.
        and compute_section_offsets(section_lengths)[-1] == file_size
    )


def _open_segment(
    directory: Path, entry: dict[str, Any], table_count: int, segment_by_file: dict[StoredFile | None, Segment]
) -> Segment:
    """Return the segment of the manifest `entry`, with its tombstones. A mapping in `segment_by_file` is reused."""
    file = decode_stored_file(directory, entry["file"])
    tombstone_file = decode_stored_file(directory, entry["removed_file"])
    assert file is not None
    segment = segment_by_file.get(file) or _map_segment(file, entry["lengths"], table_count)
    if tombstone_file == segment.tombstone_file:
        return segment
    if tombstone_file is None:
        return _map_segment(file, entry["lengths"], table_count)
    tombstones = stored_file.map_file(tombstone_file)
    stored_file.verify_checksum(tombstone_file, tombstones)
    if len(tombstones) != len(segment.tombstones) or np.bitwise_count(tombstones).sum() != entry["removed"]:
        raise DamagedIndexError(f"the manifest does not describe {tombstone_file.path}")
    return replace(segment, tombstones=tombstones, deleted_count=entry["removed"], tombstone_file=tombstone_file)


def _is_index_file(path: Path) -> bool:
    """Return whether `path` is named like the lock or like a file of a commit."""
    return path.name == LOCK_FILE_NAME or INDEX_FILE_PATTERN.fullmatch(path.name) is not None


def _delete_files(paths: Iterable[Path]) -> list[Path]:
    """Delete `paths`, and return those that could not be deleted. Windows cannot delete a memory-mapped file."""
    undeleted_paths = []
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError:
            undeleted_paths.append(path)
    return undeleted_paths
