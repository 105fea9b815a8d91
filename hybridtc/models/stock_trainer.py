"""Adapting to transformers' `Trainer`, which a model finds on the call stack when it is put in training mode."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from hybridtc.utils.console import logger

_MIN_LEARNING_RATE = 1e-4
_SUGGESTED_LEARNING_RATE = "2e-3"

_adapted_trainers: WeakSet[Any] = WeakSet()


def adapt_calling_trainer() -> None:
    """Once for each `Trainer`, check its learning rate, and make its label smoothing keep the model's penalty."""
    trainer = _find_calling_trainer()
    if trainer is None or trainer in _adapted_trainers:
        return
    _adapted_trainers.add(trainer)
    _check_learning_rate(trainer)
    if trainer.label_smoother is not None:
        trainer.label_smoother = partial(_add_penalty, trainer.label_smoother)


def _add_penalty(compute_loss: Callable[..., Any], output: Any, *arguments: Any, **options: Any) -> Any:
    """With label smoothing, `Trainer` withholds the labels from the model, and computes the loss from the logits."""
    loss, penalty = compute_loss(output, *arguments, **options), getattr(output, "penalty", None)
    return loss if penalty is None else loss + penalty.mean()


def _check_learning_rate(trainer: Any) -> None:
    """Warn about a rate that suits a pretrained transformer, but is too low for these models."""
    param_groups = getattr(trainer.optimizer, "param_groups", [])
    learning_rate = max((group.get("initial_lr", group["lr"]) for group in param_groups), default=_MIN_LEARNING_RATE)
    if learning_rate < _MIN_LEARNING_RATE:
        logger.warning(
            "learning_rate=%g is too low for this model to converge: use learning_rate=%s.",
            learning_rate,
            _SUGGESTED_LEARNING_RATE,
        )


def _find_calling_trainer() -> Any:
    """Search the call stack, because a `Trainer` passes its arguments to no method of the model."""
    trainer_class: Any = getattr(sys.modules.get("transformers.trainer"), "Trainer", None)
    frame = inspect.currentframe() if trainer_class else None
    while frame is not None:
        if frame.f_code.co_name == "training_step" and isinstance(caller := frame.f_locals.get("self"), trainer_class):
            return caller
        frame = frame.f_back
    return None
