"""Split rows into training and validation sets, with no near-duplicates across the two."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hybridtc.data.corpus import Corpus
from hybridtc.data.duplicate_detection import DuplicateGroups, find_duplicate_groups
from hybridtc.data.labels import to_strata_matrix
from hybridtc.data.splits import split_stratified_groups
from hybridtc.errors import HybridtcError, format_values
from hybridtc.text.batch_tokenizer import BatchTokenizer
from hybridtc.tokenizer_factory import build_tokenizer, list_tokens
from hybridtc.training.dataset import TokenizedDataset, concatenate_texts
from hybridtc.training.initialization import InitialState
from hybridtc.utils.console import logger


class Fold(NamedTuple):
    training: TokenizedDataset
    validation: TokenizedDataset


class Split(NamedTuple):
    folds: list[Fold]
    validation: TokenizedDataset  # the validation rows of all folds, in ascending order
    is_distinct: np.ndarray  # [validation rows], true for the first row of each group of near-duplicates

    def merge_folds(self, fold_values: Sequence[np.ndarray]) -> np.ndarray:
        """Return the values for each fold's validation rows as one array, in the order of `validation`."""
        return np.concatenate(fold_values)[np.concatenate([fold.validation.rows for fold in self.folds]).argsort()]


def select_test_rows(corpus: Corpus, target_count: int, seed: int) -> np.ndarray:
    """Return a mask of about `target_count` test rows, stratified by label, without needing a model's tokenizer.

    Raises:
        HybridtcError: If no row can be selected.
    """
    labels = corpus.build_label_set()
    tokenizer = build_tokenizer(corpus, None)
    groups = find_duplicate_groups(BatchTokenizer.from_tokenizer(tokenizer)(corpus.texts), list_tokens(tokenizer))
    label_matrix = to_strata_matrix(labels.encode(corpus.labels), len(labels))
    is_test, _ = _select_groups(groups, label_matrix, target_count, seed)
    if not is_test.any():
        raise HybridtcError(f"The {len(corpus):,} row(s) have too few distinct texts for a test split: add rows.")
    return is_test


def split_rows(
    dataset: TokenizedDataset,
    fingerprints: np.ndarray,
    validation: Corpus | None,
    initial_state: InitialState,
    validation_fraction: float,
    fold_count: int,
    seed: int,
) -> Split:
    """Return a split whose validation set has no training row of this run, or of the initial model.

    Args:
        dataset: All rows of the training corpus.
        fingerprints: `[rows]` text fingerprints of `dataset`.
        validation: An explicit validation set, which is filtered. If None, one is sampled from `dataset`.
        initial_state: Provides the tokenizer, the labels and the initial model's `seen_rows`.
        validation_fraction: The fraction of `dataset` to sample.
        fold_count: Above 1, the number of disjoint validation sets that `dataset` is divided into instead.
        seed: Seeds the sampling.

    Raises:
        HybridtcError: If no row of `validation` remains after filtering.
    """
    if validation is not None:
        return _filter_validation_rows(dataset, fingerprints, validation, initial_state)
    groups = find_duplicate_groups(dataset.texts, list_tokens(initial_state.tokenizer))
    label_matrix = to_strata_matrix(dataset.targets, len(initial_state.labels))
    is_seen = np.isin(fingerprints, initial_state.model.seen_rows)
    target_count = round(len(dataset) / fold_count if fold_count > 1 else validation_fraction * len(dataset))
    is_validation, group_ids = _select_groups(groups, label_matrix, target_count, seed, is_seen)
    masks = [is_validation]
    for fold_number in range(2, fold_count + 1):
        count = target_count if fold_number < fold_count else len(dataset)  # the last takes what rounding left over
        mask = split_stratified_groups(group_ids, label_matrix, count, seed, is_seen | is_validation)
        if mask.any():
            masks.append(mask)
            is_validation = is_validation | mask

    def select_rows(mask: np.ndarray) -> TokenizedDataset:
        return dataclasses.replace(dataset, rows=np.flatnonzero(mask))

    if len(masks) > 1:
        logger.info("Cross-validating on %s rows, in %d folds.", f"{is_validation.sum():,}", len(masks))
    elif is_validation.any():
        logger.info("Using %s rows for validation.", f"{is_validation.sum():,}")
    else:
        cause = "the previous model was trained on every row" if is_seen.all() else "no row could be split off"
        logger.warning("The validation set is empty, since %s. The model is neither evaluated nor calibrated.", cause)
    folds = [Fold(select_rows(~mask), select_rows(mask)) for mask in masks]
    return Split(folds, select_rows(is_validation), _mark_first_occurrences(group_ids[is_validation]))


def _select_groups(
    groups: DuplicateGroups,
    label_matrix: sparse.csr_array,
    target_count: int,
    seed: int,
    is_excluded: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of about `target_count` rows that splits no group, and the group ids that were used."""
    masks = [split_stratified_groups(group_ids, label_matrix, target_count, seed, is_excluded) for group_ids in groups]
    return _choose_grouping(groups, *masks)


def _choose_grouping(
    groups: DuplicateGroups, similar_mask: np.ndarray, duplicate_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask and group ids for similar texts, or those for duplicates if that more than doubles the rows.

    Similarity is chained transitively, so its groups can be too large for a split.
    """
    if 2 * similar_mask.sum() >= duplicate_mask.sum():
        return similar_mask, groups.similar
    return duplicate_mask, groups.duplicate


def _filter_validation_rows(
    training: TokenizedDataset, fingerprints: np.ndarray, validation: Corpus, initial_state: InitialState
) -> Split:
    """Drop the rows of `validation` that duplicate a training row, and its labels that the model lacks."""
    model_labels, tokenizer = initial_state.labels, initial_state.tokenizer
    all_labels = model_labels.union(validation.build_label_set())
    targets = all_labels.encode(validation.labels)
    texts = BatchTokenizer.from_tokenizer(tokenizer)(validation.texts)

    groups = find_duplicate_groups(concatenate_texts(training.texts, texts), list_tokens(tokenizer))
    training_count = len(training.texts.lengths)
    masks = [np.isin(ids[training_count:], ids[:training_count], invert=True) for ids in groups]
    is_usable, group_ids = _choose_grouping(groups, *masks)
    seen_fingerprints = np.concatenate([fingerprints, initial_state.model.seen_rows])
    is_usable &= np.isin(validation.compute_fingerprints(), seen_fingerprints, invert=True)
    if not is_usable.all():
        logger.warning(
            "%s validation row(s) are also training rows, or near-duplicates of them, and are excluded.",
            f"{(~is_usable).sum():,}",
        )

    if unknown_labels := all_labels.values[len(model_labels) :]:
        logger.warning("Ignoring label(s) that occur only in the validation set: %s.", format_values(unknown_labels))
        if model_labels.multi_label:
            targets = targets[:, : len(model_labels)]
        else:
            is_usable &= targets < len(model_labels)
    if not is_usable.any():
        raise HybridtcError(
            f"All {len(is_usable):,} validation row(s) duplicate a training row or have an unknown label",
            "omit validation, or pass other rows",
            "omit --eval-data, or pass other rows",
        )
    is_distinct = _mark_first_occurrences(group_ids[training_count:][is_usable])
    dataset = TokenizedDataset(texts, targets, np.flatnonzero(is_usable))
    return Split([Fold(training, dataset)], dataset, is_distinct)


def _mark_first_occurrences(values: np.ndarray) -> np.ndarray:
    _, first_indices = np.unique(values, return_index=True)
    return np.isin(np.arange(len(values)), first_indices)
