"""Machine operations that Numba lacks, in portable LLVM IR, so that one source serves AVX-512, AVX2 and NEON.

Each docstring describes the operation as a kernel calls it, without the `builder` argument.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.kernels.jit.ir_builder import ANY_ARRAY, F32, I1, I8, I32, I64, I128, IntrinsicBuilder, define_intrinsic
from nearkin.kernels.text import character_flags

BYTE_LANES = 32  # bytes normalized in one step
HASH_LANES = 32  # MinHash functions held in registers at once
SKETCH_LANES = 4  # 64-bit words of two sketches compared in one step
TILE_LANES = 16  # sketches compared with one other in one step
MASK_LANES = 64  # elements tested in one step, to give a 64-bit mask
PLANE_WORDS = 4  # 64-bit words of a bit plane, which are added in one step
PLANES_PER_GROUP = 16  # bit planes added by one tree of carry-save adders

GOLDEN_RATIO_PRIME = 0x9E3779B1  # a prime near 2**32 divided by the golden ratio
FLOAT32_MANTISSA_BITS = 23
ALLOWANCE_FRACTION_BITS = 32  # An allowance is a number of bits, in fixed point.

# The arguments of llvm.prefetch.
_PREFETCH_FOR_READ = I32(0)
_PREFETCH_MAX_LOCALITY = I32(3)
_PREFETCH_DATA_CACHE = I32(1)

_INT32_ALIGNMENT_BYTES = 4
_SELECTOR_SIZE = 2  # 32-bit integers in each plane selector of `accumulate_bit_planes`


@define_intrinsic(types.int64, types.uint64)
def bit_length(builder: IntrinsicBuilder, bits: Any) -> Any:
    """Return the number of binary digits in `bits`, like `int.bit_length`."""
    return builder.sub(I64(64), builder.ctlz(bits, cgutils.false_bit))


@define_intrinsic(types.int64, types.uint64)
def count_trailing_zeros(builder: IntrinsicBuilder, bits: Any) -> Any:
    """Return the index of the lowest set bit of `bits`, or 64 if there is none."""
    return builder.cttz(bits, cgutils.false_bit)


@define_intrinsic(types.int64, types.uint64)
def count_set_bits(builder: IntrinsicBuilder, bits: Any) -> Any:
    """Return the population count of `bits`."""
    return builder.ctpop(bits)


@define_intrinsic(types.uint64, types.uint64, types.uint64)
def folded_multiply(builder: IntrinsicBuilder, left: Any, right: Any) -> Any:
    """Return the XOR of the two halves of the 128-bit product of `left` and `right`."""
    product = builder.mul(builder.zext(left, I128), builder.zext(right, I128))
    low_half = builder.trunc(product, I64)
    high_half = builder.trunc(builder.lshr(product, I128(64)), I64)
    return builder.xor(low_half, high_half)


# The next three are intrinsics because Numba widens integer arithmetic to 64 bits, which would halve a loop's lanes.


@define_intrinsic(types.uint32, types.uint32, types.uint32)
def mix_uint32(builder: IntrinsicBuilder, bits: Any, salt: Any) -> Any:
    """Apply one multiply-xorshift round of a 32-bit hash to `bits` XOR `salt`."""
    product = builder.mul(builder.xor(bits, salt), I32(GOLDEN_RATIO_PRIME))
    return builder.xor(product, builder.lshr(product, I32(16)))


@define_intrinsic(types.float32, types.uint32, types.uint32)
def extract_uint16_as_float(builder: IntrinsicBuilder, bits: Any, shift: Any) -> Any:
    """Return `bits >> shift & 0xFFFF` as a float."""
    return builder.sitofp(builder.and_(builder.lshr(bits, shift), I32(0xFFFF)), F32)


@define_intrinsic(types.UniTuple(types.float32, 2), types.float32)
def split_float(builder: IntrinsicBuilder, value: Any) -> Any:
    """Return (e, m) such that the positive `value` is 2**e * m, and m is between sqrt(1/2) and sqrt(2)."""
    bits = builder.bitcast(value, I32)
    min_mantissa_bits = builder.bitcast(F32(0.5**0.5), I32)
    exponent = builder.ashr(builder.sub(bits, min_mantissa_bits), I32(FLOAT32_MANTISSA_BITS))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, I32(FLOAT32_MANTISSA_BITS))), F32)
    return cgutils.pack_array(builder.ir_builder, [builder.sitofp(exponent, F32), mantissa])


@define_intrinsic(types.uint64, ANY_ARRAY, types.int64)
def read_word(builder: IntrinsicBuilder, buffer: Any, index: Any) -> Any:
    """Return the eight bytes that start at `buffer[index]` as a little-endian integer."""
    return builder.load_element(buffer, index, I64)


@define_intrinsic(types.void, ANY_ARRAY, types.int64, types.uint32)
def write_uint32(builder: IntrinsicBuilder, buffer: Any, index: Any, value: Any) -> None:
    """Write the four bytes of `value`, starting at `buffer[index]`."""
    builder.store_element(buffer, index, value)


@define_intrinsic(types.void, ANY_ARRAY, types.int64, types.uint32, ANY_ARRAY, types.int64)
def add_uint32x8(
    builder: IntrinsicBuilder, source: Any, source_index: Any, addend: Any, target: Any, target_index: Any
) -> None:
    """Set `target[target_index:][:8] = source[source_index:][:8] + addend`, for 32-bit elements."""
    values = builder.load_element(source, source_index, ir.VectorType(I32, 8))
    builder.store_element(target, target_index, builder.add(values, builder.splat(addend, 8)))


@define_intrinsic(types.void, ANY_ARRAY, types.int64)
def prefetch(builder: IntrinsicBuilder, array: Any, index: Any) -> None:
    """Prefetch the cache line of `array[index]` for reading. `index` may be out of bounds."""
    array_struct = builder.get_array_struct(array)
    pointer = builder.bitcast(builder.gep(array_struct.data, [index]), I8.as_pointer())
    builder.call_intrinsic(
        "prefetch.p0", ir.VoidType(), pointer, _PREFETCH_FOR_READ, _PREFETCH_MAX_LOCALITY, _PREFETCH_DATA_CACHE
    )


def _emit_array_view(builder: IntrinsicBuilder, dtype: Any, address: Any, length: Any) -> Any:
    """Emit a contiguous array of `length` elements of `dtype` at `address`. It does not own its memory."""
    array_struct = builder.context.make_array(types.Array(dtype, 1, "C"))(builder.context, builder.ir_builder)
    data = builder.inttoptr(address, array_struct.data.type)
    item_bytes = I64(dtype.bitwidth // 8)
    builder.context.populate_array(
        array_struct, data=data, shape=[length], strides=[item_bytes], itemsize=item_bytes, meminfo=None
    )
    return array_struct._getvalue()


def _emit_array_lookup(builder: IntrinsicBuilder, dtype: Any, pointer_table: Any, index: Any) -> Any:
    """Emit the array of `dtype` whose address and length are `pointer_table[index : index + 2]`."""
    address = builder.load_element(pointer_table, index, I64)
    length = builder.load_element(pointer_table, builder.add(index, I64(1)), I64)
    return _emit_array_view(builder, dtype, address, length)


@define_intrinsic(types.Array(types.uint64, 1, "C"), ANY_ARRAY, types.int64)
def get_uint64_array(builder: IntrinsicBuilder, pointer_table: Any, index: Any) -> Any:
    """Return the uint64 array whose address and length start at `pointer_table[index]`. Its owner must outlive it."""
    return _emit_array_lookup(builder, types.uint64, pointer_table, index)


@define_intrinsic(types.Array(types.uint8, 1, "C"), ANY_ARRAY, types.int64)
def get_uint8_array(builder: IntrinsicBuilder, pointer_table: Any, index: Any) -> Any:
    """Return the uint8 array whose address and length start at `pointer_table[index]`. Its owner must outlive it."""
    return _emit_array_lookup(builder, types.uint8, pointer_table, index)


@define_intrinsic(types.Array(types.int64, 1, "C"), types.int64, types.int64)
def view_int64_array(builder: IntrinsicBuilder, address: Any, length: Any) -> Any:
    """Return the memory at `address` as an int64 array of `length` elements."""
    return _emit_array_view(builder, types.int64, address, length)


@define_intrinsic(types.int64, types.int64, types.int64, types.int64, types.int64)
def call_c_function(builder: IntrinsicBuilder, address: Any, *arguments: Any) -> Any:
    """Call the C function at `address` with three integer or pointer `arguments`. The function may take fewer."""
    function_type = ir.FunctionType(I64, [I64, I64, I64])
    return builder.call(builder.inttoptr(address, function_type.as_pointer()), arguments)


@define_intrinsic(types.int64, ANY_ARRAY, types.int64, types.int64)
def atomic_fetch_add(builder: IntrinsicBuilder, array: Any, index: Any, addend: Any) -> Any:
    """Add `addend` to the int64 `array[index]` atomically, with relaxed ordering, and return its previous value."""
    return builder.atomic_rmw("add", builder.get_pointer(array, index, I64), addend, "monotonic")


@define_intrinsic(types.boolean, ANY_ARRAY, types.int64, types.int32, types.int32)
def compare_and_swap(builder: IntrinsicBuilder, array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Set the int32 `array[index]` to `value` atomically if it equals `expected`, and return whether it did."""
    value_and_success = builder.cmpxchg(builder.get_pointer(array, index, I32), expected, value, "acq_rel", "acquire")
    return builder.extract_value(value_and_success, 1)


@define_intrinsic(types.int32, ANY_ARRAY, types.int64)
def atomic_load(builder: IntrinsicBuilder, array: Any, index: Any) -> Any:
    """Load the int32 `array[index]`, which another thread may be writing, with relaxed ordering."""
    return builder.load_atomic(builder.get_pointer(array, index, I32), "monotonic", _INT32_ALIGNMENT_BYTES, typ=I32)


@define_intrinsic(types.void, ANY_ARRAY, types.int64, types.int32)
def atomic_store(builder: IntrinsicBuilder, array: Any, index: Any, value: Any) -> None:
    """Store `value` in the int32 `array[index]`, which another thread may be reading, with relaxed ordering."""
    builder.store_atomic(value, builder.get_pointer(array, index, I32), "monotonic", _INT32_ALIGNMENT_BYTES)


@define_intrinsic(types.uint64, ANY_ARRAY, types.int64, types.uint8)
def compute_flag_mask(builder: IntrinsicBuilder, flags: Any, start: Any, flag: Any) -> Any:
    """Return a mask whose bit i is set if the byte `flags[start + i]` has any bit of `flag`."""
    block = builder.load_element(flags, start, ir.VectorType(I8, MASK_LANES))
    selected_bits = builder.and_(block, builder.splat(flag, MASK_LANES))
    return builder.pack_mask(builder.icmp_unsigned("!=", selected_bits, block.type(None)))


def _emit_range_test(builder: IntrinsicBuilder, block: Any, *ranges: str) -> Any:
    """Emit a test of whether each byte of `block` is in one of `ranges`, given as their first and last characters."""
    is_in_range = ir.VectorType(I1, BYTE_LANES)(None)
    for character_range in ranges:
        first = ord(character_range[0])
        last = ord(character_range[-1])
        offsets = builder.sub(block, block.type(first))
        is_in_range = builder.or_(is_in_range, builder.icmp_unsigned("<=", offsets, block.type(last - first)))
    return is_in_range


@define_intrinsic(
    types.int64, ANY_ARRAY, types.int64, ANY_ARRAY, ANY_ARRAY, types.int64, character_flags.ASCII_RULES_TYPE
)
def normalize_ascii_block(
    builder: IntrinsicBuilder, text: Any, start: Any, normalized: Any, flags: Any, output_start: Any, rules: Any
) -> Any:
    """Normalize and classify BYTE_LANES bytes as if they were all ASCII.

    Args:
        builder: The IR builder.
        text: UTF-8 bytes.
        start: The index of the block in `text`.
        normalized: Receives the case-folded bytes.
        flags: Receives the `character_flags` of each byte.
        output_start: The index at which to write in `normalized` and `flags`.
        rules: The normal form's rules, as `character_flags.ASCII_RULES_TYPE` describes them.

    Returns:
        The number of leading bytes that are ASCII. The output is valid only for those.
    """
    block = builder.load_element(text, start, ir.VectorType(I8, BYTE_LANES))
    zeros = block.type(None)
    case_shift, symbol_flags, minus_flags, punctuation_flags = (
        builder.splat(rule, BYTE_LANES) for rule in cgutils.unpack_tuple(builder, rules)
    )
    # A later entry overrides an earlier one.
    flags_by_ranges = (
        (("!~",), punctuation_flags),
        (character_flags.ASCII_SYMBOL_RANGES, symbol_flags),
        (("-",), minus_flags),
        (("AZ", "az", "_"), block.type(character_flags.WORD)),
        (("09",), block.type(character_flags.WORD | character_flags.DIGIT)),
    )
    block_flags = zeros
    for ranges, range_flags in flags_by_ranges:
        block_flags = builder.select(_emit_range_test(builder, block, *ranges), range_flags, block_flags)
    builder.store_element(flags, output_start, block_flags)
    shifts = builder.select(_emit_range_test(builder, block, "AZ"), case_shift, zeros)
    builder.store_element(normalized, output_start, builder.add(block, shifts))
    non_ascii_mask = builder.pack_mask(builder.icmp_signed("<", block, zeros))
    return builder.cttz(builder.or_(non_ascii_mask, I64(1 << BYTE_LANES)), cgutils.true_bit)


@define_intrinsic(types.uint64, ANY_ARRAY, types.int64, types.uint32, types.uint32)
def mask_products_below(builder: IntrinsicBuilder, tokens: Any, start: Any, multiplier: Any, bound: Any) -> Any:
    """Return a mask whose bit i is set if `tokens[start + i] * multiplier`, modulo 2**32, is below `bound`."""
    block = builder.load_element(tokens, start, ir.VectorType(I32, MASK_LANES))
    products = builder.mul(block, builder.splat(multiplier, MASK_LANES))
    return builder.pack_mask(builder.icmp_unsigned("<", products, builder.splat(bound, MASK_LANES)))


@define_intrinsic(types.void, ANY_ARRAY, ANY_ARRAY, ANY_ARRAY, types.int64)
def update_minima(builder: IntrinsicBuilder, tokens: Any, multipliers: Any, minima: Any, start: Any) -> None:
    """Lower HASH_LANES `minima` from `start` to the smallest product of `tokens` and `multipliers`, modulo 2**32."""
    vector_type = ir.VectorType(I32, HASH_LANES)
    multiplier_block = builder.load_element(multipliers, start, vector_type)
    minimum_block = builder.create_variable(builder.load_element(minima, start, vector_type))
    with cgutils.for_range(builder.ir_builder, builder.get_size(tokens)) as loop:
        token = builder.load_element(tokens, loop.index, I32)
        hashes = builder.mul(builder.splat(token, HASH_LANES), multiplier_block)
        lowered = builder.call_intrinsic(f"umin.v{HASH_LANES}i32", vector_type, hashes, builder.load(minimum_block))
        builder.store(lowered, minimum_block)
    builder.store_element(minima, start, builder.load(minimum_block))


@define_intrinsic(types.int64, ANY_ARRAY, types.int64, ANY_ARRAY, types.int64, types.int64)
def count_differing_bits(
    builder: IntrinsicBuilder, left: Any, left_start: Any, right: Any, right_start: Any, word_count: Any
) -> Any:
    """Return the Hamming distance between `word_count` words, a multiple of SKETCH_LANES, of `left` and of `right`."""
    vector_type = ir.VectorType(I64, SKETCH_LANES)
    totals = builder.create_variable(vector_type(None))
    with cgutils.for_range_slice(builder.ir_builder, I64(0), word_count, I64(SKETCH_LANES)) as (offset, _):
        left_words = builder.load_element(left, builder.add(left_start, offset), vector_type)
        right_words = builder.load_element(right, builder.add(right_start, offset), vector_type)
        differences = builder.xor(left_words, right_words)
        previous_totals = builder.load(totals)
        bit_counts = builder.call_intrinsic(f"ctpop.v{SKETCH_LANES}i64", vector_type, differences)
        builder.store(builder.add(previous_totals, bit_counts), totals)
    return builder.call_intrinsic(f"vector.reduce.add.v{SKETCH_LANES}i64", I64, builder.load(totals))


@define_intrinsic(types.uint64, ANY_ARRAY, types.int64, ANY_ARRAY, types.int64, types.int64, types.int64)
def mask_passing_lanes(
    builder: IntrinsicBuilder, tiles: Any, tile_start: Any, words: Any, sketch_start: Any, width: Any, allowance: Any
) -> Any:
    """Compare one sketch with the TILE_LANES sketches of a tile.

    Args:
        builder: The IR builder.
        tiles: Tiles in row-major order. Each column is a sketch followed by its allowance.
        tile_start: The index of the tile in `tiles`.
        words: The array that contains the single sketch.
        sketch_start: The index of that sketch in `words`.
        width: The number of words in each sketch.
        allowance: The single sketch's contribution to the maximum Hamming distance, times 2**32.

    Returns:
        A mask whose bit i is set if the Hamming distance to column i is at most the sum of the two allowances.
    """
    vector_type = ir.VectorType(I64, TILE_LANES)

    def load_tile_row(row: Any) -> Any:
        return builder.load_element(tiles, builder.add(tile_start, builder.mul(row, I64(TILE_LANES))), vector_type)

    distances = builder.create_variable(vector_type(None))
    with cgutils.for_range(builder.ir_builder, width) as loop:
        word = builder.splat(builder.load_element(words, builder.add(sketch_start, loop.index), I64), TILE_LANES)
        differences = builder.xor(load_tile_row(loop.index), word)
        bit_counts = builder.call_intrinsic(f"ctpop.v{TILE_LANES}i64", vector_type, differences)
        builder.store(builder.add(builder.load(distances), bit_counts), distances)
    max_distances = builder.add(load_tile_row(width), builder.splat(allowance, TILE_LANES))
    scaled_distances = builder.shl(builder.load(distances), vector_type(ALLOWANCE_FRACTION_BITS))
    return builder.pack_mask(builder.icmp_signed("<=", scaled_distances, max_distances))


@define_intrinsic(types.void, ANY_ARRAY, ANY_ARRAY, types.int64, ANY_ARRAY, ANY_ARRAY)
def accumulate_bit_planes(
    builder: IntrinsicBuilder, planes: Any, selectors: Any, group_count: Any, initial_counter: Any, counter: Any
) -> None:
    """Count each row's differing bits on the selected planes, with carry-save adders (the Harley-Seal method).

    A counter is bit-sliced: it has one plane for each binary digit of the rows' counts, lowest digit first. See
    `kernels.vector.bit_slices`.

    Args:
        builder: The IR builder.
        planes: The bit planes of one block of rows.
        selectors: Two 32-bit integers for each selected plane: its index in `planes`, and the mask to XOR it with.
        group_count: The number of groups of PLANES_PER_GROUP selectors.
        initial_counter: The counts to start from.
        counter: Receives `initial_counter` plus the number of differing bits.
    """
    plane_type = ir.VectorType(I32, 2 * PLANE_WORDS)
    # The low digits stay in registers. The high digits are in `counter`, and receive one carry for each group.
    low_digit_count = PLANES_PER_GROUP.bit_length() - 1
    low_digits = [
        builder.create_variable(builder.load_element(initial_counter, I64(digit * PLANE_WORDS), plane_type))
        for digit in range(low_digit_count)
    ]

    def loop_over_high_digits() -> Any:
        start = I64(low_digit_count * PLANE_WORDS)
        return cgutils.for_range_slice(builder.ir_builder, start, builder.get_size(counter), I64(PLANE_WORDS))

    def add_planes(digit: int, selector_start: Any) -> Any:
        """Add 2**`digit` planes to the digits below `digit`, and return the carry into `digit`."""
        if digit == 0:
            plane_index = builder.load_element(selectors, selector_start, I32)
            xor_mask = builder.load_element(selectors, builder.add(selector_start, I64(1)), I32)
            plane = builder.load_element(planes, builder.zext(plane_index, I64), plane_type)
            return builder.xor(plane, builder.splat(xor_mask, plane_type.count))
        left = add_planes(digit - 1, selector_start)
        right = add_planes(digit - 1, builder.add(selector_start, I64(_SELECTOR_SIZE << (digit - 1))))
        half_sum = builder.xor(left, right)
        previous = builder.load(low_digits[digit - 1])
        builder.store(builder.xor(half_sum, previous), low_digits[digit - 1])
        return builder.or_(builder.and_(left, right), builder.and_(half_sum, previous))

    with loop_over_high_digits() as (index, _):
        builder.store_element(counter, index, builder.load_element(initial_counter, index, plane_type))
    with cgutils.for_range(builder.ir_builder, group_count) as loop:
        group_start = builder.mul(loop.index, I64(_SELECTOR_SIZE * PLANES_PER_GROUP))
        carry = builder.create_variable(add_planes(low_digit_count, group_start))
        with loop_over_high_digits() as (index, _):
            high_digit = builder.load_element(counter, index, plane_type)
            builder.store_element(counter, index, builder.xor(high_digit, builder.load(carry)))
            builder.store(builder.and_(high_digit, builder.load(carry)), carry)
    for digit, variable in enumerate(low_digits):
        builder.store_element(counter, I64(digit * PLANE_WORDS), builder.load(variable))


@define_intrinsic(types.int64, ANY_ARRAY)
def find_min_count(builder: IntrinsicBuilder, counter: Any) -> Any:
    """Return the smallest count in the bit-sliced `counter`."""
    plane_type = ir.VectorType(I32, 2 * PLANE_WORDS)
    size = builder.get_size(counter)
    tied_rows = builder.create_variable(plane_type(-1))
    min_count = builder.create_variable(I64(0))
    # From the highest digit down, keep only the tied rows that have a 0 in the digit, unless none has.
    with cgutils.for_range_slice(builder.ir_builder, size, I64(0), I64(-PLANE_WORDS), inc=False) as (stop, _):
        previous_rows = builder.load(tied_rows)
        plane = builder.load_element(counter, builder.sub(stop, I64(PLANE_WORDS)), plane_type)
        zero_rows = builder.and_(previous_rows, builder.not_(plane))
        any_zero = builder.call_intrinsic(f"vector.reduce.or.v{plane_type.count}i32", I32, zero_rows)
        min_digit = builder.icmp_unsigned("==", any_zero, I32(0))
        keep_mask = builder.splat(builder.sext(min_digit, I32), plane_type.count)  # A select would become a branch.
        builder.store(builder.or_(zero_rows, builder.and_(builder.load(tied_rows), keep_mask)), tied_rows)
        builder.store(
            builder.add(builder.shl(builder.load(min_count), I64(1)), builder.zext(min_digit, I64)), min_count
        )
    return builder.load(min_count)


@define_intrinsic(types.UniTuple(types.UniTuple(types.uint64, PLANE_WORDS), 2), ANY_ARRAY, types.int64)
def compare_counts(builder: IntrinsicBuilder, counter: Any, count: Any) -> Any:
    """Return two masks of the rows of the bit-sliced `counter`: those at most `count`, and those equal to `count`."""
    plane_type = ir.VectorType(I64, PLANE_WORDS)
    less_or_equal_rows = builder.create_variable(plane_type(-1))
    equal_rows = builder.create_variable(plane_type(-1))
    size = builder.get_size(counter)
    with cgutils.for_range_slice(builder.ir_builder, I64(0), size, I64(PLANE_WORDS)) as (index, digit):
        plane = builder.load_element(counter, index, plane_type)
        target_plane = builder.splat(builder.neg(builder.and_(builder.lshr(count, digit), I64(1))), PLANE_WORDS)
        is_digit_equal = builder.not_(builder.xor(plane, target_plane))
        is_decided_by_lower_digits = builder.and_(is_digit_equal, builder.load(less_or_equal_rows))
        is_digit_less = builder.and_(target_plane, builder.not_(plane))
        builder.store(builder.or_(is_decided_by_lower_digits, is_digit_less), less_or_equal_rows)
        builder.store(builder.and_(is_digit_equal, builder.load(equal_rows)), equal_rows)
    masks = []
    for variable in (less_or_equal_rows, equal_rows):
        words = [builder.extract_element(builder.load(variable), I32(lane)) for lane in range(PLANE_WORDS)]
        masks.append(cgutils.pack_array(builder.ir_builder, words))
    return cgutils.pack_array(builder.ir_builder, masks)
