"""Malformed input gives a result or a NearkinError. `make test-bounds` runs this file with array bounds checking."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import list_result_rows

import nearkin as nk

TEST_SCALE = int(os.environ.get("NEARKIN_TEST_SCALE", 1))
FROZEN_INDEXES = sorted(path.parent for path in Path(__file__).parent.glob("index/format-*/*/manifest"))
TEXT_FRAGMENTS = ["\0", "a" * 63, "Word ", "-1", "é", "\u0301" * 130, "ﷺ", "中", "İ", "\u200b", "😀", "ـَ", "\U0010ffff"]
INVALID_UTF8 = [b"\xff", b"\xc3", b"\xe4\xb8", b"\xf0\x9f\x98", b"\xed\xa0\x80", b"\xc0\x80", b"\xf4\x90\x80\x80"]

texts = st.lists(st.sampled_from(TEXT_FRAGMENTS) | st.characters(codec="utf-8"), max_size=8).map("".join)
text_options = st.fixed_dictionaries(
    {
        "shingle": st.sampled_from(["words:1", "words:5", "chars:1", "chars:3", "chars:256"]),
        "normalize": st.sampled_from(["standard", "loose", "none"]),
    }
)


@settings(max_examples=60 * TEST_SCALE)
@given(st.lists(st.none() | texts, min_size=1, max_size=12), text_options, st.data())
def test_slices_and_chunks_give_the_pairs_of_a_list(rows, options, data):
    data_type = data.draw(st.sampled_from([pa.string(), pa.large_string(), pa.string_view()]))
    split_indices = sorted(data.draw(st.lists(st.integers(0, len(rows)), max_size=3)))
    padded = pa.array(["before", *rows, "after"], data_type)
    chunks = [padded[1 + start : 1 + stop] for start, stop in itertools.pairwise([0, *split_indices, len(rows)])]
    actual = list_result_rows(nk.join(pa.chunked_array(chunks), threshold=0.1, **options))
    expected = list_result_rows(nk.join(rows, threshold=0.1, **options))
    assert actual == expected


@settings(max_examples=60 * TEST_SCALE)
@given(texts, st.sampled_from(INVALID_UTF8), texts, text_options)
def test_invalid_utf8_at_any_offset_raises_with_its_row(prefix, invalid_bytes, suffix, options):
    content = prefix.encode() + invalid_bytes + suffix.encode()
    rows = pa.array([b"fine", content, b"\x80\x80 would finish a cut character"]).view(pa.string())[:2]
    for call in (lambda: nk.join(rows, **options), lambda: nk.Index(**options).add(rows)):
        with pytest.raises(nk.RowError, match="Row 1 is not UTF-8"):
            call()


@given(texts, st.characters(categories=["Cs"]))
def test_a_lone_surrogate_raises(text, surrogate):
    index = nk.Index()
    index.add(["stored"])
    for call in (
        lambda: nk.dedup([text + surrogate]),
        lambda: index.query(text + surrogate),
        lambda: index.add([surrogate + text]),
    ):
        with pytest.raises(nk.RowError, match="surrogate"):
            call()


def make_queries(index):
    """Return queries with the record type and dimensions of `index`."""
    record_description = index.info()["records"]
    if record_description in ("texts", "sets"):
        return ["some words of a text to ask for" if record_description == "texts" else {1, 2, 3}]
    dimensions = int(record_description.split()[-2].replace(",", ""))
    rows = np.random.default_rng(0).normal(size=(3, dimensions))
    return rows > 0 if "codes" in record_description else rows


@pytest.mark.parametrize("source", FROZEN_INDEXES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_corrupted_index_raises_only_nearkin_errors_and_fails_its_check(source, tmp_path):
    index_directory = shutil.copytree(source, tmp_path / "index")
    rng = np.random.default_rng(0)
    intact_index = nk.Index.open(source)
    queries = make_queries(intact_index)
    assert intact_index.search(queries, 1)[0].shape == (len(queries), 1)
    for _ in range(12 * TEST_SCALE):
        path = rng.choice(sorted(index_directory.glob("*.[srw]*")))
        original = path.read_bytes()
        content = np.frombuffer(original, np.uint8).copy()
        for start in rng.integers(len(content), size=rng.choice([1, 4, 64])):
            content[start : start + rng.choice([1, 8, 200])] = rng.choice([0, 127, 128, 255, rng.integers(256)])
        if content.tobytes() == original:
            continue
        path.write_bytes(content.tobytes())
        for call in (
            list,
            lambda index: index.query(queries),
            lambda index: index.search(queries, 3),
            lambda index: index.add_new(queries),
        ):
            with (
                contextlib.suppress(nk.NearkinError),
                contextlib.closing(nk.Index.open(index_directory, writable=True)) as index,
            ):
                call(index)
        with pytest.raises(nk.DamagedIndexError):
            nk.Index.open(index_directory).check()
        path.write_bytes(original)
