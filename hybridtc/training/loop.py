"""Configure and run `RecipeTrainer`."""

import math
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.utils import broadcast_object_list
from transformers import TrainerState, TrainingArguments

from hybridtc.data.problem_type import ProblemType
from hybridtc.evaluation.metrics import RANKING_SCORE_NAMES
from hybridtc.models.base import TextModel
from hybridtc.models.predictor import get_default_device
from hybridtc.training.callbacks import CheckpointIntervalCallback, DivergenceCallback, ProgressCallback
from hybridtc.training.checkpoints import find_last_checkpoint
from hybridtc.training.dataset import TokenizedDataset
from hybridtc.training.global_state import preserve_global_settings
from hybridtc.training.recipe import Recipe
from hybridtc.training.trainer import SELECTION_METRIC, RecipeTrainer
from hybridtc.utils.console import create_progress_bar


class _SingleDeviceArguments(TrainingArguments):
    """Use one GPU per process. `Trainer` would otherwise multiply the batch size by the number of visible GPUs."""

    @property
    def n_gpu(self) -> int:
        return min(super().n_gpu, 1)


def create_training_arguments(**overrides: Any) -> TrainingArguments:
    """Return `TrainingArguments` for the default device, with no reporting and no progress bar."""
    use_cpu = get_default_device() == "cpu"
    defaults = {
        "use_cpu": use_cpu,
        "dataloader_pin_memory": not use_cpu,
        "accelerator_config": {"non_blocking": not use_cpu},
        "report_to": "none",
        "disable_tqdm": True,
    }
    return _SingleDeviceArguments(**defaults | overrides)


def is_main_rank(overrides: Mapping[str, Any]) -> bool:
    """Return whether this process is rank 0, given the `TrainingArguments` fields in `overrides`."""
    with preserve_global_settings():
        return create_training_arguments(**overrides).process_index == 0


def compute_on_main_rank[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` on rank 0 alone, and return its result on every rank."""
    (result,) = broadcast_object_list([function(*arguments) if PartialState().is_main_process else None])
    return result


def run_trainer(
    model: TextModel,
    recipe: Recipe,
    dataset: TokenizedDataset,
    validation: TokenizedDataset | None,
    checkpoint_directory: Path | None,
    overrides: Mapping[str, Any],
) -> list[dict[str, Any]]:
    """Train `model` in place, resuming from the last checkpoint in `checkpoint_directory` if there is one.

    Args:
        checkpoint_directory: None saves no checkpoint and logs no epoch.
        overrides: `TrainingArguments` fields, which take precedence over `recipe`.

    Returns:
        A record for each checkpoint. `model` has the weights of the one that is marked `kept`.
    """
    world_size = create_training_arguments(**overrides).world_size
    keep_best = recipe.keep_best and validation is not None
    recipe_arguments = {
        "num_train_epochs": recipe.epochs,
        "per_device_train_batch_size": max(1, recipe.batch_size // world_size),
        "learning_rate": recipe.learning_rate,
        "weight_decay": recipe.weight_decay,
        "warmup_steps": recipe.warmup,  # a value below 1 is a fraction of the steps
        "lr_scheduler_type": "linear" if recipe.decay else "constant_with_warmup",
        "max_grad_norm": recipe.max_grad_norm,
        "eval_strategy": "no" if validation is None else "epoch",
        "logging_strategy": "epoch",
        "logging_nan_inf_filter": False,  # it hides divergence, and synchronizes with the device at every step
        "save_strategy": "epoch",
        "save_total_limit": 2,
        "load_best_model_at_end": keep_best,
        "metric_for_best_model": SELECTION_METRIC if keep_best else None,
        "remove_unused_columns": False,
        "ddp_find_unused_parameters": False,
        "ddp_broadcast_buffers": False,
    }
    fixed_arguments: dict[str, Any] = {"output_dir": str(checkpoint_directory or tempfile.gettempdir())}
    if checkpoint_directory is None:
        fixed_arguments |= {"save_strategy": "no", "report_to": "none"}
    if validation is None:
        fixed_arguments |= {"eval_strategy": "no", "load_best_model_at_end": False}
    arguments = create_training_arguments(**{**recipe_arguments, **overrides, **fixed_arguments})
    trainer = RecipeTrainer(model, arguments, recipe, dataset, validation)
    metric_name = RANKING_SCORE_NAMES[ProblemType.from_targets(dataset.targets)]
    with create_progress_bar() as progress:
        trainer.add_callback(DivergenceCallback())
        trainer.add_callback(CheckpointIntervalCallback())
        trainer.add_callback(ProgressCallback(progress, metric_name, checkpoint_directory is not None))
        trainer.train(resume_from_checkpoint=checkpoint_directory and find_last_checkpoint(checkpoint_directory))
    trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False).eval()
    return _build_history(trainer.state)


def _build_history(state: TrainerState) -> list[dict[str, Any]]:
    records_by_step: dict[int, dict[str, Any]] = {}
    for entry in state.log_history:
        metrics = {name.removeprefix("eval_"): entry[name] for name in ("loss", "eval_score") if name in entry}
        records_by_step.setdefault(entry["step"], {"epoch": math.ceil(entry["epoch"])}).update(metrics)
    records_by_step[state.best_global_step or state.global_step]["kept"] = True
    return list(records_by_step.values())
