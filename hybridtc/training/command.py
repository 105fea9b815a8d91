"""Read a data source, train, save the model and optionally upload it."""

import dataclasses
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerFast

from hybridtc.constants import AUTO, DEFAULT_MODEL
from hybridtc.data.corpus import Corpus
from hybridtc.data.read_options import ReadOptions, Task
from hybridtc.data.readers.directories import VALIDATION_SPLITS
from hybridtc.errors import HybridtcError
from hybridtc.inference.thresholding import Calibration
from hybridtc.models.base import TextModel
from hybridtc.serialization import model_directory
from hybridtc.serialization.hub_upload import HubTarget
from hybridtc.serialization.model_files import MODEL_LAYOUT
from hybridtc.training.checkpoints import get_checkpoint_root, lock_output
from hybridtc.training.distillation import distill_model
from hybridtc.training.global_state import silence_logger
from hybridtc.training.loop import is_main_rank
from hybridtc.training.options import TrainingOptions
from hybridtc.training.pipeline import train_model
from hybridtc.training.teacher import Teacher
from hybridtc.utils.atomic_write import validate_output_directory
from hybridtc.utils.console import logger
from hybridtc.utils.settings import parse_settings


def run_training(
    data: str | os.PathLike,
    output_directory: str | os.PathLike,
    *,
    model: str | None = None,
    vectors: str | os.PathLike | Sequence[str | os.PathLike] | None = None,
    teacher: str | os.PathLike = AUTO,
    unlabeled: str | os.PathLike | None = None,
    preset: str = "default",
    precision: float | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | Sequence[str] = (),
    training_arguments: Mapping[str, Any] | None = None,
    eval_data: str | os.PathLike | None = None,
    read_options: ReadOptions | None = None,
    start_from: str | os.PathLike | None = None,
    distill_from: str | os.PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    hub_target: HubTarget | None = None,
) -> TextModel | None:
    """Train and save a model like `hybridtc train`, in one process or on every rank of `accelerate launch`.

    Args:
        data: A file, a directory or a Hub dataset.
        output_directory: The directory in which to save the model.
        model: An architecture. The default is that of `start_from`, or else `"sa-sgru"`.
        vectors: As for `TextClassifier`. None selects the default.
        teacher: As for `TextClassifier`.
        unlabeled: A source of unlabelled texts, in addition to the rows of `data` that have no label.
        preset: `"default"` or `"paper"`.
        precision: The target precision of the rows that the model does not abstain on. The default is that of
            `start_from`, and 0 disables it.
        seed: The random seed. The same seed gives the same model.
        settings: Settings of the recipe or the architecture, as a mapping or as `KEY=VALUE` strings.
        training_arguments: Fields of `TrainingArguments`, which override the recipe.
        eval_data: The validation set. By default it is split from `data`.
        read_options: The columns, the format and the `task` of `data`. By default they are inferred.
        start_from: A saved model to train further.
        distill_from: A text classifier or regressor to use as the teacher. Labels are then optional.
        resume: Whether to continue from the checkpoints of an interrupted run.
        overwrite: Whether to replace an existing model in `output_directory`.
        hub_target: The Hub repository to upload the model to.

    Returns:
        The model on the main rank, and None on the others.

    Raises:
        HybridtcError: If the data or the options are invalid, or if `output_directory` or `hub_target` cannot be
            written to. These are checked before training where possible.
    """
    if distill_from is not None and (eval_data, start_from, unlabeled) != (None, None, None):
        raise HybridtcError("distill_from cannot be combined with eval_data, start_from or unlabeled: omit them.")
    read_options = read_options or ReadOptions()
    model_and_tokenizer = None
    if start_from is not None:
        model_and_tokenizer = model_directory.load_model(start_from)
        config = model_and_tokenizer[0].config
        if model not in (None, config.model_type):
            cause = f"The architecture of {start_from} is {config.model_type!r}, not {model!r}"
            raise HybridtcError(cause, "omit model", "omit --model")
        read_options = read_options.with_config(config)
        if precision is None and not read_options.regression:
            precision = Calibration.from_dict(config.calibration).requested_precision
    options = TrainingOptions(
        model=model or DEFAULT_MODEL,
        vectors=vectors or AUTO,
        preset=preset,
        precision=precision or None,
        seed=seed,
        settings=settings if isinstance(settings, Mapping) else parse_settings(settings),
        start_from=model_and_tokenizer,
        arguments=training_arguments or {},
        teacher=teacher,
    )

    output_directory = Path(output_directory)
    is_main = is_main_rank(options.arguments)
    with nullcontext() if is_main else silence_logger():
        validate_output_directory(output_directory, MODEL_LAYOUT, overwrite)
        if hub_target is not None:
            hub_target.validate()
        with lock_output(output_directory) if is_main else nullcontext():
            options.checkpoint_root = get_checkpoint_root(output_directory, resume)
            try:
                trained_model, tokenizer = _read_and_train(
                    data, eval_data, unlabeled, distill_from, read_options, options
                )
            except KeyboardInterrupt:
                logger.warning("Training was interrupted. To continue, run the same command with --resume.")
                raise
            if not is_main:
                return None
            model_directory.save_model(trained_model, tokenizer, output_directory, overwrite)
            shutil.rmtree(options.checkpoint_root, ignore_errors=True)
    if hub_target is not None:
        logger.info("Published at %s", hub_target.push(output_directory))
    return trained_model


def _read_and_train(
    data: str | os.PathLike,
    eval_data: str | os.PathLike | None,
    unlabeled: str | os.PathLike | None,
    distill_from: str | os.PathLike | None,
    read_options: ReadOptions,
    options: TrainingOptions,
) -> tuple[TextModel, PreTrainedTokenizerFast]:
    if distill_from is not None:
        teacher = Teacher(os.fspath(distill_from))
        task: Task = "regression" if teacher.labels.regression else "classification"
        read_options = dataclasses.replace(read_options, task=task, needs_labels=False)
        return distill_model(teacher, Corpus.read(os.fspath(data), read_options), options)
    corpus = Corpus.read(os.fspath(data), read_options)
    if unlabeled is not None:
        corpus = corpus.read_unlabelled_texts(os.fspath(unlabeled), read_options)
    if eval_data is None:
        return train_model(corpus, options)
    validation = corpus.read_evaluation_set(os.fspath(eval_data), VALIDATION_SPLITS, read_options)
    return train_model(corpus, options, validation)
