"""The classification metrics as an `evaluate` module that works offline."""

from typing import Any

import datasets
import evaluate
import numpy as np

from hybridtc.data.problem_type import ProblemType
from hybridtc.evaluation.metrics import MetricAccumulator
from hybridtc.inference.thresholding import Calibration, apply_thresholds


class ClassificationMetrics(evaluate.Metric):
    """Accuracy, F1, precision, recall and expected calibration error, computed from logits.

    `predictions` are logits of shape `[num_rows, num_labels]`. `references` are label ids of shape `[num_rows]` or,
    for multi-label data, a 0/1 indicator matrix. An instance can be passed to `Trainer` as `compute_metrics`.
    """

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("keep_in_memory", True)
        super().__init__(**kwargs)

    def __call__(self, eval_prediction: Any) -> dict[str, float]:
        """Return the metrics of a `transformers.EvalPrediction`."""
        return self.compute(predictions=eval_prediction.predictions, references=eval_prediction.label_ids)

    def _info(self) -> evaluate.MetricInfo:
        float_list = datasets.List(datasets.Value("float32"))
        features = [
            datasets.Features(predictions=float_list, references=datasets.Value("int64")),
            datasets.Features(predictions=float_list, references=float_list),
        ]
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=features)

    def _compute(self, predictions: Any, references: Any) -> dict[str, float]:
        targets = np.asarray(references)
        multi_label = targets.ndim == 2
        probabilities = ProblemType.from_targets(targets).compute_scores(np.asarray(predictions))
        accumulator = MetricAccumulator(probabilities.shape[1])
        accumulator.add(probabilities, apply_thresholds(probabilities, multi_label, Calibration()), targets)
        return accumulator.compute_metrics()
