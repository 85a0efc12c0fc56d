"""Seeded samples of the records, from which a planner estimates the number of pairs among all of them."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.kernels.common.buckets import END_OF_LIST, PROBE_ONLY_FLAG
from nearkin.pipeline.buckets import ENTRY_KEY_SHIFT
from nearkin.records.random import SeedLabel, sample_rows
from nearkin.types import Array


class ScaleFactors(NamedTuple):
    """Extrapolation factors from a sample of records to the full data.

    Attributes:
        row_factor: The number of records in the data for each record in the sample.
        pair_factor: The number of pairs in the data for each pair in the sample.
    """

    row_factor: float = 1
    pair_factor: float = 1


NO_SCALING = ScaleFactors()


class RowSample(NamedTuple):
    """A random sample of rows.

    Attributes:
        row_indices: The sampled rows, references first.
        reference_count: The number of sampled references, each of which is paired with each other sampled row. If it
            is None, all the sampled rows are paired with each other.
    """

    row_indices: Array
    reference_count: int | None

    @classmethod
    def from_seed(cls, row_count: int, reference_count: int | None, sample_size: int, seed: int) -> RowSample:
        """Sample up to `sample_size` of `row_count` rows or, with a `reference_count`, of each of the two sides."""
        if reference_count is None:
            return cls(sample_rows(row_count, sample_size, seed, SeedLabel.PLANNER_SAMPLE), None)
        references, queries = (
            sample_rows(side_size, sample_size, seed, f"{SeedLabel.PLANNER_SAMPLE} {side_size}")
            for side_size in (reference_count, row_count - reference_count)
        )
        return cls(np.r_[references, reference_count + queries], len(references))

    @property
    def pair_count(self) -> int:
        """The number of pairs among the sampled rows."""
        return count_pairs(len(self.row_indices), self.reference_count)

    def count_candidates(self, entries: Array) -> int:
        """Return the number of candidate pairs in the buckets of `entries`, the table entries of the sampled rows."""
        candidate_count = _count_candidate_pairs(entries)
        if self.reference_count is None:
            return candidate_count
        is_reference = (entries & END_OF_LIST) < self.reference_count
        same_side_count = _count_candidate_pairs(entries[is_reference]) + _count_candidate_pairs(entries[~is_reference])
        return candidate_count - same_side_count


def count_pairs(row_count: int, reference_count: int | None) -> int:
    """Return the number of pairs among `row_count` rows, or between the first `reference_count` and the rest."""
    return math.comb(row_count, 2) if reference_count is None else reference_count * (row_count - reference_count)


def count_labelled_pairs(row_count: int, reference_count: int | None, labels: Array) -> float:
    """Return `count_pairs`, restricted to the pairs with equal `labels` unless `labels` is empty."""
    if not len(labels):
        return count_pairs(row_count, reference_count)
    count_labels = partial(np.bincount, minlength=labels.max() + 1)
    if reference_count is None:
        counts = count_labels(labels)
        return float(counts @ (counts - 1)) / 2
    return float(count_labels(labels[:reference_count]) @ count_labels(labels[reference_count:]))


def _count_candidate_pairs(entries: Array) -> int:
    """Return the number of pairs of `entries` that have equal keys and are not both probe-only."""
    is_probe_only = (entries & PROBE_ONLY_FLAG) != 0
    return _count_collisions(entries) - _count_collisions(entries[is_probe_only])


def _count_collisions(entries: Array) -> int:
    """Return the number of pairs of `entries` that have equal keys."""
    _, bucket_sizes = np.unique(entries >> ENTRY_KEY_SHIFT, return_counts=True)
    return int(bucket_sizes @ (bucket_sizes - 1)) // 2
