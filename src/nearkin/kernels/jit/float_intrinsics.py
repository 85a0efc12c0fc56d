"""SIMD operations on floating-point numbers. Each adds in a fixed order, so a row gives the same sums anywhere.

Each docstring describes the operation as a kernel calls it, without the `builder` argument. A `row` is an array of
64-bit words that holds `count` packed elements, and `element_type` is an index into ELEMENT_TYPES.
"""

import enum
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.kernels.jit.intrinsics import MASK_LANES
from nearkin.kernels.jit.ir_builder import ANY_ARRAY, F32, F64, I8, I16, I32, I64, IntrinsicBuilder, define_intrinsic

ELEMENT_TYPES = ("float32", "float64", "float16", "uint8", "int8")
FLOAT64 = ELEMENT_TYPES.index("float64")

# A block of BLOCK_ROWS x PANEL_LANES float32 sums fills twelve of AVX2's sixteen registers.
BLOCK_ROWS = 6
PANEL_LANES = 16
SUM_LANES = 16

_STORAGE_TYPES = dict(zip(ELEMENT_TYPES, (F32, F64, I16, I8, I8), strict=True))

# For converting a float16 whose fields have been shifted to their positions in a float32.
_FLOAT16_SHIFT = 13
_FLOAT16_EXPONENT_MASK = 0x0F800000
_FLOAT16_FIELDS_MASK = 0x8FFFE000  # the sign, the exponent and the mantissa
_FLOAT16_BIAS_CORRECTION = 2.0**112  # The exponent bias is 127 for a float32, and 15 for a float16.
_FLOAT32_NAN = 0x7FC00000


class _Term(enum.Enum):
    """The term that is summed over the dimensions."""

    PRODUCT = enum.auto()
    SQUARED_DIFFERENCE = enum.auto()
    ABSOLUTE_DIFFERENCE = enum.auto()
    ABSOLUTE_VALUE = enum.auto()  # of the first operand
    INT16_PRODUCT = enum.auto()  # Each 32-bit lane holds two 16-bit integers.


def _format_type_suffix(vector_type: Any) -> str:
    """Return the suffix, such as "v16f32", that selects an LLVM intrinsic's overload for `vector_type`."""
    return f"v{vector_type.count}f{32 if vector_type.element == F32 else 64}"


def _emit_multiply_add(builder: IntrinsicBuilder, left: Any, right: Any, addend: Any) -> Any:
    """Emit `left * right + addend`, fused where the CPU supports that."""
    return builder.call_intrinsic(f"fmuladd.{_format_type_suffix(addend.type)}", addend.type, left, right, addend)


def _emit_absolute_difference(builder: IntrinsicBuilder, left: Any, right: Any) -> Any:
    """Emit `abs(left - right)`."""
    return builder.call_intrinsic(f"fabs.{_format_type_suffix(left.type)}", left.type, builder.fsub(left, right))


def _emit_float16_conversion(builder: IntrinsicBuilder, values: Any) -> Any:
    """Emit the conversion of float16 `values` to float64, with integer operations, since not every CPU has one."""
    lane_count = values.type.count
    int32_type = ir.VectorType(I32, lane_count)
    float64_type = ir.VectorType(F64, lane_count)
    bits = builder.shl(builder.sext(values, int32_type), int32_type(_FLOAT16_SHIFT))
    exponent_mask = int32_type(_FLOAT16_EXPONENT_MASK)
    is_non_finite = builder.icmp_unsigned("==", builder.and_(bits, exponent_mask), exponent_mask)
    bits = builder.select(is_non_finite, int32_type(_FLOAT32_NAN), builder.and_(bits, int32_type(_FLOAT16_FIELDS_MASK)))
    unscaled = builder.fpext(builder.bitcast(bits, ir.VectorType(F32, lane_count)), float64_type)
    return builder.fmul(unscaled, float64_type(_FLOAT16_BIAS_CORRECTION))


def _emit_float64_conversion(builder: IntrinsicBuilder, values: Any, type_name: str) -> Any:
    """Emit the conversion to float64 of the vector `values`, whose elements are of `type_name`."""
    if type_name == "float16":
        return _emit_float16_conversion(builder, values)
    converters = {"float32": builder.fpext, "float64": builder.bitcast, "uint8": builder.uitofp, "int8": builder.sitofp}
    return converters[type_name](values, ir.VectorType(F64, values.type.count))


def _emit_row_loop(
    builder: IntrinsicBuilder, row: Any, element_type: Any, count: Any, emit_body: Callable[[Any, Any], None]
) -> None:
    """Emit `emit_body(index, float64 vector)` over `row`: SUM_LANES elements at a time, then the remainder singly."""
    vectorized_count = builder.and_(count, I64(-SUM_LANES))
    for type_index, (type_name, storage_type) in enumerate(_STORAGE_TYPES.items()):
        with builder.if_then(builder.icmp_signed("==", element_type, I64(type_index))):
            last_byte = builder.sub(builder.mul(count, I64(builder.context.get_abi_sizeof(storage_type))), I64(1))
            builder.get_pointer(row, builder.ashr(last_byte, I64(3)), I64)  # only for the last word's bounds check
            elements = builder.get_pointer(row, I64(0), storage_type)
            for start, stop, lane_count in ((I64(0), vectorized_count, SUM_LANES), (vectorized_count, count, 1)):
                with cgutils.for_range_slice(builder.ir_builder, start, stop, I64(lane_count)) as (index, _):
                    vector_type = ir.VectorType(storage_type, lane_count)
                    pointer = builder.bitcast(builder.gep(elements, [index]), vector_type.as_pointer())
                    values = builder.load(pointer, align=1, typ=vector_type)
                    emit_body(index, _emit_float64_conversion(builder, values, type_name))


def _emit_lane_selection(builder: IntrinsicBuilder, vector: Any, lanes: range) -> Any:
    """Emit a vector of the given `lanes` of `vector`."""
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(list(lanes)))


def _emit_horizontal_sum(builder: IntrinsicBuilder, vector: Any) -> Any:
    """Emit the sum of the lanes of `vector`, by repeatedly adding its two halves."""
    while vector.type.count > 1:
        half_count = vector.type.count // 2
        low_half = _emit_lane_selection(builder, vector, range(half_count))
        high_half = _emit_lane_selection(builder, vector, range(half_count, 2 * half_count))
        vector = builder.fadd(low_half, high_half)
    return builder.extract_element(vector, I32(0))


@define_intrinsic(types.void, ANY_ARRAY, types.int64, types.int64, ANY_ARRAY)
def widen_row(builder: IntrinsicBuilder, row: Any, element_type: Any, count: Any, target: Any) -> None:
    """Write the first `count` elements of `row` to `target` as float64."""
    _emit_row_loop(
        builder, row, element_type, count, lambda index, values: builder.store_element(target, index, values)
    )


def _emit_row_sums(builder: IntrinsicBuilder, term: _Term, row: Any, element_type: Any, count: Any, query: Any) -> Any:
    """Emit the sum of `term` over `row` and the float64 `query`, and the squared norm of `row` (0 unless PRODUCT)."""
    # The vectorized loop and the remainder loop have separate accumulators, by lane count.
    totals = {}
    squared_norms = {}
    for lane_count in (SUM_LANES, 1):
        zeros = ir.VectorType(F64, lane_count)(None)
        totals[lane_count] = builder.create_variable(zeros)
        squared_norms[lane_count] = builder.create_variable(zeros)

    def accumulate_terms(index: Any, values: Any) -> None:
        query_values = builder.load_element(query, index, values.type)
        total = totals[values.type.count]
        if term is _Term.PRODUCT:
            squared_norm = squared_norms[values.type.count]
            builder.store(_emit_multiply_add(builder, values, query_values, builder.load(total)), total)
            builder.store(_emit_multiply_add(builder, values, values, builder.load(squared_norm)), squared_norm)
        elif term is _Term.SQUARED_DIFFERENCE:
            difference = builder.fsub(values, query_values)
            builder.store(_emit_multiply_add(builder, difference, difference, builder.load(total)), total)
        else:
            origin = query_values if term is _Term.ABSOLUTE_DIFFERENCE else values.type(None)
            builder.store(builder.fadd(builder.load(total), _emit_absolute_difference(builder, values, origin)), total)

    _emit_row_loop(builder, row, element_type, count, accumulate_terms)
    sums = []
    for accumulators in (totals, squared_norms):
        vectorized_sum = _emit_horizontal_sum(builder, builder.load(accumulators[SUM_LANES]))
        remainder_sum = _emit_horizontal_sum(builder, builder.load(accumulators[1]))
        sums.append(builder.fadd(vectorized_sum, remainder_sum))
    return cgutils.pack_array(builder.ir_builder, sums)


_define_row_sum = define_intrinsic(types.UniTuple(types.float64, 2), ANY_ARRAY, types.int64, types.int64, ANY_ARRAY)


@_define_row_sum
def sum_products(builder: IntrinsicBuilder, row: Any, element_type: Any, count: Any, query: Any) -> Any:
    """Return the dot product of `row` and the float64 `query`, and the squared norm of `row`."""
    return _emit_row_sums(builder, _Term.PRODUCT, row, element_type, count, query)


@_define_row_sum
def sum_squared_differences(builder: IntrinsicBuilder, row: Any, element_type: Any, count: Any, query: Any) -> Any:
    """Return the squared Euclidean distance between `row` and the float64 `query`, and 0."""
    return _emit_row_sums(builder, _Term.SQUARED_DIFFERENCE, row, element_type, count, query)


@_define_row_sum
def sum_absolute_differences(builder: IntrinsicBuilder, row: Any, element_type: Any, count: Any, query: Any) -> Any:
    """Return the L1 distance between `row` and the float64 `query`, and 0."""
    return _emit_row_sums(builder, _Term.ABSOLUTE_DIFFERENCE, row, element_type, count, query)


@_define_row_sum
def sum_absolute_values(builder: IntrinsicBuilder, row: Any, element_type: Any, count: Any, query: Any) -> Any:
    """Return the L1 norm of `row`, and 0. `query` must have `count` elements, but its values are ignored."""
    return _emit_row_sums(builder, _Term.ABSOLUTE_VALUE, row, element_type, count, query)


def _emit_int16_products(builder: IntrinsicBuilder, left: Any, right: Any) -> Any:
    """Emit the dot product of the two 16-bit integers in each lane of `left` and `right`. On x86 it is one pmaddwd."""
    element_count = 2 * left.type.count
    int16_type = ir.VectorType(I16, element_count)
    int32_type = ir.VectorType(I32, element_count)
    left_values = builder.sext(builder.bitcast(left, int16_type), int32_type)
    right_values = builder.sext(builder.bitcast(right, int16_type), int32_type)
    products = builder.mul(left_values, right_values)
    even_products = _emit_lane_selection(builder, products, range(0, element_count, 2))
    odd_products = _emit_lane_selection(builder, products, range(1, element_count, 2))
    return builder.add(even_products, odd_products)


def _emit_block_sums(
    builder: IntrinsicBuilder, term: _Term, rows: Any, panel: Any, count: Any, sums: Any, stride: Any
) -> None:
    """Emit a matrix-multiplication microkernel: the sum of `term` for each row of a block and each column of a panel.

    Args:
        builder: The IR builder.
        term: PRODUCT, INT16_PRODUCT or ABSOLUTE_DIFFERENCE. The last is summed negated, so that higher is better.
        rows: A row-major matrix of BLOCK_ROWS x `count` elements.
        panel: A row-major matrix of `count` x PANEL_LANES elements.
        count: The number of elements in a vector. For INT16_PRODUCT, the last one is a float32 scale factor.
        sums: Receives BLOCK_ROWS x PANEL_LANES results.
        stride: The number of elements between the starts of consecutive rows of `sums`.
    """
    is_quantized = term is _Term.INT16_PRODUCT
    element_type = I32 if is_quantized else builder.context.get_data_type(builder.argument_types[rows].dtype)

    def load_operands(dimension: Any, value_type: Any) -> Iterator[tuple[Any, Any]]:
        """Yield each row's element at `dimension`, broadcast to every lane, with the panel's elements there."""
        panel_start = builder.mul(dimension, I64(PANEL_LANES))
        panel_values = builder.load_element(panel, panel_start, ir.VectorType(value_type, PANEL_LANES))
        for row in range(BLOCK_ROWS):
            row_value = builder.load_element(rows, builder.add(builder.mul(count, I64(row)), dimension), value_type)
            yield builder.splat(row_value, PANEL_LANES), panel_values

    term_count = builder.sub(count, I64(1 if is_quantized else 0))
    zeros = ir.VectorType(element_type, PANEL_LANES)(None)
    totals = [builder.create_variable(zeros) for _ in range(BLOCK_ROWS)]
    with cgutils.for_range(builder.ir_builder, term_count) as loop:
        for total, (row_values, panel_values) in zip(totals, load_operands(loop.index, element_type), strict=True):
            previous = builder.load(total)
            if term is _Term.PRODUCT:
                updated = _emit_multiply_add(builder, row_values, panel_values, previous)
            elif is_quantized:
                updated = builder.add(previous, _emit_int16_products(builder, row_values, panel_values))
            else:
                updated = builder.fsub(previous, _emit_absolute_difference(builder, row_values, panel_values))
            builder.store(updated, total)
    results = [builder.load(total) for total in totals]
    if is_quantized:
        results = [
            builder.fmul(builder.fmul(builder.sitofp(result, row_scale.type), panel_scales), row_scale)
            for result, (row_scale, panel_scales) in zip(results, load_operands(term_count, F32), strict=True)
        ]
    for row, result in enumerate(results):
        builder.store_element(sums, builder.mul(stride, I64(row)), result)


_define_block_sum = define_intrinsic(types.void, ANY_ARRAY, ANY_ARRAY, types.int64, ANY_ARRAY, types.int64)


@_define_block_sum
def compute_block_products(
    builder: IntrinsicBuilder, rows: Any, panel: Any, count: Any, sums: Any, stride: Any
) -> None:
    """Write to `sums` the dot products of `rows` and the columns of `panel`. See `_emit_block_sums`."""
    _emit_block_sums(builder, _Term.PRODUCT, rows, panel, count, sums, stride)


@_define_block_sum
def compute_block_int16_products(
    builder: IntrinsicBuilder, rows: Any, panel: Any, count: Any, sums: Any, stride: Any
) -> None:
    """Write to `sums` the rescaled dot products of the quantized `rows` and columns of `panel`."""
    _emit_block_sums(builder, _Term.INT16_PRODUCT, rows, panel, count, sums, stride)


@_define_block_sum
def compute_block_l1_distances(
    builder: IntrinsicBuilder, rows: Any, panel: Any, count: Any, sums: Any, stride: Any
) -> None:
    """Write to `sums` the negated L1 distances between `rows` and the columns of `panel`."""
    _emit_block_sums(builder, _Term.ABSOLUTE_DIFFERENCE, rows, panel, count, sums, stride)


@define_intrinsic(types.uint64, ANY_ARRAY, types.int64, ANY_ARRAY, types.int64, types.float32)
def mask_lanes_at_least(
    builder: IntrinsicBuilder, sums: Any, start: Any, bounds: Any, bounds_start: Any, bound_offset: Any
) -> Any:
    """Return a mask with bit i set unless `sums[start + i] < bounds[bounds_start + i] + bound_offset`. NaN passes."""
    vector_type = ir.VectorType(F32, MASK_LANES)
    bound_block = builder.load_element(bounds, bounds_start, vector_type)
    min_sums = builder.fadd(bound_block, builder.splat(bound_offset, MASK_LANES))
    return builder.pack_mask(builder.fcmp_unordered(">=", builder.load_element(sums, start, vector_type), min_sums))
