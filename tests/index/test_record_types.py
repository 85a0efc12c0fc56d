"""An index whose first rows decide its measure behaves the same however those rows arrive."""

import contextlib

import numpy as np
import pytest

import nearkin as nk

TEXTS = ["red iron kettle", "blue glass vase"]
VECTORS = [[1.0, 0.0, 0.5], [0.0, 1.0, 0.25]]
# The source index's options, the unresolved index's options, and the rows.
CASES = {
    "jaccard": ({}, {}, TEXTS),
    "weighted texts": ({"measure": "weighted-jaccard"}, {}, TEXTS),
    "weighted tokens": ({}, {}, [{"a": 2}, {"b": 1}]),
    "tf-idf": ({"measure": "cosine", "fit": TEXTS}, {}, TEXTS),
    "tf-idf by name": ({"measure": "cosine", "fit": TEXTS}, {"measure": "cosine"}, TEXTS),
    "containment": ({"measure": "containment"}, {"measure": "containment"}, TEXTS),
    "vectors": ({}, {}, VECTORS),
    "euclidean": ({"measure": "euclidean", "threshold": 0.1}, {"measure": "euclidean", "threshold": 0.1}, VECTORS),
    "manhattan": ({"measure": "manhattan", "threshold": 0.1}, {"measure": "manhattan", "threshold": 0.1}, VECTORS),
    "hamming": ({"measure": "hamming", "threshold": 1}, {"measure": "hamming", "threshold": 1}, [7, 7 << 20]),
}


@pytest.mark.parametrize(("source_options", "options", "rows"), CASES.values(), ids=CASES)
def test_merged_rows_are_found_by_the_writer_and_by_a_refreshed_reader(source_options, options, rows, tmp_path):
    source = nk.Index(**source_options)
    source.add(rows[:1])
    in_memory = nk.Index(**options)
    in_memory.save(tmp_path)
    reader = nk.Index.open(tmp_path)
    with nk.Index.open(tmp_path, writable=True) as writer:
        for index in (in_memory, writer):
            index.merge(source)
            index.add_new(rows[1:])
    reader.refresh()
    for index in (in_memory, writer, reader):
        assert [index.query(row).ids.tolist() for row in rows] == [[0], [1]]


def add_empty_matrix(index):
    index.add(np.empty((0, 3)))


def add_new_empty_matrix(index):
    index.add_new(np.empty((0, 3)))


def merge_an_empty_index(index):
    index.merge(nk.Index(measure="weighted-jaccard"))


def fail_to_add_vectors(index):
    with contextlib.suppress(nk.DataError):
        index.add(VECTORS, ids=[1, 1])


def query_a_vector(index):
    index.query(VECTORS[0])


@pytest.mark.parametrize(
    "call", [add_empty_matrix, add_new_empty_matrix, merge_an_empty_index, fail_to_add_vectors, query_a_vector]
)
def test_a_call_that_adds_no_rows_leaves_the_measure_unresolved(call):
    index = nk.Index()
    call(index)
    index.add(TEXTS)
    assert index.options.measure == "jaccard"
    assert index.query(TEXTS[1]).ids.tolist() == [1]


def test_rows_whose_measure_takes_no_tables_raise_before_they_are_added():
    index = nk.Index(tables=2, key_length=2)
    with pytest.raises(nk.OptionError, match="tables"):
        index.add([{"a": 2}])
    assert len(index) == 0


def test_refreshing_an_unresolved_reader_raises_if_the_options_changed(tmp_path):
    nk.Index().save(tmp_path)
    reader = nk.Index.open(tmp_path)
    nk.Index(measure="cosine", threshold=0.5).save(tmp_path, overwrite=True)
    with pytest.raises(nk.StorageError, match="other options"):
        reader.refresh()
