"""Attach the n-gram shortcut and the early exit to a network, and calibrate the result on the validation set."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch

from hybridtc.evaluation.metrics import summarize_scores
from hybridtc.inference.predictor import find_known_texts
from hybridtc.inference.thresholding import Calibration
from hybridtc.layers.first_stage import FirstStage
from hybridtc.layers.ngram_shortcut import NgramShortcut
from hybridtc.models.base import TextModel
from hybridtc.training.calibration import Blend, fit_blend, fit_precision, fit_thresholds
from hybridtc.training.early_exit import attach_early_exit
from hybridtc.training.folds import fit_shortcut_parts
from hybridtc.training.preparation import TrainingPlan
from hybridtc.utils.console import logger

# In nats, summed over the validation rows. The shortcut must lower the loss or, if there are too few rows to show
# that, must not clearly raise it.
_REQUIRED_GAIN, _TOLERATED_LOSS = 1.0, 3.0
_MIN_ROWS_TO_REQUIRE_GAIN = 1000
_COMPONENT_NAMES = ("network", "n-gram SVM", "probe")


class TrainedNetwork(NamedTuple):
    """A network without a shortcut or a calibration, and what is needed to add them.

    Attributes:
        plan: The plan that it followed, which is the student's if it learnt from unlabelled rows.
        components: The `[validation rows, labels]` scores of the network and of each linear model, from copies that
            were not trained on those rows.
        linear_models: Those of the first fold.
        first_stage: Distilled from `model`.
        first_stage_logits: Like `components`, for the first stage.
        unlabelled_record: See `TrainingRecord.unlabelled`.
    """

    plan: TrainingPlan
    model: TextModel
    history: list[dict[str, Any]]
    components: list[np.ndarray]
    linear_models: list[NgramShortcut]
    first_stage: FirstStage | None
    first_stage_logits: np.ndarray | None
    unlabelled_record: dict[str, Any] | None
    network_seconds: float
    seconds: float


@torch.no_grad()
def postprocess_model(model: TextModel, network: TrainedNetwork, use_shortcut: bool) -> Calibration:
    """Return the calibration of `model`, a copy of `network.model`, and attach what the validation set supports."""
    plan, labels = network.plan, network.plan.initial_state.labels
    config, validation, logits = model.config, plan.split.validation, network.components[0]
    texts, targets = validation.gather_texts(), validation.gather_targets()
    prior = None if plan.rehearsal is None else plan.rehearsal.get_prior()
    is_scored = find_known_texts(texts, model.token_roles.numpy()) | (not config.abstain_on_unknown)
    components = [logits]
    blend = Blend(weights=np.ones(1), offset=0.0, loss=np.inf)
    if plan.recipe.calibrate:
        blend = fit_blend([logits[is_scored]], targets[is_scored], prior)

    if use_shortcut:
        joint_blend = fit_blend([each[is_scored] for each in network.components], targets[is_scored], prior)
        max_loss = blend.loss + (-_REQUIRED_GAIN if len(logits) >= _MIN_ROWS_TO_REQUIRE_GAIN else _TOLERATED_LOSS)
        # An inherited shortcut is always kept, since the validation set does not represent the absent rows.
        if joint_blend.loss < max_loss or (prior is not None and prior.has_shortcut):
            components, blend = network.components, joint_blend
            parts = fit_shortcut_parts(plan, plan.dataset) if plan.can_train_on_validation else network.linear_models
            _attach_shortcut(model, parts, blend)
            terms = (f"{weight:.2f} × {name}" for weight, name in zip(blend.weights, _COMPONENT_NAMES, strict=False))
            logger.info("Blend: %s.", " + ".join(terms))
        else:
            logger.info("The n-gram shortcut does not lower the validation loss, and is omitted.")

    calibration = Calibration(list(config.id2label.values()), float(1 / blend.weights[0]))
    if model.shortcut is not None:
        calibration.shortcut_weight = float(blend.weights[1])
    blended_logits = np.where(is_scored[:, None], blend.combine_logits(components), logits)
    scores = labels.problem_type.compute_scores(blended_logits)
    if config.multi_label and plan.recipe.calibrate and (len(logits) or prior):
        calibration.thresholds = fit_thresholds(scores, targets, prior)
    if network.first_stage is not None and network.first_stage_logits is not None:
        first_components = [network.first_stage_logits]
        if model.shortcut is not None:  # its scores as the model has them, after the temperature
            first_components.append(blended_logits - blend.weights[0] * logits)
        rows = plan.split.is_distinct & is_scored
        blended_logits[is_scored] = attach_early_exit(
            model, network.first_stage, calibration, first_components, blended_logits, targets, rows
        )[is_scored]
        scores = labels.problem_type.compute_scores(blended_logits)
    if (precision := plan.options.precision) is not None:
        is_distinct = plan.split.is_distinct
        fit_precision(calibration, scores[is_distinct], targets[is_distinct], precision, prior)
    if len(logits):
        with_decisions = precision is not None
        calibration.scores, calibration.score_interval = summarize_scores(
            scores, targets, labels, calibration, with_decisions
        )
    return calibration


def _attach_shortcut(model: TextModel, parts: list[NgramShortcut], blend: Blend) -> None:
    """Sum `parts`, each scaled by its weight over the network's. The temperature applies the network's to all."""
    shortcut, scales = copy.deepcopy(parts[0]), blend.weights[1:] / blend.weights[0]
    shortcut.weight.zero_()
    shortcut.bias.fill_(blend.offset / blend.weights[0])
    for part, scale in zip(parts, scales, strict=True):
        shortcut.weight.add_(part.weight, alpha=scale)
        shortcut.bias.add_(part.bias, alpha=scale)
    model.shortcut = shortcut
    model.config.shortcut_buckets = len(shortcut.slots)
    model.config.shortcut_features = len(shortcut.weight) - 1
