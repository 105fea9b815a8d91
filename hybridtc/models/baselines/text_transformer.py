"""A small transformer encoder, trained from scratch. Attention is windowed, so the text length is unlimited."""

import torch
from torch import Tensor, nn

from hybridtc.layers import Batch, attend_multi_head, mean_pool
from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.registry import register
from hybridtc.utils.constraints import bounded


class TextTransformerConfig(TextModelConfig):
    """Configuration of the transformer baseline.

    Attributes:
        num_layers: Number of encoder blocks.
        num_heads: Number of attention heads.
        head_size: Dimension of each head. The hidden size is `num_heads * head_size`.
        feed_forward_size: Intermediate size of the feed-forward layers.
        attention_window: Size of the attention window in tokens. Position embeddings restart in each window.
    """

    model_type = "text-transformer"

    num_layers: int = bounded(2)
    num_heads: int = bounded(4)
    head_size: int = bounded(24)
    feed_forward_size: int = bounded(192)
    attention_window: int = bounded(256)
    dropout: float | int = 0.1


class _EncoderBlock(nn.Module):
    """A pre-norm transformer block: windowed multi-head self-attention, then a feed-forward layer."""

    def __init__(self, config: TextTransformerConfig) -> None:
        super().__init__()
        self.num_heads = config.num_heads
        self.window_size = config.attention_window
        dim = config.num_heads * config.head_size
        self.project = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 3 * dim))
        self.merge = nn.Linear(dim, dim)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(dim),
            nn.Linear(dim, config.feed_forward_size),
            nn.ReLU(),
            nn.Linear(config.feed_forward_size, dim),
        )

    def forward(self, batch: Batch) -> Batch:
        attended = attend_multi_head(batch.map(self.project), self.num_heads, self.window_size)
        hidden_states = batch.values + self.merge(attended.values)
        return batch.with_values(hidden_states + self.feed_forward(hidden_states))


@register
class TextTransformerForSequenceClassification(TextModel):
    """A small transformer encoder with no pretraining."""

    config_class = TextTransformerConfig

    def build(self, config: TextTransformerConfig) -> int:
        dim = config.num_heads * config.head_size
        self.words = nn.Linear(config.embedding_dim, dim)
        self.positions = nn.Embedding(config.attention_window, dim)
        self.blocks = nn.Sequential(*(_EncoderBlock(config) for _ in range(config.num_layers)))
        self.norm = nn.LayerNorm(dim)
        return dim

    def encode(self, batch: Batch) -> Tensor:
        position_embeddings = self.positions(torch.remainder(batch.positions(), self.config.attention_window))
        hidden_states = batch.with_values(batch.map(self.words).values + position_embeddings)
        return mean_pool(self.blocks(hidden_states).map(self.norm))
