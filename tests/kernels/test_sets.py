"""The kernels for token sets: 64-bit offsets and prefix entries."""

import mmap

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nearkin.backends.minhash.backend import MinHashPlan
from nearkin.backends.minhash.prefixes import JaccardPrefixOrder
from nearkin.backends.registry import get_backend
from nearkin.pipeline.plan import Plan
from nearkin.pipeline.verification import NO_LABELS
from nearkin.records.sets import TokenSets
from nearkin.runtime.local_engine import LocalEngine

ENTRY_KEY_SHIFT = 32
PROBE_ONLY_MASK = 1 << 31


def test_offsets_above_32_bits_do_not_overflow(tmp_path):
    large_offset = 2**32 + 5
    with (tmp_path / "sparse").open("w+b") as file:
        file.truncate(8 * (large_offset + 20))
        tokens = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint64)
    tokens[:10] = np.random.default_rng(0).integers(0, 2**64, 10, np.uint64)
    tokens[large_offset : large_offset + 10] = tokens[:10]
    sets = TokenSets(tokens, np.array([0, large_offset, large_offset]), np.array([10, 9, 10], np.int32))
    with LocalEngine(1) as engine:
        assert get_backend("minhash").collapse_duplicates(sets, NO_LABELS, engine).records.tolist() == [0, 1, 0]
        for method in ("tables", "prefixes"):
            plan = Plan(method=method, threshold=0.8, seed=0, tables=20, key_length=2, filter_bits=1)
            prefix_order = JaccardPrefixOrder.fit(sets, 0.8, 0) if method == "prefixes" else None
            physical_plan = MinHashPlan(plan, None, prefixes=prefix_order)
            _, scores = physical_plan.create_verifier(sets, NO_LABELS, engine).find_leaders()
            assert scores.tolist() == [1, 0.9, 1]


def test_the_sum_of_int32_set_sizes_does_not_overflow():
    sets = TokenSets.from_sizes(np.empty(0, np.uint64), np.full(5, 2**30, np.int32))
    assert sets.starts[-1] == 2**32


@given(st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=200, unique=True))
def test_the_probing_and_indexing_prefixes_hold_the_lowest_ranked_tokens(ranks):
    sets = TokenSets.from_sizes(np.array(ranks, np.uint64) << 8, np.array([len(ranks)], np.int32))
    entries = JaccardPrefixOrder(0.5, np.zeros(4, np.uint8)).compute_entries(sets)
    probing_prefix = entries >> ENTRY_KEY_SHIFT
    indexing_prefix = probing_prefix[entries & PROBE_ONLY_MASK == 0]
    assert sorted(probing_prefix.tolist()) == sorted(ranks)[: len(ranks) // 2 + 1]
    assert sorted(indexing_prefix.tolist()) == sorted(ranks)[: len(ranks) // 3 + 1]
