"""Hash tables that are keyed by exact tuples of hashes, so that a digest collision never merges two buckets."""

from collections.abc import Hashable

import numpy as np

from nearkin.errors import DataTypeError
from nearkin.kernels.common.sets import compute_table_capacity
from nearkin.kernels.index.probes import read_buckets
from nearkin.kernels.index.tuples import digest_tuples, find_tuples, renumber_collisions
from nearkin.runtime.threads import ThreadPool
from nearkin.types import Array

UNKNOWN_HASH_ID = -1  # for a query's hash value that no stored row has


class TupleTables:
    """Immutable hash tables, of which table j is keyed by the tuple `hashes[row, key_columns[j]]`.

    Each table is one sorted array of (key digest, row) entries, so a bucket is a contiguous range in row order.

    Args:
        hashes: A row of hash values for each record: integers, or any hashable objects.
        key_columns: For each table, the columns of `hashes` that form its key.
        thread_count: The number of threads that build the tables, or None for the default.
    """

    def __init__(self, hashes: Array, key_columns: Array, thread_count: int | None) -> None:
        self._id_by_hash: dict[Hashable, int] = {}
        self._hashes = self._encode_hashes(hashes, is_query=False)
        self._key_columns = key_columns
        self._entries = np.empty((len(key_columns), len(hashes)), np.uint64)
        with ThreadPool(thread_count) as pool:
            pool.run(self._build_table, range(len(key_columns)))

    def find_buckets(self, query_hashes: Array) -> Array:
        """Return, for each table, the start and stop index of the bucket of `query_hashes`, one row of hashes."""
        bucket_ranges = np.empty((len(self._key_columns), 2), np.int64)
        encoded_hashes = self._encode_hashes(query_hashes, is_query=True)
        find_tuples(self._hashes, self._key_columns, self._entries, encoded_hashes, bucket_ranges)
        return bucket_ranges

    def read_distinct_rows(self, bucket_ranges: Array, entry_count: int) -> Array:
        """Return the distinct rows among the first `entry_count` entries of `bucket_ranges`, in first-seen order."""
        rows = np.empty(entry_count, np.int64)
        entry_buffer = np.empty(entry_count, np.uint64)
        hash_table = np.empty(compute_table_capacity(entry_count), np.uint32)
        row_count = read_buckets(self._entries, bucket_ranges, entry_buffer, hash_table, rows)
        return rows[:row_count]

    def _build_table(self, table_index: int) -> None:
        """Fill and sort the entries of one table, and separate the different keys that have equal digests."""
        entries = self._entries[table_index]
        columns = self._key_columns[table_index]
        digest_tuples(self._hashes, columns, entries)
        entries.sort()
        while renumber_collisions(self._hashes, columns, entries):
            entries.sort(kind="stable")  # fast on nearly sorted entries

    def _encode_hashes(self, hashes: Array, *, is_query: bool) -> Array:
        """Convert `hashes` to integers. A query's values are looked up, and never added to the dictionary.

        Returns:
            `hashes` if they are integers. Other values are dictionary-encoded, which distinguishes unequal values even
            if their Python hashes are equal.

        Raises:
            DataTypeError: A value is not hashable.
        """
        if hashes.dtype.kind in "biu":
            return np.ascontiguousarray(hashes)
        values = hashes.ravel().tolist()
        id_by_hash = self._id_by_hash
        try:
            if is_query:
                hash_ids = [id_by_hash.get(value, UNKNOWN_HASH_ID) for value in values]
            else:
                hash_ids = [id_by_hash.setdefault(value, len(id_by_hash)) for value in values]
        except TypeError as error:
            raise DataTypeError(f"A function's result must be hashable, such as a tuple: {error}.") from None
        return np.array(hash_ids, np.int64).reshape(hashes.shape)
