"""The scikit-learn estimator for regression."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from hybridtc.constants import AUTO, DEFAULT_MODEL
from hybridtc.data.readers.in_memory import read_training_labels
from hybridtc.estimator import TextEstimator


class TextRegressor(RegressorMixin, TextEstimator):
    """A model that predicts one number for each text, with the scikit-learn estimator API.

    `y` is a column of numbers. `X`, the parameters, `model_` and `tokenizer_` are as for `TextClassifier`, and so are
    the methods `fit`, `distill`, `evaluate`, `embed`, `explain`, `save_pretrained`, `from_pretrained`, `export`
    and `push_to_hub`.
    """

    _regression = True

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        vectors: str | os.PathLike | Sequence[str | os.PathLike] | None = AUTO,
        preset: str = "default",
        epochs: int | None = None,
        seed: int = 0,
        settings: dict[str, Any] | None = None,
        warm_start: bool = False,
        teacher: str | os.PathLike | None = AUTO,
    ) -> None:
        self.model = model
        self.vectors = vectors
        self.preset = preset
        self.epochs = epochs
        self.seed = seed
        self.settings = settings
        self.warm_start = warm_start
        self.teacher = teacher

    def predict(self, X: Any) -> np.ndarray:
        """Predict the value of each text.

        Args:
            X: The texts, of length `num_texts`.

        Returns:
            An array of shape `[num_texts]`. A text with no known word gets the mean of the training labels.
        """
        predictor = self._get_predictor()
        return predictor.predict_scores(self._read_texts(X))[:, 0].astype(np.float64)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the coefficient of determination, R², on a test set.

        Args:
            X: The test texts, of length `num_texts`.
            y: Their labels. Rows with a missing label are dropped.
            sample_weight: Optional weights, of shape `[num_texts]`.
        """
        predictor = self._get_predictor()
        texts, labels, sample_weight = self._read_labelled_rows(X, y, sample_weight)
        return float(r2_score(labels, predictor.predict_scores(texts)[:, 0], sample_weight=sample_weight))

    def _read_labels(self, y: Any) -> list[Any]:
        return read_training_labels(y, regression=True)[0]
