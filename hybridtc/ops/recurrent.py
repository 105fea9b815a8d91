"""One direction of one recurrent layer."""

from typing import Any

import torch
from torch import Tensor, nn

from hybridtc.kernels.matmul import pack_weight
from hybridtc.kernels.recurrent import pack_recurrent_weights, recurrent_backward, recurrent_forward
from hybridtc.kernels.recurrent_cells import SAVED_BLOCK_COUNT
from hybridtc.ops.arrays import as_array
from hybridtc.ops.batch import Batch
from hybridtc.ops.dispatch import BatchOp
from hybridtc.ops.matmul import compute_weight_gradient
from hybridtc.ops.packed_batch import PackedBatch, PackedFunction
from hybridtc.ops.threads import get_kernel_threads

_CUDNN_MAX_STEPS = 65_535  # in one call


@BatchOp
def run_rnn(batch: Batch, rnn: Any, reverse: bool = False) -> Batch:
    """Return the states of a one-layer, unidirectional, batch-first `nn.GRU`, `nn.LSTM` or `nn.RNN`."""
    inputs = batch.reversed() if reverse else batch
    with torch.autocast("cpu", enabled=False):  # most CPUs have no bfloat16 LSTM
        states = batch.with_vectors(_run_torch_rnn(rnn, inputs.vectors.to(rnn.weight_hh_l0.dtype)))
    return states.reversed() if reverse else states


@torch.compiler.disable  # it would unroll the layer, and compile it again for each length
def _run_torch_rnn(rnn: nn.RNNBase, vectors: Tensor) -> Tensor:
    if not vectors.is_cuda:
        return rnn(vectors)[0]
    rnn.train(torch.is_grad_enabled())  # cuDNN gives gradients only in this mode, and one layer has no dropout
    state, parts = None, []
    for chunk in vectors.split(_CUDNN_MAX_STEPS, 1):
        states, state = rnn(chunk, state)
        parts.append(states)
    return torch.cat(parts, 1) if len(parts) > 1 else states


@run_rnn.register_kernel
def _run_rnn_packed(batch: PackedBatch, rnn: Any, reverse: bool = False) -> Batch:
    if isinstance(rnn, nn.RNN):  # which has no backward kernel
        return run_rnn.reference(batch, rnn, reverse)
    weights = rnn.weight_hh_l0, rnn.bias_ih_l0, rnn.bias_hh_l0
    inputs = batch.project(rnn.weight_ih_l0)
    return batch.with_values(inputs.apply(_Recurrence, *weights, reverse, torch.is_grad_enabled()))


class _Recurrence(PackedFunction):
    @staticmethod
    def forward(
        ctx: Any,
        _: Any,
        __: Any,
        inputs: PackedBatch,
        weight: Tensor,
        input_bias: Tensor,
        hidden_bias: Tensor,
        reverse: bool,
        needs_gradients: bool,
    ) -> Tensor:
        view, token_count, hidden_size = inputs.get_view(), len(inputs.texts.ids), weight.shape[1]
        weights = pack_recurrent_weights(as_array(weight), as_array(input_bias), as_array(hidden_bias), quantize=False)
        states = torch.empty(token_count, hidden_size)
        saved = torch.empty(token_count, SAVED_BLOCK_COUNT, hidden_size).numpy() if needs_gradients else None
        get_kernel_threads().map_texts(
            lambda _, offsets: recurrent_forward(view, offsets, reverse, weights, states.numpy(), saved),
            inputs.texts.offsets,
        )
        ctx.save_for_backward(weight)
        ctx.inputs = view, inputs.texts.offsets, reverse, saved
        return states

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (weight,), (view, all_offsets, reverse, saved) = ctx.saved_tensors, ctx.inputs
        (gate_dim, hidden_size), panels = weight.shape, pack_weight(as_array(weight.T))
        grad_gates = torch.empty(len(grad), gate_dim // hidden_size, hidden_size)
        # Only the GRU treats its input product and its recurrent product differently.
        grad_inputs = torch.empty_like(grad_gates) if gate_dim == 3 * hidden_size else grad_gates
        gradients = as_array(grad), grad_inputs.numpy(), grad_gates.numpy()
        get_kernel_threads().map_texts(
            lambda _, offsets: recurrent_backward(offsets, reverse, saved, panels, *gradients), all_offsets
        )
        grad_inputs, grad_gates = grad_inputs.flatten(1), grad_gates.flatten(1)
        grad_weight = compute_weight_gradient(grad_gates, torch.from_numpy(saved[:, 0]))
        batch_gradients = PackedFunction.compute_batch_gradients(view, grad_inputs)
        return *batch_gradients, grad_weight, grad_inputs.sum(0), grad_gates.sum(0), None, None
