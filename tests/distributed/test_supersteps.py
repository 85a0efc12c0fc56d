"""The supersteps on an in-memory exchange, with tiles, ranges and pair budgets small enough to take every code path."""

import pickle
from collections import Counter, defaultdict
from functools import partial

import geometry
import numpy as np
import pyarrow as pa
import pytest
from samples import make_near_duplicates

import nearkin as nk
from nearkin.distributed import selection, supersteps, tiling
from nearkin.distributed.exchange import (
    Edges,
    LeaderAssignments,
    LookupRequests,
    PartitionInput,
    RangePartitioner,
    RowValues,
    partition_message,
    take_message_rows,
)
from nearkin.distributed.matching import CandidatePairs, Matcher, encode_values
from nearkin.kernels.common.verification import ASSIGN_LEADERS, UNION_COMPONENTS

PARTITION_COUNT = 5
HASH_BATCH_COUNT = 3
REFERENCE_COUNT = 60


class InMemoryShuffleOutput:
    """A `ShuffleOutput` that holds a list of (partition id, message). Each message is pickled, as on a cluster."""

    def __init__(self, blocks):
        self.blocks = [(partition_id, pickle.loads(pickle.dumps(message))) for partition_id, message in blocks]

    def select_types(self, *message_types):
        return InMemoryShuffleOutput(
            (partition_id, message) for partition_id, message in self.blocks if type(message) in message_types
        )

    def count_rows(self, message_type):
        row_counts = np.zeros(PARTITION_COUNT, np.int64)
        for partition_id, message in self.blocks:
            if type(message) is message_type:
                row_counts[partition_id] += len(message[0])
        return row_counts

    def read_rows(self, message_type):
        """Return the rows of `message_type` in all partitions, as tuples."""
        messages = [message for _, message in self.blocks]
        return list(zip(*PartitionInput(0, messages).read(message_type), strict=True))


class InMemoryExchange:
    """An `Exchange` that runs tasks in this process, and counts the supersteps and the candidate pairs."""

    def __init__(self, values, reference_count=None, **keywords):
        options = nk.Options(**keywords).resolve_defaults()
        encode = partial(encode_values, options)
        self.values = values
        self.partitioner = RangePartitioner(len(values), PARTITION_COUNT)
        self.superstep_count = 0
        self.candidate_count = 0
        self.matcher = Matcher.from_records(encode(values), reference_count, options, encode, self.partitioner)

    def run_superstep(self, task, *inputs, partition_map=None):
        messages_by_partition = defaultdict(list)
        for partition_id, message in reversed(list_blocks(inputs)):
            destination = partition_id if partition_map is None else partition_map[partition_id]
            messages_by_partition[destination].append(message)
        blocks = []
        for partition_id, messages in messages_by_partition.items():
            blocks.extend(task(PartitionInput(partition_id, messages)))
        output = InMemoryShuffleOutput(blocks)
        self.superstep_count += 1
        self.candidate_count += output.count_rows(CandidatePairs).sum()
        return output

    def hash_records(self, hash_batch, emit_blocks):
        shuffled_rows = np.random.default_rng(0).permutation(len(self.values))
        blocks = []
        for rows in np.array_split(shuffled_rows, HASH_BATCH_COUNT):
            hashed_records = hash_batch(self.values.take(rows))._replace(row=rows)
            blocks.extend(emit_blocks(hashed_records))
        return InMemoryShuffleOutput(blocks)

    def fetch_values(self, requests):
        messages = [message for _, message in requests.blocks]
        rows, partition_ids = PartitionInput(0, messages).read(LookupRequests)
        return InMemoryShuffleOutput(partition_message(partition_ids, RowValues(rows, self.values.take(rows))))

    def find_pairs(self, max_pairs=10**8):
        """Return the sorted, distinct matches as (earlier row, later row, score)."""
        pairs = set()
        for output in supersteps.find_all_edges(self, self.matcher, max_pairs):
            pairs.update((neighbor, row, score) for row, neighbor, score in output.read_rows(Edges))
        return sorted(pairs)

    def assign_leaders(self, rule):
        """Return the sorted (row, leader, score) tuples under `rule`."""
        return sorted(supersteps.assign_leaders(self, self.matcher, rule).read_rows(LeaderAssignments))


class RetryingExchange(InMemoryExchange):
    """Runs each task twice, with its input blocks and their rows shuffled. Each output partition is from either run."""

    def __init__(self, values, reference_count=None, **keywords):
        super().__init__(values, reference_count, **keywords)
        self.rng = np.random.default_rng(0)

    def run_superstep(self, task, *inputs, partition_map=None):
        attempts = []
        for _ in range(2):
            shuffled_input = self.shuffle_blocks(list_blocks(inputs))
            attempts.append(super().run_superstep(task, shuffled_input, partition_map=partition_map))
        assert build_row_multiset(attempts[0]) == build_row_multiset(attempts[1])
        chosen_attempts = self.rng.integers(len(attempts), size=PARTITION_COUNT)
        mixed_blocks = []
        for attempt_index, attempt in enumerate(attempts):
            for partition_id, message in attempt.blocks:
                if chosen_attempts[partition_id] == attempt_index:
                    mixed_blocks.append((partition_id, message))
        return InMemoryShuffleOutput(mixed_blocks)

    def shuffle_blocks(self, blocks):
        """Return `blocks` in random order, with the rows of each in random order."""
        shuffled_blocks = []
        for block_index in self.rng.permutation(len(blocks)):
            partition_id, message = blocks[block_index]
            row_order = self.rng.permutation(len(message[0]))
            shuffled_blocks.append((partition_id, take_message_rows(message, row_order)))
        return InMemoryShuffleOutput(shuffled_blocks)


def list_blocks(outputs):
    return [block for output in outputs for block in output.blocks]


def build_row_multiset(output):
    """Return the multiset of (partition id, message type, row) in a superstep's output."""
    multiset = Counter()
    for partition_id, message in output.blocks:
        for row in zip(*(column.tolist() for column in message), strict=True):
            multiset[partition_id, type(message), row] += 1
    return multiset


def drop_scores(assignments):
    return [(row, leader) for row, leader, _ in assignments]


@pytest.fixture(autouse=True)
def reduce_size_limits(monkeypatch):
    monkeypatch.setattr(tiling, "MAX_TILE_ROWS", 23)
    monkeypatch.setattr(tiling, "SINGLE_PASS_PAIRS", 0)
    monkeypatch.setattr(selection, "EDGES_PER_RANGE", 20)
    monkeypatch.setattr(supersteps, "INITIAL_PAIR_BUDGET", 8)


def assert_local_results(values, exchange_class=InMemoryExchange, **options):
    """Assert that the supersteps give the local engine's results, on one collection and on two."""
    assert_one_collection_results(values, exchange_class, **options)
    assert_two_collection_results(values, exchange_class, **options)


def assert_one_collection_results(values, exchange_class, **options):
    exchange = exchange_class(values, **options)
    pairs = nk.join(values, **options)
    expected_pairs = list(zip(*pairs.columns.values(), strict=True))
    assert expected_pairs != []
    assert exchange.matcher.physical_plan.plan == pairs.plan
    assert exchange.find_pairs() == expected_pairs

    result = nk.dedup(values, **options)
    assert exchange.assign_leaders(ASSIGN_LEADERS) == list(zip(*result.columns.values(), strict=True))

    clusters = nk.cluster(values, linkage="single", **options)
    roots = clusters.leaders[clusters.labels]
    expected_roots = [(row, root) for row, root in enumerate(roots) if row != root]
    assert drop_scores(exchange.assign_leaders(UNION_COMPONENTS)) == expected_roots


def assert_two_collection_results(values, exchange_class, **options):
    exchange = exchange_class(values, REFERENCE_COUNT, **options)
    references = values[:REFERENCE_COUNT]
    queries = values[REFERENCE_COUNT:]
    pairs = nk.join(queries, references, **options)
    assert exchange.find_pairs() == sorted(zip(pairs.right, pairs.left + REFERENCE_COUNT, pairs.score, strict=True))

    result = nk.dedup(queries, against=references, **options)
    expected_assignments = list(zip(result.removed + REFERENCE_COUNT, result.kept_by, result.score, strict=True))
    assert exchange.assign_leaders(ASSIGN_LEADERS) == expected_assignments


def make_distinct_sets(max_row_count, seed):
    token_lists = make_near_duplicates(max_row_count, seed, families=4)
    lists_by_set = {frozenset(tokens): tokens for tokens in token_lists}
    return pa.array(list(lists_by_set.values()))


def sample_distinct_vectors(points, row_count):
    shuffled_points = np.random.default_rng(0).permutation(np.unique(points, axis=0))
    return pa.array(shuffled_points[:row_count].tolist())


@pytest.mark.usefixtures("force_set_method")
@pytest.mark.parametrize("seed", range(2))
def test_sets_give_the_local_results_under_each_method(seed):
    assert_local_results(make_distinct_sets(200, seed), threshold=0.7)


@pytest.mark.parametrize("seed", range(4))
def test_low_recall_tables_have_the_local_false_negatives(seed):
    assert_local_results(make_distinct_sets(300, seed), tables=3, key_length=5, seed=seed)


@pytest.mark.usefixtures("force_set_method")
def test_task_output_on_sets_is_independent_of_block_order():
    assert_local_results(make_distinct_sets(90, seed=0), RetryingExchange, threshold=0.7)


@pytest.mark.usefixtures("force_vector_method")
def test_task_output_on_vectors_is_independent_of_block_order():
    points, threshold = geometry.make_clustered_points("cosine", 180, 40)
    assert_local_results(sample_distinct_vectors(points, 90), RetryingExchange, measure="cosine", threshold=threshold)


@pytest.mark.usefixtures("force_vector_method")
@pytest.mark.parametrize("measure", ["cosine", "euclidean", "manhattan", "hamming"])
def test_vectors_give_the_local_results_under_each_method(measure):
    points, threshold = geometry.make_clustered_points(measure, 260, 40)
    if measure == "hamming":
        threshold += 1
    assert_local_results(sample_distinct_vectors(points, 130), measure=measure, threshold=threshold)


@pytest.mark.parametrize("rule", [ASSIGN_LEADERS, UNION_COMPONENTS])
def test_a_chain_takes_supersteps_per_range_and_not_per_row(rule, monkeypatch):
    row_count = 2000
    monkeypatch.setattr(tiling, "SINGLE_PASS_PAIRS", 10**9)
    chain = [list(range(start, start + 10)) for start in range(row_count)]
    exchange = InMemoryExchange(pa.array(chain), recall=1)
    if rule == ASSIGN_LEADERS:
        expected = [(row, row - 1) for row in range(1, row_count, 2)]
    else:
        expected = [(row, 0) for row in range(1, row_count)]
    assert drop_scores(exchange.assign_leaders(rule)) == expected
    assert exchange.superstep_count < 20


@pytest.mark.parametrize("rule", [ASSIGN_LEADERS, UNION_COMPONENTS])
def test_the_candidate_count_is_linear_in_a_cluster_of_near_duplicates(rule, monkeypatch):
    row_count = 5000
    max_candidates_per_row = 20
    max_pairs = 10**6
    monkeypatch.setattr(tiling, "MAX_TILE_ROWS", 512)
    near_duplicates = [[*range(50), 50 + row] for row in range(row_count)]
    exchange = InMemoryExchange(pa.array(near_duplicates), tables=10, key_length=5)
    assert drop_scores(exchange.assign_leaders(rule)) == [(row, 0) for row in range(1, row_count)]
    assert exchange.candidate_count < max_candidates_per_row * row_count
    with pytest.raises(nk.TooManyPairsError):
        exchange.find_pairs(max_pairs=max_pairs)
    assert exchange.candidate_count < max_pairs
