"""Logistic regressions on frozen text embeddings, as implementations of the `Candidate` protocol."""

import hashlib
import pickle
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import torch
from model2vec import StaticModel
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from transformers import AutoModel, AutoTokenizer

from hybridtc.comparison.candidates import FitResult, fit_baseline_thresholds
from hybridtc.data.corpus import Corpus
from hybridtc.data.labels import LabelSet, to_indicator_matrix
from hybridtc.data.splits import split_stratified_groups
from hybridtc.inference.predictor import Scorer
from hybridtc.inference.thresholding import Calibration
from hybridtc.utils.atomic_write import get_directory_megabytes

POTION = "minishlab/potion-base-32M"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_MAX_TOKENS = 256
MINILM_BATCH_SIZE = 32
MAX_ITERATIONS = 5000


class Encoder(Protocol):
    """A frozen embedding model.

    Attributes:
        model_id: Its Hub id.
        megabytes: Its size.
    """

    model_id: str
    megabytes: float

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Return a `[len(texts), dimension]` matrix of embeddings."""


class PotionEncoder:
    """The static embeddings of potion-base-32M."""

    model_id = POTION

    def __init__(self) -> None:
        self._model = StaticModel.from_pretrained(self.model_id, force_download=False)
        with tempfile.TemporaryDirectory() as directory:
            self._model.save_pretrained(directory)
            self.megabytes = get_directory_megabytes(Path(directory))

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        # Multiprocessing would exceed --threads.
        return self._model.encode(list(texts), use_multiprocessing=False)


class MiniLmEncoder:
    """all-MiniLM-L6-v2 in float32, with mean pooling and L2 normalization.

    Embeddings are cached by the hash of their text, in memory and in an SQLite file in `cache_directory`. The times in
    its trials therefore depend on the cache, and do not measure its speed.
    """

    model_id = MINILM

    def __init__(self, cache_directory: Path) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(self.model_id)
        self._model = AutoModel.from_pretrained(self.model_id, dtype=torch.float32).eval()
        self.megabytes = self._model.get_memory_footprint() / 1e6
        cache_directory.mkdir(parents=True, exist_ok=True)
        self._cache_path = cache_directory / f"{Path(self.model_id).name}.sqlite"
        with closing(sqlite3.connect(self._cache_path)) as connection:
            connection.execute("CREATE TABLE IF NOT EXISTS embeddings (text_hash BLOB PRIMARY KEY, embedding BLOB)")
            self._embeddings: dict[bytes, bytes] = dict(connection.execute("SELECT * FROM embeddings"))

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        text_hashes = [hashlib.sha256(text.encode()).digest() for text in texts]
        missing_texts = {key: text for key, text in zip(text_hashes, texts, strict=True) if key not in self._embeddings}
        if missing_texts:
            self._add_to_cache(missing_texts)
        return np.stack([np.frombuffer(self._embeddings[key], np.float32) for key in text_hashes])

    def _add_to_cache(self, texts_by_hash: dict[bytes, str]) -> None:
        """Encode in batches of similar length. Each batch is committed, so that an interrupted run resumes."""
        token_ids = {
            key: self._tokenizer.encode(text, truncation=True, max_length=MINILM_MAX_TOKENS)
            for key, text in texts_by_hash.items()
        }
        sorted_hashes = sorted(token_ids, key=lambda key: len(token_ids[key]))
        with closing(sqlite3.connect(self._cache_path)) as connection:
            for batch_hashes in batched(sorted_hashes, MINILM_BATCH_SIZE, strict=False):
                embeddings = self._encode_batch([token_ids[key] for key in batch_hashes])
                rows = [(key, embedding.tobytes()) for key, embedding in zip(batch_hashes, embeddings, strict=True)]
                with connection:
                    connection.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?)", rows)
                self._embeddings.update(rows)

    @torch.inference_mode()
    def _encode_batch(self, token_ids: list[list[int]]) -> np.ndarray:
        inputs = self._tokenizer.pad({"input_ids": token_ids}, return_tensors="pt")
        mask = inputs["attention_mask"].unsqueeze(-1)
        means = (self._model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
        return torch.nn.functional.normalize(means).numpy()


@cache
def load_encoder(name: str, cache_directory: Path) -> Encoder:
    """Load the encoder "potion" or "minilm", once for each process."""
    return PotionEncoder() if name == "potion" else MiniLmEncoder(cache_directory)


class EmbeddingCandidate:
    """A logistic regression on the embeddings of `encoder`, with C = 10, or 30 for more than 20 labels."""

    def __init__(self, name: str, encoder: Encoder) -> None:
        self.encoder = encoder
        self.identity = encoder.model_id
        self.names = [name]

    def fit(self, corpus: Corpus, seed: int) -> Iterator[FitResult]:
        start_time = time.monotonic()
        scorer = EmbeddingScorer(self.encoder).fit(corpus, seed)
        seconds = time.monotonic() - start_time
        megabytes = self.encoder.megabytes + len(pickle.dumps(scorer.regression)) / 1e6
        yield FitResult(self.names[0], scorer, seconds, megabytes)


class EmbeddingScorer(Scorer):
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._calibration = Calibration()

    def fit(self, corpus: Corpus, seed: int) -> Self:
        """Fit the regression. For multi-label data, fit one for each label, and thresholds on a 10% validation set."""
        self.labels = LabelSet.from_labels(corpus.labels)
        embeddings = self.encoder.encode(list(corpus))
        targets = self.labels.encode(corpus.labels)
        inverse_penalty = 30 if len(self.labels) > 20 else 10
        regression = LogisticRegression(alpha=1 / inverse_penalty, max_iter=MAX_ITERATIONS)
        if not self.labels.multi_label:
            self.regression = regression.fit(embeddings, targets)
            return self

        indicator_matrix = to_indicator_matrix(targets, len(self.labels))
        is_validation = split_stratified_groups(np.arange(len(corpus)), indicator_matrix, len(corpus) // 10, seed)
        self.regression = OneVsRestClassifier(regression).fit(embeddings[~is_validation], targets[~is_validation])
        probabilities = self.regression.predict_proba(embeddings[is_validation])
        self._calibration.thresholds = fit_baseline_thresholds(probabilities, targets[is_validation])
        return self

    @property
    def calibration(self) -> Calibration:
        return self._calibration

    def predict_scores(self, texts: Sequence[str]) -> np.ndarray:
        return self.regression.predict_proba(self.encoder.encode(texts))
