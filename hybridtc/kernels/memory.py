"""Aligned allocation, and the loads and stores of SIMD vectors.

A load or store is masked at the end of an array's row. Nothing checks the other indices: callers validate shapes.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hybridtc.kernels.jit import Array, inlined
from hybridtc.kernels.simd import FLOAT_VECTOR, INT32, INT_VECTOR, LANES, Vector, emit_broadcast, emit_call

_CACHE_LINE_BYTES = 64
_MIN_ALIGNED_SIZE = 4096  # elements: aligning a smaller array costs more than it saves
_LLVM_SUFFIXES = {types.float32: "f32", types.int16: "i16"}


def allocate(*shape: int, dtype: Any = np.float32) -> Array:
    """Return an uninitialized array that starts on a cache line. NumPy requests huge pages for a large one."""
    size = math.prod(shape)
    if size < _MIN_ALIGNED_SIZE:
        return np.empty(shape, dtype)
    memory = np.empty(size + _CACHE_LINE_BYTES, dtype)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES // memory.itemsize
    return memory[start : start + size].reshape(shape)


def emit_item_pointer(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any]:
    """For the arguments `(array, index, ...)`, emit `&array[index]` and the number of items left in that row."""
    array_type, index_types = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    index = [
        context.cast(builder, value, value_type, types.intp)
        for value, value_type in zip(cgutils.unpack_tuple(builder, values[1]), index_types, strict=True)
    ]
    row_length = cgutils.unpack_tuple(builder, array.shape)[-1]
    return cgutils.get_item_pointer(context, builder, array_type, array, index), builder.sub(row_length, index[-1])


def _emit_lane_mask(builder: Any, item_count: Any) -> Any:
    lane_indices = INT_VECTOR.llvm_type(list(range(LANES)))
    return builder.icmp_signed("<", lane_indices, emit_broadcast(builder, builder.trunc(item_count, INT32)))


def _emit_load(context: Any, builder: Any, dtype: Any, pointer: Any, item_count: Any) -> Any:
    vector_type = ir.VectorType(context.get_data_type(dtype), LANES)
    pointer, result = builder.bitcast(pointer, vector_type.as_pointer()), cgutils.alloca_once(builder, vector_type)
    with builder.if_else(builder.icmp_signed(">=", item_count, item_count.type(LANES)), likely=True) as (full, partial):
        with full:
            builder.store(builder.load(pointer, typ=vector_type, align=1), result)
        with partial:
            name, mask = f"llvm.masked.load.v{LANES}{_LLVM_SUFFIXES[dtype]}.p0", _emit_lane_mask(builder, item_count)
            builder.store(emit_call(builder, name, vector_type, pointer, INT32(1), mask, vector_type(None)), result)
    vector = builder.load(result)
    return vector if dtype == types.float32 else builder.sitofp(vector, FLOAT_VECTOR.llvm_type)


def _is_addressable(array: Any, index: Any) -> bool:
    return array.layout == "C" and array.ndim == len(index) and array.dtype in _LLVM_SUFFIXES


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load the float32 or int16 items from `array[index]` on, as floats. Lanes past the end of the row are zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_load(context, builder, array.dtype, *emit_item_pointer(context, builder, signature, values))

    return (FLOAT_VECTOR(array, index), generate) if _is_addressable(array, index) else None


@intrinsic
def load_from_address(_: Any, like: Any, row_address: Any, column: Any, item_count: Any) -> Any:
    """As `load`, for up to `item_count` items from `column` of the row at `row_address`, in the dtype of `like`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        row = builder.inttoptr(values[1], context.get_data_type(like.dtype).as_pointer())
        return _emit_load(context, builder, like.dtype, builder.gep(row, [values[2]]), values[3])

    return FLOAT_VECTOR(like, types.int64, types.int64, types.int64), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store a float vector from `array[index]` on, up to the end of the row. An int16 array gets it rounded."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, item_count = emit_item_pointer(context, builder, signature, values)
        items = values[2]
        if array.dtype == types.int16:
            # Adding 1.5 · 2^23 leaves the nearest integer in the low bits, and is defined for NaN too.
            shifted = builder.fadd(items, FLOAT_VECTOR.llvm_type([1.5 * 2**23] * LANES))
            items = builder.trunc(builder.bitcast(shifted, INT_VECTOR.llvm_type), ir.VectorType(ir.IntType(16), LANES))
        pointer = builder.bitcast(pointer, items.type.as_pointer())
        is_full = builder.icmp_signed(">=", item_count, item_count.type(LANES))
        with builder.if_else(is_full, likely=True) as (full, partial):
            with full:
                builder.store(items, pointer, align=1)
            with partial:
                name = f"llvm.masked.store.v{LANES}{_LLVM_SUFFIXES[array.dtype]}.p0"
                emit_call(builder, name, ir.VoidType(), items, pointer, INT32(1), _emit_lane_mask(builder, item_count))

    return (types.void(array, index, vector), generate) if _is_addressable(array, index) else None


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start loading the cache line at `address`. An invalid address is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.inttoptr(values[0], cgutils.voidptr_t)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))

    return types.void(types.int64), generate


@inlined
def get_row_address(array: Array, row: int) -> Any:
    return np.int64(array.ctypes.data) + row * array.strides[0]


@inlined
def accumulate(array: Array, index: tuple[int, ...], vector: Vector) -> None:
    store(array, index, load(array, index) + vector)
