"""Johnson and Zhang, "Deep Pyramid Convolutional Neural Networks for Text Categorization", 2017.

Difference from the paper: the region embedding is a convolution over token embeddings, without unsupervised embeddings.
"""

from typing import Any, ClassVar

from torch import Tensor, nn

from hybridtc.layers import Batch, Convolution, max_pool, max_pool_neighbors
from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.registry import register
from hybridtc.utils.constraints import bounded


class DpcnnConfig(TextModelConfig):
    """Configuration of DPCNN.

    Attributes:
        num_filters: Number of channels of every convolution.
        num_blocks: Number of residual blocks. The sequence length is halved between blocks.
    """

    model_type = "dpcnn"
    presets: ClassVar[dict[str, dict[str, Any]]] = {"default": {"num_filters": 100, "num_blocks": 4}}

    num_filters: int = bounded(250)
    num_blocks: int = bounded(7)
    dropout: float | int = 0.5


def _downsample_batch(batch: Batch) -> Batch:
    """Apply max pooling with kernel size 3 and stride 2."""
    pooled = max_pool_neighbors(batch)
    return pooled.select(pooled.positions() % 2 == 0)


@register
class DpcnnForSequenceClassification(TextModel):
    """Residual convolution blocks with stride-2 downsampling (Johnson and Zhang 2017)."""

    config_class = DpcnnConfig

    def build(self, config: DpcnnConfig) -> int:
        channels = config.num_filters
        self.regions = Convolution(config.embedding_dim, channels, 3)
        self.blocks = nn.ModuleList(
            nn.Sequential(Convolution(channels, channels, 3, relu=True), Convolution(channels, channels, 3))
            for _ in range(config.num_blocks)
        )
        return channels

    def encode(self, batch: Batch) -> Tensor:
        batch = self.regions(batch)
        for index, block in enumerate(self.blocks):
            if index > 0:
                batch = _downsample_batch(batch)
            preactivated = batch.with_values(batch.values.relu())
            batch = batch.with_values(batch.values + block(preactivated).values)
        return max_pool(batch)
