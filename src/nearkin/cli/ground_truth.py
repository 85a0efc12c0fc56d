"""Evaluating the pairs of `match` against the ground truth that --truth names."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.cli.input_table import InputTable
from nearkin.errors import DataError
from nearkin.io.source import open_table
from nearkin.io.storage.locations import Location
from nearkin.io.storage.uris import redact_uri
from nearkin.io.values.formulas import unescape_formulas
from nearkin.options import ReadOptions
from nearkin.records.arrow import concatenate_columns, to_numpy
from nearkin.records.ragged_array import is_member, sort_unique
from nearkin.results import Pairs
from nearkin.runtime.local_engine import LocalEngine
from nearkin.types import Array

UNKNOWN_ROW = -1  # for an id that is not in the table
PAIR_COLUMN_NAMES = ["left", "right"]
LABEL_COLUMN_NAMES = ("label", "match", "is_match")


class EvaluationMetrics(NamedTuple):
    """The standard blocking metrics. The field names are keys of --json.

    Attributes:
        true_pairs: The number of pairs in the ground truth.
        true_pairs_found: The number of those that the job found.
        true_pairs_unknown: The number of those with an id that is not in the tables.
        pair_completeness: The fraction of the true pairs that the job found.
        reduction_ratio: The fraction of all possible pairs that the job did not list.
    """

    true_pairs: int
    true_pairs_found: int
    true_pairs_unknown: int
    pair_completeness: float
    reduction_ratio: float


@dataclass(frozen=True)
class GroundTruth:
    """The ids of the pairs that are known to match.

    Attributes:
        files: The files that were read.
        columns: Two columns of ids as strings. Each starts with its name, which is an id if the file has no header.
        may_be_escaped: Whether the file has a format in which result files escape spreadsheet formulas.
    """

    files: list[Location]
    columns: list[pa.Array]
    may_be_escaped: bool

    @classmethod
    def from_file(cls, path: str, encoding: str) -> GroundTruth:
        """Read the table at `path`. Raise DataError unless it has two id columns and no label column."""
        import pyarrow.compute as pc

        display_name = redact_uri(path)
        with open_table(path, ReadOptions(encoding=encoding), PAIR_COLUMN_NAMES) as table:
            has_named_columns = all(map(table.has_column, PAIR_COLUMN_NAMES))
            column_names = PAIR_COLUMN_NAMES if has_named_columns else table.readers[0].column_names
            if len(column_names) != len(PAIR_COLUMN_NAMES):
                raise DataError(
                    f"{display_name} must have two columns of ids and no other, or columns named left and right."
                )
            if label_columns := list(filter(table.has_column, LABEL_COLUMN_NAMES)):
                raise DataError(
                    f"{display_name} has a column {label_columns[0]!r}, so some pairs may be false. "
                    "List only the true ones."
                )
            batches = list(table.read_columns(column_names, LocalEngine(1)))
            id_columns = []
            for name in column_names:
                ids = concatenate_columns([pa.chunked_array([[name]]), *(batch[name] for batch in batches)])
                id_columns.append(_normalize_ids(ids).fill_null(""))
            pairs = pa.table(id_columns, PAIR_COLUMN_NAMES)
            pairs = pairs.filter((pc.field("left") != "") & (pc.field("right") != ""))  # A blank id means no match.
            files = [reader.location for reader in table.readers]
            may_be_escaped = any(file.get_format().escapes_formulas for file in files)
            return cls(files, [column.combine_chunks() for column in pairs.columns], may_be_escaped)

    def evaluate_pairs(self, pairs: Pairs, left: InputTable, right: InputTable) -> EvaluationMetrics:
        """Score `pairs` of rows of `left` and `right`. Raise DataError if no true pair has two of their ids."""
        left_count = pairs.stats.rows
        right_count = pairs.stats.other_rows
        left_ids = _normalize_ids(left.get_ids(np.arange(left_count)))
        right_ids = _normalize_ids(right.get_ids(np.arange(left_count if right_count is None else right_count)))
        true_pairs = self._resolve_pairs(left_ids, right_ids)
        is_known = _compute_known_mask(true_pairs)
        if not is_known.any():
            raise DataError(
                f"No pair in {self.files[0]} names two rows of the tables. Is it empty, or is --id missing or wrong?"
            )
        true_pairs = true_pairs[:, is_known]
        found_pairs = np.stack([pairs.left, pairs.right])
        if right_count is None:  # In one table, pairs are unordered and no row is paired with itself.
            true_pairs = np.sort(true_pairs[:, true_pairs[0] != true_pairs[1]], axis=0)
            found_pairs = np.sort(found_pairs, axis=0)
            possible_count = left_count * (left_count - 1) // 2
        else:
            possible_count = left_count * right_count
        true_keys = _compute_unique_keys(true_pairs)
        found_keys = _compute_unique_keys(found_pairs)
        true_positive_count = int(is_member(true_keys, found_keys).sum())
        unknown_count = int(np.count_nonzero(~is_known[1:]))  # The first pair may be the header.
        true_count = len(true_keys) + unknown_count
        return EvaluationMetrics(
            true_pairs=true_count,
            true_pairs_found=true_positive_count,
            true_pairs_unknown=unknown_count,
            pair_completeness=true_positive_count / true_count if true_count else 1.0,
            reduction_ratio=1 - len(found_keys) / max(possible_count, 1),
        )

    def _resolve_pairs(self, left_ids: pa.Array, right_ids: pa.Array) -> Array:
        """Return the true pairs as a 2 x N array of row indices, in the order of `columns` that resolves more pairs."""
        candidates = [
            np.stack([self._find_rows(left_column, left_ids), self._find_rows(right_column, right_ids)])
            for left_column, right_column in (self.columns, self.columns[::-1])
        ]
        return max(candidates, key=lambda row_pairs: np.count_nonzero(_compute_known_mask(row_pairs)))

    def _find_rows(self, values: pa.Array, ids: pa.Array) -> Array:
        """Return the index in `ids` of each of `values`. A value that is not an escaped id is looked up literally."""
        row_indices = _find_indices(values, ids)
        if not self.may_be_escaped:
            return row_indices
        unescaped_indices = _find_indices(_normalize_ids(unescape_formulas(values)), ids)
        return np.where(unescaped_indices == UNKNOWN_ROW, row_indices, unescaped_indices)


def _compute_known_mask(row_pairs: Array) -> Array:
    """Return whether both rows of each pair in the 2 x N array `row_pairs` are known."""
    return np.asarray(row_pairs.min(axis=0) != UNKNOWN_ROW)


def _compute_unique_keys(row_pairs: Array) -> Array:
    """Pack each pair of the 2 x N array `row_pairs` into one integer, and return the sorted distinct values."""
    return sort_unique(row_pairs[0] << 32 | row_pairs[1])


def _normalize_ids(ids: pa.Array) -> pa.Array:
    """Return `ids` as strings without leading or trailing whitespace."""
    import pyarrow.compute as pc

    return pc.utf8_trim_whitespace(ids.cast(pa.large_string()))


def _find_indices(values: pa.Array, ids: pa.Array) -> Array:
    """Return the index in `ids` of each of `values`, or UNKNOWN_ROW."""
    import pyarrow.compute as pc

    return to_numpy(pc.index_in(values, ids).fill_null(UNKNOWN_ROW)).astype(np.int64)
