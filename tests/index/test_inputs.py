from pathlib import Path

import pyarrow as pa
import pytest

import nearkin as nk
from nearkin.families import MinHash
from nearkin.index.amplified import AmplifiedIndex

TEXTS = ["red iron kettle", "blue glass vase", "oak table"]


@pytest.fixture
def private_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("private content\n")
    return Path("a.txt")


@pytest.mark.usefixtures("private_file")
@pytest.mark.parametrize("text", ["a.txt", "*.txt", ".", "missing.csv"])
@pytest.mark.parametrize("method_name", ["add", "add_new", "encode", "fit"])
def test_a_string_is_not_a_file_name(text, method_name):
    methods = {"fit": lambda data: nk.Index(measure="cosine", fit=data)}
    method = methods.get(method_name) or getattr(nk.Index(), method_name)
    with pytest.raises(nk.DataTypeError, match="not a single str"):
        method(text)


def test_strings_in_a_list_or_a_query_are_texts(private_file):
    index = nk.Index()
    index.add([private_file.name, "private content"])
    assert index.query("a.txt").ids.tolist() == [0]
    assert index.search(["a.txt"], k=1)[1].tolist() == [[0]]


def test_a_path_does_not_turn_the_strings_beside_it_into_files(private_file):
    with pytest.raises(nk.DataTypeError, match="Row 0"):
        nk.Index().add([private_file, "a.txt"])


@pytest.mark.parametrize("data", [Path("a.txt"), [Path("a.txt")], nk.read("a.txt")])
@pytest.mark.usefixtures("private_file")
def test_paths_are_read(data):
    index = nk.Index()
    index.add(data)
    assert index.query("private content").ids.tolist() == [0]


def test_database_rows_of_one_text_are_texts():
    index = nk.Index()
    index.add([(text,) for text in TEXTS])
    assert index.query("Oak table!").ids.tolist() == [2]


def test_a_tuple_of_one_token_is_a_set_in_an_index_of_sets():
    index = nk.Index()
    index.add([("a", "b")])
    index.add([("c",)])
    assert index.query({"c"}).ids.tolist() == [1]


class SinglePass:
    """Like `tqdm(generator)`: iterable, but neither an iterator nor restartable."""

    def __init__(self, rows):
        self._rows = iter(rows)

    def __iter__(self):
        yield from self._rows


def make_reader(rows):
    return pa.table({"value": rows}).to_reader(max_chunksize=2)


WRAPPERS = pytest.mark.parametrize("wrap", [iter, SinglePass, make_reader])


@WRAPPERS
@pytest.mark.parametrize("method_name", ["add", "add_new"])
@pytest.mark.parametrize("measure", [None, "weighted-jaccard", "cosine"])
def test_single_pass_data_ids_and_fit_lose_no_row(wrap, method_name, measure):
    fit = wrap(TEXTS) if measure == "cosine" else None
    index = nk.Index(measure=measure, fit=fit)
    getattr(index, method_name)(wrap(TEXTS), wrap(["a", "b", "c"]))
    assert [index.query(text).ids.tolist() for text in TEXTS] == [["a"], ["b"], ["c"]]


@WRAPPERS
def test_single_pass_queries_and_removals_lose_no_row(wrap):
    index = nk.Index()
    index.add(TEXTS)
    assert [hits.ids.tolist() for hits in index.query(wrap(TEXTS))] == [[0], [1], [2]]
    assert index.search(wrap(TEXTS), k=1)[1].tolist() == [[0], [1], [2]]
    index.remove(wrap([0, 1]))
    assert list(index) == [2]


@WRAPPERS
@pytest.mark.parametrize("rows", [[["a", "b"], ["c", "d"]], [[1.0, 0.0], [0.0, 1.0]]])
def test_a_single_pass_record_is_one_query(wrap, rows):
    index = nk.Index()
    index.add(wrap(rows))
    assert index.query(wrap(rows[1])).ids.tolist() == [1]


@WRAPPERS
def test_an_amplified_index_reads_single_pass_values_and_queries_once(wrap):
    records = SinglePass([("a", wrap([1, 2, 3])), ("b", wrap([7, 8, 9]))])
    index = AmplifiedIndex(records, MinHash(), 2, 4, lambda value, query: value == query)
    assert index.query(wrap([7, 8, 9])).accepted == ["b"]


def test_an_amplified_index_reads_pairs_from_an_arrow_reader():
    records = pa.table({"id": ["a", "b"], "value": [[1, 2], [7, 8]]}).to_reader()
    index = AmplifiedIndex(records, MinHash(), 2, 4, lambda value, query: value == query)
    assert index.query([7, 8]).accepted == ["b"]


def test_custom_hash_functions_receive_an_iterable_value_unchanged():
    value = SinglePass([1])
    index = AmplifiedIndex([("a", value)], [id], 1, 1, lambda stored, query: stored is query)
    assert index.query(value).accepted == ["a"]


@pytest.mark.parametrize("name", ["threads", "seed"])
def test_an_amplified_index_raises_for_a_negative_option(name):
    with pytest.raises(nk.OptionError, match=name):
        AmplifiedIndex([], MinHash(), 1, 1, min, **{name: -1})
