"""Training restores the process-wide state that it modifies."""

import logging
import os
import random
import warnings

import numpy as np
import pytest
import torch
from synthetic_data import SMALL_SETTINGS
from transformers.utils import logging as transformers_logging

from hybridtc import HybridtcError, run_training
from hybridtc.training import command, loop

NEW_MODEL_OPTIONS = {"vectors": "none", "settings": {**SMALL_SETTINGS, "epochs": 1}}


def get_global_state():
    _, numpy_keys, *numpy_position = np.random.get_state()
    return {
        "python_random": random.getstate(),
        "numpy_random": (numpy_keys.tolist(), numpy_position),
        "torch_random": torch.get_rng_state().tolist(),
        "environment": dict(os.environ),
        "cudnn": (torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic),
        "deterministic_algorithms": torch.get_deterministic_debug_mode(),
        "thread_count": torch.get_num_threads(),
        "transformers_verbosity": transformers_logging.get_verbosity(),
        "logger_level": logging.getLogger("hybridtc").level,
        "warning_filters": list(warnings.filters),
    }


@pytest.fixture(autouse=True)
def non_default_settings(monkeypatch, caplog):
    """Set values that differ from the defaults, so that a reset does not pass for a restore."""
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "0")
    caplog.set_level(logging.INFO, "hybridtc")
    caplog.set_level(logging.CRITICAL, "transformers")


@pytest.mark.parametrize("training_arguments", [{}, {"full_determinism": True, "log_level": "info"}])
def test_training_restores_global_state(training_arguments, data, tmp_path):
    expected = get_global_state()
    run_training(data, tmp_path / "model", training_arguments=training_arguments, **NEW_MODEL_OPTIONS)
    assert get_global_state() == expected


@pytest.mark.parametrize("parameter", ["start_from", "distill_from"])
def test_training_from_saved_model_restores_global_state(parameter, saved_model, data, tmp_path):
    expected = get_global_state()
    run_training(data, tmp_path / "model", vectors="none", settings={"epochs": 1}, **{parameter: saved_model})
    assert get_global_state() == expected


def test_diverged_training_restores_global_state(data, tmp_path):
    expected = get_global_state()
    training_arguments = {"full_determinism": True, "learning_rate": 1e4, "weight_decay": 1e4, "num_train_epochs": 5}
    with pytest.raises(HybridtcError, match="diverged"):
        run_training(data, tmp_path / "model", training_arguments=training_arguments, **NEW_MODEL_OPTIONS)
    assert get_global_state() == expected


def test_rank_check_restores_torch_compile_environment():
    expected = dict(os.environ)
    assert loop.is_main_rank({"torch_compile_backend": "eager", "torch_compile_mode": "default"})
    assert dict(os.environ) == expected


def test_non_main_rank_is_silent_and_restores_logger_level(data, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(command, "is_main_rank", lambda _: False)
    assert run_training(data, tmp_path / "model", **NEW_MODEL_OPTIONS) is None
    assert not caplog.records
    assert logging.getLogger("hybridtc").level == logging.INFO
