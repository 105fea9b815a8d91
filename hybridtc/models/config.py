"""The base config class, with the settings that all architectures share."""

import dataclasses
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

from hybridtc.constants import FORMAT_VERSION, MAX_LABELS, MAX_TOKENS, MAX_VOCABULARY
from hybridtc.data.problem_type import ProblemType
from hybridtc.errors import HybridtcError, format_values
from hybridtc.inference.plan import PLAN_FILE, Plan, get_plan_context
from hybridtc.models.packages import get_package
from hybridtc.utils.constraints import FRACTION_BOUNDS, bounded, validate_bounds, validate_range

_SHIM_MODULE = "modeling_hybridtc"
_SHIM_TEMPLATE = """import hybridtc

Model = hybridtc.architecture({!a}, package={!a})
Config = Model.config_class
"""
# The fields of the base config that a user may set. The others are derived from the data or the training run.
_USER_SETTINGS = {"embedding_dim", "dropout", "word_dropout", "max_length", "abstain_on_unknown", "problem_type"}


def validate_format_version(version: int) -> None:
    """Raise `HybridtcError` if a saved model's `format_version` is newer than this release supports."""
    if version > FORMAT_VERSION:
        raise HybridtcError(
            f"The model has format_version={version}, but this release supports at most {FORMAT_VERSION}: "
            "upgrade hybridtc."
        )


@strict
class TextModelConfig(PreTrainedConfig):
    """Base class of every config. A subclass adds `model_type` and annotated settings with defaults.

    Attributes:
        vocab_size: Number of rows in the embedding matrix.
        embedding_dim: Dimension of the token embeddings.
        dropout: Dropout probability for the input of the classification head.
        word_dropout: Probability of dropping each token in training.
        max_length: Number of tokens to which a text is truncated. None disables truncation.
        pad_token_id: Id of the padding token, which is masked if the input has no `attention_mask`.
        unk_token_id: Id of the unknown token, which is always masked.
        abstain_on_unknown: Whether a text with no known word gets uniform probabilities, no labels in a
            multi-label model, or `target_mean` in a regression model that has one.
        shortcut_buckets: Size of the n-gram shortcut's hash table, a power of two. 0 disables the shortcut.
        shortcut_features: Number of unigrams and bigrams that have weights in the shortcut.
        first_stage_dim: Number of pooled features in the early exit's first stage, or 0 if there is none.
        calibration: The temperature and thresholds fitted on the validation set, the early exit's included. It is
            reset to None when the weights change.
        label_values: The original label values, if they were not strings.
        target_mean: With `target_std`, the scale of a regression model's labels. Its layers predict standardized
            values, and `forward` restores this scale.
        text_columns: The text columns of the training data, which are joined with a newline.
        label_columns: The label columns of the training data, or the 0/1 indicator column of each label.
        read_rules: The options with which the training file was parsed: `header`, `label_separators` and
            `exact_labels`.
        seen_rows: Number of training texts whose fingerprints the model stores.
        recipe: The hyperparameters of the training run.
        package: The distribution package that provides the architecture.
        tokenizer_checksum: Checksum of the vocabulary that indexes the embedding matrix.
        weight_checksums: Checksum of each tensor, by name. It is set only in a saved `config.json`.
        format_version: Version of the saved model format.
    """

    vocab_size: int = bounded(30_000, (1, MAX_VOCABULARY))
    embedding_dim: int = bounded(100)
    dropout: float | int = bounded(0.0, FRACTION_BOUNDS)
    word_dropout: float | int = bounded(0.0, FRACTION_BOUNDS)
    max_length: int | None = bounded(None, (1, MAX_TOKENS))
    pad_token_id: int | None = 0
    unk_token_id: int | None = None
    abstain_on_unknown: bool = False
    shortcut_buckets: int = bounded(0, (0, 2**26))
    shortcut_features: int = 0
    first_stage_dim: int = bounded(0, (0, 1024))
    calibration: dict | None = None
    label_values: list | None = None
    target_mean: float | None = None
    target_std: float | None = None
    text_columns: list[str] | None = None
    label_columns: list[str] | None = None
    read_rules: dict | None = None
    seen_rows: int = 0
    recipe: dict | None = None
    package: str | None = None
    tokenizer_checksum: str | None = None
    weight_checksums: dict | None = None
    format_version: int = FORMAT_VERSION

    # An architecture's overrides of training and config settings, by preset name.
    presets: ClassVar[dict[str, dict[str, Any]]] = {}

    def __post_init__(self, **kwargs: Any) -> None:
        self.id2label: Any
        if self.id2label is not None and kwargs.get("num_labels") not in (None, len(self.id2label)):
            self.id2label = None  # `from_pretrained(num_labels=...)` replaces the saved labels
        num_labels = kwargs.get("num_labels") or (len(self.id2label) if self.id2label else 1)
        if not 1 <= num_labels <= MAX_LABELS:
            raise HybridtcError(f"num_labels must be from 1 to {MAX_LABELS:,}, got {num_labels:,}.")
        if num_labels > 1:
            self.target_mean = self.target_std = None
        if self.format_version == 1:  # version 2 only adds optional fields
            self.format_version = 2
        super().__post_init__(**kwargs)

    @classmethod
    def get_default_settings(cls) -> dict[str, Any]:
        """Return the default value of each setting that a user may set, by name."""
        excluded_names = {field.name for field in dataclasses.fields(TextModelConfig)} - _USER_SETTINGS
        default_config = cls()
        names = (field.name for field in dataclasses.fields(cls))
        return {name: getattr(default_config, name) for name in names if name not in excluded_names}

    @property
    def multi_label(self) -> bool:
        return ProblemType.from_config(self) is ProblemType.MULTI_LABEL

    @property
    def regression(self) -> bool:
        return ProblemType.from_config(self) is ProblemType.REGRESSION

    def check_settings(self) -> None:  # `strict` would call a method named `validate_*` on every new config
        """Raise `HybridtcError` if a setting is invalid. A model calls this before it allocates any tensor."""
        validate_format_version(self.format_version)
        validate_bounds(self)
        validate_range("shortcut_features", self.shortcut_features, 0, self.shortcut_buckets)
        if self.shortcut_buckets & (self.shortcut_buckets - 1):
            raise HybridtcError(f"shortcut_buckets must be a power of two, got {self.shortcut_buckets}.")
        if sorted(self.id2label) != list(range(self.num_labels)):
            raise HybridtcError(
                f"id2label must have the ids 0 to {self.num_labels - 1}, got {format_values(sorted(self.id2label))}."
            )

    @contextmanager
    def attach_for_saving(self, weight_checksums: dict[str, str], plan: Plan | None) -> Iterator[None]:
        """Hold what describes the model's present weights, for the `save_pretrained` call that the model's makes."""
        self.weight_checksums, self.__dict__["_plan"] = weight_checksums, plan
        try:
            yield
        finally:
            self.weight_checksums = None
            self.__dict__.pop("_plan", None)

    def save_pretrained(self, save_directory: str | os.PathLike, push_to_hub: bool = False, **kwargs: Any) -> None:
        """Save the config, any attached plan, and a shim that gives `trust_remote_code` the installed class."""
        self.package = get_package(type(self))
        self.auto_map = {
            "AutoConfig": f"{_SHIM_MODULE}.Config",
            "AutoModelForSequenceClassification": f"{_SHIM_MODULE}.Model",
        }
        Path(save_directory).mkdir(parents=True, exist_ok=True)
        shim_source = _SHIM_TEMPLATE.format(self.model_type, self.package)
        Path(save_directory, f"{_SHIM_MODULE}.py").write_text(shim_source, encoding="utf-8")
        plan, plan_path = self.__dict__.pop("_plan", None), Path(save_directory, PLAN_FILE)
        super().save_pretrained(save_directory, push_to_hub, **kwargs)
        if plan is None:
            plan_path.unlink(missing_ok=True)
        else:
            context = get_plan_context(json.loads(Path(save_directory, "config.json").read_bytes()))
            plan_path.write_text(plan.to_json(context), encoding="utf-8")

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing. The inherited method makes transformers copy the package's source into every saved model."""
