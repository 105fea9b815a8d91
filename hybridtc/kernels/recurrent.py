"""One direction of a recurrent layer: one matrix product and one pass over the gates for each step."""

from typing import NamedTuple

import numpy as np

from hybridtc.kernels.jit import Array, inlined, kernel
from hybridtc.kernels.lookup_table import TableView, prefetch_token
from hybridtc.kernels.matmul import INT16_INPUT_SCALE, TILE_ROWS, multiply_into, pack_weight, pack_weight_int16
from hybridtc.kernels.memory import allocate, load, store
from hybridtc.kernels.recurrent_cells import (
    RecurrentState,
    step_gru,
    step_gru_backward,
    step_lstm,
    step_lstm_backward,
    step_rnn,
)
from hybridtc.kernels.simd import LANES

_MAX_SLOTS = 4 * TILE_ROWS  # texts that advance together


class RecurrentWeights(NamedTuple):
    panels: Array  # the hidden-to-hidden weights, in float32 or int16
    affine: Array  # [2, gates * hidden_size]: the scale and the bias of the product with `panels`
    input_bias: Array  # [gates * hidden_size]


def pack_recurrent_weights(weight: Array, input_bias: Array, hidden_bias: Array, quantize: bool) -> RecurrentWeights:
    """Pack `weight_hh`, `bias_ih` and `bias_hh`. `quantize` relies on the hidden state's range of [-1, 1]."""
    panels, scales = pack_weight_int16(weight) if quantize else (pack_weight(weight), np.ones_like(hidden_bias))
    return RecurrentWeights(panels, np.stack([scales, hidden_bias]), input_bias)


def _create_state(offsets: Array, hidden_size: int, gate_dim: int) -> tuple[Array, RecurrentState]:
    """Return the texts' indices from longest to shortest, so that the active slots are a prefix, and the memory."""
    slot_count = min(len(offsets) - 1, _MAX_SLOTS)
    state = RecurrentState(*(allocate(slot_count, dim) for dim in (hidden_size, hidden_size, gate_dim)))
    return (offsets[:-1] - offsets[1:]).argsort(), state


def recurrent_forward(
    inputs: TableView, offsets: Array, reverse: bool, weights: RecurrentWeights, out: Array, saved: Array | None = None
) -> None:
    """Fill `out` `[tokens, hidden_size]` with the states of an RNN, a GRU or an LSTM, as the weights' shape says.

    Args:
        inputs: Each token's product with `weight_ih`.
        saved: Receives the activations for `recurrent_backward`, as `[tokens, SAVED_BLOCK_COUNT, hidden_size]`.
    """
    hidden_size, panels = out.shape[1], weights.panels
    order, state = _create_state(offsets, hidden_size, len(weights.input_bias))
    operand = np.empty((len(state.hidden), hidden_size + hidden_size % 2), panels.dtype)
    _run_forward(inputs, offsets, order, reverse, weights, state, operand, out, saved)


def recurrent_backward(
    offsets: Array, reverse: bool, saved: Array, panels: Array, grad: Array, grad_inputs: Array, grad_gates: Array
) -> None:
    """Fill the gradients `[tokens, gates, hidden_size]` of a GRU's or an LSTM's input and recurrent products.

    `panels` holds the transpose of `weight_hh`. An LSTM's two gradients are equal, and only `grad_gates` is filled.
    """
    order, state = _create_state(offsets, grad.shape[1], panels.shape[1])
    _run_backward(offsets, order, reverse, saved, panels, state, grad, grad_inputs, grad_gates)


@inlined
def _get_token_index(offsets: Array, text: int, step: int, reverse: bool) -> int:
    return offsets[np.uintp(text + 1)] - 1 - step if reverse else offsets[np.uintp(text)] + step


@inlined
def _count_active_sequences(offsets: Array, texts: Array, step: int) -> int:
    active_count = len(texts)
    while offsets[texts[active_count - 1] + 1] - offsets[texts[active_count - 1]] <= step:
        active_count -= 1
    return active_count


@inlined
def _fill_zeros(array: Array) -> None:
    for row in range(array.shape[0]):
        for column in range(array.shape[1]):
            array[row, column] = 0


@kernel
def _run_forward(
    inputs: TableView,
    offsets: Array,
    order: Array,
    reverse: bool,
    weights: RecurrentWeights,
    state: RecurrentState,
    operand: Array,
    out: Array,
    saved: Array | None,
) -> None:
    """`operand` is the hidden state in the dtype of `weights.panels`."""
    hidden_size, gate_dim = state.hidden.shape[1], state.gates.shape[1]
    operand_scale = INT16_INPUT_SCALE if operand.itemsize == 2 else 1
    for first in range(0, len(order), _MAX_SLOTS):
        texts = order[first : first + _MAX_SLOTS]
        _fill_zeros(state.hidden)
        _fill_zeros(state.cell)
        _fill_zeros(operand)
        for step in range(offsets[texts[0] + 1] - offsets[texts[0]]):
            active_count = _count_active_sequences(offsets, texts, step)
            multiply_into(state.gates, operand, 0, active_count, weights.panels, gate_dim, weights.affine, -np.inf)
            for slot in range(active_count):
                token = _get_token_index(offsets, texts[slot], step, reverse)
                for column in range(0, gate_dim, 64 // inputs.table.itemsize):
                    prefetch_token(inputs, token - 1 if reverse else token + 1, column)
                if gate_dim == 3 * hidden_size:
                    step_gru(inputs, token, weights.input_bias, state, slot, saved)
                elif gate_dim == 4 * hidden_size:
                    step_lstm(inputs, token, weights.input_bias, state, slot, saved)
                else:
                    step_rnn(inputs, token, weights.input_bias, state, slot, None)
                for column in range(0, hidden_size, LANES):
                    hidden = load(state.hidden, (slot, column))
                    store(out, (token, column), hidden)
                    store(operand, (slot, column), hidden * operand_scale)


@kernel
def _run_backward(
    offsets: Array,
    order: Array,
    reverse: bool,
    saved: Array,
    panels: Array,
    state: RecurrentState,
    grad: Array,
    grad_inputs: Array,
    grad_gates: Array,
) -> None:
    hidden_size, gate_dim = state.hidden.shape[1], state.gates.shape[1]
    flat_grad_gates = grad_gates.reshape(len(grad), gate_dim)
    for first in range(0, len(order), _MAX_SLOTS):
        texts = order[first : first + _MAX_SLOTS]
        _fill_zeros(state.hidden)
        _fill_zeros(state.cell)
        for step in range(offsets[texts[0] + 1] - offsets[texts[0]] - 1, -1, -1):
            active_count = _count_active_sequences(offsets, texts, step)
            for slot in range(active_count):
                token = _get_token_index(offsets, texts[slot], step, reverse)
                if gate_dim == 3 * hidden_size:
                    step_gru_backward(grad, token, state, slot, saved, grad_inputs, grad_gates)
                else:
                    step_lstm_backward(grad, token, state, slot, saved, grad_gates)
                for column in range(0, gate_dim, LANES):
                    store(state.gates, (slot, column), load(flat_grad_gates, (token, column)))
            multiply_into(state.hidden, state.gates, 0, active_count, panels, hidden_size, None, -np.inf)
