"""Validation of training data, and warnings about its quality."""

from collections import defaultdict

import numpy as np

from hybridtc.constants import MAX_LABELS
from hybridtc.data.corpus import Corpus
from hybridtc.data.fingerprints import fold_text
from hybridtc.data.label_spellings import group_spellings
from hybridtc.data.labels import PLACEHOLDER_LABELS, LabelSet, Targets, to_indicator_matrix
from hybridtc.errors import HybridtcError, format_values
from hybridtc.utils.console import logger

# A column with more distinct labels per row than this is rejected, if there are enough rows to tell.
_MAX_LABELS_PER_ROW = 0.8
_MIN_ROWS_FOR_CARDINALITY_CHECK = 20
_MAX_MEAN_TO_STD = 10_000
_MAX_MEAN_SHIFT = 10  # in standard deviations, in further training


def validate_labels(corpus: Corpus, labels: LabelSet, num_known_labels: int = 0) -> None:
    """Check that the number of labels is usable for training.

    Args:
        corpus: The training data.
        labels: The labels of the model to train.
        num_known_labels: The number of `labels` that come from a trained model, and so need not occur in `corpus`.

    Raises:
        HybridtcError: If there are fewer than 2 labels, more than `MAX_LABELS`, or almost one class per row.
    """
    if labels.regression:
        if not corpus.labels or min(corpus.labels) == max(corpus.labels):
            raise HybridtcError(
                "Regression needs at least 2 distinct labels, but no two rows differ: check the labels."
            )
        if abs(labels.target_mean) > _MAX_MEAN_TO_STD * labels.target_std:
            raise HybridtcError(
                f"The labels vary by only {labels.target_std:g} around {labels.target_mean:g}, which a model's 32-bit "
                "output cannot resolve: subtract a constant from them."
            )
        if abs(np.mean(corpus.labels) - labels.target_mean) > _MAX_MEAN_SHIFT * labels.target_std:
            raise HybridtcError(
                f"The labels average {np.mean(corpus.labels):g}, but the model's averaged {labels.target_mean:g}, with "
                f"a standard deviation of {labels.target_std:g}: convert them to its scale, or train a new model."
            )
        return
    num_labels, row_count = len(labels), len(corpus)
    if num_labels < 2:
        description = f"only one class, {format_values(labels.values)}" if num_labels else "no labels"
        raise HybridtcError(f"The training data has {description}: add rows so that it has at least 2 labels.")
    has_high_cardinality = num_labels - num_known_labels > _MAX_LABELS_PER_ROW * row_count
    if not labels.multi_label and row_count >= _MIN_ROWS_FOR_CARDINALITY_CHECK and has_high_cardinality:
        raise HybridtcError(
            f"The label column has {num_labels:,} distinct values in {row_count:,} rows, "
            "so it looks like an id, a text or a continuous value",
            "pass class labels as y, or use TextRegressor",
            "select the column of class labels with --label-column, or train with --task regression",
        )
    if num_labels > MAX_LABELS:
        raise HybridtcError(f"There are {num_labels:,} labels, and the limit is {MAX_LABELS:,}: merge some labels.")


def log_diagnostics(corpus: Corpus, labels: LabelSet, targets: Targets, fingerprints: np.ndarray) -> None:
    """Log the label distribution, and warn about likely data errors.

    Args:
        corpus: The training data.
        labels: The labels of the model to train.
        targets: The result of `labels.encode(corpus.labels)`.
        fingerprints: The fingerprint of each text, of shape [rows].

    Raises:
        HybridtcError: If every text is empty.
    """
    if labels.regression:
        extremes = min(corpus.labels), max(corpus.labels)
        logger.info("%s rows, with labels from %g to %g.", f"{len(corpus):,}", *extremes)
    else:
        _log_class_diagnostics(corpus, labels, targets, fingerprints)
    if empty_count := int((fingerprints == 0).sum()):
        if empty_count == len(corpus):
            raise HybridtcError("Every text is empty: check the text column.")
        logger.warning("%s row(s) have an empty text.", f"{empty_count:,}")


def _log_class_diagnostics(corpus: Corpus, labels: LabelSet, targets: Targets, fingerprints: np.ndarray) -> None:
    indicators = to_indicator_matrix(targets, len(labels))
    label_counts = indicators.sum(0).astype(int)
    order = np.argsort(-label_counts, kind="stable")
    entries = [f"{labels.names[index]!r:.40} {label_counts[index]:,}" for index in order]
    if len(entries) > 10:
        entries = [*entries[:5], "...", *entries[-4:]]
    logger.info("%s rows, %s labels: %s.", f"{len(corpus):,}", f"{len(labels):,}", ", ".join(entries))

    if placeholders := _find_placeholder_labels(labels, label_counts):
        logger.warning(
            "The label(s) %s are trained as classes. If they mark unlabelled rows, make them blank or None.",
            format_values(placeholders),
        )
    if 2 * (blank_count := int((indicators.sum(1) == 0).sum())) > len(corpus):
        logger.warning(
            "%s row(s) are trained as having none of the labels. If they are unlabelled, pass them with --unlabeled, "
            "or as None in Python.",
            f"{blank_count:,}",
        )
    if singletons := [name for name, count in zip(labels.names, label_counts, strict=True) if count == 1]:
        logger.warning("Only one row has the label %s, so it cannot be validated.", format_values(singletons))
    for spellings in group_spellings(labels.names).values():
        if len(spellings) > 1:
            logger.warning("The labels %s differ only in spelling, and are not merged.", format_values(spellings))
    # Irrational weights give each combination of labels a distinct sum.
    label_hashes = indicators @ np.sqrt(np.arange(len(labels)) + np.pi)
    if conflict_count := _count_label_conflicts(corpus, fingerprints, label_hashes):
        logger.warning("%s text(s) occur more than once with different labels.", f"{conflict_count:,}")


def _find_placeholder_labels(labels: LabelSet, label_counts: np.ndarray) -> list[str]:
    """Return the labels that may stand for no label. scikit-learn's -1 counts only if it is on most rows."""
    return [
        name
        for name, count in zip(labels.names, label_counts, strict=True)
        if name.casefold() in PLACEHOLDER_LABELS
        or (name == "-1" and 2 * count > label_counts.sum() and len(labels) > 2)
    ]


def _count_label_conflicts(corpus: Corpus, fingerprints: np.ndarray, label_hashes: np.ndarray) -> int:
    """Count the distinct texts that occur with more than one value of `label_hashes`."""
    _, group_ids, group_sizes = np.unique(fingerprints, return_inverse=True, return_counts=True)
    label_hashes_by_text = defaultdict(set)
    for text, is_repeated, label_hash in zip(corpus, group_sizes[group_ids] > 1, label_hashes, strict=True):
        if is_repeated and text.strip():
            # 32-bit fingerprints collide in a large corpus, so group by a 64-bit hash.
            label_hashes_by_text[hash(fold_text(text))].add(label_hash)
    return sum(len(hashes) > 1 for hashes in label_hashes_by_text.values())
