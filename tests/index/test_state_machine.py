"""Stateful test: any sequence of calls on an Index agrees with a dict of id to record."""

import shutil
import tempfile

import oracle
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import nearkin as nk

THRESHOLD = 0.75
MAX_ID_NUMBER = 25
UNKNOWN_ID_NUMBER = 99

records = st.frozensets(st.integers(0, 7), max_size=6)
numbers = st.integers(0, MAX_ID_NUMBER)


def rank_rows(rows, query, threshold):
    """Return the (id, score) matches of `query`, by descending score and then in insertion order."""
    pairs = oracle.find_pairs([query], list(rows.values()), threshold=threshold)
    return [(list(rows)[row], score) for _, row, score in sorted(pairs, key=lambda pair: -pair[2])]


class IndexStateMachine(RuleBasedStateMachine):
    """At these recalls false negatives are negligible, so the index must agree exactly with the oracle."""

    @initialize(recall=st.sampled_from([1, 1 - 1e-12]), make_id=st.sampled_from([int, "é{}".format]))
    def create_index(self, recall, make_id):
        self.directory = tempfile.mkdtemp()
        self.make_id = make_id
        nk.Index(threshold=THRESHOLD, recall=recall).save(self.directory)
        self.index = nk.Index.open(self.directory, writable=True)
        self.reader = nk.Index.open(self.directory)
        self.rows = {}
        self.committed_rows = {}
        self.reader_rows = {}

    def teardown(self):
        self.index.close()
        shutil.rmtree(self.directory)

    def assign_ids(self, batch):
        return {self.make_id(number): record for number, record in batch.items()}

    @rule(batch=st.dictionaries(numbers, records, max_size=4))
    def add(self, batch):
        batch = self.assign_ids(batch)
        if batch.keys() & self.rows.keys():
            with pytest.raises(nk.DataError, match="already has the id"):
                self.index.add(batch.values(), list(batch))
        else:
            self.index.add(batch.values(), list(batch))
            self.rows |= batch

    @rule(batch=st.dictionaries(numbers, records, max_size=5))
    def add_new_twice(self, batch):
        batch = {row_id: record for row_id, record in self.assign_ids(batch).items() if row_id not in self.rows}
        expected_removals = []
        for row, (row_id, record) in enumerate(batch.items()):
            if matches := oracle.find_pairs([record], list(self.rows.values()), threshold=THRESHOLD):
                _, kept_index, score = matches[0]
                expected_removals.append((row, list(self.rows)[kept_index], score))
            else:
                self.rows[row_id] = record
        for _ in range(2):
            result = self.index.add_new(batch.values(), list(batch))
            assert list(zip(result.removed, result.kept_by, result.score, strict=True)) == expected_removals

    @rule(data=st.data())
    def remove(self, data):
        row_ids = data.draw(st.lists(st.sampled_from([*self.rows, self.make_id(UNKNOWN_ID_NUMBER)]), max_size=3))
        if self.make_id(UNKNOWN_ID_NUMBER) in row_ids:
            with pytest.raises(KeyError):
                self.index.remove(row_ids)
        else:
            self.index.remove(row_ids)
            self.rows = {row_id: record for row_id, record in self.rows.items() if row_id not in row_ids}

    @rule(query=records, threshold=st.sampled_from([None, 0.1, 0.5, 1]))
    def query(self, query, threshold):
        for index, rows in ((self.index, self.rows), (self.reader, self.reader_rows)):
            hits = index.query(query, threshold=threshold)
            assert list(zip(hits.ids, hits.scores, strict=True)) == rank_rows(rows, query, threshold or THRESHOLD)

    @rule(query=records, k=st.integers(1, 6))
    def search(self, query, k):
        expected = dict(rank_rows(self.rows, query, 1e-9))
        expected |= {row_id: 0 for row_id in self.rows if row_id not in expected}
        scores, ids = self.index.search([query], k)
        assert list(zip(ids[0], scores[0], strict=True)) == list(expected.items())[:k]

    @rule(method_name=st.sampled_from(["commit", "compact"]))
    def commit(self, method_name):
        getattr(self.index, method_name)()
        self.committed_rows = dict(self.rows)

    @rule()
    def reopen(self):
        self.index.close()
        self.index = nk.Index.open(self.directory, writable=True)
        self.rows = dict(self.committed_rows)
        self.index.check()

    @rule()
    def refresh(self):
        self.reader.refresh()
        self.reader_rows = dict(self.committed_rows)

    @invariant()
    def check_ids(self):
        assert len(self.index) == len(self.rows)
        assert {
            row_id for row_id in map(self.make_id, range(MAX_ID_NUMBER + 1)) if row_id in self.index
        } == self.rows.keys()


TestIndexStateMachine = IndexStateMachine.TestCase
TestIndexStateMachine.settings = settings(max_examples=40, stateful_step_count=50)
