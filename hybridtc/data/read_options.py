"""Options for reading data files, and the read rules that a model saves from its training data."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from hybridtc.data.labels import LabelSet
from hybridtc.errors import HybridtcError

Task = Literal["classification", "regression"]


@dataclass(frozen=True)
class SavedRules:
    """The settings that the training data was read with. A later file's contents, or an option, can override them.

    Attributes:
        text_columns: The names of the text columns.
        label_columns: The names of the label columns.
        header: Whether the file had a header row. None for a format with named fields, such as JSON.
        label_separators: The strings at which label cells were split. An empty list disables splitting, and
            None infers the separators.
        exact_labels: Whether merging of label spellings was disabled.
        labels: The labels that cells are matched to.
    """

    text_columns: Sequence[str] = ()
    label_columns: Sequence[str] = ()
    header: bool | None = None
    label_separators: Sequence[str] | None = None
    exact_labels: bool = False
    labels: LabelSet | None = None

    @classmethod
    def from_attributes(cls, source: Any, labels: LabelSet) -> Self:
        """Read the `text_columns`, `label_columns` and `read_rules` attributes of a config or a corpus."""
        rules = source.read_rules or {}
        return cls(
            text_columns=source.text_columns or (),
            label_columns=source.label_columns or (),
            header=rules.get("header"),
            label_separators=rules.get("label_separators"),
            exact_labels=rules.get("exact_labels", False),
            labels=labels,
        )

    @classmethod
    def from_config(cls, config: Any) -> Self:
        return cls.from_attributes(config, LabelSet.from_config(config))


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading a data file, equivalent to the command-line flags. An empty or None option is inferred.

    Attributes:
        text_columns: Column names, or 1-based column numbers as strings. Multiple columns are joined with newlines.
        label_columns: Column names or numbers. Multiple columns are one 0/1 column per label, or contain one
            label each.
        header: Whether the file has a header row.
        encoding: A codec name, such as `"cp1252"`.
        label_separator: The string at which label cells are split, or `"none"` to disable splitting.
        exact_labels: Whether to keep different spellings of a label as different labels.
        task: Whether the labels are classes or numbers. By default they are a trained model's kind, or else
            classes, unless they look continuous, which is an error.

    Raises:
        HybridtcError: If `label_separator` is an empty string, or `encoding` or `task` is unknown.
    """

    text_columns: Sequence[str] = ()
    label_columns: Sequence[str] = ()
    header: bool | None = None
    encoding: str | None = None
    label_separator: str | None = None
    exact_labels: bool = False
    task: Task | None = None
    saved: SavedRules = SavedRules()
    needs_labels: bool = True  # False for prediction and distillation, which accept unlabelled texts

    def __post_init__(self) -> None:
        if self.task not in (None, "classification", "regression"):
            raise HybridtcError(f"task must be 'classification' or 'regression', got {self.task!r}.")
        if self.label_separator == "":
            raise HybridtcError("--label-separator is empty: pass a string such as ',', or none.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError as error:
            raise HybridtcError(
                f"--encoding {self.encoding!r} is not an encoding: pass a codec name such as utf-8 or cp1252."
            ) from error

    @property
    def regression(self) -> bool:
        return self.task == "regression" or (
            self.task is None and bool(self.saved.labels and self.saved.labels.regression)
        )

    @property
    def column_names(self) -> list[str]:
        """The names that a header is expected to contain, excluding column numbers."""
        explicit_names = [name for name in (*self.text_columns, *self.label_columns) if not name.isdecimal()]
        return [*explicit_names, *self.saved.text_columns, *self.saved.label_columns]

    def with_config(self, config: Any) -> Self:
        """Return a copy of these options with the read rules that are saved in a model's `config`."""
        return replace(self, saved=SavedRules.from_config(config))
