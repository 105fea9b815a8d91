"""Operators whose every output row depends only on the same row of the input."""

from dataclasses import replace

import numpy as np

from hybridtc.data.problem_type import compute_softmax
from hybridtc.inference.graph import Graph, Value, require, require_shape
from hybridtc.inference.operators.registry import register_operator
from hybridtc.kernels.jit import Array
from hybridtc.kernels.matmul import multiply, pack_weight
from hybridtc.kernels.memory import allocate


def create_affine(output_dim: int, bias: Array | None) -> Array:
    """Return the `affine` argument of `multiply` that adds `bias`."""
    affine = np.zeros((2, output_dim), np.float32)
    affine[0] = 1
    if bias is not None:
        require_shape(bias, output_dim)
        affine[1] = bias
    return affine


def project(graph: Graph, x: Value, weight: Array) -> Value:
    """`linear` without a bias, which commutes with `x.scale` and so keeps a scaled value per word."""
    return replace(linear(graph, replace(x, scale=None), weight, None), scale=x.scale)


@register_operator
def linear(graph: Graph, x: Value, weight: Array, bias: Array | None) -> Value:
    require_shape(weight, None, x.dim)
    panels, output_dim, affine = pack_weight(weight), len(weight), create_affine(len(weight), bias)

    def apply(rows: Array) -> Array:
        out = allocate(len(rows), output_dim)
        multiply(out, rows, panels, affine, -np.inf)
        return out

    return graph.map_rows(apply, x, dim=output_dim)


@register_operator
def embedding(graph: Graph, indices: Value, weight: Array) -> Value:
    require(indices.dim == 1, "expected one index a row")
    require_shape(weight, None, None)

    def apply(rows: Array) -> Array:
        return weight.take(rows[:, 0].astype(np.intp), 0, mode="clip")

    return graph.map_rows(apply, indices, dim=weight.shape[1])


@register_operator
def batch_norm(graph: Graph, x: Value, mean: Array, variance: Array, weight: Array, bias: Array, eps: float) -> Value:
    for parameter in (mean, variance, weight, bias):
        require_shape(parameter, x.dim)
    scale = weight / np.sqrt(variance + float(eps))
    return graph.map_rows(lambda rows: (rows - mean) * scale + bias, x, dim=x.dim)


@register_operator
def layer_norm(graph: Graph, x: Value, weight: Array, bias: Array, eps: float) -> Value:
    for parameter in (weight, bias):
        require_shape(parameter, x.dim)
    eps = float(eps)

    def apply(rows: Array) -> Array:
        centered = rows - rows.mean(1, keepdims=True)
        return centered / np.sqrt(np.square(centered).mean(1, keepdims=True) + eps) * weight + bias

    return graph.map_rows(apply, x, dim=x.dim)


@register_operator
def softmax(graph: Graph, x: Value) -> Value:
    require(x.dim > 0, "expected at least one column")
    return graph.map_rows(compute_softmax, x, dim=x.dim)


@register_operator
def concatenate(graph: Graph, parts: list[Value]) -> Value:
    return graph.map_rows(lambda *rows: np.concatenate(rows, 1), *parts, dim=sum(part.dim for part in parts))


@register_operator
def slice_columns(graph: Graph, x: Value, start: int | None, stop: int | None) -> Value:
    return graph.map_rows(lambda rows: rows[:, start:stop].copy(), x, dim=len(range(x.dim)[start:stop]))
