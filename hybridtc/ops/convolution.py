"""Convolutions that keep a text's length: `padding="same"`, with zeros beyond each end of each text."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybridtc.kernels.convolution import stack_taps, sum_taps_backward, sum_taps_forward
from hybridtc.ops.arrays import as_array
from hybridtc.ops.batch import Batch
from hybridtc.ops.dispatch import BatchOp
from hybridtc.ops.packed_batch import PackedBatch, PackedFunction


@BatchOp
def convolve(batch: Batch, convolution: nn.Conv1d, relu: bool = False) -> Batch:
    """Apply a convolution that has a bias, and then ReLU if `relu`."""
    return convolve_padded(batch, [convolution], relu)


@convolve.register_kernel
def _convolve_packed(batch: PackedBatch, convolution: nn.Conv1d, relu: bool = False) -> Batch:
    return convolve_taps(batch, stack_taps(convolution.weight), convolution.bias, relu)


def convolve_padded(batch: Batch, convolutions: list[nn.Conv1d], relu: bool) -> Batch:
    """Apply `convolutions` in turn. All but the first must have a kernel size of 1."""
    kernel_size = int(convolutions[0].weight.shape[2])
    channels = F.pad(batch.vectors.transpose(1, 2), ((kernel_size - 1) // 2, kernel_size // 2))
    for convolution in convolutions:
        channels = convolution(channels)
    return batch.with_vectors((channels.relu() if relu else channels).transpose(1, 2))


def convolve_taps(batch: PackedBatch, tap_weight: Tensor, bias: Any, relu: bool) -> Batch:
    """Apply a convolution whose weight is in the layout of `stack_taps`."""
    return batch.with_values(batch.project(tap_weight).apply(_SumTaps, bias, relu))


class _SumTaps(PackedFunction):
    @staticmethod
    def forward(ctx: Any, _: Any, __: Any, taps: PackedBatch, bias: Tensor, relu: bool) -> Tensor:
        ctx.view, ctx.offsets, out = taps.get_view(), taps.texts.offsets, torch.empty(len(taps.texts.ids), len(bias))
        sum_taps_forward(ctx.view, ctx.offsets, as_array(bias), relu, out.numpy())
        ctx.is_active = out > 0 if relu else None
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad = grad if ctx.is_active is None else grad * ctx.is_active
        grad_taps = torch.zeros(len(grad), ctx.view.table.shape[1] // grad.shape[1], grad.shape[1])
        sum_taps_backward(ctx.offsets, as_array(grad), grad_taps.numpy())
        return *PackedFunction.compute_batch_gradients(ctx.view, grad_taps.flatten(1)), grad.sum(0), None
