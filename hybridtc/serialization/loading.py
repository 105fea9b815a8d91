"""Loading a model for prediction. Torch is imported only for a GPU, or for a model that has no usable plan."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hybridtc.constants import MAX_TABLE_BYTES
from hybridtc.errors import HybridtcError, summarize_error
from hybridtc.inference.plan import PLAN_FILE
from hybridtc.inference.predictor import Predictor
from hybridtc.inference.saved_model import SavedPredictor
from hybridtc.serialization.model_files import find_model_directory
from hybridtc.utils.console import logger
from hybridtc.utils.hub import get_public_name

if TYPE_CHECKING:
    from hybridtc.models.predictor import ModelPredictor


def load_predictor(
    source: str | os.PathLike, device: str = "cpu", table_bytes: int = MAX_TABLE_BYTES, **hub_options: Any
) -> Predictor:
    """Load a model directory or a Hub repository.

    `table_bytes` is that of `Engine`, and `hub_options` are those of `find_model_directory`.

    Raises:
        HybridtcError: If `source` is not a complete and intact hybridtc model, or `device` is unavailable.
    """
    predictor = _read_predictor(find_model_directory(source, **hub_options), os.fspath(source), device, table_bytes)
    predictor.name = get_public_name(os.fspath(source))
    return predictor


def _read_predictor(directory: Path, source: str, device: str, table_bytes: int) -> Predictor:
    plan_error = None
    if device == "cpu" and (directory / PLAN_FILE).is_file():
        try:
            return SavedPredictor.from_directory(directory, table_bytes)
        except Exception as error:  # whatever the fault, `load_model` either names it or does without the plan
            plan_error = error
    predictor = _load_model_predictor(directory, device, source)
    if plan_error is not None:
        logger.warning(
            "%s in %s cannot be used (%s), so the model loads more slowly, through torch. "
            "To write a new plan, load it with TextClassifier.from_pretrained and call save_pretrained.",
            *(PLAN_FILE, source, summarize_error(plan_error)),
        )
    return predictor


def convert_to_torch(predictor: SavedPredictor) -> ModelPredictor:
    """Return the same model in torch, from the files that `predictor` holds in memory."""
    with tempfile.TemporaryDirectory() as directory:
        predictor.write_files(Path(directory))
        return _load_model_predictor(Path(directory), "cpu", "The model")


def _load_model_predictor(directory: Path, device: str, name: str) -> ModelPredictor:
    from hybridtc.models.predictor import ModelPredictor, get_default_device
    from hybridtc.serialization.model_directory import read_model

    if device not in ("cpu", get_default_device()):
        raise HybridtcError(f"The device {device!r} is not available, as torch finds no CUDA GPU: use cpu.")
    model, tokenizer = read_model(directory, name)
    return ModelPredictor(model.to(device), tokenizer)
