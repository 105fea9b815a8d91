"""Learning from unlabelled rows: a student trains on a teacher's lesson, and the validation set judges it."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from hybridtc.data.labels import to_target_matrix
from hybridtc.data.problem_type import ProblemType
from hybridtc.evaluation.metrics import compute_ranking_score
from hybridtc.text.batch_tokenizer import BatchTokenizer
from hybridtc.training.calibration import compute_row_losses
from hybridtc.training.dataset import TokenizedDataset
from hybridtc.training.folds import FoldResults, train_folds
from hybridtc.training.initialization import create_initial_state
from hybridtc.training.lesson import Lesson, prepare_lesson
from hybridtc.training.loop import compute_on_main_rank
from hybridtc.training.preparation import TrainingPlan
from hybridtc.training.recipe import choose_student_recipe
from hybridtc.training.seeding import fork_random_state
from hybridtc.training.validation_split import Fold, Split
from hybridtc.utils.console import logger

_LABELLED_FRACTION, _MAX_LABELLED_REPEATS = 0.15, 8  # of the student's rows


def learn_from_unlabelled(supervised: FoldResults, checkpoint_directory: Path) -> tuple[FoldResults, dict[str, Any]]:
    """Return the student's results, or `supervised` if the student is clearly worse; and a record of the choice."""
    if (lesson := compute_on_main_rank(prepare_lesson, supervised)) is None:
        return supervised, {"rows": 0, "used": False}
    student = train_folds(_build_student_plan(supervised.plan, lesson), checkpoint_directory)
    is_used, supervised_score = compute_on_main_rank(_compare_results, supervised, student)
    record = {"rows": len(lesson.texts), "used": is_used, "teacher": lesson.encoder, "score_without": supervised_score}
    return student if is_used else supervised, record


def _build_student_plan(plan: TrainingPlan, lesson: Lesson) -> TrainingPlan:
    """Return `plan` with the rows of `lesson` after the labelled ones, and a vocabulary that covers both."""
    options, split = plan.options, plan.split
    with fork_random_state(options.seed):
        loaded_options = dataclasses.replace(options, vectors=plan.initial_state.vectors)
        state = create_initial_state(plan.corpus, plan.fingerprints, loaded_options, lesson.texts)
    tokenize = BatchTokenizer.from_tokenizer(state.tokenizer)
    labelled = dataclasses.replace(plan.dataset, texts=tokenize([*plan.corpus, *lesson.texts]))
    state.adjust_token_roles(labelled.texts)
    validation_texts = labelled.texts if plan.validation_corpus is None else tokenize(plan.validation_corpus.texts)

    # Together, the folds train on as many pseudo-labelled rows as the final model does.
    fold_row_count = len(lesson.texts) // len(split.folds)
    folds = [
        Fold(
            _add_pseudo_labels(dataclasses.replace(labelled, rows=training.rows), scores, lesson, fold_row_count),
            dataclasses.replace(validation, texts=validation_texts),
        )
        for (training, validation), scores in zip(split.folds, lesson.scores, strict=False)
    ]
    dataset = _add_pseudo_labels(labelled, lesson.scores[-1], lesson, len(lesson.texts))
    statistics = plan.statistics._replace(
        lengths=dataset.texts.lengths[dataset.rows], network_megabytes=state.model.get_memory_footprint() / 1e6
    )
    recipe = choose_student_recipe(options.model, options.preset, statistics, options.recipe_settings, plan.recipe)
    logger.info("Recipe with the unlabelled rows: %s.", recipe)
    return dataclasses.replace(
        plan,
        initial_state=state,
        statistics=statistics,
        recipe=recipe,
        dataset=dataset,
        lexicon=state.build_lexicon() if recipe.shortcut else None,
        split=Split(folds, dataclasses.replace(split.validation, texts=validation_texts), split.is_distinct),
    )


def _add_pseudo_labels(
    labelled: TokenizedDataset, scores: np.ndarray, lesson: Lesson, row_count: int
) -> TokenizedDataset:
    """Return `labelled`, whose `texts` end with those of `lesson`, with `row_count` of those among its rows."""
    target_matrix = to_target_matrix(labelled.targets, scores.shape[1])
    if ProblemType.from_targets(labelled.targets) is ProblemType.REGRESSION:
        targets = np.append(labelled.targets, scores)
    elif lesson.thresholds is None:
        targets = np.append(labelled.targets, scores.argmax(1))
    else:
        targets = sparse.vstack([labelled.targets, sparse.csr_array(scores >= lesson.thresholds)], "csr")
    repeat_count = int(np.clip(round(_LABELLED_FRACTION * row_count / len(labelled)), 1, _MAX_LABELLED_REPEATS))
    rows = np.append(labelled.rows.repeat(repeat_count), len(target_matrix) + np.arange(row_count))
    return dataclasses.replace(labelled, targets=targets, rows=rows, soft_targets=np.vstack([target_matrix, scores]))


def _compare_results(supervised: FoldResults, student: FoldResults) -> tuple[bool, float]:
    """Return whether the student's validation loss is at most a standard error higher, and the other's score."""
    targets = supervised.plan.split.validation.gather_targets()
    (_, supervised_logits), (_, student_logits) = supervised.blend_components(), student.blend_components()
    supervised_losses, student_losses = (
        compute_row_losses(each, targets) for each in (supervised_logits, student_logits)
    )
    differences = student_losses - supervised_losses
    is_acceptable = bool(differences.mean() <= differences.std() / len(differences) ** 0.5)
    losses = supervised_losses.mean(), student_losses.mean()
    logger.info("Validation loss: %.4f without the unlabelled rows, and %.4f with them.", *losses)
    if not is_acceptable:
        logger.warning("The unlabelled rows raise the validation loss, and are not used.")
    return is_acceptable, compute_ranking_score(supervised_logits, targets)
