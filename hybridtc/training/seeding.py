"""Make a training run reproducible without changing the caller's random state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from transformers import set_seed

from hybridtc.serialization.model_directory import silence_transformers
from hybridtc.training.global_state import preserve_global_settings


@contextmanager
def fork_random_state(seed: int) -> Iterator[None]:
    """Seed the global generators and silence transformers. Restore both, and the global settings, on exit."""
    with (
        preserve_global_settings(),
        silence_transformers(),  # this also restores the verbosity, which `Trainer` sets
        torch.random.fork_rng(devices=range(torch.cuda.device_count())),
    ):
        python_state, numpy_state = random.getstate(), np.random.get_state()
        try:
            torch.backends.cudnn.deterministic = True  # otherwise cuDNN sums gradients in an arbitrary order
            set_seed(seed)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
