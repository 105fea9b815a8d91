"""Logistic or ridge regression on dense features, for the probe and the teacher.

scikit-learn's logistic regression accepts neither probabilities as targets nor a prior mean, and fits one model for
each label of multi-label data.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from hybridtc.data.problem_type import ProblemType

_MAX_ITERATIONS = 30
_MANY_LABELS = 20
_RIDGE_REGULARIZATION = 2.0


class LinearModel(NamedTuple):
    weight: np.ndarray  # [features, labels]
    bias: np.ndarray  # [labels]

    def compute_logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight + self.bias


def get_regularization(num_labels: int) -> float:
    """Return the strength of the L2 penalty that suits features of unit norm."""
    if num_labels == 1:
        return _RIDGE_REGULARIZATION
    return 1 / (30 if num_labels > _MANY_LABELS else 10)


def fit_linear_model(
    features: np.ndarray,
    targets: np.ndarray,
    row_weights: np.ndarray,
    problem_type: ProblemType,
    regularization: float,
    prior_weight: np.ndarray | float = 0.0,
    max_iterations: int = _MAX_ITERATIONS,
) -> LinearModel:
    """Minimize the weighted loss, plus `regularization / 2 * |weight - prior_weight|²`.

    Args:
        features: `[rows, features]`.
        targets: `[rows, labels]` scores.
        row_weights: `[rows]`.
    """
    row_weights, num_labels = row_weights.astype(np.float32)[:, None], targets.shape[1]
    mean = (row_weights * features).sum(0) / row_weights.sum()
    features = features - mean
    offsets = features @ np.broadcast_to(np.float32(prior_weight), (len(mean), num_labels))

    # In a basis where the Hessian is about the identity, L-BFGS needs a tenth of the iterations.
    curvature = 1.0 if problem_type is ProblemType.REGRESSION else 0.25 / num_labels**0.5
    variances, axes = np.linalg.eigh(features.T @ (row_weights * features))
    scales = (curvature * variances.clip(min=0) + regularization) ** -0.5
    basis, bias_scale = axes * scales, (curvature * row_weights.sum()) ** -0.5
    inputs = np.column_stack([features @ basis, np.full(len(features), bias_scale, np.float32)])
    penalties = regularization * np.append(scales**2, 0)[:, None]

    def compute_loss(flat_parameters: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = flat_parameters.reshape(-1, num_labels)
        logits = inputs @ parameters.astype(np.float32) + offsets
        losses = row_weights[:, 0] * problem_type.compute_losses(logits, targets)
        loss = losses.sum(dtype=np.float64) + (penalties * parameters**2).sum() / 2
        errors = (row_weights * (problem_type.compute_scores(logits) - targets)).astype(np.float32, copy=False)
        return loss, (inputs.T @ errors + penalties * parameters).ravel()

    initial = np.zeros((inputs.shape[1], num_labels))
    if problem_type is ProblemType.MULTI_LABEL:
        label_rates = ((row_weights * targets).sum(0) + 0.5) / (row_weights.sum() + 1)
        initial[-1] = special.logit(label_rates) / bias_scale
    options = {"maxiter": max_iterations}
    solution = optimize.minimize(compute_loss, initial.ravel(), jac=True, method="L-BFGS-B", options=options).x
    parameters = solution.reshape(-1, num_labels).astype(np.float32)
    weight = basis @ parameters[:-1] + np.float32(prior_weight)
    return LinearModel(weight, bias_scale * parameters[-1] - mean @ weight)
