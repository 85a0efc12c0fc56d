"""Hash families based on random projections: hyperplanes (SimHash) and p-stable distributions."""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import dataclass
from functools import partial
from typing import override

import numpy as np

import nearkin.theory as theory
from nearkin.errors import OptionError, RowError, RowTypeError
from nearkin.families.family import Family, Functions, compute_array_digest
from nearkin.kernels.common.hashing import mix_in_place
from nearkin.options import NormalForm, Shingling
from nearkin.records.columns import peek_first_row
from nearkin.records.dense_matrices import (
    check_dimensions,
    check_nonzero,
    compute_exact_dot_products,
    is_integral,
    to_finite_floats,
)
from nearkin.records.input_types import Matrix, Records
from nearkin.records.random import SeedLabel, draw_cauchy, draw_normal, draw_uint64, draw_uniform
from nearkin.records.set_hashes import project_sparse_vectors
from nearkin.records.sets import TokenSets
from nearkin.records.vector_batches import iterate_vector_batches, to_dense_matrix
from nearkin.records.weighted import WeightedBatch, iterate_weighted_batches
from nearkin.types import Array

SIMHASH_BITS = 64
CELL_INDEX_LIMIT = 2**52  # from here on, a float64 has no fractional bits


class LazyProjection:
    """A projection matrix with a row for each function, which is created when the first vector gives the dimensions.

    Args:
        create_matrix: Returns the matrix for a number of dimensions.
    """

    def __init__(self, create_matrix: Callable[[int], Array]) -> None:
        self._create_matrix = create_matrix
        self._matrices: list[Array] = []  # concurrent threads may each append one, but all use the first

    def project(self, vectors: Array) -> Array:
        """Return the dot product of each of `vectors` with each row of the matrix, exactly if both are integers."""
        if not self._matrices:
            self._matrices.append(self._create_matrix(vectors.shape[1]))
        directions = self._matrices[0]
        check_dimensions(vectors.shape[1], directions.shape[1])
        if is_integral(vectors) and is_integral(directions):
            return compute_exact_dot_products(vectors, directions)
        return to_finite_floats(vectors) @ to_finite_floats(directions).T


@dataclass(frozen=True)
class HyperplaneParameters:
    """The state of drawn or explicit `Hyperplanes` functions.

    Attributes:
        projection: The normal vectors, for dense records.
        salts: Generate the same normals from the tokens of a sparse record. None for explicit planes.
    """

    projection: LazyProjection
    salts: Array | None


@dataclass(frozen=True)
class Hyperplanes(Shingling, Family):
    """1 if a vector's dot product with a random normal is at least 0, else 0. Scores are cosines.

    Records are dense vectors, or sparse ones (SimHash): the rows of a sparse matrix, `{token: weight}`, texts, or sets
    of tokens. A plane's coordinates are hashed from the tokens, so a vector has the same hashes in either form.

    Args:
        shingle: How a text is tokenized: `"words:N"` or `"chars:N"`.
        normalize: The text normalization: `"standard"`, `"loose"` or `"none"`.

    Raises:
        OptionError: `shingle` or `normalize` is invalid.

    Examples:
        >>> Hyperplanes.explicit([[1, -1], [0, -1]]).hashes([[2, 2], [1, 3]]).tolist()
        [[1, 0], [0, 0]]
    """

    @classmethod
    def explicit(cls, normals: Matrix) -> Functions:
        """Create functions from given planes. If the normals and the records are integers, the signs are exact.

        Args:
            normals: A normal vector for each function.

        Returns:
            The functions, which accept only dense vectors.

        Raises:
            OptionError: A normal is zero, is not finite, or has the wrong dimensions.
        """
        try:
            matrix = to_dense_matrix(normals).copy()
            check_nonzero(to_finite_floats(matrix))
        except RowError as error:
            raise OptionError(f"Normal {error.row} {error.problem}") from None
        parameters = HyperplaneParameters(LazyProjection(partial(_get_explicit_normals, matrix)), None)
        return Functions(cls(), len(matrix), 0, f"Hyperplanes.explicit({compute_array_digest(matrix)})", parameters)

    @property
    @override
    def span(self) -> tuple[float, float]:
        return -1, 1

    @override
    def law(self, score: float) -> float:
        return theory.angular_collision(score)

    @override
    def parameters(self, count: int, seed: int) -> HyperplaneParameters:
        salts = draw_uint64(seed, SeedLabel.SPARSE_HYPERPLANES, count).astype(np.uint32)
        return HyperplaneParameters(LazyProjection(partial(_compute_hashed_normals, salts)), salts)

    @override
    def batches(self, records: Records) -> Iterator[Sized]:
        if hasattr(records, "tocsr"):
            return iterate_weighted_batches(records)
        first_row, records = peek_first_row(records)
        return iterate_weighted_batches(records) if _is_sparse_row(first_row) else iterate_vector_batches(records)

    @override
    def evaluate(self, parameters: HyperplaneParameters, batch: Array | WeightedBatch) -> Array:
        if not isinstance(batch, WeightedBatch):
            check_nonzero(batch)
            projections = parameters.projection.project(batch)
        elif parameters.salts is None:
            raise RowTypeError(0, "is sparse, but explicit planes take dense vectors.")
        else:
            projections = project_sparse_vectors(*batch.encode(self), parameters.salts)
        return (projections >= 0).astype(np.uint8)


@dataclass(frozen=True, kw_only=True)
class PStable(Family):
    """floor((a . v + b) / width) of a dense vector v, which may be negative. Scores are distances.

    Args:
        p: 2 for a Gaussian a and Euclidean distance, or 1 for a Cauchy a and Manhattan distance.
        width: The width of a cell, in the units of the distance.

    Raises:
        OptionError: `p` is not 1 or 2, or `width` is not positive and finite.

    Examples:
        >>> round(PStable(p=2, width=4).probability(1), 4)
        0.8005
    """

    p: int = 2
    width: float

    def __post_init__(self) -> None:
        if self.p not in (1, 2) or not isinstance(self.width, numbers.Real) or not 0 < self.width < math.inf:
            raise OptionError(
                f"PStable needs p of 1 or 2 and a positive width, not p={self.p!r} and width={self.width!r}."
            )

    @property
    @override
    def span(self) -> tuple[float, float]:
        return math.inf, 0

    @override
    def law(self, score: float) -> float:
        compute_probability = theory.gaussian_collision if self.p == 2 else theory.cauchy_collision
        return compute_probability(score, self.width)

    @override
    def parameters(self, count: int, seed: int) -> tuple[LazyProjection, Array]:
        projection = LazyProjection(partial(self._draw_directions, count, seed))
        offsets = draw_uniform(seed, SeedLabel.CELL_OFFSETS, count)  # in units of `width`
        return projection, offsets

    @override
    def batches(self, records: Records) -> Iterator[Array]:
        return iterate_vector_batches(records)

    @override
    def evaluate(self, parameters: tuple[LazyProjection, Array], batch: Array) -> Array:
        projection, offsets = parameters
        cells: Array = np.floor(projection.project(batch) / self.width + offsets)
        is_in_range = (abs(cells) < CELL_INDEX_LIMIT).all(axis=1)
        if not is_in_range.all():
            problem = f"is too large for cells of width {self.width}. Centre or scale the data."
            raise RowError(int(is_in_range.argmin()), problem)
        return cells.astype(np.int64)

    def _draw_directions(self, count: int, seed: int, dimensions: int) -> Array:
        """Draw a `count` by `dimensions` matrix from the p-stable distribution."""
        draw_matrix = draw_normal if self.p == 2 else draw_cauchy
        return draw_matrix(seed, SeedLabel.PROJECTIONS, count, dimensions)


def simhash(
    texts: Records,
    *,
    shingle: str = "words:5",
    normalize: NormalForm = "standard",
    seed: int = 0,
    threads: int | None = None,
) -> Array:
    """Compute 64 `Hyperplanes` bits from the shingle counts of each text. Similar texts differ in few bits.

    Args:
        texts: A collection of texts.
        shingle: How a text is tokenized: `"words:N"` or `"chars:N"`.
        normalize: The text normalization: `"standard"`, `"loose"` or `"none"`.
        seed: Selects the planes.
        threads: The thread count. By default `OMP_NUM_THREADS`, else every available core.

    Returns:
        A uint64 code for each text.

    Raises:
        OptionError: An option is invalid.
        RowError: A text is null or has no shingles.

    Examples:
        >>> codes = simhash(["to be or not to be", "To be, or not to be!"], shingle="words:2")
        >>> codes.dtype, int(codes[0] ^ codes[1]).bit_count()
        (dtype('uint64'), 0)
    """
    signs = Hyperplanes(shingle=shingle, normalize=normalize).draw(SIMHASH_BITS, seed).hashes(texts, threads)
    return np.packbits(signs, axis=1).view(">u8").ravel().astype(np.uint64)


def _is_sparse_row(row: object) -> bool:
    """Return whether `row` is None, a text, a chat, a mapping, a set or a list of strings, and not a dense vector."""
    if isinstance(row, list | tuple):
        return len(row) > 0 and isinstance(row[0], str | bytes | dict)
    return row is None or isinstance(row, str | bytes | Mapping | set | frozenset)


def _compute_hashed_normals(salts: Array, dimensions: int) -> Array:
    """Return the dense normal that each of `salts` defines, by projecting the `dimensions` sparse unit vectors."""
    column_tokens = np.arange(dimensions, dtype=np.uint64)
    mix_in_place(column_tokens)
    unit_vectors = TokenSets.from_sizes(column_tokens, np.ones(dimensions, np.int32))
    return project_sparse_vectors(unit_vectors, np.ones(dimensions), salts).T


def _get_explicit_normals(normals: Array, _: int) -> Array:
    """Return `normals` for any number of dimensions. Unlike a lambda, this can be pickled."""
    return normals
