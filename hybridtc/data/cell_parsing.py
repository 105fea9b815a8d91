"""Parsing of table cells into texts, booleans and labels."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from hybridtc.data.labels import is_missing
from hybridtc.data.table import Block, to_list
from hybridtc.errors import HybridtcError

_TEXT_COLUMN_SEPARATOR = "\n"

_TRUE_STRINGS = ("1", "1.0", "true", "yes", "y", "x", "checked", "selected", "wahr", "ja", "vrai", "oui", "verdadero")
_FALSE_STRINGS = ("0", "0.0", "false", "no", "n", "-", "unchecked", "not selected", "falsch", "nein", "faux", "non",
                  "falso")  # fmt: skip
_BOOLEANS = dict.fromkeys(_TRUE_STRINGS, True) | dict.fromkeys(_FALSE_STRINGS, False)
# A quoted string, a number or a boolean.
_LIST_ITEM = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|\b(?:0|[1-9]\d*)\b(?:\.\d*)?|\b(?:True|False)\b""")


def _convert_to_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | dict | bytes) or getattr(value, "shape", None):
        raise HybridtcError(f"A text must be a string, not {type(value).__name__}: pass one string a row.")
    return "" if is_missing(value) else str(value)


def convert_to_texts(values: list[Any]) -> list[str]:
    """Convert scalars to strings, and missing values to empty strings."""
    return values if set(map(type, values)) <= {str} else list(map(_convert_to_text, values))


def extract_texts(block: Block, columns: Sequence[str]) -> list[str]:
    """Return one text per row of `block`: the cells of `columns`, joined with newlines."""
    column_texts = [convert_to_texts(to_list(block[column])) for column in columns]
    if len(column_texts) == 1:
        return column_texts[0]
    return list(map(_TEXT_COLUMN_SEPARATOR.join, zip(*column_texts, strict=True)))


def drop_unlabelled_rows[T](texts: list[T], labels: list[Any]) -> tuple[list[T], list[Any]]:
    """Return `texts` and `labels` without the rows whose label is None, NaN or a blank string."""
    if len(texts) != len(labels):
        raise HybridtcError(f"Got {len(texts):,} texts but {len(labels):,} labels: pass one label per text.")
    labelled_indices = [index for index, label in enumerate(labels) if not is_missing(label)]
    return [texts[index] for index in labelled_indices], [labels[index] for index in labelled_indices]


def parse_boolean(cell: Any) -> bool | None:
    """Parse a cell of a 0/1 column. Return False for a blank cell, and None for an unrecognized value."""
    return False if is_missing(cell) else _BOOLEANS.get(str(cell).strip().lower())


def decode_indicators(labels: Sequence[Any], rows: Iterable[Sequence[Any]]) -> list[list[Any]]:
    """Convert `rows`, which have one 0/1 cell for each of `labels`, to lists of labels."""
    label_lists = []
    for row in rows:
        indicators = list(map(parse_boolean, row))
        if None in indicators:
            invalid_index = indicators.index(None)
            raise HybridtcError(
                "With one column per label, cells must be 0 or 1, "
                f"but column {labels[invalid_index]!r} contains {row[invalid_index]!r:.60}."
            )
        label_lists.append([label for label, is_set in zip(labels, indicators, strict=True) if is_set])
    return label_lists


def parse_label_cell(cell: Any, class_names: list[str] | None = None) -> Any:
    """Parse a cell of a label column.

    Args:
        cell: A scalar, a list, a spaCy or Label Studio object, or one of those serialized as a string.
        class_names: The names of a `ClassLabel` column, whose cells are indices into this list.

    Returns:
        A label, a list of labels, or None if the row is unlabelled.

    Raises:
        HybridtcError: If `cell` has an unsupported nested structure.
    """
    if isinstance(cell, str):
        cell = cell.strip()
        if cell[:1] + cell[-1:] in ("[]", "{}", "()"):
            cell = _parse_literal(cell)
    if isinstance(cell, dict):
        return _parse_label_object(cell)
    if isinstance(cell, list):
        if cell and all(isinstance(item, dict) and "result" in item for item in cell):
            return _select_majority_choices(cell)
        if any(isinstance(item, list | dict) for item in cell):
            raise _make_label_error(cell)
        items = (item.strip() if isinstance(item, str) else item for item in cell if not is_missing(item))
        return [item if class_names is None else class_names[int(item)] for item in items]
    if is_missing(cell):
        return None
    if class_names is None:
        return cell
    return class_names[cell] if cell >= 0 else None  # test splits use -1 for withheld labels


def _parse_literal(cell: str) -> Any:
    """Parse a JSON, Python or NumPy list or object. Return any other string, such as "[urgent]", unchanged."""
    try:
        return json.loads(cell)
    except ValueError, RecursionError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # invalid escape sequences emit SyntaxWarning
            if cell.startswith("{") and ":" in cell:
                return ast.literal_eval(cell)
            unparsed_text = _LIST_ITEM.sub("", cell[1:-1]).strip(", \n")
            is_unquoted_tuple = cell.startswith("(") and "'" not in cell and '"' not in cell
            if unparsed_text or is_unquoted_tuple:
                return cell
            return list(map(_parse_list_item, _LIST_ITEM.findall(cell)))
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return cell


def _parse_list_item(item: str) -> Any:
    try:
        return ast.literal_eval(item)
    except SyntaxError, ValueError:  # a quoted string with an unescaped backslash
        return item[1:-1]


def _parse_label_object(cell: dict[str, Any]) -> Any:
    """Parse Label Studio's `{"choices": [...]}`, or spaCy's mapping from each label to 0 or 1."""
    if isinstance(cell.get("choices"), list):
        return parse_label_cell(cell["choices"])
    if isinstance(cell.get("cats"), dict):
        return _parse_label_object(cell["cats"])
    if cell.get("cats", ...) is None:  # a row that was not annotated
        return None
    if None in map(parse_boolean, cell.values()):
        raise _make_label_error(cell)
    return [name for name, value in cell.items() if parse_boolean(value)]


def _select_majority_choices(annotations: list[dict[str, Any]]) -> list[Any] | None:
    """Return the most frequent choices in a Label Studio task, or None if there is a tie or no annotation."""
    completed = [item for item in annotations if not item.get("was_cancelled") and item["result"]]
    ground_truth = [item for item in completed if item.get("ground_truth")]
    vote_counts: Counter[tuple[str, ...]] = Counter()
    for annotation in ground_truth or completed:
        try:
            results = (result for result in annotation["result"] if "choices" in result["value"])
            choices = {str(choice) for result in results for choice in result["value"]["choices"]}
        except (KeyError, TypeError) as error:
            raise _make_label_error(annotation["result"]) from error
        vote_counts[tuple(sorted(choices))] += 1
    max_count = max(vote_counts.values(), default=0)
    modes = [list(choices) for choices, count in vote_counts.items() if count == max_count]
    return modes[0] if len(modes) == 1 and modes[0] else None


def _make_label_error(cell: Any) -> HybridtcError:
    return HybridtcError(
        f"A label must be a string, a number or a list of those, got {cell!r:.80}: select another --label-column."
    )
