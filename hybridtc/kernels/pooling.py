"""Sum pooling and max pooling over each text's tokens. An empty text gives zeros."""

import numpy as np

from hybridtc.kernels.convolution import get_window_start
from hybridtc.kernels.jit import Array, inlined, kernel
from hybridtc.kernels.lookup_table import PREFETCH_TOKENS, TableView, load_token, prefetch_token
from hybridtc.kernels.memory import accumulate, load, store
from hybridtc.kernels.simd import LANES, maximum, select_greater, splat

_CHUNK_TOKENS = 256  # a long text is summed in chunks, which limits the rounding error


@inlined
def _get_uncovered_range(start: int, end: int, tap: int, kernel_size: int) -> tuple[int, int]:
    """Return the range of a text's tokens that `tap` of a centered window never covers."""
    shift = get_window_start(tap, kernel_size)
    return (start, min(start + shift, end)) if shift > 0 else (max(end + shift, start), end)


@kernel
def sum_pool_forward(view: TableView, offsets: Array, average: bool, out: Array, maxima: Array | None) -> None:
    """Set `out[text, tap]` to the sum of the vectors that `tap` covers as a window slides over the text.

    `out` is `[texts, kernel_size, dim]`, so a `kernel_size` of 1 gives plain sums. `average` divides by the length.
    `maxima` `[texts, dim]` receives the result of `max_pool_forward` from the same pass.
    """
    kernel_size = out.shape[1]
    for text in range(len(out)):
        start, end = offsets[text], offsets[text + 1]
        factor = 1 / max(end - start, 1) if average else 1.0
        for column in range(0, out.shape[2], 2 * LANES):
            low = high = splat(0.0)
            low_maximum = high_maximum = splat(-np.inf if end > start else 0.0)
            for chunk_start in range(start, end, _CHUNK_TOKENS):
                chunk_low = chunk_high = splat(0.0)
                for token in range(chunk_start, min(chunk_start + _CHUNK_TOKENS, end)):
                    prefetch_token(view, token + PREFETCH_TOKENS, column)
                    new_low, new_high = load_token(view, token, column), load_token(view, token, column + LANES)
                    chunk_low, chunk_high = chunk_low + new_low, chunk_high + new_high
                    low_maximum, high_maximum = maximum(new_low, low_maximum), maximum(new_high, high_maximum)
                low, high = low + chunk_low, high + chunk_high
            if maxima is not None:
                store(maxima, (text, column), low_maximum)
                store(maxima, (text, column + LANES), high_maximum)
            for tap in range(kernel_size):
                tap_low, tap_high = low, high
                for token in range(*_get_uncovered_range(start, end, tap, kernel_size)):
                    tap_low = tap_low - load_token(view, token, column)
                    tap_high = tap_high - load_token(view, token, column + LANES)
                store(out, (text, tap, column), tap_low * factor)
                store(out, (text, tap, column + LANES), tap_high * factor)


@kernel
def sum_pool_backward(offsets: Array, grad: Array, grad_tokens: Array) -> None:
    for text in range(len(grad)):
        for tap in range(grad.shape[1]):
            first, last = _get_uncovered_range(offsets[text], offsets[text + 1], tap, grad.shape[1])
            for token in range(offsets[text], offsets[text + 1]):
                if not first <= token < last:
                    for column in range(0, grad.shape[2], LANES):
                        accumulate(grad_tokens, (token, column), load(grad, (text, tap, column)))


@kernel
def max_pool_forward(view: TableView, offsets: Array, out: Array, positions: Array | None) -> None:
    """Fill `out` `[texts, dim]` with the maxima, and `positions` with their first positions in the text."""
    for text in range(len(out)):
        start, length = offsets[text], offsets[text + 1] - offsets[text]
        for column in range(0, out.shape[1], 2 * LANES):
            low = high = splat(-np.inf if length else 0.0)
            low_position = high_position = splat(0.0)
            for position in range(length):
                prefetch_token(view, start + position + PREFETCH_TOKENS, column)
                new_low = load_token(view, start + position, column)
                new_high = load_token(view, start + position, column + LANES)
                low_position = select_greater(new_low, low, position, low_position)
                high_position = select_greater(new_high, high, position, high_position)
                low, high = maximum(new_low, low), maximum(new_high, high)
            store(out, (text, column), low)
            store(out, (text, column + LANES), high)
            if positions is not None:
                store(positions, (text, column), low_position)
                store(positions, (text, column + LANES), high_position)


@kernel
def max_pool_backward(offsets: Array, positions: Array, grad: Array, grad_tokens: Array) -> None:
    for text in range(len(grad)):
        if offsets[text + 1] > offsets[text]:
            for channel in range(grad.shape[1]):
                grad_tokens[offsets[text] + int(positions[text, channel]), channel] = grad[text, channel]
