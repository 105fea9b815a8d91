"""Reductions over each text's tokens: the counterparts of `ops.pooling`."""

import numpy as np

from hybridtc.inference.graph import Graph, Value, require, require_shape
from hybridtc.inference.operators.registry import register_operator
from hybridtc.inference.operators.rowwise import linear
from hybridtc.inference.program import Node
from hybridtc.kernels.jit import Array
from hybridtc.kernels.lookup_table import TableView, view_rows
from hybridtc.kernels.pooling import max_pool_forward, sum_pool_forward
from hybridtc.text.packed_ids import PackedTokenIds


def _compute_means(view: TableView, texts: PackedTokenIds, kernel_size: int = 1) -> Array:
    text_count, dim = texts.text_count, view.table.shape[1]
    out = np.empty((text_count, kernel_size, dim), np.float32)
    sum_pool_forward(view, texts.offsets, True, out, None)
    return out.reshape(text_count, kernel_size * dim)


def _compute_maxima(view: TableView, texts: PackedTokenIds) -> Array:
    out = np.empty((texts.text_count, view.table.shape[1]), np.float32)
    max_pool_forward(view, texts.offsets, out, None)
    return out


@register_operator
def mean_pool(graph: Graph, x: Value) -> Value:
    return Value(Node(_compute_means, graph.get_view(x), x.layout), x.dim)


@register_operator
def max_pool(graph: Graph, x: Value) -> Value:
    return Value(Node(_compute_maxima, graph.get_view(x), x.layout), x.dim)


@register_operator
def mean_pool_convolution(graph: Graph, x: Value, convolution: list[Array]) -> Value:
    weight, bias = convolution
    require_shape(weight, None, x.dim, None)
    output_dim, _, kernel_size = weight.shape
    means = Node(lambda view, texts: _compute_means(view, texts, kernel_size), graph.get_view(x), x.layout)
    result = linear(graph, Value(means, kernel_size * x.dim), weight.swapaxes(1, 2).reshape(output_dim, -1), bias)
    return Value(Node(lambda rows, texts: rows * (texts.lengths > 0)[:, None], result.node, x.layout), output_dim)


@register_operator
def select_end_token(graph: Graph, x: Value, last: bool) -> Value:
    token_offset, dim = -bool(last), x.dim

    def apply(rows: Array, texts: PackedTokenIds) -> Array:
        out, nonempty = np.zeros((texts.text_count, dim), np.float32), texts.lengths.nonzero()[0]
        out[nonempty] = rows[texts.offsets[nonempty - token_offset] + token_offset]
        return out

    return Value(Node(apply, graph.get_dense(x), x.layout), dim)


@register_operator
def normalize_exponentials(graph: Graph, scores: Value) -> Value:
    require(scores.dim == 1, "expected one score a token")

    def apply(rows: Array, texts: PackedTokenIds) -> Array:
        lengths = texts.lengths
        exponentials = np.exp(rows - _compute_maxima(view_rows(rows), texts).repeat(lengths, 0))
        return exponentials / _compute_means(view_rows(exponentials), texts).repeat(lengths, 0)

    return scores.with_tokens(apply, graph.get_dense(scores), scores.layout, dim=1)


@register_operator
def max_pool_neighbors(graph: Graph, x: Value) -> Value:
    def apply(rows: Array, texts: PackedTokenIds) -> Array:
        out, has_previous = rows.copy(), (texts.get_positions()[1:] > 0)[:, None]
        np.maximum(out[1:], rows[:-1], out=out[1:], where=has_previous)
        np.maximum(out[:-1], rows[1:], out=out[:-1], where=has_previous)
        return out

    return x.with_tokens(apply, graph.get_dense(x), x.layout, dim=x.dim)
