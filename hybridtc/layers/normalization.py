"""Batch normalization of pooled features."""

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

_MIN_BATCH_SIZE = 8


class FeatureNorm(nn.Module):
    """Batch normalization that accepts any batch size and synchronizes its running statistics across ranks.

    A training batch of fewer than 8 rows is normalized with the running statistics, and does not update them.

    Args:
        features: Number of input features.
        momentum: Weight of the current batch in the running mean and variance.

    Shape:
        - Input: a tensor of `[batch_size, features]`.
        - Output: a tensor of the same shape.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, features: int, momentum: float = 0.1) -> None:
        super().__init__()
        self.momentum = momentum
        self.weight = nn.Parameter(torch.ones(features))
        self.bias = nn.Parameter(torch.zeros(features))
        self.running_mean = nn.Buffer(torch.zeros(features))
        self.running_var = nn.Buffer(torch.ones(features))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)
        nn.init.zeros_(self.running_mean)
        nn.init.ones_(self.running_var)

    def forward(self, features: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        if self.training:
            # Autograd saves these for the backward pass, and the update modifies the buffers in place.
            mean, variance = mean.clone(), variance.clone()
            self._update_running_statistics(features)
            if len(features) >= _MIN_BATCH_SIZE:
                return F.batch_norm(features, None, None, self.weight, self.bias, training=True)
        return F.batch_norm(features, mean, variance, self.weight, self.bias)

    @torch.no_grad()
    def _update_running_statistics(self, features: Tensor) -> None:
        features = features.float()
        mean = features.mean(0)
        variance = (features - mean).square().sum(0) / max(len(features) - 1, 1)
        # Every rank must call `all_reduce`, so a rank whose batch is too small or overflowed contributes zeros.
        is_usable = variance.isfinite().all() & (len(features) >= _MIN_BATCH_SIZE)
        statistics = torch.where(is_usable, torch.stack([mean, variance, torch.ones_like(mean)]), 0.0)
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(statistics)
        mean_sum, variance_sum, rank_count = statistics
        divisor = rank_count.clamp(min=1)
        for running_value, value_sum in ((self.running_mean, mean_sum), (self.running_var, variance_sum)):
            running_value += self.momentum * (value_sum - rank_count * running_value) / divisor
