"""The three stages of training: `prepare_training`, `train_network` and `finalize_model`."""

import copy
import dataclasses
import time
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from transformers import PreTrainedTokenizerFast

from hybridtc.data.corpus import Corpus
from hybridtc.factory import get_changed_settings
from hybridtc.models.base import TextModel
from hybridtc.training.checkpoints import open_checkpoint_directory
from hybridtc.training.early_exit import MIN_VALIDATION_ROWS
from hybridtc.training.first_stage import compute_first_stage_logits, distill_first_stage
from hybridtc.training.folds import finish_on_validation, train_folds, train_from_start
from hybridtc.training.global_state import TRAINING_LOCK
from hybridtc.training.loop import compute_on_main_rank, is_main_rank
from hybridtc.training.options import TrainingOptions
from hybridtc.training.postprocessing import TrainedNetwork, postprocess_model
from hybridtc.training.preparation import TrainingPlan, prepare_training
from hybridtc.training.record import TrainingRecord
from hybridtc.training.rehearsal import count_pseudo_labelled_rows
from hybridtc.training.seeding import fork_random_state
from hybridtc.training.self_training import learn_from_unlabelled
from hybridtc.utils.console import logger


def train_model(
    corpus: Corpus, options: TrainingOptions, validation: Corpus | None = None
) -> tuple[TextModel, PreTrainedTokenizerFast]:
    """Train a model on `corpus`.

    Args:
        corpus: The training rows.
        options: The architecture, settings and seed.
        validation: A validation set, which is never trained on. By default one is split from `corpus`.

    Returns:
        The model, on the CPU, and its tokenizer. Every rank returns the same model.

    Raises:
        HybridtcError: If the data is invalid for `options`, or training diverges.
    """
    with TRAINING_LOCK:
        is_main_rank(options.arguments)  # initializes the process group
        plan = prepare_training(corpus, options, validation)
        network = train_network(plan)
        model = compute_on_main_rank(finalize_model, network, plan.recipe.shortcut)
        PartialState().wait_for_everyone()  # Gloo can deadlock if a rank exits while it still holds a tensor
    return model, network.plan.initial_state.tokenizer


def train_network(plan: TrainingPlan) -> TrainedNetwork:
    """Train and score a model on each fold, learn from any unlabelled rows and, if `recipe.refit`, from all rows."""
    start_time = time.monotonic()
    options = plan.options
    with (
        fork_random_state(options.seed),
        open_checkpoint_directory(
            options.checkpoint_root, _identify_run(plan), is_main_rank(options.arguments)
        ) as root,
    ):
        results, unlabelled_record = train_folds(plan, root / "first"), None
        if plan.unlabelled_texts:
            results, unlabelled_record = learn_from_unlabelled(results, root / "student")
        plan, (run, linear_models) = results.plan, results.models[0]
        network_seconds = sum(model.run.seconds for model in results.models)

        first_stage = first_stage_logits = None
        if _can_fit_early_exit(plan):
            first_stage = distill_first_stage(run.network, plan.split.folds[0].training.gather_texts(), options.seed)
            first_stage_logits = compute_first_stage_logits(
                first_stage, run.network, plan.split.validation.gather_texts()
            )
        if plan.recipe.folds > 1:
            logger.info("Training on all rows.")
            run = train_from_start(plan, plan.dataset, None, root / "final")
        elif plan.recipe.refit:
            logger.info("Finishing on the validation rows.")
            run = finish_on_validation(plan, run.network, root / "final")._replace(history=run.history)
            if first_stage is not None:
                first_stage = distill_first_stage(run.network, plan.dataset.gather_texts(), options.seed, first_stage)
        network_seconds += run.seconds if plan.recipe.refit else 0
    return TrainedNetwork(
        plan,
        run.network,
        run.history,
        results.components,
        linear_models,
        first_stage,
        first_stage_logits,
        unlabelled_record,
        network_seconds,
        seconds=time.monotonic() - start_time,
    )


def _identify_run(plan: TrainingPlan) -> list[Any]:
    """Return the values that must be equal for a run to resume from another's checkpoints."""
    return [
        plan.fingerprints,
        plan.dataset.texts.ids,
        plan.corpus.labels,
        plan.dataset.soft_targets,
        plan.dataset.weights,
        plan.split.validation.rows,
        plan.unlabelled_texts,
        plan.encoder and plan.encoder.name,
        plan.recipe,
        plan.options.seed,
        plan.options.arguments,
        plan.initial_state.model.config,
        plan.initial_state.vector_sources,
    ]


def _can_fit_early_exit(plan: TrainingPlan) -> bool:
    if not plan.recipe.early_exit or plan.corpus.regression:  # a number has no margin to exit by
        return False
    if plan.rehearsal is not None:
        reason = "the validation set does not represent the rows that are absent from the data"
    elif (row_count := plan.split.is_distinct.sum()) < MIN_VALIDATION_ROWS:
        reason = f"it needs {MIN_VALIDATION_ROWS} distinct validation rows, and has {row_count}"
    elif plan.recipe.folds > 1:
        reason = f"it needs one validation set, and there are {plan.recipe.folds} folds"
    else:
        return True
    logger.info("No early exit: %s.", reason)
    return False


def finalize_model(network: TrainedNetwork, use_shortcut: bool) -> TextModel:
    """Return a copy of the network on the CPU, with its calibration, training record and optional shortcut."""
    start_time = time.monotonic()
    plan = network.plan
    corpus, options = plan.corpus, plan.options
    model = copy.deepcopy(network.model).cpu()
    calibration = postprocess_model(model, network, use_shortcut)

    is_seen = np.ones(len(corpus), bool)
    if not (plan.recipe.refit or (model.shortcut is not None and plan.can_train_on_validation)):
        is_seen = np.isin(np.arange(len(corpus)), plan.split.folds[0].training.rows)
    model.add_seen_rows(torch.from_numpy(plan.fingerprints[is_seen]))
    config = model.config
    config.calibration = calibration.to_dict()
    if (labels := plan.initial_state.labels).regression:
        config.target_mean, config.target_std = labels.target_mean, labels.target_std
    config.text_columns = corpus.text_columns
    config.label_columns = corpus.label_columns
    config.read_rules = corpus.read_rules or config.read_rules
    inherited_settings = get_changed_settings(config, options.preset) if options.start_from else {}
    config.recipe = TrainingRecord(
        recipe=dataclasses.replace(plan.recipe, shortcut=use_shortcut),
        preset=options.preset,
        seed=options.seed,
        settings=inherited_settings | options.user_settings,
        vectors=" + ".join(source["name"] for source in plan.initial_state.vector_sources) or "none",
        vector_sources=plan.initial_state.vector_sources,
        default_vectors=options.has_default_vectors,
        data=corpus.name,
        hub_dataset=corpus.hub_id,
        rows=len(corpus),
        history=network.history,
        seconds=round(plan.seconds + network.seconds + time.monotonic() - start_time, 1),
        network_seconds=round(network.network_seconds, 1),
        previous_scores=plan.previous_scores,
        pseudo_labelled_rows=max(len(plan.dataset.texts.lengths) - len(corpus), count_pseudo_labelled_rows(model)),
        unlabelled=network.unlabelled_record,
    ).to_dict()
    model.drop_stale_calibration()  # which records the weights that the calibration is for
    return model
