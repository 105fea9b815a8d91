"""Fit the blend weights, the temperature and the thresholds on the validation set."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from hybridtc.data.labels import to_target_matrix
from hybridtc.data.problem_type import ProblemType
from hybridtc.errors import HybridtcError
from hybridtc.evaluation.metrics import compute_wilson_interval, count_correct_labels
from hybridtc.inference.thresholding import Calibration, apply_thresholds
from hybridtc.utils.console import logger

# Prior means of the blend weights, by number of components: the network, the n-gram SVM and the probe.
_DEFAULT_WEIGHTS = {1: [0.8], 2: [0.6, 1.8], 3: [0.4, 1.0, 1.0]}
_DEFAULT_REGRESSION_WEIGHTS = {1: [0.9], 2: [0.6, 0.4], 3: [0.5, 0.3, 0.6]}
_RATIO_PRIOR_STRENGTH = 3.0  # a few rows say more about the overall scale than about which component is better
_FEW_ROWS = 500  # validation rows, at which that strength and the probe's prior weight are halved
_MAX_LOG_WEIGHT = 4.0
_MAX_OFFSET = 10.0
_INFORMATION_PER_ROW = 0.125  # about half the Fisher information of one validation row about a log weight
_POOLED_THRESHOLD_PSEUDOCOUNT = 5
_UNREACHABLE_SCORE = 2.0  # exceeds every probability, so the model always abstains
Z_ONE_SIDED_95 = 1.645


class Blend(NamedTuple):
    """The linear combination of a model's components, such as its network and its shortcut, plus `offset`."""

    weights: np.ndarray
    offset: float
    loss: float  # negative log-likelihood, summed over the validation rows

    def combine_logits(self, components: list[np.ndarray]) -> np.ndarray:
        return np.tensordot(self.weights, components, 1) + self.offset


class Prior(NamedTuple):
    """The previous model's calibration in further training, weighted as `row_count` validation rows."""

    calibration: Calibration
    row_count: float
    has_shortcut: bool

    @property
    def weights(self) -> list[float]:
        """The blend weights. Format 1 does not store the shortcut's, so it is derived from the default ratio."""
        network_weight = 1 / self.calibration.temperature
        default_network_weight, default_shortcut_weight = _DEFAULT_WEIGHTS[2]
        derived_shortcut_weight = network_weight * default_shortcut_weight / default_network_weight
        return [network_weight, self.calibration.shortcut_weight or derived_shortcut_weight]


def compute_row_losses(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return each row's negative log-likelihood. `targets` are as for `fit_blend`."""
    return ProblemType.from_targets(targets).compute_losses(logits, to_target_matrix(targets, logits.shape[1]))


def fit_blend(
    components: list[np.ndarray],
    targets: np.ndarray,
    prior: Prior | None = None,
    default_weights: list[float] | None = None,
) -> Blend:
    """Return the maximum a posteriori blend, under a Gaussian prior on the log weights and the offset.

    Args:
        components: The network's logits, and then the scores of any linear models, each `[rows, labels]`.
        targets: `[rows]` label ids or standardized numbers, or `[rows, labels]` indicators.
        prior: Replaces the default prior mean, and increases the prior's strength.
        default_weights: The prior mean for other kinds of components.
    """
    problem_type, num_components = ProblemType.from_targets(targets), len(components)
    weights_by_count = _DEFAULT_REGRESSION_WEIGHTS if problem_type is ProblemType.REGRESSION else _DEFAULT_WEIGHTS
    scarcity = _FEW_ROWS / (_FEW_ROWS + len(targets))
    prior_weights = prior.weights[:num_components] if prior else default_weights or weights_by_count[num_components]
    prior_mean = np.append(np.log(prior_weights), 0)  # the parameters are the log weights, then the offset
    prior_mean[2:-1] += np.log(scarcity)  # with more rows, the other components learn what the probe knows
    prior_strength = 1 + (_INFORMATION_PER_ROW * prior.row_count if prior else 0)
    # Softmax is invariant to an offset, and only the shortcut has a bias in which to store one.
    max_offset = _MAX_OFFSET if problem_type is not ProblemType.SINGLE_LABEL and num_components > 1 else 0.0
    target_matrix = to_target_matrix(targets, components[0].shape[1])

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.exp(parameters[:-1])
        logits = Blend(weights, parameters[-1], 0).combine_logits(components)
        logit_gradient = problem_type.compute_scores(logits) - target_matrix
        log_weight_gradient = weights * [np.vdot(logit_gradient, component) for component in components]
        loss = problem_type.compute_losses(logits, target_matrix).sum()
        return loss, np.append(log_weight_gradient, logit_gradient.sum())

    def compute_regularized_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = compute_loss(parameters)
        deviation = parameters - prior_mean
        ratio_deviation = np.append(deviation[:-1] - deviation[:-1].mean(), 0)
        penalty_gradient = 2 * (prior_strength * deviation + scarcity * _RATIO_PRIOR_STRENGTH * ratio_deviation)
        return loss + penalty_gradient @ deviation / 2, gradient + penalty_gradient

    bounds = [(-_MAX_LOG_WEIGHT, _MAX_LOG_WEIGHT)] * num_components + [(-max_offset, max_offset)]
    solution = optimize.minimize(compute_regularized_loss, prior_mean, jac=True, bounds=bounds, method="L-BFGS-B").x
    return Blend(np.exp(solution[:-1]), float(solution[-1]), compute_loss(solution)[0])


def fit_thresholds(probabilities: np.ndarray, targets: np.ndarray, prior: Prior | None = None) -> list[float]:
    """Return a decision threshold for each label of multi-label data, chosen to maximize its F1.

    For calibrated probabilities the optimal threshold is half the maximum F1 (Lipton et al. 2014). That estimate
    has a much lower variance than the empirical optimum, and the two are averaged. The thresholds of labels with
    few positive rows are shrunk towards the threshold of all labels pooled.

    Args:
        probabilities: `[rows, labels]`.
        targets: `[rows, labels]` indicators.
        prior: Its thresholds are averaged in, weighted by row count.
    """
    thresholds = np.full(targets.shape[1], 0.5)
    if targets.any():
        pooled_threshold = np.mean(find_best_threshold(probabilities.ravel(), targets.ravel()))
        columns = zip(probabilities.T, targets.T, strict=True)
        label_thresholds = np.array([np.mean(find_best_threshold(*column)) for column in columns])
        positive_counts = targets.sum(0)
        weighted_sums = positive_counts * label_thresholds + _POOLED_THRESHOLD_PSEUDOCOUNT * pooled_threshold
        thresholds = (weighted_sums / (positive_counts + _POOLED_THRESHOLD_PSEUDOCOUNT)).clip(0.01, 0.9)
    if prior is not None and (prior_thresholds := prior.calibration.thresholds):
        differences = prior_thresholds - thresholds[: len(prior_thresholds)]
        thresholds[: len(prior_thresholds)] += differences * prior.row_count / (prior.row_count + len(targets))
    return thresholds.tolist()


def find_best_threshold(scores: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Return the threshold on `scores` that maximizes F1 for the binary `targets`, and half that F1."""
    order = np.argsort(-scores)
    f1_scores = 2 * targets[order].cumsum() / (np.arange(1, len(order) + 1) + targets.sum())
    best_index = f1_scores.argmax()
    return scores[order[best_index : best_index + 2]].mean(), f1_scores[best_index] / 2


def validate_precision(precision: Any) -> None:
    if precision is not None and not (isinstance(precision, Real) and 0 < float(precision) < 1):
        raise HybridtcError(f"precision must be between 0 and 1, such as 0.95, got {precision!r}.")


def count_rows_for_precision(precision: float) -> int:
    """Return the minimum number of validation rows that supports `precision`, if all are predicted correctly."""
    return math.ceil(Z_ONE_SIDED_95**2 * precision / (1 - precision))


def fit_min_score(
    confidences: np.ndarray, correct_counts: np.ndarray, predicted_counts: np.ndarray, precision: float
) -> float | None:
    """Return the lowest confidence threshold whose 95% lower bound on precision reaches `precision`, or None.

    Args:
        confidences: `[rows]`, the confidence of each row's prediction.
        correct_counts: `[rows]`, the number of correctly predicted labels.
        predicted_counts: `[rows]`, the number of predicted labels.
        precision: The target precision.
    """
    order = np.argsort(-confidences, kind="stable")
    confidences = confidences[order]
    lower_bounds, _ = compute_wilson_interval(
        correct_counts[order].cumsum(), predicted_counts[order].cumsum(), Z_ONE_SIDED_95
    )
    is_last_of_tie = np.append(confidences[:-1] > confidences[1:], True)
    supported_indices = np.flatnonzero(is_last_of_tie & (lower_bounds >= precision))
    return float(confidences[supported_indices[-1]]) if len(supported_indices) else None


def fit_precision(
    calibration: Calibration, probabilities: np.ndarray, targets: np.ndarray, precision: float, prior: Prior | None
) -> None:
    """Set `calibration.min_score`, and `calibration.precision` if the rows, assumed independent, support it."""
    predictions = apply_thresholds(probabilities, targets.ndim == 2, calibration)
    correct_counts, predicted_counts = count_correct_labels(predictions.predicted, targets)
    min_score = fit_min_score(predictions.confidence, correct_counts, predicted_counts, precision)
    if min_score is None:
        logger.warning(
            "No confidence threshold supports precision=%g on the validation set, so the model abstains on every row.",
            precision,
        )
        calibration.unsupported_precision = precision
        calibration.min_score = _UNREACHABLE_SCORE
        return
    # The new rows may cover few labels, so the previous threshold is a lower bound, unless it is unreachable.
    previous = Calibration() if prior is None else prior.calibration
    if previous.precision and previous.min_score and precision >= previous.precision and previous.min_score <= 1:
        min_score = max(min_score, previous.min_score)
    calibration.precision = precision
    calibration.min_score = min_score
