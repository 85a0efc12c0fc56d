import itertools
import sys

import numpy as np
import oracle
import pyarrow as pa
import pytest
import regex
import unicode_tables
from hypothesis import given, settings
from hypothesis import strategies as st

import nearkin as nk
from nearkin.records import text
from nearkin.records.text import encode_texts

NORMALIZATION_MODES = ["standard", "loose", "none"]
EDGE_CASE_CHARACTERS = (
    "aAzZ09_ -+<=#!.,\n\t\0`~'éÉe\u0301\u0323\u0338\u0307İIıßﬁ²₂™①٣۵३－−…€😀\ufe0f\u200b\u200c\u200d\u00ad\u00a0"
    "中文かカｶﾞ\u3099ーกิ้ำ한\u1112\u1161\u11abㅎㅏأا\u0654\u064eـةىﻻﷺΣςΐᾳłøй𝐀\u0bc6\u0bbe"
)
texts = st.lists(st.text(EDGE_CASE_CHARACTERS, max_size=12) | st.text("ab -1+Z", max_size=90), max_size=5).map("".join)


def assert_same_shingles(rows, shingle="words:5", normalize="standard"):
    """Assert a bijection between the tokens and the oracle's shingles, across all `rows`."""
    sets, _ = encode_texts(pa.array(rows, pa.string()), shingle, normalize)
    token_by_shingle = {}
    shingle_by_token = {}
    for row, start, size in zip(rows, sets.starts, sets.sizes, strict=True):
        tokens = sets.tokens[start : start + size].tolist()
        expected_shingles = oracle.make_shingles(row, shingle, normalize)
        for token, expected_shingle in zip(tokens, expected_shingles, strict=True):
            assert token_by_shingle.setdefault(expected_shingle, token) == token, ascii(row)
            assert shingle_by_token.setdefault(token, expected_shingle) == expected_shingle, ascii(row)


def make_normalized_text(row, normalize):
    return " ".join(oracle.WORDS[normalize].findall(oracle.normalize_text(row, normalize)))


@settings(max_examples=400)
@given(
    st.lists(texts, max_size=4),
    st.sampled_from(["words:1", "words:2", "words:5", "chars:1", "chars:3"]),
    st.sampled_from(NORMALIZATION_MODES),
)
def test_tokens_are_the_oracles_shingles(rows, shingle, normalize):
    assert_same_shingles(rows + [make_normalized_text(row, normalize) for row in rows], shingle, normalize)


@pytest.mark.parametrize("normalize", NORMALIZATION_MODES)
def test_every_character_is_tokenized_like_the_oracle(normalize):
    # The oracle folds case with this Python, which may not know the newest letters.
    characters = [
        character
        for character in regex.findall(r"[^\p{Cn}\p{Co}\p{Cs}]", "".join(map(chr, range(sys.maxunicode + 1))))
        if character.casefold() != character or not regex.match(r"\p{CWCF}", character)
    ]
    rows = []
    for batch in itertools.batched(characters, 500, strict=False):
        rows.append("".join(f"a{character}1 {character}" for character in batch))
    assert_same_shingles(rows + [make_normalized_text(row, normalize) for row in rows], "chars:2", normalize)


@pytest.mark.parametrize("normalize", NORMALIZATION_MODES)
def test_ascii_is_the_same_in_a_block_and_at_the_end_of_the_buffer(normalize):
    for code in range(128):
        row = f"a{chr(code)}1{chr(code)}+"
        assert_same_shingles([row, "." * 40, row], "words:1", normalize)


def test_every_byte_of_a_word_affects_its_token():
    rows = ["a" * index + "b" + "a" * (length - index) for length in range(70) for index in range(length + 1)]
    assert_same_shingles(rows + ["a" * length for length in range(1, 70)])


def test_shingles_of_a_two_word_vocabulary_do_not_collide():
    assert_same_shingles([" ".join(f"{number:012b}") for number in range(4096)], "words:12")


def test_text_that_expands_under_nfkc_is_fully_tokenized():
    assert_same_shingles(["ﷺ" * 5000, "x", "¼" * 9000], "chars:3")


def test_token_hashes_are_stable():
    sets, _ = encode_texts(pa.array(["One two three four five six", "Ünïcode 中", "?!"]), "words:5", "standard")
    assert sets.tokens.tolist() == [0x5556487749FECA9F, 0xDCB479011466BD4C, 0x38A425418BF46D13, 0xF8386FFA3222196C]


def test_the_packaged_unicode_tables_equal_the_generated_tables():
    with np.load(unicode_tables.OUTPUT_PATH) as packaged_tables:
        np.testing.assert_equal(dict(packaged_tables), unicode_tables.build_tables())


@pytest.mark.parametrize(
    ("left", "right", "normalize"),
    [
        ("Great product!", "great product", "standard"),
        ("İSTANBUL Straße ﬁn", "istanbul strasse fin", "standard"),
        ("cafe\u0301 co\u00adop", "café coop", "standard"),
        ("٢٠٢٤ ２", "2024 2", "standard"),
        ("ذَهَبَ الوَلَدُ إلَى المَدْرَسَةِ", "ذهب الولد الي المدرسـه", "standard"),
        ("a\u200bb\u200cc ❤\ufe0f", "a b c ❤", "standard"),
        ("well-known", "well known", "standard"),
        ("𐵐", "𐵰", "standard"),  # Garay, of Unicode 16
        ("Łódź, José & Søn", "lodz jose son", "loose"),
        ("f(x) ;", "f ( x ) ;", "none"),
        (" ?!\n", "?!", "standard"),
    ],
)
def test_equivalent_texts_have_a_score_of_one(left, right, normalize):
    assert nk.join([left, right], normalize=normalize).score.tolist() == [1.0]


@pytest.mark.parametrize(
    ("left", "right", "normalize"),
    [
        ("a < b", "a >= b", "standard"),
        ("C++", "C#", "standard"),
        ("x²", "x2", "standard"),
        ("x²", "x³", "standard"),
        ("it is -5", "it is 5", "standard"),
        ("so 😀", "so 😡", "standard"),
        ("café", "cafe", "standard"),
        ("?!", "...", "standard"),
        ("What is the value of 12 + 7 * 3?", "What is the value of 12 - 7 / 3?", "standard"),
        ("ذهب الولد إلى المدرسة", "الطقس جميل هذا اليوم", "standard"),
        ("がき", "かき", "loose"),
        ("Name", "name", "none"),
        ("f(x)", "f[x]", "none"),
    ],
)
def test_distinct_texts_are_kept(left, right, normalize):
    assert nk.dedup([left, right], normalize=normalize).keep.all()


def test_chinese_with_one_character_inserted_is_a_pair():
    passage = "".join(chr(0x4E00 + 7 * index) for index in range(120))
    assert nk.join([passage, passage[:60] + "的" + passage[60:]]).score.tolist() == [112 / 121]


@given(
    st.lists(st.sampled_from(b"a\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xcc\xe0\xed\xef\xf0\xf4\xf5"), max_size=5).map(bytes)
)
@settings(max_examples=500)
def test_bytes_raise_if_and_only_if_they_are_invalid_utf8(content):
    rows = [b"fine", content, b"\xc2\x80"]
    if content.decode(errors="ignore").encode() == content:
        assert nk.dedup(rows).stats.rows == 3
    else:
        with pytest.raises(nk.RowError, match="Row 1 is not UTF-8"):
            nk.dedup(rows)


def test_a_text_over_max_text_bytes_raises(monkeypatch):
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 10)
    with pytest.raises(nk.RowError, match="Row 1 has 11 bytes"):
        nk.dedup(["a", "b" * 11])


def test_a_long_sequence_of_combining_marks_is_tokenized():
    marks = "a" + "\u0301\u0323" * 100_000
    assert nk.dedup([marks, marks + "b", marks]).removed.tolist() == [2]
