"""Zhou et al., "Attention-Based Bidirectional Long Short-Term Memory Networks for Relation Classification",
2016.

Difference from the paper: dropout is applied only to the pooled features.
"""

from torch import Tensor, nn

from hybridtc.layers import Batch, Recurrent, mean_pool, relative_softmax
from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.registry import register
from hybridtc.utils.constraints import bounded


class AttBilstmConfig(TextModelConfig):
    """Configuration of Att-BiLSTM.

    Attributes:
        hidden_size: Hidden size of each direction. The two directions' states are summed.
    """

    model_type = "att-bilstm"

    hidden_size: int = bounded(100)
    dropout: float | int = 0.5


@register
class AttBilstmForSequenceClassification(TextModel):
    """A BiLSTM with attention pooling (Zhou et al. 2016)."""

    config_class = AttBilstmConfig
    reads_packed = True

    def build(self, config: AttBilstmConfig) -> int:
        self.lstm = Recurrent(nn.LSTM, config.embedding_dim, config.hidden_size, bidirectional=True)
        self.score = nn.Sequential(nn.Tanh(), nn.Linear(config.hidden_size, 1, bias=False))
        return config.hidden_size

    def encode(self, batch: Batch) -> Tensor:
        forward_states, backward_states = self.lstm(batch).values.split(self.config.hidden_size, -1)
        states = batch.with_values(forward_states + backward_states)
        attention_weights = relative_softmax(states.map(self.score))
        return mean_pool(states.scaled(attention_weights)).tanh()
