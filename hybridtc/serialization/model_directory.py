"""Atomic saving and validated loading of model directories."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import PreTrainedTokenizerFast
from transformers.utils import logging as transformers_logging

from hybridtc.errors import ForeignModelError, HybridtcError, format_values, summarize_error
from hybridtc.models.base import TextModel
from hybridtc.models.config import validate_format_version
from hybridtc.models.registry import architecture
from hybridtc.serialization.model_card import render_model_card
from hybridtc.serialization.model_files import MODEL_CARD_FILE, MODEL_LAYOUT, find_model_directory
from hybridtc.utils.atomic_write import write_directory_atomically
from hybridtc.utils.checksums import compute_tokenizer_checksum

_silence_lock = threading.Lock()
_silence_count = 0
_silence_callbacks = ExitStack()


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Suppress the progress bars and warnings that transformers emits whenever it saves or loads weights.

    Both settings are process-wide, so the context is reference-counted: with concurrent threads, the first to enter
    saves them and the last to exit restores them.
    """
    global _silence_count
    with _silence_lock:
        if _silence_count == 0:
            library_logger = transformers_logging.get_logger()
            _silence_callbacks.callback(library_logger.setLevel, library_logger.level)
            library_logger.setLevel(transformers_logging.ERROR)
            previous_hook = transformers_logging.set_tqdm_hook(
                lambda create_bar, args, kwargs: create_bar(*args, **kwargs | {"disable": True})
            )
            _silence_callbacks.callback(transformers_logging.set_tqdm_hook, previous_hook)
        _silence_count += 1
    try:
        yield
    finally:
        with _silence_lock:
            _silence_count -= 1
            if _silence_count == 0:
                _silence_callbacks.close()


def save_model(
    model: TextModel, tokenizer: PreTrainedTokenizerFast, directory: str | os.PathLike, overwrite: bool = False
) -> None:
    """Write the config, weights, tokenizer and model card to `directory`, atomically.

    Raises:
        HybridtcError: If `directory` cannot be written, contains other files, or contains a model and `overwrite`
            is false.
    """
    model.config.tokenizer_checksum = compute_tokenizer_checksum(tokenizer.backend_tokenizer.to_str())
    with write_directory_atomically(Path(directory), MODEL_LAYOUT, overwrite) as staging, silence_transformers():
        try:
            model.save_pretrained(staging)
        except SafetensorError as error:  # safetensors raises this for a full disk
            raise OSError(summarize_error(error)) from error
        # A tokenizer keeps the padding and truncation of its last call, and would save them.
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.save_pretrained(staging)
        (staging / MODEL_CARD_FILE).write_text(render_model_card(model), encoding="utf-8")


def load_model(source: str | os.PathLike, **hub_options: Any) -> tuple[TextModel, PreTrainedTokenizerFast]:
    """Load a model directory or a Hub repository. `hub_options` are those of `find_model_directory`.

    Raises:
        HybridtcError: If `source` cannot be found or downloaded, is not a hybridtc model, or is corrupted.
    """
    return read_model(find_model_directory(source, **hub_options), source)


def read_model(directory: Path, source: str | os.PathLike) -> tuple[TextModel, PreTrainedTokenizerFast]:
    """Read a model and its tokenizer, without executing code or reading pickles. Errors name it as `source`."""
    try:
        model = _load_weights(_read_model_class(directory, source), directory)
        tokenizer = PreTrainedTokenizerFast.from_pretrained(directory)
    except HybridtcError:
        raise
    except Exception as error:  # tokenizers raises `Exception` itself
        raise HybridtcError(f"{source} is corrupted ({summarize_error(error)}): copy or download it again.") from error
    if len(tokenizer) > model.config.vocab_size:
        raise HybridtcError(
            f"The tokenizer in {source} has {len(tokenizer):,} tokens, but config.vocab_size is "
            f"{model.config.vocab_size:,}, so it belongs to another model: copy or download the model again."
        )
    return model, tokenizer


def _read_model_class(directory: Path, source: str | os.PathLike) -> type[TextModel]:
    """Return the architecture that `config.json` names, before parsing settings that a newer format may change."""
    config = json.loads((directory / "config.json").read_bytes())
    if not isinstance(config, dict) or "format_version" not in config:
        raise ForeignModelError(f"{source} is not a hybridtc model: specify a directory that `hybridtc train` wrote.")
    validate_format_version(config["format_version"])
    return architecture(config["model_type"], config.get("package"))


def _load_weights(model_class: type[TextModel], directory: Path) -> TextModel:
    with silence_transformers():
        model, loading_info = model_class.from_pretrained(
            directory, use_safetensors=True, output_loading_info=True, ignore_mismatched_sizes=True
        )
    if model.config.architectures == [type(model.base_model).__name__]:
        raise HybridtcError(
            f"{directory} holds a base model, which has no head: load it with AutoModel, or specify the classifier "
            "that it came from."
        )
    mismatched_keys = [key for key, *_ in loading_info["mismatched_keys"]]
    if invalid_keys := sorted([*loading_info["missing_keys"], *loading_info["unexpected_keys"], *mismatched_keys]):
        raise ValueError(f"its weights do not match its config at {format_values(invalid_keys, 3)}")
    return model
