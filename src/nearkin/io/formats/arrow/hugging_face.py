"""The metadata of Hugging Face datasets: which Arrow files are live, and what a filtered copy needs to load."""

import fnmatch
import hashlib
import json
import posixpath
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from nearkin.errors import DataError
from nearkin.io.storage.locations import Location

STATE_NAME = "state.json"
INFO_NAME = "dataset_info.json"
SPLITS_NAME = "dataset_dict.json"
CACHE_GLOB = "cache-*.arrow"
SIZE_FIELDS = ("splits", "dataset_size", "size_in_bytes", "post_processing_size")  # wrong once rows are removed
FINGERPRINT_DIGITS = 16


def find_metadata_files(files: Sequence[Location]) -> set[str]:
    """Return the names of the `files`, a recursive listing, that are the metadata of a Hugging Face dataset.

    A dataset is a directory that has both `dataset_info.json` and Arrow or Parquet shards.
    """
    paths = {file.name: PurePath(file.path) for file in files if file.path.endswith(".json")}
    info_directories = {path.parent for path in paths.values() if path.name == INFO_NAME}
    if not info_directories:
        return set()
    shards = [file for file in files if file.format is not None and file.format.has_schema]
    dataset_directories = info_directories & _group_by_directory(shards).keys()
    metadata_paths = {
        path
        for directory in dataset_directories
        for path in (directory / INFO_NAME, directory / STATE_NAME, directory.parent / SPLITS_NAME)
    }
    return {name for name, path in paths.items() if path in metadata_paths}


def find_stale_files(files: Sequence[Location]) -> set[str]:
    """Return the names of the caches and superseded shards in `files`, for each dataset with a live file there."""
    stale_names: set[str] = set()
    for directory, shards in _group_by_directory(files).items():
        if len(shards) == 1 or _read_json(shards[0], directory / INFO_NAME) is None:
            continue
        live_names = _get_shard_names(_read_json(shards[0], directory / STATE_NAME))
        shard_by_name = {PurePath(shard.path).name: shard for shard in shards}
        if not live_names:
            live_names = set(fnmatch.filterfalse(shard_by_name, CACHE_GLOB))
        if live_names & shard_by_name.keys():
            stale_names.update(shard.name for name, shard in shard_by_name.items() if name not in live_names)
    return stale_names


def build_mirror_metadata(files: Sequence[Location], members: Sequence[str], selection: bytes) -> dict[str, bytes]:
    """Return the metadata files, by relative path, of a mirror that holds `files` as `members`.

    A dataset gets them only if all of its shards are mirrored. `selection` identifies the kept rows, and goes into the
    fingerprint so that `datasets` does not reuse results that it cached for the original.
    """
    member_by_name = {file.name: member for file, member in zip(files, members, strict=True)}
    metadata: dict[str, dict[str, Any]] = {}
    split_parents: dict[str, tuple[Location, PurePath]] = {}
    for directory, shards in _group_by_directory(files).items():
        state = _read_json(shards[0], directory / STATE_NAME)
        info = _read_json(shards[0], directory / INFO_NAME)
        shard_names = {PurePath(shard.path).name for shard in shards}
        if state is None or info is None or _get_shard_names(state) != shard_names:
            continue
        member_directory = posixpath.dirname(member_by_name[shards[0].name])
        digest = hashlib.sha256(str(state.get("_fingerprint")).encode() + selection).hexdigest()
        metadata[posixpath.join(member_directory, STATE_NAME)] = state | {"_fingerprint": digest[:FINGERPRINT_DIGITS]}
        metadata[posixpath.join(member_directory, INFO_NAME)] = {
            key: info[key] for key in info if key not in SIZE_FIELDS
        }
        if member_directory:
            split_parents[posixpath.dirname(member_directory)] = shards[0], directory.parent
    for member_directory, (shard, directory) in split_parents.items():
        splits = _read_json(shard, directory / SPLITS_NAME) or {}
        state_paths = [posixpath.join(member_directory, split, STATE_NAME) for split in splits.get("splits", ())]
        if state_paths and all(state_path in metadata for state_path in state_paths):
            metadata[posixpath.join(member_directory, SPLITS_NAME)] = splits
    return {member: json.dumps(content, indent=2).encode() for member, content in metadata.items()}


def _group_by_directory(files: Sequence[Location]) -> dict[PurePath, list[Location]]:
    """Return `files` by parent directory, omitting those without a fingerprint, such as spooled streams."""
    groups: dict[PurePath, list[Location]] = {}
    for file in files:
        if file.fingerprint is not None:
            groups.setdefault(PurePath(file.path).parent, []).append(file)
    return groups


def _get_shard_names(state: dict[str, Any] | None) -> set[str]:
    """Return the file names that `state`, the content of a dataset's state.json, lists."""
    return {entry["filename"] for entry in (state or {}).get("_data_files", ())}


def _read_json(shard: Location, path: PurePath) -> dict[str, Any] | None:
    """Return the JSON object at `path` in the file system of `shard`, or None if there is none."""
    file = shard.with_path(path.as_posix())
    try:
        with file.open() as stream:
            content = json.loads(stream.read())
    except FileNotFoundError:
        return None
    except (OSError, ValueError, pa.ArrowException) as error:
        raise DataError(f"{file} cannot be read, so the live files of its dataset are unknown: {error}") from None
    return content if isinstance(content, dict) else None
