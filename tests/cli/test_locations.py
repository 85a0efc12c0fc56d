"""Path resolution, table directories, URI redaction and decompression."""

import gzip
import json
import os
from compression import zstd
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from nearkin.errors import DataError
from nearkin.io.storage.locations import resolve_location
from nearkin.io.storage.uris import redact_uri, resolve_uri

CSV_CONTENT = b"text\none two\nthree\none two\n"
KEPT_CONTENT = "text\none two\nthree\n"


def count_rows(nearkin, arguments):
    return json.loads(nearkin(f"dedup {arguments} --json").out)["rows"]


def write_file(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def write_shard(name, texts):
    table = pa.table({"text": texts})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    write_file(name, sink.getvalue())


@pytest.mark.parametrize("alias", ["data/a.csv", "data", "data/*.csv", "./data/a.csv", "soft.csv", "hard.csv"])
def test_a_file_passed_twice_is_read_once(nearkin, alias):
    write_file("data/a.csv", CSV_CONTENT)
    Path("soft.csv").symlink_to("data/a.csv")
    Path("hard.csv").hardlink_to("data/a.csv")
    assert count_rows(nearkin, f"data/a.csv {alias}") == 3
    assert "both an input and a reference" in nearkin(f"dedup data/a.csv --against {alias}", exit_code=1).err


def test_a_file_may_be_joined_with_itself_or_compared_with_another_column(nearkin):
    write_file("a.csv", b"text,other\none,two\ntwo,three\n")
    assert nearkin("join a.csv a.csv -o -").out == "left,right,score\n0,0,1\n1,1,1\n"
    assert nearkin("dedup a.csv --against a.csv --right-column other -o -").out == "text,other\none,two\n"


@pytest.mark.parametrize("source", ["lake", "lake/table", "lake/**/*.parquet", "lake/table/data/[ab].parquet"])
@pytest.mark.parametrize(
    ("marker", "format_name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_table_with_a_transaction_log_is_an_error(nearkin, source, marker, format_name):
    write_file(f"lake/table/{marker}", b"{}")
    Path("lake/table/data").mkdir()
    pq.write_table(pa.table({"text": ["deleted"]}), "lake/table/data/a.parquet")
    assert f"lake/table is a table in {format_name} format" in nearkin(f"dedup {source}", exit_code=1).err


@pytest.fixture
def write_dataset(nearkin):
    """Write a Hugging Face dataset directory that contains a cache file."""
    write_shard("saved/train/data-0.arrow", ["one two", "one two"])
    write_shard("saved/train/cache-1f.arrow", ["cached"])
    state = {"_data_files": [{"filename": "data-0.arrow"}], "_fingerprint": "abc"}
    write_file("saved/train/state.json", json.dumps(state).encode())
    write_file("saved/train/dataset_info.json", b'{"license": "MIT", "splits": {"train": {"num_examples": 2}}}')
    write_file("saved/dataset_dict.json", b'{"splits": ["train"]}')


@pytest.mark.usefixtures("write_dataset")
@pytest.mark.parametrize("source", ["saved", "saved/**/*.arrow", "saved/train/cache-1f.arrow saved/train/data-0.arrow"])
def test_hugging_face_cache_files_are_skipped(nearkin, source):
    assert count_rows(nearkin, source) == 2
    Path("saved/train/state.json").unlink()
    assert count_rows(nearkin, source) == 2


@pytest.mark.usefixtures("write_dataset")
def test_a_mirror_has_hugging_face_metadata(nearkin):
    nearkin("dedup saved -o kept/")
    nearkin("dedup saved -o kept/")
    state = json.loads(Path("kept/train/state.json").read_text())
    assert state["_data_files"] == [{"filename": "data-0.arrow"}]
    assert state["_fingerprint"] != "abc"
    assert json.loads(Path("kept/train/dataset_info.json").read_text()) == {"license": "MIT"}
    assert json.loads(Path("kept/dataset_dict.json").read_text()) == {"splits": ["train"]}


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        *((f"s3://key:12{mark}cret@bucket/a.csv?x=y", "s3://bucket/a.csv") for mark in "/@?#:%"),
        ("S3://key:secret@bucket/a.csv", "s3://bucket/a.csv"),
        ("s3://key:se@c/ret@bucket/a.csv", "s3://..."),
        ("s3://key:sec/ret", "s3://..."),
        ("s3://bucket/a@b:c.csv", "s3://bucket/a@b:c.csv"),
        ("hdfs://host:8020/a@b.csv", "hdfs://host:8020/a@b.csv"),
        ("local?.csv", "local?.csv"),
    ],
)
def test_redact_uri_removes_credentials_and_query(uri, expected):
    assert redact_uri(uri) == expected


@pytest.mark.parametrize("uri", ["s3://key:hid@de/n@bucket/a.csv", "s3://key:hid/den", "s3://key:hid/den@bucket/a.csv"])
def test_a_rejected_uri_is_redacted(monkeypatch, uri):
    class RejectingFileSystem:
        @staticmethod
        def from_uri(text):
            raise pa.ArrowInvalid(f"Cannot parse URI: '{text}'")

    monkeypatch.setattr(fs, "FileSystem", RejectingFileSystem)
    with pytest.raises(DataError) as error_info:
        resolve_uri(uri)
    assert "hid" not in str(error_info.value)


def test_zstd_with_a_long_window_is_read(nearkin):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    frame = bytearray(compressor.compress(CSV_CONTENT[5:]) + compressor.flush())
    frame[5] = (31 - 10) << 3  # the window descriptor that --long=31 writes
    write_file("in.csv.zst", zstd.compress(CSV_CONTENT[:5]) + frame)
    assert nearkin("dedup in.csv.zst -o -").out == KEPT_CONTENT


@pytest.mark.parametrize("padding", [1, 512])
def test_gzip_with_zero_padding_is_read(nearkin, padding):
    write_file(
        "in.csv.gz", gzip.compress(CSV_CONTENT[:9]) + bytes(padding) + gzip.compress(CSV_CONTENT[9:]) + bytes(padding)
    )
    assert nearkin("dedup in.csv.gz -o -").out == KEPT_CONTENT


@pytest.mark.parametrize(("extension", "compress"), [("gz", gzip.compress), ("zst", zstd.compress)])
def test_every_truncation_raises(nearkin, extension, compress):
    member = compress(CSV_CONTENT)
    for size in range(1, len(member)):
        write_file(f"in.txt.{extension}", member + member[:size])
        with (
            pytest.raises(OSError, match=r"truncated|Not a gzip"),
            resolve_location(f"in.txt.{extension}").open_stream() as stream,
        ):
            stream.read(1000)


@pytest.mark.parametrize("extension", ["csv", "txt"])
def test_a_truncated_input_writes_nothing(nearkin, extension):
    write_file(f"in.{extension}.gz", gzip.compress(b"text\n" + b"one two three\n" * 200_000)[:-4])
    assert "truncated" in nearkin(f"dedup in.{extension}.gz -o kept/", exit_code=1).err
    assert not Path("kept").exists()


def test_latin1_file_names_are_supported(nearkin):
    name = os.fsdecode("café".encode("latin-1"))
    write_file(f"{name}.csv", CSV_CONTENT + b"too,many\n")
    nearkin(f"dedup {name}.csv -o {name}/ --removed {name}.parquet --bad-rows bad.csv --report {name}.html")
    assert Path(name, f"{name}.csv").read_text() == KEPT_CONTENT
    assert "caf\\udce9.csv" in Path("bad.csv").read_text()


def test_gzip_padding_after_the_first_block_preserves_the_content(nearkin):
    content = "".join(f"{number}\n" for number in range(200_000)).encode()
    write_file("in.txt.gz", gzip.compress(content, 1) + bytes(512) + gzip.compress(CSV_CONTENT))
    with resolve_location("in.txt.gz").open_stream() as stream:
        assert b"".join(iter(lambda: stream.read(100_000), b"")) == content + CSV_CONTENT
