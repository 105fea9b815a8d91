"""Recurrent layers and attention: the counterparts of `ops.recurrent` and `ops.attention`."""

import numpy as np

from hybridtc.inference.graph import Graph, Value, require, require_shape
from hybridtc.inference.operators.registry import register_operator
from hybridtc.inference.operators.rowwise import project
from hybridtc.inference.program import Node
from hybridtc.kernels.attention import attention_forward, create_attention_scratch, multi_head_attention_forward
from hybridtc.kernels.jit import Array
from hybridtc.kernels.lookup_table import TableView
from hybridtc.kernels.memory import allocate
from hybridtc.kernels.recurrent import pack_recurrent_weights, recurrent_forward
from hybridtc.text.packed_ids import PackedTokenIds

_MAX_QUANTIZED_HIDDEN_SIZE = 256  # a longer int32 sum leaves each weight too few bits
_MAX_WINDOW_SIZE = 8192


@register_operator
def run_rnn(graph: Graph, x: Value, rnn: list[Array], reverse: bool) -> Value:
    input_weight, hidden_weight, input_bias, hidden_bias = rnn
    require_shape(hidden_weight, None, None)
    gate_dim, hidden_size = hidden_weight.shape
    require(gate_dim / hidden_size in (1, 3, 4), f"no cell has weights of shape {[gate_dim, hidden_size]}")
    require_shape(input_weight, gate_dim, x.dim)
    require_shape(input_bias, gate_dim)
    require_shape(hidden_bias, gate_dim)
    # A cell without gates can amplify a rounding error at every step.
    quantize = hidden_size <= _MAX_QUANTIZED_HIDDEN_SIZE and gate_dim > hidden_size
    weights, reverse = pack_recurrent_weights(hidden_weight, input_bias, hidden_bias, quantize), bool(reverse)

    def apply(inputs: TableView, texts: PackedTokenIds) -> Array:
        out = allocate(len(texts.ids), hidden_size)
        recurrent_forward(inputs, texts.offsets, reverse, weights, out)
        return out

    return x.with_tokens(apply, graph.get_view(project(graph, x, input_weight)), x.layout, dim=hidden_size)


@register_operator
def attend(graph: Graph, x: Value, position_weights: Array) -> Value:
    require_shape(position_weights, None, len(position_weights))
    position_weights = position_weights.T.copy()

    def apply(rows: Array, texts: PackedTokenIds) -> Array:
        out = np.zeros((texts.text_count, x.dim), np.float32)
        scratch = create_attention_scratch(len(position_weights), texts.offsets, x.dim)
        attention_forward(rows, texts.offsets, position_weights, scratch, out)
        out /= np.maximum(texts.lengths, 1)[:, None]
        return out

    return Value(Node(apply, graph.get_dense(x), x.layout), x.dim)


@register_operator
def attend_multi_head(graph: Graph, x: Value, head_count: int, window_size: int) -> Value:
    require(type(head_count) is int and head_count > 0, f"head_count must be a positive integer, got {head_count!r}")
    require(type(window_size) is int and 0 < window_size <= _MAX_WINDOW_SIZE, f"bad window_size {window_size!r}")
    require(x.dim > 0 and x.dim % (3 * head_count) == 0, f"{x.dim} columns do not divide into {head_count} heads")
    head_dim = x.dim // (3 * head_count)

    def apply(rows: Array, texts: PackedTokenIds) -> Array:
        heads = rows.reshape(len(rows), 3, head_count, head_dim).transpose(1, 2, 0, 3).copy()
        out = np.empty_like(heads[0])
        scratch = create_attention_scratch(window_size, texts.offsets, head_dim)
        for query, key, value, head_out in zip(*heads, out, strict=True):
            multi_head_attention_forward(query, key, value, texts.offsets, window_size, scratch, head_out)
        return out.swapaxes(0, 1).copy().reshape(len(rows), head_count * head_dim)

    return x.with_tokens(apply, graph.get_dense(x), x.layout, dim=head_count * head_dim)
