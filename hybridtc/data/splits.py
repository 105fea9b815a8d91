"""Stratified splitting that keeps each group of near-duplicates in one partition."""

import numpy as np
from scipy import sparse


def split_stratified_groups(
    groups: np.ndarray, labels: sparse.csr_array, target_count: int, seed: int, excluded: np.ndarray | None = None
) -> np.ndarray:
    """Select whole groups of rows for a validation or test set, in proportion to the label frequencies.

    Every label keeps at least one row in the training set.

    Args:
        groups: The group id of each row, of shape [rows].
        labels: A 0/1 matrix of shape [rows, num_labels].
        target_count: The approximate number of rows to select.
        seed: The random seed.
        excluded: A boolean mask of shape [rows]. A group that contains such a row is never selected.

    Returns:
        A boolean mask of the selected rows, of shape [rows].
    """
    rng = np.random.default_rng(seed)
    label_counts = labels.sum(0)
    frequency_ranks = np.argsort(np.argsort(-label_counts, kind="stable")) + 1.0
    # A row's stratum is the rank of its rarest label, or 0 if it has no label.
    row_strata = (labels * frequency_ranks).max(1).toarray().astype(np.int64)
    stratum_sizes = np.bincount(row_strata)
    quotas = np.floor(stratum_sizes * target_count / len(groups) + rng.random(len(stratum_sizes)))
    quotas = np.minimum(quotas, stratum_sizes // 2)
    half_quotas = quotas / 2

    group_sizes = np.bincount(groups)
    group_strata = np.zeros(len(group_sizes), np.int64)
    np.maximum.at(group_strata, groups, row_strata)
    is_eligible = group_sizes <= stratum_sizes[group_strata] // 2
    if excluded is not None:
        is_eligible[groups[excluded]] = False
    candidates = rng.permutation(np.flatnonzero(is_eligible))

    is_selected = np.zeros(len(group_sizes), bool)
    for group in candidates[group_sizes[candidates] <= max(target_count // 4, 2)]:
        if group_sizes[group] <= quotas[group_strata[group]]:
            quotas[group_strata[group]] -= group_sizes[group]
            is_selected[group] = True
    # A larger group would dominate the metrics, so it is selected only while over half of its quota is unfilled.
    for group in candidates[~is_selected[candidates]]:
        if quotas[group_strata[group]] > half_quotas[group_strata[group]]:
            quotas[group_strata[group]] -= group_sizes[group]
            is_selected[group] = True

    # Groups with mixed labels can remove all of a label's training rows. Deselect those groups.
    training_counts = labels[~is_selected[groups]].sum(0)
    is_label_missing = (training_counts == 0) & (label_counts > 0)
    is_selected[groups[labels @ is_label_missing > 0]] = False
    return is_selected[groups]
