"""Refitting a trained model's temperature, thresholds and target precision on new rows."""

import dataclasses

import numpy as np
from scipy import special

from hybridtc.data.corpus import Corpus
from hybridtc.data.duplicate_detection import find_duplicate_groups
from hybridtc.data.labels import densify_targets, to_target_matrix
from hybridtc.errors import HybridtcError, format_values
from hybridtc.evaluation.metrics import summarize_scores
from hybridtc.inference.predictor import Predictor
from hybridtc.inference.thresholding import Calibration
from hybridtc.training.calibration import (
    count_rows_for_precision,
    fit_blend,
    fit_precision,
    fit_thresholds,
    validate_precision,
)
from hybridtc.utils.console import logger

_MIN_ROWS = 20
_MAX_UNKNOWN_FRACTION = 0.1  # of the labels in the data


def refit_calibration(predictor: Predictor, corpus: Corpus, precision: float | None) -> Calibration:
    """Return the model's calibration, refitted on the rows of `corpus` that it was not trained on.

    The early exit is unchanged, since it acts before the temperature.

    Args:
        precision: The target precision. None keeps the model's, and 0 removes it.

    Raises:
        HybridtcError: If the model is for regression, or too few rows remain.
    """
    labels, previous = predictor.labels, predictor.calibration
    if labels.regression:
        raise HybridtcError("A regression model has no temperature or threshold to calibrate: train it further.")
    precision = previous.requested_precision if precision is None else precision or None
    validate_precision(precision)
    corpus = _select_new_rows(predictor, corpus, count_rows_for_precision(precision) if precision else 0)
    all_labels, texts = labels.union(corpus.build_label_set()), list(corpus)
    targets = densify_targets(all_labels.encode(corpus.labels))
    if unknown_labels := format_values(all_labels.values[len(labels) :]):
        label_counts = to_target_matrix(targets, len(all_labels)).sum(0)
        if label_counts[len(labels) :].sum() > _MAX_UNKNOWN_FRACTION * label_counts.sum():
            raise HybridtcError(
                f"Many rows have the label(s) {unknown_labels}, but the model has {format_values(labels.values)}: "
                "rename them to match, or train the model on them."
            )
        logger.warning("The model lacks the label(s) %s, so those rows count as errors.", unknown_labels)
    logits = predictor.map_logits(texts, lambda block: block)
    is_scored = ~predictor.find_unknown_texts(texts, labels.problem_type.compute_scores(logits))
    if labels.multi_label:
        targets, is_fitted = targets[:, : len(labels)], is_scored & targets[:, : len(labels)].any()
    else:
        is_fitted = is_scored & (targets < len(labels))
    if is_fitted.sum() < _MIN_ROWS:
        raise HybridtcError(
            f"Calibration needs {_MIN_ROWS} rows that have a known word and one of the model's labels, "
            f"{format_values(labels.values)}, but there are {is_fitted.sum()}."
        )

    scale = float(fit_blend([logits[is_fitted]], targets[is_fitted], default_weights=[1.0]).weights[0])
    scores = labels.problem_type.compute_scores(np.where(is_scored[:, None], scale * logits, logits))
    calibration = dataclasses.replace(
        previous,
        labels=labels.names,
        temperature=previous.temperature / scale,
        shortcut_weight=previous.shortcut_weight and previous.shortcut_weight * scale,
        precision=None,
        unsupported_precision=None,
        min_score=None,
        refitted=True,
    )
    if labels.multi_label:  # a label that no row has keeps its decisions
        kept_thresholds = special.expit(scale * special.logit(previous.thresholds or 0.5))
        calibration.thresholds = np.where(targets.any(0), fit_thresholds(scores, targets), kept_thresholds).tolist()
    if precision is not None:
        fit_precision(calibration, scores, targets, precision, None)
    calibration.scores, calibration.score_interval = summarize_scores(
        scores, targets, labels, calibration, precision is not None
    )
    return calibration


def _select_new_rows(predictor: Predictor, corpus: Corpus, rows_for_precision: int) -> Corpus:
    """Return one row of each group of near-duplicates in `corpus` that has no training row of the model."""
    tokenizer = predictor.batch_tokenizer
    group_ids = find_duplicate_groups(tokenizer(corpus.texts), tokenizer.list_tokens()).duplicate
    is_seen = np.isin(group_ids, group_ids[predictor.find_seen_texts(list(corpus))])
    is_selected = ~is_seen & np.isin(np.arange(len(corpus)), np.unique(group_ids, return_index=True)[1])
    if is_seen.any():
        logger.warning("%s row(s) that the model was trained on are excluded.", f"{is_seen.sum():,}")
    if is_selected.sum() < (min_count := max(_MIN_ROWS, rows_for_precision)):
        raise HybridtcError(
            f"Calibration needs {min_count:,} distinct rows that the model was not trained on, but there are "
            f"{is_selected.sum():,}: add new rows{', or lower the target precision' if min_count > _MIN_ROWS else ''}."
        )
    return corpus.select_rows(is_selected)
