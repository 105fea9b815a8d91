"""Pseudo-rehearsal: synthetic rows that replace the previous training rows in further training.

A saved model contains no text, so the rows are sampled from the model itself. Training on them together with the
new rows preserves the model's predictions on inputs that the new rows do not cover.
"""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from hybridtc.data.labels import Targets, to_target_matrix
from hybridtc.data.problem_type import ProblemType, compute_softmax
from hybridtc.inference.thresholding import Calibration, apply_thresholds
from hybridtc.kernels.ngrams import compute_ngram_buckets
from hybridtc.models.base import TextModel
from hybridtc.models.predictor import compute_logits
from hybridtc.text.packed_ids import PackedTokenIds
from hybridtc.training.calibration import Prior
from hybridtc.training.dataset import TokenizedDataset, concatenate_targets, concatenate_texts

_MIN_ROWS = 2000
_MAX_ROWS = 20_000
_ROWS_PER_NEW_ROW = 4
_MAX_LENGTH = 256
_MAX_TOKEN_TYPES = 10_000
_MIN_ABSENT_FRACTION = 0.1  # relative to the number of new rows; up to it, rehearsal is skipped
_PREVIOUS_VALIDATION_FRACTION = 0.2  # an estimate


@dataclass
class Rehearsal:
    """Synthetic rows, with the previous model's predictions as their targets.

    Attributes:
        model: The previous model.
        absent_row_count: The number of its training rows that the new corpus lacks.
        texts: The synthetic texts.
        targets: The predictions of the whole model, including its shortcut and calibration.
        network_scores: `[rows, labels]` from its network alone, which are the new network's soft targets.
    """

    model: TextModel
    absent_row_count: int
    texts: PackedTokenIds
    targets: Targets
    network_scores: np.ndarray

    def get_prior(self) -> Prior:
        """Return the previous model's calibration, weighted by the estimated number of absent validation rows."""
        calibration = Calibration.from_dict(self.model.config.calibration)
        row_count = _PREVIOUS_VALIDATION_FRACTION * self.absent_row_count
        return Prior(calibration, row_count, has_shortcut=self.model.shortcut is not None)

    @torch.no_grad()
    def average_weights(self, network: TextModel, initial_network: TextModel, row_count: int) -> None:
        """Interpolate `network`, which was trained on `row_count` rows, up to halfway towards `initial_network`."""
        if network.config.num_labels != self.model.config.num_labels:
            return  # the initial weights of a new label are random
        fraction = 0.5 * self.absent_row_count / (self.absent_row_count + row_count)
        initial_tensors = initial_network.state_dict()
        for name, tensor in network.state_dict().items():
            if tensor.is_floating_point():
                tensor.lerp_(initial_tensors[name].to(tensor), fraction)

    def extend_dataset(self, dataset: TokenizedDataset) -> TokenizedDataset:
        """Return a dataset of the rows of `dataset`, followed by the synthetic rows."""
        pool_size, num_labels = self.network_scores.shape
        soft_targets = dataset.soft_targets
        if soft_targets is None:
            soft_targets = to_target_matrix(dataset.targets, num_labels)
        return TokenizedDataset(
            texts=concatenate_texts(dataset.texts, self.texts),
            targets=concatenate_targets(dataset.targets, self.targets),
            rows=np.append(dataset.rows, len(dataset.texts.lengths) + np.arange(pool_size)),
            soft_targets=np.concatenate([soft_targets, self.network_scores]),
            pool_size=dataset.pool_size + pool_size,
            weights=dataset.weights,
        )


def count_pseudo_labelled_rows(model: TextModel) -> int:
    """Return the number of unlabelled rows that `model` learnt from. It has no fingerprints for them."""
    return (model.config.recipe or {}).get("pseudo_labelled_rows", 0)


def count_absent_rows(model: TextModel, fingerprints: np.ndarray) -> int:
    """Return the number of training rows of `model` that are not in `fingerprints`, or 0 if it is negligible."""
    absent_row_count = int(np.isin(model.seen_rows.cpu().numpy(), fingerprints, invert=True).sum())
    absent_row_count += count_pseudo_labelled_rows(model)
    return absent_row_count if absent_row_count > _MIN_ABSENT_FRACTION * len(fingerprints) else 0


def sample_rehearsal(
    model: TextModel, fingerprints: np.ndarray, lengths: np.ndarray, num_labels: int, seed: int
) -> Rehearsal | None:
    """Sample synthetic rows from `model`, or return None if the new rows include nearly all its training rows.

    Args:
        model: The previous model, which is not modified.
        fingerprints: `[new rows]` text fingerprints.
        lengths: `[new rows]` token counts, from which the synthetic lengths are drawn.
        num_labels: The number of labels, including new ones.
        seed: Seeds the sampling.
    """
    if not (absent_row_count := count_absent_rows(model, fingerprints)):
        return None
    model = copy.deepcopy(model).cpu().float().eval()
    config, problem_type = model.config, ProblemType.from_config(model.config)
    config.target_mean = config.target_std = None  # training uses standardized values
    rng = np.random.default_rng(seed)
    row_count = min(absent_row_count, int(np.clip(_ROWS_PER_NEW_ROW * len(fingerprints), _MIN_ROWS, _MAX_ROWS)))
    texts = _sample_texts(model, rng.choice(lengths, row_count).clip(1, _MAX_LENGTH), rng)

    label_padding = ((0, 0), (0, num_labels - config.num_labels))
    scores = problem_type.compute_scores(compute_logits(model, texts))
    targets = scores[:, 0]
    if not config.regression:
        targets = apply_thresholds(scores, config.multi_label, Calibration.from_dict(config.calibration)).predicted
    if config.multi_label:
        targets = sparse.csr_array(np.pad(targets, label_padding).astype(np.float32))

    network = copy.deepcopy(model)
    network.shortcut = None
    network.config.calibration = None
    network.config.abstain_on_unknown = False
    network_scores = np.pad(problem_type.compute_scores(compute_logits(network, texts)), label_padding)
    return Rehearsal(model, absent_row_count, texts, targets, network_scores)


def _sample_texts(model: TextModel, lengths: np.ndarray, rng: np.random.Generator) -> PackedTokenIds:
    """Sample each text's tokens independently from P(token | label), proportional to P(token) P(label | token)."""
    frequencies = _estimate_token_frequencies(model)
    token_ids = np.argsort(-frequencies, kind="stable")[:_MAX_TOKEN_TYPES].astype(np.int32)
    single_token_texts = PackedTokenIds(token_ids, np.arange(len(token_ids) + 1))
    probabilities = ProblemType.from_config(model.config).compute_scores(compute_logits(model, single_token_texts))
    if model.config.regression:  # as if the labels were "low" and "high"
        probabilities = compute_softmax(np.hstack([-probabilities, probabilities]))
    token_labels = np.sort(np.arange(len(lengths)) % probabilities.shape[1]).repeat(lengths)
    samples = []
    for label_id, token_count in zip(*np.unique(token_labels, return_counts=True), strict=True):
        weights = frequencies[token_ids] * (probabilities[:, label_id].astype(np.float64) + 1e-9)
        samples.append(rng.choice(token_ids, token_count, p=weights / weights.sum()))
    return PackedTokenIds.concatenate(samples, lengths)


def _estimate_token_frequencies(model: TextModel) -> np.ndarray:
    """Return `[vocab_size]` frequencies, from the shortcut's IDF if any, and Zipf's law: low ids are frequent."""
    config = model.config
    token_ids = np.arange(config.vocab_size)
    frequencies = 1 / (token_ids + 10.0)
    if model.shortcut is not None:
        buckets = compute_ngram_buckets(token_ids, np.arange(len(token_ids) + 1), len(model.shortcut.slots))[:, 0]
        row_count = len(model.seen_rows) + count_pseudo_labelled_rows(model)
        frequencies = model.shortcut.estimate_document_counts(row_count)[buckets] + frequencies
    special_ids = [token_id for token_id in (config.pad_token_id, config.unk_token_id) if token_id is not None]
    frequencies[special_ids] = 0
    return frequencies
