"""SA-SGRU: "Combining Improved Self-Attention and Skip-GRU for Text Classification", Appl. Sci. 13(3), 2023.

Differences from the paper, which docs/models/sa-sgru.md explains:

- The GRU applies its reset gate after the matrix product, as `nn.GRU` does.
- Batch normalization follows max pooling.
- Self-attention is computed within windows.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from hybridtc.errors import HybridtcError
from hybridtc.layers import Batch, FeatureNorm, MaxConvolution, Recurrent, SelfAttentionPooling, SkipGate
from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.registry import register
from hybridtc.utils.constraints import FRACTION_BOUNDS, bounded


class SaSgruConfig(TextModelConfig):
    """Configuration of SA-SGRU. The defaults match the paper, and the boolean settings select its ablations.

    Attributes:
        use_gru: Whether to include the recurrent branch.
        skip: Whether a skip gate filters the GRU's input tokens.
        skip_rate: Target fraction of tokens that the gate skips.
        skip_penalty: Weight of the skip-rate term in the loss.
        skip_hidden_size: Hidden size of the gate's MLP.
        hidden_size: Hidden size of the GRU.
        attention_window: Size of the self-attention window, in kept tokens (m in the paper).
        position_weights: Whether self-attention has a learned weight for each pair of positions.
        use_cnn: Whether to include the convolutional branch.
        kernel_sizes: Kernel sizes of the convolutions.
        num_filters: Number of filters for each kernel size.
        batch_norm: Whether to apply batch normalization to the pooled convolution outputs.
    """

    model_type = "sa-sgru"
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {"learning_rate": 1e-4, "weight_decay": 0.1, "warmup": 0.1, "epochs": 20, "batch_size": 64},
        "default": {"batch_norm": False, "hidden_size": 32, "num_filters": 160, "dropout": 0.2, "effort": 1.2},
    }

    use_gru: bool = True
    skip: bool = True
    skip_rate: float | int = bounded(0.5, FRACTION_BOUNDS)
    skip_penalty: float | int = 1.0
    skip_hidden_size: int = bounded(64)
    hidden_size: int = bounded(128)
    attention_window: int = bounded(256)
    position_weights: bool = True
    use_cnn: bool = True
    kernel_sizes: list[int] = bounded([2, 3, 4])
    num_filters: int = bounded(256)
    batch_norm: bool = True
    dropout: float | int = 0.3


@register
class SaSgruForSequenceClassification(TextModel):
    """A skip-GRU with self-attention, in parallel with a multi-kernel CNN."""

    config_class = SaSgruConfig
    reads_packed = True

    def build(self, config: SaSgruConfig) -> int:
        if not (config.use_gru or config.use_cnn):
            raise HybridtcError("SA-SGRU needs a branch, got use_gru=false and use_cnn=false: set either to true.")
        num_features = 0
        self.branches = nn.ModuleDict()
        if config.use_gru:
            gate: nn.Module = nn.Identity()
            if config.skip:
                gate = SkipGate(config.embedding_dim, config.skip_hidden_size, config.skip_rate, config.skip_penalty)
            self.branches["gru"] = nn.Sequential(
                gate,
                Recurrent(nn.GRU, config.embedding_dim, config.hidden_size),
                SelfAttentionPooling(config.attention_window, config.position_weights),
            )
            num_features += config.hidden_size
        if config.use_cnn:
            convolution = MaxConvolution(config.embedding_dim, config.num_filters, config.kernel_sizes)
            norm = FeatureNorm(convolution.features) if config.batch_norm else nn.Identity()
            self.branches["cnn"] = nn.Sequential(convolution, norm, nn.ReLU())
            num_features += convolution.features
        return num_features

    def encode(self, batch: Batch) -> Tensor:
        return torch.cat([branch(batch) for branch in self.branches.values()], 1)

    def skipped(self, ids: Tensor) -> Tensor:
        gate = next((module for module in self.modules() if isinstance(module, SkipGate)), None)
        if gate is None:
            return super().skipped(ids)
        return gate.keep_logit(self.embedding(ids)).squeeze(-1) < 0
