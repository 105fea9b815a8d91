"""What `forward` returns, and the hidden states and embeddings that it derives from the result of `encode`."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import SequenceClassifierOutput

from hybridtc.errors import HybridtcError
from hybridtc.ops.batch import Batch, PaddedBatch
from hybridtc.ops.pooling import mean_pool
from hybridtc.ops.symbol import Symbol


@dataclass
class PenalizedOutput(SequenceClassifierOutput):
    """The output in training without `labels`. The caller computes the loss, and should add `penalty` to it."""

    penalty: Tensor | None = None


def pool_features(encoded: Any) -> Any:
    """Return the texts' `[texts, features]` embeddings, from the result of `encode`."""
    if isinstance(encoded, Batch):
        return mean_pool(encoded)
    if isinstance(encoded, Symbol) or (isinstance(encoded, Tensor) and encoded.dim() == 2):
        return encoded
    raise HybridtcError(f"An embedding needs `encode` to return a Batch or [texts, features], got {encoded!r:.60}.")


def expand_features(encoded: Any, is_present: Tensor) -> Tensor:
    """Return `[texts, tokens, features]`, whose mean over the positions `is_present` is the text's embedding.

    A position has the state that `encode` gave its token, if there is one, and otherwise the embedding itself.
    """
    states = pool_features(encoded).unsqueeze(1)
    if isinstance(encoded, PaddedBatch):
        has_state = encoded.restore_input_order(encoded.mask.unsqueeze(2), 1)
        states = torch.where(has_state, encoded.restore_input_order(encoded.vectors, 1), states)
    return states * is_present.unsqueeze(2)
