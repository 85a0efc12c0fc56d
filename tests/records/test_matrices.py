import geometry
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import list_result_rows
from scipy import sparse

import nearkin as nk

MATRIX, THRESHOLD = geometry.make_clustered_points("euclidean", 120, 21)
MATRIX = abs(MATRIX)
BASE_FLAGS = geometry.make_points("flags", 30, 64)
FLAGS = np.vstack([BASE_FLAGS, geometry.make_neighbors("hamming", BASE_FLAGS, 3)])
PACKED_CODES = np.packbits(FLAGS, axis=1)
INTEGER_CODES = PACKED_CODES.view(">u8").ravel().astype(np.uint64)
HEX_CODES = [row.tobytes().hex() for row in PACKED_CODES]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", "u1", "i1", "i2", "u2", "i4", "i8", "u8"])
@pytest.mark.parametrize("dimensions", [16, 21])
def test_every_numeric_dtype_gives_the_same_pairs(dtype, dimensions, tmp_path):
    matrix = MATRIX[:, :dimensions] - 5 * (np.dtype(dtype).kind != "u")
    np.save(tmp_path / "matrix.npy", matrix.astype(dtype))
    memory_map = np.load(tmp_path / "matrix.npy", mmap_mode="r")
    for measure, threshold in (("cosine", 0.9), ("euclidean", 7), ("manhattan", 15)):
        expected = geometry.find_pairs(measure, matrix, threshold=threshold)
        assert list_result_rows(nk.join(memory_map, measure=measure, threshold=threshold)) == expected


def test_every_float16_is_read_exactly():
    float16_values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = float16_values[np.isfinite(float16_values)].reshape(-1, 32)
    for columns in (slice(None), slice(3)):
        pairs = nk.join(finite[:, columns], finite[:, columns].astype(np.float64), measure="manhattan", threshold=0)
        assert pairs.left.tolist() == pairs.right.tolist() == list(range(len(finite)))


@pytest.mark.parametrize(
    "make_container",
    [
        np.asfortranarray,
        lambda matrix: np.repeat(matrix, 2, axis=0)[::2],
        np.ndarray.tolist,
        list,
        lambda matrix: map(tuple, matrix.tolist()),
        lambda matrix: pd.Series(list(matrix)),
        lambda matrix: pl.Series(matrix),
        lambda matrix: pl.Series(matrix.tolist()),
        lambda matrix: pa.array([[0.5], *matrix.tolist()])[1:],
        lambda matrix: pa.chunked_array([pa.array(list(part)) for part in (matrix[:7], matrix[7:])]),
        pa.FixedShapeTensorArray.from_numpy_ndarray,
    ],
)
def test_every_container_of_floats_is_cosine_by_default(make_container):
    assert list_result_rows(nk.join(make_container(MATRIX))) == geometry.find_pairs("cosine", MATRIX, threshold=0.9)


@pytest.mark.parametrize(
    "make_frame",
    [
        pd.DataFrame,
        pl.DataFrame,
        lambda matrix: pd.DataFrame(matrix).convert_dtypes(),
        lambda matrix: pa.table(pd.DataFrame(matrix)),
    ],
)
def test_a_numeric_dataframe_is_a_matrix_with_an_explicit_measure(make_frame):
    expected = geometry.find_pairs("euclidean", MATRIX, threshold=THRESHOLD)
    assert list_result_rows(nk.join(make_frame(MATRIX), measure="euclidean", threshold=THRESHOLD)) == expected


def test_two_collections_keep_the_precision_of_each():
    float16_values = np.array([[0.1, 2049]], np.float16)
    float64_values = np.array([[0.1, 2049]])
    expected = geometry.compute_scores("manhattan", float16_values, float64_values)
    assert nk.join(float16_values, float64_values, measure="manhattan", threshold=2).score == expected


def test_the_input_is_not_mutated():
    matrix = MATRIX.copy()
    sparse_matrix = sparse.coo_array(([1.0, 2.0, 0.0], ([0, 0, 1], [1, 1, 0])))
    nk.dedup(matrix, within=np.arange(120) % 2)
    nk.dedup(sparse_matrix, measure="cosine")
    assert np.array_equal(matrix, MATRIX)
    assert matrix.flags.writeable
    assert sparse_matrix.nnz == 3


@pytest.mark.parametrize(
    "codes",
    [
        FLAGS,
        FLAGS.astype(int).tolist(),
        pa.array(FLAGS.tolist()),
        PACKED_CODES,
        PACKED_CODES.view(np.int8),
        PACKED_CODES.tolist(),
        INTEGER_CODES,
        INTEGER_CODES[:, None],
        INTEGER_CODES.view(np.int64),
        INTEGER_CODES.view(np.int64).tolist(),
        INTEGER_CODES.tolist(),
        pd.Series(INTEGER_CODES),
        (FLAGS * 2 - 1).astype(np.int8),
        PACKED_CODES.view("S8").ravel(),
        HEX_CODES,
        np.array(HEX_CODES),
        [f" {code.upper()} " for code in HEX_CODES],
        [hex(code) for code in INTEGER_CODES.tolist()],
        pl.Series(HEX_CODES),
        [row.tobytes() for row in PACKED_CODES],
        pa.array([row.tobytes() for row in PACKED_CODES], pa.binary(8)),
    ],
    ids=lambda codes: type(codes).__name__,
)
def test_every_representation_of_a_code_has_the_same_bits(codes):
    expected = geometry.find_pairs("hamming", FLAGS, FLAGS, threshold=3)
    assert list_result_rows(nk.join(codes, PACKED_CODES, measure="hamming", threshold=3)) == expected
    assert list_result_rows(nk.join(FLAGS, codes, measure="hamming", threshold=3)) == expected


@pytest.mark.parametrize("codes", [["ff", None, "", "fe"], [255, None, None, 254], pa.array([255, None, None, 254])])
def test_a_missing_code_matches_nothing(codes):
    result = nk.dedup(codes, measure="hamming", threshold=64)
    assert list_result_rows(result) == [(3, 0, 1)]
    assert result.stats.empty == 2


def make_matrix_with_value(value, dtype):
    """Return a matrix of ones with `value` in the last column of row 4321."""
    matrix = np.ones((5000, 19), dtype)
    matrix[4321, 18] = value
    return matrix


@pytest.mark.parametrize(
    ("measure", "data", "message"),
    [
        *(("cosine", make_matrix_with_value(np.nan, dtype), "Row 4321 has NaN") for dtype in ("f2", "f4", "f8")),
        ("manhattan", make_matrix_with_value(-np.inf, "f2")[:, 3:], "Row 4321 has NaN or infinity"),
        ("euclidean", make_matrix_with_value(np.inf, "f4").tolist(), "Row 4321 has NaN or infinity"),
        ("cosine", sparse.csr_array(make_matrix_with_value(np.nan, "f4")), "Row 4321 has NaN"),
        ("euclidean", make_matrix_with_value(1e200, "f8"), "Row 4321 has a norm outside"),
        ("cosine", [[1.0], [1e-100]], "Row 1 has a norm outside"),
        ("cosine", [[1, 2]] * 2048 + [[1, 2, 3], [1, 2]], "Row 2048 has 3 dimensions, where 2"),
        ("cosine", pa.array([None, [1, 2], [1]]), "Row 2 has 1 dimensions, where 2"),
        ("cosine", pa.array([[1, 2], None, [1, None]]), "Row 2 has a null"),
        ("cosine", [None, [1, 2], [1, "2"]], "Row 2 is not a vector of numbers"),
        ("cosine", [[], [1]], "Row 0 has no dimensions"),
        ("euclidean", ["a text"], "Row 0 is of type text"),
        ("cosine", np.ma.masked_equal([[1, 2], [1, 3]], 3), "Row 1 has NaN"),
        ("euclidean", [[0], [2**60]], "Row 1 has an integer beyond"),
        ("hamming", pd.Series([5, None]), "is a float"),
        ("cosine", np.ones(3), "Row 0 is of type float"),
        ("cosine", np.ones((2, 2, 2)), "reshape"),
        ("cosine", np.ones((2, 2), complex), "Row 0 is not a vector"),
        ("euclidean", np.ones((1, 70_000), np.uint8), "maximum for a dense row is 65,536"),
        ("euclidean", sparse.eye_array(2), "takes dense vectors"),
        ("hamming", ["ff00", "f00"], "Row 1 has 12 bits, where 16"),
        ("hamming", [None, "ff00", "fg00"], "Row 2 is not a code of hex digits"),
        ("hamming", [1, 2**64], "Row 1 is an integer of more than 64 bits"),
        ("hamming", ["ff", 255], "Row 1 is of type int"),
        ("hamming", np.array([[0, 1], [0.5, 1]]), "Row 1 is not a code of flags or bytes"),
    ],
)
def test_an_invalid_row_raises_with_its_cause(measure, data, message):
    with pytest.raises(nk.NearkinError, match=message):
        nk.dedup(data, measure=measure, threshold=1)


def test_mismatched_dimensions_raise():
    with pytest.raises(nk.RowError, match="Row 0 of the second collection has 3 dimensions, where 2"):
        nk.join(np.ones((1, 2)), np.ones((1, 3)))
    with pytest.raises(nk.RowError, match="has 64 bits, where 16"):
        nk.join(["abcd"], [5], measure="hamming", threshold=1)
