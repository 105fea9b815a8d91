"""The three kinds of target, each with its activation and its loss."""

from enum import StrEnum
from typing import Any, Self

import numpy as np


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    return exponentials / exponentials.sum(1, keepdims=True)


class ProblemType(StrEnum):
    """The values are those of transformers' `config.problem_type`.

    Each is a generalized linear model with its canonical link, so the gradient of the loss with respect to the
    logits is always `compute_scores(logits) - targets`.
    """

    SINGLE_LABEL = "single_label_classification"
    MULTI_LABEL = "multi_label_classification"
    REGRESSION = "regression"

    @classmethod
    def from_config(cls, config: Any) -> Self:
        return cls(config.problem_type or (cls.REGRESSION if config.num_labels == 1 else cls.SINGLE_LABEL))

    @classmethod
    def from_targets(cls, targets: Any) -> ProblemType:
        """`targets` are `[rows]` integer label ids, a `[rows, labels]` indicator matrix, or `[rows]` floats."""
        if targets.ndim == 2:
            return cls.MULTI_LABEL
        return cls.REGRESSION if targets.dtype.kind == "f" else cls.SINGLE_LABEL

    def compute_scores(self, logits: np.ndarray) -> np.ndarray:
        """Apply the activation that `pipeline` does to `[rows, outputs]` logits: a softmax, a sigmoid or none."""
        if self is ProblemType.SINGLE_LABEL:
            return compute_softmax(logits)
        return 1 / (1 + np.exp(-np.maximum(logits, -80))) if self is ProblemType.MULTI_LABEL else logits

    def compute_losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the `[rows]` cross-entropies or halved squared errors. Both arguments are `[rows, outputs]`."""
        if self is ProblemType.REGRESSION:
            return ((logits - targets) ** 2).sum(1) / 2
        if self is ProblemType.MULTI_LABEL:
            return (np.logaddexp(0, logits) - targets * logits).sum(1)
        logits = logits - logits.max(1, keepdims=True)
        return np.log(np.exp(logits).sum(1)) - (targets * logits).sum(1)
