"""Windowed self-attention with position weights, summed over each text.

The sum of the rows of `A X` is `(column sums of A) X`, so the second matrix product is never computed.
"""

from typing import NamedTuple

import numpy as np

from hybridtc.kernels.jit import Array, inlined, kernel
from hybridtc.kernels.matmul import multiply_into, pack_into
from hybridtc.kernels.memory import accumulate, allocate, load, store
from hybridtc.kernels.simd import LANES, exp, get_lane_indices, maximum, reduce_sum, select_greater, splat


class AttentionScratch(NamedTuple):
    panels: Array  # a window's vectors, packed
    attention: Array  # [keys, queries]. A query is a lane, so no softmax sum crosses lanes.


def create_attention_scratch(window_size: int, offsets: Array, dim: int) -> AttentionScratch:
    max_tokens = min(window_size, (offsets[1:] - offsets[:-1]).max(initial=1))
    vector_count = -(-max_tokens // LANES)
    # An odd number of vectors a row keeps a column's entries from evicting each other from the cache.
    return AttentionScratch(allocate(vector_count, dim, LANES), allocate(max_tokens, (vector_count | 1) * LANES))


@inlined
def _compute_attention(queries: Array, keys: Array, start: int, token_count: int, scratch: AttentionScratch) -> None:
    attention, scale = scratch.attention, 1 / np.sqrt(keys.shape[1])
    pack_into(scratch.panels, queries, start, token_count)
    multiply_into(attention, keys, start, token_count, scratch.panels, token_count, None, -np.inf)
    for query in range(0, token_count, LANES):
        max_score, denominator = splat(-np.inf), splat(0.0)
        for key in range(token_count):
            max_score = maximum(load(attention, (key, query)), max_score)
        for key in range(token_count):
            exponential = exp((load(attention, (key, query)) - max_score) * scale)
            store(attention, (key, query), exponential)
            denominator += exponential
        factor = select_greater(token_count - query, get_lane_indices(), 1.0 / denominator, 0.0)
        for key in range(token_count):
            store(attention, (key, query), load(attention, (key, query)) * factor)


@inlined
def _sum_key_weights(attention: Array, position_weights: Array, key: int, token_count: int) -> float:
    total = splat(0.0)
    for query in range(0, token_count, LANES):
        total += load(attention, (key, query)) * load(position_weights, (key, query))
    return reduce_sum(total)


@kernel
def attention_forward(x: Array, offsets: Array, position_weights: Array, scratch: AttentionScratch, out: Array) -> None:
    """Add each text's attended vectors to `out` `[texts, dim]`. `position_weights` is `[keys, queries]`."""
    window_size = len(position_weights)
    for text in range(len(out)):
        for start in range(offsets[text], offsets[text + 1], window_size):
            token_count = min(window_size, offsets[text + 1] - start)
            _compute_attention(x, x, start, token_count, scratch)
            for key in range(token_count):
                key_weight = _sum_key_weights(scratch.attention, position_weights, key, token_count)
                for column in range(0, x.shape[1], LANES):
                    accumulate(out, (text, column), load(x, (start + key, column)) * key_weight)


@kernel
def multi_head_attention_forward(
    queries: Array, keys: Array, values: Array, offsets: Array, window_size: int, scratch: AttentionScratch, out: Array
) -> None:
    """Fill `out` with one head's scaled dot-product attention. The four arrays are `[tokens, head_dim]`."""
    for text in range(len(offsets) - 1):
        for start in range(offsets[text], offsets[text + 1], window_size):
            token_count = min(window_size, offsets[text + 1] - start)
            _compute_attention(queries, keys, start, token_count, scratch)
            for query in range(token_count):
                for column in range(0, out.shape[1], LANES):
                    total = splat(0.0)
                    for key in range(token_count):
                        total += load(values, (start + key, column)) * scratch.attention[key, query]
                    store(out, (start + query, column), total)


@kernel
def attention_backward(
    x: Array,
    offsets: Array,
    position_weights: Array,
    scratch: AttentionScratch,
    grad: Array,
    grad_x: Array,
    grad_position_weights: Array,
) -> None:
    """Fill `grad_x`, and add to `grad_position_weights`. The attention is recomputed."""
    window_size, attention = len(position_weights), scratch.attention
    grad_key_weights = np.empty(window_size, np.float32)
    for text in range(len(grad)):
        for start in range(offsets[text], offsets[text + 1], window_size):
            token_count = min(window_size, offsets[text + 1] - start)
            _compute_attention(x, x, start, token_count, scratch)
            for key in range(token_count):
                key_weight, dot = _sum_key_weights(attention, position_weights, key, token_count), splat(0.0)
                for column in range(0, x.shape[1], LANES):
                    store(grad_x, (start + key, column), load(grad, (text, column)) * key_weight)
                    dot += load(grad, (text, column)) * load(x, (start + key, column))
                grad_key_weights[key] = reduce_sum(dot)
            for query in range(0, token_count, LANES):  # through the softmax, in place
                expectation = splat(0.0)
                for key in range(token_count):
                    grad_weight = load(attention, (key, query)) * grad_key_weights[key]
                    accumulate(grad_position_weights, (key, query), grad_weight)
                    expectation += grad_weight * load(position_weights, (key, query))
                for key in range(token_count):
                    deviation = load(position_weights, (key, query)) * grad_key_weights[key] - expectation
                    store(attention, (key, query), load(attention, (key, query)) * deviation)
            _backpropagate_scores(x, start, token_count, attention, grad_x)


@kernel
def _backpropagate_scores(x: Array, start: int, token_count: int, grad_scores: Array, grad_x: Array) -> None:
    """Add `(G + Gᵀ) X / √dim` to `grad_x`, since each token is both a key and a query."""
    dim = x.shape[1]
    symmetric, product = np.empty((token_count, token_count), np.float32), np.empty((token_count, dim), np.float32)
    panels = np.empty((-(-dim // LANES), token_count, LANES), np.float32)
    for key in range(token_count):
        for query in range(token_count):
            symmetric[key, query] = grad_scores[key, query] + grad_scores[query, key]
        for column in range(0, dim, LANES):
            store(panels, (column // LANES, key, 0), load(x, (start + key, column)))
    multiply_into(product, symmetric, 0, token_count, panels, dim, None, -np.inf)
    for key in range(token_count):
        for column in range(0, dim, LANES):
            accumulate(grad_x, (start + key, column), load(product, (key, column)) * (1 / np.sqrt(dim)))
