"""The CNN-LSTM baseline."""

from torch import Tensor, nn

from hybridtc.layers import Batch, Convolution, Recurrent
from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.registry import register
from hybridtc.utils.constraints import bounded


class CnnLstmConfig(TextModelConfig):
    """Configuration of CNN-LSTM.

    Attributes:
        kernel_size: Kernel size of the convolution.
        num_filters: Number of output channels of the convolution.
        hidden_size: Hidden size of the LSTM.
    """

    model_type = "cnn-lstm"

    kernel_size: int = bounded(3)
    num_filters: int = bounded(128)
    hidden_size: int = bounded(128)
    dropout: float | int = 0.3


@register
class CnnLstmForSequenceClassification(TextModel):
    """A convolution followed by an LSTM, classified from its final state."""

    config_class = CnnLstmConfig
    reads_packed = True

    def build(self, config: CnnLstmConfig) -> int:
        self.convolution = Convolution(config.embedding_dim, config.num_filters, config.kernel_size, relu=True)
        self.lstm = Recurrent(nn.LSTM, config.num_filters, config.hidden_size)
        return self.lstm.features

    def encode(self, batch: Batch) -> Tensor:
        return self.lstm.final(self.lstm(self.convolution(batch)))
