"""Digests of the source code that is compiled into a kernel: its module and that module's transitive imports.

Only modules of the same top-level package are followed. Each file is read once, while it or an importer is being
imported, so an edit or an upgrade under a running process does not relabel the code that is already loaded.
"""

import functools
import hashlib
import importlib.resources
import importlib.util
import re
import sys
from collections.abc import Iterator
from importlib.resources.abc import Traversable
from typing import NamedTuple

# Parsing every kernel module with `ast` would add tens of milliseconds to start-up. A false match is harmless.
IMPORT_STATEMENT = re.compile(
    r"\n[ \t]*(?:from[ \t]+(?P<parent>[\w.]+)[ \t]+)?import[ \t]+(?P<names>\((?:#.*\n|[^)#])*\)|(?:\\\n|.)*)"
)
DOTTED_NAME = re.compile(r"\w+(?:\.\w+)*")
PACKAGE_FILE_NAME = "__init__.py"


class ModuleSource(NamedTuple):
    """A summary of one module's source file.

    Attributes:
        content_digest: The SHA-256 digest of the source.
        imported_modules: The modules of the same top-level package that it imports directly.
    """

    content_digest: str
    imported_modules: frozenset[str]


@functools.cache
def compute_module_digest(module_name: str) -> str | None:
    """Hash the names and sources of `module_name` and its transitive imports. Return None if it has no source file."""
    if _find_source_file(module_name) is None:
        return None
    content_digests = {name: read_module_source(name).content_digest for name in find_dependencies(module_name)}
    return hashlib.sha256(repr(sorted(content_digests.items())).encode()).hexdigest()


def find_dependencies(module_name: str) -> set[str]:
    """Return `module_name` and the modules that it imports, directly or transitively."""
    visited = {module_name}
    pending = [module_name]
    while pending:
        unvisited = read_module_source(pending.pop()).imported_modules - visited
        visited |= unvisited
        pending.extend(unvisited)
    return visited


@functools.cache
def read_module_source(module_name: str) -> ModuleSource:
    """Read and summarize the source of `module_name`. Raise FileNotFoundError if it has no source file."""
    source_file = _find_source_file(module_name)
    if source_file is None:
        raise FileNotFoundError(f"Module {module_name} has no source file.")
    source = source_file.read_text(encoding="utf-8")
    package_name = module_name if source_file.name == PACKAGE_FILE_NAME else module_name.rpartition(".")[0]
    top_level_name = module_name.partition(".")[0]
    imported_modules = frozenset(
        name
        for name in _parse_imported_names(source, package_name)
        if name.partition(".")[0] == top_level_name and _find_source_file(name) is not None
    )
    return ModuleSource(hashlib.sha256(source.encode()).hexdigest(), imported_modules)


def _parse_imported_names(source: str, package_name: str) -> Iterator[str]:
    """Yield the absolute name of everything that `source` imports, whether or not it is a module."""
    for statement in IMPORT_STATEMENT.finditer(f"\n{source}"):
        names = DOTTED_NAME.findall(statement["names"])
        if statement["parent"] is None:
            yield from names
        else:
            parent_name = importlib.util.resolve_name(statement["parent"], package_name)
            yield parent_name
            yield from (f"{parent_name}.{name}" for name in names)


def _find_source_file(module_name: str) -> Traversable | None:
    """Return the source file of the module or package `module_name` without importing it, or None if it has none."""
    parent_name, _, base_name = module_name.rpartition(".")
    package_file = _list_package(module_name).get(PACKAGE_FILE_NAME)
    return package_file or _list_package(parent_name).get(f"{base_name}.py")


@functools.cache
def _list_package(package_name: str) -> dict[str, Traversable]:
    """Return the entries of the directory of `package_name` by file name, or none if it is not a package."""
    if not package_name:
        return {}
    parent_name, _, base_name = package_name.rpartition(".")
    directory = _list_package(parent_name).get(base_name) if parent_name else _find_top_level_directory(base_name)
    if directory is None or not directory.is_dir():
        return {}
    return {entry.name: entry for entry in directory.iterdir()}


def _find_top_level_directory(package_name: str) -> Traversable | None:
    """Return the directory of the top-level `package_name`, or None if that is not an imported package."""
    is_package = hasattr(sys.modules.get(package_name), "__path__")
    return importlib.resources.files(package_name) if is_package else None
