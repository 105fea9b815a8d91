"""The options of a training run."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerFast

from hybridtc.constants import AUTO, DEFAULT_MODEL, DEFAULT_VECTORS
from hybridtc.embeddings.loading import VectorSources, list_sources
from hybridtc.errors import HybridtcError
from hybridtc.factory import create_config
from hybridtc.models.base import TextModel
from hybridtc.models.registry import architecture
from hybridtc.training.calibration import validate_precision
from hybridtc.training.recipe import get_fixed_settings, split_settings

_MAX_SEED = 2**31 - 1
_RECIPE_ARGUMENT_NAMES = ("learning_rate", "weight_decay", "max_grad_norm")  # in `Recipe` and `TrainingArguments`


@dataclass
class TrainingOptions:
    """Training options. They are validated on construction, so that an error precedes reading the data.

    Attributes:
        vectors: `AUTO` selects those of `start_from`, or else the preset's.
        teacher: The sentence encoder that labels unlabelled rows: a Hub id, a directory, `AUTO` or `"none"`.
        settings: Overrides of the recipe and of the model's config.
        start_from: A model to train further, with its tokenizer. Its architecture replaces `model`.
        checkpoint_root: Where checkpoints persist if the run is interrupted. None uses a temporary directory.
        arguments: `TrainingArguments` fields, which take precedence over the recipe.
        user_settings: `settings`, and the `arguments` that have an equivalent in the recipe.
        config_settings: The `user_settings` that belong to the model's config.
        recipe_settings: The preset's recipe settings, overridden by `user_settings`.
    """

    model: str = DEFAULT_MODEL
    vectors: VectorSources = AUTO
    preset: str = "default"
    precision: float | None = None
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    start_from: tuple[TextModel, PreTrainedTokenizerFast] | None = None
    checkpoint_root: Path | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    teacher: Any = AUTO

    def __post_init__(self) -> None:
        if self.start_from is not None:
            self.model = self.start_from[0].config.model_type
        if list_sources(self.vectors) == [AUTO]:
            self.vectors = DEFAULT_VECTORS if self.preset == "paper" and self.start_from is None else AUTO
        if not isinstance(self.teacher, str | os.PathLike | None):
            raise HybridtcError(f"teacher must be a Hub id, a directory, 'auto' or 'none', got {self.teacher!r:.60}.")
        teacher = os.fspath(self.teacher or "none")
        self.teacher = teacher.lower() if teacher.lower() in (AUTO, "none") else teacher
        validate_precision(self.precision)
        if not 0 <= self.seed <= _MAX_SEED:
            raise HybridtcError(f"seed must be from 0 to {_MAX_SEED}, got {self.seed}.")
        self.user_settings = {
            name: value.item() if isinstance(value, np.generic) else value for name, value in self.settings.items()
        }
        # The recipe is saved with the model, so it must reflect the `arguments` that override it.
        self.user_settings |= {name: value for name, value in self.arguments.items() if name in _RECIPE_ARGUMENT_NAMES}
        if "num_train_epochs" in self.arguments:
            self.user_settings["epochs"] = math.ceil(self.arguments["num_train_epochs"])
        recipe_overrides, self.config_settings = split_settings(self.model, self.user_settings)
        self.recipe_settings = get_fixed_settings(self.model, self.preset, recipe_overrides)
        create_config(architecture(self.model).config_class, **self.config_settings)  # validates the values

    @property
    def has_default_vectors(self) -> bool:
        """Whether the vectors are the default ones. Otherwise the user may be offline, and nothing else is fetched."""
        if self.start_from is not None and not (self.start_from[0].config.recipe or {}).get("default_vectors"):
            return False
        return self.vectors == AUTO
