"""Active learning: choosing the rows of a pool that are most worth labelling.

The rows with the smallest margins are candidates, and k-means picks varied, typical ones among them (Zhdanov 2019).
Memory is proportional to the number of rows to pick, and not to the pool.
"""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning

from hybridtc.data.cell_parsing import extract_texts
from hybridtc.data.column_detection import detect_text_columns, find_columns, is_positional_name, log_detected_columns
from hybridtc.data.duplicate_detection import find_duplicate_groups
from hybridtc.data.read_options import ReadOptions
from hybridtc.data.row_output import append_columns, gather_rows
from hybridtc.data.table import Block, Table
from hybridtc.errors import HybridtcError
from hybridtc.inference.predictor import Predictor
from hybridtc.text.packed_ids import PackedTokenIds
from hybridtc.utils.console import create_progress_bar, logger
from hybridtc.utils.constraints import validate_range

_MAX_COUNT = 20_000
_CANDIDATES_PER_ROW, _MIN_CANDIDATES_PER_ROW = 8, 2
_MAX_CANDIDATES, _MAX_CANDIDATE_FRACTION = 20_000, 0.25  # unless that leaves fewer than the minimum
_MIN_BUFFER_SIZE = 5000  # each search for near-duplicates has a fixed cost


class Suggestions(NamedTuple):
    """Rows of a pool, the least certain first."""

    indices: np.ndarray
    margins: np.ndarray
    texts: list[str]

    def take(self, positions: np.ndarray) -> Suggestions:
        return Suggestions(self.indices[positions], self.margins[positions], [self.texts[each] for each in positions])

    def extend(self, other: Suggestions) -> Suggestions:
        indices, margins = np.append(self.indices, other.indices), np.append(self.margins, other.margins)
        return Suggestions(indices, margins, self.texts + other.texts)


def suggest_rows(predictor: Predictor, blocks: Iterable[Sequence[str]], count: Any, seed: int) -> Suggestions:
    """Return up to `count` of the texts in `blocks`, which exclude training texts and those with no known word.

    Raises:
        HybridtcError: If `count` is out of range, or the model is for regression.
    """
    if predictor.labels.regression:
        raise HybridtcError("A regression model has no confidence by which to suggest rows: label a random sample.")
    if not isinstance(count, int | np.integer):
        raise HybridtcError(f"count must be an integer, got {count!r:.60}.")
    validate_range("count", int(count), 1, _MAX_COUNT)
    min_candidate_count = _MIN_CANDIDATES_PER_ROW * count
    candidate_count = max(min(_CANDIDATES_PER_ROW * count, _MAX_CANDIDATES), min_candidate_count)
    candidates, start_index, max_margin = Suggestions(np.empty(0, np.int64), np.empty(0), []), 0, np.inf
    for texts in blocks:
        scores = predictor.predict_scores(texts)
        margins = _compute_margins(predictor, scores)
        rows = np.flatnonzero((margins < max_margin) & ~predictor.find_unknown_texts(texts, scores))
        block = Suggestions(start_index + rows, margins[rows], [texts[row] for row in rows.tolist()])
        candidates = candidates.extend(block.take(np.flatnonzero(~predictor.find_seen_texts(block.texts))))
        start_index += len(texts)
        if len(candidates.texts) > 2 * candidate_count + _MIN_BUFFER_SIZE:
            candidates = _keep_distinct(predictor, candidates, 2 * candidate_count)
            if len(candidates.texts) == 2 * candidate_count:
                max_margin = candidates.margins[-1]
    candidates = _keep_distinct(predictor, candidates, len(candidates.texts))
    pool_size = len(candidates.texts) if max_margin == np.inf else start_index
    candidate_count = max(min(candidate_count, int(_MAX_CANDIDATE_FRACTION * pool_size)), min_candidate_count)
    candidates = candidates.take(np.arange(len(candidates.texts))[:candidate_count])
    if len(candidates.texts) > count:
        features = _embed_words(predictor, predictor.batch_tokenizer(candidates.texts))
        return candidates.take(_select_varied_rows(features, int(count), seed))
    if len(candidates.texts) < count:
        logger.warning(
            "Only %s of the pool's %s row(s) are new to the model, distinct, and have a known word.",
            f"{len(candidates.texts):,}",
            f"{start_index:,}",
        )
    return candidates


def suggest_from_table(predictor: Predictor, table: Table, options: ReadOptions, count: int, seed: int) -> Block:
    """Return the suggested rows of `table`, with a blank for each of the model's label columns that it lacks."""
    text_columns = detect_text_columns(table, options)
    log_detected_columns(table, text_columns)
    with create_progress_bar() as progress:
        blocks = progress.track(table.iter_blocks(), description="Scoring")
        rows = suggest_rows(predictor, (extract_texts(block, text_columns) for block in blocks), count, seed)
    predicted = predictor.predict_labels(predictor.predict_scores(rows.texts)).predicted
    label_columns = [name for name in predictor.config.label_columns or [] if not is_positional_name(name)] or ["label"]
    blanks = {name: [None] * len(rows.texts) for name in label_columns if not find_columns(table, [name])}
    columns = {
        "row": rows.indices + 1,
        "suggested_label": predictor.labels.decode(predicted),
        "margin": rows.margins.round(6),
    }
    return append_columns(gather_rows(table, rows.indices + 1) | blanks, columns)


def _compute_margins(predictor: Predictor, scores: np.ndarray) -> np.ndarray:
    """Return the gap between the two likeliest labels, or the least distance of a label from its threshold."""
    if predictor.labels.multi_label:
        return np.abs(special.logit(scores) - special.logit(predictor.calibration.thresholds or 0.5)).min(1, initial=99)
    return np.diff(np.partition(scores, -2)[:, -2:])[:, 0]


def _keep_distinct(predictor: Predictor, candidates: Suggestions, max_count: int) -> Suggestions:
    """Return the least certain row of each group of near-duplicates, for the `max_count` least certain groups."""
    if not candidates.texts:
        return candidates
    candidates, tokenizer = candidates.take(candidates.margins.argsort(stable=True)), predictor.batch_tokenizer
    groups = find_duplicate_groups(tokenizer(candidates.texts), tokenizer.list_tokens())
    return candidates.take(np.sort(np.unique(groups.similar, return_index=True)[1])[:max_count])


def _embed_words(predictor: Predictor, texts: PackedTokenIds) -> np.ndarray:
    """Return the unit sum of each text's word vectors, weighted by their inverse frequency in `texts`."""
    vectors = predictor.get_weight("embedding.weight")
    weights = np.log1p(texts.text_count / np.bincount(texts.ids)[texts.ids], dtype=np.float32)
    sums = sparse.csr_array((weights, *texts), (texts.text_count, len(vectors))) @ vectors
    return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-9)


def _select_varied_rows(features: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return `count` ascending indices: the row nearest to the centre of each cluster."""
    centres, _ = kmeans_plusplus(features, count, random_state=seed, n_local_trials=1 if count > 1000 else None)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = KMeans(count, init=centres, max_iter=10).fit(features)
    order = np.linalg.norm(features - model.cluster_centers_[model.labels_], axis=1).argsort(stable=True)
    is_selected = np.zeros(len(features), bool)
    is_selected[order[np.unique(model.labels_[order], return_index=True)[1]]] = True
    return np.sort(np.argsort(~is_selected, stable=True)[:count])  # equal features can leave a cluster empty
