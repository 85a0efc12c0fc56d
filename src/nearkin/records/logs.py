"""Masking of log lines: each variable token becomes `<*>`. docs/logs.md lists the rules."""

import calendar
import functools
import re
import string
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from nearkin.errors import OptionError
from nearkin.kernels.inverted.frequencies import TokenCountTable
from nearkin.kernels.text import log_masking as masking
from nearkin.records.arrow import get_string_buffers
from nearkin.records.frequencies import DocumentFrequencies
from nearkin.types import Array

PLACEHOLDER = bytes(masking.PLACEHOLDER)
PUNCTUATION = "=,;:()[]{}<>\"'`|"
WORD_SEPARATOR_PATTERN = rf"\.*[ {re.escape(PUNCTUATION)}]+|\.+$"
ESCAPE_BYTE = 0x1B
ANSI_ESCAPE_PATTERN = r"\x1b\[[0-9;]*[A-Za-z]"
MASK_REPLACEMENT = "0"  # replaces a match of a user's mask; the kernel then masks it as a number
WHITESPACE_AND_CONTROL_BYTES = bytes([*range(0x21), 0x7F])
CJK_LEAD_BYTES = bytes(range(0xE3, 0xF0))  # in UTF-8; Chinese and Japanese have no spaces between words
KEYWORD_PREFIX_BYTES = 8  # the kernel identifies a keyword by a prefix that fits one 64-bit word

STATUS_WORDS = """
    trace debug info notice warn warning err error severe critical crit fatal panic alert emerg exception ok okay
    success successful succeeded fail fails failed failure pass passed timeout denied refused rejected accepted
    allowed allow deny granted blocked start starts started starting stop stops stopped stopping running pending
    done complete finished begin end open opened close closed up down on off online offline enabled disabled active
    inactive healthy unhealthy ready valid invalid found lost missing hit miss busy idle alive dead sent login
    logout connect disconnect lock unlock add remove create update delete read write get put post patch no not
    cannot unable never
"""
PRESERVED_KEYS = "level lvl severity status state result outcome event action op method msg message reason error err"
UNITS = "b kb mb gb tb kib mib gib tib byte bytes ns us ms s sec secs seconds am pm utc gmt z"


def validate_masks(masks: str | Sequence[str]) -> list[str]:
    """Return `masks` as a list of patterns. Raise OptionError if one is not valid RE2 or matches the empty string."""
    import pyarrow.compute as pc

    patterns = [masks] if isinstance(masks, str) else list(masks)
    for mask in patterns:
        try:
            matches_empty_string = pc.match_substring_regex(pa.scalar(""), mask).as_py()
        except (pa.ArrowInvalid, TypeError) as error:
            raise OptionError(f"The mask {mask!r} is not a regular expression in RE2's syntax: {error}") from None
        if matches_empty_string:
            raise OptionError(f"The mask {mask!r} matches an empty text, so it would mask every word. Use + for *.")
    return patterns


def mask_log_lines(lines: pa.Array, masks: Sequence[str]) -> pa.Array:
    """Remove ANSI escape sequences from log lines, and replace their variable tokens with `PLACEHOLDER`.

    Args:
        lines: Strings or bytes. A null is treated as an empty line.
        masks: Regular expressions whose matches are also variable.

    Returns:
        The masked lines, as a binary array.
    """
    content, offsets = get_string_buffers(lines)
    replacements = {ANSI_ESCAPE_PATTERN: ""} if ESCAPE_BYTE in content[offsets[0] : offsets[-1]] else {}
    replacements |= dict.fromkeys(masks, MASK_REPLACEMENT)
    if replacements:
        import pyarrow.compute as pc

        lines = lines.cast(pa.large_binary()).cast(options=pc.CastOptions(pa.large_string(), allow_invalid_utf8=True))
        for pattern, replacement in replacements.items():
            lines = pc.replace_substring_regex(lines, pattern, replacement)
        content, offsets = get_string_buffers(lines)
    # In the worst case, every byte becomes a placeholder.
    masked_content = np.empty(len(PLACEHOLDER) * (offsets[-1] - offsets[0]), np.uint8)
    masked_offsets = np.zeros(len(offsets), np.int64)
    masking.mask_lines(content, offsets, _build_byte_classes(), _build_keyword_table(), masked_content, masked_offsets)
    buffers = [None, pa.py_buffer(masked_offsets), pa.py_buffer(masked_content)]
    return pa.Array.from_buffers(pa.large_binary(), len(lines), buffers)


@functools.cache
def _build_byte_classes() -> Array:
    """Return the masking kernel's class flags for each of the 256 byte values."""
    byte_classes = np.full(256, masking.NOT_HEX, np.uint16)
    byte_classes[list(string.hexdigits.encode())] = 0
    for members, flags in (
        (WHITESPACE_AND_CONTROL_BYTES, masking.DELIMITER | masking.SPACE | masking.JOINS_PLACEHOLDERS),
        (PUNCTUATION.encode(), masking.DELIMITER),
        (b":,", masking.JOINS_PLACEHOLDERS),
        (CJK_LEAD_BYTES, masking.DELIMITER | masking.CJK_LEAD_BYTE),
        (b"0123456789@\\", masking.ALWAYS_VARIABLE),
        (b"/", masking.SLASH),
        (b".", masking.DOT),
        (string.ascii_uppercase.encode(), masking.UPPERCASE),
    ):
        byte_classes[list(members)] |= flags
    return byte_classes


@functools.cache
def _build_keyword_table() -> TokenCountTable:
    """Return a hash table from the hash of each keyword to its class flags, which are stored as the count."""
    calendar_names = [member.name.lower() for member in (*calendar.Month, *calendar.Day)]
    abbreviations = [name[:3] for name in calendar_names]
    flags_by_hash: dict[int, int] = {}
    for keywords, flag in (
        (calendar_names + abbreviations, masking.CALENDAR),
        (UNITS.split(), masking.UNIT),
        (PRESERVED_KEYS.split(), masking.PRESERVED_KEY),
        (STATUS_WORDS.split(), masking.STATUS),
    ):
        for keyword in keywords:
            prefix = int.from_bytes(keyword[:KEYWORD_PREFIX_BYTES].encode())
            keyword_hash = prefix * masking.WORD_HASH_MULTIPLIER % 2**64
            flags_by_hash[keyword_hash] = flags_by_hash.get(keyword_hash, 0) | flag
    hashes = np.array(list(flags_by_hash), np.uint64)
    flags = np.array(list(flags_by_hash.values()), np.uint32)
    return DocumentFrequencies.from_counts(hashes, flags, row_count=0).table
