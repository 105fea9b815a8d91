"""The data loader and the error handling of `RecipeTrainer`."""

import pytest
import torch
from synthetic_data import make_topic_data

from hybridtc import HybridtcError
from hybridtc.data.corpus import Corpus
from hybridtc.training.loop import create_training_arguments
from hybridtc.training.options import TrainingOptions
from hybridtc.training.pipeline import train_network
from hybridtc.training.preparation import prepare_training
from hybridtc.training.trainer import RecipeTrainer


@pytest.fixture(scope="module")
def plan():
    options = TrainingOptions("scnn", "none", settings={"epochs": 1, "embedding_dim": 8, "folds": 1})
    return prepare_training(Corpus.from_arrays(*make_topic_data(60)), options)


def raise_runtime_error(*_, **__):
    raise RuntimeError("mock failure")


@pytest.mark.parametrize(
    ("overrides", "expected_sizes"),
    [
        ({}, [25, 25, 10]),
        ({"gradient_accumulation_steps": 2}, [25, 25, 10]),
        ({"dataloader_drop_last": True}, [25, 25]),
    ],
)
def test_data_loader_follows_training_arguments(overrides, expected_sizes, plan, tmp_path):
    arguments = create_training_arguments(output_dir=str(tmp_path), per_device_train_batch_size=25, **overrides)
    trainer = RecipeTrainer(plan.initial_state.model, arguments, plan.recipe, plan.dataset, None)
    assert [len(batch["labels"]) for batch in trainer.get_train_dataloader()] == expected_sizes


def test_checkpoint_write_failure_raises_hybridtc_error(plan, monkeypatch):
    monkeypatch.setattr(torch, "save", raise_runtime_error)
    with pytest.raises(HybridtcError, match=r"checkpoint cannot be written .*mock failure"):
        train_network(plan)


@pytest.mark.parametrize("method_name", ["training_step", "log", "evaluate"])
def test_failure_outside_checkpointing_propagates_unchanged(method_name, plan, monkeypatch):
    monkeypatch.setattr(RecipeTrainer, method_name, raise_runtime_error)
    with pytest.raises(RuntimeError, match="mock failure"):
        train_network(plan)
