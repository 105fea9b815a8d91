"""Training a network and its linear models on each fold, and scoring the rows that each did not train on."""

import copy
import dataclasses
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from hybridtc.data.labels import to_indicator_matrix
from hybridtc.layers.ngram_shortcut import NgramShortcut
from hybridtc.models.base import TextModel
from hybridtc.models.predictor import compute_logits
from hybridtc.ops.packed_batch import PackedBatch
from hybridtc.text.packed_ids import PackedTokenIds
from hybridtc.training.calibration import Blend, fit_blend
from hybridtc.training.dataset import TokenizedDataset, compute_repeat_counts
from hybridtc.training.loop import compute_on_main_rank, run_trainer
from hybridtc.training.ngram_svm import fit_shortcut_models
from hybridtc.training.preparation import TrainingPlan
from hybridtc.training.recipe import Recipe
from hybridtc.utils.console import logger

_FINISHING_EPOCH_FRACTION = 0.4
_FINISHING_RATE_FRACTION = 0.5


class NetworkRun(NamedTuple):
    network: TextModel
    history: list[dict[str, Any]]
    seconds: float


class FoldModel(NamedTuple):
    """The parts of a model, before they are blended. `linear_models` is empty if the recipe has no shortcut."""

    run: NetworkRun
    linear_models: list[NgramShortcut]

    @torch.no_grad()
    def compute_components(self, texts: PackedTokenIds) -> list[np.ndarray]:
        """Return the `[texts, labels]` scores of the network, and then of each linear model."""
        batch = PackedBatch(texts, torch.empty(0))
        return [compute_logits(self.run.network, texts), *(model(batch).numpy() for model in self.linear_models)]


class FoldResults(NamedTuple):
    """The model of each fold of `plan`, and their `components` for the rows of `plan.split.validation`."""

    plan: TrainingPlan
    models: list[FoldModel]
    components: list[np.ndarray]

    def blend_components(self) -> tuple[Blend, np.ndarray]:
        """Return the blend that fits the validation set, and its logits for that set."""
        blend = fit_blend(self.components, self.plan.split.validation.gather_targets())
        return blend, blend.combine_logits(self.components)


def train_folds(plan: TrainingPlan, checkpoint_directory: Path) -> FoldResults:
    folds, models, fold_components = plan.split.folds, [], []
    for number, (training, validation) in enumerate(folds, 1):
        if len(folds) > 1:  # these runs are short, and only the last epoch counts
            logger.info("Training on fold %d of %d.", number, len(folds))
            run = train_from_start(plan, training, None, None)
        else:
            run = train_from_start(plan, training, validation or None, checkpoint_directory)
        linear_models = compute_on_main_rank(fit_shortcut_parts, plan, training) if plan.recipe.shortcut else []
        models.append(FoldModel(run, linear_models))
        fold_components.append(models[-1].compute_components(validation.gather_texts()))
    return FoldResults(plan, models, list(map(plan.split.merge_folds, zip(*fold_components, strict=True))))


def train_from_start(
    plan: TrainingPlan,
    dataset: TokenizedDataset,
    validation: TokenizedDataset | None,
    checkpoint_directory: Path | None,
) -> NetworkRun:
    """Train a copy of the initial model on `dataset`."""
    initial_model = plan.initial_state.model
    dataset = dataclasses.replace(dataset, rows=dataset.rows.repeat(_count_row_repeats(plan, dataset)))
    run = _train_copy(plan, initial_model, plan.recipe, dataset, validation, checkpoint_directory)
    if plan.rehearsal is not None:
        plan.rehearsal.average_weights(run.network, initial_model, len(plan.corpus))
    return run


def finish_on_validation(plan: TrainingPlan, network: TextModel, checkpoint_directory: Path) -> NetworkRun:
    """Train a copy of `network` further on the validation rows, mixed with as many of the rows that it knows."""
    rows = plan.dataset.rows.repeat(_count_row_repeats(plan, plan.dataset))
    is_new = np.isin(rows, plan.split.validation.rows)
    dataset = dataclasses.replace(
        plan.dataset, rows=np.append(rows[is_new], rows[~is_new]), pool_size=int((~is_new).sum())
    )
    recipe = plan.recipe
    embedding_rate = recipe.embedding_learning_rate
    recipe = dataclasses.replace(
        recipe,
        epochs=max(round(_FINISHING_EPOCH_FRACTION * recipe.epochs), 1),
        learning_rate=_FINISHING_RATE_FRACTION * recipe.learning_rate,
        embedding_learning_rate=embedding_rate and _FINISHING_RATE_FRACTION * embedding_rate,
    )
    # The recipe already reflects these arguments, and they would undo the changes above.
    arguments = {
        name: value
        for name, value in plan.options.arguments.items()
        if name not in ("num_train_epochs", "learning_rate")
    }
    plan = dataclasses.replace(plan, options=dataclasses.replace(plan.options, arguments=arguments))
    return _train_copy(plan, network, recipe, dataset, None, checkpoint_directory)


def fit_shortcut_parts(plan: TrainingPlan, dataset: TokenizedDataset) -> list[NgramShortcut]:
    return fit_shortcut_models(
        dataset,
        _count_row_repeats(plan, dataset) * dataset.gather_weights(dataset.rows),
        len(plan.initial_state.labels),
        plan.recipe.shortcut_megabytes,
        plan.options.seed,
        plan.lexicon,
        plan.rehearsal,
    )


def _train_copy(
    plan: TrainingPlan,
    network: TextModel,
    recipe: Recipe,
    dataset: TokenizedDataset,
    validation: TokenizedDataset | None,
    checkpoint_directory: Path | None,
) -> NetworkRun:
    start_time = time.monotonic()
    network = copy.deepcopy(network)
    if plan.rehearsal is not None:
        dataset = plan.rehearsal.extend_dataset(dataset)
    arguments = {"seed": plan.options.seed, **plan.options.arguments}
    history = run_trainer(network, recipe, dataset, validation, checkpoint_directory, arguments)
    return NetworkRun(network, history, time.monotonic() - start_time)


def _count_row_repeats(plan: TrainingPlan, dataset: TokenizedDataset) -> np.ndarray:
    if not plan.recipe.repeat_rare or plan.corpus.regression:
        return np.ones(len(dataset), np.int64)
    return compute_repeat_counts(to_indicator_matrix(dataset.targets[dataset.rows], len(plan.initial_state.labels)))
