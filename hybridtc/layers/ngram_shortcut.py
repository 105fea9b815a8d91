"""The linear n-gram model whose scores are added to a network's logits."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybridtc.ops.batch import Batch
from hybridtc.ops.ngrams import compute_ngram_scores


class NgramShortcut(nn.Module):
    """A linear model over hashed unigrams and bigrams.

    The weights are initialized to zero. The training recipe fits them, and they are ordinary parameters after that.

    Args:
        num_buckets: Size of the hash table, a power of two.
        num_features: Number of n-grams that have weights.
        num_labels: Number of output scores.

    Attributes:
        slots: `[num_buckets]`, each bucket's row index in `weight`. Index 0 marks an unused bucket.
        squares: `[num_features + 1]`, each feature's squared IDF, for the L2 norm of a text's feature vector.
        weight: `[num_features + 1, num_labels]`.
        bias: `[num_labels]`.

    Shape:
        - Input: a `Batch`, of which only the token ids are used.
        - Output: a tensor of `[batch_size, num_labels]`.
    """

    def __init__(self, num_buckets: int, num_features: int, num_labels: int) -> None:
        super().__init__()
        self.slots = nn.Buffer(torch.zeros(num_buckets, dtype=torch.int32))
        self.squares = nn.Buffer(torch.ones(num_features + 1))
        self.weight = nn.Parameter(torch.zeros(num_features + 1, num_labels))
        self.bias = nn.Parameter(torch.zeros(num_labels))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.slots)
        nn.init.ones_(self.squares)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    @torch.no_grad()
    def sort_by_bucket(self) -> None:
        """Sort the features by bucket index, so that `slots` is a cumulative count. The scores do not change."""
        is_used = self.slots > 0
        row_order = F.pad(self.slots[is_used], (1, 0))
        self.weight.data = self.weight[row_order]
        self.squares.data = self.squares[row_order]
        self.slots.copy_(is_used.cumsum(0) * is_used)

    def estimate_document_counts(self, row_count: int) -> np.ndarray:
        """Return each bucket's document frequency, `[num_buckets]`, by inverting the IDF. Unused buckets have 0.

        Args:
            row_count: Number of training rows that the IDF was computed from.
        """
        slots = self.slots.cpu().numpy()
        idf = self.squares.float().sqrt().cpu().numpy()
        document_counts = np.maximum((row_count + 1) * np.exp(1 - idf) - 1, 0.01)  # a probe's word may be in no row
        return document_counts[slots] * (slots > 0)

    def forward(self, batch: Batch) -> Tensor:
        return compute_ngram_scores(batch, self.slots, self.weight, self.squares, self.bias)
