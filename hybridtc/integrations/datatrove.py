"""A datatrove filter, which needs the `datatrove` extra."""

import os
from collections.abc import Sequence
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

import numpy as np
from datatrove.data import Document
from datatrove.pipeline.filters.base_filter import BaseFilter
from datatrove.pipeline.writers.disk_base import DiskWriter
from datatrove.utils.text import SPLIT_TEXT_DOCUMENTS, SPLIT_TEXT_PARAGRAPHS, SPLIT_TEXT_SENTENCES, split_into_parts

from hybridtc.data.labels import get_label_name
from hybridtc.errors import HybridtcError, format_values
from hybridtc.inference.predictor import Predictor
from hybridtc.serialization.loading import load_predictor
from hybridtc.utils.constraints import validate_range

_LABEL_PREFIX = "__label__"
_MAX_CHARACTERS = 1_000_000  # that are scored, so that one huge document cannot fail a task
_FILTER_MODES = (SPLIT_TEXT_DOCUMENTS, SPLIT_TEXT_PARAGRAPHS, SPLIT_TEXT_SENTENCES)

type LabelThresholds = tuple[Any, float] | Sequence[tuple[Any, float]] | None


class HybridtcFilter(BaseFilter):
    """Filter documents by a model's scores, in batches. The arguments are those of `FastTextClassifierFilter`.

    A regression model has the one label `"score"`. A text with no known word reaches no threshold. Only the
    first million characters of a text are scored.

    Args:
        model_url: A model directory that every worker can read, or a Hub repository id.
        keep_labels: `(label, minimum score)`, or a list of those. A document is kept if any label reaches its score.
        remove_labels: The same, for removing documents. With neither, only blank ones are removed.
        save_labels_in_metadata: Whether to store each label's score as `doc.metadata["__label__NAME"]`.
        exclusion_writer: Receives the removed documents, with their texts.
        newline_replacement: Ignored, since a newline separates words here as a space does.
        filter_mode: `"DOCUMENT"`, or `"PARAGRAPH"` or `"SENTENCE"` to remove only those parts of a document. The
            stored scores are then the means over its parts. datatrove needs spaCy to split sentences.
        batch_size: The number of documents that are scored together.

    Raises:
        HybridtcError: If both `keep_labels` and `remove_labels` are given. On first use, if the model cannot be
            loaded or lacks one of those labels.
    """

    name = "hybridtc"

    def __init__(
        self,
        model_url: str | os.PathLike,
        keep_labels: LabelThresholds = None,
        remove_labels: LabelThresholds = None,
        save_labels_in_metadata: bool = True,
        exclusion_writer: DiskWriter | None = None,
        newline_replacement: str = "",
        filter_mode: str = SPLIT_TEXT_DOCUMENTS,
        batch_size: int = 1024,
    ) -> None:
        super().__init__(exclusion_writer, batch_size)
        if keep_labels and remove_labels:
            raise HybridtcError("Both keep_labels and remove_labels are given: pass one, or chain two filters.")
        validate_range("batch_size", batch_size, 1, 1_000_000)
        if filter_mode not in _FILTER_MODES:
            raise HybridtcError(f"filter_mode must be one of {format_values(_FILTER_MODES)}, got {filter_mode!r}.")
        self.model_url, self.filter_mode = model_url, filter_mode
        self.save_labels_in_metadata = save_labels_in_metadata
        self._keeps_matches, self._thresholds = bool(keep_labels), _parse_thresholds(keep_labels or remove_labels)

    @cached_property
    def _predictor(self) -> Predictor:
        """Loaded on first use, so that the executor sends each worker only the model's name."""
        predictor = load_predictor(self.model_url)
        if unknown_labels := [name for name, _ in self._thresholds if name not in predictor.labels.names]:
            raise HybridtcError(
                f"The model has no label {format_values(unknown_labels)}: "
                f"choose from {format_values(predictor.labels.names, 40)}."
            )
        score_range = (-np.inf, np.inf) if predictor.labels.regression else (0, 1)
        for name, min_score in self._thresholds:
            validate_range(f"The minimum score of {name!r}", min_score, *score_range)
        predictor.thread_count = 1  # the executor runs a task on each core
        return predictor

    def filter(self, doc: Document) -> bool:
        return self.filter_batch([doc])[0]

    def filter_batch(self, batch: list[Document]) -> list[bool]:
        document_parts = [split_into_parts(doc.text, mode=self.filter_mode) or [""] for doc in batch]
        offsets = np.cumsum([0, *map(len, document_parts)])
        scores, is_kept = self._score_texts([part for parts in document_parts for part in parts])
        self.stat_update("kept_span", value=sum(is_kept))
        self.stat_update("removed_span", value=len(is_kept) - sum(is_kept))
        if self.save_labels_in_metadata:
            keys = [_LABEL_PREFIX + name for name in self._predictor.labels.names]
            mean_scores = np.add.reduceat(scores, offsets[:-1]) / np.diff(offsets)[:, None]
            for doc, row in zip(batch, mean_scores.tolist(), strict=True):
                doc.metadata.update(zip(keys, row, strict=True))
        results = []
        for doc, parts, (start, end) in zip(batch, document_parts, pairwise(offsets.tolist()), strict=True):
            kept_text = "".join(compress(parts, is_kept[start:end]))
            results.append(bool(kept_text) and not kept_text.isspace())
            if results[-1]:
                doc.text = kept_text
        return results

    def _score_texts(self, texts: list[str]) -> tuple[np.ndarray, list[bool]]:
        """Return the `[texts, labels]` scores, and whether to keep each text."""
        predictor = self._predictor
        texts = [text[:_MAX_CHARACTERS] for text in texts]
        scores = predictor.predict_scores(texts)
        is_match = np.zeros(len(texts), bool)
        for name, min_score in self._thresholds:
            is_match |= scores[:, predictor.labels.names.index(name)] >= min_score
        is_match &= ~predictor.find_unknown_texts(texts, scores)
        return scores, (is_match == self._keeps_matches).tolist()


def _parse_thresholds(thresholds: Any) -> list[tuple[str, float]]:
    try:
        pairs = thresholds if not thresholds or isinstance(thresholds[0], list | tuple) else [thresholds]
        return [(get_label_name(label).removeprefix(_LABEL_PREFIX), float(score)) for label, score in pairs or []]
    except (LookupError, TypeError, ValueError) as error:
        raise HybridtcError(f"Expected (label, minimum score) or a list of those, got {thresholds!r:.80}.") from error
