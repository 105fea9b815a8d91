"""Operators that read token ids, or that select and scale tokens."""

from dataclasses import replace

import numpy as np

from hybridtc.inference.graph import Graph, Value, require, require_shape
from hybridtc.inference.operators.registry import register_operator
from hybridtc.inference.program import Node
from hybridtc.kernels.jit import Array
from hybridtc.kernels.memory import allocate
from hybridtc.kernels.ngrams import score_ngrams
from hybridtc.kernels.tokens import find_known_words
from hybridtc.text.packed_ids import PackedTokenIds


@register_operator
def get_input_ids(graph: Graph) -> Value:
    """Return each token's id. A float32 holds any id below 2^24 exactly."""
    return Value(graph.word_ids, 1, graph.texts, is_per_word=True)


@register_operator
def get_positions(graph: Graph, x: Value) -> Value:
    return x.with_tokens(lambda texts: texts.get_positions().astype(np.float32)[:, None], x.layout, dim=1)


def _require_token_scalars(x: Value, scalars: Value) -> None:
    require(scalars.dim == 1 and scalars.layout is x.layout, "expected one number for each token of the batch")


@register_operator
def scale_tokens(graph: Graph, x: Value, factors: Value) -> Value:
    _require_token_scalars(x, factors)
    return replace(x, scale=factors if x.scale is None else graph.map_rows(np.multiply, x.scale, factors, dim=1))


@register_operator
def select_tokens(graph: Graph, x: Value, keep: Value) -> Value:
    _require_token_scalars(x, keep)
    token_indices = Node(lambda flags: (flags[:, 0] != 0).nonzero()[0], graph.get_dense(keep))
    texts = Node(PackedTokenIds.select_tokens, x.layout, token_indices)

    def select_rows(value: Value) -> Value:
        node = value.node
        if not value.is_per_word:
            node = Node(lambda rows, indices: rows.take(indices, 0), node, token_indices, token_dim=value.dim)
        return replace(value, node=node, texts=texts, scale=value.scale and select_rows(value.scale))

    return select_rows(x)


@register_operator
def has_known_word(graph: Graph, x: Value, roles: Array) -> Value:
    require_shape(roles, graph.vocab_size, dtype=np.int8)
    return Value(Node(lambda texts: find_known_words(texts.ids, texts.offsets, roles), x.layout), 1)


@register_operator
def compute_ngram_scores(graph: Graph, x: Value, slots: Array, weight: Array, squares: Array, bias: Array) -> Value:
    require_shape(weight, None, None)
    row_count, label_count = weight.shape
    require_shape(slots, None, dtype=np.int32)
    require_shape(squares, row_count)
    require_shape(bias, label_count)
    require(len(slots).bit_count() == 1, f"the number of slots must be a power of two, got {len(slots)}")
    table = allocate(row_count, label_count + 1)
    table[:, :-1], table[:, -1] = weight, squares
    require(slots.view(np.uint32).max() < row_count, f"a slot is outside the {row_count} rows of weights")

    return Value(Node(lambda texts: score_ngrams(texts.ids, texts.offsets, slots, table, bias), x.layout), label_count)
