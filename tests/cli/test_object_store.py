"""Inputs and outputs in S3, against a mock server on the loopback address."""

import gzip
import shutil
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs

import nearkin as nk
from nearkin.cli.runners.base import CompletedJob
from nearkin.io.output import uploads
from nearkin.io.storage import listing, locations
from nearkin.io.storage.temporary import create_temporary_directory

LINES = [b'{"text": "one two"}\n', b'{"text": "three"}\n', b'{"text": "One, two"}\n', b'{"text":"four"}\n']


@pytest.fixture(name="store")
def start_object_store(monkeypatch):
    """Start a mock S3 server on the loopback address, and configure the client to contact no other endpoint."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = "{}:{}".format(*server.get_host_and_port())
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{address}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    filesystem = fs.S3FileSystem(
        access_key="key",
        secret_key="secret",
        region="us-east-1",
        endpoint_override=address,
        scheme="http",
        allow_bucket_creation=True,
    )
    filesystem.create_dir("bucket")
    for name, rows in (("a", LINES[:2]), ("deep/b", LINES[2:])):
        with filesystem.open_output_stream(f"bucket/corpus/{name}.jsonl.gz") as stream:
            stream.write(b"".join(rows))
    pq.write_table(pa.table({"text": ["THREE"]}), "bucket/test.parquet", filesystem=filesystem)
    yield SimpleNamespace(filesystem=filesystem, address=address)
    filesystem.delete_dir_contents("bucket")
    server.stop()


def test_objects_are_read_and_written(nearkin, store):
    for source in ("s3://bucket/corpus", "s3://bucket/corpus/", "s3://bucket/corpus/**/*.jsonl.gz"):
        assert nearkin(f"dedup {source} --removed -").out == "id,kept_id,score\n2,0,1\n"
    assert nk.dedup("s3://bucket/corpus/*.gz", against="s3://bucket/test.parquet").keep.tolist() == [True, False]

    nearkin("dedup s3://bucket/corpus -o s3://bucket/kept/ --removed s3://bucket/removed.parquet --work-dir work")
    assert gzip.decompress(store.filesystem.open_input_file("bucket/kept/deep/b.jsonl.gz").read()) == LINES[3]
    assert pq.read_table("bucket/removed.parquet", filesystem=store.filesystem)["id"].to_pylist() == [2]

    assert "is an input" in nearkin("dedup s3://bucket/corpus -o s3://bucket/corpus", exit_code=1).err
    message = nearkin(f"dedup {build_uri(store, 'bucket/absent.csv', secret='hidden')}", exit_code=1).err
    assert "There is no file s3://bucket/absent.csv" in message
    assert "hidden" not in message


def build_uri(store, path, secret="secret"):
    return f"s3://key:{secret}@{path}?region=us-east-1&scheme=http&endpoint_override={store.address}"


def write_object(store, path, content):
    with store.filesystem.open_output_stream(path, compression=None) as stream:
        stream.write(content)


def read_objects(store, directory):
    entries = store.filesystem.get_file_info(fs.FileSelector(directory, recursive=True))
    return {entry.base_name: store.filesystem.open_input_file(entry.path).read() for entry in entries if entry.is_file}


def test_an_object_replaced_within_a_second_is_an_error(nearkin, store, monkeypatch):
    write_kept_outputs = CompletedJob.write_kept_outputs
    build_location = listing._build_remote_location

    def replace_input(*arguments):
        write_object(store, "bucket/in.jsonl", b"".join(reversed(LINES)))
        write_kept_outputs(*arguments)

    def build_with_fixed_mtime(base_location, entry, root):
        return build_location(base_location, fs.FileInfo(entry.path, entry.type, mtime_ns=0, size=entry.size), root)

    write_object(store, "bucket/in.jsonl", b"".join(LINES))
    monkeypatch.setattr(CompletedJob, "write_kept_outputs", replace_input)
    monkeypatch.setattr(listing, "_build_remote_location", build_with_fixed_mtime)
    assert "changed while" in nearkin(f"dedup {build_uri(store, 'bucket/in.jsonl')} -o kept.jsonl", exit_code=1).err
    assert not Path("kept.jsonl").exists()


@pytest.mark.parametrize("max_copy_bytes", [uploads.MAX_COPY_BYTES, 10])
def test_a_failed_upload_leaves_the_old_object(nearkin, store, monkeypatch, max_copy_bytes):
    Path("in.jsonl").write_bytes(b"".join(LINES))
    write_object(store, "bucket/out/kept.jsonl", b"old")
    monkeypatch.setattr(uploads, "MAX_COPY_BYTES", max_copy_bytes)
    command = f"dedup in.jsonl -o {build_uri(store, 'bucket/out/kept.jsonl')} --work-dir work"
    for error_type, exit_code in ((KeyboardInterrupt, 130), (OSError, 1)):

        def copy_partially(source, target, _, error_type=error_type):
            target.write(source.read(5))
            raise error_type

        with monkeypatch.context() as patch:
            patch.setattr(shutil, "copyfileobj", copy_partially)
            nearkin(command, exit_code=exit_code)
        assert read_objects(store, "bucket/out") == {"kept.jsonl": b"old"}
    nearkin(command)
    assert read_objects(store, "bucket/out") == {"kept.jsonl": LINES[0] + LINES[1] + LINES[3]}


def test_a_failed_second_output_restores_an_object(nearkin, store, monkeypatch):
    def raise_io_error(*_):
        raise OSError("Input/output error")

    Path("in.jsonl").write_bytes(b"".join(LINES))
    write_object(store, "bucket/out/kept.jsonl", b"old")
    monkeypatch.setattr(Path, "replace", raise_io_error)
    nearkin(
        f"dedup in.jsonl -o {build_uri(store, 'bucket/out/kept.jsonl')} --removed gone.csv --work-dir work", exit_code=1
    )
    assert read_objects(store, "bucket/out") == {"kept.jsonl": b"old"}


def test_a_missing_bucket_is_detected_before_the_job(nearkin, store):
    Path("in.jsonl").write_bytes(LINES[0] * 2)  # The job would fail on the repeated id.
    message = nearkin(
        f"dedup in.jsonl -o {build_uri(store, 'absent/kept.jsonl')} --id text --work-dir work", exit_code=1
    ).err
    assert "s3://absent/kept.jsonl cannot be written" in message


def test_only_orphaned_staging_objects_are_removed(nearkin, store):
    Path("in.jsonl").write_bytes(LINES[0])
    Path("work").mkdir()
    uri = build_uri(store, "bucket/out/kept.jsonl")
    with create_temporary_directory(Path("work")) as directory:
        staging = uploads.RemoteStaging(locations.resolve_location(uri), "bucket/out", directory)
        write_object(store, staging.allocate_path(), b"staged")
        nearkin(f"dedup in.jsonl -o {uri} --work-dir work")
        assert b"staged" in read_objects(store, "bucket/out").values()
    nearkin(f"dedup in.jsonl -o {uri} --work-dir work")
    assert list(read_objects(store, "bucket/out")) == ["kept.jsonl"]


def test_keys_and_globs_work_as_on_a_local_disk(nearkin, store):
    write_object(store, "bucket/odd/sub/a [1].jsonl", b"".join(LINES))
    write_object(store, "bucket/odd/sub_$folder$", b"")
    write_object(store, "bucket/odd/sub/.hidden.jsonl", b"malformed")
    write_object(store, "bucket/odd/.cache/b.jsonl", b"malformed")
    for path in ("odd", "odd/sub/a [1].jsonl", "odd/**/*.jsonl", "odd/*"):
        uri = build_uri(store, f"bucket/{path}")
        assert nearkin(f"dedup '{uri}' --removed -").out == "id,kept_id,score\n2,0,1\n"


def test_a_remote_delta_table_is_an_error(nearkin, store):
    write_object(store, "bucket/table/_delta_log/0.json", b"{}")
    write_object(store, "bucket/table/year=2024/a.parquet", b"")
    assert "Delta Lake" in nearkin(f"dedup {build_uri(store, 'bucket/table/year=2024')}", exit_code=1).err


def test_a_secret_with_delimiters_works_and_is_not_printed(nearkin, store):
    Path("in.csv").write_text("id,text\n=1,one\n")
    secret = "hid/de?n#+x"
    filesystem = locations.resolve_location(build_uri(store, "bucket/a", secret)).filesystem
    filesystem_options = filesystem.__reduce__()[1][0]
    assert filesystem_options["secret_key"] == secret
    for name, exit_code in (("out.csv", 0), ("out.npy", 1)):
        uri = build_uri(store, f"bucket/{name}", secret)
        message = nearkin(f"cluster in.csv --id id -o '{uri}' --work-dir work", exit_code=exit_code).err
        assert f"s3://bucket/{name}" in message
        assert "hid" not in message
