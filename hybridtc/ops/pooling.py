"""Reductions over each text's tokens. An empty text gives zeros."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybridtc.kernels.pooling import max_pool_backward, max_pool_forward, sum_pool_backward, sum_pool_forward
from hybridtc.ops.arrays import as_array
from hybridtc.ops.batch import Batch, PaddedBatch
from hybridtc.ops.convolution import convolve
from hybridtc.ops.dispatch import BatchOp
from hybridtc.ops.packed_batch import PackedBatch, PackedFunction


def sum_without_overflow(terms: Tensor, dim: int | tuple[int, ...]) -> Tensor:
    """Sum in at least float32: a long text's sum, or its length, can exceed float16's maximum of 65,504."""
    return terms.sum(dim, dtype=torch.promote_types(terms.dtype, torch.float32))


def divide_by_lengths(sums: Tensor, batch: Batch) -> Tensor:
    return sums / batch.lengths.clamp(min=1).unsqueeze(1)


@BatchOp
def mean_pool(batch: Batch) -> Tensor:
    """Return `[texts, dim]`: the mean of each text's vectors."""
    return divide_by_lengths(sum_without_overflow(batch.vectors, 1), batch).to(batch.vectors.dtype)


@mean_pool.register_kernel
def _mean_pool_packed(batch: PackedBatch) -> Tensor:
    return divide_by_lengths(batch.apply(_SumPool, 1)[:, 0], batch)


@BatchOp
def mean_pool_convolution(batch: Batch, convolution: nn.Conv1d) -> Tensor:
    """Return `mean_pool(convolve(batch, convolution))`."""
    return mean_pool(convolve(batch, convolution))


@mean_pool_convolution.register_kernel
def _mean_pool_convolution_packed(batch: PackedBatch, convolution: Any) -> Tensor:
    """Both steps are linear, so this sums first and multiplies once for each text."""
    sums = batch.apply(_SumPool, convolution.kernel_size[0]).flatten(1)
    products = sums @ convolution.weight.permute(2, 1, 0).flatten(0, 1)
    return divide_by_lengths(torch.addcmul(products, batch.lengths.unsqueeze(1), convolution.bias), batch)


@BatchOp
def max_pool(batch: Batch) -> Tensor:
    """Return `[texts, dim]`: each channel's maximum in each text."""
    maxima = batch.vectors.masked_fill(~batch.mask.unsqueeze(2), -torch.inf).max(1).values
    return torch.where(batch.lengths.unsqueeze(1) > 0, maxima, 0.0)


@max_pool.register_kernel
def _max_pool_packed(batch: PackedBatch) -> Tensor:
    return batch.apply(_MaxPool)


@BatchOp
def max_pool_neighbors(batch: Batch) -> Batch:
    """Return the maximum of each token's vector and its two neighbors'."""
    channels = batch.vectors.masked_fill(~batch.mask.unsqueeze(2), -torch.inf).transpose(1, 2)
    return batch.with_vectors(F.max_pool1d(channels, 3, stride=1, padding=1).transpose(1, 2))


@BatchOp
def select_end_token(batch: Batch, last: bool) -> Tensor:
    """Return `[texts, dim]`: the vector of each text's last token, or of its first."""
    return batch.at(_get_end_positions(batch, last).unsqueeze(1))[:, 0]


@select_end_token.register_kernel
def _select_end_token_packed(batch: PackedBatch, last: bool) -> Tensor:
    token_indices = torch.from_numpy(batch.texts.offsets[:-1]) + _get_end_positions(batch, last)
    return F.pad(batch.values, (0, 0, 0, 1))[token_indices] * (batch.lengths > 0).unsqueeze(1)


def _get_end_positions(batch: Batch, last: bool) -> Tensor:
    return (batch.lengths - 1).clamp(min=0) if last else torch.zeros_like(batch.lengths)


def relative_softmax(scores: Batch) -> Tensor:
    """Return a softmax over each text of one score a token, scaled to a mean of 1, laid out like `values[..., 0]`."""
    weights = normalize_exponentials(scores).values.squeeze(-1)
    if isinstance(scores, PaddedBatch) and scores.attentions is not None:  # one query for each text
        scores.attentions.append(scores.restore_input_order(divide_by_lengths(weights, scores), 1)[:, None, None])
    return weights


@BatchOp
def normalize_exponentials(scores: Batch) -> Batch:
    masked = scores.vectors.float().masked_fill(~scores.mask.unsqueeze(2), -1e30)
    return scores.with_vectors(masked.softmax(1) * scores.lengths.view(-1, 1, 1))


@normalize_exponentials.register_kernel
def _normalize_exponentials_packed(scores: PackedBatch) -> Batch:
    text_indices = torch.repeat_interleave(scores.lengths)
    exponentials = (scores.values - max_pool(scores).detach()[text_indices]).exp()
    return scores.with_values(exponentials / mean_pool(scores.with_values(exponentials))[text_indices])


class _SumPool(PackedFunction):
    @staticmethod
    def forward(ctx: Any, source: Tensor, _: Any, batch: PackedBatch, kernel_size: int) -> Tensor:
        ctx.view, ctx.offsets = batch.get_view(), batch.texts.offsets
        out = torch.empty(batch.texts.text_count, kernel_size, source.shape[1])
        sum_pool_forward(ctx.view, ctx.offsets, False, out.numpy(), None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_tokens = torch.zeros(len(ctx.view.scales), grad.shape[2])
        sum_pool_backward(ctx.offsets, as_array(grad), grad_tokens.numpy())
        return *PackedFunction.compute_batch_gradients(ctx.view, grad_tokens), None


class _MaxPool(PackedFunction):
    @staticmethod
    def forward(ctx: Any, source: Tensor, _: Any, batch: PackedBatch) -> Tensor:
        out = torch.empty(batch.texts.text_count, source.shape[1])
        ctx.view, ctx.offsets, ctx.positions = batch.get_view(), batch.texts.offsets, torch.empty_like(out).numpy()
        max_pool_forward(ctx.view, ctx.offsets, out.numpy(), ctx.positions)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_tokens = torch.zeros(len(ctx.view.scales), grad.shape[1])
        max_pool_backward(ctx.offsets, ctx.positions, as_array(grad), grad_tokens.numpy())
        return PackedFunction.compute_batch_gradients(ctx.view, grad_tokens)
