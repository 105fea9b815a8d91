"""The classifiers that can be compared: hybridtc networks, and a TF-IDF + linear SVM baseline."""

import dataclasses
import pickle
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy import special
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from hybridtc.data.corpus import Corpus
from hybridtc.data.labels import LabelSet, Targets, densify_targets, to_indicator_matrix
from hybridtc.data.splits import split_stratified_groups
from hybridtc.embeddings.loading import list_sources
from hybridtc.inference.predictor import Scorer
from hybridtc.inference.thresholding import Calibration
from hybridtc.models.predictor import ModelPredictor, get_default_device
from hybridtc.serialization.model_directory import save_model
from hybridtc.text.vocabulary import CHINESE_RANGES
from hybridtc.training.calibration import find_best_threshold
from hybridtc.training.options import TrainingOptions
from hybridtc.training.pipeline import finalize_model, train_network
from hybridtc.training.preparation import prepare_training
from hybridtc.utils.atomic_write import get_directory_megabytes

NO_SHORTCUT_SUFFIX = " shortcut=false"


class FitResult(NamedTuple):
    """A trained classifier.

    Attributes:
        name: One of the candidate's `names`.
        scorer: The classifier.
        seconds: The training time.
        megabytes: The serialized size.
        details: Extra fields to store in the trial.
    """

    name: str
    scorer: Scorer
    seconds: float
    megabytes: float
    details: Mapping[str, Any] = {}


class Candidate(Protocol):
    """A training configuration, one run of which yields one or more classifiers.

    Attributes:
        names: The names of those classifiers.
        identity: A JSON-serializable value of everything else that affects the results. It is hashed into the keys
            of the trials.
    """

    names: list[str]
    identity: Any

    def fit(self, corpus: Corpus, seed: int) -> Iterator[FitResult]:
        """Train on `corpus`, and yield one result for each of `names`."""


class NetworkCandidate:
    """A hybridtc model. If it has an n-gram shortcut, the same network is also evaluated without the shortcut.

    Attributes:
        validation: The validation set, evaluated after each epoch. If None, it is split from the training set.
    """

    def __init__(self, name: str, options: TrainingOptions) -> None:
        self.options = options
        self.validation: Corpus | None = None
        has_shortcut = options.recipe_settings.get("shortcut", options.preset == "default")
        self.names = [name, name + NO_SHORTCUT_SUFFIX] if has_shortcut else [name]
        vectors_name = " + ".join(Path(str(source)).name for source in list_sources(options.vectors))
        self.identity = [options.model, options.preset, vectors_name, options.precision, options.settings]

    def get_options(self, name: str, seed: int) -> TrainingOptions:
        """Return the options that train only the classifier `name`, which is one of `names`."""
        settings = dict(self.options.settings)
        if name != self.names[0]:
            settings["shortcut"] = False
        return dataclasses.replace(self.options, seed=seed, settings=settings)

    def fit(self, corpus: Corpus, seed: int) -> Iterator[FitResult]:
        plan = prepare_training(corpus, self.get_options(self.names[0], seed), self.validation)
        network = train_network(plan)
        tokenizer = network.plan.initial_state.tokenizer
        device = get_default_device()
        for name, use_shortcut in zip(self.names, (plan.recipe.shortcut, False), strict=False):
            model = finalize_model(network, use_shortcut)
            with tempfile.TemporaryDirectory() as directory:
                save_model(model, tokenizer, directory)
                megabytes = get_directory_megabytes(Path(directory))
            config = model.config
            validation_metrics = config.calibration.get("scores", {})
            details = {
                "validation": validation_metrics.get("micro_f1" if config.multi_label else "accuracy"),
                "parameters": model.num_parameters(),
                "device": device,
                "history": config.recipe["history"],
            }
            yield FitResult(
                name, ModelPredictor(model.to(device), tokenizer), config.recipe["seconds"], megabytes, details
            )


class TfidfSvmCandidate:
    """A linear SVM on the sublinear TF-IDF of word unigrams and bigrams. Each Chinese character is a token.

    Args:
        name: The classifier's name in the results.
        keep_punctuation: Whether each punctuation mark is a token too.
    """

    identity = None

    def __init__(self, name: str = "tf-idf + svm", keep_punctuation: bool = True) -> None:
        self.names = [name]
        self._token_pattern = rf"[{CHINESE_RANGES}]|[^\W{CHINESE_RANGES}]+"
        if keep_punctuation:
            self._token_pattern += r"|[^\w\s]"

    def fit(self, corpus: Corpus, seed: int) -> Iterator[FitResult]:
        start_time = time.monotonic()
        scorer = _TfidfSvmScorer(self._token_pattern, seed).fit(corpus)
        seconds = time.monotonic() - start_time
        yield FitResult(self.names[0], scorer, seconds, len(pickle.dumps(scorer)) / 1e6)


def fit_baseline_thresholds(probabilities: np.ndarray, targets: Targets) -> list[float]:
    """Return the threshold that maximizes each label's F1 on multi-label `targets`, or 0.5 for an absent label."""
    return [
        find_best_threshold(label_probabilities, label_targets)[0] if label_targets.any() else 0.5
        for label_probabilities, label_targets in zip(probabilities.T, densify_targets(targets).T, strict=True)
    ]


class _TfidfSvmScorer(Scorer):
    def __init__(self, token_pattern: str, seed: int) -> None:
        self._token_pattern = token_pattern
        self._seed = seed
        self._calibration = Calibration()

    def fit(self, corpus: Corpus) -> Self:
        """Fit the vectorizer and the SVM. For multi-label data, fit per-label thresholds on a 10% validation set."""
        row_count = len(corpus)
        self.labels = LabelSet.from_labels(corpus.labels)
        self.vectorizer = TfidfVectorizer(
            token_pattern=self._token_pattern,
            ngram_range=(1, 2),
            sublinear_tf=True,
            min_df=2 if row_count >= 100 else 1,
        )
        features = self.vectorizer.fit_transform(corpus)
        targets = self.labels.encode(corpus.labels)
        if not self.labels.multi_label:
            self.svm = LinearSVC(random_state=self._seed).fit(features, targets)
            return self

        indicator_matrix = to_indicator_matrix(targets, len(self.labels))
        is_validation = split_stratified_groups(np.arange(row_count), indicator_matrix, row_count // 10, self._seed)
        self.svm = OneVsRestClassifier(LinearSVC(C=0.3, random_state=self._seed))
        self.svm.fit(features[~is_validation], targets[~is_validation])
        if is_validation.any():
            probabilities = self._compute_probabilities(features[is_validation])
            self._calibration.thresholds = fit_baseline_thresholds(probabilities, targets[is_validation])
        return self

    @property
    def calibration(self) -> Calibration:
        return self._calibration

    def predict_scores(self, texts: Sequence[str]) -> np.ndarray:
        return self._compute_probabilities(self.vectorizer.transform(texts))

    def _compute_probabilities(self, features: Any) -> np.ndarray:
        margins = self.svm.decision_function(features)
        if margins.ndim == 1:  # a binary SVM returns only the margin of the positive class
            margins = np.stack([-margins, margins], 1)
        return special.expit(margins)
