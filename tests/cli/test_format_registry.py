"""Registration of a custom file format, and the contract of the built-in formats."""

import gzip
import pickle
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import nearkin as nk
from nearkin.errors import OptionError
from nearkin.io import FileFormat, Reader, register_format
from nearkin.io.formats import registry
from nearkin.io.source import open_table
from nearkin.options import ReadOptions
from nearkin.runtime.threads import ThreadPool

HEADER = "key~text\n"
FIRST_ROW = "a~the quick brown fox jumps over the lazy dog\n"
DUPLICATE_ROW = "b~the quick brown fox jumps over the lazy dog\n"
DISTINCT_ROW = "c~pack my box with five dozen liquor jugs\n"
CONTENT = HEADER + FIRST_ROW + DUPLICATE_ROW + DISTINCT_ROW
KEPT_CONTENT = HEADER + FIRST_ROW + DISTINCT_ROW


class TildeReader(Reader):
    def __init__(self, location, config):
        super().__init__(location, config)
        self.column_names, *rows = self.parse_rows()
        self.record_column_names = self.column_names
        self.estimated_row_count = len(rows)

    def parse_rows(self):
        with self.location.open_stream() as stream:
            return [line.split("~") for line in stream.read().decode().splitlines()]

    def read_columns(self, names, runner):
        columns = zip(*self.parse_rows()[1:], strict=True)
        yield pa.table(list(map(list, columns)), self.column_names).select(names or self.column_names)

    def read_schema(self, runner, *, as_text):
        return pa.schema(dict.fromkeys(self.column_names, pa.string()))


class TildeFormat(FileFormat):
    name = "tilde"
    extensions = (".tilde",)
    is_text = True

    def create_reader(self, location, config):
        return TildeReader(location, config)

    def write_tables(self, stream, schema, tables):
        rows = [schema.names, *(row.values() for table in tables for row in table.to_pylist())]
        stream.write("".join("~".join(map(str, row)) + "\n" for row in rows).encode())


@pytest.fixture(autouse=True)
def register_tilde_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_FORMATS", list(registry._FORMATS))
    register_format(TildeFormat())
    Path("in.tilde").write_bytes(CONTENT.encode())
    Path("in.data").write_bytes(CONTENT.encode())


def test_dedup_reads_a_registered_extension():
    assert nk.dedup("in.tilde").kept.tolist() == [0, 2]


def test_read_accepts_a_registered_name():
    assert nk.dedup(nk.read("in.data", format="tilde")).kept.tolist() == [0, 2]


def test_the_format_flag_accepts_a_registered_name(nearkin):
    assert nearkin("dedup in.data --format tilde -o -").out == KEPT_CONTENT


@pytest.mark.parametrize(("output", "path"), [("out.tilde", "out.tilde"), ("out/", "out/in.tilde")])
def test_kept_rows_are_written_as_a_file_and_as_a_mirror(nearkin, output, path):
    nearkin(f"dedup in.tilde -o {output}")
    assert Path(path).read_text() == KEPT_CONTENT


def test_a_text_format_can_be_compressed(nearkin):
    nearkin("dedup in.tilde -o out.tilde.gz")
    assert gzip.decompress(Path("out.tilde.gz").read_bytes()).decode() == KEPT_CONTENT


def test_results_are_written_in_a_registered_format(nearkin):
    nearkin("dedup in.tilde --id key --removed removed.tilde")
    assert Path("removed.tilde").read_text() == "id~kept_id~score\nb~a~1.0\n"


def test_messages_list_a_registered_format(nearkin):
    assert ".txt or .tilde, which may be followed by .gz" in nearkin("dedup in.data", exit_code=1).err


def test_an_unknown_name_raises_in_python():
    with pytest.raises(OptionError, match="'tilde', not 'orc'"):
        nk.read("in.data", format="orc")


def test_an_unknown_name_is_an_error_on_the_command_line(nearkin):
    assert 'Invalid value "orc" for --format' in nearkin("dedup in.data --format orc", exit_code=2).err


@pytest.mark.parametrize(
    ("name", "extensions", "message"),
    [
        ("csv", (".other",), "already registered"),
        ("other", (".pq",), "already in use"),
        ("other", (".gz",), "already in use"),
        ("other", ("other",), "lower-case suffixes"),
        ("other", (".OTHER",), "lower-case suffixes"),
        ("other", ".other", "lower-case suffixes"),
    ],
)
def test_an_invalid_registration_raises(name, extensions, message):
    file_format = TildeFormat()
    file_format.name = name
    file_format.extensions = extensions
    with pytest.raises(OptionError, match=message):
        register_format(file_format)


@pytest.mark.parametrize("extension", ["tilde", "parquet", "arrow", "jsonl", "json", "csv", "tsv"])
def test_a_reader_can_be_pickled(nearkin, extension):
    nearkin(f"dedup in.tilde -o out.{extension}")
    with open_table(f"out.{extension}", ReadOptions(), []) as table:
        reader = pickle.loads(pickle.dumps(table.readers[0]))
        assert pa.concat_tables(reader.read_columns(["key"], ThreadPool(1)))["key"].to_pylist() == ["a", "c"]


def test_csv_reader_does_not_import_other_formats_dependencies():
    Path("in.csv").write_text("text\none\n")
    script = (
        "import sys; from nearkin.io.source import open_source, read; "
        "open_source(read('in.csv'), None, None); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"pyarrow.parquet", "python_calamine", "xlsxwriter"}.isdisjoint(modules)
