"""The scikit-learn estimator for classification."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from hybridtc.constants import AUTO, DEFAULT_MODEL
from hybridtc.data.cell_parsing import drop_unlabelled_rows
from hybridtc.data.labels import LabelSet, densify_targets
from hybridtc.data.readers.in_memory import read_labels
from hybridtc.data.table import MAX_BLOCK_ROWS
from hybridtc.estimator import TextEstimator


class TextClassifier(ClassifierMixin, TextEstimator):
    """A text classifier with the scikit-learn estimator API.

    `X` is a list, an array, a pandas or `datasets` column, or a table or list of dicts whose columns are joined.
    `y` is a column of labels or, for multi-label data, a list of labels per text or a 0/1 indicator matrix.

    Methods that need a model raise `NotFittedError` before `fit`, `distill` or `from_pretrained`. Invalid
    input raises `HybridtcError`, a subclass of `ValueError`.

    Args:
        model: The architecture, such as `"sa-sgru"`, `"smnn"` or `"scnn"`.
        vectors: The pretrained word vectors: a GloVe name, a vector file, a static embedding model, an encoder, a
            list of those to join, or `"none"`. `"auto"` selects them by the language of the texts.
        preset: `"default"`, or `"paper"` for the published architecture and hyperparameters.
        epochs: The number of training epochs. If None, the preset determines it.
        precision: The target precision of `decide`, between 0 and 1. The confidence threshold that reaches it is
            fitted on the validation set.
        seed: The random seed. The same seed gives the same model.
        settings: Overrides of the recipe or of the architecture's config, with the keys of `--set`.
        warm_start: Whether `fit` continues from the fitted model, adding any new words and labels.
        teacher: The sentence encoder that labels the unlabelled rows: a Hub id, a directory or `"none"`. `"auto"`
            selects a MiniLM model if `vectors` is `"auto"`, and otherwise none.

    Attributes:
        model_: The fitted `PreTrainedModel`. After `from_pretrained`, its first use imports torch and loads it.
        tokenizer_: Its fast tokenizer.
        classes_: The labels, in the column order of `predict_proba`: sorted, or as in the indicator matrix passed
            to `fit`. The model's own label ids are in `model_.config.id2label`.
    """

    _regression = False

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        vectors: str | os.PathLike | Sequence[str | os.PathLike] | None = AUTO,
        preset: str = "default",
        epochs: int | None = None,
        precision: float | None = None,
        seed: int = 0,
        settings: dict[str, Any] | None = None,
        warm_start: bool = False,
        teacher: str | os.PathLike | None = AUTO,
    ) -> None:
        self.model = model
        self.vectors = vectors
        self.preset = preset
        self.epochs = epochs
        self.precision = precision
        self.seed = seed
        self.settings = settings
        self.warm_start = warm_start
        self.teacher = teacher

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each label.

        Args:
            X: The texts, of length `num_texts`.

        Returns:
            An array of shape `[num_texts, num_classes]`, with columns in the order of `classes_`. Each row sums
                to 1 unless the model is multi-label.
        """
        predictor = self._get_predictor()
        return predictor.predict_scores(self._read_texts(X)).take(self._class_ids, 1)

    def predict(self, X: Any) -> Any:
        """Predict the label of each text.

        Args:
            X: The texts, of length `num_texts`.

        Returns:
            An array of shape `[num_texts]`. A multi-label model returns the format of the `y` passed to `fit`:
                a list of labels per text, or an indicator matrix of shape `[num_texts, num_classes]`.
        """
        predicted = self._predict_encoded(X)
        if predicted.ndim == 1:
            return self._label_array[predicted]
        if self._is_fitted_on_matrix():
            return predicted.astype(np.int64)
        return self._predictor.labels.decode(predicted)

    def decide(self, X: Any) -> list[Any]:
        """Predict the label of each text, or abstain.

        Args:
            X: The texts, of length `num_texts`.

        Returns:
            A label, or a list of labels, per text. It is None if the text has no known word, if no label is
                predicted, or if the confidence is below the threshold fitted for `precision`.
        """
        predictor = self._get_predictor()
        texts = self._read_texts(X)
        probabilities = predictor.predict_scores(texts)
        predictions = predictor.predict_labels(probabilities)
        decided = predictions.decided & ~predictor.find_unknown_texts(texts, probabilities)
        labels = predictor.labels.decode(predictions.predicted)
        return [label if is_decided else None for label, is_decided in zip(labels, decided, strict=True)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy on a test set.

        Args:
            X: The test texts, of length `num_texts`.
            y: Their labels. Rows with a missing label are dropped.
            sample_weight: Optional weights, of shape `[num_texts]`.

        Returns:
            The accuracy. For a multi-label model, the subset accuracy: all labels of a text must be correct.
        """
        predictor = self._get_predictor()
        texts, labels, sample_weight = self._read_labelled_rows(X, y, sample_weight)
        label_set, predicted = predictor.labels.union(LabelSet.from_labels(labels)), predictor.predict_ids(texts)
        if predictor.labels.multi_label:
            predicted = np.pad(predicted, ((0, 0), (0, len(label_set) - predicted.shape[1])))
        return float(accuracy_score(densify_targets(label_set.encode(labels)), predicted, sample_weight=sample_weight))

    def suggest(self, X: Any, count: int = 100) -> np.ndarray:
        """Pick the texts that are most worth labelling next, as `hybridtc suggest` does.

        Args:
            X: The pool of texts.
            count: The number of texts to pick.

        Returns:
            Up to `count` indices into `X`, the least certain first.
        """
        from hybridtc.evaluation.suggestion import suggest_rows

        predictor, texts = self._get_predictor(), self._read_texts(X)
        blocks = (texts[start : start + MAX_BLOCK_ROWS] for start in range(0, len(texts), MAX_BLOCK_ROWS))
        return suggest_rows(predictor, blocks, count, self.seed).indices

    def calibrate(self, X: Any, y: Any, precision: float | None = None) -> Self:
        """Refit the temperature, the thresholds and the target precision on new rows, without training.

        Args:
            X: The texts. Those that the model was trained on are ignored.
            y: Their labels.
            precision: The target precision of `decide`. None keeps the model's, and 0 removes it.

        Returns:
            The estimator, whose `precision` is now the target.

        Raises:
            HybridtcError: If there are too few new rows.
        """
        from hybridtc.data.corpus import Corpus
        from hybridtc.training.recalibration import refit_calibration

        model = self.model_
        corpus = Corpus(*drop_unlabelled_rows(self._read_texts(X), self._read_labels(y)))
        calibration = refit_calibration(self._get_predictor(), corpus, precision)
        model.config.calibration, self.precision = calibration.to_dict(), calibration.requested_precision
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _set_predictor(self, predictor: Any) -> Self:
        super()._set_predictor(predictor)
        label_values = self._predictor.labels.values
        has_mixed_types = len(set(map(type, label_values))) > 1
        self._label_array = np.array(label_values, dtype=object if has_mixed_types else None)
        if self._is_fitted_on_matrix():
            self._class_ids = np.arange(len(label_values))
        else:
            # scikit-learn's scorers assume that the columns of `predict_proba` are in the order of `np.unique(y)`.
            # Without `dtype=object`, labels of mixed types are converted to strings, which can be sorted.
            self._class_ids = np.argsort(np.array(label_values))
        self.classes_ = self._label_array[self._class_ids]
        return self

    def _is_fitted_on_matrix(self) -> bool:
        label_columns = self._predictor.config.label_columns or []
        return len(label_columns) > 1 and set(label_columns) <= set(self._predictor.labels.names)

    def _read_labels(self, y: Any) -> list[Any]:
        return read_labels(y, self.classes_.tolist())[0]

    def _predict_encoded(self, X: Any) -> np.ndarray:
        """Return `[num_texts]` label ids or, for a multi-label model, a `[num_texts, num_labels]` boolean mask."""
        predictor = self._get_predictor()
        return predictor.predict_ids(self._read_texts(X))
