"""`Trainer` callbacks for progress, checkpoint frequency and divergence."""

import math
from typing import Any

import torch
from rich.progress import Progress
from transformers import TrainerCallback

from hybridtc.errors import HybridtcError
from hybridtc.utils.console import logger

_MIN_CHECKPOINT_INTERVAL = 40  # steps; on a small dataset an epoch is faster than saving a checkpoint
_DIVERGENCE_CHECK_INTERVAL = 200  # steps


class ProgressCallback(TrainerCallback):
    """Advance a progress bar, and log each epoch's loss and validation score."""

    def __init__(self, progress: Progress, metric_name: str, log_epochs: bool) -> None:
        self.progress = progress
        self.metric_name = metric_name
        self.log_epochs = log_epochs
        self.loss = math.nan

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.task_id = self.progress.add_task("Training", total=state.max_steps, completed=state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.progress.advance(self.task_id)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        self.loss = logs.get("loss", self.loss)
        if "eval_score" in logs:
            suffix = f", validation {self.metric_name} {logs['eval_score']:.4f}"
        elif "loss" in logs and args.eval_strategy == "no" and self.log_epochs:
            suffix = ""
        else:
            return
        logger.info("Epoch %d of %d: loss %.4f%s.", math.ceil(state.epoch), args.num_train_epochs, self.loss, suffix)


class CheckpointIntervalCallback(TrainerCallback):
    """Save and evaluate at most once in `_MIN_CHECKPOINT_INTERVAL` steps."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.checkpoint_step = state.global_step

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.checkpoint_step = state.global_step

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not control.should_training_stop and state.global_step - self.checkpoint_step < _MIN_CHECKPOINT_INTERVAL:
            control.should_save = control.should_evaluate = control.should_log = False


class DivergenceCallback(TrainerCallback):
    """Raise `HybridtcError` if the loss or the head's weights are not finite."""

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        if state.global_step % _DIVERGENCE_CHECK_INTERVAL == 0:
            weight_sum = sum(parameter.sum() for parameter in model.head.parameters())
            _validate_finite("the sum of the head's weights", weight_sum, args, state)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        _validate_finite("the loss", logs.get("loss", 0.0), args, state)


def _validate_finite(name: str, value: Any, args: Any, state: Any) -> None:
    if not (tensor := torch.as_tensor(value)).isfinite():
        raise HybridtcError(
            f"Training diverged: {name} is {tensor.item()} at step {state.global_step}. "
            f"Use a lower learning_rate than {args.learning_rate:g}."
        )
