"""Knowledge distillation: train a student on a teacher's soft targets, and on any available labels."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerFast

from hybridtc.data.corpus import Corpus
from hybridtc.data.labels import LabelSet, is_missing, to_indicator_matrix, to_target_matrix
from hybridtc.errors import HybridtcError, format_values
from hybridtc.evaluation.regression_metrics import compute_correlation
from hybridtc.inference.predictor import Predictor
from hybridtc.inference.thresholding import Calibration, apply_thresholds
from hybridtc.models.base import TextModel
from hybridtc.models.predictor import ModelPredictor
from hybridtc.training.options import TrainingOptions
from hybridtc.training.pipeline import train_model
from hybridtc.training.teacher import Teacher
from hybridtc.training.validation_split import select_test_rows

_TEMPERATURE = 2.0  # at 1, a fine-tuned teacher's probabilities are nearly one-hot
_MAX_VALIDATION_ROWS = 5000
_MIN_ROWS_FOR_AGREEMENT_CHECK = 50
_MAX_TEACHER_TIMING_TEXTS = 64


def distill_model(
    teacher: Teacher, corpus: Corpus, options: TrainingOptions
) -> tuple[TextModel, PreTrainedTokenizerFast]:
    """Train a student with the teacher's label set.

    Args:
        teacher: The source of the soft targets.
        corpus: The training rows. A row's label may be None. Otherwise it is averaged with the soft target.
        options: The student's training options.

    Returns:
        The student and its tokenizer. `config.recipe["distillation"]` records its agreement with the teacher on
        the validation set, which for numbers is their correlation, and its speed-up.

    Raises:
        HybridtcError: If the labels of `corpus` do not match those of the teacher.
    """
    logits = teacher.compute_logits(corpus.texts)
    corpus = (_fill_numbers if teacher.labels.regression else _fill_classes)(corpus, logits, teacher.labels)
    is_validation = select_test_rows(corpus, min(len(corpus) // 10, _MAX_VALIDATION_ROWS), options.seed)
    validation = corpus.select_rows(is_validation)
    model, tokenizer = train_model(corpus.select_rows(~is_validation), options, validation)
    model.config.recipe["distillation"] = _evaluate_student(
        ModelPredictor(model, tokenizer), teacher, validation.texts, logits[is_validation]
    )
    return model, tokenizer


def _fill_numbers(corpus: Corpus, logits: np.ndarray, labels: LabelSet) -> Corpus:
    """Return `corpus` with the teacher's value as each row's label, averaged with any label that it has."""
    values = zip(logits[:, 0].tolist(), corpus.labels, strict=True)
    numbers = [value if label is None else (value + label) / 2 for value, label in values]
    return dataclasses.replace(corpus, labels=numbers, regression=True)


def _fill_classes(corpus: Corpus, logits: np.ndarray, labels: LabelSet) -> Corpus:
    """Return `corpus` with soft targets, and with the teacher's prediction for each row that has no label."""
    is_labelled = np.array([not is_missing(label) for label in corpus.labels])
    true_targets = _encode_with_teacher_ids([label for label in corpus.labels if not is_missing(label)], labels)
    soft_targets = labels.problem_type.compute_scores(logits / _TEMPERATURE)
    targets = _predict_targets(logits, labels)
    if not labels.multi_label:
        _validate_agreement(true_targets, targets[is_labelled], labels)
    soft_targets[is_labelled] = (soft_targets[is_labelled] + to_target_matrix(true_targets, len(labels))) / 2
    targets[is_labelled] = true_targets
    return dataclasses.replace(
        corpus, labels=labels.decode(targets), label_order=labels.values, label_columns=None, soft_targets=soft_targets
    )


def _predict_targets(logits: np.ndarray, labels: LabelSet) -> np.ndarray:
    return apply_thresholds(labels.problem_type.compute_scores(logits), labels.multi_label, Calibration()).predicted


def _encode_with_teacher_ids(row_labels: list[Any], teacher_labels: LabelSet) -> np.ndarray:
    """Map labels to the teacher's ids, by case-insensitive name or else by id.

    Returns:
        `[rows]` label ids, or `[rows, labels]` booleans for a multi-label teacher.
    """
    ids_by_name = {str(index): index for index in range(len(teacher_labels))}
    ids_by_name |= {name.casefold(): index for index, name in enumerate(teacher_labels.names)}
    corpus_labels = LabelSet(LabelSet.from_labels(row_labels).values, teacher_labels.problem_type)
    if unknown_labels := [name for name in corpus_labels.names if name.casefold() not in ids_by_name]:
        raise HybridtcError(
            f"The teacher has no label {format_values(unknown_labels)}: "
            f"use {format_values(teacher_labels.names)}, or their ids."
        )
    teacher_ids = np.array([ids_by_name[name.casefold()] for name in corpus_labels.names], np.int64)
    targets = corpus_labels.encode(row_labels)
    if teacher_labels.multi_label:
        return (targets @ to_indicator_matrix(teacher_ids, len(teacher_labels))).toarray() > 0
    return teacher_ids[targets]


def _validate_agreement(true_targets: np.ndarray, teacher_predictions: np.ndarray, labels: LabelSet) -> None:
    """Raise if the teacher's accuracy is well below chance, which indicates that the label ids are permuted."""
    if len(true_targets) < _MIN_ROWS_FOR_AGREEMENT_CHECK:
        return
    if (accuracy := np.mean(true_targets == teacher_predictions)) < 0.8 / len(labels):
        raise HybridtcError(
            f"The teacher's accuracy on the labelled rows is {accuracy:.1%}, which is below chance: "
            f"label the rows with the teacher's names, {format_values(labels.names)}."
        )


def _evaluate_student(
    student: Predictor, teacher: Teacher, texts: Sequence[str], teacher_logits: np.ndarray
) -> dict[str, Any]:
    scores = student.predict_scores(texts)
    if teacher.labels.regression:
        agreement = compute_correlation(scores[:, 0], teacher_logits[:, 0])
    else:
        is_match = student.predict_labels(scores).predicted == _predict_targets(teacher_logits, teacher.labels)
        agreement = float(is_match.reshape(len(texts), -1).all(1).mean())
    student_throughput = _measure_throughput(student.predict_scores, texts)
    timing_texts = texts[:: len(texts) // _MAX_TEACHER_TIMING_TEXTS + 1]
    teacher_throughput = _measure_throughput(teacher.compute_outputs, timing_texts)
    return {
        "rows": len(texts),
        "agreement": agreement,
        "speed_up": round(student_throughput / teacher_throughput, 1),
    }


def _measure_throughput(predict: Callable[[Sequence[str]], Any], texts: Sequence[str]) -> float:
    """Return texts per second, after one warm-up call."""
    predict(texts)
    start_time = time.perf_counter()
    predict(texts)
    return len(texts) / (time.perf_counter() - start_time)
