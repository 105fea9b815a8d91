"""Prometheus metrics: latency, and counters whose ratios show drift. None contains a text."""

import functools
import os
from collections.abc import Sequence

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from hybridtc.inference.predictor import Predictor

SHARED_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"  # prometheus_client reads it on import
_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)  # seconds
_SCORE_BUCKETS = np.array([-2, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 2])  # standard deviations from the mean


class ServerMetrics:
    """The metrics of one worker. If `SHARED_DIRECTORY_VARIABLE` is set, `render` sums those of all workers."""

    def __init__(self, predictor: Predictor) -> None:
        disable_created_metrics()
        self._predictor, self._registry, labels = predictor, CollectorRegistry(), predictor.labels
        create_counter = functools.partial(Counter, namespace="hybridtc", registry=self._registry)
        create_histogram = functools.partial(Histogram, namespace="hybridtc", registry=self._registry)
        latency = create_histogram(
            "request_duration_seconds", "Latency of requests.", ["route", "status"], buckets=_LATENCY_BUCKETS
        )
        self._get_latency_series = functools.cache(latency.labels)
        self._texts = create_counter("texts", "Texts scored.")
        self._undecided_texts = create_counter("undecided_texts", "Texts on which the model abstained.")
        self._words = create_counter("words", "Words in the scored texts.")
        self._unknown_words = create_counter("unknown_words", "Words that are not in the vocabulary.")
        if labels.regression:
            buckets = [f"{bound:.6g}" for bound in labels.target_mean + labels.target_std * _SCORE_BUCKETS]
            self._scores = create_histogram("score", "Predicted values.", buckets=list(dict.fromkeys(buckets)))
        else:
            predictions = create_counter("predictions", "Predictions of each label, decided or not.", ["label"])
            self._label_series = [predictions.labels(name) for name in labels.names]

    def record_request(self, route: str, status: int, seconds: float) -> None:
        self._get_latency_series(route, status).observe(seconds)

    def record_texts(self, texts: Sequence[str], scores: np.ndarray, word_counts: np.ndarray) -> None:
        """`word_counts` is `[2, texts]`: the numbers of words, and of known words."""
        is_decided = word_counts[1] > 0
        # The tokenizer drops a word in another script, so a text with no known word is counted again.
        for row in np.flatnonzero(~is_decided).tolist():
            word_counts[0, row] = max(word_counts[0, row], len(texts[row].split()))
        if self._predictor.labels.regression:
            for score in scores[is_decided, 0].tolist():
                self._scores.observe(score)
        else:
            predicted, _, is_confident = self._predictor.predict_labels(scores[is_decided])
            label_counts = predicted.sum(0) if predicted.ndim == 2 else np.bincount(predicted)
            for label_id in label_counts.nonzero()[0].tolist():
                self._label_series[label_id].inc(label_counts.item(label_id))
            is_decided = is_confident
        word_count, known_count = word_counts.sum(1).tolist()
        self._texts.inc(len(texts))
        self._undecided_texts.inc(len(texts) - int(np.count_nonzero(is_decided)))
        self._words.inc(word_count)
        self._unknown_words.inc(word_count - known_count)

    def render(self) -> bytes:
        if SHARED_DIRECTORY_VARIABLE not in os.environ:
            return generate_latest(self._registry)
        return generate_latest(MultiProcessCollector(None))
