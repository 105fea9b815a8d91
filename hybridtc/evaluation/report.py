"""The HTML report of a classifier's evaluation."""

import heapq
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from hybridtc.data.labelled_rows import LabelledRows
from hybridtc.evaluation.evaluator import ClassificationEvaluator
from hybridtc.evaluation.explanation import explain_prediction
from hybridtc.evaluation.html_rendering import MAX_EXPLAINED_CHARACTERS, MAX_REPORTED_ERRORS, render_template
from hybridtc.evaluation.metrics import compute_wilson_interval, count_correct_labels
from hybridtc.inference.predictor import Predictor
from hybridtc.inference.thresholding import Predictions

_CONFIDENCE_RESOLUTION = 1000  # histogram bins per unit of confidence, for the precision-coverage curve
_MAX_CONFUSIONS = 12
_MAX_MATRIX_LABELS = 120  # above this, the confusion matrix is omitted


class _Misclassification(NamedTuple):
    confidence: float  # first, so that instances sort by it
    row_number: int
    text: str
    predicted_id: int
    target_ids: tuple[int, ...]


class ReportEvaluator(ClassificationEvaluator):
    """An evaluator that also collects the report's data, in memory that is independent of the number of rows."""

    predictor: Predictor

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        self._confusion_counts: Counter[tuple[int, int]] = Counter()  # by (target id, predicted id)
        # For each bin, the number of rows with a prediction, of predicted labels and of correct labels.
        self._confidence_histogram = np.zeros((3, _CONFIDENCE_RESOLUTION + 1))
        self._errors: list[_Misclassification] = []

    def render_html(self, title: str, metrics: dict[str, Any]) -> str:
        """Return a self-contained HTML page, which includes the texts of the most confident errors.

        Args:
            title: The page's title and heading.
            metrics: The result of `compute_metrics`.
        """
        label_names = self.labels.names
        return render_template(
            "report.html",
            title=title,
            model_name=self.predictor.name,
            min_score=self.predictor.calibration.min_score,
            model_type=self.predictor.config.model_type,
            multi_label=self.labels.multi_label,
            metrics=metrics,
            accuracy_interval=compute_wilson_interval(self.accumulator.exact_match_count, self.accumulator.row_count),
            label_rows=[
                {"name": name, "intervals": self._compute_label_intervals(label_id), **label_metrics}
                for label_id, (name, label_metrics) in enumerate(metrics["labels"].items())
            ],
            label_names=label_names,
            confusion_matrix=self._confusion_counts if len(label_names) <= _MAX_MATRIX_LABELS else None,
            top_confusions=self._get_top_confusions(),
            calibration_curve=self._compute_calibration_curve(),
            coverage_curve=self._compute_coverage_curve(),
            errors=list(map(self._explain_error, self._errors)),
        )

    def _accumulate(
        self, rows: LabelledRows, probabilities: np.ndarray, predictions: Predictions, targets: np.ndarray
    ) -> None:
        super()._accumulate(rows, probabilities, predictions, targets)
        predicted = predictions.predicted
        if targets.ndim == 1:
            self._confusion_counts.update(zip(targets.tolist(), predicted.tolist(), strict=True))
            error_ids = predicted
            error_confidences = np.where(predicted != targets, predictions.confidence, 0)
            correct_counts, predicted_counts = count_correct_labels(predicted, targets)
        else:
            known_targets = targets[:, : probabilities.shape[1]]
            false_positive_probabilities = np.where(predicted & (known_targets == 0), probabilities, 0)
            error_ids = false_positive_probabilities.argmax(1)
            error_confidences = false_positive_probabilities.max(1)
            correct_counts, predicted_counts = count_correct_labels(predicted, known_targets)

        bin_indexes = (predictions.confidence * _CONFIDENCE_RESOLUTION).astype(np.int64)
        self._confidence_histogram += [
            np.bincount(bin_indexes, weights, _CONFIDENCE_RESOLUTION + 1)
            for weights in (predicted_counts > 0, predicted_counts, correct_counts)
        ]

        error_count = min(MAX_REPORTED_ERRORS, np.count_nonzero(error_confidences))
        for row in np.argsort(-error_confidences)[:error_count]:
            target_ids = tuple(targets[row].nonzero()[0]) if targets.ndim == 2 else (targets[row],)
            confidence, row_number = float(error_confidences[row]), int(rows.row_numbers[row])
            error = _Misclassification(confidence, row_number, rows.texts[row], int(error_ids[row]), target_ids)
            self._errors.append(error)
        self._errors = heapq.nlargest(MAX_REPORTED_ERRORS, self._errors)

    def _compute_label_intervals(self, label_id: int) -> dict[str, Any]:
        """Return the 95% confidence intervals of a label's precision, recall and F1."""
        correct_count = self.accumulator.correct_counts[label_id]
        predicted_count = self.accumulator.predicted_counts[label_id]
        target_count = self.accumulator.target_counts[label_id]
        # F1 = 2J / (1 + J), and the Jaccard index J is a binomial proportion.
        jaccard_interval = compute_wilson_interval(correct_count, predicted_count + target_count - correct_count)
        return {
            "precision": compute_wilson_interval(correct_count, predicted_count),
            "recall": compute_wilson_interval(correct_count, target_count),
            "f1": [2 * jaccard / (1 + jaccard) for jaccard in jaccard_interval],
        }

    def _get_top_confusions(self) -> list[tuple[str, str, int]]:
        """Return `(target, predicted, row count)` for the largest off-diagonal cells of the confusion matrix."""
        label_names = self.labels.names
        confusions = [
            (label_names[target_id], label_names[predicted_id], count)
            for (target_id, predicted_id), count in self._confusion_counts.most_common()
            if target_id != predicted_id
        ]
        return confusions[:_MAX_CONFUSIONS]

    def _compute_calibration_curve(self) -> list[tuple[float, float, float]]:
        """Return `(mean confidence, accuracy, fraction of predictions)` for each non-empty calibration bin."""
        bins = self.accumulator.calibration_bins
        bin_sizes, confidence_sums, correct_sums = bins[:, bins[0] > 0]
        fractions = bin_sizes / max(bin_sizes.sum(), 1)
        return list(zip(confidence_sums / bin_sizes, correct_sums / bin_sizes, fractions, strict=True))

    def _compute_coverage_curve(self) -> list[tuple[float, float]]:
        """Return `(coverage, precision)` at each confidence threshold, from the highest to the lowest."""
        descending_bins = self._confidence_histogram[:, ::-1]
        row_counts, predicted_counts, correct_counts = descending_bins.cumsum(1)[:, descending_bins[0] > 0]
        return list(zip(row_counts / self.accumulator.row_count, correct_counts / predicted_counts, strict=True))

    def _explain_error(self, error: _Misclassification) -> dict[str, Any]:
        label_names = self.labels.names
        text = error.text[:MAX_EXPLAINED_CHARACTERS]
        return {
            "confidence": error.confidence,
            "row_number": error.row_number,
            "targets": [label_names[label_id] for label_id in error.target_ids],
            "explanation": explain_prediction(self.predictor, text, label_names[error.predicted_id]),
            "is_truncated": len(text) < len(error.text),
        }
