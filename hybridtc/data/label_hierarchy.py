"""Labels that are paths, such as `billing > refund`."""

import re
from collections import Counter
from typing import Any

import numpy as np

from hybridtc.data.labels import LabelSet, to_indicator_matrix

_SEPARATOR = re.compile(r"(?<=[^\s\-=<>])\s*>\s*(?=[^\s=>])")  # not in "a->b", "a >= b" or ">50"


def split_label(label: Any) -> list[str]:
    return _SEPARATOR.split(str(label))


def get_ancestor(label: Any, depth: int) -> str:
    """Return the first `depth` parts of `label`, or its parent if `depth` is -1. A top-level label is its own."""
    parts = split_label(label)
    return " > ".join(parts[:depth] or parts)


def count_levels(labels: LabelSet) -> int:
    """Return the depth of the deepest label, or 1 if no two labels have the same top level."""
    paths = list(map(split_label, labels.names))
    return max(map(len, paths)) if max(Counter(path[0] for path in paths).values()) > 1 else 1


class Ancestors:
    """The ancestors of `labels` at one `depth`, as for `get_ancestor`.

    Attributes:
        labels: The distinct ancestors, in the order of their first descendants.
    """

    def __init__(self, labels: LabelSet, depth: int) -> None:
        names = [get_ancestor(name, depth) for name in labels.names]
        self.labels = LabelSet(list(dict.fromkeys(names)), labels.problem_type)
        self._ids = LabelSet(self.labels.values).encode(names)
        self._membership = to_indicator_matrix(self._ids, len(self.labels))

    def sum_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return each ancestor's probability: the sum of its labels' or, if they are independent, that any applies."""
        membership = self._membership[: scores.shape[1]]
        if self.labels.multi_label:
            return -np.expm1(np.log((1 - scores).clip(min=1e-12)) @ membership)
        return (scores @ membership).clip(max=1)

    def convert_targets(self, targets: np.ndarray) -> np.ndarray:
        """Convert `[rows]` label ids, or a `[rows, labels]` mask, to the same for the ancestors."""
        return self._ids[targets] if targets.ndim == 1 else targets @ self._membership[: targets.shape[1]] > 0
