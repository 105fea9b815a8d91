"""Construction of an untrained model from an architecture, a tokenizer and pretrained word vectors."""

from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedTokenizerFast

from hybridtc.constants import DEFAULT_VECTORS
from hybridtc.data.labels import LabelSet
from hybridtc.embeddings.loading import VectorSources, load_vectors
from hybridtc.embeddings.vectors import Vectors, rescale_vectors
from hybridtc.errors import HybridtcError
from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.registry import architecture
from hybridtc.text.vocabulary import get_token_role
from hybridtc.tokenizer_factory import list_tokens
from hybridtc.utils.checksums import compute_tokenizer_checksum
from hybridtc.utils.console import logger
from hybridtc.utils.constraints import translate_type_errors

PRESETS: dict[str, dict[str, Any]] = {"default": {"word_dropout": 0.1, "abstain_on_unknown": True}, "paper": {}}


def build_model(
    model: str,
    tokenizer: PreTrainedTokenizerFast,
    labels: Sequence[Any] | int = 2,
    vectors: VectorSources = DEFAULT_VECTORS,
    preset: str = "default",
    **settings: Any,
) -> TextModel:
    """Build an untrained model whose embedding is initialized from pretrained vectors.

    Args:
        model: The name of an architecture, such as `"sa-sgru"`.
        tokenizer: The tokenizer from `build_tokenizer`.
        labels: The labels in the order of their ids, or the number of labels.
        vectors: A GloVe name, a vector file, a static embedding or an encoder, a list of those, or `"none"`.
        preset: `"default"`, or `"paper"` for the architecture as published.
        **settings: Settings of the architecture's config, such as `hidden_size` or `problem_type`.

    Returns:
        An instance of the architecture's model class.

    Raises:
        HybridtcError: If `model`, `preset` or a setting is invalid, or `vectors` cannot be loaded.
    """
    model_class = architecture(model)
    default_settings = model_class.config_class.get_default_settings()
    validate_setting_names(settings, default_settings, model)
    word_vectors = load_vectors(vectors, settings.get("embedding_dim"))
    if word_vectors is not None:
        embedding_dim = settings.setdefault("embedding_dim", word_vectors.dim)
        if embedding_dim != word_vectors.dim:
            raise HybridtcError(
                f"vectors={word_vectors.name!r} has dimension {word_vectors.dim}, but embedding_dim is "
                f"{embedding_dim!r}: omit embedding_dim, or set vectors to none."
            )

    fields = {name: value for name, value in get_preset_settings(model, preset).items() if name in default_settings}
    fields |= settings
    fields |= {"num_labels": labels} if isinstance(labels, int) else LabelSet(list(labels)).get_config_fields()
    fields["tokenizer_checksum"] = compute_tokenizer_checksum(tokenizer.backend_tokenizer.to_str())
    config = create_config(
        model_class.config_class,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        unk_token_id=tokenizer.unk_token_id,
        **fields,
    )
    text_model = model_class(config)
    initialize_token_embeddings(text_model, list_tokens(tokenizer), word_vectors)
    return text_model


def get_preset_settings(model: str, preset: str) -> dict[str, Any]:
    """Return the config overrides and the training settings that `preset` defines for the architecture `model`."""
    if preset not in PRESETS:
        raise HybridtcError(f"There is no preset named {preset!r}: choose {' or '.join(PRESETS)}.")
    return PRESETS[preset] | architecture(model).config_class.presets.get(preset, {})


def get_changed_settings(config: TextModelConfig, preset: str) -> dict[str, Any]:
    """Return the settings of `config`, except `problem_type`, whose values differ from those of `preset`."""
    preset_settings = get_preset_settings(config.model_type, preset)
    return {
        name: getattr(config, name)
        for name, default in config.get_default_settings().items()
        if name != "problem_type" and getattr(config, name) != preset_settings.get(name, default)
    }


def validate_setting_names(settings: Mapping[str, Any], valid_names: Collection[str], model: str) -> None:
    """Raise `HybridtcError`, with the closest valid name, if a key of `settings` is not in `valid_names`."""
    for name in settings.keys() - valid_names:
        matches = get_close_matches(name, valid_names, n=1)
        fix = f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(sorted(valid_names))}."
        raise HybridtcError(f"{model} has no setting named {name!r}: {fix}")


def create_config(config_class: type[TextModelConfig], **settings: Any) -> TextModelConfig:
    """Create and validate a config. A list setting also accepts a tuple or one integer, as in `kernel_sizes=3`."""
    default_settings = config_class.get_default_settings()
    for name, value in settings.items():
        if isinstance(value, tuple):
            settings[name] = list(value)
        elif type(value) is int and isinstance(default_settings.get(name), list):
            settings[name] = [value]
    with translate_type_errors():
        config = config_class(**settings)
    config.check_settings()
    return config


@torch.no_grad()
def initialize_token_embeddings(model: TextModel, tokens: Sequence[str], vectors: Vectors | None) -> None:
    """Set the roles and the pretrained embeddings of the last `len(tokens)` token ids of `model`, in place.

    A token that has no pretrained vector keeps its current embedding.
    """
    first_id = model.config.vocab_size - len(tokens)
    model.token_roles[first_id:] = torch.tensor([get_token_role(token) for token in tokens], dtype=torch.int8)
    if vectors is None:
        return
    has_vector, matrix = vectors.embed_tokens(tokens)
    model.embedding.weight[first_id + np.flatnonzero(has_vector)] = torch.from_numpy(rescale_vectors(matrix))
    logger.info(
        "%s has vectors for %s of the vocabulary's %s tokens.",
        vectors.name,
        f"{has_vector.sum():,}",
        f"{len(tokens):,}",
    )
