"""The compile cache, tested on a small package of kernels in a temporary directory."""

import ast
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest

import nearkin.kernels
from nearkin.kernels.jit import cache, decorators, source_digest

PACKAGE_NAME = "sample_kernels"
ADDER_SOURCE = """
from nearkin.kernels.jit.decorators import kernel
{import_statement}

@kernel
def add_step(value):
    return value + STEP
"""
DISPATCH_SOURCE = """
from nearkin.kernels.jit.decorators import OverloadedHelper, kernel

@OverloadedHelper
def get_score(scorer): ...

@kernel
def compute_score(scorer):
    return get_score(scorer)

@kernel
def add_scores(first_scorer, second_scorer):
    return compute_score(first_scorer) + compute_score(second_scorer)
"""
SCORER_SOURCE = """
from typing import NamedTuple
from sample_kernels.dispatch import get_score

class Scorer(NamedTuple):
    {field_name}: int

@get_score.register(Scorer)
def scale_value(scorer):
    return scorer[0] * {factor}
"""
PACKAGE_FILES = {
    "__init__.py": "",
    "constants.py": "STEP = 1",
    "dispatch.py": DISPATCH_SOURCE,
    "first/__init__.py": "",
    "first/steps.py": "from ..constants import STEP",
    "first/adder.py": ADDER_SOURCE.format(import_statement="from sample_kernels.first.steps import STEP"),
    "first/scorer.py": SCORER_SOURCE.format(field_name="size", factor=2),
    "second/__init__.py": "",
    "second/adder.py": ADDER_SOURCE.format(import_statement="STEP = 20"),
    "second/scorer.py": SCORER_SOURCE.format(field_name="weight", factor=3),
}
SCORING_SCRIPT = """
import importlib, sys
from sample_kernels.dispatch import compute_score
print(compute_score(importlib.import_module(f"sample_kernels.{sys.argv[1]}.scorer").Scorer(10)))
"""


class KernelCall(NamedTuple):
    result: float
    is_cache_hit: bool


def unload_package():
    """Remove the sample package from `sys.modules`, and clear the memoized source digests."""
    for module_name in [name for name in sys.modules if name.partition(".")[0] == PACKAGE_NAME]:
        del sys.modules[module_name]
    source_digest.compute_module_digest.cache_clear()
    source_digest.read_module_source.cache_clear()
    source_digest._list_package.cache_clear()


@pytest.fixture(autouse=True)
def package_directory(tmp_path, monkeypatch):
    directory = tmp_path / "site" / PACKAGE_NAME
    for name, source in PACKAGE_FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(source)
    monkeypatch.syspath_prepend(directory.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(decorators, "get_cache_directory", lambda: tmp_path / "cache")
    yield directory
    unload_package()


def call_kernel(kernel, argument):
    return KernelCall(kernel(argument), is_cache_hit=bool(kernel.stats.cache_hits))


def call_adder(subpackage="first", value=100):
    """Import the kernel again, as a new process would, and call it."""
    unload_package()
    return call_kernel(importlib.import_module(f"{PACKAGE_NAME}.{subpackage}.adder").add_step, value)


def call_scorer():
    unload_package()
    scorer = importlib.import_module(f"{PACKAGE_NAME}.first.scorer").Scorer(10)
    return call_kernel(importlib.import_module(f"{PACKAGE_NAME}.dispatch").compute_score, scorer)


def list_cache_entries():
    return set(decorators.get_cache_directory().iterdir())


@pytest.mark.parametrize("offset_fraction", [0, 0.25, 0.5, 0.9])
def test_an_entry_with_a_zeroed_block_is_compiled_again_and_replaced(offset_fraction):
    call_adder()
    (entry,) = list_cache_entries()
    with entry.open("rb+") as file:
        file.seek(int(offset_fraction * entry.stat().st_size))
        file.write(bytes(512))
    assert call_adder() == KernelCall(101, is_cache_hit=False)
    assert call_adder() == KernelCall(101, is_cache_hit=True)


def test_an_entry_that_holds_another_signature_is_not_loaded():
    call_adder(value=100)
    (integer_entry,) = list_cache_entries()
    call_adder(value=0.5)
    (float_entry,) = list_cache_entries() - {integer_entry}
    shutil.copy(integer_entry, float_entry)
    assert call_adder(value=0.5) == KernelCall(1.5, is_cache_hit=False)


def test_modules_with_one_base_name_have_separate_entries():
    call_adder("first")
    assert call_adder("second") == KernelCall(120, is_cache_hit=False)
    assert call_adder("first") == KernelCall(101, is_cache_hit=True)


def test_editing_a_transitive_import_invalidates_only_its_dependents(package_directory):
    call_adder("first")
    call_adder("second")
    (package_directory / "constants.py").write_text("STEP = 2")
    assert call_adder("first") == KernelCall(102, is_cache_hit=False)
    assert call_adder("second") == KernelCall(120, is_cache_hit=True)


def test_editing_the_module_of_an_argument_class_invalidates_the_entry(package_directory):
    call_scorer()
    assert call_scorer() == KernelCall(20, is_cache_hit=True)
    (package_directory / "first/scorer.py").write_text(SCORER_SOURCE.format(field_name="size", factor=7))
    assert call_scorer() == KernelCall(70, is_cache_hit=False)


def test_an_edit_after_import_does_not_cache_stale_code_under_the_new_digest(package_directory):
    adder = importlib.import_module(f"{PACKAGE_NAME}.first.adder")
    (package_directory / "constants.py").write_text("STEP = 2")
    adder.add_step(100)
    assert call_adder() == KernelCall(102, is_cache_hit=False)


def test_registering_an_overload_outside_the_module_of_its_class_raises():
    scorer = importlib.import_module(f"{PACKAGE_NAME}.first.scorer")
    with pytest.raises(TypeError, match=r"in its module, sample_kernels\.first\.scorer"):
        scorer.get_score.register(scorer.Scorer)(lambda _: 0)


@pytest.mark.parametrize("library", [numba, cache.llvmlite, np])
def test_another_library_version_does_not_use_the_entry(library, monkeypatch):
    call_adder()
    monkeypatch.setattr(library, "__version__", f"{library.__version__}.1")
    assert not call_adder().is_cache_hit


def test_a_copied_cache_is_valid_for_another_installation(package_directory, tmp_path, monkeypatch):
    call_adder()
    shutil.copytree(package_directory, tmp_path / "other" / PACKAGE_NAME, copy_function=shutil.copy)
    shutil.copytree(tmp_path / "cache", tmp_path / "copied_cache", copy_function=shutil.copy)
    monkeypatch.syspath_prepend(tmp_path / "other")
    monkeypatch.setattr(decorators, "get_cache_directory", lambda: tmp_path / "copied_cache")
    assert call_adder() == KernelCall(101, is_cache_hit=True)


def test_closures_do_not_share_an_entry():
    def create_adder(step):
        return decorators.kernel(lambda value: value + step)

    assert [create_adder(step)(100) for step in (1, 2)] == [101, 102]


def test_entries_compiled_by_concurrent_processes_link_to_the_correct_overloads(
    package_directory, tmp_path, monkeypatch
):
    environment = os.environ | {"NEARKIN_CACHE_DIR": str(tmp_path)}
    processes = [
        subprocess.Popen([sys.executable, "-c", SCORING_SCRIPT, name], cwd=package_directory.parent, env=environment)
        for name in ("first", "second")
    ]
    assert [process.wait() for process in processes] == [0, 0]
    monkeypatch.setattr(decorators, "get_cache_directory", lambda: tmp_path / "kernels")
    dispatch = importlib.import_module(f"{PACKAGE_NAME}.dispatch")
    scorers = [importlib.import_module(f"{PACKAGE_NAME}.{name}.scorer").Scorer(10) for name in ("first", "second")]
    assert dispatch.add_scores(*scorers) == 20 + 30
    assert len(dispatch.compute_score.stats.cache_hits) == 2


@pytest.mark.parametrize(
    "statement",
    [
        "import os, sample_kernels.constants as values",
        "from sample_kernels import (  # (a comment)\n    first,\n    constants,\n)",
        "from sample_kernels import first, \\\n    constants",
        "from . import constants",
        "def load_step():\n    from .constants import STEP",
    ],
)
def test_each_form_of_import_is_a_dependency(statement, package_directory):
    (package_directory / "importer.py").write_text(statement)
    importlib.import_module(PACKAGE_NAME)
    assert f"{PACKAGE_NAME}.constants" in source_digest.find_dependencies(f"{PACKAGE_NAME}.importer")


def test_every_import_in_the_kernels_is_a_dependency():
    kernels_directory = Path(nearkin.kernels.__file__).parent
    for path in kernels_directory.rglob("*.py"):
        name_parts = path.relative_to(kernels_directory.parents[1]).with_suffix("").parts
        dependencies = source_digest.find_dependencies(".".join(name_parts).removesuffix(".__init__"))
        imports = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)]
        imported_modules = {node.module for node in imports if node.module.startswith("nearkin")}
        assert imported_modules <= dependencies
