"""One step of an RNN, GRU or LSTM cell for one token, with PyTorch's equations and gate order.

`saved[token]` holds the activations that the backward step needs, in blocks of `hidden_size` columns. The first block
is the previous hidden state.
"""

from typing import NamedTuple

from hybridtc.kernels.jit import Array, inlined
from hybridtc.kernels.lookup_table import TableView, load_token
from hybridtc.kernels.memory import load, store
from hybridtc.kernels.simd import LANES, Vector, sigmoid, tanh

SAVED_BLOCK_COUNT = 6


class RecurrentState(NamedTuple):
    """Working memory, with a row (a slot) for each of the texts that advance together."""

    hidden: Array  # [slots, hidden_size]; in the backward pass, its gradient through the gates
    cell: Array  # [slots, hidden_size]; in the backward pass, the gradient that bypasses the gates
    gates: Array  # [slots, gates * hidden_size]: the recurrent product with its bias, or that product's gradient


@inlined
def _load_input(inputs: TableView, token: int, bias: Array, column: int) -> Vector:
    return load_token(inputs, token, column) + load(bias, (column,))


@inlined
def _load_gate(inputs: TableView, token: int, bias: Array, state: RecurrentState, slot: int, column: int) -> Vector:
    return _load_input(inputs, token, bias, column) + load(state.gates, (slot, column))


@inlined
def _store_blocks(array: Array | None, token: int, column: int, vectors: tuple[Vector, ...]) -> None:
    if array is not None:
        for block in range(len(vectors)):
            store(array, (token, block, column), vectors[block])


@inlined
def step_rnn(inputs: TableView, token: int, bias: Array, state: RecurrentState, slot: int, saved: None) -> None:
    for j in range(0, state.hidden.shape[1], LANES):
        store(state.hidden, (slot, j), tanh(_load_gate(inputs, token, bias, state, slot, j)))


@inlined
def step_gru(inputs: TableView, token: int, bias: Array, state: RecurrentState, slot: int, saved: Array | None) -> None:
    hidden_size = state.hidden.shape[1]
    for j in range(0, hidden_size, LANES):
        reset_gate = sigmoid(_load_gate(inputs, token, bias, state, slot, j))
        update_gate = sigmoid(_load_gate(inputs, token, bias, state, slot, hidden_size + j))
        recurrent_candidate = load(state.gates, (slot, 2 * hidden_size + j))
        candidate = tanh(_load_input(inputs, token, bias, 2 * hidden_size + j) + reset_gate * recurrent_candidate)
        previous_hidden = load(state.hidden, (slot, j))
        store(state.hidden, (slot, j), candidate + update_gate * (previous_hidden - candidate))
        _store_blocks(saved, token, j, (previous_hidden, reset_gate, update_gate, candidate, recurrent_candidate))


@inlined
def step_lstm(
    inputs: TableView, token: int, bias: Array, state: RecurrentState, slot: int, saved: Array | None
) -> None:
    hidden_size = state.hidden.shape[1]
    for j in range(0, hidden_size, LANES):
        input_gate = sigmoid(_load_gate(inputs, token, bias, state, slot, j))
        forget_gate = sigmoid(_load_gate(inputs, token, bias, state, slot, hidden_size + j))
        candidate = tanh(_load_gate(inputs, token, bias, state, slot, 2 * hidden_size + j))
        output_gate = sigmoid(_load_gate(inputs, token, bias, state, slot, 3 * hidden_size + j))
        previous_hidden, previous_cell = load(state.hidden, (slot, j)), load(state.cell, (slot, j))
        cell = forget_gate * previous_cell + input_gate * candidate
        store(state.cell, (slot, j), cell)
        store(state.hidden, (slot, j), output_gate * tanh(cell))
        _store_blocks(
            saved, token, j, (previous_hidden, input_gate, forget_gate, candidate, output_gate, previous_cell)
        )


@inlined
def step_gru_backward(
    grad: Array, token: int, state: RecurrentState, slot: int, saved: Array, grad_inputs: Array, grad_gates: Array
) -> None:
    for j in range(0, state.hidden.shape[1], LANES):
        previous_hidden = load(saved, (token, 0, j))
        reset_gate, update_gate = load(saved, (token, 1, j)), load(saved, (token, 2, j))
        candidate, recurrent_candidate = load(saved, (token, 3, j)), load(saved, (token, 4, j))
        grad_hidden = load(grad, (token, j)) + load(state.hidden, (slot, j)) + load(state.cell, (slot, j))
        grad_candidate = grad_hidden * (1.0 - update_gate) * (1.0 - candidate * candidate)
        grad_update = grad_hidden * (previous_hidden - candidate) * update_gate * (1.0 - update_gate)
        grad_reset = grad_candidate * recurrent_candidate * reset_gate * (1.0 - reset_gate)
        store(state.cell, (slot, j), grad_hidden * update_gate)
        _store_blocks(grad_inputs, token, j, (grad_reset, grad_update, grad_candidate))
        _store_blocks(grad_gates, token, j, (grad_reset, grad_update, grad_candidate * reset_gate))


@inlined
def step_lstm_backward(
    grad: Array, token: int, state: RecurrentState, slot: int, saved: Array, grad_gates: Array
) -> None:
    for j in range(0, state.hidden.shape[1], LANES):
        input_gate, forget_gate = load(saved, (token, 1, j)), load(saved, (token, 2, j))
        candidate, output_gate = load(saved, (token, 3, j)), load(saved, (token, 4, j))
        previous_cell = load(saved, (token, 5, j))
        cell_tanh = tanh(forget_gate * previous_cell + input_gate * candidate)
        grad_hidden = load(grad, (token, j)) + load(state.hidden, (slot, j))
        grad_cell = load(state.cell, (slot, j)) + grad_hidden * output_gate * (1.0 - cell_tanh * cell_tanh)
        grad_input = grad_cell * candidate * input_gate * (1.0 - input_gate)
        grad_forget = grad_cell * previous_cell * forget_gate * (1.0 - forget_gate)
        grad_candidate = grad_cell * input_gate * (1.0 - candidate * candidate)
        grad_output = grad_hidden * cell_tanh * output_gate * (1.0 - output_gate)
        store(state.cell, (slot, j), grad_cell * forget_gate)
        _store_blocks(grad_gates, token, j, (grad_input, grad_forget, grad_candidate, grad_output))
