"""Hash families that are fitted to data. They have no collision law, so their recall can only be measured."""

import warnings
from collections.abc import Callable, Iterator, Sized
from typing import Any, override

import numpy as np

from nearkin.errors import OptionError, RowError
from nearkin.families.autoencoder import Encoder, train_encoders
from nearkin.families.family import Family, compute_array_digest
from nearkin.options import check_count
from nearkin.records.dense_matrices import check_dimensions, to_finite_floats
from nearkin.records.input_types import Matrix, Records
from nearkin.records.random import SeedLabel, draw_uint64
from nearkin.records.vector_batches import iterate_vector_batches, to_dense_matrix
from nearkin.types import Array

MAX_TRAINING_ROWS = 1 << 16
ROWS_PER_CENTROID = 32
LLOYD_ITERATIONS = 8
MAX_CODE_BITS = 63


class KMeans(Family):
    """The nearest centroid of a dense vector. Each function fits its own codebook, so use one per table: `k=1`.

    Args:
        data: The training vectors. A large collection is sampled.
        centroids: The number of centroids in each codebook.

    Raises:
        OptionError: `centroids` is not a positive integer, or `data` has fewer rows.
        RowError: A training vector is not finite, or has the wrong dimensions.

    Examples:
        >>> points = [[0, 0], [0, 1], [9, 9], [9, 8]]
        >>> KMeans(points, centroids=2).measured_recall([[1, 1], [1, 1]], [[0, 2], [8, 8]])
        0.5
    """

    def __init__(self, data: Matrix, centroids: int = 256) -> None:
        check_count("centroids", centroids)
        self.centroids = centroids
        self._training_vectors = _sample_training_vectors(data, max(MAX_TRAINING_ROWS, centroids))
        row_count = len(self._training_vectors)
        if row_count < centroids:
            raise OptionError(f"{centroids:,} centroids need as many rows of data, not {row_count:,}.")
        self._name = f"KMeans({compute_array_digest(self._training_vectors)}, centroids={centroids})"

    def __repr__(self) -> str:
        return self._name

    @override
    def parameters(self, count: int, seed: int) -> Array:
        from scipy.cluster.vq import kmeans2

        codebooks = []
        for function_index in range(count):
            order = _draw_permutation(len(self._training_vectors), seed, f"{SeedLabel.CODEBOOK} {function_index}")
            sample = self._training_vectors[order[: ROWS_PER_CENTROID * self.centroids]]
            initial_centroids = sample[: self.centroids]
            # SciPy warns about an empty cluster, which keeps its centroid.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                codebook, _ = kmeans2(sample, initial_centroids, LLOYD_ITERATIONS, minit="matrix", check_finite=False)
            codebooks.append(codebook)
        return np.array(codebooks)

    @override
    def batches(self, records: Records) -> Iterator[Array]:
        return iterate_vector_batches(records)

    @override
    def evaluate(self, parameters: Array, batch: Array) -> Array:
        from scipy.cluster.vq import vq

        check_dimensions(batch.shape[1], self._training_vectors.shape[1])
        vectors = to_finite_floats(batch)
        return np.column_stack([vq(vectors, codebook, check_finite=False)[0] for codebook in parameters])


class Learned(Family):
    """Semantic hashing: a code of `bits` bits, as an integer. Use one code per table: `k=1`.

    Args:
        data: Dense vectors, on which each function trains a small autoencoder.
        bits: The length of a code, at most 63.
        encoder: Used in place of `data`. It maps a list of records to a row of numbers for each. A positive number is a
            1, and function j takes the j-th group of `bits` numbers.

    Raises:
        OptionError: Both or neither of `data` and `encoder` are given, `data` is empty, or `bits` is out of range.
        RowError: A training vector is not finite, or has the wrong dimensions.

    Examples:
        >>> family = Learned(encoder=lambda words: [[len(word) > 3, "a" in word] for word in words], bits=2)
        >>> family.draw(1).hashes(["cat", "bird", "llama"]).tolist()
        [[2], [1], [3]]
    """

    def __init__(
        self, data: Matrix | None = None, bits: int = 12, *, encoder: Callable[[list[Any]], Matrix] | None = None
    ) -> None:
        check_count("bits", bits)
        if (data is None) == (encoder is None) or bits > MAX_CODE_BITS:
            raise OptionError(f"Learned takes data or an encoder, but not both, and at most {MAX_CODE_BITS} bits.")
        self.bits = bits
        self._encoder = encoder
        self._training_vectors = _sample_training_vectors(data, MAX_TRAINING_ROWS) if encoder is None else np.empty(0)
        source = compute_array_digest(self._training_vectors) if encoder is None else repr(encoder)
        self._name = f"Learned({source}, bits={bits})"

    def __repr__(self) -> str:
        return self._name

    @override
    def parameters(self, count: int, seed: int) -> tuple[int, Encoder]:
        return count, self._encoder or train_encoders(self._training_vectors, self.bits, count, seed)

    @override
    def batches(self, records: Records) -> Iterator[Sized]:
        return iterate_vector_batches(records) if self._encoder is None else super().batches(records)

    @override
    def evaluate(self, parameters: tuple[int, Encoder], batch: Any) -> Array:
        count, encoder = parameters
        outputs = to_finite_floats(to_dense_matrix(encoder(batch)))
        if len(outputs) != len(batch) or outputs.shape[1] < count * self.bits:
            raise OptionError(
                f"The encoder gave {outputs.shape} for {len(batch)} records. "
                f"{count} codes of {self.bits} bits need a row of {count * self.bits} numbers for each."
            )
        code_bits = (outputs[:, : count * self.bits] > 0).reshape(-1, count, self.bits)
        codes: Array = code_bits @ (1 << np.arange(self.bits))
        return codes


def _draw_permutation(size: int, seed: int, seed_label: str) -> Array:
    """Draw a uniformly random permutation of the integers below `size`."""
    return np.argsort(draw_uint64(seed, seed_label, size))


def _sample_training_vectors(data: Any, max_row_count: int) -> Array:
    """Return a deterministic sample of up to `max_row_count` vectors of `data`, in input order, as finite float64."""
    matrix = to_dense_matrix(data)
    if not matrix.size:
        raise OptionError("There is no data to fit to.")
    row_indices = np.sort(_draw_permutation(len(matrix), 0, "training")[:max_row_count])
    try:
        return to_finite_floats(matrix[row_indices])
    except RowError as error:
        raise RowError(int(row_indices[error.row]), error.problem) from None
