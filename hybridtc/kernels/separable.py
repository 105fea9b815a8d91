"""A depthwise convolution fused with a pointwise one."""

from typing import Any

import numpy as np

from hybridtc.kernels.convolution import get_window_start, stack_taps
from hybridtc.kernels.jit import Array, inlined, kernel
from hybridtc.kernels.matmul import TILE_ROWS, multiply_into
from hybridtc.kernels.memory import accumulate, load, store
from hybridtc.kernels.simd import LANES, splat

CHUNK_TOKENS = 8 * TILE_ROWS  # tokens that pass through both convolutions while they are in the L1 cache


def stack_separable_taps(depthwise_weight: Any, pointwise_weight: Any) -> Any:
    """`stack_taps` for the one convolution that equals the two, from their `nn.Conv1d` weights."""
    return stack_taps(pointwise_weight * depthwise_weight[:, 0])


@inlined
def _apply_depthwise(inputs: Array, token: int, text: tuple[int, int], weight: Array, out: Array, row: int) -> None:
    start = get_window_start(token, len(weight))
    for column in range(0, weight.shape[1], 2 * LANES):
        low = high = splat(0.0)
        for neighbor in range(max(start, text[0]), min(start + len(weight), text[1])):
            low += load(inputs, (neighbor, column)) * load(weight, (neighbor - start, column))
            high += load(inputs, (neighbor, column + LANES)) * load(weight, (neighbor - start, column + LANES))
        store(out, (row, column), low)
        store(out, (row, column + LANES), high)


@kernel
def separable_forward(
    inputs: Array, offsets: Array, weight: Array, panels: Array, affine: Array, relu: bool, hidden: Array, out: Array
) -> None:
    """Fill `out` `[tokens, outputs]`.

    Args:
        weight: The depthwise weights, `[kernel_size, channels]`.
        panels, affine: The pointwise weights and bias, as `multiply_into` takes them.
        hidden: Receives the depthwise result. It has a row for each token, or is scratch space of `CHUNK_TOKENS` rows.
    """
    text, lower_bound = 0, 0.0 if relu else -np.inf
    for first in range(0, len(inputs), CHUNK_TOKENS):
        token_count, first_row = min(CHUNK_TOKENS, len(inputs) - first), first if len(hidden) == len(inputs) else 0
        for row in range(token_count):
            while offsets[text + 1] <= first + row:
                text += 1
            _apply_depthwise(inputs, first + row, (offsets[text], offsets[text + 1]), weight, hidden, first_row + row)
        multiply_into(out[first:], hidden, first_row, token_count, panels, out.shape[1], affine, lower_bound)


@kernel
def depthwise_backward(
    inputs: Array, offsets: Array, weight: Array, grad: Array, grad_inputs: Array, grad_weight: Array
) -> None:
    for text in range(len(offsets) - 1):
        for token in range(offsets[text], offsets[text + 1]):
            start = get_window_start(token, len(weight))
            for column in range(0, weight.shape[1], LANES):
                grad_token = load(grad, (token, column))
                for neighbor in range(max(start, offsets[text]), min(start + len(weight), offsets[text + 1])):
                    accumulate(grad_inputs, (neighbor, column), grad_token * load(weight, (neighbor - start, column)))
                    accumulate(grad_weight, (neighbor - start, column), grad_token * load(inputs, (neighbor, column)))
