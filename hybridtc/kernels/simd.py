"""A SIMD vector of `LANES` elements for Numba kernels, with arithmetic operators.

LLVM lowers it to the machine's registers (AVX-512, AVX2 or NEON). Explicit vectors keep accumulators in registers
across nested loops, which Numba's automatic vectorizer does not.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from hybridtc.kernels.jit import inlined

Vector = Any  # in annotations: a value that exists only inside a kernel

# Two registers, so that each operation has independent work to overlap.
_CPU_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 32 if "+avx512f" in _CPU_FEATURES else 16

INT32, FLOAT = ir.IntType(32), ir.FloatType()


class VectorType(types.Type):
    """The Numba type of an LLVM vector."""

    def __init__(self, element_type: ir.Type, length: int = LANES) -> None:
        super().__init__(f"hybridtc.Vector[{length} x {element_type}]")
        self.llvm_type = ir.VectorType(element_type, length)


register_model(VectorType)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm_type))
FLOAT_VECTOR, INT_VECTOR = VectorType(FLOAT), VectorType(INT32)


def emit_call(builder: Any, name: str, return_type: Any, *arguments: Any, **options: Any) -> Any:
    """Emit a call to the LLVM intrinsic `name`."""
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


def emit_broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, INT32(0)), empty, INT_VECTOR.llvm_type(None))


def _define_lanewise(emit: Callable[..., Any], return_type: Any = FLOAT_VECTOR) -> Callable[..., Any]:
    """Return the typing function of an intrinsic whose arguments are float vectors, or scalars to broadcast."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def to_vector(value: Any, value_type: Any) -> Any:
            if value_type == FLOAT_VECTOR:
                return value
            return emit_broadcast(builder, context.cast(builder, value, value_type, types.float32))

        return emit(builder, *map(to_vector, values, signature.args, strict=True))

    return lambda *argument_types: (return_type(*argument_types), generate)


def _define_operator(symbol: Any, instruction: str) -> None:
    # The "contract" flag lets LLVM fuse a multiplication and an addition.
    typer = _define_lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    apply = intrinsic(lambda _, a, b: typer(a, b))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if FLOAT_VECTOR in (a, b) else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """Return `scalar` in every lane."""
    return _define_lanewise(lambda builder, vector: vector)(scalar)


@intrinsic
def get_lane_indices(_: Any) -> Any:
    """Return the vector 0, 1, ..., `LANES - 1`."""
    return _define_lanewise(lambda builder: FLOAT_VECTOR.llvm_type(list(range(LANES))))()


@intrinsic
def select_greater(_: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where `a > b`, and `if_false` in the others."""
    typer = _define_lanewise(lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered(">", a, b), x, y))
    return typer(a, b, if_true, if_false)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """Return the lanewise maximum, or `b` where either is NaN."""
    return _define_lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))(a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """Return the lanewise minimum, or `b` where either is NaN."""
    return _define_lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))(a, b)


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""

    def emit(builder: Any, lanes: Any) -> Any:
        return emit_call(builder, f"llvm.vector.reduce.fadd.v{LANES}f32", FLOAT, FLOAT(0), lanes, fastmath=["reassoc"])

    return _define_lanewise(emit, types.float32)(vector)


@intrinsic
def _shift_into_exponent(_: Any, vector: Any) -> Any:
    """Return the floats whose exponent fields are the low bits of `vector`."""

    def emit(builder: Any, lanes: Any) -> Any:
        shifted = builder.shl(builder.bitcast(lanes, INT_VECTOR.llvm_type), INT_VECTOR.llvm_type([23] * LANES))
        return builder.bitcast(shifted, FLOAT_VECTOR.llvm_type)

    return _define_lanewise(emit)(vector)


@inlined
def exp(x: Vector) -> Vector:
    """Compute e^x = 2^n · e^r with |r| ≤ ln(2) / 2, to float32 precision. `x` is clamped to avoid subnormals."""
    x = minimum(60.0, maximum(-60.0, x))
    shift = 1.5 * 2**23 + 127  # adding it rounds to an integer, and leaves n + 127 in the low bits
    shifted = x * 1.4426950408889634 + shift
    r = x - (shifted - shift) * 0.6931471805599453
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _shift_into_exponent(shifted)


@inlined
def tanh(x: Vector) -> Vector:
    """A rational minimax fit, with an error below 4e-7. Its dependency chain is half as long as one through `exp`."""
    x = minimum(8.0, maximum(-8.0, x))
    s = x * x
    numerator = 1.0 + s * (0.134158608 + s * (3.53708011e-3 + s * (2.12994102e-5 + s * 1.43330609e-8)))
    denominator = 1.0 + s * (0.46749187 + s * (2.6034497e-2 + s * (3.35377494e-4 + s * 8.17190303e-7)))
    return x * numerator / denominator


@inlined
def sigmoid(x: Vector) -> Vector:
    return 0.5 + 0.5 * tanh(0.5 * x)
