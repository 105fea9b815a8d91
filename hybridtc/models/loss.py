"""The loss that `config.problem_type` selects."""

from torch import Tensor
from torch.nn import functional as F

from hybridtc.models.config import TextModelConfig


def compute_loss(config: TextModelConfig, logits: Tensor, labels: Tensor, sample_weight: Tensor | None) -> Tensor:
    """Return the mean loss. As in transformers, the first call sets a missing `config.problem_type`."""
    reduction = "mean" if sample_weight is None else "none"
    if config.problem_type is None and config.num_labels > 1:
        is_multi_label = labels.is_floating_point() or labels.numel() != len(logits)
        config.problem_type = "multi_label_classification" if is_multi_label else "single_label_classification"
    if config.regression:
        config.problem_type = "regression"
        loss = F.mse_loss(logits, labels.float().view_as(logits), reduction=reduction) / (config.target_std or 1) ** 2
    elif config.multi_label:
        loss = F.binary_cross_entropy_with_logits(logits, labels.float(), reduction=reduction)
    else:
        labels = labels if labels.shape == logits.shape else labels.long().view(-1)
        loss = F.cross_entropy(logits, labels, reduction=reduction)
    return loss if sample_weight is None else (loss.view(len(logits), -1) * sample_weight.view(-1, 1)).mean()
