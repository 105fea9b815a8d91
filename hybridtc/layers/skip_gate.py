"""A learned gate that drops tokens."""

import torch
from torch import Tensor, nn

from hybridtc.ops.batch import Batch


class _KeepLogit(nn.Module):
    """A two-layer MLP that always runs in float32, so that lower precision cannot change which tokens are kept."""

    def __init__(self, input_dim: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(input_dim, hidden_size)
        self.output = nn.Linear(hidden_size, 1)

    def forward(self, vectors: Tensor) -> Tensor:
        with torch.autocast("cpu" if vectors.is_meta else vectors.device.type, enabled=False):
            return _call_in_float32(self.output, _call_in_float32(self.hidden, vectors.float()).relu())


def _call_in_float32(layer: nn.Linear, inputs: Tensor) -> Tensor:
    if layer.weight.dtype == torch.float32:
        return layer(inputs)
    return torch.func.functional_call(layer, {name: value.float() for name, value in layer.named_parameters()}, inputs)


class SkipGate(nn.Module):
    """A gate that drops the tokens whose predicted keep probability is below 0.5.

    In training, the decision is sampled with the straight-through Gumbel estimator, and
    `penalty * (skipped_fraction - skip_rate) ** 2` is added to the loss. Evaluation is deterministic.

    Args:
        inputs: Dimension of the input vectors.
        hidden: Hidden size of the MLP that predicts the keep probability.
        skip_rate: Target fraction of skipped tokens.
        penalty: Weight of the skip-rate term in the loss.

    Shape:
        - Input: a `Batch` of `[batch_size, length, inputs]`.
        - Output: a `Batch` of the kept tokens' vectors, in their original order. A text may become empty.
    """

    def __init__(self, inputs: int, hidden: int, skip_rate: float, penalty: float) -> None:
        super().__init__()
        self.keep_logit = _KeepLogit(inputs, hidden)
        self.skip_rate = skip_rate
        self.penalty = penalty

    def forward(self, batch: Batch) -> Batch:
        logits = batch.map(self.keep_logit).values.squeeze(-1)
        if not self.training:
            return batch.select(logits >= 0)
        kept_fraction = batch.token_mean((logits >= 0) + _keep_gradient_only(logits.sigmoid()))
        batch.penalties.append(self.penalty * (1 - kept_fraction - self.skip_rate) ** 2)
        noisy_logits = logits + batch.random().logit(eps=1e-6)  # the difference of two Gumbel samples is logistic
        return batch.scaled(1 + _keep_gradient_only(noisy_logits.sigmoid())).select(noisy_logits >= 0)


def _keep_gradient_only(tensor: Tensor) -> Tensor:
    """Return zeros that have the gradient of `tensor`."""
    return tensor - tensor.detach()
