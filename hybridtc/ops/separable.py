"""A depthwise convolution with no bias, followed by a pointwise convolution with one."""

from typing import Any

import torch
from torch import Tensor, nn

from hybridtc.kernels.jit import Array
from hybridtc.kernels.matmul import pack_weight
from hybridtc.kernels.separable import depthwise_backward, separable_forward, stack_separable_taps
from hybridtc.ops.arrays import as_array
from hybridtc.ops.batch import Batch
from hybridtc.ops.convolution import convolve_padded, convolve_taps
from hybridtc.ops.dispatch import BatchOp
from hybridtc.ops.matmul import apply_linear, compute_weight_gradient
from hybridtc.ops.packed_batch import PackedBatch


@BatchOp
def convolve_separably(batch: Batch, depthwise: nn.Conv1d, pointwise: nn.Conv1d, relu: bool = False) -> Batch:
    return convolve_padded(batch, [depthwise, pointwise], relu)


@convolve_separably.register_kernel
def _convolve_packed(batch: PackedBatch, depthwise: nn.Conv1d, pointwise: nn.Conv1d, relu: bool = False) -> Batch:
    if batch.row_indices is not None:  # the two fold into one convolution, whose taps are computed once a word
        return convolve_taps(batch, stack_separable_taps(depthwise.weight, pointwise.weight), pointwise.bias, relu)
    weights = depthwise.weight[:, 0].T, pointwise.weight[..., 0], pointwise.bias
    return batch.with_values(_Separable.apply(batch.values, *weights, batch.texts.offsets, relu))


class _Separable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, depthwise: Tensor, pointwise: Tensor, bias: Tensor, offsets: Array, relu: bool
    ) -> Tensor:
        ctx.hidden, out = torch.empty(inputs.shape), torch.empty(len(inputs), len(bias))
        ctx.inputs = as_array(inputs), offsets, as_array(depthwise)
        panels, affine = pack_weight(as_array(pointwise)), torch.stack([torch.ones_like(bias), bias]).numpy()
        separable_forward(*ctx.inputs, panels, affine, relu, ctx.hidden.numpy(), out.numpy())
        ctx.save_for_backward(pointwise)
        ctx.is_active = out > 0 if relu else None
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad = grad if ctx.is_active is None else grad * ctx.is_active
        grad_hidden = apply_linear(grad, ctx.saved_tensors[0].T)
        grad_inputs, grad_depthwise = torch.zeros_like(ctx.hidden), torch.zeros(ctx.inputs[2].shape)
        depthwise_backward(*ctx.inputs, as_array(grad_hidden), grad_inputs.numpy(), grad_depthwise.numpy())
        return grad_inputs, grad_depthwise, compute_weight_gradient(grad, ctx.hidden), grad.sum(0), None, None
