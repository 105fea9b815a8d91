"""Finding the pairs of labels that the texts do not tell apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

_MIN_ROWS = 5  # of each label without the other
_RIVALS_PER_LABEL = 3
_MAX_AUC = 0.85  # for its one-sided 95% upper bound


def find_overlapping_labels(logits: np.ndarray, indicators: np.ndarray, labels: Sequence[Any]) -> list[dict[str, Any]]:
    """Return the pairs of `labels` whose rows the difference of their out-of-sample logits ranks poorly.

    Unlike a count of confusions, that AUC does not depend on the labels' frequencies. It is 0.5 for synonyms.

    Args:
        logits: `[rows, labels]`.
        indicators: `[rows, labels]` booleans.
    """
    pairs, centered_logits = set(), logits - logits.mean(0)
    for label_id in np.flatnonzero(indicators.sum(0) >= _MIN_ROWS).tolist():
        rivals = np.argsort(-centered_logits[indicators[:, label_id]].mean(0))[: _RIVALS_PER_LABEL + 1].tolist()
        pairs |= {(min(label_id, rival), max(label_id, rival)) for rival in rivals if rival != label_id}
    overlaps = []
    for first, second in sorted(pairs):
        rows = np.flatnonzero(indicators[:, first] != indicators[:, second])
        is_first = indicators[rows, first]
        if (row_count := min(is_first.sum(), (~is_first).sum())) < _MIN_ROWS:
            continue
        auc = max(float(roc_auc_score(is_first, logits[rows, first] - logits[rows, second])), 0.5)
        if auc + 1.645 * np.sqrt(auc * (1 - auc) / row_count) < _MAX_AUC:
            overlaps.append({"labels": [labels[first], labels[second]], "auc": auc})
    return sorted(overlaps, key=lambda overlap: overlap["auc"])
