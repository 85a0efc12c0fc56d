"""A finite universe of set elements."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.errors import OptionError, RowError, RowTypeError
from nearkin.options import Shingling, check_count
from nearkin.records.arrow import is_string
from nearkin.records.columns import iterate_batches
from nearkin.records.set_batches import encode_nonempty_sets
from nearkin.records.sets import TokenSets
from nearkin.records.tokens import locate_row
from nearkin.types import Array


class Universe:
    """A finite set of allowed elements, numbered from 0.

    Args:
        elements: A size n, for the integers 0 to n - 1, or distinct tokens, which are numbered in order.

    Attributes:
        tokens: The hash of each element, by element number.

    Raises:
        OptionError: `elements` is empty or has a duplicate.
    """

    def __init__(self, elements: int | Iterable[Any]) -> None:
        element_list: list[Any] | Array
        if isinstance(elements, set | frozenset):
            element_list = sorted(elements, key=repr)  # a set's iteration order varies between processes
        elif isinstance(elements, Iterable):
            element_list = list(elements)
        else:
            check_count("universe", elements)
            element_list = np.arange(elements)
        if not len(element_list):
            raise OptionError("The universe is empty.")
        self.tokens = encode_nonempty_sets(next(iterate_batches([element_list])), Shingling()).tokens
        if len(self.tokens) < len(element_list):
            raise OptionError("The universe repeats an element. List each once.")
        self._sort_order = np.argsort(self.tokens)
        self._sorted_tokens = self.tokens[self._sort_order]

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, batch: pa.Array) -> tuple[TokenSets, Array]:
        """Encode `batch`, whose rows are non-empty lists of elements.

        Returns:
            The packed sets, and the element number of each of their tokens.

        Raises:
            RowTypeError: The rows are texts.
            RowError: A row is empty, or has an element outside the universe.
        """
        if is_string(batch.type):
            raise RowTypeError(0, "is a text, but a universe needs sets of its elements.")
        sets = encode_nonempty_sets(batch, Shingling())
        indices = np.searchsorted(self._sorted_tokens, sets.tokens) % len(self)
        is_known = self._sorted_tokens[indices] == sets.tokens
        if not is_known.all():
            row_index = locate_row(int(is_known.argmin()), sets.sizes)
            raise RowError(row_index, f"has an element outside the universe of {len(self):,}.")
        return sets, self._sort_order[indices]
