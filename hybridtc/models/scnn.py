"""SCNN: Solovyeva and Abdullah, "Binary and Multiclass Text Classification by Means of Separable
Convolutional Neural Network", Inventions 6(4), 70, 2021.

Differences from the paper, which docs/models/scnn.md explains:

- The convolutions preserve the text's length.
- The sigmoid variant returns two logits.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from hybridtc.errors import HybridtcError
from hybridtc.layers import Batch, Convolution, SeparableConvolution, mean_pool
from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.registry import register
from hybridtc.utils.constraints import bounded


class ScnnConfig(TextModelConfig):
    """Configuration of SCNN. The defaults match the paper.

    Attributes:
        channels: Number of output channels of each separable convolution.
        kernel_sizes: Kernel size of each separable convolution.
        output_kernel_size: Kernel size of the output convolution, which has one channel per label.
        average_probabilities: Whether to apply softmax at each position before average pooling, instead of pooling
            the logits. Multi-label and regression models always pool the logits.
        sigmoid: Whether the output convolution has a single channel. It requires binary classification.
    """

    model_type = "scnn"
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {"learning_rate": 1e-3, "epochs": 20, "batch_size": 32, "vocab_size": 5000, "keep_best": False},
        "default": {
            "average_probabilities": False,
            "embedding_dim": 100,
            "learning_rate": 5e-3,
            "adversarial_interval": 2,
            "effort": 1.3,
        },
    }

    vocab_size: int = 5000
    embedding_dim: int = 16
    channels: list[int] = bounded([32, 64])
    kernel_sizes: list[int] = bounded([2, 8])
    output_kernel_size: int = bounded(3)
    average_probabilities: bool = True
    sigmoid: bool = False


class _AveragePoolingHead(nn.Module):
    """A convolution with one output channel per label, followed by global average pooling."""

    def __init__(self, in_channels: int, config: ScnnConfig) -> None:
        super().__init__()
        if config.sigmoid and (config.num_labels != 2 or config.multi_label or config.regression):
            raise HybridtcError(
                f"sigmoid=true requires single-label classification with 2 labels, got num_labels={config.num_labels} "
                f"and problem_type={config.problem_type!r}: set sigmoid=false."
            )
        self.config = config
        self.dropout = nn.Dropout(config.dropout)
        self.output = Convolution(in_channels, 1 if config.sigmoid else config.num_labels, config.output_kernel_size)

    def forward(self, batch: Batch) -> Tensor:
        config = self.config
        if self.training:
            batch = batch.map(self.dropout)
        if not config.average_probabilities or config.multi_label or config.regression:
            return self._expand_binary_logits(self.output.averaged(batch))
        probabilities = self._expand_binary_logits(self.output(batch).values).float().softmax(-1)
        # Return log-probabilities, so that the caller's softmax recovers the mean probabilities.
        return (mean_pool(batch.with_values(probabilities)) + 1e-20).log()

    def _expand_binary_logits(self, logits: Tensor) -> Tensor:
        """Prepend a zero logit if `config.sigmoid`, since `softmax([0, x]) == [1 - sigmoid(x), sigmoid(x)]`."""
        return torch.cat([torch.zeros_like(logits), logits], -1) if self.config.sigmoid else logits


@register
class ScnnForSequenceClassification(TextModel):
    """Separable convolutions with no dense layer: the smallest and fastest main model."""

    config_class = ScnnConfig
    reads_packed = True

    def build(self, config: ScnnConfig) -> int:
        if len(config.channels) != len(config.kernel_sizes):
            raise HybridtcError(
                "channels and kernel_sizes must have the same length, "
                f"got channels={config.channels} and kernel_sizes={config.kernel_sizes}."
            )
        self.blocks = nn.Sequential()
        in_channels = config.embedding_dim
        for out_channels, kernel_size in zip(config.channels, config.kernel_sizes, strict=True):
            self.blocks.append(SeparableConvolution(in_channels, out_channels, kernel_size, relu=True))
            in_channels = out_channels
        return config.channels[-1]

    def build_head(self, features: int) -> nn.Module:
        return _AveragePoolingHead(features, self.config)

    def encode(self, batch: Batch) -> Batch:
        return self.blocks(batch)
