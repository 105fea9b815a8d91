"""The early exit's first stage, and its decision for each text."""

import numpy as np

from hybridtc.kernels.jit import Array, kernel
from hybridtc.kernels.lookup_table import TableView
from hybridtc.kernels.matmul import TILE_ROWS, multiply
from hybridtc.kernels.pooling import sum_pool_forward

_CHUNK_TEXTS = 8 * TILE_ROWS  # whose activations stay in the L1 cache


@kernel
def first_stage_forward(
    words: TableView,
    offsets: Array,
    hidden_panels: Array,
    hidden_affine: Array,
    output_panels: Array,
    output_affine: Array,
) -> Array:
    """Return the logits `[texts, labels]` of `FirstStage`, from its projected `words`. Every text takes this path."""
    logits, dim = np.empty((len(offsets) - 1, output_affine.shape[1]), np.float32), words.table.shape[1]
    for first in range(0, len(logits), _CHUNK_TEXTS):
        chunk_logits = logits[first : first + _CHUNK_TEXTS]
        count = len(chunk_logits)
        features, means = np.empty((count, 2 * dim), np.float32), np.empty((count, 1, dim), np.float32)
        sum_pool_forward(words, offsets[first:], True, means, features)
        for text in range(count):
            for column in range(dim):
                features[text, dim + column] = means[text, 0, column]
        hidden = np.empty((count, hidden_affine.shape[1]), np.float32)
        multiply(hidden, features, hidden_panels, hidden_affine, 0.0)
        multiply(chunk_logits, hidden, output_panels, output_affine, -np.inf)
    return logits


@kernel
def compute_margins(logits: Array, boundaries: Array | None) -> Array:
    """Return `[texts]`: how far `logits` are from another prediction.

    That is the gap between the two largest or, for a multi-label model, the least distance to its `boundaries`.
    """
    margins = np.empty(len(logits), np.float32)
    for text in range(len(logits)):
        if boundaries is None:
            first = second = np.float32(-np.inf)
            for label in range(logits.shape[1]):
                first, second = max(first, logits[text, label]), max(second, min(first, logits[text, label]))
            margins[text] = first - second
        else:
            margins[text] = np.inf
            for label in range(logits.shape[1]):
                margins[text] = min(margins[text], abs(logits[text, label] - boundaries[label]))
    return margins


@kernel
def find_late_texts(logits: Array, boundaries: Array | None, threshold: float, band: float) -> Array:
    """Return the indices of the texts that do not exit: those whose margin is under `threshold + band`."""
    margins, indices, count = compute_margins(logits, boundaries), np.empty(len(logits), np.int64), 0
    for text in range(len(margins)):
        indices[count] = text
        count += not margins[text] >= threshold + band
    return indices[:count]


@kernel
def blend_logits(
    logits: Array, late_texts: Array, late_logits: Array, boundaries: Array | None, threshold: float, band: float
) -> Array:
    """Return the result of `ops.early_exit.exit_early`, given the `late_logits` of only the `late_texts`."""
    result, margins = logits.copy(), compute_margins(logits, boundaries)
    for index, text in enumerate(late_texts):
        weight = min((threshold + band - margins[text]) / band, 1)
        for label in range(logits.shape[1]):
            result[text, label] += weight * (late_logits[index, label] - logits[text, label])
    return result
