"""SMNN: Wang, Chen, Liu and Tai, "Research on Text Classification Model Based on Self-Attention Mechanism
and Multi-Neural Network", CEUR-WS Vol-3304, paper 30.

Differences from the paper, which docs/models/smnn.md explains:

- Attention returns a sequence of weighted token vectors, and the weights have a mean of 1.
- The embedding has the dimension of the pretrained vectors.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybridtc.layers import Batch, MaxConvolution, Recurrent, WordAttention, max_pool
from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.registry import register
from hybridtc.utils.constraints import bounded


class SmnnConfig(TextModelConfig):
    """Configuration of SMNN. The defaults match the paper, and the boolean settings select its ablations.

    Attributes:
        use_cnn: Whether to include the convolutional branch.
        kernel_sizes: Kernel sizes of the convolutions.
        num_filters: Number of filters for each kernel size.
        k_max: Number of values that k-max pooling keeps for each filter.
        text_order: Whether to order those values by token position, instead of in descending order.
        use_lstm: Whether to include the BiLSTM branch.
        hidden_size: Hidden size of each direction of the BiLSTM.
        num_layers: Number of BiLSTM layers.
    """

    model_type = "smnn"
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {"learning_rate": 3e-3, "epochs": 10, "batch_size": 128},
        "default": {"text_order": False, "embedding_dim": 100, "effort": 0.6},
    }

    embedding_dim: int = 300
    use_cnn: bool = True
    kernel_sizes: list[int] = bounded([3, 4, 5, 6])
    num_filters: int = bounded(256)
    k_max: int = bounded(2)
    text_order: bool = True
    use_lstm: bool = True
    hidden_size: int = bounded(128)
    num_layers: int = bounded(2)
    dropout: float | int = 0.2


@register
class SmnnForSequenceClassification(TextModel):
    """Word attention, followed by a k-max CNN and a BiLSTM in parallel."""

    config_class = SmnnConfig
    reads_packed = True

    def build(self, config: SmnnConfig) -> int:
        dim = config.embedding_dim
        self.input_activation = nn.Tanh()
        self.attention = WordAttention(dim)
        self.cnn = self.lstm = None
        num_features = dim
        if config.use_cnn:
            self.cnn = MaxConvolution(dim, config.num_filters, config.kernel_sizes, config.k_max, config.text_order)
            num_features += self.cnn.features
        if config.use_lstm:
            self.lstm = Recurrent(nn.LSTM, dim, config.hidden_size, config.num_layers, bidirectional=True)
            num_features += self.lstm.features + dim
        return num_features

    def encode(self, batch: Batch) -> Tensor:
        attended = self.attention(batch.map(self.input_activation))
        pooled = max_pool(attended)
        features = [pooled]
        if self.cnn is not None:
            features.append(F.selu(self.cnn(attended)))
        if self.lstm is not None:
            features += [max_pool(self.lstm(attended)), pooled]  # `pooled` is also the BiLSTM's skip connection
        return torch.cat(features, 1).tanh()
