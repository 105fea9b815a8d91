"""Fitting the margin from which the first stage predicts alone, on rows that neither stage was trained on."""

import copy
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, special
from sklearn.metrics import roc_auc_score

from hybridtc.data.labels import to_target_matrix
from hybridtc.data.problem_type import ProblemType
from hybridtc.evaluation.metrics import MetricAccumulator
from hybridtc.inference.thresholding import Calibration, apply_thresholds
from hybridtc.kernels.early_exit import blend_logits, compute_margins, find_late_texts
from hybridtc.layers.first_stage import FirstStage
from hybridtc.models.base import TextModel
from hybridtc.training.calibration import Z_ONE_SIDED_95, compute_row_losses
from hybridtc.utils.console import logger

MAX_SCORE_LOSS = 0.003  # of accuracy, at a one-sided 95% bound; and of macro F1 and AUC, as measured
MAX_LOG_LOSS_RATIO = 1.05
_NEGLIGIBLE_LOG_LOSS = 0.003  # nats a row, for a model whose log loss is near 0
# With fewer validation rows, not even identical predictions bring the bound under `MAX_SCORE_LOSS`.
MIN_VALIDATION_ROWS = int(Z_ONE_SIDED_95**2 / MAX_SCORE_LOSS)
_BAND = 0.25  # in calibrated logits
# The pooled exit saves little, and generalizes worse to other texts, so it has further limits.
_MAX_POOLED_LOG_LOSS_RATIO = 1.01
_MIN_SHORTCUT_FRACTION = 0.39
_MIN_POOLED_WEIGHT = 0.01
# Of the rows that do not exit. Above the first, an exit would cost about as much as it saves.
_LATE_FRACTIONS = np.array([70, 60, 50, 40, 35, 30, 25, 20, 17, 14, 12, 10, 8, 7, 6, 5, 4, 3]) / 100


def _fit_blend(components: list[np.ndarray], logits: np.ndarray, problem_type: ProblemType) -> np.ndarray:
    """Return the weights for `components` whose sum has the least cross-entropy from the whole model's `logits`."""
    targets = problem_type.compute_scores(logits)

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        blended = np.tensordot(weights, components, 1)
        errors = problem_type.compute_scores(blended) - targets
        gradient = np.array([np.vdot(errors, component) for component in components])
        return problem_type.compute_losses(blended, targets).mean(), gradient / len(logits)

    return optimize.minimize(compute_loss, np.full(len(components), 0.5), jac=True, method="L-BFGS-B").x


def compute_loss_bound(loss_count: int, gain_count: int, row_count: int) -> float:
    """Return Tango's one-sided 95% upper bound on the accuracy that is lost, from the paired counts of changed rows.

    Unlike a Wald interval, it stays above 0 when no row changed.
    """

    def compute_excess_score(loss: float) -> float:
        linear = (2 * row_count - loss_count + gain_count) * loss - loss_count - gain_count
        root = np.sqrt(linear**2 + 8 * row_count * gain_count * loss * (1 - loss))
        gain_rate = (root - linear) / (4 * row_count)  # its maximum-likelihood estimate, given `loss`
        standard_deviation = np.sqrt(max(row_count * (2 * gain_rate + loss * (1 - loss)), 0))
        return row_count * loss - (loss_count - gain_count) - Z_ONE_SIDED_95 * standard_deviation

    lower_limit = max((loss_count - gain_count) / row_count, 0) + 1e-9
    if lower_limit >= 1 or compute_excess_score(lower_limit) >= 0:
        return lower_limit
    return optimize.brentq(compute_excess_score, lower_limit, 1)


class _Quality(NamedTuple):
    is_correct: np.ndarray
    macro_f1: float
    log_loss: float
    auc: float


def _measure_quality(logits: np.ndarray, targets: np.ndarray, calibration: Calibration) -> _Quality:
    multi_label, label_count = targets.ndim == 2, logits.shape[1]
    probabilities = ProblemType.from_targets(targets).compute_scores(logits)
    predictions, accumulator = apply_thresholds(probabilities, multi_label, calibration), MetricAccumulator(label_count)
    accumulator.add(probabilities, predictions, targets)
    # One pooled AUC, which is a single sort for any number of labels, and which rare labels do not make noisy.
    return _Quality(
        is_correct=(predictions.predicted == targets).reshape(len(targets), -1).all(1),
        macro_f1=accumulator.compute_metrics()["macro_f1"],
        log_loss=compute_row_losses(logits, targets).mean(),
        auc=roc_auc_score(to_target_matrix(targets, label_count).ravel(), probabilities.ravel()),
    )


class _Exit(NamedTuple):
    """One point at which texts can exit, with its calibrated logits for the validation rows."""

    logits: np.ndarray
    boundaries: np.ndarray | None

    def apply(self, late_logits: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the resulting logits, and the indices of the rows that do not exit."""
        rule = self.boundaries, threshold, _BAND
        rows = find_late_texts(self.logits, *rule)
        return blend_logits(self.logits, rows, late_logits[rows].astype(np.float32), *rule), rows

    def find_threshold(self, is_acceptable: Callable[[float], bool]) -> float | None:
        """Return the lowest acceptable threshold, or None.

        The thresholds are tested from the highest down, and the first failure ends the search. That fixed order keeps
        a test's confidence level, although it is repeated.
        """
        thresholds = np.quantile(compute_margins(self.logits, self.boundaries), _LATE_FRACTIONS) - _BAND
        return min(takewhile(is_acceptable, thresholds[thresholds >= 0].tolist()), default=None)


def fit_exit_thresholds(
    first_logits: np.ndarray,
    pooled_logits: np.ndarray | None,
    logits: np.ndarray,
    targets: np.ndarray,
    boundaries: np.ndarray | None,
    calibration: Calibration,
) -> tuple[float | None, float | None]:
    """Return the thresholds for `first_logits` and for `pooled_logits` that keep the quality of `logits`.

    The rows must be independent. Skipping the network saves the most, so the first threshold gets the whole
    tolerance, and the second a small part of what is left.
    """
    expected = _measure_quality(logits, targets, calibration)

    def keeps_quality(blended_logits: np.ndarray) -> bool:
        actual = _measure_quality(blended_logits, targets, calibration)
        loss_count = (expected.is_correct & ~actual.is_correct).sum()
        gain_count = (actual.is_correct & ~expected.is_correct).sum()
        return (
            compute_loss_bound(loss_count, gain_count, len(targets)) < MAX_SCORE_LOSS
            and expected.macro_f1 - actual.macro_f1 < MAX_SCORE_LOSS
            and expected.auc - actual.auc < MAX_SCORE_LOSS
            and actual.log_loss < max(MAX_LOG_LOSS_RATIO * expected.log_loss, expected.log_loss + _NEGLIGIBLE_LOG_LOSS)
        )

    first_exit = _Exit(first_logits, boundaries)
    threshold = first_exit.find_threshold(lambda value: keeps_quality(first_exit.apply(logits, value)[0]))
    if threshold is None or pooled_logits is None:
        return threshold, None
    pooled_exit, (late_logits, network_rows) = _Exit(pooled_logits, boundaries), first_exit.apply(logits, threshold)

    max_log_loss = _MAX_POOLED_LOG_LOSS_RATIO * _measure_quality(late_logits, targets, calibration).log_loss

    def is_acceptable(value: float) -> bool:
        blended_logits, late_rows = pooled_exit.apply(late_logits, value)
        return (
            len(late_rows) >= _MIN_SHORTCUT_FRACTION * len(logits)
            and bool(np.isin(network_rows, late_rows).all())
            and _measure_quality(blended_logits, targets, calibration).log_loss <= max_log_loss
            and keeps_quality(blended_logits)
        )

    return threshold, pooled_exit.find_threshold(is_acceptable)


@torch.no_grad()
def attach_early_exit(
    model: TextModel,
    stage: FirstStage,
    calibration: Calibration,
    components: list[np.ndarray],
    logits: np.ndarray,
    targets: np.ndarray,
    is_usable: np.ndarray,
) -> np.ndarray:
    """Add the early exit to `model` and `calibration` if the validation set supports one.

    Args:
        components: The validation logits of a first stage and, if `model` has one, of the shortcut after the
            temperature. Each is `[rows, labels]`.
        logits: The whole model's calibrated validation logits.
        targets: `[rows]` label ids, or `[rows, labels]` indicators.
        is_usable: A mask of independent rows, for the test.

    Returns:
        The validation logits of the model as it is now.
    """
    problem_type, temperature, boundaries = ProblemType.from_targets(targets), calibration.temperature, None
    if problem_type is ProblemType.MULTI_LABEL:
        boundaries = special.logit(calibration.thresholds or [0.5] * logits.shape[1]).astype(np.float32)

    def fit_exit(parts: list[np.ndarray]) -> tuple[np.ndarray, _Exit]:
        weights = _fit_blend([part[is_usable] for part in parts], logits[is_usable], problem_type)
        return weights, _Exit(np.tensordot(weights, parts, 1).astype(np.float32), boundaries)

    threshold = pooled_threshold = None
    if is_usable.sum() >= MIN_VALIDATION_ROWS:
        (weights, first_exit), ((pooled_weight,), pooled_exit) = fit_exit(components), fit_exit(components[:1])
        pooled_logits = pooled_exit.logits[is_usable] if len(components) > 1 else None
        threshold, pooled_threshold = fit_exit_thresholds(
            first_exit.logits[is_usable], pooled_logits, logits[is_usable], targets[is_usable], boundaries, calibration
        )
    if threshold is None:
        logger.info("No early exit: the validation set does not show that it keeps the model's quality.")
        return logits

    # The model applies the exits before it divides by the temperature.
    model.early_exit = stage = copy.deepcopy(stage)
    model.config.first_stage_dim = len(stage.projection.bias)
    stage.output.weight.mul_(weights[0] * temperature)
    stage.output.bias.mul_(weights[0] * temperature)
    stage.shortcut_scale.fill_(weights[1:].sum())
    if boundaries is not None:
        stage.boundaries.copy_(torch.from_numpy(boundaries) * temperature)
    calibration.exit_threshold, calibration.exit_band = threshold * temperature, _BAND * temperature
    logits, network_rows = first_exit.apply(logits, threshold)
    if pooled_threshold is not None and weights[0] > _MIN_POOLED_WEIGHT:
        stage.pooled_scale.fill_(pooled_weight / weights[0])
        calibration.pooled_exit_threshold = pooled_threshold * temperature
        logits, late_rows = pooled_exit.apply(logits, pooled_threshold)
        network_rows = np.intersect1d(network_rows, late_rows)
    calibration.network_fraction = len(network_rows) / len(logits)
    logger.info("Early exit: %.0f%% of the validation texts reach the network.", 100 * calibration.network_fraction)
    return logits
