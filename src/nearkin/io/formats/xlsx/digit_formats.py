"""Excel number formats that pad an integer with zeros, as for postcodes, product codes and telephone numbers."""

import functools
import re

from nearkin.io.formats.xlsx.sheet_metadata import NumberFormat

_TOKEN = re.compile(r'(?P<digit>[0#])|"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|(?P<plain>[-+() ])|\[(?:\$-\w+|[A-Za-z]+)\]')


@functools.cache
def parse_digit_format(number_format: NumberFormat) -> tuple[str | None, ...] | None:
    """Return the literals of `number_format`, with None for each digit. Return None unless it pads with zeros.

    Formats with decimals, percentages, grouping or conditions are excluded: they may round the stored value.
    """
    if not isinstance(number_format, str):
        return None
    positive_section = number_format.partition(";")[0]
    tokens = list(_TOKEN.finditer(positive_section))
    digits = "".join(token["digit"] or "" for token in tokens).lstrip("#")
    if "".join(token[0] for token in tokens) != positive_section or not digits.startswith("00"):
        return None
    return tuple(
        None if token["digit"] else token["quoted"] or token["escaped"] or token["plain"] or ""
        for token in tokens
        if token["digit"] != "#"
    )


def format_digits(number: int, template: tuple[str | None, ...]) -> str:
    """Return the non-negative `number` as Excel displays it. The first digit of `template` takes any excess."""
    digit_count = template.count(None)
    digits = str(number).zfill(digit_count)
    first_length = len(digits) - digit_count + 1
    groups = iter([digits[:first_length], *digits[first_length:]])
    return "".join(next(groups) if literal is None else literal for literal in template)
