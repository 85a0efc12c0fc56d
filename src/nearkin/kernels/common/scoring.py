"""Helpers shared by the scorers of vectors and of weighted tokens."""

import math

from nearkin.kernels.jit.decorators import helper
from nearkin.kernels.jit.intrinsics import prefetch
from nearkin.types import Array, Scalar

CACHE_LINE_WORDS = 8


@helper
def compute_cosine(dot_product: Scalar, squared_norm: Scalar, other_squared_norm: Scalar) -> Scalar:
    """Return the cosine similarity for `dot_product` and the two squared norms, clamped to [-1, 1]."""
    # With one square root of the product, a record scores exactly 1 against itself.
    return min(max(dot_product / math.sqrt(squared_norm * other_squared_norm), -1.0), 1.0)


@helper
def prefetch_words(words: Array, start: Scalar, word_count: Scalar) -> None:
    """Prefetch the cache lines of `word_count` words from index `start`."""
    for offset in range(0, word_count, CACHE_LINE_WORDS):
        prefetch(words, start + offset)
