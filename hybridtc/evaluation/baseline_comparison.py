"""Comparing a model with a baseline, on the rows that neither was trained on."""

from collections import Counter
from itertools import compress
from typing import Any

import numpy as np

from hybridtc.data.label_spellings import find_merges
from hybridtc.data.labelled_rows import LabelledRows
from hybridtc.data.labels import LabelSet, get_label_name, to_indicator_matrix
from hybridtc.errors import HybridtcError, format_values
from hybridtc.evaluation.paired_differences import compute_differences, estimate_f1, estimate_rmse
from hybridtc.inference.predictor import Scorer
from hybridtc.utils.console import logger

CHANGE_FIELDS = ("row", "prediction", "baseline_prediction", "change")  # the input has the label
_MIN_COMPARED_ROWS = 100  # with fewer, a loss of five points could not be significant
_MIN_VALUE_CHANGE = 0.25  # in standard deviations of the labels, for a regression model's row to count as changed


class BaselineComparison:
    """Keeps the label and the two predictions of each row.

    Raises:
        HybridtcError: If the two models have different problem types, or no label in common.
    """

    def __init__(self, scorer: Scorer, baseline: Scorer) -> None:
        if scorer.labels.problem_type is not baseline.labels.problem_type:
            raise HybridtcError(
                f"The model is for {scorer.labels.problem_type}, but the baseline is for "
                f"{baseline.labels.problem_type}: pass another baseline."
            )
        self._scorer, self._baseline = scorer, baseline
        self._baseline_labels = _align_labels(baseline.labels, scorer.labels)
        if new_labels := self._baseline_labels.union(scorer.labels).values[len(self._baseline_labels) :]:
            logger.warning(
                "The baseline lacks the label(s) %s, so those rows count against it.", format_values(new_labels)
            )
        self._excluded_count = 0
        self._columns: dict[str, list[Any]] = {"row": [], "label": [], "prediction": [], "baseline_prediction": []}

    def add(self, rows: LabelledRows) -> None:
        is_unseen = ~(self._scorer.find_seen_texts(rows.texts) | self._baseline.find_seen_texts(rows.baseline_texts))
        self._excluded_count += int((~is_unseen).sum())
        if is_unseen.any():
            texts, labels, _, baseline_texts = (list(compress(column, is_unseen)) for column in rows)
            self._columns["row"] += rows.row_numbers[is_unseen].tolist()
            self._columns["label"] += labels
            self._columns["prediction"] += _predict_labels(self._scorer, self._scorer.labels, texts)
            self._columns["baseline_prediction"] += _predict_labels(
                self._baseline, self._baseline_labels, baseline_texts
            )

    def compute_results(self) -> dict[str, Any]:
        """Return the `baseline` field of `hybridtc evaluate --json`."""
        row_count = len(self._columns["row"])
        results: dict[str, Any] = {
            "name": self._baseline.name,
            "rows": row_count,
            "excluded_rows": self._excluded_count,
        }
        results |= {"verdict": "too few rows", "metrics": {}, "labels": {}, "changed_rows": []}
        if not row_count:
            return results
        columns = [self._columns[name] for name in ("label", "prediction", "baseline_prediction")]
        is_regression = self._scorer.labels.regression
        scores, is_changed, gains = _compare_values(*columns) if is_regression else self._compare_labels(*columns)
        results |= scores
        for index in np.flatnonzero(is_changed).tolist():
            change = ("worse", "neutral", "better")[int(np.sign(gains[index])) + 1]
            results["changed_rows"].append(
                {name: cells[index] for name, cells in self._columns.items()} | {"change": change}
            )

        low, high = sorted(np.array(next(iter(results["metrics"].values()))["interval"]) * (-1 if is_regression else 1))
        if high < 0:
            results["verdict"] = "worse"
        elif row_count >= _MIN_COMPARED_ROWS:
            results["verdict"] = "better" if low > 0 else "no significant difference"
        return results

    def _compare_labels(self, *columns: list[Any]) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
        """Return the differences in the metrics, a mask of the changed rows, and how many errors each row lost."""
        labels = self._scorer.labels.union(self._baseline_labels).union(LabelSet.from_labels(columns[0]))
        targets, new, old = (to_indicator_matrix(labels.encode(each), len(labels)).astype(float) for each in columns)
        estimates = [estimate_f1(predicted, targets, is_pooled=False) for predicted in (new, old)]
        row_counts = targets.sum(0).astype(int).tolist()
        (main_metric,) = compute_differences(
            *(estimate_f1(predicted, targets, is_pooled=True) for predicted in (new, old))
        )
        (macro_f1,) = compute_differences(
            *(
                each.average((targets + predicted).sum(0) > 0)
                for each, predicted in zip(estimates, (new, old), strict=True)
            )
        )
        label_rows = zip(labels.names, row_counts, compute_differences(*estimates), strict=True)
        scores = {
            "metrics": {"micro_f1" if labels.multi_label else "accuracy": main_metric, "macro_f1": macro_f1},
            "labels": {
                name: {"rows": count, **row}
                for name, count, row in sorted(label_rows, key=lambda item: item[2]["difference"])
                if count
            },
        }
        return scores, abs(new - old).sum(1) > 0, (abs(old - targets) - abs(new - targets)).sum(1)


def validate_verdict(results: dict[str, Any]) -> None:
    """Raise `HybridtcError` unless `results`, from `compute_results`, had enough rows and show no significant loss."""
    if results["verdict"] == "worse":
        raise HybridtcError(f"The model is significantly worse than {results['name']}.")
    if results["verdict"] == "too few rows":
        raise HybridtcError(
            f"Only {results['rows']} row(s) are new to both models, and it takes {_MIN_COMPARED_ROWS} to tell whether "
            "one is worse: evaluate on more rows that neither was trained on."
        )


def _compare_values(*columns: list[float]) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    targets, new, old = np.array(columns, np.float64)
    (rmse,) = compute_differences(estimate_rmse(new - targets), estimate_rmse(old - targets))
    is_changed = np.abs(new - old) > _MIN_VALUE_CHANGE * targets.std()
    return {"metrics": {"rmse": rmse}}, is_changed, np.abs(old - targets) - np.abs(new - targets)


def _predict_labels(scorer: Scorer, labels: LabelSet, texts: list[str]) -> list[Any]:
    scores = scorer.predict_scores(texts)
    return scores[:, 0].tolist() if labels.regression else labels.decode(scorer.predict_labels(scores).predicted)


def _align_labels(baseline_labels: LabelSet, labels: LabelSet) -> LabelSet:
    """Return `baseline_labels` in the spelling of `labels`. transformers' default `LABEL_1` matches the label 1."""
    if labels.regression:
        return labels
    names = [name if name in labels.names else name.removeprefix("LABEL_") for name in baseline_labels.names]
    merges = find_merges(Counter(names), labels.names)
    merged_names = [merges.get(name, name) for name in names]
    values_by_name = {get_label_name(value): value for value in labels.values}
    if values_by_name.keys().isdisjoint(merged_names):
        raise HybridtcError(
            f"The baseline has the labels {format_values(baseline_labels.names)}, and the model has "
            f"{format_values(labels.names)}: rename them in the baseline's id2label, or pass another baseline."
        )
    if len(set(merged_names)) < len(names):  # the baseline tells two spellings apart
        merged_names = names
    return LabelSet([values_by_name.get(name, name) for name in merged_names], baseline_labels.problem_type)
