"""Estimating token frequencies from a sample, to order tokens for prefix filtering."""

import numpy as np

from nearkin.kernels.minhash.prefixes import fill_frequency_ranks
from nearkin.records.ragged_array import RecordSource
from nearkin.records.random import SeedLabel, sample_rows
from nearkin.records.sets import TokenSets
from nearkin.types import Array

TOKEN_SAMPLE_SIZE = 1 << 21  # tokens. One that a sample of this size lacks is rare enough for a prefix.


def sample_for_token_counts[Records](records: RecordSource[Records], word_count: int, seed: int) -> Records:
    """Return a random sample of `records` that has about `word_count` 64-bit words in all."""
    sample_size = max(1, word_count * len(records) // max(records.total_words, 1))
    return records.take_rows(sample_rows(len(records), sample_size, seed, SeedLabel.TOKEN_COUNTS))


def compute_frequency_ranks(sample: TokenSets) -> Array:
    """Return the log-scale frequency of tokens in `sample`, as a table of bytes indexed by a token's top bits."""
    token_count = min(int(sample.sizes.sum()), TOKEN_SAMPLE_SIZE - 1)
    counter_count = 2 << token_count.bit_length()
    frequency_ranks = np.empty(counter_count, np.uint8)
    fill_frequency_ranks(*sample.arrays, np.zeros(counter_count, np.uint32), frequency_ranks)
    return frequency_ranks
