"""Kim, "Convolutional Neural Networks for Sentence Classification", 2014 (the non-static variant).

Difference from the paper: the output layer's weights have no max-norm constraint.
"""

from torch import Tensor

from hybridtc.layers import Batch, MaxConvolution
from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.registry import register
from hybridtc.utils.constraints import bounded


class TextCnnConfig(TextModelConfig):
    """Configuration of TextCNN.

    Attributes:
        kernel_sizes: Kernel sizes of the convolutions.
        num_filters: Number of filters for each kernel size.
    """

    model_type = "text-cnn"

    kernel_sizes: list[int] = bounded([3, 4, 5])
    num_filters: int = bounded(100)
    dropout: float | int = 0.5


@register
class TextCnnForSequenceClassification(TextModel):
    """Convolutions of several kernel sizes, with max pooling (Kim 2014)."""

    config_class = TextCnnConfig
    reads_packed = True

    def build(self, config: TextCnnConfig) -> int:
        self.convolution = MaxConvolution(config.embedding_dim, config.num_filters, config.kernel_sizes)
        return self.convolution.features

    def encode(self, batch: Batch) -> Tensor:
        return self.convolution(batch).relu()
