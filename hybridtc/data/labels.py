"""Encoding of labels as training targets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from hybridtc.data.problem_type import ProblemType
from hybridtc.errors import HybridtcError, format_values

Targets = Any  # [rows] label ids, a sparse [rows, num_labels] 0/1 matrix, or [rows] standardized floats

PLACEHOLDER_LABELS = {"na", "n/a", "#n/a", "nan", "null", "?", "tbd", "todo", "unlabeled", "unlabelled"}
_REGRESSION_LABEL = "score"
_REGRESSION_STRATA = 4

_COLLECTION_TYPES = (list, tuple, set, frozenset, np.ndarray)


def to_json_value(value: Any) -> Any:
    """Convert a label to a JSON scalar. 7.0 becomes 7, because pandas and spreadsheets convert integers to floats."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)


def get_label_name(label: Any) -> str:
    """Return the string by which `label` is matched."""
    return label if type(label) is str else str(to_json_value(label))


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN or a blank string."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float | np.floating) and bool(np.isnan(value)))


@dataclass
class LabelSet:
    """A mapping between labels and ids. Labels are matched by name, so 7 in JSON equals "7" in a CSV file.

    Attributes:
        values: The labels in id order, as JSON scalars.
        names: `values` as strings.
        problem_type: Whether a row has one label, a list of labels, or a number. For numbers, `values` has only
            the name of the model's output.
        target_mean: With `target_std`, how `encode` standardizes numbers.
    """

    values: list[Any]
    problem_type: ProblemType = ProblemType.SINGLE_LABEL
    target_mean: float = 0.0
    target_std: float = 1.0

    def __post_init__(self) -> None:
        self.multi_label = self.problem_type is ProblemType.MULTI_LABEL
        self.regression = self.problem_type is ProblemType.REGRESSION
        self.values = [to_json_value(value) for value in self.values]
        self.names = [str(value) for value in self.values]
        self._name_to_id = {name: index for index, name in enumerate(self.names)}
        if len(self._name_to_id) < len(self.names):
            raise HybridtcError(f"Labels must be unique, got {format_values(self.values)}.")

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def from_labels(cls, labels: Sequence[Any]) -> Self:
        """Collect the sorted distinct labels of a column. A column that contains a list is multi-label."""
        multi_label = any(isinstance(label, _COLLECTION_TYPES) for label in labels)
        values = {to_json_value(value) for value in set(_flatten_labels(labels) if multi_label else labels)}
        if any(isinstance(value, str) for value in values):
            values = set(map(str, values))
        return cls(sorted(values), ProblemType.MULTI_LABEL if multi_label else ProblemType.SINGLE_LABEL)

    @classmethod
    def from_numbers(cls, numbers: Sequence[float]) -> Self:
        return cls([_REGRESSION_LABEL], ProblemType.REGRESSION, float(np.mean(numbers)), float(np.std(numbers)) or 1.0)

    @classmethod
    def from_config(cls, config: Any) -> Self:
        """Read the labels of a model config. `label_values` restores their types if it agrees with `id2label`."""
        names = [config.id2label[index] for index in range(config.num_labels)]
        typed_values = config.label_values or []
        values = typed_values if list(map(str, typed_values)) == names else names
        return cls(values, ProblemType.from_config(config), config.target_mean or 0.0, config.target_std or 1.0)

    def get_config_fields(self) -> dict[str, Any]:
        """Return the config fields that store these labels."""
        return {
            "id2label": dict(enumerate(self.names)),
            "label2id": self._name_to_id,
            "label_values": None if self.values == self.names else self.values,
        }

    def union(self, other: LabelSet) -> LabelSet:
        """Return these labels with unchanged ids, followed by the labels that are only in `other`."""
        new_values = [value for value in other.values if str(value) not in self._name_to_id]
        return self if self.regression else replace(self, values=self.values + new_values)

    def decode(self, predictions: np.ndarray) -> list[Any]:
        """Convert ids of shape [rows] to labels, or booleans of shape [rows, num_labels] to lists of labels."""
        if predictions.ndim == 1:
            return [self.values[index] for index in predictions.tolist()]
        labels, ends = self.decode(predictions.nonzero()[1]), predictions.sum(1).cumsum().tolist()
        return [labels[start:end] for start, end in pairwise([0, *ends])]

    def encode(self, labels: Sequence[Any]) -> Targets:
        """Convert one label, list of labels or number per row to `Targets`.

        Raises:
            HybridtcError: If a row is a list and `multi_label` is False.
            KeyError: If a label is not in this set.
        """
        if self.regression:
            return ((np.array(labels, np.float64) - self.target_mean) / self.target_std).astype(np.float32)
        if not self.multi_label:
            if any(isinstance(label, _COLLECTION_TYPES) for label in labels):
                raise HybridtcError("Got lists of labels, but the model is single-label: pass one label per text.")
            label_to_id = {label: self._name_to_id[get_label_name(label)] for label in set(labels)}
            return np.array([label_to_id[label] for label in labels], np.int64)
        row_ids = [
            sorted({self._name_to_id[get_label_name(label)] for label in _flatten_labels([row])}) for row in labels
        ]
        offsets = np.cumsum([0, *map(len, row_ids)])
        indices = np.fromiter((index for ids in row_ids for index in ids), np.int32)
        return sparse.csr_array((np.ones(len(indices), np.float32), indices, offsets), (len(row_ids), len(self)))


def _flatten_labels(rows: Iterable[Any]) -> Iterator[Any]:
    """Yield the non-missing labels of `rows`, each of which is a label or a collection of labels."""
    for row in rows:
        labels = row if isinstance(row, _COLLECTION_TYPES) else [row]
        yield from (label for label in labels if not is_missing(label))


def to_indicator_matrix(targets: Targets, num_labels: int) -> sparse.csr_array:
    """Convert single-label or multi-label `targets` to a sparse 0/1 matrix of shape [rows, num_labels]."""
    if sparse.issparse(targets):
        return targets
    row_count = len(targets)
    offsets = np.arange(row_count + 1)
    return sparse.csr_array((np.ones(row_count, np.float32), targets, offsets), (row_count, num_labels))


def to_target_matrix(targets: Targets, num_labels: int) -> np.ndarray:
    """Return the dense `[rows, num_labels]` scores that a perfect model would give."""
    if ProblemType.from_targets(targets) is ProblemType.REGRESSION:
        return targets[:, None]
    return densify_targets(targets if targets.ndim == 2 else to_indicator_matrix(targets, num_labels))


def to_strata_matrix(targets: Targets, num_labels: int) -> sparse.csr_array:
    """Return a sparse 0/1 matrix of the groups that a split keeps in proportion: labels, or quantiles of numbers."""
    if ProblemType.from_targets(targets) is ProblemType.REGRESSION:
        targets, num_labels = targets.argsort().argsort() * _REGRESSION_STRATA // len(targets), _REGRESSION_STRATA
    return to_indicator_matrix(targets, num_labels)


def densify_targets(targets: Targets) -> np.ndarray:
    """Convert multi-label `targets` to a dense array. Return other targets unchanged."""
    return targets.toarray() if sparse.issparse(targets) else targets
