"""The IR builder and the decorator with which the intrinsics are written."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I1 = ir.IntType(1)
I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
I128 = ir.IntType(128)
F32 = ir.FloatType()
F64 = ir.DoubleType()

ANY_ARRAY = object()  # In the signature of an intrinsic, this accepts an array of any type.


class IntrinsicBuilder:
    """An llvmlite IR builder that can also load from and store to the arrays among an intrinsic's arguments.

    Array indices count elements of the array's dtype, whatever type is loaded or stored. Access may be unaligned.

    Attributes:
        context: Numba's target context.
        ir_builder: The llvmlite builder, to which all other attributes are delegated.
        argument_types: The Numba type of each argument, by its IR value.
    """

    def __init__(self, context: Any, ir_builder: Any, signature: Any, arguments: Any) -> None:
        self.context = context
        self.ir_builder = ir_builder
        self.argument_types = dict(zip(arguments, signature.args, strict=True))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.ir_builder, name)

    def get_array_struct(self, array: Any) -> Any:
        """Return Numba's proxy for the fields of `array`, such as `data` and `nitems`."""
        return self.context.make_array(self.argument_types[array])(self.context, self.ir_builder, array)

    def get_pointer(self, array: Any, index: Any, value_type: Any) -> Any:
        """Return a pointer to a `value_type` at `array[index]`. Under NUMBA_BOUNDSCHECK, both its ends are checked."""
        array_struct = self.get_array_struct(array)
        if self.context.enable_boundscheck:
            element_count = self.context.get_abi_sizeof(value_type) * 8 // self.argument_types[array].dtype.bitwidth
            last_index = self.add(index, I64(max(element_count, 1) - 1))
            for checked_index in (index, last_index):
                cgutils.do_boundscheck(self.context, self.ir_builder, checked_index, array_struct.nitems)
        return self.bitcast(self.gep(array_struct.data, [index]), value_type.as_pointer())

    def get_size(self, array: Any) -> Any:
        """Return the number of elements in `array`."""
        return self.get_array_struct(array).nitems

    def load_element(self, array: Any, index: Any, value_type: Any) -> Any:
        """Load a scalar or a vector of `value_type` that starts at `array[index]`."""
        return self.load(self.get_pointer(array, index, value_type), align=1, typ=value_type)

    def store_element(self, array: Any, index: Any, value: Any) -> None:
        """Store the scalar or vector `value`, starting at `array[index]`."""
        self.store(value, self.get_pointer(array, index, value.type), align=1)

    def create_variable(self, initial_value: Any) -> Any:
        """Return a pointer to a new stack variable that holds `initial_value`."""
        return cgutils.alloca_once_value(self.ir_builder, initial_value)

    def splat(self, value: Any, lane_count: int) -> Any:
        """Return a vector with `value` in each of `lane_count` lanes."""
        vector = self.insert_element(ir.VectorType(value.type, lane_count)(None), value, I32(0))
        return self.shuffle_vector(vector, vector, ir.VectorType(I32, lane_count)(None))

    def pack_mask(self, flags: Any) -> Any:
        """Pack the boolean vector `flags` into the low bits of a 64-bit integer."""
        return self.zext(self.bitcast(flags, ir.IntType(flags.type.count)), I64)

    def call_intrinsic(self, name: str, return_type: Any, *arguments: Any) -> Any:
        """Call the LLVM intrinsic `llvm.<name>` with `arguments`."""
        function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
        return self.call(cgutils.get_or_insert_function(self.module, function_type, f"llvm.{name}"), arguments)


def define_intrinsic(return_type: Any, *parameter_types: Any) -> Callable[[Callable[..., Any]], Any]:
    """Declare a Numba intrinsic.

    Args:
        return_type: The Numba type of the result.
        *parameter_types: The Numba type to which each argument is cast, or ANY_ARRAY.

    Returns:
        A decorator for a function `emit(builder, *arguments)` that emits the IR. Kernels omit `builder` in the call.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate_code(context: Any, ir_builder: Any, signature: Any, packed_arguments: Any) -> Any:
            arguments = cgutils.unpack_tuple(ir_builder, packed_arguments[0])
            builder = IntrinsicBuilder(context, ir_builder, return_type(*signature.args[0]), arguments)
            result = emit(builder, *arguments)
            return context.get_dummy_value() if result is None else result

        def resolve_signature(_: Any, *argument_types: Any) -> Any:
            resolved_types = [
                argument_type if parameter_type is ANY_ARRAY else parameter_type
                for argument_type, parameter_type in zip(argument_types, parameter_types, strict=True)
            ]
            return return_type(types.StarArgTuple.from_types(resolved_types)), generate_code

        resolve_signature.__name__ = emit.__name__
        return intrinsic(resolve_signature)

    return decorate
