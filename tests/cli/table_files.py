"""A sample table, and readers and writers of test files that are independent of nearkin's."""

import csv
import io
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
from samples import list_result_rows, make_near_duplicates, make_sentence

import nearkin as nk

ROW_COUNT = 90
TEXTS = [f'{make_sentence(numbers)} é "q"' for numbers in make_near_duplicates(ROW_COUNT, size=30, families=9)]
FRAME = pd.DataFrame({"code": [f"{row:03}" for row in range(ROW_COUNT)], "text": TEXTS})
EXPECTED_RESULT = nk.dedup(TEXTS)
EXPECTED_REMOVALS = list_result_rows(EXPECTED_RESULT)
KEPT_TEXTS = [TEXTS[row] for row in EXPECTED_RESULT.kept]


def write_frame(frame, name):
    """Write `frame` in the format and compression that the extensions of `name` specify."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    suffix = path.suffixes[0]
    if suffix == ".parquet":
        pq.write_table(table, path, row_group_size=7)
    elif suffix == ".feather":
        pyarrow.feather.write_feather(table, path, chunksize=7)
    elif suffix == ".xlsx":
        frame.to_excel(path, index=False)
    elif suffix == ".arrow":
        with pa.output_stream(path) as stream, pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table)
    else:
        with pa.output_stream(path) as stream:
            stream.write(serialize_frame(frame, suffix).encode())


def serialize_frame(frame, suffix):
    if suffix == ".txt":
        return "".join(frame["text"] + "\r\n")
    if suffix in (".csv", ".tsv"):
        return frame.to_csv(index=False, sep="," if suffix == ".csv" else "\t")
    if suffix == ".jsonl":
        return frame.to_json(orient="records", lines=True)
    return frame.to_json(orient="records", indent=2)


def read_texts(name):
    """Return the text column of the file `name`, without using nearkin's readers."""
    suffix = Path(name).suffixes[0]
    if suffix == ".parquet":
        return pd.read_parquet(name)["text"].tolist()
    if suffix == ".xlsx":
        return pd.read_excel(name, engine="openpyxl")["text"].tolist()
    content = pa.input_stream(name).read()
    if suffix in (".arrow", ".feather"):
        open_ipc = pa.ipc.open_file if content.startswith(b"ARROW1") else pa.ipc.open_stream
        return open_ipc(content).read_all()["text"].to_pylist()
    if suffix in (".csv", ".tsv"):
        return pd.read_csv(io.BytesIO(content), sep="," if suffix == ".csv" else "\t")["text"].tolist()
    if suffix == ".txt":
        return content.decode().splitlines()
    rows = json.loads(content) if suffix == ".json" else map(json.loads, content.splitlines())
    return [row["text"] for row in rows]


def parse_removals(output):
    """Parse the output of `--removed -` into (id, kept_id, score) tuples."""
    rows = [line.split(",") for line in output.split()[1:]]
    return [(int(row_id), int(kept_id), float(score)) for row_id, kept_id, score in rows]


def read_csv_rows(path, separator=","):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, delimiter=separator))


def read_typed_csv_rows(name):
    return list(map(tuple, pd.read_csv(name).to_numpy().tolist()))
