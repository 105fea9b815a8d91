"""Lai, Xu, Liu and Zhao, "Recurrent Convolutional Neural Networks for Text Classification", 2015.

Difference from the paper: a token's left and right contexts are BiLSTM states that include the token, instead of
plain RNN states that exclude it.
"""

import torch
from torch import Tensor, nn

from hybridtc.layers import Batch, Recurrent, max_pool
from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.registry import register
from hybridtc.utils.constraints import bounded


class TextRcnnConfig(TextModelConfig):
    """Configuration of TextRCNN.

    Attributes:
        context_size: Hidden size of each direction of the BiLSTM.
        hidden_size: Output size of the linear layer that precedes max pooling.
    """

    model_type = "text-rcnn"

    context_size: int = bounded(50)
    hidden_size: int = bounded(100)
    dropout: float | int = 0.3


@register
class TextRcnnForSequenceClassification(TextModel):
    """Token embeddings concatenated with BiLSTM states, with max pooling (Lai et al. 2015)."""

    config_class = TextRcnnConfig
    reads_packed = True

    def build(self, config: TextRcnnConfig) -> int:
        self.contexts = Recurrent(nn.LSTM, config.embedding_dim, config.context_size, bidirectional=True)
        self.latent = nn.Linear(config.embedding_dim + self.contexts.features, config.hidden_size)
        return config.hidden_size

    def encode(self, batch: Batch) -> Tensor:
        concatenated = torch.cat([batch.values, self.contexts(batch).values], -1)
        return max_pool(batch.with_values(self.latent(concatenated))).tanh()
