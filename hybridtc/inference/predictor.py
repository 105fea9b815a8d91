"""From raw texts to scores, in blocks and on several threads: the one prediction path."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hybridtc.data.fingerprints import compute_fingerprints
from hybridtc.data.label_hierarchy import Ancestors, count_levels
from hybridtc.data.labels import LabelSet
from hybridtc.errors import HybridtcError
from hybridtc.inference.batching import split_into_blocks
from hybridtc.inference.thresholding import Calibration, Predictions, apply_thresholds
from hybridtc.kernels.parallel import KernelThreads, get_default_thread_count
from hybridtc.kernels.tokens import find_known_words
from hybridtc.text.batch_tokenizer import BatchTokenizer
from hybridtc.text.packed_ids import PackedTokenIds, TokenFilter


class Scorer(ABC):
    """Computes scores for texts, and turns them into predictions. Other tools are compared through it too."""

    labels: LabelSet
    name = "the model"  # for reports, so never a full path

    @property
    def text_columns(self) -> list[str]:
        """The columns of the training data, if they are known."""
        return []

    @property
    def calibration(self) -> Calibration:
        return Calibration()

    def find_seen_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return a mask of the texts that are known to be in the training set."""
        return np.zeros(len(texts), bool)

    @abstractmethod
    def predict_scores(self, texts: Sequence[str]) -> np.ndarray:
        """Return `[texts, labels]` probabilities or, for a regression model, `[texts, 1]` values."""

    def predict_labels(self, probabilities: np.ndarray) -> Predictions:
        return apply_thresholds(probabilities, self.labels.multi_label, self.calibration)


class Predictor(Scorer):
    """A hybridtc model with its tokenizer.

    Attributes:
        config: The model's config, or an object with the same attributes.
        thread_count: The number of CPU threads. None follows `get_default_thread_count`.
    """

    def __init__(self, config: Any, batch_tokenizer: BatchTokenizer) -> None:
        self.config, self.batch_tokenizer, self.labels = config, batch_tokenizer, LabelSet.from_config(config)
        if self.labels.regression and len(self.labels) > 1:
            raise HybridtcError(f"This regression model has {len(self.labels)} outputs, not 1: run it with `pipeline`.")
        self.thread_count: int | None = None

    @abstractmethod
    def compute_logits(self, texts: PackedTokenIds) -> np.ndarray:
        """Return `[texts, labels]`, on the calling thread."""

    @abstractmethod
    def compute_embeddings(self, texts: PackedTokenIds) -> np.ndarray:
        """Return `[texts, features]`, on the calling thread."""

    @abstractmethod
    def find_skipped_tokens(self, ids: np.ndarray) -> np.ndarray:
        """Return a mask of the tokens of one text that the architecture does not read."""

    @abstractmethod
    def get_weight(self, name: str) -> np.ndarray:
        """Return an entry of the state dict."""

    @abstractmethod
    def get_weight_shapes(self) -> Mapping[str, Sequence[int]]: ...

    @property
    def calibration(self) -> Calibration:
        return Calibration.from_dict(self.config.calibration)

    @property
    def text_columns(self) -> list[str]:
        return self.config.text_columns or []

    @cached_property
    def parents(self) -> Ancestors | None:
        """The parents of the labels, if those form a hierarchy."""
        return Ancestors(self.labels, -1) if count_levels(self.labels) > 1 else None

    def get_thread_count(self) -> int:
        return self.thread_count or get_default_thread_count()

    def predict_scores(self, texts: Sequence[str], thread_count: int | None = None) -> np.ndarray:
        return self.map_logits(texts, self.labels.problem_type.compute_scores, thread_count)

    def predict_ids(self, texts: Sequence[str]) -> np.ndarray:
        """Return `Predictions.predicted` alone, which takes less time and memory."""
        if self.labels.multi_label:
            compute_scores = self.labels.problem_type.compute_scores
            return self.map_logits(texts, lambda logits: self.predict_labels(compute_scores(logits)).predicted)
        return self.map_logits(texts, lambda logits: logits.argmax(1))

    def map_logits(
        self, texts: Sequence[str], function: Callable[[np.ndarray], np.ndarray], thread_count: int | None = None
    ) -> np.ndarray:
        """Return the concatenated results of `function` on the logits of each block of `texts`."""

        def process_block(block: Sequence[str]) -> np.ndarray:
            return function(self.compute_logits(self.batch_tokenizer(block)))

        results = self._map_blocks(process_block, texts, thread_count)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        return np.concatenate(
            self._map_blocks(lambda block: self.compute_embeddings(self.batch_tokenizer(block)), texts, None)
        )

    def _map_blocks[T](self, function: Callable[[Any], T], texts: Sequence[str], thread_count: int | None) -> list[T]:
        if len(texts) <= 1:
            return [function(texts)]
        thread_count = thread_count or self.get_thread_count()
        return KernelThreads(thread_count).map_items(function, split_into_blocks(texts, len(self.labels), thread_count))

    def find_unknown_texts(self, texts: Sequence[str], scores: np.ndarray) -> np.ndarray:
        """Return a mask of the texts that are blank or have no known word, given their `scores`."""
        if self.config.abstain_on_unknown and not self.labels.regression:
            return (scores == scores[:, :1]).all(1)
        if self.config.abstain_on_unknown and self.config.target_mean is not None:
            return scores[:, 0] == np.float32(self.config.target_mean)
        return ~find_known_texts(self.batch_tokenizer(texts), self.get_weight("token_roles"))

    def find_seen_texts(self, texts: Sequence[str]) -> np.ndarray:
        seen_rows = self.get_weight("seen_rows")  # sorted

        def find_texts(texts: Iterable[str]) -> np.ndarray:
            fingerprints = compute_fingerprints(texts)
            return seen_rows.searchsorted(fingerprints, "right") > seen_rows.searchsorted(fingerprints)

        # Our CSV files escape a text such as "@user" with a leading quote, so either form may have been trained on.
        is_seen, rows = find_texts(texts), [row for row, text in enumerate(texts) if not text[:1].isalnum()]
        is_seen[rows] |= find_texts(texts[row][1:] if texts[row][:1] == "'" else f"'{texts[row]}" for row in rows)
        return is_seen


def find_known_texts(texts: PackedTokenIds, token_roles: np.ndarray) -> np.ndarray:
    """Return a mask of the texts that have a whole word of the vocabulary."""
    return find_known_words(*TokenFilter(len(token_roles), None, None)(*texts), token_roles)[:, 0] != 0
