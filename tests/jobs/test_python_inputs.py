import datetime
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nearkin as nk
from nearkin.io.source import Source

TEXTS = ["Great product!", "Arrived broken.", None, "great product", "arrived broken"]
KEPT = [0, 1, 2]
VECTORS = [[1.0, 0.0], [0.0, 1.0], [2.0, 0.0]]
WEIGHTS = [{"a": 1}, {"b": 2}, {"a": 1}]


class ProgressBar:
    """Like tqdm around a generator: it has a length and is not an iterator, but cannot restart."""

    def __init__(self, rows):
        self.row_count = len(rows)
        self.rows = iter(rows)

    def __len__(self):
        return self.row_count

    def __iter__(self):
        yield from self.rows


class ArrowExporter:
    def __init__(self, rows):
        self.reader = make_reader(rows)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


def make_reader(rows):
    return pa.table({"body": rows}).to_reader(max_chunksize=2)


@pytest.fixture(params=[iter, ProgressBar, make_reader, ArrowExporter])
def make_one_shot(request):
    return request.param


@pytest.fixture
def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table reviews (id, body)")
        connection.executemany("insert into reviews values (?, ?)", enumerate(TEXTS))
        yield connection


@pytest.mark.parametrize("rows", [TEXTS, VECTORS])
def test_one_shot_data_keeps_every_row(make_one_shot, rows):
    assert nk.dedup(make_one_shot(rows)).keep.tolist() == nk.dedup(rows).keep.tolist()


def test_one_shot_weights_keep_every_row():
    assert nk.dedup(ProgressBar(WEIGHTS)).removed.tolist() == [2]


def test_one_shot_data_on_each_side(make_one_shot):
    assert nk.dedup(make_one_shot(TEXTS), against=make_one_shot(TEXTS[:1])).removed.tolist() == [0, 3]


def test_one_object_as_both_sides(make_one_shot):
    data = make_one_shot(TEXTS)
    labels = make_one_shot(list("aaaba"))
    expected = nk.join(TEXTS, TEXTS, within=(list("aaaba"), list("aaaba")))
    assert nk.join(data, data, within=(labels, labels)).to_arrow() == expected.to_arrow()


def test_one_shot_priorities(make_one_shot):
    assert nk.dedup(TEXTS, keep=make_one_shot([0, 5, 0, 1, 2])).kept.tolist() == [1, 2, 3]


def test_one_shot_forecast(make_one_shot):
    assert nk.forecast(make_one_shot(TEXTS)).removed == 2


def test_one_shot_log_lines(make_one_shot):
    assert nk.cluster_logs(make_one_shot(["job 7 failed", "job 8 failed"])).labels.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("family", "rows"),
    [
        (nk.families.MinHash(), TEXTS[:2]),
        (nk.families.WeightedMinHash(), TEXTS[:2]),
        (nk.families.Hyperplanes(), VECTORS),
        (nk.families.BitSampling(8), ["0f", "a0"]),
        (nk.families.Custom(lambda word, seed: word[seed % 2]), ["ab", "cd"]),
    ],
)
def test_one_shot_family_input(make_one_shot, family, rows):
    functions = family.draw(4)
    assert functions.hashes(make_one_shot(rows)).tolist() == functions.hashes(rows).tolist()


def test_batch_reader_with_column():
    reader = pa.table({"id": range(5), "body": TEXTS}).to_reader(max_chunksize=2)
    assert nk.dedup(reader, column="body").kept.tolist() == KEPT


@pytest.mark.parametrize("row_factory", [None, sqlite3.Row])
@pytest.mark.parametrize("fetch", [list, iter, lambda cursor: (row for row in cursor)])
def test_single_column_rows_are_texts(database, row_factory, fetch):
    database.row_factory = row_factory
    assert nk.dedup(fetch(database.execute("select body from reviews"))).kept.tolist() == KEPT


@pytest.mark.parametrize("wrap", [list, iter])
def test_one_token_tuples_among_longer_ones_are_sets(wrap):
    rows = [("A",)] * 100 + [("a",), ("a", "b")]
    assert nk.dedup(wrap(rows)).kept.tolist() == [0, 100, 101]


def test_one_token_tuples_beside_sets_are_sets():
    assert nk.join([("a",), ("A",)], [("a", "b")], threshold=0.5).left.tolist() == [0]


@pytest.mark.parametrize("measure", [None, "jaccard", "cosine", "euclidean"])
def test_records_need_column(measure):
    with pytest.raises(nk.DataTypeError, match="column="):
        nk.dedup([{"id": 1, "body": "a"}], measure=measure, threshold=0.5)


@pytest.mark.parametrize("column", ["body", ["body", "note"]])
@pytest.mark.parametrize("wrap", [list, ProgressBar])
def test_column_selects_from_records(column, wrap):
    records = [{"id": index, "body": text, "note": None} for index, text in enumerate(TEXTS)]
    assert nk.dedup(wrap(records), column=column).kept.tolist() == KEPT


def test_sqlite_rows_with_several_fields_need_column(database):
    database.row_factory = sqlite3.Row
    rows = database.execute("select * from reviews").fetchall()
    assert nk.dedup(rows, column="body").kept.tolist() == KEPT
    with pytest.raises(nk.DataTypeError, match="column="):
        nk.dedup(rows)


def test_record_without_the_field_is_an_error():
    with pytest.raises(nk.RowError, match="Row 1 has no field 'body'"):
        nk.dedup([{"body": "a"}, {"text": "b"}], column="body")


@pytest.mark.parametrize("data", [TEXTS, [{"text": "a"}], np.eye(2), pa.array(TEXTS)])
def test_unused_column_is_an_error(data):
    with pytest.raises(nk.OptionError, match="column='body'"):
        nk.dedup(data, column="body")


def test_file_names_are_texts_with_a_hint(tmp_path, caplog):
    path = tmp_path / "rows.txt"
    path.write_text("one\ntwo\nthree\n")
    assert len(nk.dedup([str(path)]).keep) == 1
    assert "nearkin.read" in caplog.text


@pytest.mark.parametrize("missing", [pd.NaT, pd.NA, np.datetime64("NaT", "s"), np.float32("nan"), np.ma.masked])
class TestMissingValues:
    def test_in_data(self, missing):
        assert nk.dedup([missing, "a", missing, "a"]).removed.tolist() == [3]

    def test_in_within(self, missing):
        assert nk.dedup(["a"] * 3, within=[missing, "x", None]).removed.tolist() == [2]

    @pytest.mark.parametrize("priority", [-1, datetime.date(2024, 1, 3)])
    def test_in_keep(self, missing, priority):
        assert nk.dedup(["a"] * 2, keep=[missing, priority]).kept.tolist() == [1]


@pytest.mark.parametrize(
    ("values", "options"),
    [(["a"] * 3, {}), ([7] * 3, {"measure": "hamming", "threshold": 0}), ([[1.0, 2.0]] * 3, {})],
)
def test_masked_rows_are_missing(values, options):
    data = np.ma.array(values)
    data[0] = np.ma.masked
    assert nk.dedup(data, **options).removed.tolist() == [2]


def test_masked_priority_loses():
    assert nk.dedup(["a"] * 2, keep=np.ma.array([9, 1], mask=[True, False])).kept.tolist() == [1]


def test_file_replaced_during_a_job_is_an_error(tmp_path, monkeypatch):
    path = tmp_path / "rows.txt"
    path.write_text("one\ntwo\n")
    read_columns = Source.read_columns

    def read_then_replace(source, names, engine):
        yield from read_columns(source, names, engine)
        (tmp_path / "new.txt").write_text("three\nfour\n")
        (tmp_path / "new.txt").replace(path)

    monkeypatch.setattr(Source, "read_columns", read_then_replace)
    with pytest.raises(nk.DataError, match="changed"):
        nk.dedup(path)


def test_log_may_grow_during_a_job(tmp_path, monkeypatch):
    path = tmp_path / "log.txt"
    path.write_text("job 7 failed\n")
    read_columns = Source.read_columns

    def read_then_append(source, names, engine):
        yield from read_columns(source, names, engine)
        with path.open("a") as log:
            log.write("job 8 failed\n")

    monkeypatch.setattr(Source, "read_columns", read_then_append)
    assert nk.cluster_logs(path).templates == ["job <*> failed"]


def test_the_same_file_as_input_and_reference_raises(tmp_path):
    path = tmp_path / "rows.txt"
    path.write_text("first row\nsecond row\n")
    with pytest.raises(nk.OptionError, match="both an input and a reference"):
        nk.dedup(path, against=path)
