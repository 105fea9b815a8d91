"""Differences between two models' metrics on the same rows, with 95% confidence intervals.

Each metric is a smooth function of sums over rows, so the delta method gives its variance: the sum of the squares of
each row's influence. Pairing subtracts the two models' influences first, which cancels the rows' own difficulty.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

_Z = 1.96


class Estimate(NamedTuple):
    """Several metrics of one model.

    Attributes:
        values: `[metrics]`.
        influences: `[rows, metrics]`, dense or sparse: about how much each value would fall without each row.
        steps: `[metrics]`, about how much each value would change if one row's prediction did.
    """

    values: np.ndarray
    influences: Any
    steps: np.ndarray

    def average(self, mask: np.ndarray) -> Estimate:
        """Return the estimate of the mean of the metrics in `mask`."""
        weights = (mask / mask.sum())[:, None]
        return Estimate(self.values @ weights, self.influences @ weights, np.median(self.steps[mask]) * weights.max(0))


def estimate_f1(predicted: sparse.csr_array, targets: sparse.csr_array, is_pooled: bool) -> Estimate:
    """Return each label's F1 from `[rows, labels]` indicators or, if `is_pooled`, the micro F1.

    With one label for each row, the micro F1 is the accuracy.
    """
    numerators, denominators = 2 * predicted * targets, predicted + targets
    if is_pooled:
        numerators, denominators = numerators.sum(1)[:, None], denominators.sum(1)[:, None]
    totals = denominators.sum(0).clip(min=1)
    values = numerators.sum(0) / totals
    return Estimate(values, (numerators - denominators * values) * (1 / totals), 2 / totals)


def estimate_rmse(errors: np.ndarray) -> Estimate:
    squares = errors[:, None] ** 2
    values = np.sqrt(squares.mean(0))
    return Estimate(values, (squares - values**2) / (2 * len(errors) * values.clip(min=1e-30)), np.zeros(1))


def compute_differences(estimate: Estimate, baseline: Estimate) -> list[dict[str, Any]]:
    """Return, for each metric, the `model`'s value, the `baseline`'s, their `difference` and its `interval`.

    One row on which the models disagree is added to the variance, as Agresti and Min (2005) do. Without it, a few
    changed rows would give far too narrow an interval.
    """
    influences, differences = estimate.influences - baseline.influences, estimate.values - baseline.values
    margins = _Z * np.sqrt((influences * influences).sum(0) + np.minimum(estimate.steps, baseline.steps) ** 2)
    bounds = np.column_stack([differences - margins, differences + margins])
    if estimate.steps.any():  # fractions
        bounds = bounds.clip(-1, 1)
    columns = (each.tolist() for each in (estimate.values, baseline.values, differences, bounds))
    return [
        dict(zip(("model", "baseline", "difference", "interval"), row, strict=True))
        for row in zip(*columns, strict=True)
    ]
