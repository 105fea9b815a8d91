"""Self-attention within windows of a text."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from hybridtc.kernels.attention import attention_backward, attention_forward, create_attention_scratch
from hybridtc.kernels.jit import Array
from hybridtc.ops.arrays import as_array
from hybridtc.ops.batch import Batch
from hybridtc.ops.dispatch import BatchOp
from hybridtc.ops.packed_batch import PackedBatch
from hybridtc.ops.pooling import divide_by_lengths, sum_without_overflow


@BatchOp
def attend(batch: Batch, position_weights: Tensor) -> Tensor:
    """Return `[texts, dim]`: the mean of `(softmax(X Xᵀ / √dim) * position_weights) X`, or zeros for an empty text.

    A text longer than `position_weights` `[m, m]` attends within windows of m tokens.
    """
    x, mask = batch.windows(position_weights.shape[0])
    position_weights = position_weights[: x.shape[2], : x.shape[2]]
    scores = (x @ x.transpose(2, 3) / x.shape[3] ** 0.5).masked_fill(~mask.unsqueeze(2), -1e4)
    if batch.attentions is not None:
        _record_attention(batch, scores.softmax(3).unsqueeze(2), mask)
    key_weights = (scores.softmax(3) * position_weights * mask.unsqueeze(3)).sum(2)  # [texts, windows, window_size]
    return divide_by_lengths(sum_without_overflow(key_weights.unsqueeze(3) * x, (1, 2)), batch).to(x.dtype)


@attend.register_kernel
def _attend_packed(batch: PackedBatch, position_weights: Tensor) -> Tensor:
    return divide_by_lengths(_Attention.apply(batch.values, position_weights, batch.texts.offsets), batch)


@BatchOp
def attend_multi_head(batch: Batch, head_count: int, window_size: int) -> Batch:
    """Apply scaled dot-product attention to vectors that hold `[query, key, value]`, each of `head_count` heads."""
    x, mask = batch.windows(window_size)
    head_dim = x.shape[3] // (3 * head_count)
    # Each is [texts × windows, heads, window_size, head_dim].
    query, key, value = x.reshape(-1, mask.shape[2], 3, head_count, head_dim).permute(2, 0, 3, 1, 4)
    bias = (~mask).reshape(-1, 1, 1, mask.shape[2]).to(query.dtype) * -1e4
    if batch.attentions is not None:
        weights = (query @ key.transpose(2, 3) / head_dim**0.5 + bias).softmax(3)
        _record_attention(batch, weights.unflatten(0, mask.shape[:2]), mask)
    attended = F.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2)
    return batch.with_vectors(attended.reshape(mask.shape[0], -1, head_count * head_dim)[:, : batch.mask.shape[1]])


def _record_attention(batch: Any, weights: Tensor, mask: Tensor) -> None:
    """Record `[texts, windows, heads, size, size]` as a block-diagonal `[texts, heads, tokens, tokens]`."""
    length = batch.mask.shape[1]
    weights = weights * (mask[:, :, None, :, None] & mask[:, :, None, None, :])
    matrix = torch.diag_embed(weights.movedim(1, -1), dim1=2, dim2=4).flatten(4).flatten(2, 3)[:, :, :length, :length]
    batch.attentions.append(batch.restore_input_order(batch.restore_input_order(matrix, 2), 3))


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, position_weights: Tensor, offsets: Array) -> Tensor:
        scratch = create_attention_scratch(len(position_weights), offsets, x.shape[1])
        window_size, sums = len(scratch.attention), torch.zeros(len(offsets) - 1, x.shape[1])
        ctx.inputs = as_array(x), offsets, as_array(position_weights[:window_size, :window_size].T), scratch
        ctx.unused_size = len(position_weights) - window_size
        attention_forward(*ctx.inputs, sums.numpy())
        return sums

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, _, position_weights, _ = ctx.inputs
        grad_x, grad_weights = torch.empty(x.shape), torch.zeros(position_weights.shape)
        attention_backward(*ctx.inputs, as_array(grad), grad_x.numpy(), grad_weights.numpy())
        return grad_x, F.pad(grad_weights.T, (0, ctx.unused_size, 0, ctx.unused_size)), None
