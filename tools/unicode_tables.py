"""Write the text rules as tables, for one fixed version of Unicode.

    python tools/unicode_tables.py

The tables ship in the package, so a text has the same tokens under every Python.
"""

import functools
import string
import sys
from pathlib import Path

import numpy as np
import regex
import unicodedata2

from nearkin.kernels.text import character_flags

OUTPUT_PATH = Path(__file__).parents[1] / "src/nearkin/records/unicode.npz"
ALL_CHARACTERS = "".join(map(chr, range(sys.maxunicode + 1)))
ASSIGNED_CHARACTERS = [
    character for character in ALL_CHARACTERS if unicodedata2.category(character) not in ("Cn", "Co", "Cs")
]


def find_characters(pattern: str) -> frozenset[str]:
    """Return every character that matches the regular expression `pattern`."""
    return frozenset(regex.findall(pattern, ALL_CHARACTERS, flags=regex.V1))


UNSPACED_SCRIPT_CHARACTERS = find_characters(
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}〆ー\u3099\u309a]&&[\p{L}\p{M}\p{N}]]"
)
IGNORED_CHARACTERS = find_characters(r"[\p{Cf}\p{Variation_Selector}ـ[\p{Mn}&&\p{scx=Arabic}]]")
ACCENTS = find_characters(r"[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f]")
SYMBOLS = find_characters(
    "[" + "".join(f"\\{span[0]}-\\{span[-1]}" for span in character_flags.ASCII_SYMBOL_RANGES) + "]"
)
CASE_FOLDABLE = find_characters(r"\p{Changes_When_Casefolded}")
LOWERCASE_LETTERS = "".join(sorted(find_characters(r"\p{Ll}")))
VARIANT_REPLACEMENTS = dict(zip("\u200b\u200cأإآىیةک", "  اااييهك", strict=True))
STROKED_LETTER_BASES = dict(zip("øłđħŧı", "oldhti", strict=True))  # accents that Unicode does not decompose


def decompose_character(character: str) -> str:
    """Return the NFKD form of `character`. Superscripts and subscripts are unchanged."""
    if unicodedata2.decomposition(character).startswith(("<super>", "<sub>")):
        return character
    return unicodedata2.normalize("NFKD", character)


def fold_case(character: str) -> str:
    """Return the case folding of `character`, whichever Unicode version this Python has."""
    if character == "İ":
        return "i"
    if character in CASE_FOLDABLE and character.casefold() == character:  # a letter that is newer than this Python
        return regex.search(character, LOWERCASE_LETTERS, flags=regex.IGNORECASE)[0]
    return character.casefold()


def replace_variant(character: str) -> str:
    """Return the canonical variant of `character`: ASCII for a decimal digit, and "" for an ignored character."""
    if unicodedata2.category(character) == "Nd":
        return str(unicodedata2.decimal(character))
    return VARIANT_REPLACEMENTS.get(character, "" if character in IGNORED_CHARACTERS else character)


def strip_accents(character: str) -> str:
    """Return `character` without its accents or stroke."""
    parts = unicodedata2.normalize("NFD", character)
    return unicodedata2.normalize(
        "NFC", "".join(STROKED_LETTER_BASES.get(part, part) for part in parts if part not in ACCENTS)
    )


NORMALIZATION_STEPS = {
    "standard": (fold_case, replace_variant),
    "loose": (fold_case, replace_variant, strip_accents),
    "none": (replace_variant,),
}


def normalize_character(character: str, form: str) -> str:
    """Return the text that replaces `character` under the normalisation `form`."""
    text = unicodedata2.normalize("NFC", decompose_character(character))
    for step in NORMALIZATION_STEPS[form]:
        text = "".join(map(step, text))
    return text


def classify_character(character: str, form: str) -> int:
    """Return the tokenizer's class flags for `character` under the normalisation `form`."""
    category = unicodedata2.category(character)
    if category == "Nd":
        return character_flags.WORD | character_flags.DIGIT
    if character in UNSPACED_SCRIPT_CHARACTERS:
        return character_flags.STANDALONE_WORD
    if category[0] in "LMN" or character == "_":
        return character_flags.WORD
    if category[0] == "Z" or category == "Cc":
        return 0
    if form == "loose":
        return character_flags.VISIBLE
    if form == "none" and (category[0] == "P" or character in string.punctuation):
        return character_flags.SYMBOL
    if character in SYMBOLS or (not character.isascii() and category in ("Sm", "Sc", "So")):
        return character_flags.SYMBOL
    return character_flags.VISIBLE | (character_flags.MINUS if character == "-" else 0)


@functools.cache
def compute_compositions() -> dict[str, str]:
    """Map each two characters that NFC composes to the result. Hangul is included, so the kernel needs no formula."""
    compositions = {}
    for character in ASSIGNED_CHARACTERS:
        parts = unicodedata2.normalize("NFD", character)
        if parts != character and unicodedata2.normalize("NFC", parts) == character:
            decomposition = "".join(chr(int(code, 16)) for code in unicodedata2.decomposition(character).split())
            compositions[
                decomposition if len(decomposition) == 2 else unicodedata2.normalize("NFC", parts[:-1]) + parts[-1]
            ] = character
    return compositions


def encode_mapping(name: str, mapping: dict[str, str]) -> dict[str, np.ndarray]:
    """Encode the entries of `mapping` that change their character as three arrays, with the key prefix `name`."""
    changed = {character: text for character, text in mapping.items() if text != character}
    return {
        f"{name}_characters": np.array(list(map(ord, changed)), np.uint32),
        f"{name}_lengths": np.array(list(map(len, changed.values())), np.uint8),
        f"{name}_codes": np.array(list(map(ord, "".join(changed.values()))), np.uint32),
    }


def encode_run_lengths(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """Run-length encode `values` as two arrays, with the key prefix `name`."""
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    return {f"{name}_values": values[starts], f"{name}_counts": np.diff(starts, append=values.size).astype(np.int32)}


def build_tables() -> dict[str, np.ndarray]:
    """Return every array of the shipped file, by key."""
    pairs = sorted(compute_compositions())
    second_characters = {second for _, second in pairs}
    decompositions = {character: decompose_character(character) for character in ASSIGNED_CHARACTERS}
    arrays = {
        "pairs": np.array([ord(first) << 21 | ord(second) for first, second in pairs], np.int64),
        "composites": np.array([ord(compute_compositions()[pair]) for pair in pairs], np.uint32),
        **encode_mapping("decompositions", decompositions),
        **encode_run_lengths(
            "combining_classes", np.array(list(map(unicodedata2.combining, ALL_CHARACTERS)), np.uint8)
        ),
    }
    for form in NORMALIZATION_STEPS:
        replacements = {character: normalize_character(character, form) for character in ASSIGNED_CHARACTERS}
        flags = np.full(len(ALL_CHARACTERS), character_flags.VISIBLE, np.uint8)
        for character in ASSIGNED_CHARACTERS:
            first = decompositions[character][0]
            flags[ord(character)] = (
                classify_character(character, form)
                | character_flags.REPLACED * (replacements[character] != character)
                | character_flags.COMBINES * (unicodedata2.combining(first) > 0 or first in second_characters)
            )
        arrays |= encode_mapping(form, replacements) | encode_run_lengths(form, flags)
    return arrays


if __name__ == "__main__":
    np.savez_compressed(OUTPUT_PATH, **build_tables())
