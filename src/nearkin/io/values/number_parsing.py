"""Parse a text column of numbers, as spreadsheets format them, into sort keys."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from nearkin.io.values.casting import has_any, reject_rows, try_cast

MAX_EXACT_FLOAT_INTEGER = 2.0**53
UNIT_PATTERN = r"(?:us|r|a|c|nz|hk)?\p{Sc}|%|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|kr\.?|zł|kč"
DECIMAL_POINT_CURRENCIES = ("$", "us$", "£", "¥", "₹")  # "$1,200" is 1200.
GROUP_SPACE_PATTERN = "[ '\N{RIGHT SINGLE QUOTATION MARK}]"


def parse_plain_numbers(texts: pa.Array) -> pa.Array | None:
    """Return sort keys if every value is a number in programming notation, and None otherwise."""
    integers = try_cast(texts, pa.int64())
    if integers is not None:
        return integers
    floats = try_cast(texts, pa.float64())
    if floats is None:
        return None
    is_nan = pc.is_nan(floats)
    if has_any(is_nan):
        return parse_plain_numbers(pc.if_else(is_nan, None, texts))
    is_large = pc.and_(pc.greater_equal(pc.abs(floats), MAX_EXACT_FLOAT_INTEGER), pc.is_finite(floats))
    if has_any(is_large) and _has_rounding_collisions(texts.filter(is_large), floats.filter(is_large)):
        return _rank_exactly(texts)
    return floats


def parse_numbers(texts: pa.Array) -> pa.Array:
    """Return sort keys for lower-case `texts`. Raise RowError for an invalid or ambiguous value."""
    units = pc.struct_field(pc.extract_regex(texts, f"(?P<unit>{UNIT_PATTERN})"), "unit")
    numerals = _normalize_signs(pc.replace_substring_regex(texts, f" *(?:{UNIT_PATTERN}) *", "", max_replacements=1))
    fits_point = pc.match_substring_regex(numerals, _build_number_pattern(decimal=r"\.", group=","))
    fits_comma = pc.match_substring_regex(numerals, _build_number_pattern(decimal=",", group=r"\."))
    reject_rows(pc.invert(pc.or_(fits_point, fits_comma)), "is not a number or a date")
    unit = _get_common_unit(units, texts)
    needs_point = pc.invert(fits_comma)
    needs_comma = pc.invert(fits_point)
    if has_any(needs_point):
        reject_rows(needs_comma, "has a decimal comma, while other rows have a decimal point")
    if has_any(needs_comma):
        return _parse_with_separators(numerals, decimal=",", group=".")
    keys = _parse_with_separators(numerals, decimal=".", group=",")
    if has_any(needs_point) or unit in DECIMAL_POINT_CURRENCIES:
        return keys
    alternative_keys = _parse_with_separators(numerals, decimal=",", group=".")
    if not pc.rank(keys, tiebreaker="dense").equals(pc.rank(alternative_keys, tiebreaker="dense")):
        problem = "is ambiguous: its separator could mark decimals or thousands"
        reject_rows(pc.match_substring_regex(numerals, "[.,]"), problem)
    return keys


def _build_number_pattern(*, decimal: str, group: str) -> str:
    """Return a regex for numbers whose decimal and digit-group separators match the regexes `decimal` and `group`."""
    thousands = rf"[1-9]\d{{0,2}}(({group}\d{{3}})+|({GROUP_SPACE_PATTERN}\d{{3}})+)"
    lakhs = rf"[1-9]\d?({group}\d\d)+{group}\d{{3}}"
    return rf"^[-+]?(((\d+|{thousands}|{lakhs})({decimal}\d*)?|{decimal}\d+)(e[-+]?\d+)?|inf|infinity)$"


def _normalize_signs(numerals: pa.Array) -> pa.Array:
    """Rewrite the accounting notations `(3.25)` and `3.25-` as `-3.25`."""
    return pc.replace_substring_regex(numerals, r"^(?:\((.*)\)|(.*\d)-)$", r"-\1\2")


def _get_common_unit(units: pa.Array, texts: pa.Array) -> str | None:
    """Return the column's currency or percent sign. Raise RowError if rows are in different units."""
    present_units = units.drop_null()
    if not len(present_units):
        return None
    unit: str = present_units[0].as_py()
    reject_rows(pc.not_equal(units, unit), f"has a different unit from the rows in {unit!r}")
    if unit == "%":
        reject_rows(pc.and_(units.is_null(), texts.is_valid()), "has no percent sign, while other rows have one")
    return unit


def _parse_with_separators(numerals: pa.Array, *, decimal: str, group: str) -> pa.Array:
    """Return sort keys for `numerals`, with `decimal` and `group` as the decimal and digit-group separators."""
    digits = pc.replace_substring_regex(numerals, f"[{group}]|{GROUP_SPACE_PATTERN}", "")
    return parse_plain_numbers(pc.replace_substring(digits, decimal, "."))


def _has_rounding_collisions(texts: pa.Array, floats: pa.Array) -> bool:
    """Return whether distinct `texts` were parsed to equal `floats`."""
    return len(texts.unique()) > len(floats.unique())


def _rank_exactly(texts: pa.Array) -> pa.Array:
    """Return each value's dense rank, for numbers that neither int64 nor float64 can tell apart."""
    encoded = texts.dictionary_encode()
    numbers = [Decimal(text) for text in encoded.dictionary.to_pylist()]
    ranks = {number: rank for rank, number in enumerate(sorted(set(numbers)))}
    return pa.array([ranks[number] for number in numbers], pa.int64()).take(encoded.indices)
