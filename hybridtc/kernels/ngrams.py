"""Hashing each text's unigrams and bigrams to rows of the n-gram shortcut, and summing those rows."""

from typing import Any

import numpy as np
from numba.extending import overload

from hybridtc.kernels.jit import Array, inlined, kernel
from hybridtc.kernels.memory import get_row_address, load, prefetch, store
from hybridtc.kernels.simd import LANES, splat

_PRIME = 2**31 - 1
_MAX_ID = 2**24 - 1
_PREFETCH_DISTANCE = 128


def _reduce_modulo_prime(value: Any) -> Any:
    return value % _PRIME


@overload(_reduce_modulo_prime)
def _overload_for_kernels(value):  # type: ignore[no-untyped-def]
    def fold_bits(value):  # type: ignore[no-untyped-def]
        """The same for `0 <= value < 2^63`, without a division, which cannot be vectorized: 2^31 ≡ 1."""
        value = (value & _PRIME) + (value >> 31)
        folded = np.uint32((value & _PRIME) + (value >> 31))
        return np.int64(min(folded, np.uint32(folded - _PRIME)))

    return fold_bits


def hash_ngram(previous_id: Any, token_id: Any) -> Any:
    """Return a 31-bit hash of a bigram, or of a unigram if `previous_id` is -1. Saved models depend on it.

    It uses only arithmetic that ONNX has, and stays below 2^63 for ids below 2^24.
    """
    linear = _reduce_modulo_prime((previous_id + 1) * 1_640_531_527 + token_id * 1_103_515_245 + 12_345)
    return _reduce_modulo_prime(linear * linear + token_id * 40_503)


_hash_ngram_inlined = inlined(hash_ngram)


@kernel
def compute_ngram_buckets(ids: Array, offsets: Array, bucket_count: int) -> Array:
    """Return `[tokens, 2]`: the buckets of each unigram and of the bigram that it ends.

    A text's first token ends no bigram, and has its unigram's bucket twice. `bucket_count` is a power of two.
    """
    buckets, mask = np.empty(2 * len(ids), np.int32), bucket_count - 1
    for token in range(1, len(ids)):  # one flat loop, which vectorizes; masking an id only tells LLVM its range
        previous_id, token_id = ids[token - 1] & _MAX_ID, ids[token] & _MAX_ID
        buckets[2 * token] = _hash_ngram_inlined(-1, token_id) & mask
        buckets[2 * token + 1] = _hash_ngram_inlined(previous_id, token_id) & mask
    for token in offsets:
        if token < len(ids):
            buckets[2 * token] = buckets[2 * token + 1] = _hash_ngram_inlined(-1, ids[token] & _MAX_ID) & mask
    return buckets.reshape(-1, 2)


@kernel
def find_ngram_rows(ids: Array, offsets: Array, slots: Array, row_count: int) -> tuple[Array, Array]:
    """Return each text's distinct rows other than row 0, and their offsets. `slots` maps a bucket to a row."""
    buckets = compute_ngram_buckets(ids, offsets, len(slots)).reshape(-1)
    rows, last_index = buckets, np.uintp(len(buckets) - 1)  # compacted in place
    is_seen = np.zeros(row_count // 8 + 1, np.uint8)  # one bit a row, to stay in cache
    row_offsets, count = np.zeros(len(offsets), np.int32), 0
    for text in range(len(offsets) - 1):
        indices = range(np.uintp(2 * offsets[text]), np.uintp(2 * offsets[text + 1]))
        end = count
        for index in indices:
            prefetch(get_row_address(slots, buckets[min(index + np.uintp(_PREFETCH_DISTANCE), last_index)]))
            rows[np.uintp(end)] = row = slots[np.uint32(buckets[index])]
            end += row != 0
        for index in range(np.uintp(count), np.uintp(end)):
            rows[np.uintp(count)] = row = rows[index]
            byte, bit = np.uint32(row >> 3), 1 << (row & 7)
            count += is_seen[byte] & bit == 0
            is_seen[byte] |= bit
        for index in range(np.uintp(row_offsets[text]), np.uintp(count)):
            is_seen[np.uint32(rows[index] >> 3)] = 0
        row_offsets[text + 1] = count
    return rows[:count], row_offsets


@kernel
def score_ngrams(ids: Array, offsets: Array, slots: Array, table: Array, bias: Array) -> Array:
    """Return `[texts, labels]`: each text's sum of weights over the root of its sum of squares, plus `bias`.

    `table` is `[rows, labels + 1]`: the weights and then the square, so that one cache miss fetches both.
    """
    rows, row_offsets = find_ngram_rows(ids, offsets, slots, len(table))
    label_count, last_index = len(bias), np.uintp(len(rows) - 1)
    out = np.empty((len(offsets) - 1, label_count), np.float32)
    sums = np.empty(label_count + LANES, np.float32)
    for text in range(len(out)):
        for column in range(0, label_count + 1, LANES):
            total = splat(0.0)
            for index in range(np.uintp(row_offsets[text]), np.uintp(row_offsets[text + 1])):
                later_row = rows[min(index + np.uintp(_PREFETCH_DISTANCE), last_index)]
                prefetch(get_row_address(table, later_row) + 4 * column)
                total += load(table, (rows[index], column))
            store(sums, (column,), total)
        factor = np.float32(1 / np.sqrt(np.maximum(sums[label_count], 1e-12)))
        for label in range(label_count):
            out[text, label] = sums[label] * factor + bias[label]
    return out
