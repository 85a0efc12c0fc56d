"""Parse a text column of dates and times, as spreadsheets format them, into int64 sort keys."""

import bisect

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.errors import RowError
from nearkin.io.values.casting import has_any, reject_rows, try_cast
from nearkin.records.arrow import to_numpy

MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTHS_PER_YEAR = 12
HOURS_PER_HALF_DAY = 12
TWO_DIGIT_YEAR_LIMIT = 30  # Spreadsheets agree that 00 to 29 are 2000 to 2029, and disagree on later years.
CENTURY_START = 2000
MAX_UTC_OFFSET_MICROSECONDS = 14 * 3600 * 10**6
UTC_TIMESTAMP = pa.timestamp("us", "UTC")
ISO_TYPES = (pa.timestamp("us"), UTC_TIMESTAMP, pa.timestamp("ns"), pa.timestamp("ns", "UTC"))

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_MONTH_NAME = rf"(?P<month>{'|'.join(MONTH_NAMES)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r" ?(?P<meridiem>[ap]m)? ?(?P<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?"
)
# The only layout whose day and month may be swapped. It is extracted as day-first.
NUMERIC_PATTERN = rf"^(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{_YEAR}{_TIME}$"
UNAMBIGUOUS_PATTERNS = (
    rf"^(?P<year>\d{{4}})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?{_TIME}$",
    rf"^(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{_YEAR}{_TIME}$",
    rf"^{_WEEKDAY}{_DAY}\.?[-/ ]?{_MONTH_NAME},?[-/ ]?{_YEAR}{_TIME}$",
    rf"^{_WEEKDAY}{_MONTH_NAME}[-/ ]{_DAY},?[-/ ]{_YEAR}{_TIME}$",
)
FIELD_NAMES = ("year", "month", "day", "hour", "minute", "second", "fraction", "meridiem", "zone")


def parse_iso_dates(texts: pa.Array) -> pa.Array | None:
    """Return sort keys if every value is in ISO 8601 and all or none have a time zone, and None otherwise."""
    for data_type in ISO_TYPES:
        timestamps = try_cast(texts, data_type)
        if timestamps is not None:
            return timestamps.cast(pa.int64())
    return None


def starts_with_date(texts: pa.Array) -> bool:
    """Return whether the first non-null value of lower-case `texts` has the layout of a date."""
    first_value = texts.drop_null()[:1]
    patterns = (NUMERIC_PATTERN, *UNAMBIGUOUS_PATTERNS)
    return any(has_any(pc.match_substring_regex(first_value, pattern)) for pattern in patterns)


def parse_dates(texts: pa.Array) -> pa.Array:
    """Return sort keys for lower-case `texts`. Raise RowError for an invalid or ambiguous value."""
    fields = _extract_fields(texts)
    reject_rows(pc.and_(fields["year"].is_null(), texts.is_valid()), "is not a date, while other rows are")
    iso_texts = _format_iso(fields)
    timestamps = try_cast(iso_texts, UTC_TIMESTAMP)
    if timestamps is None:
        raise RowError(_find_first_invalid_row(iso_texts), "is not a valid date or time")
    keys = timestamps.cast(pa.int64())
    _check_time_zones(keys, fields)
    return keys


def _find_first_invalid_row(iso_texts: pa.Array) -> int:
    """Return the index of the first of `iso_texts` that is not a timestamp, by binary search on prefixes."""
    prefix_lengths = range(1, len(iso_texts) + 1)
    return bisect.bisect(prefix_lengths, False, key=lambda length: try_cast(iso_texts[:length], UTC_TIMESTAMP) is None)


def _extract_fields(texts: pa.Array) -> dict[str, pa.Array]:
    """Return a text column for each of FIELD_NAMES. An absent field is "", and an unmatched row is null."""
    numeric_match = pc.extract_regex(texts, NUMERIC_PATTERN)
    fields = {name: pc.struct_field(numeric_match, name) for name in FIELD_NAMES}
    if _is_month_first(fields):
        fields |= {"day": fields["month"], "month": fields["day"]}
    for pattern in UNAMBIGUOUS_PATTERNS:
        if fields["year"].null_count == texts.null_count:
            break
        match = pc.extract_regex(texts, pattern)
        fields = {name: pc.coalesce(fields[name], pc.struct_field(match, name)) for name in FIELD_NAMES}
    return {name: column.cast(pa.string()) for name, column in fields.items()}


def _is_month_first(fields: dict[str, pa.Array]) -> bool:
    """Return whether the dates in `fields`, extracted with NUMERIC_PATTERN, start with the month.

    A number above 12 cannot be a month, and so determines the order. Conflicting or ambiguous rows raise RowError.
    """
    first_numbers = fields["day"].cast(pa.int64())
    second_numbers = fields["month"].cast(pa.int64())
    needs_day_first = pc.greater(first_numbers, MONTHS_PER_YEAR)
    needs_month_first = pc.greater(second_numbers, MONTHS_PER_YEAR)
    if has_any(needs_day_first):
        reject_rows(needs_month_first, "cannot be day-first, while other rows are")
        if not has_any(pc.greater_equal(first_numbers, TWO_DIGIT_YEAR_LIMIT)):
            has_short_year = pc.match_substring_regex(fields["year"], r"^\d\d$")
            reject_rows(has_short_year, "is ambiguous: it could start with the day or the year")
        return False
    if not has_any(needs_month_first):
        reject_rows(
            pc.not_equal(first_numbers, second_numbers), "is ambiguous: it could start with the day or the month"
        )
    return True


def _format_iso(fields: dict[str, pa.Array]) -> pa.Array:
    """Join the fields as ISO 8601 timestamps, in UTC where no zone is given."""
    month_indices = pc.index_in(fields["month"], pa.array(MONTH_NAMES))
    months = pc.coalesce(pc.add(month_indices, 1).cast(pa.string()), fields["month"])
    date = _join_parts("-", _expand_years(fields["year"]), _pad_two_digits(months), _pad_two_digits(fields["day"]))
    time = _join_parts(
        ":",
        _pad_two_digits(_convert_hours(fields)),
        _pad_two_digits(fields["minute"]),
        _pad_two_digits(fields["second"]),
    )
    zones = pc.if_else(pc.match_substring_regex(fields["zone"], "^[-+]"), fields["zone"], "Z")
    return _join_parts("", date, "T", time, ".", _pad_fraction(fields["fraction"]), zones)


def _join_parts(separator: str, *parts: pa.Array | str) -> pa.Array:
    """Concatenate `parts` row by row, with `separator` between them."""
    return pc.binary_join_element_wise(*parts, separator)


def _pad_two_digits(digits: pa.Array) -> pa.Array:
    """Left-pad each of `digits` with zeros to two characters."""
    return pc.ascii_lpad(digits, width=2, padding="0")


def _pad_fraction(digits: pa.Array) -> pa.Array:
    """Replace each empty string in `digits`, the fractions of a second, by "0"."""
    return pc.ascii_rpad(digits, width=1, padding="0")


def _expand_years(years: pa.Array) -> pa.Array:
    """Return `years` with four digits. Raise RowError for a two-digit year from TWO_DIGIT_YEAR_LIMIT on."""
    numbers = years.cast(pa.int64())
    is_short = pc.match_substring_regex(years, r"^\d\d$")
    reject_rows(pc.and_(is_short, pc.greater_equal(numbers, TWO_DIGIT_YEAR_LIMIT)), "is ambiguous: it has no century")
    return pc.if_else(is_short, pc.add(numbers, CENTURY_START).cast(pa.string()), years)


def _convert_hours(fields: dict[str, pa.Array]) -> pa.Array:
    """Return the hours in `fields` on the 24-hour clock, as text."""
    hours = _pad_two_digits(fields["hour"]).cast(pa.int64())
    is_twelve = pc.and_(pc.equal(hours, HOURS_PER_HALF_DAY), pc.not_equal(fields["meridiem"], ""))
    hours = pc.if_else(is_twelve, 0, hours)
    return pc.if_else(pc.equal(fields["meridiem"], "pm"), pc.add(hours, HOURS_PER_HALF_DAY), hours).cast(pa.string())


def _check_time_zones(keys: pa.Array, fields: dict[str, pa.Array]) -> None:
    """Raise RowError if the unknown zone of a time could change its order against a time that has one."""
    has_zone = pc.not_equal(fields["zone"], "")
    is_naive = pc.and_not(pc.not_equal(fields["hour"], ""), has_zone)
    if not (has_any(has_zone) and has_any(is_naive)):
        return
    zoned_keys = np.sort(to_numpy(keys.filter(has_zone.fill_null(False))))
    all_keys = to_numpy(keys.fill_null(0))
    starts = zoned_keys.searchsorted(all_keys - MAX_UTC_OFFSET_MICROSECONDS)
    stops = zoned_keys.searchsorted(all_keys + MAX_UTC_OFFSET_MICROSECONDS)
    reject_rows(pc.and_(is_naive, pa.array(starts < stops)), "is ambiguous: it has no time zone, while other rows do")
