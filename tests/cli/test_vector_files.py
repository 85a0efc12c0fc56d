"""Vectors and binary codes in matrix files and in table columns."""

import json
from pathlib import Path

import geometry
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nearkin as nk
from nearkin.errors import RowError
from nearkin.records.codes import parse_codes

ROW_COUNT = 60
MATRIX, _ = geometry.make_clustered_points("cosine", ROW_COUNT, 6)
NAMES = [f"row-{row}" for row in range(ROW_COUNT)]
EXPECTED_PAIRS = geometry.find_pairs("euclidean", MATRIX, threshold=4)


def save_fvecs(path, matrix):
    np.c_[np.full(len(matrix), matrix.shape[1], np.int32), matrix.view(np.int32)].tofile(path)


@pytest.fixture
def write_vector_files(nearkin):
    """Write MATRIX in each supported format."""
    np.save("all.npy", MATRIX)
    np.save("column_major.npy", np.asfortranarray(MATRIX.astype(">i2")))
    save_fvecs("all.fvecs", MATRIX)
    frame = pd.DataFrame({"name": NAMES, "text": "words", "embedding": list(MATRIX)})
    frame.to_parquet("all.parquet")
    frame.to_csv("numpy_repr.csv", index=False)
    frame.assign(embedding=MATRIX.tolist()).to_csv("all.csv", index=False)
    lines = (
        json.dumps({"name": name, "embedding": [int(row[0]), *row[1:]]})
        for name, row in zip(NAMES, MATRIX.tolist(), strict=True)
    )
    Path("all.jsonl").write_text("\n".join(lines))
    pd.DataFrame(MATRIX, columns=list("abcdef")).to_csv("wide.csv", index=False)
    frame[["name", "text"]].to_csv("names.csv", index=False)


def read_parquet_rows(path):
    return [tuple(row.values()) for row in pq.read_table(path).to_pylist()]


@pytest.mark.parametrize(
    "source",
    [
        *("all.npy", "column_major.npy", "all.fvecs", "all.parquet", "all.jsonl", "all.csv", "numpy_repr.csv"),
        "names.csv --vectors all.npy",
        "wide.csv " + " ".join(f"--column {name}" for name in "abcdef"),
    ],
)
def test_every_format_gives_the_same_pairs(nearkin, write_vector_files, source):
    nearkin(f"join {source} --measure euclidean --threshold 4 -o pairs.parquet")
    assert read_parquet_rows("pairs.parquet") == EXPECTED_PAIRS


@pytest.mark.parametrize("source", ["all.npy", "all.fvecs", "all.parquet --column embedding", "all.jsonl --id name"])
def test_float_vectors_default_to_cosine(nearkin, write_vector_files, source):
    summary = json.loads(nearkin(f"dedup {source} --json").out)
    assert summary["plan"]["measure"] == "cosine"
    assert summary["kept"] == len(nk.dedup(MATRIX).kept)


def test_kept_rows_and_vectors_stay_aligned_and_unchanged(nearkin, write_vector_files):
    result = nk.dedup(MATRIX, measure="manhattan", threshold=6)
    options = "--measure manhattan --threshold 6"
    captured = nearkin(f"dedup names.csv --vectors all.fvecs --id name {options} -o kept.csv --kept-vectors kept.npy")
    assert pd.read_csv("kept.csv")["name"].tolist() == [NAMES[row] for row in result.kept]
    assert np.array_equal(np.load("kept.npy"), MATRIX[result.keep])
    assert (
        f"{result.exact_copies} exact and {result.near_copies} near copies.\nThe weakest removals:\n  6  "
        in captured.err
    )
    nearkin(f"dedup all.npy all.fvecs {options} -o kept.fvecs")
    save_fvecs("expected.fvecs", MATRIX[result.keep])
    assert Path("kept.fvecs").read_bytes() == Path("expected.fvecs").read_bytes()
    nearkin(f"dedup column_major.npy {options} -o kept.npy")
    assert np.load("kept.npy").dtype == ">i2"
    assert np.load("kept.npy").tolist() == MATRIX[result.keep].tolist()
    nearkin(f"dedup all.npy {options} -o kept.parquet")
    assert pq.read_table("kept.parquet")["vector"].to_pylist() == MATRIX[result.keep].tolist()


def test_left_and_right_tables_have_separate_vector_files(nearkin, write_vector_files):
    np.save("reversed.npy", MATRIX[::-1])
    nearkin("join names.csv names.csv --vectors all.npy --right-vectors reversed.npy --id name -o pairs.parquet")
    expected = geometry.find_pairs("cosine", MATRIX, MATRIX[::-1], threshold=0.9)
    assert read_parquet_rows("pairs.parquet") == [(NAMES[left], NAMES[right], score) for left, right, score in expected]


def test_hex_and_integer_hashes_are_compared_by_hamming_distance(nearkin, caplog):
    codes = np.array([0xD1C4B0A09F8E7D6C, 0x0000000000000123, 0xD1C4B0A09F8E7D6F], np.uint64)
    pd.DataFrame({"file": list("abc"), "phash": [f"{code:016x}" for code in codes]}).to_csv("hex.csv", index=False)
    pd.DataFrame({"file": list("abc"), "phash": codes}).to_csv("numbers.csv", index=False)
    pd.DataFrame({"file": list("abc"), "phash": codes}).to_json("numbers.jsonl", orient="records", lines=True)
    pq.write_table(pa.table({"file": list("abc"), "phash": codes}), "numbers.parquet")
    for path in ("hex.csv", "numbers.csv", "numbers.jsonl", "numbers.parquet"):
        output = nearkin(f"join {path} --id file --column phash --measure hamming --threshold 2 -o -").out
        assert output.endswith("a,c,2\n")
    nearkin("dedup hex.csv --id file")
    assert "hamming" in caplog.text


def test_vector_index_supports_search_query_and_dedup(nearkin, write_vector_files):
    nearkin("index add store names.csv --vectors all.npy --id name --measure euclidean")
    nearkin("index search store all.parquet --top 2 -o nearest.parquet")
    scores, neighbor_indices = geometry.find_nearest("euclidean", MATRIX, MATRIX, 2)
    assert read_parquet_rows("nearest.parquet") == [
        (row, NAMES[neighbor_indices[row, rank]], scores[row, rank]) for row in range(ROW_COUNT) for rank in (0, 1)
    ]
    nearkin("index query store all.npy --threshold 4 -o pairs.parquet")
    assert len(read_parquet_rows("pairs.parquet")) == ROW_COUNT + 2 * len(EXPECTED_PAIRS)
    for _ in range(2):
        nearkin("dedup all.jsonl --id name --index seen -o kept.parquet")
        assert [name for name, _ in read_parquet_rows("kept.parquet")] == [NAMES[row] for row in nk.dedup(MATRIX).kept]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("dedup nan.npy", "nan.npy, row 7 (from 0) has NaN"),
        ("dedup names.csv --vectors nan.npy", "nan.npy, row 7 (from 0) has NaN"),
        ("dedup all.npy wide.npy", "wide.npy, row 0 (from 0) has 7 dimensions, where 6"),
        ("dedup ragged.jsonl", "ragged.jsonl, line 3 has 1 dimensions, where 2"),
        ("dedup words.csv --column a --column b --measure cosine", "words.csv, row 2 has 'n/a' where a number"),
        ("dedup names.csv --vectors wide.npy", "wide.npy has 2 rows and its table has 60"),
        ("dedup column_major.npy", "Set --measure"),
        ("dedup all.npy --measure euclidean", "no default threshold"),
        ("dedup names.csv --column text --measure euclidean --threshold 1", "names.csv, row 1 has"),
        ("dedup truncated.fvecs", "truncated.fvecs, row 59 (from 0) is truncated"),
        ("dedup truncated.npy", "truncated.npy cannot be read"),
        ("dedup objects.npy", "objects.npy cannot be read"),
        ("dedup cube.npy", "shape (2, 2, 2)"),
        ("dedup all.npy names.csv", "use --vectors"),
        ("dedup names.csv --vectors all.npy -o kept.npy", "use --kept-vectors"),
        ("dedup names.csv --vectors all.npy --kept-vectors all.npy", "is an input"),
        ("dedup column_major.npy --measure cosine -o kept.fvecs", "holds float32"),
        ("join all.npy -o pairs.npy", "not a matrix"),
    ],
)
def test_invalid_vectors_or_options_are_reported(nearkin, write_vector_files, command, message):
    np.save("nan.npy", np.where(np.arange(ROW_COUNT)[:, None] == 7, np.nan, MATRIX))
    np.save("wide.npy", np.ones((2, 7)))
    np.save("cube.npy", np.ones((2, 2, 2)))
    np.save("objects.npy", np.array([{}]))
    Path("ragged.jsonl").write_text('{"v": [0.5, 1]}\n\n{"v": [1]}\n')
    Path("words.csv").write_text("a,b\n1,2\n3,n/a\n")
    for name in ("fvecs", "npy"):
        Path(f"truncated.{name}").write_bytes(Path(f"all.{name}").read_bytes()[:-1])
    assert message in nearkin(command, exit_code=1).err


def test_vectors_in_csv_cells_default_to_cosine(nearkin, write_vector_files):
    summary = json.loads(nearkin("dedup all.csv --column embedding --json").out)
    assert summary["plan"]["measure"] == "cosine"
    assert summary["kept"] == len(nk.dedup(MATRIX).kept)


def test_one_numeric_column_gives_one_dimensional_vectors(nearkin):
    Path("in.csv").write_text("x\n1.5\n9\n2\n")
    assert nearkin("join in.csv --measure euclidean --threshold 1 -o -").out.endswith("0,2,0.5\n")


def test_ambiguous_code_uses_the_radix_of_earlier_rows_or_is_an_error(nearkin):
    Path("short.csv").write_text("h\n1234567890123456\n")
    Path("long.csv").write_text(f"h\n{1234567890123456 ^ 1 << 62}\n")
    assert nearkin("dedup long.csv short.csv --measure hamming --threshold 1 --removed -").out.endswith("1,0,1\n")
    assert "hex or decimal" in nearkin("dedup short.csv long.csv --measure hamming --threshold 1", exit_code=1).err


def test_boolean_code_of_the_wrong_length_raises():
    with pytest.raises(RowError, match="has 8 bits, where 5 are expected"):
        parse_codes(np.ones((1, 8), bool), 5)
