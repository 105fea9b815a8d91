"""Label semantics of Prodigy and spaCy exports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from hybridtc.data.labels import LabelSet
from hybridtc.data.table import Block, Table, to_list

ANSWER_COLUMN = "answer"
_PRODIGY_ANSWERS = {"accept", "reject", "ignore"}


@dataclass(frozen=True)
class AnnotationRules:
    """Adjustments to the parsed label cells of an export. For any other table they have no effect.

    Attributes:
        has_answer_column: Whether the table has Prodigy's `answer` column, which accepts or rejects each label.
        binary_label: The label `X` of a binary task, whose negative rows get the label `not X`.
    """

    has_answer_column: bool
    binary_label: str | None

    @classmethod
    def from_table(cls, table: Table, label_columns: Sequence[str], known_labels: LabelSet | None) -> Self:
        """Detect the rules from a sample of `table`.

        A task is binary if Prodigy's label column, or spaCy's `cats`, has a single label `X`. If a trained model's
        `known_labels` are given, they must also include `not X`.
        """
        has_answer_column = ANSWER_COLUMN not in label_columns and _has_prodigy_answers(table)
        cells = table.get_sample(label_columns[0]) if len(label_columns) == 1 else []
        names = {cell for cell in cells if isinstance(cell, str)} if has_answer_column else _get_spacy_labels(cells)
        binary_label = names.pop() if len(names) == 1 else None
        if known_labels is not None and f"not {binary_label}" not in known_labels.names:
            binary_label = None
        return cls(has_answer_column, binary_label)

    def apply(self, cells: list[Any], block: Block) -> list[Any]:
        """Return `cells`, the parsed labels of `block`, with `not X` for negative rows and None for unusable rows."""
        if self.has_answer_column:
            answers = to_list(block[ANSWER_COLUMN])
            cells = [self._apply_answer(cell, answer) for cell, answer in zip(cells, answers, strict=True)]
        if self.binary_label is not None:
            cells = [f"not {self.binary_label}" if cell == [] else cell for cell in cells]
        return cells

    def _apply_answer(self, cell: Any, answer: Any) -> Any:
        if answer == "accept":
            return cell
        # A rejection determines the correct label only in a binary task.
        if answer == "reject" and self.binary_label is not None and cell == self.binary_label:
            return []
        return None


def _has_prodigy_answers(table: Table) -> bool:
    if ANSWER_COLUMN not in table.columns:
        return False
    answers = {str(cell) for cell in table.get_sample(ANSWER_COLUMN) if cell is not None}
    return bool(answers) and answers <= _PRODIGY_ANSWERS


def _get_spacy_labels(cells: Sequence[Any]) -> set[str]:
    """Return the keys of the `cats` mappings in `cells`. A mapping with `choices` is Label Studio's, and is skipped."""
    mappings = (cell.get("cats", cell) for cell in cells if isinstance(cell, dict) and "choices" not in cell)
    return {name for mapping in mappings if isinstance(mapping, dict) for name in mapping}
