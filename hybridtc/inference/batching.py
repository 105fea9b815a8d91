"""Dividing texts into blocks for threads, and into batches for a model."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

# A large block lets the tokenizer and each kernel keep their tables in cache for longer. These bound its memory.
_MAX_BLOCK_CHARACTERS = 2_000_000
_MAX_BLOCK_TEXTS = 8192
_MAX_BLOCK_SCORES = 2**20  # texts × labels
_MIN_BLOCK_CHARACTERS = 30_000  # a smaller block gains less from a thread than the thread costs


def split_into_blocks(texts: Sequence[str], label_count: int, thread_count: int) -> list[Sequence[str]]:
    """Return consecutive blocks of `texts`: one, or about a multiple of `thread_count`."""
    stride = len(texts) // 64 + 1
    character_count = sum(map(len, texts[::stride])) * stride  # an estimate
    block_count = max(
        math.ceil(len(texts) / min(_MAX_BLOCK_TEXTS, _MAX_BLOCK_SCORES // label_count)),
        math.ceil(character_count / _MAX_BLOCK_CHARACTERS),
        min(thread_count, character_count // _MIN_BLOCK_CHARACTERS),
    )
    if block_count <= 1:
        return [texts]
    block_size = math.ceil(len(texts) / (math.ceil(block_count / thread_count) * thread_count))
    return [texts[start : start + block_size] for start in range(0, len(texts), block_size)]


def batch_by_length(lengths: np.ndarray, token_budget: int) -> Iterator[np.ndarray]:
    """Yield the indexes of rows of similar length, as many as fit `token_budget` when padded, and at least one."""
    order, start = np.argsort(-lengths, kind="stable"), 0
    while start < len(order):
        row_count = max(1, token_budget // max(lengths[order[start]], 4))
        yield order[start : start + row_count]
        start += row_count


def batch_by_token_count(lengths: np.ndarray, token_budget: int) -> list[np.ndarray]:
    """Return the indices of texts of similar length, in batches of about equal token counts up to `token_budget`."""
    order = np.argsort(-lengths, kind="stable")
    token_counts = lengths[order].cumsum()
    batch_count = math.ceil(token_counts[-1] / token_budget)
    boundaries = token_counts.searchsorted(np.arange(1, batch_count) * token_counts[-1] / batch_count, "right")
    return [batch for batch in np.split(order, boundaries) if len(batch)]
