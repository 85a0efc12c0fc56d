"""Parity sketches of sets: a filter with no false negatives."""

import numpy as np

from nearkin.backends.minhash.prefixes import compute_filter_slack
from nearkin.kernels.common.sets import copy_records
from nearkin.kernels.jit.intrinsics import TILE_LANES
from nearkin.kernels.minhash.parity_sketches import (
    ParitySketches,
    allocate_blocks,
    complete_blocks,
    compute_sketch_density,
    fill_blocks,
    locate_widest_sketches,
)
from nearkin.pipeline.prefilter import Prefilter
from nearkin.records.ragged_array import compute_starts
from nearkin.records.sets import TokenSets
from nearkin.runtime.aligned_arrays import allocate_aligned
from nearkin.runtime.engine import Engine
from nearkin.types import Array

MAX_PREFILTER_CANDIDATES = 4  # for each row. A pair of sets is listed again in each table where it collides.


def compute_parity_sketches(sets: TokenSets, threshold: float, bits_per_token: float, engine: Engine) -> ParitySketches:
    """Return the filter of `sets` at `threshold`. If `bits_per_token` is 0, it compares only their sizes."""
    sketches = _allocate_sketches(sets.sizes, compute_sketch_density(bits_per_token), compute_filter_slack(threshold))

    def fill_chunk(chunk: slice) -> None:
        fill_blocks(sets.tokens, sets.starts, chunk.start, chunk.stop, sketches)

    if sketches.density:
        engine.run(fill_chunk, sets.split_chunks())
    return sketches


def unpack_sketches(widest_words: Array, sizes: Array, prototype: ParitySketches) -> ParitySketches:
    """Rebuild the sketches of sets from only the widest sketch of each.

    Args:
        widest_words: The widest sketch of each set, concatenated.
        sizes: The size of each set.
        prototype: Supplies the density and the slack.

    Returns:
        The sketches at every width.
    """
    sketches = _allocate_sketches(sizes, prototype.density, prototype.slack)
    target_starts, widths = locate_widest_sketches(sketches)
    copy_records(widest_words, compute_starts(widths), widths, target_starts, sketches.words)
    complete_blocks(sketches)
    return sketches


def create_prefilter(sketches: ParitySketches) -> Prefilter:
    """Return the prefilter of large buckets by `sketches`."""
    return Prefilter(
        sketches=sketches,
        min_bucket_size=TILE_LANES,
        max_candidates=MAX_PREFILTER_CANDIDATES,
        # A set's column in a tile is smaller than its block of sketches.
        count_tile_words=lambda member_count: 2 * len(sketches.words),
    )


def _allocate_sketches(sizes: Array, density: int, slack: int) -> ParitySketches:
    """Return sketches for sets of `sizes`, with their headers filled and their words uninitialized."""
    headers = np.empty(len(sizes), np.int64)
    word_count = allocate_blocks(sizes, density, headers)
    return ParitySketches(headers, allocate_aligned(word_count), density, slack)
