"""Evaluation of a regression model, and its HTML report."""

import heapq
from typing import Any, NamedTuple

import numpy as np

from hybridtc.data.labelled_rows import LabelledRows
from hybridtc.evaluation.evaluator import Evaluator
from hybridtc.evaluation.explanation import explain_prediction
from hybridtc.evaluation.html_rendering import MAX_EXPLAINED_CHARACTERS, MAX_REPORTED_ERRORS, render_template
from hybridtc.evaluation.regression_metrics import compute_correlation_interval, compute_regression_metrics
from hybridtc.inference.predictor import Predictor

_MAX_PLOTTED_ROWS = 2000


class _Residual(NamedTuple):
    magnitude: float  # first, so that instances sort by it
    row_number: int
    text: str
    prediction: float
    target: float


class RegressionEvaluator(Evaluator):
    """Keeps three numbers for each row, since Spearman's correlation needs their ranks."""

    predictor: Predictor

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        self._blocks: list[np.ndarray] = []  # each [3, rows]: predictions, targets, and whether the row is unseen
        self._residuals: list[_Residual] = []

    def add(self, rows: LabelledRows) -> None:
        texts = rows.texts
        predictions = self.predictor.predict_scores(texts)[:, 0]
        targets = np.array(rows.labels, np.float64)
        self._blocks.append(np.stack([predictions, targets, ~self._count_rows(texts)]))
        magnitudes = np.abs(predictions - targets)
        for row in np.argsort(-magnitudes)[:MAX_REPORTED_ERRORS]:
            self._residuals.append(
                _Residual(magnitudes[row], rows.row_numbers[row], texts[row], predictions[row], targets[row])
            )
        self._residuals = heapq.nlargest(MAX_REPORTED_ERRORS, self._residuals)

    def compute_metrics(self) -> dict[str, Any]:
        self._validate_row_counts()
        predictions, targets, unseen_flags = np.hstack(self._blocks)
        rows = unseen_flags.nonzero()
        return compute_regression_metrics(predictions, targets) | {
            "seen_rows": self.seen_count,
            "unseen": compute_regression_metrics(predictions[rows], targets[rows]) if unseen_flags.any() else None,
        }

    def render_html(self, title: str, metrics: dict[str, Any]) -> str:
        """Return a self-contained HTML page, which includes the texts with the largest errors."""
        values = np.hstack(self._blocks)[:2]
        low, high = values.min(), values.max()
        rows = np.random.default_rng(0).permutation(self.row_count)[:_MAX_PLOTTED_ROWS]
        return render_template(
            "regression_report.html",
            title=title,
            model_name=self.predictor.name,
            model_type=self.predictor.config.model_type,
            metrics=metrics,
            interval=compute_correlation_interval(metrics["pearson"], self.row_count),
            ticks=np.linspace(low, high, 5),
            points=(values[:, rows].T - low) / ((high - low) or 1),
            errors=[
                (residual, explain_prediction(self.predictor, residual.text[:MAX_EXPLAINED_CHARACTERS]))
                for residual in self._residuals
            ],
        )
