"""Convolutions of several kernel sizes, fused with k-max pooling over each text."""

import numpy as np

from hybridtc.kernels.convolution import sum_window
from hybridtc.kernels.jit import Array, inlined, kernel
from hybridtc.kernels.lookup_table import TableView, load_token
from hybridtc.kernels.memory import accumulate, load, store
from hybridtc.kernels.simd import LANES, Vector, maximum, select_greater, splat


@inlined
def _insert_top_k(values: Array, positions: Array | None, group: int, column: int, new: Vector, position: int) -> None:
    """Insert `new` into the descending `values[group]`. Among equal values, the earliest stays first."""
    displaced, displaced_position = new, splat(position)
    for rank in range(min(values.shape[1], position + 1)):
        kept = load(values, (group, rank, column))
        store(values, (group, rank, column), select_greater(new, kept, displaced, kept))
        displaced = select_greater(new, kept, kept, displaced)
        if positions is not None:
            kept_position = load(positions, (group, rank, column))
            store(positions, (group, rank, column), select_greater(new, kept, displaced_position, kept_position))
            displaced_position = select_greater(new, kept, kept_position, displaced_position)


@inlined
def _pool_maximum(
    taps: TableView, text: tuple[int, int], kernel_size: int, column: int, filter_count: int, item_count: int
) -> tuple[Vector, Vector]:
    """The case of k = 1 without positions, which stays in registers."""
    low_maximum = high_maximum = splat(-np.inf if text[1] - text[0] + kernel_size > 1 else 0.0)
    for start in range(text[0] - kernel_size + 1, text[1]):
        low, high = sum_window(taps, (start, start + kernel_size), text, column, filter_count, item_count)
        low_maximum, high_maximum = maximum(low, low_maximum), maximum(high, high_maximum)
    return low_maximum, high_maximum


@inlined
def _find_maximum(
    taps: TableView, text: tuple[int, int], kernel_size: int, column: int, filter_count: int, item_count: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the results of `_pool_maximum`, and then the index of the first window that has each."""
    low_maximum = high_maximum = splat(-np.inf if text[1] - text[0] + kernel_size > 1 else 0.0)
    low_position = high_position = position = splat(0.0)
    for start in range(text[0] - kernel_size + 1, text[1]):
        low, high = sum_window(taps, (start, start + kernel_size), text, column, filter_count, item_count)
        low_position = select_greater(low, low_maximum, position, low_position)
        high_position = select_greater(high, high_maximum, position, high_position)
        low_maximum, high_maximum = maximum(low, low_maximum), maximum(high, high_maximum)
        position += splat(1.0)
    return low_maximum, high_maximum, low_position, high_position


@inlined
def _pool_top_k(
    taps: TableView,
    text: tuple[int, int],
    kernel_size: int,
    first_column: int,
    values: Array,
    positions: Array | None,
    group: int,
    column: int,
) -> None:
    k, filter_count = values.shape[1:]
    window_count = text[1] - text[0] + kernel_size - 1
    for rank in range(k):  # a rank that no window fills stays zero
        for lane in (column, column + LANES):
            store(values, (group, rank, lane), splat(-np.inf if rank < window_count else 0.0))
            if positions is not None:
                store(positions, (group, rank, lane), splat(rank))
    for position in range(window_count):
        window = text[0] + position + 1 - kernel_size, text[0] + position + 1
        low, high = sum_window(taps, window, text, first_column + column, filter_count, filter_count - column)
        _insert_top_k(values, positions, group, column, low, position)
        _insert_top_k(values, positions, group, column + LANES, high, position)


@kernel
def convolution_max_forward(
    taps: TableView, offsets: Array, kernel_sizes: Array, values: Array, positions: Array | None
) -> None:
    """Fill `values` `[texts * convolutions, k, filters]`, and `positions` with the index of each value's window.

    `taps` holds the output of `stack_taps` for each convolution in turn.
    """
    k, filter_count = values.shape[1:]
    for index in range(len(offsets) - 1):
        text, first_column = (offsets[index], offsets[index + 1]), 0
        for convolution in range(len(kernel_sizes)):
            kernel_size, group = kernel_sizes[convolution], index * len(kernel_sizes) + convolution
            for column in range(0, filter_count, 2 * LANES):
                if k > 1:
                    _pool_top_k(taps, text, kernel_size, first_column, values, positions, group, column)
                    continue
                tap_column = first_column + column
                is_full = filter_count - column >= 2 * LANES  # a constant count compiles to loads without masks
                if positions is not None:
                    if is_full:
                        found = _find_maximum(taps, text, kernel_size, tap_column, filter_count, 2 * LANES)
                    else:
                        found = _find_maximum(taps, text, kernel_size, tap_column, filter_count, filter_count - column)
                    low, high, low_position, high_position = found
                    store(positions, (group, 0, column), low_position)
                    store(positions, (group, 0, column + LANES), high_position)
                elif is_full:
                    low, high = _pool_maximum(taps, text, kernel_size, tap_column, filter_count, 2 * LANES)
                else:
                    low, high = _pool_maximum(taps, text, kernel_size, tap_column, filter_count, filter_count - column)
                store(values, (group, 0, column), low)
                store(values, (group, 0, column + LANES), high)
            first_column += kernel_size * filter_count


@kernel
def convolution_max_backward(
    inputs: TableView,
    offsets: Array,
    kernel_sizes: Array,
    weight: Array,
    positions: Array,
    grad: Array,
    grad_tokens: Array,
    grad_weight: Array,
) -> None:
    """Add to `grad_tokens` and `grad_weight`. `positions` and `grad` are `[texts, convolutions, k, filters]`."""
    text_count, _, k, filter_count = grad.shape
    first_tap = 0
    for convolution, kernel_size in enumerate(kernel_sizes):
        for text in range(text_count):
            for rank in range(k):
                for channel in range(filter_count):
                    grad_value = grad[text, convolution, rank, channel]
                    if grad_value == 0:
                        continue
                    start = offsets[text] + int(positions[text, convolution, rank, channel]) - kernel_size + 1
                    for token in range(max(start, offsets[text]), min(start + kernel_size, offsets[text + 1])):
                        row = (first_tap + token - start) * filter_count + channel
                        for column in range(0, weight.shape[1], LANES):
                            accumulate(grad_weight, (row, column), load_token(inputs, token, column) * grad_value)
                            accumulate(grad_tokens, (token, column), load(weight, (row, column)) * grad_value)
        first_tap += kernel_size
