"""Encoding batches of texts, sets or weighted tokens as sorted token vectors."""

from collections.abc import Iterator
from typing import Any, override

import numpy as np

from nearkin.errors import RowTypeError
from nearkin.options import Options, Shingling, parse_shingle
from nearkin.pipeline.encode import EncodedRecords, TokenEncoder
from nearkin.records.arrow import is_string, to_arrow
from nearkin.records.frequencies import DocumentFrequencies
from nearkin.records.set_batches import encode_batch
from nearkin.records.token_vectors import SortedTokenVectors
from nearkin.records.weighted import WeightedBatch, iterate_weighted_batches
from nearkin.runtime.engine import Engine
from nearkin.runtime.threads import enumerate_batches
from nearkin.types import Array


class TokenVectorEncoder(TokenEncoder):
    """Encodes rows as `SortedTokenVectors`. For cosine, token counts are converted to TF-IDF weights.

    Attributes:
        frequencies: The source of the IDF weights. If None, `finalize` computes it from all the encoded rows.
    """

    def __init__(self, options: Options, engine: Engine, *, with_lengths: bool = False) -> None:
        super().__init__(options, engine, with_lengths=with_lengths)
        self.frequencies: DocumentFrequencies | None = None
        self._metric = options.metric
        # Whether the weights are token counts, as opposed to given in the rows. None until a row is seen.
        self._has_count_weights: bool | None = None

    @property
    @override
    def idf_frequencies(self) -> DocumentFrequencies | None:
        return self.frequencies if self._has_count_weights else None

    @override
    def finalize(self) -> EncodedRecords:
        encoded = super().finalize()
        vectors = SortedTokenVectors(*encoded.records.arrays, self._metric.name)
        if self._metric.is_angular and self._has_count_weights:
            chunks = [vectors[row_slice] for row_slice in vectors.split_chunks()]
            self._engine.start_progress("Computing TF-IDF", None)
            if not self.frequencies:
                self.frequencies = DocumentFrequencies.from_batches(self._engine.map(lambda chunk: chunk, chunks))
            self._engine.run(self.frequencies.apply_idf, chunks)
        return encoded._replace(records=vectors)

    @override
    def _iterate_batches(self, data: object) -> Iterator[WeightedBatch]:
        if not self._metric.accepts_weights:
            yield from map(WeightedBatch, super()._iterate_batches(data))
            return
        for first_row, batch in enumerate_batches(iterate_weighted_batches(data, self.type_checker)):
            if batch.rows.null_count < len(batch):
                has_count_weights = batch.weights is None
                if self._metric.is_angular and self._has_count_weights not in (None, has_count_weights):
                    raise RowTypeError(
                        first_row, "mixes weighted tokens with unweighted ones, which get TF-IDF weights."
                    )
                self._has_count_weights = has_count_weights
            yield batch

    @override
    def _encode_batch(self, batch: Any, *, is_first: bool) -> EncodedRecords:
        if self._metric.accepts_weights:
            token_sets, weights, word_counts = batch.merge_duplicate_tokens(self._shingling)
        else:
            token_sets, word_counts = encode_batch(batch.rows, self._shingling)
            weights = np.empty(0)
        encoded = self._attach_row_statistics(batch.rows, token_sets, word_counts)
        encoded = encoded._replace(records=SortedTokenVectors.from_sets(token_sets, weights, self._metric.name))
        if not self._metric.is_asymmetric or not is_string(batch.rows.type):
            return encoded
        return encoded._replace(short_rows=self._find_short_rows(batch, token_sets.sizes))

    def _find_short_rows(self, batch: WeightedBatch, token_counts: Array) -> Array:
        """Return the indices of the texts in `batch` that are shorter than one shingle, and so have a single token."""
        row_indices = np.flatnonzero(token_counts == 1)
        if not len(row_indices):
            return row_indices
        unit, shingle_length = parse_shingle(self._shingling.shingle)
        unigram_shingling = Shingling(shingle=f"{unit}:1", normalize=self._shingling.normalize)
        unigrams, _ = encode_batch(batch.rows.take(to_arrow(row_indices)), unigram_shingling, distinct=False)
        short_rows: Array = row_indices[unigrams.sizes < shingle_length]
        return short_rows
