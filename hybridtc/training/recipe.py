"""Training hyperparameters, and the heuristics that derive them from the dataset's statistics."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from huggingface_hub.dataclasses import strict

from hybridtc.factory import get_preset_settings, validate_setting_names
from hybridtc.models.registry import architecture
from hybridtc.tokenizer_factory import DEFAULT_VOCAB_SIZE
from hybridtc.utils.constraints import bounded, translate_type_errors, validate_bounds

_COUNT_RANGE = (1, 10_000_000)
_MAGNITUDE_RANGE = (0, 10_000)
_DEFAULT_CROP_LENGTH = 256
_STUDENT_EPOCH_FRACTION = 0.5  # soft targets are learnt in fewer passes
_STUDENT_SETTING_NAMES = ("batch_size", "adversarial", "shortcut_megabytes")
_MAX_MODEL_MEGABYTES = 56  # of the network and the shortcut, which leaves 4 for the rest


@strict
@dataclass
class Recipe:
    """Training hyperparameters. The defaults are plain Adam, which the `paper` preset starts from.

    Attributes:
        epochs: The number of passes over the training set.
        batch_size: The number of rows per step, summed over all devices.
        learning_rate: The peak learning rate.
        embedding_learning_rate: A separate learning rate for the embedding. It uses no momentum or weight decay,
            so that a step updates only the batch's tokens. None trains the embedding like any other weight.
        weight_decay: The decoupled weight decay.
        warmup: The fraction of the steps over which the learning rate rises to its peak.
        decay: Whether the learning rate then decays linearly to zero.
        max_grad_norm: The norm at which gradients are clipped. 0 disables clipping.
        adversarial: The norm of the adversarial perturbation. Each batch is also trained on with its token
            embeddings moved this far along their gradient, scaled by `sqrt(embedding_dim / 100)`. 0 disables it.
        adversarial_interval: Only one step in this many has the adversarial pass.
        crop: Train on a random span of this many tokens of each longer text. Prediction does not crop.
        repeat_rare: Whether to oversample the rows of rare labels.
        keep_best: Whether to keep an earlier epoch if its validation score is clearly better.
        validation_share: The fraction of the rows that is used for validation.
        folds: Above 1, the number of folds for cross-validation, which replaces `validation_share`. It needs `refit`.
        refit: Whether the final network learns from the validation rows too: in a few more epochs or, after
            cross-validation, in a new run on all rows.
        self_training: Whether to learn from unlabelled rows, if there are any.
        shortcut: Whether to fit the n-gram shortcut. It is omitted if it does not lower the validation loss.
        shortcut_megabytes: The maximum size of the shortcut in the saved model.
        calibrate: Whether to fit a temperature, and per-label thresholds for multi-label data.
        early_exit: Whether to fit a first stage that predicts the easy texts without the network. It is omitted
            unless the validation set shows that it keeps the model's quality.
        vocab_size: The maximum number of tokens in the vocabulary.
    """

    epochs: int = bounded(10, _COUNT_RANGE)
    batch_size: int = bounded(64, _COUNT_RANGE)
    learning_rate: float | int = bounded(1e-3, _MAGNITUDE_RANGE)
    embedding_learning_rate: float | int | None = bounded(None, _MAGNITUDE_RANGE)
    weight_decay: float | int = bounded(0.0, _MAGNITUDE_RANGE)
    warmup: float | int = bounded(0.0, (0, 0.9))
    decay: bool = False
    max_grad_norm: float | int = bounded(0.0, _MAGNITUDE_RANGE)
    adversarial: float | int = bounded(0.0, _MAGNITUDE_RANGE)
    adversarial_interval: int = bounded(1, _COUNT_RANGE)
    crop: int | None = bounded(None, _COUNT_RANGE)
    repeat_rare: bool = False
    keep_best: bool = True
    validation_share: float | int = bounded(0.1, (0, 0.9))
    folds: int = bounded(1, (1, 20))
    refit: bool = False
    self_training: bool = False
    shortcut: bool = False
    shortcut_megabytes: float | int = bounded(22.0, _MAGNITUDE_RANGE)
    calibrate: bool = False
    early_exit: bool = False
    vocab_size: int = bounded(DEFAULT_VOCAB_SIZE, _COUNT_RANGE)

    def __post_init__(self) -> None:
        validate_bounds(self)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in dataclasses.asdict(self).items())


_RECIPE_NAMES = {field.name for field in dataclasses.fields(Recipe)}


class DatasetStatistics(NamedTuple):
    """The properties of a dataset that the hyperparameters depend on."""

    lengths: np.ndarray  # [rows] token counts
    num_labels: int
    multi_label: bool
    vector_coverage: float  # the fraction of tokens that have a pretrained vector
    min_validation_rows: int = 0  # required by the target precision
    has_unlabelled_rows: bool = False
    network_megabytes: float = 0.0


def get_setting_names(model: str) -> set[str]:
    """Return the names of the recipe's and the config's settings, except `problem_type`, which the labels determine."""
    return {*_RECIPE_NAMES, *architecture(model).config_class.get_default_settings()} - {"problem_type"}


def split_settings(model: str, settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `settings` into those of the recipe and those of the config of the architecture `model`.

    Raises:
        HybridtcError: If a name is unknown, or a recipe setting has an invalid value.
    """
    validate_setting_names(settings, get_setting_names(model), model)
    recipe_settings = {name: value for name, value in settings.items() if name in _RECIPE_NAMES}
    config_settings = {name: value for name, value in settings.items() if name not in _RECIPE_NAMES}
    with translate_type_errors():
        Recipe(**recipe_settings)
    return recipe_settings, config_settings


def get_fixed_settings(model: str, preset: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the recipe settings that do not depend on the data: the preset's, updated with `overrides`."""
    settings = {name: value for name, value in get_preset_settings(model, preset).items() if name in _RECIPE_NAMES}
    return {**settings, **overrides}


def choose_recipe(model: str, preset: str, statistics: DatasetStatistics, fixed_settings: Mapping[str, Any]) -> Recipe:
    """Return a recipe with `fixed_settings`. The `default` preset derives the other settings from `statistics`."""
    effort = get_preset_settings(model, preset).get("effort", 1.0)
    derived_settings = _derive_hyperparameters(statistics, effort) if preset == "default" else {}
    if "validation_share" in fixed_settings:
        derived_settings["folds"] = 1
    if fixed_settings.get("folds", 1) > 1:
        derived_settings["refit"] = True
    return Recipe(**{**derived_settings, **fixed_settings})


def choose_student_recipe(
    model: str, preset: str, statistics: DatasetStatistics, fixed_settings: Mapping[str, Any], recipe: Recipe
) -> Recipe:
    """Return `recipe`, which is for the labelled rows, with the schedule for them and the pseudo-labelled rows."""
    student = choose_recipe(model, preset, statistics, fixed_settings)
    settings = {name: getattr(student, name) for name in _STUDENT_SETTING_NAMES}
    for name, value in (
        ("epochs", max(round(_STUDENT_EPOCH_FRACTION * student.epochs), 2)),
        ("adversarial_interval", 2),
    ):
        settings[name] = fixed_settings.get(name, value)
    return dataclasses.replace(recipe, **settings)


def _derive_hyperparameters(statistics: DatasetStatistics, effort: float) -> dict[str, Any]:
    """Return the `default` preset's settings. `effort` scales the epochs, and is below 1 for slow architectures."""
    row_count, mean_length = len(statistics.lengths), statistics.lengths.mean()
    tokens_per_epoch = max(int(statistics.lengths.clip(max=_DEFAULT_CROP_LENGTH).sum()), 1)
    is_large = row_count >= 20_000
    has_long_texts = mean_length > 200
    has_pretrained_vectors = statistics.vector_coverage > 0.5
    # Rows of a batch share the work for their common words, so larger steps are faster, and here as accurate.
    has_large_steps = is_large and tokens_per_epoch >= 1_000_000 and not (has_long_texts or statistics.multi_label)

    if row_count >= 300_000 or has_large_steps:
        batch_size = 128
    elif is_large:
        batch_size = 64
    elif row_count >= 500:
        batch_size = 32
    else:
        batch_size = 16
    if has_long_texts:
        batch_size = max(16, batch_size // 2)

    # A small dataset needs many epochs and a large one overfits in a few, so the budget is in steps and tokens.
    min_epochs = 3 if row_count < 300_000 else 2
    max_epochs = 12 if row_count > 2000 else 20
    epochs = min(2500 * batch_size / row_count, 3e6 / tokens_per_epoch, max_epochs)
    epochs = max(round(effort * max(epochs, min_epochs)), 2)

    # The perturbations of a text's tokens add up, so shorter texts use a larger norm.
    if effort < 1 and tokens_per_epoch >= 250_000:
        adversarial = 0.0  # it doubles the training time
    elif has_long_texts:
        adversarial = 0.2
    elif is_large or not has_pretrained_vectors:  # randomly initialized vectors have a much smaller norm
        adversarial = 0.3
    elif mean_length > 50:
        adversarial = 0.4
    else:
        adversarial = 0.8

    # With many steps, an adversarial pass in only some of them keeps most of the gain.
    if has_large_steps:
        adversarial_interval = 4
    else:
        adversarial_interval = 2 if tokens_per_epoch >= (1_000_000 if statistics.multi_label else 500_000) else 1

    # With many rows for each label, a lower learning rate prevents the pretrained vectors from being overwritten.
    if not has_pretrained_vectors or statistics.multi_label or row_count < 300 * statistics.num_labels:
        embedding_learning_rate = 4e-3
    elif is_large and not has_long_texts:
        embedding_learning_rate = 1.2e-3 if has_large_steps else 8e-4
    else:
        embedding_learning_rate = 1.6e-3

    rows_for_thresholds = 150 * statistics.num_labels if statistics.multi_label else 0
    sufficient_rows = max(2000, 0.05 * row_count, rows_for_thresholds)
    rows_for_precision = min(2 * statistics.min_validation_rows, 0.5 * row_count)
    validation_count = max(min(0.2 * row_count, sufficient_rows, 10_000), rows_for_precision)
    # The student's folds are cheap, and its final run on all labels gains more.
    min_validation_count = 200 if statistics.has_unlabelled_rows else 100
    return {
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": 3e-3 if statistics.multi_label or has_large_steps else 2e-3,
        "embedding_learning_rate": embedding_learning_rate,
        "weight_decay": 0.01,
        "warmup": 0.05,
        "decay": True,
        "max_grad_norm": 1.0,
        "adversarial": adversarial,
        "adversarial_interval": adversarial_interval,
        "crop": _DEFAULT_CROP_LENGTH,
        "repeat_rare": True,
        "validation_share": round(validation_count / row_count, 4),
        "folds": 4 if validation_count < min_validation_count else 1,
        "refit": validation_count >= 0.09 * row_count and tokens_per_epoch < 3_000_000,
        "self_training": True,
        "shortcut": True,
        "shortcut_megabytes": round(min(max(_MAX_MODEL_MEGABYTES - statistics.network_megabytes, 12), 22), 1),
        "calibrate": True,
        "early_exit": True,
    }
