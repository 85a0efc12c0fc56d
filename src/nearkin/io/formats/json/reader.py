"""Reading JSON Lines files, and JSON arrays of objects.

Arrow's parser reads the requested fields while they have the plain types of the first rows. Python's parser reads the
other blocks: it accepts any JSON, never converts a string to a date, and identifies the line of an error.
"""

import codecs
import collections
import itertools
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, override

import numpy as np
import pyarrow as pa

from nearkin.errors import DataError, RowError
from nearkin.io.formats.json.arrays import iterate_element_blocks
from nearkin.io.formats.json.fields import (
    FieldPath,
    build_column,
    get_field,
    infer_plain_type,
    iterate_fields,
    parse_with_arrow,
)
from nearkin.io.formats.json.values import (
    EXACT_DECODER,
    PLAIN_DECODER,
    TypeInference,
    UnrepresentableError,
    check_unicode,
    encode_value,
)
from nearkin.io.formats.lines import reader as lines
from nearkin.io.formats.lines.reader import LineBlock, LineReader
from nearkin.io.formats.reader import ReaderConfig, TaskRunner, normalize_name, wrap_read_errors
from nearkin.io.storage.locations import Location
from nearkin.types import Array

SAMPLE_BYTES = 1 << 18
MAX_NESTING_DEPTH = 200  # of a row that Python's parser reads
ARRAY_START = re.compile(rb"\s*\[")
LONE_ARRAY_START = re.compile(rb"\s*\[ *[\r\n]")  # A bracket alone on its line cannot be a row of JSON Lines.

type LayoutCounts = collections.Counter[tuple[FieldPath, ...]]  # the number of rows with each sequence of field paths


class JsonReader(LineReader):
    """Reads JSON Lines, or an array of objects, whose elements it presents as lines.

    With `expects_array`, any leading `[` starts an array. Otherwise the `[` must be alone on its line.

    Attributes:
        is_array: Whether the file is one JSON array.
        has_unexpected_lines: Whether the file is JSON Lines although `expects_array` was set, as for a .json file.
    """

    def __init__(self, location: Location, config: ReaderConfig, *, expects_array: bool) -> None:
        super().__init__(location, config)
        array_start = ARRAY_START if expects_array else LONE_ARRAY_START
        with wrap_read_errors(self):
            self.is_array = bool(array_start.match(self.read_head().removeprefix(codecs.BOM_UTF8)))
            examples, layout_counts = self._sample_fields(config.requested_names)
        examples = _merge_spellings(examples, layout_counts)
        column_examples = {path[0]: value for path, value in examples.items() if len(path) == 1}
        self.has_unexpected_lines = expects_array and not self.is_array
        self.column_names = list(column_examples)
        self.nested_fields = {".".join(path): path for path in examples if ".".join(path) not in column_examples}
        self.record_column_names = [name for name, value in column_examples.items() if isinstance(value, str | list)]
        self.list_column_names = [name for name, value in column_examples.items() if isinstance(value, list)]
        self._plain_types = {path: infer_plain_type(value) for path, value in examples.items()}
        self._inferences: dict[bool, dict[str, TypeInference]] = {}  # by `as_text`, then by column name

    @override
    def iterate_blocks(self, block_bytes: int | None = None) -> Iterator[LineBlock]:
        with wrap_read_errors(self):
            if self.is_array:
                yield from iterate_element_blocks(self, block_bytes or lines.BLOCK_BYTES)
            else:
                yield from super().iterate_blocks(block_bytes)

    @override
    def find_row_lines(self, block: LineBlock) -> Array:
        """Return the indices of the lines in `block` that are neither blank nor in `bad_rows`."""
        is_row = np.frombuffer(block.content, np.uint8)[block.line_offsets[:-1]] == ord("{")
        for line_index in np.flatnonzero(~is_row).tolist():
            is_row[line_index] = not block.get_line(line_index).isspace()
        if self.bad_rows:
            is_row &= [line_number not in self.bad_rows for line_number in block.line_numbers.tolist()]
        return np.flatnonzero(is_row)

    @override
    def read_columns(self, names: list[str] | None, runner: TaskRunner) -> Iterator[pa.Table]:
        with wrap_read_errors(self):
            yield from runner.map(partial(self._parse_block, names or self.column_names), self.iterate_blocks())

    @override
    def read_all_columns(self, runner: TaskRunner, *, as_text: bool) -> Iterator[pa.Table]:
        schema = self.read_schema(runner, as_text=as_text)
        # `read_schema` has rejected any value for which the faster PLAIN_DECODER would give a different result.
        decoder = EXACT_DECODER if as_text else PLAIN_DECODER
        with wrap_read_errors(self):
            for block in self.iterate_blocks():
                rows = self._read_rows(block, decoder)
                columns = ([row.get(name) for row in rows] for name in schema.names)
                converted_columns = map(_to_texts, columns) if as_text else columns
                arrays = map(pa.array, converted_columns, schema.types, strict=True)
                yield pa.Table.from_arrays(list(arrays), schema=schema)

    @override
    def read_schema(self, runner: TaskRunner, *, as_text: bool) -> pa.Schema:
        """Return the inferred schema. The first call for each value of `as_text` reads the entire file."""
        if as_text not in self._inferences:
            self._inferences[as_text] = self._infer_column_types(as_text=as_text)
        inferences = self._inferences[as_text]
        return pa.schema(
            {name: pa.string() if as_text else inference.get_type() for name, inference in inferences.items()}
        )

    @override
    def scan_columns(
        self, schema: pa.Schema, indices: list[int], runner: TaskRunner, *, as_text: bool
    ) -> Iterator[pa.Table]:
        """Yield two rows with the smallest and largest integers of each field, which `read_schema` has recorded."""
        if as_text:
            return
        columns = {
            name: pa.array(
                [inference.build_extreme_value(min), inference.build_extreme_value(max)], inference.get_type()
            )
            for name, inference in self._inferences[False].items()
        }
        yield pa.table(columns).select(indices)

    def _sample_fields(self, requested_names: list[str]) -> tuple[dict[FieldPath, Any], LayoutCounts]:
        """Return an example value for each field in the first rows, and the number of rows with each layout.

        A field may be absent from the first block, so sampling continues until all `requested_names` have occurred.
        """
        normalized_names = set(map(normalize_name, requested_names))
        examples: dict[FieldPath, Any] = {}
        layout_counts: LayoutCounts = collections.Counter()
        for block in self.iterate_blocks(min(SAMPLE_BYTES, lines.BLOCK_BYTES)):
            for row in self.parse_objects(block, PLAIN_DECODER).values():
                values = dict(iterate_fields(row))
                layout_counts[tuple(values)] += 1
                # A null or an empty list does not determine a type, so a later value replaces it.
                examples |= {path: value for path, value in values.items() if examples.get(path) in (None, [])}
            sampled_names = {normalize_name(".".join(path)) for path in examples}
            if examples and normalized_names <= sampled_names:
                break
        return examples, layout_counts

    def _infer_column_types(self, *, as_text: bool) -> dict[str, TypeInference]:
        """Scan the file and return each column's type inference. Raise DataError if a column has no exact type."""
        inferences = {name: TypeInference() for name in self.column_names}
        with wrap_read_errors(self):
            for block in self.iterate_blocks():
                rows = self._read_rows(block, EXACT_DECODER)
                for name in dict.fromkeys(itertools.chain.from_iterable(rows)):
                    values = [row.get(name) for row in rows]
                    try:
                        check_unicode([name])
                        inference = inferences.setdefault(name, TypeInference())
                        inference.add_values(_to_texts(values) if as_text else values)
                    except UnrepresentableError as error:
                        raise DataError(
                            f"{self.location}, lines {block.first_line_number:,} to {block.line_numbers[-1]:,}: the "
                            f"values of {name!r} have no common column type: {error}. Write the rows as .jsonl."
                        ) from None
        return inferences

    def _read_rows(self, block: LineBlock, decoder: json.JSONDecoder) -> list[dict[str, Any]]:
        """Return the objects in `block`, with keys respelled as in `column_names` unless a row has both spellings."""
        rows = list(self.parse_objects(block, decoder).values())
        spellings = {normalize_name(name): name for name in self.column_names}
        for key in sorted(set(itertools.chain.from_iterable(rows)).difference(self.column_names)):
            name = spellings.get(normalize_name(key))
            if name is not None:
                for row in rows:
                    if key in row and name not in row:
                        row[name] = row.pop(key)
        return rows

    def parse_objects(self, block: LineBlock, decoder: json.JSONDecoder = EXACT_DECODER) -> dict[int, dict[str, Any]]:
        """Return the objects that `decoder` parses from `block`, by line index. Reject the other non-blank lines."""
        objects = {}
        for line_index in self.find_row_lines(block).tolist():
            text = block.get_line(line_index).decode()
            try:
                value = decoder.decode(text)
                problem = None if isinstance(value, dict) else f"its value has the type {type(value).__name__}"
                bracket_count = text.count("[") + text.count("{")  # a cheap upper bound on the depth
                if bracket_count > MAX_NESTING_DEPTH and _compute_depth(value) > MAX_NESTING_DEPTH:
                    raise RecursionError
            except json.JSONDecodeError as error:
                problem = f"{error.msg} at character {error.pos + 1}"
            except RecursionError:
                problem = f"it is nested more than {MAX_NESTING_DEPTH} levels deep"
            except ValueError as error:
                problem = str(error)
            if problem is None:
                objects[line_index] = value
            else:
                message_suffix = f" is not a JSON object: {problem}. Each row must be one complete object."
                self._reject_line(block, line_index, message_suffix)
        return objects

    def _reject_line(self, block: LineBlock, line_index: int, message_suffix: str) -> None:
        """Pass line `line_index` of `block` to `reject_row`. In the message, `message_suffix` follows its location."""
        line_number = int(block.line_numbers[line_index])
        error = DataError(f"{self.location}, line {line_number:,}{message_suffix}")
        if self.is_array:  # Elements may share a line, so `bad_rows` cannot identify one.
            raise error
        self.reject_row(line_number, error, block.get_line(line_index).decode().rstrip("\r\n"))

    def _parse_block(self, names: list[str], block: LineBlock) -> pa.Table:
        """Return the columns and nested fields `names` of `block`, from Arrow's parser if its result is exact."""
        paths = [self.nested_fields.get(name, (name,)) for name in names]
        if all(self._plain_types[path] for path in paths):
            types = {path: self._plain_types[path] for path in paths}
            table = parse_with_arrow(block, self.find_row_lines(block), types)
            if table is not None:
                return self.extract_nested_fields(table, names)
        objects = self.parse_objects(block)
        while True:  # Each retry follows the removal of one rejected row.
            columns = {}
            try:
                for name, path in zip(names, paths, strict=True):
                    columns[name] = build_column([get_field(row, path) for row in objects.values()])
                return pa.table(columns)
            except RowError as error:
                line_index = list(objects)[error.row]
                self._reject_line(block, line_index, f": {name!r} {error.problem}")
                del objects[line_index]


def _merge_spellings(examples: dict[FieldPath, Any], layout_counts: LayoutCounts) -> dict[FieldPath, Any]:
    """Return `examples` with only the most frequent of the paths that differ just in case or surrounding spaces.

    Paths that occur together in one row are distinct fields, so all of their spellings are retained.
    """
    spellings_by_name = collections.defaultdict(set)
    for path in examples:
        spellings_by_name[tuple(map(normalize_name, path))].add(path)
    merged = dict(examples)
    for spellings in spellings_by_name.values():
        if len(spellings) == 1 or any(len(spellings.intersection(layout)) > 1 for layout in layout_counts):
            continue
        row_counts = {
            path: sum(row_count for layout, row_count in layout_counts.items() if path in layout) for path in spellings
        }
        for path in sorted(spellings, key=lambda spelling: (row_counts[spelling], spelling))[:-1]:
            del merged[path]
    return merged


def _compute_depth(value: Any) -> int:
    """Return the nesting depth of the objects and arrays in `value`, by breadth-first traversal."""
    depth = 0
    values = [value]
    while containers := [item for item in values if isinstance(item, dict | list)]:
        depth += 1
        values = []
        for container in containers:
            values.extend(container.values() if isinstance(container, dict) else container)
    return depth


def _to_texts(values: list[Any]) -> list[str | None]:
    """Return `values` with each one that is neither null nor a string replaced by its JSON text."""
    return [value if value is None or isinstance(value, str) else encode_value(value) for value in values]
