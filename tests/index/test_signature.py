"""The keyword parameters of `Index` and `Index.create`."""

import dataclasses
import inspect

import pytest

import nearkin as nk

JOB_ONLY_OPTIONS = {"memory", "work_dir"}
NON_DEFAULT_OPTIONS = {
    "measure": "jaccard",
    "threshold": 0.5,
    "shingle": "chars:2",
    "normalize": "none",
    "recall": 0.9,
    "seed": 3,
    "threads": 1,
    "tables": 4,
    "key_length": 2,
    "progress": True,
}


@pytest.mark.parametrize("constructor", [nk.Index, nk.Index.create])
def test_keyword_defaults_equal_those_of_options(constructor):
    parameters = inspect.signature(constructor).parameters.values()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY
    }
    expected = {name: value for name, value in dataclasses.asdict(nk.Options()).items() if name not in JOB_ONLY_OPTIONS}
    assert defaults == expected | {"fit": None}


def test_constructor_passes_every_option():
    assert nk.Index(**NON_DEFAULT_OPTIONS).options == nk.Options(**NON_DEFAULT_OPTIONS)


def test_create_passes_every_option(tmp_path):
    with nk.Index.create(tmp_path / "index", **NON_DEFAULT_OPTIONS) as index:
        assert index.options == nk.Options(**NON_DEFAULT_OPTIONS)
