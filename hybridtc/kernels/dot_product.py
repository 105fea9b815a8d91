"""The inner step of a matrix product, in float32 or in int16.

An int16 step covers two items of the shared axis and sums them in int32. LLVM lowers that to `vpmaddwd`, to VNNI's
`vpdpwssd` or to NEON's widening multiplications, at up to twice the rate of float32.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hybridtc.kernels.memory import emit_item_pointer
from hybridtc.kernels.simd import FLOAT, FLOAT_VECTOR, INT32, INT_VECTOR, LANES, VectorType, emit_broadcast

_PAIR_VECTOR = VectorType(ir.IntType(16), 2 * LANES)


@intrinsic
def create_accumulator(_: Any, panels: Any) -> Any:
    """Return zeros of the type in which products with `panels` are summed."""
    vector = FLOAT_VECTOR if panels.dtype == types.float32 else INT_VECTOR
    return vector(panels), lambda *_: vector.llvm_type(None)


@intrinsic
def load_panel_row(_: Any, panels: Any, index: Any) -> Any:
    """Load `LANES` floats, or `LANES` pairs of int16, with no mask."""
    vector = FLOAT_VECTOR if panels.dtype == types.float32 else _PAIR_VECTOR

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = emit_item_pointer(context, builder, signature, values)[0]
        return builder.load(builder.bitcast(pointer, vector.llvm_type.as_pointer()), typ=vector.llvm_type, align=1)

    return vector(panels, index), generate


@intrinsic
def multiply_add(_: Any, left: Any, index: Any, panel_row: Any, total: Any) -> Any:
    """Return `total + left[index] * panel_row`. For int16, the last index counts pairs of items."""

    def generate_float(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scalar = builder.load(emit_item_pointer(context, builder, signature, values)[0], typ=FLOAT)
        product = builder.fmul(values[2], emit_broadcast(builder, scalar), flags=["contract"])
        return builder.fadd(values[3], product, flags=["contract"])

    def generate_integer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = emit_item_pointer(context, builder, signature, values)[0]
        pointer = builder.gep(pointer, [builder.extract_value(values[1], left.ndim - 1)])
        pair = builder.load(builder.bitcast(pointer, INT32.as_pointer()), typ=INT32, align=1)
        pairs = builder.bitcast(emit_broadcast(builder, pair), _PAIR_VECTOR.llvm_type)
        wide_type = ir.VectorType(INT32, 2 * LANES)
        products = builder.mul(builder.sext(values[2], wide_type), builder.sext(pairs, wide_type))
        even, odd = (
            builder.shuffle_vector(products, products, INT_VECTOR.llvm_type(list(range(first, 2 * LANES, 2))))
            for first in (0, 1)
        )
        return builder.add(values[3], builder.add(even, odd))

    if (left.dtype, panel_row) == (types.float32, FLOAT_VECTOR):
        return total(left, index, panel_row, total), generate_float
    if (left.dtype, panel_row) == (types.int16, _PAIR_VECTOR):
        return total(left, index, panel_row, total), generate_integer
    return None


@intrinsic
def to_float(_: Any, total: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return values[0] if total == FLOAT_VECTOR else builder.sitofp(values[0], FLOAT_VECTOR.llvm_type)

    return FLOAT_VECTOR(total), generate
