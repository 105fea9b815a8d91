"""Convolutions of several kernel sizes, pooled to each filter's k largest values.

Only k windows of a filter get a gradient, so the kernel's backward pass does not depend on the text's length.
"""

from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybridtc.kernels.convolution import stack_taps
from hybridtc.kernels.convolution_max import convolution_max_backward, convolution_max_forward
from hybridtc.kernels.jit import Array
from hybridtc.kernels.simd import LANES
from hybridtc.ops.arrays import as_array
from hybridtc.ops.batch import Batch
from hybridtc.ops.dispatch import BatchOp
from hybridtc.ops.packed_batch import PackedBatch, PackedFunction
from hybridtc.ops.threads import get_kernel_threads


@BatchOp
def convolve_max(batch: Batch, convolutions: nn.ModuleList, k: int, text_order: bool) -> Tensor:
    """Return `[texts, convolutions * k * filters]`: the k largest values, in descending order or in `text_order`.

    A window counts if it overlaps the text, which has zeros on both sides. If there are fewer than k such windows,
    the missing ones count as all zeros and come last.
    """
    values, positions = [], []
    convolution: Any
    for convolution in convolutions:
        padding = int(convolution.weight.shape[2]) - 1
        channels = F.pad(batch.vectors.transpose(1, 2), (padding, padding))
        if isinstance(convolution, nn.Conv1d):
            windows = F.conv1d(channels, convolution.weight)
        else:  # an adapter around one
            windows = convolution(channels) - convolution.bias.unsqueeze(1)
        position = torch.ones_like(windows[:, :1], dtype=torch.long).cumsum(2) - 1  # [texts, 1, windows]
        window_count = (batch.lengths + padding).view(-1, 1, 1)
        windows = windows.masked_fill(position >= window_count, -torch.inf)
        for rank in range(k):  # not `topk`, which may break a tie either way
            best = windows.argmax(2, keepdim=True)
            values.append(torch.where(rank < window_count, windows.gather(2, best), 0.0))
            positions.append(torch.where(rank < window_count, best, rank))
            if rank < k - 1:
                windows = windows.masked_fill(position == best, -torch.inf)
    shape = (-1, len(convolutions), k, int(convolution.weight.shape[0]))
    stacked_values, stacked_positions = (torch.stack(parts, 1).reshape(shape) for parts in (values, positions))
    return _order_and_add_bias(stacked_values, stacked_positions, convolutions, text_order)


@convolve_max.register_kernel
def _convolve_max_packed(batch: PackedBatch, convolutions: Any, k: int, text_order: bool) -> Tensor:
    tap_weight = torch.cat([stack_taps(convolution.weight) for convolution in convolutions])
    kernel_sizes = np.array([convolution.kernel_size[0] for convolution in convolutions])
    positions = torch.empty(batch.texts.text_count, len(convolutions), k, convolutions[0].out_channels)
    values = batch.apply(_ConvolutionMax, tap_weight, kernel_sizes, positions.numpy())
    return _order_and_add_bias(values, positions, convolutions, text_order)


def _order_and_add_bias(values: Tensor, positions: Tensor, convolutions: Any, text_order: bool) -> Tensor:
    if text_order:
        ranks = (positions.unsqueeze(2) < positions.unsqueeze(3)).sum(3)
        values = torch.zeros_like(values).scatter(2, ranks, values)
    return (values + torch.stack([convolution.bias for convolution in convolutions]).unsqueeze(1)).flatten(1)


class _ConvolutionMax(PackedFunction):
    @staticmethod
    def forward(
        ctx: Any, _: Any, __: Any, batch: PackedBatch, weight: Tensor, kernel_sizes: Array, positions: Array
    ) -> Tensor:
        """Also fills `positions` `[texts, convolutions, k, filters]`."""
        taps, values = batch.project(weight).get_view(), torch.empty(positions.shape)

        def pool_texts(texts: slice, offsets: Array) -> None:
            outputs = (array[texts].reshape(-1, *positions.shape[2:]) for array in (values.numpy(), positions))
            convolution_max_forward(taps, offsets, kernel_sizes, *outputs)

        get_kernel_threads().map_texts(pool_texts, batch.texts.offsets)
        ctx.inputs = batch.get_view(), batch.texts.offsets, kernel_sizes, as_array(weight), positions
        return values

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        view, all_offsets, kernel_sizes, weight, positions = ctx.inputs
        dim = weight.shape[1]
        padded_dim = -(-dim // LANES) * LANES  # a masked store is slow on some CPUs
        grad_values, grad_tokens = as_array(grad), torch.zeros(len(view.scales), padded_dim)

        def compute_weight_gradient(texts: slice, offsets: Array) -> Tensor:
            grad_weight = torch.zeros(len(weight), padded_dim)
            gradients = grad_values[texts], grad_tokens.numpy(), grad_weight.numpy()
            convolution_max_backward(view, offsets, kernel_sizes, weight, positions[texts], *gradients)
            return grad_weight

        grad_weight = reduce(Tensor.add_, get_kernel_threads().map_texts(compute_weight_gradient, all_offsets))
        return *PackedFunction.compute_batch_gradients(view, grad_tokens), grad_weight[:, :dim], None, None
