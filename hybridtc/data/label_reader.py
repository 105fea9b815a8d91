"""Conversion of a table's label columns to one label, list of labels or number per row."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from hybridtc.data.annotation_rules import ANSWER_COLUMN, AnnotationRules
from hybridtc.data.cell_parsing import decode_indicators, parse_boolean, parse_label_cell
from hybridtc.data.column_profile import normalize_cell
from hybridtc.data.label_separators import detect_separators, split_cell
from hybridtc.data.label_spellings import find_merges
from hybridtc.data.labels import get_label_name
from hybridtc.data.numeric_labels import NumberParser, TotalFilter, validate_discrete_labels
from hybridtc.data.read_options import ReadOptions
from hybridtc.data.table import Block, Table, to_list
from hybridtc.errors import HybridtcError, format_values

_BLANK = ""  # resolves to an empty list if cells are split at a separator, and otherwise to a missing label
_MULTI_HOT_VALUES = ("0", "1", "0.0", "1.0", "true", "false")
_MAX_LOGGED_MERGES = 5


class LabelReader:
    """Reads labels in two steps: `read_cells` parses each block, and `resolve_labels` infers the format of the cells.

    Args:
        table: The table to read.
        columns: Its label columns, from `detect_label_columns`.
        options: The read options, including the rules and labels of a trained model.

    Attributes:
        label_order: The labels in order, if the table defines them. Such labels are neither split nor merged.
    """

    def __init__(self, table: Table, columns: Sequence[str], options: ReadOptions) -> None:
        if options.regression and len(columns) > 1:
            raise HybridtcError(f"Regression takes one label column, got {format_values(columns)}: select one.")
        self.table = table
        self.columns = columns
        self.options = options
        self._known_labels = options.saved.labels
        self._known_names = self._known_labels.names if self._known_labels else []
        self._exact_labels = options.exact_labels or options.saved.exact_labels
        self._separators = _get_configured_separators(options)
        self._has_indicator_columns = len(columns) > 1 and _are_indicator_columns(table, columns)
        self.label_order = list(columns) if self._has_indicator_columns else table.class_names.get("".join(columns))
        self._annotation_rules = AnnotationRules.from_table(table, columns, self._known_labels)
        self._number_parser = NumberParser(f"column {format_values(columns)} of {table.name}")
        self._total_filter = TotalFilter()
        self._merges: dict[str, str] = {}
        self._format_note = ""

    def read_cells(self, block: Block) -> list[Any]:
        """Parse each row of `block` to a label, a list of labels, `_BLANK`, or None if the row is unusable."""
        if not self.columns:
            return [None] * len(block[self.table.columns[0]])
        columns = [to_list(block[name]) for name in self.columns]
        if self.options.regression:
            return columns[0]
        if self._has_indicator_columns:
            cells: list[Any] = decode_indicators(self.columns, zip(*columns, strict=True))
        elif len(columns) > 1:
            cells = [parse_label_cell(list(row)) for row in zip(*columns, strict=True)]
        elif self.columns[0] == "annotations":  # in Label Studio, an empty list is an unlabelled task
            cells = [parse_label_cell(cell or None) for cell in columns[0]]
        else:
            labels = (parse_label_cell(cell, self.label_order) for cell in columns[0])
            cells = [_BLANK if label is None else label for label in labels]
        return self._annotation_rules.apply(cells, block)

    def resolve_labels(self, cells: list[Any]) -> list[Any]:
        """Convert the output of `read_cells` to labels.

        Returns:
            For each row, a label, a list of labels or a number. An unlabelled row is None.

        Raises:
            HybridtcError: If the format is ambiguous, or incompatible with the labels of the trained model.
        """
        if self.options.regression:
            return self._total_filter.remove_total(self._number_parser.parse_cells(cells))
        if self.options.task is None and self._known_labels is None and self.options.label_separator is None:
            validate_discrete_labels(cells)
        if self.label_order is None:
            cells = self._merge_spellings(self._decode_multi_hot(self._split_cells(cells)))
        labels = [None if cell == _BLANK else cell for cell in cells]
        list_lengths = {len(label) for label in labels if isinstance(label, list)}
        if list_lengths and not self._infer_multi_label(list_lengths):
            return [next(iter(label), None) if isinstance(label, list) else label for label in labels]
        return labels

    def get_notes(self) -> list[str]:
        """Return descriptions of the inferred label format, for `log_detected_columns`."""
        notes = [f"labels from {format_values(self.columns) or 'no column'}"]
        if self._format_note:
            notes.append(self._format_note)
        if self._annotation_rules.has_answer_column:
            notes.append(f"filtered by {ANSWER_COLUMN!r}")
        if self._merges:
            merges = [f"{name!r:.40} into {target!r:.40}" for name, target in sorted(self._merges.items())]
            if len(merges) > _MAX_LOGGED_MERGES:
                merges = [*merges[:_MAX_LOGGED_MERGES], f"{len(merges) - _MAX_LOGGED_MERGES:,} more"]
            notes.append(f"merged {' and '.join(merges)} (--exact-labels disables merging)")
        return notes

    def get_rules(self) -> dict[str, Any]:
        """Return the settings that a model saves as `config.read_rules`."""
        return {"header": self.table.header, "label_separators": self._separators, "exact_labels": self._exact_labels}

    def make_no_labels_error(self) -> HybridtcError:
        """Return the error to raise if no row of the table has a label."""
        if self.table.class_names and self.table.get_sample(self.columns[0]):
            return HybridtcError(
                f"Every label of {self.table.name} is -1, as in a test split with withheld labels: "
                "append @validation, or another labelled split, to its name."
            )
        return HybridtcError(f"{self.table.name} has no labelled rows: check the column {format_values(self.columns)}.")

    def _split_cells(self, cells: list[Any]) -> list[Any]:
        """Split string cells at the label separators, after detecting any that are not configured."""
        if self._separators == []:
            return cells
        separators = list(self._separators or [])
        known_names = set(self._known_names)
        strings = dict.fromkeys(cell for cell in cells if isinstance(cell, str) and cell not in known_names)
        # Java and PostgreSQL print lists without quotes, as [a, b] and {a,b}.
        are_bracketed = all(cell[:1] + cell[-1:] in ("[]", "{}", "") for cell in strings)
        are_unquoted_lists = are_bracketed and (bool(separators) or any("," in cell for cell in strings))
        if are_unquoted_lists:
            separators = separators or [","]
        elif self.options.label_separator is None:
            unsplit_cells = [cell for cell in strings if len(split_cell(cell, separators)) == 1]
            separators += detect_separators(unsplit_cells, known_names)
        if not separators:
            return cells
        self._separators = separators
        self._format_note = f"multi-label, split at {format_values(separators)}"
        labels_by_cell: dict[Any, list[str]] = {
            cell: split_cell(cell[1:-1] if are_unquoted_lists else cell, separators) for cell in strings
        }
        return [labels_by_cell.get(cell, [cell]) if isinstance(cell, str | int | float) else cell for cell in cells]

    def _decode_multi_hot(self, cells: list[Any]) -> list[Any]:
        """If all cells are 0/1 lists of one length, convert each to the indices of its ones."""
        vectors = [cell for cell in cells if cell not in (None, _BLANK, [])]
        lengths = {len(vector) if isinstance(vector, list) else 0 for vector in vectors}
        if len(lengths) != 1 or (num_labels := lengths.pop()) < 2:
            return cells
        if not all(str(value).lower() in _MULTI_HOT_VALUES for vector in vectors for value in vector):
            return cells
        if num_labels < len(self._known_names):
            raise HybridtcError(
                f"{self.table.name} has 0/1 vectors of length {num_labels}, "
                f"but the model has {len(self._known_names)} labels."
            )
        self._format_note = f"0/1 vectors for the labels 0 to {num_labels - 1}"
        return [decode_indicators(range(num_labels), [cell])[0] if cell else None for cell in cells]

    def _merge_spellings(self, cells: list[Any]) -> list[Any]:
        if self._exact_labels:
            return cells
        labels = (label for cell in cells for label in (cell if isinstance(cell, list) else [cell]))
        name_counts = Counter(get_label_name(label) for label in labels if label is not None and label != _BLANK)
        merges = find_merges(name_counts, self._known_names)
        if not merges:
            return cells
        self._merges |= merges

        def merge_label(label: Any) -> Any:
            return None if label is None else merges.get(get_label_name(label), label)

        return [list(map(merge_label, cell)) if isinstance(cell, list) else merge_label(cell) for cell in cells]

    def _infer_multi_label(self, list_lengths: set[int]) -> bool:
        """Return whether list cells are multi-label data. Annotation tools export single labels as lists too."""
        known_labels = self._known_labels
        max_length = max(list_lengths)
        if max_length > 1 and known_labels is not None and not known_labels.multi_label:
            raise HybridtcError(
                f"Rows of {self.table.name} have up to {max_length} labels, but the model is single-label: "
                "keep one label per row, or train a new model on this data."
            )
        if max_length > 1 or (known_labels and known_labels.multi_label):
            self._format_note = self._format_note or "multi-label"
            return True
        if known_labels is None and (self._separators or self._has_indicator_columns):
            return True
        if known_labels is None and 0 in list_lengths and self._separators is None:
            raise HybridtcError(
                f"No row of {self.table.name} has more than one label, and some have none: pass --label-separator "
                "none to skip those as unlabelled, or --label-separator ',' to train a multi-label model on all rows."
            )
        self._format_note = "single-label"
        return False


def _get_configured_separators(options: ReadOptions) -> Sequence[str] | None:
    """Return the label separators: an empty list if splitting is disabled, and None if they must be inferred."""
    if options.label_separator is None:
        return options.saved.label_separators
    separator = options.label_separator.replace("\\t", "\t").replace("\\n", "\n")
    return [] if separator.lower() == "none" else [separator]


def _are_indicator_columns(table: Table, columns: Sequence[str]) -> bool:
    """Return whether `columns` are one 0/1 column per label, as opposed to columns of label names."""
    sample_rows = zip(*map(table.get_sample, columns), strict=True)
    rows = [list(filter(None, map(normalize_cell, row))) for row in sample_rows]
    cells = [cell for row in rows for cell in row]
    # A row would not list a label twice, so two values that repeat within a row are booleans in an unknown language.
    if len(set(cells)) <= 2 and any(len(set(row)) < len(row) for row in rows):
        return True
    indicator_count = sum(parse_boolean(cell) is not None or cell.startswith("0.") for cell in cells)
    return 2 * indicator_count >= len(cells)
