"""A convolution as a sum of taps, with zeros beyond the ends of each text.

A tap is the product of a token's vector with one position of the kernel. On word vectors it depends on the word alone,
so it is computed once for each word.
"""

from typing import Any

import numpy as np

from hybridtc.kernels.jit import Array, inlined, kernel
from hybridtc.kernels.lookup_table import PREFETCH_TOKENS, TableView, load_token_items, prefetch_token
from hybridtc.kernels.memory import load, store
from hybridtc.kernels.simd import LANES, Vector, maximum, splat


def stack_taps(weight: Any) -> Any:
    """Return `[kernel_size * outputs, inputs]` for an array or tensor `[outputs, inputs, kernel_size]`."""
    return weight.swapaxes(1, 2).swapaxes(0, 1).reshape(-1, weight.shape[1])


@inlined
def get_window_start(token: int, kernel_size: int) -> int:
    return token - (kernel_size - 1) // 2


@inlined
def sum_window(
    taps: TableView, window: tuple[int, int], text: tuple[int, int], column: int, tap_stride: int, item_count: int
) -> tuple[Vector, Vector]:
    """Sum the taps of up to `2 * LANES` filters, over the tokens that are in both `window` and `text`.

    The first tap's `item_count` filters start at `column` of a token's row.
    """
    low = high = splat(0.0)
    for token in range(max(window[0], text[0]), min(window[1], text[1])):
        tap_column = column + (token - window[0]) * tap_stride
        prefetch_token(taps, token + PREFETCH_TOKENS, tap_column)
        low += load_token_items(taps, token, tap_column, item_count)
        high += load_token_items(taps, token, tap_column + LANES, item_count - LANES)
    return low, high


@kernel
def sum_taps_forward(taps: TableView, offsets: Array, bias: Array, relu: bool, out: Array) -> None:
    """Fill `out` `[tokens, outputs]` from `taps`, whose dim is `kernel_size * outputs`."""
    kernel_size, lower_bound = taps.table.shape[1] // len(bias), 0.0 if relu else -np.inf
    for index in range(len(offsets) - 1):
        text = offsets[index], offsets[index + 1]
        for column in range(0, len(bias), 2 * LANES):
            low_bias, high_bias = load(bias, (column,)), load(bias, (column + LANES,))
            for token in range(text[0], text[1]):
                start = get_window_start(token, kernel_size)
                window = start, start + kernel_size
                low, high = sum_window(taps, window, text, column, len(bias), len(bias) - column)
                store(out, (token, column), maximum(lower_bound, low + low_bias))
                store(out, (token, column + LANES), maximum(lower_bound, high + high_bias))


@kernel
def sum_taps_backward(offsets: Array, grad: Array, grad_taps: Array) -> None:
    """Fill `grad_taps` `[tokens, kernel_size, outputs]`, which starts as zeros."""
    kernel_size = grad_taps.shape[1]
    for text in range(len(offsets) - 1):
        for token in range(offsets[text], offsets[text + 1]):
            start = get_window_start(token, kernel_size)
            for neighbor in range(max(start, offsets[text]), min(start + kernel_size, offsets[text + 1])):
                for column in range(0, grad.shape[1], LANES):
                    store(grad_taps, (neighbor, neighbor - start, column), load(grad, (token, column)))
