"""Users' row ids, and their stored form: eight bytes for an integer, UTF-8 for a string."""

import collections
import contextlib
import functools
import itertools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.errors import DamagedIndexError, DataError, DataTypeError
from nearkin.kernels.common.hashing import READ_PADDING_BYTES
from nearkin.kernels.index.segments import hash_ids
from nearkin.records.iterables import make_reusable
from nearkin.types import Array

IdType = Literal["int", "str"]

INTEGER_ID_BYTES = 8
MAX_INTEGER_ID = (1 << 63) - 1


class PackedIds(NamedTuple):
    """Ids in the form that the kernels read.

    Attributes:
        content: The concatenated bytes of the ids, padded for hashing.
        offsets: Id i is `content[offsets[i] : offsets[i + 1]]`.
        keys: Each id's key in the table of ids.
    """

    content: Array
    offsets: Array
    keys: Array


@dataclass(frozen=True, eq=False)
class Ids:
    """A sequence of ids of one type.

    Attributes:
        id_type: Their type, or None if there are no ids.
        values: An array of int64, or an object array of strings.
    """

    id_type: IdType | None
    values: Array

    @classmethod
    def from_values(cls, ids: Any) -> Ids:
        """Convert the user's `ids`, a collection or one id. Raise DataTypeError unless all are strings or int64."""
        if hasattr(ids, "columns") or hasattr(ids, "column_names"):
            raise DataTypeError(f"Pass one column of the {type(ids).__name__} as the ids, such as data['id'].")
        if type(ids) is np.ndarray and ids.dtype.kind == "i" and ids.ndim == 1 and len(ids):
            return cls("int", ids.astype(np.int64))
        ids = make_reusable(ids)
        if isinstance(ids, pa.Array | pa.ChunkedArray):
            ids = ids.to_pylist()
        is_scalar = isinstance(ids, str | bytes) or not hasattr(ids, "__iter__")
        values = [ids] if is_scalar else list(ids)
        value_types = set(map(type, values))
        if all(issubclass(value_type, str) for value_type in value_types):
            return cls("str" if values else None, np.array(list(map(str, values)), object))
        if all(issubclass(value_type, int | np.integer) and value_type is not bool for value_type in value_types):
            with contextlib.suppress(OverflowError):
                return cls("int", np.array(list(map(int, values)), np.int64))
        type_names = " and ".join(sorted(value_type.__name__ for value_type in value_types))
        raise DataTypeError(
            f"Ids must be all strings, or all integers that fit 64 signed bits. These are {type_names}."
        )

    @classmethod
    def from_range(cls, first_id: int, count: int) -> Ids:
        """Return `count` auto-increment ids from `first_id`. Raise DataError if one would overflow int64."""
        if first_id + count > MAX_INTEGER_ID + 1:
            raise DataError(f"The auto-increment id would exceed the largest integer id, {MAX_INTEGER_ID}. Pass ids.")
        return cls("int" if count else None, np.arange(count) + min(first_id, MAX_INTEGER_ID))

    @property
    def next_id(self) -> int:
        """One more than the largest id, or 0 if the ids are not integers."""
        return int(self.values[self.values.argmax()]) + 1 if self.id_type == "int" else 0

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array) -> Ids:
        return Ids(self.id_type, self.values[rows])

    def check_unique(self) -> None:
        """Raise DataError if an id is repeated."""
        if len(self) <= 1:
            return
        values = self.values.tolist()
        if len(set(values)) < len(values):
            repeated_id, count = collections.Counter(values).most_common(1)[0]
            raise DataError(f"The id {repeated_id!r:.80} is repeated: {count} rows have it. Ids must be unique.")

    @functools.cached_property
    def packed(self) -> PackedIds:
        """The ids as bytes, with their keys."""
        if self.id_type == "int":
            content = self.values.tobytes()
            offsets = np.arange(0, len(content) + 1, INTEGER_ID_BYTES, dtype=np.uint64)
        else:
            encoded_ids = [value.encode(errors="surrogatepass") for value in self.values]
            content = b"".join(encoded_ids)
            offsets = np.array([0, *itertools.accumulate(map(len, encoded_ids))], np.uint64)
        padded_content = np.frombuffer(content + bytes(READ_PADDING_BYTES), np.uint8)
        keys = np.empty(len(self), np.uint32)
        hash_ids(padded_content, offsets, keys)
        return PackedIds(padded_content, offsets, keys)


def decode_ids(id_type: IdType | None, content: Array, ends: Array) -> Array:
    """Decode the ids of `id_type` that end at the offsets `ends` in `content`. Raise DamagedIndexError if invalid."""
    if id_type != "str":
        if len(content) != INTEGER_ID_BYTES * len(ends):
            raise DamagedIndexError()
        return content.view(np.int64)
    utf8 = content.tobytes()
    spans = itertools.pairwise([0, *ends.tolist()])
    try:
        return np.array([utf8[start:stop].decode(errors="surrogatepass") for start, stop in spans], object)
    except UnicodeDecodeError:
        raise DamagedIndexError("an id is not UTF-8") from None
