"""The on-disk cache of compiled kernels, and the only module that uses Numba's private caching interfaces.

An entry is one file, named by a digest of its key: a SHA-256 checksum of the rest, the key as one line of JSON, and the
pickled machine code. Entries are replaced atomically and there is no index, so processes need no lock. Keys contain no
paths or timestamps, so the directory can be copied to another machine.
"""

import contextlib
import functools
import hashlib
import itertools
import json
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import bytecode, compiler, serialize, sigutils
from numba.core.types.containers import BaseNamedTuple, BaseTuple

from nearkin.kernels.jit.source_digest import compute_module_digest

CHECKSUM_BYTES = hashlib.sha256().digest_size
FILE_NAME_DIGITS = 32
SYMBOL_ID_BYTES = 8


def attach_cache(compilable: Any, function: Callable[..., Any], directory: Path) -> None:
    """Make `compilable`, the Numba dispatcher or CFunc of `function`, keep its machine code in `directory`."""
    compilable._cache = KernelCache(function, directory)


class KernelCache:
    """The cache of `function` in `directory`. Numba calls its methods, always under the global compiler lock.

    Attributes:
        cache_path: The directory, under the name that Numba reads.
    """

    def __init__(self, function: Callable[..., Any], directory: Path) -> None:
        self.cache_path = directory
        self._function = function
        self._source_digest = compute_module_digest(function.__module__)
        # The key identifies code by its source, which does not determine the values of closure variables.
        self._is_cacheable = self._source_digest is not None and function.__closure__ is None

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the CompileResult for `signature`, or None if there is no valid entry and Numba must compile it."""
        key = self._build_key(signature, target_context)
        payload = _read_entry(self._get_entry_path(key), key) if self._is_cacheable else None
        if payload is None:
            _log_compilation(self.cache_path)
            _randomize_symbol_ids()
            return None
        # Numba's own cache first calls target_context.refresh(): 0.3 s of imports that only its runtime needs.
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Store `compile_result`, unless it embeds addresses of this process or the directory is not writable."""
        if not self._is_cacheable or compile_result.library.has_dynamic_globals:
            return
        key = self._build_key(signature, compile_result.target_context)
        with contextlib.suppress(OSError):
            _write_entry(self._get_entry_path(key), key, serialize.dumps(compile_result._reduce()))

    def _build_key(self, signature: Any, target_context: Any) -> bytes:
        """Return a JSON key of everything that determines the machine code for `signature`."""
        argument_types, return_type = sigutils.normalize_signature(signature)
        key = {
            "function": [self._function.__module__, self._function.__qualname__],
            "line": self._function.__code__.co_firstlineno,
            "source": self._source_digest,
            "arguments": [_describe_type(argument_type) for argument_type in argument_types],
            "return": _describe_type(return_type),
            "target": target_context.codegen().magic_tuple(),
            "python": [sys.implementation.cache_tag, getattr(sys, "abiflags", "")],
            "libraries": [numba.__version__, llvmlite.__version__, np.__version__],
            "bounds_check": bool(numba.config.BOUNDSCHECK),
            "optimization": [repr(numba.config.OPT), numba.config.LOOP_VECTORIZE, numba.config.SLP_VECTORIZE],
        }
        return json.dumps(key).encode()

    def _get_entry_path(self, key: bytes) -> Path:
        """Return the path of the entry for `key`."""
        return self.cache_path / f"{hashlib.sha256(key).hexdigest()[:FILE_NAME_DIGITS]}.kernel"


def _describe_type(numba_type: Any) -> Any:
    """Return a JSON value that identifies `numba_type`. Numba's name for a named tuple omits its module and fields."""
    if not isinstance(numba_type, BaseTuple):
        return str(numba_type)
    element_types = [_describe_type(element_type) for element_type in numba_type.types]
    if not isinstance(numba_type, BaseNamedTuple):
        return element_types
    tuple_class = numba_type.instance_class
    return {
        "class": [tuple_class.__module__, tuple_class.__qualname__],
        # That module implements each `OverloadedHelper` for the class, and the kernel's module need not import it.
        "source": compute_module_digest(tuple_class.__module__),
        "fields": dict(zip(numba_type.fields, element_types, strict=True)),
    }


def _randomize_symbol_ids() -> None:
    """Restart at a random value the counter that makes Numba's symbol names unique.

    It starts at 1 in every process, and a symbol name omits closure variables and the module of a named tuple.
    Different code from two processes could thus share a name, and a process that loaded both would link to only one.
    """
    bytecode.FunctionIdentity._unique_ids = itertools.count(int.from_bytes(os.urandom(SYMBOL_ID_BYTES)))


def _read_entry(path: Path, key: bytes) -> bytes | None:
    """Return the payload in `path`, or None if the file is unreadable, is corrupt or has a different `key`."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    body = content[CHECKSUM_BYTES:]
    stored_key, _, payload = body.partition(b"\n")
    is_valid = stored_key == key and hashlib.sha256(body).digest() == content[:CHECKSUM_BYTES]
    return payload if is_valid else None


def _write_entry(path: Path, key: bytes, payload: bytes) -> None:
    """Replace `path` atomically. There is no fsync, since the checksum detects an incomplete write."""
    body = key + b"\n" + payload
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary_path.write_bytes(hashlib.sha256(body).digest() + body)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@functools.cache
def _log_compilation(directory: Path) -> None:
    """Warn, once per process, that kernels are being compiled, and whether `directory` can cache them."""
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    cache_status = "Later runs reuse the code in %s."
    if not os.access(directory, os.W_OK):
        cache_status = "Every run will, since %s cannot be written. Set NEARKIN_CACHE_DIR to a writable directory."
    logging.getLogger("nearkin").warning(
        f"nearkin is compiling for this CPU, which takes some seconds. {cache_status}", directory
    )
