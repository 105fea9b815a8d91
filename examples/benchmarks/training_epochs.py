"""Timed training epochs on length-grouped batches, with the stock `Trainer` or with `RecipeTrainer`."""

import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from timing import Timer
from torch import nn
from torch_baselines import pad_batch
from transformers import PrinterCallback, Trainer, TrainerCallback

from hybridtc.data.corpus import Corpus
from hybridtc.data.labels import LabelSet
from hybridtc.models.base import TextModel
from hybridtc.text.packed_ids import PackedTokenIds
from hybridtc.training.dataset import TokenizedDataset
from hybridtc.training.loop import create_training_arguments
from hybridtc.training.recipe import Recipe
from hybridtc.training.trainer import RecipeTrainer

BATCHES_PER_GROUP = 50  # `Trainer`'s `LengthGroupedSampler` sorts this many batches together


def sample_batches(lengths: np.ndarray, batch_size: int, batch_count: int | None = None) -> np.ndarray:
    """Return `[batches, batch_size]` row indices: an epoch's full batches, grouped by length, shortest first.

    With `batch_count`, return at most that many, at evenly spaced quantiles of their length.
    """
    batch_size = min(batch_size, len(lengths))
    indices = np.arange(len(lengths) // batch_size * batch_size)
    group_ids = indices // (BATCHES_PER_GROUP * batch_size)
    batches = np.lexsort((lengths[indices], group_ids)).reshape(-1, batch_size)
    batches = batches[lengths[batches[:, -1]].argsort(stable=True)]
    batch_count = min(batch_count or len(batches), len(batches))
    return batches[((np.arange(batch_count) + 0.5) * len(batches) / batch_count).astype(int)]


def create_dataset(token_ids: PackedTokenIds, corpus: Corpus, row_indices: np.ndarray) -> TokenizedDataset:
    return TokenizedDataset(token_ids, LabelSet.from_labels(corpus.labels).encode(corpus.labels), row_indices)


class EpochTimerCallback(TrainerCallback):
    def __init__(self, timer: Timer) -> None:
        self.timer = timer

    def on_epoch_begin(self, *_: object, **__: object) -> None:
        self.timer.__enter__()

    def on_epoch_end(self, *_: object, **__: object) -> None:
        self.timer.__exit__()


def run_epoch(create_trainer: Callable[..., Trainer], timer: Timer, batch_size: int, **arguments: object) -> None:
    """Train for one epoch. `timer` measures only the training steps, and `arguments` are `TrainingArguments`."""
    with tempfile.TemporaryDirectory() as output_directory:
        training_arguments = create_training_arguments(
            output_dir=output_directory,
            num_train_epochs=1,
            per_device_train_batch_size=batch_size,
            remove_unused_columns=False,
            save_strategy="no",
            logging_strategy="no",
            logging_nan_inf_filter=False,  # the filter synchronizes with the device at every step
            **arguments,
        )
        trainer = create_trainer(training_arguments)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(EpochTimerCallback(timer))
        trainer.train()


def run_stock_epoch(
    model: nn.Module, dataset: TokenizedDataset, timer: Timer, batch_size: int, **arguments: object
) -> None:
    """Train `model` in place with the stock `Trainer`, on `dataset.rows` in order."""

    def collate_rows(indices: list[int]) -> dict[str, torch.Tensor]:
        row_indices = np.array(indices)
        return {**pad_batch(dataset.texts.take(row_indices)), "labels": torch.from_numpy(dataset.targets[row_indices])}

    create_trainer = partial(Trainer, model, data_collator=collate_rows, train_dataset=dataset.rows.tolist())
    run_epoch(create_trainer, timer, batch_size, train_sampling_strategy="sequential", **arguments)


def run_recipe_epoch(
    model: TextModel, recipe: Recipe, dataset: TokenizedDataset, timer: Timer, **arguments: object
) -> None:
    """Train a copy of `model` without its shortcut, which the recipe fits after the network."""
    config = type(model.config)(**model.config.to_dict() | {"shortcut_buckets": 0, "shortcut_features": 0})
    network = type(model)(config)
    network.load_state_dict(model.state_dict(), strict=False)
    create_trainer = partial(RecipeTrainer, network, recipe=recipe, train_dataset=dataset, validation=None)
    run_epoch(create_trainer, timer, recipe.batch_size, **arguments)
