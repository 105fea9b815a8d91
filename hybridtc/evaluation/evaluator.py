"""Streaming evaluation of a model on labelled rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybridtc.data.label_hierarchy import Ancestors, count_levels
from hybridtc.data.labelled_rows import LabelledRows
from hybridtc.data.labels import LabelSet, densify_targets
from hybridtc.errors import HybridtcError, format_values
from hybridtc.evaluation.metrics import MetricAccumulator
from hybridtc.inference.predictor import Scorer
from hybridtc.inference.thresholding import Predictions
from hybridtc.utils.console import logger


class Evaluator(ABC):
    """Accumulates the metrics of one model over blocks of rows.

    Attributes:
        row_count: The number of rows added.
        seen_count: The number of those that are in the training set.
    """

    def __init__(self, predictor: Scorer) -> None:
        self.predictor = predictor
        self.row_count = self.seen_count = 0

    @abstractmethod
    def add(self, rows: LabelledRows) -> None:
        """Predict the texts, and count the predictions against the labels."""

    @abstractmethod
    def compute_metrics(self) -> dict[str, Any]:
        """Return the fields of `hybridtc evaluate --json`.

        Raises:
            HybridtcError: If no row was added, or if the rows have only labels that the model lacks.
        """

    def _count_rows(self, texts: Sequence[str]) -> np.ndarray:
        """Count `texts`, and return a mask of those that are in the training set."""
        is_seen = self.predictor.find_seen_texts(texts)
        self.row_count += len(texts)
        self.seen_count += int(is_seen.sum())
        return is_seen

    def _validate_row_counts(self) -> None:
        """Raise if there are no rows, and warn if some are in the training set."""
        if not self.row_count:
            raise HybridtcError("There are no labelled rows to evaluate: check the label column.")
        if self.seen_count:
            has_unseen_rows = self.seen_count < self.row_count
            logger.warning(
                "The model was trained on %s of these %s rows, which inflates its metrics. %s",
                f"{self.seen_count:,}",
                f"{self.row_count:,}",
                "The unseen rows are also evaluated separately." if has_unseen_rows else "Evaluate it on a test set.",
            )


class ClassificationEvaluator(Evaluator):
    """Counts predictions by label, in memory that is independent of the number of rows.

    Attributes:
        labels: The classifier's labels, followed by those that occur only in the data.
        accumulator: The counts over all rows.
        unseen_accumulator: The counts over the rows that are not in the training set.
    """

    def __init__(self, predictor: Scorer) -> None:
        super().__init__(predictor)
        self.labels = predictor.labels
        self.accumulator = MetricAccumulator(len(self.labels))
        self.unseen_accumulator = MetricAccumulator(len(self.labels))
        depths = range(1, count_levels(self.labels))
        self._level_accumulators = {
            depth: MetricAccumulator(len(Ancestors(self.labels, depth).labels)) for depth in depths
        }

    def add(self, rows: LabelledRows) -> None:
        self.labels = self.labels.union(LabelSet.from_labels(rows.labels))
        model_label_count = len(self.predictor.labels)
        if len(self.labels) > 2 * model_label_count + 1000:
            raise HybridtcError(
                f"The data has at least {len(self.labels) - model_label_count:,} labels that are not among "
                f"the model's {model_label_count:,}",
                "check that y contains the labels",
                "select the label column with --label-column",
            )
        targets = densify_targets(self.labels.encode(rows.labels))
        probabilities = self.predictor.predict_scores(rows.texts)
        self._accumulate(rows, probabilities, self.predictor.predict_labels(probabilities), targets)

    def compute_metrics(self) -> dict[str, Any]:
        self._validate_labels()
        self._validate_row_counts()
        requested_precision = self.predictor.calibration.requested_precision
        with_decisions = requested_precision is not None
        metrics = self.accumulator.compute_metrics(with_decisions)
        if with_decisions:
            metrics["precision_asked"] = requested_precision
        has_unseen_rows = self.seen_count < self.row_count
        metrics["seen_rows"] = self.seen_count
        metrics["unseen"] = self.unseen_accumulator.compute_metrics(with_decisions) if has_unseen_rows else None
        if self._level_accumulators:
            accumulators = enumerate([*self._level_accumulators.values(), self.accumulator], 1)
            metrics["levels"] = [{"level": depth, **each.compute_metrics()} for depth, each in accumulators]
        metrics["labels"] = self.accumulator.compute_label_metrics(self.labels.names, with_decisions)
        return metrics

    def _accumulate(
        self, rows: LabelledRows, probabilities: np.ndarray, predictions: Predictions, targets: np.ndarray
    ) -> None:
        self.accumulator.add(probabilities, predictions, targets)
        is_unseen = ~self._count_rows(rows.texts)
        unseen_predictions = Predictions(*(field[is_unseen] for field in predictions))
        self.unseen_accumulator.add(probabilities[is_unseen], unseen_predictions, targets[is_unseen])
        for depth, accumulator in self._level_accumulators.items():
            ancestors = Ancestors(self.labels, depth)
            label_count = len(Ancestors(self.predictor.labels, depth).labels)
            scores = ancestors.sum_scores(probabilities)[:, :label_count]
            predicted = scores.argmax(1)
            if self.labels.multi_label:
                predicted = ancestors.convert_targets(predictions.predicted)[:, :label_count]
            accumulator.add(scores, predictions._replace(predicted=predicted), ancestors.convert_targets(targets))

    def _validate_labels(self) -> None:
        """Warn about labels that the classifier lacks, or raise if the data has no other labels."""
        model_label_count = len(self.predictor.labels)
        unknown_labels = self.labels.values[model_label_count:]
        if not unknown_labels:
            return
        if not self.accumulator.target_counts[:model_label_count].any():
            # Hub datasets whose test labels are private, such as GLUE, store -1 in every row of that split.
            has_hidden_labels = list(map(str, unknown_labels)) == ["-1"]
            fix = "append @validation to the dataset id" if has_hidden_labels else "rename them to match"
            raise HybridtcError(
                f"The data has the labels {format_values(unknown_labels)}, "
                f"but the model has {format_values(self.labels.values[:model_label_count])}: {fix}."
            )
        logger.warning("The model lacks the label(s) %s, so those rows count as errors.", format_values(unknown_labels))
