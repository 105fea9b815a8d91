from torch import Tensor, nn

import hybridtc
from hybridtc.layers import Batch, Convolution, max_pool


class GatedCnnConfig(hybridtc.TextModelConfig):
    model_type = "gated-cnn"

    num_filters: int = hybridtc.bounded(128, (1, 4096))
    kernel_size: int = hybridtc.bounded(3, (1, 64))


@hybridtc.register
class GatedCnnForSequenceClassification(hybridtc.TextModel):
    """A convolution with a gated linear unit, followed by max pooling."""

    config_class = GatedCnnConfig

    def build(self, config: GatedCnnConfig) -> int:
        self.convolution = Convolution(config.embedding_dim, 2 * config.num_filters, config.kernel_size)
        self.gate = nn.GLU()
        return config.num_filters

    def encode(self, batch: Batch) -> Tensor:
        return max_pool(self.convolution(batch).map(self.gate))
