import itertools
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from samples import list_result_rows, make_sentence

import nearkin as nk
from nearkin.records.columns import convert_token_lists
from nearkin.records.tokens import compute_token_keys

TEXTS = ["one two three", None, "other", "One, two, three.", "", "other"]
TOKEN_LISTS = [[1, 2, 3], None, [9], [3, 2, 1, 1], [], [9]]
EXPECTED_PAIRS = [(0, 3, 1.0), (2, 5, 1.0)]


def make_containers(rows):
    """Return `rows` in each supported container, by name."""
    arrow = pa.array(rows)
    return {
        "tuple": tuple(rows),
        "generator": (row for row in rows),
        "numpy": np.array(rows, object),
        "pandas": pd.Series(rows, index=range(6, 0, -1)),
        "pandas objects": pd.Series([pd.NA if row is None else row for row in rows], dtype=object),
        "nan": [np.nan if row is None else row for row in rows],
        "polars": pl.Series(rows),
        "arrow": arrow,
        "sliced": pa.array(rows[::-1] + rows)[6:],
        "chunked": pa.chunked_array([arrow[:1], arrow[1:1], arrow[1:2], arrow[2:]]),
    }


@pytest.mark.parametrize("rows", [TEXTS, TOKEN_LISTS, [row and list(map(str, row)) for row in TOKEN_LISTS]])
@pytest.mark.parametrize("container", make_containers(TEXTS))
def test_every_container_gives_the_same_pairs(rows, container):
    assert list_result_rows(nk.join(make_containers(rows)[container])) == EXPECTED_PAIRS


@pytest.mark.parametrize(
    "column",
    [
        pa.array(TEXTS).dictionary_encode(),
        pa.array(TEXTS, pa.string_view()),
        pa.array(TEXTS, pa.binary()),
        pa.array(TOKEN_LISTS, pa.large_list(pa.uint8())),
        pa.array(TOKEN_LISTS, pa.list_view(pa.int16())),
        pd.Series(TEXTS, dtype="category"),
        pl.Series(TEXTS, dtype=pl.Categorical),
        np.array([text or "" for text in TEXTS]),
    ],
)
def test_every_layout_gives_the_same_pairs(column):
    assert list_result_rows(nk.join(column)) == EXPECTED_PAIRS


def test_the_bytes_under_a_null_are_not_read():
    texts = pa.array(["same", "same"])
    masked = pa.Array.from_buffers(pa.string(), 2, [pa.py_buffer(b"\x01"), *texts.buffers()[1:]])
    assert len(nk.join(masked)) == 0


@pytest.mark.parametrize("tokens", [[1, 2, -3], ["a", "b", "é"], [b"a", b"b"], [2**63, 5]])
def test_collections_of_the_same_tokens_are_duplicates(tokens):
    dtype = np.uint64 if 2**63 in tokens else None
    rows = [set(tokens), frozenset(tokens), tokens * 2, iter(tokens), np.array(tokens, dtype), tuple(tokens[::-1])]
    assert nk.dedup(rows, threshold=1).kept.tolist() == [0]
    assert len(nk.join([np.array(tokens, dtype)], [tokens], threshold=1)) == 1


def test_tokens_of_different_types_are_compared_by_value():
    rows = [{1, "a"}, {"1", "a"}, {np.int8(1), b"a"}, {-1}, {2**64 - 1}, {"a\0"}, {"a"}, {""}, {"\ud800"}]
    assert list_result_rows(nk.join(rows, threshold=1)) == [(0, 2, 1.0)]
    assert list_result_rows(nk.join([{1, "a"}], [{1}, {2}], threshold=0.5)) == [(0, 0, 0.5)]


@pytest.mark.parametrize("collection_type", [list, tuple, set])
@pytest.mark.parametrize("max_length", [40, 6000])
def test_python_strings_hash_like_arrow_strings_and_keep_their_reference_counts(collection_type, max_length):
    rng = np.random.default_rng(0)
    lengths = rng.integers(max_length, size=(400, 10))
    rows = [collection_type("é\0x"[size % 3] * size for size in sizes) for sizes in lengths.tolist()]
    expected_reference_counts = [sys.getrefcount(value) for row in rows for value in (row, *row)]
    expected, _ = compute_token_keys(pa.array([token for row in rows for token in row]))
    assert compute_token_keys(convert_token_lists(rows).flatten())[0].tolist() == expected.tolist()
    assert [sys.getrefcount(value) for row in rows for value in (row, *row)] == expected_reference_counts


def test_groupby_iterators_are_read_as_rows():
    groups = (values for _, values in itertools.groupby([1, 2, 11, 1, 2], key=lambda value: value > 9))
    assert list_result_rows(nk.join(groups)) == [(0, 2, 1.0)]


def test_sparse_rows_are_their_non_zero_columns():
    matrix = scipy.sparse.csr_array(([1, 0, 5, 2, 1, -1], [7, 8, 2**40, 7, 9, 9], [0, 2, 3, 6]), (3, 2**41))
    assert list_result_rows(nk.join(matrix)) == [(0, 2, 1.0)]
    assert matrix.nnz == 6


@pytest.mark.parametrize(("columns", "values"), [([3, 1, 3], [1, 1, 1]), ([1, 2, 3], [1, 0, -1])])
def test_noncanonical_sparse_rows_are_read_without_mutation(columns, values):
    matrix = scipy.sparse.csr_array(([*values, 1, 1], [*columns, 1, 3], [0, 3, 5]), (2, 4))
    assert list_result_rows(nk.join(matrix)) == [(0, 1, 1.0)]
    assert matrix.indices[:3].tolist() == columns


@pytest.mark.parametrize("make_column", [list, pa.array])
@pytest.mark.parametrize(("role", "content"), [("role", "content"), ("from", "value")])
def test_chats_are_compared_without_the_system_prompt(make_column, role, content):
    def make_chat(prompt, question):
        return [{role: "system", content: prompt}, {role: "user", content: question}]

    chats = [make_chat(make_sentence(range(400)), f"What is item {number}?") for number in range(500)]
    assert nk.dedup(make_column([*chats, make_chat("Be brief.", "what is item 7"), []])).removed.tolist() == [500]


def test_chats_that_differ_only_in_an_image_or_a_tool_call_are_kept():
    images = [
        [{"role": "user", "content": [{"type": "image", "url": name}, {"type": "text", "text": "What?"}]}]
        for name in "ab"
    ]
    calls = [
        [{"role": "user", "content": "Go"}, {"role": "assistant", "tool_calls": [{"name": name}]}] for name in "ab"
    ]
    assert nk.dedup(images + calls + images[:1]).removed.tolist() == [4]


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ("one text", TypeError, "not a single str"),
        (pd.DataFrame({"text": ["a"]}), TypeError, "one column"),
        (pa.table({"text": ["a"]}), TypeError, "one column"),
        (np.ones((2, 3), int), TypeError, "dense matrix"),
        (pa.array([1, 2]), TypeError, "Row 0 is of type int64"),
        (["a"] * 100 + [5], TypeError, "Row 100 is of type int"),
        ([{"text": "a"}, {"text": "b"}], TypeError, "Row 0 is not .token: number"),
        ([[{"text": "a"}]], TypeError, "chat message"),
        (["a", {"a"}], TypeError, "Row 1 mixes"),
        (["a"] * 64 + [{"a"}], TypeError, "Row 64 mixes"),
        ([[1], [2, 0.5]], TypeError, "Row 1 has a token of type float"),
        ([[1], [2**64]], TypeError, "Row 1 has a token"),
        (pa.array([[], [True]]), TypeError, "Row 1 has a token of type bool"),
        (pa.array([[1], [2, None]]), ValueError, "Row 1 has a null token"),
        (["a", "b\ud83d"], ValueError, "Row 1 has half of a surrogate pair"),
    ],
)
def test_invalid_data_raises_with_its_cause(data, error, message):
    with pytest.raises(error, match=message) as raised:
        nk.dedup(data)
    assert isinstance(raised.value, nk.NearkinError)


def test_joining_texts_with_sets_raises():
    with pytest.raises(TypeError, match="Row 0 of the second collection mixes"):
        nk.join(["a"], [{"a"}])


@pytest.mark.parametrize("special_token", ["", "a\0b", "\0", "é" * 40, "\ud800"])
def test_string_tokens_equal_their_utf8_bytes(special_token):
    rows = [[special_token, "x"], [], ["x", "y", special_token]]
    as_bytes = [[token.encode(errors="surrogatepass") for token in row] for row in rows]
    assert nk.join(rows, as_bytes, threshold=0.5).score.tolist() == [1, 2 / 3, 2 / 3, 1]
