"""Blocked matrix products: random projections, and the approximate sums that select an exact search's candidates.

BLAS is not used, for two reasons. Here a projection depends on neither the row's index nor the thread count, so equal
rows get equal sketches. And a search multiplies 16-bit integers, of which a register holds twice as many as floats.

A *panel* holds PANEL_LANES columns, dimension by dimension. The *sum* of a row and a column is their dot product under
the L2 norm, and their negated distance under L1.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float32, uint64

from nearkin.kernels.jit.decorators import helper, kernel, subroutine
from nearkin.kernels.jit.float_intrinsics import (
    BLOCK_ROWS,
    FLOAT64,
    PANEL_LANES,
    compute_block_int16_products,
    compute_block_l1_distances,
    compute_block_products,
    sum_absolute_values,
    sum_products,
)
from nearkin.kernels.vector.scoring import ANGULAR_CODES, L1_CODES, VectorScorer, load_vector
from nearkin.types import Array, Scalar

UNIT_NORM_SCALE = 0.0  # as `AffineTransform.scale`, it scales each row to the norm 1
MAX_QUANTIZED_NORM = 32767  # the norm of a row of 16-bit integers, so that no sum overflows
MIN_NORM = 1e-300  # avoids a division by zero
MAX_SAFE_NORM = 1e18  # a larger norm could overflow a float32 sum, so every pair with such a row is a candidate
UNDERFLOW_TOLERANCE = 1e-30  # more than a sum can lose to underflow
L1_CONVERSION_ERROR = 2.0**-22  # bounds the error of rounding a row to float32, relative to its L1 norm


class AffineTransform(NamedTuple):
    """Maps a row to `(row - center) * scale`. For cosine, the row is first scaled to a unit vector.

    Attributes:
        center: One float64 for each dimension.
        scale: A factor, or UNIT_NORM_SCALE.
    """

    center: Array
    scale: float


@subroutine
def load_centered_vector(record: Array, scorer: VectorScorer, center: Array) -> Scalar:
    """Load `record - center` into `scorer.query_vector`, and return its norm. An empty record gives zeros."""
    centered = scorer.query_vector
    dimensions = scorer.dimensions
    squared_norm = load_vector(scorer, record) if record.size else 0.0
    normalizer = 1 / math.sqrt(squared_norm) if scorer.kernel_code in ANGULAR_CODES else 1.0
    for i in range(dimensions):
        centered[i] = centered[i] * normalizer - center[i] if record.size else 0.0
    if scorer.kernel_code in L1_CODES:
        return sum_absolute_values(centered, FLOAT64, dimensions, centered)[0]
    return math.sqrt(sum_products(centered, FLOAT64, dimensions, centered)[0])


@subroutine
def transform_rows(
    values: Array,
    starts: Array,
    sizes: Array,
    scorer: VectorScorer,
    transform: AffineTransform,
    transformed_rows: Array,
    norms: Array,
) -> None:
    """Write each record to `transformed_rows` for an exact search, and its distance from the center to `norms`.

    Under the L1 norm a transformed row holds float32 values. Under L2 it holds 16-bit integers, two to an element,
    followed by the factor that converts them back.
    """
    centered = scorer.query_vector
    dimensions = scorer.dimensions
    for row in range(sizes.size):
        norm = load_centered_vector(values[starts[row] : starts[row] + sizes[row]], scorer, transform.center)
        norms[row] = norm
        transformed = transformed_rows[row]
        if scorer.kernel_code in L1_CODES:
            for i in range(dimensions):
                transformed[i] = centered[i] * transform.scale
        else:
            quantized = transformed.view(np.int16)
            quantization_scale = MAX_QUANTIZED_NORM / max(norm, MIN_NORM)
            for i in range(dimensions):
                quantized[i] = np.int32(np.rint(centered[i] * quantization_scale))
            transformed[-1] = transform.scale / quantization_scale


@subroutine
def compute_block_sums(
    transformed_rows: Array, row_count: Scalar, panels: Array, kernel_code: Scalar, sums: Array, stride: Scalar
) -> None:
    """Set `sums[row * stride + column]` for each column of `panels`. `row_count` is rounded up to whole blocks."""
    for panel_index in range(panels.shape[0]):
        for first_row in range(0, row_count, BLOCK_ROWS):
            block = transformed_rows[first_row : first_row + BLOCK_ROWS]
            block_sums = sums[first_row * stride + panel_index * PANEL_LANES :]
            if kernel_code in L1_CODES:
                compute_block_l1_distances(block, panels[panel_index], transformed_rows.shape[1], block_sums, stride)
            else:
                compute_block_int16_products(block, panels[panel_index], transformed_rows.shape[1], block_sums, stride)


@kernel
def project_rows(
    values: Array,
    starts: Array,
    sizes: Array,
    scorer: VectorScorer,
    transform: AffineTransform,
    panels: Array,
    batch: Array,
    projections: Array,
    norms: Array,
) -> None:
    """Write the dot product of each transformed record with each column of `panels` to `projections`, row by row.

    `norms` receives the records' distances from the center. `batch` is scratch for a whole number of row blocks, and
    should fit the CPU cache.
    """
    batch_size, dimensions = batch.shape
    column_count = panels.shape[0] * PANEL_LANES
    for batch_start in range(0, sizes.size, batch_size):
        batch_stop = min(batch_start + batch_size, sizes.size)
        for row in range(batch_start, batch_stop):
            norms[row] = load_centered_vector(values[starts[row] : starts[row] + sizes[row]], scorer, transform.center)
            scale = transform.scale or 1 / max(norms[row], MIN_NORM)
            transformed = batch[row - batch_start]
            centered = scorer.query_vector
            for i in range(dimensions):
                transformed[i] = centered[i] * scale
        for panel_index in range(panels.shape[0]):
            for row in range(batch_start, batch_stop, BLOCK_ROWS):
                block = batch[row - batch_start :]
                block_projections = projections[row * column_count + panel_index * PANEL_LANES :]
                compute_block_products(block, panels[panel_index], dimensions, block_projections, column_count)


@kernel
def compute_cell_margins(projections: Array, offsets: Array) -> None:
    """Replace `projections`, in cell widths, by their distances to the nearest cell boundary, negated in odd cells.

    `offsets` has the shift of each column's grid.
    """
    half = projections.dtype.type(0.5)
    two = projections.dtype.type(2)
    for start in range(0, projections.size, offsets.size):
        row_projections = projections[start:]
        for i in range(offsets.size):
            position = row_projections[i] + offsets[i]
            row_projections[i] = half - abs(position - two * np.rint(position * half))


@helper
def compute_min_sum(kernel_code: Scalar, norm: Scalar, radius: Scalar, relative_error: Scalar) -> Scalar:
    """Return one row's term of the minimum sum of a pair within `radius`, allowing for the sum's `relative_error`.

    One row of the pair passes the radius, and the other passes 0. `norm` and `radius` include the transform's scale.
    """
    if norm > MAX_SAFE_NORM:
        return float32(-np.inf)
    if kernel_code in L1_CODES:
        return float32(-radius * (1 + relative_error) - norm * L1_CONVERSION_ERROR - UNDERFLOW_TOLERANCE)
    # The dot product of a and b is (|a|**2 + |b|**2 - |a - b|**2) / 2.
    return float32(
        (norm * norm * (1 - relative_error) - radius * radius * (1 + relative_error)) / 2 - UNDERFLOW_TOLERANCE
    )


@kernel
def pack_panels(
    values: Array,
    starts: Array,
    sizes: Array,
    scorer: VectorScorer,
    transform: AffineTransform,
    transformed_rows: Array,
    panels: Array,
    norms: Array,
) -> None:
    """Write the transformed records as the columns of `panels`. `transformed_rows` is scratch for PANEL_LANES rows."""
    for first_row in range(0, sizes.size, PANEL_LANES):
        panel = panels[first_row // PANEL_LANES]
        panel_sizes = sizes[first_row : first_row + PANEL_LANES]
        transform_rows(values, starts[first_row:], panel_sizes, scorer, transform, transformed_rows, norms[first_row:])
        for lane in range(PANEL_LANES):
            transformed = transformed_rows[lane].view(np.uint32)
            column = panel[lane:].view(np.uint32)
            for i in range(transformed.size):
                column[uint64(i * PANEL_LANES)] = transformed[i]


@kernel
def compute_column_min_sums(
    kernel_code: int, norms: Array, scale: float, relative_error: float, min_sums: Array
) -> None:
    """Write to `min_sums` each column's term of the minimum sum, which does not depend on the radius."""
    for column in range(norms.size):
        min_sums[column] = compute_min_sum(kernel_code, norms[column] * scale, 0.0, relative_error)
