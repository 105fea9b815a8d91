"""`F.linear` on the packed matrix product of `kernels.matmul`."""

from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hybridtc.kernels.matmul import multiply, pack_weight
from hybridtc.ops.arrays import as_array
from hybridtc.ops.threads import get_kernel_threads


def apply_linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """Return `inputs @ weight.T` for two matrices, without autograd."""
    result, panels = torch.empty(len(inputs), len(weight)), pack_weight(as_array(weight))
    out, left = result.numpy(), as_array(inputs)
    get_kernel_threads().map_rows(
        lambda rows: multiply(out[rows], left[rows], panels, None, -np.inf), len(left), panels.size
    )
    return result


def compute_weight_gradient(grad: Tensor, inputs: Tensor) -> Tensor:
    """Return `grad.T @ inputs`. The sum runs over every token, which suits BLAS better than packed panels."""
    grad, inputs = grad.detach(), inputs.detach()
    products_per_row = grad.shape[1] * inputs.shape[1]
    parts = get_kernel_threads().map_rows(lambda rows: grad[rows].T @ inputs[rows], len(grad), products_per_row)
    return reduce(Tensor.add_, parts)


class Linear(torch.autograd.Function):
    """`F.linear` without a bias, for two-dimensional inputs."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return apply_linear(inputs, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weight = ctx.saved_tensors
        return apply_linear(grad, weight.T), compute_weight_gradient(grad, inputs)
