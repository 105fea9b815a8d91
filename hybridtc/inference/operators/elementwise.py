"""Operators on single elements, with PyTorch's names and definitions. True is 1.0, and false is 0.0."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hybridtc.inference.graph import Graph, Value, require
from hybridtc.inference.operators.registry import OPERATORS
from hybridtc.kernels.jit import Array

type Operand = Value | Array | float

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _compute_sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _compute_elu(x: Array, alpha: Any) -> Array:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


def _compute_gelu(x: Array) -> Array:
    """With formula 7.1.26 of Abramowitz and Stegun for erf, whose error is below float32's precision."""
    t = 1 / (1 + 0.3275911 * np.abs(x) * 0.5**0.5)
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.maximum(x, 0) - 0.5 * np.abs(x) * series * np.exp(-0.5 * x * x)


def _as_float(comparison: np.ufunc) -> Callable[..., Array]:
    return lambda a, b: comparison(a, b).astype(np.float32)


# Each function with its number of operands.
ELEMENTWISE_FUNCTIONS: dict[str, tuple[Callable[..., Array], int]] = {
    "abs": (np.abs, 1),
    "exp": (np.exp, 1),
    "gelu": (_compute_gelu, 1),
    "log": (np.log, 1),
    "neg": (np.negative, 1),
    "relu": (lambda x: np.maximum(x, 0), 1),
    "selu": (lambda x: _SELU_SCALE * _compute_elu(x, _SELU_ALPHA), 1),
    "sigmoid": (_compute_sigmoid, 1),
    "silu": (lambda x: x * _compute_sigmoid(x), 1),
    "sqrt": (np.sqrt, 1),
    "tanh": (np.tanh, 1),
    "zeros_like": (np.zeros_like, 1),
    "elu": (_compute_elu, 2),
    "leaky_relu": (lambda x, slope: np.where(x > 0, x, slope * x), 2),
    "add": (np.add, 2),
    "sub": (np.subtract, 2),
    "mul": (np.multiply, 2),
    "div": (np.divide, 2),
    "remainder": (np.remainder, 2),
    "maximum": (np.maximum, 2),
    "minimum": (np.minimum, 2),
    "eq": (_as_float(np.equal), 2),
    "ne": (_as_float(np.not_equal), 2),
    "ge": (_as_float(np.greater_equal), 2),
    "gt": (_as_float(np.greater), 2),
    "le": (_as_float(np.less_equal), 2),
    "lt": (_as_float(np.less), 2),
    "addcmul": (lambda x, a, b: x + a * b, 3),
    "where": (np.where, 3),
}


def _map_elements(function: Callable[..., Array], operand_count: int, graph: Graph, *operands: Operand) -> Value:
    """Apply `function` to values, numbers and weight vectors. An operand with one column is broadcast."""
    require(len(operands) == operand_count, f"expected {operand_count} operands, got {len(operands)}")
    values = {index: operand for index, operand in enumerate(operands) if isinstance(operand, Value)}
    constants = {
        index: np.asarray(operands[index], np.float32) for index in range(operand_count) if index not in values
    }
    require(all(constant.ndim <= 1 for constant in constants.values()), "a constant operand is not a vector")
    shapes = [*((value.dim,) for value in values.values()), *(constant.shape for constant in constants.values())]

    def apply_with_constants(*arrays: Array) -> Array:
        arguments = list(arrays)
        for index, constant in constants.items():
            arguments.insert(index, constant)
        return function(*arguments)

    apply = apply_with_constants if constants else function
    return graph.map_rows(apply, *values.values(), dim=np.broadcast_shapes(*shapes)[0])


OPERATORS.update({name: partial(_map_elements, *definition) for name, definition in ELEMENTWISE_FUNCTIONS.items()})
