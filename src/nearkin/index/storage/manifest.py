"""The manifest: the file that lists an index's options and data files. docs/index-format.md specifies it."""

import contextlib
import json
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nearkin.backends.registry import select_backend
from nearkin.errors import DamagedIndexError, StorageError
from nearkin.index.settings import IndexSettings
from nearkin.options import Options
from nearkin.segments.schema import IndexSchema
from nearkin.segments.segment import Segment
from nearkin.segments.snapshot import Snapshot
from nearkin.segments.stored_file import StoredFile, retry_sharing_violation

FORMAT_VERSION = 3  # Format 2 lacks the inverted backend, and format 1 also lacks the vector backend.
MANIFEST_NAME = "manifest"
INDEX_FILE_PATTERN = re.compile(r"[0-9a-f]{16}\.(segment|removed|weights|manifest)")


@dataclass(frozen=True)
class Manifest:
    """The decoded manifest of one commit.

    Attributes:
        commit_id: A random id, which is new with each commit.
        schema: The index's schema, without its TF-IDF weights.
        contents: The scalar fields of the snapshot.
        segments: The entry of each segment: its files, section lengths and deleted row count.
        weights_file: The entry of the TF-IDF weights file, if any.
        unresolved_settings: The constructor's arguments, if no row has fixed the record type yet.
    """

    commit_id: str
    schema: IndexSchema
    contents: dict[str, Any]
    segments: list[dict[str, Any]]
    weights_file: dict[str, Any] | None
    unresolved_settings: IndexSettings | None

    def create_snapshot(self, schema: IndexSchema, segments: tuple[Segment, ...]) -> Snapshot:
        """Return the snapshot that this manifest describes, given its loaded `schema` and `segments`."""
        return Snapshot(schema, segments, self.contents["is_text"], self.contents["id_kind"], self.contents["next_id"])

    @property
    def file_names(self) -> set[str]:
        """The names of all the files that this commit uses."""
        files = [segment[key] for segment in self.segments for key in ("file", "removed_file")]
        return {file["name"] for file in (*files, self.weights_file) if file}


def encode_manifest(commit_id: str, snapshot: Snapshot, unresolved_settings: IndexSettings | None) -> bytes:
    """Serialize the manifest of `snapshot`: a header line with the format version and a checksum, then JSON."""
    fields = {
        "commit": commit_id,
        "contents": {"is_text": snapshot.is_text, "id_kind": snapshot.id_type, "next_id": snapshot.next_id},
        "segments": list(map(_encode_segment, snapshot.segments)),
        "options": _encode_options(snapshot.schema.options),
        **snapshot.schema.to_manifest(),
    }
    if unresolved_settings is not None:
        fields["unresolved"] = {
            "options": _encode_options(unresolved_settings.options),
            "fit_first_batch": unresolved_settings.fit_first_batch,
        }
    body = json.dumps(fields, default=int).encode()
    return _format_header(FORMAT_VERSION, body) + b"\n" + body


def read_manifest(directory: Path) -> Manifest:
    """Read and validate the manifest in `directory`.

    Returns:
        The manifest of the last commit.

    Raises:
        StorageError: There is no manifest, or its format is newer than FORMAT_VERSION.
        DamagedIndexError: The manifest fails its checksum, or is invalid.
    """
    path = directory / MANIFEST_NAME
    try:
        header, _, body = retry_sharing_violation(path.read_bytes).partition(b"\n")
    except FileNotFoundError, NotADirectoryError:
        raise StorageError(f"There is no index at {directory}: it has no file named {MANIFEST_NAME}.") from None
    version_match = re.match(rb"nearkin-index (\d{1,9}) ", header)
    if version_match and int(version_match[1]) > FORMAT_VERSION:
        raise StorageError(
            f"{directory} is an index of format {int(version_match[1])}, "
            f"and this nearkin reads up to {FORMAT_VERSION}. Upgrade nearkin."
        )
    valid_headers = [_format_header(version, body) for version in range(1, FORMAT_VERSION + 1)]
    if header not in valid_headers:
        raise DamagedIndexError(f"{path} fails its checksum")
    with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError):
        manifest = _decode_manifest(json.loads(body))
        if all(map(INDEX_FILE_PATTERN.fullmatch, manifest.file_names)):
            return manifest
    raise DamagedIndexError(f"{path} is not a valid manifest")


def decode_stored_file(directory: Path, entry: dict[str, Any] | None) -> StoredFile | None:
    """Return the file in `directory` that the manifest `entry` describes, or None if `entry` is None."""
    return None if entry is None else StoredFile.from_manifest(directory, entry)


def _format_header(version: int, body: bytes) -> bytes:
    """Return a manifest's first line, without its line break: the format `version` and the CRC-32 of `body`."""
    return b"nearkin-index %d %08x" % (version, zlib.crc32(body))


def _decode_manifest(fields: dict[str, Any]) -> Manifest:
    """Return the manifest whose JSON object is `fields`."""
    options = _decode_options(fields["options"]).resolve_defaults()
    # The format names no backend. Where a measure has two, only the inverted one writes `weights_file`.
    backend, _ = select_backend(options, "sets" if "weights_file" in fields else "nothing")
    schema = backend.from_manifest(options, fields)
    unresolved = fields.get("unresolved")
    unresolved_settings = None
    if unresolved is not None:
        unresolved_settings = IndexSettings(_decode_options(unresolved["options"]), unresolved["fit_first_batch"])
    return Manifest(
        commit_id=fields["commit"],
        schema=schema,
        contents=fields["contents"],
        segments=fields["segments"],
        weights_file=fields.get("weights_file"),
        unresolved_settings=unresolved_settings,
    )


def _encode_stored_file(file: StoredFile | None) -> dict[str, Any] | None:
    """Return the manifest entry for `file`, or None if there is no file."""
    return None if file is None else file.to_manifest()


def _encode_segment(segment: Segment) -> dict[str, Any]:
    """Return the manifest entry for the stored `segment`."""
    return {
        "file": _encode_stored_file(segment.file),
        "lengths": list(map(len, segment.sections)),
        "removed": segment.deleted_count,
        "removed_file": _encode_stored_file(segment.tombstone_file),
    }


def _encode_options(options: Options) -> dict[str, Any]:
    """Return the manifest object for `options`. Its keys are part of the format, so each is spelled out."""
    return {
        "measure": options.measure,
        "threshold": options.threshold,
        "shingle": options.shingle,
        "normalize": options.normalize,
        "recall": options.recall,
        "seed": options.seed,
        "tables": options.tables,
        "key_length": options.key_length,
    }


def _decode_options(fields: dict[str, Any]) -> Options:
    """Return the options whose manifest object is `fields`."""
    return Options(
        measure=fields["measure"],
        threshold=fields["threshold"],
        shingle=fields["shingle"],
        normalize=fields["normalize"],
        recall=fields["recall"],
        seed=fields["seed"],
        tables=fields["tables"],
        key_length=fields["key_length"],
    )
