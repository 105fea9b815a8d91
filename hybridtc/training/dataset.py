"""The dataset, sampler and collator that `RecipeTrainer` uses."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse

from hybridtc.data.labels import Targets, densify_targets
from hybridtc.models.predictor import build_model_inputs
from hybridtc.text.packed_ids import PackedTokenIds

_MAX_REPEATS = 10
_MAX_BATCHES_PER_CHUNK = 50  # the rows of a chunk are sorted by length


@dataclass
class TokenizedDataset(torch.utils.data.Dataset):
    """A selection of rows of a tokenized corpus.

    Attributes:
        texts: The token ids of the whole corpus.
        targets: The targets of the whole corpus.
        rows: The indices of the selected rows, which may repeat.
        soft_targets: `[corpus rows, labels]` scores that replace `targets` in the loss.
        pool_size: The number of trailing entries of `rows` that each epoch subsamples (see `EpochSampler`).
        weights: The sample weights of the first rows of the corpus. Any others weigh 1.
    """

    texts: PackedTokenIds
    targets: Targets
    rows: np.ndarray
    soft_targets: np.ndarray | None = None
    pool_size: int = 0
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> int:
        return self.rows[index]  # only the index, so that `Collator` can gather a whole batch in one call

    def gather_texts(self) -> PackedTokenIds:
        return self.texts.take(self.rows)

    def gather_targets(self) -> np.ndarray:
        """Return `[rows]` label ids or numbers, or `[rows, labels]` indicators for multi-label data."""
        return densify_targets(self.targets[self.rows])

    def gather_weights(self, rows: np.ndarray) -> np.ndarray:
        if self.weights is None:
            return np.ones(len(rows), np.float32)
        return np.where(rows < len(self.weights), self.weights.take(rows, mode="clip"), np.float32(1))


def concatenate_texts(first: PackedTokenIds, second: PackedTokenIds) -> PackedTokenIds:
    return PackedTokenIds.concatenate([first.ids, second.ids], np.concatenate([first.lengths, second.lengths]))


def concatenate_targets(first: Targets, second: Targets) -> Targets:
    return sparse.vstack([first, second], "csr") if sparse.issparse(first) else np.concatenate([first, second])


def compute_repeat_counts(label_matrix: sparse.csr_array) -> np.ndarray:
    """Return each row's oversampling factor: `sqrt(mean label count / count of the row's rarest label)`.

    The square root raises the recall of rare labels at little cost in accuracy.
    """
    label_counts = label_matrix.sum(0)
    mean_count = label_counts.sum() / max(np.count_nonzero(label_counts), 1)
    label_factors = np.sqrt(mean_count / label_counts.clip(min=1))
    return (label_matrix * label_factors).max(1).toarray().astype(np.int64).clip(1, _MAX_REPEATS)


@dataclass
class EpochSampler(torch.utils.data.Sampler):
    """A permutation that depends only on `seed` and `epoch`, so that all ranks and a resumed run agree on it.

    Attributes:
        batch_size: The global batch size, over all ranks.
        lengths: `[rows]` token counts. If given, rows of similar length are batched together.
        pool_size: The number of trailing rows that are subsampled. Each epoch draws at most as many of them as
            there are other rows.
    """

    row_count: int
    seed: int
    batch_size: int
    lengths: np.ndarray | None = None
    pool_size: int = 0
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return min(self.row_count, 2 * (self.row_count - self.pool_size))

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self.seed, self.epoch])
        pool_start = self.row_count - self.pool_size
        candidates = np.append(np.arange(pool_start), pool_start + rng.permutation(self.pool_size))
        order = rng.permutation(candidates[: len(self)])
        if self.lengths is not None:
            batches_per_chunk = int(np.clip(len(order) // (4 * self.batch_size), 1, _MAX_BATCHES_PER_CHUNK))
            chunk_ids = np.arange(len(order)) // (batches_per_chunk * self.batch_size)
            order = order[np.lexsort((self.lengths[order], chunk_ids))]
            full_batches = order[: len(order) - len(order) % self.batch_size].reshape(-1, self.batch_size)
            rng.shuffle(full_batches)  # a view, so this permutes `order`
        return iter(order.tolist())


@dataclass
class Collator:
    """Build the model's inputs and `labels` from row indices, with each text cropped to `crop_length` tokens."""

    dataset: TokenizedDataset
    device: torch.device
    crop_length: int | None

    def __call__(self, batch: list[int]) -> dict[str, Any]:
        rows = np.array(batch)
        texts = self.dataset.texts.take(rows)
        if self.crop_length is not None and texts.lengths.max() > self.crop_length:
            texts = _crop_texts(texts, self.crop_length)
        targets = self.dataset.targets if self.dataset.soft_targets is None else self.dataset.soft_targets
        inputs = {**build_model_inputs(texts, self.device), "labels": torch.from_numpy(densify_targets(targets[rows]))}
        if self.dataset.weights is not None:
            inputs["sample_weight"] = torch.from_numpy(self.dataset.gather_weights(rows))
        return inputs


def _crop_texts(texts: PackedTokenIds, crop_length: int) -> PackedTokenIds:
    """Return a random span of at most `crop_length` tokens of each text."""
    lengths = texts.lengths
    # Start positions are drawn beyond both ends and then clipped, so that the first and last tokens are not
    # undersampled.
    starts = (torch.rand(len(lengths)).numpy() * (lengths + crop_length)).astype(np.int64) - crop_length
    starts = texts.offsets[:-1] + starts.clip(0, (lengths - crop_length).clip(0))
    span_lengths = lengths.clip(max=crop_length)
    spans = [texts.ids[start : start + length] for start, length in zip(starts, span_lengths, strict=True)]
    return PackedTokenIds.concatenate(spans, span_lengths)
