"""The early exit's first stage, and its decision for each text."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from hybridtc.ops.batch import Batch
from hybridtc.ops.dispatch import BatchOp
from hybridtc.ops.pooling import max_pool, mean_pool
from hybridtc.ops.symbol import Symbol


@BatchOp
def compute_first_logits(words: Batch, hidden: Sequence[Tensor], output: Sequence[Tensor]) -> Tensor:
    """Return `[texts, labels]` from a perceptron over pooled `words`. `hidden` and `output` are `[weight, bias]`."""
    features = torch.cat([max_pool(words), mean_pool(words)], 1)
    return F.linear(F.linear(features, *hidden).relu(), *output)


def exit_early(early_logits: Any, late_logits: Any, boundaries: Tensor | None, threshold: float, band: float) -> Any:
    """Return `late_logits` up to a margin of `threshold`, `early_logits` from `threshold + band`, and a blend between.

    The margin is the gap between the two largest `early_logits` or, for a multi-label model, their least distance to
    the decision `boundaries` `[labels]`. The engine computes `late_logits` only for the texts that need them.
    """
    if isinstance(early_logits, Symbol):
        return early_logits.tracer.record("exit_early", early_logits, late_logits, boundaries, threshold, band)
    if boundaries is None:
        first, second = early_logits.topk(2).values.split(1, 1)
        margins = first - second
    else:
        margins = (early_logits - boundaries).abs().amin(1, keepdim=True)
    late_weights = ((threshold + band - margins) / band).clamp(0, 1)
    return torch.lerp(early_logits.to(late_logits.dtype), late_logits, late_weights.to(late_logits.dtype))
