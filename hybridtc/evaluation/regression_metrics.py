"""Regression metrics, from `[rows]` predictions and targets."""

import math
from typing import Any

import numpy as np


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    """Return Pearson's correlation, or None if either array is constant."""
    if not len(first) or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(first, second)[0, 1])


def compute_correlation_interval(correlation: float | None, row_count: int) -> list[float] | None:
    """Return the 95% confidence interval of Pearson's correlation by Fisher's transformation, if it is defined."""
    if correlation is None or row_count <= 3:
        return None
    center, margin = math.atanh(correlation * (1 - 1e-12)), 1.96 / math.sqrt(row_count - 3)
    return [math.tanh(center - margin), math.tanh(center + margin)]


def _rank_values(values: np.ndarray) -> np.ndarray:
    """`scipy.stats.rankdata`, whose import would double the start-up of `evaluate`."""
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[indices]


def compute_regression_metrics(predictions: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
    """Return the metrics by name. One that constant values leave undefined is None."""
    errors = predictions.astype(np.float64) - targets
    squared_error = float(np.mean(errors**2))
    return {
        "rows": len(targets),
        "pearson": compute_correlation(predictions, targets),
        "spearman": compute_correlation(_rank_values(predictions), _rank_values(targets)),
        "rmse": math.sqrt(squared_error),
        "mae": float(np.abs(errors).mean()),
        "r2": 1 - squared_error / float(targets.var()) if np.ptp(targets) else None,
    }
