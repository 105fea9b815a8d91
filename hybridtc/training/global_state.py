"""Restore the process-wide settings that training modifies."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hybridtc.utils.console import logger

# `Trainer` keeps its device state and its random generators in globals, so only one thread trains at a time.
TRAINING_LOCK = threading.RLock()

# Only the variables that transformers sets are restored, since other threads may modify the rest.
_ENVIRONMENT_VARIABLES = (
    # torch_compile=True
    "ACCELERATE_DYNAMO_BACKEND",
    "ACCELERATE_DYNAMO_MODE",
    # full_determinism=True
    "ASCEND_LAUNCH_BLOCKING",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_LAUNCH_BLOCKING",
    "FLASH_ATTENTION_DETERMINISTIC",
    "HCCL_DETERMINISTIC",
)


@contextmanager
def preserve_global_settings() -> Iterator[None]:
    """Hold `TRAINING_LOCK`, and on exit restore the settings that `TrainingArguments` and `Trainer` modify.

    The TF32 mode is not restored: transformers sets it once per process, so a later `tf32=True` would be ignored.
    """
    cudnn = torch.backends.cudnn
    with TRAINING_LOCK:
        environment = {name: os.environ[name] for name in _ENVIRONMENT_VARIABLES if name in os.environ}
        cudnn_flags = cudnn.benchmark, cudnn.deterministic
        debug_mode = torch.get_deterministic_debug_mode()  # encodes `torch.use_deterministic_algorithms`
        try:
            yield
        finally:
            for name in _ENVIRONMENT_VARIABLES:
                if name not in environment:
                    os.environ.pop(name, None)
            os.environ.update(environment)
            cudnn.benchmark, cudnn.deterministic = cudnn_flags
            if torch.get_deterministic_debug_mode() != debug_mode:  # the setter imports the compiler, which is slow
                torch.use_deterministic_algorithms(debug_mode > 0, warn_only=debug_mode == 1)


@contextmanager
def silence_logger() -> Iterator[None]:
    """Limit the `hybridtc` logger to errors, and restore its level on exit."""
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
