"""Kernels over packed token ids. Text `i` is `ids[offsets[i] : offsets[i + 1]]`."""

from typing import Any

import numpy as np

from hybridtc.constants import CONTINUATION, WORD
from hybridtc.kernels.jit import Array, kernel


@kernel
def filter_tokens(ids: Array, offsets: Array, mask: Array | None, pad_id: int, unk_id: int) -> tuple[Array, Array, Any]:
    """Drop `unk_id` and the padding: the tokens where `mask` is false or, with no mask, those equal to `pad_id`.

    Returns the int32 ids, their offsets, and the largest id as an unsigned number, so that a negative id is huge.
    """
    kept_ids, kept_offsets = np.empty(len(ids), np.int32), np.zeros(len(offsets), np.int64)
    count, max_id = 0, np.uint64(0)
    for text in range(len(offsets) - 1):
        for token in range(np.uintp(offsets[text]), np.uintp(offsets[text + 1])):
            is_padding = ids[token] == pad_id if mask is None else not mask[token]
            if not is_padding and ids[token] != unk_id:
                kept_ids[np.uintp(count)] = ids[token]
                max_id = max(max_id, np.uint64(np.int64(ids[token])))
                count += 1
        kept_offsets[text + 1] = count
    return kept_ids[:count], kept_offsets, max_id


@kernel
def count_rejected_ids(ids: Array, pad_id: int, unk_id: int, vocab_size: int) -> int:
    """Count the int32 `ids` that are special or out of range. Unlike `filter_tokens`, this vectorizes."""
    count, pad, unk, limit = 0, np.int32(max(pad_id, -1)), np.int32(max(unk_id, -1)), np.uint32(vocab_size)
    for index in range(len(ids)):
        count += (ids[index] == pad) | (ids[index] == unk) | (np.uint32(ids[index]) >= limit)
    return count


@kernel
def take_texts(ids: Array, offsets: Array, texts: Array) -> tuple[Array, Array]:
    """Return the ids and the offsets of the texts with these indices."""
    new_offsets = np.zeros(len(texts) + 1, np.int64)
    for index, text in enumerate(texts):
        new_offsets[index + 1] = new_offsets[index] + offsets[text + 1] - offsets[text]
    new_ids = np.empty(new_offsets[-1], np.int32)
    for index, text in enumerate(texts):
        source, target = ids[offsets[text] :], new_ids[new_offsets[index] : new_offsets[index + 1]]
        for token in range(len(target)):
            target[token] = source[token]
    return new_ids, new_offsets


@kernel
def find_known_words(ids: Array, offsets: Array, roles: Array) -> Array:
    """Return `[texts, 1]`: 1.0 where some `WORD` token is not followed by a `CONTINUATION`, and 0.0 elsewhere."""
    has_word = np.zeros((len(offsets) - 1, 1), np.float32)
    for text in range(len(has_word)):
        end = offsets[text + 1]
        for token in range(offsets[text], end):
            if roles[ids[token]] == WORD and (token + 1 == end or roles[ids[token + 1]] != CONTINUATION):
                has_word[text, 0] = 1
                break
    return has_word


@kernel
def count_words(ids: Array, offsets: Array, roles: Array) -> Array:
    """Return `[2, texts]`: the number of `WORD` tokens, and of those that no `CONTINUATION` follows."""
    counts = np.zeros((2, len(offsets) - 1), np.int64)
    for text in range(len(offsets) - 1):
        word_count, split_count, is_after_word = 0, 0, False
        for token in range(offsets[text], offsets[text + 1]):
            split_count += is_after_word and roles[ids[token]] == CONTINUATION
            is_after_word = roles[ids[token]] == WORD
            word_count += is_after_word
        counts[0, text], counts[1, text] = word_count, word_count - split_count
    return counts
