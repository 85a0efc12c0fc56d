"""The plan of a job on vectors or codes, and its recall."""

from dataclasses import dataclass
from typing import Literal, override

from nearkin.backends.vector.distances import get_distance_conversion
from nearkin.backends.vector.flip_probabilities import (
    compute_binomial_pmf,
    compute_cell_flip_probability,
    compute_hyperplane_flip_probability,
)
from nearkin.backends.vector.masks import compute_miss_probabilities
from nearkin.pipeline.plan import Plan

Family = Literal["hyperplanes", "p-stable", "bits", "blocks"]


@dataclass(frozen=True, kw_only=True, repr=False)
class VectorPlan(Plan):
    """The plan of a job on vectors or codes. Pairs are filtered by their sketches, and keys are subsets of sketch bits.

    Attributes:
        family: The hash family. A bit is a side of one of the "hyperplanes", the parity of a "p-stable" cell, or one
            of a code's "bits". With "blocks", keys are whole blocks of a code and the search is exact. None means an
            exact search without sketches.
        width: The width of a p-stable cell.
        filter_bits: The number of bits in a sketch, or 0 if there is none.
        cut: The maximum Hamming distance between two sketches that passes the filter.
        blocks: The number of blocks into which a code is partitioned.
    """

    family: Family | None = None
    width: float = 0
    cut: int = 0
    blocks: int = 0

    @property
    @override
    def is_exact(self) -> bool:
        return self.family in (None, "blocks")

    def compute_flip_probability(self, score: float) -> float:
        """Return the probability that a sketch bit differs between two vectors with `score`."""
        if self.family == "hyperplanes":
            return float(compute_hyperplane_flip_probability(score))
        distance = get_distance_conversion(self.metric).to_distance(score)
        return float(compute_cell_flip_probability(self.metric, distance / self.width))

    @override
    def recall_at(self, similarity: float) -> float:
        return float(self.compute_recall_by_table_count(similarity)[-1])

    def compute_recall_by_table_count(self, score: float) -> list[float]:
        """Return the recall at `score` with 0 to `tables` sampled tables, or a single value if there are none."""
        if self.family is None:
            return [1.0]
        bit_count = int(self.filter_bits)
        # The Hamming distances that pass the filter, and the probability of each.
        if self.metric.accepts_codes:
            distance = min(int(score), self.cut)
            hamming_distances = range(distance, distance + 1)
            probabilities = [float(score <= self.cut)]
        else:
            hamming_distances = range(self.cut + 1)
            probabilities = compute_binomial_pmf(bit_count, self.compute_flip_probability(score), self.cut).tolist()
        if self.method != "tables" or self.family == "blocks":
            return [min(sum(probabilities), 1.0)]
        miss_probabilities = compute_miss_probabilities(bit_count, self.tables, self.key_length, hamming_distances)
        recalls: list[float] = ((1 - miss_probabilities) @ probabilities).clip(0, 1).tolist()
        return recalls

    @override
    def __str__(self) -> str:
        threshold = f"{self.measure} {self.threshold:g}"
        if self.family == "blocks":
            return f"exact search by {self.tables} tables of about {self.key_length} bits at {threshold}"
        if self.family is None:
            return f"exact search by {'rare columns' if self.method == 'prefixes' else 'a scan'} at {threshold}"
        method_phrases = {"tables": f"{self.tables} tables on {self.key_length} of", "prefixes": "rare columns and"}
        method = method_phrases.get(self.method, "a scan of")
        family = f"p-stable cells of width {self.width:.3g}" if self.family == "p-stable" else self.family
        return f"{method} {self.filter_bits:.0f} {family}, recall {self.recall:.4f} at {threshold}"
