"""Evaluating a model of any problem type, for the command and for the estimators."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from hybridtc.data.labelled_rows import LabelledRows
from hybridtc.evaluation.baseline_comparison import BaselineComparison
from hybridtc.evaluation.evaluator import ClassificationEvaluator
from hybridtc.evaluation.regression_evaluator import RegressionEvaluator
from hybridtc.evaluation.report import ReportEvaluator
from hybridtc.inference.predictor import Predictor, Scorer
from hybridtc.utils.atomic_write import write_file_atomically


def run_evaluation(
    predictor: Predictor,
    blocks: Iterable[LabelledRows],
    data_name: str,
    report_path: Path | None,
    baseline: Scorer | None,
) -> dict[str, Any]:
    """Return the fields of `hybridtc evaluate --json`, and write any report."""
    evaluator: Any
    if predictor.labels.regression:
        evaluator = RegressionEvaluator(predictor)
    else:
        evaluator = ClassificationEvaluator(predictor) if report_path is None else ReportEvaluator(predictor)
    comparison = None if baseline is None else BaselineComparison(predictor, baseline)
    # The report is opened first, so that an unwritable path fails before the evaluation.
    with nullcontext() if report_path is None else write_file_atomically(report_path) as temporary_path:
        for rows in blocks:
            evaluator.add(rows)
            if comparison is not None:
                comparison.add(rows)
        metrics = evaluator.compute_metrics()
        if comparison is not None:
            metrics["baseline"] = comparison.compute_results()
        if temporary_path is not None:
            temporary_path.write_text(evaluator.render_html(data_name, metrics), encoding="utf-8")
    return metrics
