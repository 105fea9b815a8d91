"""Token ids of many texts, without padding."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from hybridtc.errors import HybridtcError
from hybridtc.kernels.jit import Array
from hybridtc.kernels.tokens import count_rejected_ids, filter_tokens, take_texts

_ABSENT_ID = -(2**63)


class PackedTokenIds(NamedTuple):
    """Text `i` is `ids[offsets[i] : offsets[i + 1]]`."""

    ids: Array  # [tokens], int32
    offsets: Array  # [texts + 1], int64

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def text_count(self) -> int:
        return len(self.offsets) - 1

    def take(self, text_indices: Array) -> PackedTokenIds:
        return PackedTokenIds(*take_texts(self.ids, self.offsets, text_indices))

    def select_tokens(self, token_indices: Array) -> PackedTokenIds:
        """Return the same texts with only the tokens at the ascending `token_indices`."""
        return PackedTokenIds(self.ids[token_indices], token_indices.searchsorted(self.offsets))

    def get_positions(self) -> Array:
        """Return each token's index in its text."""
        return np.arange(len(self.ids)) - self.offsets[:-1].repeat(self.lengths)

    @classmethod
    def concatenate(cls, ids: Sequence[Array], lengths: Sequence[int] | Array) -> Self:
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(np.concatenate(ids), offsets)


class TokenFilter(NamedTuple):
    """Removes the tokens that a model ignores, and checks the rest, since kernels do not check their indices."""

    vocab_size: int
    pad_token_id: int | None
    unk_token_id: int | None

    def __call__(self, ids: Array, offsets: Array, mask: Array | None = None) -> PackedTokenIds:
        """If there is a boolean `mask`, it alone decides which tokens are padding."""
        vocab_size, pad_id, unk_id = self
        pad_id, unk_id = _ABSENT_ID if pad_id is None else pad_id, _ABSENT_ID if unk_id is None else unk_id
        is_packed = mask is None and ids.dtype == np.int32 and offsets[0] == 0 and offsets[-1] == len(ids)
        if is_packed and not count_rejected_ids(ids, pad_id, unk_id, vocab_size):
            return PackedTokenIds(ids, offsets)
        ids, offsets, max_id = filter_tokens(ids, offsets, mask, pad_id, unk_id)
        if max_id >= vocab_size:
            raise HybridtcError(
                f"input_ids must be from 0 to vocab_size - 1 = {vocab_size - 1}, got {np.uint64(max_id).view(np.int64)}"
                ": use this model's tokenizer, or call resize_token_embeddings."
            )
        return PackedTokenIds(ids, offsets)
