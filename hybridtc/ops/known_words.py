"""Whether a text has a whole word of the vocabulary, as opposed to only punctuation and subwords."""

import torch
from torch import Tensor
from torch.nn import functional as F

from hybridtc.constants import CONTINUATION, PUNCTUATION, WORD
from hybridtc.kernels.tokens import find_known_words
from hybridtc.ops.arrays import as_array
from hybridtc.ops.batch import Batch
from hybridtc.ops.dispatch import BatchOp
from hybridtc.ops.packed_batch import PackedBatch


@BatchOp
def has_known_word(batch: Batch, roles: Tensor) -> Tensor:
    """Return `[texts, 1]`: whether some `WORD` token is not followed by a `CONTINUATION`."""
    role = torch.where(batch.mask, roles[batch.ids].long(), PUNCTUATION)
    next_role = F.pad(role, (0, 1))[:, 1:]
    return ((role == WORD) & (next_role != CONTINUATION)).sum(1, keepdim=True) > 0


@has_known_word.register_kernel
def _has_known_word_packed(batch: PackedBatch, roles: Tensor) -> Tensor:
    return torch.from_numpy(find_known_words(*batch.texts, as_array(roles)) != 0)
