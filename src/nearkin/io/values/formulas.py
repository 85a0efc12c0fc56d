"""Escaping CSV cells that a spreadsheet would evaluate as formulas."""

import pyarrow as pa

# Both patterns skip leading apostrophes, so that `=1` and `'=1` remain distinct when escaped.
FORMULA = r"^'*(\s*[-+=@]|[\t\r])"
SIGNED_NUMBER = r"^'*[-+][\d.,]+([eE][-+]?\d+)?$"


def find_formulas(cells: pa.Array) -> pa.Array:
    """Return a mask of the strings in `cells` that `escape_formulas` changes."""
    import pyarrow.compute as pc

    starts_like_formula = pc.match_substring_regex(cells, FORMULA)
    if not starts_like_formula.true_count:
        return starts_like_formula
    return pc.and_not(starts_like_formula, pc.match_substring_regex(cells, SIGNED_NUMBER))


def escape_formulas(cells: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each string in `cells` that starts like a formula. Signed numbers are unchanged."""
    import pyarrow.compute as pc

    return pc.if_else(find_formulas(cells), pc.binary_replace_slice(cells, 0, 0, "'"), cells)


def unescape_formulas(cells: pa.Array) -> pa.Array:
    """Reverse `escape_formulas`."""
    import pyarrow.compute as pc

    return pc.if_else(find_formulas(cells), pc.replace_substring_regex(cells, "^'", "", max_replacements=1), cells)
