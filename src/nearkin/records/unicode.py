"""Loading of the Unicode normalization tables, which `tools/unicode_tables.py` generates."""

import functools
from collections.abc import Mapping
from importlib import resources

import numpy as np

from nearkin.kernels.text.normalization import CodePointMap, NormalizationTables
from nearkin.options import NormalForm
from nearkin.types import Array

CODE_POINT_COUNT = 0x110000


@functools.cache
def load_normalization_tables(form: NormalForm) -> NormalizationTables:
    """Load the tables for the normalization `form` from `unicode.npz`."""
    with (resources.files("nearkin.records") / "unicode.npz").open("rb") as file, np.load(file) as archive:
        return NormalizationTables(
            flags=_load_run_length_table(archive, form),
            replacements=_load_code_point_map(archive, form),
            decompositions=_load_code_point_map(archive, "decompositions"),
            combining_classes=_load_run_length_table(archive, "combining_classes"),
            composition_pairs=archive["pairs"],
            composites=archive["composites"],
        )


def _load_run_length_table(archive: Mapping[str, Array], name: str) -> Array:
    """Decode the run-length encoded table `name` of `archive` into a value for each code point."""
    return np.repeat(archive[f"{name}_values"], archive[f"{name}_counts"])


def _load_code_point_map(archive: Mapping[str, Array], name: str) -> CodePointMap:
    """Load the table `name` of `archive`, which maps some code points to sequences of code points."""
    lengths = archive[f"{name}_lengths"]
    slots = np.zeros(CODE_POINT_COUNT, np.uint16)  # slot 0 means unmapped, and its sequence is empty
    slots[archive[f"{name}_characters"]] = np.arange(1, len(lengths) + 1)
    offsets = np.r_[0, 0, np.cumsum(lengths)].astype(np.uint32)
    return CodePointMap(slots, offsets, archive[f"{name}_codes"])
