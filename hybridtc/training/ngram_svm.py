"""Fit the n-gram shortcut: one linear SVM per label, on TF-IDF features of unigrams and bigrams.

For a class, each feature is also scaled by the square root of its naive Bayes log-count ratio (after Wang and Manning
2012).
"""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC, LinearSVR

from hybridtc.data.labels import Targets, to_indicator_matrix, to_target_matrix
from hybridtc.data.problem_type import ProblemType
from hybridtc.kernels.ngrams import compute_ngram_buckets, find_ngram_rows
from hybridtc.layers.ngram_shortcut import NgramShortcut
from hybridtc.text.packed_ids import PackedTokenIds
from hybridtc.training.dataset import TokenizedDataset, concatenate_targets, concatenate_texts
from hybridtc.training.probe import Lexicon, fit_probe
from hybridtc.training.rehearsal import Rehearsal
from hybridtc.utils.console import create_progress_bar

_MAX_BUCKETS = 2**21
_MAX_TOKENS = 12_000_000  # a larger corpus is subsampled, to bound memory
_MAX_NONZEROS = 400_000_000  # summed over the labels' feature matrices; above it, negative rows are subsampled
_MIN_TOKENS_FOR_PRUNING = 100_000  # a smaller corpus also keeps the n-grams that occur once
_MAX_PROBE_ROWS, _MAX_PROBE_TARGETS = 50_000, 10_000_000
_BYTES_PER_VALUE = 4


def fit_shortcut_models(
    dataset: TokenizedDataset,
    row_weights: np.ndarray,
    num_labels: int,
    max_megabytes: float,
    seed: int,
    lexicon: Lexicon | None,
    rehearsal: Rehearsal | None,
) -> list[NgramShortcut]:
    """Return the parts of a shortcut, which have the same features: the SVM, and then any probe.

    Args:
        dataset: The training rows.
        row_weights: `[rows]` sample weights.
        num_labels: The number of outputs.
        max_megabytes: The limit on the size of the shortcut's tensors.
        seed: Seeds the subsampling and the solver.
        lexicon: The static embedding for the probe. Its entries become features.
        rehearsal: Its synthetic rows are added, and its model's shortcut is merged into the SVM. That includes the
            previous probe, so no new one is fitted.
    """
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(dataset))
    sample_size = max(1, dataset.texts.lengths[dataset.rows[order]].cumsum().searchsorted(_MAX_TOKENS))
    sample_indices = np.sort(order[:sample_size])
    rows = dataset.rows[sample_indices]
    texts = dataset.texts.take(rows)
    row_weights = row_weights[sample_indices].astype(np.float64)
    targets, problem_type = dataset.targets[rows], ProblemType.from_targets(dataset.targets)

    shortcut, absent_fractions = _select_features(texts, num_labels, max_megabytes, lexicon, rehearsal)
    probes = []
    if lexicon is not None and rehearsal is None:
        subset = np.sort(rng.permutation(len(rows))[: min(_MAX_PROBE_ROWS, _MAX_PROBE_TARGETS // num_labels)])
        soft_targets = dataset.soft_targets
        scores = to_target_matrix(targets[subset], num_labels) if soft_targets is None else soft_targets[rows[subset]]
        probes.append(fit_probe(shortcut, lexicon, texts.take(subset), scores, row_weights[subset], problem_type))
    if rehearsal is not None:
        texts, targets = concatenate_texts(texts, rehearsal.texts), concatenate_targets(targets, rehearsal.targets)
        row_weights = np.append(row_weights, np.ones(len(rehearsal.texts.lengths)))

    features, idf = _extract_features(shortcut, texts), np.sqrt(shortcut.squares.numpy())
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if problem_type is ProblemType.REGRESSION:
            svms = iter([_fit_regression_svm(features, targets, row_weights, seed)])
        else:
            svms = _fit_label_svms(features, targets, num_labels, row_weights, rng, seed)
        for label_id, (coefficients, bias) in enumerate(svms):
            shortcut.weight.data[:, label_id] = torch.from_numpy(coefficients * idf)
            shortcut.bias.data[label_id] = bias
    if rehearsal is not None:
        _merge_previous_weights(shortcut, rehearsal, absent_fractions)
    return [shortcut, *probes]


def _select_features(
    texts: PackedTokenIds, num_labels: int, max_megabytes: float, lexicon: Lexicon | None, rehearsal: Rehearsal | None
) -> tuple[NgramShortcut, np.ndarray]:
    """Select the most frequent n-grams that fit in `max_megabytes`, and compute their IDF.

    Returns:
        An unfitted shortcut, and `[features + 1]`: of the rows that contain each feature, the fraction that are
        previous training rows absent from `texts`. Index 0 is not a feature, and has that fraction of all rows.
    """
    max_values = int(max_megabytes * 1e6) // _BYTES_PER_VALUE
    max_buckets = max(2, min(_MAX_BUCKETS, max_values // 2))
    entry_count = 0 if lexicon is None else len(lexicon.hashes)
    num_buckets = 2 ** int(np.log2(np.clip(max(16 * len(texts.ids), 64 * entry_count), 2, max_buckets)))

    absent_row_count = 0 if rehearsal is None else rehearsal.absent_row_count
    absent_counts = np.zeros(1)
    if rehearsal is not None and rehearsal.model.shortcut is not None:
        absent_counts = rehearsal.model.shortcut.estimate_document_counts(absent_row_count)
    num_buckets = max(num_buckets, len(absent_counts))
    absent_counts = np.tile(absent_counts, num_buckets // len(absent_counts))  # a bucket is the low bits of a hash

    counts = np.bincount(compute_ngram_buckets(*texts, num_buckets).ravel(), minlength=num_buckets)
    min_count = 1 if len(texts.ids) < _MIN_TOKENS_FOR_PRUNING else 2
    priorities = np.where((counts >= min_count) | (absent_counts > 0), counts + absent_counts, 0)
    if lexicon is not None:  # an entry ranks about with the n-grams that occur twice, and by its own frequency
        np.maximum.at(priorities, lexicon.get_buckets(num_buckets), np.linspace(2.5, 1.5, entry_count))
    candidates = np.flatnonzero(priorities)
    sorted_candidates = candidates[np.argsort(-priorities[candidates], kind="stable")]
    max_features = max(1, (max_values - num_buckets) // (num_labels + 1))
    selected_buckets = sorted_candidates[:max_features]

    shortcut = NgramShortcut(num_buckets, len(selected_buckets), num_labels)
    slots, squared_idf = shortcut.slots.numpy(), shortcut.squares.numpy()
    slots[selected_buckets] = np.arange(1, len(selected_buckets) + 1)
    absent_counts = np.append(absent_row_count, absent_counts[selected_buckets])
    feature_ids, _ = find_ngram_rows(*texts, slots, len(squared_idf))
    document_counts = absent_counts + np.bincount(feature_ids, minlength=len(squared_idf))
    document_counts[0] += len(texts.lengths)
    squared_idf[:] = (np.log((1 + document_counts[0]) / (1 + document_counts)) + 1) ** 2
    return shortcut, absent_counts / document_counts.clip(min=1e-9)


def _extract_features(shortcut: NgramShortcut, texts: PackedTokenIds) -> sparse.csr_array:
    """Return `[texts, features + 1]`: the IDF values of each text's n-grams, L2-normalized."""
    slots, squared_idf = shortcut.slots.numpy(), shortcut.squares.numpy()
    feature_ids, offsets = find_ngram_rows(*texts, slots, len(squared_idf))
    values = np.sqrt(squared_idf, dtype=np.float64)[feature_ids]
    return normalize(sparse.csr_array((values, feature_ids, offsets), (texts.text_count, len(squared_idf))), copy=False)


def _fit_regression_svm(
    features: sparse.csr_array, targets: np.ndarray, row_weights: np.ndarray, seed: int
) -> tuple[np.ndarray, float]:
    svm = LinearSVR(C=0.5, loss="squared_epsilon_insensitive", dual=True, tol=0.01, max_iter=200, random_state=seed)
    svm.fit(features, targets, row_weights)
    return svm.coef_, float(svm.intercept_[0])


def _fit_label_svms(
    features: sparse.csr_array,
    targets: Targets,
    num_labels: int,
    row_weights: np.ndarray,
    rng: np.random.Generator,
    seed: int,
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the coefficients and bias of each label's SVM."""
    label_matrix = to_indicator_matrix(targets, num_labels).tocsc()
    negative_fraction = min(1.0, _MAX_NONZEROS / num_labels / max(features.nnz, 1))
    is_binary = num_labels == 2 and targets.ndim == 1  # label 0's SVM is then the negation of label 1's
    with create_progress_bar() as progress:
        for label_id in progress.track(range(is_binary, num_labels), description="Fitting the n-gram shortcut"):
            is_positive = label_matrix[:, [label_id]].toarray().ravel() > 0
            is_sampled = is_positive | (rng.random(len(is_positive)) < negative_fraction)
            sample_weights = np.where(is_positive, row_weights, row_weights / negative_fraction)[is_sampled]
            coefficients, bias = _fit_svm(features[is_sampled], is_positive[is_sampled], sample_weights, seed)
            if is_binary:
                yield -coefficients, -bias
            yield coefficients, bias


def _fit_svm(
    features: sparse.csr_array, is_positive: np.ndarray, sample_weights: np.ndarray, seed: int
) -> tuple[np.ndarray, float]:
    """Return the coefficients and bias of a binary SVM. `features` is scaled in place."""
    num_features = features.shape[1]
    if is_positive.all() or not is_positive.any():
        return np.zeros(num_features), 1.0 if is_positive.any() else -1.0
    positive_counts = np.bincount(features[is_positive].indices, minlength=num_features)
    negative_counts = np.bincount(features.indices, minlength=num_features) - positive_counts
    # Smoothing is proportional to each class's size, so that a zero count in a rare class is weak evidence.
    positive_fraction = (positive_counts.sum() + 1) / (features.nnz + 2)
    count_ratios = (positive_counts / positive_fraction + 2) / (negative_counts / (1 - positive_fraction) + 2)
    scales = np.sqrt(np.abs(np.log(count_ratios)))
    features.data *= scales[features.indices]
    svm = LinearSVC(C=1.5, dual=True, tol=0.1, max_iter=200, random_state=seed)
    svm.fit(features, is_positive, sample_weights)
    return svm.coef_[0] * scales, float(svm.intercept_[0])


@torch.no_grad()
def _merge_previous_weights(shortcut: NgramShortcut, rehearsal: Rehearsal, absent_fractions: np.ndarray) -> None:
    """Average each weight with the previous shortcut's, weighted by the number of rows that each was fitted on."""
    previous_shortcut = rehearsal.model.shortcut
    if previous_shortcut is None:
        return
    fractions = torch.from_numpy(absent_fractions).float().unsqueeze(1)
    network_weight, shortcut_weight = rehearsal.get_prior().weights
    margin_scale = network_weight / shortcut_weight  # converts the saved weights from logits back to margins
    num_labels = len(previous_shortcut.bias)
    previous_slots = previous_shortcut.slots.repeat(len(shortcut.slots) // len(previous_shortcut.slots))
    previous_feature_ids = torch.zeros(len(shortcut.weight), dtype=torch.int32)
    previous_feature_ids[shortcut.slots] = previous_slots
    previous_weights = margin_scale * previous_shortcut.weight[previous_feature_ids[1:]]
    shortcut.weight[1:, :num_labels].lerp_(previous_weights, fractions[1:])
    shortcut.bias[:num_labels].lerp_(margin_scale * previous_shortcut.bias, fractions[0])
