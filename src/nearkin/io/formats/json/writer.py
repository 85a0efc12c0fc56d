"""Encoding rows as JSON Lines and as a JSON array."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from nearkin.io.values.cells import to_json, to_json_cells


def encode_lines(schema: pa.Schema, tables: Iterable[pa.Table]) -> Iterator[bytes]:
    """Yield each of `tables`, which have `schema`, as JSON Lines."""
    escaped_keys = (to_json(name).replace("%", "%%") for name in schema.names)
    line_template = "{" + ", ".join(f"{key}: %s" for key in escaped_keys) + "}\n"
    for table in tables:
        rows = zip(*map(to_json_cells, table.columns), strict=True)
        yield "".join(map(line_template.__mod__, rows)).encode()


def encode_array(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the parts of one JSON array whose elements are the lines in `chunks`."""
    is_empty = True
    for chunk in filter(None, chunks):
        yield (b"[\n" if is_empty else b",\n") + b",\n".join(chunk.splitlines())
        is_empty = False
    yield b"[]\n" if is_empty else b"\n]\n"
