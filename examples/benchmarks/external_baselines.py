"""Adapters from fastText and model2vec to the `Candidate` protocol."""

import argparse
import re
import string
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import fasttext
import numpy as np
import torch
from harness import read_corpus
from model2vec.inference import StaticModelPipeline
from model2vec.train import StaticModelForClassification

from hybridtc.comparison.candidates import FitResult
from hybridtc.data.corpus import Corpus
from hybridtc.data.labels import LabelSet, to_indicator_matrix
from hybridtc.inference.predictor import Scorer
from hybridtc.text.vocabulary import CHINESE_RANGES
from hybridtc.utils.atomic_write import get_directory_megabytes

_SINGLE_CHARACTER_TOKEN = re.compile(f"([{CHINESE_RANGES}]|[^\\w\\s])")
_ASCII_PUNCTUATION = string.punctuation.replace("_", "")
_LABEL_PREFIX = "__label__"


def preprocess_for_fasttext(text: str) -> str:
    """Lower-case `text`, remove its newlines, and put spaces around punctuation and Chinese characters.

    fastText tokenizes only on whitespace, and a newline terminates its input.
    """
    text = text.lower().replace("\n", " ")
    if not text.isascii():
        return " ".join(_SINGLE_CHARACTER_TOKEN.split(text))
    # Preprocessing counts in fastText's prediction time, and this loop is faster than the regular expression.
    for character in _ASCII_PUNCTUATION:
        if character in text:
            text = text.replace(character, f" {character} ")
    return text


class FastTextCandidate:
    """fastText with word bigrams, 25 epochs, a learning rate of 1.0 and 50 dimensions."""

    identity = None

    def __init__(self) -> None:
        self.names = ["fasttext"]

    def fit(self, corpus: Corpus, seed: int) -> Iterator[FitResult]:
        start_time = time.monotonic()
        labels = LabelSet.from_labels(corpus.labels)
        targets = to_indicator_matrix(labels.encode(corpus.labels), len(labels)).tolil().rows
        lines = [
            "".join(f"{_LABEL_PREFIX}{label_id} " for label_id in label_ids) + preprocess_for_fasttext(text) + "\n"
            for label_ids, text in zip(targets, corpus, strict=True)
        ]
        np.random.default_rng(seed).shuffle(lines)
        with tempfile.TemporaryDirectory() as directory:
            train_path, model_path = Path(directory, "train"), Path(directory, "model")
            train_path.write_text("".join(lines), encoding="utf-8")
            model = fasttext.train_supervised(
                str(train_path),
                wordNgrams=2,
                epoch=25,
                lr=1.0,
                dim=50,
                loss="ova" if labels.multi_label else "softmax",
                thread=torch.get_num_threads(),
                seed=seed,
                verbose=0,
            )
            seconds = time.monotonic() - start_time
            model.save_model(str(model_path))
            megabytes = model_path.stat().st_size / 1e6
        yield FitResult(self.names[0], FastTextScorer(model, labels), seconds, megabytes)


class FastTextScorer(Scorer):
    def __init__(self, model: fasttext.FastText._FastText, labels: LabelSet) -> None:
        self.model = model
        self.labels = labels

    def predict_scores(self, texts: Sequence[str]) -> np.ndarray:
        """Return a `[len(texts), num_labels]` matrix with 1 for each predicted label, and 0 elsewhere."""
        options = {"k": -1, "threshold": 0.5} if self.labels.multi_label else {}
        predictions, _ = self.model.predict(list(map(preprocess_for_fasttext, texts)), **options)
        scores = np.zeros((len(texts), len(self.labels)))
        for row, label_names in zip(scores, predictions, strict=True):
            row[[int(name.removeprefix(_LABEL_PREFIX)) for name in label_names]] = 1
        return scores


class Model2VecCandidate:
    """model2vec's classifier with its default settings, over the embeddings of `static_model` (a path or Hub id)."""

    def __init__(self, static_model: str) -> None:
        self.static_model = static_model
        self.identity = Path(static_model).name
        self.names = ["model2vec"]

    def fit(self, corpus: Corpus, seed: int) -> Iterator[FitResult]:
        start_time = time.monotonic()
        labels = LabelSet.from_labels(corpus.labels)
        classifier = StaticModelForClassification.from_pretrained(path=self.static_model)
        pipeline = classifier.fit(list(corpus), corpus.labels, random_seed=seed).to_pipeline()
        seconds = time.monotonic() - start_time
        with tempfile.TemporaryDirectory() as directory:
            pipeline.save_pretrained(directory)
            megabytes = get_directory_megabytes(Path(directory))
        yield FitResult(self.names[0], Model2VecScorer(pipeline, labels), seconds, megabytes)


def load_or_train_model2vec(args: argparse.Namespace, corpus_name: str) -> StaticModelPipeline:
    """Load model2vec's classifier from the `args.models` cache. On a cache miss, train it first."""
    model_directory = args.models / corpus_name / "model2vec"
    if not model_directory.exists():
        train_set, _ = read_corpus(args.data, corpus_name)
        next(Model2VecCandidate(args.static_model).fit(train_set, 0)).scorer.pipeline.save_pretrained(model_directory)
    return StaticModelPipeline.from_pretrained(model_directory)


class Model2VecScorer(Scorer):
    def __init__(self, pipeline: StaticModelPipeline, labels: LabelSet) -> None:
        self.pipeline = pipeline
        self.labels = labels
        self._column_indices = [list(pipeline.classes_).index(value) for value in labels.values]

    def predict_scores(self, texts: Sequence[str]) -> np.ndarray:
        return self.pipeline.predict_proba(list(texts))[:, self._column_indices]
