"""From probabilities to predicted labels, by a model's calibration."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np


@dataclass
class Calibration:
    """The typed form of `config.calibration`. The defaults are those of a model that has none.

    Attributes:
        labels: The labels that it was fitted for.
        temperature: The divisor of the logits.
        shortcut_weight: The weight of the n-gram shortcut's margins in the logits.
        thresholds: For a multi-label model, the probability from which each label is predicted.
        precision: A precision that the validation set supports at `min_score`.
        unsupported_precision: In place of `precision`, one that it does not support.
        min_score: The confidence threshold from which a prediction is decided.
        exit_threshold: The first stage's margin, before the temperature, up to which the network alone decides.
        pooled_exit_threshold: The same for the pooled estimate alone, above which a text skips the shortcut too.
        exit_band: The range above each of those thresholds in which the two sides are blended.
        network_fraction: The fraction of the validation rows that reach the network.
        scores: The metrics on the validation set.
        score_interval: The 95% confidence interval of their accuracy, micro F1 or Pearson correlation.
        refitted: True if it was fitted after training, on other rows, which then are the validation set.
    """

    labels: list[str] | None = None
    temperature: float = 1.0
    shortcut_weight: float | None = None
    thresholds: list[float] | None = None
    precision: float | None = None
    unsupported_precision: float | None = None
    min_score: float | None = None
    exit_threshold: float | None = None
    pooled_exit_threshold: float | None = None
    exit_band: float | None = None
    network_fraction: float | None = None
    scores: dict[str, Any] | None = None
    score_interval: list[float] | None = None
    refitted: bool | None = None

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any] | None) -> Self:
        """Ignore any key that is not a field."""
        return cls(**{field.name: saved[field.name] for field in fields(cls) if saved and field.name in saved})

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def requested_precision(self) -> float | None:
        """The precision that training was asked for, whether or not the validation set supported it."""
        return self.precision or self.unsupported_precision


class Predictions(NamedTuple):
    predicted: np.ndarray  # [texts] of label ids or, for a multi-label model, [texts, labels] of booleans
    confidence: np.ndarray  # [texts]: the probability of that label, or the lowest among those labels
    decided: np.ndarray  # [texts]: whether there is a prediction, and its confidence reaches `min_score`


def apply_thresholds(probabilities: np.ndarray, multi_label: bool, calibration: Calibration) -> Predictions:
    """Return the predictions for `probabilities`, which are `[texts, labels]`."""
    predicted: np.ndarray
    if multi_label:
        predicted = probabilities >= np.array(calibration.thresholds or 0.5)
        has_prediction = predicted.any(1)
        confidence = np.where(predicted, probabilities, 1).min(1) * has_prediction
    else:
        predicted, confidence = probabilities.argmax(1), probabilities.max(1)
        has_prediction = confidence > probabilities.min(1)  # a text with no known word has uniform probabilities
    return Predictions(predicted, confidence, has_prediction & (confidence >= (calibration.min_score or 0)))
