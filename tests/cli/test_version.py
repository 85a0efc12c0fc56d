"""The version, in Python and on the command line."""

import re
import subprocess
import sys

import nearkin as nk


def test_version_is_a_release_number():
    assert re.fullmatch(r"\d+\.\d+\.\d+", nk.__version__)


def test_command_prints_the_package_version(nearkin):
    assert nearkin("--version").out.strip() == nk.__version__


def test_reading_the_version_imports_no_submodule_or_metadata():
    script = "import sys, nearkin; nearkin.__version__; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in modules if name.startswith(("nearkin.", "numpy", "importlib.metadata"))] == []
