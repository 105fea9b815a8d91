"""The LSTM-CNN baseline."""

from torch import Tensor, nn

from hybridtc.layers import Batch, MaxConvolution, Recurrent
from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.registry import register
from hybridtc.utils.constraints import bounded


class LstmCnnConfig(TextModelConfig):
    """Configuration of LSTM-CNN.

    Attributes:
        hidden_size: Hidden size of the LSTM.
        kernel_sizes: Kernel sizes of the convolutions.
        num_filters: Number of filters for each kernel size.
    """

    model_type = "lstm-cnn"

    hidden_size: int = bounded(128)
    kernel_sizes: list[int] = bounded([3])
    num_filters: int = bounded(128)
    dropout: float | int = 0.3


@register
class LstmCnnForSequenceClassification(TextModel):
    """An LSTM followed by convolutions with max pooling."""

    config_class = LstmCnnConfig
    reads_packed = True

    def build(self, config: LstmCnnConfig) -> int:
        self.lstm = Recurrent(nn.LSTM, config.embedding_dim, config.hidden_size)
        self.convolution = MaxConvolution(config.hidden_size, config.num_filters, config.kernel_sizes)
        return self.convolution.features

    def encode(self, batch: Batch) -> Tensor:
        return self.convolution(self.lstm(batch)).relu()
