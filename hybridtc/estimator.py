"""What the scikit-learn estimators share: training, evaluation, saving and loading."""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from hybridtc.constants import AUTO
from hybridtc.data.cell_parsing import drop_unlabelled_rows
from hybridtc.data.labelled_rows import LabelledRows
from hybridtc.data.labels import LabelSet
from hybridtc.data.readers.in_memory import read_texts, read_training_labels
from hybridtc.embeddings.sources import get_warm_start_vectors
from hybridtc.errors import HybridtcError
from hybridtc.evaluation.explanation import Explanation, explain_prediction
from hybridtc.evaluation.runner import run_evaluation
from hybridtc.inference.predictor import Predictor
from hybridtc.inference.saved_model import SavedPredictor
from hybridtc.serialization.loading import convert_to_torch, load_predictor
from hybridtc.training.baseline import load_baseline

# Modules that import torch or transformers are imported in the methods that use them, since prediction does not.
if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

    from hybridtc.models.base import TextModel
    from hybridtc.training.options import TrainingOptions


class TextEstimator(BaseEstimator, ABC):
    """Base class of `TextClassifier` and `TextRegressor`, whose constructors set these parameters."""

    model: str
    vectors: str | os.PathLike | Sequence[str | os.PathLike] | None
    preset: str
    epochs: int | None
    seed: int
    settings: dict[str, Any] | None
    warm_start: bool
    teacher: str | os.PathLike | None
    _regression: ClassVar[bool]

    @cached_property
    def model_(self) -> TextModel:
        return self._load_torch_attributes()["model_"]

    @cached_property
    def tokenizer_(self) -> PreTrainedTokenizerFast:
        return self._load_torch_attributes()["tokenizer_"]

    def fit(self, X: Any, y: Any, validation: tuple[Any, Any] | None = None, sample_weight: Any = None) -> Self:
        """Train the model.

        Args:
            X: The training texts, of length `num_texts`.
            y: Their labels, of length `num_texts`, or an indicator matrix of shape `[num_texts, num_classes]`.
                A label of None marks an unlabelled row, which the model also learns from.
            validation: A validation set `(X, y)`, which is never trained on. If None, it is split from `X`.
            sample_weight: Non-negative weights of the rows in the training loss, of shape `[num_texts]`. Only their
                ratios matter, and 0 drops a row. Validation and calibration are not weighted.

        Returns:
            The fitted estimator.

        Raises:
            HybridtcError: If a parameter is invalid, or if `X` and `y` differ in length.
        """
        from hybridtc.data.corpus import Corpus
        from hybridtc.training.pipeline import train_model

        start_from, text_columns = None, None
        if self.warm_start and hasattr(self, "model_"):
            start_from = (self.model_, self.tokenizer_)
            text_columns = self.model_.config.text_columns
        options = self._build_training_options(start_from)
        corpus = Corpus.from_arrays(X, y, sample_weight, text_columns, self._regression)
        validation_corpus = (
            None if validation is None else Corpus.from_arrays(*validation, None, corpus.text_columns, self._regression)
        )
        return self._set_model(*train_model(corpus, options, validation_corpus))

    def distill(self, teacher: str | os.PathLike, X: Any, y: Any = None) -> Self:
        """Train the model on the soft predictions of any Hugging Face text classifier, or regressor.

        The agreement with the teacher and the speed-up are stored in `model_.config.recipe["distillation"]`.

        Args:
            teacher: The teacher's directory or Hub id.
            X: The training texts, of length `num_texts`.
            y: Optional labels, of length `num_texts`, with None for each unlabelled row.

        Returns:
            The fitted estimator, which has the teacher's labels.

        Raises:
            HybridtcError: If the teacher cannot be loaded, or if `y` has a label that the teacher lacks.
        """
        from hybridtc.data.corpus import Corpus
        from hybridtc.training.distillation import distill_model
        from hybridtc.training.teacher import Teacher

        options, teacher_model = self._build_training_options(), Teacher(os.fspath(teacher))
        self._validate_task(teacher_model.labels, "The teacher")
        texts, text_columns = read_texts(X, None)
        labels = [None] * len(texts) if y is None else read_training_labels(y, self._regression)[0]
        drop_unlabelled_rows(texts, labels)  # called only to validate that the lengths match
        model, tokenizer = distill_model(teacher_model, Corpus(texts, labels, text_columns), options)
        return self._set_model(model, tokenizer)

    def evaluate(self, X: Any, y: Any, report: str | os.PathLike | None = None, baseline: Any = None) -> dict[str, Any]:
        """Compute the metrics on a test set.

        Args:
            X: The test texts, of length `num_texts`.
            y: Their labels. Rows with a missing label are dropped.
            report: A path to write an HTML report to.
            baseline: A model to compare with: a fitted estimator, or the directory or Hub id of any text classifier.

        Returns:
            The metrics, with the fields of `hybridtc evaluate --json`.

        Raises:
            HybridtcError: If `y` has no labelled row, or none of the model's labels.
        """
        predictor = self._get_predictor()
        X, baseline_texts = list(X) if isinstance(X, Iterator) else X, None
        if baseline is not None:
            baseline = baseline._get_predictor() if isinstance(baseline, TextEstimator) else load_baseline(baseline)
            baseline_texts = read_texts(X, baseline.text_columns or predictor.text_columns)[0]
        rows = LabelledRows.from_columns(self._read_texts(X), self._read_labels(y), baseline_texts)
        report_path = None if report is None else Path(report)
        return run_evaluation(predictor, [rows], "a test set", report_path, baseline)

    def embed(self, X: Any) -> np.ndarray:
        """Compute the vector that the network's head reads for each text, for clustering or nearest neighbours.

        Args:
            X: The texts, of length `num_texts`.

        Returns:
            An array of shape `[num_texts, num_features]`. It is not normalized: compare rows by their cosine.
        """
        predictor = self._get_predictor()
        return predictor.embed_texts(self._read_texts(X))

    def explain(self, text: str, label: Any = None) -> Explanation:
        """Attribute a prediction to the words of a text.

        Args:
            text: A single text.
            label: The label to explain. If None, the most probable label.

        Returns:
            The label, its probability, and the effect of each word on its log-odds. For a regression model, the
                predicted value and each word's effect on it.

        Raises:
            HybridtcError: If `text` is not a string, or if `label` is not in `classes_`.
        """
        return explain_prediction(self._get_predictor(), text, label)

    def save_pretrained(self, path: str | os.PathLike, overwrite: bool = False) -> None:
        """Save the config, weights, tokenizer and model card.

        Args:
            path: The output directory.
            overwrite: Whether to replace a hybridtc model in `path`.

        Raises:
            HybridtcError: If `path` contains other files, or contains a model and `overwrite` is False.
        """
        from hybridtc.serialization.model_directory import save_model

        save_model(self.model_, self.tokenizer_, path, overwrite)

    def export(self, path: str | os.PathLike, int8: bool = False, overwrite: bool = False) -> None:
        """Export `model.onnx`, `tokenizer.json` and `config.json`, after verifying the graph on several input shapes.

        Args:
            path: The output directory.
            int8: Whether to quantize the weights to 8-bit integers.
            overwrite: Whether to replace an exported model in `path`.

        Raises:
            HybridtcError: If the `onnx` extra is not installed, if the graph fails verification, or if `path`
                cannot be replaced.
        """
        from hybridtc.export.onnx_directory import export_onnx

        export_onnx(self.model_, self.tokenizer_, path, int8, overwrite)

    def push_to_hub(
        self,
        repository: str,
        private: bool = True,
        token: str | None = None,
        revision: str | None = None,
    ) -> str:
        """Upload the model to the Hugging Face Hub.

        Args:
            repository: The repository id, as `OWNER/NAME`. The repository is created if it does not exist.
            private: Whether the repository must be private. The vocabulary contains words of the training texts.
            token: The access token. If None, the token of `hf auth login`.
            revision: The branch, which is created if it does not exist.

        Returns:
            The URL of the repository.

        Raises:
            HybridtcError: If the repository is public and `private` is True, if it contains a model of another
                library, or if the upload fails.
        """
        from hybridtc.serialization.hub_upload import HubTarget

        target = HubTarget(repository, private, token, revision)
        with tempfile.TemporaryDirectory() as directory:
            self.save_pretrained(directory)
            return target.push(Path(directory), is_temporary=True)

    @classmethod
    def from_pretrained(
        cls,
        source: str | os.PathLike,
        *,
        token: str | bool | None = None,
        revision: str | None = None,
        subfolder: str = "",
    ) -> Self:
        """Load a saved model.

        Args:
            source: A model directory or a Hub repository id.
            token: The Hub access token. If None, the token of `hf auth login`.
            revision: The Hub branch, tag or commit.
            subfolder: The subdirectory of `source` that contains the model.

        Returns:
            A fitted estimator, with the parameters that the model was trained with.

        Raises:
            HybridtcError: If `source` does not exist, or is not a complete hybridtc model.
        """
        predictor = load_predictor(source, token=token, revision=revision, subfolder=subfolder)
        cls._validate_task(predictor.labels, "The model")
        recipe = predictor.config.recipe or {}
        preset = recipe.get("preset", "default")
        settings = dict(recipe["settings"] if "settings" in recipe else _get_changed_settings(predictor, preset))
        epochs = settings.pop("epochs", None)
        estimator = cls(
            model=predictor.config.model_type,
            vectors=AUTO if recipe.get("default_vectors") else get_warm_start_vectors(predictor.config),
            preset=preset,
            epochs=epochs,
            seed=recipe.get("seed", 0),
            settings=settings or None,
        )
        if precision := predictor.calibration.requested_precision:
            estimator.set_params(precision=precision)
        return estimator._set_predictor(predictor)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def _build_training_options(
        self, start_from: tuple[TextModel, PreTrainedTokenizerFast] | None = None
    ) -> TrainingOptions:
        from hybridtc.training.options import TrainingOptions

        settings = dict(self.settings or {})
        if self.epochs is not None:
            settings["epochs"] = self.epochs
        return TrainingOptions(
            self.model,
            self.vectors,
            self.preset,
            getattr(self, "precision", None),
            int(self.seed),
            settings,
            start_from,
            teacher=self.teacher,
        )

    def _set_model(self, model: TextModel, tokenizer: PreTrainedTokenizerFast) -> Self:
        from hybridtc.models.predictor import ModelPredictor

        return self._set_predictor(ModelPredictor(model, tokenizer))

    def _set_predictor(self, predictor: Any) -> Self:
        self._predictor = predictor
        if not isinstance(predictor, SavedPredictor):
            self.model_, self.tokenizer_ = predictor.model, predictor.tokenizer
        return self

    @classmethod
    def _validate_task(cls, labels: LabelSet, description: str) -> None:
        if labels.regression != cls._regression:
            task, estimator = (
                ("regression", "TextRegressor") if labels.regression else ("classification", "TextClassifier")
            )
            raise HybridtcError(f"{description} is for {task}: use {estimator}.")

    def _validate_fitted(self) -> None:
        if "_predictor" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet: call fit, or load one with from_pretrained."
            )

    def _load_torch_attributes(self) -> dict[str, Any]:
        """Set `model_` and `tokenizer_` from the saved model, except one that the caller has assigned."""
        self._validate_fitted()
        predictor = convert_to_torch(self._predictor)
        attributes = {"model_": predictor.model, "tokenizer_": predictor.tokenizer} | vars(self)
        self._set_model(attributes["model_"], attributes["tokenizer_"])
        return attributes

    def _get_predictor(self) -> Predictor:
        """Return the predictor, rebuilding it if the caller has replaced `model_`, `tokenizer_` or a label."""
        self._validate_fitted()
        if "model_" in vars(self) or "tokenizer_" in vars(self):
            model, tokenizer = self.model_, self.tokenizer_
            if isinstance(self._predictor, SavedPredictor) or not self._predictor.matches(model, tokenizer):
                self._set_model(model, tokenizer)
        return self._predictor

    def _read_texts(self, X: Any) -> list[str]:
        return read_texts(X, self._predictor.text_columns)[0]

    @abstractmethod
    def _read_labels(self, y: Any) -> list[Any]:
        """Return the label of each row, for a fitted model."""

    def _read_labelled_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[list[str], list[Any], Any]:
        labels = self._read_labels(y)
        if sample_weight is not None:
            sample_weight, _ = drop_unlabelled_rows(list(sample_weight), labels)
        texts, labels = drop_unlabelled_rows(self._read_texts(X), labels)
        if not labels:
            raise HybridtcError("y has no labelled row to score.")
        return texts, labels, sample_weight


def _get_changed_settings(predictor: Predictor, preset: str) -> dict[str, Any]:
    """Return the settings of a model that the recipe did not train, which only its config class can tell."""
    from hybridtc.factory import get_changed_settings

    config = convert_to_torch(predictor).config if isinstance(predictor, SavedPredictor) else predictor.config
    return get_changed_settings(config, preset)
