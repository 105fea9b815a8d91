"""The RNN, GRU and LSTM baselines."""

from typing import Literal, cast

from torch import Tensor, nn

from hybridtc.layers import Batch, Recurrent, mean_pool
from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.registry import register
from hybridtc.utils.constraints import bounded


class TextRnnConfig(TextModelConfig):
    """Configuration of TextRNN.

    Attributes:
        cell: Type of the recurrent layers.
        hidden_sizes: Hidden size of each stacked layer, per direction.
        bidirectional: Whether each layer also runs backward.
        pooling: Whether to classify the final hidden state, or the mean of all hidden states.
    """

    model_type = "text-rnn"

    cell: Literal["rnn", "gru", "lstm"] = "lstm"
    hidden_sizes: list[int] = bounded([128])
    bidirectional: bool = False
    pooling: Literal["last", "mean"] = "last"
    dropout: float | int = 0.3


@register
class TextRnnForSequenceClassification(TextModel):
    """A stack of RNN, GRU or LSTM layers, with last-state or mean pooling."""

    config_class = TextRnnConfig

    def build(self, config: TextRnnConfig) -> int:
        self.reads_packed = config.cell != "rnn"  # `nn.RNN` has no CPU kernel, so it needs padded input
        cell_class = getattr(nn, config.cell.upper())
        self.layers = nn.Sequential()
        input_dim = config.embedding_dim
        for hidden_size in config.hidden_sizes:
            layer = Recurrent(cell_class, input_dim, hidden_size, bidirectional=config.bidirectional)
            self.layers.append(layer)
            input_dim = layer.features
        return input_dim

    def encode(self, batch: Batch) -> Tensor:
        states = self.layers(batch)
        if self.config.pooling == "mean":
            return mean_pool(states)
        return cast(Recurrent, self.layers[-1]).final(states)
