"""The fully connected baseline of the SCNN paper."""

from itertools import pairwise

from torch import Tensor, nn

from hybridtc.layers import Batch, mean_pool
from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.registry import register
from hybridtc.utils.constraints import bounded


class FcnConfig(TextModelConfig):
    """Configuration of the fully connected network.

    Attributes:
        hidden_sizes: Output size of each dense layer.
    """

    model_type = "fcn"

    hidden_sizes: list[int] = bounded([32, 64])


@register
class FcnForSequenceClassification(TextModel):
    """Mean-pooled token embeddings followed by dense layers."""

    config_class = FcnConfig
    reads_packed = True

    def build(self, config: FcnConfig) -> int:
        self.dense = nn.Sequential()
        for in_features, out_features in pairwise([config.embedding_dim, *config.hidden_sizes]):
            self.dense.extend([nn.Linear(in_features, out_features), nn.ReLU()])
        return config.hidden_sizes[-1]

    def encode(self, batch: Batch) -> Tensor:
        return self.dense(mean_pool(batch))
