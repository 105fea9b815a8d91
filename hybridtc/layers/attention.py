"""Attention layers."""

import torch
from torch import Tensor, nn

from hybridtc.ops.attention import attend
from hybridtc.ops.batch import Batch
from hybridtc.ops.pooling import relative_softmax


class SelfAttentionPooling(nn.Module):
    """Windowed self-attention, `softmax(X Xᵀ / √dim) X`, followed by mean pooling.

    Args:
        window: Number of tokens that attend to each other. A longer text is split into non-overlapping windows.
        position_weights: Whether to multiply the attention matrix element-wise by a learned
            `[window, window]` matrix, which is initialized to ones.

    Shape:
        - Input: a `Batch` of `[batch_size, length, dim]`.
        - Output: a tensor of `[batch_size, dim]`, with zeros for an empty text.
    """

    def __init__(self, window: int, position_weights: bool = True) -> None:
        super().__init__()
        ones = torch.ones(window, window)
        self.weight = nn.Parameter(ones) if position_weights else nn.Buffer(ones, persistent=False)

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)

    def forward(self, batch: Batch) -> Tensor:
        return attend(batch, self.weight)


class WordAttention(nn.Module):
    """Additive attention that scales each token vector, without pooling.

    The score of a vector `h` is `u · tanh(W h + b)`. Its weight is the softmax of the scores over its text,
    rescaled to a mean of 1.

    Args:
        width: Dimension of the input vectors.

    Shape:
        - Input: a `Batch` of `[batch_size, length, width]`.
        - Output: a `Batch` of the same shape.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, bias=False))

    def forward(self, batch: Batch) -> Batch:
        return batch.scaled(relative_softmax(batch.map(self.score)))
