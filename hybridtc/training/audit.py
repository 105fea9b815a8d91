"""Finding wrong labels, by scoring each row with cheap models that were not fitted on it."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

from hybridtc.constants import AUTO
from hybridtc.data import diagnostics
from hybridtc.data.corpus import Corpus
from hybridtc.data.duplicate_detection import find_duplicate_groups
from hybridtc.data.fingerprints import fold_text
from hybridtc.data.labels import to_target_matrix
from hybridtc.errors import HybridtcError
from hybridtc.evaluation.label_overlap import find_overlapping_labels
from hybridtc.inference.thresholding import Calibration, apply_thresholds
from hybridtc.ops.packed_batch import PackedBatch
from hybridtc.text.batch_tokenizer import BatchTokenizer
from hybridtc.tokenizer_factory import list_tokens
from hybridtc.training.calibration import fit_blend, fit_thresholds
from hybridtc.training.dataset import TokenizedDataset
from hybridtc.training.global_state import TRAINING_LOCK
from hybridtc.training.initialization import create_initial_state
from hybridtc.training.ngram_svm import fit_shortcut_models
from hybridtc.training.options import TrainingOptions
from hybridtc.training.probe import Lexicon
from hybridtc.training.seeding import fork_random_state
from hybridtc.utils.console import logger

_FOLD_COUNT = 4
_SHORTCUT_MEGABYTES = 22
_PRIOR_WEIGHTS = [1.5, 0.5, 2.0]  # of the n-gram SVM, the probe and the neighbors
_NEIGHBOR_INVERSE_TEMPERATURE = 15  # multiplies a cosine
_MAX_NEIGHBOR_PAIRS, _MIN_VOTERS = 200_000_000, 2000
_MAX_TRUSTED_ERROR_SCORE, _MIN_TRUSTED_FRACTION = 0.97, 0.85


@dataclass
class LabelAudit:
    """The result of `audit_labels`.

    Attributes:
        rows: The labelled rows, the likeliest error first. Each has the fields that `hybridtc audit` adds, whose `row`
            counts from 1, and its `index` in `X`.
        overlaps: The pairs of `labels` that are hard to tell apart, the worst first, with the `auc` of doing so.
    """

    rows: list[dict[str, Any]]
    overlaps: list[dict[str, Any]]


def audit_labels(
    X: Any, y: Any, vectors: str | os.PathLike | Sequence[str | os.PathLike] | None = AUTO, seed: int = 0
) -> LabelAudit:
    """Rank the rows by how likely their labels are wrong, as `hybridtc audit` does.

    Args:
        X: The texts, as for `TextClassifier.fit`.
        y: Their labels, or lists of labels. Rows with a missing label are skipped.
        vectors: As for `TextClassifier`. Only a static embedding among them is used.
        seed: Seeds the division into folds.

    Raises:
        HybridtcError: If the labels are invalid for training.
    """
    result = audit_corpus(Corpus.from_arrays(X, y), TrainingOptions("scnn", vectors, seed=seed))
    return LabelAudit([{"index": row["row"] - 1, **row} for row in result.rows], result.overlaps)


def audit_corpus(corpus: Corpus, options: TrainingOptions) -> LabelAudit:
    fingerprints = corpus.compute_fingerprints()
    with TRAINING_LOCK, fork_random_state(options.seed):
        state = create_initial_state(corpus, fingerprints, options)
    labels, texts = state.labels, BatchTokenizer.from_tokenizer(state.tokenizer)(corpus.texts)
    dataset = TokenizedDataset(texts, labels.encode(corpus.labels), np.arange(len(corpus)))
    diagnostics.log_diagnostics(corpus, labels, dataset.targets, fingerprints)
    target_matrix = to_target_matrix(dataset.targets, len(labels))
    group_ids = find_duplicate_groups(texts, list_tokens(state.tokenizer)).duplicate
    lexicon, rng = state.build_lexicon(), np.random.default_rng(options.seed)
    embeddings = None if lexicon is None else lexicon.embed_texts(texts)

    # Wrong labels blur the models, so a second pass fits them without the rows that the first one suspects most.
    is_trusted = np.ones(len(corpus), bool)
    for pass_number in (1, 2):
        logger.info("Cross-validating, pass %d of 2.", pass_number)
        folds = _assign_folds(group_ids, target_matrix.argmax(1), rng)
        components = _cross_validate(dataset, folds, is_trusted, len(labels), lexicon, options.seed)
        if embeddings is not None:
            voters = rng.permutation(np.flatnonzero(is_trusted))
            components.append(_vote_by_neighbors(embeddings, target_matrix, group_ids, voters))
        blend = fit_blend(components, dataset.gather_targets(), default_weights=_PRIOR_WEIGHTS[: len(components)])
        logits = blend.combine_logits(components)
        scores = labels.problem_type.compute_scores(logits)
        error_scores = np.abs(scores - target_matrix).max(1)
        is_trusted = error_scores <= max(_MAX_TRUSTED_ERROR_SCORE, np.quantile(error_scores, _MIN_TRUSTED_FRACTION))
    thresholds = fit_thresholds(scores, target_matrix) if labels.multi_label else None
    predicted = apply_thresholds(scores, labels.multi_label, Calibration(thresholds=thresholds)).predicted
    is_disputed = (predicted != dataset.gather_targets()).reshape(len(corpus), -1).any(1)
    # With more labels, a correct one more often has a low probability.
    is_likely_error = is_disputed & (error_scores >= 1 - 0.2 / (len(labels) - 1) ** 0.5)

    row_numbers = np.asarray(corpus.row_numbers)
    conflicts, suggested_labels = _find_conflicts(corpus, target_matrix), labels.decode(predicted)
    rows = [
        {
            "row": row_numbers.item(index),
            "suggested_label": suggested_labels[index],
            "error_score": round(error_scores.item(index), 6),
            "likely_error": is_likely_error.item(index),
            "conflicting_row": row_numbers.item(conflicts[index]) if index in conflicts else None,
        }
        for index in np.argsort(-error_scores, kind="stable").tolist()
    ]
    return LabelAudit(rows, find_overlapping_labels(logits, target_matrix > 0, labels.values))


def _assign_folds(group_ids: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each row's fold. Duplicates share one, or a wrong label would confirm itself."""
    _, first_rows, group_indices = np.unique(group_ids, return_index=True, return_inverse=True)
    if len(first_rows) < _FOLD_COUNT:
        raise HybridtcError(f"An audit needs at least {_FOLD_COUNT} distinct texts, got {len(first_rows)}.")
    order = np.lexsort((rng.random(len(first_rows)), strata[first_rows]))
    return (order.argsort() % _FOLD_COUNT)[group_indices]


@torch.no_grad()
def _cross_validate(
    dataset: TokenizedDataset,
    folds: np.ndarray,
    is_trusted: np.ndarray,
    num_labels: int,
    lexicon: Lexicon | None,
    seed: int,
) -> list[np.ndarray]:
    """Return `[rows, labels]` scores from the n-gram SVM, and any probe, of the other folds' trusted rows."""
    components = np.zeros((1 if lexicon is None else 2, len(dataset), num_labels), np.float32)
    for fold in range(_FOLD_COUNT):
        training, rows = (
            dataclasses.replace(dataset, rows=np.flatnonzero(is_trusted & (folds != fold))),
            np.flatnonzero(folds == fold),
        )
        models = fit_shortcut_models(
            training, np.ones(len(training)), num_labels, _SHORTCUT_MEGABYTES, seed, lexicon, None
        )
        components[:, rows] = [model(PackedBatch(dataset.texts.take(rows), torch.empty(0))) for model in models]
    return list(components)


def _vote_by_neighbors(
    embeddings: np.ndarray, target_matrix: np.ndarray, group_ids: np.ndarray, voters: np.ndarray
) -> np.ndarray:
    """Return each row's `[labels]` log-odds by the labels of the first `voters`, of which the nearest count most."""
    embeddings = normalize(embeddings - embeddings.mean(0))
    voters = voters[: max(_MAX_NEIGHBOR_PAIRS // len(embeddings), _MIN_VOTERS)]
    voter_embeddings, voter_targets, log_odds = embeddings[voters].T, target_matrix[voters], []
    for rows in gen_batches(len(embeddings), 256):
        weights = np.exp(_NEIGHBOR_INVERSE_TEMPERATURE * (embeddings[rows] @ voter_embeddings))
        weights[group_ids[rows, None] == group_ids[voters]] = 0
        log_odds.append(np.log1p(weights @ voter_targets) - np.log1p(weights @ (1 - voter_targets)))
    return np.concatenate(log_odds)


def _find_conflicts(corpus: Corpus, target_matrix: np.ndarray) -> dict[int, int]:
    """Map each row to one that has the same text, ignoring case and whitespace, and other labels."""
    first_rows: dict[int, dict[bytes, int]] = defaultdict(dict)  # by the text's hash, and then by the labels
    keys = [
        (hash(fold_text(text)), row.nonzero()[0].tobytes()) for text, row in zip(corpus, target_matrix, strict=True)
    ]
    for index, (text_hash, label_key) in enumerate(keys):
        first_rows[text_hash].setdefault(label_key, index)
    return {
        index: next(row for key, row in first_rows[text_hash].items() if key != label_key)
        for index, (text_hash, label_key) in enumerate(keys)
        if len(first_rows[text_hash]) > 1 and text_hash != hash("")
    }
