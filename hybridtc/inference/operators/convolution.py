"""Convolutions along the text: the counterparts of `ops.convolution`, `ops.separable` and `ops.convolution_max`."""

import numpy as np

from hybridtc.inference.graph import Graph, Value, require, require_shape
from hybridtc.inference.operators.registry import register_operator
from hybridtc.inference.operators.rowwise import create_affine, project
from hybridtc.inference.program import Node
from hybridtc.kernels.convolution import stack_taps, sum_taps_forward
from hybridtc.kernels.convolution_max import convolution_max_forward
from hybridtc.kernels.jit import Array
from hybridtc.kernels.lookup_table import TableView
from hybridtc.kernels.matmul import pack_weight
from hybridtc.kernels.memory import allocate
from hybridtc.kernels.separable import CHUNK_TOKENS, separable_forward, stack_separable_taps
from hybridtc.text.packed_ids import PackedTokenIds


def _sum_taps(graph: Graph, x: Value, tap_weight: Array, bias: Array, relu: bool) -> Value:
    def apply(taps: TableView, texts: PackedTokenIds) -> Array:
        out = allocate(len(texts.ids), len(bias))
        sum_taps_forward(taps, texts.offsets, bias, relu, out)
        return out

    return x.with_tokens(apply, graph.get_view(project(graph, x, tap_weight)), x.layout, dim=len(bias))


@register_operator
def convolve(graph: Graph, x: Value, convolution: list[Array], relu: bool) -> Value:
    weight, bias = convolution
    require_shape(weight, None, x.dim, None)
    require_shape(bias, len(weight))
    return _sum_taps(graph, x, stack_taps(weight), bias, bool(relu))


@register_operator
def convolve_separably(graph: Graph, x: Value, depthwise: list[Array], pointwise: list[Array], relu: bool) -> Value:
    (depthwise_weight,), (pointwise_weight, bias), relu = depthwise, pointwise, bool(relu)
    require_shape(depthwise_weight, x.dim, 1, None)
    require_shape(pointwise_weight, None, x.dim, 1)
    require_shape(bias, len(pointwise_weight))
    if x.is_per_word:
        return _sum_taps(graph, x, stack_separable_taps(depthwise_weight, pointwise_weight), bias, relu)
    weight, affine = depthwise_weight[:, 0].T.copy(), create_affine(len(bias), bias)
    panels = pack_weight(pointwise_weight[..., 0])

    def apply(rows: Array, texts: PackedTokenIds) -> Array:
        out = allocate(len(rows), len(bias))
        separable_forward(rows, texts.offsets, weight, panels, affine, relu, allocate(CHUNK_TOKENS, x.dim), out)
        return out

    return x.with_tokens(apply, graph.get_dense(x), x.layout, dim=len(bias))


@register_operator
def convolve_max(graph: Graph, x: Value, convolutions: list[Array], k: int, text_order: bool) -> Value:
    weights, biases = convolutions[::2], convolutions[1::2]
    filter_count, text_order = len(weights[0]), bool(text_order)
    for weight, bias in zip(weights, biases, strict=True):
        require_shape(weight, filter_count, x.dim, None)
        require_shape(bias, filter_count)
    require(type(k) is int and k > 0, f"k must be a positive integer, got {k!r}")
    kernel_sizes, stacked_bias = np.array([weight.shape[2] for weight in weights]), np.stack(biases)[:, None]
    dim = len(weights) * k * filter_count

    def apply(taps: TableView, texts: PackedTokenIds) -> Array:
        values = allocate(texts.text_count * len(weights), k, filter_count)
        positions = np.empty_like(values) if text_order else None
        convolution_max_forward(taps, texts.offsets, kernel_sizes, values, positions)
        if positions is not None:
            values = np.take_along_axis(values, positions.argsort(1), 1)
        values = values.reshape(texts.text_count, len(weights), k, filter_count)
        values += stacked_bias
        return values.reshape(texts.text_count, dim)

    # Rounding can swap two nearly equal values, which in text order changes the result by far more than the rounding.
    taps = graph.get_view(project(graph, x, np.concatenate(list(map(stack_taps, weights)))), exact=text_order)
    return Value(Node(apply, taps, x.layout), dim)
