"""Parsing object store URIs without ever printing their credentials."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote

import pyarrow as pa

from nearkin.errors import DataError

URI_PATTERN = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
BUCKET_SCHEMES = ("s3", "s3a", "s3n", "gs", "gcs")  # A bucket has no port, so a colon after it starts a secret.
FSSPEC_PREFIXES = ("fsspec+", "hf")  # Arrow passes these URIs on without decoding them.
HOST_PATTERN = re.compile(r"[^/?#:@]*([/?#]|\Z)")
HOST_AND_PORT_PATTERN = re.compile(r"[^/?#:@]*:\d+([/?#]|\Z)")


class _UriParts(NamedTuple):
    """The components of a URI.

    Attributes:
        scheme: The scheme, in lower case.
        credentials: The credentials with their final "@", or an empty string.
        path: The host or bucket, and the path in it.
        query: The query with its initial "?", or an empty string.
    """

    scheme: str
    credentials: str
    path: str
    query: str


def redact_uri(name: str) -> str:
    """Return `name` for display: without the credentials and query of a URI, and with undecodable bytes escaped."""
    if URI_PATTERN.match(name):
        parts = _split_uri(name)
        name = f"{name.partition('://')[0]}://..." if parts is None else f"{parts.scheme}://{parts.path}"
    return escape_undecodable(name)


def redact_message(message: str, arguments: Sequence[str]) -> str:
    """Return `message` without the credentials and queries of the URIs in `arguments`, however it quotes them."""
    spellings = {
        spelling for argument in arguments for secret in _find_secrets(argument) for spelling in _list_spellings(secret)
    }
    for spelling in sorted(spellings, key=len, reverse=True):
        message = message.replace(spelling, "")
    return message


def _find_secrets(argument: str) -> list[str]:
    """Return the credentials and the query of the URI in `argument`, which may start with a flag."""
    match = URI_PATTERN.search(argument)
    if match is None:
        return []
    parts = _split_uri(argument[match.start() :])
    secrets = [argument[match.end() :]] if parts is None else [parts.credentials, parts.query]
    return [secret for secret in secrets if secret.strip("/?@.")]


def _list_spellings(secret: str) -> Iterator[str]:
    """Yield `secret` as typed and as a Path normalizes it, each also as the shell and `repr` quote it."""
    for text in (secret, PurePosixPath(secret).as_posix()):
        yield text
        yield escape_undecodable(text)
        yield text.replace("'", "'\"'\"'")
        yield repr(text)[1:-1]


def escape_undecodable(path: str) -> str:
    """Return `path` as valid Unicode. A file name that is not UTF-8 has surrogates, which cannot be written."""
    return path.encode(errors="backslashreplace").decode()


def resolve_uri(uri: str) -> tuple[Any, str]:
    """Return the Arrow file system of `uri` and the path in it."""
    from pyarrow import fs

    redacted = redact_uri(uri)
    parts = _split_uri(uri)
    if parts is None:
        raise DataError(
            f"{redacted} cannot be split into credentials and a path. Write KEY:SECRET@BUCKET/PATH, "
            "with %40 for each other @, or set the credentials in the environment."
        )
    if escape_undecodable(uri) != uri:
        raise DataError(f"{redacted} is not valid UTF-8, which a URI must be.")
    if not parts.scheme.startswith(FSSPEC_PREFIXES):
        credentials = _percent_encode(parts.credentials[:-1], safe=":") + parts.credentials[-1:]
        uri = f"{parts.scheme}://{credentials}{_percent_encode(parts.path, safe='/:@')}{parts.query}"
    try:
        filesystem, path = fs.FileSystem.from_uri(uri)
    except (pa.ArrowException, OSError, ValueError, ImportError) as error:
        raise DataError(f"{redacted} cannot be reached: {str(error).replace(uri, redacted)}") from None
    return filesystem, path


def _split_uri(uri: str) -> _UriParts | None:
    """Split `uri`. Return None if the end of its credentials is ambiguous, so that any part could be secret."""
    scheme, _, remainder = uri.partition("://")
    scheme = scheme.lower()
    credentials = ""
    has_port = scheme not in BUCKET_SCHEMES and HOST_AND_PORT_PATTERN.match(remainder)
    if not (HOST_PATTERN.match(remainder) or has_port):
        credentials, separator, remainder = remainder.rpartition("@")
        if not separator or re.search(r"@.*[/?#]", credentials, re.DOTALL):
            return None
        credentials += separator
    path, separator, query = remainder.partition("?")
    return _UriParts(scheme, credentials, path, separator + query)


def _percent_encode(text: str, safe: str) -> str:
    """Encode the characters of `text` that are not in `safe`. Existing escapes such as %2F are retained."""
    return re.sub(r"%(?![0-9a-fA-F]{2})", "%25", quote(text, safe=safe + "%"))
