"""Classification metrics, accumulated in memory that is independent of the number of rows.

`targets` are `[num_rows]` label ids or, for multi-label data, a dense `[num_rows, num_labels]` indicator matrix.
"""

from typing import Any

import numpy as np

from hybridtc.data.labels import LabelSet
from hybridtc.data.problem_type import ProblemType
from hybridtc.evaluation.regression_metrics import (
    compute_correlation,
    compute_correlation_interval,
    compute_regression_metrics,
)
from hybridtc.inference.thresholding import Calibration, Predictions, apply_thresholds

RANKING_SCORE_NAMES = {
    ProblemType.SINGLE_LABEL: "accuracy",
    ProblemType.MULTI_LABEL: "average precision",
    ProblemType.REGRESSION: "correlation",
}
_NUM_CALIBRATION_BINS = 15


def compute_wilson_interval(success_count: Any, trial_count: Any, z: float = 1.96) -> tuple[Any, Any]:
    """Return the lower and upper bounds of the Wilson score interval for a binomial proportion.

    Args:
        success_count: A scalar or an array.
        trial_count: A scalar or an array of the same shape. Where it is 0, the interval is [0, 1].
        z: The standard normal quantile. The default gives a two-sided 95% interval.
    """
    trial_count = np.maximum(trial_count, 1e-9)
    centre = success_count + z**2 / 2
    margin = z * np.sqrt(success_count * (1 - success_count / trial_count) + z**2 / 4)
    denominator = trial_count + z**2
    return (centre - margin) / denominator, (centre + margin) / denominator


def compute_ranking_score(logits: np.ndarray, targets: np.ndarray) -> float:
    """Return a threshold-free score of `[num_rows, num_labels]` logits: see `RANKING_SCORE_NAMES`."""
    if ProblemType.from_targets(targets) is ProblemType.REGRESSION:
        return compute_correlation(logits[:, 0], targets) or 0.0
    if targets.ndim == 1:
        return float(np.mean(logits.argmax(1) == targets))
    if not targets.any():
        return 0.0
    from sklearn.metrics import average_precision_score  # here, since it would double the start-up of `evaluate`

    return float(average_precision_score(targets.ravel(), np.nan_to_num(logits).ravel()))


def count_correct_labels(predicted: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two `[num_rows]` arrays: the number of correctly predicted labels, and of all predicted labels.

    `predicted` has the shape of `targets`: label ids, or a boolean mask.
    """
    if targets.ndim == 1:
        return (predicted == targets).astype(np.int64), np.ones(len(targets), np.int64)
    return (predicted & (targets > 0)).sum(1), predicted.sum(1)


class MetricAccumulator:
    """Accumulates per-label counts and calibration bins over blocks of rows.

    The targets may include label ids of `num_labels` and above. The model never predicts those, so they count as
    false negatives.

    Attributes:
        row_count: The number of rows added.
        exact_match_count: The number of rows whose labels are all correct.
        decided_row_count: The number of rows on which the model did not abstain.
        target_counts: The support of each label.
        predicted_counts: The number of predictions of each label.
        correct_counts: The true positives of each label.
        decided_counts: `predicted_counts` over the decided rows.
        decided_correct_counts: `correct_counts` over the decided rows.
        calibration_bins: A `[3, num_bins]` array: for each confidence bin, the number of predictions, the sum of
            their confidences, and the number that are correct.
    """

    def __init__(self, num_labels: int) -> None:
        self.row_count = 0
        self.exact_match_count = 0
        self.decided_row_count = 0
        self.calibration_bins = np.zeros((3, _NUM_CALIBRATION_BINS))
        self._set_label_counts(np.zeros((5, num_labels), np.int64))

    def _set_label_counts(self, label_counts: np.ndarray) -> None:
        """Store the `[5, num_labels]` counts, and expose each row as a view."""
        self._label_counts = label_counts
        (
            self.target_counts,
            self.predicted_counts,
            self.correct_counts,
            self.decided_counts,
            self.decided_correct_counts,
        ) = label_counts

    def add(self, probabilities: np.ndarray, predictions: Predictions, targets: np.ndarray) -> None:
        """Count a block of rows.

        Args:
            probabilities: `[num_rows, num_labels]`, over the model's labels.
            predictions: The thresholded `probabilities`.
            targets: Label ids, or an indicator matrix with at least `num_labels` columns.
        """
        # Flatten both formats to one entry per predicted (row, label) pair.
        if targets.ndim == 1:
            target_label_count = targets.max(initial=0) + 1
            target_ids = targets
            row_indexes, predicted_ids = np.arange(len(targets)), predictions.predicted
            is_correct = predicted_ids == targets
            is_exact_match = is_correct
        else:
            target_label_count = targets.shape[1]
            target_ids = targets.nonzero()[1]
            row_indexes, predicted_ids = predictions.predicted.nonzero()
            is_correct = targets[row_indexes, predicted_ids] > 0
            correct_per_row, predicted_per_row = count_correct_labels(
                predictions.predicted, targets[:, : probabilities.shape[1]]
            )
            is_exact_match = (correct_per_row == predicted_per_row) & (correct_per_row == targets.sum(1))

        self.row_count += len(targets)
        self.exact_match_count += int(is_exact_match.sum())
        self.decided_row_count += int(predictions.decided.sum())

        num_labels = max(len(self.target_counts), target_label_count)
        self._set_label_counts(np.pad(self._label_counts, ((0, 0), (0, num_labels - len(self.target_counts)))))
        is_decided = predictions.decided[row_indexes]
        self.target_counts += np.bincount(target_ids, minlength=num_labels)
        self.predicted_counts += np.bincount(predicted_ids, minlength=num_labels)
        self.correct_counts += np.bincount(predicted_ids[is_correct], minlength=num_labels)
        self.decided_counts += np.bincount(predicted_ids[is_decided], minlength=num_labels)
        self.decided_correct_counts += np.bincount(predicted_ids[is_decided & is_correct], minlength=num_labels)

        confidences = probabilities[row_indexes, predicted_ids]
        bin_indexes = (confidences * _NUM_CALIBRATION_BINS).astype(np.int64).clip(max=_NUM_CALIBRATION_BINS - 1)
        self.calibration_bins += [
            np.bincount(bin_indexes, weights, _NUM_CALIBRATION_BINS) for weights in (None, confidences, is_correct)
        ]

    def compute_metrics(self, with_decisions: bool = False) -> dict[str, Any]:
        """Return the overall metrics.

        As in scikit-learn, macro averages are over the labels that occur in the targets or the predictions.

        Args:
            with_decisions: Whether to include the coverage (`answered`) and the precision of the decided rows.
        """
        f1_denominators = self.target_counts + self.predicted_counts
        is_present = f1_denominators > 0

        def compute_macro_average(numerators: np.ndarray, denominators: np.ndarray) -> float:
            ratios = _divide_or_zero(numerators, denominators)
            return float(_divide_or_zero(ratios[is_present].sum(), is_present.sum()))

        bin_sizes, confidence_sums, correct_sums = self.calibration_bins
        metrics: dict[str, Any] = {
            "rows": self.row_count,
            "accuracy": float(_divide_or_zero(self.exact_match_count, self.row_count)),
            "macro_f1": compute_macro_average(2 * self.correct_counts, f1_denominators),
            "macro_precision": compute_macro_average(self.correct_counts, self.predicted_counts),
            "macro_recall": compute_macro_average(self.correct_counts, self.target_counts),
            "micro_f1": float(_divide_or_zero(2 * self.correct_counts.sum(), f1_denominators.sum())),
            "calibration_error": float(_divide_or_zero(np.abs(confidence_sums - correct_sums).sum(), bin_sizes.sum())),
        }
        if with_decisions:
            metrics["answered"] = float(_divide_or_zero(self.decided_row_count, self.row_count))
            metrics["answered_precision"] = _divide_or_none(
                self.decided_correct_counts.sum(), self.decided_counts.sum()
            )
        return metrics

    def compute_score_interval(self, multi_label: bool) -> list[float]:
        """Return the 95% confidence interval of the accuracy or, if `multi_label`, of the micro F1."""
        if not multi_label:
            return np.clip(compute_wilson_interval(self.exact_match_count, self.row_count), 0, 1).tolist()
        # F1 is 2J / (1 + J), where J is the fraction of the predicted or true labels that are both.
        correct_count = self.correct_counts.sum()
        union_count = self.target_counts.sum() + self.predicted_counts.sum() - correct_count
        jaccard_bounds = np.clip(compute_wilson_interval(correct_count, union_count), 0, 1)
        return (2 * jaccard_bounds / (1 + jaccard_bounds)).tolist()

    def compute_label_metrics(self, label_names: list[str], with_decisions: bool = False) -> dict[str, dict[str, Any]]:
        """Return the metrics of each label by name. A metric whose denominator is 0 is None."""
        label_metrics = {}
        for name, counts in zip(label_names, self._label_counts.T.tolist(), strict=True):
            target_count, predicted_count, correct_count, decided_count, decided_correct_count = counts
            label_metrics[name] = {
                "rows": target_count,
                "precision": _divide_or_none(correct_count, predicted_count),
                "recall": _divide_or_none(correct_count, target_count),
                "f1": _divide_or_none(2 * correct_count, target_count + predicted_count),
            }
            if with_decisions:
                label_metrics[name]["answered"] = decided_count
                label_metrics[name]["answered_precision"] = _divide_or_none(decided_correct_count, decided_count)
        return label_metrics


def summarize_scores(
    scores: np.ndarray, targets: np.ndarray, labels: LabelSet, calibration: Calibration, with_decisions: bool = False
) -> tuple[dict[str, Any], list[float] | None]:
    """Return the overall metrics, and the 95% interval of the main one. Numbers are as `labels.encode` gives them."""
    if labels.regression:
        metrics = compute_regression_metrics(labels.target_std * scores[:, 0], labels.target_std * targets)
        return metrics, compute_correlation_interval(metrics["pearson"], len(targets))
    accumulator = MetricAccumulator(len(labels))
    accumulator.add(scores, apply_thresholds(scores, labels.multi_label, calibration), targets)
    return accumulator.compute_metrics(with_decisions), accumulator.compute_score_interval(labels.multi_label)


def _divide_or_zero(numerator: Any, count: Any) -> Any:
    """Divide elementwise. `numerator` must be 0 wherever `count` is 0."""
    return numerator / np.maximum(count, 1)


def _divide_or_none(numerator: int, count: int) -> float | None:
    return float(numerator / count) if count else None
