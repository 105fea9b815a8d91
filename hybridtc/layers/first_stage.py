"""The cheap first stage of the early exit."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybridtc.inference.thresholding import Calibration
from hybridtc.ops.batch import Batch
from hybridtc.ops.early_exit import compute_first_logits, exit_early


class _BufferLinear(nn.Module):
    """`nn.Linear` with buffers in place of parameters."""

    def __init__(self, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.zeros(output_dim, input_dim))
        self.bias = nn.Buffer(torch.zeros(output_dim))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.weight, self.bias)


class FirstStage(nn.Module):
    """Estimates a model's logits from pooled projections of its word vectors, and lets confident texts exit.

    A text can exit at two points: on the pooled estimate alone, and after the shortcut's scores are added to it.
    The stage is distilled from the finished model, and is unused in training. Its weights are therefore buffers,
    which optimizers and `DistributedDataParallel` ignore.

    Attributes:
        pooled_scale: `[1]`, the weight of the pooled estimate when it stands alone.
        shortcut_scale: `[1]`, the weight of the shortcut's scores when they are added to it.
        boundaries: `[num_labels]`, the logit from which a multi-label model predicts each label.
    """

    def __init__(self, embedding_dim: int, pooled_dim: int, num_labels: int) -> None:
        super().__init__()
        self.projection = _BufferLinear(embedding_dim, pooled_dim)
        self.hidden = _BufferLinear(2 * pooled_dim, 2 * pooled_dim)
        self.output = _BufferLinear(2 * pooled_dim, num_labels)
        self.pooled_scale = nn.Buffer(torch.zeros(1))
        self.shortcut_scale = nn.Buffer(torch.zeros(1))
        self.boundaries = nn.Buffer(torch.zeros(num_labels))

    def reset_parameters(self) -> None:
        for buffer in self.buffers(recurse=False):
            nn.init.zeros_(buffer)

    def estimate_logits(self, batch: Batch) -> Tensor:
        """Return the pooled estimate, `[batch_size, num_labels]`."""
        hidden, output = ([layer.weight, layer.bias] for layer in (self.hidden, self.output))
        return compute_first_logits(batch.map(self.projection), hidden, output)

    def forward(
        self, batch: Batch, shortcut_scores: Tensor | None, logits: Tensor, calibration: Calibration, multi_label: bool
    ) -> Tensor:
        """Return the whole model's `logits`, with the stage's own in place of them for the texts that exit."""
        boundaries, band = self.boundaries if multi_label else None, calibration.exit_band
        assert calibration.exit_threshold is not None and band is not None
        first_logits = estimate = self.estimate_logits(batch)
        if shortcut_scores is not None:
            first_logits = torch.addcmul(estimate, shortcut_scores.to(estimate.dtype), self.shortcut_scale)
        logits = exit_early(first_logits, logits, boundaries, calibration.exit_threshold, band)
        if calibration.pooled_exit_threshold is None:
            return logits
        return exit_early(estimate * self.pooled_scale, logits, boundaries, calibration.pooled_exit_threshold, band)
