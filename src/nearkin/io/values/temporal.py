"""Arrow's dates, times and durations as text. Python's types lack nanoseconds and years outside 1 to 9999."""

import datetime
from collections.abc import Callable
from functools import partial

import pyarrow as pa

from nearkin.records.arrow import get_validity_mask, mask_to_arrow, to_numpy

_SECONDS_PER_MINUTE = 60
_MINUTES_PER_HOUR = 60
_SECONDS_PER_DAY = 86_400
_NANOSECONDS_PER_SECOND = 10**9
_NANOSECONDS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EPOCH = datetime.datetime.fromisoformat("1970-01-01")
_CYCLE_YEARS = 400  # after which the Gregorian calendar repeats
_CYCLE_SECONDS = 146_097 * _SECONDS_PER_DAY
_MAX_PLAIN_YEAR = 9999
_MIN_SECONDS = -62_135_510_400  # 0001-01-02, so that every time zone is within Python's range
_MAX_SECONDS = 253_402_214_400  # 9999-12-31
_WHOLE_MINUTE_OFFSETS_SECONDS = 94_694_400  # 1973-01-01: before it, some time zones had offsets with seconds
_YEAR_LENGTH = len("1970")
_DATE_TIME_LENGTH = len("1970-01-01T00:00:00")


def is_temporal(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a date, time, timestamp or duration. Intervals are excluded."""
    return bool(pa.types.is_temporal(data_type) and not pa.types.is_interval(data_type))


def format_temporal(array: pa.Array) -> pa.Array:
    """Return ISO 8601 text for dates and times, and the notation of `datetime.timedelta` for durations."""
    format_value = _choose_formatter(array.type)
    nanoseconds_per_tick = _get_unit_nanoseconds(array.type)
    ticks = _view_as_integers(array).to_pylist()
    return pa.array(
        [None if tick_count is None else format_value(tick_count * nanoseconds_per_tick) for tick_count in ticks],
        pa.large_string(),
    )


def cast_temporal(array: pa.Array) -> pa.Array:
    """Return Arrow's text for dates and timestamps, and `format_temporal` for the values that it gets wrong.

    Arrow writes a placeholder for distant years, and drops the seconds of a UTC offset.
    """
    import pyarrow.compute as pc

    has_offset = getattr(array.type, "tz", None) not in (None, "UTC")
    min_seconds = _WHOLE_MINUTE_OFFSETS_SECONDS if has_offset else _MIN_SECONDS
    ticks = _view_as_integers(array)
    ticks = to_numpy(ticks.fill_null(0) if ticks.null_count else ticks)
    seconds = ticks * (_get_unit_nanoseconds(array.type) / _NANOSECONDS_PER_SECOND)
    is_exceptional = ((seconds < min_seconds) | (seconds > _MAX_SECONDS)) & get_validity_mask(array)
    if not is_exceptional.any():
        return array.cast(pa.large_string())
    mask = mask_to_arrow(is_exceptional)
    ordinary_texts = pc.if_else(mask, pa.nulls(len(array), array.type), array).cast(pa.large_string())
    exceptional_texts = pc.replace_substring(format_temporal(array.filter(mask)), "T", " ")
    return pc.replace_with_mask(ordinary_texts, mask, exceptional_texts)


def format_interval(months: int, days: int, nanoseconds: int) -> str:
    """Return an interval of `months`, `days` and `nanoseconds` as an ISO 8601 duration."""
    seconds, fraction = _split_seconds(abs(nanoseconds))
    return f"P{months}M{days}DT{'-' if nanoseconds < 0 else ''}{seconds}{fraction}S"


def _view_as_integers(array: pa.Array) -> pa.Array:
    """Return a zero-copy view of the temporal `array` as the integers that store it."""
    return array.view(pa.type_for_alias(f"int{array.type.bit_width}"))


def _get_unit_nanoseconds(data_type: pa.DataType) -> int:
    """Return the number of nanoseconds in one unit of the temporal `data_type`."""
    if pa.types.is_date32(data_type):
        return _SECONDS_PER_DAY * _NANOSECONDS_PER_SECOND
    return _NANOSECONDS_PER_UNIT["ms" if pa.types.is_date64(data_type) else data_type.unit]


def _choose_formatter(data_type: pa.DataType) -> Callable[[int], str]:
    """Return the function that formats a value of `data_type`, given in nanoseconds."""
    if pa.types.is_timestamp(data_type):
        return partial(_format_timestamp, pa.lib.string_to_tzinfo(data_type.tz) if data_type.tz else None)
    if pa.types.is_date(data_type):
        return _format_date
    return _format_time if pa.types.is_time(data_type) else _format_duration


def _split_seconds(nanoseconds: int) -> tuple[int, str]:
    """Split `nanoseconds` into integer seconds and the text of the fraction, which has 0, 6 or 9 digits."""
    seconds, fraction = divmod(nanoseconds, _NANOSECONDS_PER_SECOND)
    return seconds, f".{fraction:09}".removesuffix("000") if fraction else ""


def _format_timestamp(zone: datetime.tzinfo | None, nanoseconds: int) -> str:
    """Return the instant `nanoseconds` after the Unix epoch in ISO 8601, in the time zone `zone`, if any.

    An instant outside Python's range of years is shifted by 400-year cycles, and its year is corrected afterwards.
    """
    seconds, fraction = _split_seconds(nanoseconds)
    cycle_count = 0
    if not _MIN_SECONDS <= seconds <= _MAX_SECONDS:
        cycle_count, seconds = divmod(seconds, _CYCLE_SECONDS)
    timestamp = _EPOCH + datetime.timedelta(seconds=seconds)
    if zone is not None:
        timestamp = timestamp.replace(tzinfo=datetime.UTC).astimezone(zone)
    text = timestamp.isoformat()
    year = timestamp.year + cycle_count * _CYCLE_YEARS
    year_text = f"{year:04}" if 0 <= year <= _MAX_PLAIN_YEAR else f"{year:+05}"
    return year_text + text[_YEAR_LENGTH:_DATE_TIME_LENGTH] + fraction + text[_DATE_TIME_LENGTH:]


def _format_date(nanoseconds: int) -> str:
    """Return the date that is `nanoseconds` after the Unix epoch, in ISO 8601."""
    return _format_timestamp(None, nanoseconds).partition("T")[0]


def _format_time(nanoseconds: int) -> str:
    """Return the time that is `nanoseconds` after midnight, as HH:MM:SS with an optional fraction."""
    seconds, fraction = _split_seconds(nanoseconds)
    minutes, seconds = divmod(seconds, _SECONDS_PER_MINUTE)
    hours, minutes = divmod(minutes, _MINUTES_PER_HOUR)
    return f"{hours:02}:{minutes:02}:{seconds:02}{fraction}"


def _format_duration(nanoseconds: int) -> str:
    """Return the duration `nanoseconds` in the notation of `datetime.timedelta`."""
    days, remainder = divmod(nanoseconds, _SECONDS_PER_DAY * _NANOSECONDS_PER_SECOND)
    time_text = _format_time(remainder).removeprefix("0")
    return f"{days} {'day' if abs(days) == 1 else 'days'}, {time_text}" if days else time_text
