"""A linear model over the set of a text's unigrams and bigrams.

Each n-gram hashes to a bucket, and `slots` maps a bucket to a row of weights. Row 0 stands for the unused buckets.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from hybridtc.kernels.ngrams import find_ngram_rows, hash_ngram
from hybridtc.ops.arrays import as_array
from hybridtc.ops.batch import Batch
from hybridtc.ops.dispatch import BatchOp
from hybridtc.ops.packed_batch import PackedBatch


@BatchOp
def compute_ngram_scores(batch: Batch, slots: Tensor, weight: Tensor, squares: Tensor, bias: Tensor) -> Tensor:
    """Return `[texts, labels]`: a text's sum of `weight` rows over the root of their sum of `squares`, plus `bias`."""
    ids, mask = batch.ids, batch.mask
    hashes = torch.cat([hash_ngram(-1, ids), hash_ngram(ids[:, :-1], ids[:, 1:])], 1)
    rows = (slots[hashes % len(slots)].long() * torch.cat([mask, mask[:, 1:]], 1)).sort(1).values
    is_counted = (rows != F.pad(rows, (1, 0))[:, :-1]).unsqueeze(2)  # a first occurrence, other than of row 0
    sums = (F.embedding(rows, weight).float() * is_counted).sum(1)
    return sums / (squares[rows].unsqueeze(2).float() * is_counted).sum(1).clamp(min=1e-12).sqrt() + bias


@compute_ngram_scores.register_kernel
def _compute_packed(batch: PackedBatch, slots: Tensor, weight: Tensor, squares: Tensor, bias: Tensor) -> Tensor:
    rows, offsets = map(torch.from_numpy, find_ngram_rows(*batch.texts, as_array(slots), len(squares)))
    sums, square_sums = (F.embedding_bag(rows, table, offsets[:-1], mode="sum") for table in (weight, squares[:, None]))
    return sums / square_sums.clamp(min=1e-12).sqrt() + bias
