"""The assignment of hash functions to the table keys of an `AmplifiedIndex`."""

from dataclasses import dataclass

import numpy as np

import nearkin.theory as theory
from nearkin.errors import OptionError
from nearkin.options import check_count
from nearkin.records.random import SeedLabel, draw_integers
from nearkin.types import Array

UNUSED_COLUMN = -1  # pads the key of a short table


@dataclass(frozen=True)
class TableLayout:
    """The shape of the tables, with at most one refinement. The fields are the arguments of `AmplifiedIndex`."""

    k: int
    tables: int
    sketch: bool = False
    pool: int | None = None
    short_tables: int = 0

    def __post_init__(self) -> None:
        check_count("k", self.k)
        check_count("tables", self.tables)
        check_count("short_tables", self.short_tables, minimum=0)
        if self.pool is not None:
            check_count("pool", self.pool)
        refinements = (self.sketch, self.pool is not None, self.short_tables > 0)
        if sum(refinements) > 1:
            raise OptionError("Choose one of sketch, pool and short_tables: their recall formulas do not combine.")
        if self.short_tables > self.tables or (self.short_tables and self.k == 1):
            raise OptionError(f"short_tables needs k of at least 2, and can be at most the {self.tables} tables.")

    @property
    def function_count(self) -> int:
        """The number of hash functions that the layout needs."""
        return self.k * (self.pool or self.tables)

    def compute_key_columns(self, hashes_per_function: int, seed: int) -> Array:
        """Select the columns of the hash matrix that form each table's key.

        Args:
            hashes_per_function: The number of adjacent columns that each function has in the hash matrix.
            seed: Selects each table's functions from the pools.

        Returns:
            An array of shape `(tables, k * hashes_per_function)`. A short table's row ends in UNUSED_COLUMN.
        """
        if self.pool is None:
            function_indices = np.arange(self.function_count).reshape(self.tables, self.k)
        else:
            pool_offsets = np.arange(self.k) * self.pool
            indices_in_pool = draw_integers(seed, SeedLabel.FUNCTION_POOLS, self.pool, self.tables, self.k)
            function_indices = pool_offsets + indices_in_pool
        columns = function_indices[:, :, None] * hashes_per_function + np.arange(hashes_per_function)
        columns[: self.short_tables, -1] = UNUSED_COLUMN
        return columns.reshape(self.tables, -1)

    def compute_recall(self, collision_probability: float) -> float:
        """Return the probability that a pair shares a bucket, given the `collision_probability` of one function."""
        if self.pool is not None:
            return theory.pooled_recall(collision_probability, self.k, self.tables, self.pool)
        if self.sketch:
            return theory.sketch_recall(collision_probability, self.k, self.tables)
        return theory.mixed_recall(collision_probability, self.k, self.tables, self.short_tables)
